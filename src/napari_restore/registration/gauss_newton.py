"""One Gauss-Newton step of a frame's shift, with its standard errors."""

from dataclasses import dataclass
from math import log, pi, sqrt

import numpy as np

from ..core.geometry import Floats, Mask, Shape
from .moments import DETAIL, GRADIENT, VALUE, BlockMoments, compute_gain_factors

MIN_Z_SCORE = 5.0  # of the common gradient energy, for a shift to be measurable
_MIN_BLOCK_COUNT = 4


@dataclass(frozen=True)
class GaussNewtonStep:
    """An update of the shift, estimated on one pyramid level.

    Attributes
    ----------
    update, standard_errors : (3,) arrays
        In pixels of the window. The error is infinite along an axis without common structure.
    precision : (3, 3) array
        The inverse covariance of `update`.
    z_score : float
        The common gradient energy over its standard error, along the best axis.
    gradient_energy : (3,) array
        The mean product of the two frames' gradients, per squared pixel of the level.
    """

    level_index: int
    update: Floats
    precision: Floats
    standard_errors: Floats
    z_score: float
    gradient_energy: Floats

    @classmethod
    def estimate(cls, moments: BlockMoments, level_index: int, factors: Shape) -> GaussNewtonStep | None:
        """Solve difference = -update . gradient by least squares, weighting blocks by 1 / residual variance.

        The normal matrix holds products of one frame's gradient with the other's, which noise does not bias.
        `factors` is the level's downsampling. Returns None if the frames have too little common structure.
        """
        if moments.block_count < _MIN_BLOCK_COUNT:
            return None
        gain = moments.estimate_gain()
        residual_variances = moments.compute_residual_variances(gain)
        weights = 1 / (residual_variances + np.exp(np.log(residual_variances).mean()) / 2)
        scales = np.outer(compute_gain_factors(gain), weights)[:, None, None]
        moving, reference, cross = moments.covariances * scales
        block_normals = (cross[GRADIENT, GRADIENT] + cross[GRADIENT, GRADIENT].swapaxes(0, 1)) / 2
        scores = ((moving[VALUE] - reference[VALUE] + cross[VALUE] - cross[:, VALUE]) / 2)[GRADIENT]
        auto_terms, cross_terms = moving.diagonal().T + reference.diagonal().T, 2 * cross.diagonal().T
        difference_variances, normal_matrix = auto_terms - cross_terms, block_normals.sum(axis=2)

        # The fraction of a block that one independent sample occupies, from the residual's autocorrelation.
        roughness = sqrt(max(difference_variances[DETAIL].sum(), 0) / (weights @ residual_variances))
        neighbor_correlation = min(max(1 - roughness, 0.4), 0.95)
        correlation_area = (-pi / log(neighbor_correlation)) ** (1.5 if normal_matrix[0, 0] else 1.0)
        sample_fraction = min(1.0, correlation_area / moments.block_size)
        energy = normal_matrix.diagonal()
        energy_error = np.sqrt(np.sum(difference_variances[GRADIENT] ** 2, axis=1) * sample_fraction / 8)
        energy_error += 1e-4 * np.abs(energy).sum() + 1e-30
        if not (z_score := float(np.max(energy / energy_error))) > MIN_Z_SCORE:
            return None
        axis_mask = energy > MIN_Z_SCORE / 2 * energy_error
        # Regularized, because the shift along parallel stripes is undetermined.
        inverse = _compute_pseudoinverse(normal_matrix + np.diag(energy_error), axis_mask)
        update = -inverse @ scores.sum(axis=1)

        # Sandwich estimator. The scatter of the scores is too small if a few blocks hold all the structure,
        # so a floor is added from the variance that their residuals predict.
        residual_scores = scores + update @ block_normals
        block_variances = weights * residual_variances / 4 * (auto_terms + cross_terms)[GRADIENT]
        total = block_variances.sum(axis=1)
        concentrated_variance = 8 * np.sum(block_variances**2, axis=1) / (total + 1e-60)
        floor = sample_fraction * np.minimum(3 * total, concentrated_variance)
        score_covariance = residual_scores @ residual_scores.T + np.diag(floor)
        covariance = inverse @ score_covariance @ inverse * np.outer(factors, factors)
        covariance += 1e-10 * np.eye(3)
        standard_errors = np.where(axis_mask, np.sqrt(covariance.diagonal()), np.inf)
        precision = _compute_pseudoinverse(covariance, axis_mask)
        return cls(level_index, update * factors, precision, standard_errors, z_score, energy / weights.sum())

    def compute_chi_squared(self, shift: Floats) -> float:
        """Return the squared Mahalanobis norm of a (3,) shift in pixels."""
        return float(shift @ self.precision @ shift)


def _compute_pseudoinverse(matrix: Floats, axis_mask: Mask) -> Floats:
    """Invert a symmetric matrix over the axes in `axis_mask`. The other rows and columns are 0."""
    mask = np.outer(axis_mask, axis_mask)
    eigenvalues, eigenvectors = np.linalg.eigh(matrix * mask)
    eigenvalues[eigenvalues <= 1e-14 * abs(eigenvalues[-1])] = np.inf
    return np.asarray(eigenvectors / eigenvalues @ eigenvectors.T * mask)
