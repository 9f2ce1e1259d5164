"""Parameter estimation for one level (Step I of the MRF paper): pseudolikelihood, refined by SURE."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from math import prod

import numpy as np

from ...core.execution import ExecutionContext
from ...core.geometry import Spacing, Volume
from ...numerics import pyramid
from .. import lattice, probes
from ..protocol import PriorInputs
from . import pseudolikelihood
from .energy import EnergyModel, LevelData
from .levels import LevelGrid
from .solvers import Solver

_SITE_COUNT, _MIN_SITE_COUNT = 2000, 250  # the first applies to the finest level
_SITE_VOXELS = 2**18  # size of the mosaic from which sites are sampled
_MOSAIC_VOXELS, _MIN_MOSAIC_VOXELS = 2**16, 2**13
_MIN_MU, _MIN_GAMMA = 0.05, 1.0  # the fit gives values <= 0 if every link is a line
# Stiffness bounds. The search covers no visible change to a 6 px blur; an explicit `mu` may exceed that.
_SEARCH_BOUNDS, _SETTING_BOUNDS = (2.0**-12, 32.0), (1e-9, 1e3)
_MAX_PARAMETER = 1e6  # for gamma and the threshold: effectively infinite, without float32 overflow
_JUMP_OCTAVES = -5  # escapes the local minimum that the risk has on fine texture
_PERTURBATION_SCALE = 0.25  # finite-difference step of Monte Carlo SURE, in noise standard deviations


@dataclass(frozen=True)
class TrainingTile:
    """A tile of the sample at one level, with the image of the next coarser level."""

    data: LevelData
    coarser: Volume
    probe: Volume  # see `generate_noise_probe`


@dataclass(frozen=True)
class LevelFit:
    """The fitted model of one level, in normalized units."""

    model: EnergyModel
    variance: float  # mean noise variance of the sample
    fitted_stiffness: float  # the pseudolikelihood estimate, before the SURE search


def fit_level(
    tiles: Sequence[TrainingTile],
    grid: LevelGrid,
    coarser_grid: LevelGrid,
    inputs: PriorInputs,
    context: ExecutionContext,
) -> LevelFit:
    """Estimate the parameters that `inputs.settings` leaves unset.

    The pseudolikelihood gives gamma and an initial stiffness. The stiffness and the Z weight are then
    selected to minimize Monte Carlo SURE.
    """
    settings, variance = inputs.settings, _compute_mean_variance(tiles)
    sigma = variance**0.5 * inputs.scale

    # Correlated noise is treated as white noise of equal low-frequency power, because smoothing retains those
    # frequencies. In Eq. 6, that is equivalent to multiplying mu and gamma by the relative power.
    mu, gamma, _ = pseudolikelihood.fit_parameters(
        _sample_sites(tiles, grid, coarser_grid, settings.seed), 1.0, context, sigma2=1.0
    )
    fitted_stiffness = 2 * max(mu, _MIN_MU) * grid.relative_power
    gamma = (
        max(gamma, _MIN_GAMMA) * grid.relative_power
        if settings.gamma is None
        else min(settings.gamma, _MAX_PARAMETER)
    )

    def create_model(stiffness: float, weights: Spacing = grid.axis_weights) -> EnergyModel:
        # The default threshold equates the costs of a line and a link, so that Eq. 4 is continuous.
        threshold = (
            (2 * gamma / stiffness) ** 0.5 if settings.threshold is None else settings.threshold / sigma
        )
        return EnergyModel(stiffness, gamma, min(threshold, _MAX_PARAMETER), weights)

    if settings.mu is not None:
        stiffness = float(np.clip(2 * settings.mu * sigma**2, *_SETTING_BOUNDS))
        return LevelFit(create_model(stiffness), variance, fitted_stiffness)
    # Annealing's randomness would dominate the finite difference, and GNC minimizes the same energy.
    compute_risk = _create_risk_function(
        Solver("soft" if settings.solver == "soft" else "gnc"), tiles, grid, context
    )
    weight_z, weight_y, weight_x = grid.axis_weights

    def optimize_model(z_factor: float) -> EnergyModel:
        weights = (z_factor * weight_z, weight_y, weight_x)
        optimum = _minimize_risk(lambda value: compute_risk(create_model(value, weights)), fitted_stiffness)
        return create_model(optimum, weights)

    if not weight_z:
        return LevelFit(optimize_model(1), variance, fitted_stiffness)
    model = min(map(optimize_model, lattice.Z_WEIGHT_FACTORS), key=compute_risk)
    return LevelFit(model, variance, fitted_stiffness)


def _create_risk_function(
    solver: Solver, tiles: Sequence[TrainingTile], grid: LevelGrid, context: ExecutionContext
) -> Callable[[EnergyModel], float]:
    """Return a cached function that computes a model's Monte Carlo SURE, up to a constant."""
    voxel_count = max(_MOSAIC_VOXELS // prod(grid.factors), _MIN_MOSAIC_VOXELS)
    groups = [(tile.data.image, tile.data.sqrt_sigma, tile.probe) for tile in tiles]
    (image, sqrt_sigma, probe), seams = probes.build_mosaic(groups, voxel_count)
    sqrt_sigma, probe = sqrt_sigma * ~seams, probe * ~seams
    runs = [
        (
            pyramid.expand_level(pyramid.reduce_level(noisy, grid.step), grid.step, noisy.shape),
            LevelData(noisy, sqrt_sigma, (0, 0, 0)),
        )
        for noisy in (image, image + _PERTURBATION_SCALE * probe)
    ]

    @cache
    def compute_risk(model: EnergyModel) -> float:
        restored, perturbed = (solver.solve(start, data, model, context) for start, data in runs)
        response = (perturbed - restored) / _PERTURBATION_SCALE
        return float(np.sum((image - restored) ** 2 + 2 * probe * (response - probe), dtype=np.float64))

    return compute_risk


def _compute_mean_variance(tiles: Sequence[TrainingTile]) -> float:
    sqrt_sigmas = np.concatenate([tile.data.sqrt_sigma.ravel()[::7] for tile in tiles]).astype(np.float64)
    return float(np.mean((sqrt_sigmas[sqrt_sigmas > 0] ** 2) ** 2)) if sqrt_sigmas.any() else 1.0


def _sample_sites(
    tiles: Sequence[TrainingTile], grid: LevelGrid, coarser_grid: LevelGrid, seed: int
) -> pseudolikelihood.SiteSample:
    """Sample sites from the next coarser level, a low-noise proxy for the image (Step I.1)."""
    subsampling = tuple(slice(None, None, factor) for factor in grid.step)
    (field, sqrt_sigma), seams = probes.build_mosaic(
        [(tile.coarser, tile.data.sqrt_sigma[subsampling]) for tile in tiles], _SITE_VOXELS
    )
    scale, valid_mask = sqrt_sigma**2 * np.float32(grid.relative_power**0.5), (sqrt_sigma > 0) & ~seams
    site_count, rng = max(_SITE_COUNT // prod(grid.factors), _MIN_SITE_COUNT), np.random.default_rng(seed)
    return pseudolikelihood.SiteSample.from_field(
        field, field, scale, valid_mask, coarser_grid.axis_weights, site_count, rng
    )


def _minimize_risk(compute_risk: Callable[[float], float], start: float) -> float:
    """Search the stiffness in octaves from `start`, and refine the minimum by parabolic interpolation."""
    start = float(np.clip(start, *_SEARCH_BOUNDS))

    def evaluate_octave(octave: int) -> float:
        return compute_risk(start * 2.0**octave)

    octave = 0
    while (
        best_octave := min(octave + _JUMP_OCTAVES, octave - 1, octave, octave + 1, key=evaluate_octave)
    ) != octave:
        octave = best_octave
        if not _SEARCH_BOUNDS[0] < start * 2.0**octave < _SEARCH_BOUNDS[1]:
            return _SEARCH_BOUNDS[octave > 0]
    lower, center, higher = evaluate_octave(octave - 1), evaluate_octave(octave), evaluate_octave(octave + 1)
    vertex_offset = (lower - higher) / (2 * (lower - 2 * center + higher))
    return float(np.clip(start * 2 ** (octave + vertex_offset), *_SEARCH_BOUNDS))
