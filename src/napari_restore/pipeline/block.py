"""Restoration of one tile, and the outputs that derive from it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..core.execution import ExecutionContext
from ..core.geometry import Mask, Volume
from ..core.tile import Tile
from ..frames.disagreement import compute_disagreement
from ..numerics import pyramid
from ..priors.mutual_information.terms import compute_first_estimate, compute_penalty_map
from ..priors.probes import generate_noise_probe
from ..priors.protocol import Estimate
from .accuracy import Accuracy, SureSample
from .fitting import ChannelModel

# Finite-difference step of Monte Carlo SURE, in noise standard deviations. Smaller steps amplify the prior's
# discontinuities; larger steps raise the input variance.
_PERTURBATION_SCALE = 0.15


class Block:
    """A tile and its cached estimates.

    The outputs have the tile's shape (Z, Y, X) at their level. Intensities are in the input's units.
    `accuracy` must be set before the uncertainty is computed.
    """

    def __init__(self, tile: Tile, channel: ChannelModel, strength: float) -> None:
        self.tile, self.channel, self.strength = tile, channel, strength
        self.accuracy: Accuracy | None = None
        self._estimates: list[Estimate] = []

    @staticmethod
    def restore_batch(blocks: Sequence[Block], context: ExecutionContext) -> None:
        """Restore whole planes of one channel in one call, which amortizes the interpreter's overhead."""
        if blocks := [block for block in blocks if not block._estimates]:
            levels = blocks[0]._restore_tile(Tile.from_planes([block.tile for block in blocks]), context)
            for z, block in enumerate(blocks):
                block._estimates = [level.get_plane(z) for level in levels]

    def get_restored(self, context: ExecutionContext) -> Volume:
        """Return the finest estimate in normalized units, with defects still filled."""
        return self._get_estimates(context)[0].restored

    def compute_sure_sample(self, context: ExecutionContext) -> SureSample:
        restored = self.get_restored(context.create_subtask(0.5))
        return SureSample.from_tile(
            self.tile, restored, *self._compute_response(context), self.channel.inputs
        )

    def compute_image(self, level: int, context: ExecutionContext) -> Volume:
        """Levels that the prior does not restore are downsampled from its coarsest level."""
        if level == 0:
            return self.channel.normalization.denormalize_values(self._reinsert_defects(context))
        estimates = self._get_estimates(context)
        source_level = min(level, len(estimates) - 1)
        levels = pyramid.build_levels(
            estimates[source_level].restored, self.channel.inputs.steps[source_level:level]
        )
        return self.channel.normalization.denormalize_values(levels[-1])

    def compute_average(self, level: int) -> Volume:
        average = self._degraded_levels[level] if level else self.tile.original
        return self.channel.normalization.denormalize_values(average)

    def compute_residual(self, context: ExecutionContext) -> Volume:
        return np.float32(self.channel.inputs.scale) * (self.tile.original - self._reinsert_defects(context))

    def compute_uncertainty(self, context: ExecutionContext) -> Volume:
        assert self.accuracy is not None
        inputs, restored = self.channel.inputs, self.get_restored(context)
        return np.float32(inputs.scale) * self.accuracy.compute_uncertainty(self.tile, restored, context)

    def compute_disagreement(self) -> Volume:
        return compute_disagreement(self.tile)

    def compute_penalty(self, context: ExecutionContext) -> Volume:
        if self.tile.frames is None:  # all frames but one were dropped
            return np.zeros_like(self.tile.image)
        restored = self.get_restored(context.create_subtask(0.4))
        _, response = self._compute_response(context.create_subtask(0.5))
        return compute_penalty_map(self.tile, restored, response, self.channel.inputs, context)

    def compute_first_penalty(self, context: ExecutionContext) -> Volume:
        tile, inputs = self.tile, self.channel.inputs
        if tile.frames is None:
            return np.zeros_like(tile.image)
        response = compute_first_estimate(replace(tile, image=tile.frames.probe), inputs)  # it is linear
        return compute_penalty_map(tile, compute_first_estimate(tile, inputs), response, inputs, context)

    def compute_line_field(self, level: int, axis: int, context: ExecutionContext) -> Mask:
        lines = self._get_estimates(context)[level].lines
        assert lines is not None
        return np.asarray(lines[axis])

    def _get_estimates(self, context: ExecutionContext) -> list[Estimate]:
        if not self._estimates:
            self._estimates = self._restore_tile(self.tile, context)
        return self._estimates

    def _restore_tile(self, tile: Tile, context: ExecutionContext) -> list[Estimate]:
        """A strength below 1 interpolates linearly between the input and the estimate at strength 1."""
        finest, *coarser = self.channel.prior.restore_tile(tile, max(self.strength, 1.0), context)
        if self.strength < 1:
            blended = tile.image + np.float32(self.strength) * (finest.restored - tile.image)
            finest = replace(finest, restored=blended)
        return [finest, *coarser]

    def _compute_response(self, context: ExecutionContext) -> tuple[Volume, Volume]:
        """Return a noise probe, and the finite-difference derivative of the estimate in its direction."""
        probe, step = generate_noise_probe(self.tile, self.channel.inputs), np.float32(_PERTURBATION_SCALE)
        perturbed = self._restore_tile(replace(self.tile, image=self.tile.image + step * probe), context)
        return probe, (perturbed[0].restored - self.get_restored(context)) / step

    def _reinsert_defects(self, context: ExecutionContext) -> Volume:
        return np.where(self.tile.defect_mask, self.tile.original, self.get_restored(context))

    @cached_property
    def _degraded_levels(self) -> list[Volume]:
        return pyramid.build_levels(self.tile.image, self.channel.inputs.steps)
