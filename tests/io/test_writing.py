import errno
import threading
from dataclasses import replace
from types import SimpleNamespace

import dask.array
import nibabel
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from napari_restore import Cancelled, InputError, restore_image
from napari_restore.core.errors import InputWarning
from napari_restore.io import ImageFile, read, write, write_result, writing
from napari_restore.io.formats import ome_zarr
from napari_restore.io.lazy_array import LazyArray

FILE_NAMES = ["a.tif", "a.ome.tif", "a.ome.zarr", "a.nii", "a.NII.GZ"]
CALIBRATION = {"T": (2.5, "s"), "Z": (0.7, "µm"), "Y": (0.2, "µm"), "X": (0.1, "µm")}
AXIS_LENGTHS = {"T": 2, "_": 6, "C": 3, "Z": 4, "Y": 9, "X": 7}
AFFINE = np.array([[0, -0.2, 0, 5], [0.1, 0, 0, 6], [0, 0, 0.7, -7], [0, 0, 0, 1]])


def create_image(axes, **fields):
    data = np.random.default_rng(0).normal(0, 100, [AXIS_LENGTHS[label] for label in axes]).astype(np.float32)
    return ImageFile.from_calibration(data, axes, CALIBRATION, **fields)


def transpose_to(image, axes):
    return np.asarray(image.data).transpose([image.axes.index(label) for label in axes])


@pytest.mark.parametrize("name", FILE_NAMES)
@pytest.mark.parametrize("axes", ["YX", "ZYX", "_YX", "TYX", "CZYX", "_ZYX", "TZCYX", "YXC", "TYXC", "XZY"])
def test_round_trip_preserves_pixels_calibration_and_record(tmp_path, name, axes):
    image = create_image(axes, affine=AFFINE, rgb=axes.endswith("C"))
    text = 'a <b> & "c" µ\nsecond=line'
    write(tmp_path / name, image, record={"report": text})
    actual = read(tmp_path / name)
    assert np.array_equal(transpose_to(actual, axes), image.data)
    assert actual.calibration == {
        label: (pytest.approx(spacing), unit) for label, (spacing, unit) in image.calibration.items()
    }
    assert np.allclose(actual.affine, AFFINE)
    assert (actual.rgb, actual.record["report"], actual.record["format_version"]) == (image.rgb, text, 1)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", FILE_NAMES)
def test_uncalibrated_image_stays_uncalibrated(tmp_path, name):
    data = create_image("ZYX").data
    write(tmp_path / name, ImageFile(data, "ZYX"))
    actual = read(tmp_path / name)
    assert (actual.calibration, actual.affine) == ({}, None)


def test_calibration_is_stored_in_native_metadata(tmp_path):
    image = create_image("TZYX", affine=AFFINE, space=4)
    for name in FILE_NAMES:
        write(tmp_path / name, image)
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        metadata = tiff.imagej_metadata
        assert (metadata["slices"], metadata["frames"], metadata["spacing"], metadata["unit"]) == (
            4,
            2,
            0.7,
            "micron",
        )
        assert tiff.pages[0].resolution == (10, 5)
    assert 'PhysicalSizeZ="0.7" PhysicalSizeZUnit="µm"' in tifffile.tiffcomment(tmp_path / "a.ome.tif")
    pyramid = zarr.open(tmp_path / "a.ome.zarr").attrs["ome"]["multiscales"][0]
    assert [axis["unit"] for axis in pyramid["axes"]] == ["second", *["micrometer"] * 3]
    assert pyramid["datasets"][0]["coordinateTransformations"] == [
        {"type": "scale", "scale": [2.5, 0.7, 0.2, 0.1]}
    ]
    nifti = nibabel.load(tmp_path / "a.nii", mmap=False)
    assert np.array_equal(nifti.get_fdata(), image.data.T)
    assert np.allclose([nifti.get_sform(), nifti.get_qform()], AFFINE, atol=1e-6)
    assert (nifti.header["sform_code"], nifti.header.get_xyzt_units()) == (4, ("micron", "sec"))


