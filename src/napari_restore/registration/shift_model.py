"""Model selection for measured shifts: zero, integer or subpixel, whichever is the simplest that fits."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, log

import numpy as np

from ..core.geometry import Floats
from .gauss_newton import GaussNewtonStep

# Noise exceeds these values of chi-squared with probabilities of about 0.1%, 1% and 20%.
STRICT_CHI_SQUARED, MODERATE_CHI_SQUARED, _WEAK_CHI_SQUARED = 17.0, 9.0, 3.0
MIN_DRIFT, _MIN_SUBPIXEL_SHIFT = 0.05, 0.01  # px
_MIN_TREND_ESTIMATE_COUNT = 2
# Scanned frames jitter mostly along Y, the slow axis. Jitter is measured in pixels from the first frame.
_MAX_JITTER_Y, _MAX_JITTER_XZ, _MAX_JITTER_XZ_OVER_Y = 0.75, 0.15, 0.4
_MIN_RECENTERING, _MAX_RECENTERING = 0.07, 0.25  # px


@dataclass(frozen=True)
class ShiftEstimate:
    """A frame's measured (3,) shift in pixels, before model selection."""

    shift: Floats
    last_step: GaussNewtonStep
    initial_chi_squared: float = inf  # of a single step from zero shift

    def compute_chi_squared(self, hypothesis: Floats, tolerance: float) -> float:
        """Return the chi-squared of a (3,) shift, or 0 if it is within `tolerance` pixels of the estimate."""
        difference = self.shift - hypothesis
        if not np.abs(difference).max() > tolerance:
            return 0.0
        chi_squared = self.last_step.compute_chi_squared(difference)
        if hypothesis.any():
            return chi_squared
        # Iterating on noise converges to a peak whose precision is overestimated. A single step does not.
        return max(min(chi_squared, self.initial_chi_squared), chi_squared / 3)


def select_shift_model(estimates: Sequence[ShiftEstimate | None]) -> Floats:
    """Round each shift to zero, or else to integers, unless a chi-squared test rejects that.

    Parameters
    ----------
    estimates : sequence of length M
        In acquisition order. It has None for the reference, which is first, and for unmeasurable frames.

    Returns
    -------
    (M, 3) array
        The shifts in pixels.
    """
    zero = np.zeros(3)
    measured = [estimate for estimate in estimates if estimate]
    drift_threshold = STRICT_CHI_SQUARED + 2 * log(max(1, len(measured)))
    has_trend = _has_linear_trend(estimates)
    if not has_trend and all(e.compute_chi_squared(zero, MIN_DRIFT) < drift_threshold for e in measured):
        return np.zeros((len(estimates), 3))
    # Given that there is drift, a lower threshold applies to each frame.
    integer_chi_squared = max(e.compute_chi_squared(np.rint(e.shift), MIN_DRIFT) for e in measured)
    is_subpixel = integer_chi_squared > MODERATE_CHI_SQUARED
    threshold = _WEAK_CHI_SQUARED if has_trend and is_subpixel else MODERATE_CHI_SQUARED

    def select_shift(estimate: ShiftEstimate | None) -> Floats:
        if not estimate or estimate.compute_chi_squared(zero, _MIN_SUBPIXEL_SHIFT) < threshold:
            return zero
        rounded = np.rint(estimate.shift) + 0.0  # avoids -0.0
        if not is_subpixel or estimate.compute_chi_squared(rounded, _MIN_SUBPIXEL_SHIFT) < threshold:
            return rounded
        tolerances = np.maximum(estimate.last_step.standard_errors, _MIN_SUBPIXEL_SHIFT)
        return np.where(np.abs(estimate.shift - rounded) < tolerances, rounded, estimate.shift)

    shifts = np.array([select_shift(estimate) for estimate in estimates])
    return shifts if has_trend else _recenter_jitter(shifts)


def _recenter_jitter(shifts: Floats) -> Floats:
    """Move the origin of jitter toward the mean shift, because vibration displaces the first frame too."""
    max_z, max_y, max_x = np.abs(shifts).max(axis=0)
    if max_y > _MAX_JITTER_Y or max(max_z, max_x) > _MAX_JITTER_XZ + _MAX_JITTER_XZ_OVER_Y * max_y:
        return shifts
    center = shifts.mean(axis=0)
    centered = shifts - center / max(1, np.linalg.norm(center) / _MAX_RECENTERING)
    return shifts if np.linalg.norm(centered[0]) < _MIN_RECENTERING else np.asarray(centered)


def _has_linear_trend(estimates: Sequence[ShiftEstimate | None]) -> bool:
    """Test for linear drift by regression, which detects shifts that are insignificant frame by frame."""
    measured = {index: estimate for index, estimate in enumerate(estimates) if estimate}
    if len(measured) < _MIN_TREND_ESTIMATE_COUNT:
        return False
    times = np.array([0, *measured]) - sum(measured) / (len(measured) + 1)
    shifts = np.array([np.zeros(3), *(estimate.shift for estimate in measured.values())])
    precision = np.mean([estimate.last_step.precision for estimate in measured.values()], axis=0)
    slope = times @ shifts / (times @ times)
    # The moving frame contributes between half and, in dim data, all of the variance of its shift.
    slope_chi_squared = times @ times * (slope @ precision @ slope) / 0.75
    residuals = shifts - shifts.mean(axis=0) - np.outer(times, slope)
    is_linear = np.sum(residuals @ precision * residuals) < _WEAK_CHI_SQUARED * len(residuals)
    total_drift = np.abs(slope).max() * np.ptp(times)
    return bool(is_linear and total_drift > MIN_DRIFT and slope_chi_squared > STRICT_CHI_SQUARED)
