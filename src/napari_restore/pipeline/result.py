"""The result of a restoration."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from ..arrays.stack import VolumeIndex
from ..core.axes import SPATIAL_AXES
from ..core.errors import Hint, InputError, InputWarning
from ..core.execution import CancelEvent, ExecutionContext, ProgressCallback, create_context
from ..core.geometry import Region, to_zyx
from ..core.modes import Mode
from ..core.version import __version__
from ..frames.survey import Survey
from ..noise.model import NoiseModel
from .accuracy import is_noise_unmeasured
from .executor import Executor
from .outputs import OUTPUTS, OutputKey
from .report import UNMEASURED_NOISE_MESSAGE, Report, build_report
from .tiling import check_memory

type Array = Any  # a NumPy array, or a dask array in a lazy result

COMPUTABLE_NAMES = (*OUTPUTS, "gain_db", "report")
_MAX_IMPLICITLY_EXAMINED_VOXELS = 2**26  # of a lazy result; examining them takes a few seconds


def validate_output_names(names: str | Sequence[str]) -> Sequence[str]:
    names = [names] if isinstance(names, str) else names
    if unknown := [name for name in names if name not in COMPUTABLE_NAMES]:
        raise InputError(
            f"A result has no {unknown[0]!r} to compute. Choose from {', '.join(COMPUTABLE_NAMES)}."
        )
    return names


class Restoration:
    """A restored image, and its diagnostics.

    Only `image` is computed by the call. Every other attribute is computed on first access and cached.
    Arrays are float32 and have the input's axes without R. Attributes that need repeats are otherwise None.

    Attributes
    ----------
    lazy : bool
        Whether the arrays are dask arrays.
    noise : NoiseModel
        The noise of one frame, in the input's units.
    version : str
        The version of the package that produced the result.
    """

    def __init__(
        self, executor: Executor, lazy: bool, threads: int | None, checksums: list[int] | None
    ) -> None:
        self._executor, self._stack, self._threads = executor, executor.stack, threads
        self._checksums = checksums  # of an input that is too large to copy
        self._arrays: dict[OutputKey, Array] = {}
        self._report: Report | None = None
        self.lazy = lazy
        self.noise = NoiseModel(tuple(channel.noise for channel in executor.channels))
        self.version = __version__

    @property
    def image(self) -> Array:
        """The restored image, in the input's units."""
        return self._get_output("image")

    @property
    def average(self) -> Array:
        """The input of the prior: the registered average of the repeats, or the single image."""
        return self._get_output("average")

    @property
    def residual(self) -> Array:
        """`average - image`."""
        return self._get_output("residual")

    @property
    def uncertainty(self) -> Array:
        """The estimated root mean squared error of each pixel, in the input's units."""
        return self._get_output("uncertainty")

    @property
    def penalty(self) -> Array | None:
        """Repeats: the local mutual information of the residuals, in nats."""
        return self._get_output("penalty")

    @property
    def first_penalty(self) -> Array | None:
        """Repeats: `penalty` for the blurred average, from which the MI paper's algorithm starts."""
        return self._get_output("first_penalty")

    @property
    def disagreement(self) -> Array | None:
        """Repeats: their local variance divided by that of the noise. It is about 1 where they agree."""
        return self._get_output("disagreement")

    @property
    def levels(self) -> list[Level]:
        """The pyramid, fine to coarse."""
        return [Level(self, index) for index in range(self._executor.level_count)]

    @property
    def lines(self) -> dict[str, Array] | None:
        """The line fields of the finest level. See `Level.lines`."""
        return self.levels[0].lines

    @property
    def channel_gains_db(self) -> dict[int, float]:
        """Repeats: `gain_db` by channel index, for the channels in which at least two frames were used.

        Constant channels are omitted unless all are constant.
        """
        self.compute("gain_db")
        channels, accuracies = self._executor.channels, self._executor.accuracies
        indices = [index for index in accuracies if channels[index].multiframe_indices]
        noisy_indices = [index for index in indices if channels[index].noise.variances.any()]
        return {index: accuracies[index].gain.db for index in noisy_indices or indices}

    @property
    def gain_db(self) -> float | None:
        """Repeats: the estimated error reduction relative to the plain average, averaged over channels."""
        gains = self.channel_gains_db
        return float(np.mean(list(gains.values()))) if gains else None

    @property
    def equivalent_frames(self) -> float | None:
        """Repeats: the number of frames whose plain average would have the same error."""
        if self.gain_db is None:
            return None
        frame_count = np.mean(
            [self._executor.channels[index].used_frame_count for index in self.channel_gains_db]
        )
        return float(frame_count * 10 ** (self.gain_db / 10))

    @property
    def surveys(self) -> dict[VolumeIndex, Survey]:
        """Repeats: the frames' shifts, gains and weights, by index along the non-spatial axes.

        A lazy result has them only for the volumes that have been read.
        """
        surveys = self._executor.loader.surveys.values.copy() if self.mode.reduced_axis else {}
        return dict(sorted(surveys.items()))

    @property
    def report(self) -> Report:
        """What was measured and done, as structured findings. `str(result)` is its text.

        For a lazy result of over 2**26 pixels it describes a sample, until `compute("report")` is called.
        """
        if self._report is None and self.lazy and prod(self._stack.shape) > _MAX_IMPLICITLY_EXAMINED_VOXELS:
            with create_context(self._threads) as context:
                self._compute_attributes(["gain_db"], context)
                return build_report(self._executor, context, sample_only=True)
        self.compute("report")
        assert self._report is not None
        return self._report

    @property
    def warnings(self) -> list[InputWarning]:
        """The conditions that make the result or its uncertainty unusable. The call also emits them."""
        channels = self._executor.channels
        indices = [str(index) for index, channel in enumerate(channels) if is_noise_unmeasured(channel)]
        prefix = f"Channel {', '.join(indices)}: " if len(indices) < len(channels) else ""
        hint = Hint("To restore the image with a known noise sigma, such as 5", options={"noise": 5})
        return (
            [InputWarning(f"{prefix}{UNMEASURED_NOISE_MESSAGE} No noise was removed.", hint)]
            if indices
            else []
        )

    @property
    def mode(self) -> Mode:
        return self._stack.mode

    @property
    def axes(self) -> str:
        return self._stack.result_axes

    @property
    def settings(self) -> dict[str, Any]:
        """JSON-serializable keyword arguments that repeat the run."""
        axes = self._stack.axes
        spacing = tuple(
            self._stack.spacing[SPATIAL_AXES.index(label)] for label in axes if label in SPATIAL_AXES
        )
        return {"axes": axes, "spacing": spacing, **self._executor.settings.to_dict()}

    def compute(
        self, *names: str, progress: ProgressCallback | None = None, cancel: CancelEvent | None = None
    ) -> Restoration:
        """Compute several attributes in one pass.

        Parameters
        ----------
        *names : str
            Attribute names. Those that do not apply are skipped, and lazy arrays stay lazy.
        progress, cancel
            As for `restore_image`.

        Returns
        -------
        Restoration
            This result.
        """
        validate_output_names(names)
        with create_context(self._threads, progress, cancel) as context:
            if not self.lazy and self._find_missing_keys(names):
                self._verify_input(context)
            self._compute_attributes(names, context)
        return self

    def crop(self, key: Sequence[slice], *, name: str = "image", cancel: CancelEvent | None = None) -> Array:
        """Compute only a region of one array.

        Parameters
        ----------
        key : sequence of slice
            One slice, without a step, for each of `axes`.
        name : str
            The attribute to crop.
        cancel : threading.Event, optional
            As for `restore_image`.

        Returns
        -------
        numpy.ndarray
            `getattr(result, name)[key]`.
        """
        if name not in OUTPUTS or not OUTPUTS[name].is_single_array or not self._get_keys(name):
            raise InputError(f"This result has no array {name!r} to crop.")
        if len(key) != len(self.axes) or any(
            not isinstance(axis_slice, slice) or axis_slice.step not in (None, 1) for axis_slice in key
        ):
            raise InputError(f"crop needs one slice, without a step, for each of the axes {self.axes}.")
        if not self.lazy and OutputKey(name) in self._arrays:
            return self._arrays[OutputKey(name)][tuple(key)].copy()
        ranges = [
            range(length)[axis_slice]
            for length, axis_slice in zip(self._stack.result_shape, key, strict=True)
        ]
        if not all(ranges):
            return np.empty(list(map(len, ranges)), np.float32)
        labeled_ranges = list(zip(self.axes, ranges, strict=True))
        spatial_ranges = [dict(labeled_ranges).get(label, range(1)) for label in SPATIAL_AXES]
        region = Region(
            to_zyx(axis.start for axis in spatial_ranges), to_zyx(axis.stop for axis in spatial_ranges)
        )
        outer_ranges = [indices for label, indices in labeled_ranges if label not in SPATIAL_AXES]
        with create_context(self._threads, None, cancel) as context:
            self._verify_input(context)
            (array,) = self._executor.compute_outputs([OutputKey(name)], outer_ranges, region, context)
        return self._stack.restore_axis_order(array)

    def with_strength(self, strength: float) -> Restoration:
        """Reuse the fitted noise model and prior at another strength.

        Parameters
        ----------
        strength : float
            As for `restore_image`.

        Returns
        -------
        Restoration
            A lazy result.
        """
        settings = replace(self._executor.settings, strength=strength)
        self._verify_input(ExecutionContext())
        executor = replace(self._executor, settings=settings, accuracies={})
        return Restoration(executor, True, self._threads, self._checksums)

    def __str__(self) -> str:
        return str(self.report)

    def __repr__(self) -> str:
        prior = self._executor.settings.prior
        return f"<Restoration of shape {self._stack.result_shape}, axes {self.axes!r}, prior {prior!r}>"

    def _get_keys(self, name: str) -> list[OutputKey]:
        """Return the arrays that make up an attribute, which are none if it does not apply."""
        if name == "levels":
            return [OutputKey(kind, level.number) for level in self.levels for kind in ("average", "image")]
        if name == "lines":
            return [key for level in self.levels for key in level._line_keys.values()]
        return [OutputKey(name)] if name in OUTPUTS and self.mode in OUTPUTS[name].modes else []

    def _find_missing_keys(self, names: Sequence[str]) -> list[OutputKey]:
        keys = dict.fromkeys(key for name in names for key in self._get_keys(name))
        return [key for key in keys if key not in self._arrays]

    def _verify_input(self, context: ExecutionContext) -> None:
        if self._checksums is not None:
            self._stack.verify_checksums(self._checksums, context.create_subtask(0))

    def _compute_attributes(self, names: Sequence[str], context: ExecutionContext) -> None:
        stack, keys = self._stack, self._find_missing_keys(names)
        needs_report = "report" in names and self._report is None
        needs_gain = self.mode.reduced_axis and (needs_report or "gain_db" in names)
        if needs_gain or any(OUTPUTS[key.name].uses_accuracy for key in keys):
            self._executor.estimate_accuracy(context.create_subtask(0.3))
        if needs_report:
            self._report = build_report(self._executor, context.create_subtask(0.1), sample_only=False)
        if keys and not self.lazy:
            check_memory(stack, sum(key.level == 0 for key in keys))
            ranges, region = list(map(range, stack.outer_shape)), Region.from_shape(stack.volume_shape)
            arrays = self._executor.compute_outputs(keys, ranges, region, context)
            self._arrays.update(zip(keys, map(stack.restore_axis_order, arrays), strict=True))

    def _get_output(self, name: str) -> Array:
        return self._get_array(OutputKey(name), name) if self._get_keys(name) else None

    def _get_array(self, key: OutputKey, attribute_name: str) -> Array:
        """Return one array. An eager result computes all arrays of `attribute_name` in the same pass."""
        if key not in self._arrays:
            self.compute(attribute_name)
            if self.lazy:
                from .dask_graph import build_dask_array  # dask.array is slow to import

                array = build_dask_array(self._executor, key, self._checksums)
                self._arrays[key] = self._stack.restore_axis_order(array)
        return self._arrays[key]


