"""Bounds on the noise variance at each signal level, and the estimate between them.

The lowest power of any band is an upper bound. Subtracting the most that the scene can contribute gives a
lower bound. Both are continuous in the true variance, and they meet where a level has flat blocks.
"""

from dataclasses import dataclass

import numpy as np

from ...core.geometry import Floats, Mask
from ..statistics import compute_ramp, shrink_to_mean
from ..variance_curve import LevelBins
from .bands import HIGH, LOW, MIDDLE, TOP, BandPowers
from .scene_fraction import bound_scene_fraction

_SPECTRUM_TOLERANCE = 0.15  # in log power. The spectrum of filtered noise differs this much between levels
_MIN_NOISE_FRACTION = 0.05  # of the upper bound. A smaller lower bound is within its own error of 0
_MODEL_ERROR = 0.04  # relative, of a bin's variance
_TREND_TOLERANCE = 0.3  # prior standard deviation of a bin's variance about the linear trend, relative
_SPARSE_BIN_ERROR = 0.17  # that of 3 blocks. Fewer blocks cannot show that they contain structure
# Inverse distance weighting of the bins. The uncorrected trend has the weight of a tight bin 5 bins away.
_TIGHTNESS_EXPONENT, _DISTANCE_EXPONENT, _TREND_WEIGHT = 8, 3, 0.005
_TRUSTED_BOUND_RANGE = (0.35, 0.6)  # of lower over upper bound. Above it, the estimate is not below the lower
_MAX_PEAK_RATIO = 1.2  # of a bin's variance over that at both a lower and a higher level
_Z_SCORE = 3.0  # for the trend's slope and for outliers: a false-alarm rate of 0.3%
_ITERATION_COUNT = 4


@dataclass(frozen=True)
class VarianceBounds:
    """The (K,) bounds on the noise variance in each level bin."""

    lower: Floats
    upper: Floats
    error: Floats  # relative standard error of `upper`

    @classmethod
    def from_bands(
        cls, bands: BandPowers, bins: LevelBins, flat: Floats, is_filtered: bool
    ) -> VarianceBounds:
        """`flat` has the (N,) block weights. `is_filtered` is as in `NoiseSpectrum`."""
        count = np.maximum(
            bins.compute_effective_counts(flat) * bands.dct.blocks.effective_sample_fraction, 1
        )
        sizes, power = bands.sizes, np.array([bins.mean(values, flat) for values in bands.power]) + 1e-300
        ratios = np.ones(power.shape)  # of each band's power to the top band's
        for band in (LOW, MIDDLE, HIGH):
            variance = 2 / count * (1 / sizes[band] + 1 / sizes[TOP])
            ratios[band] = np.exp(shrink_to_mean(np.log(power[band] / power[TOP]), variance))
        top = np.average(power[MIDDLE:] / ratios[MIDDLE:], 0, sizes[MIDDLE:])
        if (
            is_filtered
        ):  # the noise has the spectrum of the flattest blocks, so an excess over it is structure
            upper = top * np.minimum(ratios[MIDDLE:].mean(axis=0), 1)
            lower = upper * (1 + _SPECTRUM_TOLERANCE - np.log(ratios.max(axis=0)))
        else:
            upper = top * ratios.min(axis=0)
            lower = top * (1 - bound_scene_fraction(bands, bins, flat, count, top, ratios[MIDDLE]))
        return cls(np.clip(lower, 0, upper), upper, np.sqrt(2 / sizes[HIGH:].sum() / count))

    def estimate_variances(self, level: Floats, usable: Mask) -> Floats | None:
        """Return the (K,) variances, or None if the scene may explain all the power.

        Each is the lower bound where the bounds are tight, and else the linear trend of the `usable` bins.
        """
        trend = self._fit_trend(level, usable)
        if trend is None:
            return None
        lower, upper = self.lower, self.upper
        sparsity = 1 + (self.error / _SPARSE_BIN_ERROR) ** 4
        gain = 1 / (sparsity + ((upper - lower) / (_TREND_TOLERANCE * trend)) ** 2)
        # The nearest tight bins correct the trend, which matters for a convex curve such as speckle's.
        indices = np.arange(len(level))
        weights = (
            usable * gain**_TIGHTNESS_EXPONENT / (1 + abs(indices[:, None] - indices)) ** _DISTANCE_EXPONENT
        )
        trend *= (weights @ (lower / trend) + _TREND_WEIGHT) / (weights.sum(axis=1) + _TREND_WEIGHT)
        minimum = lower * compute_ramp(lower / upper, _TRUSTED_BOUND_RANGE) / sparsity
        maximum = upper * (1 + 2 * self.error)
        estimate = np.clip(trend + gain * (lower - trend), minimum, maximum)
        # The variance of a detector has no peak between two levels, but that of a texture may.
        maximum[~usable] = np.inf
        darker, brighter = np.minimum.accumulate(maximum), np.minimum.accumulate(maximum[::-1])[::-1]
        return np.asarray(np.minimum(estimate, _MAX_PEAK_RATIO * np.maximum(darker, brighter)))

    def _fit_trend(self, level: Floats, usable: Mask) -> Floats | None:
        """Fit a line to the lower bounds by reweighted least squares. Return None if it is nearly 0."""
        lower, upper, width = self.lower, self.upper, self.upper - self.lower
        trend = upper
        for _ in range(_ITERATION_COUNT):
            variance = trend**2 * (self.error**2 + _MODEL_ERROR**2) + width**2 * (self.error**2 + 1 / 4)
            # Structure only adds power, so only bins above the trend can be outliers.
            variance += (np.maximum(lower - trend, 0) / _Z_SCORE) ** 2 + (1e-3 * upper) ** 2
            precision = usable / (variance + 1e-200)
            centered = level - np.average(level, weights=precision)
            mean = np.average(lower, weights=precision)
            information = precision @ centered**2 + 1e-100
            slope = precision @ (centered * lower) / information
            slope *= np.maximum(0, 1 - _Z_SCORE**2 / (slope**2 * information + 1e-100))
            trend = np.maximum(mean + slope * centered, lower[usable & (lower > 0)].min(initial=mean))
        return trend if mean > _MIN_NOISE_FRACTION * np.average(upper, weights=precision) else None
