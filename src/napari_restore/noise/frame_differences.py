"""Noise estimation from the differences between repeats, where the scene is static."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from ..core.execution import ExecutionContext
from ..core.geometry import Floats, Shape, Volume
from ..numerics.jit import kernel
from .autocorrelation import estimate_autocorrelation
from .blocks import BlockGrid, SampleRegion, compute_quantiles, compute_soft_weights, downweight_outliers
from .model import ChannelNoise
from .variance_curve import BinnedVariances, LevelBins, fit_variance_curve
from .variance_map import fit_variance_map, refine_variance_map

_BLOCK_SIDE = 4  # a block mean is about as smooth as the level at which callers evaluate the curve
_MAX_VALUE_COUNT = 2**20  # more values cost time without improving the precision usefully
_MAX_FRAME_COUNT = 64
_MAX_VARIANCE_RATIO = 2.5  # relative to the frame with the second lowest variance
_MIN_SHIFT_ERROR = 0.02  # of registration, in pixels
_HOT_SIGMAS, _HOT_RANGES = 8, 3
_STATISTIC_COUNT = 10  # rows that `_accumulate_statistics` fills


def estimate_from_repeats(
    samples: Sequence[SampleRegion], shape: Shape, context: ExecutionContext
) -> ChannelNoise:
    """Fit the noise model to the inter-frame variance in 4x4 blocks of a (Z, Y, X) volume."""
    voxel_count = sum(sample.region.size for sample in samples)
    frame_count = int(np.clip(_MAX_VALUE_COUNT // voxel_count, 2, _MAX_FRAME_COUNT))
    paired_count = int(np.clip(_MAX_VALUE_COUNT // 2 // voxel_count, 2, _MAX_FRAME_COUNT))
    samples = [_select_central_frames(sample, frame_count) for sample in samples]
    blocks = BlockGrid(samples, shape, _BLOCK_SIDE, _BLOCK_SIDE)
    statistics = np.concatenate(
        context.create_subtask(0.4).map(lambda sample: _compute_statistics(sample, blocks), samples), axis=1
    )
    level, energy, step_energy, dof, peak, peak_level, max_step, prominence = statistics[:8]
    is_blank = (dof > 0) & ((max_step == 0) | (energy <= 1e-10 * energy.mean()))
    weights = blocks.compute_nonblank_weights(is_blank)
    weights *= dof / max(1, dof.max())
    if not weights.any():
        return ChannelNoise.from_sigma(0)
    energy = np.maximum(energy, 1e-10 * energy.mean())

    # A real spot also has a high variance, but its deviations are small relative to its amplitude.
    amplitude = np.abs(peak_level - blocks.average_neighbors(level, weights))
    spot_weight = np.clip(amplitude / np.sqrt(peak + 1e-30) - 1.5, 0, 1)
    remainder = np.maximum(energy - peak / np.maximum(dof, 1), 0)
    weights *= np.maximum(downweight_outliers(blocks, peak, remainder, weights), spot_weight)
    # A hot pixel would assign its block to the wrong level bin.
    sigma = np.sqrt(np.maximum(energy, np.average(energy, weights=weights)))
    weights *= compute_soft_weights(2 * prominence / (_HOT_SIGMAS * sigma) - 1)
    # Motion makes the differences spatially smoother than noise.
    smoothness = np.log(energy / (step_energy + 1e-3 * energy))
    stillness = _reject_high_scores(smoothness, blocks, weights, 0.3)
    weights *= stillness

    bins = LevelBins(level, weights, weights.sum() * dof.max() / 16)
    # A zone of the map may contain nothing but motion, so its blocks need a far lower weight there.
    position, factor = fit_variance_map(blocks, bins, energy, weights * stillness**2)
    energy = energy / factor
    # Motion also raises their variance above that of the level bin. Burnt-in annotations lower it.
    excess = np.log(energy / bins.compute_geometric_means(energy, weights))
    weights *= _reject_high_scores(excess, blocks, weights, 0.7) * _reject_high_scores(
        -excess, blocks, weights, 1.5
    )

    variance = bins.mean(energy, weights)
    residuals = (energy / (variance[bins.index] + 1e-9 * energy) - 1) ** 2
    dispersion = np.maximum(
        bins.mean(residuals, weights), max(np.average(residuals, weights=weights), 2 / dof.max())
    )
    bin_weights = bins.sum(weights)
    error = np.sqrt(dispersion / (np.minimum(bins.compute_effective_counts(weights), bin_weights) + 1e-9))
    # Some levels occur only on steep edges, where a registration error resembles noise.
    uncertainty = np.minimum(bins.mean((_MIN_SHIFT_ERROR * max_step) ** 2, weights) / (variance + 1e-300), 1)
    clipped_fractions = np.array([bins.mean(fraction, weights) for fraction in statistics[8:]])
    noise = fit_variance_curve(
        BinnedVariances(
            bins.mean(level, weights), variance, error, uncertainty, bin_weights, clipped_fractions
        )
    )
    # Use mostly the neighbors' level, because a block's level is correlated with its noise.
    model_variance = noise.curve((level + 3 * blocks.average_neighbors(level, weights)) / 4) * factor
    fields = [
        _normalize_differences(
            _select_central_frames(sample, paired_count), blocks, model_variance[grid], weights[grid]
        )
        for sample, grid in zip(samples, blocks.indices, strict=True)
    ]
    noise = replace(
        noise, position=position, correlation=estimate_autocorrelation(fields, context.create_subtask(0.7))
    )
    return refine_variance_map(samples, noise, shape, context)


def _select_central_frames(sample: SampleRegion, frame_count: int) -> SampleRegion:
    """Select consecutive frames, which differ least. Skip much noisier ones, which may be atypical."""
    usable = np.flatnonzero(sample.variances <= _MAX_VARIANCE_RATIO * np.sort(sample.variances)[1])
    usable = usable[max(0, (len(usable) - frame_count + 1) // 2) :][:frame_count]
    selection = slice(usable[0], usable[-1] + 1) if np.ptp(usable) < len(usable) else usable  # avoid a copy
    return SampleRegion(sample.region, sample.frames[selection], sample.variances[selection])


def _reject_high_scores(score: Floats, blocks: BlockGrid, weights: Floats, min_excess: float) -> Floats:
    """Return weights that reject regions whose local mean `score` is significantly above typical."""
    local = (score + 5 * blocks.average_neighbors(score, weights)) / 6
    low, typical = compute_quantiles(local, weights, [0.1, 0.4])
    return compute_soft_weights(2 * (local - typical) / max(min_excess, 3.5 * (typical - low)) - 1)


def _compute_statistics(sample: SampleRegion, blocks: BlockGrid) -> Floats:
    frames = np.require(sample.frames, np.float32, ["C", "W"])
    block_count = frames.shape[1] * prod(n // k for n, k in zip(frames.shape[2:], blocks.size, strict=True))
    flat = frames.reshape(len(frames), -1)
    limits = np.stack([np.fmin.reduce(flat, axis=1), np.fmax.reduce(flat, axis=1)])
    statistics = np.zeros((_STATISTIC_COUNT, block_count))
    _accumulate_statistics(frames, 1 / np.array(sample.variances, float), limits, *blocks.size, statistics)
    return statistics


def _normalize_differences(
    sample: SampleRegion, blocks: BlockGrid, variance: Floats, weights: Floats
) -> tuple[Volume, Volume]:
    """Return pairwise frame differences, scaled to unit variance and weighted, and the (Z, Y, X) weight."""

    def upsample(values: Floats) -> Volume:
        return values.astype(np.float32).repeat(blocks.size[1], axis=2).repeat(blocks.size[0], axis=1)

    weight = upsample(weights)
    frames = sample.frames[: len(sample.frames) // 2 * 2, :, : weight.shape[1], : weight.shape[2]]
    noise = frames[::2] - frames[1::2]
    missing = np.isnan(noise)
    if missing.any():
        noise[missing] = 0
        weight *= 1 - missing.mean(axis=0, dtype=np.float32)
    noise *= upsample(weights / np.sqrt(variance + 1e-30))
    return noise, weight


@kernel
def _accumulate_statistics(
    frames: Volume, precisions: Floats, limits: Volume, height: int, width: int, out: Floats
) -> None:
    """Fill the (10, N) `out`. Here d is a frame minus the weighted mean, and p the frame's precision.

    0. Mean level. 1. Variance, sum(p d^2) / dof. 2. The same for the spatial difference of d. 3. dof.
    4. Maximum of p d^2, as a variance. 5. Level at that pixel. 6. Maximum step between neighboring pixels.
    7. Maximum of the mean minus the second highest value, less a multiple of the other pixels' range.
    8, 9. Fractions of values equal to the lower and the upper `limits`.
    """
    frame_count, depth, rows, columns = frames.shape
    rows, columns = rows // height, columns // width
    means = np.empty((height, width))
    for block in range(depth * rows * columns):
        z, top, left = block // (rows * columns), block // columns % rows * height, block % columns * width
        level = energy = step_energy = peak = peak_level = max_step = 0.0
        maximum, second, minimum = -np.inf, -np.inf, np.inf
        pixel_count = dof = step_count = low_count = high_count = 0
        for i in range(height):
            for j in range(width):
                y, x = top + i, left + j
                total, weight_sum, valid_count = 0.0, 0.0, 0
                for k in range(frame_count):
                    if not np.isnan(frames[k, z, y, x]):
                        total += precisions[k] * frames[k, z, y, x]
                        weight_sum += precisions[k]
                        valid_count += 1
                means[i, j] = mean = total / weight_sum
                if valid_count < 2:
                    continue
                level += mean
                maximum, second = max(maximum, mean), max(second, min(maximum, mean))
                minimum = min(minimum, mean)
                pixel_count += 1
                dof += valid_count - 1
                # Alternate between the left and the upper neighbor, to include both directions.
                dy = 1 if i > 0 and (j == 0 or (i + j) % 2 == 0) else 0
                dx = 1 if dy == 0 and j > 0 else 0
                for k in range(frame_count):
                    value = frames[k, z, y, x]
                    if np.isnan(value):
                        continue
                    square = precisions[k] * (value - mean) ** 2
                    energy += square
                    if square * valid_count > peak * (valid_count - 1):
                        peak, peak_level = square * valid_count / (valid_count - 1), mean
                    low_count += value == limits[0, k]
                    high_count += value == limits[1, k]
                    step = value - frames[k, z, y - dy, x - dx]
                    if dy + dx > 0 and not np.isnan(step):
                        max_step = max(max_step, abs(step))
                        step_energy += precisions[k] * (step - mean + means[i - dy, j - dx]) ** 2
                        step_count += 1
        if pixel_count > 0:
            out[0, block], out[1, block] = level / pixel_count, energy / dof
            out[2, block], out[3, block] = step_energy / max(step_count, 1), dof
            out[4, block], out[5, block] = peak, peak_level
            out[6, block] = max_step if step_count > 0 else 1.0
            out[7, block] = maximum - second - _HOT_RANGES * (second - minimum) if pixel_count > 2 else 0.0
            out[8, block], out[9, block] = low_count / (dof + pixel_count), high_count / (dof + pixel_count)
