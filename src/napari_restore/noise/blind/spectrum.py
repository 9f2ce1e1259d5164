"""The in-plane spectrum and autocorrelation of the noise, fitted to the flattest blocks."""

from typing import NamedTuple

import numpy as np

from ...core.geometry import Floats
from ..autocorrelation import MAX_LAGS
from .dct import BLOCK_SIDE, compute_lag_response
from .flat_blocks import CT_CONTRAST, RING_EDGES, FlatBlocks

_MIN_CORRELATION = 0.01  # a smaller one does not affect the result
_MIN_LINE_CORRELATION = 0.03  # between neighbors. A faint anisotropic scene gives this much
_MIN_STRONG_CORRELATION = 0.3  # JPEG quantization mimics a weaker correlation along lines
_MAX_LINE_OFFSET = 0.4  # fraction of the variance. Larger line offsets are stripes in the scene
_FREE_LAG_COUNT = 5  # along a scan line. Longer lags share one value: an offset of each whole line
_MAX_SCENE_FRACTION = 0.6  # of the power from which the correlation along lines is measured
_MAX_LINE_MISFIT = 0.1  # root mean square of log power across lines, beyond its sampling error
_MAX_BINARY_BIMODALITY = 1.7  # of `BlockDct.bimodality`: text and single photons are below it
_MODEL_ERROR = 0.03  # relative, of a coefficient's power
# A scene with more contrast has flatter regions, so more of their coarse power may be noise. It may
# exceed the Gaussian fit by the fit's own growth between the two lowest rings, to one of these exponents.
_CONTRAST_RANGE, _GROWTH_EXPONENTS = (4.0, 5.5), (0.15, 2.0)
_MAX_COARSE_EXCESS = 1.5
# The prior standard deviation of the correlation at a lag is exp(-(lag / range)^exponent). The range, in
# pixels, is linear in the correlation between neighbors. These cover blurs of up to 1.5 pixels, and CT.
_MIN_RANGE, _RANGE_SLOPE, _DECAY_EXPONENT = 1.8, 1.0, 1.3
_RAMP_EXPONENT = 5  # gives the low-pass power of a ramp filter, whose lowest ring has 0.9 of the next
_MIN_POWER = 0.005  # relative to the mean. A weaker coefficient is fitted to this absolute accuracy


class NoiseSpectrum(NamedTuple):
    """The shape of unit-variance noise within a plane."""

    correlation: Floats  # (Y, X) at non-negative lags
    variances: Floats  # (F,) of the DCT coefficients
    is_filtered: bool = False  # whether it is correlated along both axes
    has_streaks: bool = False  # whether its spectrum may change with position, as in CT

    @classmethod
    def create_white(cls, coefficient_count: int) -> NoiseSpectrum:
        return cls(np.ones((1, 1)), np.ones(coefficient_count))


