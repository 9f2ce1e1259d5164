"""The single-image estimator recovers the noise and excludes structure."""

import numpy as np
import pytest
from noise.clean_images import CLEAN_IMAGES
from noise.simulated import (
    compress_jpeg,
    compute_lowpass_ratio,
    estimate_test_noise,
    generate_cells,
    generate_correlated_noise,
    generate_speckle,
    simulate_frames,
)
from scipy.ndimage import gaussian_filter
from simulated_repeats import generate_spots
from skimage import data
from skimage.transform import iradon, radon

from napari_restore import estimate_noise
from napari_restore.core.geometry import Region
from napari_restore.io import read


@pytest.mark.parametrize("sigma", [1, 2])
@pytest.mark.parametrize("name", CLEAN_IMAGES)
def test_texture_does_not_inflate_variance(name, sigma):
    rng = np.random.default_rng(0)
    scene = CLEAN_IMAGES[name](rng)
    noise = estimate_test_noise([scene + sigma * generate_correlated_noise(rng, scene.shape)])
    # A Wiener filter does not increase the error if it assumes up to twice the true variance.
    assert noise.curve(np.linspace(scene.min(), scene.max())).max() * noise.position.max() < 2 * sigma**2


@pytest.mark.parametrize("sigma", [10, 25, 50])
@pytest.mark.parametrize("name", ["camera", "coins", "moon", "text", "brick", "grass", "gravel"])
def test_white_noise_sigma_is_recovered_on_photographs(name, sigma):
    scene = getattr(data, name)()
    noise = estimate_test_noise(
        [scene + sigma * generate_correlated_noise(np.random.default_rng(0), scene.shape)]
    )
    assert noise.sigma == pytest.approx(sigma, rel=0.25 if (name, sigma) == ("grass", 10) else 0.07)
    assert noise.correlation.size == noise.position.size == 1


@pytest.mark.parametrize("name", ["grass", "gravel", "lawn", "stained tissue", "coins", "random field"])
def test_estimate_is_continuous_and_monotonic_in_true_sigma(name):
    rng = np.random.default_rng(0)
    scene = CLEAN_IMAGES[name](rng)[:256, :256]
    noise, sigmas = generate_correlated_noise(rng, scene.shape), np.arange(1, 24, 0.5)
    estimates = np.array([estimate_test_noise([scene + sigma * noise]).sigma for sigma in sigmas])
    assert (np.diff(estimates) >= 0).all()
    # Continuity is tested in variance, because its square root rises steeply from 0.
    assert (np.diff(estimates**2) < 3 * np.diff(sigmas**2) + 4).all()
    assert (estimates < 1.1 * sigmas).all()
    assert estimates[sigmas >= 14] == pytest.approx(sigmas[sigmas >= 14], rel=0.12)


@pytest.mark.parametrize("has_cells", [False, True])
@pytest.mark.parametrize("contrast", [100, 300])
@pytest.mark.parametrize("grain", [0.8, 1, 1.5])
def test_fine_texture_above_a_white_floor_is_not_noise(grain, contrast, has_cells):
    rng = np.random.default_rng(3)
    scene = 1500 + contrast * generate_correlated_noise(rng, (256, 256), grain)
    scene += 2000 * has_cells * generate_cells()
    noise = estimate_test_noise([rng.poisson(scene)])
    assert noise.curve([1500]) == pytest.approx(1500, rel=0.3)
    assert noise.correlation.size == 1


@pytest.mark.parametrize("sigma", [1, 20])
def test_noise_beneath_a_periodic_scene_is_recovered(sigma):
    rng = np.random.default_rng(0)
    noise = estimate_test_noise([rng.normal(CLEAN_IMAGES["checkerboard"](rng), sigma)])
    assert noise.sigma == pytest.approx(sigma, rel=0.05)


@pytest.mark.parametrize(("quality", "sigma"), [(50, 10), (75, 5), (75, 10), (90, 5)])
def test_jpeg_noise_is_recovered(quality, sigma):
    truth = 40 + 150 * generate_cells(seed=2)
    image = compress_jpeg(
        truth + sigma * generate_correlated_noise(np.random.default_rng(0), truth.shape), quality
    )
    noise = estimate_test_noise([image])
    assert noise.sigma == pytest.approx(np.std(image - truth), rel=0.15)
    assert compute_lowpass_ratio(noise, image[None], truth) == pytest.approx(1, abs=0.35)


def test_rounding_floor_of_a_compressed_image_is_not_reported_as_its_noise():
    truth = 40 + 150 * generate_cells(seed=2)
    noise = estimate_test_noise([compress_jpeg(truth, 50)])
    assert not noise.variances.any()
    assert noise.is_blind


def test_speckle_of_a_jpeg_cine_is_measured(shared_data):
    frames = np.asarray(read(shared_data / "files" / "ultrasound_cine_multiframe.dcm").data[:8])
    noise = estimate_noise(frames[..., 1], axes="TYX").channels[0]
    assert noise.sigma > 1.5
    assert min(noise.neighbour_correlations[1:]) > 0.3


