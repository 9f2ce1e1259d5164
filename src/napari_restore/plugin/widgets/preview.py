"""A live layer that shows the visible region of the full result."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ..layers.api import METADATA_KEY, OPAQUE_DISPLAY
from ..layers.inputs import LayerInput, Slices
from ..layers.snapshot import get_display_settings
from ..layers.viewport import compute_visible_region
from .controls import create_single_shot_timer
from .messages import format_error
from .run import insert_image, set_visible
from .workers import Worker, WorkerGroup

if TYPE_CHECKING:
    from ...pipeline.result import Restoration

_DEBOUNCE_MS = 60
_MAX_PREVIEW_SIDE = 1024  # pixels; bounds the latency when a large image is zoomed out
_SYNCED_DISPLAY_SETTINGS = ("colormap", "contrast_limits", "gamma")


@dataclass(frozen=True)
class PreviewRequest:
    layer_input: LayerInput
    options: dict[str, Any]  # all but the strength, which needs no refitting
    strength: float
    region: Slices = ()
    frame_index: int = 0  # on the singleton axis

    def has_same_model(self, other: PreviewRequest) -> bool:
        return (self.layer_input, self.options) == (other.layer_input, other.options)


class Preview:
    """Runs one worker at a time for the latest request, and cancels work for outdated ones."""

    def __init__(self, viewer: Any, workers: WorkerGroup, set_message: Callable[[str], None]) -> None:
        self._viewer, self._workers, self._set_message = viewer, workers, set_message
        self.layer: Any = None
        self._sources: list[Any] = []
        self._saved_visibility: dict[Any, bool] = {}
        self._base_request: PreviewRequest | None = None  # without a region; None while the preview is off
        self._latest_request: PreviewRequest | None = None
        self._displayed_request: PreviewRequest | None = None
        self._fitted: tuple[PreviewRequest, Restoration] | None = None
        self._running: tuple[PreviewRequest, Worker] | None = None
        self._status = ""
        self._timer = create_single_shot_timer(workers, self._update_request, _DEBOUNCE_MS)

    @property
    def is_current(self) -> bool:
        """Whether the layer matches the current view and options."""
        request = self._displayed_request
        return request is not None and request == self._latest_request and not self._timer.isActive()

    def start(
        self, sources: list[Any], results: list[Any], layer_input: LayerInput, options: dict[str, Any]
    ) -> None:
        """Start or update the preview. Earlier `results` are hidden, so that the source surrounds it."""
        if self._base_request is not None and self._base_request.layer_input != layer_input:
            self.stop()
        if self._base_request is None:
            self._sources = list(sources)
            for layer, is_visible in {**dict.fromkeys(results, False), sources[0]: True}.items():
                if layer.visible != is_visible:
                    self._saved_visibility[layer], layer.visible = layer.visible, is_visible
            for emitter, callback in self._get_connections():
                emitter.connect(callback)
        model_options = {name: value for name, value in options.items() if name != "strength"}
        self._base_request = PreviewRequest(layer_input, model_options, options["strength"])
        self._schedule_update()

    def stop(self, *, restore_viewer: bool = True) -> None:
        if self._base_request is None:
            return
        for emitter, callback in self._get_connections():
            emitter.disconnect(callback)
        if self._running:
            self._running[1].cancel.set()
        layer, visibility, self._sources, self._saved_visibility = self.layer, self._saved_visibility, [], {}
        self.layer = self._base_request = self._latest_request = self._displayed_request = self._fitted = None
        if restore_viewer:
            if layer is not None and layer in self._viewer.layers:
                self._viewer.layers.remove(layer)
            for other_layer, is_visible in visibility.items():
                set_visible(other_layer, is_visible)

    def _get_connections(self) -> list[tuple[Any, Callable[..., None]]]:
        camera, dims = self._viewer.scene.camera.events, self._viewer.dims.events
        emitters = camera.center, camera.zoom, dims.point, dims.order, dims.ndisplay
        return [
            (emitter, self._schedule_update) for emitter in (*emitters, self._viewer.canvas.events.size)
        ] + [
            (getattr(self._sources[0].events, name), self._sync_display) for name in _SYNCED_DISPLAY_SETTINGS
        ]

    def _schedule_update(self, _: object = None) -> None:
        self._timer.start()

    def _sync_display(self, _: object = None) -> None:
        if self.layer is not None:
            for name in _SYNCED_DISPLAY_SETTINGS:
                setattr(self.layer, name, getattr(self._sources[0], name))

    def _is_fitted(self, request: PreviewRequest) -> bool:
        return self._fitted is not None and self._fitted[0].has_same_model(request)

    def _update_request(self) -> None:
        if self._base_request is None:
            return
        self._latest_request, self._status = self._build_request(self._base_request)
        if self._running:
            request, worker = self._running
            is_fitting_model = not self._is_fitted(request) and request.has_same_model(self._base_request)
            if not is_fitting_model and request != self._latest_request:
                worker.cancel.set()
        self._start_next_worker()

    def _build_request(self, base_request: PreviewRequest) -> tuple[PreviewRequest | None, str]:
        """Return the request for the visible region, or None, and the status message."""
        if self._viewer.dims.ndisplay != 2:
            return None, "The preview waits for the 2-D view."
        layer_input = base_request.layer_input
        layer_region = compute_visible_region(self._viewer, layer_input.first_layer)
        region = layer_input.drop_reduced_axis(layer_region)
        if any(axis_slice.start >= axis_slice.stop for axis_slice in region):
            return None, "The preview waits for the layer to come into view."
        center = tuple(map(_crop_to_center, region))
        frame_index = 0 if (axis := layer_input.singleton_axis) is None else layer_region[axis].start
        status = "Previewing what is on view." if center == region else "Previewing the centre of the view."
        return replace(
            base_request, region=layer_input.validate_region(center), frame_index=frame_index
        ), status

    def _start_next_worker(self) -> None:
        request = self._latest_request
        if self._running or self._base_request is None:
            return
        if request is None or request == self._displayed_request:
            warnings = self._fitted[1].warnings if self._fitted and request else []
            self._set_message(" ".join([self._status, *map(format_error, warnings)]))
        elif self._fitted is not None and self._is_fitted(request):
            self._start_worker(request, partial(_restore_region, self._fitted[1]), self._display_region)
        else:
            self._fitted = None
            self._set_message("Preview: measuring the noise…")
            self._start_worker(request, _fit_model, self._store_model)

    def _start_worker(
        self,
        request: PreviewRequest,
        function: Callable[[PreviewRequest, Worker], Any],
        on_success: Callable[[PreviewRequest, Any], None],
    ) -> None:
        def on_finished(worker: Worker) -> None:
            self._running = None
            if worker.succeeded:
                on_success(request, worker.value)
            elif worker.error is not None and not worker.cancel.is_set():
                self._latest_request, self._status = None, f"No preview. {format_error(worker.error)}"
                if self.layer is not None:  # it shows outdated options
                    layer, self.layer, self._displayed_request = self.layer, None, None
                    self._viewer.layers.remove(layer)
            self._start_next_worker()

        self._running = request, self._workers.start_worker(partial(function, request), on_finished)

    def _store_model(self, request: PreviewRequest, result: Restoration) -> None:
        self._fitted = request, result
        self._set_message("Preview: restoring the view…")

    def _display_region(self, request: PreviewRequest, array: Any) -> None:
        layer_input, self._displayed_request = request.layer_input, request
        start = [axis_slice.start for axis_slice in request.region]
        transform = layer_input.compute_transform(start, frame_index=request.frame_index)
        data = layer_input.insert_singleton_axis(array)
        if self.layer is not None:
            self.layer.data, self.layer.translate, self.layer.visible = data, transform.translate, True
            return
        selection = self._viewer.layers.selection
        selected_layers = list(selection)
        options = {
            "name": f"{layer_input.first_layer.name} preview",
            "rgb": layer_input.first_layer.rgb,
            "metadata": {METADATA_KEY: {"content": "preview"}},
            **get_display_settings(self._sources[0]),
            **OPAQUE_DISPLAY,
            **transform.to_layer_options(),
        }
        self.layer = insert_image(self._viewer, self._sources, data, options)
        selection.clear()
        selection.update(selected_layers)


def _fit_model(request: PreviewRequest, worker: Worker) -> Restoration:
    return request.layer_input.restore_data(**request.options, lazy=True, cancel=worker.cancel)


def _restore_region(result: Restoration, request: PreviewRequest, worker: Worker) -> Any:
    return result.with_strength(request.strength).crop(request.region, cancel=worker.cancel)


def _crop_to_center(axis_slice: slice) -> slice:
    excess = max(0, axis_slice.stop - axis_slice.start - _MAX_PREVIEW_SIDE)
    return slice(axis_slice.start + excess // 2, axis_slice.stop - (excess - excess // 2))
