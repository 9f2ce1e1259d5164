"""Rejection of spikes in single frames, and of the hot and dead pixels that all frames share."""

from dataclasses import dataclass, replace
from math import sqrt

import numpy as np

from ..core.geometry import Region, Shape, Volume
from ..noise.blocks import SampleRegion
from ..noise.model import ChannelNoise
from ..numerics import impulses
from ..numerics.defect_thresholds import DefectThresholds
from ..numerics.defects import FlatIndices
from .average import Average, FrameValues
from .survey import Survey

# Larger clusters than pairs resemble fine structure, so they count only where chance makes them frequent.
_MAX_SPARSE_AREA, _MAX_DENSE_AREA = 2, 6  # pixels
_MAX_FILLED_AREA = 3  # pixels; a larger impulse may be one upsampled noise sample
_MIN_FILLED_FRACTION = 1e-3  # fewer defects affect 6% of 8 x 8 blocks, which the noise estimators exclude
_MIN_DENSE_FRACTION = 0.002  # of the pixels; the rate of triples grows with its cube


@dataclass(frozen=True)
class FrameNoise:
    """The noise of a frame with the modeled variance, in one tile and in normalized units.

    The model gives its dependence on intensity and position. `thresholds` is a lower bound, because the
    variance of sparse photons does not imply their amplitude.
    """

    model: ChannelNoise
    position_factor: Volume  # (Z, Y, X)
    thresholds: DefectThresholds

    @classmethod
    def from_survey(cls, survey: Survey, model: ChannelNoise, region: Region, shape: Shape) -> FrameNoise:
        position_factor = np.broadcast_to(model.compute_position_factor(region, shape), region.shape)
        sigma = survey.thresholds.sigma / sqrt(survey.variances[survey.used_indices[0]])
        return cls(model, position_factor, replace(survey.thresholds, sigma=sigma))

    def evaluate(self, levels: Volume, flat_indices: FlatIndices) -> tuple[Volume, Volume]:
        """Return sigma and the signed tail scale for (N,) intensities at (N,) flat indices."""
        factors = self.position_factor.flat[flat_indices]
        sigmas = np.fmax(np.sqrt(self.model.curve(levels) * factors), self.thresholds.sigma)
        # The slope of the variance is the amplitude of a photon, or twice the mean of speckle.
        slopes = (
            factors * (self.model.curve(levels + sigmas) - self.model.curve(levels - sigmas)) / (2 * sigmas)
        )
        scales, min_scale = slopes / impulses.GAIN_OVER_TAIL_SCALE, self.thresholds.tail_scale
        return sigmas, np.where(np.abs(scales) > abs(min_scale), scales, np.float32(min_scale))


def reject_spikes(frames: Volume, average: Average, variances: FrameValues, noise: FrameNoise) -> int:
    """Set the spikes in (M, Z, Y, X) frames to NaN, and return their number.

    `variances` are the frames' (M,) noise variances, relative to the model.
    """
    pair_factor = sqrt(2 * variances.min())
    candidates = np.flatnonzero(average.value_range > min(1, pair_factor) * noise.thresholds.min_height)
    # The frames' values are within their range of the mean, which bounds the variance from below.
    means, ranges = average.mean.flat[candidates], average.value_range.flat[candidates]
    min_variances = np.minimum(noise.model.curve(means - ranges), noise.model.curve(means + ranges))
    min_sigmas = np.sqrt(min_variances * noise.position_factor.flat[candidates])
    candidates = candidates[ranges > impulses.TAIL_SIGMAS * pair_factor * min_sigmas]
    if not len(candidates):
        return 0
    spike_mask = impulses.find_transient_impulses(frames, candidates, np.sqrt(variances), noise.evaluate)
    flat_frames = frames.reshape(len(frames), -1)
    frame_indices, flat_indices = np.divmod(np.flatnonzero(spike_mask), flat_frames.shape[1])
    values = flat_frames[frame_indices, flat_indices]
    flat_frames[frame_indices, flat_indices] = np.nan
    # A pixel that is adjacent to a spike in every frame keeps its values.
    all_rejected = np.isnan(flat_frames[:, flat_indices]).all(axis=0)
    flat_frames[frame_indices[all_rejected], flat_indices[all_rejected]] = values[all_rejected]
    return int(np.count_nonzero(~all_rejected))


def remove_hot_and_dead_pixels(
    image: Volume, variance_factor: Volume, noise: FrameNoise
) -> tuple[FlatIndices, Volume]:
    """Fill the defects of a (Z, Y, X) average in place, and return their flat indices and former values.

    `variance_factor` broadcasts to `image`, and is its variance relative to that of one frame.
    """

    def compute_noise(levels: Volume, flat_indices: FlatIndices) -> tuple[Volume, Volume]:
        sigmas, tail_scales = noise.evaluate(levels, flat_indices)
        factors = np.broadcast_to(variance_factor, image.shape).flat[flat_indices]
        return sigmas * np.sqrt(factors), tail_scales * factors  # a mean divides each photon by M

    min_factor = float(variance_factor.min())
    min_thresholds = replace(
        noise.thresholds,
        sigma=noise.thresholds.sigma * sqrt(min_factor),
        tail_scale=noise.thresholds.tail_scale * min_factor,
    )
    max_area = _MAX_DENSE_AREA if noise.thresholds.defect_fraction > _MIN_DENSE_FRACTION else _MAX_SPARSE_AREA
    return impulses.remove_impulses(
        image, min_thresholds.min_height, compute_noise, max_area, min_thresholds.tail_lengths
    )


def fill_impulses(survey: Survey, sample: SampleRegion) -> SampleRegion:
    """Return `sample` for noise estimation. If defects are frequent, it is a copy with them interpolated."""
    if survey.thresholds.defect_fraction < _MIN_FILLED_FRACTION:
        return sample
    frames = sample.frames.copy()
    for frame, variance in zip(frames, sample.variances, strict=True):
        survey.thresholds.rescale(sqrt(variance / sample.variances[0]), 0).remove_impulses(
            frame, _MAX_FILLED_AREA
        )
    return replace(sample, frames=frames)
