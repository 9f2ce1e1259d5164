import numpy as np
from scipy.ndimage import convolve1d

from napari_restore.priors.lines import energy

WEIGHTS = (0.25, 1.0, 0.5)
FIELD, SQRT_SIGMA = np.random.default_rng(0).uniform(0.5, 2, (2, 4, 6, 9)).astype(np.float32)
# The difference across each link in sigmas, or infinity where there is no link.
DIFFERENCES = np.stack(
    [
        np.abs(np.diff(FIELD, axis=axis, prepend=np.inf)) / (SQRT_SIGMA * np.roll(SQRT_SIGMA, 1, axis))
        for axis in range(3)
    ]
)


def test_line_fields_match_equation_5():
    lines = energy.compute_line_fields(FIELD, SQRT_SIGMA, energy.EnergyModel(1.0, 1.0, 0.4, WEIGHTS))
    np.testing.assert_array_equal(lines, (DIFFERENCES > 0.4) & np.isfinite(DIFFERENCES))


def test_link_weights_match_the_gnc_and_soft_formulas():
    links, axis_weights = np.zeros(DIFFERENCES.shape, np.float32), np.reshape(WEIGHTS, (3, 1, 1, 1))
    energy.compute_link_weights(FIELD, FIELD, SQRT_SIGMA, WEIGHTS, 0.6, 2.0, links)
    np.testing.assert_allclose(links, axis_weights * np.clip(2 * (0.6 / DIFFERENCES - 1), 0, 1), atol=1e-5)
    energy.compute_link_weights(FIELD, FIELD / 30, SQRT_SIGMA, WEIGHTS, 0.03, 0.0, links)
    d = DIFFERENCES / 0.03
    np.testing.assert_allclose(links, axis_weights / (1 + (d / 30) ** 2 + (d / 16) ** 4), atol=1e-5)


def test_blur_field_matches_separable_convolution():
    expected, actual = FIELD, np.empty_like(FIELD)
    for axis, weight in enumerate(WEIGHTS):
        expected = convolve1d(expected, [weight / 4, 1 - weight / 2, weight / 4], axis, mode="nearest")
    energy.blur_field(FIELD, WEIGHTS, actual)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
