import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from napari_restore import restore_repeats

DRIFT = np.outer(np.arange(6), (1.5, -0.4))


def generate_two_channels(peaks, shifts=(DRIFT, DRIFT), seed=0):
    """Return (R, C, Y, X) frames of the same spots."""
    rng, spots = np.random.default_rng(seed), np.zeros((160, 160))
    spots[tuple(rng.integers(15, 145, (2, 25)))] = 2 * np.pi * 2**2
    spots = ndimage.gaussian_filter(spots, 2)
    intensities = [
        [2 + peak * ndimage.shift(spots, shift) for shift in drift]
        for peak, drift in zip(peaks, shifts, strict=True)
    ]
    return rng.poisson(np.swapaxes(intensities, 0, 1))


def get_channel_shifts(result):
    return [result.surveys[channel,].shifts[:, 1:] for channel in range(2)]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("dim_peak", [0, 0.7, 1.5, 3, 30])
def test_dim_channel_uses_the_shifts_of_the_bright_channel(dim_peak, seed):
    first, second = get_channel_shifts(
        restore_repeats(generate_two_channels((dim_peak, 100), seed=seed), axes="RCYX", strength=0)
    )
    assert_array_equal(first, second)
    assert_allclose(first, DRIFT, atol=0.1)


@pytest.mark.parametrize("blank_channel", [0, 1])
def test_channels_stay_registered_if_one_has_a_blank_first_frame(blank_channel):
    frames = generate_two_channels((100, 30))
    frames[0, blank_channel] = 0
    result = restore_repeats(frames, axes="RCYX")
    first, second = get_channel_shifts(result)
    assert_allclose(first[1:], second[1:], atol=0.05)
    assert_allclose(
        np.diff(get_channel_shifts(result)[1 - blank_channel], axis=0), np.diff(DRIFT, axis=0), atol=0.25
    )
    assert "onto the result of channel 0" in str(result)


@pytest.mark.parametrize("second_drift", [0 * DRIFT, -DRIFT])
def test_channels_with_significantly_different_motion_keep_their_shifts(second_drift):
    shifts = get_channel_shifts(
        restore_repeats(generate_two_channels((100, 30), (DRIFT, second_drift)), axes="RCYX", strength=0)
    )
    assert_allclose(shifts, [DRIFT, second_drift], atol=0.2)
