from itertools import combinations

import numpy as np
import pytest

from napari_restore.core.execution import ExecutionContext
from napari_restore.priors.mutual_information import parzen

BINS = np.arange(-25, 26)


def compute_kernels(values):
    return np.exp(-0.5 * (BINS - np.reshape(values, (-1, 1))) ** 2) / np.sqrt(2 * np.pi)


def compute_reference_cost(window1, window2, center1, center2):
    """Evaluate Eqs. 13 to 17 directly, with the pseudocounts."""
    sample_count = window1.size
    first, second = (
        (compute_kernels(values).sum(axis=0) + 1e-3) / sample_count for values in (window1, window2)
    )
    joint = (compute_kernels(window1).T @ compute_kernels(window2) + 1e-6 / sample_count) / sample_count
    (g1,), (g2,) = compute_kernels(center1), compute_kernels(center2)
    return g1 @ np.log(joint) @ g2 - g1 @ np.log(first) - g2 @ np.log(second)


@pytest.mark.parametrize(("shape", "window"), [((1, 9, 12), (1, 7, 5)), ((4, 6, 7), (3, 5, 5))])
def test_sliding_histograms_match_per_pixel_histograms(shape, window, monkeypatch):
    monkeypatch.setattr(parzen, "_OPERATIONS_PER_TASK", 5000)  # forces several blocks
    rng = np.random.default_rng(0)
    residuals = rng.standard_normal((3, *shape), np.float32) + rng.standard_normal(shape, np.float32)
    actual = parzen.compute_costs(residuals, window, 1, ExecutionContext())
    for index in list(np.ndindex(shape))[::5]:
        slices = tuple(slice(max(0, i - n // 2), i + n // 2 + 1) for i, n in zip(index, window, strict=True))
        expected = [
            np.mean(
                [
                    compute_reference_cost(a[slices], b[slices], a[index] - d, b[index] - d)
                    for a, b in combinations(residuals, 2)
                ]
            )
            for d in (-1, 0, 1)
        ]
        np.testing.assert_allclose(actual[(slice(None), *index)], expected, atol=0.02)


def test_costs_detect_dependence_between_uncorrelated_residuals():
    """The paper's example: an estimate that takes each pixel from one frame or the other."""
    rng = np.random.default_rng(0)
    frames = 3 * rng.standard_normal((2, 1, 40, 40), np.float32)
    residuals = frames - np.where(rng.random((1, 40, 40)) < 0.5, frames[0], frames[1])
    assert abs(np.corrcoef(residuals.reshape(2, -1))[0, 1]) < 0.05
    independent = rng.permuted(residuals.reshape(2, -1), axis=1).reshape(residuals.shape)
    dependent, shuffled = (
        parzen.compute_costs(values, (1, 31, 31), 0, ExecutionContext()).mean()
        for values in (residuals, independent)
    )
    assert dependent > 0.1 > 3 * shuffled


def test_twelve_frames_are_partitioned_into_five_weighted_groups():
    weights = np.arange(1.0, 13) / 78
    grouped = parzen.group_frames(np.eye(12, dtype=np.float32).reshape(12, 1, 1, 12), weights)[:, 0, 0]
    assert grouped.shape == (5, 12)
    assert ((grouped > 0).sum(axis=0) == 1).all()
    np.testing.assert_allclose(grouped[0, ::5], weights[::5] / weights[::5].sum(), rtol=1e-6)
