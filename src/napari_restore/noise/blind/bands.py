"""Each block's power in frequency bands, and the selection of flat blocks at each level."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ...core.geometry import Floats
from ..blocks import compute_soft_weights
from ..variance_curve import LevelBins
from .dct import BlockDct

# Quantiles of the coefficients, by increasing ratio of noise to scene. For white noise, that is by frequency.
_BAND_EDGES = (0.19, 0.36, 0.66, 0.83)
COARSE, LOW, MIDDLE, HIGH, TOP = range(len(_BAND_EDGES) + 1)
_SCENE_EXPONENT = 2.0  # the power of soft edges decays as `BlockDct.laplacian` to this power
_MIN_NOISE_POWER = 0.15  # relative to the mean. Weaker coefficients say little about the variance
_COARSE_TOLERANCE = 0.7  # relative excess of coarse power that halves a weight: 2.5 standard errors
_RELAXATION = 3.0  # of that tolerance, for estimates that need more blocks and tolerate some structure
_MAX_POWER_RATIO = 1.5  # of a neighborhood over the lowest at its level: 3 standard errors and more
_MAX_BLOCK_POWER_RATIO = 6.0  # of one block over its level, which only a small sharp object reaches


@dataclass(frozen=True)
class BandPowers:
    """Each block's power in B bands, divided by the noise spectrum: B estimates of its noise variance."""

    dct: BlockDct
    weights: Floats  # (B, F) weight of each coefficient's power
    power: Floats  # (B, N)

    @classmethod
    def from_dct(cls, dct: BlockDct, spectrum: Floats) -> BandPowers:
        """`spectrum` is the (F,) variance of the DCT coefficients of unit-variance noise."""
        used = np.flatnonzero((dct.laplacian > 0) & (spectrum >= min(_MIN_NOISE_POWER, np.median(spectrum))))
        dominance = np.log(dct.laplacian[used] ** _SCENE_EXPONENT * spectrum[used]).round(6)
        # Equal values share a rank, so that Y and X are treated alike.
        rank = (1 + np.sign(dominance[:, None] - dominance).mean(axis=1)) / 2
        masks = np.searchsorted(_BAND_EDGES, rank) == np.arange(TOP + 1)[:, None]
        masks[~masks.any(axis=1)] = True
        weights = np.zeros((len(masks), len(spectrum)))
        weights[:, used] = masks / masks.sum(axis=1, keepdims=True) / spectrum[used]
        stopband = (dct.laplacian > 0) & ~weights.any(axis=0)
        weights[COARSE, stopband] = 1 / _MIN_NOISE_POWER / masks[COARSE].sum()
        weights[COARSE] /= weights[COARSE] @ spectrum
        return cls(dct, weights, dct.compute_band_powers(weights))

    @cached_property
    def sizes(self) -> NDArray[np.intp]:
        """The (B,) numbers of coefficients."""
        return np.asarray(np.count_nonzero(self.weights, axis=1))

    @cached_property
    def fine(self) -> Floats:
        """The (N,) power in the two bands with the least structure."""
        return np.asarray((self.power[HIGH] + self.power[TOP]) / 2)

    def get_whitening(self, first_band: int) -> Floats:
        """Return the (F,) reciprocal of the noise spectrum from `first_band` on, and 0 in the other bands."""
        return np.asarray((self.sizes[first_band:, None] * self.weights[first_band:]).max(axis=0))

    def compute_flatness(self, fine_power: Floats, tolerance: Floats | float = 1.0) -> Floats:
        """Return (N,) weights that fall as the local coarse power exceeds the (N,) `fine_power`."""
        return compute_soft_weights((self.local_coarse / fine_power - 1) / (_COARSE_TOLERANCE * tolerance))

    @cached_property
    def local_coarse(self) -> Floats:
        """The (N,) mean of the coarse power of a block and that of its neighbors."""
        coarse = self.power[COARSE]
        return np.asarray((coarse + self.dct.blocks.average_neighbors(coarse, self.dct.weights)) / 2)

    @cached_property
    def local_fine(self) -> Floats:
        """The (N,) mean fine power of each block's neighbors."""
        return self.dct.blocks.average_neighbors(self.fine, self.dct.weights)

    def select_flat_blocks(self, bins: LevelBins) -> Floats:
        """Return (N,) weights of the blocks with the least structure at each level.

        They depend on a block's coarse band and on its neighbors, so its other bands stay unbiased.
        """
        weights, fine = self.dct.weights, self.fine
        floor = bins.compute_geometric_means(
            fine, weights * self.compute_flatness(self.local_fine, _RELAXATION)
        )
        # At a level without flat blocks, the tolerance grows to include the flattest.
        typical = (bins.mean(np.minimum(floor / self.local_coarse, 1) ** 2, weights) + 1e-300) ** -0.5 - 1
        tolerance = np.maximum(1, typical)[bins.index]
        # Noise power depends only on the level, so regions far above a soft minimum contain texture.
        relative_power = np.exp(self.dct.blocks.average_neighbors(np.log(fine / floor), weights))
        relaxed = weights * self.compute_flatness(floor, _RELAXATION * tolerance)
        min_power = (bins.mean(relative_power**-3, relaxed) + 1e-300) ** (-1 / 3)
        weights = weights * compute_soft_weights(
            relative_power / min_power[bins.index] / _MAX_POWER_RATIO - 1
        )
        weights *= compute_soft_weights(fine / floor / _MAX_BLOCK_POWER_RATIO)
        return np.asarray(weights * self.compute_flatness(floor, tolerance))
