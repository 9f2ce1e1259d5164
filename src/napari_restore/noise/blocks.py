"""Block grids and robust weights, shared by both estimators."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import NDArray

from ..core.geometry import Floats, Region, Shape, Volume
from ..numerics.jit import kernel

type Indices = NDArray[np.intp]

# A neighbor of a blank block may be partly blank, so it matters only at levels without other blocks.
_BLANK_NEIGHBOR_WEIGHT = 0.02
_OVERLAP_EFFICIENCY = 1.6  # the information in overlapping blocks, relative to a tiling of the same area
_MIN_SPIKE_SIGMAS = 5.5
_SPIKE_SCALE_FACTOR = 7  # gives a threshold of 5 sigmas for Gaussian noise, and 10 for exponential


@dataclass(frozen=True)
class SampleRegion:
    """A region of one volume, in normalized units."""

    region: Region
    frames: Volume  # (M, Z, Y, X), registered and intensity-matched, NaN where missing. M may be 1
    variances: Floats  # (M,) noise variance of each frame, relative to the model


class BlockGrid:
    """A grid of N in-plane blocks over the samples, indexed in C order within each sample."""

    def __init__(
        self,
        samples: Sequence[SampleRegion],
        shape: Shape,
        side: int,
        step: int,
        scales: tuple[float, float] = (1, 1),
    ) -> None:
        """Blocks are `side` pixels square where they fit, and about `step` pixels apart.

        `scales` multiplies both lengths along Y and X.
        """
        _, height, width = np.min([sample.region.shape for sample in samples], axis=0).tolist()
        height = min(height, round(side * scales[0]))
        self.size = (
            height,
            min(width, round(side * scales[1]) if 2 * height > side else side**2 // 2 // height),
        )
        self.step = max(1, self.size[0] * step // side), max(1, self.size[1] * step // side)
        # The equivalent number of disjoint blocks per block.
        self.effective_sample_fraction = min(1.0, _OVERLAP_EFFICIENCY * prod(self.step) / prod(self.size))
        self.shape = shape
        self.indices: list[Indices] = []  # a (Z, Y, X) array of block indices for each sample
        centers, offset = [], 0
        for sample in samples:
            region = sample.region
            coordinates = [
                (np.arange(start, stop - size + 1, stride) + (size - 1) / 2) / max(1, length - 1)
                for start, stop, size, stride, length in zip(
                    region.start, region.stop, (1, *self.size), (1, *self.step), shape, strict=True
                )
            ]
            mesh = np.stack(np.meshgrid(*coordinates, indexing="ij", copy=False))
            self.indices.append(np.arange(offset, offset + mesh[0].size).reshape(mesh.shape[1:]))
            centers.append(mesh.reshape(3, -1))
            offset += mesh[0].size
        self.centers: Floats = np.concatenate(centers, axis=1)  # (3, N), from 0 to 1 across the volume

    def average_neighbors(self, values: NDArray[np.floating], weights: Floats, distance: int = 1) -> Floats:
        """Return the (N,) weighted means of 8 disjoint blocks, `distance` block lengths from each."""
        step_y, step_x = (-(-size // step) for size, step in zip(self.size, self.step, strict=True))
        return self._average_ring(values, weights, distance * step_y, distance * step_x)

    def compute_nonblank_weights(self, blank: NDArray[np.bool_]) -> Floats:
        """Return (N,) weights that exclude blank blocks and downweight their neighbors."""
        if not blank.any():
            return np.ones(len(blank))
        is_adjacent = self._average_ring(blank.astype(float), np.ones(len(blank)), 1, 1) > 0
        return np.where(blank, 0.0, np.where(is_adjacent, _BLANK_NEIGHBOR_WEIGHT, 1.0))

    def _average_ring(self, values: NDArray[np.floating], weights: Floats, dy: int, dx: int) -> Floats:
        source, means = np.ascontiguousarray(values, float), np.empty(len(values))
        for grid in self.indices:
            span = slice(grid.flat[0], grid.flat[-1] + 1)
            _compute_ring_means(
                source[span], weights[span], grid.shape[1], grid.shape[2], dy, dx, means[span]
            )
        return means


def compute_soft_weights(excess: NDArray[np.floating]) -> Floats:
    """Return 1 / (1 + max(`excess`, 0)^4): a smooth threshold that is 1 at 0 and 0.5 at 1."""
    squared = np.square(np.clip(excess, 0, 1e6), dtype=float)
    return np.asarray(1 / (1 + squared * squared))


def compute_quantiles(
    values: NDArray[np.floating], weights: Floats, fractions: Sequence[float] | Floats
) -> Floats:
    """Return the quantiles of the (N,) `values` whose weight is at least 10% of the maximum."""
    sorted_values = np.sort(values[weights >= 0.1 * weights.max()])  # several times faster than np.quantile
    index, weight = np.divmod(np.multiply(fractions, len(sorted_values) - 1), 1)
    low, high = (sorted_values.take(index.astype(int) + step, mode="clip") for step in (0, 1))
    return np.asarray(low + weight * (high - low), float)


def downweight_outliers(blocks: BlockGrid, peak: Floats, remainder: Floats, weights: Floats) -> Floats:
    """Return (N,) weights that reject cosmic rays and hot pixels.

    `peak` is each block's largest squared deviation, and `remainder` the variance of its other pixels. The
    threshold scales with the dispersion of the peaks, which retains heavy-tailed speckle and photon noise.
    """
    typical = compute_quantiles(remainder, weights, [0.5]) + 1e-30
    # A streak inflates the variance of its own block, but of few neighbors.
    local_variance = np.exp(blocks.average_neighbors(np.log(np.maximum(remainder, typical)), weights))
    score = np.sqrt(peak / np.clip(remainder, typical, 2 * local_variance))
    low, median = compute_quantiles(score, weights, [0.15, 0.5])
    limit = max(_MIN_SPIKE_SIGMAS, median + _SPIKE_SCALE_FACTOR * (median - low))
    return np.asarray(np.clip(5 * (1.1 - score / limit), 0, 1))


@kernel
def _compute_ring_means(
    values: Floats, weights: Floats, rows: int, columns: int, step_y: int, step_x: int, out: Floats
) -> None:
    """Average 8 neighbors. A block whose neighbors all have zero weight keeps its value."""
    for row in range(len(values) // columns):
        y = row % rows
        for x in range(columns):
            index = row * columns + x
            total, weight_sum = 1e-12 * values[index], 1e-12
            for dy in (-step_y, 0, step_y):
                for dx in (-step_x, 0, step_x):
                    if (dy != 0 or dx != 0) and 0 <= y + dy < rows and 0 <= x + dx < columns:
                        neighbor = index + dy * columns + dx
                        total += weights[neighbor] * values[neighbor]
                        weight_sum += weights[neighbor]
            out[index] = total / weight_sum
