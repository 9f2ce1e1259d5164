import json
import subprocess
import sys
import threading

import dask.array
import numpy as np
import pytest
import xarray
from napari.components import ViewerModel
from napari.layers import Image, Labels
from numpy.testing import assert_allclose, assert_array_equal

from napari_restore import (
    Cancelled,
    InputError,
    io,
    restore_image,
    restore_image_layer,
    restore_repeats,
    restore_repeats_layers,
)
from napari_restore.core.modes import Mode
from napari_restore.pipeline.outputs import get_optional_outputs
from napari_restore.plugin.layers import storage

ALL_OUTPUTS = list(get_optional_outputs(Mode.REPEATS))
GENERAL_TRANSFORM = {
    "scale": (1, -0.5, 0.25),
    "translate": (0, 7, -3),
    "rotate": 25,
    "shear": (0, 0, 0.3),
    "affine": np.array([[1, 0, 0, 0], [0, 1.1, 0.2, 5], [0, -0.1, 0.9, 2], [0, 0, 0, 1]]),
    "units": ("s", "um", "um"),
    "axis_labels": ("repeat", "y", "x"),
}


def add_to_viewer(layers):
    viewer = ViewerModel()
    return [viewer.add_image(data, **options) for data, options, _ in layers]


def test_layer_functions_import_no_qt():
    code = (
        "import sys, napari_restore.plugin; assert 'numpy' not in sys.modules;"
        "from napari_restore.plugin import restore_image_layer, restore_repeats_layers;"
        "assert not {'qtpy', 'numba', 'napari'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_output_has_the_transform_of_its_source(frames):
    source = Image(frames, colormap="green", contrast_limits=(3, 70), gamma=0.8, **GENERAL_TRANSFORM)
    layers = restore_repeats_layers(source, outputs=ALL_OUTPUTS, prior="lines")
    output_layers = add_to_viewer(layers)
    assert {layer.metadata["napari_restore"]["content"] for layer in output_layers} == {"image", *ALL_OUTPUTS}
    for layer in output_layers:
        level = int(layer.name.split()[2]) if "level" in layer.name else 0
        y_factor, x_factor = layers.result.levels[level].factors
        assert_allclose(
            layer.data_to_world((3, 5)), source.data_to_world((0, 3 * y_factor, 5 * x_factor))[1:]
        )
        assert (layer.units, layer.axis_labels) == (source.units[1:], ("y", "x"))
        assert not np.shares_memory(layer.affine.affine_matrix, source.affine.affine_matrix)
    restored = output_layers[0]
    assert_array_equal(restored.data, restore_repeats(frames, **layers.result.settings).image)
    assert (restored.colormap.name, restored.contrast_limits, restored.gamma) == ("green", [3, 70], 0.8)
    assert [layer for layer in output_layers if layer.visible] == [restored]
    assert json.loads(json.dumps(restored.metadata))["napari_restore"]["settings"]["prior"] == "lines"


def test_multiple_layers_are_combined_as_repeats(frames):
    layers = [Image(frame, translate=(index, 0)) for index, frame in enumerate(frames)]
    [restored] = add_to_viewer(restore_repeats_layers(layers))
    assert_array_equal(restored.data, restore_repeats(frames).image)
    assert_array_equal(restored.translate, (0, 0))


def test_inner_repeat_axis_is_kept_with_length_one(frames):
    data = np.stack([frames, 3 * frames])
    [restored] = add_to_viewer(restore_repeats_layers(Image(data, scale=(2, 1, 1, 1)), axes="CRYX"))
    assert_array_equal(restored.data, restore_repeats(data, axes="CRYX").image[:, None])
    assert_array_equal(restored.scale, (2, 1, 1, 1))


def test_region_equals_the_crop_of_the_full_result(frames):
    source = Image(frames, **GENERAL_TRANSFORM)
    outputs = ["residual", "levels"]
    full_layers = add_to_viewer(restore_repeats_layers(source, outputs=outputs))
    region_layers = add_to_viewer(restore_repeats_layers(source, outputs=outputs, region=np.s_[5:30, 11:50]))
    assert region_layers[0].data.shape == (25, 39)
    for full_layer, region_layer in zip(full_layers, region_layers, strict=True):
        y, x = np.rint(full_layer.world_to_data(region_layer.data_to_world((0, 0)))).astype(int)
        assert_allclose(full_layer.data_to_world((y, x)), region_layer.data_to_world((0, 0)))
        height, width = region_layer.data.shape
        assert_allclose(region_layer.data, full_layer.data[y : y + height, x : x + width], atol=0.1)


def test_rgba_keeps_its_alpha_and_maps_omit_it(frames):
    rgba = np.moveaxis([*frames, np.full_like(frames[0], 200)], 0, -1).astype(np.uint8)
    restored, residual = add_to_viewer(
        restore_image_layer(Image(rgba, rgb=True, scale=(2, 3)), outputs=["residual"])
    )
    assert restored.rgb
    assert_array_equal(restored.data[..., 3], 200)
    assert restored.data[..., 0].std() < rgba[..., 0].std()
    assert (residual.rgb, residual.data.shape[-1]) == (True, 3)


def test_rgba_stack_needs_no_axis_labels(frames):
    stack = np.stack([frames, frames + 1, frames + 2, np.full_like(frames, 9)], axis=-1)
    [(data, _, _)] = restore_image_layer(Image(stack, rgb=True), prior="smooth")
    assert_array_equal(data[..., 3], 9)


def test_last_axis_of_length_three_is_not_color_without_rgb():
    data = np.random.default_rng(0).random((40, 40, 3))
    [restored] = add_to_viewer(restore_image_layer(Image(data, rgb=False)))
    assert (restored.rgb, restored.ndim) == (False, 3)


def test_multiscale_dask_input_gives_the_finest_level_in_memory(frames):
    lazy = dask.array.from_array(frames[0], chunks=20)
    [(data, _, _)] = restore_image_layer(Image([lazy, lazy[::2, ::2]], multiscale=True))
    assert type(data) is np.ndarray
    assert_array_equal(data, restore_image(frames[0]).image)


@pytest.mark.parametrize(
    ("options", "axes", "spacing"),
    [
        ({}, "_YX", (1, 1)),
        ({"axis_labels": ("time", "a", "b")}, "TYX", (1, 1)),
        (
            {"axis_labels": "zyx", "scale": (2, 100, 100), "units": ("um", "nm", "nm")},
            "ZYX",
            (2000, 100, 100),
        ),
        ({"axis_labels": "zyx", "affine": np.diag([5, 1, 1, 1])}, "ZYX", (5, 1, 1)),
    ],
)
def test_axes_and_spacing_come_from_the_layer(frames, options, axes, spacing):
    settings = restore_image_layer(Image(frames, **options), prior="smooth").result.settings
    assert settings["axes"] == axes
    assert_allclose(settings["spacing"], spacing)


def test_axes_come_from_xarray_dims(frames):
    layer = Image(xarray.DataArray(frames, dims=("time", "y", "x")))
    assert restore_image_layer(layer, prior="smooth").result.axes == "TYX"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: restore_repeats_layers(Image(data[0])), "one frame"),
        (lambda data: restore_repeats_layers([]), "no layers"),
        (lambda data: restore_repeats_layers([Image(data[0]), Image(data[1, 1:])]), "different shapes"),
        (lambda data: restore_repeats_layers(data), "For an array, use restore_repeats"),
        (lambda data: restore_image_layer(Labels(data[0])), "Only image layers"),
        (lambda data: restore_image_layer(Image(data), axes="YX"), "names 2 axes"),
        (
            lambda data: restore_image_layer(Image(data), outputs=["penalty"]),
            "no output 'penalty'.*use restore_repeats",
        ),
        (
            lambda data: restore_image_layer(Image(data), outputs=["lines"], prior="smooth"),
            'use prior="lines"',
        ),
        (lambda data: restore_image_layer(Image(data), outputs=["nothing"]), "no output"),
        (lambda data: restore_image_layer(Image(data), lazy=True), "store="),
        (lambda data: restore_image_layer(Image(data[0]), region=np.s_[60:, :]), "no pixel"),
        (lambda data: restore_image_layer(Image(data[0]), region=np.s_[::2, :]), "without a step"),
    ],
)
def test_invalid_input_raises_input_error(frames, call, message):
    with pytest.raises(InputError, match=message):
        call(frames)


