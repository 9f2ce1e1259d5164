"""Local correction of a noise model, in the regions whose high-frequency power contradicts it.

1. In each window of cells, the log of that power over the model is tested against 0.
2. Each cell takes its correction from the most homogeneous windows that contain it, which preserves seams.
3. Structure can only add power, so a decrease is always accepted, and an increase only if it is noise.
4. Each pixel takes the correction of the adjacent cell under which its neighborhood is most likely.
"""

from dataclasses import dataclass, field, fields
from itertools import product
from math import log, prod
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..core.geometry import Floats, Mask, Region, Shape, Volume
from ..numerics.filters import blur_volume
from .blocks import SampleRegion
from .cell_grid import CELL_SIDE
from .cell_spectra import MIN_VARIANCE, CellSpectra
from .excess_power import compute_noise_confidence
from .model import ChannelNoise
from .statistics import compute_ramp

# The factors of pixels this far inside a tile do not depend on the tiling.
PLANE_HALO, VOLUME_HALO = (0, 76, 76), (4, 44, 44)

_PLANE_WINDOWS, _VOLUME_WINDOWS = ((1, 3, 3), (1, 5, 5)), ((1, 3, 3), (5, 3, 3))  # in cells
_MIN_VOXEL_COUNT = 9 * CELL_SIDE**2  # of a volume: the smallest window
_MIN_CELL_COUNT = 4  # valid ones in a window, as at the corner of an image
# A correction is faded in between these z-scores. In Gaussian noise that follows the model, fewer than one
# window in 10^4 reaches the first.
_Z_SCORE_LIMITS = (4.0, 5.0)
# The systematic error of a model's log variance, and its increase for fully correlated noise.
_MODEL_ERROR, _CORRELATED_MODEL_ERROR = 0.05, 0.1
_MAX_WHITE_AREA = 1.5  # the in-plane correlation area up to which the high band represents the noise
_SLOPE_PRIOR_STD = 0.3
_DISTRUST_EXPONENT = 3  # where the noise has half the modeled variance, 2^-3 of its level dependence remains
_TEMPERATURE = 3.0  # of the softmax over windows. It averages those that are about equally homogeneous
_MIN_SCORE = -600.0  # its exponential is a normal float64
_MIN_LOG_FACTOR = 1e-3  # a smaller correction is skipped

_POWER_BLUR_SIGMAS, _POWER_DEGREES_OF_FREEDOM = (0, 1.5, 1.5), 12  # of a pixel's neighborhood
_DISTANCE_SIGMA = 5.0  # pixels, of the prior probability that a pixel belongs to a cell
_MAX_DEVIANCE = 60.0  # its exponential is a normal float32
# A prior smooths a patch by its mean variance, so a noisy region would blur the detail of a quiet neighbor.
_MAX_VARIANCE_RATIOS = (3.0, 3.0, 9.0)  # relative to a cell with detail, by the distance from it in cells
_CEILING_RADIUS = len(_MAX_VARIANCE_RATIOS) - 1
_MIN_DETAIL_RATIO, _MAX_DETAIL_RATIO = 12.0, 30.0  # of the low to the high band, in a window and in one cell


@dataclass(frozen=True, eq=False)
class _RegionNoise(ChannelNoise):
    """A model that is valid in one region, for whose pixels it has (Z, Y, X) variance factors."""

    local_factors: Volume = field(kw_only=True)

    def compute_position_factor(self, region: Region, shape: Shape) -> Volume:
        return super().compute_position_factor(region, shape) * self.local_factors


class _WindowFit(NamedTuple):
    """The fit of log(power / model) = `intercept` + `slope` * log(model) to the window around each cell."""

    intercept: Floats
    slope: Floats
    significance: Floats  # from 0 to 1
    weight: Floats  # high for a large, homogeneous window


class LocalFactors(NamedTuple):
    """(Z, Y, X) factors of one region.

    Attributes
    ----------
    variance
        The noise variance divided by the model's.
    smoothing
        At most 1. The fraction of that variance that a prior may assume without blurring nearby detail.
    """

    variance: Volume
    smoothing: Volume

    def apply_to(self, noise: ChannelNoise) -> ChannelNoise:
        """Return `noise` times `variance`. The result is valid only for that region."""
        return _RegionNoise(
            *(getattr(noise, item.name) for item in fields(noise)), local_factors=self.variance
        )


