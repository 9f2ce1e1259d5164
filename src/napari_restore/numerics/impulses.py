"""Detection of impulses: pixels that neither the noise nor a point spread function (PSF) explains.

Two tests in the (Y, X) plane must both pass. All lengths are in pixels.

Tail test. Noise with standard deviation `sigma` and an exponential tail of scale `tail_scale` exceeds
`sigma * sqrt(2 t) + tail_scale * t` with a probability below `exp(-t)` (Bernstein's inequality).

PSF test. After a Gaussian blur, any three adjacent pixels of a non-negative scene satisfy
`left * right >= (ratio * center)^2`. This predicts a minimum for the rim of a bright cluster, whereas the
rim of an impulse is 0. The test is the likelihood ratio of the two.
"""

from collections.abc import Callable
from math import exp, log, sqrt

import numpy as np

from ..core.geometry import Mask, Volume
from .defects import FlatIndices, fill_pixels
from .jit import kernel, kernel_helper

# Maps (N,) intensities at (N,) flat indices to the noise's sigma and signed tail scale.
type NoiseFunction = Callable[[Volume, FlatIndices], tuple[Volume, Volume]]

FALSE_ALARM_RATE = 1e-6  # of the tail test, per pixel and frame
TAIL_LENGTHS = -log(FALSE_ALARM_RATE)
TAIL_SIGMAS = sqrt(2 * TAIL_LENGTHS)
SPATIAL_SIGMA_FACTOR = 1.09  # the sigma of a pixel minus the median of its 8 neighbors
SHORT_TAIL_FRACTION = 0.25  # of the tail, on its opposite side: the negative lobe of sinc interpolation
_PSF_RATIO = exp(-0.5 / 0.7**2)  # for the narrowest supported PSF, with a sigma of 0.7
_MIN_LOG_ODDS = 3.0  # at most 0.7% of the narrowest spots reach it: a z-score of sqrt(2 * 3)
GAIN_OVER_TAIL_SCALE = 3.0  # for Poisson noise
# The next three are not round, so that integer data do not tie with them.
_CLUSTER_FRACTION = 0.507  # of the tested pixel's height: the cluster is its full width at half maximum
_ADJACENT_FRACTION = 0.757  # of the threshold, because charge diffuses into the adjacent pixels
_MAX_CHANGE_OVER_TEXTURE = 2.77  # a shift of one pixel rarely changes a texture by more sigmas
_MAX_CHANGE_OVER_HEIGHT = 2.07  # pulsation can triple a sharp peak
# The local texture is a noisy estimate of sigma. It counts from 1.2 sigma, and then with a margin of 60%.
_MIN_TEXTURE_OVER_SIGMA, _TEXTURE_MARGIN = 1.2, 1.6
_UPPER_QUARTILE_OVER_SIGMA = 1.15  # of absolute Gaussian values. It ignores 5 defects in 24 pixels
_RADIUS = 3  # of the window: a cluster within 2 pixels of the tested one, and its rim
_SIDE = 2 * _RADIUS + 1
_MAX_BACKGROUND_FRAME_COUNT = 8  # more do not improve the median of the neighbors
_PASS_COUNT = 2  # the second pass finds impulses that a larger one hid
FILL_DEPTH = 2  # reaches the center of a 3 x 3 cluster
IMPULSE_HALO = _PASS_COUNT * (2 * _RADIUS - 1) + FILL_DEPTH  # the radius that `remove_impulses` depends on
ANY_AREA = _SIDE**2


def remove_impulses(
    volume: Volume,
    min_height: float,
    compute_noise: NoiseFunction,
    max_area: int = ANY_AREA,
    tail_lengths: float = TAIL_LENGTHS,
) -> tuple[FlatIndices, Volume]:
    """Replace the impulses of a (Z, Y, X) array by the mean of their neighbors, in place.

    Parameters
    ----------
    min_height : float
        A lower bound of the tail test's threshold, which selects the pixels to test.
    compute_noise : NoiseFunction
        Its sigma is raised to that of the local texture.
    max_area : int
        The largest cluster. Unless it is `ANY_AREA`, lines are not impulses either.
    tail_lengths : float
        The tail test's `t`.

    Returns
    -------
    flat_indices, values : (N,) arrays
        The distinct positions, and the values that were replaced.
    """
    flat_indices, values = np.empty(0, np.intp), np.empty(0, np.float32)
    for _ in range(_PASS_COUNT):
        if not len(candidates := _find_local_outliers(volume, min_height)):
            break
        backgrounds, _ = _compute_references(volume[None], candidates)
        impulse_mask = np.zeros(volume.shape, np.bool_)
        sigmas, tail_scales = compute_noise(backgrounds, candidates)
        _mark_spatial_impulses(
            volume, candidates, backgrounds, sigmas, tail_scales, max_area, tail_lengths, impulse_mask
        )
        if not len(new_indices := np.flatnonzero(impulse_mask)):
            break
        flat_indices = np.concatenate([flat_indices, new_indices])
        values = np.concatenate([values, volume.flat[new_indices]])
        volume.flat[new_indices] = np.nan
    fill_pixels(volume, flat_indices, FILL_DEPTH, across_planes=False)
    is_filled = ~np.isnan(volume.flat[flat_indices])
    volume.flat[flat_indices[~is_filled]] = values[~is_filled]
    return flat_indices[is_filled], values[is_filled]


