"""Estimation of the noise autocorrelation, truncated to its significant lags and made positive definite."""

from collections.abc import Sequence

import numpy as np
from scipy import fft

from ..core.execution import ExecutionContext
from ..core.geometry import Floats, Volume

MAX_LAGS = (6, 16, 32)  # in pixels along Z, Y and X. Scan lines run along X
_MAX_VOLUME_LAGS = (6, 14, 16)
_MIN_Z_SCORE = 5.0  # high, because thousands of lags are tested
_MIN_CORRELATION = 0.012
_MIN_BASELINE = 5e-4
_BLUR_SIGMAS = (1.0, 2.0, 4.0, 8.0)  # in pixels; these low-pass filters approximate the pyramid levels
_POWER_TOLERANCE = 0.12
_MIN_POWER = 1e-3  # at any frequency, relative to the mean. Whitening divides by the power
_MAX_ITERATIONS = 8
_AXES = (-3, -2, -1)


def estimate_autocorrelation(fields: Sequence[tuple[Volume, Volume]], context: ExecutionContext) -> Volume:
    """Estimate the (Z, Y, X) autocorrelation by FFT. It has odd lengths and 1 at its center.

    Parameters
    ----------
    fields : sequence of ((N, Z, Y, X) array, (Z, Y, X) array)
        Unit-variance noise multiplied by a weight, and that weight.
    """
    radius = np.minimum(MAX_LAGS, np.min([weight.shape for _, weight in fields], axis=0) // 3)
    if radius[0]:  # a 3-D box would otherwise contain too many lags to estimate
        radius = np.minimum(radius, _MAX_VOLUME_LAGS)

    def correlate(volumes: Volume) -> Floats:
        """Return the sum of products at each lag."""
        multiple = [1 if n < 8 else 4 if n < 128 else 32 for n in volumes.shape[1:]]  # fast FFT lengths
        size = (-(-(volumes.shape[1:] + radius) // multiple) * multiple).tolist()
        axes = [axis for axis in _AXES if size[axis] > 1 or axis == -1]
        spectra = fft.rfftn(volumes, [size[axis] for axis in axes], axes, norm="ortho")
        sums = (spectra.real**2 + spectra.imag**2).sum(axis=0)
        for axis in axes[:-1]:
            sums = fft.ifft(sums, axis=axis).take(np.arange(-radius[axis], radius[axis] + 1), axis)
        sums = fft.irfft(sums, size[2]).take(np.arange(-radius[2], radius[2] + 1), 2)
        return np.asarray(sums * np.prod(size, dtype=float), float)

    sums = context.map(correlate, [array for noise, weight in fields for array in (noise, weight[None])])
    products = np.sum(sums[::2], axis=0)
    pair_counts = np.sum([len(noise) * n for (noise, _), n in zip(fields, sums[1::2], strict=True)], axis=0)
    center = tuple(radius)
    if not products[center] > 0:
        return np.ones((1, 1, 1), np.float32)
    covariance = products / np.maximum(pair_counts, 0.1 * pair_counts[center])
    # Covariance at long off-axis lags comes from slow changes of the scene between frames.
    _, y, x = np.ogrid[tuple(slice(-n, n + 1) for n in radius)]
    distant = (np.minimum(abs(y), abs(x)) > 2) & (np.hypot(y, x) > 12)
    if distant.any():
        baseline = covariance[:, distant[0]].mean() / covariance[center]
        if baseline > _MIN_BASELINE:
            covariance -= min(baseline, 0.9) * covariance[center]
    return make_positive_definite(_truncate_lags(covariance / covariance[center], float(pair_counts[center])))


def _truncate_lags(correlation: Floats, sample_count: float) -> Floats:
    """Truncate to the smallest box that contains the significant lags and preserves the low-pass power."""
    center = np.array(correlation.shape) // 2
    lags = [np.abs(np.arange(-n, n + 1)) for n in center]
    energy = np.sum(correlation[np.abs(correlation) > 0.05] ** 2)
    # Correlation beyond the maximum lag reduces the effective sample count, as the distant rows show.
    if (distant := correlation[:, lags[1] > 8]).size:
        sample_count = min(sample_count, energy / (np.mean(distant**2) + 1e-30))
    error = np.sqrt(energy / sample_count)  # Bartlett's formula
    significant = np.abs(correlation) > max(_MIN_CORRELATION, _MIN_Z_SCORE * error)
    radius = np.zeros(3, int)
    for axis, n in enumerate(center):
        offsets = np.flatnonzero(np.moveaxis(significant, axis, 0)[n + 1 :].any(axis=(1, 2))) + 1
        # An isolated distant lag is a false positive.
        radius[axis] = offsets[np.logical_and.accumulate(np.diff(offsets, prepend=0) <= 3)].max(initial=0)

    # The variance after a blur is the Gaussian-weighted sum of all lags, including insignificant ones.
    windows = [np.exp(-((lag / (2 * np.array(_BLUR_SIGMAS)[:, None])) ** 2)) for lag in lags]
    windows[0] = windows[0] ** 4  # Z is downsampled later and less often
    weighted = np.einsum("sz,sy,sx->szyx", *windows) * correlation
    for axis, n in enumerate(center, 1):
        folded = np.moveaxis(weighted, axis, 0)
        folded = np.concatenate([folded[n : n + 1], folded[n + 1 :] + folded[:n][::-1]])
        weighted = np.moveaxis(folded.cumsum(axis=0), 0, axis)
    total_power = np.abs(weighted[:, -1:, -1:, -1:])  # `weighted` is now the power within each box
    scale_windows = zip(*windows, strict=True)
    errors = np.array([_compute_power_error(correlation, window, sample_count) for window in scale_windows])
    tolerance = _POWER_TOLERANCE * total_power + 3.5 * errors[:, None, None, None] + 0.03
    boxes = np.argwhere((np.abs(weighted - weighted[:, -1:, -1:, -1:]) <= tolerance).all(axis=0))
    boxes = boxes[(boxes >= radius).all(axis=1)]
    box = boxes[np.argmin(np.prod(2 * boxes + 1, axis=1))]
    # Taper the insignificant lags, because a hard cutoff causes spectral leakage.
    inner = np.maximum(radius, box * 2 // 3)
    outer = np.minimum(2 * box - inner, center)
    tapers = [
        np.cos(np.pi / 2 * np.maximum(lag[lag <= end] - start, 0) / (end + 1 - start)) ** 2
        for lag, start, end in zip(lags, inner, outer, strict=True)
    ]
    truncated = correlation[np.ix_(*(lag <= end for lag, end in zip(lags, outer, strict=True)))]
    return np.asarray(truncated * np.einsum("z,y,x->zyx", *tapers))


def _compute_power_error(correlation: Floats, windows: Sequence[Floats], sample_count: float) -> float:
    """Return the standard error of the windowed sum of `correlation`, by Bartlett's formula."""
    for axis, window in enumerate(windows):
        steps = np.arange(len(window))
        shifted = np.pad(window, len(window))[len(window) * 3 // 2 + steps[:, None] - steps]
        correlation = np.moveaxis(np.tensordot(shifted, correlation, (1, axis)), 0, axis)
    return float(np.sqrt(2 * np.sum(correlation**2) / sample_count))


def make_positive_definite(correlation: Floats) -> Volume:
    """Return the (Z, Y, X) `correlation` with a positive power spectrum, by alternating projections."""
    if correlation.size == 1:
        return np.ones((1, 1, 1), np.float32)
    size = [1 if n == 1 else 8 * (n // 2 + 1) for n in correlation.shape]
    if min(correlation.shape) == 1:  # a finer frequency grid is cheap in 2-D
        size = [1 if n == 1 else max(n, 64) for n in size]
    box = np.ix_(*(np.arange(-(n // 2), n // 2 + 1) for n in correlation.shape))
    center = tuple(n // 2 for n in correlation.shape)
    correlation = (correlation + correlation[::-1, ::-1, ::-1]) / 2
    for iteration in range(_MAX_ITERATIONS + 1):
        padded = np.zeros(size)
        padded[box] = correlation
        deficit = np.maximum(_MIN_POWER - fft.rfftn(padded).real, 0)
        if iteration == _MAX_ITERATIONS or deficit.max() < _MIN_POWER / 2:
            break
        # Truncation to the box attenuates the correction, hence the factor of 2.
        correlation = correlation + 2 * fft.irfftn(deficit, size, _AXES)[box]
    # Add white noise for the remaining deficit, with a margin for frequencies between the grid points.
    correlation[center] += 1.5 * deficit.max()
    return np.asarray((correlation + correlation[::-1, ::-1, ::-1]) / (2 * correlation[center]), np.float32)
