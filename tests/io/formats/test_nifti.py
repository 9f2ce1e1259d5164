import nibabel
import numpy as np

from napari_restore.io import read

STACK = np.random.default_rng(0).integers(0, 60000, (5, 20, 24), np.uint16)


def test_nifti_scaling_and_time_axis_are_applied(tmp_path):
    nifti = nibabel.Nifti1Image(np.stack([STACK, STACK]).T, np.diag([1, 2, 3, 1.0]))
    nifti.header.set_slope_inter(0.5, -10)
    nifti.header.set_xyzt_units("mm", "sec")
    nifti.to_filename(tmp_path / "a.nii.gz")
    image = read(tmp_path / "a.nii.gz")
    assert (image.axes, image.spacing, image.units) == ("TZYX", (1, 3, 2, 1), ("s", "mm", "mm", "mm"))
    assert np.array_equal(image.data[1], 0.5 * STACK - 10)
