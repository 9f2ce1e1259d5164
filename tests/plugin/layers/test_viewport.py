import numpy as np
import pytest
from napari.components import ViewerModel

from napari_restore import InputError
from napari_restore.plugin.layers import viewport
from napari_restore.plugin.layers.snapshot import LayerSnapshot


@pytest.fixture
def model():
    model = ViewerModel()
    model.add_image(np.zeros((10, 100, 200)), scale=(3, 2, 2), translate=(0, 50, 0), units=("um",) * 3)
    model.canvas.size = (40, 80)
    model.dims.set_point(0, 12)
    return model


def test_visible_region_follows_the_camera(model):
    layer = LayerSnapshot.from_layer(model.layers[0])
    model.scene.camera.center, model.scene.camera.zoom = (0, 150, 100), 2
    assert viewport.compute_visible_region(model, layer) == np.s_[4:5, 45:56, 40:61]
    model.scene.camera.center = (0, -500, 100)
    assert viewport.compute_visible_region(model, layer)[1] == slice(0, 0)


def test_current_slice_follows_the_axis_order(model):
    model.dims.order = (1, 0, 2)
    model.dims.set_point(1, 70)
    assert (
        viewport.compute_current_slice(model, LayerSnapshot.from_layer(model.layers[0]))
        == np.s_[0:10, 10:11, 0:200]
    )


def test_drawn_region_converts_units_and_spans_all_slices(model):
    shapes = model.add_shapes(ndim=2, scale=(1000, 1000), units=("nm", "nm"))
    layer = LayerSnapshot.from_layer(model.layers[0])
    with pytest.raises(InputError, match="Draw a rectangle"):
        viewport.compute_drawn_region(model, layer, shapes)
    shapes.add_rectangles([[[60, -20], [90, 40]]])
    assert viewport.compute_drawn_region(model, layer, shapes) == np.s_[0:10, 5:21, 0:21]
