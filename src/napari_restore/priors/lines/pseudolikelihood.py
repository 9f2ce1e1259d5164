"""The conditional pseudolikelihood of the line-field model (Eq. 12 of the MRF paper), and its maximum.

It is convex in theta = (mu, gamma, 1 / (2 sigma^2)), in which the energy is linear, and not in sigma^2.
"""

from dataclasses import dataclass

import numpy as np

from ...core.execution import ExecutionContext
from ...core.geometry import Mask, Spacing, Volume
from . import homotopy
from .homotopy import Expansion, Vector

# The gray levels G, as offsets from a site's value, in units of about one noise standard deviation.
CANDIDATES = np.arange(-48, 49, dtype=np.float32) / 8
# A Gaussian ridge. Without it gamma diverges where no site has a line, and mu on a constant image.
_RIDGE_MEAN, _RIDGE_PRECISION = np.array([0.5, 2.0, 0.5]), np.array([0.1, 1.0, 0.1])
_MIN_EXPONENT = -40  # avoids slow float32 subnormal numbers


@dataclass(frozen=True)
class SiteSample:
    """N sampled pixels. Values are relative to each site's value, and divided by its scale."""

    neighbors: Volume  # (6, N)
    weights: Volume  # (6, N): of the link to each neighbor, 0 where there is none
    observed: Volume  # (N,)

    @classmethod
    def from_field(
        cls,
        field: Volume,
        observed: Volume,
        scales: Volume,
        valid_mask: Mask,
        weights: Spacing,
        site_count: int,
        rng: np.random.Generator,
    ) -> SiteSample:
        """Sample up to `site_count` valid pixels without replacement. All arrays are (Z, Y, X)."""
        flat_indices = rng.choice(field.size, min(site_count, field.size), replace=False, shuffle=False)
        coordinates = np.array(np.unravel_index(flat_indices[valid_mask.ravel()[flat_indices]], field.shape))
        directions = np.concatenate([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
        adjacent = coordinates[:, None] + directions.T[:, :, None]
        clipped = np.clip(adjacent, 0, np.reshape(field.shape, (3, 1, 1)) - 1)
        has_link = (clipped == adjacent).all(axis=0) & valid_mask[tuple(clipped)]
        center, scale = field[tuple(coordinates)], scales[tuple(coordinates)]
        return cls(
            (field[tuple(clipped)] - center) / scale,
            has_link * np.array(weights * 2, np.float32)[:, None],
            (observed[tuple(coordinates)] - center) / scale,
        )


def compute_energy_terms(sites: SiteSample, threshold: float) -> Volume:
    """Return the (3, G, N) coefficients of theta in Eq. 6 per gray level, relative to the site's value."""
    terms = np.zeros((3, len(CANDIDATES), len(sites.observed)), np.float32)
    for neighbor, weight in zip(sites.neighbors, sites.weights, strict=True):
        if weight.any():
            squares = (CANDIDATES[:, None] - neighbor) ** 2
            is_line = squares > threshold**2  # Eq. 5
            terms[0] += squares * ~is_line * weight
            terms[1] += is_line * weight
    terms[2] = CANDIDATES[:, None] * (CANDIDATES[:, None] - 2 * sites.observed)
    return np.asarray(terms - terms[:, len(CANDIDATES) // 2, None])


def compute_negative_log_likelihood(terms: Volume, theta: Vector) -> Expansion:
    """Return the negative logarithm of Eq. 12, with its (3,) gradient and (3, 3) Hessian in `theta`."""
    exponents = (-theta.astype(np.float32) @ terms.reshape(3, -1)).reshape(terms.shape[1:])
    max_exponent = exponents.max(axis=0)
    exponents -= max_exponent
    probabilities = np.exp(np.maximum(exponents, _MIN_EXPONENT, out=exponents), out=exponents)
    totals = probabilities.sum(axis=0)
    probabilities /= totals
    means = np.einsum("kgn,gn->kn", terms, probabilities)
    centered = terms - means[:, None]
    hessian = np.zeros((3, 3))
    for k in range(3):
        hessian[k] = centered.reshape(3, -1) @ (centered[k] * probabilities).ravel()
    value = np.sum(np.log(totals.astype(np.float64)) + max_exponent)
    return float(value), -means.sum(axis=1, dtype=np.float64), hessian


def fit_parameters(
    sites: SiteSample,
    threshold: float,
    context: ExecutionContext,
    *,
    mu: float | None = None,
    gamma: float | None = None,
    sigma2: float | None = None,
) -> tuple[float, float, float]:
    """Return the (mu, gamma, sigma^2) that maximize the pseudolikelihood, by homotopy continuation.

    Parameters that are not None are held fixed. `threshold` and all values are in the units of `sites`.
    """
    fixed = (mu, gamma, None if sigma2 is None else 1 / (2 * sigma2))
    free = np.array([value is None for value in fixed])
    theta = np.array(
        [default if value is None else value for default, value in zip(_RIDGE_MEAN, fixed, strict=True)]
    )
    terms = compute_energy_terms(sites, threshold)

    def evaluate_objective(free_theta: Vector) -> Expansion:
        context.raise_if_cancelled()
        theta[free] = free_theta
        value, gradient, hessian = compute_negative_log_likelihood(terms, theta)
        deviation, precision = free_theta - _RIDGE_MEAN[free], _RIDGE_PRECISION[free]
        return (
            value + precision @ deviation**2 / 2,
            gradient[free] + precision * deviation,
            hessian[np.ix_(free, free)] + np.diag(precision),
        )

    if free.any():
        theta[free] = homotopy.track_path(evaluate_objective, theta[free])
    return float(theta[0]), float(theta[1]), float(1 / (2 * theta[2]))
