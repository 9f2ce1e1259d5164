"""The map of where the repeats differ by more than their noise."""

from dataclasses import dataclass, field, replace
from math import pi

import numpy as np

from ..core.geometry import Volume
from ..core.tile import FrameDeviations, Tile
from ..numerics.filters import blur_volume

_FINE_BLUR_SIGMAS = (0, 3, 3)
_LOWPASS_SIGMA = 2.0
_LOWPASS_DIVISOR = 5.0  # few blurred deviations are independent, so their variance reaches 10 times its mean
DISAGREEMENT_THRESHOLD = 3.0  # rarely reached by two frames whose noise is correlated over one pixel


@dataclass(frozen=True)
class _AttenuatedDeviations(FrameDeviations):
    """The deviations of a tile whose sigma is the noise's times the (Z, Y, X) `attenuation`."""

    attenuation: Volume = field(kw_only=True)


def attenuate_sigma(tile: Tile, variance_fractions: Volume) -> Tile:
    """Multiply `tile.sigma` squared by (Z, Y, X) fractions. That limits smoothing, and is no disagreement."""
    attenuation = np.sqrt(variance_fractions)
    frames = tile.frames and _AttenuatedDeviations(**vars(tile.frames), attenuation=attenuation)
    return replace(tile, sigma=tile.sigma * attenuation, frames=frames)


def compute_disagreement(tile: Tile) -> Volume:
    """Return the frames' (Z, Y, X) local variance over the modeled one. It is about 1 where they agree."""
    if tile.frames is None:
        return np.ones_like(tile.image)
    sigma = tile.sigma
    if isinstance(tile.frames, _AttenuatedDeviations):
        sigma = sigma / tile.frames.attenuation
    ratio = np.where(tile.defect_mask, np.float32(1), tile.frames.variance_of_mean / sigma**2)
    lowpass_ratio = _compute_lowpass_ratio(tile.frames, sigma) / _LOWPASS_DIVISOR
    return np.asarray(np.maximum(blur_volume(ratio, _FINE_BLUR_SIGMAS), lowpass_ratio))


def _compute_lowpass_ratio(frames: FrameDeviations, sigma: Volume) -> Volume:
    """Return the variance ratio after a low-pass filter, which detects objects fainter than the noise."""
    sigmas = (0, _LOWPASS_SIGMA, _LOWPASS_SIGMA)
    variance = np.zeros_like(sigma)
    for deviation, weight in zip(frames.deviations, frames.weights, strict=True):
        blurred = blur_volume(deviation / sigma, sigmas)
        variance += np.float32(weight / (frames.frame_count - 1)) * blurred**2
    correlation_area = 1.0  # weighted by the filter's autocorrelation
    if frames.correlation is not None:
        plane = frames.correlation[len(frames.correlation) // 2]
        lags = (np.arange(length) - length // 2 for length in plane.shape)
        weights_y, weights_x = (np.exp(-((lag / (2 * _LOWPASS_SIGMA)) ** 2)) for lag in lags)
        correlation_area = max(correlation_area, float(weights_y @ plane @ weights_x))
    return blur_volume(variance, sigmas) * np.float32(4 * pi * _LOWPASS_SIGMA**2 / correlation_area)
