import nibabel
import numpy as np
import pytest
import tifffile
from dicom_files import save_series
from PIL import Image

from napari_restore import InputError
from napari_restore.core.modes import Mode
from napari_restore.files.inputs import open_input
from napari_restore.io.discovery import find_images
from napari_restore.samples import fluorescence

FRAMES = fluorescence(size=48).data


def write_ome_tiff(path, data, axes, **metadata):
    tifffile.imwrite(path, data, ome=True, photometric="minisblack", metadata={"axes": axes, **metadata})
    return path


@pytest.mark.parametrize(
    ("file_axes", "user_axes", "expected"),
    [
        ("ZYX", None, "RYX"),
        ("TYX", None, "RYX"),
        ("CYX", None, "RYX"),
        ("TCYX", None, "RCYX"),
        ("TZYX", "r, z, y, x", "RZYX"),
        ("TZYX", "TRYX", "TRYX"),
    ],
)
def test_repeat_axis_is_inferred_or_taken_from_axes(tmp_path, file_axes, user_axes, expected):
    path = write_ome_tiff(tmp_path / "a.tif", np.zeros((2, 5, 6, 7)[-len(file_axes) :], np.uint8), file_axes)
    assert open_input([path], Mode.REPEATS, user_axes)[1] == expected


def test_ambiguous_or_invalid_axes_raise(tmp_path):
    path = write_ome_tiff(tmp_path / "a.tif", np.zeros((2, 5, 6, 7), np.uint8), "TZYX")
    np.save(tmp_path / "a.npy", np.zeros((6, 7, 3)))
    Image.new("RGB", (7, 6)).save(tmp_path / "a.png")
    for source, axes, mode, expected_message in (
        (path, None, Mode.REPEATS, 'axes="RZYX"'),
        (path, "RYX", Mode.REPEATS, "has 4: TZYX"),
        (path, "RZYX", Mode.IMAGE, "use restore_repeats"),
        (tmp_path / "a.npy", None, Mode.IMAGE, "could be either color"),
        (tmp_path / "a.png", None, Mode.REPEATS, "only one frame"),
    ):
        with pytest.raises(InputError, match=expected_message):
            open_input([source], mode, axes)


def test_planar_rgba_tiff_of_four_frames_is_repeats(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", FRAMES, photometric="rgb", planarconfig="separate")
    image, axes = open_input([tmp_path / "a.tif"], Mode.REPEATS)
    assert (axes, image.alpha) == ("RYX", False)


def test_nifti_axes_are_accepted_in_either_order(tmp_path):
    nibabel.Nifti1Image(np.zeros((7, 6, 5, 2), np.uint8), np.eye(4)).to_filename(tmp_path / "a.nii")
    assert (
        open_input([tmp_path / "a.nii"], Mode.REPEATS, "XYZR")[1]
        == open_input([tmp_path / "a.nii"], Mode.REPEATS, "RZYX")[1]
        == "RZYX"
    )


def test_calibration_is_dropped_by_relabeling_and_kept_for_an_unlabeled_axis(tmp_path):
    path = write_ome_tiff(tmp_path / "a.tif", FRAMES, "ZYX", PhysicalSizeZ=2, PhysicalSizeX=0.5)
    assert "T" not in open_input([path], Mode.IMAGE, "TYX")[0].calibration
    image, axes = open_input([path], Mode.IMAGE, "_YX")
    assert (axes, image.axes, image.calibration["Z"]) == ("_YX", "ZYX", (2, "µm"))
    assert open_input([path], Mode.IMAGE, spacing=(3, 2, 1))[0].voxel_size == (3, 2, 1)


def test_unitless_z_spacing_of_one_is_kept(tmp_path):
    image, _ = open_input(
        [write_ome_tiff(tmp_path / "a.tif", FRAMES, "ZYX")], Mode.IMAGE, spacing=(1, 0.1, 0.1)
    )
    assert image.voxel_size == (1, 0.1, 0.1)


def test_files_are_stacked_as_frames_or_concatenated_along_r(tmp_path):
    for index, frame in zip((1, 2, 10, 11), FRAMES, strict=True):
        Image.fromarray(frame).save(tmp_path / f"frame {index}.png")
    (tmp_path / "notes.txt").write_text("unrelated")
    assert np.array_equal(open_input(find_images(tmp_path), Mode.REPEATS)[0].data, FRAMES)
    stack_paths = [
        write_ome_tiff(tmp_path / "a.tif", FRAMES[:2], "TYX"),
        write_ome_tiff(tmp_path / "b.tif", FRAMES[2:], "TYX"),
    ]
    assert np.array_equal(open_input(stack_paths, Mode.REPEATS, "RYX")[0].data, FRAMES)
    assert (
        open_input(stack_paths, Mode.REPEATS)[1] == open_input(stack_paths, Mode.REPEATS, "RTYX")[1] == "RTYX"
    )
    with pytest.raises(InputError, match=r"frame 1\.png has"):
        open_input([stack_paths[0], tmp_path / "frame 1.png"], Mode.REPEATS)


def test_unlabeled_axis_with_alpha_is_restored_as_time(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((5, 6, 7, 4), np.uint8), photometric="rgb")
    image, axes = open_input([tmp_path / "a.tif"], Mode.IMAGE)
    assert (image.axes, image.alpha, axes) == ("_YXC", True, "TYXC")


@pytest.mark.parametrize("keyword", ["PatientID", "StudyInstanceUID", "FrameOfReferenceUID"])
def test_dicom_inputs_of_different_identities_are_not_repeats(tmp_path, keyword):
    paths = [save_series(tmp_path / uid, FRAMES, range(4), **{keyword: uid}) for uid in ("1.5", "1.6")]
    with pytest.raises(InputError, match="belong to different"):
        open_input(paths, Mode.REPEATS)
