"""Fusion of registered, intensity-matched frames into a tile."""

import numpy as np

from ..core.execution import ExecutionContext
from ..core.geometry import Mask, Region, Shape, Volume
from ..core.tile import DefectCounts, FrameDeviations, Tile
from ..noise.model import ChannelNoise
from ..numerics import defects
from ..numerics.filters import blur_volume
from . import outliers
from .average import Average, convert_to_deviations
from .survey import Survey

TILE_HALO = 16  # pixels this far inside a tile do not depend on the tiling; along Z, _FILL_DEPTH suffices
_MIN_SIGMA = 1e-6  # in normalized units: the rounding error of float32
_INTENSITY_BLUR_SIGMAS = (0, 1.5, 1.5)  # the noise model is evaluated on the blurred image, to reduce noise
_FILL_DEPTH = 4  # pixels deeper inside a hole are set to 0, the channel's median


def build_tile(
    frames: Volume,
    survey: Survey,
    noise: ChannelNoise,
    region: Region,
    shape: Shape,
    context: ExecutionContext,
) -> Tile:
    """Average the frames without their spikes, and detect and fill the defects of the average.

    Parameters
    ----------
    frames : (M, Z, Y, X) array
        The result of `read_matched_frames`, which is overwritten. If M is 1, `Tile.frames` is None.
    noise : ChannelNoise
        The model of one frame, in normalized units.
    region, shape
        The position of the tile, and the shape of its volume.
    """
    used_indices, thresholds = survey.used_indices, survey.thresholds
    used_weights = survey.weights[used_indices]
    weights, variances = used_weights.astype(np.float32), survey.variances[used_indices].astype(np.float32)
    clipped_count = _count_clipped_pixels(frames[0], thresholds.saturation_level)
    frame_noise = outliers.FrameNoise.from_survey(survey, noise, region, shape)

    average, spike_count = None, 0
    if len(frames) > 1:
        average = Average.from_frames(frames, weights, variances)
        if spike_count := outliers.reject_spikes(frames, average, variances, frame_noise):
            average = Average.from_frames(frames, weights, variances)
    context.raise_if_cancelled()
    original = average.mean if average else frames[0]
    variance_factor = average.variance_factor if average else np.ones((1, 1, 1), np.float32)

    image = original.copy()
    defect_indices, defect_values = outliers.remove_hot_and_dead_pixels(image, variance_factor, frame_noise)
    hot_count = int(np.count_nonzero(defect_values > image.flat[defect_indices]))
    _fill_holes(image)
    context.raise_if_cancelled()
    variance = noise.variance(blur_volume(image, _INTENSITY_BLUR_SIGMAS), region, shape)
    sigma = np.maximum(np.sqrt(variance * variance_factor), _MIN_SIGMA)

    constant_mask = defects.find_constant_regions(
        thresholds.low_count_sign * original, thresholds.low_count_level, noise.replication_factors
    )
    missing_mask = np.isnan(original)
    defect_mask = constant_mask | missing_mask
    defect_mask.flat[defect_indices] = True
    blank_count, saturated_count = _count_blank_and_saturated(image, constant_mask, defect_mask)
    missing_count, dead_count = int(np.count_nonzero(missing_mask)), len(defect_indices) - hot_count
    saturated_count = max(saturated_count, clipped_count)
    counts = DefectCounts(missing_count, hot_count, dead_count, blank_count, saturated_count, spike_count)
    if not average:
        return Tile(region, image, sigma, original, defect_mask, None, counts)

    context.raise_if_cancelled()
    variance_of_mean, probe = convert_to_deviations(frames, original, sigma, weights, variances, region)
    if defect_mask.any():  # defects are copied to the result, so their deviations are irrelevant
        for array in (*frames, variance_of_mean, probe):
            np.copyto(array, 0, where=defect_mask)
    deviations = FrameDeviations(frames, used_weights, variance_of_mean, probe, noise.correlation)
    return Tile(region, image, sigma, original, defect_mask, deviations, counts)


def _fill_holes(image: Volume) -> None:
    """Replace every NaN, in place."""
    if np.isnan(image).any():
        defects.fill_missing(image, _FILL_DEPTH, across_planes=True)
        image[np.isnan(image)] = 0


def _count_clipped_pixels(frame: Volume, saturation_level: float) -> int:
    if saturation_level == np.inf:
        return 0
    return int(np.count_nonzero(frame >= saturation_level - _MIN_SIGMA * (1 + abs(saturation_level))))


def _count_blank_and_saturated(image: Volume, constant_mask: Mask, defect_mask: Mask) -> tuple[int, int]:
    """Count constant pixels as saturated from the 99th percentile of the valid pixels, and else as blank."""
    constant_values = image[constant_mask]
    if not len(constant_values) or defect_mask.all():
        return len(constant_values), 0
    valid_values = image[~defect_mask]
    threshold = np.quantile(valid_values[:: len(valid_values) >> 12 | 1], 0.99)
    saturated_count = int(np.count_nonzero(constant_values >= threshold))
    return len(constant_values) - saturated_count, saturated_count
