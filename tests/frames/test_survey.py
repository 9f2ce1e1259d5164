import tracemalloc

import numpy as np
import pytest
import tifffile
from scipy import ndimage
from simulated_repeats import (
    build_test_tile,
    generate_disc,
    generate_spots,
    generate_texture,
    shift_scene,
    survey_test_frames,
)

from napari_restore import InputError, restore_repeats
from napari_restore.pipeline.report import describe_survey


def generate_correlated_noise(rng, shape, sigma):
    return generate_texture(rng, shape, (0, sigma, sigma))


PERFECT_REPEATS = {
    "white": lambda rng, shape, scene: scene + rng.normal(size=shape),
    "flat": lambda rng, shape, scene: rng.normal(size=shape),
    "nearly clean": lambda rng, shape, scene: scene + 0.003 * rng.normal(size=shape),
    "one photon": lambda rng, shape, scene: rng.poisson(np.exp(scene / 2), shape),
    "low counts": lambda rng, shape, scene: rng.poisson(0.02 * np.exp(scene / 2), shape),
    "speckle": lambda rng, shape, scene: (
        np.exp(scene / 2) * np.hypot(*(generate_correlated_noise(rng, shape, 1) for _ in "ri"))
    ),
    "correlated": lambda rng, shape, scene: scene + generate_correlated_noise(rng, shape, 1.5),
    "flat and correlated": lambda rng, shape, scene: generate_correlated_noise(rng, shape, 2),
    "scan lines": lambda rng, shape, scene: rng.normal(size=shape) + rng.normal(size=(*shape[:2], 1)),
    "fixed pattern": lambda rng, shape, scene: rng.normal(size=shape) + 2 * rng.normal(size=shape[1:]),
    "periodic": lambda rng, shape, scene: np.sin(np.indices(shape[1:]) / 2).prod(0) + rng.normal(size=shape),
    "ramp": lambda rng, shape, scene: np.indices(shape[1:]).sum(0) / 4 + rng.normal(size=shape),
}


@pytest.mark.parametrize("kind", PERFECT_REPEATS)
@pytest.mark.parametrize("shape", [(3, 5, 7), (2, 1, 40), (4, 64, 64), (2, 150, 131)])
def test_perfect_repeats_give_the_plain_average(kind, shape):
    rng = np.random.default_rng(shape)
    frames = PERFECT_REPEATS[kind](
        rng, shape, generate_texture(rng, shape[1:]) if min(shape) > 1 else np.zeros(shape[1:])
    )
    survey = survey_test_frames(frames)
    assert not survey.shifts.any()
    assert not survey.dropped
    assert np.ptp(survey.weights) == 0
    average = restore_repeats(frames, axes="RYX", prior="smooth", strength=0).image
    np.testing.assert_allclose(average, frames.mean(0), atol=1e-5 * np.ptp(frames))


def test_bleaching_is_estimated_and_preserves_the_plain_average():
    rng = np.random.default_rng(0)
    gains = np.array([1.3, 1.1, 0.9, 0.7])
    frames = 100 + rng.poisson(gains[:, None, None] * 30 * np.exp(generate_texture(rng, (128, 128)) / 2))
    survey = survey_test_frames(frames)
    np.testing.assert_allclose(survey.gains, gains, atol=0.02)
    np.testing.assert_allclose(survey.offsets, 100 * (1 - gains), atol=2.5)
    np.testing.assert_allclose(build_test_tile(frames).original[0], frames.mean(0), rtol=1e-5)
    assert f"Brightness ran from {survey.gains[3]:.1%}" in describe_survey(survey)[1]


def test_bleaching_of_a_faint_scene_keeps_equal_weights():
    frames = np.random.default_rng(13).poisson(np.reshape([20, 15, 10], (3, 1, 1)), (3, 128, 128))
    survey = survey_test_frames(frames)
    assert np.ptp(survey.weights) == 0
    assert any("share little structure" in line for line in describe_survey(survey))


def test_transient_object_does_not_bias_the_gain():
    rng = np.random.default_rng(1)
    frames = 5 * generate_texture(rng, (128, 128)) + rng.normal(size=(3, 128, 128))
    frames[2] += 60 * generate_disc((128, 128), (40, 70), 9)
    np.testing.assert_allclose(survey_test_frames(frames).gains, 1, atol=0.02)


@pytest.mark.parametrize("sigmas", [(1, 3), (3, 1, 1, 1), (1, 1, 2, 4), (10, 1)])
@pytest.mark.parametrize("contrast", [0, 3, 30])
def test_weights_are_inverse_variances(sigmas, contrast):
    rng = np.random.default_rng(2)
    variances = np.square(sigmas, dtype=float)
    noise = rng.normal(size=(len(sigmas), 128, 128)) * np.reshape(sigmas, (-1, 1, 1))
    survey = survey_test_frames(contrast * generate_texture(rng, (128, 128)) + noise)
    assert not survey.dropped
    assert survey.weights**2 @ variances < 1.06 / np.sum(1 / variances)
    assert np.mean(1 / survey.variances) == pytest.approx(1)
    assert "unequal weights" in " ".join(describe_survey(survey))


@pytest.mark.parametrize("contrast", [1, 30])
def test_smoothed_frame_does_not_dominate_the_weights(contrast):
    rng = np.random.default_rng(12)
    frames = contrast * generate_texture(rng, (128, 128)) + rng.normal(size=(3, 128, 128))
    frames[1] = ndimage.gaussian_filter(frames[1], 0.5)
    assert survey_test_frames(frames).weights[1] < 0.5  # the finest detail alone would give 0.8


