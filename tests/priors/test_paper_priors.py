"""Properties of both papers' priors, for every MI form and solver."""

import pickle
import threading
from dataclasses import replace

import numpy as np
import pytest
from paper_scenes import compute_gain_db, create_prior_inputs, create_tile, load_photograph, simulate_repeats
from scipy.ndimage import gaussian_filter

from napari_restore import Cancelled, NoiseModel, priors, restore_repeats
from napari_restore.core.execution import ExecutionContext, create_context
from napari_restore.core.geometry import Region
from napari_restore.noise.model import ChannelNoise
from napari_restore.priors import lattice

METHODS = {mi: {"prior": "smooth", "mi": mi} for mi in ("off", "gaussian", "parzen")} | {
    solver: {"prior": "lines", "mi": "off", "solver": solver} for solver in ("soft", "gnc", "anneal")
}


@pytest.fixture(params=METHODS)
def method(request):
    return METHODS[request.param]


def restore_frames(frames, method, **options):
    return restore_repeats(frames, align=False, **method, **options)


def fit_prior(tile, method, **options):
    return priors.fit_prior([tile], create_prior_inputs(tile, **method, **options), ExecutionContext())


def fit_and_restore(tile, method, **options):
    return fit_prior(tile, method, **options).restore_tile(tile, 1.0, ExecutionContext())[0].restored


def test_local_means_are_preserved_at_one_photon(method):
    truth = np.ones((128, 128))
    truth[:, 64:], truth[20:40, 20:40] = 3, 10
    frames = np.random.default_rng(0).poisson(truth, (2, *truth.shape))
    poisson_noise = NoiseModel((ChannelNoise(np.array([0.0, 100]), np.array([0.02, 100])),))
    result = restore_frames(frames, method, noise=poisson_noise)
    for region in (np.s_[60:, :50], np.s_[:, 80:], np.s_[8:52, 8:52]):
        assert result.image[region].mean() == pytest.approx(result.average[region].mean(), rel=0.01)
    assert compute_gain_db(result.image, result.average, truth) > 6


@pytest.mark.parametrize("name", ["text", "grass"])
def test_nearly_noiseless_image_loses_under_a_tenth_of_a_db(method, name):
    truth = load_photograph(name)[:128, :128]
    frames = simulate_repeats(truth, 1)
    assert compute_gain_db(restore_frames(frames, method, noise=1).image, frames.mean(axis=0), truth) > -0.1


def test_tile_with_halo_matches_the_whole_image(method):
    frames = simulate_repeats(load_photograph("camera")[None, :160, :160], 50)
    tile, interior = create_tile(frames, 50), Region((0, 64, 75), (1, 101, 110))
    prior = pickle.loads(pickle.dumps(fit_prior(tile, method)))
    padded = interior.expand_by([radius + 8 for radius in prior.get_halo(1)], tile.image.shape, (1, 8, 8))
    subtile = replace(create_tile(frames[(slice(None), *padded.slices)], 50), region=padded)
    whole, cropped = (
        prior.restore_tile(source, 1.0, ExecutionContext())[0].restored for source in (tile, subtile)
    )
    assert padded.size < tile.region.size * 0.6
    assert (
        np.abs(cropped[interior.make_relative_to(padded).slices] - whole[interior.slices]).max()
        < 0.05 * tile.sigma.mean()
    )


def test_result_is_independent_of_bands_and_thread_count(method, monkeypatch):
    tile = create_tile(
        simulate_repeats(np.tile(load_photograph("camera")[None, :, 100:132], (1, 2, 1)), 40), 40
    )
    prior = fit_prior(tile, method)
    whole = prior.restore_tile(tile, 1.0, ExecutionContext())[0].restored
    monkeypatch.setattr(lattice, "_BAND_VOXELS", 2**10)
    banded = prior.restore_tile(tile, 1.0, ExecutionContext())[0].restored
    with create_context(3) as context:
        np.testing.assert_array_equal(prior.restore_tile(tile, 1.0, context)[0].restored, banded)
    assert np.abs(banded - whole).max() < 0.05 * tile.sigma.mean()


def test_joint_3d_restoration_outperforms_planewise_on_a_smooth_volume(method):
    truth = gaussian_filter(np.random.default_rng(1).standard_normal((20, 32, 32)), 3)
    frames = simulate_repeats(truth / truth.std(), 1.5)
    joint, planewise = (
        restore_frames(frames, method, noise=1.5, axes=axes).image for axes in ("RZYX", "RTYX")
    )
    assert compute_gain_db(joint, planewise, truth / truth.std()) > 1


def test_large_z_spacing_decouples_planes(method):
    truth = np.zeros((5, 40, 40))
    truth[2] = 0.5  # below the line threshold
    tile = create_tile(simulate_repeats(truth, 1), 1)
    options = {"smoothness": 6} if method["prior"] == "smooth" else {"mu": 2, "gamma": 20}
    thin, thick = (
        fit_and_restore(tile, method, spacing=(distance, 1.0, 1.0), **options)[2].mean()
        for distance in (1.0, 20.0)
    )
    assert thin < 0.35
    assert thick == pytest.approx(tile.image[2].mean(), abs=0.025)


def test_defects_do_not_affect_their_neighbors(method):
    frames = simulate_repeats(np.full((1, 48, 48), 1.0), 1)
    frames[..., :20] = 0
    tile = create_tile(frames, 1)
    tile.defect_mask[..., :20] = True
    restored = fit_and_restore(tile, method, smoothness=10, mu=2, gamma=20)
    assert restored[..., 20:].mean() == pytest.approx(tile.image[..., 20:].mean(), abs=0.01)


def test_higher_strength_increases_the_residual(method):
    tile = create_tile(simulate_repeats(load_photograph("coins")[None, :64, :64], 30), 30)
    prior = fit_prior(tile, method)
    baseline, strong = (
        np.std(tile.image - prior.restore_tile(tile, strength, ExecutionContext())[0].restored)
        for strength in (1.0, 3.0)
    )
    assert strong > 1.02 * baseline


def test_result_is_equivariant_to_affine_intensity_changes(method):
    frames = simulate_repeats(load_photograph("coins")[:48, :48], 20)
    baseline = restore_frames(frames, method, noise=20).image
    scaled = (restore_frames(frames * 1e-6 - 1e-4, method, noise=20e-6).image + 1e-4) * 1e6
    assert np.abs(scaled - baseline).mean() < 0.01 * 20


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 5, 7), (1, 1, 40), (1, 40, 1), (9, 1, 1), (2, 3, 33)])
@pytest.mark.parametrize("sigma", [1e-6, 1.0])
def test_result_is_finite_for_degenerate_shapes_and_extreme_contrast(method, shape, sigma):
    rng = np.random.default_rng(0)
    spiky = rng.standard_normal(shape) * np.where(rng.random(shape) < 0.1, 1e11, 1)
    assert np.isfinite(fit_and_restore(create_tile(simulate_repeats(spiky, sigma), sigma), method)).all()
    constant = create_tile(np.full((2, *shape), 0.25), sigma)
    np.testing.assert_allclose(fit_and_restore(constant, method), 0.25, atol=0.01 * sigma + 1e-7)


def test_cancellation_interrupts_restoration(method):
    tile, cancel = create_tile(simulate_repeats(np.zeros((1, 64, 64)), 1), 1), threading.Event()
    prior = fit_prior(tile, method, iterations=100_000, smoothness=1e4, mu=1)
    cancel.set()
    with pytest.raises(Cancelled), create_context(1, cancel=cancel) as context:
        prior.restore_tile(tile, 1.0, context)
