"""Separable filters. Borders are mirrored about the edge sample."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from ..core.geometry import Shape, Volume
from .jit import kernel, kernel_helper

IDENTITY = np.ones(1, np.float32)


def correlate_volume(volume: Volume, taps: Sequence[ArrayLike], steps: Shape = (1, 1, 1)) -> Volume:
    """Correlate a (Z, Y, X) volume with odd-length `taps` per axis, and decimate it by `steps`."""
    taps_z, taps_y, taps_x = [np.ascontiguousarray(axis_taps, np.float32) for axis_taps in taps]
    depth, height, width = volume.shape
    volume = np.ascontiguousarray(volume, np.float32)
    shape = -(-depth // steps[0]), -(-height // steps[1]), -(-width // steps[2])
    if steps[0] > 1 or taps_z.tolist() != [1]:
        if depth == 1:
            taps_y = taps_y * taps_z.sum()
        else:
            planes = np.empty((1, shape[0], height * width), np.float32)
            _correlate_planes(volume.reshape(1, depth, -1), taps_z, IDENTITY, steps[0], 1, planes)
            volume = planes.reshape(-1, height, width)
    filtered = np.empty(shape, np.float32)
    _correlate_planes(volume, taps_y, taps_x, steps[1], steps[2], filtered)
    return filtered


@lru_cache(256)
def compute_gaussian_taps(sigma: float) -> Volume:
    """Return normalized Gaussian taps, truncated at 3 `sigma` pixels. The array is cached and shared."""
    radius = int(3 * sigma + 0.5)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / max(sigma, 1e-6)) ** 2)
    return np.asarray(taps / taps.sum(), np.float32)


def blur_volume(volume: Volume, sigmas: Sequence[float]) -> Volume:
    """Apply a Gaussian filter to a (Z, Y, X) volume, with `sigmas` in pixels."""
    return correlate_volume(volume, [compute_gaussian_taps(sigma) for sigma in sigmas])


def compute_box_mean(volume: Volume, sizes: Sequence[int]) -> Volume:
    """Apply a uniform filter to a (Z, Y, X) volume, with odd `sizes` in pixels."""
    return correlate_volume(volume, [np.full(size, 1 / size) for size in sizes])


@kernel_helper
def _mirror_index(index: int, length: int) -> int:
    period = max(1, 2 * length - 2)
    index %= period
    return index if index < length else period - index


@kernel
def _correlate_planes(
    planes: Volume, taps_y: Volume, taps_x: Volume, step_y: int, step_x: int, out: Volume
) -> None:
    depth, height, width = planes.shape
    radius_y, radius_x = len(taps_y) // 2, len(taps_x) // 2
    padded = np.empty(width + 2 * radius_x, np.float32)
    interior = padded[radius_x : radius_x + width]
    total = np.empty(width, np.float32)
    for z in range(depth):
        for y in range(out.shape[1]):
            for x in range(width):
                interior[x] = 0
            for k in range(len(taps_y)):
                row, tap = planes[z, _mirror_index(y * step_y + k - radius_y, height)], taps_y[k]
                for x in range(width):
                    interior[x] += tap * row[x]
            for k in range(radius_x):
                padded[k] = interior[_mirror_index(k - radius_x, width)]
                padded[radius_x + width + k] = interior[_mirror_index(width + k, width)]
            target = out[z, y] if step_x == 1 else total
            for x in range(width):
                target[x] = 0
            for k in range(len(taps_x)):
                row, tap = padded[k:], taps_x[k]
                for x in range(width):
                    target[x] += tap * row[x]
            if step_x > 1:
                for x in range(out.shape[2]):
                    out[z, y, x] = total[x * step_x]
