"""Estimation of a frame's noise variance relative to the reference's.

Two estimates must agree: one from each frame's finest detail, which smoothing biases, and one from the
uncorrelated detail on pyramid level 0, which a change of focus biases.
"""

from math import exp, log, sqrt

import numpy as np

from ..core.geometry import Floats
from ..registration.frame_pyramid import FramePyramid
from ..registration.moments import DETAIL, BlockMoments, compute_gain_factors

_MIN_Z_SCORE = 4.5
_MIN_RATIO, _LARGE_RATIO, _MAX_RATIO = 1.3, 2.0, 1e3  # ignoring a variance ratio of 1.3 costs 0.07 dB
_MIN_BLOCK_COUNT = 9
_LOG_RATIO_MARGIN = 1.5  # the scene contributes to the finest detail, which biases that ratio toward 1
_MIN_NOISE_FRACTION = 0.15  # of the level's detail. Below it, an error in the gain is mistaken for noise
_DETAIL_NOISE_GAIN = 0.25  # for white noise on a level, where neighbors have a correlation of 0.5


def estimate_variance_ratio(
    moments: BlockMoments, gain: float, moving: FramePyramid, reference: FramePyramid
) -> float:
    """Return the noise variance of `moving / gain` over that of `reference`, given their level 0 moments.

    The ratio is 1 / gain, as for photon noise, unless it differs significantly. The weights are then
    proportional to the gains, so the weighted average of the matched frames is the input's plain average.
    """
    expected_ratio = 1 / gain
    level_variances = [moving.compute_level_variance(0) / gain**2, reference.compute_level_variance(0)]
    white_variances = np.array(level_variances) * _DETAIL_NOISE_GAIN + 1e-30
    log_bound = _LOG_RATIO_MARGIN * log(white_variances[0] / white_variances[1] / expected_ratio)
    if abs(log_bound) < log(_MIN_RATIO):
        return expected_ratio
    matched = moments.covariances[:, DETAIL, DETAIL] * compute_gain_factors(gain)[:, None]
    variances, covariance, total_variance = matched[:2], matched[2], matched[0] + matched[1]
    has_detail = total_variance > 0
    if np.count_nonzero(has_detail) < _MIN_BLOCK_COUNT:
        return expected_ratio
    noise_variances = (variances - covariance)[:, has_detail]
    # Normalizing each block gives the most weight to those in which the scene is flat.
    noise_fractions = noise_variances / total_variance[has_detail]
    if noise_fractions.sum(axis=0).mean() > _MIN_NOISE_FRACTION:
        ratio = _estimate_ratio_from_blocks(noise_fractions, expected_ratio)
    else:  # the part of the difference that is not white is attributed to the frame with less white noise
        remainder = float(np.median(noise_variances.sum(axis=0))) - white_variances.max()
        ratio = float(np.divide(*np.maximum(white_variances, remainder)))
    log_factor = min(max(log(ratio / expected_ratio), min(0, log_bound)), max(0, log_bound))
    if abs(log_factor) < log(_MIN_RATIO):
        return expected_ratio
    if abs(log_factor) > log(_LARGE_RATIO):  # the blur attenuates white noise relative to correlated noise
        log_factor = max(log_factor, (log_factor + log_bound / _LOG_RATIO_MARGIN) / 2, key=abs)
    return min(max(expected_ratio * exp(log_factor), 1 / _MAX_RATIO), _MAX_RATIO)


def _estimate_ratio_from_blocks(fractions: Floats, expected_ratio: float) -> float:
    """Return the ratio of the row means of (2, blocks) `fractions`, if it differs from `expected_ratio`."""
    excess, block_count = fractions[0] - expected_ratio * fractions[1], fractions.shape[1]
    if abs(excess.mean()) <= _MIN_Z_SCORE * excess.std() / sqrt(block_count - 2):
        return expected_ratio
    # The smaller variance is resolved only down to its standard error, which the larger one dominates.
    means = np.maximum(fractions.mean(axis=1), fractions.std(axis=1) / sqrt(block_count)) + 1e-12
    return float(means[0] / means[1])
