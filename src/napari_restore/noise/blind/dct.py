"""The block discrete cosine transform (DCT) of a single image, with per-block statistics and weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from math import prod

import numpy as np

from ...core.execution import ExecutionContext
from ...core.geometry import Floats, Mask, Shape, Volume
from ...numerics.jit import kernel
from ..blocks import BlockGrid, SampleRegion, downweight_outliers
from .resampling import AxisResampling

BLOCK_SIDE = 8
_STEPS = (1, 3, 5, 7, 9)  # between blocks. Odd steps visit every phase of a JPEG or Bayer grid
_MAX_BLOCK_COUNT = 12_000  # selects the step
_MIN_COVERAGE = 0.3  # the fraction of a block's pixels that must be valid
_STATISTIC_COUNT = 8  # rows that `_extract_blocks` fills


@dataclass(frozen=True)
class BlockDct:
    """The F lowest DCT coefficients of each of N blocks. Arrays are (N,) unless noted.

    In an upsampled image the blocks are larger, and the coefficients are divided by the interpolation's
    response. Noise that was white before upsampling thus has its variance in every coefficient.
    """

    blocks: BlockGrid
    resampling: tuple[AxisResampling, AxisResampling]  # along Y and X
    size: tuple[int, int]  # the number of frequencies along Y and X, whose product is F
    coefficients: Volume  # (N, F), of the mean-subtracted blocks
    power: Volume  # (N, F) squared coefficients
    level: Floats
    weights: Floats  # 0 for a blank or missing block, and small for one with a spike
    skewness: Floats  # of a block's pixels
    bimodality: Floats  # kurtosis minus squared skewness: 1 if the pixels are binary, and 3 if Gaussian
    clipped_fractions: Floats  # (2, N) fraction of pixels at the sample's minimum and maximum

    @classmethod
    def from_samples(
        cls,
        samples: Sequence[SampleRegion],
        shape: Shape,
        resampling: tuple[AxisResampling, AxisResampling],
        context: ExecutionContext,
    ) -> BlockDct:
        scales = resampling[0].block_scale, resampling[1].block_scale
        area = sum(sample.region.size for sample in samples) / prod(scales)
        # Larger blocks cost more each, so they get fewer.
        max_count = _MAX_BLOCK_COUNT / prod(scales)
        step = next((step for step in _STEPS if area <= max_count * step**2), _STEPS[-1])
        blocks = BlockGrid(samples, shape, BLOCK_SIDE, step, scales)
        along_y, along_x = map(_build_axis_basis, blocks.size, resampling, strict=True)
        basis = np.kron(along_y, along_x).T.astype(np.float32)
        coefficients = np.empty((blocks.centers.shape[1], basis.shape[1]), np.float32)

        def transform_sample(index: int) -> Floats:
            sample, grid = samples[index], blocks.indices[index]
            image = np.require(sample.frames[0], np.float32, ["C", "W"])
            limits = float(np.fmin.reduce(image, axis=None)), float(np.fmax.reduce(image, axis=None))
            deviations = np.empty((grid.size, len(basis)), np.float32)
            statistics = np.empty((_STATISTIC_COUNT, grid.size))
            _extract_blocks(image, *blocks.size, *blocks.step, *limits, deviations, statistics)
            scale = np.float32(sample.variances[0] ** -0.5)
            np.matmul(deviations, basis * scale, out=coefficients[grid.flat[0] : grid.flat[-1] + 1])
            return statistics

        statistics = np.concatenate(context.map(transform_sample, range(len(samples))), axis=1)
        level, coverage, peak, remainder, skewness, kurtosis = statistics[:6]
        # Missing pixels spread structure over all frequencies, so complete blocks get far more weight.
        is_blank = (coverage > 0) & (peak == 0)
        weights = blocks.compute_nonblank_weights(is_blank) * (coverage > _MIN_COVERAGE) * coverage**8
        if weights.any():
            weights *= downweight_outliers(blocks, peak, remainder, weights) / weights.max()
        size = len(along_y), len(along_x)
        power = np.square(coefficients)
        return cls(
            blocks,
            resampling,
            size,
            coefficients,
            power,
            level,
            weights,
            skewness,
            kurtosis - skewness**2,
            statistics[6:],
        )

    @cached_property
    def laplacian(self) -> Floats:
        """The (F,) values of sin^2(wy / 2) + sin^2(wx / 2): a squared frequency from 0 to 2."""
        along_y, along_x = (np.sin(np.pi / 2 * np.arange(length) / length) ** 2 for length in self.size)
        return np.ravel(along_y[:, None] + along_x)

    def compute_band_powers(self, bands: Floats | Mask) -> Floats:
        """Return the (B, N) power of each block under the (B, F) weights `bands`. It is strictly positive."""
        sums = (bands.astype(np.float32) @ self.power.T).astype(float)
        return np.asarray(sums + 1e-12 * sums.mean() + 1e-36)

    def count_independent_blocks(self, weights: Floats) -> float:
        """Return Kish's effective sample size of the (N,) `weights`, corrected for overlap."""
        return float(
            weights.sum() ** 2 / (weights @ weights + 1e-300) * self.blocks.effective_sample_fraction
        )


