"""A grid of 8x8 cells that is fixed to the volume, and symmetric under flipping it."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.geometry import Region, Shape, Volume
from .blocks import Indices

CELL_SIDE = 8


class _AxisCells(NamedTuple):
    """The map between the N pixels of a region along one axis and the L samples of its cells."""

    pixel_indices: Indices  # (L,) mirrored outside the region
    is_inside: NDArray[np.bool_]  # (L,)
    sample_indices: Indices  # (2, N) the first and the last sample of each pixel

    @classmethod
    def from_span(cls, start: int, stop: int, length: int) -> _AxisCells:
        """An even `length` has equal margins. In an odd one, two cells share the central pixel."""
        coordinates = np.arange(start, stop)
        if length % 2:
            offsets = coordinates - length // 2
            samples = np.array([offsets - (offsets <= 0), offsets - (offsets < 0)])
        else:
            samples = np.array([coordinates - length % CELL_SIDE // 2] * 2)
        samples -= samples[0, 0] // CELL_SIDE * CELL_SIDE
        padding = samples[0, 0], -(samples[1, -1] + 1) % CELL_SIDE
        pixel_indices = np.repeat(np.arange(stop - start), 1 + samples[1] - samples[0])
        is_inside = np.pad(np.ones(len(pixel_indices), bool), padding)
        return cls(np.pad(pixel_indices, padding, "symmetric"), is_inside, samples)


_get_axis_cells = lru_cache(64)(_AxisCells.from_span)


class CellGrid:
    """The cells that cover one region of a volume. Arrays of cells are shaped (Z, rows, columns, 64)."""

    def __init__(self, region: Region, shape: Shape) -> None:
        self._axes = [_get_axis_cells(region.start[axis], region.stop[axis], shape[axis]) for axis in (1, 2)]

    def split_volume(self, volume: NDArray[Any]) -> NDArray[Any]:
        """Reshape the region's (Z, Y, X) values to cells."""
        for axis, cells in enumerate(self._axes, 1):
            if len(cells.pixel_indices) > volume.shape[axis]:
                volume = volume.take(cells.pixel_indices, axis)
        depth, height, width = volume.shape
        blocks = volume.reshape(depth, height // CELL_SIDE, CELL_SIDE, width // CELL_SIDE, CELL_SIDE)
        return blocks.swapaxes(2, 3).reshape(depth, height // CELL_SIDE, width // CELL_SIDE, -1)

    def join_cells(self, cells: Volume) -> Volume:
        """Invert `split_volume`. A pixel of two cells gets their mean."""
        depth, row_count, column_count, _ = cells.shape
        blocks = cells.reshape(depth, row_count, column_count, CELL_SIDE, CELL_SIDE).swapaxes(2, 3)
        volume = blocks.reshape(depth, row_count * CELL_SIDE, -1)
        for axis, (_, _, (first, last)) in enumerate(self._axes, 1):
            volume = (volume.take(first, axis) + volume.take(last, axis)) / np.float32(2)
        return volume

    def compute_inside_fractions(self) -> NDArray[np.float64]:
        """Return the (rows, columns) fraction of each cell that lies within the region."""
        along_y, along_x = (cells.is_inside.reshape(-1, CELL_SIDE).sum(axis=1) for cells in self._axes)
        return np.asarray(along_y[:, None] * along_x / CELL_SIDE**2)
