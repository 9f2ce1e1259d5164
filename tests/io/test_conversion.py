import numpy as np
import pytest
from scipy import ndimage

from napari_restore.core.errors import InputWarning
from napari_restore.io import ImageFile, read, write, writing

Y, X = np.indices((128, 128))
DISC = np.hypot(Y - 64, X - 40) < 20


def write_and_read(path, values, dtype, axes="YX"):
    write(path, ImageFile(values, axes), dtype=dtype, overwrite=True)
    return read(path).data


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        pytest.param(0.1 + 0.3 * DISC, "u1", id="counts"),
        pytest.param(1000.1 + 0.3 * DISC, "u2", id="offset"),
        pytest.param(-0.1 - 0.3 * DISC, "i2", id="negative"),
        pytest.param(np.where(X < 64, 0.3, 0.7), "u1", id="opposite biases"),
        pytest.param(np.where(X < 90, 0.1 + 0.3 * DISC, 200), "u1", id="beside a bright region"),
        pytest.param(np.where(X + Y, 100.3, 4095), "u2", id="hot pixel"),
    ],
)
def test_weak_signal_keeps_its_local_means(tmp_path, values, dtype):
    errors = write_and_read(tmp_path / "a.tif", np.float32(values), dtype) - values
    assert np.abs(errors).max() < 1
    assert np.abs(ndimage.uniform_filter(errors, 16)[8:-8, 8:-8]).max() < 0.04


@pytest.mark.parametrize("values", [np.full((128, 128), 0.01), 0.4 * ((Y % 9 == 0) & (X % 9 == 0))])
def test_sparse_signal_keeps_its_sum(tmp_path, values):
    assert write_and_read(tmp_path / "a.png", values, "u1").sum() == pytest.approx(values.sum(), rel=0.05)


def test_low_noise_signal_on_an_offset_is_dithered_beside_a_bright_region(tmp_path):
    values = np.where(DISC, 200.3, 100.3)
    noise = {"channels": [{"levels": [100, 200], "variances": [0, 100]}]}
    write(tmp_path / "a.tif", ImageFile(values, "YX"), dtype="u1", record={"noise": noise})
    stored = read(tmp_path / "a.tif").data
    assert stored[~DISC].mean() == pytest.approx(100.3, abs=0.01)
    assert (stored[DISC] == 200).all()


def test_integers_beside_a_dithered_region_stay_exact(tmp_path):
    values = np.where(DISC, 0.3, X % 3)
    stored = write_and_read(tmp_path / "a.tif", values, "u1")
    assert np.array_equal(stored[~DISC], values[~DISC])
    assert stored[DISC].mean() == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize(
    "values",
    [20.3 + 100 * DISC, 1000 + 3.7 * X, np.random.default_rng(0).uniform(0, 8, X.shape)],
    ids=["flat background", "ramp", "unbiased weak signal"],
)
def test_ordinary_image_is_rounded_to_nearest(tmp_path, values):
    assert np.array_equal(write_and_read(tmp_path / "a.tif", values, "u2"), np.rint(values))


@pytest.mark.parametrize("alignment", [200, 512])
def test_dither_is_independent_of_the_slabs(tmp_path, monkeypatch, alignment):
    values = 50 + np.random.default_rng(0).uniform(0, 0.4, (2, 530, 600))
    values[0, :100, :100] += 100  # only this tile has a high contrast
    expected = write_and_read(tmp_path / "a.tif", values, "u1", "TYX")
    assert expected[1].mean() == pytest.approx(50.2, abs=0.01)
    monkeypatch.setattr(writing, "_SLAB_VOXEL_COUNT", alignment**2)
    monkeypatch.setattr(writing, "SLAB_ALIGNMENT", alignment)
    assert np.array_equal(write_and_read(tmp_path / "a.tif", values, "u1", "TYX"), expected)


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        pytest.param(np.where(X + Y, 100.0, 300), "u1", id="one peak"),
        pytest.param(np.where(DISC, -0.4, 0.2), "u1", id="negative weak signal"),
        pytest.param(np.uint16(3 * X), "u1", id="integers"),
        pytest.param(1e3 * X, "f2", id="float16"),
    ],
)
def test_clamping_that_loses_signal_warns(tmp_path, values, dtype):
    with pytest.warns(InputWarning, match=f"clamped to the range of {np.dtype(dtype)}"):
        write_and_read(tmp_path / "a.zarr", values, dtype)


@pytest.mark.filterwarnings("error")
def test_slight_overshoot_is_clamped_without_a_warning(tmp_path):
    assert np.array_equal(write_and_read(tmp_path / "a.tif", np.where(DISC, 256.5, -0.2), "u1"), 255 * DISC)
