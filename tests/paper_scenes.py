"""Scenes and inputs for the tests and the experiments of the two papers."""

import numpy as np
from skimage import color, data

from napari_restore.core.geometry import Region
from napari_restore.core.tile import FrameDeviations, Tile
from napari_restore.noise.model import ChannelNoise
from napari_restore.numerics import pyramid
from napari_restore.priors.protocol import PriorInputs
from napari_restore.settings import Settings

PHOTOGRAPHS = ("camera", "coins", "moon", "cell", "astronaut", "brick", "text")  # bundled with scikit-image


def load_photograph(name):
    """Return a grayscale image of at most 256 x 256 pixels, as in the MRF paper."""
    image = getattr(data, name)()
    image = 255 * color.rgb2gray(image) if image.ndim == 3 else image
    if min(image.shape) >= 512:
        image = image[:512, :512].reshape(256, 2, 256, 2).mean(axis=(1, 3))
    return image[:256, :256].astype(np.float64)


def degrade_image(truth, snr_db, seed=0):
    """Add white noise at `snr_db` (signal variance over noise variance). Return the image and sigma."""
    sigma = float(truth.std() / 10 ** (snr_db / 20))
    return truth + np.random.default_rng(seed).normal(0, sigma, truth.shape), sigma


def simulate_repeats(truth, sigma, count=2, seed=0):
    return truth + np.random.default_rng(seed).normal(0, sigma, (count, *truth.shape))


def compute_gain_db(restored, noisy, truth):
    return float(10 * np.log10(np.mean((noisy - truth) ** 2) / np.mean((restored - truth) ** 2)))


def create_tile(frames, sigma):
    """Return the tile of equally weighted (M, Z, Y, X) `frames`, each with noise level `sigma`."""
    frames = frames.astype(np.float32)
    frame_count, image = len(frames), frames.mean(axis=0)
    deviations = None
    if frame_count > 1:
        probe = (frames[0] - frames[1]) / np.float32(np.sqrt(2 * frame_count))
        deviations = FrameDeviations(
            frames - image,
            np.full(frame_count, 1 / frame_count),
            frames.var(axis=0, ddof=1) / frame_count,
            probe,
        )
    sigmas = np.full(image.shape, sigma / frame_count**0.5, np.float32)
    return Tile(Region.from_shape(image.shape), image, sigmas, image, np.zeros(image.shape, bool), deviations)


def create_prior_inputs(tile, spacing=(1.0, 1.0, 1.0), noise=None, **options):
    shape = tile.image.shape
    noise = noise or ChannelNoise.from_sigma(1.0)
    return PriorInputs(shape, spacing, pyramid.plan_steps(shape, spacing), noise, 1.0, Settings(**options))
