import numpy as np
import pytest
import tifffile

from napari_restore import InputError
from napari_restore.io import read
from napari_restore.io.formats import tiff_reader

STACK = np.random.default_rng(0).integers(0, 60000, (5, 20, 24), np.uint16)


@pytest.mark.parametrize("shape", [(5, 20, 24), (2, 5, 20, 24)])
def test_without_axis_labels_has_no_z_axis(tmp_path, shape):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros(shape, np.uint8), resolution=(72, 72))
    image = read(tmp_path / "a.tif")
    assert image.axes == "YX".rjust(len(shape), "_")
    assert not image.calibration


def test_wide_strips_are_decompressed_once(tmp_path, monkeypatch):
    monkeypatch.setattr(tiff_reader, "_MAX_STRIP_WIDTH", 8)
    monkeypatch.setattr(tiff_reader, "_BAND_VOXEL_COUNT", 160)
    tifffile.imwrite(tmp_path / "a.tif", STACK, compression="zlib", rowsperstrip=3)
    lazy_array = read(tmp_path / "a.tif", load=False).data
    assert np.array_equal(lazy_array[0], STACK[0])
    monkeypatch.delattr(tiff_reader._SegmentReader, "_open_zarr")
    assert np.array_equal(lazy_array[1:], STACK[1:])


def test_imagej_calibration_is_applied(tmp_path):
    metadata = {
        "axes": "ZYX",
        "unit": "\\u00B5m",
        "spacing": 300,
        "zunit": "nm",
        "cf": 0,
        "c0": -32768,
        "c1": 1,
    }
    tifffile.imwrite(tmp_path / "a.tif", STACK, imagej=True, resolution=(10, 5), metadata=metadata)
    image = read(tmp_path / "a.tif")
    assert (image.axes, image.spacing, image.units) == ("ZYX", (300, 0.2, 0.1), ("nm", "µm", "µm"))
    assert image.voxel_size == pytest.approx((0.3, 0.2, 0.1))
    assert image.data.dtype == np.int16
    assert np.array_equal(image.data, STACK.astype(int) - 32768)


def test_without_z_spacing_has_isotropic_voxels(tmp_path):
    metadata = {"axes": "ZYX", "PhysicalSizeX": 65, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.065}
    tifffile.imwrite(tmp_path / "a.ome.tif", STACK, metadata=metadata)
    assert read(tmp_path / "a.ome.tif").voxel_size == pytest.approx((65, 65, 65))


def test_with_several_series_needs_an_index(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        for index in (1, 2):
            tiff.write(STACK[index], metadata={"PhysicalSizeX": index})
    with pytest.raises(InputError, match="use series=0"):
        read(tmp_path / "a.ome.tif")
    image = read(tmp_path / "a.ome.tif", series=1)
    assert np.array_equal(image.data, STACK[2])
    assert image.spacing[1] == 2


def test_pyramid_is_read_at_its_finest_level(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        tiff.write(STACK, subifds=1, compression="zlib")
        tiff.write(STACK[:, ::2, ::2], subfiletype=1, compression="zlib")
    assert np.array_equal(read(tmp_path / "a.ome.tif", load=False).data[1], STACK[1])


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_shape_beyond_file_size_raises(tmp_path, compression):
    tifffile.imwrite(tmp_path / "a.tif", STACK[0], compression=compression, metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+b") as tiff:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            tiff.pages[0].tags[tag].overwrite(1_000_000, dtype="I")
    with pytest.raises(InputError, match="header"):
        read(tmp_path / "a.tif")
