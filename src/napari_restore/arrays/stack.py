"""One adapter for every input type: NumPy, dask, zarr, xarray, memory maps, and lists of them."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.axes import SPATIAL_AXES
from ..core.errors import Hint, InputError
from ..core.execution import ExecutionContext
from ..core.geometry import MAX_VOXEL_COUNT, Region, Shape, Spacing, Volume, compute_block_shape, to_zyx
from ..core.modes import Mode
from .normalization import Normalization
from .validation import convert_to_array, get_stacked_shape, resolve_axes, validate_spacing

type VolumeIndex = tuple[int, ...]  # one index for each outer axis

MAX_FRAME_COUNT = 10_000
MAX_VOLUME_COUNT = 10_000_000
MAX_COPIED_BYTES = 2**25
_CHECKSUM_BLOCK_VOXELS = 2**20
_INNER_AXES = "R" + SPATIAL_AXES


@dataclass(frozen=True)
class Stack:
    """The input as (Z, Y, X) volumes of one or more frames, indexed along the remaining, outer axes.

    Attributes
    ----------
    arrays : tuple
        One array with all axes, or one array for each frame.
    axes, shape
        Of the whole input, including R.
    spacing : Spacing
    mode : Mode
    """

    arrays: tuple[Any, ...]
    axes: str
    shape: tuple[int, ...]
    spacing: Spacing
    mode: Mode

    @classmethod
    def from_array(cls, data: Any, axes: str | None, spacing: Sequence[float] | None, mode: Mode) -> Stack:
        """Validate the arguments of a public function."""
        is_frame_list = bool(mode.reduced_axis) and isinstance(data, list | tuple)
        items = data if is_frame_list else [data]
        arrays = tuple(map(convert_to_array, items))
        shape = get_stacked_shape(arrays) if is_frame_list else tuple(arrays[0].shape)
        if 0 in shape:
            raise InputError(f"The array is empty (shape {shape}). Check the slice that produced it.")
        labels = resolve_axes(items, axes, shape, mode, is_frame_list=is_frame_list)
        stack = cls(arrays, labels, shape, validate_spacing(spacing, labels), mode)
        stack._validate_size()
        return stack

    @cached_property
    def frame_count(self) -> int:
        return self.get_length("R")

    @cached_property
    def volume_shape(self) -> Shape:
        return to_zyx(map(self.get_length, SPATIAL_AXES))

    @cached_property
    def outer_axes(self) -> str:
        return "".join(label for label in self.axes if label not in _INNER_AXES)

    @cached_property
    def outer_shape(self) -> tuple[int, ...]:
        return self._get_shape_without(_INNER_AXES)

    @property
    def result_axes(self) -> str:
        return self.axes.replace(self.mode.reduced_axis, "")

    @property
    def result_shape(self) -> tuple[int, ...]:
        return self._get_shape_without(self.mode.reduced_axis)

    @property
    def is_lazy(self) -> bool:
        """Whether any of the data is on disk or not yet computed."""
        return any(type(array) is not np.ndarray for array in self.arrays)

    @property
    def is_small(self) -> bool:
        """Whether the data is in memory and cheap to copy."""
        return not self.is_lazy and sum(array.nbytes for array in self.arrays) <= MAX_COPIED_BYTES

    def get_length(self, axis_label: str) -> int:
        return self.shape[self.axes.index(axis_label)] if axis_label in self.axes else 1

    def read_region(self, volume_index: VolumeIndex, frame_index: int, region: Region) -> NDArray[Any]:
        """Return a (Z, Y, X) region of one frame in the input's dtype. It may be a view of the input."""
        canonical_key = (*volume_index, frame_index, *region.slices)
        key = tuple([canonical_key[axis] for axis in self._canonical_axes])
        array, key = (self.arrays[frame_index], key[1:]) if len(self.arrays) > 1 else (self.arrays[0], key)
        return np.asarray(array[key]).transpose(self._spatial_permutation).reshape(region.shape)

    def prepare_for_reading(self) -> Stack:
        """Copy a small input, which the caller may then modify, or add a chunk cache to a dask input."""
        if self.is_small:
            return replace(self, arrays=tuple(np.array(array) for array in self.arrays))
        if all(hasattr(array, "numblocks") for array in self.arrays):
            from .chunk_cache import wrap_dask_array

            array = np.stack(self.arrays) if len(self.arrays) > 1 else self.arrays[0]
            return replace(self, arrays=(wrap_dask_array(array),))
        return self

    def compute_checksums(self, context: ExecutionContext) -> list[int]:
        """Return a CRC-32 for each spatial block, over the frames that are NumPy arrays."""
        frame_indices = [
            index
            for index in range(self.frame_count)
            if isinstance(self.arrays[index % len(self.arrays)], np.ndarray)
        ]

        def compute_checksum(region: Region) -> int:
            checksum = 0
            for frame_index in frame_indices:
                for volume_index in np.ndindex(self.outer_shape):
                    context.raise_if_cancelled()
                    values = np.ascontiguousarray(self.read_region(volume_index, frame_index, region))
                    checksum = zlib.crc32(values.data, checksum)
            return checksum

        block_shape = compute_block_shape(_CHECKSUM_BLOCK_VOXELS, self.volume_shape, 1)
        return context.map(compute_checksum, Region.from_shape(self.volume_shape).split(block_shape))

    def verify_checksums(self, checksums: list[int], context: ExecutionContext) -> None:
        """Raise `InputError` if the input was modified since `compute_checksums` returned `checksums`."""
        if checksums != self.compute_checksums(context):
            raise InputError(
                "The input array was modified after it was restored, so further outputs would not match. "
                "Restore it again.",
                Hint("To compute outputs with the image", options={"keep": ["uncertainty"]}),
            )

    def restore_axis_order(self, volumes: Any) -> Any:
        """Return a view with `result_axes` of an array with axes (*outer, Z, Y, X)."""
        if "Z" not in self.axes:
            volumes = volumes[..., 0, :, :]
        order = zip(self._canonical_axes, self.axes, strict=True)
        return volumes.transpose([axis for axis, label in order if label != self.mode.reduced_axis])

    @cached_property
    def _canonical_axes(self) -> list[int]:
        """For each input axis, its index in (*outer, R, Z, Y, X). Inner axes count from the end."""
        outer_indices = iter(range(len(self.outer_axes)))
        return [
            _INNER_AXES.index(label) - len(_INNER_AXES) if label in _INNER_AXES else next(outer_indices)
            for label in self.axes
        ]

    @cached_property
    def _spatial_permutation(self) -> list[int]:
        stored_axes = [label for label in self.axes if label in SPATIAL_AXES]
        return [stored_axes.index(label) for label in SPATIAL_AXES if label in stored_axes]

    def _get_shape_without(self, labels: str) -> tuple[int, ...]:
        return tuple(
            length for length, label in zip(self.shape, self.axes, strict=True) if label not in labels
        )

    def _validate_size(self) -> None:
        if self.mode.reduced_axis and self.frame_count < 2:
            raise InputError(
                "There is only one frame, and repeats need at least two frames.",
                Hint("For one frame", Mode.IMAGE),
            )
        for count, max_count, noun in (
            (self.frame_count, MAX_FRAME_COUNT, "repeats"),
            (math.prod(self.outer_shape), MAX_VOLUME_COUNT, "separate planes or volumes"),
            (math.prod(self.shape), MAX_VOXEL_COUNT, "pixels"),
        ):
            if count > max_count:
                raise InputError(
                    f"Shape {self.shape} with axes {self.axes} has {count:,} {noun}, "
                    f"and the limit is {max_count:,}. Check the axes, or split the input."
                )


@dataclass(frozen=True)
class FrameSource:
    """The frames of one volume, in normalized units."""

    stack: Stack
    volume_index: VolumeIndex
    normalization: Normalization

    @property
    def frame_count(self) -> int:
        return self.stack.frame_count

    @property
    def shape(self) -> Shape:
        return self.stack.volume_shape

    def read_region(self, frame_index: int, region: Region) -> Volume:
        """Return a new (Z, Y, X) array, with NaN at missing pixels."""
        return self.normalization.normalize_values(
            self.stack.read_region(self.volume_index, frame_index, region)
        )
