"""Matched-filter detection of spots and straight segments, at a constant false-alarm rate."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.geometry import Floats, Region, Volume
from ...numerics.jit import kernel, kernel_helper
from .scales import Scale, Thresholds
from .tails import NoiseTails

type Indices = NDArray[np.int64]

_SEED_SCORE = 2.5  # every feature contains a local extremum with at least this score
_MAX_SEGMENT_SAMPLE = 4.0  # scores are clipped to this, so that one bright spot does not make a segment
# Clutter is the mean squared score on a lattice around a seed. It is 1 in noise that follows the model.
_CLUTTER_RADII = {2: 6, 3: 3}  # in lattice points, by dimension count. A thin volume counts as a plane
_CLUTTER_SPACING = 2.0  # in widths
_MAX_CLUTTER_SAMPLE = 9.0  # so that a feature hardly masks itself
_CLUTTER_TOLERANCE = 1.25  # two standard errors of that mean
_MAX_CLUTTER = 3.0  # in tolerances. The thresholds rise to infinity here, as nothing is isolated any more


class Detections(NamedTuple):
    """K features with N points in total. A spot has one point, and a segment has several.

    Attributes
    ----------
    points : (N, 3) int array
        Pixel coordinates within the tile.
    labels : (N,) int array
        The feature index of each point.
    margins : (K,) array
        The positive excess of each feature's score over its threshold, in standard deviations.
    noise_levels : (K,) array
        The standard deviation of each feature's mean response, in normalized units.
    """

    points: Indices
    labels: Indices
    margins: Floats
    noise_levels: Floats

    @classmethod
    def concatenate(cls, groups: Sequence[Detections]) -> Detections:
        starts = np.cumsum([0, *(len(group.margins) for group in groups[:-1])])
        shifted = [
            group._replace(labels=group.labels + start) for group, start in zip(groups, starts, strict=True)
        ]
        return cls(*map(np.concatenate, zip(*shifted, strict=True)))


class LocalNoise(NamedTuple):
    """The noise of one pixel, throughout a tile.

    Attributes
    ----------
    variance, surround_variance : (Z, Y, X) arrays
        The mean variance under a scale's filter and under its surround, on the grid of its response.
    tails : NoiseTails
    """

    variance: Volume
    surround_variance: Volume
    tails: NoiseTails


def detect_features(
    response: Volume,
    noise: LocalNoise,
    scale: Scale,
    region: Region,
    thresholds: Thresholds,
) -> Detections:
    """Find the spots and segments of either sign in one filter response.

    The score of a feature is its summed response over the standard deviation of that sum. The variance
    includes Bernstein's correction for skewness and the Cornish-Fisher term for kurtosis. It also rises with
    the surrounding clutter, so that dense structure and unmodeled noise do not count as isolated features.

    Parameters
    ----------
    response : (Z, Y, X) array
        The response of `scale`, in normalized units.
    noise : LocalNoise
    scale : Scale
    region : Region
        The tile's position in its volume.
    thresholds : Thresholds
    """
    deviations = scale.sum_deviations
    z, y, x = scale.compute_border_factors(region)
    variance = noise.variance * (z[:, None, None] * y[:, None] * deviations[0, 0] ** 2) * x
    scores = response / np.sqrt(variance)
    widths = np.divide(scale.sigmas, scale.steps)
    # The corrections only lower a score, so without segments a weaker seed cannot become a feature.
    seeds = np.flatnonzero(np.abs(scores) > (_SEED_SCORE if scale.segment_offsets.size else thresholds.spot))
    seeds = seeds[_find_extrema(scores, seeds, (widths > 0).astype(np.int64))]
    centers = np.stack(np.unravel_index(seeds, scores.shape), axis=1)

    ndim = max(2, int(np.count_nonzero(widths)))
    clutter, segments = np.empty(len(seeds), np.float32), np.zeros((len(seeds), 3), np.int64)
    segment_means, sum_deviations = np.zeros(len(seeds), np.float32), deviations / deviations[0, 0]
    strides = np.ceil(_CLUTTER_SPACING * widths).astype(np.int64)
    radius = _CLUTTER_RADII[3 if ndim == 3 and len(scores) > 3 * strides[0] else 2]
    _measure_seeds(
        scores, centers, strides, radius, scale.segment_offsets, sum_deviations,
        clutter, segments, segment_means,
    )  # fmt: skip

    origin = scale.get_grid_origin(region)
    tail_indices = tuple(((centers * scale.steps + origin) // noise.tails.steps).T)
    # The third and fourth cumulants of a Gaussian-weighted mean are (4/3)^(ndim/2) and 2^(ndim/2) times those
    # of an unweighted one with the same variance.
    skews = (4 / 3) ** (ndim / 2) / 3 * noise.tails.dispersion[tail_indices] * np.sqrt(variance.flat[seeds])
    kurtoses = 2 ** (ndim / 2) * noise.tails.kurtosis[tail_indices] * deviations[0, 0] ** 2
    local_variances, surround_variances = noise.variance.flat[seeds], noise.surround_variance.flat[seeds]

    def correct_scores(means: Volume) -> Floats:
        """A bright feature itself raises the local variance, so the tail starts from the surround's."""
        tail_variances = np.minimum(surround_variances, local_variances) + skews * means
        inflation = np.maximum(1, tail_variances / local_variances) * np.sqrt(1 + kurtoses * means**2 / 6)
        return np.asarray(np.abs(means) / np.sqrt(clutter * inflation), float)

    directions, backward, forward = segments.T
    point_counts = backward + forward + 1
    averaging_gains = point_counts / sum_deviations[directions, point_counts - 1]
    spot_margins = correct_scores(scores.flat[seeds]) - thresholds.spot
    segment_margins = averaging_gains * correct_scores(segment_means) - thresholds.segment
    is_spot = spot_margins > 0
    is_segment = segment_margins > np.maximum(0, spot_margins)

    labels = np.repeat(np.arange(np.count_nonzero(is_segment)), point_counts[is_segment])
    positions = (
        np.arange(len(labels)) - (np.cumsum(point_counts[is_segment]) - forward[is_segment] - 1)[labels]
    )
    offsets = (
        scale.segment_offsets[directions[is_segment][labels], np.abs(positions) - 1] if len(labels) else 0
    )
    points = centers[is_segment][labels] + np.sign(positions)[:, None] * offsets
    noise_levels = np.sqrt(local_variances) * deviations[0, 0]
    detections = Detections.concatenate(
        [
            Detections(
                centers[is_spot],
                np.arange(np.count_nonzero(is_spot)),
                spot_margins[is_spot],
                noise_levels[is_spot],
            ),
            Detections(
                points, labels, segment_margins[is_segment], (noise_levels / averaging_gains)[is_segment]
            ),
        ]
    )
    return detections._replace(points=detections.points * scale.steps + origin)


