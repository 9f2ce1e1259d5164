"""The mutual information (MI) of the frames' residuals: its map and its derivatives.

Equation numbers refer to the MI paper (docs/methods.md). Estimates are (Z, Y, X) arrays in normalized units.
"""

from math import prod

import numpy as np

from ...core.execution import ExecutionContext
from ...core.geometry import Region, Volume, compute_axis_weights, compute_window_shape
from ...core.tile import Tile
from ...numerics.filters import blur_volume, compute_box_mean
from ...numerics.jit import kernel
from ..protocol import PriorInputs
from . import parzen

_MIN_VARIANCE_RATIO = 1e-3  # relative to the model; avoids division by 0 for identical frames
# In sigmas of one frame. They bound the histogram size, and lie beyond the bins that contain noise.
_MAX_DEVIATION, _MAX_RESIDUAL = 8.0, 20.0
_RISK_OVER_PROPAGATED_VARIANCE = 2.0  # a well-tuned restorer has about as much squared bias as variance
_RISK_Z_SCORE = 6.0  # the deviation from that, in standard errors of a window, which gets half its weight


def compute_first_estimate(tile: Tile, inputs: PriorInputs) -> Volume:
    """Return the initial estimate of Algorithm 1: the (Z, Y, X) average after a Gaussian blur."""
    weights = compute_axis_weights(inputs.shape, inputs.spacing)
    return blur_volume(tile.image, [inputs.settings.first_blur * weight**0.5 for weight in weights])


def compute_residual_covariance(
    tile: Tile, estimate: Volume, inputs: PriorInputs, context: ExecutionContext
) -> Volume:
    """Return the (Z, Y, X) local covariance of the frames' residuals, in noise variances of the average.

    In the Parzen form it is at most that of Gaussian residuals with the same MI.
    """
    term = GaussianTerm(tile, Region.from_shape(tile.image.shape), inputs)
    covariance = term.compute_covariance(estimate)
    if inputs.settings.mi == "parzen":
        rho = np.sqrt(-np.expm1(-2 * ParzenTerm(tile, inputs).compute_information(estimate, context)))
        covariance = np.minimum(
            covariance, term.smoothed_variance * rho / np.maximum(1 - rho, _MIN_VARIANCE_RATIO)
        )
    return np.asarray(term.frame_count * covariance, np.float32)


def compute_penalty_map(
    tile: Tile, estimate: Volume, response: Volume, inputs: PriorInputs, context: ExecutionContext
) -> Volume:
    """Return the local MI that the residuals of two further frames would have, in nats.

    Those share exactly the error of the estimate. The residuals of the frames at hand understate it, because
    the estimate contains part of their noise, and Stein's lemma gives the correction.

    Parameters
    ----------
    tile : Tile
        With at least two frames.
    estimate : (Z, Y, X) array
    response : (Z, Y, X) array
        The derivative of the estimate in the direction of `tile.frames.probe`.
    inputs : PriorInputs
    context : ExecutionContext
    """
    assert tile.frames is not None
    term = GaussianTerm(tile, Region.from_shape(tile.image.shape), inputs)
    noise_variance = term.frame_variance / np.float32(term.frame_count)
    divergence, propagated_variance = (
        compute_box_mean(values * response / tile.sigma**2, term.window) / noise_variance
        for values in (tile.frames.probe, response)
    )
    risk = compute_residual_covariance(tile, estimate, inputs, context) + 2 * divergence
    # One window estimates the risk poorly, so it is shrunk toward a multiple of the propagated variance.
    expected_risk = _RISK_OVER_PROPAGATED_VARIANCE * propagated_variance
    deviation = (risk - expected_risk).astype(float)
    half_weight_deviation = _RISK_Z_SCORE * inputs.noise.compute_variance_error(prod(term.window))
    risk = expected_risk + deviation * deviation**2 / (deviation**2 + half_weight_deviation**2)
    # -log(1 - rho^2) / 2 with rho = covariance / (smoothed_variance + covariance), without overflow.
    ratio = np.maximum(risk, 0) / np.float32(term.frame_count * term.smoothed_variance)
    return np.asarray(0.5 * np.log1p(ratio * (ratio / (1 + 2 * ratio))), np.float32)


