"""A confidence bound for images that have too few blocks to reveal a texture by its other statistics."""

import numpy as np

from ...core.geometry import Floats
from ..statistics import compute_ramp
from .bands import COARSE, HIGH, LOW, BandPowers
from .dct import BlockDct

# Independent blocks, in about 70 x 70 and 96 x 96 pixels. With more, the bounds of each level bin suffice.
_BLOCK_COUNT_RANGE = (100.0, 200.0)
_MIN_BLOCK_COUNT = 0.5  # limits the standard error, which is overestimated for a few overlapping blocks
_Z_SCORE = 1.0  # a higher one rejects white noise in 32 x 32 pixels
# Of the log ratio of coarse or low power to fine power, at noise fractions of 0 and 1. White noise in
# 32 x 32 pixels has an upper limit of about 0.13, and a lawn 0.5 or more.
_DECAY_RANGE = (0.5, 0.25)
# Soft edges add power to the low band, but decay too steeply to reach the fine bands. Over this range of the
# log ratio of coarse to low power, the low band is allowed a growing excess. A lawn is below the range.
_STEEPNESS_RANGE, _MAX_EDGE_EXCESS = (1.0, 2.5), 0.25


def compute_sample_sufficiency(dct: BlockDct) -> float:
    """Return a weight that rises from 0 to 1 with the number of independent blocks."""
    return float(compute_ramp(dct.count_independent_blocks(dct.weights), _BLOCK_COUNT_RANGE))


def bound_noise_fraction(bands: BandPowers, flat: Floats) -> float:
    """Return the factor, from 0 to 1, for the estimated variance. It is 1 in a large image.

    With few blocks, a texture's decay is not significant, which is no evidence of noise. The upper confidence
    limit of the decay must be small instead, in the blocks with (N,) weights `flat` or in all blocks.
    """
    sufficiency = compute_sample_sufficiency(bands.dct)
    if sufficiency == 1:
        return 1.0
    whiteness = max(_compute_whiteness(bands, weights) for weights in (flat, bands.dct.weights))
    return sufficiency + (1 - sufficiency) * whiteness


def _compute_whiteness(bands: BandPowers, weights: Floats) -> float:
    """Return the evidence, from 0 to 1, that the blocks with (N,) `weights` have a white spectrum."""
    power, sizes = bands.power @ weights, bands.sizes
    block_count = max(bands.dct.count_independent_blocks(weights), _MIN_BLOCK_COUNT)
    decay = np.log(power / np.average(power[HIGH:], weights=sizes[HIGH:]))
    limits = decay + _Z_SCORE * np.sqrt(2 / block_count * (1 / sizes + 1 / sizes[HIGH:].sum()))
    edge_excess = _MAX_EDGE_EXCESS * compute_ramp(decay[COARSE] - decay[LOW], _STEEPNESS_RANGE)
    return float(compute_ramp(min(limits[COARSE], limits[LOW] - edge_excess), _DECAY_RANGE))
