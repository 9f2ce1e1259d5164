"""The kernels and transforms match NumPy and SciPy reference implementations."""

import numpy as np
import pytest
from scipy.fft import dct, dctn
from scipy.ndimage import correlate
from scipy.stats import kurtosis, skew

from napari_restore.core.execution import ExecutionContext
from napari_restore.core.geometry import Region
from napari_restore.noise import frame_differences
from napari_restore.noise.autocorrelation import make_positive_definite
from napari_restore.noise.blind.dct import BlockDct, compute_lag_response
from napari_restore.noise.blind.resampling import AxisResampling
from napari_restore.noise.blocks import BlockGrid, SampleRegion

SHAPE = (2, 16, 24)


def create_sample(variances):
    frames = np.random.default_rng(0).normal(size=(len(variances), *SHAPE)).astype(np.float32)
    return SampleRegion(Region.from_shape(SHAPE), frames, np.array(variances, float))


def test_neighbor_average_matches_scipy():
    blocks = BlockGrid([create_sample([1])], SHAPE, 4, 2)
    values, weights = np.random.default_rng(1).random((2, *blocks.indices[0].shape))
    ring = np.zeros((1, 5, 5))
    ring[0, ::2, ::2], ring[0, 2, 2] = 1, 0
    total, weight_sum = (correlate(array, ring, mode="constant") for array in (values * weights, weights))
    assert blocks.average_neighbors(values.ravel(), weights.ravel()) == pytest.approx(
        (total / weight_sum).ravel()
    )


def test_block_statistics_match_numpy():
    sample = create_sample([1, 2, 4])
    level, energy, _, dof, peak = frame_differences._compute_statistics(
        sample, BlockGrid([sample], SHAPE, 4, 4)
    )[:5]
    mean = np.average(sample.frames, axis=0, weights=1 / sample.variances)
    squares = ((sample.frames - mean) ** 2 / sample.variances[:, None, None, None]).reshape(3, 2, 4, 4, 6, 4)
    assert level == pytest.approx(mean.reshape(2, 4, 4, 6, 4).mean(axis=(2, 4)).ravel())
    assert energy == pytest.approx(squares.sum(axis=(0, 3, 5)).ravel() / 32)
    assert peak == pytest.approx(1.5 * squares.max(axis=(0, 3, 5)).ravel())
    assert (dof == 32).all()


def test_block_dct_matches_scipy():
    sample = create_sample([1])
    blocks = BlockDct.from_samples([sample], SHAPE, (AxisResampling(), AxisResampling()), ExecutionContext())
    patches = np.lib.stride_tricks.sliding_window_view(sample.frames[0], (8, 8), (1, 2))
    expected, pixels = dctn(patches, axes=(3, 4), norm="ortho").reshape(-1, 64), patches.reshape(-1, 64)
    assert blocks.coefficients[:, 1:] == pytest.approx(expected[:, 1:], abs=1e-5)
    assert blocks.level == pytest.approx(pixels.mean(axis=1), abs=1e-6)
    assert blocks.skewness == pytest.approx(skew(pixels, axis=1), abs=1e-5)
    expected_bimodality = kurtosis(pixels, axis=1, fisher=False) - skew(pixels, axis=1) ** 2
    assert blocks.bimodality == pytest.approx(expected_bimodality, abs=1e-4)
    clipped = [(pixels == limit).mean(axis=1) for limit in (pixels.min(), pixels.max())]
    assert blocks.clipped_fractions == pytest.approx(np.array(clipped))


def test_lag_response_gives_diagonal_of_transformed_covariance():
    lags = np.arange(8)
    covariance, basis = 0.5 ** abs(lags[:, None] - lags), dct(np.eye(8), axis=0, norm="ortho")
    assert compute_lag_response(8) @ 0.5**lags == pytest.approx(np.diag(basis @ covariance @ basis.T))


def test_make_positive_definite_changes_only_indefinite_correlations():
    assert 0.45 < make_positive_definite(np.array([[[0.7, 1, 0.7]]]))[0, 0, 0] <= 0.5
    assert make_positive_definite(np.array([[[0.3, 1, 0.3]]])).ravel() == pytest.approx([0.3, 1, 0.3])
