"""Patch geometry, and the blockwise aggregation of patches over a pyramid level."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from operator import add, sub
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.execution import ExecutionContext
from ...core.geometry import Region, Shape, Spacing, Volume, compute_block_shape, to_zyx
from ...numerics.filters import correlate_volume
from ...numerics.simd import LANES
from .kernels import GROUP_SIZE, Indices

_KAISER_BETA = 1.75  # the window suppresses blocking artifacts
_TASK_VOXELS, _TASK_DEPTH = 2**15, 16  # a few milliseconds per task, within the L2 cache
_MIN_RELATIVE_EIGENVALUE = 5e-3  # of the noise covariance; keeps the whitening matrix finite


def select_patch_shape(shape: Shape, spacing: Spacing) -> Shape:
    """Return 8 x 8 for a plane, or for a volume the shape that is closest to a cube in physical space."""
    depth, height, width = shape
    anisotropy = spacing[0] / min(spacing[1:])
    patch_depth = min(depth, 4 if anisotropy < 1.75 else 3 if anisotropy < 3.5 else 2)
    side = {1: 8, 2: 8, 3: 6, 4: 4}[patch_depth] if min(height, width) > 2 else LANES
    return patch_depth, min(side, height), min(side, width)


class NoiseRoots(NamedTuple):
    """The (P, P) inverse square root and square root of the noise correlation matrix of a patch."""

    whitening: NDArray[np.float64]
    coloring: NDArray[np.float64]


@dataclass(frozen=True)
class Patch:
    """A patch shape with P = `size` pixels."""

    shape: Shape

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def row_length(self) -> int:
        return self.shape[2]

    @cached_property
    def window(self) -> Volume:
        """The (depth * height, LANES) Kaiser window, which is 0 beyond `row_length`."""
        z, y, x = (np.kaiser(n, _KAISER_BETA) for n in self.shape)
        return np.outer(np.outer(z, y), np.pad(x, (0, LANES - len(x)))).astype(np.float32)

    def pad_columns(self, matrix: NDArray[np.floating]) -> Volume:
        """Zero-pad the last axis from P to a multiple of `GROUP_SIZE`, as the kernels require."""
        padded = np.zeros((*matrix.shape[:-1], -(-self.size // GROUP_SIZE) * GROUP_SIZE), np.float32)
        padded[..., : self.size] = matrix
        return padded

    def compute_noise_roots(self, correlation: Volume) -> NoiseRoots:
        """Compute the matrix roots by eigendecomposition, from a centered (Z, Y, X) autocorrelation."""
        if correlation.size == 1:
            return NoiseRoots(np.eye(self.size), np.eye(self.size))
        padded = np.pad(correlation.astype(np.float64), [(n, n) for n in self.shape])
        coordinates = np.indices(self.shape).reshape(3, -1)
        lags = coordinates[:, :, None] - coordinates[:, None, :] + np.array(padded.shape)[:, None, None] // 2
        eigenvalues, eigenvectors = np.linalg.eigh(padded[tuple(lags)])
        roots = np.sqrt(np.maximum(eigenvalues, _MIN_RELATIVE_EIGENVALUE * eigenvalues.max()))
        return NoiseRoots(eigenvectors / roots @ eigenvectors.T, eigenvectors * roots @ eigenvectors.T)

    def compute_patch_means(self, volume: Volume) -> Volume:
        """Return the (Z, Y, X) mean of the patch that has its corner at each pixel."""
        return correlate_volume(volume, [np.pad(np.full(n, 1 / n), (n - 1, 0)) for n in self.shape])


def compute_offsets(shape: Sequence[int], *axis_steps: Sequence[int]) -> Indices:
    """Return the flat offsets, in an array of `shape`, of the Cartesian product of Z, Y and X steps."""
    z, y, x = (np.asarray(steps, np.intp) for steps in axis_steps)
    return ((z[:, None, None] * shape[1] + y[:, None]) * shape[2] + x).ravel()


@dataclass(frozen=True)
class PatchBlock:
    """One task's block of a level, including the halo for its patches and search windows."""

    patch: Patch
    corners: Region  # of the patches to filter, relative to the block
    origin: Shape  # in the whole level, so that corner lattices are independent of the tiling
    shape: Shape
    arrays: list[Volume]  # flattened
    sums: Volume  # (2, size): weighted values, and weights

    @property
    def row_offsets(self) -> Indices:
        return compute_offsets(self.shape, range(self.patch.shape[0]), range(self.patch.shape[1]), [0])

    def get_grid_corners(self, steps: Shape, shift: Shape = (0, 0, 0)) -> Indices:
        """Return the flat corners whose coordinates in the whole level equal `shift` modulo `steps`."""
        axes = zip(self.corners.start, self.corners.stop, self.origin, steps, shift, strict=True)
        ranges = (
            range(start + (phase - start - origin) % step, stop, step)
            for start, stop, origin, step, phase in axes
        )
        return compute_offsets(self.shape, *ranges)

    def get_sheared_corners(self, period: int, shear: int) -> Indices:
        """Return the flat corners with `x = shear * y` modulo `period`, which sample all rows and columns."""
        z, y, x = map(np.arange, self.corners.start, self.corners.stop, strict=True)
        first = x[0] + (shear * (y + self.origin[1]) - x[0] - self.origin[2]) % period
        columns = first[:, None] + np.arange(0, len(x), period)
        in_plane = (y[:, None] * self.shape[2] + columns)[columns <= x[-1]]
        return np.asarray((z[:, None] * self.shape[1] * self.shape[2] + in_plane).ravel(), np.intp)