def test_native_calibration_overrides_a_stale_record(tmp_path):
    write(tmp_path / "a.ome.tif", create_image("ZYX", affine=AFFINE))
    xml = tifffile.tiffcomment(tmp_path / "a.ome.tif").replace('PhysicalSizeZ="0.7"', 'PhysicalSizeZ="3"')
    tifffile.tiffcomment(tmp_path / "a.ome.tif", xml.encode())
    actual = read(tmp_path / "a.ome.tif")
    assert (actual.spacing[0], actual.affine) == (3, None)


def test_record_of_format_version_1_is_applied(tmp_path):
    text = (
        '{"napari-restore": {"format_version": 1, "geometry": {"shape": [6, 9, 7], "axes": "_YX", '
        '"spacing": [1, 1, 1], "units": [null, null, null], "affine": null, "space": 1, '
        '"slice_positions": null, "rgb": false, "alpha": false}}}'
    )
    tifffile.imwrite(
        tmp_path / "a.tif", create_image("_YX").data, imagej=True, metadata={"axes": "TYX", "Info": text}
    )
    assert read(tmp_path / "a.tif").axes == "_YX"


@pytest.mark.parametrize("name", FILE_NAMES)
@pytest.mark.parametrize("axes", ["CZYX", "TYXC", "XZY"])
def test_slabs_respect_the_voxel_budget_and_cover_the_image(tmp_path, monkeypatch, name, axes):
    monkeypatch.setattr(writing, "_SLAB_VOXEL_COUNT", 80)
    monkeypatch.setattr(writing, "SLAB_ALIGNMENT", 5)
    monkeypatch.setattr(writing, "_SLAB_DEPTH", 3)
    image, sizes, fractions = create_image(axes, rgb=axes.endswith("C")), [], []

    def read_region(region):
        sizes.append(image.data[region].size)
        return image.data[region]

    write(
        tmp_path / name,
        replace(image, data=LazyArray(image.shape, image.data.dtype, read_region)),
        progress=fractions.append,
    )
    assert np.array_equal(transpose_to(read(tmp_path / name), axes), image.data)
    assert max(sizes) <= 80
    assert sum(sizes) == image.data.size
    assert len(fractions) > 3
    assert fractions == sorted(fractions)


def test_ome_zarr_has_pyramid_levels_for_large_planes(tmp_path, monkeypatch):
    monkeypatch.setattr(ome_zarr, "_MAX_COARSEST_LENGTH", 3)
    monkeypatch.setattr(writing, "_SLAB_VOXEL_COUNT", 9)
    monkeypatch.setattr(writing, "SLAB_ALIGNMENT", 3)
    monkeypatch.setattr(ome_zarr, "SLAB_ALIGNMENT", 2)
    image = create_image("YX")
    write(tmp_path / "a.zarr", replace(image, data=dask.array.from_array(image.data, 4)))
    for level, factor in enumerate((1, 2, 4)):
        assert np.array_equal(zarr.open(tmp_path / "a.zarr")[str(level)][:], image.data[::factor, ::factor])


def test_lazy_result_is_streamed_with_its_record(tmp_path):
    image = create_image("TYX")
    result = restore_image(image.data, axes="TYX", lazy=True, prior="smooth")
    write_result(tmp_path / "a.zarr", result, image)
    actual = read(tmp_path / "a.zarr")
    assert np.array_equal(actual.data, result.image.compute())
    assert actual.record["report"] == str(result)


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        ("u1", [0, 1, 2, 255, 255, 0]),
        ("i2", [-4, 1, 2, 300, 32767, 0]),
        ("i4", [-4, 1, 2, 300, 2**31 - 1, 0]),
    ],
)
def test_integer_output_is_rounded_and_clipped(tmp_path, dtype, expected):
    image = ImageFile(np.float32([[-3.6, 1.4, 1.6, 300, 1e12, np.nan]] * 2), "YX")
    with pytest.warns(InputWarning, match="clamped"), pytest.warns(InputWarning, match="2 NaN"):
        write(tmp_path / "a.tif", image, dtype=dtype)
    stored = tifffile.imread(tmp_path / "a.tif")
    assert (stored.dtype, stored[0].tolist()) == (dtype, expected)


