"""Detection of upsampling along an axis, from signatures that no scene has.

Replication repeats columns exactly. Interpolation mirrors the spectrum about the original Nyquist frequency,
so that the two sides are coherent. Zero filling in k-space ends the spectrum with a step.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft
from scipy.ndimage import uniform_filter1d

from ...core.geometry import Floats, Volume
from ..autocorrelation import MAX_LAGS
from ..blocks import SampleRegion

_MIN_FACTOR, _MAX_FACTOR = 1.15, 8.5
_MIN_LENGTH, _MAX_LENGTH = 32, 512  # of the analyzed lines, in pixels
_MIN_LINE_COUNT, _MAX_LINE_COUNT = 12, 48
_MIN_ORIGINAL_LENGTH = 12  # in pixels before upsampling. One block must fit
_MAX_EDITED_FRACTION = 0.2  # of a repeated column's pixels may differ, as after the filling of defects
_MIN_CHANGE_COUNT = 8  # lines. With fewer, columns of single photons are equal by chance
_BLOCK_MARGIN = 9 / 8  # keeps a block's highest coefficient clear of the mirrored spectrum
_MIRROR_BANDWIDTH = 0.25  # relative to the original Nyquist frequency
_MIN_COHERENCE = 0.75  # interpolation gives nearly 1, and JPEG blocks under 0.5
_CANDIDATE_COUNT = 6
_MIN_SPLINE_ORDER = 1.4  # linear interpolation has 2, or 1.6 by aliasing, and a step has 1
_JPEG_HARMONICS, _MIN_JPEG_ORDER = (3, 5, 6, 7), 1.85  # the edges of 8 x 8 blocks are coherent at these
_MIN_STEP_RATIO = 6.0  # of power, beyond the spectrum's slope. Scenes reach 4, and magnitude images 10
_STEP_WIDTH = 4  # in frequency bins: the main lobe of the Hann window
_LEVEL_WINDOW = 15  # in pixels
_SINC_ORDER = 24.0  # a spline of this order is nearly an ideal low-pass filter
_REPLICA_COUNT = 8  # on each side, in sums over the replicas of a spectrum


@dataclass(frozen=True)
class AxisResampling:
    """Upsampling by `factor` with a cardinal spline: `order` 1 is nearest, 2 linear and 4 cubic."""

    factor: float = 1.0
    order: float = 1.0

    @property
    def block_scale(self) -> float:
        """The factor by which a block must grow to cover the frequencies of the original grid."""
        return 1.0 if self.factor == 1 else self.factor * _BLOCK_MARGIN

    def compute_correlation(self, lags: NDArray[np.number]) -> Floats:
        """Return the autocorrelation of upsampled white noise at `lags` pixels, averaged over phase."""
        distance = np.abs(lags) / self.factor
        if self.order == 1:
            return np.asarray(np.maximum(1 - distance, 0), float)
        frequency = (np.arange(128) + 0.5) / 64  # in cycles per original pixel
        replicas = np.abs(frequency + np.arange(-_REPLICA_COUNT, _REPLICA_COUNT + 1)[:, None])
        power = np.sum((frequency / replicas) ** self.order, axis=0) ** -2.0
        return np.asarray(np.cos(2 * np.pi * distance[..., None] * frequency) @ power / power.sum())


def detect_resampling(samples: Sequence[SampleRegion]) -> tuple[AxisResampling, AxisResampling]:
    """Return the upsampling along Y and X of the sample with the most variation between pixels."""
    volumes = [sample.frames[0] for sample in samples]
    volume = max(volumes, key=lambda v: np.count_nonzero(np.abs(np.diff(v[:, ::4, ::4], axis=1)) > 0))
    return _detect_along_rows(volume.swapaxes(1, 2)), _detect_along_rows(volume)


def upsample_correlation(correlation: Floats, resampling: Sequence[AxisResampling]) -> Floats:
    """Convert a (Y, X) correlation at non-negative lags of a block's grid to a covariance by pixel lag."""
    for axis, item in enumerate(resampling):
        if item.factor > 1:
            length = correlation.shape[axis]
            lags = np.arange(min(MAX_LAGS[2], round(item.factor * (item.order + length - 1))) + 1)
            source_lags = np.arange(1 - length, length)
            matrix = item.compute_correlation(lags[:, None] - source_lags * item.block_scale)
            if item.order == _SINC_ORDER:  # its tail is long, and a hard cutoff causes spectral leakage
                matrix *= np.cos(np.pi / 2 * lags / len(lags))[:, None]
            upsampled = np.tensordot(matrix, correlation.take(np.abs(source_lags), axis), (1, axis))
            correlation = np.moveaxis(upsampled, 0, axis)
    return correlation


def _detect_along_rows(volume: Volume) -> AxisResampling:
    depth, height, width = volume.shape
    if width < _MIN_LENGTH:
        return AxisResampling()
    indices = np.unique(np.linspace(0, depth * height - 1, _MAX_LINE_COUNT).round().astype(int))
    start = max(0, width - _MAX_LENGTH) // 2
    lines = volume[*np.divmod(indices, height), start : start + _MAX_LENGTH]
    steps = np.nan_to_num(np.diff(lines))
    is_varying = steps.any(axis=1)
    if is_varying.sum() < _MIN_LINE_COUNT:
        return AxisResampling()
    lines, steps = lines[is_varying, 1:], steps[is_varying] / np.abs(steps).max()
    resampling = (
        _detect_replication(steps) or _detect_interpolation(steps) or _detect_zero_filling(lines, steps)
    )
    max_factor = min(_MAX_FACTOR, width / _MIN_ORIGINAL_LENGTH)
    return resampling if resampling and _MIN_FACTOR <= resampling.factor <= max_factor else AxisResampling()


