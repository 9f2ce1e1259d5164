"""Estimation of bleaching and flicker, as one gain and one offset per frame."""

import numpy as np

from ..core.geometry import Floats, Volume

_MIN_Z_SCORE = 4.5
_CORRELATION_AREA = 5.0  # pixels per independent noise sample on a pyramid level
_MIN_PIXEL_COUNT = 100
_MIN_CORRELATION = 0.7  # below it, the scene is too faint for the gain to matter
_OUTLIER_FACTOR = 5.0  # times the 75th percentile of the absolute residuals
_EPSILON = 1e-6


def estimate_gain_and_offset(
    moving: Volume, reference: Volume, noise_variances: tuple[float, float]
) -> tuple[float, float]:
    """Fit moving = gain * reference + offset by errors-in-variables regression, with outlier rejection.

    The inputs are registered (Z, Y, X) pyramid levels and their noise variances, in normalized units.
    The gain is exactly 1, and the offset 0, unless the difference is significant.
    """
    valid_mask = ~np.isnan(moving + reference)
    values = np.stack([moving[valid_mask], reference[valid_mask]]).astype(np.float64)
    if values.shape[1] < _MIN_PIXEL_COUNT:
        return 1.0, 0.0
    gain, offset = _fit_line(values, noise_variances)
    for _ in range(2):  # refit without outliers, such as an object that is in only one frame
        residuals = np.abs(values[0] - gain * values[1] - offset)
        rank = len(residuals) * 3 // 4
        # Bright pixels are noisier, and more sensitive to an error in the gain.
        gain_tolerance = 0.1 * gain * np.abs(values[1] - values[1].mean())
        inlier_mask = residuals <= _OUTLIER_FACTOR * np.partition(residuals, rank)[rank] + gain_tolerance
        if inlier_mask.all():
            break
        gain, offset = _fit_line(values[:, inlier_mask], noise_variances)
    return gain, offset


def _fit_line(values: Floats, noise_variances: tuple[float, float]) -> tuple[float, float]:
    """Return the gain and offset for the (2, N) values of the moving frame and the reference."""
    pixel_count = values.shape[1]
    means = values.mean(axis=1)
    moving, reference = centered = values - means[:, None]
    (moving_energy, cross_energy), (_, reference_energy) = centered @ centered.T
    difference_energy = max(0, moving_energy - 2 * cross_energy + reference_energy)
    mean_error = np.sqrt(_CORRELATION_AREA * difference_energy) / pixel_count
    means_differ = abs(means[0] - means[1]) > _MIN_Z_SCORE * mean_error + _EPSILON
    gain = 1.0
    if cross_energy > _MIN_CORRELATION * np.sqrt(moving_energy * reference_energy):
        # Noise attenuates a least-squares slope, so it is subtracted, up to the uncorrelated fraction.
        uncorrelated_fraction = 1 - cross_energy**2 / (moving_energy * reference_energy)
        moving_signal, reference_signal = (
            energy - min(pixel_count * variance, uncorrelated_fraction * energy)
            for energy, variance in zip((moving_energy, reference_energy), noise_variances, strict=True)
        )
        slope = np.sqrt(moving_signal / reference_signal)
        scores = (moving - slope * reference) * (moving / slope + reference) / 2
        score_norm = np.sqrt(_CORRELATION_AREA * (scores @ scores))
        threshold = _MIN_Z_SCORE * score_norm / reference_energy + _EPSILON
        # A change of the mean is usually one of gain.
        if abs(slope - 1) > (threshold / 2 if means_differ else threshold):
            gain = float(slope)
    return (gain, float(means[0] - gain * means[1])) if gain != 1 or means_differ else (1.0, 0.0)
