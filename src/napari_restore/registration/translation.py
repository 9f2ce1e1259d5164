"""Estimation of a frame's shift: cross-correlation, then Gauss-Newton steps on the most precise level."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core.execution import ExecutionContext
from ..core.geometry import Floats, Volume
from .cross_correlation import CrossCorrelator
from .frame_pyramid import FramePyramid, drop_nan
from .gauss_newton import MIN_Z_SCORE, GaussNewtonStep
from .moments import BlockMoments, extract_features
from .shift_model import MODERATE_CHI_SQUARED, ShiftEstimate

_MIN_Z_SCORE_AFTER_SEARCH = 7.0  # the maximum over all shifts reaches 4.5 by chance
_MIN_IMPROVEMENT_Z_SCORE = 3.0
_MIN_LEVEL_SIDE = 14  # px, for four blocks
_MIN_FRAME_SIDE = 31  # px; in smaller frames, a few coincident photons are mistaken for structure
_MAX_STEP_COUNT = 12
_DAMPING_FACTOR = 0.65
_STEP_TOLERANCE = 0.03  # px; the remaining error is a third of it
# A shift that leaves less than this fraction of the window in view must raise the gradient cross energy.
_LARGE_SHIFT_OVERLAP, _MIN_CROSS_ENERGY_RATIO = 0.75, 1.3


def get_overlap_slices(integer_shift: Floats, shape: Sequence[int]) -> list[tuple[slice, ...]]:
    """Return the slices of the moving frame and of the reference that overlap at a (3,) shift."""
    return [
        tuple(slice(max(0, int(lag)), n + min(0, int(lag))) for lag, n in zip(lags, shape, strict=True))
        for lags in (integer_shift, -integer_shift)
    ]


class AlignedPair:
    """The pyramid levels of a shifted frame and of the reference, cropped to their overlap."""

    def __init__(
        self, moving: Sequence[Volume], reference: Sequence[Volume], reference_features: dict[int, Volume]
    ) -> None:
        """`reference_features` is a cache by level index, which pairs with the same `reference` share."""
        self.moving, self.reference = moving, reference
        self._reference_features, self._moments = reference_features, dict[int, BlockMoments]()

    def get_moments(self, level_index: int) -> BlockMoments:
        if level_index not in self._moments:
            if level_index not in self._reference_features:
                self._reference_features[level_index] = extract_features(self.reference[level_index])
            moving_features = extract_features(self.moving[level_index])
            self._moments[level_index] = BlockMoments(moving_features, self._reference_features[level_index])
        return self._moments[level_index]


class TranslationEstimator:
    """Registers frames to one reference. Shifts are (3,) arrays in pixels of the window."""

    def __init__(self, reference: FramePyramid) -> None:
        self.reference = reference
        self._reference_features: dict[int, Volume] = {}
        self._correlator = CrossCorrelator(reference)

    def create_pair(self, frame: FramePyramid, shift: Floats, *, crop_only: bool = False) -> AlignedPair:
        """Align `frame` at `shift`. With `crop_only`, crop it like the reference but do not shift it."""
        if not shift.any():
            return AlignedPair(frame.levels, self.reference.levels, self._reference_features)
        integer_shift, build_levels = np.rint(shift), frame.layout.build_levels
        moving_slices, reference_slices = get_overlap_slices(integer_shift, frame.volume.shape)
        if crop_only:
            moving = build_levels(frame.volume[reference_slices])
        else:
            moving = build_levels(frame.volume[moving_slices], (shift - integer_shift).tolist())
        if not integer_shift.any():
            return AlignedPair(moving, self.reference.levels, self._reference_features)
        return AlignedPair(moving, build_levels(self.reference.volume[reference_slices]), {})

    def estimate_shift(
        self, frame: FramePyramid, context: ExecutionContext
    ) -> tuple[ShiftEstimate | None, AlignedPair]:
        """Return the shift, or None without enough common structure, and the pair aligned accordingly."""
        pattern_variance = self._estimate_pattern_variance(frame)
        unshifted = self.create_pair(frame, np.zeros(3))
        if min(frame.volume.shape[1:]) < _MIN_FRAME_SIDE:
            return None, unshifted
        step = self._compute_best_step(unshifted, pattern_variance, MIN_Z_SCORE)
        initial_chi_squared = step.compute_chi_squared(step.update) if step else 0.0
        peak, refined = self._correlator.find_peak(frame, pattern_variance), None
        if peak.any():
            refined = self._refine_shift(frame, peak, pattern_variance, _MIN_Z_SCORE_AFTER_SEARCH, context)
        if not (refined and self._improves_on_zero_shift(frame, refined[0], unshifted)):
            if not step or initial_chi_squared < MODERATE_CHI_SQUARED:
                return ShiftEstimate(step.update, step) if step else None, unshifted
            max_update = np.array(frame.layout.factors[step.level_index])
            initial_shift = np.clip(step.update, -max_update, max_update)
            refined = self._refine_shift(frame, initial_shift, pattern_variance, MIN_Z_SCORE, context)
        if not refined:
            return None, unshifted
        return replace(refined[0], initial_chi_squared=initial_chi_squared), refined[1]

    def _estimate_pattern_variance(self, frame: FramePyramid) -> float:
        """Estimate fixed-pattern noise as the significant covariance of the finest detail at zero shift."""
        products = drop_nan(frame.finest_detail * self.reference.finest_detail)
        return max(0.0, float(products.sum() - 3 * np.sqrt(products @ products)) / max(1, len(products)))

    def _compute_best_step(
        self, pair: AlignedPair, pattern_variance: float, min_z_score: float
    ) -> GaussNewtonStep | None:
        """Return the step of the level that determines the most axes, with the lowest squared error."""
        layout = self.reference.layout

        def compute_cost(step: GaussNewtonStep) -> tuple[int, float]:
            # Fine levels are the most precise, but fixed-pattern noise biases them toward zero shift.
            bias = 0.5 * pattern_variance * layout.compute_noise_gain(step.level_index, 1)
            axes = zip(step.standard_errors.tolist(), step.gradient_energy.tolist(), strict=True)
            squared_errors = [error**2 + (bias / energy) ** 2 for error, energy in axes if error < np.inf]
            return -len(squared_errors), sum(squared_errors)

        steps = (
            GaussNewtonStep.estimate(pair.get_moments(level_index), level_index, factors)
            for level_index, factors in enumerate(layout.factors)
            if level_index == 0 or min(pair.moving[level_index].shape[1:]) >= _MIN_LEVEL_SIDE
        )
        significant_steps = (step for step in steps if step and step.z_score > min_z_score)
        return min(significant_steps, key=compute_cost, default=None)

    def _refine_shift(
        self,
        frame: FramePyramid,
        shift: Floats,
        pattern_variance: float,
        min_z_score: float,
        context: ExecutionContext,
    ) -> tuple[ShiftEstimate, AlignedPair] | None:
        """Iterate damped Gauss-Newton steps from `shift`. Return None if they fail or diverge."""
        damping, update = 1.0, np.zeros(3)
        for _ in range(_MAX_STEP_COUNT):
            context.raise_if_cancelled()
            pair = self.create_pair(frame, shift)
            if not (step := self._compute_best_step(pair, pattern_variance, min_z_score)):
                return None
            # Central differences underestimate the gradient of fine texture, so the steps overshoot.
            if step.update @ update < 0:
                damping *= _DAMPING_FACTOR
            max_update = np.array(frame.layout.factors[step.level_index])
            update = np.clip(damping * step.update, -max_update, max_update)
            shift = np.where(np.isfinite(step.standard_errors), shift + update, 0)
            if (np.abs(shift) > np.divide(frame.volume.shape, 2)).any():
                return None
            if (np.abs(step.update) < np.maximum(step.standard_errors / 2, _STEP_TOLERANCE)).all():
                break
        assert step
        return ShiftEstimate(shift, step), pair

    def _improves_on_zero_shift(
        self, frame: FramePyramid, estimate: ShiftEstimate, unshifted: AlignedPair
    ) -> bool:
        """Return whether `estimate.shift` reduces the residual variance significantly.

        The test sums per-block log ratios, which limits the influence of a single moving object.
        """
        if (np.abs(estimate.shift) <= frame.layout.factors[0]).all():
            return True  # the correlation peak includes zero shift, so the chi-squared test applies
        level_index = estimate.last_step.level_index
        before = self.create_pair(frame, estimate.shift, crop_only=True).get_moments(level_index)
        shifted = self.create_pair(frame, estimate.shift)
        after = shifted.get_moments(level_index)
        # The test covers only the overlap, where a large shift may match one object with a different one.
        if shifted.moving[0].size < _LARGE_SHIFT_OVERLAP * unshifted.moving[0].size:
            unshifted_energy = unshifted.get_moments(level_index).gradient_cross_energy
            if after.gradient_cross_energy < _MIN_CROSS_ENERGY_RATIO * unshifted_energy:
                return False
        valid_mask = before.valid_mask & after.valid_mask
        if not valid_mask.any():
            return not before.block_count
        gain = after.estimate_gain()
        variances = [m.compute_residual_variances(gain)[valid_mask[m.valid_mask]] for m in (before, after)]
        log_ratios = np.log(variances[0] / variances[1])
        standard_error = np.sqrt(np.sum(np.minimum(log_ratios**2, 1)))
        return bool(log_ratios.sum() > _MIN_IMPROVEMENT_Z_SCORE * standard_error)
