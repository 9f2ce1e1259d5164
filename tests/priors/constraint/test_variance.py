import numpy as np
import pytest
from accuracy_scenes import load_unit_scene
from noise.simulated import simulate_frames
from numpy.testing import assert_allclose, assert_array_equal
from paper_scenes import create_prior_inputs, create_tile, simulate_repeats
from real_cases import compute_gain_over_average
from scipy.ndimage import uniform_filter
from skimage import data

from napari_restore import estimate_noise, restore_image, restore_repeats
from napari_restore.core.execution import ExecutionContext
from napari_restore.priors.constraint import variance


@pytest.mark.parametrize("kind", ["white", "camera", "widefield"])
@pytest.mark.parametrize("frame_count", [2, 4])
def test_constraint_is_neutral_for_an_exact_model_and_corrects_an_inflated_one(kind, frame_count):
    frames, truth = simulate_frames(kind, load_unit_scene("astronaut"), frame_count)
    model = estimate_noise(frames, axes="RYX")
    exact, exact_off, inflated, inflated_off = (
        compute_gain_over_average(restore_repeats(frames, noise=noise, mi=mi).image, frames, truth)
        for noise in (model, model.scaled(2))
        for mi in ("gaussian", "off")
    )
    assert exact > exact_off - 0.05
    assert inflated_off < exact - 1
    assert inflated - inflated_off > 0.8 * (exact - inflated_off)


def test_sigma_is_clamped_by_the_frame_variance_and_never_increased():
    frames = simulate_repeats(np.zeros((1, 96, 96)), 1.0, 4)
    low, high = create_tile(frames, 0.5), create_tile(frames, 3.0)
    assert_array_equal(variance.clamp_sigma(low, create_prior_inputs(low)).sigma, low.sigma)
    frame_variance = uniform_filter(high.frames.variance_of_mean, (1, 31, 31), mode="mirror")
    expected = np.sqrt(frame_variance * (1 + 2.5 * np.sqrt(2 / 3) / 31))
    assert_allclose(variance.clamp_sigma(high, create_prior_inputs(high)).sigma, expected, rtol=1e-4)


@pytest.mark.parametrize("mi", ["gaussian", "parzen"])
def test_correlated_residual_is_added_and_independent_noise_is_not(mi):
    truth = np.zeros((1, 64, 128))
    truth[..., :48] = 3 * np.sin(np.arange(48))
    tile = create_tile(simulate_repeats(truth, 1.0, 3), 1.0)
    zero_estimate = np.zeros_like(tile.image)
    corrected = variance.restore_excess_variance(
        tile, zero_estimate, 1.0, create_prior_inputs(tile, mi=mi), ExecutionContext()
    )
    assert np.mean((corrected - truth)[..., :40] ** 2) < 0.12 * np.mean(truth[..., :40] ** 2)
    assert np.abs(corrected[..., 80:]).max() < 0.1


def test_wiener_gain_applies_to_texture_and_not_to_noise():
    truth = np.random.default_rng(5).normal(size=(1, 64, 192)) * (np.arange(192) < 64)
    tile = create_tile(simulate_repeats(truth, 1.0, 1), 1.0)
    recovered = variance.restore_excess_variance(
        tile, np.zeros_like(tile.image), 1.0, create_prior_inputs(tile), ExecutionContext()
    )
    residual_power = np.minimum(tile.image**2, 9)
    for _ in range(2):
        residual_power = uniform_filter(residual_power, (1, 31, 31), mode="mirror")
    assert_allclose(recovered[..., :48], (tile.image * (1 - 1 / residual_power))[..., :48], atol=1e-4)
    assert not recovered[..., 96:].any()


def test_underestimated_noise_is_not_recovered_as_texture():
    tile = create_tile(simulate_repeats(np.zeros((1, 64, 64)), 2.0, 4), 0.5)
    zero_estimate = np.zeros_like(tile.image)
    assert_array_equal(
        variance.restore_excess_variance(
            tile, zero_estimate, 1.0, create_prior_inputs(tile), ExecutionContext()
        ),
        zero_estimate,
    )


def test_gain_on_grass_texture_exceeds_threshold():
    truth = data.camera()[256:].astype(float)
    frames = np.random.default_rng(0).normal(truth, 25, (1, *truth.shape))
    assert compute_gain_over_average(restore_image(frames[0], noise=25).image, frames, truth) > 7.9
