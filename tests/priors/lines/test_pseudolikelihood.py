import numpy as np
import pytest

from napari_restore.core.execution import ExecutionContext
from napari_restore.priors.lines import anneal, pseudolikelihood
from napari_restore.priors.lines.pseudolikelihood import CANDIDATES, SiteSample

PLANE_WEIGHTS = (0.0, 1.0, 1.0)


def compute_site_energies(values, field, observed, mu, gamma, sigma2):
    """Return the terms of Eq. 6 that involve each pixel when it takes `values`, for a threshold of 1."""
    energy = (observed - values) ** 2 / (2 * sigma2)
    padded = np.pad(field, 1, constant_values=np.nan)
    for neighbor in (padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]):
        difference = np.abs(values - neighbor)
        energy = energy + np.nan_to_num(np.where(difference > 1, gamma, mu * difference**2))
    return energy


def sample_all_sites(field, observed):
    field, observed = (np.asarray(array[None], np.float32) for array in (field, observed))
    ones = np.ones_like(field)
    return SiteSample.from_field(
        field, observed, ones, ones > 0, PLANE_WEIGHTS, field.size, np.random.default_rng(0)
    )


def run_gibbs_sampler(observed, theta, rng):
    gray_levels, field = np.arange(-40, 41)[:, None, None] / 8, np.zeros(observed.shape)
    for sweep_index in range(30):
        energies = compute_site_energies(gray_levels, field, observed, *theta)
        samples = gray_levels.ravel()[np.argmax(rng.gumbel(size=energies.shape) - energies, axis=0)]
        field = np.where(np.indices(field.shape).sum(axis=0) % 2 == sweep_index % 2, samples, field)
    return field


def test_objective_and_derivatives_match_equation_12():
    field, observed = np.random.default_rng(0).standard_normal((2, 6, 7))

    def compute_reference(theta):
        arguments = (field, observed, theta[0], theta[1], 1 / (2 * theta[2]))
        energies = compute_site_energies(field + CANDIDATES[:, None, None], *arguments)
        return np.sum(compute_site_energies(field, *arguments) + np.log(np.exp(-energies).sum(axis=0)))

    theta, steps = np.array([0.8, 1.5, 0.7]), 1e-3 * np.eye(3)
    terms = pseudolikelihood.compute_energy_terms(sample_all_sites(field, observed), 1.0)
    value, gradient, hessian = pseudolikelihood.compute_negative_log_likelihood(terms, theta)
    assert value == pytest.approx(compute_reference(theta), rel=1e-5)
    np.testing.assert_allclose(
        gradient,
        [(compute_reference(theta + a) - compute_reference(theta - a)) / 2e-3 for a in steps],
        atol=1e-3,
    )
    curvature = [
        [
            compute_reference(theta + a + b)
            - compute_reference(theta + a - b)
            - compute_reference(theta - a + b)
            + compute_reference(theta - a - b)
            for a in steps
        ]
        for b in steps
    ]
    np.testing.assert_allclose(hessian, np.array(curvature) / 4e-6, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("theta", [(1.0, 1.2, 0.6), (2.5, 3.0, 0.3)])
def test_known_parameters_are_recovered_from_a_sampled_field(theta):
    rng = np.random.default_rng(0)
    observed = rng.uniform(-1.5, 1.5, (72, 72))
    sites = sample_all_sites(run_gibbs_sampler(observed, theta, rng), observed)
    np.testing.assert_allclose(
        pseudolikelihood.fit_parameters(sites, 1.0, ExecutionContext()), theta, rtol=0.1
    )
    np.testing.assert_allclose(
        pseudolikelihood.fit_parameters(sites, 1.0, ExecutionContext(), sigma2=theta[2]), theta, rtol=0.1
    )


def test_annealer_samples_the_same_model_at_temperature_1():
    observed = np.random.default_rng(0).uniform(-2, 2, (1, 72, 72)).astype(np.float32)
    field, sqrt_sigma = observed.copy(), np.ones_like(observed)
    for sweep in range(200):
        anneal._run_metropolis_sweep(
            field, observed, sqrt_sigma, PLANE_WEIGHTS, (2.0, 2.4, 1.0), 1.0, 1.0, np.uint64(sweep), (0, 0, 0)
        )
    fitted = pseudolikelihood.fit_parameters(sample_all_sites(field[0], observed[0]), 1.0, ExecutionContext())
    np.testing.assert_allclose(fitted, (1.0, 1.2, 1.0), rtol=0.12)


def test_the_ridge_keeps_a_constant_image_from_diverging():
    mu, gamma, _ = pseudolikelihood.fit_parameters(
        sample_all_sites(*np.zeros((2, 16, 16))), 1.0, ExecutionContext(), sigma2=1.0
    )
    assert 1 < mu < 100
    assert 1 < gamma < 10