class GaussianTerm:
    """The MI term in closed form, which holds where the residuals are Gaussian within a window."""

    def __init__(self, tile: Tile, region: Region, inputs: PriorInputs) -> None:
        assert tile.frames is not None
        settings = inputs.settings
        self.window = compute_window_shape(settings.window, inputs.shape, inputs.spacing)
        self.frame_count = tile.frames.effective_count
        self.smoothed_variance = 1 + settings.parzen_width**2  # of a residual, after Eq. 13's kernel
        self.image = np.ascontiguousarray(tile.image[region.slices])
        sigma = tile.sigma[region.slices]
        # The model gives the relative variance within a window, and the frames give its scale.
        variance_ratio = compute_box_mean(
            tile.frames.variance_of_mean[region.slices] / sigma**2, self.window
        ) + np.float32(_MIN_VARIANCE_RATIO)
        self.sigma = np.ascontiguousarray(sigma)
        self.frame_variance = np.float32(self.frame_count) * variance_ratio

    def compute_covariance(self, estimate: Volume) -> Volume:
        """Return the residuals' local covariance, averaged over pairs (Eq. 10), in frame variances."""
        _, mean, mean_square = self._compute_moments(estimate)
        return np.asarray((mean_square - mean**2) / self.frame_variance - 1 / self.frame_count, np.float32)

    def compute_force(self, estimate: Volume, context: ExecutionContext) -> tuple[Volume, Volume]:
        """Differentiate the frame count times the MI term of Eq. 17 with respect to `estimate`.

        Returns
        -------
        force, curvature : (Z, Y, X) arrays
            Minus half the first derivative, in normalized units, and half the second, as a data weight.
        """
        residual, mean, mean_square = self._compute_moments(estimate)
        noise = self.sigma, self.frame_variance, self.frame_count, self.smoothed_variance
        _compute_gaussian_force(residual, mean, mean_square, *noise)
        return residual, mean_square

    def _compute_moments(self, estimate: Volume) -> tuple[Volume, Volume, Volume]:
        residual = (self.image - estimate) / self.sigma
        mean = compute_box_mean(residual, self.window)
        return residual, mean, compute_box_mean(residual * residual, self.window)


class ParzenTerm:
    """The paper's nonparametric MI term. `sigma` is the noise standard deviation of one frame."""

    def __init__(self, tile: Tile, inputs: PriorInputs) -> None:
        assert tile.frames is not None
        self.window = compute_window_shape(inputs.settings.window, inputs.shape, inputs.spacing)
        self.parzen_width, self.search_range = inputs.settings.parzen_width, inputs.settings.search_range
        self.image = tile.image
        deviations = parzen.group_frames(tile.frames.deviations, tile.frames.weights)
        self.frame_count = len(deviations)
        variance_ratio = compute_box_mean(deviations.var(axis=0, ddof=1) / tile.sigma**2, self.window)
        self.sigma = tile.sigma * np.sqrt(variance_ratio + np.float32(self.frame_count * _MIN_VARIANCE_RATIO))
        self.deviations = np.clip(deviations / self.sigma, -_MAX_DEVIATION, _MAX_DEVIATION)

    def compute_information(self, estimate: Volume, context: ExecutionContext) -> Volume:
        """Return the (Z, Y, X) MI in nats (Eq. 12): the window mean of `f12 - f1 - f2` (Eqs. 15, 16)."""
        return np.maximum(compute_box_mean(self._compute_costs(estimate, 0, context)[0], self.window), 0)

    def compute_force(self, estimate: Volume, context: ExecutionContext) -> tuple[Volume, Volume]:
        """As `GaussianTerm.compute_force`, from a least-squares parabola over the search range."""
        steps = self.parzen_width * np.arange(-self.search_range, self.search_range + 1)
        fit_matrix = np.linalg.pinv(np.vander(steps, 3))[:2].astype(np.float32)
        costs = self._compute_costs(estimate, self.search_range, context)
        curvature, slope = np.einsum("ck,k...->c...", fit_matrix, costs)
        return -0.5 * self.frame_count * slope * self.sigma, self.frame_count * curvature

    def _compute_costs(self, estimate: Volume, search_range: int, context: ExecutionContext) -> Volume:
        residual = np.clip((self.image - estimate) / self.sigma, -_MAX_RESIDUAL, _MAX_RESIDUAL)
        return parzen.compute_costs(
            (self.deviations + residual) / np.float32(self.parzen_width), self.window, search_range, context
        )


@kernel
def _compute_gaussian_force(
    residual: Volume,
    mean: Volume,
    mean_square: Volume,
    sigma: Volume,
    variance: Volume,
    frame_count: float,
    smoothed_variance: float,
) -> None:
    """Overwrite `residual` with the force and `mean_square` with the curvature, for Gaussian densities."""
    count32, variance32 = np.float32(frame_count), np.float32(smoothed_variance)
    for z in range(residual.shape[0]):
        for y in range(residual.shape[1]):
            for x in range(residual.shape[2]):
                local_variance = max(mean_square[z, y, x] - mean[z, y, x] * mean[z, y, x], np.float32(0))
                covariance = local_variance / variance[z, y, x] - np.float32(1) / count32
                curvature = (
                    count32 * covariance / (variance32 + covariance) / (variance32 + covariance + covariance)
                )
                residual[z, y, x] = curvature * (residual[z, y, x] - mean[z, y, x]) * sigma[z, y, x]
                mean_square[z, y, x] = curvature
