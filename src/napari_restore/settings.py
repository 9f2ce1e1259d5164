"""The table of options, from which the functions, widgets and commands take defaults, ranges and help."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

from .core.errors import Hint, InputError, InputWarning
from .core.modes import Mode

type Condition = Mapping[str, Sequence[str]]  # the accepted values of other options, or of "mode"


@dataclass(frozen=True)
class OptionSpec:
    """The definition of one option.

    Attributes
    ----------
    default : object
        None means that the value is estimated from the data.
    value_type : type
        str, bool, int, float, or tuple for one float per frame.
    label, description : str
        The title of its widget, and its help text.
    choices : tuple of str
        The valid values of a str option.
    limits : tuple of float
        The inclusive range of a number. Upper limits are far above any useful value.
    modes : tuple of Mode
        The modes that offer it.
    conditions : tuple of Condition
        It has an effect if any of these holds. By default it always has.
    """

    default: Any
    value_type: type
    label: str
    description: str
    choices: tuple[str, ...] = ()
    limits: tuple[float, float] = (0, math.inf)
    modes: tuple[Mode, ...] = tuple(Mode)
    conditions: tuple[Condition, ...] = ({},)

    def is_applicable(self, mode: Mode, options: Mapping[str, Any]) -> bool:
        """Return whether the option has an effect. Options that are absent have their defaults."""
        return mode in self.modes and any(is_satisfied(item, mode, options) for item in self.conditions)


def is_satisfied(condition: Condition, mode: Mode, options: Mapping[str, Any]) -> bool:
    return all(
        (mode if name == "mode" else options.get(name, OPTIONS[name].default)) in accepted
        for name, accepted in condition.items()
    )


def _define_option(default: Any, *args: Any, **kwargs: Any) -> Any:
    return field(default=default, metadata={"spec": OptionSpec(default, *args, **kwargs)})


_REPEATS = (Mode.REPEATS,)
_LINES: Condition = {"prior": ("lines",)}
_SMOOTH: Condition = {"prior": ("smooth",)}
_SMOOTH_WITH_MI: Condition = {**_SMOOTH, "mode": _REPEATS, "mi": ("gaussian", "parzen")}


@dataclass(frozen=True)
class Settings:
    """The validated options of a run. Symbols in the comments are those of docs/methods.md."""

    prior: str = _define_option(
        "patches",
        str,
        "Prior",
        "The model of a clean image. patches: learned from the image, and the most accurate. "
        "lines: flat regions with sharp edges (the MRF paper). smooth: smooth everywhere (the MI paper).",
        choices=("patches", "lines", "smooth"),
    )
    strength: float = _define_option(
        1.0,
        float,
        "Strength",
        "0 changes nothing, 1 minimizes the error, and more smooths more.",
        limits=(0, 10),
    )
    alpha: bool = _define_option(False, bool, "Alpha", "Leave the last channel unchanged.")
    levels: int | None = _define_option(
        None, int, "Pyramid levels", "The maximum number of pyramid levels.", limits=(1, 6)
    )
    seed: int = _define_option(0, int, "Seed", "The seed of all random sampling.", limits=(0, 2**32 - 1))
    mi: str = _define_option(
        "gaussian",
        str,
        "MI term",
        "The mutual information (MI) constraint, which returns removed structure to the result. "
        "gaussian: the fast closed form. parzen: for repeats, as in the paper, and much slower.",
        choices=("gaussian", "parzen", "off"),
        conditions=({"prior": ("patches",)}, {"mode": _REPEATS}),
    )
    align: bool = _define_option(
        True, bool, "Correct drift", "Register the repeats before they are combined.", modes=_REPEATS
    )
    weights: tuple[float, ...] | None = _define_option(
        None,
        tuple,
        "Frame weights",
        "One weight for each repeat: 1,1,0,1 excludes the third. By default noisier frames weigh less.",
        modes=_REPEATS,
    )
    iterations: int | None = _define_option(
        None,
        int,
        "Iterations",
        "Iterations of the smooth prior's MI term, or sweeps at each level of the lines prior.",
        limits=(1, 100_000),
        conditions=(_LINES, _SMOOTH_WITH_MI),
    )
    smoothness: float | None = _define_option(  # lambda_0, divided by the sum of the data weights
        None,
        float,
        "Smoothness",
        "Smooth prior: the weight of smoothness.",
        limits=(0, 1e4),
        conditions=(_SMOOTH,),
    )
    mi_weight: float = _define_option(  # lambda_3
        4.0,
        float,
        "MI weight",
        "Smooth prior: the weight of the MI term.",
        limits=(0, 1e3),
        modes=_REPEATS,
        conditions=(_SMOOTH_WITH_MI,),
    )
    window: int = _define_option(
        15,
        int,
        "MI window",
        "The odd side of the MI term's window, in pixels.",
        limits=(3, 63),
        modes=_REPEATS,
    )
    parzen_width: float = _define_option(  # the square root of psi
        1.0,
        float,
        "Parzen width",
        "The width of the MI term's density kernel, in noise standard deviations of one frame.",
        limits=(0.1, 10),
        modes=_REPEATS,
    )
    search_range: int = _define_option(  # m
        1,
        int,
        "Search range",
        "Smooth prior, Parzen form: the intensity steps tried in each direction, in kernel widths.",
        limits=(1, 4),
        modes=_REPEATS,
        conditions=({**_SMOOTH, "mi": ("parzen",)},),
    )
    first_blur: float = _define_option(
        1.0,
        float,
        "First blur",
        "The Gaussian blur of the MI paper's first estimate, in pixels.",
        limits=(0, 10),
        conditions=(_SMOOTH, {"mode": _REPEATS}),  # the first penalty map uses it with any prior
    )
    tolerance: float = _define_option(  # epsilon
        0.005,
        float,
        "Tolerance",
        "Smooth prior: the mean step at which the MI iteration stops, in noise standard deviations.",
        limits=(1e-4, 1),
        conditions=(_SMOOTH_WITH_MI,),
    )
    solver: str = _define_option(
        "soft",
        str,
        "Solver",
        "Lines prior: the minimizer. soft: fast, and the most accurate. gnc: fast, with hard edges. "
        "anneal: the paper's simulated annealing, which is slow.",
        choices=("soft", "gnc", "anneal"),
        conditions=(_LINES,),
    )
    mu: float | None = _define_option(
        None,
        float,
        "Mu",
        "Lines prior: the weight of smoothness, in the input's units.",
        conditions=(_LINES,),
    )
    gamma: float | None = _define_option(
        None,
        float,
        "Gamma",
        "Lines prior: the cost of an edge. More gives fewer edges.",
        conditions=(_LINES,),
    )
    threshold: float | None = _define_option(  # of Eq. 5
        None,
        float,
        "Threshold",
        "Lines prior: the intensity step that counts as an edge, in the input's units.",
        conditions=(_LINES,),
    )
    temperature: float = _define_option(
        1.0,
        float,
        "Temperature",
        "Lines prior: the initial temperature of annealing.",
        limits=(0.02, 100),
        conditions=({**_LINES, "solver": ("anneal",)},),
    )

    def __post_init__(self) -> None:
        for name, spec in OPTIONS.items():
            if (value := getattr(self, name)) is not None or spec.default is not None:
                object.__setattr__(self, name, _validate_option(name, value))
        if self.window % 2 == 0:
            raise InputError(f"window must be odd, not {self.window}.")

    @classmethod
    def from_options(cls, **options: Any) -> Settings:
        if unknown := sorted(options.keys() - OPTIONS.keys()):
            raise InputError(f"There is no option {unknown[0]!r}. The options are {', '.join(OPTIONS)}.")
        return cls(**options)

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form, which is also valid as keyword arguments."""
        return {key: getattr(self, key) for key in _STORED_KEYS}

    def find_ignored_options(self, mode: Mode) -> list[InputWarning]:
        """Return a warning for each option that differs from its default and has no effect."""
        options, warnings = self.to_dict(), []
        for name, spec in OPTIONS.items():
            if options[name] != spec.default and not spec.is_applicable(mode, options):
                condition = {"mode": spec.modes, **spec.conditions[0]}
                changes = {
                    key: accepted[0]
                    for key, accepted in condition.items()
                    if not is_satisfied({key: accepted}, mode, options)
                }
                other_mode = changes.pop("mode", None)
                hint = Hint("To apply it", Mode(other_mode) if other_mode else None, changes)
                warnings.append(
                    InputWarning(f"The option {name} ({options[name]}) has no effect here.", hint)
                )
        return warnings


