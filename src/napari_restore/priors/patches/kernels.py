"""The patch prior's kernels. They share one file because they call each other (see `jit.kernel`).

Images are flattened. A patch is identified by the flat index of its corner, and `row_offsets` holds the
offsets of its rows from that corner. Rows are accessed `LANES` values at a time, so every image and buffer
needs that much trailing padding.

In array shapes, P is the number of pixels in a patch, W is P rounded up to a multiple of `GROUP_SIZE`, N is
the number of patches, and K is the number of mixture components.
"""

import numpy as np
from numpy.typing import NDArray

from ...core.geometry import Volume
from ...numerics.jit import kernel, kernel_helper
from ...numerics.simd import LANES, load, reduce_sum, splat, store

type Indices = NDArray[np.intp]

GROUP_SIZE = 2 * LANES  # patches in a group, and in a batch of the mixture
_MIN_TRACE = np.float32(0.03)  # below this trace, a group's gains are all under 0.3%
_MAX_TRACE = np.float32(2e5)  # above it, the float32 inverse fails and the noise is negligible
_ONE = np.float32(1)


@kernel
def multiply_matrices(left: Volume, right: Volume, out: Volume, inner_size: int) -> None:
    """Compute `out = left[:, :inner_size] @ right[:inner_size]`, faster than BLAS at patch sizes.

    The row count of `out` must be a multiple of 4, and its column count a multiple of `2 * LANES`.
    """
    width = right.shape[1]
    for i in range(0, out.shape[0], 4):
        for j in range(0, width, 2 * LANES):
            a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = splat(0)
            for k in range(inner_size):
                low, high = load(right, k * width + j), load(right, k * width + j + LANES)
                a, b = splat(left[i, k]), splat(left[i + 1, k])
                c, d = splat(left[i + 2, k]), splat(left[i + 3, k])
                a0, a1, b0, b1 = a0 + a * low, a1 + a * high, b0 + b * low, b1 + b * high
                c0, c1, d0, d1 = c0 + c * low, c1 + c * high, d0 + d * low, d1 + d * high
            index = i * width + j
            store(out, index, a0)
            store(out, index + LANES, a1)
            store(out, index + width, b0)
            store(out, index + width + LANES, b1)
            store(out, index + 2 * width, c0)
            store(out, index + 2 * width + LANES, c1)
            store(out, index + 3 * width, d0)
            store(out, index + 3 * width + LANES, d1)


