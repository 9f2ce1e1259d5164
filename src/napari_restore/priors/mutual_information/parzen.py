"""The MI term from local Parzen densities (Eqs. 12 to 17 of the MI paper).

Residuals are in Parzen widths, which equal the histograms' bin width. The histograms slide along each row.
"""

from itertools import combinations
from math import prod

import numpy as np
from numpy.typing import NDArray

from ...core.execution import ExecutionContext
from ...core.geometry import Region, Shape, Volume
from ...numerics.jit import kernel

# The paper's maximum. More frames are averaged in groups by `group_frames`.
MAX_FRAME_COUNT = 5
_TAP_COUNT = 8  # the Gaussian kernel is negligible beyond 4 widths
# Added to the marginal counts before the logarithm. The joint count gets its square over the window size.
_PSEUDOCOUNT = 1e-3
_OPERATIONS_PER_TASK = 2**21  # histogram updates and logarithms per pair: tens of milliseconds


def group_frames(deviations: Volume, weights: NDArray[np.float64]) -> Volume:
    """Reduce (M, Z, Y, X) deviations to at most `MAX_FRAME_COUNT` weighted means of interleaved groups.

    `weights` has shape (M,). The groups are disjoint, so their noise remains independent.
    """
    if len(weights) <= MAX_FRAME_COUNT:
        return deviations
    groups = [slice(first, None, MAX_FRAME_COUNT) for first in range(MAX_FRAME_COUNT)]
    group_weights = [(weights[group] / weights[group].sum()).astype(np.float32) for group in groups]
    members = (deviations[group] for group in groups)
    return np.stack([np.einsum("m,m...", *pair) for pair in zip(group_weights, members, strict=True)])


def compute_costs(residuals: Volume, window: Shape, search_range: int, context: ExecutionContext) -> Volume:
    """Compute `f12 - f1 - f2` of Eq. 17 with sliding histograms, averaged over all pairs of frames.

    Parameters
    ----------
    residuals : (M, Z, Y, X) array
        In Parzen widths.

    Returns
    -------
    (2 * search_range + 1, Z, Y, X) array
        In nats, for offsets of the estimate from `-search_range` to `search_range` bins.
    """
    shape = Region.from_shape(residuals.shape[1:]).shape
    pairs = list(combinations(range(len(residuals)), 2))
    total = np.zeros((2 * search_range + 1, *shape), np.float32)
    radius = (window[0] // 2, window[1] // 2, window[2] // 2)
    row_count = max(
        1, _OPERATIONS_PER_TASK // ((2 * prod(window[:2]) + (_TAP_COUNT + 2 * search_range) ** 2) * shape[2])
    )
    plane_count = max(1, int(row_count**0.5)) if shape[0] > 1 else 1

    def process_block(block: Region) -> None:
        padded = block.expand_by(radius, shape)
        block_residuals = residuals[(slice(None), *padded.slices)]
        bins = np.floor(block_residuals).astype(np.int32)
        taps = _compute_gaussian_taps(block_residuals - bins)
        bins += search_range - bins.min()
        bin_count = int(bins.max()) + _TAP_COUNT + search_range
        block_costs = np.zeros((len(total), *block.shape), np.float32)
        corner = block.make_relative_to(padded).start
        for first, second in pairs:
            context.raise_if_cancelled()
            _add_pair_costs(
                bins[first], taps[first], bins[second], taps[second], bin_count, radius, corner, block_costs
            )
        total[(slice(None), *block.slices)] = block_costs / len(pairs)

    block_shape = (plane_count, max(1, row_count // plane_count), shape[2])
    context.map(process_block, Region.from_shape(shape).split(block_shape))
    return total


def _compute_gaussian_taps(fractions: NDArray[np.floating]) -> Volume:
    """Return each sample's normalized Gaussian kernel (Eq. 13) on the adjacent bins."""
    bin_offsets = np.arange(1 - _TAP_COUNT // 2, 1 + _TAP_COUNT // 2, dtype=np.float32)
    taps = np.exp(-0.5 * (bin_offsets - fractions.astype(np.float32)[..., None]) ** 2)
    return np.asarray(taps / np.einsum("...k->...", taps)[..., None], np.float32)


@kernel
def _add_pair_costs(
    bins1: NDArray[np.int32],
    taps1: Volume,
    bins2: NDArray[np.int32],
    taps2: Volume,
    bin_count: int,
    radius: Shape,
    corner: Shape,
    out: Volume,
) -> None:
    """Add the costs of one pair of frames to `out`, for the full rows that start at `corner`."""
    depth, height, width = bins1.shape
    search_range = len(out) // 2
    span = _TAP_COUNT + 2 * search_range
    pointwise = np.empty((span, span), np.float32)
    inverse2 = np.empty(span)
    for plane in range(out.shape[1]):
        for row in range(out.shape[2]):
            z, y = plane + corner[0], row + corner[1]
            z0, z1 = max(0, z - radius[0]), min(depth, z + radius[0] + 1)
            y0, y1 = max(0, y - radius[1]), min(height, y + radius[1] + 1)
            # float64, because float32 rounding errors would remain after samples are removed.
            counts1 = np.zeros(bin_count)
            counts2 = np.zeros(bin_count)
            joint = np.zeros((bin_count, bin_count))
            sample_count = 0.0
            for x in range(-radius[2], width):
                # Eq. 13: add the window's leading column to the histograms, and remove the trailing one.
                for column, sign in ((x + radius[2], 1.0), (x - radius[2] - 1, -1.0)):
                    if not 0 <= column < width:
                        continue
                    for k in range(z0, z1):
                        for j in range(y0, y1):
                            # Unsigned indices avoid numba's check for negative indices.
                            first1, first2 = np.uint64(bins1[k, j, column]), np.uint64(bins2[k, j, column])
                            sample_count += sign
                            for a in range(_TAP_COUNT):
                                tap, bin_index = sign * taps1[k, j, column, a], first1 + np.uint64(a)
                                counts1[bin_index] += tap
                                counts2[first2 + np.uint64(a)] += sign * taps2[k, j, column, a]
                                for b in range(_TAP_COUNT):
                                    joint[bin_index, first2 + np.uint64(b)] += tap * taps2[k, j, column, b]
                if x < 0:
                    continue
                # Eq. 14: log P12 - log P1 - log P2, for the bins within the search range.
                low1, low2 = bins1[z, y, x] - search_range, bins2[z, y, x] - search_range
                for b in range(span):
                    inverse2[b] = 1 / (counts2[low2 + b] + _PSEUDOCOUNT)
                for a in range(span):
                    inverse1 = 1 / (counts1[low1 + a] + _PSEUDOCOUNT)
                    for b in range(span):
                        joint_count = sample_count * joint[low1 + a, low2 + b] + _PSEUDOCOUNT * _PSEUDOCOUNT
                        pointwise[a, b] = np.log(np.float32(joint_count * inverse1 * inverse2[b]))
                # Eqs. 15 and 16: convolution with the Gaussian. Raising the estimate lowers the residuals.
                for step in range(len(out)):
                    shift, cost = 2 * search_range - step, np.float32(0)
                    for a in range(_TAP_COUNT):
                        for b in range(_TAP_COUNT):
                            cost += taps1[z, y, x, a] * taps2[z, y, x, b] * pointwise[a + shift, b + shift]
                    out[step, plane, row, x] += cost
