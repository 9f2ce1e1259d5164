import numpy as np
import pytest
from accuracy_scenes import compute_auc, compute_coverages, compute_gradient, load_unit_scene
from noise.simulated import simulate_frames
from numpy.testing import assert_allclose
from real_cases import compute_gain_over_average, load_cases
from scipy.ndimage import uniform_filter
from simulated_repeats import generate_disc

from napari_restore import InputWarning, restore_image, restore_repeats

parametrize_noise = pytest.mark.parametrize("kind", ["white", "camera", "widefield"])


@parametrize_noise
@pytest.mark.parametrize(("name", "count"), [("filaments", 4), ("astronaut", 2)])
def test_estimated_gain_matches_true_gain(name, count, kind):
    frames, truth = simulate_frames(kind, load_unit_scene(name), count)
    result = restore_repeats(frames)
    assert result.gain_db == pytest.approx(compute_gain_over_average(result.image, frames, truth), abs=0.7)


@pytest.mark.parametrize(
    "options", [{"prior": "lines"}, {"prior": "smooth"}, {"strength": 0.5}, {"strength": 6}]
)
def test_accuracy_follows_the_settings(options):
    frames, truth = simulate_frames("camera", load_unit_scene("filaments"), 3)
    result = restore_repeats(frames, **options)
    assert result.gain_db == pytest.approx(compute_gain_over_average(result.image, frames, truth), abs=0.7)
    assert 0.9 < compute_coverages(result.image - truth, result.uncertainty, truth)[0] < 0.99


@parametrize_noise
@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("name", ["filaments", "astronaut", "discs"])
def test_uncertainty_covers_and_ranks_the_errors(name, count, kind):
    frames, truth = simulate_frames(kind, load_unit_scene(name), count)
    result = restore_image(frames[0]) if count == 1 else restore_repeats(frames)
    error = result.image - truth
    for coverage in compute_coverages(error, result.uncertainty, truth):
        assert 0.9 < coverage < 0.995
    assert compute_auc(result.uncertainty, error) > compute_auc(compute_gradient(result.image), error)


def test_uncertainty_at_strength_0_equals_the_noise():
    frames, _ = simulate_frames("white", load_unit_scene("discs"), 4)
    result = restore_repeats(frames, strength=0)
    assert result.gain_db == pytest.approx(0, abs=0.1)
    assert_allclose(result.uncertainty, 25 / 2, rtol=0.25)


def test_uncertainty_is_large_at_motion_and_hot_pixels():
    frames, _ = simulate_frames("white", load_unit_scene("discs"), 4)
    frames[0] += 400 * generate_disc((256, 256), (60, 60), 8)
    frames[:, 200, 100] += 900
    frames[:, 20, 30] = np.nan
    uncertainty = restore_repeats(frames).uncertainty
    assert uncertainty[60, 60] > 50
    assert uncertainty[200, 100] == pytest.approx(900, rel=0.1)
    assert np.argwhere(np.isnan(uncertainty)).tolist() == [[20, 30]]


def test_report_states_a_large_standard_error_of_the_gain():
    precise_frames, imprecise_frames = (
        simulate_frames(kind, load_unit_scene("discs")[:128], 2)[0] for kind in ("widefield", "few photons")
    )
    assert "+/-" in str(restore_repeats(imprecise_frames))
    assert "+/-" not in str(restore_repeats(precise_frames, strength=0.5))


@pytest.mark.parametrize("strength", [1, 3])
def test_penalty_ranks_the_local_errors(strength):
    areas = []
    for name in ("filaments", "astronaut", "discs"):
        frames, truth = simulate_frames("camera", load_unit_scene(name), 4)
        result = restore_repeats(frames, strength=strength)
        areas.append(compute_auc(result.penalty, uniform_filter((result.image - truth) ** 2, 15)))
    assert np.mean(areas) > 0.8


@pytest.mark.parametrize("lazy", [False, True])
def test_unmeasurable_noise_gives_a_warning_and_a_nan_uncertainty(lazy):
    noisy = simulate_frames("white", load_unit_scene("discs")[:64, :64], 1)[0][0]
    clean = 100.0 * (np.indices((64, 64)).sum(axis=0) > 50)
    with pytest.warns(InputWarning, match="Channel 1: The noise could not be measured.*noise="):
        result = restore_image(np.stack([noisy, clean, 0 * clean]), axes="CYX", lazy=lazy)
    assert np.isnan(np.asarray(result.uncertainty)).mean(axis=(1, 2)).tolist() == [0, 1, 0]
    assert str(result).count("could not be measured") == 1
    assert not restore_image(clean, noise=0).warnings


def test_uncertainty_covers_the_errors_of_one_real_mri_frame(shared_data):
    frames, truth = next(
        case for name, *case in load_cases(shared_data / "cases", 1) if name == "mri_epi_brain"
    )
    result = restore_image(frames[0])
    is_covered = np.abs(result.image - truth) < 2 * result.uncertainty
    assert is_covered[truth > np.median(truth)].mean() > 0.85


@pytest.mark.parametrize("name", ["terraces", "brick"])
def test_uncertainty_covers_correlated_noise_that_texture_conceals(name):
    frames, truth = simulate_frames("widefield", load_unit_scene(name), 1, seed=7121)
    result = restore_image(frames[0])
    assert np.mean(np.abs(result.image - truth) > 2 * result.uncertainty) < 0.15