class PaddedLevel:
    """The geometry of a tile's level, padded by reflection so that patches cover its border pixels."""

    def __init__(self, patch: Patch, region: Region, search_radius: Shape) -> None:
        self.patch, self.region, self.search_radius = patch, region, search_radius
        self.pad_before = to_zyx(
            n // 2 + radius for n, radius in zip(patch.shape, search_radius, strict=True)
        )
        # Along X, the search and the row loads each read up to LANES unused values.
        self.pad_after = to_zyx(
            n - 1 + radius + extra
            for n, radius, extra in zip(patch.shape, search_radius, (0, 0, LANES), strict=True)
        )

    def pad(self, volume: Volume) -> Volume:
        return np.pad(volume, list(zip(self.pad_before, self.pad_after, strict=True)), "reflect")

    @cached_property
    def corners(self) -> Region:
        """The corners, in padded coordinates, of patches that lie at least about half inside the level."""
        axes = list(zip(self.patch.shape, self.region.shape, self.pad_before, strict=True))
        return Region(
            to_zyx(pad_before - n // 2 for n, _, pad_before in axes),
            to_zyx(pad_before + length - max(0, n // 2 - 2) for n, length, pad_before in axes),
        )

    def aggregate_patches(
        self,
        padded: Sequence[Volume],
        task: Callable[[PatchBlock], None],
        fallback: Volume,
        context: ExecutionContext,
    ) -> Volume:
        """Run `task` on each block, and return the weighted average of the patches that it accumulates.

        Parameters
        ----------
        padded : sequence of 3-D arrays
            Results of `pad`, which `task` receives as `PatchBlock.arrays`.
        fallback : (Z, Y, X) array
            The values of pixels that no patch covers. The result has the same shape.
        """

        def process_block(corner_region: Region) -> tuple[Region, Volume]:
            outer = Region(
                to_zyx(map(sub, corner_region.start, self.search_radius, strict=True)),
                to_zyx(map(add, corner_region.stop, self.pad_after, strict=True)),
            )
            axes = zip(outer.start, self.region.start, self.pad_before, strict=True)
            origin = to_zyx(start + tile_start - padding for start, tile_start, padding in axes)
            arrays = [array[outer.slices].flatten() for array in padded]
            corners, sums = corner_region.make_relative_to(outer), np.zeros((2, outer.size), np.float32)
            block = PatchBlock(self.patch, corners, origin, outer.shape, arrays, sums)
            task(block)
            return outer, block.sums.reshape(2, *outer.shape)

        corners = self.corners
        # 2-D patches need no halo along Z, so a block spans several planes only if they fit entirely.
        depth = _TASK_DEPTH if self.patch.shape[0] > 1 else max(1, _TASK_VOXELS // prod(corners.shape[1:]))
        sums = np.zeros((2, *padded[0].shape), np.float32)
        # A fixed summation order makes the rounding independent of the thread count.
        for outer, block_sums in context.map(
            process_block, corners.split(compute_block_shape(_TASK_VOXELS, corners.shape, depth))
        ):
            sums[:, *outer.slices] += block_sums
        values, weights = sums[
            :, *(slice(start, start + n) for start, n in zip(self.pad_before, fallback.shape, strict=True))
        ]
        average = fallback.copy()
        np.divide(values, weights, out=average, where=weights > 0)
        return average
