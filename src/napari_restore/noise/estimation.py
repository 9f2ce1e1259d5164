"""Dispatch to the multi-frame or the single-image noise estimator."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core.execution import ExecutionContext
from ..core.geometry import Region, Shape, to_zyx
from .blind.dct import BLOCK_SIDE
from .blind.estimation import estimate_from_image
from .blocks import SampleRegion
from .frame_differences import estimate_from_repeats
from .model import ChannelNoise, NoiseSource


def estimate_channel_noise(
    samples: Sequence[SampleRegion], shape: Shape, context: ExecutionContext
) -> ChannelNoise:
    """Estimate the noise of one frame from `samples` of a (Z, Y, X) volume, in the samples' units."""
    repeats = [sample for sample in samples if len(sample.frames) > 1]
    # Blocks span the last two axes, so a thin volume is transposed to put its long axes last.
    order = sorted(range(3), key=lambda axis: shape[axis]) if min(shape[1:]) < BLOCK_SIDE else [0, 1, 2]
    transposed = [_transpose_region(sample, order) for sample in repeats or samples]
    estimate = estimate_from_repeats if repeats else estimate_from_image
    noise = estimate(transposed, to_zyx(shape[axis] for axis in order), context)
    context.report_progress()
    inverse_order = np.argsort(order)
    return replace(
        noise,
        correlation=noise.correlation.transpose(inverse_order).copy(),
        position=noise.position.transpose(inverse_order).copy(),
        source=NoiseSource.REPEATS if repeats else noise.source,
    )


def _transpose_region(sample: SampleRegion, order: list[int]) -> SampleRegion:
    region = sample.region
    start, stop = (to_zyx(corner[axis] for axis in order) for corner in (region.start, region.stop))
    frames = sample.frames.transpose(0, *(axis + 1 for axis in order))
    return SampleRegion(Region(start, stop), frames, sample.variances)
