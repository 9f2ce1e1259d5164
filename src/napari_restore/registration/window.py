"""Selection of the window: the bounded region of a volume in which frames are compared."""

from collections.abc import Sequence
from functools import partial
from math import ceil, prod

import numpy as np

from ..arrays.stack import FrameSource
from ..core.execution import ExecutionContext
from ..core.geometry import Region, Shape, combine_spans, compute_block_shape
from .frame_pyramid import FramePyramid, drop_nan

_PLANE_WINDOW_VOXELS, _VOLUME_WINDOW_VOXELS, _WINDOW_DEPTH = 2**18, 2**20, 32


def list_windows(shape: Shape, voxel_count: int | None = None, max_counts: Shape = (2, 4, 4)) -> list[Region]:
    """Return evenly spaced regions of about `voxel_count` voxels, up to `max_counts` along Z, Y and X."""
    voxel_count = voxel_count or (_VOLUME_WINDOW_VOXELS if shape[0] > 1 else _PLANE_WINDOW_VOXELS)
    if prod(shape) <= 1.5 * voxel_count:
        return [Region.from_shape(shape)]
    max_depth = max(_WINDOW_DEPTH, voxel_count // (shape[1] * shape[2]))
    spans = []
    window_shape = compute_block_shape(voxel_count, shape, max_depth)
    for length, side, max_count in zip(shape, window_shape, max_counts, strict=True):
        window_count = min(max_count, ceil(length / side))
        centers = (length * (2 * index + 1) // (2 * window_count) for index in range(window_count))
        starts = (min(max(0, center - side // 2), length - side) for center in centers)
        spans.append([(start, start + side) for start in starts])
    return combine_spans(spans)


def select_window(
    source: FrameSource, windows: Sequence[Region], frame_indices: Sequence[int], context: ExecutionContext
) -> Region:
    """Return the window with the highest ratio of gradient energy to noise variance."""
    if len(windows) == 1:
        return windows[0]

    def compute_score(frame_index: int, window: Region) -> float:
        frame = FramePyramid.read(source, frame_index, window)
        level = frame.levels[frame.find_coarsest_level(2**14)]
        gradients = [drop_nan(np.diff(level, axis=axis)) for axis in (1, 2)]
        # Noise-free regions, such as burned-in text, are equal in all frames.
        noisy_fraction = np.count_nonzero(np.abs(frame.finest_detail) > 0) / max(1, frame.finest_detail.size)
        energy = sum(float(gradient @ gradient) for gradient in gradients)
        return noisy_fraction * energy / frame.white_variance if frame.white_variance else 0.0

    scores = np.zeros(len(windows))
    sampled_indices = frame_indices[0], frame_indices[len(frame_indices) // 2], frame_indices[-1]
    for frame_index in dict.fromkeys(sampled_indices):  # any one may be blank
        scores += context.create_subtask(0.5).map(partial(compute_score, frame_index), windows)
        if max(scores) > 2 * np.median(scores):
            break
    return windows[int(np.argmax(scores))]
