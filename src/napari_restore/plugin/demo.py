"""The viewer that `napari-restore demo` opens."""

from typing import TYPE_CHECKING, Any

import napari

from .layers.api import build_layers
from .layers.inputs import LayerInput
from .samples import build_layer_data
from .widgets.diagnostics_panel import Diagnostics
from .widgets.run import TOGGLE_KEY

if TYPE_CHECKING:
    from ..pipeline.result import Restoration
    from ..samples import Sample

_WINDOW_SIZE = (1280, 800)  # fits a laptop screen


def show(sample: Sample, result: Restoration) -> None:
    """Show a sample, its restoration and the dock, and block until the window is closed."""
    viewer = napari.Viewer(title="napari-restore demo")
    viewer.window.resize(*_WINDOW_SIZE)
    populate_viewer(viewer, sample, result)
    napari.run()


def populate_viewer(viewer: Any, sample: Sample, result: Restoration) -> Any:
    """Add `sample` and `result` to `viewer` as a finished run, and return the dock widget."""
    [(data, options, _)] = build_layer_data(sample)
    source = viewer.add_image(data, **options)
    _, widget = viewer.window.add_plugin_dock_widget("napari-restore", result.mode.display_name)
    layer_input = LayerInput.from_layers([source], sample.axes, result.mode)
    widget.add_run([source], layer_input, build_layers(layer_input, result), Diagnostics.from_result(result))
    widget.progress_panel.set_message(f"Click Before / after, or press {TOGGLE_KEY}, to see the noisy input.")
    return widget
