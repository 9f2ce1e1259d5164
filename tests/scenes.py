"""Small scenes with a known truth, for the tests of the public functions."""

import numpy as np
from scipy import ndimage

SIGMA = 10.0


def generate_scene(shape=(64, 80), seed=0):
    """Return smooth shading and sharp edges, with values from about 50 to 200."""
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 4, mode="wrap")
    field /= field.std() or 1
    return 100 + 12 * field + 50 * (field > 0.7)


def add_noise(truth, frame_count=None, seed=1, sigma=SIGMA):
    """Add Gaussian noise and round to integers, which every dtype represents exactly."""
    shape = truth.shape if frame_count is None else (frame_count, *truth.shape)
    return np.rint(truth + np.random.default_rng(seed).normal(0, sigma, shape)).astype(np.float32)


def compute_rms(difference):
    return float(np.sqrt(np.mean(np.square(difference, dtype=np.float64))))
