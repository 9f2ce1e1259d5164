import numpy as np
import pytest

from napari_restore.arrays.normalization import Normalization
from napari_restore.arrays.stack import Stack
from napari_restore.core.execution import ExecutionContext
from napari_restore.core.geometry import Region
from napari_restore.core.modes import Mode


@pytest.mark.parametrize("seed", range(10))
def test_reading_and_reordering_invert_any_axis_order(seed):
    data = np.arange(2 * 3 * 4 * 5 * 6 * 7).reshape(2, 3, 4, 5, 6, 7)
    order = np.random.default_rng(seed).permutation(6)
    axes = "".join("RTCZYX"[axis] for axis in order)
    stack = Stack.from_array(data.transpose(order), axes, None, Mode.REPEATS)
    index = tuple({"T": 2, "C": 1}[label] for label in stack.outer_axes)
    np.testing.assert_array_equal(
        stack.read_region(index, 1, Region((1, 2, 3), (3, 6, 5))), data[1, 2, 1, 1:3, 2:6, 3:5]
    )

    volumes = [
        stack.read_region(index, 0, Region.from_shape((5, 6, 7))) for index in np.ndindex(stack.outer_shape)
    ]
    reordered = stack.restore_axis_order(np.reshape(volumes, (*stack.outer_shape, 5, 6, 7)))
    np.testing.assert_array_equal(reordered, data.transpose(order).take(0, axes.index("R")))


@pytest.mark.parametrize("spacing", [(0.2, 3, -0.1), (7, 0.2, 3, 0.1), (9, 7, 0.2, 3, 0.1)])
def test_spacing_follows_the_axes(spacing):
    assert Stack.from_array(np.zeros((2,) * 5), "RCYZX", spacing, Mode.REPEATS).spacing == (3, 0.2, 0.1)


def test_normalization_preserves_detail_at_a_large_offset():
    values = 1e9 + np.arange(100.0)
    normalization = Normalization.fit(values)
    normalized = normalization.normalize_values(values)
    assert np.abs(normalized).max() < 2
    np.testing.assert_allclose(np.diff(normalized) * normalization.scale, 1, rtol=1e-4)


def test_infinity_and_sentinel_values_are_missing():
    values = np.array([*range(50), np.nan, -np.inf, np.finfo(np.float32).min])
    assert np.isnan(Normalization.fit(values).normalize_values(values)).tolist() == [False] * 50 + [True] * 3


def test_checksums_detect_one_changed_pixel_in_any_frame():
    frames = [np.zeros((3, 8, 9), ">u2") for _ in range(2)]
    stack = Stack.from_array(frames, "XTY", None, Mode.REPEATS)
    before = stack.compute_checksums(ExecutionContext())
    assert stack.compute_checksums(ExecutionContext()) == before
    frames[1][2, 7, 8] = 1
    assert stack.compute_checksums(ExecutionContext()) != before
