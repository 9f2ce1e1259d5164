"""The patch prior: a Markov random field whose cliques are patches, restored coarse to fine.

At each pyramid level:

1. A Gaussian mixture that is fitted to the noisy image gives a pilot estimate (`mixture`).
2. The pilot's low frequencies are replaced with those of the restored coarser level.
3. Groups of patches that are similar in the pilot are filtered collaboratively (`groups`).

The residual constraint then returns the structure that the filters removed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from ...core.execution import ExecutionContext
from ...core.geometry import Region, Shape, Volume, to_zyx
from ...core.tile import Tile
from ...numerics import pyramid
from ..constraint import ResidualConstraint
from ..constraint.variance import clamp_sigma
from ..orientation import OrientedPrior
from ..protocol import Estimate, PriorInputs
from . import mixture
from .groups import GroupFilter
from .layout import PaddedLevel, Patch, select_patch_shape
from .mixture import Mixture

_MAX_LEVEL_COUNT = 3  # a fourth gains 0.02 dB, and doubles the halo
_EM_ITERATIONS = (4, 3, 2)  # per level; more gain under 0.01 dB
_HALO_2D = 12  # in samples of the coarsest level; the error beyond it is under 5% of sigma
_HALO_3D = 7


@dataclass(frozen=True)
class LevelModel:
    """The fitted filters of one pyramid level."""

    relative_variance: float  # noise variance of this level divided by that of the finest
    patch: Patch
    mixture: Mixture
    group_filter: GroupFilter


@dataclass(frozen=True)
class PatchPrior:
    """A fitted patch prior, which implements `Prior`. `level_models` is empty if there is no noise."""

    constraint: ResidualConstraint
    level_models: Sequence[LevelModel]
    steps: Sequence[Shape]
    parameters: Sequence[Mapping[str, float]]
    halo: Shape

    output_names = ()
    supports_batching = True
    smooths_without_noise = False

    def get_halo(self, strength: float) -> Shape:
        return self.halo

    def restore_tile(self, tile: Tile, strength: float, context: ExecutionContext) -> list[Estimate]:
        levels = self._restore_levels(tile, strength, context.create_subtask(0.85))
        finest = self.constraint.apply(tile, levels[0].restored, strength, context)
        corrections = pyramid.build_levels(finest - levels[0].restored, self.steps)
        coarser = zip(levels[1:], corrections[1:], strict=True)
        return [Estimate(finest), *(Estimate(level.restored + correction) for level, correction in coarser)]

    def _restore_levels(self, tile: Tile, strength: float, context: ExecutionContext) -> list[Estimate]:
        if not self.level_models:
            return [Estimate(tile.image)]
        images = pyramid.build_levels(tile.image, self.steps)
        variances = pyramid.build_levels(tile.sigma**2 * np.float32(strength), self.steps)
        voxel_count = sum(image.size for image in images)
        restored: list[Volume] = []
        for level in reversed(range(len(self.level_models))):
            model, image = self.level_models[level], images[level]
            subtask = context.create_subtask(image.size / voxel_count)
            region = tile.region.downsample_by(pyramid.compute_total_factors(self.steps[:level]))
            padded_level = PaddedLevel(model.patch, region, model.group_filter.search_radius)
            padded = padded_level.pad(image)
            variance = model.patch.compute_patch_means(
                padded_level.pad(variances[level] * np.float32(model.relative_variance))
            )
            pilot = padded_level.aggregate_patches(
                [padded, variance], model.mixture.filter_block, image, subtask.create_subtask(0.3)
            )
            if restored:
                step = self.steps[level]
                pilot += pyramid.expand_level(
                    restored[0] - pyramid.reduce_level(pilot, step), step, image.shape
                )
            refined = model.group_filter.refine_pilot(padded_level, pilot, padded, variance, subtask)
            restored.insert(0, refined)
        return [Estimate(level) for level in restored]


prepare_tile = clamp_sigma


def fit_prior(sample: Sequence[Tile], inputs: PriorInputs, context: ExecutionContext) -> OrientedPrior:
    return OrientedPrior.fit(
        _fit_patch_prior, sample, replace(inputs, steps=inputs.steps[: _MAX_LEVEL_COUNT - 1]), context
    )


def _fit_patch_prior(sample: Sequence[Tile], inputs: PriorInputs, context: ExecutionContext) -> PatchPrior:
    """Fit a Gaussian mixture and a group filter to each pyramid level of `sample`."""
    steps = inputs.steps
    constraint = ResidualConstraint.fit(sample, inputs, context.create_subtask(0.05))
    if not inputs.noise.variances.any() or prod(inputs.shape) < 4:
        return PatchPrior(constraint, [], [], [{"sigma2": 0.0}], (0, 0, 0))
    pyramids = context.create_subtask(0.05).map(
        lambda tile: (pyramid.build_levels(tile.image, steps), pyramid.build_levels(tile.sigma**2, steps)),
        sample,
    )
    # 0 for white noise, and near 1 for strongly correlated noise. A patch then has few independent noise
    # values, which resemble structure more often.
    noise_color = 1 - 1 / inputs.noise.correlation_area

    def fit_level(level: int) -> tuple[LevelModel, dict[str, float]]:
        factors, covariance = pyramid.compute_total_factors(steps[:level]), inputs.noise.correlation
        for step in steps[:level]:
            covariance = pyramid.reduce_covariance(covariance, step)
        relative_variance = float(covariance.max())
        shape = Region.from_shape(inputs.shape).downsample_by(factors).shape
        spacing = to_zyx(distance * factor for distance, factor in zip(inputs.spacing, factors, strict=True))
        patch = Patch(select_patch_shape(shape, spacing))
        roots = patch.compute_noise_roots(covariance / np.float32(relative_variance))
        images = [
            (images[level], variances[level] * np.float32(relative_variance))
            for images, variances in pyramids
        ]
        rng = np.random.default_rng([inputs.settings.seed, level])
        fitted_mixture = mixture.fit_mixture(
            images, patch, roots, noise_color, _EM_ITERATIONS[level], rng, context
        )
        sigma2 = float(np.mean([variance.mean() for _, variance in images])) * inputs.scale**2
        parameters = {"sigma2": sigma2, "components": len(fitted_mixture.weights)}
        group_filter = GroupFilter.from_patch(patch, shape, roots, noise_color)
        return LevelModel(relative_variance, patch, fitted_mixture, group_filter), parameters

    level_models, parameters = zip(*context.map(fit_level, range(len(steps) + 1)), strict=True)
    radius = _HALO_2D if inputs.shape[0] == 1 else _HALO_3D
    halo = to_zyx(radius * max(2, factor) for factor in pyramid.compute_total_factors(steps))
    return PatchPrior(constraint, level_models, steps, parameters, halo)
