"""Scenes and noise with a known model, for the tests and the benchmark of the noise estimators."""

import io

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from napari_restore.core.execution import ExecutionContext
from napari_restore.core.geometry import Region
from napari_restore.noise.blocks import SampleRegion
from napari_restore.noise.estimation import estimate_channel_noise


def estimate_test_noise(frames):
    """Estimate the noise model of (M, Y, X) or (M, Z, Y, X) frames."""
    frames = np.asarray(frames, np.float32)
    frames = frames[:, None] if frames.ndim == 3 else frames
    shape = frames.shape[1:]
    return estimate_channel_noise(
        [SampleRegion(Region.from_shape(shape), frames, np.ones(len(frames)))], shape, ExecutionContext()
    )


def generate_cells(size=256, seed=0):
    """Return blurred discs with intensities from 0 to 1 on a zero background."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:size, :size]
    scene = np.zeros((size, size))
    for brightness in rng.permutation(np.linspace(0.1, 1, 16)):
        scene[np.hypot(y - rng.uniform(0, size), x - rng.uniform(0, size)) < size / 9] = brightness
    return gaussian_filter(scene, 2)


def generate_correlated_noise(rng, shape, sigmas=0):
    """Gaussian noise of variance 1, blurred along the last axes."""
    sigmas = (sigmas, sigmas) if np.isscalar(sigmas) else sigmas
    noise = gaussian_filter(rng.normal(size=shape), (0,) * (len(shape) - len(sigmas)) + sigmas, mode="wrap")
    return noise / noise.std()


def generate_speckle(rng, shape, sigmas):
    """Fully developed speckle: intensity with a mean and a variance of 1."""
    return (
        generate_correlated_noise(rng, shape, sigmas) ** 2
        + generate_correlated_noise(rng, shape, sigmas) ** 2
    ) / 2


def generate_ramp_noise(rng, shape):
    """Noise of variance 1 whose power rises with frequency, as after filtered back-projection."""
    frequency = np.hypot(np.fft.fftfreq(shape[-2])[:, None], np.fft.fftfreq(shape[-1]))
    response = np.sqrt(frequency) * np.exp(-((frequency / 0.45) ** 2))
    noise = np.fft.ifft2(np.fft.fft2(rng.normal(size=shape)) * response).real
    return noise / noise.std()


def compress_jpeg(image, quality):
    """Return `image` after rounding to 8 bits and JPEG compression."""
    buffer = io.BytesIO()
    Image.fromarray(np.uint8(image.round().clip(0, 255))).save(buffer, "JPEG", quality=quality)
    return np.array(Image.open(buffer), float)


def _compute_depth_sigma(shape):
    return np.linspace(5, 25, shape[-2])[:, None]


# Each maps (rng, scene in [0, 1] with the frames' shape) to (frames, truth).
NOISE_SIMULATORS = {
    "white": lambda rng, s: (200 * s + 25 * generate_correlated_noise(rng, s.shape), 200 * s),
    "camera": lambda rng, s: (
        100 + 3 * rng.poisson(50 * s + 2) + 4 * generate_correlated_noise(rng, s.shape),
        106 + 150 * s,
    ),
    "few photons": lambda rng, s: (rng.poisson(0.2 + s), 0.2 + s),
    "widefield": lambda rng, s: (200 * s + 15 * generate_correlated_noise(rng, s.shape, 0.7), 200 * s),
    "scan lines": lambda rng, s: (200 * s + 15 * generate_correlated_noise(rng, s.shape, (0, 1.2)), 200 * s),
    "line offsets": lambda rng, s: (
        200 * s
        + 12 * generate_correlated_noise(rng, s.shape)
        + 5 * generate_correlated_noise(rng, (*s.shape[:-1], 1)),
        200 * s,
    ),
    "depth": lambda rng, s: (
        200 * s + _compute_depth_sigma(s.shape) * generate_correlated_noise(rng, s.shape),
        200 * s,
    ),
    "CT": lambda rng, s: (200 * s - 1000 + 20 * generate_ramp_noise(rng, s.shape), 200 * s - 1000),
    "speckle": lambda rng, s: ((0.2 + s) * generate_speckle(rng, s.shape, (0.7, 1.2)), 0.2 + s),
    "log speckle": lambda rng, s: (
        3 * s + np.log(generate_speckle(rng, s.shape, (0.7, 1.2))),
        3 * s - np.euler_gamma,
    ),
}


def simulate_frames(kind, scene, count, seed=0):
    frames, truth = NOISE_SIMULATORS[kind](
        np.random.default_rng(seed), np.broadcast_to(scene, (count, *scene.shape))
    )
    return np.float32(frames), truth[0]


def compute_sigma_ratios(noise, frames, truth):
    """Return modeled / true sigma in the dark, bright, upper and lower parts of the image."""
    region = Region.from_shape((1, *truth.shape))
    level = gaussian_filter(frames[0], 1.5)[None]
    modeled, actual = noise.variance(level, region, region.shape)[0], np.mean((frames - truth) ** 2, axis=0)
    dark = truth <= truth.mean()
    upper = np.indices(truth.shape)[0] < len(truth) / 2
    return np.sqrt([modeled[mask].mean() / actual[mask].mean() for mask in (dark, ~dark, upper, ~upper)])


def compute_lowpass_ratio(noise, frames, truth, sigma=2):
    """Return the modeled / true fraction of the noise variance that remains after a Gaussian blur."""
    plane = noise.correlation[len(noise.correlation) // 2]
    y, x = np.indices(plane.shape) - np.array(plane.shape)[:, None, None] // 2
    modeled = np.sum(plane * np.exp(-(y**2 + x**2) / (4 * sigma**2))) / (4 * np.pi * sigma**2)
    errors = frames - truth
    return modeled * errors.var() / gaussian_filter(errors, (0, sigma, sigma), mode="wrap").var()
