"""The table of outputs, from which the result, the widgets and the commands take theirs.

The command's help imports this module, so it must not import NumPy or numba.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from ..core.errors import Hint, InputError
from ..core.modes import Mode
from ..settings import Condition, is_satisfied

if TYPE_CHECKING:
    from ..core.execution import ExecutionContext
    from ..core.geometry import Shape
    from .block import Block


class OutputKey(NamedTuple):
    """Identifies one array of a result."""

    name: str
    level: int = 0
    axis: int = 0  # of a line field: 0, 1 or 2 for Z, Y or X


@dataclass(frozen=True)
class OutputSpec:
    """The definition of one output, which is an attribute of `Restoration`.

    Attributes
    ----------
    label, description : str
        The title of its check box, and its help text.
    compute : callable, optional
        Returns a block's (Z, Y, X) array. It is None for an output that consists of other outputs.
    dtype : str
    modes : tuple of Mode
        The modes that produce it.
    condition : Condition
        The option values that it requires.
    is_single_array : bool
        False for a collection of arrays by level or axis.
    uses_prior : bool
        Whether it depends on the restored image.
    uses_accuracy : bool
        Whether it requires the channel's `Accuracy`.
    halo : Shape
        The radius of its fixed windows, in pixels.
    uses_mi_window : bool
        Whether it also filters with the window that the option `window` sets.
    """

    label: str
    description: str
    compute: Callable[[Block, OutputKey, ExecutionContext], Any] | None
    dtype: str = "float32"
    modes: tuple[Mode, ...] = tuple(Mode)
    condition: Condition = field(default_factory=dict)
    is_single_array: bool = True
    uses_prior: bool = True
    uses_accuracy: bool = False
    halo: Shape = (0, 0, 0)
    uses_mi_window: bool = False


OUTPUTS = {
    "image": OutputSpec(
        "Restored", "The restored image.", lambda block, key, context: block.compute_image(key.level, context)
    ),
    "average": OutputSpec(
        "Plain average",
        "The registered average of the repeats, without smoothing: the baseline for the result.",
        lambda block, key, _: block.compute_average(key.level),
        uses_prior=False,
    ),
    "residual": OutputSpec(
        "Residual",
        "What was removed. It should be pure noise: any outline in it is lost detail.",
        lambda block, _, context: block.compute_residual(context),
    ),
    "uncertainty": OutputSpec(
        "Uncertainty",
        "The estimated error of each pixel, in the input's units. The truth is usually within twice this.",
        lambda block, _, context: block.compute_uncertainty(context),
        uses_accuracy=True,
        halo=(1, 6, 6),
    ),
    "disagreement": OutputSpec(
        "Disagreement",
        "The repeats' variance over that of the noise: about 1, and more where the sample moved or changed.",
        lambda block, *_: block.compute_disagreement(),
        modes=(Mode.REPEATS,),
        uses_prior=False,
        halo=(0, 12, 12),
    ),
    "penalty": OutputSpec(
        "MI penalty",
        "The mutual information of new repeats' residuals. It is high where the result is least accurate.",
        lambda block, _, context: block.compute_penalty(context),
        modes=(Mode.REPEATS,),
        uses_mi_window=True,
    ),
    "first_penalty": OutputSpec(  # the halo of "penalty" covers it
        "MI penalty at start",
        "The MI penalty of a slightly blurred average, from which the MI paper's method starts.",
        lambda block, _, context: block.compute_first_penalty(context),
        modes=(Mode.REPEATS,),
        uses_prior=False,
    ),
    "levels": OutputSpec(
        "Pyramid levels",
        "The image at half size, quarter size and so on, before and after restoration.",
        None,
        is_single_array=False,
    ),
    "lines": OutputSpec(
        "Line fields",
        "The edges across which nothing was smoothed. Only the lines prior has them.",
        lambda block, key, context: block.compute_line_field(key.level, key.axis, context),
        dtype="bool",
        condition={"prior": ("lines",)},
        is_single_array=False,
    ),
}


def get_optional_outputs(mode: Mode) -> dict[str, OutputSpec]:
    """Return the outputs that an interface offers beside the image. One frame's average is the input."""
    excluded = ("image",) if mode.reduced_axis else ("image", "average")
    return {name: spec for name, spec in OUTPUTS.items() if mode in spec.modes and name not in excluded}


def validate_optional_outputs(
    names: str | Sequence[str], mode: Mode, options: Mapping[str, Any]
) -> list[str]:
    """Return `names` in the table's order, or raise `InputError` if the run does not offer one of them."""
    names, available = [names] if isinstance(names, str) else names, get_optional_outputs(mode)
    for name in names:
        if name not in available:
            hints = [Hint("For that output", other) for other in Mode if name in get_optional_outputs(other)]
            raise InputError(
                f"There is no output {name!r} here. Choose from {', '.join(available)}.", *hints[:1]
            )
        if not is_satisfied(condition := available[name].condition, mode, options):
            hint = Hint("To compute it", options={key: accepted[0] for key, accepted in condition.items()})
            raise InputError(f"The output {name!r} does not exist with these options.", hint)
    return [name for name in available if name in names]
