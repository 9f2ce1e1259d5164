"""Generate the Python script that reproduces a run."""

from collections.abc import Mapping, Sequence
from math import inf
from typing import Any

from ...core.modes import Mode
from ...core.version import __version__
from ...settings import OPTIONS
from .inputs import LayerInput
from .snapshot import LayerSnapshot

_FUNCTION_NAMES = {Mode.IMAGE: "restore_image_layer", Mode.REPEATS: "restore_repeats_layers"}
_EXPLICIT_OPTIONS = ("prior", "strength")  # written even if they have their defaults


class Script:
    """A run's call, without references to layer data. `arguments` add to the result's `settings`."""

    def __init__(self, layer_input: LayerInput, settings: Mapping[str, Any], **arguments: Any) -> None:
        self._function_name = _FUNCTION_NAMES[layer_input.mode]
        self._layer_names = [layer.name for layer in layer_input.layers]
        self._open_calls = list(map(_format_open_call, layer_input.layers))
        self._arguments = {
            name: value
            for name, value in settings.items()
            if name in _EXPLICIT_OPTIONS or name not in OPTIONS or value != OPTIONS[name].default
        }
        self._arguments |= {name: value for name, value in arguments.items() if value not in (None, [])}
        self._arguments["axes"] = layer_input.axes

    def format_code(self, current_names: Sequence[str]) -> str:
        """Use the layers' `current_names`, or the original names if a layer was removed."""
        names = current_names if len(current_names) == len(self._layer_names) else self._layer_names
        layers = ", ".join(f"viewer.layers[{name!r}]" for name in names)
        lines = [
            f"# Made by napari-restore {__version__}. Run it in napari's console, or with python -i.",
            "import napari",
            f"from napari_restore import {self._function_name}",
            "",
            "viewer = napari.current_viewer() or napari.Viewer()",
        ]
        for name, open_call in zip(names, self._open_calls, strict=True):
            if open_call:
                lines += [f"if {name!r} not in viewer.layers:", f"    viewer.{open_call}[0].name = {name!r}"]
        lines += [
            f"restored = {self._function_name}(",
            f"    [{layers}]," if len(names) > 1 else f"    {layers},",
            *(f"    {name}={_format_literal(value)}," for name, value in self._arguments.items()),
            ")",
            "for data, options, _ in restored:",
            "    viewer.add_image(data, **options)",
            "print(restored.result)",
        ]
        return "\n".join(lines) + "\n"


def _format_literal(value: Any) -> str:
    return 'float("inf")' if value == inf else repr(value)


def _format_open_call(layer: LayerSnapshot) -> str | None:
    """Return the viewer method call that recreates `layer`, if it is known to add exactly that layer."""
    if sample := layer.source.sample:
        return f"open_sample{tuple(sample)!r}" if sample[0] == "napari-restore" else None
    if layer.path and layer.source.reader_plugin in ("napari", "napari-restore"):
        return f"open({layer.path!r}, plugin={layer.source.reader_plugin!r})"
    return None