@kernel
def _find_extrema(scores: Volume, flat_indices: Indices, radii: Indices) -> NDArray[np.bool_]:
    """Return which of `flat_indices` are extrema, by their sign, of a neighborhood with these radii."""
    depth, height, width = scores.shape
    is_extremum = np.empty(len(flat_indices), np.bool_)
    for index in range(len(flat_indices)):
        z, y, x = (
            flat_indices[index] // (height * width),
            flat_indices[index] // width % height,
            flat_indices[index] % width,
        )
        peak, is_exceeded = scores[z, y, x], False
        for k in range(max(0, z - radii[0]), min(depth, z + radii[0] + 1)):
            for j in range(max(0, y - radii[1]), min(height, y + radii[1] + 1)):
                for i in range(max(0, x - radii[2]), min(width, x + radii[2] + 1)):
                    is_exceeded |= scores[k, j, i] * peak > peak * peak
        is_extremum[index] = not is_exceeded
    return is_extremum


@kernel_helper
def _measure_clutter(scores: Volume, z: int, y: int, x: int, strides: Indices, radius: int) -> float:
    """Return the factor by which the clutter around a seed raises its variance."""
    total, count = 0.0, 0
    for k in range(z - radius * strides[0], z + radius * strides[0] + 1, max(1, strides[0])):
        for j in range(y - radius * strides[1], y + radius * strides[1] + 1, max(1, strides[1])):
            for i in range(x - radius * strides[2], x + radius * strides[2] + 1, max(1, strides[2])):
                if 0 <= k < scores.shape[0] and 0 <= j < scores.shape[1] and 0 <= i < scores.shape[2]:
                    total += min(scores[k, j, i] * scores[k, j, i], _MAX_CLUTTER_SAMPLE)
                    count += 1
    clutter = max(1.0, total / count / _CLUTTER_TOLERANCE)
    return (_MAX_CLUTTER - 1) / max(_MAX_CLUTTER - clutter, 0.0)


@kernel
def _measure_seeds(
    scores: Volume,
    centers: Indices,
    strides: Indices,
    radius: int,
    offsets: Indices,
    deviations: Volume,
    clutter: Volume,
    segments: Indices,
    means: Volume,
) -> None:
    """For each seed, write its clutter and the segment through it that has the highest standardized sum.

    A row of `segments` holds the direction index and the even numbers of samples before and after the seed.
    `means` gets the segment's mean clipped score.
    """
    depth, height, width = scores.shape
    direction_count, sample_count = offsets.shape[0], offsets.shape[1]
    sums, extents = np.empty((2, sample_count + 1), np.float32), np.empty(2, np.int64)
    for seed in range(len(centers)):
        z, y, x = centers[seed, 0], centers[seed, 1], centers[seed, 2]
        clutter[seed] = _measure_clutter(scores, z, y, x, strides, radius)
        unit = np.sqrt(clutter[seed])
        sign, limit = np.float32(1 if scores[z, y, x] > 0 else -1), np.float32(_MAX_SEGMENT_SAMPLE * unit)
        peak, best_score = sign * scores[z, y, x], np.float32(0)
        if not sample_count or peak <= _SEED_SCORE * unit:
            continue
        for direction in range(direction_count):
            for side in range(2):
                sums[side, 0], extents[side] = min(peak, limit) / 2, 0
                for sample in range(sample_count):
                    k = z + (2 * side - 1) * offsets[direction, sample, 0]
                    j = y + (2 * side - 1) * offsets[direction, sample, 1]
                    i = x + (2 * side - 1) * offsets[direction, sample, 2]
                    if not (0 <= k < depth and 0 <= j < height and 0 <= i < width):
                        break
                    sums[side, sample + 1] = sums[side, sample] + min(sign * scores[k, j, i], limit)
                    extents[side] = sample + 1
            for backward in range(0, extents[0] + 1, 2):
                for forward in range(0 if backward else 2, extents[1] + 1, 2):
                    total = sums[0, backward] + sums[1, forward]
                    if total > best_score * deviations[direction, backward + forward]:
                        best_score = total / deviations[direction, backward + forward]
                        means[seed] = sign * total / (backward + forward + 1)
                        segments[seed, 0], segments[seed, 1], segments[seed, 2] = direction, backward, forward
