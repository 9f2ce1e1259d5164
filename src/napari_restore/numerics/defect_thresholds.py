"""Robust measurement of a frame's noise distribution, before a noise model exists.

Isolated bright pixels are either defects or single photons. If they are photons of amplitude `g`, the scene
consists of them too, and its noise variance is at least `g` times its intensity. A scene with less noise
than that proves them to be defects.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf, log, sqrt

import numpy as np

from ..core.geometry import Volume
from . import impulses
from .defects import FlatIndices
from .jit import kernel
from .photons import ImpulsePopulation

_BLOCK_SIDE = 4  # the median of 16 pixels ignores impulses, and resolves small objects
_MAX_BLOCK_COUNT = 2**12  # gives sigma within 1%
_MAD_OVER_SIGMA = 0.6745
_EXTREME_FRACTION = 0.005  # of the blocks, which may be outliers, at each end of the intensity range
_POOL_FRACTION = 0.257  # of that range: the darkest and brightest blocks. Not round, to avoid ties
_BASELINE_SIGMAS = 3.0  # variation of the detector's baseline that does not count as a scene
_MIN_EVENT_COUNT = 3
_FALSE_DISCOVERY_RATE = 0.005  # good pixels per defect
_LOW_COUNT_STEPS = 5.07  # above 5 photons, 3 x 3 pixels are rarely equal. Not round, to avoid ties
_MIN_SATURATED_COUNT = 5
_MIN_SIGMA = 1e-5  # in normalized units, above the rounding error of float32


@dataclass(frozen=True)
class DefectThresholds:
    """The limits of one frame's noise, in its units.

    Attributes
    ----------
    sigma : float
        The typical standard deviation of the white noise.
    tail_scale : float
        The scale of the noise's exponential tail. It is negative if photons lower the intensity.
    low_count_level : float
        The intensity up to which neighbors are often equal by chance, times `low_count_sign`.
    low_count_sign : int
        -1 if such neighbors are above the other pixels, as in inverted photon counts.
    saturation_level : float
        The intensity at which the detector clips, or infinity.
    defect_fraction, photon_fraction : float
        The fractions of the pixels that are hot or dead, and that are isolated photons.
    """

    sigma: float = inf
    tail_scale: float = 0.0
    low_count_level: float = -inf
    low_count_sign: int = 1
    saturation_level: float = inf
    defect_fraction: float = 0.0
    photon_fraction: float = 0.0

    @classmethod
    def estimate(cls, *frames: Sequence[Volume]) -> DefectThresholds:
        """Measure the first frame's (Z, Y, X) regions. Further frames add impulses, and reveal fixed ones."""
        sigma, max_gain = _measure_blocks(frames[0])
        gaussian = cls(sigma)
        population = ImpulsePopulation.from_frames(frames, gaussian.remove_impulses)
        read_noise = sigma if sigma > _MIN_SIGMA else 0.0
        photon_scale = population.estimate_photon_scale(read_noise, gaussian.spike_height, max_gain)
        tail_scale = max(max_gain / impulses.GAIN_OVER_TAIL_SCALE, photon_scale, key=abs)
        spike_height = cls(sigma, tail_scale).spike_height
        defect_mask = population.fixed_mask if len(frames) > 1 else np.abs(population.heights) > spike_height
        return cls(
            sigma,
            tail_scale,
            *_estimate_low_count_level(frames[0], spike_height),
            saturation_level=min(map(_estimate_saturation_level, frames[0])),
            defect_fraction=int(np.count_nonzero(defect_mask)) / population.pixel_count,
            photon_fraction=population.transient_rate if photon_scale else 0.0,
        )

    @property
    def tail_lengths(self) -> float:
        """The tail test's `t` for defects. With many, it bounds the false discovery rate instead."""
        return -log(max(impulses.FALSE_ALARM_RATE, _FALSE_DISCOVERY_RATE * self.defect_fraction))

    def adapt_to(self, volume: Volume) -> DefectThresholds:
        """Return the thresholds of another (Z, Y, X) frame from the same detector, whose noise may differ."""
        return replace(self, sigma=_measure_blocks([volume])[0])

    @property
    def spike_height(self) -> float:
        """The minimum height of an impulse above its neighbors, on the side of the tail."""
        return self._compute_height(1)

    @property
    def min_height(self) -> float:
        """The same on the opposite side."""
        return self._compute_height(impulses.SHORT_TAIL_FRACTION)

    def rescale(self, gain: float, offset: float) -> DefectThresholds:
        """Return the thresholds of `gain * frame + offset`, for a positive `gain`."""
        return replace(
            self,
            sigma=gain * self.sigma,
            tail_scale=gain * self.tail_scale,
            low_count_level=gain * self.low_count_level + self.low_count_sign * offset,
            saturation_level=gain * self.saturation_level + offset,
        )

    def remove_impulses(
        self, volume: Volume, max_area: int = impulses.ANY_AREA
    ) -> tuple[FlatIndices, Volume]:
        """Call `impulses.remove_impulses` with this noise at every pixel of a (Z, Y, X) array."""

        def compute_noise(levels: Volume, _: FlatIndices) -> tuple[Volume, Volume]:
            return np.full_like(levels, self.sigma), np.full_like(levels, self.tail_scale)

        return impulses.remove_impulses(volume, self.min_height, compute_noise, max_area, self.tail_lengths)

    def _compute_height(self, tail_fraction: float) -> float:
        gaussian_height = sqrt(2 * self.tail_lengths) * impulses.SPATIAL_SIGMA_FACTOR * self.sigma
        return gaussian_height + self.tail_lengths * tail_fraction * abs(self.tail_scale)


