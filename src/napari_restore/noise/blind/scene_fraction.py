"""Upper bounds on the fraction of the top band's power that belongs to the scene, for each level bin.

Noise has equal power in all bands. The scene's power in the top band is thus its excess in the middle band
times a leverage, which depends on how fast the scene's spectrum decays.
"""

import numpy as np

from ...core.geometry import Floats
from ..statistics import compute_ramp, shrink_to_mean
from ..variance_curve import LevelBins
from .bands import COARSE, HIGH, MIDDLE, TOP, BandPowers
from .dct import compute_lag_response

_MIN_EXPONENT = 0.7  # a scene's power decays at least as `BlockDct.laplacian` to this power, as grass does
_MAX_LEVERAGE = 3.0  # applies where the noise has nearly the spectrum of a scene
_GRAINS = np.geomspace(0.4, 2, 24)  # sigmas, in pixels, of the Gaussian textures that are fitted
# The variance of log power between blocks. Natural textures have 0.25 to 0.5, and noise up to 0.016.
_TEXTURE_DISPERSION, _NOISE_DISPERSION = 0.3, 0.016
_PHOTON_DISPERSION = 0.02  # added per squared skewness, which is the reciprocal of the photon count
_KERNEL_TOLERANCE = 0.12  # relative error of the spectrum of an interpolation kernel
_MIN_UPSAMPLED_LEVERAGE = 1.0  # the blocks of an upsampled image end before the frequencies that show a floor
# Ranges over which the scene's fraction goes from 0 to 1.
_KURTOSIS_RANGE = (0.25, 0.6)  # relative excess in a block's coefficients: 0 for noise, 1 for a grating
_BINARY_RANGE = (2.0, 1.5)  # of `BlockDct.bimodality`
_BINARY_DECAY_RANGE = (0.2, 0.5)  # log of coarse over fine power: 0 for single photons, 0.7 for line art
# The sampling variances of those statistics in one block of Gaussian noise.
_DISPERSION_VARIANCE, _KURTOSIS_VARIANCE, _DECAY_VARIANCE = 0.04, 0.1, 0.3


def bound_scene_fraction(
    bands: BandPowers, bins: LevelBins, flat: Floats, count: Floats, top: Floats, middle_ratio: Floats
) -> Floats:
    """Return the (K,) largest fraction that any of three kinds of scene explains. It may exceed 1.

    Parameters
    ----------
    flat : (N,) array
        The weights of the blocks.
    count, top, middle_ratio : (K,) arrays
        Each bin's number of independent blocks, power in the top band, and ratio of middle to top power.
    """
    resampling = bands.dct.resampling
    excess = np.maximum(middle_ratio - 1 - _KERNEL_TOLERANCE * any(axis.order > 1 for axis in resampling), 0)
    leverage, fitted = 0.0, np.ones(bands.weights.shape[1])
    # The leverage matters most in bins where scene and noise are comparable.
    if (weights := flat * (excess / (1 + excess**2))[bins.index]).any():
        leverage, fitted = _fit_gaussian_texture(bands, weights, top[bins.index])
    if any(axis.factor > 1 for axis in resampling):
        leverage = max(leverage, _MIN_UPSAMPLED_LEVERAGE)
    fraction = np.maximum(leverage * excess, _measure_natural_texture(bands, bins, flat, count))
    scene = bands.weights[:, 1:] @ bands.dct.laplacian[1:] ** -_MIN_EXPONENT
    max_leverage = scene[TOP] / max(scene[MIDDLE] - scene[TOP], scene[TOP] / _MAX_LEVERAGE)
    patterns = _measure_patterns(bands, bins, flat, count, fitted)
    return np.asarray(np.maximum(np.minimum(fraction, max_leverage * excess), patterns))