def fit_line_spectrum(flat: FlatBlocks) -> tuple[NoiseSpectrum, bool]:
    """Fit noise that is white along Y or X, as of a scanner. No scene has that, so it needs no evidence.

    Also return whether the fit explains the spectrum of `flat`.
    """
    spectrum = flat.spectrum.reshape(BLOCK_SIDE, BLOCK_SIDE)
    along_x, along_y = (_fit_line_correlation(rows, flat.error) for rows in (spectrum, spectrum.T))
    is_transposed = along_y @ along_y > along_x @ along_x
    lags, rows = (along_y, spectrum.T) if is_transposed else (along_x, spectrum)
    profile = rows[BLOCK_SIDE // 2 :].mean(axis=0)
    # The scene dominates the two lowest rows, and the columns in which the noise is weak.
    misfit = np.average(np.mean(np.log(rows[2:] / profile) ** 2, axis=0), weights=profile)
    is_complete = bool(misfit < _MAX_LINE_MISFIT**2 + 2 * flat.error**2)
    # Unlike text, smeared single photons are independent between lines.
    if len(lags) == 1 or (flat.average(flat.dct.bimodality) < _MAX_BINARY_BIMODALITY and not is_complete):
        return NoiseSpectrum.create_white(spectrum.size), False
    variances = np.tile(profile / profile.mean(), (BLOCK_SIDE, 1))
    is_complete &= bool(lags[1] > _MIN_STRONG_CORRELATION)
    if is_transposed:
        return NoiseSpectrum(lags[:, None], variances.T.ravel()), is_complete
    return NoiseSpectrum(lags[None], variances.ravel()), is_complete


def fit_filtered_spectrum(flat: FlatBlocks) -> NoiseSpectrum:
    """Fit noise that has all the power of `flat`, except the scene's at the lowest frequencies."""
    variances = _remove_coarse_scene(flat)
    variances /= variances.mean()
    correlation = _fit_compact_correlation(variances, flat.error)
    return NoiseSpectrum(correlation, variances, is_filtered=True, has_streaks=flat.contrast > CT_CONTRAST)


def _fit_line_correlation(spectrum: Floats, error: float) -> Floats:
    """Return the correlation by X lag of the component of the (Y, X) `spectrum` that is white along Y.

    `error` is the relative standard error of each entry. White noise gives a single 1.
    """
    frequency = np.sin(np.pi / 2 * np.arange(BLOCK_SIDE) / BLOCK_SIDE) ** 2
    scene = 1 / (frequency[1:, None] + frequency)
    middle, high, scene_middle, scene_high = (
        rows.mean(axis=0) for rows in (spectrum[3:5], spectrum[5:], scene[2:4], scene[4:])
    )
    # A scene's power decays along Y, so the decay bounds the scene's part of `high`.
    decay = max(0.0, middle.sum() / high.sum() - 1 - error / 3)
    scene_fraction = decay * np.average(scene_high / (scene_middle - scene_high), weights=high)
    response = compute_lag_response(BLOCK_SIDE)
    basis = np.column_stack([response[:, :_FREE_LAG_COUNT], response[:, _FREE_LAG_COUNT:].sum(axis=1)])
    scale = 1 / (high + 2 * _MIN_POWER * high.mean())
    lags = np.linalg.lstsq(basis * scale[:, None], high * scale)[0]
    lags, offset = lags[:-1] / lags[0], lags[-1] / lags[0]
    # An isotropic scene adds half its decay to the first lag. A lag's standard error is about `error` / 6.
    is_significant = lags[1] > _MIN_LINE_CORRELATION + error / 3 + decay / 2
    if not is_significant or max(offset, lags[-1]) > _MAX_LINE_OFFSET or scene_fraction > _MAX_SCENE_FRACTION:
        return np.ones(1)
    if min(*lags, offset) > _MIN_LINE_CORRELATION + error / 2 and offset > lags[-2] / 2:
        offset = (offset + lags[-1]) / 2
        tapered = offset * np.cos(np.linspace(0, np.pi / 2, MAX_LAGS[2] + 1, endpoint=False)) ** 2
        tapered[: _FREE_LAG_COUNT - 1] += lags[:-1] - offset
        return np.asarray(tapered)
    return np.asarray(lags[np.logical_and.accumulate(np.abs(lags) > _MIN_CORRELATION + error / 3)])


def _remove_coarse_scene(flat: FlatBlocks) -> Floats:
    """Return the (F,) spectrum, limited in the lowest ring by a Gaussian that is fitted to the next two."""
    laplacian, spectrum = flat.dct.laplacian, flat.spectrum
    design = np.column_stack([np.ones(len(spectrum)), *np.indices(flat.dct.size).reshape(2, -1) ** 2])
    is_coarse = laplacian <= RING_EDGES[1]
    is_fitted = ~is_coarse & (laplacian <= RING_EDGES[3])
    gaussian = np.exp(design @ np.linalg.lstsq(design[is_fitted], np.log(spectrum[is_fitted]))[0])
    growth = max(1, (flat.ring_weights[0] @ gaussian) / (flat.ring_weights[1] @ gaussian))
    limit = gaussian * min(
        growth ** np.interp(flat.contrast, _CONTRAST_RANGE, _GROWTH_EXPONENTS), _MAX_COARSE_EXCESS
    )
    limited = np.where(is_coarse, np.minimum(spectrum, limit), spectrum)
    # The mean of a block is all scene. Its noise continues the lowest frequencies' departure from the fit.
    limited[0] = gaussian[0] * np.mean((limited / gaussian)[[1, BLOCK_SIDE]]) ** 1.5
    # A ramp filter, as in CT, makes the power fall further toward frequency 0.
    rise = (flat.ring_weights[0] @ limited) / (flat.ring_weights[1] @ limited)
    limited[0] = min(limited[0], limited[[1, BLOCK_SIDE]].mean() * rise**_RAMP_EXPONENT)
    return limited


def _fit_compact_correlation(variances: Floats, error: float) -> Floats:
    """Return the posterior mean of the (Y, X) correlation, given (F,) DCT `variances` whose mean is 1."""
    cosine = np.cos(np.pi * np.arange(BLOCK_SIDE) / BLOCK_SIDE)
    lag_one = (
        np.array([cosine @ variances.reshape(BLOCK_SIDE, -1).mean(axis) for axis in (1, 0)]) / BLOCK_SIDE
    )
    ranges = _MIN_RANGE + _RANGE_SLOPE * np.maximum(lag_one, 0)
    distance = np.hypot(*np.ix_(*(np.arange(BLOCK_SIDE) / length for length in ranges)))
    prior_std = np.exp(-(distance**_DECAY_EXPONENT)).ravel()
    errors = (error + _MODEL_ERROR) * (variances + _MIN_POWER)
    response = compute_lag_response(BLOCK_SIDE)
    rows = np.kron(response, response) * prior_std / errors[:, None]
    normal = rows.T @ rows + np.eye(len(variances))
    covariance = prior_std * np.linalg.solve(normal, rows.T @ (variances / errors))
    correlation = covariance.reshape(BLOCK_SIDE, BLOCK_SIDE) / covariance[0]
    height, width = np.argwhere(np.abs(correlation) > _MIN_CORRELATION / 2).max(axis=0) + 1
    return np.asarray(correlation[:height, :width])
