"""The weighted average of frames with missing pixels, and its noise as estimated from their deviations."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..core.geometry import Region, Volume
from ..numerics.jit import kernel

type FrameValues = NDArray[np.float32]  # (M,)


@dataclass(frozen=True)
class Average:
    """Pixelwise statistics over the frames, as (Z, Y, X) arrays."""

    mean: Volume  # NaN where every frame is missing
    variance_factor: Volume  # the variance of `mean`, relative to the noise model
    value_range: Volume  # the maximum minus the minimum

    @classmethod
    def from_frames(cls, frames: Volume, weights: FrameValues, variances: FrameValues) -> Average:
        """Average (M, Z, Y, X) frames, ignoring NaN. `variances` are relative to the noise model."""
        outputs = [np.empty(frames.shape[1:], np.float32) for _ in range(3)]
        _accumulate_average(_merge_planes(frames), weights, variances, *map(_merge_planes, outputs))
        return cls(*outputs)


def convert_to_deviations(
    frames: Volume, mean: Volume, sigma: Volume, weights: FrameValues, variances: FrameValues, region: Region
) -> tuple[Volume, Volume]:
    """Subtract `mean` from the (M, Z, Y, X) frames of `region` in place, and replace NaN by 0.

    Returns
    -------
    variance_of_mean, probe : (Z, Y, X) arrays
        See `FrameDeviations`. Where fewer than two frames are valid, both derive from the modeled `sigma`.
    """
    variance_of_mean, probe = np.empty_like(mean), np.empty_like(mean)
    outputs = map(_merge_planes, (variance_of_mean, probe))
    _accumulate_deviations(_merge_planes(frames), _merge_planes(mean), weights, variances, *outputs)
    if len(flat_indices := np.flatnonzero(np.isnan(variance_of_mean))):
        # Pseudorandom signs from a hash of the coordinates in the volume, independent of the tiling.
        coordinates = np.add(np.unravel_index(flat_indices, mean.shape), np.array(region.start)[:, None])
        z, y, x = coordinates.astype(np.uint64)
        hashes = ((z << 42) + (y << 21) + x) * np.uint64(0x9E3779B97F4A7C15)
        hashes = (hashes ^ hashes >> 32) * np.uint64(0xD6E8FEB86659FD93)
        variance_of_mean.flat[flat_indices] = sigma.flat[flat_indices] ** 2
        probe.flat[flat_indices] = np.where(hashes >> 63, 1, -1) * sigma.flat[flat_indices]
    return variance_of_mean, probe


def _merge_planes(array: Volume) -> Volume:
    """Return a view with Z and Y merged."""
    return array.reshape(*array.shape[:-3], -1, array.shape[-1])


@kernel
def _accumulate_average(
    frames: Volume,
    weights: FrameValues,
    variances: FrameValues,
    mean: Volume,
    variance_factor: Volume,
    value_range: Volume,
) -> None:
    """mean = sum(w x) / sum(w) and variance_factor = sum(w^2 v) / sum(w)^2, over the valid frames."""
    frame_count, height, width = frames.shape
    zero = np.float32(0)
    sums = np.empty((5, width))
    sum_wx, sum_w, sum_wwv, maximum, minimum = sums[0], sums[1], sums[2], sums[3], sums[4]
    for y in range(height):
        for x in range(width):
            sum_wx[x], sum_w[x], sum_wwv[x], maximum[x], minimum[x] = 0, 0, 0, -np.inf, np.inf
        for k in range(frame_count):
            row, w, v = frames[k, y], np.float64(weights[k]), np.float64(variances[k])
            for x in range(width):
                value = row[x]
                is_valid = value == value
                sum_wx[x] += w * (value if is_valid else zero)
                sum_w[x] += w if is_valid else 0.0
                sum_wwv[x] += w * w * v if is_valid else 0.0
            for x in range(width):
                maximum[x] = row[x] if row[x] > maximum[x] else maximum[x]
                minimum[x] = row[x] if row[x] < minimum[x] else minimum[x]
        for x in range(width):
            mean[y, x] = sum_wx[x] / sum_w[x]
            variance_factor[y, x] = sum_wwv[x] / (sum_w[x] * sum_w[x]) if sum_w[x] > 0 else 1.0
            value_range[y, x] = maximum[x] - minimum[x]


@kernel
def _accumulate_deviations(
    frames: Volume,
    mean: Volume,
    weights: FrameValues,
    variances: FrameValues,
    variance_of_mean: Volume,
    probe: Volume,
) -> None:
    """With d the deviations, and the weights w of the valid frames scaled to sum to 1:

    variance_of_mean = sum(w d^2) sum(w^2 v) / (sum(w v) - sum(w^2 v))
    probe = sum(s w d), scaled to the variance sum(w^2 v). The signs s run + - - +, to cancel a trend.
    """
    frame_count, height, width = frames.shape
    zero = np.float32(0)
    sums = np.empty((9, width), np.float32)
    sum_wdd, sum_swd, sum_w, sum_wv, sum_wwv = sums[0], sums[1], sums[2], sums[3], sums[4]
    sum_sw, sum_swwv, sign, next_sign = sums[5], sums[6], sums[7], sums[8]
    for y in range(height):
        mean_row = mean[y]
        for n in range(9):
            for x in range(width):
                sums[n, x] = 0 if n < 7 else 15 - 2 * n  # sign = 1, next_sign = -1
        for k in range(frame_count):
            row, weight, v = frames[k, y], weights[k], variances[k]
            for x in range(width):
                is_valid = row[x] - mean_row[x] == row[x] - mean_row[x]
                d = row[x] - mean_row[x] if is_valid else zero
                w, s = (weight if is_valid else zero), sign[x]
                row[x] = d
                sum_wdd[x] += w * d * d
                sum_swd[x] += s * w * d
                sum_w[x] += w
                sum_wv[x] += w * v
                sum_wwv[x] += w * w * v
                sum_sw[x] += s * w
                sum_swwv[x] += s * w * w * v
                sign[x] = next_sign[x] if is_valid else s
                next_sign[x] = -s if is_valid else next_sign[x]
        for x in range(width):
            mean_sign, denominator = sum_sw[x] / sum_w[x], sum_wv[x] * sum_w[x] - sum_wwv[x]
            probe_variance = sum_wwv[x] + mean_sign * (mean_sign * sum_wwv[x] - sum_swwv[x] - sum_swwv[x])
            variance_of_mean[y, x] = (
                sum_wdd[x] * sum_wwv[x] / (sum_w[x] * denominator) if abs(mean_sign) < 0.9999 else np.nan
            )
            probe[y, x] = sum_swd[x] / sum_w[x] * np.sqrt(sum_wwv[x] / probe_variance)
