"""The Burt-Adelson pyramid, for any shape and spacing.

Each level keeps the even-indexed samples of the finer level, so all levels share one origin.
"""

from collections.abc import Sequence
from math import prod

import numpy as np

from ..core.geometry import Region, Shape, Spacing, Volume, to_zyx
from .filters import IDENTITY, correlate_volume

TAPS = np.array([0.05, 0.25, 0.4, 0.25, 0.05], np.float32)
_EXPANSION_TAPS = 2 * TAPS  # every second sample is 0 before interpolation
_MIN_SIDE = 16  # the MRF paper's coarsest level
_MIN_DEPTH = 4
_MAX_LEVEL_COUNT = 6  # a tile's halo covers the support of at most this many
_MAX_ANISOTROPY = 1.5  # an axis is decimated only if its spacing is below this multiple of the finest


def plan_steps(shape: Shape, spacing: Spacing, levels: int | None = None) -> list[Shape]:
    """Return the (Z, Y, X) decimation factors, 1 or 2, that lead to each level after the first."""
    steps: list[Shape] = []
    while len(steps) + 1 < (levels or _MAX_LEVEL_COUNT) and min(shape[1:]) >= 2 * _MIN_SIDE - 1:
        reducible = (shape[0] >= 2 * _MIN_DEPTH - 1, True, True)
        finest = min(pitch for pitch, eligible in zip(spacing, reducible, strict=True) if eligible)
        step = to_zyx(
            2 if eligible and pitch < _MAX_ANISOTROPY * finest else 1
            for pitch, eligible in zip(spacing, reducible, strict=True)
        )
        steps.append(step)
        shape = Region.from_shape(shape).downsample_by(step).shape
        spacing = to_zyx(pitch * factor for pitch, factor in zip(spacing, step, strict=True))
    return steps


def compute_total_factors(steps: Sequence[Shape]) -> Shape:
    """Return the cumulative (Z, Y, X) decimation factors of `steps`."""
    return to_zyx(map(prod, zip((1, 1, 1), *steps, strict=True)))


def reduce_level(volume: Volume, step: Shape) -> Volume:
    """Low-pass filter a (Z, Y, X) volume and decimate it by `step` (REDUCE)."""
    return correlate_volume(volume, [TAPS if factor == 2 else IDENTITY for factor in step], step)


def expand_level(volume: Volume, step: Shape, shape: Sequence[int]) -> Volume:
    """Interpolate a (Z, Y, X) level to `shape`, from which it was reduced by `step` (EXPAND)."""
    upsampled = np.zeros(shape, np.float32)
    upsampled[:: step[0], :: step[1], :: step[2]] = volume
    taps = [_EXPANSION_TAPS if k == 2 and n > 1 else IDENTITY for k, n in zip(step, shape, strict=True)]
    return correlate_volume(upsampled, taps)


def build_levels(volume: Volume, steps: Sequence[Shape]) -> list[Volume]:
    """Return the Gaussian pyramid of a (Z, Y, X) volume, from fine to coarse."""
    levels = [volume]
    for step in steps:
        levels.append(reduce_level(levels[-1], step))
    return levels


def reduce_covariance(covariance: Volume, step: Shape) -> Volume:
    """Return the (Z, Y, X) noise autocovariance after `reduce_level`. Lag 0 is at the center of both."""
    taps = np.convolve(TAPS, TAPS)
    # Pad by the filter's support, to an even center index, so that decimation keeps lag 0.
    margins = [
        len(taps) + 1 - (n // 2) % 2 if k == 2 else 0 for n, k in zip(covariance.shape, step, strict=True)
    ]
    padded = np.pad(covariance, [(margin, margin) for margin in margins])
    return correlate_volume(padded, [taps if factor == 2 else IDENTITY for factor in step], step)
