"""Selection of the regions that the models are fitted to. It is independent of chunks and threads."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import groupby
from math import ceil, prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays.normalization import Normalization
from ..arrays.stack import Stack, VolumeIndex
from ..core.axes import COLOR_CHANNEL_COUNTS
from ..core.execution import ExecutionContext
from ..core.geometry import Region, combine_spans, compute_block_shape, split_evenly, to_zyx
from .channels import count_channels

type _Cell = tuple[int, ...]  # the flat index of a volume, and the indices of a tile along Z, Y and X

SAMPLE_VOXELS = 2**20
_MIN_SAMPLE_VOXELS = 2**14
_MAX_SAMPLE_VOXELS_OVER_FRAMES = 2**24  # bounds the memory for many repeats
_PLANE_TILE_VOXELS, _VOLUME_TILE_VOXELS, _MAX_TILE_DEPTH = 2**16, 2**18, 24
# The increments of Roberts' R4 low-discrepancy sequence, any prefix of which covers the unit cube evenly.
_R4_INCREMENTS = 1.1673039782614187 ** -np.arange(1.0, 5.0)
_STEPS_PER_TILE = 4  # of that sequence, which then has visited nearly every tile
# The voxels and the tiles that the search of a mostly blank input reads, with and without content so far.
_SEARCH_LIMITS = ((2**26, 2**13), (2**30, 2**17))
_MIN_CONTENT_FRACTION = 0.5  # of an uncropped sample. A smaller blank fraction does not affect the models
_MIN_CROP_SHAPE = (8, 32, 32)  # holds several blocks of the noise estimators, and a patch of each level
_NORMALIZATION_VALUE_COUNT = 20_000
_GREEN_INDEX, _GRAY_TEST_TILE_COUNT = 1, 4
_MIN_GRAY_FRACTION = 0.6  # of the non-constant pixels. Channels of one scene with independent noise reach 0.1


class TileIndex(NamedTuple):
    """A region of one volume."""

    volume_index: VolumeIndex
    region: Region


class _Content(NamedTuple):
    """A tile that is not blank, the box around its content, and its (Z, Y, X) values in some frames."""

    tile: TileIndex
    box: Region
    frames: list[NDArray[Any]]


class ChannelSample(NamedTuple):
    """The tiles that the models of one channel are fitted to.

    Attributes
    ----------
    indices : list of TileIndex
    normalization : Normalization
        Fitted to their values.
    specimen : Region, optional
        The largest region with content, if the volumes are mostly blank.
    """

    indices: list[TileIndex]
    normalization: Normalization
    specimen: Region | None = None


class _TileGrid:
    """A partition of some volumes into tiles of about equal size."""

    def __init__(self, stack: Stack, ranges: Sequence[range]) -> None:
        shape, volume_count = stack.volume_shape, prod(map(len, ranges))
        max_voxels = min(SAMPLE_VOXELS, _MAX_SAMPLE_VOXELS_OVER_FRAMES // stack.frame_count)
        self.budget = max(_MIN_SAMPLE_VOXELS, max_voxels)
        tile_shape = shape
        if volume_count * prod(shape) > self.budget:
            tile_voxels = min(self.budget, _VOLUME_TILE_VOXELS if shape[0] > 1 else _PLANE_TILE_VOXELS)
            tile_shape = compute_block_shape(tile_voxels, shape, _MAX_TILE_DEPTH)
        self._ranges = ranges
        self._spans = list(map(split_evenly, (0, 0, 0), shape, tile_shape, strict=True))
        self._shape = (volume_count, *map(len, self._spans))
        self._tile_voxels = prod(shape) / prod(self._shape[1:])
        self.tile_count = prod(self._shape)

    def count_tiles(self, voxel_count: int) -> int:
        """Return the number of tiles that hold `voxel_count` voxels, and at most all."""
        return min(ceil(voxel_count / self._tile_voxels), self.tile_count)

    def generate_cells(self) -> Iterator[_Cell]:
        """Yield every cell once, in an order of which any prefix is spread evenly over the grid."""
        visited: set[_Cell] = set()
        for step in range(_STEPS_PER_TILE * self.tile_count):
            cell = tuple(((0.5 + step * _R4_INCREMENTS) % 1 * self._shape).astype(int).tolist())
            if cell not in visited:
                visited.add(cell)
                yield cell
        yield from (cell for cell in np.ndindex(self._shape) if cell not in visited)

    def list_neighbors(self, cell: _Cell) -> list[_Cell]:
        return [
            (*cell[:axis], index, *cell[axis + 1 :])
            for axis, length in enumerate(self._shape)
            for index in (cell[axis] - 1, cell[axis] + 1)
            if 0 <= index < length
        ]

    def get_index(self, cell: _Cell) -> TileIndex:
        position = np.unravel_index(cell[0], list(map(len, self._ranges)))
        starts, stops = zip(*map(list.__getitem__, self._spans, cell[1:], strict=True), strict=True)
        volume_index = tuple(map(range.__getitem__, self._ranges, position, strict=True))
        return TileIndex(volume_index, Region(to_zyx(starts), to_zyx(stops)))


def select_sample(stack: Stack, ranges: Sequence[range], context: ExecutionContext) -> ChannelSample:
    """Sample the volumes in `ranges`: all of a small input, or tiles distributed evenly over a large one.

    Blank tiles, which are constant or NaN, are replaced with others, and wide blank margins are cropped.
    """
    grid = _TileGrid(stack, ranges)
    contents, examined_voxels = _search_content(stack, grid, context)
    if not contents:
        index = grid.get_index(next(grid.generate_cells()))
        values = stack.read_region(index.volume_index, 0, index.region).flat[:_NORMALIZATION_VALUE_COUNT]
        return ChannelSample([index], Normalization.fit(values))
    content_voxels = sum(content.box.size for content in contents)
    if content_voxels > _MIN_CONTENT_FRACTION * examined_voxels:
        values = _subsample_values([frame for content in contents for frame in content.frames])
        return ChannelSample([content.tile for content in contents], Normalization.fit(values))
    values = _subsample_values(
        [
            frame[box.make_relative_to(index.region).slices]
            for index, box, frames in contents
            for frame in frames
        ]
    )
    distinct_values, counts = np.unique(values, return_counts=True)
    if len(distinct_values) > 2:  # the most frequent value is the canvas around the specimen
        values = values[values != distinct_values[counts.argmax()]]
    indices = _merge_boxes(contents)
    specimen = max((index.region for index in indices), key=lambda region: region.size)
    return ChannelSample(indices, Normalization.fit(values), specimen)


def _subsample_values(frames: Sequence[NDArray[Any]]) -> NDArray[Any]:
    stride = sum(frame.size for frame in frames) // _NORMALIZATION_VALUE_COUNT | 1
    return np.concatenate([frame.flat[::stride] for frame in frames])


def _search_content(stack: Stack, grid: _TileGrid, context: ExecutionContext) -> tuple[list[_Content], int]:
    """Read tiles until enough are not blank.

    Return those in C order, and the number of voxels that were read from their volumes.
    """
    contents: dict[_Cell, _Content] = {}
    visited: set[_Cell] = set()
    required_count = grid.count_tiles(grid.budget)

    def visit_cell(cell: _Cell) -> None:
        context.raise_if_cancelled()
        visited.add(cell)
        if content := _read_content(stack, grid.get_index(cell)):
            contents[cell] = content

    min_count, max_count = (min(grid.count_tiles(voxels), tiles) for voxels, tiles in _SEARCH_LIMITS)
    for cell in grid.generate_cells():
        visit_cell(cell)
        if len(contents) == required_count or len(visited) >= (min_count if contents else max_count):
            break
    # The rest of a specimen is adjacent to the tiles that were found.
    pending = deque(contents)
    while pending:
        for cell in grid.list_neighbors(pending.popleft()):
            if cell not in visited and len(contents) < required_count:
                visit_cell(cell)
                pending.extend([cell] if cell in contents else [])
    volumes = {cell[0] for cell in contents}
    examined_voxels = sum(grid.get_index(cell).region.size for cell in visited if cell[0] in volumes)
    return [contents[cell] for cell in sorted(contents)], examined_voxels


def _read_content(stack: Stack, index: TileIndex) -> _Content | None:
    """Return None for a blank tile."""
    volume_index, region = index
    frame_indices = sorted({0, stack.frame_count // 2, stack.frame_count - 1})  # any one may be blank
    frames = [stack.read_region(volume_index, frame_index, region) for frame_index in frame_indices]
    if not (frames := [frame for frame in frames if _find_variation(frame, None)]):
        return None
    spans = []
    for axis, length in enumerate(region.shape):
        other_axes = tuple(other for other in range(3) if other != axis)
        active = np.flatnonzero(np.any([_find_variation(frame, other_axes) for frame in frames], axis=0))
        start, stop = (int(active[0]), int(active[-1]) + 1) if len(active) else (0, length)
        side = max(stop - start, min(length, _MIN_CROP_SHAPE[axis]))
        start = min(max(0, (start + stop - side) // 2), length - side)
        spans.append([(region.start[axis] + start, region.start[axis] + start + side)])
    return _Content(index, combine_spans(spans)[0], frames)


def _find_variation(frame: NDArray[Any], axes: tuple[int, ...] | None) -> NDArray[np.bool_]:
    """Return whether the values other than NaN differ along `axes`."""
    return np.asarray(np.fmax.reduce(frame, axis=axes) > np.fmin.reduce(frame, axis=axes))


def _merge_boxes(contents: Sequence[_Content]) -> list[TileIndex]:
    """Join the boxes of each volume if they fill most of their bounding box, as those of one specimen do."""
    merged = []
    for volume_index, group in groupby(contents, lambda content: content.tile.volume_index):
        regions = [content.box for content in group]
        box = Region(
            to_zyx(np.min([region.start for region in regions], axis=0).tolist()),
            to_zyx(np.max([region.stop for region in regions], axis=0).tolist()),
        )
        is_compact = sum(region.size for region in regions) >= _MIN_CONTENT_FRACTION * box.size
        merged += [TileIndex(volume_index, region) for region in ([box] if is_compact else regions)]
    return merged


def map_channels_to_models(stack: Stack, samples: Sequence[ChannelSample]) -> list[int]:
    """Return, for each channel, the index of the channel whose model it uses.

    That is its own, except in mostly gray RGB images, where all three use the green channel's. Scanners
    save gray images as RGB with a few colored annotations, and three separate models would tint them.
    """
    channel_count = len(samples)
    if not (channel_count in COLOR_CHANNEL_COUNTS and stack.get_length("C") == count_channels(stack)):
        return list(range(channel_count))
    gray_count = nonconstant_count = 0
    axis = stack.outer_axes.index("C")
    for position, region in samples[_GREEN_INDEX].indices[:_GRAY_TEST_TILE_COUNT]:
        indices = [(*position[:axis], channel, *position[axis + 1 :]) for channel in range(3)]
        rgb = np.array([stack.read_region(index, 0, region)[:, ::4] for index in indices], np.float64)
        with np.errstate(invalid="ignore"):
            chroma, gradient = np.ptp(rgb, axis=0), np.abs(np.diff(rgb[_GREEN_INDEX]))
            gray_count += int(np.count_nonzero(chroma[..., 1:] + chroma[..., :-1] < gradient))
            nonconstant_count += int(np.count_nonzero(gradient > 0))
    is_gray = gray_count > _MIN_GRAY_FRACTION * nonconstant_count
    return [_GREEN_INDEX if index < 3 and is_gray else index for index in range(channel_count)]
