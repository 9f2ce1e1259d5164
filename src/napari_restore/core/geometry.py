"""Shapes, regions and spacing in (Z, Y, X) order. A 2-D image is a volume with one plane."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise, product
from math import ceil, prod

import numpy as np
from numpy.typing import NDArray

type Shape = tuple[int, int, int]
type Spacing = tuple[float, float, float]
type Span = tuple[int, int]  # start and stop along one axis
type Volume = NDArray[np.float32]  # C-contiguous and writable, so that each kernel compiles once
type Mask = NDArray[np.bool_]
type Floats = NDArray[np.float64]

MAX_VOXEL_COUNT = 10**13


def to_zyx[T](values: Iterable[T]) -> tuple[T, T, T]:
    z, y, x = values
    return z, y, x


@dataclass(frozen=True)
class Region:
    """The half-open box from `start` to `stop`, in pixels."""

    start: Shape
    stop: Shape

    @classmethod
    def from_shape(cls, shape: Iterable[int]) -> Region:
        return cls((0, 0, 0), to_zyx(shape))

    # The loops over the axes are unrolled, because these methods dominate the run time for small planes.
    @property
    def shape(self) -> Shape:
        start, stop = self.start, self.stop
        return stop[0] - start[0], stop[1] - start[1], stop[2] - start[2]

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def slices(self) -> tuple[slice, slice, slice]:
        start, stop = self.start, self.stop
        return slice(start[0], stop[0]), slice(start[1], stop[1]), slice(start[2], stop[2])

    def expand_by(self, halo: Shape, shape: Shape, alignment: Shape = (1, 1, 1)) -> Region:
        """Add `halo` on all sides, round the start down to a multiple of `alignment`, and clip to `shape`."""
        if self.shape == shape:
            return self
        lower, upper = zip(self.start, halo, alignment, strict=True), zip(self.stop, halo, shape, strict=True)
        return Region(
            to_zyx(max(0, (start - radius) // step * step) for start, radius, step in lower),
            to_zyx(min(length, stop + radius) for stop, radius, length in upper),
        )

    def make_relative_to(self, outer: Region) -> Region:
        """Return the same box in coordinates whose origin is `outer.start`."""
        (z, y, x), start, stop = outer.start, self.start, self.stop
        return Region((start[0] - z, start[1] - y, start[2] - x), (stop[0] - z, stop[1] - y, stop[2] - x))

    def downsample_by(self, factors: Shape) -> Region:
        """Return the samples whose coordinates are multiples of `factors`, on the downsampled grid."""
        (z, y, x), start, stop = factors, self.start, self.stop
        return Region(
            (-(-start[0] // z), -(-start[1] // y), -(-start[2] // x)),
            (-(-stop[0] // z), -(-stop[1] // y), -(-stop[2] // x)),
        )

    def split(self, max_shape: Shape) -> list[Region]:
        """Partition into regions of nearly equal size up to `max_shape`, in C order."""
        return combine_spans(map(split_evenly, self.start, self.stop, max_shape, strict=True))


def combine_spans(spans: Iterable[Iterable[Span]]) -> list[Region]:
    """Return the Cartesian product of the spans along Z, Y and X, in C order."""
    return [Region((z[0], y[0], x[0]), (z[1], y[1], x[1])) for z, y, x in product(*spans)]


def split_regularly(start: int, stop: int, max_length: int, alignment: int) -> list[Span]:
    """Split into spans of one length, a multiple of `alignment`. As in zarr, the last may be shorter."""
    if stop - start <= max(max_length, alignment):
        return [(start, stop)]
    cell_count = ceil((stop - start) / alignment)
    length = alignment * ceil(cell_count / ceil(cell_count / max(1, max_length // alignment)))
    return list(pairwise([*range(start, stop, length), stop]))


def split_evenly(start: int, stop: int, max_length: int) -> list[Span]:
    """Split into the fewest spans up to `max_length` whose lengths differ by at most 1."""
    span_count = max(1, ceil((stop - start) / max_length))
    return list(pairwise(start + (stop - start) * index // span_count for index in range(span_count + 1)))


def compute_block_shape(voxel_count: int, shape: Shape, max_depth: int) -> Shape:
    """Return a block of about `voxel_count` voxels inside `shape`, as square in Y and X as possible."""
    depth = min(shape[0], max_depth)
    area = max(1, voxel_count // depth)
    height = min(shape[1], max(round(area**0.5), area // shape[2]))
    return depth, height, min(shape[2], max(1, area // height))


def compute_axis_weights(shape: Shape, spacing: Spacing) -> Spacing:
    """Return (finest spacing / spacing)^2 for each axis, or 0 for an axis of length 1."""
    axes = list(zip(spacing, shape, strict=True))
    finest = min((step for step, length in axes if length > 1), default=1.0)
    return to_zyx((finest / step) ** 2 if length > 1 else 0.0 for step, length in axes)


@lru_cache(64)
def compute_window_shape(side: int, shape: Shape, spacing: Spacing) -> Shape:
    """Return an odd window of about `side` squared samples that is nearly isotropic in physical space."""
    densities = [weight**0.5 for weight in compute_axis_weights(shape, spacing)]
    for extent in np.arange(1, 2 * side, 0.25):
        window = to_zyx(
            2 * min(int(extent * density / 2), length - 1) + 1
            for density, length in zip(densities, shape, strict=True)
        )
        if prod(window) >= side**2:
            break
    return window
