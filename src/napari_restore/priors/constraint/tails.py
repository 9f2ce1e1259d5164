"""Local third and fourth cumulants of the noise, which determine the tails of a filter's response."""

from math import prod
from typing import NamedTuple

import numpy as np

from ...core.geometry import Shape, Volume, to_zyx
from ...numerics.filters import blur_volume, compute_gaussian_taps, correlate_volume
from ..protocol import PriorInputs
from .scales import get_isotropic_sigmas

_WINDOW_SIGMAS = {2: 24, 3: 6}  # pixels, by dimension count: 7,000 to 10,000 samples
_STEP = 4
# In standard deviations. The first keeps the powers within float32, and the second keeps one feature from
# raising the kurtosis around itself.
_MAX_RESIDUAL, _MAX_KURTOSIS_RESIDUAL = 1e4, 5.0
_KURTOSIS_Z_SCORE = 3  # the residuals of removed features add to the kurtosis too


class NoiseTails(NamedTuple):
    """(Z, Y, X) arrays that are downsampled by `steps`. Both are 0 for Gaussian noise.

    Attributes
    ----------
    dispersion
        The third cumulant divided by the variance, in normalized units. For counts it is the photon gain.
    kurtosis
        The excess kurtosis beyond that of amplified photons with the same skewness.
    """

    dispersion: Volume
    kurtosis: Volume
    steps: Shape

    @classmethod
    def estimate(cls, residual: Volume, sigma: Volume, inputs: PriorInputs) -> NoiseTails:
        """Use the moments of the (Z, Y, X) residual, shrunk toward 0 by their standard errors."""
        sigmas = get_isotropic_sigmas(_WINDOW_SIGMAS, inputs)
        taps, steps = (
            list(map(compute_gaussian_taps, sigmas)),
            to_zyx(_STEP if width else 1 for width in sigmas),
        )
        inverse_count = inputs.noise.correlation_area * prod(float(values @ values) for values in taps)
        antialiasing_taps = [compute_gaussian_taps(step // 2) for step in steps]
        standardized = np.clip(residual / sigma, -_MAX_RESIDUAL, _MAX_RESIDUAL)
        squares = standardized**2
        variance, third, fourth, scale = (
            blur_volume(correlate_volume(values, antialiasing_taps, steps), np.divide(sigmas, steps).tolist())
            for values in (
                squares,
                squares * standardized,
                np.minimum(squares, _MAX_KURTOSIS_RESIDUAL**2) ** 2,
                sigma,
            )
        )
        variance = np.maximum(variance, np.float32(1e-6))
        skewness, skewness_error = third / variance**1.5, (6 * inverse_count) ** 0.5
        kurtosis = (
            fourth / variance**2 - 3 - 1.5 * skewness**2 - _KURTOSIS_Z_SCORE * (24 * inverse_count) ** 0.5
        )
        skewness -= np.clip(skewness, -skewness_error, skewness_error)
        return cls(
            np.asarray(skewness * np.sqrt(variance) * scale, np.float32),
            np.maximum(kurtosis, np.float32(0)),
            steps,
        )
