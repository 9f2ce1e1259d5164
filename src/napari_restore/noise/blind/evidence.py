"""The evidence that the correlated power of the flattest blocks is noise, and not texture.

One image cannot prove this, because Gaussian texture and correlated Gaussian noise have one distribution.
The model assumes that noise is stationary, has a short range, and was filtered as a whole. A texture
passed through optics before detection, so the detector's white noise lies beneath it as a floor.

Each statistic maps linearly to evidence between 0 and 1, so the estimate has no jumps. A conjunction is the
minimum of its terms, and a disjunction the maximum.
"""

from typing import NamedTuple

import numpy as np

from ..statistics import compute_ramp
from .flat_blocks import CORNER_BAND, CT_CONTRAST, MIDDLE_BAND, FlatBlocks
from .small_images import compute_sample_sufficiency

# Each range has the value of a statistic at evidence 0, and then at evidence 1.
_ERROR_RANGE = (0.3, 0.24)  # of a coefficient's power. Under 30 flat blocks cannot show stationarity
_DECAY_RANGE = (0.15, 0.25)  # less decay counts as white
_BIMODALITY_RANGE = (2.1, 2.3)  # text is below it
_DISPERSION_RANGE = (0.055, 0.035)  # of `texture_score`: natural textures have 0.06 and more
_BLUR_DISPERSION_RANGE = (0.025, 0.015)  # Gaussian noise has up to 0.01
_POWER_LAW_RANGE = (1.8, 1.55)  # under 1.5 for noise, and 2 to 4 for scenes
_STRUCTURE_RANGE = (2.0, 3.0)  # of contrast: under 2 for a texture alone
_HIGH_CONTRAST_RANGE = (CT_CONTRAST - 1.5, CT_CONTRAST)
# At high contrast, little is at stake, and the streaks of CT and the speckle of tissue are not stationary.
_HIGH_CONTRAST_DISPERSION_FACTOR, _HIGH_CONTRAST_POWER_LAW_FACTOR = 8.0, 1.1
_FLOOR_Z_RANGE = (2.0, 3.5)  # 2% and 0.02% of images without a floor exceed these
_DETAIL_RANGE = (0.02, 0.05)  # of dispersion at the corner: 0 if a floor covers the scene's detail
_BLUR_CORNER_RANGE = (1.1, 1.25)  # about 1.3 for a blur, and 0 on a floor
_STOPBAND_CORNER_RANGE = (1.4, 1.7)  # of a filter that has a zero at the corner, as in demosaicing
_FAINT_FLOOR_RANGE = (0.3, 0.45)  # of `min_corner_slope`: the floor is at most half the corner's power
_SLOW_CORNER_RANGE = (0.15, 0.28)  # of the same. Log compression and back-projection leave a tail
_PLATEAU_RANGE = (1.5, 2.0)  # 1.3 for a blur, and over 2 for CT and JPEG
_GRAIN_RANGE = (3.7, 3.2)  # 3.2 is a blur of 0.8 pixels. Optics sampled at the Nyquist rate blur more
_ANISOTROPY_RANGE = (0.6, 1.0)  # a beam is aligned with the pixel grid, and a scene rarely
_SKEWNESS_RANGE = (0.15, 0.25)  # Gaussian texture has 0, and compounded speckle 0.3
_SPECKLE_SKEWNESS = (0.6, 0.8, 1.5, 1.7)  # a trapezoid: 1.0 for log speckle, and 1.4 for its intensity


class _SpectralShape(NamedTuple):
    """Statistics of the slopes of log power against squared frequency, between adjacent rings."""

    decay: float  # of log power from the middle to the corner, less one standard error
    grain: float  # the second slope
    power_law: float  # the lowest slope over the next two, less its margin of error
    plateau: float  # the middle slopes over the low ones
    corner_slope: float  # the last slope over the two before it
    min_corner_slope: float  # the same, less 1.5 standard errors
    anisotropy: float  # the log ratio of power between middle frequencies along Y and along X
    floor_z_score: float  # of the corner's power over what a separable filter of white noise gives

    @classmethod
    def measure(cls, flat: FlatBlocks, rounding_variance: float) -> _SpectralShape:
        rings = flat.ring_weights
        log_spectrum = np.log(np.maximum(flat.spectrum - rounding_variance, flat.spectrum / 2))
        log_power, spacing = rings @ log_spectrum, np.diff(rings @ flat.dct.laplacian)
        slopes, variances = -np.diff(log_power) / spacing, flat.error**2 * np.sum(rings**2, axis=1)
        errors = np.sqrt(variances[1:] + variances[:-1]) / spacing
        # No denominator is less than 2 standard errors.
        before_corner = max(*slopes[3:5], 2 * errors[5])
        # A contrast of 4 groups of 4 coefficients has the standard error of one coefficient.
        groups = log_spectrum.reshape(4, 2, 4, 2).mean(axis=(1, 3))
        return cls(
            decay=log_power[2] - log_power[-2:].mean() - flat.error,
            grain=slopes[1],
            power_law=(slopes[0] - 2 * errors[0]) / max(slopes[1:3].mean(), 2 * errors[1]),
            plateau=slopes[2:4].sum() / max(slopes[:2].sum(), 2 * errors[:2].sum()),
            corner_slope=slopes[5] / before_corner,
            min_corner_slope=(slopes[5] - 1.5 * errors[5]) / before_corner,
            anisotropy=abs(groups[1:3, 0].mean() - groups[0, 1:3].mean()),
            floor_z_score=(groups[3, 3] - groups[3, 1] - groups[1, 3] + groups[1, 1]) / flat.error,
        )


