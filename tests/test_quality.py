"""Lower bounds on the quality of the default settings, and the absence of artifacts, on simulated data."""

import numpy as np
import pytest
from accuracy_scenes import load_unit_scene, measure_spot_bias
from noise.simulated import generate_cells, generate_correlated_noise, simulate_frames
from real_cases import compute_gain_over_average
from scipy.ndimage import gaussian_filter, uniform_filter

from napari_restore import restore_image, restore_repeats, samples


def restore_frames(frames, **options):
    return (
        restore_image(frames[0], **options) if len(frames) == 1 else restore_repeats(frames, **options)
    ).image


@pytest.mark.parametrize(
    ("kind", "min_gains"),
    {
        "white": (12.9, 12.1),
        "camera": (9.6, 8.5),
        "few photons": (15.8, 14.9),
        "widefield": (7.0, 6.7),
        "scan lines": (8.6, 8.1),
        "depth": (11.9, 11.0),
        "CT": (12.1, 11.0),
        "speckle": (10.9, 9.2),
        "log speckle": (12.4, 11.0),
    }.items(),
)
def test_gain_from_one_and_two_frames(kind, min_gains):
    frames, truth = simulate_frames(kind, load_unit_scene("filaments"), 2)
    for count, min_gain in enumerate(min_gains, 1):
        assert compute_gain_over_average(restore_frames(frames[:count]), frames[:count], truth) > min_gain


def test_gain_on_a_photograph_with_white_noise():
    frames, truth = simulate_frames("white", load_unit_scene("astronaut"), 1)
    assert compute_gain_over_average(restore_frames(frames), frames, truth) > 9.3


def test_herman_head_error_is_below_the_published_value(shared_data):
    truth = np.load(shared_data / "phantoms" / "herman_head.npz")["truth"]
    noise = samples.fbp_noise(len(truth), 5)
    frames = truth + noise * np.sqrt(464 / np.mean(noise.mean(axis=0) ** 2))
    assert np.mean((restore_frames(frames) - truth) ** 2) < 8.75


def test_smooth_volume_gains_3_db_over_planewise_restoration():
    rng = np.random.default_rng(0)
    truth = generate_correlated_noise(rng, (32, 64, 64), (2.5, 2.5, 2.5))
    volume = truth + rng.normal(size=truth.shape)
    volume_gain, plane_gain = (
        compute_gain_over_average(restore_frames([volume], axes=axes), [volume], truth)
        for axes in ("ZYX", "TYX")
    )
    assert volume_gain > plane_gain + 3


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("kind", ["camera", "few photons", "widefield"])
def test_flat_field_has_no_structure_or_grid(kind, count):
    frames, truth = simulate_frames(kind, np.full((256, 384), 0.05), count)
    error, noise = restore_frames(frames) - truth, frames.mean(axis=0) - truth
    # No error exceeds the extremes of the noise after a blur of 3 pixels.
    assert np.abs(error).max() < 1.2 * np.abs(gaussian_filter(noise, 3)).max()
    # Patches, the pyramid and block boundaries would show as rows or columns with larger steps.
    for axis in (0, 1):
        steps = np.median(np.diff(error[8:-8, 8:-8], axis=axis) ** 2, axis=1 - axis)
        for period in (4, 5, 8):
            by_phase = steps[: len(steps) // period * period].reshape(-1, period).mean(axis=0)
            assert by_phase.max() < 1.3 * by_phase.min()
        assert steps.max() < 4.5 * np.median(steps)


@pytest.mark.parametrize("count", [1, 4])
def test_faint_16_bit_ramp_has_no_banding(count):
    ramp = np.broadcast_to(np.linspace(30000, 30012, 384), (256, 384))
    frames = np.random.default_rng(0).normal(ramp, 3, (count, *ramp.shape)).round().astype(np.uint16)
    profile = restore_frames(frames).mean(axis=0, dtype=float)
    assert np.abs(profile - ramp[0])[4:-4].max() < 0.25
    assert np.diff(profile).max() < 2.5 * np.diff(ramp[0]).mean()


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("photons", [0.3, 1, 10])
def test_region_means_are_unbiased(photons, count):
    bright = np.indices((256, 256)).sum(axis=0) > 256
    frames = np.random.default_rng(0).poisson(np.where(bright, 4, 1) * photons, (count, 256, 256))
    image = restore_frames(frames)
    for region in (uniform_filter(1.0 * mask, 9) > 0.999 for mask in (bright, ~bright)):
        assert image[region].mean() == pytest.approx(frames[:, region].mean(), rel=0.01)


@pytest.mark.parametrize(("count", "max_bias"), [(1, 0.1), (4, 0.03)])
def test_dim_spots_keep_their_flux(count, max_bias):
    assert abs(measure_spot_bias(10, count)[0]) < max_bias


def test_residual_is_continuous_in_strength():
    frames, _ = simulate_frames("camera", generate_cells(128), 2)
    result = restore_repeats(frames)
    removed = [np.std(np.asarray(result.with_strength(s).residual)) for s in (0, 0.5, 0.99, 1.01, 2, 5)]
    assert removed[0] == 0
    assert removed == sorted(removed)
    assert removed[3] < 1.03 * removed[2]
