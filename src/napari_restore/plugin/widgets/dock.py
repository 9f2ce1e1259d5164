"""The dock widgets, one for each mode."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from magicgui.widgets import Container, PushButton

from ...core.errors import InputError
from ...core.modes import Mode
from ...pipeline.outputs import OUTPUTS
from ..layers import storage
from ..layers.api import RestoredLayers, restore_layers
from ..layers.inputs import LayerInput, Slices
from ..layers.script import Script
from ..layers.snapshot import unwrap_proxy
from . import controls
from .diagnostics_panel import Diagnostics
from .export_panel import ExportPanel
from .history import RunHistory
from .input_panel import InputPanel
from .messages import SETTINGS_TITLE, format_error, notify_error
from .preview import Preview
from .progress_panel import BUSY_REASON, ProgressPanel
from .run import TOGGLE_KEY, Run, ToggleKeyBinding
from .settings_panel import PREVIEW_TOOLTIP, SettingsPanel
from .workers import Worker, WorkerGroup, compile_kernels

_RESTORE_TOOLTIP = "Remove the noise. The result is a new layer, and the input is not modified."
_TOGGLE_TOOLTIP = f"Toggle between the input and the result. Shortcut: {TOGGLE_KEY}."


class RestoreWidget(Container[Any]):
    mode: ClassVar[Mode]

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(labels=False)
        self._viewer = viewer = unwrap_proxy(napari_viewer)
        self._is_closed = False
        self._warmup_worker: Worker | None = None
        self._preview_timer = controls.create_single_shot_timer(self.native, self._update_preview, 0)
        self.workers = WorkerGroup(self.native)
        self.progress_panel = ProgressPanel(self.workers, self._refresh)
        self.input_panel = InputPanel(viewer, self.mode, self.workers, self._on_input_changed)
        self.settings_panel = SettingsPanel(self.mode, self._on_settings_changed)
        self.export_panel = ExportPanel(viewer, self.progress_panel, self._get_job_options)
        self.history = RunHistory(viewer, self._refresh)
        self.preview = Preview(viewer, self.workers, self.progress_panel.set_message)
        self._key_binding = ToggleKeyBinding(viewer, self.toggle_result)
        self.toggle_button = PushButton(text="Before / after", tooltip=_TOGGLE_TOOLTIP)
        self.restore_button = PushButton(text="Restore", tooltip=_RESTORE_TOOLTIP)
        self._build_layout()

        self.toggle_button.changed.connect(self.toggle_result)
        self.restore_button.changed.connect(self.start_run)
        for emitter, callback in self._get_connections():
            emitter.connect(callback)
        self.native_parent_changed.connect(self._on_parent_changed)
        for signal in (self.native.destroyed, self.workers.window_closing):
            signal.connect(controls.make_weak_callback(self._release_resources))
        self._on_layers_changed()
        controls.create_single_shot_timer(self.native, self._start_warmup, 0).start()

    @property
    def busy(self) -> bool:
        return self.progress_panel.is_busy or self.history.is_adding_layers

    def start_run(self) -> None:
        """Restore the selected input with the current settings, in the background."""
        if self.busy:
            return
        sources, settings = list(self.input_panel.layers), self.settings_panel
        try:
            # New snapshots give the results the current display settings of the source.
            layer_input = LayerInput.from_layers(sources, self.input_panel.build_input().axes, self.mode)
            options, region = settings.parse_options(), self.input_panel.compute_region(layer_input)
        except InputError as error:
            self.progress_panel.set_message(notify_error(error))
            return
        settings.live_preview.value = False
        if self._warmup_worker is not None:
            self._warmup_worker.cancel.set()
        store = settings.store_directory if self._estimate_disk_usage(layer_input, region) else None
        arguments: dict[str, Any] = {"outputs": settings.outputs, "region": region, "store": store}

        def compute_layers(worker: Worker) -> tuple[RestoredLayers, Diagnostics]:
            layers = restore_layers(
                layer_input, progress=worker.report_progress, cancel=worker.cancel, **options, **arguments
            )
            return layers, Diagnostics.from_result(layers.result, is_partial=region is not None)

        def on_success(outcome: tuple[RestoredLayers, Diagnostics]) -> None:
            self.add_run(sources, layer_input, *outcome, **arguments, noise=options.get("noise"))

        self.progress_panel.start_task("Restoring", compute_layers, on_success)

    def add_run(
        self,
        sources: list[Any],
        layer_input: LayerInput,
        layers: RestoredLayers,
        diagnostics: Diagnostics,
        **script_arguments: Any,
    ) -> None:
        """Add the layers of a finished run to the viewer, and show its diagnostics."""
        paths = [Path(layer.path) for layer in layer_input.layers if layer.path]
        run = Run(
            sources, paths, diagnostics, Script(layer_input, layers.result.settings, **script_arguments)
        )
        axis = layer_input.singleton_axis
        self.history.add_run(
            run, layers, None if axis is None else axis - layer_input.first_layer.transform.ndim
        )
        self._key_binding.bind()
        if directory := layers.directory:
            self.progress_panel.set_message(f"The results stay on disk until you delete them, in {directory}")

    def toggle_result(self) -> None:
        if self.preview.layer is not None:
            self.preview.layer.visible = not self.preview.layer.visible
        else:
            self.history.toggle_result()

    def reset_choices(self, *_: Any) -> None:
        """Do nothing: `InputPanel` tracks the layers, and napari calls this even after the dock is closed."""

    def _build_layout(self) -> None:
        font = self.restore_button.native.font()
        font.setBold(True)
        self.restore_button.native.setFont(font)
        export_section, self.export_button = controls.create_collapsible(
            "Save, copy or run a folder", self.export_panel.container, "Save a result, or reuse its settings."
        )
        settings_section, self.settings_button = controls.create_collapsible(
            SETTINGS_TITLE, self.settings_panel.advanced_container, "Priors, their parameters and the noise."
        )
        self._content = controls.create_column(
            self.input_panel.container,
            self.settings_panel.container,
            controls.create_row(self.restore_button, self.toggle_button),
            self.progress_panel.container,
            controls.create_column(settings_section, export_section),
            self.history.container,
        )
        self.margins = (0, 0, 0, 0)
        self.native.layout().addWidget(controls.create_scroll_area(self._content))

    def _get_connections(self) -> list[tuple[Any, Callable[..., None]]]:
        layers = self._viewer.layers
        return [
            (layers.selection.events.changed, self._on_layers_changed),
            (layers.events.inserted, self._on_layers_changed),
            (layers.events.renamed, self._on_layers_changed),
            (layers.events.removing, self._on_layer_removing),
            (layers.events.removed, self._on_layer_removed),
            (self._viewer.dims.events.point, self.input_panel.on_region_changed),
        ]

    def _on_layers_changed(self, _: object = None) -> None:
        self.input_panel.sync_selection()
        self.history.sync_selection()
        self._refresh()

    def _on_layer_removing(self, _: object) -> None:
        """napari 0.10 frees a layer's textures in whichever OpenGL context is current, and can then crash."""
        with suppress(AttributeError):  # the canvas has no public accessor
            self._viewer.window._qt_viewer.canvas.native.makeCurrent()

    def _on_layer_removed(self, event: Any) -> None:
        if event.value is self.preview.layer:
            self.settings_panel.live_preview.value = False
        self.history.discard_layer(event.value)
        self._on_layers_changed()

    def _on_input_changed(self) -> None:
        self.progress_panel.set_message("")
        self._preview_timer.start()  # deferred, as the layer list must not be modified during its own event
        self._refresh()

    def _on_settings_changed(self) -> None:
        self.progress_panel.set_message("")
        self._update_preview()
        self._refresh()

    def _update_preview(self) -> None:
        with suppress(InputError):  # _refresh shows the error in the status line
            if self.settings_panel.live_preview.value and not self._is_closed:
                sources, layer_input = self.input_panel.layers, self.input_panel.build_input()
                options = self.settings_panel.parse_options()
                self.preview.start(sources, self.history.get_derived_layers(sources), layer_input, options)
                self._key_binding.bind()
                return
        self.preview.stop()

    def _refresh(self) -> None:
        if self._is_closed:
            return
        error_message, byte_count, live_preview = "", 0, self.settings_panel.live_preview
        try:
            layer_input = self.input_panel.build_input()
            self.settings_panel.parse_options()
            byte_count = self._estimate_disk_usage(layer_input, self.input_panel.compute_region(layer_input))
        except InputError as error:
            error_message = format_error(error)
        self.settings_panel.show_disk_usage(byte_count)
        self.progress_panel.set_disabled_reason(error_message)
        busy_reason = BUSY_REASON if self.busy else ""
        controls.set_disabled_reason(self.restore_button, busy_reason or error_message, _RESTORE_TOOLTIP)
        controls.set_disabled_reason(live_preview, busy_reason, PREVIEW_TOOLTIP)
        self.toggle_button.native.setHidden(not (live_preview.value or self.history.can_toggle))
        self.export_panel.set_run(self.history.current_run)

    def _estimate_disk_usage(self, layer_input: LayerInput, region: Slices | None) -> int:
        """Return the size of the results in bytes, or 0 if they stay in memory."""
        byte_count = storage.estimate_result_bytes(
            layer_input.validate_region(region), self.settings_panel.outputs
        )
        return byte_count if storage.exceeds_memory_limit(byte_count, layer_input) else 0

    def _get_job_options(self) -> dict[str, Any]:
        """Return the arguments of `RestorationJob`. Only edited roles override the axes of each file."""
        options = self.settings_panel.parse_options()
        return {
            "mode": self.mode,
            "axes": self.input_panel.edited_axes if len(self.input_panel.layers) == 1 else None,
            "noise": options.pop("noise", None),
            "options": options,
            "keep": tuple(name for name in self.settings_panel.outputs if OUTPUTS[name].is_single_array),
        }

    def _start_warmup(self) -> None:
        if not self._is_closed and not self.busy:
            mode = self.mode
            self._warmup_worker = self.workers.start_worker(
                lambda worker: compile_kernels(mode, worker.cancel), lambda _: None
            )

    def _on_parent_changed(self, parent: Any) -> None:
        if parent is None and not self._is_closed:  # napari's only signal that the dock was closed
            self.preview.stop()
            self._release_resources()
            self.native.deleteLater()

    def _release_resources(self) -> None:
        """Cancel all workers and disconnect from the viewer. The Qt widgets may already be deleted."""
        if self._is_closed:
            return
        self._is_closed = True
        self.workers.abandon_workers()
        for emitter, callback in self._get_connections():
            emitter.disconnect(callback)
        self.preview.stop(restore_viewer=False)
        self.input_panel.release_layers()
        self.history.release_layers()
        self.export_panel.run = None
        self._key_binding.unbind()


class RestoreRepeats(RestoreWidget):
    """Combine repeated acquisitions: several layers, or one layer with a repeat axis."""

    mode = Mode.REPEATS


class RestoreImage(RestoreWidget):
    """Remove the noise from one image, volume or series."""

    mode = Mode.IMAGE
