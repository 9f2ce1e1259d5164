"""Compare every output of each mode, prior and solver with stored values.

After an intended change of results, rewrite the stored values with
`python tests/regression/test_pinned_outputs.py`.
"""

from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

from napari_restore import restore_image, restore_repeats

EXPECTED_PATH = Path(__file__).with_name("pinned_outputs.npz")
ARRAY_NAMES = ("image", "average", "residual", "uncertainty", "penalty", "first_penalty", "disagreement")
SAMPLE_SIZE = 256
# Processors round differently, which can flip a discrete choice such as a patch match or an annealing move.
# The limit applies to the median absolute difference, relative to the output's standard deviation.
MAX_RELATIVE_DIFFERENCE = 2e-3


def generate_scene(shape):
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), 3)
    return 20 + 15 * np.tanh(2 * texture / texture.std())


def simulate_photons(scene):
    return np.random.default_rng(1).poisson(scene).astype(np.uint16)


def simulate_drifting_frames():
    scene = generate_scene((72, 80))
    frames = simulate_photons(
        np.stack([0.95**k * ndimage.shift(scene, (1.3 * k, -0.6 * k), mode="mirror") for k in range(4)])
    )
    frames[2, 30, 40] = 900
    return frames


def simulate_correlated_image():
    noise = ndimage.gaussian_filter(np.random.default_rng(2).normal(0, 12, (160, 144)), 0.7)
    return 20 + 15 * (np.indices(noise.shape).sum(axis=0) > 140) + noise


PLANE = simulate_photons(generate_scene((72, 80)))
FRAMES = simulate_photons(np.broadcast_to(generate_scene((72, 80)), (3, 72, 80)))
VOLUME = simulate_photons(generate_scene((10, 40, 48)))
CASES = {
    "image-patches": (restore_image, PLANE, {}),
    "image-patches-weak": (restore_image, PLANE, {"strength": 0.5}),
    "image-patches-correlated": (restore_image, simulate_correlated_image(), {}),
    "image-patches-volume": (restore_image, VOLUME, {"axes": "ZYX", "spacing": (2, 1, 1)}),
    "image-patches-series": (restore_image, VOLUME, {"axes": "TYX"}),
    "image-smooth": (restore_image, PLANE, {"prior": "smooth"}),
    "image-lines-soft": (restore_image, PLANE, {"prior": "lines"}),
    "image-lines-gnc": (restore_image, PLANE, {"prior": "lines", "solver": "gnc"}),
    "image-lines-anneal": (restore_image, PLANE, {"prior": "lines", "solver": "anneal"}),
    "repeats-patches": (restore_repeats, FRAMES, {}),
    "repeats-patches-strong": (restore_repeats, FRAMES, {"strength": 3}),
    "repeats-patches-parzen": (restore_repeats, FRAMES, {"mi": "parzen", "strength": 3}),
    "repeats-patches-drift": (restore_repeats, simulate_drifting_frames(), {}),
    "repeats-smooth-gaussian": (restore_repeats, FRAMES, {"prior": "smooth"}),
    "repeats-smooth-parzen": (restore_repeats, FRAMES, {"prior": "smooth", "mi": "parzen"}),
    "repeats-smooth-off": (restore_repeats, FRAMES, {"prior": "smooth", "mi": "off"}),
    "repeats-lines-soft": (restore_repeats, FRAMES, {"prior": "lines"}),
}


def compute_outputs(case_name):
    """Return an evenly strided sample of each output, by "case/output"."""
    restore, data, options = CASES[case_name]
    result = restore(data, **options)
    outputs = {name: getattr(result, name) for name in (*ARRAY_NAMES, "gain_db")}
    outputs |= {f"lines_{axis}": lines for axis, lines in (result.lines or {}).items()}
    outputs["level_1"] = result.levels[1].restored
    outputs["sigma"] = result.noise.channels[0].sigma
    outputs["shifts"] = result.surveys[()].shifts if result.surveys else None
    return {
        f"{case_name}/{name}": np.ravel(values)[:: np.size(values) // SAMPLE_SIZE | 1].astype(np.float32)
        for name, values in outputs.items()
        if values is not None
    }


@pytest.mark.parametrize("case_name", CASES)
def test_outputs_match_pinned_values(case_name):
    actual = compute_outputs(case_name)
    with np.load(EXPECTED_PATH) as stored:
        expected = {key: stored[key] for key in stored if key.startswith(f"{case_name}/")}
    assert actual.keys() == expected.keys()
    for key, values in expected.items():
        scale = values.std() or np.abs(values).max()
        assert np.median(np.abs(actual[key] - values)) <= MAX_RELATIVE_DIFFERENCE * scale, key
        assert np.mean(np.abs(actual[key] - values)) <= 10 * MAX_RELATIVE_DIFFERENCE * scale, key


if __name__ == "__main__":
    pinned = {key: values for name in CASES for key, values in compute_outputs(name).items()}
    np.savez_compressed(EXPECTED_PATH, **pinned)
