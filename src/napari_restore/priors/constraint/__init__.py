"""The multiscale residual constraint: what a prior removes must be independent noise.

Three tests check that, and the part of the residual that fails one is returned to the estimate:

1. Its local variance may not exceed the noise's (`variance`).
2. It must be orthogonal to every spot and segment that a matched filter detects at any scale (`detection`).
   A partly removed feature is too faint in the residual alone, so the filter also runs on the residual plus
   the estimate's own detail at that scale.
3. Its mean over a wide window must be 0, so that flux is conserved.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched, pairwise

import numpy as np

from ...core.execution import ExecutionContext
from ...core.geometry import Floats, Volume
from ...core.tile import Tile
from ...numerics import pyramid
from ...numerics.filters import blur_volume
from ..protocol import PriorInputs
from .detection import Detections, LocalNoise, detect_features
from .scales import Scale, Thresholds, build_scales, get_isotropic_sigmas
from .tails import NoiseTails
from .templates import Templates
from .variance import restore_excess_variance

# False spots per pixel of pure noise, and likewise false segments. If the sample has many faint features, the
# rate rises as in the Benjamini-Hochberg procedure, up to a fixed fraction of the detections.
MIN_FALSE_ALARM_RATE, MAX_FALSE_ALARM_RATE = 1e-6, 15e-6
_FALSE_DISCOVERY_RATE = 0.1
_MAX_FAINT_MARGIN = 3.0  # stronger features say nothing about the number near the threshold
_BACKGROUND_SIGMAS = {2: 12, 3: 5}  # pixels, by dimension count
# A feature is faded in over this interval around its threshold, in standard deviations, so that the result is
# continuous in the input.
_GATE_WIDTH = 0.4
_CANDIDATE_MARGIN = 1.25  # a feature up to this far below its threshold raises the uncertainty
# The error of a feature over that of its amplitude alone, because its position and width are estimated too.
_FEATURE_ERROR_FACTOR = 2.8
_PLANES_PER_BATCH = 32
_MIN_WEIGHT = 1e-4
_FLUX_SIGMAS = {2: 18, 3: 6}  # pixels, by dimension count; this passes under 0.03% of white noise


@dataclass(frozen=True)
class ResidualConstraint:
    """The constraint for one channel. Its arrays are (Z, Y, X), in normalized units."""

    inputs: PriorInputs
    scales: Sequence[Scale]
    false_alarm_rate: float = MIN_FALSE_ALARM_RATE

    @classmethod
    def from_inputs(cls, inputs: PriorInputs) -> ResidualConstraint:
        return cls(inputs, build_scales(inputs))

    @classmethod
    def fit(
        cls, sample: Sequence[Tile], inputs: PriorInputs, context: ExecutionContext
    ) -> ResidualConstraint:
        """Set the false-alarm rate from the density of features in `sample`."""
        constraint, sigmas = cls.from_inputs(inputs), get_isotropic_sigmas(_BACKGROUND_SIGMAS, inputs)

        def count_features(tile: Tile, subtask: ExecutionContext) -> float:
            # In place of the prior, which is not fitted yet. Twicing removes the blur's curvature bias.
            background = blur_volume(tile.image, sigmas)
            background += blur_volume(tile.image - background, sigmas)
            detections = constraint._detect_features(
                tile, background, 1, _GATE_WIDTH / 2, subtask, is_survey=True
            )
            return sum(
                float(_compute_gates(features) @ np.clip(_MAX_FAINT_MARGIN - features.margins, 0, 1))
                for _, features in detections
            )

        if not constraint.is_active or not constraint.scales:
            return constraint
        if all(tile.image.shape == (1, *inputs.shape[1:]) for tile in sample) and inputs.shape[0] == 1:
            sample = [Tile.from_planes(planes) for planes in batched(sample, _PLANES_PER_BATCH, strict=False)]
        voxel_count = sum(tile.image.size for tile in sample)
        density = sum(context.map_with_context(count_features, sample)) / voxel_count
        rate = min(max(_FALSE_DISCOVERY_RATE * density, MIN_FALSE_ALARM_RATE), MAX_FALSE_ALARM_RATE)
        return replace(constraint, false_alarm_rate=rate)

    @property
    def is_active(self) -> bool:
        return self.inputs.settings.mi != "off" and bool(self.inputs.noise.variances.any())

    def apply(self, tile: Tile, restored: Volume, strength: float, context: ExecutionContext) -> Volume:
        """Return `restored` plus its significant residual. `strength` scales the noise variance."""
        if not self.is_active:
            return restored
        restore = partial(restore_excess_variance, strength=strength, inputs=self.inputs, context=context)
        restored = tile.apply_unbatched(restore, restored)
        residual = _compute_residual(tile, restored)
        detections = self._detect_features(tile, restored, strength, _GATE_WIDTH / 2, context)
        weights, remainder = _weight_features(detections, residual.shape), residual.copy()
        for (scale, features), feature_weights in zip(detections, weights, strict=True):
            templates = Templates(features, scale.sigmas)
            step_sizes = templates.compute_step_sizes(feature_weights, remainder.shape)
            templates.add_to(remainder, -step_sizes * templates.compute_inner_products(remainder))
        return restored + (residual - remainder) + _redistribute_flux(tile, remainder, self.inputs)

    def estimate_feature_error(self, tile: Tile, restored: Volume, context: ExecutionContext) -> Volume:
        """Return the root mean squared error at isolated features, and 0 elsewhere.

        A feature has the noise of its amplitude, plus whatever part of it remains in the residual.
        """
        residual, error = _compute_residual(tile, restored), np.zeros_like(restored)
        for scale, features in self._detect_features(tile, restored, 1, _CANDIDATE_MARGIN, context):
            templates = Templates(features, scale.sigmas)
            noise = _FEATURE_ERROR_FACTOR * features.noise_levels * np.bincount(features.labels)
            step_sizes = templates.compute_step_sizes(_compute_gates(features), error.shape)
            deviation, bias = (
                templates.add_to(np.zeros_like(error), step_sizes * responses)
                for responses in (noise, np.abs(templates.compute_inner_products(residual)))
            )
            np.maximum(error, np.hypot(np.minimum(deviation, tile.sigma), bias), out=error)
        return error

    def _detect_features(
        self,
        tile: Tile,
        restored: Volume,
        strength: float,
        threshold_offset: float,
        context: ExecutionContext,
        *,
        is_survey: bool = False,
    ) -> list[tuple[Scale, Detections]]:
        """Return the features at each scale that has any. `threshold_offset` lowers both thresholds.

        With `is_survey`, only the residual is searched, and only at the scales whose rate is adaptive.
        """
        region, variance = tile.region, tile.sigma**2 * np.float32(strength)
        residual = _compute_residual(tile, restored)
        tails = NoiseTails.estimate(residual, tile.sigma, self.inputs)

        def detect_at_scale(scale: Scale) -> tuple[Scale, Detections]:
            rate = self.false_alarm_rate if _is_adaptive(scale) else MIN_FALSE_ALARM_RATE
            thresholds = Thresholds(*np.subtract(Thresholds.from_rate(self.scales, rate), threshold_offset))
            local_variance = scale.apply_lowpass(variance, region)
            noise = LocalNoise(local_variance, scale.compute_surround(local_variance), tails)
            responses = [scale.apply_lowpass(residual, region)]
            if not is_survey:
                retained = scale.apply_lowpass(restored, region)
                responses.append(responses[0] + retained - scale.compute_surround(retained))
            groups = [detect_features(response, noise, scale, region, thresholds) for response in responses]
            return scale, Detections.concatenate(groups)

        return [
            (scale, features)
            for scale, features in context.map(
                detect_at_scale, filter(_is_adaptive, self.scales) if is_survey else self.scales
            )
            if len(features.margins)
        ]


def _weight_features(detections: Sequence[tuple[Scale, Detections]], shape: Sequence[int]) -> list[Floats]:
    """Return the positive weight of each feature: its gate, unless a wider feature there scores higher.

    A narrower template would give a wide feature a false, sharp peak.
    """
    weights = [_compute_gates(features) for _, features in detections]
    for index, ((scale, features), (wider_scale, wider_features)) in enumerate(pairwise(detections)):
        templates, wider = Templates(features, scale.sigmas), Templates(wider_features, wider_scale.sigmas)
        own_overlap, overlap, weighted_margins = (
            templates.compute_inner_products(source.add_to(np.zeros(shape, np.float32), amplitudes))
            for source, amplitudes in (
                (Templates(features, wider_scale.sigmas), weights[index]),
                (wider, weights[index + 1]),
                (wider, weights[index + 1] * wider_features.margins),
            )
        )
        advantage = weighted_margins / np.maximum(overlap, np.finfo(float).tiny) - features.margins
        suppression = np.minimum(1, 2 * overlap / own_overlap) * np.clip(advantage / _GATE_WIDTH + 0.5, 0, 1)
        weights[index] = weights[index] * np.maximum(1 - suppression, _MIN_WEIGHT)
    return weights


def _redistribute_flux(tile: Tile, residual: Volume, inputs: PriorInputs) -> Volume:
    """Return a smooth correction with the same local sum as `residual`, in proportion to the noise variance.

    The prior's weights depend on the data, which biases its mean where there are very few photons.
    """
    variance = np.where(tile.defect_mask, np.float32(0), tile.sigma**2)
    sigmas = np.divide(
        get_isotropic_sigmas(_FLUX_SIGMAS, inputs), pyramid.compute_total_factors(inputs.steps)
    ).tolist()
    residuals, variances = (pyramid.build_levels(values, inputs.steps) for values in (residual, variance))
    local_variance = np.maximum(blur_volume(variances[-1], sigmas), np.finfo(np.float32).tiny)
    ratio = blur_volume(np.asarray(residuals[-1] / local_variance, np.float32), sigmas)
    for step, level in zip(reversed(inputs.steps), reversed(residuals[:-1]), strict=True):
        ratio = pyramid.expand_level(ratio, step, level.shape)
    return variance * ratio


def _is_adaptive(scale: Scale) -> bool:
    """A false alarm below a width of 1 pixel is a tall spike, so its rate is never raised."""
    return max(scale.sigmas) >= 1


def _compute_gates(features: Detections) -> Floats:
    return np.minimum(1, features.margins / _GATE_WIDTH)


def _compute_residual(tile: Tile, restored: Volume) -> Volume:
    return np.where(tile.defect_mask, np.float32(0), tile.image - restored)
