"""The kernels of impulse detection, against NumPy, and the error rates of its tests."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from napari_restore.numerics import defect_thresholds, impulses
from napari_restore.numerics.defect_thresholds import DefectThresholds

RING_MASK = np.arange(9).reshape(3, 3) != 4


def get_windows(array, side, **padding):
    widths = [(0, 0)] * (array.ndim - 2) + [(side // 2, side // 2)] * 2
    return sliding_window_view(np.pad(array, widths, **padding), (side, side), (-2, -1))


def test_local_outliers_match_numpy():
    volume = np.random.default_rng(0).standard_normal((2, 9, 13), np.float32)
    differences = volume[..., None, None] - get_windows(volume, 3, mode="reflect")
    sign_sums = (differences > 1).sum((3, 4)) - (differences < -1).sum((3, 4))
    expected = np.flatnonzero(np.abs(sign_sums) > 4)
    np.testing.assert_array_equal(impulses._find_local_outliers(volume, 1.0), expected)


def test_references_match_numpy():
    rng = np.random.default_rng(1)
    frames = rng.standard_normal((3, 2, 7, 9), np.float32)
    frames[1:][rng.random((2, 2, 7, 9)) < 0.2] = np.nan
    medians = np.nanmedian(get_windows(frames, 3, constant_values=np.nan)[..., RING_MASK], axis=(0, -1))
    closest = np.take_along_axis(frames, np.nanargmin(np.abs(frames - medians), axis=0)[None], axis=0)
    backgrounds, references = impulses._compute_references(frames, np.arange(medians.size))
    np.testing.assert_allclose(backgrounds, medians.ravel(), atol=1e-6)
    np.testing.assert_array_equal(references, closest.ravel())


def test_isolated_pixels_match_numpy():
    volume = np.random.default_rng(2).poisson(0.1, (2, 20, 23)).astype(np.float32)
    rings = sliding_window_view(volume, (3, 3), (1, 2))[..., RING_MASK]
    heights = volume[:, 1:-1, 1:-1] - rings[..., 0]
    is_isolated = (np.ptp(rings, axis=-1) == 0) & (heights != 0)
    actual = np.empty((2, volume.size), np.float32)
    count = defect_thresholds._list_isolated_pixels(volume, actual)
    np.testing.assert_array_equal(actual[:, :count], [rings[is_isolated, 0], heights[is_isolated]])


def compute_log_odds(window, cluster, sigma):
    """Return the PSF test's statistic for Gaussian noise."""
    ratio, log_odds = np.exp(-0.5 / 0.7**2), 0
    for axis, step in ((0, 1), (0, -1), (1, 1), (1, -1)):
        rim, opposite = np.roll(window, step, axis), np.roll(window, -step, axis)
        is_tested = cluster & ~np.roll(cluster, step, axis) & (rim <= np.maximum(ratio * window, opposite))
        predicted = (ratio * window) ** 2 / np.maximum(ratio * window, opposite)
        log_odds += np.sum((rim**2 - (rim - predicted) ** 2)[is_tested]) / (-2 * sigma**2)
    return log_odds


def test_transient_impulses_match_numpy():
    rng, decisions = np.random.default_rng(3), []
    for _ in range(300):
        window = np.zeros((7, 7), np.float32)
        window[2:5, 2:5] = 12 * rng.uniform(0, rng.uniform(0.2, 0.7), (3, 3))
        window[3, 3] = 12
        window[2:5:2, 2:5:2] = 0  # leaves the texture at 0
        frames = np.stack([window, 0 * window])[:, None]
        mask = impulses.find_transient_impulses(
            frames, np.array([24]), np.ones(2, np.float32), lambda x, _: (np.ones_like(x), np.zeros_like(x))
        )
        labels = ndimage.label(window > 0.507 * 12, np.ones((3, 3)))[0]
        decisions.append(compute_log_odds(window + 1e-9, labels == labels[3, 3], np.sqrt(2)) > 3)
        assert mask[0, 0, 3, 3] == decisions[-1]
        assert not mask[1].any()
    assert 0.2 < np.mean(decisions) < 0.8


def test_spatial_impulses_on_a_slope_are_filled_with_the_mean_of_their_neighbors():
    rng = np.random.default_rng(4)
    volume = np.float32(rng.normal(size=(2, 40, 40)) + 3 * np.arange(40))
    expected_mask = np.zeros(volume.shape, bool)
    expected_mask[:, 4::8, 4::8] = True
    expected = np.where(expected_mask, get_windows(volume, 3, mode="edge")[..., RING_MASK].mean(-1), volume)
    volume[expected_mask] += rng.choice([-16, 16], expected_mask.sum())
    flat_indices, _ = DefectThresholds(sigma=1.0).remove_impulses(volume)
    np.testing.assert_array_equal(flat_indices, np.flatnonzero(expected_mask))
    np.testing.assert_allclose(volume, expected, atol=1e-4)


NOISE_GENERATORS = {
    "gaussian": lambda rng, shape: rng.normal(size=shape),
    "poisson": lambda rng, shape: rng.poisson(2, shape),
    "counter": lambda rng, shape: rng.poisson(0.01, shape),
    "exponential": lambda rng, shape: rng.exponential(size=shape),
    "emccd": lambda rng, shape: rng.gamma(rng.poisson(0.01, shape), 30) + rng.normal(size=shape),
}


@pytest.mark.parametrize("kind", NOISE_GENERATORS)
def test_false_alarm_rate_in_pure_noise(kind):
    volume = np.float32(NOISE_GENERATORS[kind](np.random.default_rng(5), (1, 1000, 1000)))
    flat_indices, _ = DefectThresholds.estimate([volume]).remove_impulses(volume)
    assert len(flat_indices) <= 5  # the 99.9th percentile of a Poisson count with a mean of 1


@pytest.mark.parametrize("gain", [3.0, -0.5])
def test_photon_scale_is_the_em_gain(gain):
    volume = np.float32(gain * NOISE_GENERATORS["emccd"](np.random.default_rng(6), (1, 300, 300)) + 7)
    thresholds = DefectThresholds.estimate([volume])
    assert thresholds.sigma == pytest.approx(abs(gain), rel=0.08)
    assert thresholds.tail_scale == pytest.approx(30 * gain, rel=0.15)
