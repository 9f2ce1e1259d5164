"""Correlation of the noise between the planes of a single volume."""

import numpy as np

from ...core.geometry import Floats
from ..autocorrelation import MAX_LAGS
from .dct import BlockDct

_MIN_CORRELATION = 0.03  # a smaller one does not affect the result
_MIN_Z_SCORE = 4.0
_MAX_COMMON_FRACTION = 0.99


def estimate_depth_correlation(dct: BlockDct, band: Floats, weights: Floats) -> tuple[Floats, float]:
    """Return the correlation at non-negative Z lags, and the noise fraction of the power in the (F,) `band`.

    The component common to all planes is structure or a fixed pattern, and is excluded.
    """
    indices = dct.blocks.indices
    max_lag = min(MAX_LAGS[0], min(len(grid) for grid in indices) - 1)
    if max_lag == 0:
        return np.ones(1), 1.0
    used = np.flatnonzero(band)
    sums = np.zeros((3, max_lag + 1))
    for grid in indices:
        span = slice(grid.flat[0], grid.flat[-1] + 1)
        values = dct.coefficients[span][:, used] * np.sqrt(band[used], dtype=np.float32)
        norms, plane_size = np.einsum("nk,nk->n", values, values), grid[0].size
        block_weights = weights[span]
        for lag in range(1, max_lag + 1):
            near, far = slice(None, -lag * plane_size), slice(lag * plane_size, None)
            pair_weights = block_weights[near] * block_weights[far]
            similarity = (
                2 * np.einsum("nk,nk->n", values[near], values[far]) / (norms[near] + norms[far] + 1e-30)
            )
            sums[:, lag] += pair_weights @ similarity, pair_weights.sum(), pair_weights @ pair_weights
    lags = np.r_[1, sums[0, 1:] / (sums[1, 1:] + 1e-300)]
    dof = sums[1, 1] ** 2 / (sums[2, 1] + 1e-300) * dct.blocks.effective_sample_fraction * len(used)
    limit = _MIN_CORRELATION + _MIN_Z_SCORE / np.sqrt(dof + 1e-9)
    common = float(np.clip(lags[-1], 0, _MAX_COMMON_FRACTION)) if lags[-1] > limit and max_lag > 1 else 0.0
    lags = (lags - common) / (1 - common)
    significant = np.logical_and.accumulate(np.abs(lags) > limit / (1 - common))
    return np.r_[1, lags[1:][significant[1:]]], 1 - common