def compute_noise_evidence(flat: FlatBlocks, rounding_variance: float) -> float:
    """Return the evidence, from 0 to 1, that the correlated power in `flat` is noise.

    `rounding_variance` is the white floor that rounding to integers explains, in squared image units.
    """
    shape = _SpectralShape.measure(flat, rounding_variance)
    is_candidate = min(
        _compute_evidence(flat.error, _ERROR_RANGE),
        _compute_evidence(shape.decay, _DECAY_RANGE),
        _compute_evidence(flat.average(flat.dct.bimodality), _BIMODALITY_RANGE),
    )
    if not is_candidate:
        return 0.0
    dispersion = flat.compute_dispersion(MIDDLE_BAND, flat.weights)
    has_high_contrast = _compute_evidence(flat.contrast, _HIGH_CONTRAST_RANGE)
    has_no_floor = 1 - _compute_evidence(shape.floor_z_score, _FLOOR_Z_RANGE)
    is_finer_than_optics = _compute_evidence(shape.grain, _GRAIN_RANGE)
    skewness = abs(flat.average(flat.dct.skewness))

    # A blur of white noise, with nothing beneath it, needs no other evidence.
    is_blur = min(
        has_no_floor,
        is_finer_than_optics,
        _compute_evidence(shape.corner_slope, _BLUR_CORNER_RANGE),
        _compute_evidence(dispersion, _BLUR_DISPERSION_RANGE),
    )
    # A natural texture has both uneven power and excess coarse power, so the product separates it best.
    texture_score = dispersion * max(shape.power_law, 1)
    is_stationary = _compute_evidence(
        texture_score / _HIGH_CONTRAST_DISPERSION_FACTOR**has_high_contrast, _DISPERSION_RANGE
    )
    has_short_range = _compute_evidence(
        shape.power_law / _HIGH_CONTRAST_POWER_LAW_FACTOR**has_high_contrast, _POWER_LAW_RANGE
    )
    # A faint floor has other causes than a detector: the scene's own detail, or a nonlinearity.
    floor_is_explained = max(
        _compute_evidence(flat.compute_dispersion(CORNER_BAND, flat.dct.weights), _DETAIL_RANGE),
        _compute_evidence(skewness, _SKEWNESS_RANGE),
    )
    # Stained tissue has such a floor too, but it is as coarse as the optics and isotropic.
    is_instrumental = max(is_finer_than_optics, _compute_evidence(shape.anisotropy, _ANISOTROPY_RANGE))
    lies_beside_structure = min(
        _compute_evidence(flat.contrast, _STRUCTURE_RANGE),
        max(
            has_no_floor,
            min(
                floor_is_explained,
                is_instrumental,
                _compute_evidence(shape.min_corner_slope, _FAINT_FLOOR_RANGE),
            ),
            _compute_evidence(shape.plateau, _PLATEAU_RANGE),
        ),
    )
    has_stopband = min(is_finer_than_optics, _compute_evidence(shape.corner_slope, _STOPBAND_CORNER_RANGE))
    is_speckle_or_ct = min(
        max(float(np.interp(skewness, _SPECKLE_SKEWNESS, (0, 1, 1, 0))), has_high_contrast),
        _compute_evidence(shape.min_corner_slope, _SLOW_CORNER_RANGE),
    )
    has_signature = max(lies_beside_structure, has_stopband, is_speckle_or_ct)
    # In a small image, natural textures pass these tests by chance.
    is_filtered = min(is_stationary, has_short_range, has_signature, compute_sample_sufficiency(flat.dct))
    return min(is_candidate, max(is_blur, is_filtered))


def _compute_evidence(value: float, limits: tuple[float, float]) -> float:
    return float(compute_ramp(value, limits))
