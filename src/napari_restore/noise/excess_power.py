"""Classification of power above the noise model as either noise or texture."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ..core.geometry import Floats, Shape, Volume
from .cell_spectra import MIN_VARIANCE, CellSpectra
from .statistics import compute_ramp

# In cells. A cell must pass in both: the small one isolates a patch of texture, and the large one is precise.
_PLANE_NEIGHBORHOODS, _VOLUME_NEIGHBORHOODS = ((1, 7, 7), (1, 13, 13)), ((3, 5, 5), (9, 5, 5))
_SIMILARITY_SIGMAS = 3.0  # a cell whose power differs by more belongs to another region
_MAX_LOW_BAND_EXCESS = 1.0  # in log power. Noise exceeds it in 1% of the cells, and an edge in most
_MAX_KURTOSES = 10.0, 5.0  # of one cell's pixels and coefficients, so that a single spike decides nothing
# Each pair is the value of a pooled statistic at which the confidence is 0, and that at which it is 1.
_CELL_COUNT_LIMITS = (6, 10)  # fewer cells do not determine the other statistics
# The next three apply after subtracting `_ALLOWED_ERRORS` standard errors.
_TILT_LIMITS = (0.14, 0.07)  # log of the mid over the high band: 0 for noise, and from 0.25 for fine grass
_ANISOTROPY_LIMITS = (0.25, 0.15)  # an unmodeled correlation of 0.1 along one axis gives about 0.2
_COEFFICIENT_KURTOSIS_LIMITS = (3.15, 3.05)  # 2.9 for noise. Lines and gratings have few large coefficients
_ALLOWED_ERRORS, _CELL_KURTOSIS_STD = 1.5, 0.55
_HIGH_PIXEL_KURTOSIS_LIMITS = (5.5, 4.5)  # up to 4 for photon noise or across a seam, and more for puncta
_LOW_PIXEL_KURTOSIS_LIMITS = (2.3, 2.5)  # under 2 for binary patterns
_BATCH_CELL_COUNT = 4096  # bounds the memory


def compute_noise_confidence(spectra: CellSpectra, log_factors: Floats, shape: Shape) -> Floats:
    """Return the confidence, from 0 to 1, that each cell's excess power is noise. It is 1 without excess.

    Whitened noise has a flat spectrum, and is Gaussian both as pixels and as DCT coefficients. These
    statistics are pooled over the nearby cells of similar power that contain no edge. The selection is
    independent of the spectrum's tilt, so it does not make texture appear flat.

    Parameters
    ----------
    log_factors : (Z, rows, columns) array
        The log of each cell's estimated variance over the modeled one.
    shape : Shape
        Of the whole volume.
    """
    confidence = np.ones(log_factors.shape)
    if not (is_raised := log_factors > 0).any():
        return confidence
    low, mid, high = spectra.log_powers
    pixel_kurtoses, coefficient_kurtoses = (
        _compute_kurtoses(values).clip(1, limit)
        for values, limit in zip(
            (spectra.compute_whitened_pixels(), spectra.coefficients), _MAX_KURTOSES, strict=True
        )
    )
    # In noise, this mean is independent of the difference between its two bands.
    mean = np.average([mid, high], axis=0, weights=spectra.degrees_of_freedom[1:])
    selectors = [spectra.valid_mask, mean - spectra.log_variances, low - mean]
    table = np.stack(
        [*selectors, mid - high, spectra.compute_anisotropies(), np.log(pixel_kurtoses), coefficient_kurtoses]
    )
    for window in _VOLUME_NEIGHBORHOODS if shape[0] > 1 else _PLANE_NEIGHBORHOODS:
        padded = np.pad(table.astype(np.float32), [(0, 0), *((side // 2, side // 2) for side in window)])
        neighborhoods: NDArray[Any] = sliding_window_view(padded, window, axis=(1, 2, 3))
        cells = np.argwhere(is_raised & (confidence > 0))
        for start in range(0, len(cells), _BATCH_CELL_COUNT):
            z, row, column = cells[start : start + _BATCH_CELL_COUNT].T
            neighbors = neighborhoods[:, z, row, column].reshape(len(table), len(z), -1)
            neighbors[1] -= log_factors[z, row, column, None]
            confidence[z, row, column] = np.minimum(
                confidence[z, row, column], _test_neighbors(neighbors, spectra)
            )
    return confidence


def _test_neighbors(neighbors: Volume, spectra: CellSpectra) -> Floats:
    """Return the (N,) confidences from seven statistics of the K neighbors of N cells, shaped (7, N, K).

    They are the validity, the log of the upper bands' power over the cell's estimated variance, the log of
    the low band over that power, the tilt, the anisotropy, the pixels' log kurtosis, and the
    coefficients' kurtosis.
    """
    is_valid, excess, low_excess = neighbors[:3]
    distances = np.square(excess / _SIMILARITY_SIGMAS) / spectra.log_ratio_variance
    weights = is_valid / (1 + np.square(np.square(distances)))
    weights /= 1 + np.exp(4 * np.minimum(low_excess - _MAX_LOW_BAND_EXCESS, 10))
    count = np.maximum(weights.sum(axis=1, dtype=float), 1)
    tilt, anisotropy, log_kurtosis, kurtosis = np.einsum("snk,nk->sn", neighbors[3:], weights) / count
    allowance = _ALLOWED_ERRORS / np.sqrt(count)
    cell_tilt_std = np.sqrt(np.sum(2 / spectra.degrees_of_freedom[1:]))
    return np.asarray(
        compute_ramp(count, _CELL_COUNT_LIMITS)
        * compute_ramp(np.abs(tilt) - allowance * cell_tilt_std, _TILT_LIMITS)
        * compute_ramp(np.abs(anisotropy) - allowance * cell_tilt_std, _ANISOTROPY_LIMITS)
        * compute_ramp(kurtosis - allowance * _CELL_KURTOSIS_STD, _COEFFICIENT_KURTOSIS_LIMITS)
        * compute_ramp(np.exp(log_kurtosis), _HIGH_PIXEL_KURTOSIS_LIMITS)
        * compute_ramp(np.exp(log_kurtosis), _LOW_PIXEL_KURTOSIS_LIMITS)
    )


def _compute_kurtoses(values: Volume) -> Floats:
    """Return the kurtosis along the last axis of zero-mean (P, ..., N) `values`, averaged along the first."""
    squares = np.square(values)
    squares /= squares.mean(axis=-1, keepdims=True) + np.float32(MIN_VARIANCE)
    return np.asarray(np.square(squares).mean(axis=-1).mean(axis=0), float)