def estimate_local_factors(sample: SampleRegion, noise: ChannelNoise, shape: Shape) -> LocalFactors | None:
    """Return the factors of `sample.region`, or None if nothing there contradicts `noise`.

    `noise` is in the sample's normalized units, and `shape` is that of the whole volume.
    """
    if min(sample.region.shape[1:]) < CELL_SIDE or prod(shape) < _MIN_VOXEL_COUNT:
        return None
    if (spectra := CellSpectra.from_sample(sample, noise, shape)) is None:
        return None
    if (corrections := _estimate_cell_corrections(spectra, noise, shape)) is None:
        return None
    corrections *= compute_noise_confidence(spectra, _evaluate_corrections(corrections, spectra), shape)
    magnitudes, side = np.abs(_evaluate_corrections(corrections, spectra)), 2 * _CEILING_RADIUS + 1
    active_mask = _sum_windows(magnitudes, (1, side, side)) > _MIN_LOG_FACTOR
    if not active_mask.any():
        return None
    log_model = np.log(spectra.pixel_variances[active_mask])
    log_factors = _interpolate_corrections(spectra, corrections, active_mask, log_model)
    log_ceilings = _compute_log_ceilings(spectra, corrections, active_mask)[:, None]
    factors = np.ones((2, *spectra.pixel_variances.shape), np.float32)
    factors[:, active_mask] = np.exp([log_factors, np.minimum(log_ceilings - log_model - log_factors, 0)])
    return LocalFactors(*map(spectra.grid.join_cells, factors))


def _evaluate_corrections(corrections: Floats, spectra: CellSpectra) -> Floats:
    """Return the log variance factor of each cell, from the (2, Z, rows, columns) intercepts and slopes."""
    return np.asarray(corrections[0] + corrections[1] * spectra.log_variances)


