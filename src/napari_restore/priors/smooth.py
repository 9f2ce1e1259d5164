"""The MI paper's restorer: a smoothness prior, with or without the MI term (Eqs. 6 and 11, Algorithm 1)."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dctn

from ..core.execution import ExecutionContext
from ..core.geometry import Region, Shape, Spacing, Volume, compute_axis_weights, compute_window_shape, to_zyx
from ..core.tile import Tile
from ..numerics.filters import compute_box_mean
from . import lattice, probes
from .mutual_information import terms
from .protocol import Estimate, PriorInputs

# Below this smoothness the MI weight decreases in proportion. The MI term alone would blur a clean image
# until its residuals resemble noise.
_FULL_MI_SMOOTHNESS = 1.5
# Multiplies the optimal smoothness of Eq. 6, because the MI term also smooths flat regions.
_MI_SMOOTHNESS_FACTOR = 0.75
_DAMPING = 0.5  # without damping, as published, Algorithm 1 oscillates
_MAX_ITERATIONS = 20
_FIRST_TOLERANCE, _LATER_TOLERANCE = 1e-5, 0.1  # relative error of each iteration's linear solve
_BOUNDARY_TOLERANCE = 1e-3  # relative to the contrast at a tile boundary
_SMOOTHNESS_CANDIDATES = np.concatenate([[0], np.geomspace(1e-3, 1e3, 61)])
_DEPTH_BINS, _PLANE_BINS = 32, 512  # of frequency
_MOSAIC_VOXELS = 2**14


@dataclass(frozen=True)
class SmoothPrior:
    """A fitted quadratic smoothness prior, which implements `Prior`."""

    inputs: PriorInputs
    smoothness: float  # lambda_0, when the data weights sum to 1
    axis_weights: Spacing
    mi_weight: float = 0.0  # 0 for Eq. 6
    iterations: int = 1

    output_names = ()

    @property
    def supports_batching(self) -> bool:
        return not self.mi_weight

    @property
    def smooths_without_noise(self) -> bool:
        return bool(self.inputs.settings.smoothness)

    def get_halo(self, strength: float) -> Shape:
        return lattice.scale_halo(self._compute_halo(1), strength)

    @property
    def parameters(self) -> Sequence[Mapping[str, float]]:
        return [{"smoothness": self.smoothness, "mi_weight": self.mi_weight, "iterations": self.iterations}]

    def restore_tile(self, tile: Tile, strength: float, context: ExecutionContext) -> list[Estimate]:
        if not self.smoothness:
            return [Estimate(tile.image)]
        if self.mi_weight and tile.frames is None:  # only one frame of this volume remains
            return replace(self, mi_weight=0.0, iterations=1).restore_tile(tile, strength, context)
        initial = terms.compute_first_estimate(tile, self.inputs)
        if self.mi_weight and self.inputs.settings.mi == "parzen":  # parallelized internally
            full_region, term = Region.from_shape(initial.shape), terms.ParzenTerm(tile, self.inputs)
            estimates = self.generate_estimates(tile, full_region, initial, term, strength, context)
            return [Estimate(self._get_final_estimate(estimates))]

        def solve_band(band: Region) -> Volume:
            term = terms.GaussianTerm(tile, band, self.inputs) if self.mi_weight else None
            estimates = self.generate_estimates(
                tile, band, initial, term, strength, context.create_subtask(0)
            )
            return self._get_final_estimate(estimates)

        halo = self._compute_halo(strength)[1]
        return [Estimate(lattice.solve_in_bands(solve_band, initial.shape, halo, context))]

    def generate_estimates(
        self,
        tile: Tile,
        region: Region,
        initial: Volume,
        term: terms.GaussianTerm | terms.ParzenTerm | None,
        strength: float,
        context: ExecutionContext,
    ) -> Iterator[Volume]:
        """Yield the successive estimates of Algorithm 1 for `region` of `tile`, indefinitely.

        Each iteration minimizes Eq. 17 with a quadratic approximation of the MI term. It solves for all
        pixels jointly, because pixelwise updates need a number of Parzen tables that grows with the
        smoothness. `initial` has the tile's shape and the estimates have `region.shape`, in normalized units.
        """
        weights = self._compute_link_weights(strength)
        links = lattice.create_uniform_links(weights, tile.defect_mask[region.slices])
        relaxation = lattice.compute_optimal_relaxation(weights)
        start = to_zyx(
            origin + offset for origin, offset in zip(tile.region.start, region.start, strict=True)
        )
        image, estimate = tile.image[region.slices].copy(), initial[region.slices].copy()
        data: Volume = image
        data_weight, tolerance = np.ones_like(image), _FIRST_TOLERANCE
        while True:
            if term is not None:
                force, curvature = term.compute_force(estimate, context.create_subtask(1 / self.iterations))
                # MI is invariant to an offset of the whole window, so it must not change the flux.
                force -= compute_box_mean(force, term.window)
                data_weight = np.asarray(1 + self.mi_weight * np.maximum(curvature, 0), np.float32)
                data = np.asarray(
                    estimate + (image - estimate + self.mi_weight * force) / data_weight, np.float32
                )
            solved = estimate.copy()
            for _ in range(lattice.compute_sweep_count(tolerance, weights)):
                context.raise_if_cancelled()
                lattice.run_sor_sweep(solved, data, data_weight, links, relaxation, start, weights[0] > 0)
            if tolerance == _LATER_TOLERANCE:
                solved -= np.float32(1 - _DAMPING) * (solved - estimate)
            estimate = solved
            tolerance = _LATER_TOLERANCE
            yield estimate

    def _get_final_estimate(self, estimates: Iterator[Volume]) -> Volume:
        return next(islice(estimates, self.iterations - 1, None))

    def _compute_link_weights(self, strength: float) -> Spacing:
        """Express the neighborhood mean of Eq. 4 as link weights."""
        weights = self.axis_weights
        return to_zyx(strength * self.smoothness * weight / (2 * sum(weights) or 1) for weight in weights)

    def _compute_halo(self, strength: float) -> Shape:
        inputs = self.inputs
        window = compute_window_shape(inputs.settings.window, inputs.shape, inputs.spacing)
        radii = lattice.compute_decay_radius(_BOUNDARY_TOLERANCE, self._compute_link_weights(strength))
        return to_zyx(
            radius + (side - 1 if self.mi_weight else 0) for radius, side in zip(radii, window, strict=True)
        )


def prepare_tile(tile: Tile, inputs: PriorInputs) -> Tile:
    """The MI term is part of the iteration, so the tile needs no preprocessing."""
    return tile


def fit_prior(sample: Sequence[Tile], inputs: PriorInputs, context: ExecutionContext) -> SmoothPrior:
    """Select an unset smoothness by SURE, and an unset iteration count by the stop rule."""
    settings = inputs.settings
    if settings.smoothness is None:
        base_prior = _minimize_risk(sample, inputs, context.create_subtask(0.6))
    else:
        base_prior = SmoothPrior(
            inputs, settings.smoothness, compute_axis_weights(inputs.shape, inputs.spacing)
        )
    repeat_tiles = [tile for tile in sample if tile.frames]
    if settings.mi == "off" or not repeat_tiles or not base_prior.smoothness * settings.mi_weight:
        return base_prior
    smoothness = settings.smoothness or base_prior.smoothness * _MI_SMOOTHNESS_FACTOR
    mi_weight = settings.mi_weight * min(1.0, smoothness / _FULL_MI_SMOOTHNESS)
    prior = replace(base_prior, smoothness=smoothness, mi_weight=mi_weight)
    return replace(
        prior, iterations=settings.iterations or _estimate_iteration_count(prior, repeat_tiles, context)
    )


def _minimize_risk(sample: Sequence[Tile], inputs: PriorInputs, context: ExecutionContext) -> SmoothPrior:
    """Return the prior of Eq. 6 whose smoothness and Z weight minimize SURE.

    Eq. 6 multiplies each DCT coefficient by `1 / (1 + smoothness * eigenvalue)`, so the power spectra of the
    image and of a noise probe determine the risk of every candidate.
    """
    weight_z, weight_y, weight_x = compute_axis_weights(inputs.shape, inputs.spacing)
    bins = (_DEPTH_BINS if weight_z else 1, _PLANE_BINS)

    def compute_spectra(tile: Tile) -> list[NDArray[Any]]:
        # The Laplacian's eigenvalues range from 0 to 2 per axis. Bins are uniform in their square root, which
        # is approximately the frequency.
        z, y, x = (np.sin(np.pi / 2 / n * np.arange(n)) ** 2 for n in tile.image.shape)
        in_plane = np.sqrt((weight_y * y[:, None] + weight_x * x) / 2)
        bin_index = np.rint(np.sqrt(z) * (bins[0] - 1)).astype(np.intp)[:, None, None] * bins[1]
        bin_index = (bin_index + np.rint(in_plane * (bins[1] - 1)).astype(np.intp)).ravel()
        return [
            np.bincount(bin_index, dctn(field, norm="ortho").ravel() ** 2, prod(bins))
            for field in (tile.image, probes.generate_noise_probe(tile, inputs))
        ]

    image, noise = np.sum(context.map(compute_spectra, sample), axis=0)
    in_depth, in_plane = (np.linspace(0, 1, bin_count) ** 2 for bin_count in bins)

    def select_smoothness(z_factor: float) -> tuple[float, SmoothPrior]:
        weights = (z_factor * weight_z, weight_y, weight_x)
        eigenvalues = np.add.outer(2 * weights[0] * in_depth, 4 * in_plane) / (sum(weights) or 1)
        transfer = 1 / (1 + np.outer(_SMOOTHNESS_CANDIDATES, eigenvalues))
        risks = (1 - transfer) ** 2 @ image + 2 * transfer @ noise
        return risks.min(), SmoothPrior(inputs, float(_SMOOTHNESS_CANDIDATES[risks.argmin()]), weights)

    z_factors = lattice.Z_WEIGHT_FACTORS if weight_z else [1.0]
    return min(map(select_smoothness, z_factors), key=lambda candidate: candidate[0])[1]


def _estimate_iteration_count(prior: SmoothPrior, sample: Sequence[Tile], context: ExecutionContext) -> int:
    """Apply Algorithm 1's stop rule once, with `GaussianTerm`, so that all tiles use the same count."""
    groups = [
        (tile.image, tile.sigma, tile.defect_mask, tile.frames.variance_of_mean)
        for tile in sample
        if tile.frames
    ]
    (image, sigma, defect_mask, variance_of_mean), seams = probes.build_mosaic(groups, _MOSAIC_VOXELS)
    assert sample[0].frames is not None
    full_region = Region.from_shape(image.shape)
    frames = replace(sample[0].frames, variance_of_mean=variance_of_mean)
    tile = Tile(full_region, image, sigma, image, defect_mask | seams, frames)
    previous = terms.compute_first_estimate(tile, prior.inputs)
    term = terms.GaussianTerm(tile, full_region, prior.inputs)
    estimates = prior.generate_estimates(tile, full_region, previous, term, 1, context)
    for iteration, current in enumerate(islice(estimates, _MAX_ITERATIONS), 1):
        if np.mean(np.abs(current - previous) / sigma) < prior.inputs.settings.tolerance:
            return iteration
        previous = current
    return _MAX_ITERATIONS
