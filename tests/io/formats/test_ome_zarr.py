import numpy as np
import zarr

from napari_restore.io import read

STACK = np.random.default_rng(0).integers(0, 60000, (5, 20, 24), np.uint16)


def test_ome_zarr_0_4_is_read_from_a_bioformats2raw_group(tmp_path):
    group = zarr.create_group(tmp_path / "a.zarr", zarr_format=2).create_group("0")
    group.create_array("s0", data=STACK[None])
    transforms = [
        {"type": "scale", "scale": [1, 2, 0.5, 0.5]},
        {"type": "translation", "translation": [0, 7, 8, 9]},
    ]
    axes = [{"name": "stain", "type": "channel"}, *({"name": label, "unit": "micrometer"} for label in "zyx")]
    group.attrs["multiscales"] = [
        {"axes": axes, "datasets": [{"path": "s0", "coordinateTransformations": transforms}]}
    ]
    image = read(tmp_path / "a.zarr")
    assert (image.axes, image.spacing, image.unit) == ("CZYX", (1, 2, 0.5, 0.5), "µm")
    assert np.array_equal(image.affine[:3, 3], (9, 8, 7))
    assert np.array_equal(image.data[0], STACK)
