from itertools import permutations, product

import nibabel
import numpy as np
import pytest
from dicom_files import save_series

from napari_restore import InputError
from napari_restore.core.modes import Mode
from napari_restore.files.inputs import open_input
from napari_restore.io import ImageFile, write
from napari_restore.io.lazy_array import LazyArray

VOLUME = np.random.default_rng(0).integers(0, 4000, (40, 50, 6), np.uint16)  # X, Y, Z
AFFINE = np.array([[0.8, -1.2, 0, 5], [0.6, 1.6, 0, 6], [0, 0, 3, 7], [0, 0, 0, 1]])  # oblique


def open_repeats(directory, *images):
    paths = [directory / f"{index}.nii" for index in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        image.to_filename(path)
    return open_input(paths, Mode.REPEATS)[0]


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_every_orientation_is_read_lazily_on_the_first_grid(tmp_path, order):
    first = nibabel.Nifti1Image(np.stack([VOLUME, VOLUME + 1], axis=-1), AFFINE)
    others = [first.as_reoriented(np.column_stack([order, signs])) for signs in product((1, -1), repeat=3)]
    stack = open_repeats(tmp_path, first, *others)
    expected = np.stack([first.get_fdata().T] * 9)
    assert isinstance(stack.data, LazyArray)
    assert np.array_equal(stack.data, expected)
    assert np.array_equal(stack.data[:, 1, 1:3, 5:20, 30:], expected[:, 1, 1:3, 5:20, 30:])
    assert np.allclose(stack.affine, AFFINE)


def test_planes_are_reoriented_whatever_their_thickness_and_origin(tmp_path):
    affine = np.array([[0, 1, 0, 9], [-1, 0, 0, 70], [0, 0, 5, 0], [0, 0, 0, 1.0]])
    plane = VOLUME[..., 0]
    stack = open_repeats(
        tmp_path, nibabel.Nifti1Image(plane, np.eye(4)), nibabel.Nifti1Image(plane.T[::-1], affine)
    )
    assert np.array_equal(stack.data, [plane.T, plane.T])


@pytest.mark.parametrize(
    ("matrix", "expected_message"),
    [
        (np.diag([1, 1.1, 1]), r"spacings are \(1, 1, 1\) and \(1, 1.1, 1\)"),
        (nibabel.eulerangles.euler2mat(z=np.radians(5)), "by 5 degrees"),
    ],
)
def test_different_grids_raise_with_the_cause(tmp_path, matrix, expected_message):
    images = [nibabel.Nifti1Image(VOLUME, nibabel.affines.from_matvec(item)) for item in (np.eye(3), matrix)]
    with pytest.raises(InputError, match=expected_message):
        open_repeats(tmp_path, *images)


def test_spacing_without_an_affine_is_compared_in_one_unit(tmp_path):
    paths = [tmp_path / f"{name}.ome.tif" for name in "abc"]
    for path, step, unit in zip(paths, (0.108333, 108.3, 0.2), ("µm", "nm", "µm"), strict=True):
        write(path, ImageFile(VOLUME[..., 0], "YX", (step, step), (unit, unit)))
    assert open_input(paths[:2], Mode.REPEATS)[0].shape == (2, 40, 50)
    with pytest.raises(InputError, match="spacings"):
        open_input(paths, Mode.REPEATS)


@pytest.mark.parametrize("z_positions", [range(6), (0, 1, 2, 3, 4, 9)], ids=["uniform", "non-uniform"])
def test_mirrored_dicom_series_is_reoriented(tmp_path, z_positions):
    first = save_series(tmp_path / "a", VOLUME.T, z_positions)
    second = save_series(
        tmp_path / "b", VOLUME.T[..., ::-1], z_positions, ImageOrientationPatient=[-1, 0, 0, 0, 1, 0]
    )
    assert np.array_equal(open_input([first, second], Mode.REPEATS)[0].data, [VOLUME.T] * 2)


@pytest.mark.parametrize("z_positions", [(0, 5, 6, 7, 8, 9), np.linspace(0, 9, 6)])
def test_different_slice_positions_raise(tmp_path, z_positions):
    first = save_series(tmp_path / "a", VOLUME.T, (0, 1, 2, 3, 4, 9))
    with pytest.raises(InputError, match="slice positions differ"):
        open_input([first, save_series(tmp_path / "b", VOLUME.T, z_positions)], Mode.REPEATS)
