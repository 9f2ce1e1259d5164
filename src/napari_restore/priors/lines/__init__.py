"""The MRF paper's restorer: a Markov random field with line fields, restored from coarse to fine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...core.execution import ExecutionContext
from ...core.geometry import Region, Shape, Volume
from ...core.tile import Tile
from ...numerics import pyramid
from .. import lattice, probes
from ..constraint.variance import clamp_sigma, restore_excess_variance
from ..protocol import Estimate, PriorInputs
from .energy import EnergyModel, LevelData, compute_line_fields
from .fitting import LevelFit, TrainingTile, fit_level
from .levels import LevelGrid, build_level_data, compute_grids
from .solvers import Solver


@dataclass(frozen=True)
class LinePrior:
    """A fitted line-field prior, which implements `Prior`."""

    inputs: PriorInputs
    level_grids: Sequence[LevelGrid]
    fits: Sequence[LevelFit]

    output_names = ("lines",)
    supports_batching = True
    smooths_without_noise = False

    def get_halo(self, strength: float) -> Shape:
        """Return the finest level's halo. Its solution depends little on the coarser initialization."""
        return lattice.scale_halo(self._create_solver(0).compute_halo(self.fits[0].model), strength)

    @property
    def parameters(self) -> Sequence[Mapping[str, float]]:
        """The values at the mean noise variance `sigma2`. They scale with the local variance."""
        variances = [fit.variance * self.inputs.scale**2 for fit in self.fits]
        return [
            {
                "sigma2": variance,
                "mu": fit.model.stiffness / (2 * variance),
                "gamma": fit.model.gamma,
                "threshold": fit.model.threshold * variance**0.5,
                "fitted_mu": fit.fitted_stiffness / (2 * variance),
            }
            for fit, variance in zip(self.fits, variances, strict=True)
        ]

    def restore_tile(self, tile: Tile, strength: float, context: ExecutionContext) -> list[Estimate]:
        """Run Steps II and III: initialize each level from the coarser result, or else from its data."""
        levels = build_level_data(tile, self.level_grids)
        voxel_count = sum(data.image.size for data in levels)
        estimates: list[Estimate] = []
        for level, data in reversed(list(enumerate(levels))):
            start, model = data.image, self.fits[level].model.scale_by(strength)
            if estimates:
                start = pyramid.expand_level(estimates[0].restored, self.level_grids[level].step, start.shape)
            subtask = context.create_subtask(start.size / voxel_count)
            restored = _solve_level(self._create_solver(level), start, data, model, subtask)
            estimates.insert(0, Estimate(restored, compute_line_fields(restored, data.sqrt_sigma, model)))

        def postprocess(plane: Tile, restored: Volume) -> Volume:
            if plane.frames is None or self.inputs.settings.mi == "off":
                return restored
            return restore_excess_variance(plane, restored, strength, self.inputs, context)

        finest, *coarser = estimates
        return [Estimate(tile.apply_unbatched(postprocess, finest.restored), finest.lines), *coarser]

    def _create_solver(self, level: int) -> Solver:
        settings = self.inputs.settings
        return Solver(settings.solver, settings.iterations, settings.temperature, settings.seed << 4 | level)


def _solve_level(
    solver: Solver, start: Volume, data: LevelData, model: EnergyModel, context: ExecutionContext
) -> Volume:
    def solve_band(band: Region) -> Volume:
        return solver.solve(start[band.slices], data.crop(band), model, context)

    return lattice.solve_in_bands(solve_band, start.shape, solver.compute_halo(model)[1], context)


prepare_tile = clamp_sigma


def fit_prior(sample: Sequence[Tile], inputs: PriorInputs, context: ExecutionContext) -> LinePrior:
    """Fit the parameters of each pyramid level to `sample` (Step I)."""
    all_grids = compute_grids(inputs)

    def build_training_tiles(tile: Tile) -> list[TrainingTile]:
        levels = build_level_data(tile, all_grids)
        probe_levels = pyramid.build_levels(
            probes.generate_noise_probe(tile, inputs), [grid.step for grid in all_grids[:-2]]
        )
        return [
            TrainingTile(levels[level], levels[level + 1].image, noise)
            for level, noise in enumerate(probe_levels)
        ]

    tiles_by_level = list(zip(*context.create_subtask(0.2).map(build_training_tiles, sample), strict=True))
    fits = context.map(
        lambda level: fit_level(
            tiles_by_level[level], all_grids[level], all_grids[level + 1], inputs, context
        ),
        range(len(tiles_by_level)),
    )
    return LinePrior(inputs, all_grids[:-1], fits)
