"""The variance test of the residual constraint: no more may be removed than the noise can account for.

For repeats, any excess over the variance between the frames is common to their residuals, which is the MI
paper's criterion. The test is one-sided, because the residuals of a good estimate correlate negatively.
"""

from dataclasses import replace
from math import prod

import numpy as np

from ...core.execution import ExecutionContext
from ...core.geometry import Volume, compute_window_shape
from ...core.tile import Tile
from ...numerics.filters import compute_box_mean
from ..mutual_information.terms import compute_residual_covariance
from ..protocol import PriorInputs

_WINDOW_SIDE = 31  # pixels
_MIN_VARIANCE_RATIO = 1e-3  # relative to the model
_MAX_SQUARED_RESIDUAL = 9.0  # in noise variances; excludes isolated photons
_MIN_Z_SCORE, _FULL_Z_SCORE = 2.5, 5.5  # in standard errors of one window's variance


def clamp_sigma(tile: Tile, inputs: PriorInputs) -> Tile:
    """Lower `tile.sigma` where the model's variance significantly exceeds the variance between frames."""
    if tile.frames is None or inputs.settings.mi == "off":
        return tile
    window = compute_window_shape(_WINDOW_SIDE, inputs.shape, inputs.spacing)
    variance_ratio = compute_box_mean(
        np.where(tile.defect_mask, np.float32(1), tile.frames.variance_of_mean / tile.sigma**2), window
    )
    degrees_of_freedom = prod(window) * max(tile.frames.effective_count - 1, _MIN_VARIANCE_RATIO)
    variance_ratio *= np.float32(1 + _MIN_Z_SCORE * inputs.noise.compute_variance_error(degrees_of_freedom))
    return replace(tile, sigma=tile.sigma * np.sqrt(variance_ratio.clip(_MIN_VARIANCE_RATIO, 1)))


def restore_excess_variance(
    tile: Tile, restored: Volume, strength: float, inputs: PriorInputs, context: ExecutionContext
) -> Volume:
    """Add the residual times its local Wiener gain where its variance significantly exceeds the noise's.

    That recovers dense, fine texture. `restored` and the result are (Z, Y, X) arrays in normalized units.
    """
    window = compute_window_shape(_WINDOW_SIDE, inputs.shape, inputs.spacing)

    def compute_local_mean(values: Volume) -> Volume:
        """Apply the box filter twice. One pass leaves false detections, mainly at the borders."""
        return compute_box_mean(compute_box_mean(values, window), window)

    residual = tile.image - restored
    power = compute_local_mean(np.minimum((residual / tile.sigma) ** 2, np.float32(_MAX_SQUARED_RESIDUAL)))
    power /= np.float32(strength)
    standard_error = inputs.noise.compute_variance_error(prod(window))
    if power.max() < 1 + _MIN_Z_SCORE * standard_error:
        return restored
    if tile.frames is not None:  # the frames reveal where the model underestimates the noise
        power /= np.maximum(compute_local_mean(tile.frames.variance_of_mean / tile.sigma**2), 1)
        if inputs.settings.mi == "parzen":
            power = np.minimum(power, 1 + compute_residual_covariance(tile, restored, inputs, context))
    excess = np.maximum(power - 1, 0)
    confidence = np.clip(
        (excess / np.float32(standard_error) - _MIN_Z_SCORE) / (_FULL_Z_SCORE - _MIN_Z_SCORE), 0, 1
    )
    return np.asarray(restored + confidence * excess / (1 + excess) * residual, np.float32)