@pytest.mark.parametrize(("axes", "dtype"), [("YX", "u1"), ("YX", "u2"), ("YXC", "u1")])
def test_png_preserves_pixels_and_calibration(tmp_path, axes, dtype):
    image = create_image(axes, rgb="C" in axes)
    image = replace(image, data=image.data % 255)
    write(tmp_path / "a.png", image, dtype=dtype)
    with Image.open(tmp_path / "a.png") as png:
        assert np.array_equal(png, image.data.round())
    assert read(tmp_path / "a.png").calibration == image.calibration


@pytest.mark.parametrize(
    ("name", "axes", "options", "expected_message"),
    [
        ("a.png", "ZYX", {"dtype": "u1"}, "one grayscale or color plane"),
        ("a.png", "YX", {}, "float32"),
        ("a.jpg", "YX", {}, "no extension of an output format"),
        ("a.tif", "YX", {"format": "nifti"}, "does not match"),
        ("a.tif", "YX", {"format": "imagej", "dtype": "i4"}, "OME-TIFF"),
        ("a.zarr", "_TCZYX", {}, "at most five"),
    ],
)
def test_unsupported_output_raises_and_writes_nothing(tmp_path, name, axes, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        write(tmp_path / name, create_image(axes), **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", FILE_NAMES)
def test_failed_write_keeps_the_existing_file_and_removes_temporary_files(tmp_path, name):
    image, cancel = create_image("ZYX"), threading.Event()
    write(tmp_path / name, image)
    with pytest.raises(InputError, match="already exists"):
        write(tmp_path / name, image)
    for error, expected_error in (
        (OSError(errno.ENOSPC, "No space left"), InputError),
        (KeyboardInterrupt, KeyboardInterrupt),
    ):

        def raise_error(region, error=error):
            raise error

        with pytest.raises(expected_error):
            write(
                tmp_path / name,
                replace(image, data=LazyArray(image.shape, image.data.dtype, raise_error)),
                overwrite=True,
            )
    doubled = replace(image, data=2 * image.data)
    with pytest.raises(Cancelled):
        write(tmp_path / name, doubled, overwrite=True, cancel=cancel, progress=lambda _: cancel.set())
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert np.array_equal(read(tmp_path / name).data, image.data)
    write(tmp_path / name, doubled, overwrite=True)
    assert np.array_equal(read(tmp_path / name).data, doubled.data)


def test_overwrite_rejects_a_directory_that_is_not_a_zarr_store(tmp_path):
    (tmp_path / "a.zarr" / "notes").mkdir(parents=True)
    with pytest.raises(InputError, match="not a zarr store"):
        write(tmp_path / "a.zarr", create_image("YX"), overwrite=True)
    assert (tmp_path / "a.zarr" / "notes").exists()


def test_output_larger_than_free_disk_space_raises(tmp_path):
    with pytest.raises(InputError, match="GB free"):
        write(tmp_path / "a.zarr", ImageFile(np.broadcast_to(np.float32(0), (10**8, 10**8)), "YX"))


def test_any_exportable_is_written(tmp_path):
    image, noise = create_image("YX"), SimpleNamespace(to_dict=dict)
    result = SimpleNamespace(image=image.data, lazy=False, version="9", settings={}, gain_db=2, noise=noise)
    result.compute = lambda *_, cancel: result
    write_result(tmp_path / "a.tif", result, image)
    actual = read(tmp_path / "a.tif")
    assert np.array_equal(actual.data, image.data)
    assert (actual.record["version"], actual.record["gain_db"]) == ("9", 2)


@pytest.mark.parametrize(
    ("axes", "dtype", "format_name", "is_imagej"),
    [
        ("ZCYX", "f4", None, True),
        ("CZYX", "f4", None, False),
        ("YX", "i4", None, False),
        ("CZYX", "f4", "imagej", True),
        ("YX", "f4", "ome-tiff", False),
    ],
)
def test_tif_defaults_to_imagej_if_dtype_and_axis_order_allow(tmp_path, axes, dtype, format_name, is_imagej):
    write(tmp_path / "a.tif", create_image(axes), dtype=dtype, format=format_name)
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        assert (tiff.is_imagej, tiff.is_ome) == (is_imagej, not is_imagej)
