"""Continuous replacements for significance tests and thresholds."""

import numpy as np
from numpy.typing import ArrayLike

from ..core.geometry import Floats

_MEAN_Z_SCORE = 2.0  # pure noise gives a nonzero mean in 5% of images, and then a small one
_MAX_SHRINKAGE = 3.0  # in standard errors


def compute_ramp(values: ArrayLike, limits: tuple[float, float]) -> Floats:
    """Return 0 at `limits[0]` and 1 at `limits[1]`, linear between them and constant outside."""
    return np.asarray(np.clip((np.asarray(values) - limits[0]) / (limits[1] - limits[0]), 0, 1))


def shrink_to_mean(values: Floats, variances: Floats, z_score: float = _MEAN_Z_SCORE) -> Floats:
    """Return limited-translation empirical Bayes estimates of (K,) `values` with sampling `variances`.

    The variance between the values is the method-of-moments estimate less one standard error. Their mean is
    shrunk to 0, the value for pure noise, by a non-negative garrote at `z_score` standard errors.
    """
    precision = 1 / variances
    chi2 = precision @ (values - np.average(values, weights=precision)) ** 2
    between = max(0.0, chi2 - len(values) - np.sqrt(2 * len(values))) / precision.sum()
    precision = 1 / (variances + between)
    mean = np.average(values, weights=precision)
    mean *= max(0.0, 1 - z_score**2 / (precision.sum() * mean**2 + 1e-300))
    limit = _MAX_SHRINKAGE * np.sqrt(variances)
    return np.asarray(np.clip(mean + between * precision * (values - mean), values - limit, values + limit))
