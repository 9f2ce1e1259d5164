"""Homotopy continuation (Eq. 13 of the MRF paper) to the stationary point of a convex function."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

type Vector = NDArray[np.float64]
type Expansion = tuple[float, Vector, Vector]  # a value, its gradient and its Hessian
type Objective = Callable[[Vector], Expansion]

_INITIAL_STEP, _MIN_STEP = 0.25, 1e-6
# The step size doubles after a fast correction, and halves after a failed one.
_FAST_CORRECTION_COUNT, _MAX_CORRECTION_COUNT = 3, 8
_ARMIJO_CONSTANT, _MAX_HALVINGS = 1e-4, 20
# Squared Newton decrements. For a log-likelihood, they are squared distances in standard errors.
_PATH_TOLERANCE, _FINAL_TOLERANCE = 1.0, 1e-3


def track_path(objective: Objective, start: Vector) -> Vector:
    """Track the zero of the Newton homotopy `g(theta) - (1 - lambda) g(start)` from lambda = 0 to 1.

    `g` is the gradient of `objective`. `start` and the result are (K,) arrays. If the step size falls to
    `_MIN_STEP`, the result is the last point on the path, which minimizes `objective` plus a linear term.
    """
    theta, progress, step_size = start, 0.0, _INITIAL_STEP
    _, initial_gradient, hessian = objective(start)
    while progress < 1 and step_size > _MIN_STEP:
        target = min(1.0, progress + step_size)
        predicted = theta - (target - progress) * np.linalg.solve(hessian, initial_gradient)  # Eq. 13
        tolerance = _FINAL_TOLERANCE if target == 1 else _PATH_TOLERANCE
        if corrected := _run_corrector(objective, predicted, (1 - target) * initial_gradient, tolerance):
            theta, hessian, correction_count = corrected
            progress = target
            step_size *= 2 if correction_count <= _FAST_CORRECTION_COUNT else 1
        else:
            step_size = (target - progress) / 2
    return theta


def _run_corrector(
    objective: Objective, theta: Vector, target_gradient: Vector, tolerance: float
) -> tuple[Vector, Vector, int] | None:
    """Run Armijo-damped Newton steps. Return the point, its Hessian and the step count, or None."""
    value, gradient, hessian = objective(theta)
    for correction_count in range(_MAX_CORRECTION_COUNT + 1):
        step = np.linalg.solve(hessian, target_gradient - gradient)
        decrement = float(step @ (target_gradient - gradient))
        if decrement < tolerance:
            return theta, hessian, correction_count
        for length in 0.5 ** np.arange(_MAX_HALVINGS):
            trial = objective(theta + length * step)
            if trial[0] - length * target_gradient @ step <= value - _ARMIJO_CONSTANT * length * decrement:
                break
        else:
            return None
        theta, (value, gradient, hessian) = theta + length * step, trial
    return None
