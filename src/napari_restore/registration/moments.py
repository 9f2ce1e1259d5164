"""Blockwise second moments of a moving frame and a reference.

Weighting each block by its residual makes a fit robust to nonuniform noise and to moving objects. The scatter
between blocks gives standard errors that are valid for correlated noise too.
"""

from functools import cache
from math import exp, prod

import numpy as np

from ..core.geometry import Floats, Mask, Shape, Volume, to_zyx
from ..numerics.jit import kernel

# The features of a pixel: its value, its gradient along Z, Y and X, and its diagonal Haar coefficient.
VALUE, GRADIENT, DETAIL = 0, slice(1, 4), 4
_FEATURE_COUNT = 5
_BORDER_WIDTH = 2  # the blur reflects at the border, which turns a ramp into static structure
_PLANE_BLOCK_SHAPE, _VOLUME_BLOCK_SHAPE = (1, 8, 8), (4, 6, 6)
_MIN_SUM_OF_SQUARES = 1e-11  # in normalized units: the rounding error of float32
_VARIANCE_EPSILON = 1e-6  # the relative rounding error of a float32 variance
_MIN_DEPTH = 4  # for a gradient along Z


def extract_features(level: Volume) -> Volume:
    """Return the (blocks, features, pixels) features of a (Z, Y, X) level, with zero mean in each block."""
    grid_shape, block_shape, border_z = _compute_block_layout(level.shape)
    features = np.empty((prod(grid_shape), _FEATURE_COUNT, prod(block_shape)), np.float32)
    _gather_features(level, grid_shape, block_shape, border_z, features)
    return features


@cache
def _compute_block_layout(shape: Shape) -> tuple[Shape, Shape, int]:
    """Return the number of blocks along each axis, their shape, and the border width along Z."""
    border_z = int(shape[0] >= _MIN_DEPTH)
    borders = border_z, _BORDER_WIDTH, _BORDER_WIDTH
    lengths = [max(0, length - 2 * border) for length, border in zip(shape, borders, strict=True)]
    if not all(lengths):
        return (0, 0, 0), (1, 1, 1), 0
    sides = _VOLUME_BLOCK_SHAPE if border_z else _PLANE_BLOCK_SHAPE
    grid_shape = to_zyx(max(1 + (n > 8), round(n / side)) for n, side in zip(lengths, sides, strict=True))
    return grid_shape, to_zyx(n // k for n, k in zip(lengths, grid_shape, strict=True)), border_z


class BlockMoments:
    """The covariances of two results of `extract_features`.

    Attributes
    ----------
    valid_mask : (blocks,) bool array
        The blocks in which neither frame is constant or has NaN.
    covariances : (3, features, features, block_count) array
        For the valid blocks: within the moving frame, within the reference, and between the two.
    """

    def __init__(self, moving: Volume, reference: Volume) -> None:
        self.block_size = moving.shape[2]
        covariances = np.empty((3, _FEATURE_COUNT, _FEATURE_COUNT, len(moving)))
        self.valid_mask = np.empty(len(moving), np.bool_)
        _compute_covariances(moving, reference, covariances, self.valid_mask)
        if not self.valid_mask.all():
            covariances = np.ascontiguousarray(covariances[..., self.valid_mask])
        self.covariances, self.block_count = covariances, covariances.shape[-1]

    @property
    def gradient_cross_energy(self) -> float:
        """The inner product of the frames' gradients, to which a linear ramp does not contribute."""
        return float(self.covariances[2, GRADIENT, GRADIENT].trace().sum() * self.block_size)

    def estimate_gain(self) -> float:
        """Return the moving frame's contrast over the reference's, weighted toward correlated blocks."""
        moving_variance, reference_variance, covariance = self.covariances[:, VALUE, VALUE]
        weights = (covariance**2 / (moving_variance * reference_variance)) ** 2 + 1e-9
        return exp(weights @ np.log(moving_variance / reference_variance) / (2 * weights.sum()))

    def compute_residual_variances(self, gain: float) -> Floats:
        """Return the (block_count,) variances of `moving / gain - reference`, which are positive."""
        matched = self.covariances[:, VALUE, VALUE] * compute_gain_factors(gain)[:, None]
        return np.asarray((1 + 10 * _VARIANCE_EPSILON) * (matched[0] + matched[1]) - 2 * matched[2])


def compute_gain_factors(gain: float) -> Floats:
    """Return the (3,) factors that scale `BlockMoments.covariances` to the reference's contrast."""
    return np.array([1 / gain**2, 1, 1 / gain])


@kernel
def _gather_features(
    level: Volume, grid_shape: Shape, block_shape: Shape, border_z: int, out: Volume
) -> None:
    half = np.float32(0.5)
    for block_index in range(len(out)):
        z0 = border_z + block_index // (grid_shape[1] * grid_shape[2]) * block_shape[0]
        y0 = _BORDER_WIDTH + block_index // grid_shape[2] % grid_shape[1] * block_shape[1]
        x0 = _BORDER_WIDTH + block_index % grid_shape[2] * block_shape[2]
        features, n = out[block_index], 0
        for z in range(z0, z0 + block_shape[0]):
            for y in range(y0, y0 + block_shape[1]):
                above, row, below = level[z, y - 1, x0:], level[z, y, x0:], level[z, y + 1, x0:]
                previous_plane, next_plane = level[z - border_z, y, x0:], level[z + border_z, y, x0:]
                left = level[z, y, x0 - 1]
                for x in range(block_shape[2]):
                    features[0, n] = row[x]
                    features[1, n] = half * (next_plane[x] - previous_plane[x])
                    features[2, n] = half * (below[x] - above[x])
                    features[3, n] = half * (row[x + 1] - left)
                    features[4, n] = half * (row[x] - row[x + 1] - below[x] + below[x + 1])
                    left = row[x]
                    n += 1
        for feature_index in range(_FEATURE_COUNT):
            values, total = features[feature_index], np.float32(0)
            for k in range(n):
                total += values[k]
            mean = total / np.float32(n)
            for k in range(n):
                values[k] -= mean


@kernel
def _compute_covariances(moving: Volume, reference: Volume, out: Floats, valid_mask: Mask) -> None:
    block_size = moving.shape[2]
    for n in range(len(moving)):
        valid_mask[n] = True
        for i in range(_FEATURE_COUNT):
            for j in range(i + 1):
                moving_sum = reference_sum = cross_sum_ij = cross_sum_ji = np.float32(0)
                moving_i, moving_j = moving[n, i], moving[n, j]
                reference_i, reference_j = reference[n, i], reference[n, j]
                for k in range(block_size):
                    moving_sum += moving_i[k] * moving_j[k]
                    reference_sum += reference_i[k] * reference_j[k]
                    cross_sum_ij += moving_i[k] * reference_j[k]
                    cross_sum_ji += moving_j[k] * reference_i[k]
                out[0, i, j, n] = out[0, j, i, n] = moving_sum / block_size
                out[1, i, j, n] = out[1, j, i, n] = reference_sum / block_size
                out[2, i, j, n], out[2, j, i, n] = cross_sum_ij / block_size, cross_sum_ji / block_size
                is_constant = i == VALUE and min(moving_sum, reference_sum) < _MIN_SUM_OF_SQUARES
                if np.isnan(cross_sum_ij) or is_constant:
                    valid_mask[n] = False