def test_explicit_weights_are_used_and_zero_drops_a_frame():
    frames = np.random.default_rng(3).normal(size=(3, 32, 32))
    frames[0] = np.nan
    survey = survey_test_frames(frames, weights=(0, 3, 1))
    np.testing.assert_allclose(survey.weights, [0, 0.75, 0.25])
    assert survey.dropped == {0: "its weight is 0"}
    average = build_test_tile(frames, weights=(0, 3, 1)).original[0]
    np.testing.assert_allclose(average, 0.75 * frames[1] + 0.25 * frames[2], atol=1e-6)


@pytest.mark.parametrize("frame_count", [2, 4])
@pytest.mark.parametrize("frame_index", [0, 1])
@pytest.mark.parametrize("blank_kind", ["zero", "saturated", "missing", "dark noise"])
def test_blank_frame_is_dropped(frame_count, frame_index, blank_kind):
    rng = np.random.default_rng(4)
    frames = 20 + 3 * generate_texture(rng, (96, 96), 2) + rng.normal(size=(frame_count, 96, 96))
    frames[frame_index] = {"zero": 0, "saturated": 255, "missing": np.nan}.get(
        blank_kind, rng.normal(size=(96, 96))
    )
    survey = survey_test_frames(frames)
    assert survey.dropped == {frame_index: "it is blank"}
    np.testing.assert_allclose(
        build_test_tile(frames).original[0], np.delete(frames, frame_index, 0).mean(0), rtol=1e-5
    )
    assert ("single image" in " ".join(describe_survey(survey))) == (frame_count == 2)


def test_duplicate_is_dropped_and_identical_frames_raise():
    frames = np.random.default_rng(5).normal(size=(3, 40, 40))
    assert survey_test_frames(frames[[0, 1, 2, 1]]).dropped == {3: "it is a copy of frame 1"}
    with pytest.raises(InputError, match=r"identical.*restore_image"):
        survey_test_frames(frames[[0, 0]])
    with pytest.raises(InputError, match="identical"):
        restore_repeats(np.stack([frames, frames]), axes="RCYX")


def test_constant_and_identical_channels_do_not_raise():
    frames = np.random.default_rng(6).normal(size=(3, 3, 40, 40))
    frames[:, 0], frames[:, 1] = 7, generate_disc((40, 40), (20, 20), 8) > 0.5
    average = restore_repeats(frames, axes="RCYX", prior="smooth", strength=0).image
    np.testing.assert_allclose(average, frames.mean(0), atol=1e-5)


@pytest.mark.parametrize("frame_count", [2, 5])
@pytest.mark.parametrize("kind", ["texture", "spots"])
def test_unrelated_images_raise(kind, frame_count):
    rng = np.random.default_rng(7)
    scenes = [
        generate_texture(rng, (128, 128), 4) if kind == "texture" else 5 * generate_spots(rng, 128, 20)
        for _ in range(frame_count)
    ]
    frames = 5 * np.stack(scenes) + rng.normal(size=(frame_count, 128, 128))
    with pytest.raises(InputError, match=r"not repeats.*restore_image"):
        survey_test_frames(frames)
    assert not survey_test_frames(frames, align=False).shifts.any()


def test_z_stack_raises():
    rng = np.random.default_rng(8)
    with pytest.raises(InputError, match="not repeats"):
        survey_test_frames(10 * generate_texture(rng, (40, 128, 128), 4)[:6] + rng.normal(size=(6, 128, 128)))


@pytest.mark.parametrize("frame_index", [0, 2])
def test_one_frame_of_another_scene_is_dropped(frame_index):
    rng = np.random.default_rng(9)
    frames = 5 * generate_texture(rng, (128, 128), 4) + rng.normal(size=(4, 128, 128))
    frames[frame_index] = 5 * generate_texture(rng, (128, 128), 4) + rng.normal(size=(128, 128))
    survey = survey_test_frames(frames)
    assert survey.dropped == {frame_index: "it shows another scene"}
    assert not survey.shifts.any()


def test_window_of_a_large_frame_covers_its_structure():
    rng = np.random.default_rng(10)
    frames = rng.standard_normal((2, 1100, 1100), np.float32)
    frames[:, 800:1056, 700:956] += 3 * shift_scene(generate_texture(rng, (256, 256)), [(0, 0), (3, -2)])
    np.testing.assert_allclose(survey_test_frames(frames).shifts[1], (0, 3, -2), atol=0.1)


def test_peak_memory_is_independent_of_the_frame_count(monkeypatch):
    monkeypatch.setattr("napari_restore.registration.frame_pyramid._MAX_CACHED_VOXELS", 2**16)
    frames = np.random.default_rng(11).standard_normal((80, 128, 128), np.float32)
    expected = survey_test_frames(frames[:2])
    tracemalloc.start()
    survey = survey_test_frames(frames)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < frames.nbytes / 3
    assert survey.thresholds == expected.thresholds


def test_real_z_stack_raises_and_real_repeats_keep_all_frames(shared_data):
    files = shared_data / "files"
    with pytest.raises(InputError, match="not repeats"):
        survey_test_frames(tifffile.imread(files / "fluo_nuclei_zstack.tif")[::4])
    survey = survey_test_frames(tifffile.imread(files / "twophoton_20_frames_with_motion.tif"))
    assert not survey.dropped
    assert np.median(survey.shifts[:, 2]) == pytest.approx(-7, abs=1.5)
    for case in ("mri_epi_brain", "widefield_bpae_g", "confocal_bpae_g"):
        assert not survey_test_frames(np.load(shared_data / "cases" / f"{case}.npz")["frames"]).dropped
