import numpy as np
import pytest
from simulated_repeats import (
    generate_disc,
    generate_spots,
    generate_texture,
    shift_scene,
    survey_test_frames,
)

from napari_restore.pipeline.report import describe_survey
from napari_restore.registration.gauss_newton import GaussNewtonStep
from napari_restore.registration.moments import BlockMoments, extract_features

SHIFTS = np.array([(0, 0), (0.4, -0.5), (1.5, 2.2), (7, -3), (-21.4, 30.7)])
SIZE, BORDER = 256, 40
FRAME_SHAPE = (SIZE - 2 * BORDER,) * 2


def generate_hot_pixels(rng):
    return rng.uniform(30, 3000, FRAME_SHAPE) * (rng.random(FRAME_SHAPE) < 0.003)


def add_noise(rng, frames, sigma=1.0):
    return frames + sigma * rng.normal(size=frames.shape)


# The scene generator, the detector model, and the tolerance in pixels.
CASES = {
    "texture": (lambda rng: generate_texture(rng, (SIZE, SIZE), 2), add_noise, 0.12),
    "fine texture": (
        lambda rng: generate_texture(rng, (SIZE, SIZE), 0.7),
        lambda rng, frames: add_noise(rng, frames, 0.3),
        0.06,
    ),
    "nearly clean": (
        lambda rng: generate_spots(rng, SIZE, 60),
        lambda rng, frames: add_noise(rng, frames, 0.002),
        0.02,
    ),
    "three beads": (
        lambda rng: 3 + 200 * np.pad(generate_spots(rng, 100, 3), 78),
        lambda rng, frames: rng.poisson(frames),
        0.15,
    ),
    "dim with hot pixels": (
        lambda rng: 2 * np.exp(generate_texture(rng, (SIZE, SIZE)) / 2),
        lambda rng, frames: rng.poisson(frames) + generate_hot_pixels(rng),
        0.35,
    ),
    "fixed pattern": (
        lambda rng: 2 * generate_texture(rng, (SIZE, SIZE)),
        lambda rng, frames: add_noise(rng, frames) + rng.normal(size=FRAME_SHAPE),
        0.25,
    ),
    "columns": (
        lambda rng: generate_texture(rng, (SIZE, SIZE)),
        lambda rng, frames: add_noise(rng, frames) + rng.normal(size=FRAME_SHAPE[1]),
        0.2,
    ),
    "holes": (
        lambda rng: 3 * generate_texture(rng, (SIZE, SIZE)),
        lambda rng, frames: np.where(
            (rng.random(FRAME_SHAPE) < 0.05) | (generate_disc(FRAME_SHAPE, (50, 50), 20) > 0.5),
            np.nan,
            add_noise(rng, frames),
        ),
        0.12,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_shifts_are_estimated_within_tolerance(case):
    generate_scene, detect, tolerance = CASES[case]
    rng = np.random.default_rng(0)
    survey = survey_test_frames(detect(rng, shift_scene(generate_scene(rng), SHIFTS, BORDER)))
    np.testing.assert_allclose(survey.shifts[:, 1:], SHIFTS, atol=tolerance)
    np.testing.assert_array_equal(survey.shifts[3], (0, 7, -3))
    assert "shifted 4 of 5 frames onto frame 0" in describe_survey(survey)[0]


@pytest.mark.parametrize("spacing", [(1, 1, 1), (4, 1, 1)])
def test_shifts_are_estimated_in_3d(spacing):
    rng = np.random.default_rng(1)
    shifts = [(0, 0, 0), (0.5, -1.3, 0.4), (-3, 5, 2), (0, 0, 0)]
    scene = generate_texture(rng, (32, 96, 96), np.divide(4, spacing).clip(1, 2.5))
    survey = survey_test_frames(add_noise(rng, shift_scene(scene, shifts, 16)[:, 6:26]), spacing)
    np.testing.assert_allclose(survey.shifts, shifts, atol=0.1)
    np.testing.assert_array_equal(survey.shifts[2:], shifts[2:])


def test_thin_stack_is_registered_in_plane():
    rng = np.random.default_rng(2)
    shifts = [(0, 0, 0), (0, 6, -2.5)]
    survey = survey_test_frames(
        add_noise(rng, 2 * shift_scene(generate_texture(rng, (3, 128, 128), (0.5, 3, 3)), shifts, 16))
    )
    np.testing.assert_allclose(survey.shifts, shifts, atol=0.1)


@pytest.mark.parametrize("distance", [2, 14])
def test_moving_object_does_not_bias_the_shift(distance):
    rng = np.random.default_rng(3)
    cells = np.stack([generate_disc((128, 128), (60, 50 + distance * k), 8) for k in range(3)])
    survey = survey_test_frames(add_noise(rng, 2 * generate_texture(rng, (128, 128)) + 40 * cells))
    assert not survey.shifts.any()
    assert not survey.dropped


def test_similar_objects_are_not_matched_by_a_large_shift():
    cells = np.stack(
        [generate_disc((128, 128), (40, 40), 10) + generate_disc((128, 128), (90, x), 10) for x in (40, 60)]
    )
    for seed in range(5):
        assert not survey_test_frames(add_noise(np.random.default_rng(seed), 15 * cells)).shifts.any()


def test_block_moments_are_covariances():
    a, b = np.random.default_rng(4).standard_normal((2, 1, 12, 20), np.float32)

    def extract_first_block(level):
        plane = level[0]
        detail = (plane[:-1, :-1] - plane[1:, :-1] - plane[:-1, 1:] + plane[1:, 1:]) / 2
        return [feature[2:10, 2:10].ravel() for feature in (plane, 0 * plane, *np.gradient(plane), detail)]

    expected = np.cov(extract_first_block(a), extract_first_block(b), bias=True)
    moments = BlockMoments(extract_features(a), extract_features(b)).covariances[..., 0]
    np.testing.assert_allclose(moments, [expected[:5, :5], expected[5:, 5:], expected[:5, 5:]], atol=1e-5)


def test_standard_errors_match_the_standard_deviation_of_updates():
    rng = np.random.default_rng(5)
    scene = shift_scene(generate_texture(rng, (1, 100, 100), 3), [(0, 0, 0), (0, 0.1, -0.2)])
    steps = []
    for _ in range(100):
        reference, frame = (scene + 0.2 * generate_texture(rng, scene.shape, (0, 0, 0.6, 0.6))).astype(
            np.float32
        )
        steps.append(
            GaussNewtonStep.estimate(
                BlockMoments(extract_features(frame), extract_features(reference)), 0, (1, 1, 1)
            )
        )
    updates = np.array([step.update[1:] for step in steps])
    np.testing.assert_allclose(updates.mean(0), (0.1, -0.2), atol=0.02)
    np.testing.assert_allclose(
        np.mean([step.standard_errors[1:] for step in steps], axis=0), updates.std(0), rtol=0.3
    )


@pytest.mark.parametrize(
    ("shifts", "expected_first_shift"),
    [
        ([(0, 0), (0.6, 0), (-0.1, 0), (0.3, 0)], -0.2),  # jitter is centered
        ([(0, 0), (0.7, 0)], -0.25),  # the recentering is limited
        ([(0, 0), (0.2, 0), (0.4, 0), (0.6, 0)], 0),  # drift
        ([(0, 0), (0.9, 0), (0.1, 0), (0.3, 0)], 0),  # too large for jitter
    ],
)
def test_jitter_is_recentered_and_drift_is_relative_to_the_first_frame(shifts, expected_first_shift):
    rng = np.random.default_rng(0)
    survey = survey_test_frames(
        add_noise(rng, shift_scene(generate_texture(rng, (SIZE, SIZE), 2), np.array(shifts), BORDER), 0.1)
    )
    np.testing.assert_allclose(survey.shifts[:, 1], np.array(shifts)[:, 0] + expected_first_shift, atol=0.02)
    assert ("centre of their jitter" in describe_survey(survey)[0]) == bool(expected_first_shift)
