"""The position map of a single image, accepted only if texture cannot explain it."""

import numpy as np

from ...core.geometry import Floats, Volume
from ..blocks import compute_quantiles, compute_soft_weights
from ..variance_curve import LevelBins
from ..variance_map import fit_variance_map
from .bands import LOW, MIDDLE, TOP, BandPowers

_FLAT_QUANTILE = 0.3  # at least this fraction of the blocks counts as flat
_MAX_BLOCK_POWER_RATIO = 4.0  # of one block over its neighbors, which only a small sharp object reaches
_MAX_PATCHINESS = (
    0.04  # covariance of log power between neighbors after division by the map; 0 if it is exact
)
_STREAK_TOLERANCE = 4.0  # the direction of the streaks in CT changes with position, and so does the spectrum
_MIN_MARGIN = 0.1  # of the power. Texture with the spectrum of the noise can add this much unnoticed
_LEVERAGES = {LOW: 1.0, MIDDLE: 2.0}  # the scene's power in the top band, per excess in each of these


def estimate_position_map(bands: BandPowers, bins: LevelBins, has_streaks: bool) -> tuple[Volume, Floats]:
    """Return the (Z, Y, X) variance factors and their (N,) values at the blocks. Both are 1 without a map."""
    blocks, weights, local_power = bands.dct.blocks, bands.dct.weights, bands.local_fine
    tolerance = max(
        1.0, compute_quantiles(bands.local_coarse / local_power - 1, weights, [_FLAT_QUANTILE])[0]
    )
    flat = weights * bands.compute_flatness(local_power, tolerance)
    flat *= compute_soft_weights(bands.fine / local_power / _MAX_BLOCK_POWER_RATIO)
    position, factor = fit_variance_map(blocks, bins, bands.fine, flat)
    if position.size == 1:
        return position, factor

    residual = np.log(bands.fine / factor)
    residual -= bins.mean(residual, flat)[bins.index]
    patchiness = np.average(residual * blocks.average_neighbors(residual, flat), weights=flat)
    # Where the map is high, compare the power that it adds with the most that the scene can contribute.
    log_factor = np.log(factor)
    log_factor = np.maximum(log_factor - bins.mean(log_factor, flat)[bins.index], 0)
    high_weights = log_factor * flat + 1e-300
    added_fraction = np.average(-np.expm1(-2 * log_factor), weights=high_weights)
    power = bands.power @ (high_weights / local_power)
    excesses = np.array([leverage * (power[band] / power[TOP] - 1) for band, leverage in _LEVERAGES.items()])
    scene_fraction = np.abs(excesses).max() / (_STREAK_TOLERANCE if has_streaks else 1)
    if scene_fraction + _MIN_MARGIN > added_fraction / 2 or patchiness > _MAX_PATCHINESS:
        return np.ones((1, 1, 1), np.float32), np.ones_like(factor)
    return position, factor
