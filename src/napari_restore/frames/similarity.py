"""Tests of whether frames are repeats of one scene.

The size of the difference is no criterion, because dim repeats are almost uncorrelated. The difference must
be smoother than noise, or increase with the distance between the frames.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..core.geometry import Volume
from ..numerics import pyramid
from ..registration.frame_pyramid import FramePyramid, drop_nan
from ..registration.moments import VALUE
from ..registration.translation import AlignedPair

# Correlation distances, 1 - correlation. The second applies on a coarse level.
_SAME_SCENE_DISTANCE, _OTHER_SCENE_DISTANCE, _UNCORRELATED_DISTANCE = 0.04, 0.3, 0.85
# Smoothness is the fraction of the difference's variance that remains at half the resolution: 0.25 for white
# noise, 0.56 for noise blurred with a sigma of 2 px, and about 0.8 for photographs and micrographs.
_MIN_SCENE_SMOOTHNESS, _MAX_NOISE_SMOOTHNESS = 0.62, 0.45
_MIN_SIGNAL_OVER_NOISE = 3.0
_MIN_SPARSE_KURTOSIS = 10.0  # speckle has 9
_MIN_Z_SCORE = 4.5
_MIN_SPARSE_RANK_CORRELATION = 0.15  # above the chance overlap of a few large objects
_CORRELATION_AREA = 5.0  # pixels per independent noise sample on a pyramid level
_MIN_RESIDUAL_RATIO = 1.7
# The residual ratio times the increase of the distance. Confocal repeats with focus drift reach 0.05.
_MIN_PROGRESSIVE_CHANGE = 0.15
_MIN_PIXEL_COUNT, _MIN_BLOCK_COUNT, _MIN_LEVEL_VOXELS = 200, 9, 2**10


@dataclass(frozen=True)
class SimilarityMetrics:
    """The similarity of a registered frame to the reference."""

    correlation_distance: float = 0.0  # 1 - correlation, at a scale of about 10 px
    residual_variance: float = 0.0  # of the difference; 5/6 of the blocks exceed it
    block_count: int = 1
    has_smooth_residual: bool = False
    is_other_scene: bool = False

    @property
    def is_uncorrelated(self) -> bool:
        return self.correlation_distance > _UNCORRELATED_DISTANCE

    @classmethod
    def from_pair(
        cls, pair: AlignedPair, moving: FramePyramid, reference: FramePyramid, gain: float
    ) -> SimilarityMetrics:
        """Compare `moving / gain` with `reference`, at the alignment of `pair`."""
        level_index = min(1, moving.find_coarsest_level(_MIN_LEVEL_VOXELS))
        moments = pair.get_moments(level_index)
        if moments.block_count < _MIN_BLOCK_COUNT:
            return cls()
        moving_variance, reference_variance, covariance = moments.covariances[:, VALUE, VALUE]
        distance = float(1 - covariance.sum() / np.sqrt(moving_variance * reference_variance).sum())
        residual_variance = float(np.sort(moments.compute_residual_variances(gain))[moments.block_count // 6])
        metrics = distance, residual_variance, moments.block_count
        fine_noise, level_noise = (
            moving.compute_level_variance(index) / gain**2 + reference.compute_level_variance(index)
            for index in (0, level_index)
        )
        is_noise = residual_variance < 1.5 * level_noise and distance < _UNCORRELATED_DISTANCE
        if distance < _SAME_SCENE_DISTANCE or is_noise:
            return cls(*metrics)
        difference = pair.moving[0] / np.float32(gain) - pair.reference[0]
        downsampled = drop_nan(pyramid.reduce_level(difference, (1, 2, 2)))
        if len(downsampled) < _MIN_PIXEL_COUNT:
            return cls(*metrics)
        fine_excess = _estimate_robust_variance(drop_nan(difference)) - fine_noise
        coarse_excess = _estimate_robust_variance(downsampled) - fine_noise / 4
        is_significant = coarse_excess > _MIN_SIGNAL_OVER_NOISE * fine_noise / 4
        smoothness = coarse_excess / max(fine_excess, coarse_excess) if is_significant else 0.0
        coarse_index = moving.find_coarsest_level(_MIN_PIXEL_COUNT)
        coarse_levels = pair.moving[coarse_index], pair.reference[coarse_index]
        is_other_scene = (
            smoothness > _MIN_SCENE_SMOOTHNESS + 4.5 / np.sqrt(len(downsampled))
            and 1 - _correlate(*coarse_levels) > _OTHER_SCENE_DISTANCE
        )
        is_suspect = is_other_scene or distance > _UNCORRELATED_DISTANCE
        is_sparse = is_suspect and all(map(_has_sparse_spots, (moving, reference)))
        if is_other_scene or is_sparse:  # unless the difference is due to blinking spots
            min_correlation = _MIN_SPARSE_RANK_CORRELATION if is_sparse else 1 - _OTHER_SCENE_DISTANCE
            levels = pair.moving[level_index], pair.reference[level_index]
            is_other_scene = not _share_background(*levels, min_correlation)
        return cls(*metrics, smoothness > _MAX_NOISE_SMOOTHNESS, bool(is_other_scene))


def has_progressive_change(
    reference_index: int, metrics: Mapping[int, SimilarityMetrics], variance_ratios: Mapping[int, float]
) -> bool:
    """Return whether distant frames differ from the reference much more than the nearest, as in a z-stack.

    Both mappings are by frame index. `variance_ratios` are noise variances relative to the reference's.
    """
    nearest_index, *other_indices = sorted(metrics, key=lambda index: abs(index - reference_index))
    nearest, distant_indices = metrics[nearest_index], other_indices[len(other_indices) * 2 // 3 :]

    def has_changed(index: int) -> bool:
        noise_ratio = (1 + variance_ratios[index]) / (1 + variance_ratios[nearest_index])
        frame, expected_variance = metrics[index], nearest.residual_variance * max(1, noise_ratio)
        residual_ratio = frame.residual_variance / expected_variance if expected_variance > 0 else 0
        distance_increase = frame.correlation_distance - nearest.correlation_distance
        return (
            frame.has_smooth_residual
            and residual_ratio > _MIN_RESIDUAL_RATIO + 5 / frame.block_count**0.5
            and residual_ratio * distance_increase > _MIN_PROGRESSIVE_CHANGE
        )

    changed_count = sum(map(has_changed, distant_indices))
    return nearest.correlation_distance < 0.5 and 2 * changed_count > len(distant_indices)


def _estimate_robust_variance(values: Volume) -> float:
    """Estimate the variance from the 1/8 and 7/8 quantiles, which ignore a moving object."""
    ordered = np.sort(values[:: len(values) >> 13 | 1])
    return float((ordered[len(ordered) * 7 // 8] - ordered[len(ordered) // 8]) / 2.3) ** 2


def _correlate(first: Volume, second: Volume) -> float:
    """Return the Pearson correlation, ignoring NaN."""
    valid_mask = ~np.isnan(first + second)
    if not valid_mask.any():
        return 1.0
    a, b = (values[valid_mask] - values[valid_mask].mean(dtype=float) for values in (first, second))
    return float(a @ b / np.sqrt((a @ a) * (b @ b) + 1e-60))


def _share_background(first: Volume, second: Volume, min_correlation: float) -> bool:
    """Test two pyramid levels for a positive rank correlation, which bright blinking spots barely lower."""
    valid_mask = ~np.isnan(first + second)
    ranks = []
    for level in (first, second):
        _, inverse, counts = np.unique(level[valid_mask], return_inverse=True, return_counts=True)
        ranks.append((counts.cumsum() - counts / 2).astype(np.float32)[inverse])
    standard_error = (_CORRELATION_AREA / max(1, len(ranks[0]))) ** 0.5
    return bool(_correlate(*ranks) > max(min_correlation, _MIN_Z_SCORE * standard_error))


def _has_sparse_spots(frame: FramePyramid) -> bool:
    """Return whether the frame consists of sparse, bright objects on white noise."""
    values = drop_nan(frame.levels[0]).astype(float)
    squares = (values - values.mean()) ** 2
    variance = squares.mean()
    # Unlike `frame.white_variance`, this is not clipped, so it includes small patches of bright speckle.
    detail = np.abs(drop_nan(frame.finest_detail))
    noise_gain = frame.layout.compute_noise_gain(0, len(frame.volume))
    if variance <= 2 * _MIN_SIGNAL_OVER_NOISE * (float(detail @ detail) / max(1, len(detail)) * noise_gain):
        return False
    if (squares**2).mean() <= _MIN_SPARSE_KURTOSIS * variance**2:
        return False
    # The background must be white noise. Speckle has more variance there, and intensified photons have less.
    lower_quantile, median = np.quantile(values, (0.16, 0.5))
    return bool(
        (median - lower_quantile) ** 2 < _MIN_SIGNAL_OVER_NOISE * frame.compute_level_variance(0)
        and np.median(detail) > 0.3 * np.sqrt(frame.white_variance)
    )
