"""A tile's pyramid (Step 0 of the MRF paper), with the noise of each level."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ...core.geometry import Region, Shape, Spacing, Volume, compute_axis_weights, to_zyx
from ...core.tile import Tile
from ...numerics import pyramid
from ..protocol import PriorInputs
from .energy import LevelData

_EXTRA_STEP = (1, 2, 2)
_MIN_RELATIVE_POWER = 0.1  # a truncated autocorrelation can imply a negative power


@dataclass(frozen=True)
class LevelGrid:
    """The geometry and noise scaling of one level, common to all tiles."""

    factors: Shape
    axis_weights: Spacing
    step: Shape  # to the next coarser level, on which this one's parameters are fitted
    sigma_ratio: float  # of the next level's noise to this one's
    # The noise's low-frequency power, relative to white noise of equal variance.
    relative_power: float


def compute_grids(inputs: PriorInputs) -> list[LevelGrid]:
    """Return the grid of each level, fine to coarse, plus one beyond the coarsest for fitting."""
    grids, covariance = [], inputs.noise.correlation
    steps = [*inputs.steps, _EXTRA_STEP, _EXTRA_STEP]
    for level, step in enumerate(steps):
        factors = pyramid.compute_total_factors(steps[:level])
        shape = Region.from_shape(inputs.shape).downsample_by(factors).shape
        spacing = to_zyx(distance * factor for distance, factor in zip(inputs.spacing, factors, strict=True))
        step = to_zyx(factor if length > 1 else 1 for factor, length in zip(step, shape, strict=True))
        white_variance = _get_variance(pyramid.reduce_covariance(np.ones((1, 1, 1), np.float32), step))
        covariance = pyramid.reduce_covariance(covariance, step)
        variance = max(_get_variance(covariance), _MIN_RELATIVE_POWER * white_variance)
        covariance /= np.float32(variance)
        axis_weights = compute_axis_weights(shape, spacing)
        grids.append(LevelGrid(factors, axis_weights, step, variance**0.5, variance / white_variance))
    return grids


def build_level_data(tile: Tile, grids: Sequence[LevelGrid]) -> list[LevelData]:
    """Return the tile's image and noise at the level of each grid."""
    image, sqrt_sigma = tile.image, np.sqrt(tile.sigma)
    levels = [LevelData(image, sqrt_sigma * ~tile.defect_mask, tile.region.start)]
    for finer, grid in pairwise(grids):
        image = pyramid.reduce_level(image, finer.step)
        sqrt_sigma = pyramid.reduce_level(sqrt_sigma, finer.step) * np.float32(finer.sigma_ratio**0.5)
        levels.append(LevelData(image, sqrt_sigma, tile.region.downsample_by(grid.factors).start))
    return levels


def _get_variance(covariance: Volume) -> float:
    return float(covariance.flat[covariance.size // 2])