def _estimate_cell_corrections(spectra: CellSpectra, noise: ChannelNoise, shape: Shape) -> Floats | None:
    """Return the (2, Z, rows, columns) intercepts and slopes, or None if no window contradicts the model."""
    x, y = spectra.log_variances, spectra.log_ratios
    if (
        noise.is_blind
        and float(np.sum(noise.correlation[len(noise.correlation) // 2] ** 2)) > _MAX_WHITE_AREA
    ):
        # Compression removes the high band from some cells only, so a decrease must show in the low band too.
        y = np.maximum(y, np.minimum(spectra.log_powers[0] - x, 0))
    moments = np.array([spectra.valid_mask, x, y, x * x, x * y, y * y]) * spectra.valid_mask
    depth_center, row_center, column_center = (length // 2 for length in noise.correlation.shape)
    squared_correlation = np.square(noise.correlation, dtype=float)
    depth_length = float(squared_correlation[:, row_center, column_center].sum())
    model_error = _MODEL_ERROR + _CORRELATED_MODEL_ERROR * (1 - 1 / squared_correlation[depth_center].sum())
    windows = _VOLUME_WINDOWS if shape[0] > 1 else _PLANE_WINDOWS
    sums = np.array([_sum_windows(moments, window) for window in windows]).swapaxes(0, 1)
    redundancy = np.minimum([window[0] for window in windows], depth_length)[:, None, None, None]
    if (fits := _fit_windows(sums, spectra.log_ratio_variance, redundancy, model_error)) is None:
        return None
    totals = np.zeros((3, *x.shape))
    for window, intercept, slope, significance, weight in zip(windows, *fits, strict=True):
        terms = np.array([weight * significance * intercept, weight * significance * slope, weight])
        totals += _sum_windows(terms, window)
    return np.asarray(totals[:2] / np.maximum(totals[2], np.finfo(float).tiny))


def _fit_windows(
    sums: Floats, cell_variance: float, redundancy: Floats, model_error: float
) -> _WindowFit | None:
    """Regress y = log(power / model) on x = log(model) with a ridge, and test the fit against y = 0.

    The slope runs from 0, which keeps the model's dependence on the level, to -1, which removes it.
    The result is None if no window is significant.

    Parameters
    ----------
    sums : (6, W, Z, rows, columns) array
        The sums of 1, x, y, x^2, xy and y^2 over the valid cells of each window, for W window shapes.
    cell_variance : float
        The variance of y in Gaussian noise. The error uses the residual variance if that is higher.
    redundancy : (W, 1, 1, 1) array
        The number of cells per independent one.
    model_error : float
        The standard deviation of y's mean that is tolerated beyond its sampling error.
    """
    count, is_usable = np.maximum(sums[0], _MIN_CELL_COUNT), sums[0] >= _MIN_CELL_COUNT
    mean_x, mean_y, xx, xy, yy = sums[1:] / count
    xx, xy, yy = xx - mean_x**2, xy - mean_x * mean_y, yy - mean_y**2
    ridge = cell_variance / _SLOPE_PRIOR_STD**2 / count
    slope = np.maximum(np.minimum(xy / (xx + ridge), 0), -1)
    residual_variance = yy - slope * (2 * xy - slope * xx)
    dispersion = np.maximum(residual_variance * count / (count - 1), cell_variance)
    # Heavy-tailed noise lowers the mean of the log. A decrease uses the arithmetic mean, as for a lognormal.
    mean_y = np.maximum(mean_y, np.minimum(mean_y + (dispersion - cell_variance) / 2, 0))
    squared_z = np.abs(mean_y**2 + slope**2 * xx) / (dispersion * redundancy / count + model_error**2)
    if squared_z.max() <= _Z_SCORE_LIMITS[0] ** 2:
        return None
    # A model that is far too high has its level dependence from elsewhere, such as the air of a ratio image.
    prior_slope = np.expm1(_DISTRUST_EXPONENT * np.minimum(mean_y, 0))
    slope = np.maximum(np.minimum((xy + ridge * prior_slope) / (xx + ridge), 0), -1)
    # The log likelihood plus 1 for each cell, so that a homogeneous window gains from its size.
    score = np.maximum(count * (1 - residual_variance / (2 * cell_variance)) / _TEMPERATURE, _MIN_SCORE)
    significance = compute_ramp(np.sqrt(squared_z), _Z_SCORE_LIMITS) * is_usable
    return _WindowFit(mean_y - slope * mean_x, slope, significance, np.exp(score) * is_usable)


def _interpolate_corrections(
    spectra: CellSpectra, corrections: Floats, active_mask: Mask, log_model: Volume
) -> Volume:
    """Return the (N, 64) posterior mean log factors of the active cells' pixels, over the adjacent cells."""
    powers = spectra.grid.split_volume(blur_volume(spectra.compute_pixel_powers(), _POWER_BLUR_SIGMAS))
    log_ratios = np.log(powers[active_mask] + np.float32(MIN_VARIANCE)) - log_model
    # The slope of a decrease must not raise a pixel, because only increases were checked for texture.
    limits = np.where(_evaluate_corrections(corrections, spectra) > 0, np.inf, 0)
    intercepts, slopes, limits = (_gather_neighbors(table, active_mask) for table in (*corrections, limits))
    offsets = np.arange(CELL_SIDE) - (CELL_SIDE - 1) / 2 - CELL_SIDE * np.arange(-1, 2)[:, None]
    distances = np.asarray((offsets / _DISTANCE_SIGMA) ** 2 / 2, np.float32)
    totals, weight_sums = np.zeros((2, *log_model.shape), np.float32)
    for row, column in product(range(3), repeat=2):
        key = np.s_[:, row, column, None]
        log_factors = np.minimum(intercepts[key] + slopes[key] * log_model, limits[key])
        excess = np.minimum(log_ratios - log_factors, _MAX_DEVIANCE)
        deviance = np.minimum(_POWER_DEGREES_OF_FREEDOM / 2 * (np.exp(excess) - 1 - excess), _MAX_DEVIANCE)
        weights = np.exp(-deviance - np.add.outer(distances[row], distances[column]).ravel())
        totals += weights * log_factors
        weight_sums += weights
    return np.asarray(totals / weight_sums)


def _compute_log_ceilings(spectra: CellSpectra, corrections: Floats, active_mask: Mask) -> Volume:
    """Return the (N,) maximum log variance of each active cell that preserves nearby detail."""
    # The priors preserve an isolated edge, so detail must fill most of a window.
    sums = _sum_windows(
        np.array(
            [
                spectra.compute_log_detail_ratios().clip(max=log(_MAX_DETAIL_RATIO)),
                np.ones(corrections.shape[1:]),
            ]
        ),
        (1, 3, 3),
    )
    flatness = np.logaddexp(0, 4 * (log(_MIN_DETAIL_RATIO) - sums[0] / sums[1]))  # 0 with detail, else large
    ceilings = spectra.log_variances + _evaluate_corrections(corrections, spectra) + flatness
    neighbors = _gather_neighbors(
        np.where(spectra.valid_mask, ceilings, np.inf), active_mask, _CEILING_RADIUS
    )
    distances = np.abs(np.arange(-_CEILING_RADIUS, _CEILING_RADIUS + 1))
    neighbors += np.log(_MAX_VARIANCE_RATIOS)[np.maximum.outer(distances, distances)]
    return np.asarray(neighbors.min(axis=(1, 2)))


def _gather_neighbors(values: Floats, mask: Mask, radius: int = 1) -> Volume:
    """Return the (N, side, side) in-plane neighborhoods of the N cells in `mask`."""
    padded = np.pad(values.astype(np.float32), ((0, 0), (radius, radius), (radius, radius)), "edge")
    return np.asarray(sliding_window_view(padded, (2 * radius + 1,) * 2, axis=(1, 2))[mask])


def _sum_windows(values: Floats, window: Shape) -> Floats:
    """Sum over a centered `window` along the last three axes, with zeros outside."""
    for axis, side in enumerate(window, -3):
        if side > 1:
            source, values = values.swapaxes(0, axis), values.copy()
            target = values.swapaxes(0, axis)
            for offset in range(1, side // 2 + 1):
                target[offset:] += source[:-offset]
                target[:-offset] += source[offset:]
    return values
