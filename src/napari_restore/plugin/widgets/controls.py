"""Layouts and controls that the panels share."""

from collections.abc import Callable, Sequence
from html import escape
from typing import Any
from weakref import WeakMethod

from magicgui.widgets import ComboBox, Container, FileEdit, PushButton, Widget
from qtpy.QtCore import QEvent, QObject, Qt, QTimer
from qtpy.QtWidgets import QComboBox, QLabel, QScrollArea, QSizePolicy, QWidget

_LABEL_WIDTH, _SPACING, _MIN_DOCK_WIDTH = 104, 4, 330  # in pixels


def create_column(*widgets: Any) -> Container[Any]:
    """Stack magicgui widgets and Qt widgets vertically."""
    return _create_container("vertical", widgets)


def create_row(*widgets: Any) -> Container[Any]:
    return _create_container("horizontal", widgets)


def create_labeled_row(text: str, control: Widget) -> Container[Any]:
    """Return `control` beside a label of uniform width, which shares its tooltip."""
    label = QLabel(text)
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setMinimumWidth(_LABEL_WIDTH)
    label.setToolTip(control.native.toolTip())
    row = create_row(label, control)
    row.native.layout().setStretch(1, 1)
    return row


def create_text_label(text: str = "", tooltip: str = "") -> QLabel:
    """Return a wrapping label for plain text, since layer and file names must not be parsed as markup."""
    label = QLabel(text)
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setWordWrap(True)
    label.setToolTip(tooltip)
    policy = label.sizePolicy()
    policy.setHorizontalPolicy(QSizePolicy.Policy.Ignored)  # a long path must not widen the dock
    label.setSizePolicy(policy)
    return label


def set_text_or_hide(label: QLabel, text: str) -> None:
    label.setText(text)
    label.setHidden(not text)


def create_combo_box(choices: Any, tooltip: str, **options: Any) -> ComboBox:
    """Return a combo box whose width does not depend on its entries."""
    combo_box = ComboBox(choices=choices, tooltip=_wrap_tooltip(tooltip), **options)
    combo_box.native.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    ignore_wheel_events(combo_box.native)
    return combo_box


class _WheelEventFilter(QObject):  # type: ignore[misc]
    def eventFilter(self, _: QObject, event: QEvent) -> bool:
        if is_wheel := bool(event.type() == QEvent.Type.Wheel):
            event.ignore()  # propagates it to the scroll area
        return is_wheel


def ignore_wheel_events(*controls: QWidget) -> None:
    """Keep scrolling from changing the controls that pass under the pointer."""
    for control in controls:
        control.installEventFilter(_WheelEventFilter(control))


def create_path_field(tooltip: str, button_text: str, **options: Any) -> FileEdit:
    field = FileEdit(**options)
    field.choose_btn.text = button_text
    field.native.setToolTip(tooltip)  # magicgui ignores the tooltip of a FileEdit
    return field


def set_disabled_reason(control: Widget, reason: str, tooltip: str) -> None:
    """Disable `control` and show `reason` as its tooltip, or enable it if `reason` is empty."""
    control.enabled = not reason
    control.tooltip = _wrap_tooltip(escape(reason) or tooltip)


def create_collapsible(
    title: str, content: Container[Any], tooltip: str
) -> tuple[Container[Any], PushButton]:
    """Return a collapsed section that holds `content`, and the button that toggles it."""
    button = PushButton(tooltip=tooltip)
    button.native.setCheckable(True)
    button.native.setStyleSheet("QPushButton { background: transparent; text-align: left; padding: 2px; }")

    def set_expanded(is_expanded: bool) -> None:
        button.text = f"{'▾' if is_expanded else '▸'}  {title}"
        content.native.setHidden(not is_expanded)

    section = create_column(button, content)
    button.native.toggled.connect(set_expanded)
    set_expanded(False)
    return section, button


def create_scroll_area(content: Container[Any]) -> QScrollArea:
    content.margins = (8, 6, 8, 6)
    content.native.layout().setSpacing(2 * _SPACING)
    content.native.layout().addStretch()
    for child in content.native.findChildren(QWidget):
        child.setToolTip(_wrap_tooltip(child.toolTip()))
    area = QScrollArea()
    area.setWidget(content.native)
    area.setWidgetResizable(True)
    area.setFrameShape(QScrollArea.Shape.NoFrame)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    area.setMinimumWidth(_MIN_DOCK_WIDTH)
    return area


def scroll_into_view(panel: QWidget) -> None:
    """Scroll to the bottom of `panel`, a child of the scroll area's content, but not past its top."""
    viewport = panel.parentWidget().parentWidget()
    scroll_bar = viewport.parentWidget().verticalScrollBar()
    scroll_bar.setValue(
        min(panel.y(), max(scroll_bar.value(), panel.geometry().bottom() - viewport.height()))
    )


def create_single_shot_timer(parent: QObject, method: Callable[[], None], delay_ms: int) -> QTimer:
    """Return a timer that calls the bound `method` once after its last `start()`."""
    timer = QTimer(parent)
    timer.setSingleShot(True)
    timer.setInterval(delay_ms)
    timer.timeout.connect(make_weak_callback(method))
    return timer


def make_weak_callback(method: Callable[[], None]) -> Callable[[], None]:
    """Return a slot that does not keep the object of `method` alive.

    PyQt releases a connected closure only two event loop passes after it has deleted the sender.
    """
    reference = WeakMethod(method)

    def call_method() -> None:
        if (bound_method := reference()) is not None:
            bound_method()

    return call_method


def _wrap_tooltip(tooltip: str) -> str:
    """Qt wraps only tooltips that are markup."""
    return tooltip if not tooltip or tooltip.startswith("<p>") else f"<p>{tooltip}</p>"


def _create_container(layout: str, widgets: Sequence[Any]) -> Container[Any]:
    container: Container[Any] = Container(layout=layout, labels=False)
    container.margins = (0, 0, 0, 0)
    container.native.layout().setSpacing(_SPACING)
    for widget in widgets:
        container.native.layout().addWidget(widget.native if isinstance(widget, Widget) else widget)
    return container