@kernel_helper
def _allocate_buffer(height: int, width: int) -> Volume:
    """Return a zeroed matrix that is aligned to a cache line and has trailing padding."""
    flat = np.zeros(height * width + 2 * LANES, np.float32)
    offset = -np.intp(flat.ctypes.data // 4) % LANES
    return flat[offset : offset + height * width].reshape(height, width)


@kernel_helper
def _gather_patches(
    image: Volume, corners: Indices, row_offsets: Indices, row_length: int, baseline: np.float32, out: Volume
) -> None:
    """Set `out[i]` to the patch at `corners[i]` minus `baseline`. Each row overwrites trailing lanes."""
    for i in range(len(corners)):
        for r in range(len(row_offsets)):
            values = load(image, corners[i] + row_offsets[r])
            store(out, i * out.shape[1] + r * row_length, values - splat(baseline))


@kernel_helper
def _scatter_patch(
    patches: Volume,
    i: int,
    corner: int,
    weight: np.float32,
    row_offsets: Indices,
    row_length: int,
    window: Volume,
    sums: Volume,
) -> None:
    """Add `patches[i]` times `weight * window` to `sums[0]`, and those weights to `sums[1]`."""
    for r in range(len(row_offsets)):
        index, row_weights = corner + row_offsets[r], splat(weight) * load(window, r * LANES)
        values = load(patches, i * patches.shape[1] + r * row_length)
        store(sums, index, load(sums, index) + row_weights * values)
        store(sums, sums.shape[1] + index, load(sums, sums.shape[1] + index) + row_weights)


@kernel
def classify(
    whitened_patches: Volume,
    axes: Volume,
    gains: Volume,
    terms: Volume,
    labels: Indices,
    squared_distances: Volume,
) -> None:
    """Assign each patch z to the component k that minimizes -2 log p(z, k).

    Parameters
    ----------
    whitened_patches : (N, W) array
        In noise standard deviations. N is a multiple of `GROUP_SIZE`.
    axes, gains, terms
        See `mixture.Classifier`.
    labels, squared_distances : (N,) arrays
        Outputs: k, and the squared Mahalanobis distance `terms[0, k] |z|^2 - sum(gains[k] (z @ axes[k])^2)`.
        The minimized cost is that distance plus `terms[1, k]`.
    """
    projections = _allocate_buffer(GROUP_SIZE, axes.shape[1])
    for start in range(0, len(whitened_patches), GROUP_SIZE):
        multiply_matrices(whitened_patches[start : start + GROUP_SIZE], axes, projections, len(axes))
        for i in range(GROUP_SIZE):
            squares = splat(0)
            for j in range(0, whitened_patches.shape[1], LANES):
                values = load(whitened_patches, (start + i) * whitened_patches.shape[1] + j)
                squares = squares + values * values
            energy, min_cost = reduce_sum(squares), np.float32(np.inf)
            for k in range(terms.shape[1]):
                values = load(projections, i * projections.shape[1] + k * LANES)
                distance = terms[0, k] * energy - reduce_sum(values * values * load(gains, k * LANES))
                if k == 0 or distance + terms[1, k] < min_cost:
                    min_cost = distance + terms[1, k]
                    labels[start + i], squared_distances[start + i] = k, distance


@kernel
def whitened(
    image: Volume,
    variance: Volume,
    corners: Indices,
    row_offsets: Indices,
    row_length: int,
    whitening: Volume,
) -> Volume:
    """Multiply each patch by the (P, W) matrix `whitening`, and divide it by `sqrt(variance[corner])`.

    Returns
    -------
    (N, W) array
        In noise standard deviations, padded with zero rows to a multiple of `GROUP_SIZE`.
    """
    width = whitening.shape[1]
    whitened_patches = _allocate_buffer(-(-len(corners) // GROUP_SIZE) * GROUP_SIZE, width)
    raw = _allocate_buffer(GROUP_SIZE, width)
    for start in range(0, len(corners), GROUP_SIZE):
        for i in range(GROUP_SIZE):
            corner = corners[min(start + i, len(corners) - 1)]
            # `whitening` removes the mean, so subtracting a baseline only reduces rounding error.
            baseline = splat(image[corner])
            scale = splat(_ONE / np.sqrt(variance[corner]) if start + i < len(corners) else np.float32(0))
            for r in range(len(row_offsets)):
                values = load(image, corner + row_offsets[r])
                store(raw, i * width + r * row_length, (values - baseline) * scale)
        multiply_matrices(raw, whitening, whitened_patches[start : start + GROUP_SIZE], len(whitening))
    return whitened_patches


@kernel
def filter_by_component(
    image: Volume,
    whitened_patches: Volume,
    corners: Indices,
    noise_scales: Volume,
    order: Indices,
    counts: Indices,
    noise_filters: Volume,
    weights: Volume,
    row_offsets: Indices,
    row_length: int,
    window: Volume,
    sums: Volume,
) -> None:
    """Wiener-filter each patch y under its component k: `y - noise_scale * z @ noise_filters[k]`.

    Parameters
    ----------
    whitened_patches : (N, W) array
        The whitened patches z.
    corners, noise_scales, order : (N,) arrays
        `order` sorts the patches by component.
    counts, weights : (K,) arrays
        The patch count and the aggregation weight of each component.
    noise_filters : (K, P, W) array
    sums : (2, image.size) array
        Accumulates the weighted estimates and the weights.
    """
    width = whitened_patches.shape[1]
    batch, noise, patches = _allocate_buffer(4, width), _allocate_buffer(4, width), _allocate_buffer(4, width)
    selected, stop = np.zeros(4, np.intp), 0
    for k in range(len(counts)):
        first, stop = stop, stop + counts[k]
        for start in range(first, stop, 4):
            for i in range(4):
                patch_index = order[min(start + i, stop - 1)]
                selected[i] = corners[patch_index]
                for j in range(0, width, LANES):
                    values = load(whitened_patches, patch_index * width + j)
                    store(batch, i * width + j, values * splat(noise_scales[patch_index]))
            multiply_matrices(batch, noise_filters[k], noise, noise_filters.shape[1])
            _gather_patches(image, selected, row_offsets, row_length, np.float32(0), patches)
            for j in range(0, 4 * width, LANES):
                store(patches, j, load(patches, j) - load(noise, j))
            for i in range(min(4, stop - start)):
                _scatter_patch(patches, i, selected[i], weights[k], row_offsets, row_length, window, sums)


@kernel_helper
def _compute_distances(
    pilot: Volume, reference: int, first: int, pixel_offsets: Indices, search_rows: Indices, out: Volume
) -> None:
    """Set `out[n, x] = |patch(first + search_rows[n] + x) - patch(reference)|^2`, four rows at a time."""
    last = len(search_rows) - 1
    for n in range(0, len(search_rows), 4):
        row_a, row_b = first + search_rows[n], first + search_rows[min(n + 1, last)]
        row_c, row_d = first + search_rows[min(n + 2, last)], first + search_rows[min(n + 3, last)]
        sum_a = sum_b = sum_c = sum_d = splat(0)
        for offset in pixel_offsets:
            value = splat(pilot[np.uintp(reference + offset)])
            a, b = load(pilot, row_a + offset) - value, load(pilot, row_b + offset) - value
            c, d = load(pilot, row_c + offset) - value, load(pilot, row_d + offset) - value
            sum_a, sum_b, sum_c, sum_d = sum_a + a * a, sum_b + b * b, sum_c + c * c, sum_d + d * d
        store(out, n * LANES, sum_a)
        store(out, (n + 1) * LANES, sum_b)
        store(out, (n + 2) * LANES, sum_c)
        store(out, (n + 3) * LANES, sum_d)


@kernel_helper
def _select_nearest(distances: NDArray[np.int32], selected: Indices) -> None:
    """Select the `GROUP_SIZE` smallest distances by bisection on their order-preserving float32 bits."""
    # Invariant: at most GROUP_SIZE distances are <= low, and at least GROUP_SIZE are <= high.
    low, high = np.int32(-1), np.int32(0x7F800000)
    while high - low > 1:
        middle, count = np.int32(low + (high - low) // 2), np.int32(0)
        for i in range(len(distances)):
            count = np.int32(count + (distances[i] <= middle))
        if count > GROUP_SIZE:
            high = middle
        elif count < GROUP_SIZE:
            low = middle
        else:
            low = high = middle
    selected_count = 0
    for i in range(len(distances)):
        selected[selected_count] = i
        selected_count += distances[i] <= low
    for i in range(len(distances) if selected_count < GROUP_SIZE else 0):  # ties
        if selected_count < GROUP_SIZE and distances[i] == high:
            selected[selected_count] = i
            selected_count += 1


@kernel_helper
def _invert_matrix(matrix: Volume, off_diagonal: Volume) -> None:
    """Invert a positive definite matrix in place by Gauss-Jordan elimination. `off_diagonal` is 1 - I."""
    for k in range(GROUP_SIZE):
        index, pivot = k * GROUP_SIZE, splat(_ONE / matrix[k, k])
        matrix[k, k] = 1
        low, high = load(matrix, index) * pivot, load(matrix, index + LANES) * pivot
        mask_low, mask_high = load(off_diagonal, index), load(off_diagonal, index + LANES)
        for i in range(GROUP_SIZE):
            factor = splat(matrix[i, k])
            row = i * GROUP_SIZE
            store(matrix, row, load(matrix, row) * mask_low - factor * low)
            store(matrix, row + LANES, load(matrix, row + LANES) * mask_high - factor * high)
        store(matrix, index, low)
        store(matrix, index + LANES, high)


@kernel_helper
def _compute_filter_matrix(gram: Volume, off_diagonal: Volume, square: Volume, out: Volume) -> float:
    """Set `out = T^2 (3 - 2 T)` with `T = G (G + I)^-1`, overwriting `gram`. Return `trace(out^2)`."""
    for i in range(GROUP_SIZE):
        gram[i, i] += 1
    _invert_matrix(gram, off_diagonal)
    for j in range(0, gram.size, LANES):
        store(gram, j, splat(1) - load(off_diagonal, j) - load(gram, j))
    multiply_matrices(gram, gram, square, len(gram))
    for j in range(0, gram.size, LANES):
        store(gram, j, splat(3) * (splat(1) - load(off_diagonal, j)) - splat(2) * load(gram, j))
    multiply_matrices(square, gram, out, len(gram))
    squares = splat(0)
    for j in range(0, out.size, LANES):
        squares = squares + load(out, j) * load(out, j)
    return float(reduce_sum(squares))


@kernel
def filter_groups(
    image: Volume,
    pilot: Volume,
    variance: Volume,
    distance_penalty: Volume,
    references: Indices,
    search_rows: Indices,
    radius: int,
    pixel_offsets: Indices,
    whitening: Volume,
    ridge: float,
    row_offsets: Indices,
    row_length: int,
    window: Volume,
    sums: Volume,
) -> None:
    """Filter the `GROUP_SIZE` nearest patches of each reference collaboratively: `X = mean(Q) + F(G) Y`.

    Q and Y are the group's pilot and noisy patches. G is the Gram matrix of the centered, whitened Q, divided
    by `ridge` times the noise variance. F is `_compute_filter_matrix`.

    Parameters
    ----------
    image, pilot, variance : flat arrays
        In normalized units. `variance` is the mean noise variance of the patch at each corner.
    distance_penalty : flat array
        0 at valid corners, and infinite elsewhere.
    search_rows : (R,) array
        Offsets of the rows of the search window. R is odd.
    radius : int
        The search radius along X, below `LANES / 2`.
    whitening : (P, W) array
        It has no rows for white noise.
    sums : (2, image.size) array
        Accumulates the weighted estimates and the weights.
    """
    size = len(pixel_offsets)
    width = -(-size // GROUP_SIZE) * GROUP_SIZE
    distances, lane_penalty = _allocate_buffer(len(search_rows) + 3, LANES), _allocate_buffer(1, LANES)
    bits = distances.reshape(-1)[: len(search_rows) * LANES].view(np.int32)
    for x in range(2 * radius + 1, LANES):
        lane_penalty[0, x] = np.inf
    patches = _allocate_buffer(GROUP_SIZE, width)
    whitened_patches = _allocate_buffer(GROUP_SIZE, width)
    restored = _allocate_buffer(GROUP_SIZE, width)
    transposed, mean = _allocate_buffer(size, GROUP_SIZE), _allocate_buffer(1, width)
    gram, square = _allocate_buffer(GROUP_SIZE, GROUP_SIZE), _allocate_buffer(GROUP_SIZE, GROUP_SIZE)
    filter_matrix = _allocate_buffer(GROUP_SIZE, GROUP_SIZE)
    off_diagonal = _allocate_buffer(GROUP_SIZE, GROUP_SIZE)
    for i in range(GROUP_SIZE):
        for j in range(GROUP_SIZE):
            off_diagonal[i, j] = i != j
    selected = np.zeros(GROUP_SIZE + 1, np.intp)
    corners = selected[:GROUP_SIZE]

    for reference in references:
        _compute_distances(pilot, reference, reference - radius, pixel_offsets, search_rows, distances)
        for n in range(len(search_rows)):
            first = reference - radius + search_rows[n]
            penalty = load(distance_penalty, first) + load(lane_penalty, 0) + splat(1e-30)
            store(distances, n * LANES, load(distances, n * LANES) + penalty)
        distances[len(search_rows) // 2, radius] = 0  # the reference wins every tie
        _select_nearest(bits, selected)
        variance_sum = np.float32(0)
        for i in range(GROUP_SIZE):
            corners[i] = reference - radius + search_rows[selected[i] // LANES] + selected[i] % LANES
            variance_sum += variance[corners[i]]

        baseline, scale = pilot[reference], splat(np.sqrt(GROUP_SIZE / (ridge * variance_sum)))
        _gather_patches(pilot, corners, row_offsets, row_length, baseline, patches)
        for j in range(0, width, LANES):
            center = splat(0)
            for i in range(GROUP_SIZE):
                center = center + load(patches, i * width + j)
            center = center * splat(1 / GROUP_SIZE)
            store(mean, j, center + splat(baseline))
            for i in range(GROUP_SIZE):
                store(patches, i * width + j, (load(patches, i * width + j) - center) * scale)
        centered = patches
        if len(whitening):
            multiply_matrices(patches, whitening, whitened_patches, size)
            centered = whitened_patches
        for j in range(size):
            for i in range(GROUP_SIZE):
                transposed[j, i] = centered[i, j]
        squares = splat(0)
        for j in range(0, transposed.size, LANES):
            squares = squares + load(transposed, j) * load(transposed, j)
        trace = reduce_sum(squares)

        if trace > _MAX_TRACE:
            _gather_patches(image, corners, row_offsets, row_length, np.float32(0), restored)
            noise_gain = float(GROUP_SIZE)
        else:
            gain, noise_gain = splat(0), 0.0
            if trace > _MIN_TRACE:
                multiply_matrices(centered, transposed, gram, size)
                gain, noise_gain = splat(1), _compute_filter_matrix(gram, off_diagonal, square, filter_matrix)
                _gather_patches(image, corners, row_offsets, row_length, baseline, patches)
                multiply_matrices(filter_matrix, patches, restored, len(filter_matrix))
            for i in range(GROUP_SIZE):
                for j in range(0, width, LANES):
                    store(restored, i * width + j, gain * load(restored, i * width + j) + load(mean, j))
        weight = np.float32(1 / (0.5 + noise_gain))  # approximates inverse-variance weighting
        for i in range(GROUP_SIZE):
            _scatter_patch(restored, i, corners[i], weight, row_offsets, row_length, window, sums)
