"""Collaborative filtering of groups of patches that are similar in a pilot estimate."""

from dataclasses import dataclass
from math import prod

import numpy as np

from ...core.execution import ExecutionContext
from ...core.geometry import Shape, Volume, to_zyx
from . import kernels
from .layout import NoiseRoots, PaddedLevel, Patch, PatchBlock, compute_offsets

# The search radius and the stride between reference patches. A larger radius gives no gain.
_SEARCH_2D, _SEARCH_3D = ((0, 7, 7), (1, 5, 5)), ((2, 3, 3), (3, 3, 3))
_ROTATED_GRID = (25, 7)  # (period, shear) of a 5 x 5 grid that is rotated to the direction (3, 4)
# The ridge suppresses the pilot's residual noise. That noise is stronger in a volume, where fewer patches
# overlap, and if the input's noise is correlated.
_RIDGE_FACTOR_3D, _RIDGE_COLOR_SLOPE = 1.5, 0.2
_WHITE_NOISE_TOLERANCE = 0.05


@dataclass(frozen=True)
class GroupFilter:
    """The parameters of `kernels.filter_groups` for one pyramid level."""

    search_radius: Shape
    stride: Shape
    whitening: Volume  # no rows for white noise
    ridge: float  # a group's energy along a direction, in noise variances, at which the gain is 0.5

    @classmethod
    def from_patch(cls, patch: Patch, shape: Shape, roots: NoiseRoots, noise_color: float) -> GroupFilter:
        is_2d = shape[0] == 1
        search_radius, stride = _SEARCH_2D if is_2d else _SEARCH_3D
        is_white = np.abs(roots.coloring - np.eye(patch.size)).max() < _WHITE_NOISE_TOLERANCE
        ridge = kernels.GROUP_SIZE * (patch.size / 64) ** 0.5 * (1 + _RIDGE_COLOR_SLOPE * noise_color)
        return cls(
            to_zyx(map(min, search_radius, shape, strict=True)),
            to_zyx(map(min, stride, patch.shape, strict=True)),
            patch.pad_columns(roots.whitening[:0] if is_white else roots.whitening),
            ridge if is_2d else _RIDGE_FACTOR_3D * ridge,
        )

    def refine_pilot(
        self, level: PaddedLevel, pilot: Volume, padded: Volume, variance: Volume, context: ExecutionContext
    ) -> Volume:
        """Return the (Z, Y, X) collaborative estimate, or `pilot` if the level is too small for a group.

        `padded` is the noisy level, and `variance` is the mean noise variance of each patch. Both are padded
        by `level.pad`, and in normalized units.
        """
        min_candidate_count = prod(
            min(length, radius + 1)
            for length, radius in zip(level.corners.shape, self.search_radius, strict=True)
        )
        if min_candidate_count < kernels.GROUP_SIZE:
            return pilot
        distance_penalty = np.full(padded.shape, np.inf, np.float32)
        distance_penalty[level.corners.slices] = 0
        return level.aggregate_patches(
            [padded, level.pad(pilot), variance, distance_penalty], self._filter_block, pilot, context
        )

    def _filter_block(self, block: PatchBlock) -> None:
        (z, y, x), patch = self.search_radius, block.patch
        image, pilot, variance, distance_penalty = block.arrays
        search_rows = compute_offsets(block.shape, range(-z, z + 1), range(-y, y + 1), [0])
        pixel_offsets = compute_offsets(block.shape, *map(range, patch.shape))
        references = (
            block.get_sheared_corners(*_ROTATED_GRID)
            if self.stride == _SEARCH_2D[1]
            else block.get_grid_corners(self.stride)
        )
        kernels.filter_groups(
            image, pilot, variance, distance_penalty, references, search_rows, x, pixel_offsets,
            self.whitening, self.ridge, block.row_offsets, patch.row_length, patch.window, block.sums,
        )  # fmt: skip
