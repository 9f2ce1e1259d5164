"""With default settings, restoration never degrades an image, and improves it where that is possible."""

import numpy as np
import pytest
from noise.clean_images import CLEAN_IMAGES

from napari_restore import restore_image

MAX_LOSS_DB = 0.2
# The gain must reach this fraction of the gain with the true sigma, less the tolerance.
MIN_GAIN_FRACTION, GAIN_TOLERANCE_DB = 0.75, 0.75
# A chirp has no flat block and no stationary spectrum, so its sigma is underestimated by up to 35%.
MIN_GAIN_FRACTIONS = {"zone plate": 0.35}


def load_image(name):
    """Return the central crop of at most 256x256 pixels."""
    image = np.asarray(CLEAN_IMAGES[name](np.random.default_rng(0)), float)
    return image[tuple(slice(max(0, n // 2 - 128), n // 2 + 128) for n in image.shape)]


@pytest.mark.parametrize("sigma", [1, 3, 20])
@pytest.mark.parametrize("name", CLEAN_IMAGES)
def test_gain_is_not_negative_and_is_near_that_with_true_sigma(name, sigma):
    truth = load_image(name)
    noise = np.random.default_rng(1).normal(0, sigma, truth.shape)
    gain, possible_gain = (
        10
        * np.log10(np.mean(noise**2) / np.mean((restore_image(truth + noise, **options).image - truth) ** 2))
        for options in ({}, {"noise": sigma})
    )
    assert gain > -MAX_LOSS_DB
    assert gain > MIN_GAIN_FRACTIONS.get(name, MIN_GAIN_FRACTION) * possible_gain - GAIN_TOLERANCE_DB


@pytest.mark.parametrize("name", CLEAN_IMAGES)
def test_clean_image_changes_less_than_quantization_error(name):
    truth = load_image(name)
    assert np.sqrt(np.mean((restore_image(truth).image - truth) ** 2)) < 0.3  # gray levels