def find_transient_impulses(
    frames: Volume, candidates: FlatIndices, sigma_factors: Volume, compute_noise: NoiseFunction
) -> Mask:
    """Return the mask of the impulses by which (M, Z, Y, X) frames differ from each other.

    Two frames have no majority, so each pixel's reference is the frame closest to the local background.

    Parameters
    ----------
    candidates : (N,) array
        The flat indices, into one frame, of the pixels to test.
    sigma_factors : (M,) array
        Each frame's sigma, relative to that of `compute_noise`.
    """
    backgrounds, references = _compute_references(frames, candidates)
    # The peak of a sharp spot is noisier than its background.
    sigmas, tail_scales = compute_noise(backgrounds, candidates)
    sigmas = np.fmax(sigmas, compute_noise(references, candidates)[0])
    impulse_mask = np.zeros(frames.shape, np.bool_)
    _mark_transient_impulses(
        frames, candidates, backgrounds, sigmas, tail_scales, sigma_factors, impulse_mask
    )
    return impulse_mask


def _compute_references(frames: Volume, flat_indices: FlatIndices) -> tuple[Volume, Volume]:
    """Return the median of each pixel's 8 neighbors in the frames, and the pixel's value closest to it."""
    backgrounds, references = np.empty((2, len(flat_indices)), np.float32)
    _fill_references(frames, flat_indices, backgrounds, references)
    return backgrounds, references


def _find_local_outliers(volume: Volume, min_height: float) -> FlatIndices:
    """Find the pixels that are more than `min_height` above, or below, most of their 8 neighbors."""
    if min_height == np.inf or min(volume.shape[1:]) < 3:
        return np.empty(0, np.intp)
    outlier_mask = np.empty(volume.shape, np.bool_)
    _mark_local_outliers(volume, np.float32(min_height), outlier_mask)
    return np.flatnonzero(outlier_mask)


@kernel_helper
def _insert_sorted(values: Volume, count: int, value: float) -> int:
    """Insert `value`, unless it is NaN, into the sorted `values[:count]`, and return the new count."""
    if np.isnan(value):
        return count
    index = count
    while index > 0 and values[index - 1] > value:
        values[index] = values[index - 1]
        index -= 1
    values[index] = value
    return count + 1


