"""The solvers for one level: soft lines, graduated non-convexity (GNC) and simulated annealing."""

from dataclasses import dataclass, replace

import numpy as np

from ...core.execution import ExecutionContext
from ...core.geometry import Shape, Volume, to_zyx
from .. import lattice
from . import anneal
from .energy import EnergyModel, LevelData, blur_field, compute_link_weights

_GNC_SWEEPS, _ANNEALING_SWEEPS = 40, 100
_SOLVE_TOLERANCE = 0.01  # relative error after `soft`, or after the final sweeps of `anneal`
_SWEEPS_PER_UPDATE = 2  # of the line field
_BINARY_SLOPE = 1e6  # makes each line 0 or 1
# Soft lines are always above 0, and are computed from a blurred image, which has smaller differences.
_SOFT_STIFFNESS_FACTOR, _SOFT_THRESHOLD_FACTOR = 2.0, 1 / 8
# The optimal over-relaxation for uniform links overshoots at pixels that lines isolate.
_RELAXATION_FACTOR = 0.85
_MAX_INITIAL_DEVIATION = 3  # in sigmas; a larger deviation is detail that the coarser level lacks
_BOUNDARY_TOLERANCE = 0.03  # relative to a difference below the threshold, which is about 1 sigma
_LINE_RADIUS = {"soft": 3, "gnc": 4, "anneal": 10}  # range of line interactions, in pixels


@dataclass(frozen=True)
class Solver:
    """The solver with this `name`. If `sweep_count` is None, it uses its default count."""

    name: str
    sweep_count: int | None = None
    temperature: float = 1.0
    seed: int = 0  # of annealing's random stream

    def compute_halo(self, model: EnergyModel) -> Shape:
        """Return the distance, in pixels, over which a tile boundary affects the solution."""
        radii = lattice.compute_decay_radius(_BOUNDARY_TOLERANCE, self._adjust_model(model).link_weights)
        return to_zyx(radius + _LINE_RADIUS[self.name] if radius else 0 for radius in radii)

    def solve(
        self, initial: Volume, data: LevelData, model: EnergyModel, context: ExecutionContext
    ) -> Volume:
        """Minimize Eq. 7 by alternating line-field updates and SOR sweeps.

        `initial` and the result are (Z, Y, X) arrays in normalized units.
        """
        max_deviation = _MAX_INITIAL_DEVIATION * data.sqrt_sigma**2
        field: Volume = np.minimum(
            np.maximum(initial, data.image - max_deviation), data.image + max_deviation
        )
        if self.name == "anneal":
            sweep_count = self.sweep_count or _ANNEALING_SWEEPS
            anneal.run_annealing(field, data, model, self.temperature, sweep_count, self.seed, context)
        model, is_soft = self._adjust_model(model), self.name == "soft"
        weights = model.link_weights
        relaxation = 1 + _RELAXATION_FACTOR * (lattice.compute_optimal_relaxation(weights) - 1)
        links, data_weight = np.zeros((3, *field.shape), np.float32), np.ones_like(field)
        blurred = np.empty_like(field) if is_soft else field
        for sweep_index, (scale, slope) in enumerate(self._build_schedule(model)):
            context.raise_if_cancelled()
            if sweep_index % _SWEEPS_PER_UPDATE == 0:
                if is_soft:
                    blur_field(field, model.axis_weights, blurred)
                compute_link_weights(field, blurred, data.sqrt_sigma, weights, scale, slope, links)
            lattice.run_sor_sweep(
                field, data.image, data_weight, links, relaxation, data.start, weights[0] > 0
            )
        return field

    def _adjust_model(self, model: EnergyModel) -> EnergyModel:
        if self.name != "soft":
            return model
        return replace(
            model,
            stiffness=model.stiffness * _SOFT_STIFFNESS_FACTOR,
            threshold=model.threshold * _SOFT_THRESHOLD_FACTOR,
        )

    def _build_schedule(self, model: EnergyModel) -> list[tuple[float, float]]:
        """Return the `scale` and `slope` of `compute_link_weights` for each sweep."""
        convergence_sweeps = max(
            lattice.compute_sweep_count(_SOLVE_TOLERANCE, model.link_weights), 2 * _SWEEPS_PER_UPDATE
        )
        if self.name == "soft":
            return [(model.threshold, 0.0)] * (self.sweep_count or convergence_sweeps)
        if self.name == "anneal":  # sweeps at temperature 0 remove the thermal noise
            return [(model.threshold, _BINARY_SLOPE)] * convergence_sweeps
        # GNC: the initial concavity is small enough for the 2-D energy to be convex.
        concavities = np.geomspace(
            1 / 4, max(4 * model.stiffness, 1), self.sweep_count or max(_GNC_SWEEPS, convergence_sweeps)
        )
        slopes = (concavities / (2 * model.stiffness)).tolist()
        return [(model.threshold * (1 + 1 / slope) ** 0.5, slope) for slope in slopes]
