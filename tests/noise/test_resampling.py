"""Upsampling is detected, and the noise of an upsampled image is measured and removed."""

import numpy as np
import pytest
from noise.clean_images import CLEAN_IMAGES
from noise.simulated import (
    NOISE_SIMULATORS,
    compute_lowpass_ratio,
    estimate_test_noise,
    generate_cells,
    simulate_frames,
)
from real_cases import compute_gain_over_average
from scipy import ndimage, signal

from napari_restore import restore_image
from napari_restore.core.geometry import Region
from napari_restore.noise.blind.resampling import detect_resampling
from napari_restore.noise.blocks import SampleRegion

FACTORS = [(1.5, 1.5), (2, 2), (3, 3), (4, 4), (1, 2)]


def zero_fill(image, factors):
    for axis, factor in enumerate(factors):
        image = signal.resample(image, round(factor * image.shape[axis]), axis=axis)
    return image


def interpolate_at_multiples(image, factors):
    """Interpolate linearly on a grid that contains the original pixels."""
    coordinates = [
        np.arange(round(n * factor)) / factor for n, factor in zip(image.shape, factors, strict=True)
    ]
    return ndimage.map_coordinates(image, np.meshgrid(*coordinates, indexing="ij"), order=1, mode="nearest")


UPSAMPLERS = {
    "nearest": lambda image, factors: ndimage.zoom(image, factors, order=0),
    "linear": lambda image, factors: ndimage.zoom(image, factors, order=1),
    "linear at multiples": interpolate_at_multiples,
    "cubic": lambda image, factors: ndimage.zoom(image, factors, order=3),
    "zero-filled": zero_fill,
}


def detect_factors(image):
    sample = SampleRegion(Region.from_shape((1, *image.shape)), np.float32(image)[None, None], np.ones(1))
    return tuple(axis.factor for axis in detect_resampling([sample]))


def simulate_upsampled(method, factors, frame_count=1):
    """Return the frames and the truth of photon counts on a 96 x 96 grid, after upsampling."""
    photons = 5 + 30 * generate_cells(96, seed=1)
    frames = np.random.default_rng(2).poisson(photons, (frame_count, 96, 96)).astype(float)
    upsample = UPSAMPLERS[method]
    return np.array([upsample(frame, factors) for frame in frames]), upsample(photons, factors)


@pytest.mark.parametrize("factors", FACTORS)
@pytest.mark.parametrize("method", UPSAMPLERS)
def test_factor_is_detected_after_rounding(method, factors):
    frames, _ = simulate_upsampled(method, factors)
    assert detect_factors(frames[0].round()) == pytest.approx(factors, rel=0.04)


def test_replication_is_detected_despite_edited_pixels():
    (image,), _ = simulate_upsampled("nearest", (2, 2))
    image[np.random.default_rng(0).random(image.shape) < 0.01] = 0
    assert detect_factors(image) == pytest.approx((2, 2), rel=0.01)


@pytest.mark.parametrize("mean", [0.005, 0.02, 0.05, 0.1])
def test_single_photons_are_not_detected_as_replication(mean):
    assert detect_factors(np.random.default_rng(0).poisson(mean, (256, 256))) == (1, 1)


def test_zero_filling_is_detected_in_a_magnitude_image():
    noise = np.random.default_rng(0).normal(0, 5, (2, 128, 128))
    image = abs(zero_fill(100 * generate_cells(128) + noise[0] + 1j * noise[1], (2, 2)))
    assert detect_factors(image) == detect_factors(-image) == pytest.approx((2, 2), rel=0.04)


@pytest.mark.parametrize("kind", NOISE_SIMULATORS)
def test_correlated_noise_is_not_detected_as_upsampling(kind):
    assert detect_factors(simulate_frames(kind, generate_cells(), 1)[0][0]) == (1, 1)


@pytest.mark.parametrize("name", ["grass", "brick", "camera", "small text", "zone plate", "random field"])
def test_clean_scene_is_not_detected_as_upsampling(name):
    assert detect_factors(CLEAN_IMAGES[name](np.random.default_rng(0))) == (1, 1)


@pytest.mark.parametrize("frame_count", [1, 2])
@pytest.mark.parametrize("factors", FACTORS)
@pytest.mark.parametrize("method", UPSAMPLERS)
def test_noise_of_upsampled_image_is_recovered(method, factors, frame_count):
    frames, truth = simulate_upsampled(method, factors, frame_count)
    noise = estimate_test_noise(frames)
    assert np.sqrt(noise.curve(truth).mean()) == pytest.approx(np.std(frames - truth), rel=0.15)
    assert compute_lowpass_ratio(noise, frames, truth) == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize(
    ("method", "factor"), [("nearest", 2), ("linear", 1.5), ("linear", 3), ("cubic", 4), ("zero-filled", 2)]
)
def test_upsampled_image_is_denoised(method, factor):
    frames, truth = simulate_upsampled(method, (factor, factor))
    assert compute_gain_over_average(restore_image(frames[0]).image, frames, truth) > 8