@cache
def compute_dct_basis(length: int) -> Floats:
    """Return the orthonormal DCT-II matrix, with one frequency per row."""
    rows = np.cos(np.pi / length * np.outer(np.arange(length), np.arange(length) + 0.5))
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))


@cache
def compute_lag_response(length: int) -> Floats:
    """Return the (frequency, lag) matrix that maps a symmetric autocovariance to DCT variances."""
    rows = compute_dct_basis(length)
    products = [np.sum(rows[:, lag:] * rows[:, : length - lag], axis=1) for lag in range(length)]
    return np.asarray(np.stack(products, axis=1) * np.minimum(np.arange(1, length + 1), 2), float)


def _build_axis_basis(length: int, resampling: AxisResampling) -> Floats:
    """Return the (frequency, pixel) DCT rows that have unit variance for upsampled white noise."""
    if resampling.factor == 1:
        return compute_dct_basis(length)
    variances = compute_lag_response(length)[:BLOCK_SIDE] @ resampling.compute_correlation(np.arange(length))
    return np.asarray(compute_dct_basis(length)[:BLOCK_SIDE] / np.sqrt(variances)[:, None])


@kernel
def _extract_blocks(
    image: Volume,
    height: int,
    width: int,
    step_y: int,
    step_x: int,
    low: float,
    high: float,
    deviations: Volume,
    out: Floats,
) -> None:
    """Write mean-subtracted blocks to `deviations`. Missing pixels become 0, and the others are rescaled.

    The rows of `out` are the mean, the fraction of valid pixels, the largest squared deviation, the variance
    of the other pixels, the skewness, the kurtosis, and the fractions of pixels at `low` and at `high`.
    """
    rows, columns = (image.shape[1] - height) // step_y + 1, (image.shape[2] - width) // step_x + 1
    margin_y, margin_x = (image.shape[1] - height) % step_y, (image.shape[2] - width) % step_x
    size = height * width
    for block in range(len(deviations)):
        z, row, column = block // (rows * columns), block // columns % rows, block % columns
        # The grid is symmetric, so that it covers the same pixels in a flipped image.
        top = row * step_y + (margin_y + (2 * row >= rows)) // 2
        left = column * step_x + (margin_x + (2 * column >= columns)) // 2
        values = deviations[block]
        for y in range(height):
            for x in range(width):
                values[y * width + x] = image[z, top + y, left + x]
        total, valid_count, low_count, high_count = 0.0, 0, 0, 0
        for k in range(size):
            is_valid = values[k] == values[k]
            total += float(values[k]) if is_valid else 0.0
            valid_count += is_valid
            low_count += values[k] == np.float32(low)
            high_count += values[k] == np.float32(high)
        fraction = valid_count / size
        valid_count = max(valid_count, 1)
        mean, scale = np.float32(total / valid_count), np.float32(np.sqrt(size / valid_count))
        peak = energy = third = fourth = np.float32(0)
        for k in range(size):
            values[k] = (values[k] - mean) * scale if values[k] == values[k] else np.float32(0)
            energy += values[k] * values[k]
        for k in range(size):
            square = values[k] * values[k]
            peak = square if square > peak else peak
        inverse_std = np.sqrt(np.float32(size) / (energy + np.float32(1e-30)))
        for k in range(size):
            value = values[k] * inverse_std
            third += value * value * value
            fourth += value * value * value * value
        out[0, block], out[1, block], out[2, block] = mean, fraction, peak
        out[3, block], out[4, block], out[5, block] = (energy - peak) / size, third / size, fourth / size
        out[6, block], out[7, block] = low_count / valid_count, high_count / valid_count
