"""Comparison of each frame with a reference frame, and detection of frames of another scene."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..core.errors import Hint, InputError
from ..core.execution import ExecutionContext
from ..core.modes import Mode
from ..registration.frame_pyramid import PyramidCache
from ..registration.shift_model import ShiftEstimate
from ..registration.translation import TranslationEstimator
from .intensity import estimate_gain_and_offset
from .similarity import SimilarityMetrics, has_progressive_change
from .weights import estimate_variance_ratio

_INTENSITY_LEVEL_VOXELS = 2**10
_MIN_INLIER_FRACTION = 2 / 3  # of the frames


@dataclass(frozen=True)
class FrameComparison:
    """The fit of registered frame = gain * reference + offset. The defaults describe the reference."""

    shift_estimate: ShiftEstimate | None = None
    gain: float = 1.0
    offset: float = 0.0
    variance_ratio: float = 1.0
    similarity: SimilarityMetrics = field(default_factory=SimilarityMetrics)


def compare_frames(
    pyramids: PyramidCache,
    reference_index: int,
    frame_indices: Sequence[int],
    align: bool,
    context: ExecutionContext,
) -> dict[int, FrameComparison]:
    """Compare each frame with the reference, after registration if `align` is set."""
    reference = pyramids[reference_index]
    estimator = TranslationEstimator(reference)
    level_index = reference.find_coarsest_level(_INTENSITY_LEVEL_VOXELS)

    def compare_frame(index: int) -> FrameComparison:
        frame = pyramids[index]
        if align:
            estimate, pair = estimator.estimate_shift(frame, context)
        else:
            estimate, pair = None, estimator.create_pair(frame, np.zeros(3))
        variances = frame.compute_level_variance(level_index), reference.compute_level_variance(level_index)
        levels = pair.moving[level_index], pair.reference[level_index]
        gain, offset = estimate_gain_and_offset(*levels, variances)
        variance_ratio = estimate_variance_ratio(pair.get_moments(0), gain, frame, reference)
        if gain == 1 and offset * (variance_ratio - 1) > 0:
            variance_ratio = 1.0  # dimmer and less noisy: bleaching of a scene too faint to estimate the gain
        similarity = SimilarityMetrics.from_pair(pair, frame, reference, gain)
        return FrameComparison(estimate, gain, offset, variance_ratio, similarity)

    moving_indices = [index for index in frame_indices if index != reference_index]
    comparisons = zip(moving_indices, context.map(compare_frame, moving_indices), strict=True)
    return {reference_index: FrameComparison(), **dict(comparisons)}


def find_outlier_frames(
    pyramids: PyramidCache, comparisons: Mapping[int, FrameComparison], context: ExecutionContext
) -> list[int]:
    """Return the sorted indices of the frames of another scene, given the comparisons with the first frame.

    Raises
    ------
    InputError
        If they are more than a third of the frames, or if the scene changes progressively.
    """
    frame_indices, frame_count = list(comparisons), len(comparisons)
    reference_index = frame_indices[0]
    if frame_count > 2 and all(comparisons[index].similarity.is_other_scene for index in frame_indices[1:]):
        reference_index = frame_indices[frame_count // 2]  # the first frame may be the outlier
        comparisons = compare_frames(pyramids, reference_index, frame_indices, True, context)
    outlier_indices = [index for index in frame_indices if comparisons[index].similarity.is_other_scene]
    inliers = {i: c for i, c in comparisons.items() if i != reference_index and i not in outlier_indices}
    if frame_count - len(outlier_indices) < _MIN_INLIER_FRACTION * frame_count:
        cause = f"{len(outlier_indices)} of {frame_count} do not match reference frame {reference_index}"
    elif inliers and has_progressive_change(
        reference_index,
        {index: comparison.similarity for index, comparison in inliers.items()},
        {index: comparison.variance_ratio for index, comparison in inliers.items()},
    ):
        cause = f"the difference from reference frame {reference_index} increases with the frame index"
    else:
        return outlier_indices
    raise InputError(
        f"The frames are not repeats of one scene: {cause}.",
        Hint("For a z-stack", Mode.IMAGE, {"axes": "ZYX"}),
        Hint("For a time series or separate images", Mode.IMAGE),
        Hint("To skip registration and this check", options={"align": False}),
    )
