import numpy as np
import pytest
from scipy import ndimage

from napari_restore.numerics.filters import blur_volume, compute_box_mean, correlate_volume

SHAPES = [(1, 17, 23), (6, 9, 8), (2, 1, 3), (1, 1, 1)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("steps", [(1, 1, 1), (2, 2, 2), (1, 3, 2)])
def test_correlate_matches_scipy(shape, steps):
    rng = np.random.default_rng(0)
    volume, taps = rng.random(shape, np.float32), [rng.random(n, np.float32) for n in (3, 7, 5)]
    expected, input_taps = volume, [axis.copy() for axis in taps]
    for axis in range(3):
        expected = ndimage.correlate1d(expected, taps[axis], axis, mode="mirror")
    expected = expected[:: steps[0], :: steps[1], :: steps[2]]
    np.testing.assert_allclose(correlate_volume(volume, input_taps, steps), expected, rtol=1e-5)
    assert all(map(np.array_equal, input_taps, taps, strict=True))


@pytest.mark.parametrize("shape", SHAPES)
def test_blur_and_box_mean_match_scipy(shape):
    volume = np.random.default_rng(0).random(shape, np.float32)
    gaussian = ndimage.gaussian_filter(volume, (1, 0, 2.5), mode="mirror", truncate=3)
    np.testing.assert_allclose(blur_volume(volume, (1, 0, 2.5)), gaussian, rtol=1e-5)
    uniform = ndimage.uniform_filter(volume, (1, 5, 3), mode="mirror")
    np.testing.assert_allclose(compute_box_mean(volume, (1, 5, 3)), uniform, rtol=1e-5)
