"""Detection of hot and dead pixels in the coordinates of the sensor, for frames that drift."""

from collections.abc import Sequence
from dataclasses import replace
from math import sqrt

import numpy as np

from ..arrays.stack import FrameSource
from ..core.execution import ExecutionContext
from ..core.geometry import Floats, Mask, Region
from ..numerics.defect_thresholds import DefectThresholds
from ..numerics.defects import fill_pixels
from ..numerics.impulses import FILL_DEPTH, IMPULSE_HALO

_MIN_DRIFT = 1.5  # px. Over less, a sharp object can stay on one pixel of the sensor
_MAX_FRAME_COUNT = 8  # finds defects of 2 sigma, and bounds the time
_MIN_HEIGHT_FRACTION = 0.337  # of the mean height, allowing for noise. Not round, to avoid ties


def select_displaced_frames(shifts: Floats) -> list[int]:
    """Return indices into the (M, 3) `shifts`, starting with two distant frames, or none without drift."""
    positions = shifts[:, 1:]
    first = int(np.linalg.norm(positions - positions.mean(axis=0), axis=1).argmax())
    distances = np.linalg.norm(positions - positions[first], axis=1)
    if distances.max() < _MIN_DRIFT:
        return []
    evenly_spaced = np.linspace(0, len(shifts) - 1, _MAX_FRAME_COUNT).round().astype(int).tolist()
    return list(dict.fromkeys([first, int(distances.argmax()), *evenly_spaced]))


def find_sensor_defects(
    source: FrameSource,
    frame_indices: Sequence[int],
    thresholds: DefectThresholds,
    region: Region,
    context: ExecutionContext,
) -> Mask:
    """Return the (Z, Y, X) mask of the impulses in the unregistered mean of the frames, in `region`.

    They must be present in both of the first two frames, between which a sharp object would have moved.
    """
    padded = region.expand_by((0, IMPULSE_HALO, IMPULSE_HALO), source.shape)
    distant_frames = [source.read_region(index, padded) for index in frame_indices[:2]]
    mean = distant_frames[0] + distant_frames[1]
    for index in frame_indices[2:]:
        context.raise_if_cancelled()
        mean += source.read_region(index, padded)
    frame_count = len(frame_indices)
    mean /= frame_count
    sigma, tail_scale = thresholds.sigma / sqrt(frame_count), thresholds.tail_scale / frame_count
    flat_indices, values = replace(thresholds, sigma=sigma, tail_scale=tail_scale).remove_impulses(mean)
    heights = values - mean.flat[flat_indices]
    is_fixed = np.ones(len(flat_indices), np.bool_)
    for frame in distant_frames:
        frame_values = frame.flat[flat_indices]
        frame.flat[flat_indices] = np.nan
        fill_pixels(frame, flat_indices, FILL_DEPTH, across_planes=False)
        frame_heights = np.sign(heights) * (frame_values - frame.flat[flat_indices])
        is_fixed &= frame_heights > _MIN_HEIGHT_FRACTION * np.abs(heights)
    defect_mask = np.zeros(mean.shape, np.bool_)
    defect_mask.flat[flat_indices[is_fixed]] = True
    return defect_mask[region.make_relative_to(padded).slices]