@dataclass(frozen=True)
class Level:
    """One level of the pyramid. Its parameters are also attributes, such as `level.mu`.

    Attributes
    ----------
    number : int
        The index of the level. 0 is the finest.
    """

    _result: Restoration
    number: int

    @property
    def degraded(self) -> Array:
        """The noisy image at this level, in the input's units."""
        return self._result._get_array(OutputKey("average", self.number), "levels")

    @property
    def restored(self) -> Array:
        """The estimate at this level, in the input's units."""
        return self._result._get_array(OutputKey("image", self.number), "levels")

    @property
    def factors(self) -> tuple[int, ...]:
        """The downsampling factor along each axis. The first sample coincides with the input's."""
        factors = dict(zip(SPATIAL_AXES, self._result._executor.get_level_factors(self.number), strict=True))
        return tuple(factors.get(label, 1) for label in self._result.axes)

    @property
    def lines(self) -> dict[str, Array] | None:
        """`prior="lines"`: by spatial axis, whether a line separates each pixel from its predecessor."""
        return {
            label: self._result._get_array(key, "lines") for label, key in self._line_keys.items()
        } or None

    @property
    def parameters(self) -> list[Mapping[str, float]]:
        """The prior's parameters for each channel. They are empty at a level that the prior does not use."""
        by_channel = (channel.prior.parameters for channel in self._result._executor.channels)
        return [levels[self.number] if self.number < len(levels) else {} for levels in by_channel]

    def __getattr__(self, name: str) -> float | list[float]:
        if name.startswith("_") or name not in self.parameters[0]:
            raise AttributeError(f"Level has no attribute or parameter {name!r}.")
        values = [parameters[name] for parameters in self.parameters]
        return values[0] if len(values) == 1 else values

    @property
    def _line_keys(self) -> dict[str, OutputKey]:
        if "lines" not in self._result._executor.channels[0].prior.output_names or not all(self.parameters):
            return {}
        return {
            label: OutputKey("lines", self.number, axis)
            for axis, label in enumerate(SPATIAL_AXES)
            if label in self._result.axes
        }
