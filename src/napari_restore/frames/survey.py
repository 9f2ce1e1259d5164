"""The motion, intensity and noise of each frame of one volume, relative to the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ..arrays.stack import FrameSource
from ..core.execution import ExecutionContext
from ..core.geometry import Floats, Mask, Region, Volume, to_zyx
from ..numerics.defect_thresholds import DefectThresholds
from ..numerics.defects import fill_pixels
from ..numerics.impulses import FILL_DEPTH
from ..registration.frame_pyramid import PyramidCache
from ..registration.shift_model import ShiftEstimate, select_shift_model
from ..registration.transform import Transform, Translation
from ..registration.window import list_windows, select_window
from ..settings import Settings
from .comparison import FrameComparison, compare_frames, find_outlier_frames
from .screening import FrameStatistics, find_excluded_frames
from .sensor_defects import find_sensor_defects, select_displaced_frames

_SINGLE_FRAME_WINDOW_VOXELS = 2**14


@dataclass(frozen=True)
class Survey:
    """Measurements of the M frames of one volume. For a single image, M is 1.

    Attributes
    ----------
    transforms : tuple of M Transform
    gains, offsets : (M,) arrays
        frame = gain * (the mean of the frames) + offset, in normalized units.
    variances : (M,) array
        The noise variance of each matched frame, relative to the noise model.
    weights : (M,) array
        The weights in the average. They sum to 1, and are 0 for dropped frames.
    dropped : dict
        The reason for each dropped frame, by frame index.
    thresholds : DefectThresholds
        Those of the first used frame, after matching.
    shares_structure : bool
        False if no frame correlates with the first.
    shift_estimates : dict
        The shifts before model selection, by frame index.
    reference_channel : int, optional
        The channel to which this one was registered.
    """

    transforms: tuple[Transform, ...]
    gains: Floats
    offsets: Floats
    variances: Floats
    weights: Floats
    dropped: dict[int, str]
    thresholds: DefectThresholds
    shares_structure: bool = True
    shift_estimates: dict[int, ShiftEstimate] = field(default_factory=dict, repr=False)
    reference_channel: int | None = None

    @property
    def shifts(self) -> Floats:
        """The (M, 3) displacement of the scene in each frame relative to the result, in pixels."""
        return np.array([transform.shift for transform in self.transforms], float)

    @property
    def used_indices(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.weights)


def survey_frames(source: FrameSource, settings: Settings, context: ExecutionContext) -> Survey:
    """Screen, register and weight the frames, from a bounded window of the volume.

    Raises
    ------
    InputError
        If the frames are identical or, with `settings.align`, are not repeats of one scene.
    """
    if source.frame_count == 1:
        windows = list_windows(source.shape, _SINGLE_FRAME_WINDOW_VOXELS, (1, 2, 2))
        thresholds = DefectThresholds.estimate([source.read_region(0, window) for window in windows])
        transforms = (Translation(source.shape),)
        return Survey(transforms, np.ones(1), np.zeros(1), np.ones(1), np.ones(1), {}, thresholds)

    dropped = {index: "its weight is 0" for index, weight in enumerate(settings.weights or ()) if not weight}
    indices = [index for index in range(source.frame_count) if index not in dropped]
    windows = list_windows(source.shape)
    window = select_window(source, windows, indices, context.create_subtask(0.1))
    pyramids = PyramidCache(source, window, indices)

    statistics = context.create_subtask(0.3).map(lambda i: FrameStatistics.from_pyramid(pyramids[i]), indices)
    dropped |= find_excluded_frames(source, windows, dict(zip(indices, statistics, strict=True)))
    indices = [index for index in indices if index not in dropped]
    comparisons = compare_frames(pyramids, indices[0], indices, settings.align, context.create_subtask(0.5))
    if settings.align and (outlier_indices := find_outlier_frames(pyramids, comparisons, context)):
        dropped |= dict.fromkeys(outlier_indices, "it shows another scene")
        indices = [index for index in indices if index not in dropped]
        if comparisons[indices[0]].similarity.is_other_scene:
            comparisons = compare_frames(pyramids, indices[0], indices, settings.align, context)
    comparisons = {index: comparisons[index] for index in indices}
    return _build_survey(source, comparisons, dropped, pyramids[indices[0]].thresholds, settings.weights)


def _build_survey(
    source: FrameSource,
    comparisons: Mapping[int, FrameComparison],
    dropped: dict[int, str],
    thresholds: DefectThresholds,
    user_weights: Sequence[float] | None,
) -> Survey:
    """Convert the used frames' comparisons with the first frame to values relative to their mean."""
    indices, frame_count = list(comparisons), source.frame_count
    gain, offset, variance = np.array([(c.gain, c.offset, c.variance_ratio) for c in comparisons.values()]).T
    shifts, gains, variances = np.zeros((frame_count, 3)), np.ones(frame_count), np.ones(frame_count)
    offsets, weights = np.zeros(frame_count), np.zeros(frame_count)
    shifts[indices] = select_shift_model([comparison.shift_estimate for comparison in comparisons.values()])
    gains[indices] = gain / gain.mean()
    offsets[indices] = offset - gains[indices] * offset.mean()
    variances[indices] = variance * np.mean(1 / variance)
    weights[indices] = np.take(user_weights, indices) / max(user_weights) if user_weights else 1 / variance
    is_uncorrelated = [comparisons[index].similarity.is_uncorrelated for index in indices[1:]]
    return Survey(
        tuple(Translation(source.shape, to_zyx(shift)) for shift in shifts.tolist()),
        gains,
        offsets,
        variances,
        weights / weights.sum(),
        dropped,
        thresholds.rescale(float(gain.mean()), float(offset.mean())),
        shares_structure=len(indices) == 1 or not all(is_uncorrelated),
        shift_estimates={index: c.shift_estimate for index, c in comparisons.items() if c.shift_estimate},
    )


