"""Detection of blank and duplicate frames."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from ..arrays.stack import FrameSource
from ..core.errors import Hint, InputError
from ..core.geometry import Floats, Region
from ..core.modes import Mode
from ..registration.frame_pyramid import FramePyramid, drop_nan

_MIN_NONZERO_COUNT = 20  # a frame with fewer photons can be empty, or equal to another, by chance
_MAX_BLANK_VARIANCE_FRACTION = 0.02  # of the scene's variance in the other frames: 1/7 of its contrast
_MIN_SCENE_OVER_NOISE = 4.0  # a ratio of variances
_COARSE_LEVEL_VOXELS = 256


@dataclass(frozen=True)
class FrameStatistics:
    """Statistics of one frame, in normalized units. The (2,) arrays describe level 0 and a coarse level."""

    content_hash: int
    nonzero_count: int  # pixels above the minimum
    median: float
    variance: Floats
    robust_variance: Floats  # from the 5th and 95th percentiles
    noise_variance: Floats

    @classmethod
    def from_pyramid(cls, frame: FramePyramid) -> FrameStatistics:
        level_indices = 0, frame.find_coarsest_level(_COARSE_LEVEL_VOXELS)
        variance, robust_variance, medians = np.zeros((3, 2))
        for n, level in enumerate(frame.levels[index] for index in level_indices):
            values = np.sort(drop_nan(level.ravel()[:: level.size >> 12 | 1]))
            if len(values):
                medians[n] = values[len(values) // 2]
                centered, rank = values - medians[n], len(values) // 20
                variance[n] = centered @ centered / len(values) - (centered.sum() / len(values)) ** 2
                robust_variance[n] = ((centered[-1 - rank] - centered[rank]) / 3.3) ** 2
        # The finest detail misses correlated noise, so the coarse level's noise is extrapolated from level 0.
        gains = [frame.layout.compute_noise_gain(index, len(frame.volume)) for index in level_indices]
        noise_variance = np.array([frame.compute_level_variance(0), variance[0] * gains[1] / gains[0]])
        nonzero_count = int(np.count_nonzero(frame.volume > np.fmin.reduce(frame.volume, axis=None)))
        content_hash = hash(frame.levels[-1].tobytes())
        return cls(content_hash, nonzero_count, float(medians[0]), variance, robust_variance, noise_variance)


def find_excluded_frames(
    source: FrameSource, windows: Sequence[Region], statistics: Mapping[int, FrameStatistics]
) -> dict[int, str]:
    """Return the reason for dropping each blank or duplicate frame, by index. At least one frame remains.

    Raises
    ------
    InputError
        If the frames are all identical, in the other volumes of the stack too.
    """
    if max(frame.nonzero_count for frame in statistics.values()) < _MIN_NONZERO_COUNT:
        return {}
    blank_indices = _find_blank_frames(source, windows, statistics)
    dropped = dict.fromkeys(blank_indices, "it is blank")
    indices_by_hash: dict[int, int] = {}
    for index, frame in statistics.items():
        if index not in dropped and frame.nonzero_count >= _MIN_NONZERO_COUNT:
            first_index = indices_by_hash.setdefault(frame.content_hash, index)
            if first_index != index and _are_identical(source, windows, first_index, index):
                dropped[index] = f"it is a copy of frame {first_index}"
    all_duplicates = len(dropped) == len(statistics) - 1 and not blank_indices
    if all_duplicates and not _differ_in_other_volumes(source, windows, *list(statistics)[:2]):
        raise InputError(
            f"All {len(statistics)} frames are identical, but repeats must be separate acquisitions. "
            "Check whether the same layer or file was selected twice.",
            Hint("For a single image", Mode.IMAGE),
        )
    return dropped


def _find_blank_frames(
    source: FrameSource, windows: Sequence[Region], statistics: Mapping[int, FrameStatistics]
) -> list[int]:
    """Return the indices of frames that are constant, or contain only noise while the others have a scene."""
    empty_indices = (index for index, frame in statistics.items() if not frame.nonzero_count)
    constant_indices = [index for index in empty_indices if _is_constant(source, windows, index)]
    indices = sorted(statistics.keys() - constant_indices)
    frames = [statistics[index] for index in indices]
    # With two frames, a cosmic ray in one must not make the other appear blank.
    variance = np.array([frame.variance if len(frames) > 2 else frame.robust_variance for frame in frames])
    noise_variance = np.array([frame.noise_variance for frame in frames])
    has_scene, excess = variance > _MIN_SCENE_OVER_NOISE * noise_variance, variance - noise_variance
    scene_variance = np.sort(np.where(has_scene, excess, 0), axis=0)[len(frames) // 2]
    is_faint = ~has_scene & (excess < _MAX_BLANK_VARIANCE_FRACTION * scene_variance)
    is_faint &= np.count_nonzero(has_scene, axis=0) * 2 >= len(frames)
    # Fine texture resembles correlated noise, so on the coarse level the median must differ too.
    medians = np.array([frame.median for frame in frames])
    is_faint[:, 1] &= (medians - medians[has_scene[:, 1].argmax()]) ** 2 > variance[:, 0]
    is_faint[:, 1] &= variance[:, 0] < 5 * _MAX_BLANK_VARIANCE_FRACTION * variance[:, 0].max()
    # A few dim spots never set `has_scene`. A frame without them is blank if its median differs.
    typical_index = np.argsort(excess[:, 0])[len(frames) // 2]
    is_dark = excess[:, 0] < 5 * _MAX_BLANK_VARIANCE_FRACTION * excess[typical_index, 0]
    is_dark &= excess[typical_index, 0] > noise_variance[typical_index, 0] / 2
    is_dark &= (medians - medians[typical_index]) ** 2 > variance[typical_index, 0]
    return constant_indices + list(compress(indices, (is_faint.any(axis=1) | is_dark) & ~has_scene[:, 1]))


def _is_constant(source: FrameSource, windows: Sequence[Region], frame_index: int) -> bool:
    samples = (drop_nan(source.read_region(frame_index, window)) for window in windows)
    return all((values == values[:1]).all() for values in samples)


def _are_identical(source: FrameSource, windows: Sequence[Region], first: int, second: int) -> bool:
    return all(
        np.array_equal(source.read_region(first, window), source.read_region(second, window), equal_nan=True)
        for window in windows
    )


def _differ_in_other_volumes(source: FrameSource, windows: Sequence[Region], first: int, second: int) -> bool:
    """Compare two frames in other channels, planes and time points, since this volume may be a fixed mask."""
    for axis, length in enumerate(source.stack.outer_shape):
        for index in {*range(0, length, max(1, length // 8)), length - 1} - {source.volume_index[axis]}:
            volume_index = (*source.volume_index[:axis], index, *source.volume_index[axis + 1 :])
            if not _are_identical(replace(source, volume_index=volume_index), windows, first, second):
                return True
    return False
