"""The layers of a finished run: their order, their visibility, and the key that toggles it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from napari.layers import Image

from ..layers.api import get_content_name
from ..layers.script import Script
from .diagnostics_panel import Diagnostics

TOGGLE_KEY = "B"
_OCCLUDING_BLEND_MODES = ("translucent", "translucent_no_depth", "opaque")


@dataclass(eq=False)
class Run:
    sources: list[Any]
    source_paths: list[Path]
    diagnostics: Diagnostics
    script: Script
    layers: list[Any] = field(default_factory=list)

    @property
    def baseline_layer(self) -> Any:
        """The layer to compare the result with: the plain average, else the first source, else None."""
        return self.find_layer("average") or next(iter(self.sources), None)

    def find_layer(self, output_name: str) -> Any:
        return next((layer for layer in self.layers if get_content_name(layer) == output_name), None)

    def format_script(self) -> str:
        return self.script.format_code([layer.name for layer in self.sources])

    def discard_layer(self, layer: Any) -> None:
        self.sources = [other for other in self.sources if other is not layer]
        self.layers = [other for other in self.layers if other is not layer]

    def set_result_visible(self, is_visible: bool, derived_layers: Sequence[Any]) -> None:
        """Show the result or the baseline. `derived_layers` are those of all runs on the same source."""
        result, baseline = self.find_layer("image"), self.baseline_layer
        hidden_layers = (
            [] if _is_occluding(result) else list(self.sources)
        )  # they would blend with the result
        if not (_is_occluding(result) and is_visible):
            hidden_layers += derived_layers
        for layer in hidden_layers:
            if layer is not (result if is_visible else baseline):
                set_visible(layer, False)
        set_visible(result, is_visible)
        if baseline is not None and (not is_visible or baseline in self.layers):
            set_visible(baseline, not is_visible)


class ToggleKeyBinding:
    """Binds the key to the most recently used dock, unless the user or another plugin has bound it."""

    def __init__(self, viewer: Any, callback: Callable[[], None]) -> None:
        self._viewer, self._callback = viewer, callback

    def bind(self) -> None:
        if isinstance(self._get_owner(), ToggleKeyBinding | None):
            self._viewer.bind_key(TOGGLE_KEY, self._on_pressed, overwrite=True)

    def unbind(self) -> None:
        if self._get_owner() is self:
            self._viewer.bind_key(TOGGLE_KEY, None)

    def _on_pressed(self, _: Any) -> None:
        self._callback()

    def _get_owner(self) -> object:
        action = next((action for key, action in self._viewer.keymap.items() if str(key) == TOGGLE_KEY), None)
        return getattr(action, "__self__", action)


def insert_image(viewer: Any, lower_layers: Sequence[Any], data: Any, options: Mapping[str, Any]) -> Any:
    """Add an image above `lower_layers` and all occluding layers, but below annotations and channels."""
    indices = [
        index
        for index, layer in enumerate(viewer.layers, 1)
        if layer in lower_layers or (layer.visible and _is_occluding(layer))
    ]
    image = Image(data, **options)
    viewer.layers.insert(max(indices, default=len(viewer.layers)), image)
    return image


def set_visible(layer: Any, is_visible: bool) -> None:
    if layer.visible != is_visible:  # napari slices the layer again on every assignment
        layer.visible = is_visible


def _is_occluding(layer: Any) -> bool:
    return isinstance(layer, Image) and layer.blending in _OCCLUDING_BLEND_MODES and layer.opacity == 1
