"""Blockwise application of the fitted models to any region of the input."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays.stack import Stack, VolumeIndex
from ..core.execution import ExecutionContext
from ..core.geometry import Region, Shape, Span, combine_spans, split_evenly, split_regularly, to_zyx
from ..numerics import pyramid
from ..settings import Settings
from .accuracy import Accuracy
from .block import Block
from .channels import get_channel_index
from .fitting import ChannelModel
from .loading import TileLoader
from .outputs import OUTPUTS, OutputKey
from .sampling import TileIndex
from .tiling import Padding, choose_block_shape, compute_paddings, count_concurrent_blocks

_ROUNDING_ERROR = 1e-6  # of a normalized value, after a few float32 operations
_MAX_BATCHED_PLANE_VOXELS, _BATCH_VOXELS = 2**15, 2**17
_INTENSITY_OUTPUTS = ("image", "average")


@dataclass(frozen=True)
class Executor:
    """Computes outputs from fitted models.

    Attributes
    ----------
    channels : sequence of ChannelModel
        By channel index. Alpha, the last channel, has none.
    accuracies : dict
        By channel index. It is empty until `estimate_accuracy` is called.
    """

    loader: TileLoader
    settings: Settings
    channels: Sequence[ChannelModel]
    accuracies: dict[int, Accuracy] = field(default_factory=dict)
    # A small image is its own sample, so it is restored once however many outputs are requested.
    _sample_blocks: dict[TileIndex, Block] = field(default_factory=dict, init=False)

    @property
    def stack(self) -> Stack:
        return self.loader.stack

    @property
    def level_count(self) -> int:
        return len(self.channels[0].inputs.steps) + 1

    def get_level_factors(self, level: int) -> Shape:
        return pyramid.compute_total_factors(self.channels[0].inputs.steps[:level])

    def compute_block_spans(self, region: Region) -> list[list[Span]]:
        """Return the blocks of `region` along Z, Y and X, which are also the chunks of a lazy result."""
        alignment = self.get_level_factors(self.level_count - 1)
        return list(
            map(split_regularly, region.start, region.stop, self._block_shape, alignment, strict=True)
        )

    def compute_outputs(
        self, keys: Sequence[OutputKey], ranges: Sequence[range], region: Region, context: ExecutionContext
    ) -> list[NDArray[Any]]:
        """Return an (*outer, Z, Y, X) array for each key, for `region` of the volumes in `ranges`."""
        if any(OUTPUTS[key.name].uses_accuracy for key in keys):
            self.estimate_accuracy(context.create_subtask(0.3))
        level_factors = [self.get_level_factors(key.level) for key in keys]
        arrays = [
            np.empty((*map(len, ranges), *region.downsample_by(factors).shape), OUTPUTS[key.name].dtype)
            for key, factors in zip(keys, level_factors, strict=True)
        ]

        def compute_batch(task: tuple[list[VolumeIndex], Region], subtask: ExecutionContext) -> None:
            positions, core = task
            indices = [TileIndex(_get_volume_index(position, ranges), core) for position in positions]
            blocks: dict[TileIndex, Block] = {}
            if len(indices) > 1:
                blocks = {index: self._get_block(index, subtask.create_subtask(0)) for index in indices}
                Block.restore_batch(list(blocks.values()), subtask)
            for position, index in zip(positions, indices, strict=True):
                outputs = self._compute_block_outputs(keys, index, blocks, subtask)
                for array, output, factors in zip(arrays, outputs, level_factors, strict=True):
                    array[position + _get_level_slices(core, region, factors)] = output

        tasks = product(
            self._group_volumes(keys, ranges, region), combine_spans(self.compute_block_spans(region))
        )
        max_concurrency = count_concurrent_blocks(self.stack, sum(array.nbytes for array in arrays))
        context.map_with_context(compute_batch, tasks, max_concurrency)
        return arrays

    def estimate_accuracy(self, context: ExecutionContext) -> None:
        """Fill `accuracies`. The first call restores the sample a second time."""

        def estimate_channel(channel: ChannelModel, subtask: ExecutionContext) -> Accuracy:
            samples = subtask.map_with_context(
                lambda index, task: self._get_block(index, task.create_subtask(0)).compute_sure_sample(task),
                channel.multiframe_indices or channel.sample,  # one remaining frame has no gain to estimate
            )
            return Accuracy.fit(samples, channel)

        if not self.accuracies:
            distinct = {id(channel): channel for channel in self.channels}  # gray RGB shares one model
            results = dict(
                zip(distinct, context.map_with_context(estimate_channel, distinct.values()), strict=True)
            )
            self.accuracies.update(enumerate([results[id(channel)] for channel in self.channels]))

    def _group_volumes(
        self, keys: Sequence[OutputKey], ranges: Sequence[range], region: Region
    ) -> list[list[VolumeIndex]]:
        """Return the positions within `ranges` in batches. Only small, whole planes share a batch."""
        stack = self.stack
        can_batch = (
            region.shape == stack.volume_shape
            and region.shape[0] == 1
            and region.size <= _MAX_BATCHED_PLANE_VOXELS
            and self.settings.strength > 0
            and any(OUTPUTS[key.name].uses_prior for key in keys)
        )
        max_batch_size = max(1, _BATCH_VOXELS // (region.size * stack.frame_count)) if can_batch else 1
        positions_by_channel = defaultdict(list)
        for position in np.ndindex(*map(len, ranges)):
            positions_by_channel[get_channel_index(stack, _get_volume_index(position, ranges))].append(
                position
            )
        batches = []
        for index, positions in positions_by_channel.items():
            size = (
                max_batch_size
                if index < len(self.channels) and self.channels[index].prior.supports_batching
                else 1
            )
            batches += [positions[start:stop] for start, stop in split_evenly(0, len(positions), size)]
        return batches

    def _get_block(self, index: TileIndex, context: ExecutionContext) -> Block:
        channel = self.channels[get_channel_index(self.stack, index.volume_index)]
        if index in channel.sample:
            return self._sample_blocks.setdefault(
                index, Block(channel.sample[index], channel, self.settings.strength)
            )
        return Block(self.loader.load_tile(index, channel.inputs, context), channel, self.settings.strength)

    def _compute_block_outputs(
        self,
        keys: Sequence[OutputKey],
        index: TileIndex,
        blocks: dict[TileIndex, Block],
        context: ExecutionContext,
    ) -> list[NDArray[Any]]:
        """Return each output for `index`. `blocks` caches the blocks by padded index, and is updated."""
        channel_index = get_channel_index(self.stack, index.volume_index)
        if channel_index == len(self.channels):
            return [self._read_alpha(key, index) for key in keys]
        outputs = []
        for key in keys:
            if self.settings.strength == 0 and key == OutputKey("image"):
                key = OutputKey("average")
            halo, alignment = self._paddings[channel_index][key.level > 0]
            padded = index._replace(region=index.region.expand_by(halo, self.stack.volume_shape, alignment))
            if padded not in blocks:
                blocks[padded] = self._get_block(padded, context.create_subtask(0.1))
            block, compute = blocks[padded], OUTPUTS[key.name].compute
            assert compute is not None
            block.accuracy = self.accuracies.get(channel_index)
            # The first output includes the restoration, which the others reuse.
            output = compute(block, key, context.create_subtask(0.9 if len(keys) == 1 else 0.6))
            output = output[_get_level_slices(index.region, padded.region, self.get_level_factors(key.level))]
            if key.name in _INTENSITY_OUTPUTS and key.level == 0:
                output = self._copy_unmodified_pixels(output, index, block, key, context)
            outputs.append(output)
        return outputs

    @cached_property
    def _paddings(self) -> list[tuple[Padding, Padding]]:
        return [compute_paddings(self.stack, channel, self.settings.strength) for channel in self.channels]

    @cached_property
    def _block_shape(self) -> Shape:
        max_halo = np.max([finest.halo for finest, _ in self._paddings], axis=0)
        return choose_block_shape(self.stack, to_zyx(max_halo.tolist()))

    def _copy_unmodified_pixels(
        self, output: NDArray[Any], index: TileIndex, block: Block, key: OutputKey, context: ExecutionContext
    ) -> NDArray[Any]:
        """Copy unmodified pixels from the input, because normalization rounds and turns infinity into NaN."""
        tile, (volume_index, region) = block.tile, index
        core = region.make_relative_to(tile.region).slices
        is_unmodified: Any = True
        if OUTPUTS[key.name].uses_prior:
            is_unmodified = tile.defect_mask[core] | (block.get_restored(context)[core] == tile.image[core])
            if not is_unmodified.any():
                return output
        with np.errstate(over="ignore", invalid="ignore"):
            if self.stack.frame_count == 1:
                return np.where(
                    is_unmodified, self.stack.read_region(volume_index, 0, region), output
                ).astype("f4")
            survey = self.loader.get_survey(volume_index, context)
            if survey.shifts.any():
                return output
            total = np.zeros(output.shape)
            for frame_index in survey.used_indices.tolist():
                context.raise_if_cancelled()
                total += self.stack.read_region(volume_index, frame_index, region)
            plain_mean = (total / len(survey.used_indices)).astype(np.float32)
            # Unequal weights and rejected outliers give a different mean, which is kept.
            tolerance = np.float32(_ROUNDING_ERROR * block.channel.inputs.scale) * (
                1 + np.abs(tile.original[core])
            )
            is_close = np.abs(plain_mean - output) <= tolerance + np.spacing(np.abs(output))
            return np.where(is_unmodified & (is_close | np.isnan(output)), plain_mean, output)

    def _read_alpha(self, key: OutputKey, index: TileIndex) -> NDArray[Any]:
        factors, (volume_index, region) = self.get_level_factors(key.level), index
        if key.name not in _INTENSITY_OUTPUTS:
            return np.zeros(region.downsample_by(factors).shape, OUTPUTS[key.name].dtype)
        slices = tuple(
            slice(-start % step, None, step) for start, step in zip(region.start, factors, strict=True)
        )
        return self.stack.read_region(volume_index, 0, region)[slices]


def _get_volume_index(position: VolumeIndex, ranges: Sequence[range]) -> VolumeIndex:
    return tuple(indices[offset] for indices, offset in zip(ranges, position, strict=True))


def _get_level_slices(inner: Region, outer: Region, factors: Shape) -> tuple[slice, slice, slice]:
    """Return the slices of `inner` within an array that holds `outer`, both downsampled by `factors`."""
    return inner.downsample_by(factors).make_relative_to(outer.downsample_by(factors)).slices
