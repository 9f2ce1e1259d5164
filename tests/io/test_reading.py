import gzip
import struct

import nibabel
import numpy as np
import pytest
import tifffile
import zarr
from dicom_files import create_dataset, save_dataset

from napari_restore import InputError
from napari_restore.io import read
from napari_restore.io.lazy_array import LazyArray

STACK = np.random.default_rng(0).integers(0, 60000, (5, 20, 24), np.uint16)


def write_frame_by_frame(path):
    for frame in STACK:
        tifffile.imwrite(path, frame, append=True)


WRITERS = {
    "plain.TIF": lambda path: tifffile.imwrite(path, STACK),
    "bare.tiff": lambda path: tifffile.imwrite(path, STACK, metadata=None),
    "big endian.tif": lambda path: tifffile.imwrite(path, STACK, byteorder=">", bigtiff=True),
    "lzw é.tif": lambda path: tifffile.imwrite(path, STACK, compression="lzw", predictor=True),
    "tiled.tif": lambda path: tifffile.imwrite(path, STACK, compression="zstd", tile=(16, 16), metadata=None),
    "imagej.tif": lambda path: tifffile.imwrite(path, STACK, imagej=True),
    "a.ome.tif": lambda path: tifffile.imwrite(path, STACK, compression="zlib"),
    "appended.tif": write_frame_by_frame,
    "a.npy": lambda path: np.save(path, STACK.astype(">u2")),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(STACK)),
    "a.NII": lambda path: path.write_bytes(nibabel.Nifti1Image(STACK.T, np.eye(4)).to_bytes()),
    "b.NII.GZ": lambda path: path.write_bytes(
        gzip.compress(nibabel.Nifti1Image(STACK.T, np.eye(4)).to_bytes())
    ),
    "IM0001": lambda path: save_dataset(path, create_dataset(STACK)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_eager_and_sliced_reads_match_the_pixels(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert np.array_equal(read(tmp_path / name).data, STACK)
    lazy_array = read(tmp_path / name, load=False).data
    assert isinstance(lazy_array, LazyArray)
    for key in (2, np.s_[1:3, 5:, -4], np.s_[..., ::-3], np.s_[:, 3:3], np.s_[-1, ..., 1:9:2]):
        assert np.array_equal(lazy_array[key], STACK[key])


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "appended.tif"])
def test_truncated_file_raises_unless_all_pixels_are_present(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    content, messages = path.read_bytes(), []
    for length in (0, 3, 9, *range(60, len(content), len(content) // 23)):
        path.write_bytes(content[:length])
        try:
            assert np.array_equal(read(path).data, STACK), length
        except InputError as error:
            messages.append(str(error))
    assert len(messages) > 15
    assert all(name in message and "\n" not in message for message in messages)


def test_implausible_header_shapes_raise(tmp_path):
    tifffile.imwrite(tmp_path / "a.ome.tif", STACK, metadata={"axes": "TYX"})
    xml = tifffile.tiffcomment(tmp_path / "a.ome.tif")
    tifffile.tiffcomment(tmp_path / "a.ome.tif", xml.replace('SizeT="5"', 'SizeT="2000000000"'))
    header = bytearray(nibabel.Nifti1Image(STACK, np.eye(4)).to_bytes())
    header[42:48] = struct.pack("<3h", 30000, 30000, 30000)
    (tmp_path / "a.nii").write_bytes(header)
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header))
    zarr.create_array(tmp_path / "a.zarr", shape=(10**8, 10**8), chunks=(9, 9), dtype="u1")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="header"):
            read(path)


def test_unreadable_input_error_states_the_cause(tmp_path):
    (tmp_path / "a.czi").write_text("x" * 200)
    np.save(tmp_path / "text.npy", np.array([["a"]]))
    for name, expected_message in (
        ("a.czi", "format is unknown"),
        ("b.tif", "no such file"),
        ("text.npy", "not numeric"),
        ("", "no images"),
    ):
        with pytest.raises(InputError, match=expected_message):
            read(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "axes", "shape", "x_spacing", "unit"),
    [
        ("confocal_TCYX.ome.tif", "TCYX", (4, 2, 256, 320), 0.3, "µm"),
        ("confocal_hyperstack_TCYX.tif", "TCYX", (4, 2, 256, 320), 0.3, "µm"),
        ("ct_head_phantom.nii.gz", "ZYX", (58, 248, 175), 0.8125, "mm"),
        ("dicom_mri_phantom_2_repeats", "_YX", (2, 256, 256), 0.9766, "mm"),
        ("fluo_nuclei_zstack.tif", "_YX", (60, 256, 256), 1, None),
        ("real_single_plane.ome.tiff", "YX", (325, 475), 1.0833, "µm"),
        ("tirf_20_repeats.tif", "ZYX", (20, 256, 256), 1, None),
        ("twophoton_20_frames_with_motion.tif", "_YX", (20, 128, 256), 1, None),
        ("ultrasound_cine_multiframe.dcm", "TYXC", (120, 480, 640, 3), 0.5105, "mm"),
        ("ultrasound_single_rgb.dcm", "YXC", (480, 640, 3), 1, None),
    ],
)
def test_real_files_have_expected_axes_shape_and_spacing(shared_data, name, axes, shape, x_spacing, unit):
    image = read(shared_data / "files" / name, load=False)
    assert (image.axes, image.shape, image.unit) == (axes, shape, unit)
    assert image.get_spacing("X", unit) == pytest.approx(x_spacing, abs=1e-4)
    assert image.data[shape[0] // 2].std() > 0
