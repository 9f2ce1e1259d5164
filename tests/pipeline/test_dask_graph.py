"""Inputs that are not in memory, and blockwise results."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from scenes import SIGMA, add_noise, generate_scene

from napari_restore import estimate_noise, restore_image, restore_repeats
from napari_restore.pipeline import sampling, tiling

FRAMES = add_noise(generate_scene((2, 50, 60)), 2)
LARGE = add_noise(generate_scene((330, 420)), 2)
SEAM_TOLERANCE = 0.05 * SIGMA / np.sqrt(2)  # 5% of the noise of an average of two
INTENSITY_OUTPUTS = ("image", "average", "residual", "uncertainty")
DIMENSIONLESS_OUTPUTS = ("penalty", "first_penalty", "disagreement")
PRIORS = ["patches", "lines", "smooth"]


@pytest.fixture
def use_small_blocks(monkeypatch):
    """Return a function that makes subsequent results use several blocks."""

    def reduce_block_size():
        monkeypatch.setattr(tiling, "_MAX_PLANE_TILE_VOXELS", 260**2)
        monkeypatch.setattr(tiling, "_MAX_VOLUME_TILE_VOXELS", 1)

    return reduce_block_size


def create_memory_map(directory):
    np.save(directory / "frames.npy", FRAMES)
    return np.load(directory / "frames.npy", mmap_mode="r")


def create_multiscale_data(_):
    from napari.layers import Image

    return Image([da.from_array(FRAMES), FRAMES[..., ::2, ::2]], multiscale=True).data


@pytest.mark.parametrize(
    "create_input",
    [
        lambda _: da.from_array(FRAMES, chunks=(1, 2, 17, 33)),
        lambda _: list(da.from_array(FRAMES, chunks=40)),
        lambda _: [da.from_array(FRAMES[0]), FRAMES[1]],
        lambda directory: zarr.create_array(directory / "frames.zarr", data=FRAMES, chunks=(2, 1, 32, 32)),
        lambda _: xr.DataArray(da.from_array(FRAMES)),
        create_memory_map,
        create_multiscale_data,
    ],
    ids=["dask", "list", "mixed list", "zarr", "xarray", "memory map", "multiscale"],
)
def test_lazy_input_gives_the_same_result_lazily(create_input, tmp_path):
    data, expected = create_input(tmp_path), restore_repeats(FRAMES, axes="RTYX")
    result = restore_repeats(data, axes="RTYX")
    assert isinstance(result.image, da.Array)
    assert_array_equal(result.image, expected.image)
    assert result.gain_db == expected.gain_db
    assert type(restore_repeats(data, axes="RTYX", lazy=False).image) is np.ndarray


def test_input_chunk_is_computed_once_for_all_its_planes():
    calls = []
    planes = da.from_array(add_noise(generate_scene((40, 40)), 60), chunks=(20, -1, -1))
    counted = planes.map_blocks(lambda chunk: calls.append(1) or chunk, meta=planes._meta)
    restore_image(counted, axes="TYX", threads=1).image.compute(scheduler="sync")
    assert len(calls) == 3


def test_list_of_levels_uses_the_finest():
    levels = [FRAMES[0], FRAMES[0, :, ::2, ::2], FRAMES[0, :, ::4, ::4]]
    assert_array_equal(restore_image(levels).image, restore_image(FRAMES[0]).image)


def test_xarray_dimensions_define_the_axes():
    named = xr.DataArray(FRAMES, dims=("repeat", "channel", "y", "x")).transpose(
        "x", "repeat", "y", "channel"
    )
    result = restore_repeats(named)
    assert result.axes == "XYC"
    assert estimate_noise(named) == result.noise
    assert_array_equal(result.image, restore_repeats(FRAMES, axes="RCYX").image.T)


def test_file_backed_xarray_is_not_loaded(tmp_path):
    xr.Dataset({"cells": (("time", "y", "x"), FRAMES[0])}).to_zarr(tmp_path / "a.zarr", consolidated=False)
    result = restore_image(xr.open_zarr(tmp_path / "a.zarr", chunks=None, consolidated=False)["cells"])
    assert result.lazy
    assert_array_equal(result.image, restore_image(FRAMES[0], axes="TYX").image)


def test_fitting_reads_a_bounded_sample_and_crop_reads_one_plane():
    class CountingArray:
        shape, dtype, pixels = (100_000, 256, 256), np.dtype("f4"), 0

        def __getitem__(self, key):
            self.pixels += LARGE[0][key[1:]].size
            return LARGE[0][key[1:]]

    data = CountingArray()
    result = restore_image(data, axes="TYX")
    assert data.pixels < 4 * sampling.SAMPLE_VOXELS
    data.pixels = 0
    result.crop(np.s_[77:78, :, :])
    assert 256**2 <= data.pixels <= 3 * 256**2
    assert not result._executor.loader.surveys.values  # nothing is cached per plane


@pytest.mark.parametrize("prior", PRIORS)
def test_tiled_outputs_match_untiled_outputs(prior, use_small_blocks):
    names = [*INTENSITY_OUTPUTS, *DIMENSIONLESS_OUTPUTS, "levels"]
    untiled = restore_repeats(LARGE, prior=prior, keep=names)
    use_small_blocks()
    tiled = restore_repeats(LARGE, prior=prior, keep=names)
    assert tiled.with_strength(1).image.npartitions > 1
    for name in INTENSITY_OUTPUTS:
        assert_allclose(getattr(tiled, name), getattr(untiled, name), atol=SEAM_TOLERANCE, err_msg=name)
    for name in DIMENSIONLESS_OUTPUTS:
        assert_allclose(getattr(tiled, name), getattr(untiled, name), atol=0.01, err_msg=name)
    for actual, expected in zip(tiled.levels, untiled.levels, strict=True):
        assert_allclose(actual.restored, expected.restored, atol=SEAM_TOLERANCE)


@pytest.mark.parametrize("prior", PRIORS)
def test_tiled_volume_matches_untiled_volume(prior, use_small_blocks):
    volume = add_noise(generate_scene((90, 32, 36)))
    untiled = restore_image(volume, axes="ZYX", prior=prior).image
    use_small_blocks()
    tiled = restore_image(volume, axes="ZYX", prior=prior, lazy=True).image
    assert tiled.numblocks[0] > 1
    assert_allclose(tiled, untiled, atol=0.05 * SIGMA)


@pytest.mark.parametrize("prior", PRIORS)
def test_crop_at_high_strength_matches_the_full_result(prior):
    frames = add_noise(0.2 * generate_scene((330, 420)), 2)
    strong = restore_repeats(frames, prior=prior, lazy=True).with_strength(10)
    key = np.s_[151:180, 203:230]
    assert_allclose(strong.crop(key), strong.image[key], atol=SEAM_TOLERANCE)


def test_image_is_independent_of_chunks_and_requested_outputs(use_small_blocks, tmp_path):
    use_small_blocks()
    expected = restore_repeats(LARGE, keep=["levels", "penalty"])
    result = restore_repeats(da.from_array(LARGE, chunks=(1, 97, 150)))
    assert min(result.image.numblocks) > 1
    result.image.to_zarr(tmp_path / "result.zarr")
    assert_array_equal(zarr.open(tmp_path / "result.zarr"), expected.image)
    assert_array_equal(result.levels[2].restored, expected.levels[2].restored)


def test_graph_runs_on_a_distributed_cluster(use_small_blocks, tmp_path):
    use_small_blocks()
    expected = restore_repeats(LARGE).image
    stored = zarr.create_array(tmp_path / "frames.zarr", data=LARGE, chunks=(1, 128, 128))
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster) as client,
    ):
        for data in (da.from_zarr(stored), da.from_zarr(stored).persist()):
            assert_array_equal(client.compute(restore_repeats(data).image).result(timeout=120), expected)
