"""The position map: spatial variation of the variance that the signal level does not explain."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from numpy.polynomial.legendre import legvander

from ..core.execution import ExecutionContext
from ..core.geometry import Floats, Region, Shape, Volume, to_zyx
from .blocks import BlockGrid, Indices, SampleRegion, compute_soft_weights
from .local_variance import estimate_local_factors
from .model import ChannelNoise
from .variance_curve import LevelBins

_ZONE_COUNTS = (4, 12, 12)  # along Z, Y and X
_NODE_COUNTS = (5, 17, 17)  # of the stored map
_MAX_AXIS_DEGREES = (2, 6, 6)
_DEGREES = (1, 2, 4, 6)
_ZONES_PER_TERM = 3  # a sparse sample of a large image supports few terms
_TERM_PENALTY = 8.0  # in units of chi-squared
_MIN_LOG_STD = 0.09  # of the log variance, or 4.5% of sigma. A weaker map is discarded
_MIN_EXPLAINED_FRACTION = 0.15  # of the variance between blocks of equal level
_RIDGE = 1.0  # prior precision of a coefficient
# The refined map takes at most some 100 kB as JSON, and has nodes about two cells apart or more.
_FINE_NODE_COUNTS, _MIN_NODE_SPACINGS = (9, 33, 33), (4, 12, 12)
_MIN_REFINEMENT = 0.4  # of the log variance at any node, or 20% of sigma
_MIN_SMOOTH_FRACTION = 0.8  # of the log factors' sum of squares, which the nodes must retain


def fit_variance_map(
    blocks: BlockGrid, bins: LevelBins, energy: Floats, weights: Floats
) -> tuple[Volume, Floats]:
    """Fit a Legendre polynomial to the log of the (N,) block variances `energy`, within each level.

    Returns
    -------
    position, factor : (Z, Y, X) array, (N,) array
        The map and its value at each block. Both are 1 unless the fit is significant.
    """
    uniform = np.ones((1, 1, 1), np.float32), np.ones(len(energy))
    zones = to_zyx(min(limit, max(1, n // 4)) for limit, n in zip(_ZONE_COUNTS, blocks.shape, strict=True))
    cell = [np.minimum((x * n).astype(np.intp), n - 1) for x, n in zip(blocks.centers, zones, strict=True)]
    zone = (cell[0] * zones[1] + cell[1]) * zones[2] + cell[2]
    # Tabulate by zone and group of three bins. The groups are symmetric, so negating the image keeps them.
    entry = zone * bins.count + (bins.index + (1 - bins.count // 2) % 3) // 3
    ratio = energy / (bins.mean(energy, weights)[bins.index] + 1e-300)
    weight_sum = np.bincount(entry, weights)
    used = np.flatnonzero(weight_sum * blocks.effective_sample_fraction >= 1)
    weight_sum = weight_sum[used]
    zone_count = len(np.unique(used // bins.count))
    if zone_count < 2 * _ZONES_PER_TERM:
        return uniform
    log_ratios = np.log(np.bincount(entry, weights * ratio)[used] / weight_sum + 1e-3)
    centroids = np.array([np.bincount(entry, weights * x)[used] / weight_sum for x in blocks.centers])
    degrees = [min(degree, count - 1) for degree, count in zip(_MAX_AXIS_DEGREES, zones, strict=True)]
    powers = np.array([p for p in product(*(range(n + 1) for n in degrees)) if 0 < sum(p) <= _DEGREES[-1]])
    terms = np.prod([legvander(2 * centroids[a] - 1, degrees[a])[:, powers[:, a]] for a in range(3)], axis=0)
    # The weight saturates, because systematic error dominates in large entries.
    weight_sum = weight_sum / (1 + weight_sum * blocks.effective_sample_fraction / 30)
    solution = _select_polynomial(terms, powers, log_ratios, used % bins.count, weight_sum, zone_count)
    if solution is None:
        return uniform

    tensor = np.zeros(np.add(degrees, 1))
    tensor[tuple(powers.T)] = solution
    nodes = [count if powers[solution != 0, axis].any() else 1 for axis, count in enumerate(_NODE_COUNTS)]
    bases = [
        legvander(np.linspace(-1, 1, count), degree) for count, degree in zip(nodes, degrees, strict=True)
    ]
    # Limit extrapolation outside the sampled zones.
    fitted = terms @ solution
    margin = 0.1 * np.ptp(fitted)
    grid = np.einsum("za,yb,xc,abc->zyx", *bases, tensor, optimize=True)
    grid = np.exp(np.clip(grid, fitted.min() - margin, fitted.max() + margin))
    factor = _interpolate_grid(grid, blocks.centers)
    return (grid / factor.mean()).astype(np.float32), factor / factor.mean()


def refine_variance_map(
    samples: Sequence[SampleRegion], noise: ChannelNoise, shape: Shape, context: ExecutionContext
) -> ChannelNoise:
    """Multiply the position map by the smoothed local factors, which follow peaks that a polynomial cannot.

    `samples` are from (Z, Y, X) volumes of `shape`. `noise` is returned if they do not cover the whole field,
    or if the factors have steps, as in a mosaic, which local correction follows better than a map does.
    """
    counts = to_zyx(np.minimum(_FINE_NODE_COUNTS, 1 + np.floor_divide(shape, _MIN_NODE_SPACINGS)).tolist())
    weights = [_compute_node_weights(sample.region, shape, counts) for sample in samples]
    coverage = sum(np.einsum("a,b,c->abc", *(axis.sum(axis=1) for axis in axes)) for axes in weights)
    if not noise.variances.any() or not np.all(coverage):
        return noise
    sums, energy = np.zeros(counts), 0.0
    all_factors = context.map(lambda sample: estimate_local_factors(sample, noise, shape), samples)
    for factors, axes in zip(all_factors, weights, strict=True):
        if factors is not None:
            increases = np.log(
                np.maximum(factors.variance, 1)
            )  # clipping causes decreases, at no fixed position
            sums += np.einsum("zyx,az,by,cx->abc", increases, *axes, optimize=True)
            energy += float(np.sum(increases**2, dtype=float))
    log_factors = sums / coverage
    if log_factors.max() < _MIN_REFINEMENT or np.sum(sums * log_factors) < _MIN_SMOOTH_FRACTION * energy:
        return noise
    nodes = np.stack(np.meshgrid(*(np.linspace(0, 1, count) for count in counts), indexing="ij"))
    position = _interpolate_grid(noise.position.astype(float), nodes) * np.exp(log_factors)
    mean = float(position.mean())
    return replace(
        noise,
        variances=mean * noise.variances,
        position=np.asarray(position / mean, np.float32),
        points=noise.points * (1, mean),
        typical=noise.sigma * mean**0.5,
    )


def _compute_node_weights(region: Region, shape: Shape, node_counts: Shape) -> list[Floats]:
    """Return, for each axis, the (nodes, pixels) weights of linear interpolation in `region`."""
    weights = []
    for start, stop, length, count in zip(region.start, region.stop, shape, node_counts, strict=True):
        coordinates = np.arange(start, stop) * (count - 1) / max(1, length - 1)
        weights.append(np.maximum(1 - np.abs(coordinates - np.arange(count)[:, None]), 0))
    return weights


def _select_polynomial(
    terms: Floats,
    powers: Indices,
    log_ratios: Floats,
    level_group: Indices,
    weight_sum: Floats,
    zone_count: int,
) -> Floats | None:
    """Return the coefficients with the lowest penalized residual, or None if they are insignificant."""
    axis_masks = [powers[:, np.logical_not(axes)].sum(axis=1) == 0 for axes in product((0, 1), repeat=3)]
    term_sets = {tuple(np.flatnonzero(v & (powers.sum(axis=1) <= d))) for v in axis_masks for d in _DEGREES}
    candidates = sorted(subset for subset in term_sets if 0 < len(subset) <= zone_count / _ZONES_PER_TERM)
    if not candidates:
        return None
    indicators, weights = (level_group == np.unique(level_group)[:, None]).astype(float), weight_sum
    table, solution = np.column_stack([terms, log_ratios]), np.zeros(len(powers))
    for _ in range(2):  # the second pass downweights the outliers of the first
        centered = table - indicators.T @ ((indicators * weights) @ table / (indicators @ weights)[:, None])
        gram = (centered.T * weights) @ centered
        fits = []
        for candidate in candidates:
            selected = list(candidate)
            ridge = _RIDGE * np.eye(len(selected)) * gram[-1, -1] / len(log_ratios)
            normal = gram[selected][:, selected] + ridge
            coefficients = np.linalg.solve(normal + 1e-12 * np.eye(len(selected)), gram[selected, -1])
            rss = max(gram[-1, -1] - coefficients @ gram[selected, -1], 1e-12)
            cost = len(log_ratios) * np.log(rss) + _TERM_PENALTY * len(selected)
            fits.append((cost, selected, coefficients))
        cost, selected, coefficients = min(fits, key=lambda fit: fit[0])
        fitted = centered[:, selected] @ coefficients
        explained = weights @ fitted**2
        if cost > len(log_ratios) * np.log(gram[-1, -1] + 1e-12) - 2 * _TERM_PENALTY:
            return None
        if explained < _MIN_LOG_STD**2 * weights.sum():
            return None
        residuals = np.abs(centered[:, -1] - fitted) * np.sqrt(weight_sum)
        weights = weight_sum * compute_soft_weights(residuals / (5 * np.median(residuals) + 1e-12))
    if explained < _MIN_EXPLAINED_FRACTION * gram[-1, -1]:
        return None
    solution[selected] = coefficients
    return solution


def _interpolate_grid(grid: Floats, centers: Floats) -> Floats:
    """Interpolate the (Z, Y, X) `grid` linearly at (3, N) coordinates between 0 and 1."""
    corners = []
    for count, coordinate in zip(grid.shape, centers, strict=True):
        index = np.clip((coordinate * (count - 1)).astype(np.intp), 0, max(0, count - 2))
        fraction = coordinate * (count - 1) - index
        corners.append([(index, 1 - fraction), (index + 1, fraction)][: min(2, count)])
    return np.asarray(sum(grid[z, y, x] * a * b * c for (z, a), (y, b), (x, c) in product(*corners)))
