"""Variance as a function of signal level: binning and model selection."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..core.geometry import Floats
from .blocks import compute_quantiles
from .model import ChannelNoise

_MAX_BIN_COUNT = 23  # odd, so that no edge falls on the median, which many blocks may share
_TAIL_FRACTION = 2e-4  # of the blocks at each end, excluded from the range of the bins
_RELATIVE_TOLERANCE = 0.04  # a smaller relative error of the variance does not affect the result
CLIPPED_FRACTION = 0.03  # with this fraction of its pixels clipped, a bin loses 5% of its variance
_SPLINE_PENALTIES = (100.0, 20.0, 5.0, 1.5)  # on curvature, from nearly linear to flexible
_LINE_CHI2_THRESHOLD, _SPLINE_CHI2_THRESHOLD = 9.0, 20.0
_ITERATION_COUNT = 5


class LevelBins:
    """Assigns N blocks to K level bins, whose edges blend equal-count and equal-width binning."""

    def __init__(self, level: Floats, weights: Floats, effective_count: float) -> None:
        self.count = min(int(np.sqrt(effective_count) / 2) | 1, _MAX_BIN_COUNT)
        fractions = np.linspace(0, 1, 9)
        knots = compute_quantiles(level, weights, np.clip(fractions, _TAIL_FRACTION, 1 - _TAIL_FRACTION))
        span = np.ptp(knots) + 1e-30
        # Separate equal knots, so that rounding cannot assign equal levels to different bins.
        knots += (fractions - 0.5) * span / 97
        knot_positions = 0.45 * fractions + 0.55 * (knots - knots[0]) / (np.ptp(knots) + 1e-30)
        position = np.interp(level, knots, knot_positions)
        self.index = np.minimum(position * self.count, self.count - 1).astype(np.intp)

    def sum(self, values: NDArray[np.floating]) -> Floats:
        return np.asarray(np.bincount(self.index, values, self.count), float)

    def mean(self, values: NDArray[np.floating], weights: Floats) -> Floats:
        return self.sum(values * weights) / (self.sum(weights) + 1e-300)

    def compute_effective_counts(self, weights: Floats) -> Floats:
        """Return Kish's effective sample size of each bin, shaped (K,)."""
        return self.sum(weights) ** 2 / (self.sum(weights**2) + 1e-300)

    def compute_geometric_means(self, values: Floats, weights: Floats) -> Floats:
        """Return, for each block, the weighted geometric mean of the positive (N,) `values` in its bin."""
        occupied = self.sum(weights) > 0
        log_values = self.mean(np.log(values), weights)
        return np.asarray(np.exp(log_values[occupied])[np.maximum(np.cumsum(occupied) - 1, 0)][self.index])


@dataclass(frozen=True)
class BinnedVariances:
    """The statistics of K bins as (K,) arrays, by increasing level."""

    level: Floats
    variance: Floats
    error: Floats  # relative standard error of the variance
    structure_uncertainty: Floats  # 0 for pure noise. From about 0.25, the variance may be all structure
    weight: Floats  # the sum of the bin's block weights
    clipped_fractions: Floats  # (2, K) fraction of pixels at the sample's minimum and maximum

    def select(self, mask: NDArray[np.bool_]) -> BinnedVariances:
        return BinnedVariances(*(values[..., mask] for values in vars(self).values()))


