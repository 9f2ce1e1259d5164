"""Loading of tiles: the frames are normalized, registered, matched in intensity and fused."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from math import prod

import numpy as np

from ..arrays.stack import FrameSource, Stack, VolumeIndex
from ..core.execution import ComputeOnceCache, ExecutionContext
from ..core.geometry import Region, Shape, Volume, to_zyx
from ..core.tile import Tile
from ..frames.channel_alignment import align_channel
from ..frames.disagreement import attenuate_sigma
from ..frames.fusion import build_tile
from ..frames.outliers import fill_impulses
from ..frames.survey import Survey, read_matched_frames, survey_frames
from ..noise.blocks import SampleRegion
from ..noise.local_variance import estimate_local_factors
from ..noise.model import ChannelNoise
from ..priors import prepare_tile
from ..priors.orientation import estimate_oriented_noise
from ..priors.protocol import PriorInputs
from ..registration.transform import Translation
from ..settings import Settings
from .channels import get_channel_index
from .sampling import ChannelSample, TileIndex, select_sample

# A single frame up to this size is one block and cheap to survey. Caching millions would exhaust the memory.
_MAX_UNCACHED_VOXELS = 2**20


class NoiseScope(Enum):
    """How far a channel's noise model is adapted to the data."""

    FIXED = auto()  # the caller's model, which is applied unchanged
    LOCAL = auto()  # corrected in the regions that contradict it
    PER_VOLUME = auto()  # replaced with each volume's own model, which is then corrected likewise


@dataclass(frozen=True)
class _CroppedSource(FrameSource):
    """The frames within `crop`, in coordinates whose origin is its start."""

    crop: Region

    @property
    def shape(self) -> Shape:
        return self.crop.shape

    def read_region(self, frame_index: int, region: Region) -> Volume:
        start, stop = np.add(self.crop.start, [region.start, region.stop]).tolist()
        return super().read_region(frame_index, Region(to_zyx(start), to_zyx(stop)))


@dataclass(frozen=True)
class TileLoader:
    """Loads the tiles of all channels, and surveys each volume once.

    Attributes
    ----------
    samples : sequence of ChannelSample
        By channel index.
    noise_scopes : dict
        By channel index. `ModelFitter` fills it.
    surveys : ComputeOnceCache
        The surveys of the volumes that were read, with their channels in register.
    """

    stack: Stack
    settings: Settings
    samples: Sequence[ChannelSample]
    noise_scopes: dict[int, NoiseScope] = field(default_factory=dict)
    surveys: ComputeOnceCache[VolumeIndex, Survey] = field(default_factory=ComputeOnceCache)
    _independent_surveys: ComputeOnceCache[VolumeIndex, Survey] = field(default_factory=ComputeOnceCache)
    _volume_noises: ComputeOnceCache[VolumeIndex, ChannelNoise] = field(default_factory=ComputeOnceCache)

    def get_survey(self, volume_index: VolumeIndex, context: ExecutionContext) -> Survey:
        if self.stack.frame_count == 1 and prod(self.stack.volume_shape) <= _MAX_UNCACHED_VOXELS:
            return self._survey_volume(volume_index, context)
        return self.surveys.get_or_compute(
            volume_index, lambda: self._survey_channels(volume_index, context), context
        )

    def read_frames(self, index: TileIndex, context: ExecutionContext) -> tuple[Survey, SampleRegion]:
        """Return the survey of a tile's volume, and the tile's registered and matched frames."""
        survey = self.get_survey(index.volume_index, context.create_subtask(0.5))
        frames = read_matched_frames(self._create_source(index.volume_index), survey, index.region, context)
        return survey, SampleRegion(index.region, frames, survey.variances[survey.used_indices])

    def load_tile(self, index: TileIndex, inputs: PriorInputs, context: ExecutionContext) -> Tile:
        survey, frames = self.read_frames(index, context.create_subtask(0.5))
        return self.fuse_frames(index.volume_index, survey, frames, inputs, context)

    def fuse_frames(
        self,
        volume_index: VolumeIndex,
        survey: Survey,
        frames: SampleRegion,
        inputs: PriorInputs,
        context: ExecutionContext,
    ) -> Tile:
        """Build the prior's input from the result of `read_frames`, which is overwritten."""
        noise, scope = inputs.noise, self.noise_scopes[get_channel_index(self.stack, volume_index)]
        if scope is NoiseScope.PER_VOLUME:
            noise = self.get_volume_noise(
                volume_index, fill_impulses(survey, frames), context.create_subtask(0.3)
            )
        is_adaptive = scope is not NoiseScope.FIXED and inputs.noise.variances.any()
        if factors := estimate_local_factors(frames, noise, inputs.shape) if is_adaptive else None:
            noise = factors.apply_to(noise)
        tile = build_tile(frames.frames, survey, noise, frames.region, inputs.shape, context)
        return prepare_tile(attenuate_sigma(tile, factors.smoothing) if factors else tile, inputs)

    def get_volume_noise(
        self, volume_index: VolumeIndex, frames: SampleRegion, context: ExecutionContext
    ) -> ChannelNoise:
        """Return the normalized model of one volume alone. `frames` is any of its tiles."""
        shape = self.stack.volume_shape
        is_small = prod(shape) <= _MAX_UNCACHED_VOXELS
        if is_small and frames.region.shape == shape:
            return estimate_oriented_noise([frames], shape, context)

        def estimate_noise() -> ChannelNoise:
            indices = [TileIndex(volume_index, Region.from_shape(shape))]
            if not is_small:
                indices = select_sample(self.stack, [range(i, i + 1) for i in volume_index], context).indices
            samples = [
                fill_impulses(*self.read_frames(index, context.create_subtask(0))) for index in indices
            ]
            return estimate_oriented_noise(samples, shape, context)

        return self._volume_noises.get_or_compute(volume_index, estimate_noise, context)

    def _create_source(self, volume_index: VolumeIndex) -> FrameSource:
        normalization = self.samples[get_channel_index(self.stack, volume_index)].normalization
        return FrameSource(self.stack, volume_index, normalization)

    def _survey_volume(self, volume_index: VolumeIndex, context: ExecutionContext) -> Survey:
        """Survey only the specimen of a mostly blank volume, which the survey's own windows may miss."""
        _, normalization, specimen = self.samples[get_channel_index(self.stack, volume_index)]
        if specimen is None:
            return survey_frames(self._create_source(volume_index), self.settings, context)
        source = _CroppedSource(self.stack, volume_index, normalization, specimen)
        survey = survey_frames(source, self.settings, context)
        shape = self.stack.volume_shape
        return replace(survey, transforms=tuple(Translation(shape, item.shift) for item in survey.transforms))

    def _survey_channels(self, volume_index: VolumeIndex, context: ExecutionContext) -> Survey:
        """Survey one volume, and register it to the other channels of the same acquisition."""

        def get_independent_survey(index: VolumeIndex) -> Survey:
            return self._independent_surveys.get_or_compute(
                index, lambda: self._survey_volume(index, context), context
            )

        survey, stack = get_independent_survey(volume_index), self.stack
        if stack.frame_count == 1 or "C" not in stack.outer_axes or not self.settings.align:
            return survey
        axis = stack.outer_axes.index("C")
        surveys = [
            get_independent_survey((*volume_index[:axis], channel, *volume_index[axis + 1 :]))
            for channel in range(stack.outer_shape[axis] - self.settings.alpha)
        ]
        return align_channel(surveys, volume_index[axis])