def _validate_option(name: str, value: Any) -> Any:
    """Return `value` as a built-in type that JSON can store, or raise `InputError`."""
    spec = OPTIONS[name]
    if spec.value_type is tuple:
        return _validate_weights(value)
    if spec.choices:
        if (choice := str(value).strip().lower()) not in spec.choices:
            raise InputError(f"{name} must be one of {', '.join(spec.choices)}, not {value!r}.")
        return choice
    if spec.value_type is bool:
        if getattr(value, "ndim", 0) or value not in (True, False):
            raise InputError(f"{name} must be True or False, not {value!r}.")
    else:
        abstract_type, noun = (Integral, "an integer") if spec.value_type is int else (Real, "a number")
        minimum, maximum = spec.limits
        if not (issubclass(type(value), abstract_type) and minimum <= value <= maximum):
            raise InputError(f"{name} must be {noun} from {minimum:g} to {maximum:g}, not {value!r}.")
    return spec.value_type(value)


def _validate_weights(values: Any) -> tuple[float, ...]:
    error = InputError(f"weights must be one finite, non-negative number for each frame, not {values!r}.")
    try:
        weights = tuple(map(float, values))
    except TypeError, ValueError:
        raise error from None
    if isinstance(values, str) or not all(0 <= weight < math.inf for weight in weights):
        raise error
    if sum(weight > 0 for weight in weights) < 2:
        raise InputError(
            "weights must be positive for at least two frames.", Hint("For one frame", Mode.IMAGE)
        )
    return weights


OPTIONS: dict[str, OptionSpec] = {option.name: option.metadata["spec"] for option in fields(Settings)}
DEFAULTS = Settings()
# The keys of "settings" in the result record. They are a file format: only add to them.
_STORED_KEYS = (
    "prior", "strength", "alpha", "levels", "seed", "mi", "align", "weights", "iterations", "smoothness",
    "mi_weight", "window", "parzen_width", "search_range", "first_blur", "tolerance", "solver", "mu", "gamma",
    "threshold", "temperature",
)  # fmt: skip