@pytest.mark.parametrize("kind", ["camera", "widefield", "scan lines", "line offsets", "CT", "speckle"])
def test_estimate_is_equivariant_to_flipping_and_transposition(kind):
    image = simulate_frames(kind, generate_cells()[:, :230], 1)[0][0]
    expected, flipped, transposed = (estimate_test_noise([x]) for x in (image, image[::-1, ::-1], image.T))
    assert transposed.sigma == pytest.approx(expected.sigma, rel=1e-3)
    assert transposed.correlation.swapaxes(1, 2) == pytest.approx(expected.correlation, abs=1e-3)
    assert flipped.sigma == pytest.approx(expected.sigma, rel=0.02)
    assert flipped.neighbour_correlations == pytest.approx(expected.neighbour_correlations, abs=0.02)


@pytest.mark.parametrize("peak", [100, 1000])
def test_variance_of_spots_is_extrapolated_from_background(peak):
    rng = np.random.default_rng(0)
    noise = estimate_test_noise([rng.poisson(3 + peak * generate_spots(rng, 256, 60))])
    assert noise.curve([50]) == pytest.approx(50, rel=0.3)


@pytest.mark.parametrize("kernel", ["ramp", "hann"])
def test_ct_model_matches_noise_inside_body(kernel):
    y, x = np.mgrid[-1:1:192j, -1:1:192j]
    body = np.hypot(y / 0.6, x / 0.9) < 1
    counts = 1e5 * np.exp(-radon(0.035 * body, np.arange(0, 180, 0.75)))
    noisy = np.random.default_rng(0).poisson(counts)
    truth, image = (iradon(-np.log(sinogram / 1e5), filter_name=kernel) for sinogram in (counts, noisy))
    noise, region = estimate_test_noise([image]), Region.from_shape((1, 192, 192))
    modeled = noise.variance(gaussian_filter(image, 1.5)[None], region, region.shape)[0]
    errors = (image - truth) * body
    assert np.sqrt(modeled[body].mean()) == pytest.approx(errors[body].std(), rel=0.1)
    along_x = np.mean(errors[:, 1:] * errors[:, :-1]) / np.mean(errors**2)
    assert noise.neighbour_correlations[2] == pytest.approx(along_x, abs=0.1)


def test_sigma_of_coarse_log_speckle_is_recovered():
    layers = np.repeat([0, 3, 1, 2, 0.5, 0], 40)[:, None]
    noise = estimate_test_noise(
        [layers + np.log(generate_speckle(np.random.default_rng(0), (240, 240), 1.5))]
    )
    assert noise.sigma == pytest.approx(np.pi / np.sqrt(6), rel=0.1)


def test_report_states_that_texture_masks_noise():
    assert "hide" in str(estimate_test_noise([data.gravel()]))


def test_fixed_pattern_across_planes_is_excluded():
    rng = np.random.default_rng(0)
    noise = estimate_test_noise(
        10 * generate_correlated_noise(rng, (64, 64)) + 5 * generate_correlated_noise(rng, (1, 16, 64, 64))
    )
    assert noise.sigma == pytest.approx(5, rel=0.1)
    assert noise.correlation.size == 1


def test_fine_anatomy_does_not_inflate_variance(shared_data):
    with np.load(shared_data / "cases" / "mri_epi_brain.npz") as case:
        frame, truth = case["frames"][0], case["truth"]
    assert estimate_test_noise([frame]).variances.max() < np.var(frame - truth)


@pytest.mark.parametrize("name", ["confocal_fish", "twophoton_calcium", "widefield_bpae_g"])
def test_blind_estimate_matches_multi_frame_estimate_on_real_data(shared_data, name):
    with np.load(shared_data / "cases" / f"{name}.npz") as case:
        frames = case["frames"]
    blind, repeats = estimate_test_noise(frames[:1]), estimate_test_noise(frames)
    levels = np.quantile(frames.mean(axis=0), [0.5, 0.9])
    assert np.sqrt(blind.curve(levels) / repeats.curve(levels)) == pytest.approx(1, abs=0.08)
    assert blind.neighbour_correlations == pytest.approx(repeats.neighbour_correlations, abs=0.06)


@pytest.mark.parametrize("name", ["grass", "gravel", "brick", "text", "page", "coins", "random field"])
def test_texture_does_not_inflate_variance_of_small_crops(name):
    rng = np.random.default_rng(0)
    scene = CLEAN_IMAGES[name](rng)
    for _ in range(60):
        shape, sigma = rng.choice([12, 16, 24, 32, 48], 2), rng.choice([1, 2, 5, 12])
        top, left = rng.integers(scene.shape - shape)
        crop = scene[top : top + shape[0], left : left + shape[1]]
        assert estimate_test_noise([rng.normal(crop, sigma)]).sigma < np.sqrt(2) * sigma


@pytest.mark.parametrize("shape", [(32, 32), (40, 45)])
def test_white_noise_is_recovered_on_small_smooth_images(shape):
    rng = np.random.default_rng(0)
    scenes = (30 * generate_correlated_noise(rng, (128, 128), 8)[: shape[0], : shape[1]] for _ in range(40))
    sigmas = [estimate_test_noise([rng.normal(scene, 5)]).sigma for scene in scenes]
    assert np.quantile(sigmas, [0.1, 0.9]) == pytest.approx(5, rel=0.1)
