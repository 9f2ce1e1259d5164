"""The validated layers and axes of one run, and the map from its arrays back onto those layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core.axes import infer_axes, validate_axes
from ...core.errors import Hint, InputError
from ...core.modes import Mode
from .snapshot import LayerSnapshot
from .transform import LayerTransform

if TYPE_CHECKING:
    from ...pipeline.result import Restoration

type Slices = tuple[slice, ...]


@dataclass(frozen=True)
class LayerInput:
    layers: tuple[LayerSnapshot, ...]  # several are one frame each, and results take the first's transform
    axes: str  # of one layer's data, including color
    mode: Mode

    @classmethod
    def from_layers(cls, layers: Sequence[Any], axes: str | None, mode: Mode) -> LayerInput:
        """Validate layers or their snapshots for `mode`. If `axes` is None, it is inferred."""
        for layer in layers:
            if not hasattr(layer, "rgb"):
                message = f"Only image layers can be restored, not {type(layer).__name__}."
                raise InputError(message, Hint("For an array", mode))
        snapshots = tuple(map(LayerSnapshot.from_layer, layers))
        if not snapshots:
            raise InputError("There are no layers, and repeats need at least two frames.")
        first = snapshots[0]
        for other in snapshots:
            if other.shape != first.shape:
                raise InputError(
                    f"The layers have different shapes: {first.name!r} is {first.shape} and {other.name!r} "
                    f"is {other.shape}. Repeats must show the same field."
                )
        layer_mode = get_layer_mode(mode, len(snapshots))
        if layer_mode.reduced_axis and first.transform.ndim == 2:
            raise InputError(
                f"{first.name!r} is one frame, and repeats need at least two frames. Select all the repeats.",
                Hint("For one frame", Mode.IMAGE),
            )
        axes = infer_layer_axes(snapshots, mode) if axes is None else axes
        if isinstance(axes, str):  # validate_axes rejects other types
            axes = axes.strip().upper()
            if len(snapshots) > 1 and len(axes) > len(first.shape):
                axes = axes.removeprefix("R")
            if first.rgb and len(axes) == first.transform.ndim:
                axes += "C"
            if len(snapshots) > 1 and "R" in axes:
                raise InputError(f"Each layer is one repeat, so axes {axes!r} must not contain R.")
        axes = validate_axes(axes, first.shape, layer_mode)
        if first.rgb and axes[-1] != "C":
            raise InputError(f"The last axis of an RGB layer is color, so axes {axes!r} must end with C.")
        return cls(snapshots, axes, mode)

    @property
    def first_layer(self) -> LayerSnapshot:
        return self.layers[0]

    @property
    def result_axes(self) -> str:
        return "".join(self.drop_reduced_axis(self.axes))

    @property
    def full_region(self) -> Slices:
        return self.validate_region(None)

    @property
    def is_lazy(self) -> bool:
        return any(type(layer.data) is not np.ndarray for layer in self.layers)

    @property
    def singleton_axis(self) -> int | None:
        """The index of an inner reduced axis. Layers align on trailing axes, so results keep it, length 1."""
        return next((axis for axis, label in enumerate(self.axes) if axis and self._is_reduced(label)), None)

    def restore_data(self, **options: Any) -> Restoration:
        """Call the mode's public function. `spacing` and `alpha` default to the first layer's."""
        from ...api import RESTORE_FUNCTIONS  # imports numba

        if options.get("spacing") is None:
            options["spacing"] = self.first_layer.get_spacing(self.axes)
        options.setdefault("alpha", self.first_layer.has_alpha)
        data = [layer.data for layer in self.layers] if len(self.layers) > 1 else self.first_layer.data
        return RESTORE_FUNCTIONS[self.mode](data, axes=self.axes, **options)

    def validate_region(self, region: Sequence[slice] | None) -> Slices:
        """Return one slice with a start and a stop per result axis. `region` may omit the color axis."""
        shape = self.drop_reduced_axis(self.first_layer.shape)
        slices = [slice(None)] * len(shape) if region is None else list(region)
        if self.first_layer.rgb and len(slices) == len(shape) - 1:
            slices.append(slice(None))
        is_contiguous = all(isinstance(item, slice) and item.step in (None, 1) for item in slices)
        if len(slices) != len(shape) or not is_contiguous:
            raise InputError(
                f"region needs a slice, without a step, for each of the axes {self.result_axes}."
            )
        ranges = [range(length)[axis_slice] for length, axis_slice in zip(shape, slices, strict=True)]
        if not all(ranges):
            raise InputError("The region contains no pixel of the image. Move it onto the image.")
        if self.first_layer.rgb and len(ranges[-1]) != shape[-1]:
            raise InputError(f"A region of an RGB layer must include all {shape[-1]} color channels.")
        return tuple(slice(indices.start, indices.stop) for indices in ranges)

    def drop_reduced_axis[T](self, values: Sequence[T]) -> tuple[T, ...]:
        """Convert one value per layer axis to one per result axis."""
        return tuple(
            item for item, label in zip(values, self.axes, strict=False) if not self._is_reduced(label)
        )

    def insert_singleton_axis(self, array: Any) -> Any:
        axis = self.singleton_axis
        return array if axis is None else array[(slice(None),) * axis + (None,)]

    def compute_transform(
        self, start: Sequence[int], factors: Sequence[int] = (), frame_index: int = 0
    ) -> LayerTransform:
        """Return the transform of `result[start::factors]`, at `frame_index` on the singleton axis."""
        transform = self.first_layer.transform
        start, factors = list(start), list(factors or [1] * len(start))
        if (axis := self.singleton_axis) is not None:
            start.insert(axis, frame_index)
            factors.insert(axis, 1)
        elif self._is_reduced(self.axes[0]):
            transform = transform.drop_first_axis()
        return transform.crop_and_downsample(start[: transform.ndim], factors[: transform.ndim])

    def _is_reduced(self, label: str) -> bool:
        return label == self.mode.reduced_axis


def get_layer_mode(mode: Mode, layer_count: int) -> Mode:
    """Return the mode that the axes of one layer must suit. Several layers are one frame each."""
    return mode if layer_count == 1 else Mode.IMAGE


def infer_layer_axes(layers: Sequence[LayerSnapshot], mode: Mode) -> str:
    first, layer_mode = layers[0], get_layer_mode(mode, len(layers))
    return infer_axes(first.get_declared_axes(), first.shape, layer_mode, has_alpha=first.has_alpha)
