"""The controls for a run's options and outputs, generated from the library's tables."""

from collections.abc import Callable, Mapping
from typing import Any

from magicgui.widgets import CheckBox, FloatSlider, LineEdit
from qtpy.QtWidgets import QAbstractSlider, QAbstractSpinBox

from ...core.errors import InputError
from ...core.modes import Mode
from ...pipeline.outputs import OUTPUTS, get_optional_outputs
from ...settings import OPTIONS, OptionSpec, Settings, is_satisfied
from ..layers import storage
from .controls import (
    create_column,
    create_combo_box,
    create_labeled_row,
    create_path_field,
    create_row,
    create_text_label,
    ignore_wheel_events,
    set_disabled_reason,
)

PREVIEW_TOOLTIP = "Restore only the visible region, and update it as you pan, zoom and change the settings."
_MAX_SLIDER_STRENGTH = 3.0  # higher values only blur, and would compress the useful range
_STRENGTH_STEP = 0.05
_NUMBER_FORMATS = {int: "an integer", float: "a number such as 0.5", tuple: "numbers such as 1 0.5 1"}


class SettingsPanel:
    """`container` holds the strength and outputs, and `advanced_container` the other applicable options."""

    def __init__(self, mode: Mode, on_changed: Callable[[], None]) -> None:
        self._mode, self._on_changed = mode, on_changed
        self.strength = _create_strength_slider(OPTIONS["strength"])
        self.live_preview = CheckBox(text="Live preview", tooltip=PREVIEW_TOOLTIP)
        self.output_boxes = {
            name: CheckBox(text=spec.label, tooltip=spec.description)
            for name, spec in get_optional_outputs(mode).items()
        }
        self.store_field = create_path_field(
            "The directory for results that are too large for memory. They stay until you delete them.",
            "Choose…",
            value=storage.get_default_directory(),
            mode="d",
        )
        self._store_label = create_text_label()
        self._store_section = create_column(self._store_label, self.store_field)
        boxes = list(self.output_boxes.values())
        self.container = create_column(
            create_labeled_row(OPTIONS["strength"].label, self.strength),
            create_labeled_row("", self.live_preview),
            create_text_label("Also make", "Additional layers for checking the result. They start hidden."),
            create_row(create_column(*boxes[: len(boxes) // 2]), create_column(*boxes[len(boxes) // 2 :])),
            self._store_section,
        )

        # Text fields come last. The layer determines alpha.
        specs = sorted(OPTIONS.items(), key=lambda item: item[1].value_type in _NUMBER_FORMATS)
        self.controls = {
            name: _create_control(spec)
            for name, spec in specs
            if mode in spec.modes and name not in ("strength", "alpha")
        }
        self.noise_field = create_path_field(
            "Empty: the noise is measured from this image. Otherwise a saved noise model, so that a whole "
            "experiment is treated alike, or the standard deviation of one frame.",
            "Load…",
            filter="*.json",
        )
        self.noise_field.line_edit.native.setPlaceholderText("measured")
        self._rows = {
            name: create_labeled_row(OPTIONS[name].label, item) for name, item in self.controls.items()
        }
        self.advanced_container = create_column(
            *self._rows.values(), create_labeled_row("Noise", self.noise_field)
        )
        fields: list[Any] = [self.strength, self.live_preview, self.noise_field]
        for control in (*fields, *boxes, *self.controls.values()):
            control.changed.connect(self._on_edited)
        self._update_applicability()

    @property
    def outputs(self) -> list[str]:
        return [name for name, box in self.output_boxes.items() if box.value and box.enabled]

    @property
    def store_directory(self) -> str:
        return self.store_field.line_edit.value.strip() or str(storage.get_default_directory())

    def parse_options(self) -> dict[str, Any]:
        """Return the applicable options as keyword arguments, or raise `InputError` if one is invalid."""
        values = self._get_control_values()
        options = {"strength": self.strength.value} | {
            name: _parse_value(OPTIONS[name], value)
            for name, value in values.items()
            if OPTIONS[name].is_applicable(self._mode, values)
        }
        Settings.from_options(**options)
        if noise := self.noise_field.line_edit.value.strip():
            try:
                options["noise"] = float(noise)
            except ValueError:
                options["noise"] = noise  # a path
        return options

    def show_disk_usage(self, byte_count: int) -> None:
        """Show the size and directory of results on disk, or hide both if `byte_count` is 0."""
        size = storage.format_bytes(byte_count)
        self._store_label.setText(f"The results take about {size}, so they will be kept on disk, in:")
        self._store_section.native.setHidden(not byte_count)

    def _get_control_values(self) -> Mapping[str, Any]:
        return {name: control.value for name, control in self.controls.items()}

    def _update_applicability(self) -> None:
        values = self._get_control_values()
        for name, row in self._rows.items():
            row.native.setHidden(not OPTIONS[name].is_applicable(self._mode, values))
        for name, box in self.output_boxes.items():
            spec = OUTPUTS[name]
            reason = "" if is_satisfied(spec.condition, self._mode, values) else spec.description
            set_disabled_reason(box, reason, spec.description)

    def _on_edited(self) -> None:
        self._update_applicability()
        self._on_changed()


def _create_strength_slider(spec: OptionSpec) -> FloatSlider:
    slider = FloatSlider(
        value=spec.default, min=spec.limits[0], max=_MAX_SLIDER_STRENGTH, step=_STRENGTH_STEP
    )
    slider.native.setToolTip(spec.description)
    readout = slider.native.findChild(QAbstractSpinBox)  # napari's style sheet makes it as wide as the slider
    readout.setStyleSheet(f"{readout.styleSheet()}; min-width: 36px; max-width: 36px; padding: 0")
    ignore_wheel_events(readout, slider.native.findChild(QAbstractSlider))
    return slider


def _create_control(spec: OptionSpec) -> Any:
    if spec.choices:
        return create_combo_box(spec.choices, spec.description, value=spec.default)
    if spec.value_type is bool:
        return CheckBox(value=spec.default, text="", tooltip=spec.description)
    field = LineEdit(tooltip=spec.description)  # values in the input's units can have any magnitude
    field.native.setPlaceholderText("automatic" if spec.default is None else f"{spec.default:g}")
    return field


def _parse_value(spec: OptionSpec, value: Any) -> Any:
    if spec.value_type not in _NUMBER_FORMATS:
        return value
    if not value.strip():
        return spec.default
    try:
        if spec.value_type is tuple:
            return tuple(map(float, value.replace(",", " ").split()))
        return spec.value_type(value)
    except ValueError:
        raise InputError(f"{spec.label} must be {_NUMBER_FORMATS[spec.value_type]}, not {value!r}.") from None