@kernel_helper
def _get_median(values: Volume, count: int) -> float:
    return (values[(count - 1) // 2] + values[count // 2]) / 2 if count else np.nan


@kernel_helper
def _get_pixel(plane: Volume, y: int, x: int) -> float:
    return plane[y, x] if 0 <= y < plane.shape[0] and 0 <= x < plane.shape[1] else np.nan


@kernel_helper
def _insert_ring(values: Volume, count: int, plane: Volume, y: int, x: int, radius: int) -> int:
    for j in range(-radius, radius + 1):
        for i in range(-radius, radius + 1):
            if max(abs(j), abs(i)) == radius:
                count = _insert_sorted(values, count, _get_pixel(plane, y + j, x + i))
    return count


@kernel_helper
def _estimate_slope(plane: Volume, y: int, x: int, dy: int, dx: int, scratch: Volume) -> float:
    """Return the slope along (dy, dx) that 4 of the 5 differences across the pixel's 5 x 5 window reach."""
    position, length = (y, plane.shape[0]) if dy else (x, plane.shape[1])
    before, after, count = min(2, position), min(2, length - 1 - position), 0  # shorter at the border
    for k in range(-2, 3):
        row, column = y + k * dx, x + k * dy
        difference = _get_pixel(plane, row + after * dy, column + after * dx)
        difference -= _get_pixel(plane, row - before * dy, column - before * dx)
        count = _insert_sorted(scratch, count, difference / (before + after))
    return max(scratch[1], 0.0) + min(scratch[count - 2], 0.0) if count > 2 else 0.0


@kernel_helper
def _extract_detrended_window(plane: Volume, y: int, x: int, window: Volume, scratch: Volume) -> None:
    slope_y, slope_x = (
        _estimate_slope(plane, y, x, 1, 0, scratch),
        _estimate_slope(plane, y, x, 0, 1, scratch),
    )
    for j in range(-_RADIUS, _RADIUS + 1):
        for i in range(-_RADIUS, _RADIUS + 1):
            window[_RADIUS + j, _RADIUS + i] = _get_pixel(plane, y + j, x + i) - slope_y * j - slope_x * i


@kernel_helper
def _find_closest_frame(frames: Volume, z: int, y: int, x: int, target: float) -> int:
    closest_index, min_distance = 0, np.inf
    for k in range(len(frames)):
        if abs(frames[k, z, y, x] - target) < min_distance:
            closest_index, min_distance = k, abs(frames[k, z, y, x] - target)
    return closest_index


@kernel_helper
def _unravel_index(flat_index: int, row_count: int, width: int) -> tuple[int, int, int]:
    return flat_index // (row_count * width), flat_index // width % row_count, flat_index % width


@kernel_helper
def _compute_threshold(sigma: float, tail_scale: float, height: float, tail_lengths: float) -> float:
    """Return the tail test's threshold on the side of `height`."""
    fraction = 1.0 if height * tail_scale > 0 else SHORT_TAIL_FRACTION
    return sqrt(2 * tail_lengths) * sigma + tail_lengths * fraction * abs(tail_scale)


@kernel_helper
def _find_cluster(window: Volume, cluster: Mask) -> int:
    """Mark the bright pixels that are 8-connected to the center of `window`, and return their number.

    The result is 0 if the center is only the flank of a much brighter pixel.
    """
    level = _CLUSTER_FRACTION * window[_RADIUS, _RADIUS]
    if not level > 0:
        return 0
    for j in range(_SIDE):
        for i in range(_SIDE):
            cluster[j, i] = j == _RADIUS and i == _RADIUS
    area, previous_area = 1, 0
    while area > previous_area:
        previous_area = area
        for y in range(1, _SIDE - 1):
            for x in range(1, _SIDE - 1):
                if not cluster[y, x]:
                    continue
                if _CLUSTER_FRACTION * window[y, x] > window[_RADIUS, _RADIUS]:
                    return 0
                for j in range(y - 1, y + 2):
                    for i in range(x - 1, x + 2):
                        if window[j, i] > level and not cluster[j, i]:
                            cluster[j, i] = True
                            area += 1
    return area


@kernel_helper
def _reaches_border(cluster: Mask) -> bool:
    count = 0
    for k in range(_SIDE):
        count += cluster[0, k] or cluster[-1, k] or cluster[k, 0] or cluster[k, -1]
    return count > 0


@kernel_helper
def _raise_to_texture(
    window: Volume, cluster: Mask, background: float, sigma: float, scratch: Volume
) -> float:
    """Raise `sigma` to the spread of the 5 x 5 pixels outside the cluster, which fine texture increases."""
    count = 0
    for j in range(1, _SIDE - 1):
        for i in range(1, _SIDE - 1):
            if not cluster[j, i]:
                count = _insert_sorted(scratch, count, abs(window[j, i] - background))
    texture = scratch[3 * count // 4] / _UPPER_QUARTILE_OVER_SIGMA if count else np.inf
    return sigma + _TEXTURE_MARGIN * max(0.0, texture - _MIN_TEXTURE_OVER_SIGMA * sigma)


@kernel_helper
def _exceeds_texture_limit(
    plane: Volume, y: int, x: int, background: float, sigma: float, max_sigma: float, scratch: Volume
) -> bool:
    """Predict that `_raise_to_texture` exceeds `max_sigma`, by counting. It ends most tests early."""
    if not (2 <= y < plane.shape[0] - 2 and 2 <= x < plane.shape[1] - 2):
        return False
    texture = (max_sigma - sigma) / _TEXTURE_MARGIN + _MIN_TEXTURE_OVER_SIGMA * sigma
    limit, inverse_height = _UPPER_QUARTILE_OVER_SIGMA * texture, 1 / (plane[y, x] - background)
    slope_y, slope_x = (
        _estimate_slope(plane, y, x, 1, 0, scratch),
        _estimate_slope(plane, y, x, 0, 1, scratch),
    )
    count = 0
    for j in range(-2, 3):
        for i in range(-2, 3):
            deviation = plane[y + j, x + i] - slope_y * j - slope_x * i - background
            count += (abs(deviation) > limit) & (deviation * inverse_height < _CLUSTER_FRACTION)
    return count > 5 * 5 // 4


@kernel_helper
def _lacks_psf(window: Volume, cluster: Mask, sigma: float, tail_scale: float) -> bool:
    """Test a rim of 0 against the rim that the narrowest PSF predicts, by a Gaussian likelihood ratio."""
    log_odds = 0.0
    for y in range(1, _SIDE - 1):
        for x in range(1, _SIDE - 1):
            if not cluster[y, x]:
                continue
            for dy, dx in ((0, 1), (0, -1), (1, 0), (-1, 0)):
                if cluster[y + dy, x + dx] or np.isnan(window[y + dy, x + dx]):
                    continue
                predicted = _PSF_RATIO * window[y, x]
                opposite = window[y - dy, x - dx]
                if window[y + dy, x + dx] > predicted and window[y + dy, x + dx] > opposite:
                    continue  # the darker side tests the inequality
                if opposite > predicted:
                    predicted *= predicted / opposite
                observed = max(window[y + dy, x + dx], -TAIL_SIGMAS * sigma)  # it may be a dead pixel
                variance = sigma**2 + GAIN_OVER_TAIL_SCALE * abs(tail_scale) * predicted
                log_odds += predicted * (predicted - 2 * observed) / (2 * variance)
    return log_odds > _MIN_LOG_ODDS


@kernel_helper
def _mark_cluster(window: Volume, cluster: Mask, threshold: float, y: int, x: int, plane_mask: Mask) -> None:
    for j in range(1, _SIDE - 1):
        for i in range(1, _SIDE - 1):
            is_adjacent = max(abs(j - _RADIUS), abs(i - _RADIUS)) == 1
            if cluster[j, i] or (is_adjacent and window[j, i] > _ADJACENT_FRACTION * threshold):
                plane_mask[y + j - _RADIUS, x + i - _RADIUS] = True


@kernel
def _fill_references(
    frames: Volume, flat_indices: FlatIndices, backgrounds: Volume, references: Volume
) -> None:
    frame_count, _, height, width = frames.shape
    ring = np.empty(8 * _MAX_BACKGROUND_FRAME_COUNT, np.float32)
    for n in range(len(flat_indices)):
        z, y, x = _unravel_index(flat_indices[n], height, width)
        count = 0
        for k in range(min(frame_count, _MAX_BACKGROUND_FRAME_COUNT)):
            count = _insert_ring(ring, count, frames[k, z], y, x, 1)
        backgrounds[n] = _get_median(ring, count)
        references[n] = frames[_find_closest_frame(frames, z, y, x, backgrounds[n]), z, y, x]


@kernel
def _mark_spatial_impulses(
    volume: Volume,
    candidates: FlatIndices,
    backgrounds: Volume,
    sigmas: Volume,
    tail_scales: Volume,
    max_area: int,
    tail_lengths: float,
    impulse_mask: Mask,
) -> None:
    _, row_count, width = volume.shape
    window, cluster = np.empty((_SIDE, _SIDE), np.float32), np.empty((_SIDE, _SIDE), np.bool_)
    ordered = np.empty(_SIDE**2, np.float32)
    for n in range(len(candidates)):
        z, y, x = _unravel_index(candidates[n], row_count, width)
        plane = volume[z]
        height = plane[y, x] - backgrounds[n]
        if not abs(height) > _compute_threshold(
            SPATIAL_SIGMA_FACTOR * sigmas[n], tail_scales[n], height, tail_lengths
        ):
            continue
        tail = _compute_threshold(0.0, tail_scales[n], height, tail_lengths)
        max_sigma = (abs(height) - tail) / (SPATIAL_SIGMA_FACTOR * sqrt(2 * tail_lengths))
        if _exceeds_texture_limit(plane, y, x, backgrounds[n], sigmas[n], max_sigma, ordered):
            continue
        _extract_detrended_window(plane, y, x, window, ordered)
        # The adjacent pixels contain the PSF, so the window's baseline is the next ring.
        baseline = _get_median(ordered, _insert_ring(ordered, 0, window, _RADIUS, _RADIUS, 2))
        for j in range(_SIDE):
            for i in range(_SIDE):
                window[j, i] = np.sign(height) * (window[j, i] - baseline)
        background = np.sign(height) * (backgrounds[n] - baseline)
        area = _find_cluster(window, cluster)
        if area == 0 or area > max_area:
            continue
        if max_area < ANY_AREA and _reaches_border(cluster):
            continue
        sigma = _raise_to_texture(window, cluster, background, sigmas[n], ordered)
        threshold = _compute_threshold(SPATIAL_SIGMA_FACTOR * sigma, tail_scales[n], height, tail_lengths)
        if abs(height) > threshold and _lacks_psf(window, cluster, sigma, tail_scales[n]):
            _mark_cluster(window, cluster, threshold, y, x, impulse_mask[z])


@kernel
def _mark_transient_impulses(
    frames: Volume,
    candidates: FlatIndices,
    backgrounds: Volume,
    sigmas: Volume,
    tail_scales: Volume,
    sigma_factors: Volume,
    impulse_mask: Mask,
) -> None:
    frame_count, _, row_count, width = frames.shape
    window, cluster = np.empty((_SIDE, _SIDE), np.float32), np.empty((_SIDE, _SIDE), np.bool_)
    ordered = np.empty(_SIDE**2, np.float32)
    for n in range(len(candidates)):
        z, y, x = _unravel_index(candidates[n], row_count, width)
        reference_index = _find_closest_frame(frames, z, y, x, backgrounds[n])
        reference = frames[reference_index, z]
        min_height = -1.0
        for k in range(frame_count):
            plane, height = frames[k, z], frames[k, z, y, x] - reference[y, x]
            sigma = sigmas[n] * np.sqrt(sigma_factors[k] ** 2 + sigma_factors[reference_index] ** 2)
            threshold = _compute_threshold(sigma, tail_scales[n], height, TAIL_LENGTHS)
            if not abs(height) > threshold:
                continue
            if min_height < 0:  # jitter and pulsation change sharp structures in proportion to their contrast
                _extract_detrended_window(reference, y, x, window, ordered)
                background = _get_median(ordered, _insert_ring(ordered, 0, window, _RADIUS, _RADIUS, 1))
                cluster.fill(False)
                texture = _raise_to_texture(window, cluster, background, sigmas[n], ordered)
                peak_change = _MAX_CHANGE_OVER_HEIGHT * abs(reference[y, x] - backgrounds[n])
                min_height = max(_MAX_CHANGE_OVER_TEXTURE * texture, peak_change)
            if abs(height) <= min_height:
                continue
            for j in range(_SIDE):
                for i in range(_SIDE):
                    row, column = y + j - _RADIUS, x + i - _RADIUS
                    difference = _get_pixel(plane, row, column) - _get_pixel(reference, row, column)
                    window[j, i] = np.sign(height) * difference
            if not _find_cluster(window, cluster):
                continue
            local_sigma = _raise_to_texture(window, cluster, 0.0, sigma, ordered)  # the model may be too low
            threshold = _compute_threshold(local_sigma, tail_scales[n], height, TAIL_LENGTHS)
            if abs(height) > threshold and _lacks_psf(window, cluster, sigma, tail_scales[n]):
                _mark_cluster(window, cluster, threshold, y, x, impulse_mask[k, z])


@kernel
def _mark_local_outliers(volume: Volume, min_height: np.float32, outlier_mask: Mask) -> None:
    depth, height, width = volume.shape
    sign_sums = np.empty(width, np.float32)
    for z in range(depth):
        for y in range(height):
            row = volume[z, y]
            for x in range(width):
                sign_sums[x] = 0
            for k in range(9):
                neighbor_row = volume[z, height - 1 - abs(height - 1 - abs(y + k // 3 - 1))]
                offset = k % 3 - 1
                centers, neighbors, sums = row[1:], neighbor_row[1 + offset :], sign_sums[1:]
                for x in range(width - 2):
                    difference = centers[x] - neighbors[x]
                    sums[x] += np.float32(difference > min_height) - np.float32(difference < -min_height)
                for x in range(0, width, width - 1):
                    difference = row[x] - neighbor_row[width - 1 - abs(width - 1 - abs(x + offset))]
                    sign_sums[x] += np.float32(difference > min_height) - np.float32(difference < -min_height)
            for x in range(width):
                outlier_mask[z, y, x] = abs(sign_sums[x]) > 4
