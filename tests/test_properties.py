"""Seeded properties of the default settings, over scenes, noise kinds, frame counts and sizes."""

import numpy as np
import pytest
from accuracy_scenes import NAMES, load_unit_scene
from noise.simulated import NOISE_SIMULATORS, simulate_frames
from real_cases import compute_gain_over_average

from napari_restore import restore_image, restore_repeats

MAX_LOSS_DB = 0.2
MAX_ORIENTATION_DIFFERENCE_DB = 0.1
ORIENTATIONS = [np.flipud, np.fliplr, np.transpose]


def measure_gain(frames, truth):
    result = restore_image(frames[0]) if len(frames) == 1 else restore_repeats(frames)
    return compute_gain_over_average(result.image, frames, truth)


def simulate_case(seed, min_side):
    rng = np.random.default_rng(seed)
    scene = load_unit_scene(NAMES[seed % len(NAMES)])
    shape = [rng.integers(min(min_side, length), length + 1) for length in scene.shape]
    frames, truth = simulate_frames(
        rng.choice(list(NOISE_SIMULATORS)), scene[: shape[0], : shape[1]], rng.choice([1, 1, 2, 4]), seed
    )
    return frames, truth, rng


@pytest.mark.parametrize("seed", range(40))
def test_result_is_not_worse_than_its_input(seed):
    frames, truth, rng = simulate_case(seed, 24)
    frames = truth + 10 ** rng.uniform(-1.5, 0.5) * (frames - truth)
    assert measure_gain(frames, truth) > -MAX_LOSS_DB


@pytest.mark.parametrize("seed", range(20))
def test_gain_is_independent_of_orientation(seed):
    frames, truth, _ = simulate_case(seed, 160)
    orient = ORIENTATIONS[seed % len(ORIENTATIONS)]
    actual = measure_gain(np.stack(list(map(orient, frames))), orient(truth))
    assert actual == pytest.approx(measure_gain(frames, truth), abs=MAX_ORIENTATION_DIFFERENCE_DB)
