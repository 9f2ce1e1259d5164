import json

import numpy as np
import pytest
import tifffile
from napari.layers import Image
from numpy.testing import assert_allclose, assert_array_equal

from napari_restore import io, restore_image_layer, restore_repeats_layers
from napari_restore.plugin import reading
from napari_restore.plugin.layers.snapshot import PATH_KEY, LayerSnapshot
from napari_restore.plugin.layers.storage import save_layer


def create_file_layer(data, path, **options):
    """Return a layer with only pixels and a path, like those of napari's built-in reader."""
    return Image(data, metadata={PATH_KEY: str(path)}, **options)


def save_and_read(layer_data, path):
    data, options, _ = layer_data
    metadata = options["metadata"]["napari_restore"]
    save_layer(path, data, metadata)
    return io.read(path)


@pytest.fixture
def hyperstack(frames, tmp_path):
    data, path = np.stack([frames, 2 * frames], axis=1), tmp_path / "stack.tif"
    tifffile.imwrite(path, data, imagej=True, resolution=(5, 5), metadata={"axes": "TCYX", "unit": "um"})
    return data, path


def test_axes_and_spacing_propagate_from_the_source_file_to_the_saved_file(hyperstack, tmp_path):
    layers = restore_repeats_layers(create_file_layer(*hyperstack), prior="smooth")
    assert layers.result.settings["axes"] == "RCYX"
    assert_allclose(layers.result.settings["spacing"], (0.2, 0.2))
    assert_array_equal(layers[0][1]["scale"], 1)  # the source's scale, so that both overlap
    file = save_and_read(layers[0], tmp_path / "out.ome.tif")
    assert (file.axes, file.units[1:], file.record["settings"]["prior"]) == ("CYX", ("µm", "µm"), "smooth")
    assert_allclose(file.spacing[1:], 0.2)
    assert_array_equal(file.data, layers[0][0])


def test_file_metadata_applies_only_to_a_matching_layer(hyperstack):
    data, path = hyperstack
    assert (
        LayerSnapshot.from_layer(create_file_layer(data[:, 0], path)).get_declared_axes() == "TYX"
    )  # split into channels
    assert LayerSnapshot.from_layer(create_file_layer(data[:2], path)).get_declared_axes() == "__YX"
    assert (
        LayerSnapshot.from_layer(create_file_layer(data, path, axis_labels="zcyx")).get_declared_axes()
        == "ZCYX"
    )
    assert LayerSnapshot.from_layer(create_file_layer(data, path, scale=(1, 1, 3, 3))).get_spacing(
        "TCYX"
    ) == (3, 3)
    path.unlink()
    assert LayerSnapshot.from_layer(create_file_layer(data, path)).get_declared_axes() == "__YX"


def test_layer_record_has_the_stored_keys_and_the_geometry_of_its_file(hyperstack, tmp_path):
    layers = restore_repeats_layers(
        create_file_layer(*hyperstack), prior="lines", region=np.s_[:, 8:40, :], outputs=["levels"]
    )
    for index, layer_data in enumerate(layers):
        record = json.loads(json.dumps(layer_data[1]["metadata"]["napari_restore"]))
        assert record.keys() == {
            "format_version", "version", "content", "settings", "report", "gain_db", "noise", "region",
            "geometry",
        }  # fmt: skip
        assert record["geometry"]["shape"] == list(layer_data[0].shape)
        assert (
            record["geometry"] == save_and_read(layer_data, tmp_path / f"{index}.ome.tif").record["geometry"]
        )


def test_singleton_repeat_axis_is_not_saved(frames, tmp_path):
    layers = restore_repeats_layers(Image(np.stack([frames, frames])), axes="CRYX", prior="smooth")
    assert save_and_read(layers[0], tmp_path / "out.tif").shape == (2, 48, 64)


def test_saved_region_keeps_its_scanner_coordinates(frames, tmp_path):
    affine = np.array([[0, -0.5, 0, 10], [0.5, 0, 0, -20], [0, 0, 2, 30], [0, 0, 0, 1]])
    path = tmp_path / "scan.nii.gz"
    io.write(path, io.ImageFile(frames, "ZYX", (2, 0.5, 0.5), ("mm",) * 3, affine))
    [(data, options, _)] = reading.get_reader(str(path))(str(path))
    source = Image(data, **options)
    assert (source.name, source.axis_labels, tuple(source.scale)) == ("scan", ("Z", "Y", "X"), (2, 0.5, 0.5))
    layers = restore_image_layer(source, region=np.s_[1:, 10:30, 5:40], prior="smooth")
    assert_allclose(
        save_and_read(layers[0], tmp_path / "out.nii").affine @ (0, 0, 0, 1), affine @ (5, 10, 1, 1)
    )


def test_store_opens_as_a_multiscale_layer(tmp_path):
    plane = np.random.default_rng(0).random((16, 4200), np.float32)
    io.write(tmp_path / "a.ome.zarr", io.ImageFile(plane, "YX"))
    [(data, options, _)] = reading.read_layer(str(tmp_path / "a.ome.zarr"))
    layer = Image(data, **options)
    assert layer.level_shapes[:, 1].tolist() == [4200, 2100, 1050]
    assert_array_equal(layer.data[0], plane)


def test_reordered_slices_are_not_labeled_z(frames, tmp_path):
    io.write(directory := tmp_path / "a.ome.zarr", io.ImageFile(frames, "ZYX"))
    assert LayerSnapshot.from_layer(create_file_layer(frames, directory)).get_declared_axes() == "ZYX"
    assert (
        LayerSnapshot.from_layer(
            create_file_layer(io.read(directory, load=False).data, directory)
        ).get_declared_axes()
        == "ZYX"
    )
    assert LayerSnapshot.from_layer(create_file_layer(frames[::-1], directory)).get_declared_axes() == "_YX"