def _detect_replication(steps: Volume) -> AxisResampling | None:
    """Detect columns that repeat at regular intervals, from the (lines, X) differences along X."""
    counts = np.count_nonzero(steps, axis=0)
    typical_count = np.median(counts[counts >= counts.mean()])
    changes = np.flatnonzero(counts > _MAX_EDITED_FRACTION * typical_count)
    if len(changes) < _MIN_ORIGINAL_LENGTH or typical_count < _MIN_CHANGE_COUNT:
        return None
    run_lengths = np.diff(changes)
    run_lengths = run_lengths[run_lengths <= np.median(run_lengths) + 1]  # the others are blank regions
    factor = float(run_lengths.mean())
    return AxisResampling(factor) if factor >= _MIN_FACTOR and np.ptp(run_lengths) <= 1 else None


def _detect_interpolation(steps: Volume) -> AxisResampling | None:
    """Find the sampling rate r at which the spectrum at f is coherent with that at r - f, across lines."""
    # Differences between lines cancel column patterns and straight edges, which are coherent too.
    steps = np.diff(steps, axis=0)
    steps /= np.sqrt(np.mean(steps**2, axis=1, keepdims=True)) + np.float32(1e-30)
    length = 2 * fft.next_fast_len(steps.shape[1], real=True)  # padding resolves rates between the bins
    spectra = fft.rfft(steps * np.hanning(steps.shape[1]).astype(np.float32), length)
    power = np.mean(spectra.real**2 + spectra.imag**2, axis=0) + np.float32(1e-30)
    spectra /= np.sqrt(power)
    # The square of the analytic signal has the sums over all pairs of frequencies as its spectrum.
    pair_sums = np.abs(fft.fft(np.mean(fft.ifft(spectra, length) ** 2, axis=0)))
    rates = np.arange(int(length / _MAX_FACTOR), int(length / _MIN_FACTOR))
    peaks = rates[(pair_sums[rates] > pair_sums[rates - 1]) & (pair_sums[rates] >= pair_sums[rates + 1])]
    # Harmonics of the rate are coherent too, so the lowest is tested first.
    for rate in np.sort(peaks[np.argsort(-pair_sums[peaks])[:_CANDIDATE_COUNT]]):
        upper = np.arange(rate // 2 + 1, min(int(rate / 2 * (1 + _MIRROR_BANDWIDTH)), length // 2))
        upper = upper[2:]  # nearer frequencies overlap their own mirror image
        lower = rate - upper
        if len(upper) < 2 or abs(np.mean(spectra[:, upper] * spectra[:, lower])) < _MIN_COHERENCE:
            continue
        # For a spline, the ratio of power is (lower / upper)^(2 order), whatever the scene.
        restored = power / np.maximum(np.sin(np.pi * np.arange(len(power)) / length), 1e-9) ** 2
        order = np.log(restored[lower] / restored[upper]).sum() / (2 * np.log(upper / lower).sum())
        if order > (_MIN_JPEG_ORDER if round(8 * rate / length, 1) in _JPEG_HARMONICS else _MIN_SPLINE_ORDER):
            return AxisResampling(float(length / rate), float(np.clip(order, 2, _SINC_ORDER)))
    return None


def _detect_zero_filling(lines: Volume, steps: Volume) -> AxisResampling | None:
    """Find a step in the log spectrum of the (lines, X) differences `steps`, beyond its slope."""
    length = steps.shape[1]
    if length < 10 * _STEP_WIDTH:
        return None
    # The magnitude of a complex image is band-limited only where it is bright, or dark if it was negated.
    level = uniform_filter1d(np.nan_to_num(lines - np.nanmean(lines)), _LEVEL_WINDOW)
    level /= np.abs(level).max() + np.float32(1e-30)
    windowed = steps * np.hanning(length).astype(np.float32)
    padded_length = fft.next_fast_len(length, real=True)
    spectra = fft.rfft(
        [windowed, windowed * np.maximum(level, 0), windowed * np.minimum(level, 0)], padded_length
    )
    power = np.mean(spectra.real**2 + spectra.imag**2, axis=1, dtype=float)
    log_power = np.log(power + 1e-9 * power.max(axis=1, keepdims=True) + 1e-300)
    # Medians ignore the peaks of periodic patterns.
    smoothed = np.sort(sliding_window_view(log_power, 2 * _STEP_WIDTH + 1, axis=1))[..., _STEP_WIDTH]
    drops = smoothed[:, :-_STEP_WIDTH] - smoothed[:, _STEP_WIDTH:]
    excess = drops[:, _STEP_WIDTH:] - np.maximum(drops[:, :-_STEP_WIDTH], 0)
    row, index = np.unravel_index(np.argmax(excess), excess.shape)
    if excess[row, index] < np.log(_MIN_STEP_RATIO):
        return None
    # The cutoff is where the power has fallen to half.
    tail = smoothed[row, index + _STEP_WIDTH :]
    cutoff = index + 2 * _STEP_WIDTH + np.argmax(tail < tail[0] - np.log(2)) - 0.5
    # The flank of a strong peak is a step too, but it has no passband below it.
    passband = smoothed[row, (index + _STEP_WIDTH) // 2 : index + _STEP_WIDTH + 1]
    if passband.min() - np.median(tail[_STEP_WIDTH:]) < np.log(_MIN_STEP_RATIO):
        return None
    return AxisResampling(float(padded_length / 2 / cutoff), _SINC_ORDER)
