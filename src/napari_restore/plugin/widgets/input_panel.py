"""The controls that select the input layers, the roles of their axes and the region to restore."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from napari.layers import Image, Shapes

from ...core.axes import UNLABELED_AXIS
from ...core.errors import InputError
from ...core.modes import Mode
from ..layers import viewport
from ..layers.api import get_content_name
from ..layers.inputs import LayerInput, Slices, get_layer_mode, infer_layer_axes
from ..layers.snapshot import LayerSnapshot
from .controls import create_column, create_combo_box, create_labeled_row, create_text_label, set_text_or_hide
from .messages import AXIS_ROLES, notify_error
from .workers import Worker, WorkerGroup

_FULL_AREA, _SLICE_AREA, _DRAWN_AREA = "Everything", "Slice on view", "Drawn region"
_LAYER_EVENTS = ("data", "scale", "translate", "rotate", "shear", "affine", "units", "axis_labels")
_ROLE_TOOLTIP = (
    "What changes along this axis.<br><b>Repeats</b>: acquisitions of one scene, which are combined.<br>"
    "<b>Time</b>, <b>Channel</b>, <b>Separate images</b>: each is restored independently.<br>"
    "<b>Depth</b>: the slices of a volume, which are restored together in 3-D."
)


class AxesEditor:
    """One row for each axis, with its length and role. `value` is the axes string."""

    def __init__(self, on_changed: Callable[[], None]) -> None:
        self._on_changed = on_changed
        self.container = create_column()
        self.value = ""
        self.role_boxes: list[Any] = []
        self._rows: list[Any] = []
        self._layout_key: object = None

    def set_axes(self, layer: LayerSnapshot, axes: str, mode: Mode) -> None:
        """Show `axes` without calling `on_changed`."""
        if self._layout_key != (layout_key := (layer.shape, layer.rgb, mode)):
            self._layout_key = layout_key
            self._build_rows(layer, mode)
        self._set_value(axes)

    def _build_rows(self, layer: LayerSnapshot, mode: Mode) -> None:
        for row in self._rows:
            row.native.hide()
            row.native.deleteLater()
        self.role_boxes, self._rows = [], []
        excluded_labels = ("" if mode.reduced_axis else "R") + ("C" if layer.rgb else "")
        choices = [(role, label) for label, role in AXIS_ROLES.items() if label not in excluded_labels]
        for axis, length in enumerate(layer.shape):
            if layer.rgb and axis == len(layer.shape) - 1:
                box = create_combo_box(
                    [("Colour", "C")], "Each colour is restored alone. Alpha is unchanged."
                )
            else:
                box = create_combo_box(choices, _ROLE_TOOLTIP)
            box.changed.connect(partial(self._assign_role, axis))
            self.role_boxes.append(box)
            self._rows.append(create_labeled_row(f"Axis {axis} ({length})", box))
            self.container.native.layout().addWidget(self._rows[-1].native)

    def _set_value(self, axes: str) -> None:
        self.value = axes
        for box, label in zip(self.role_boxes, axes, strict=True):
            with box.changed.blocked():
                box.value = label

    def _assign_role(self, axis: int, label: str) -> None:
        """The axis that had `label` takes over Y or X from `axis`, and otherwise becomes unlabeled."""
        axes = self.value
        if label != UNLABELED_AXIS:
            axes = axes.replace(label, axes[axis] if axes[axis] in "YX" else UNLABELED_AXIS)
        self._set_value(axes[:axis] + label + axes[axis + 1 :])
        self._on_changed()


class InputPanel:
    def __init__(self, viewer: Any, mode: Mode, workers: WorkerGroup, on_changed: Callable[[], None]) -> None:
        self._viewer, self._mode, self._workers, self._on_changed = viewer, mode, workers, on_changed
        self.layers: list[Any] = []
        self._snapshots: list[LayerSnapshot] = []  # empty until the file's header is read
        self._header_worker: Worker | None = None
        self._shapes_layer: Any = None
        self._edited_axes: WeakKeyDictionary[Any, dict[object, str]] = WeakKeyDictionary()
        self._multiple_layers_note = ", or several that are one repeat each" if mode.reduced_axis else ""
        self.layer_box = create_combo_box(
            self._get_layer_choices, f"Follows the layer list. Select one layer{self._multiple_layers_note}."
        )
        self.axes_editor = AxesEditor(self._on_axes_edited)
        self.note_label = create_text_label(tooltip="Sets the slice spacing, and is saved with the result.")
        self.area_box = create_combo_box(
            [_FULL_AREA, _SLICE_AREA, _DRAWN_AREA],
            "The region to restore, which equals that region of a full run. "
            "A drawn region is the bounding box of a shape, through all slices.",
        )
        self.container = create_column(
            create_labeled_row("Input", self.layer_box),
            self.axes_editor.container,
            self.note_label,
            create_labeled_row("Area", self.area_box),
        )
        self.axes_editor.container.native.hide()
        self.note_label.hide()
        self.layer_box.changed.connect(self._on_layer_selected)
        self.area_box.changed.connect(self._on_area_selected)

    @property
    def edited_axes(self) -> str | None:
        """The axes, if the user has changed their roles."""
        return self._edited_axes.get(self.layers[0], {}).get(self._get_axes_key()) if self.layers else None

    def build_input(self) -> LayerInput:
        """Return the current input, or raise `InputError` with the action that the user must take."""
        if not self.layers:
            raise InputError(
                f"Select an image layer{self._multiple_layers_note}. File > Open Sample has some to try."
            )
        if not self._snapshots:
            raise InputError("Reading the axes from the file…")
        axes = self.axes_editor.value
        if "Y" not in axes or "X" not in axes:
            raise InputError("Mark one axis as Height (Y) and one as Width (X).")
        if (label := get_layer_mode(self._mode, len(self.layers)).reduced_axis) and self.layers[0].ndim > 2:
            if label not in axes:
                raise InputError("Mark the axis that holds the repeats, or select one layer for each repeat.")
            if self._snapshots[0].shape[axes.index(label)] < 2:
                raise InputError("The axis marked as Repeats has one frame, and at least two are needed.")
        return LayerInput.from_layers(self._snapshots, axes, self._mode)

    def compute_region(self, layer_input: LayerInput) -> Slices | None:
        if self.area_box.value == _FULL_AREA:
            return None
        if self.area_box.value == _SLICE_AREA:
            region = viewport.compute_current_slice(self._viewer, layer_input.first_layer)
        elif (shapes := self._find_shapes_layer()) is None:
            raise InputError("Add a Shapes layer, and draw a rectangle in it.")
        else:
            region = viewport.compute_drawn_region(self._viewer, layer_input.first_layer, shapes)
        return layer_input.validate_region(layer_input.drop_reduced_axis(region))

    def sync_selection(self) -> None:
        """Use the selected images. Selecting a result or another layer type keeps the current input."""
        selection = self._viewer.layers.selection
        selected = [
            layer for layer in self._get_images() if layer in selection and not get_content_name(layer)
        ]
        remaining = [layer for layer in self.layers if layer in self._viewer.layers]
        self._set_layers((selected if self._mode.reduced_axis else selected[-1:]) or remaining)
        self._connect_shapes_layer(self._find_shapes_layer())

    def on_region_changed(self, _: object = None) -> None:
        if self.area_box.value != _FULL_AREA:
            self._on_changed()

    def release_layers(self) -> None:
        self._connect_layers([])
        self._connect_shapes_layer(None)
        self._snapshots = []

    def _set_layers(self, layers: Sequence[Any]) -> None:
        if list(layers) != self.layers:
            self._connect_layers(layers)
            self._update_snapshots()
        with self.layer_box.changed.blocked():
            self.layer_box.reset_choices()
            self.layer_box.value = self.layers[0].name if len(self.layers) == 1 else len(self.layers)

    def _connect_layers(self, layers: Sequence[Any]) -> None:
        for name in _LAYER_EVENTS:
            for layer in self.layers:
                getattr(layer.events, name).disconnect(self._update_snapshots)
            for layer in layers:
                getattr(layer.events, name).connect(self._update_snapshots)
        self.layers = list(layers)

    def _connect_shapes_layer(self, shapes: Any) -> None:
        if shapes is not self._shapes_layer:
            if self._shapes_layer is not None:
                self._shapes_layer.events.data.disconnect(self.on_region_changed)
            if shapes is not None:
                shapes.events.data.connect(self.on_region_changed)
            self._shapes_layer = shapes

    def _get_images(self) -> list[Any]:
        return [layer for layer in self._viewer.layers if isinstance(layer, Image)]

    def _find_shapes_layer(self) -> Any:
        """Return the selected Shapes layer, else the topmost, else None."""
        layers = [layer for layer in self._viewer.layers if isinstance(layer, Shapes)]
        selected = [layer for layer in layers if layer in self._viewer.layers.selection]
        return (selected or layers or [None])[-1]

    def _get_layer_choices(self, _: object) -> list[tuple[str, Any]]:
        """Values are names, which keep no layer alive, or the layer count if that is not 1."""
        names = [layer.name for layer in reversed(self._get_images()) if get_content_name(layer) != "preview"]
        choices = [(name, name) for name in names]
        summary = f"{len(self.layers)} selected layers" if self.layers else "No image selected"
        return choices if len(self.layers) == 1 else [(summary, len(self.layers)), *choices]

    def _on_layer_selected(self, name: Any) -> None:
        if isinstance(name, str):
            self._viewer.layers.selection.active = self._viewer.layers[name]
            self._set_layers([self._viewer.layers[name]])

    def _update_snapshots(self, _: object = None) -> None:
        snapshots = list(map(LayerSnapshot.from_layer, self.layers))
        if self._header_worker is not None:
            self._header_worker.cancel.set()
            self._header_worker = None

        def on_header_read(worker: Worker) -> None:
            if worker.error is not None:
                notify_error(worker.error)
            elif worker.succeeded:
                self._set_snapshots(snapshots)

        if snapshots and snapshots[0].path:
            # A header can be on a slow disk, or span a thousand DICOM files.
            self._header_worker = self._workers.start_worker(lambda _: snapshots[0].file, on_header_read)
        self._set_snapshots(snapshots if self._header_worker is None else [])

    def _set_snapshots(self, snapshots: list[LayerSnapshot]) -> None:
        self._snapshots = snapshots
        self.axes_editor.container.native.setHidden(not snapshots)
        if snapshots:
            axes = self.edited_axes or infer_layer_axes(snapshots, self._mode)
            self.axes_editor.set_axes(snapshots[0], axes, get_layer_mode(self._mode, len(snapshots)))
        self._update_note()
        self._on_changed()

    def _get_axes_key(self) -> object:
        """Edited roles remain valid while this key is unchanged."""
        return tuple(self.layers[0].data.shape), len(self.layers) > 1

    def _on_axes_edited(self) -> None:
        self._edited_axes.setdefault(self.layers[0], {})[self._get_axes_key()] = self.axes_editor.value
        self._update_note()
        self._on_changed()

    def _update_note(self) -> None:
        notes, axes = [], self.axes_editor.value
        if self._snapshots and "Y" in axes:
            notes.append(_format_pixel_size(self._snapshots[0], axes))
            if len(self.layers) > 1:
                notes.append("Each layer counts as one repeat. If they are channels, select one at a time.")
            elif UNLABELED_AXIS in axes and "Z" not in axes and not self.edited_axes:
                notes.append(
                    f"If axis {axes.rindex(UNLABELED_AXIS)} is depth, mark it: 3-D removes more noise."
                )
        set_text_or_hide(self.note_label, "\n".join(filter(None, notes)))

    def _on_area_selected(self) -> None:
        if self.area_box.value == _DRAWN_AREA and self.layers and self._find_shapes_layer() is None:
            source, dims = self.layers[0], self._viewer.dims
            # A 2-D shape shows on every slice, like the region, but only in the plane of the last two axes.
            ndim = 2 if min(dims.displayed) >= dims.ndim - 2 else source.ndim
            shapes = self._viewer.add_shapes(
                name="Region to restore",
                ndim=ndim,
                scale=abs(source.scale[-ndim:]),
                units=source.units[-ndim:],
            )
            shapes.current_face_color, shapes.current_edge_color = "transparent", "yellow"
            shapes.mode = "add_rectangle"
        self._on_changed()


def _format_pixel_size(layer: LayerSnapshot, axes: str) -> str:
    unit, spacing = layer.get_calibration()[axes.index("Y")][1], layer.get_spacing(axes)
    if str(unit) == "pixel" and set(spacing) == {1}:
        return ""
    sizes = " \N{MULTIPLICATION SIGN} ".join(f"{size:.3g}" for size in spacing)
    symbol = "" if str(unit) == "pixel" else f" {unit:~}"
    origin = "file" if layer.is_calibrated_by_file else "layer"
    return f"{'Voxel' if len(spacing) > 2 else 'Pixel'}: {sizes}{symbol} (from {origin})"
