import numpy as np
import pytest
from scipy import ndimage

from napari_restore.numerics import pyramid

BURT_ADELSON = np.array([1, 5, 8, 5, 1]) / 20


@pytest.mark.parametrize("shape", [(1, 33, 46), (9, 8, 7)])
def test_reduce_and_expand_match_scipy(shape):
    volume, step = np.random.default_rng(0).random(shape, np.float32), (1 + (shape[0] > 1), 2, 2)
    decimation = np.s_[:: step[0], ::2, ::2]
    kernel = np.einsum("i,j,k", BURT_ADELSON if shape[0] > 1 else [1], BURT_ADELSON, BURT_ADELSON)
    reduced = pyramid.reduce_level(volume, step)
    np.testing.assert_allclose(
        reduced, ndimage.correlate(volume, kernel, mode="mirror")[decimation], rtol=1e-5
    )
    upsampled = np.zeros(shape)
    upsampled[decimation] = np.prod(step) * reduced
    expanded = ndimage.correlate(upsampled, kernel, mode="mirror")
    np.testing.assert_allclose(pyramid.expand_level(reduced, step, shape), expanded, rtol=1e-5)


@pytest.mark.parametrize("shape", [(1, 31, 32), (7, 2, 5), (8, 1, 6)])
def test_constant_is_preserved_at_borders(shape):
    reduced = pyramid.reduce_level(np.full(shape, 3, np.float32), (2, 2, 2))
    np.testing.assert_allclose(pyramid.expand_level(reduced, (2, 2, 2), shape), 3, rtol=1e-6)


def test_z_is_decimated_only_when_spacing_is_nearly_isotropic():
    assert pyramid.plan_steps((40, 128, 128), (4, 1, 1)) == [(1, 2, 2), (1, 2, 2), (2, 2, 2)]
    assert pyramid.plan_steps((1, 30, 500), (1, 1, 1)) == []
    assert len(pyramid.plan_steps((1, 512, 512), (1, 1, 1), levels=3)) == 2


def test_reduced_covariance_matches_empirical_covariance():
    white = np.random.default_rng(0).standard_normal((1, 600, 600), np.float32)
    reduced = pyramid.reduce_level(white + np.roll(white, 1, axis=2), (1, 2, 2))[0]
    covariance = pyramid.reduce_covariance(np.array([[[1, 2, 1]]], np.float32), (1, 2, 2))[0]
    y, x = np.array(covariance.shape) // 2
    for lag in [(0, 0), (0, 1), (1, 0)]:
        measured = np.mean(reduced * np.roll(reduced, lag, (0, 1)))
        assert covariance[y + lag[0], x + lag[1]] == pytest.approx(measured, abs=0.005)