def _fit_gaussian_texture(bands: BandPowers, weights: Floats, top: Floats) -> tuple[float, Floats]:
    """Fit a white floor plus Gaussian-blurred texture to the mean spectrum, by least squares for each grain.

    `weights` selects blocks, and `top` is the power at each block's level. Both are (N,).

    Returns
    -------
    leverage : float
        The mean over the grains, weighted by their likelihood, plus one standard deviation.
    fitted : (F,) array
        The best fit, relative to the noise spectrum.
    """
    dct, whitening = bands.dct, bands.get_whitening(MIDDLE)
    used, precision = whitening > 0, weights / top
    is_top, is_middle = (bands.weights[band, used] > 0 for band in (TOP, MIDDLE))
    power = ((precision / precision.max()).astype(np.float32) @ dct.power * whitening)[used]
    power = np.maximum(power / (power[is_top].mean() + 1e-300), 1e-6)
    along_y, along_x = (
        np.exp(-((np.arange(n) / (2 * _GRAINS[:, None])) ** 2)) @ compute_lag_response(n).T for n in dct.size
    )
    textures = ((along_y[:, :, None] * along_x[:, None]).reshape(len(_GRAINS), -1) * whitening)[:, used]

    precision = dct.count_independent_blocks(weights) / 2 / power**2 + 1e-300
    centered = textures - np.average(textures, 1, precision)[:, None]
    amplitudes = np.maximum(centered @ (precision * power) / (centered**2 @ precision + 1e-300), 0)
    fits = np.average(power, weights=precision) + amplitudes[:, None] * centered
    chi2 = (power - fits) ** 2 @ precision
    # If no grain fits, the errors are scaled so that the best one does.
    likelihood = np.exp((chi2.min() - chi2) / 2 / max(1, chi2.min() / len(power)))
    scene_power = amplitudes * textures[:, is_top].mean(axis=1)
    mean = np.average(scene_power, weights=likelihood)
    std = np.sqrt(np.average((scene_power - mean) ** 2, weights=likelihood))
    fitted = np.ones(len(whitening))
    fitted[used] = np.maximum(fits[np.argmin(chi2)], power.min())
    return float((mean + std) / max(power[is_middle].mean() - 1, 1e-3)), fitted


def _measure_natural_texture(bands: BandPowers, bins: LevelBins, flat: Floats, count: Floats) -> Floats:
    """Return the (K,) fraction of the power that varies between blocks as a natural texture's does.

    The covariance of log power between two bands has no sampling term, and grows as that fraction squared.
    """
    high, top = (x - bins.mean(x, flat)[bins.index] for x in np.log(bands.power[HIGH:]))
    covariance = bins.mean(high * top, flat)
    variances = (_DISPERSION_VARIANCE + 2 * covariance**2) / count
    # An upper confidence limit, because a small image cannot show that it has no texture.
    dispersion = np.maximum(shrink_to_mean(covariance, variances, z_score=0), 0) + 2 / np.sqrt(
        np.sum(1 / variances)
    )
    dispersion -= _NOISE_DISPERSION + _PHOTON_DISPERSION * bins.mean(bands.dct.skewness, flat) ** 2
    return np.asarray(np.sqrt(np.maximum(dispersion, 0) / _TEXTURE_DISPERSION))


def _measure_patterns(
    bands: BandPowers, bins: LevelBins, flat: Floats, count: Floats, fitted: Floats
) -> Floats:
    """Return the (K,) fraction of the power that is gratings or line art, whose spectra need not decay.

    `fitted` is the (F,) smooth spectrum of the image, relative to that of the noise.
    """
    dct, whitening = bands.dct, (bands.get_whitening(HIGH) / fitted).astype(np.float32)
    used = np.flatnonzero(whitening)
    power = dct.power[:, used]
    total = power @ whitening[used] + np.float32(1e-30)
    power *= whitening[used] / total[:, None]
    # The expected sum of squares is 3 / (n + 2) for n Gaussian coefficients.
    kurtosis = bins.mean(np.einsum("nk,nk->n", power, power), flat) * (len(used) + 2) / 3 - 1
    gratings = compute_ramp(shrink_to_mean(kurtosis, _KURTOSIS_VARIANCE / count), _KURTOSIS_RANGE)
    # Single photons are as binary as line art, but their spectrum is flat down to the coarse band.
    coarse, fine = (bins.mean(values, dct.weights) + 1e-300 for values in (bands.power[COARSE], bands.fine))
    decay = compute_ramp(shrink_to_mean(np.log(coarse / fine), _DECAY_VARIANCE / count), _BINARY_DECAY_RANGE)
    return np.maximum(gratings, decay * compute_ramp(bins.mean(dct.bimodality, flat), _BINARY_RANGE))
