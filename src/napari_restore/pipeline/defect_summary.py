"""Counts of defective and disagreeing pixels, over a channel's sample or all of its data."""

from collections.abc import Iterable
from dataclasses import astuple
from itertools import batched, product
from math import prod
from typing import NamedTuple

import numpy as np

from ..core.execution import ExecutionContext
from ..core.geometry import Region, combine_spans
from ..core.tile import DefectCounts, Tile
from ..frames.disagreement import DISAGREEMENT_THRESHOLD, compute_disagreement
from .channels import get_channel_ranges
from .executor import Executor
from .sampling import TileIndex
from .tiling import count_concurrent_blocks

_TILES_PER_BATCH = 4096  # bounds the memory for millions of planes


class DefectSummary(NamedTuple):
    """The defects among `pixel_count` examined pixels."""

    pixel_count: int
    disagreeing_count: int
    counts: DefectCounts

    @classmethod
    def from_tile(cls, tile: Tile) -> DefectSummary:
        disagreeing_count = (
            np.count_nonzero(compute_disagreement(tile) > DISAGREEMENT_THRESHOLD) if tile.frames else 0
        )
        return cls(tile.image.size, int(disagreeing_count), tile.defect_counts)

    @classmethod
    def combine(cls, summaries: Iterable[DefectSummary]) -> DefectSummary:
        pixel_counts, disagreeing_counts, counts = zip(*summaries, strict=True)
        totals = np.sum(list(map(astuple, counts)), axis=0).tolist()
        return cls(sum(pixel_counts), sum(disagreeing_counts), DefectCounts(*totals))


def count_channel_pixels(executor: Executor, channel_index: int) -> int:
    return prod(map(len, get_channel_ranges(executor.stack, channel_index))) * prod(
        executor.stack.volume_shape
    )


def summarize_defects(
    executor: Executor, channel_index: int, context: ExecutionContext, *, sample_only: bool
) -> DefectSummary:
    """Examine one channel. Unless its sample suffices, that reads and fuses all of its frames again."""
    channel, stack = executor.channels[channel_index], executor.stack
    pixel_count = count_channel_pixels(executor, channel_index)
    if sample_only or sum(tile.image.size for tile in channel.sample.values()) == pixel_count:
        return DefectSummary.combine(context.map(DefectSummary.from_tile, channel.sample.values()))

    def summarize_tile(index: TileIndex, subtask: ExecutionContext) -> DefectSummary:
        return DefectSummary.from_tile(executor.loader.load_tile(index, channel.inputs, subtask))

    regions = combine_spans(executor.compute_block_spans(Region.from_shape(stack.volume_shape)))
    volume_indices = product(*get_channel_ranges(stack, channel_index))
    indices = (TileIndex(volume_index, region) for volume_index in volume_indices for region in regions)
    summaries = []
    for batch in batched(indices, _TILES_PER_BATCH, strict=False):
        subtask = context.create_subtask(sum(index.region.size for index in batch) / pixel_count)
        results = subtask.map_with_context(summarize_tile, batch, count_concurrent_blocks(stack, 0))
        summaries.append(DefectSummary.combine(results))
    return DefectSummary.combine(summaries)
