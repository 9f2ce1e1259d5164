"""The finished runs of a dock: adds their layers, and shows the diagnostics of the selected one."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ..layers.api import LayerData, get_content_name
from ..layers.outputs import INTENSITY_OUTPUTS
from .controls import create_column, create_single_shot_timer, scroll_into_view
from .diagnostics_panel import DiagnosticsPanel
from .run import Run, insert_image

_LAYOUT_DELAY_MS = 50  # for Qt to resize the panel after a tab change
_STEP_DELAY_MS = 10  # napari is slow to add a layer, so events are processed between layers


class RunHistory:
    def __init__(self, viewer: Any, on_changed: Callable[[], None]) -> None:
        self._viewer, self._on_changed = viewer, on_changed
        self._runs: list[Run] = []
        self._pending_steps: list[Callable[[], None]] = []
        self.current_run: Run | None = None
        self.diagnostics_panel = DiagnosticsPanel()
        self.container = create_column(self.diagnostics_panel)
        self.container.native.hide()
        self._step_timer = create_single_shot_timer(
            self.container.native, self._run_next_step, _STEP_DELAY_MS
        )
        self._scroll_timer = create_single_shot_timer(self.container.native, self._scroll, _LAYOUT_DELAY_MS)
        self.diagnostics_panel.tabBarClicked.connect(self._on_tab_clicked)

    @property
    def is_adding_layers(self) -> bool:
        return bool(self._pending_steps)

    @property
    def can_toggle(self) -> bool:
        run = self.current_run
        return run is not None and run.find_layer("image") is not None and run.baseline_layer is not None

    def add_run(self, run: Run, layers: list[LayerData], singleton_axis: int | None) -> None:
        """Schedule the insertion of `layers`. `singleton_axis` is negative, counted from the last axis."""

        def add_layer(data: Any, options: dict[str, Any]) -> None:
            lower_layers = [*run.sources, *self.get_derived_layers(run.sources), *run.layers]
            run.layers.append(layer := insert_image(self._viewer, lower_layers, data, options))
            if run.sources and get_content_name(layer) in INTENSITY_OUTPUTS:
                # Otherwise the contrast limits could be narrowed, but not widened.
                layer.contrast_limits_range = run.sources[0].contrast_limits_range

        def show_result() -> None:
            if (result := run.find_layer("image")) is None:
                return
            if singleton_axis is not None:  # the result is visible only at the first repeat
                self._viewer.dims.set_point(singleton_axis, result.extent.world[0][singleton_axis])
            run.set_result_visible(True, self.get_derived_layers(run.sources))
            self._viewer.layers.selection.active = result

        run.sources = [source for source in run.sources if source in self._viewer.layers]
        self._runs.append(run)
        self._pending_steps += [partial(add_layer, data, options) for data, options, _ in layers]
        self._pending_steps += [show_result, partial(self._set_current_run, run)]
        self._step_timer.start()

    def get_derived_layers(self, sources: Sequence[Any]) -> list[Any]:
        """Return the layers of every run with the same first source."""
        return [layer for run in self._runs if run.sources[:1] == sources[:1] for layer in run.layers]

    def sync_selection(self) -> None:
        active = self._viewer.layers.selection.active
        if not self.is_adding_layers:
            self._set_current_run(next((run for run in self._runs if active in run.layers), self.current_run))

    def discard_layer(self, layer: Any) -> None:
        for run in self._runs:
            run.discard_layer(layer)
        if not self.is_adding_layers:
            self._runs = [run for run in self._runs if run.layers]
            if self.current_run not in self._runs:
                self._set_current_run(self._runs[-1] if self._runs else None)

    def toggle_result(self) -> None:
        if (run := self.current_run) is not None and self.can_toggle:
            run.set_result_visible(not run.find_layer("image").visible, self.get_derived_layers(run.sources))

    def release_layers(self) -> None:
        self._runs, self._pending_steps, self.current_run = [], [], None

    def _run_next_step(self) -> None:
        if not self._pending_steps:
            return
        try:
            self._pending_steps[0]()
        finally:
            del self._pending_steps[:1]
            self._step_timer.start()
        if not self._pending_steps:
            self._on_changed()

    def _set_current_run(self, run: Run | None) -> None:
        if run is not self.current_run:
            self.current_run = run
            self.container.native.setHidden(run is None)
            if run is not None:
                self.diagnostics_panel.set_diagnostics(run.diagnostics)
            self._on_changed()

    def _on_tab_clicked(self, _: int) -> None:
        self._scroll_timer.start()

    def _scroll(self) -> None:
        scroll_into_view(self.container.native)
