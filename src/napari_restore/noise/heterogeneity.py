"""The test of whether one noise model describes all the planes or volumes of a sample."""

from collections.abc import Sequence

import numpy as np

from ..core.execution import ExecutionContext
from ..core.geometry import Shape
from .blocks import SampleRegion
from .local_variance import estimate_local_factors
from .model import ChannelNoise

# A sample is heterogeneous if, in this fraction of its tiles, this fraction of the area differs from the
# pooled model by this ratio. Local correction suffices for rarer or smaller differences.
_MIN_TILE_FRACTION, _MIN_AREA_FRACTION, _MIN_VARIANCE_RATIO = 0.05, 0.33, 1.25
_MAX_TESTED_TILE_COUNT = 64  # bounds the time for many small planes
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def is_heterogeneous(
    regions: Sequence[SampleRegion], noise: ChannelNoise, shape: Shape, context: ExecutionContext
) -> bool:
    """Return whether several tiles contradict their pooled model `noise` over much of their area."""

    def is_contradictory(region: SampleRegion) -> bool:
        if (factors := estimate_local_factors(region, noise, shape)) is None:
            return False
        ratios = np.maximum(factors.variance, 1 / factors.variance)
        return bool(np.mean(ratios > _MIN_VARIANCE_RATIO) > _MIN_AREA_FRACTION)

    flags = context.map(is_contradictory, select_evenly(regions, _MAX_TESTED_TILE_COUNT))
    return sum(flags) > _MIN_TILE_FRACTION * len(flags)


def select_evenly[T](items: Sequence[T], max_count: int) -> list[T]:
    """Return up to `max_count` items, at irregular intervals so that a periodic sequence is not aliased."""
    indices = np.argsort(np.arange(len(items)) * _GOLDEN_RATIO % 1)[:max_count]
    return [items[index] for index in np.sort(indices)]