@pytest.mark.parametrize("axes", ["_YX", "YXC", "ZRYX"])
def test_large_result_is_backed_by_a_store(frames, axes, tmp_path, monkeypatch):
    data = {"_YX": frames, "YXC": np.moveaxis(frames, 0, -1), "ZRYX": np.stack([frames, frames[::-1]])}[axes]
    function = restore_repeats_layers if "R" in axes else restore_image_layer
    source = Image(dask.array.from_array(data), rgb=axes == "YXC", name="../a:b")
    expected = function(source, axes=axes, outputs=["residual"], prior="smooth")
    monkeypatch.setattr(storage, "_MAX_LAZY_RESULT_BYTES", 1000)
    fractions = []
    layers = function(source, axes=axes, outputs=["residual"], prior="smooth", progress=fractions.append)
    assert layers.directory.parent == tmp_path / "napari-restore results"
    for layer, (expected_data, _, _) in zip(add_to_viewer(layers), expected, strict=True):
        assert not isinstance(layer.data, np.ndarray)
        assert_allclose(layer.data, expected_data, atol=1e-3)
    assert io.read(layers.directory / "restored.ome.zarr").record["settings"]["axes"] == axes
    assert np.diff(fractions).min() > -1e-9
    assert fractions[-1] == 1


def test_large_plane_in_a_store_is_multiscale(tmp_path):
    plane = np.random.default_rng(0).random((16, 4200), np.float32)
    [layer] = add_to_viewer(restore_image_layer(Image(plane), store=tmp_path, prior="smooth"))
    assert layer.multiscale
    assert layer.data[0].shape == plane.shape


