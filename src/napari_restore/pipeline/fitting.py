"""Fitting of each channel's noise model and prior to a bounded sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import isclose, prod
from numbers import Real
from os import PathLike
from statistics import median_low
from typing import NamedTuple

from ..arrays.normalization import Normalization
from ..arrays.stack import Stack
from ..core.errors import InputError
from ..core.execution import ExecutionContext
from ..core.paths import AnyPath
from ..core.tile import Tile
from ..frames.outliers import fill_impulses
from ..frames.survey import Survey
from ..noise.blocks import SampleRegion
from ..noise.heterogeneity import is_heterogeneous, select_evenly
from ..noise.model import ChannelNoise, NoiseModel, NoiseSource
from ..numerics import pyramid
from ..priors import fit_prior
from ..priors.orientation import estimate_oriented_noise
from ..priors.protocol import Prior, PriorInputs
from ..settings import Settings
from .channels import count_channels, get_channel_ranges, separate_unlabeled_axes
from .loading import NoiseScope, TileLoader
from .sampling import SAMPLE_VOXELS, TileIndex, map_channels_to_models, select_sample

type NoiseOption = NoiseModel | float | AnyPath
type Sample = dict[TileIndex, tuple[Survey, SampleRegion]]

_SIGMA_TOLERANCE = 1e-5  # relative. It covers the rounding differences between machines
# Each channel costs a fit, and about 20 bytes for each voxel of its sample. More planes share a prior.
_MAX_SEPARATED_CHANNEL_COUNT, _MAX_SEPARATED_SAMPLE_VOXELS = 64, 2**24
_MAX_COMPARED_MODEL_COUNT = 9  # enough for a typical median


@dataclass(frozen=True)
class ChannelModel:
    """Everything that is fitted for one channel.

    Attributes
    ----------
    noise : ChannelNoise
        In the input's units. `inputs.noise` is the same in normalized units.
    sample : dict
        The tiles that the prior was fitted to.
    """

    normalization: Normalization
    noise: ChannelNoise
    inputs: PriorInputs
    prior: Prior
    sample: dict[TileIndex, Tile]

    @property
    def multiframe_indices(self) -> list[TileIndex]:
        """The sample tiles in which at least two frames remain."""
        return [index for index, tile in self.sample.items() if tile.frames]

    @property
    def used_frame_count(self) -> int:
        """The median number of frames in those tiles."""
        return median_low([tile.frames.frame_count for tile in self.sample.values() if tile.frames] or [1])


class _NoiseFit(NamedTuple):
    """The frames of one channel's sample, and its noise model in the input's units."""

    sample: Sample
    noise: ChannelNoise
    scope: NoiseScope


class ModelFitter:
    """Fits one model for each channel except alpha. The channels of a gray RGB image share one.

    Attributes
    ----------
    loader : TileLoader
        It is replaced if fitting makes channels of the planes along a long unlabeled axis.
    """

    def __init__(self, stack: Stack, settings: Settings, context: ExecutionContext) -> None:
        self._settings = settings
        self._select_samples(stack, context)

    def estimate_noise(self, context: ExecutionContext) -> NoiseModel:
        return NoiseModel(tuple(fit.noise for fit in self._fit_noise(None, context)))

    def fit_channels(self, noise: NoiseOption | None, context: ExecutionContext) -> list[ChannelModel]:
        """Fit the priors, and the noise models unless `noise` is given."""
        noise_fits = self._fit_noise(_load_noise(noise), context.create_subtask(0.4))
        stack, loader = self.loader.stack, self.loader
        steps = pyramid.plan_steps(stack.volume_shape, stack.spacing, self._settings.levels)
        loader.noise_scopes.update(enumerate(fit.scope for fit in noise_fits))

        def fit_channel(index: int, subtask: ExecutionContext) -> ChannelModel:
            (sample, model, _), normalization = noise_fits[index], loader.samples[index].normalization
            offset, scale = normalization.offset, normalization.scale
            # An estimated model also passes through the input's units, so that it reproduces the run exactly.
            normalized_model = model.rescale(1 / scale, -offset / scale)
            inputs = PriorInputs(
                stack.volume_shape, stack.spacing, steps, normalized_model, scale, self._settings
            )
            tiles = subtask.create_subtask(0.15).map_with_context(
                lambda tile, task: loader.fuse_frames(tile.volume_index, *sample[tile], inputs, task), sample
            )
            prior = fit_prior(tiles, inputs, subtask)
            return ChannelModel(normalization, model, inputs, prior, dict(zip(sample, tiles, strict=True)))

        return self._map_models(fit_channel, context)

    def _select_samples(self, stack: Stack, context: ExecutionContext) -> None:
        samples = context.map_with_context(
            lambda index, subtask: select_sample(stack, get_channel_ranges(stack, index), subtask),
            range(_count_restored_channels(stack, self._settings)),
        )
        self._model_indices = map_channels_to_models(stack, samples)
        self.loader = TileLoader(stack, self._settings, [samples[index] for index in self._model_indices])

    def _fit_noise(self, noise: NoiseModel | float | None, context: ExecutionContext) -> list[_NoiseFit]:
        """Make channels of unlabeled planes if their noise differs, or if `noise` has a channel for each."""
        separated = separate_unlabeled_axes(self.loader.stack)
        separated_count, model_count = count_channels(separated), len(set(self._model_indices))
        is_separable = separated_count > model_count == count_channels(self.loader.stack)
        if is_separable and isinstance(noise, NoiseModel) and len(noise.channels) == separated_count:
            self._select_samples(separated, context.create_subtask(0))
        fits = self._fit_each_channel(noise, context.create_subtask(0.8))
        sample_voxels = min(prod(separated.result_shape), separated_count * SAMPLE_VOXELS)
        if (
            is_separable
            and noise is None
            and any(fit.scope is NoiseScope.PER_VOLUME for fit in fits)
            and separated_count <= _MAX_SEPARATED_CHANNEL_COUNT
            and sample_voxels * separated.frame_count <= _MAX_SEPARATED_SAMPLE_VOXELS
        ):
            self._select_samples(separated, context.create_subtask(0))
            return self._fit_each_channel(None, context)
        return fits

    def _fit_each_channel(
        self, noise: NoiseModel | float | None, context: ExecutionContext
    ) -> list[_NoiseFit]:
        """A given model is applied unchanged, unless it is the data's own and must reproduce that run."""
        given_noises = self._resolve_noise(noise)

        def fit_channel(index: int, subtask: ExecutionContext) -> _NoiseFit:
            sample, given = self._read_sample(index, subtask.create_subtask(0.5)), given_noises[index]
            if given is not None and given.source == NoiseSource.GIVEN:
                return _NoiseFit(sample, given, NoiseScope.FIXED)
            fit = self._estimate_noise(index, sample, subtask)
            if given is None:
                return fit
            is_own_model = isclose(given.sigma, fit.noise.sigma, rel_tol=_SIGMA_TOLERANCE)
            return _NoiseFit(sample, given, fit.scope if is_own_model else NoiseScope.FIXED)

        return self._map_models(fit_channel, context)

    def _map_models[T](
        self, function: Callable[[int, ExecutionContext], T], context: ExecutionContext
    ) -> list[T]:
        """Call `function` once for each distinct model index, and return its result for each channel."""
        distinct_indices = sorted(set(self._model_indices))
        results = dict(
            zip(distinct_indices, context.map_with_context(function, distinct_indices), strict=True)
        )
        return [results[index] for index in self._model_indices]

    def _read_sample(self, channel_index: int, context: ExecutionContext) -> Sample:
        indices = self.loader.samples[channel_index].indices
        return dict(zip(indices, context.map_with_context(self.loader.read_frames, indices), strict=True))

    def _estimate_noise(self, channel_index: int, sample: Sample, context: ExecutionContext) -> _NoiseFit:
        """If the volumes differ in noise, the model is that of a typical one."""
        shape, scope = self.loader.stack.volume_shape, NoiseScope.LOCAL
        filled = {index: fill_impulses(*frames) for index, frames in sample.items()}
        regions = list(filled.values())
        noise = estimate_oriented_noise(regions, shape, context.create_subtask(0.6))
        if len({index.volume_index for index in sample}) > 1 and is_heterogeneous(
            regions, noise, shape, context.create_subtask(0.3)
        ):
            noise, scope = self._estimate_typical_noise(filled, context) or noise, NoiseScope.PER_VOLUME
        normalization = self.loader.samples[channel_index].normalization
        return _NoiseFit(sample, noise.rescale(normalization.scale, normalization.offset), scope)

    def _estimate_typical_noise(
        self, sample: dict[TileIndex, SampleRegion], context: ExecutionContext
    ) -> ChannelNoise | None:
        """Return the median of some volumes' own nonzero models. The prior takes its correlation from it."""
        regions = {index.volume_index: frames for index, frames in sample.items()}
        models = context.map_with_context(
            lambda index, subtask: self.loader.get_volume_noise(index, regions[index], subtask),
            select_evenly(list(regions), _MAX_COMPARED_MODEL_COUNT),
        )
        models = [model for model in models if model.variances.any()]
        models.sort(key=lambda model: (model.correlation_area, model.sigma))
        return models[(len(models) - 1) // 2] if models else None

    def _resolve_noise(self, noise: NoiseModel | float | None) -> Sequence[ChannelNoise | None]:
        """Return one entry for each channel."""
        channel_count = len(self._model_indices)
        if not isinstance(noise, NoiseModel):
            return [None if noise is None else ChannelNoise.from_sigma(noise)] * channel_count
        if len(noise.channels) == 1 and (
            self.loader.stack.get_length("C") == 1 or len(set(self._model_indices)) == 1
        ):
            return noise.channels * channel_count
        if len(noise.channels) != channel_count:
            raise InputError(
                f"The noise model has {len(noise.channels)} channel(s), and the data has {channel_count}. "
                "Estimate a model from data with the same channels."
            )
        return noise.channels


def _load_noise(noise: NoiseOption | None) -> NoiseModel | float | None:
    """Validate the public option `noise`, and read the file that it may name."""
    if isinstance(noise, Real):
        if not 0 <= float(noise) < float("inf"):
            raise InputError(f"noise must be a finite, non-negative standard deviation, not {noise}.")
        return float(noise)
    if isinstance(noise, str | PathLike):
        return NoiseModel.load(noise)
    if noise is not None and not isinstance(noise, NoiseModel):
        raise InputError("noise must be a NoiseModel, the path of a saved one, or a standard deviation.")
    return noise


def _count_restored_channels(stack: Stack, settings: Settings) -> int:
    """Validate the options that depend on the input's shape, and count the channels without alpha."""
    if settings.weights is not None and len(settings.weights) != stack.frame_count:
        raise InputError(
            f"There are {len(settings.weights)} weights for {stack.frame_count} frame(s). Give one for each."
        )
    channel_count = count_channels(stack)
    if settings.alpha and (stack.get_length("C") < 2 or channel_count != stack.get_length("C")):
        raise InputError("alpha needs a C axis whose last channel is alpha. Label the other axes T or Z.")
    return channel_count - settings.alpha
