"""Gaussian templates at the points of detected features, and least-squares fits with them."""

from collections.abc import Sequence

import numpy as np

from ...core.geometry import Floats, Volume
from ...numerics.filters import compute_gaussian_taps
from ...numerics.jit import kernel
from .detection import Detections, Indices


class Templates:
    """One template for each of K features: the sum of Gaussians with `sigmas`, in pixels, at its points."""

    def __init__(self, detections: Detections, sigmas: Sequence[float]) -> None:
        self._points, self._labels = detections.points, detections.labels
        self._taps = list(map(compute_gaussian_taps, sigmas))

    def compute_inner_products(self, volume: Volume) -> Floats:
        """Return the (K,) inner products of the templates with a (Z, Y, X) array."""
        values, (z_taps, y_taps, x_taps) = np.empty(len(self._points)), self._taps
        _apply_gaussians(volume, self._points, values, z_taps, y_taps, x_taps, False)
        return np.asarray(np.bincount(self._labels, values), float)

    def add_to(self, volume: Volume, amplitudes: Floats) -> Volume:
        """Add the templates times their (K,) amplitudes to a (Z, Y, X) array in place, and return it."""
        z_taps, y_taps, x_taps = self._taps
        _apply_gaussians(volume, self._points, amplitudes[self._labels], z_taps, y_taps, x_taps, True)
        return volume

    def compute_step_sizes(self, weights: Floats, shape: Sequence[int]) -> Floats:
        """Return the (K,) factors that turn inner products into amplitudes.

        This is one step of the simultaneous algebraic reconstruction technique. For an isolated feature it
        gives its positive weight times the least-squares amplitude. Overlapping features share the
        amplitude, so they do not overshoot.
        """
        return weights**2 / self.compute_inner_products(self.add_to(np.zeros(shape, np.float32), weights))


@kernel
def _apply_gaussians(
    volume: Volume,
    points: Indices,
    values: Floats,
    z_taps: Volume,
    y_taps: Volume,
    x_taps: Volume,
    is_adjoint: bool,
) -> None:
    """values[n] = sum(volume * taps centered on points[n]). The adjoint adds values[n] * taps to `volume`."""
    depth, height, width = volume.shape
    line = np.empty(len(x_taps), np.float32)
    for index in range(len(points)):
        z = points[index, 0] - len(z_taps) // 2
        y = points[index, 1] - len(y_taps) // 2
        x = points[index, 2] - len(x_taps) // 2
        # Unsigned indices spare the check for negative ones, which would prevent vectorization.
        start, first_tap = np.uint64(max(0, x)), max(0, -x)
        length = np.uint64(min(width, x + len(x_taps)) - max(0, x))
        for i in range(np.int64(length)):
            line[i] = values[index] * x_taps[first_tap + i] if is_adjoint else 0
        for k in range(max(0, z), min(depth, z + len(z_taps))):
            for j in range(max(0, y), min(height, y + len(y_taps))):
                weight = z_taps[k - z] * y_taps[j - y]
                if is_adjoint:
                    for offset in range(length):
                        volume[k, j, start + offset] += weight * line[offset]
                else:
                    for offset in range(length):
                        line[offset] += weight * volume[k, j, start + offset]
        if not is_adjoint:
            values[index] = 0
            for i in range(np.int64(length)):
                values[index] += line[i] * x_taps[first_tap + i]