def read_matched_frames(
    source: FrameSource, survey: Survey, region: Region, context: ExecutionContext
) -> Volume:
    """Read the used frames, resample them in `region`, and match their intensity to the mean.

    Returns
    -------
    (len(survey.used_indices), Z, Y, X) array
        In normalized units, with NaN where a frame is missing or out of view, and at the hot and dead
        pixels of frames that drift. A sole frame is not resampled.
    """
    used_indices = survey.used_indices.tolist()
    if len(used_indices) == 1:
        return source.read_region(used_indices[0], region)[None]
    frames = np.empty((len(used_indices), *region.shape), np.float32)
    source_regions = [survey.transforms[index].get_source_region(region) for index in used_indices]
    sensor_defects = _locate_sensor_defects(source, survey, source_regions, context)
    displaced_defects = np.zeros(frames.shape if sensor_defects else 0, np.bool_)

    def read_frame(output_index: int) -> None:
        index, output = used_indices[output_index], frames[output_index]
        transform, source_region = survey.transforms[index], source_regions[output_index]
        if not source_region.size:
            output.fill(np.nan)
            return
        volume = source.read_region(index, source_region)
        if sensor_defects:
            bounds, mask = sensor_defects
            defect_mask = mask[source_region.make_relative_to(bounds).slices] & ~np.isnan(volume)
            markers = np.where(defect_mask, np.float32(np.nan), np.float32(0))
            displaced_defects[output_index] = np.isnan(transform.resample(markers, region))
            volume[defect_mask] = np.nan
            fill_pixels(volume, np.flatnonzero(defect_mask), FILL_DEPTH, across_planes=False)
        gain, offset = float(survey.gains[index]), float(survey.offsets[index])
        sigma_ratio = float(np.sqrt(survey.variances[index] / survey.variances[used_indices[0]]))
        thresholds = survey.thresholds.rescale(gain * sigma_ratio, offset)
        np.subtract(transform.resample(volume, region, thresholds), offset, out=output)
        if gain != 1:
            output /= gain

    context.map(read_frame, range(len(used_indices)))
    if sensor_defects:  # the interpolated values remain only where no frame has a valid pixel
        frames[displaced_defects & ~(displaced_defects | np.isnan(frames)).all(axis=0)] = np.nan
    return frames


def _locate_sensor_defects(
    source: FrameSource, survey: Survey, source_regions: Sequence[Region], context: ExecutionContext
) -> tuple[Region, Mask] | None:
    """Return the bounds of `source_regions` and their defect mask, if the frames have defects and drift."""
    corners = [corner for region in source_regions if region.size for corner in (region.start, region.stop)]
    if not (survey.thresholds.defect_fraction and corners):
        return None
    if not (selection := select_displaced_frames(survey.shifts[survey.used_indices])):
        return None
    bounds = Region(to_zyx(np.min(corners, axis=0).tolist()), to_zyx(np.max(corners, axis=0).tolist()))
    frame_indices = survey.used_indices[selection].tolist()
    return bounds, find_sensor_defects(source, frame_indices, survey.thresholds, bounds, context)
