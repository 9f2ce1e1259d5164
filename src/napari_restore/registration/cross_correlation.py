"""Initialization of a frame's shift, from the peak of its cross-correlation with the reference."""

from collections.abc import Sequence
from functools import cache, reduce

import numpy as np
from numpy.typing import NDArray

from ..core.geometry import Floats, Shape, Volume
from .frame_pyramid import FramePyramid, drop_nan

_MIN_LEVEL_VOXELS = 2**12
_MAX_PATTERN_FRACTION = 0.1  # of the level's variance
_HIGHPASS_CUTOFF = 0.03  # cycles per pixel of the level; lower frequencies may be illumination
_MIN_AXIS_LENGTH = 6


class CrossCorrelator:
    """Correlates frames with one reference by FFT, and caches the reference's spectra."""

    def __init__(self, reference: FramePyramid) -> None:
        self._reference = reference
        self._spectra: dict[int, NDArray[np.complex64]] = {}

    def find_peak(self, frame: FramePyramid, pattern_variance: float) -> Floats:
        """Return the (3,) shift in pixels of the window, rounded to the grid of a coarse level."""
        level_index = min(1, frame.find_coarsest_level(_MIN_LEVEL_VOXELS))
        # Fixed-pattern noise adds a peak at zero shift, which is lower on a coarser level.
        while pattern_variance and level_index < min(2, len(frame.levels) - 1):
            max_variance = _MAX_PATTERN_FRACTION * drop_nan(frame.levels[level_index]).var()
            if pattern_variance * frame.layout.compute_noise_gain(level_index, 1) < max_variance:
                break
            level_index += 1
        shape = frame.levels[level_index].shape
        if not (axes := _get_search_axes(shape)):
            return np.zeros(3)
        if level_index not in self._spectra:
            reference_spectrum = _compute_spectrum(self._reference.levels[level_index])
            self._spectra[level_index] = reference_spectrum.conj() * _compute_highpass(shape)
        spectrum = _compute_spectrum(frame.levels[level_index]) * self._spectra[level_index]
        # The planes or lines of a short axis have one common shift along the other axes.
        spectrum = spectrum.sum(axis=tuple({0, 1, 2} - set(axes)), keepdims=True)
        correlation = np.fft.irfftn(spectrum, [shape[axis] for axis in axes], axes)
        peak = np.unravel_index(correlation.argmax(), correlation.shape)
        lags = [(int(index) + n // 2) % n - n // 2 for index, n in zip(peak, shape, strict=True)]
        return np.multiply(lags, frame.layout.factors[level_index], dtype=float)


def _get_search_axes(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis for axis, length in enumerate(shape) if length >= _MIN_AXIS_LENGTH)


def _compute_spectrum(level: Volume) -> NDArray[np.complex64]:
    """Return the FFT of the tapered level, without the polynomial trend of static, uneven illumination."""
    if len(values := drop_nan(level)) < level.size:
        level = np.where(np.isnan(level), values.sum() / max(1, len(values)), level)
    basis_y, basis_x = map(_compute_polynomial_basis, level.shape[1:])
    detrended = level - basis_y @ (basis_y.T @ level @ basis_x) @ basis_x.T
    axes = _get_search_axes(level.shape)
    return np.asarray(np.fft.rfftn(detrended * _compute_taper(level.shape), axes=axes))


@cache
def _compute_polynomial_basis(length: int) -> Volume:
    """Return orthonormal polynomials up to degree 4 as columns, or fewer for a short axis."""
    return np.linalg.qr(np.vander(np.linspace(-1, 1, length), min(5, length // 8 + 1)))[0].astype(np.float32)


@cache
def _compute_taper(shape: Shape) -> Volume:
    """Return a Tukey window that tapers the outer eighths, so that the borders do not correlate."""
    ramps = [np.minimum(np.arange(n) + 0.5, n - 0.5 - np.arange(n)) * 8 / n for n in shape]
    tapers = [np.sin(np.minimum(ramp, 1) * np.pi / 2) ** 2 for ramp in ramps]
    return np.asarray(reduce(np.multiply.outer, tapers), np.float32)


@cache
def _compute_highpass(shape: Shape) -> Volume:
    axes = _get_search_axes(shape)
    frequencies = [
        np.zeros(1) if axis not in axes else (np.fft.rfftfreq if axis == axes[-1] else np.fft.fftfreq)(n)
        for axis, n in enumerate(shape)
    ]
    squared_frequency = reduce(np.add.outer, [frequency**2 for frequency in frequencies])
    return np.asarray(squared_frequency / (squared_frequency + _HIGHPASS_CUTOFF**2), np.float32)
