from dataclasses import replace
from math import prod

import numpy as np
import pytest
from paper_scenes import create_prior_inputs, create_tile, simulate_repeats

from napari_restore.core.execution import ExecutionContext
from napari_restore.core.geometry import Region, compute_window_shape
from napari_restore.priors.mutual_information import terms

FORMS = ["gaussian", "parzen"]


def compute_fixed_penalty(tile, estimate, inputs):
    """Return the penalty of an estimate that does not depend on the frames."""
    return terms.compute_penalty_map(tile, estimate, np.zeros_like(estimate), inputs, ExecutionContext())


def compute_first_penalty(tile, inputs):
    response = terms.compute_first_estimate(replace(tile, image=tile.frames.probe), inputs)
    estimate = terms.compute_first_estimate(tile, inputs)
    return terms.compute_penalty_map(tile, estimate, response, inputs, ExecutionContext())


def test_gaussian_penalty_matches_the_mi_of_the_pairwise_covariance():
    rng = np.random.default_rng(0)
    frames = simulate_repeats(np.zeros((1, 15, 15)), 1, 3)
    tile, estimate = create_tile(frames, 1), 1.5 * rng.standard_normal((1, 15, 15), np.float32)
    covariance = np.cov((frames - estimate).reshape(3, -1), ddof=0)
    cross_covariance = covariance[np.triu_indices(3, 1)].mean()
    # The Parzen window adds one frame's noise variance to each residual's.
    rho = cross_covariance / (2 * covariance.diagonal().mean() - cross_covariance)
    actual = compute_fixed_penalty(tile, estimate, create_prior_inputs(tile))[0, 7, 7]
    assert actual == pytest.approx(-np.log(1 - rho**2) / 2, rel=0.02)


def test_gaussian_force_matches_the_finite_difference_of_the_penalty():
    tile = create_tile(simulate_repeats(np.zeros((1, 15, 15)), 2, 4), 2)
    estimate = 3 * np.random.default_rng(1).standard_normal((1, 15, 15), np.float32)
    inputs, perturbation = create_prior_inputs(tile), np.zeros_like(estimate)
    perturbation[0, 7, 7] = 0.5
    up, down = (
        compute_fixed_penalty(tile, estimate + sign * perturbation, inputs)[0, 7, 7] for sign in (1, -1)
    )
    term = terms.GaussianTerm(tile, Region.from_shape(estimate.shape), inputs)
    frame_variance = 4 * tile.frames.variance_of_mean.mean()
    expected = -0.5 * 4 * 15**2 * (up - down) * frame_variance
    assert term.compute_force(estimate, ExecutionContext())[0][0, 7, 7] == pytest.approx(expected, rel=0.02)


def test_gaussian_and_parzen_forces_agree_on_gaussian_residuals():
    tile = create_tile(simulate_repeats(np.zeros((1, 64, 64)), 2, 3), 2)
    estimate = 2 * np.random.default_rng(1).standard_normal((1, 64, 64), np.float32)
    gaussian_force = (
        terms.GaussianTerm(tile, tile.region, create_prior_inputs(tile))
        .compute_force(estimate, ExecutionContext())[0]
        .ravel()
    )
    parzen_force = (
        terms.ParzenTerm(tile, create_prior_inputs(tile))
        .compute_force(estimate, ExecutionContext())[0]
        .ravel()
    )
    assert np.corrcoef(gaussian_force, parzen_force)[0, 1] > 0.9
    assert gaussian_force @ parzen_force / (gaussian_force @ gaussian_force) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("frame_count", [2, 5, 20])
def test_the_first_penalty_marks_the_blurred_edge_and_not_the_stronger_noise(form, frame_count):
    truth = np.zeros((1, 48, 120))
    truth[..., 30:] = 20
    frames = simulate_repeats(truth, 1, frame_count)
    frames[..., 80:] = simulate_repeats(truth, 3, frame_count, seed=1)[..., 80:]  # unmodeled noise
    tile = create_tile(frames, 1)
    inputs = create_prior_inputs(tile, mi=form)
    penalty = compute_first_penalty(tile, inputs)
    assert penalty.dtype == np.float32
    assert penalty.min() >= 0
    assert penalty[..., 27:33].min() > 3 * penalty[..., 50:].max()


@pytest.mark.parametrize("form", FORMS)
def test_penalty_of_the_unfiltered_average_is_that_of_its_noise(form):
    tile = create_tile(simulate_repeats(np.zeros((1, 64, 64)), 1, 4), 1)
    inputs = create_prior_inputs(tile, mi=form)
    penalty = terms.compute_penalty_map(tile, tile.image, tile.frames.probe, inputs, ExecutionContext())
    # New frames' residuals share a quarter of one frame's variance, and the Parzen window adds a whole one.
    expected = -np.log(1 - (0.25 / 2.25) ** 2) / 2
    assert expected < np.median(penalty) < 2 * expected


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 5, 7), (6, 9, 9)])
def test_identical_frames_of_any_contrast_have_a_finite_penalty(form, shape):
    tile = create_tile(np.stack([1e12 * np.random.default_rng(0).random(shape)] * 2), 1e-6)
    inputs = create_prior_inputs(tile, mi=form)
    assert np.isfinite(compute_first_penalty(tile, inputs)).all()


def test_window_shape_adapts_to_spacing_and_preserves_the_sample_count():
    assert compute_window_shape(15, (1, 99, 99), (1, 1, 1)) == (1, 15, 15)
    assert compute_window_shape(15, (99, 99, 99), (1, 1, 1)) == (7, 7, 7)
    assert compute_window_shape(15, (99, 99, 99), (20, 1, 1)) == (1, 15, 15)
    thick = compute_window_shape(15, (99, 99, 99), (3, 1, 1))
    assert thick[0] == 3
    assert 225 <= prod(thick) < 450