def fit_variance_curve(points: BinnedVariances) -> ChannelNoise:
    """Fit a constant, a line or a penalized spline: the simplest model that chi-squared accepts."""
    points = points.select((points.weight > 0) & (points.variance > 0))
    if not len(points.level):
        return ChannelNoise.from_sigma(0)
    points = _drop_clipped_bins(points)
    level, bin_count = points.level, len(points.level)
    variances, chi2 = _fit_basis(points, np.ones((bin_count, 1)))
    if bin_count > 1:
        line, line_chi2 = _fit_basis(points, _build_linear_basis(level))
        if line_chi2 < chi2 - _LINE_CHI2_THRESHOLD:
            variances, chi2 = line, line_chi2
    for penalty in _SPLINE_PENALTIES:
        if bin_count < 4 or chi2 < max(1.2 * bin_count, _SPLINE_CHI2_THRESHOLD):
            break
        spline, spline_chi2 = _fit_basis(points, np.eye(bin_count), penalty, variances)
        if spline_chi2 < chi2 - _SPLINE_CHI2_THRESHOLD / 2:
            variances, chi2 = spline, spline_chi2
    reliable = points.structure_uncertainty < 1 if (points.structure_uncertainty < 1).any() else slice(None)
    measured = np.stack([level, points.variance], axis=1)[reliable]
    typical = float(np.exp(np.average(np.log(variances), weights=points.weight) / 2))
    if bin_count == 1:
        level, variances = level + np.array([-typical, typical]), np.repeat(variances, 2)
    # Remove collinear knots.
    slopes = np.diff(variances) / np.diff(level)
    knots = np.r_[True, np.abs(np.diff(slopes)) * np.ptp(level) > 1e-6 * variances.max(), True]
    return ChannelNoise(level[knots], variances[knots], points=measured, typical=typical)


def _build_linear_basis(level: Floats) -> Floats:
    position = (level - level[0]) / (level[-1] - level[0])
    return np.stack([1 - position, position], axis=1)


def _fit_basis(
    points: BinnedVariances, basis: Floats, penalty: float = 0.0, start: Floats | None = None
) -> tuple[Floats, float]:
    """Fit by reweighted least squares on relative errors. Return the (K,) variances and chi-squared."""
    measured, spacing = points.variance, np.diff(points.level)
    # Errors relative to the measurements favor low variances, which is a conservative initialization.
    fitted = measured if start is None else np.sqrt(start * measured)
    curvature = np.diff(np.diff(basis, axis=0) / spacing[:, None], axis=0)
    curvature *= np.sqrt(spacing[1:] * spacing[:-1])[:, None]
    for _ in range(_ITERATION_COUNT):
        scale = 1 / (fitted * _compute_errors(points, measured / fitted - 1))
        design = np.concatenate([basis * scale[:, None], curvature * (penalty / fitted[1:-1, None])])
        gram = design.T @ design + np.diag(1e-13 * np.sum(design**2, axis=0))
        solution = np.linalg.solve(gram, design[: len(basis)].T @ (measured * scale))
        fitted = np.maximum(basis @ solution, 0.7 * measured.min())
    excess = measured / fitted - 1
    # The log ratio penalizes overestimates and underestimates equally.
    return fitted, float(np.sum((np.log1p(excess) / _compute_errors(points, np.log1p(excess))) ** 2))


def _compute_errors(points: BinnedVariances, excess: Floats) -> Floats:
    """Return asymmetric relative errors, because structure can only increase the measured variance."""
    structure_error = np.where(excess > 0, np.hypot(1, 4 * excess), 1) * np.minimum(
        points.structure_uncertainty, np.where(excess > 0, 9, 0.2)
    )
    return np.asarray(np.sqrt(points.error**2 + _RELATIVE_TOLERANCE**2 + structure_error**2))


def _drop_clipped_bins(points: BinnedVariances) -> BinnedVariances:
    """Drop clipped bins at either end, unless the variance decreases toward that end, as for photon noise."""
    low = np.logical_and.accumulate(points.clipped_fractions[0] > CLIPPED_FRACTION)
    high = np.logical_and.accumulate(points.clipped_fractions[1, ::-1] > CLIPPED_FRACTION)[::-1]
    unclipped = ~(low | high)
    if unclipped.all() or unclipped.sum() < 2:
        return points
    interior = points.select(unclipped)
    line, _ = _fit_basis(interior, _build_linear_basis(interior.level))
    slope = (line[-1] - line[0]) / np.ptp(interior.level)
    center = np.average(interior.level, weights=interior.weight)
    retained = unclipped.copy()
    for end, level in ((low, points.level[0]), (high, points.level[-1])):
        decreases = slope * (level - center) < -0.3 * np.interp(center, interior.level, line)
        if decreases or points.weight[end].sum() > 4 * interior.weight.sum():
            retained |= end
    return points.select(retained)
