"""Detection of blank and saturated regions, and filling of missing pixels."""

import numpy as np
from numpy.typing import NDArray

from ..core.geometry import Mask, Volume
from .jit import kernel

type FlatIndices = NDArray[np.intp]  # into a flattened volume


def find_constant_regions(image: Volume, low_count_level: float, factors: tuple[int, int] = (1, 1)) -> Mask:
    """Return the (Z, Y, X) mask of noise-free regions above `low_count_level`: padding, saturation, text.

    If each pixel was replicated by `factors` along Y and X, a region must be constant in the original too.
    """
    mask = _find_constant_regions(image, low_count_level)
    if max(factors) > 1:
        original = _find_constant_regions(image[:, :: factors[0], :: factors[1]], low_count_level)
        replicated = original.repeat(factors[0], 1).repeat(factors[1], 2)[:, : mask.shape[1], : mask.shape[2]]
        mask &= _apply_maximum_filter(replicated, max(factors) - 1)
    return mask


def _find_constant_regions(image: Volume, low_count_level: float) -> Mask:
    equals_left, equals_above = image[..., 1:] == image[..., :-1], image[:, 1:] == image[:, :-1]
    constant_along_x = np.ones(image.shape, np.bool_)
    constant_along_x[..., 1:] = equals_left
    constant_along_x[..., :-1] &= equals_left
    is_constant: Mask = constant_along_x & (image > low_count_level)  # in the 3 x 3 neighborhood
    is_constant[:, 1:] &= constant_along_x[:, :-1] & equals_above
    is_constant[:, :-1] &= constant_along_x[:, 1:] & equals_above
    if not is_constant.any():
        return is_constant
    # Noise that is clipped at 0 has small constant patches too, but always with a higher value nearby.
    seeds = is_constant & (_apply_maximum_filter(image, 3) == image)
    return _apply_maximum_filter(is_constant & _apply_maximum_filter(seeds, 3), 1)


def fill_missing(volume: Volume, layer_count: int, *, across_planes: bool) -> None:
    """Replace NaN in a (Z, Y, X) array by its valid neighbors' mean, in place, `layer_count` pixels deep."""
    fill_pixels(volume, np.flatnonzero(np.isnan(volume)), layer_count, across_planes=across_planes)


def fill_pixels(volume: Volume, flat_indices: FlatIndices, layer_count: int, *, across_planes: bool) -> None:
    """Apply `fill_missing` to the NaN at `flat_indices` only."""
    for _ in range(layer_count):
        if not len(flat_indices):
            return
        means = np.empty(len(flat_indices), np.float32)
        _average_neighbors(volume, flat_indices, int(across_planes), means)
        volume.flat[flat_indices] = means
        flat_indices = flat_indices[np.isnan(means)]


def _apply_maximum_filter[Scalar: np.generic](array: NDArray[Scalar], radius: int) -> NDArray[Scalar]:
    """Return the maximum within `radius` pixels along Y and X, ignoring NaN."""
    for _ in range(2):
        source, array = array.swapaxes(1, 2), array.swapaxes(1, 2).copy(order="K")
        for offset in range(1, radius + 1):
            np.fmax(array[:, offset:], source[:, :-offset], out=array[:, offset:])
            np.fmax(array[:, :-offset], source[:, offset:], out=array[:, :-offset])
    return array


@kernel
def _average_neighbors(volume: Volume, flat_indices: FlatIndices, radius_z: int, means: Volume) -> None:
    depth, height, width = volume.shape
    for n in range(len(flat_indices)):
        index = flat_indices[n]
        z, y, x = index // (height * width), index // width % height, index % width
        total, valid_count = 0.0, 0
        for k in range(max(0, z - radius_z), min(depth, z + radius_z + 1)):
            for j in range(max(0, y - 1), min(height, y + 2)):
                for i in range(max(0, x - 1), min(width, x + 2)):
                    if not np.isnan(volume[k, j, i]):
                        total += volume[k, j, i]
                        valid_count += 1
        means[n] = total / valid_count if valid_count else np.nan
