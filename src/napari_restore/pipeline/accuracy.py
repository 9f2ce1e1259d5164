"""Estimation of a result's error without the ground truth.

The response to a noise-like perturbation gives the variance that propagates through the restorer. Monte
Carlo SURE (Stein's unbiased risk estimate) adds the squared bias. Both are too noisy per pixel, so they are
averaged over classes of pixels with similar activity, once, on the sample.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log, log10, pi, sqrt
from typing import NamedTuple

import numpy as np

from ..core.execution import ExecutionContext
from ..core.geometry import Floats, Volume, compute_axis_weights
from ..core.tile import Tile
from ..frames.disagreement import DISAGREEMENT_THRESHOLD
from ..noise.serialization import NoiseSource
from ..numerics.filters import IDENTITY, blur_volume, correlate_volume
from ..priors.constraint import ResidualConstraint
from ..priors.protocol import PriorInputs
from .fitting import ChannelModel

_CLASS_QUANTILES = (0.3, 0.55, 0.75, 0.88, 0.96, 0.99)  # of the activity
_FIRST_EDGE_CLASS = 3  # in lower classes the noise affects the classification, which biases their SURE
# SURE has a much lower variance after a low-pass filter, which retains about a third of the squared bias.
_LOWPASS_SIGMAS, _TOTAL_OVER_LOWPASS_BIAS = (0, 1.4, 1.4), 3.0
_LOWPASS_RELATIVE_ERROR = 0.3  # of a risk that is extrapolated from the low-pass band
_TEXTURE_BIAS_EXPONENT = 0.15  # across classes, squared bias grows as this power of the propagated variance
_MAX_BLIND_INFLATION = 0.2  # of the squared error
_FLAT_QUANTILE = 0.02
_HIDDEN_NOISE_FRACTION = 0.5  # of the finest detail's power: midway between none and all
_MAX_HIDDEN_VARIANCE = 3.0  # in modeled variances, which allows for twice the modeled sigma


class SureSample(NamedTuple):
    """The terms of SURE for the N non-defective pixels of a sample: (N,) arrays in normalized units squared.

    Attributes
    ----------
    activity
        See `_compute_activity`. It is dimensionless.
    model_variance, input_variance
        The input's noise variance from the model, and from the frames if there are several.
    propagated_variance
        The noise variance that remains in the result.
    squared_bias
        SURE minus the propagated variance.
    lowpass_squared_bias, lowpass_variance
        The squared bias and the input's noise variance after the low-pass filter.
    """

    activity: Volume
    model_variance: Volume
    input_variance: Volume
    propagated_variance: Volume
    squared_bias: Volume
    lowpass_squared_bias: Volume
    lowpass_variance: Volume

    @classmethod
    def from_tile(
        cls, tile: Tile, restored: Volume, probe: Volume, response: Volume, inputs: PriorInputs
    ) -> SureSample:
        """`response` is the derivative of `restored` in the direction of `probe`. All are (Z, Y, X)."""
        model_variance = tile.sigma**2
        input_variance = model_variance if tile.frames is None else tile.frames.variance_of_mean
        residual = tile.image - restored
        lowpass_residual, lowpass_probe, lowpass_response = (
            blur_volume(values, _LOWPASS_SIGMAS) for values in (residual, probe, response)
        )
        terms = (
            _compute_activity(tile, restored, inputs),
            model_variance,
            input_variance,
            response**2,
            residual**2 - input_variance + response * (2 * probe - response),
            lowpass_residual**2 - (lowpass_probe - lowpass_response) ** 2,
            lowpass_probe**2,
        )
        return cls(*(np.asarray(term[~tile.defect_mask], np.float32) for term in terms))


class Gain(NamedTuple):
    """The reduction of the mean squared error relative to the plain average, and its standard error."""

    db: float = 0.0
    standard_error_db: float = 0.0


@dataclass(frozen=True)
class Accuracy:
    """The error model of one channel.

    Attributes
    ----------
    activities : (K,) array
        The increasing mean activity of each class.
    relative_errors : (K,) array
        The mean squared error of each class, divided by the input's noise variance. NaN if unknown.
    gain : Gain
    constraint : ResidualConstraint
        Locates isolated features, which are too rare for a class to describe.
    hidden_variance : float
        See `_bound_hidden_variance`.
    """

    activities: Floats
    relative_errors: Floats
    gain: Gain
    constraint: ResidualConstraint
    hidden_variance: float = 0.0

    @classmethod
    def fit(cls, samples: Sequence[SureSample], channel: ChannelModel) -> Accuracy:
        inputs, frame_count = channel.inputs, channel.used_frame_count
        sample = SureSample(*map(np.concatenate, zip(*samples, strict=True)))
        constraint = ResidualConstraint.from_inputs(inputs)
        if is_noise_unmeasured(channel):
            return cls(np.zeros(1), np.full(1, np.nan), Gain(), constraint)
        if not len(sample.activity):
            return cls(np.zeros(1), np.ones(1), Gain(), constraint)
        # The variance of one pixel's SURE, divided by the squared noise variance.
        area = inputs.noise.correlation_area
        sure_variance = 2 * area * frame_count / max(1, frame_count - 1)
        lowpass_sure_variance = 4 * (area + 2 * pi * _LOWPASS_SIGMAS[-1] ** 2)
        activities, errors, mean_error = _estimate_class_errors(sample, sure_variance, lowpass_sure_variance)
        if inputs.noise.is_blind:
            # A blind model counts some texture as noise, and SURE misses its loss, which grows with activity.
            errors *= 1 + min(mean_error, _MAX_BLIND_INFLATION)
        return cls(
            activities,
            errors,
            _estimate_gain(sample, sure_variance),
            constraint,
            _bound_hidden_variance(channel),
        )

    def compute_uncertainty(self, tile: Tile, restored: Volume, context: ExecutionContext) -> Volume:
        """Return the (Z, Y, X) root mean squared error of `restored`, in normalized units."""
        activity = _compute_activity(tile, restored, self.constraint.inputs)
        relative_error = np.exp(np.interp(activity, self.activities, np.log(self.relative_errors)))
        squared_error = relative_error.astype(np.float32) * tile.sigma**2
        feature_error = self.constraint.estimate_feature_error(tile, restored, context)
        np.maximum(squared_error, feature_error**2, out=squared_error)
        if self.constraint.inputs.noise.source is NoiseSource.TEXTURED_IMAGE:
            # That model is a lower bound, so the result's finest detail may be noise that it missed.
            squared_error += np.float32(self.hidden_variance)
            detail = blur_volume((restored - blur_volume(restored, (0, 1, 1))) ** 2, (0, 2, 2))
            squared_error += np.minimum(_HIDDEN_NOISE_FRACTION * detail, _MAX_HIDDEN_VARIANCE * tile.sigma**2)
        if tile.frames is not None:  # where the sample moved, the result is no better than the average
            excess_variance = tile.frames.variance_of_mean - DISAGREEMENT_THRESHOLD * tile.sigma**2
            squared_error += np.maximum(blur_volume(excess_variance, (0, 2, 2)), 0)
        # Defects keep their input value, so their error includes its difference from the estimate.
        return np.sqrt(
            np.where(tile.defect_mask, squared_error + (tile.original - restored) ** 2, squared_error)
        )


def is_noise_unmeasured(channel: ChannelModel) -> bool:
    """Return whether no noise was found in a channel that is not constant, so that its errors are unknown."""
    if channel.noise.variances.any() or channel.noise.source is NoiseSource.GIVEN:
        return False
    return any(
        np.nanmax(tile.original, initial=-np.inf) > np.nanmin(tile.original, initial=np.inf)
        for tile in channel.sample.values()
    )


def _bound_hidden_variance(channel: ChannelModel) -> float:
    """Return the unmodeled power of a textured image's flattest regions, in normalized units squared.

    One image cannot tell a uniform fine texture from correlated noise, so all of it may be error.
    """
    if channel.noise.source is not NoiseSource.TEXTURED_IMAGE:
        return 0.0
    excesses = [
        blur_volume((tile.image - blur_volume(tile.image, (0, 3, 3))) ** 2 - tile.sigma**2, (0, 4, 4))[
            ~tile.defect_mask
        ]
        for tile in channel.sample.values()
    ]
    return max(0.0, float(np.quantile(np.concatenate(excesses), _FLAT_QUANTILE)))


def _compute_activity(tile: Tile, restored: Volume, inputs: PriorInputs) -> Volume:
    """Return the log of the local gradient and high-pass energy of `restored` over the noise variance."""
    energy = 3 * (restored - blur_volume(restored, (0, 1, 1))) ** 2
    for axis, weight in enumerate(compute_axis_weights(inputs.shape, inputs.spacing)):
        if weight:
            taps = [(-0.5, 0, 0.5) if index == axis else IDENTITY for index in range(3)]
            energy += np.float32(weight) * correlate_volume(restored, taps) ** 2
    return np.log(blur_volume(energy, (0, 0.7, 0.7)) / tile.sigma**2 + np.float32(1e-9))


def _estimate_class_errors(
    sample: SureSample, sure_variance: float, lowpass_sure_variance: float
) -> tuple[Floats, Floats, float]:
    """Return the mean activity and relative squared error of each class, and that error over all pixels."""
    boundaries = np.quantile(sample.activity[:: len(sample.activity) >> 14 | 1], _CLASS_QUANTILES)
    labels = np.searchsorted(boundaries.astype(np.float32), sample.activity)
    counts = np.bincount(labels)
    classes = np.flatnonzero(counts)
    fractions = counts[classes] / len(labels)

    def average_by_class(values: Volume) -> Floats:
        return np.asarray(np.bincount(labels, values)[classes] / counts[classes], float)

    variance, squared_bias, lowpass_squared_bias, lowpass_variance = (
        average_by_class(term / sample.model_variance) for term in sample[3:]
    )
    variance = np.maximum.accumulate(variance).clip(1e-6)
    edge_bias = np.where(classes >= _FIRST_EDGE_CLASS, squared_bias.clip(0), 0)
    # The remaining bias is low-contrast texture. It counts only where it exceeds its sampling error.
    standard_error, lowpass_error = (
        sqrt(sure_variance / len(labels)),
        sqrt(lowpass_sure_variance / len(labels)),
    )
    total_bias = max(
        fractions @ squared_bias - 1.5 * standard_error,
        _TOTAL_OVER_LOWPASS_BIAS
        * fractions
        @ (lowpass_squared_bias - 0.7 * lowpass_error * lowpass_variance),
    )
    profile = variance**_TEXTURE_BIAS_EXPONENT * (1 - variance.clip(max=0.9))
    texture_bias = max(0, total_bias - 0.7 * fractions @ edge_bias) * profile / (fractions @ profile)
    errors = np.maximum.accumulate(variance + np.maximum(texture_bias, edge_bias))
    return average_by_class(sample.activity), errors, float(fractions @ errors)


def _estimate_gain(sample: SureSample, relative_sure_variance: float) -> Gain:
    """Combine SURE with the risk extrapolated from the low-pass band, by inverse-variance weighting.

    SURE is unbiased, but at a gain of 15 dB the risk is small compared with its standard error.
    """
    input_variance, variance, squared_bias, lowpass_squared_bias = (
        float(term.mean(dtype=float)) for term in sample[2:6]
    )
    if not input_variance > 0 or not variance > 0:
        return Gain()
    sure = variance + squared_bias
    model_variance = sample.model_variance.astype(float)
    sure_variance = relative_sure_variance * float(np.mean(model_variance**2)) / len(model_variance)
    lowpass_risk = variance + _TOTAL_OVER_LOWPASS_BIAS * max(0, lowpass_squared_bias)
    sure_weight = 1 / (1 + sure_variance / (_LOWPASS_RELATIVE_ERROR * lowpass_risk) ** 2)
    risk = max(variance * 0.9, lowpass_risk + sure_weight * (sure - lowpass_risk))
    return Gain(10 * log10(input_variance / risk), 10 / log(10) * sqrt(sure_weight * sure_variance) / risk)