@pytest.mark.parametrize("multiscale", [False, True])
def test_large_plane_in_memory_is_multiscale_if_its_source_is(multiscale):
    plane = np.random.default_rng(0).random((16, 4200), np.float32)
    source = Image([plane, plane[::4, ::4]] if multiscale else plane, multiscale=multiscale)
    layers = restore_image_layer(source, prior="smooth")
    [layer] = add_to_viewer(layers)
    assert layer.level_shapes[:, 1].tolist() == ([4200, 2100, 1050] if multiscale else [4200])
    assert_array_equal(layer.data[0] if multiscale else layer.data, layers.result.image)


def test_cancelled_run_removes_its_directory(frames, tmp_path):
    cancel = threading.Event()

    def progress(_):
        if list(tmp_path.glob("*/restored.ome.zarr")):
            cancel.set()

    with pytest.raises(Cancelled):
        restore_image_layer(
            Image(frames), outputs=["residual"], store=tmp_path, progress=progress, cancel=cancel
        )
    assert not list(tmp_path.iterdir())


def test_insufficient_disk_space_raises_input_error(frames, tmp_path, monkeypatch):
    usage = storage.shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(storage.shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InputError, match="free"):
        restore_image_layer(Image(frames), store=tmp_path)


def test_penalty_contrast_limits_span_the_map(frames):
    _, (penalty, options, _) = restore_repeats_layers(Image(frames), outputs=["penalty"])
    displayed = np.clip(penalty / options["contrast_limits"][1], 0, 1) ** options["gamma"]
    assert 0.05 < displayed.mean() < 0.6
