"""The power spectrum and the stationarity of the blocks that contain the least structure."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...core.geometry import Floats
from ..blocks import compute_quantiles, compute_soft_weights
from ..variance_curve import LevelBins
from .dct import BlockDct

RING_EDGES = (0, 0.17, 0.45, 0.8, 1.2, 1.55, 1.8, 2.0)  # of `BlockDct.laplacian`
CT_CONTRAST = 8.0  # of `FlatBlocks.contrast`. The noise's sigma is then about 3% of the scene's
_BAND_LIMITS = ((0, 0.25), (0.25, 0.9), (0.9, 2.0), (1.55, 2.0))  # of the same
COARSE_BAND, MIDDLE_BAND, FINE_BAND, CORNER_BAND = range(len(_BAND_LIMITS))
_FLAT_QUANTILES = (0.05, 0.3)  # of the activity: a block has weight 1 below the first, and 0.5 at the second
_SPOT_POWER_RATIO = 4.5  # relative to the median. The coarse band of noise exceeds it in under 1% of blocks
_LEVEL_COMPENSATION = 0.5  # 0 selects only the levels with the least noise, and 1 includes textured levels
_FAR_DISTANCE = 3  # in blocks. Covariance at this distance comes from the position map
_FALLBACK_WEIGHT = 1e-3  # of other blocks, where a flat block has no flat neighbor


@dataclass(frozen=True)
class FlatBlocks:
    """The flattest blocks of an image. They contain the noise, and any texture that covers all the image."""

    dct: BlockDct
    bins: LevelBins
    log_powers: Floats  # (4, N) of each block in each band
    level_power: Floats  # (N,) log of the lowest power in the middle band at each block's level
    weights: Floats  # (N,)
    spectrum: Floats  # (F,) mean power of each coefficient
    error: float  # relative standard error of each entry of `spectrum`

    @classmethod
    def from_dct(cls, dct: BlockDct, bins: LevelBins, weights: Floats) -> FlatBlocks:
        """Select among the blocks with (N,) `weights`.

        Blocks are selected and normalized by their neighbors, which leaves their spectrum unbiased.
        """
        blocks, laplacian = dct.blocks, dct.laplacian
        masks = np.array([(laplacian > low) & (laplacian <= high) for low, high in _BAND_LIMITS])
        log_powers = np.log(dct.compute_band_powers(masks))
        coarse, middle, fine = (blocks.average_neighbors(x, dct.weights) for x in log_powers[:CORNER_BAND])
        level_power = -np.log(bins.mean(np.exp(-middle), dct.weights) + 1e-300)[bins.index]
        activity = (2 * coarse + fine) / 3 - _LEVEL_COMPENSATION * level_power
        low, high = compute_quantiles(activity, weights, _FLAT_QUANTILES)
        flat = weights * compute_soft_weights((activity - low) / (high - low + 1e-9))
        log_scale = blocks.average_neighbors(log_powers[MIDDLE_BAND], flat + _FALLBACK_WEIGHT * dct.weights)
        for ratio in np.exp(log_powers[:CORNER_BAND] - log_scale):  # neighbors do not reveal a small spot
            flat *= compute_soft_weights(ratio / (_SPOT_POWER_RATIO * compute_quantiles(ratio, flat, [0.5])))
        precision = flat * np.exp(np.average(log_scale, weights=flat) - log_scale)
        spectrum = (precision.astype(np.float32) @ dct.power) / flat.sum()
        spectrum += 1e-9 * spectrum.max() + 1e-36
        error = float(np.sqrt(2 / dct.count_independent_blocks(flat)))
        return cls(dct, bins, log_powers, level_power, flat, spectrum, error)

    @cached_property
    def ring_weights(self) -> Floats:
        """The (R, F) weights that average the coefficients of each ring of frequency."""
        masks = np.searchsorted(RING_EDGES, self.dct.laplacian) == np.arange(1, len(RING_EDGES))[:, None]
        return np.asarray(masks / masks.sum(axis=1, keepdims=True))

    @cached_property
    def contrast(self) -> float:
        """The log of the variance between all block means, over what the lowest ring's power would cause."""
        variance = np.cov(self.dct.level, aweights=self.dct.weights, bias=True) * len(self.spectrum)
        return float(np.log(variance + 1e-300) - self.ring_weights[0] @ np.log(self.spectrum))

    def average(self, values: Floats) -> float:
        return float(self.weights @ values / self.weights.sum())

    def compute_dispersion(self, band: int, weights: Floats) -> float:
        """Return the covariance of log power in `band` between adjacent blocks, less that of distant ones.

        It is 0 for noise whose variance depends on the level and varies smoothly with position.
        """
        residual = self.log_powers[band] - self.bins.mean(self.log_powers[band], weights)[self.bins.index]
        padded = weights + _FALLBACK_WEIGHT * self.dct.weights
        near, far = (self.dct.blocks.average_neighbors(residual, padded, n) for n in (1, _FAR_DISTANCE))
        return float(np.average(residual * (near - far), weights=weights))