def _measure_blocks(volumes: Sequence[Volume]) -> tuple[float, float]:
    """Return sigma, and the largest signed photon amplitude that the scene allows, or 0 without a scene.

    Each block gives a median and four diagonal Haar coefficients. The amplitude is the variance of the
    noisier end of the intensity range, over its distance from the other end.
    """
    blocks = np.concatenate(
        [_sample_blocks(volume, _MAX_BLOCK_COUNT // len(volumes)) for volume in volumes], 1
    )
    # Adjacent pixels understate correlated or upsampled noise, so cells with a lag of 2 are measured as well.
    return max(_measure_cells(blocks), _measure_cells(blocks.swapaxes(0, 2)))


def _measure_cells(blocks: Volume) -> tuple[float, float]:
    """`blocks` has the axes (corner of a cell, block, cell)."""
    a, b, c, d = blocks
    # A constant 2 x 2 cell may be padding or saturation, and a block with NaN is incomplete.
    is_noisy = (np.abs(a - b) + np.abs(a - c) + np.abs(a - d) > 0).all(axis=1)
    if not is_noisy.any():
        return _MIN_SIGMA, 0.0
    details = np.abs(a - b - c + d)[is_noisy] / 2
    ordered = np.sort(np.hstack([a, b, c, d])[is_noisy], axis=1)
    levels = (ordered[:, 7] + ordered[:, 8]) / 2
    rank = int(_EXTREME_FRACTION * len(levels))
    low, high = np.sort(levels)[[rank, -1 - rank]]
    pools = levels <= low + _POOL_FRACTION * (high - low), levels >= high - _POOL_FRACTION * (high - low)
    sigma, low_sigma, high_sigma = (
        max(_compute_median(values) / _MAD_OVER_SIGMA, _MIN_SIGMA)
        for values in (details, details[pools[0]], details[pools[1]])
    )
    contrast = _compute_median(levels[pools[1]]) - _compute_median(levels[pools[0]])
    contrast -= _BASELINE_SIGMAS * min(low_sigma, high_sigma)
    if contrast <= 0:
        return sigma, 0.0
    max_sigma = max(low_sigma, high_sigma)
    return sigma, (1 if high_sigma >= low_sigma else -1) * max_sigma**2 / max(contrast, max_sigma)


def _sample_blocks(volume: Volume, block_count: int) -> Volume:
    """Return the (4, N, 4) pixels of about `block_count` blocks, by corner, block and 2 x 2 cell."""
    side = _BLOCK_SIDE
    depth, row_count, column_count = len(volume), volume.shape[1] // side, volume.shape[2] // side
    step = max(1, int(sqrt(depth * row_count * column_count / block_count)))
    cropped = volume[:, : row_count * side, : column_count * side]
    blocks = cropped.reshape(depth, row_count, 2, 2, column_count, 2, 2)[:, ::step, :, :, ::step]
    return blocks.transpose(3, 6, 0, 1, 4, 2, 5).reshape(4, -1, 4)


def _compute_median(values: Volume) -> float:
    ordered = np.sort(values, axis=None)  # several times faster than np.median
    return float(ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


def _estimate_low_count_level(volumes: Sequence[Volume], spike_height: float) -> tuple[float, int]:
    """Return `low_count_level` and `low_count_sign`, from the pixels whose 8 neighbors are all equal."""
    samples = []
    for volume in volumes:
        sample = np.empty((2, volume.size // 4 + 1), np.float32)
        samples.append(sample[:, : _list_isolated_pixels(np.ascontiguousarray(volume), sample)])
    backgrounds, heights = np.concatenate(samples, axis=1)
    is_noise = np.abs(heights) < spike_height
    sign = 1 if np.sign(heights[is_noise]).sum() >= 0 else -1
    is_noise &= sign * heights > 0
    if np.count_nonzero(is_noise) < _MIN_EVENT_COUNT:
        return -inf, 1
    step = _compute_median(sign * heights[is_noise])
    return float((sign * backgrounds[is_noise]).max()) + _LOW_COUNT_STEPS * step, sign


def _estimate_saturation_level(volume: Volume) -> float:
    """Return the maximum if it is more than twice as frequent as the next lower value, or else infinity."""
    maximum = np.fmax.reduce(volume, axis=None)
    pixel_count = np.count_nonzero(volume == maximum)
    if pixel_count < _MIN_SATURATED_COUNT or not (lower := volume[volume < maximum]).size:
        return inf
    return float(maximum) if pixel_count > 2 * np.count_nonzero(lower == lower.max()) else inf


@kernel
def _list_isolated_pixels(volume: Volume, out: Volume) -> int:
    """Fill the (2, N) `out` with the value of 8 equal neighbors and the nonzero height above it. Return N."""
    depth, height, width = volume.shape
    count = 0
    for z in range(depth):
        for y in range(1, height - 1):
            above, row, below = volume[z, y - 1], volume[z, y], volume[z, y + 1]
            for x in range(1, width - 1):
                level = row[x - 1]
                if (
                    level == row[x + 1] == above[x] == below[x]
                    and level == above[x - 1] == above[x + 1] == below[x - 1] == below[x + 1]
                    and abs(row[x] - level) > 0
                ):
                    out[0, count], out[1, count] = level, row[x] - level
                    count += 1
    return count
