import itertools

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from qtpy.QtCore import QPoint, QPointF, Qt
from qtpy.QtGui import QWheelEvent
from qtpy.QtWidgets import QAbstractButton, QAbstractSlider, QApplication, QComboBox, QLineEdit, QTabBar

from napari_restore import restore_image, restore_repeats, samples
from napari_restore.core.modes import Mode
from napari_restore.plugin import demo
from napari_restore.plugin.layers import storage
from napari_restore.plugin.widgets import dock as dock_module
from napari_restore.settings import OPTIONS, Settings


def test_restore_adds_layers_and_shows_diagnostics(viewer, open_dock, click_and_wait, frames):
    widget = open_dock(Mode.REPEATS)
    assert not widget.restore_button.enabled
    assert "Select an image layer" in widget.restore_button.tooltip
    source = viewer.add_image(frames, name="cells")
    assert widget.input_panel.axes_editor.value == "RYX"
    widget.settings_panel.output_boxes["penalty"].value = True
    click_and_wait(widget)
    assert [layer.name for layer in viewer.layers] == ["cells", "cells restored", "cells MI penalty"]
    first_result = viewer.layers["cells restored"]
    assert_array_equal(first_result.data, restore_repeats(frames).image)
    assert viewer.layers.selection.active is first_result
    tabs = widget.history.diagnostics_panel
    assert "as good as" in tabs.report_label.text().partition("</p>")[0]
    assert [len(series.x) for series in tabs.shift_plot.series] == [3, 3]
    assert tabs.variance_plot.series[-1].y[-1] > tabs.variance_plot.series[-1].y[0]
    assert tabs.table.shape[0] > 0
    for page in range(tabs.count()):
        assert not tabs.widget(page).grab().isNull()

    assert widget.input_panel.layers == [source]
    widget.settings_panel.strength.value = 0.5
    click_and_wait(widget)
    assert len(viewer.layers) == 5
    assert "strength 0.5" in tabs.report_label.text()
    viewer.layers.selection.active = first_result
    assert "strength 1" in tabs.report_label.text()


def test_input_follows_the_selection_and_edited_roles_persist(viewer, open_dock, click_and_wait, frames):
    widget = open_dock(Mode.REPEATS)
    frame_layers = [viewer.add_image(frame) for frame in frames]
    assert "one frame" in widget.progress_panel.status_label.text()
    stack = viewer.add_image(np.stack([frames, frames]), axis_labels="tzyx")
    assert "Mark the axis that holds the repeats" in widget.progress_panel.status_label.text()
    widget.input_panel.axes_editor.role_boxes[0].value = "R"
    widget.input_panel.axes_editor.role_boxes[1].value = "R"
    assert widget.input_panel.axes_editor.value == "_RYX"
    viewer.layers.selection = frame_layers
    assert (widget.input_panel.layer_box.current_choice, widget.input_panel.axes_editor.value) == (
        "3 selected layers",
        "YX",
    )
    click_and_wait(widget)
    assert_array_equal(viewer.layers[-1].data, restore_repeats(frames).image)
    stack.name = "renamed"
    widget.input_panel.layer_box.value = "renamed"
    assert widget.input_panel.axes_editor.value == "_RYX"
    viewer.dims.set_point(1, 2)
    click_and_wait(widget)
    assert viewer.dims.point[1] == 0  # the only index at which the result is visible


def test_axes_come_from_the_file_and_area_limits_the_region(
    viewer, open_dock, click_and_wait, frames, tmp_path
):
    path = tmp_path / "z.tif"
    tifffile.imwrite(
        path, frames, imagej=True, resolution=(2, 2), metadata={"axes": "ZYX", "spacing": 3, "unit": "um"}
    )
    widget = open_dock(Mode.IMAGE)
    viewer.open(path)
    widget.settings_panel.controls["prior"].value = "smooth"
    full_image = restore_image(frames, axes="ZYX", spacing=(3, 0.5, 0.5), prior="smooth").image
    widget.input_panel.area_box.value = "Slice on view"
    viewer.dims.set_point(0, 2)
    click_and_wait(widget)
    assert "from file" in widget.input_panel.note_label.text()
    assert_array_equal(viewer.layers[-1].data, full_image[2:])
    assert viewer.layers[-1].translate[0] == 2
    assert "Only the chosen area" in widget.history.diagnostics_panel.report_label.text()

    widget.input_panel.area_box.value = "Drawn region"
    assert "Draw a rectangle" in widget.progress_panel.status_label.text()
    viewer.layers["Region to restore"].add_rectangles([[[10, 20], [30, 50]]])
    click_and_wait(widget)
    assert_allclose(viewer.layers.selection.active.data, full_image[:, 10:31, 20:51], atol=0.05)


def test_result_is_inserted_below_channels_and_annotations_and_above_occluding_layers(
    viewer, open_dock, click_and_wait, frames
):
    red, _ = viewer.add_image(frames[:2], channel_axis=0, name=["red", "green"])
    viewer.add_points(name="marks")
    widget = open_dock(Mode.IMAGE)
    viewer.layers.selection.active = red
    click_and_wait(widget)
    assert [layer.name for layer in viewer.layers] == ["red", "red restored", "green", "marks"]
    viewer.add_image(frames[2], name="other")
    viewer.layers.selection.active = red
    click_and_wait(widget)
    assert [layer.name for layer in viewer.layers[-2:]] == ["other", "red restored [1]"]


def test_unlabeled_axis_shows_a_depth_hint(viewer, open_dock, frames):
    widget = open_dock(Mode.IMAGE)
    viewer.add_image(frames)
    assert widget.input_panel.axes_editor.value == "_YX"
    assert "If axis 0 is depth" in widget.input_panel.note_label.text()
    widget.input_panel.axes_editor.role_boxes[0].value = "T"
    assert not widget.input_panel.note_label.text()


def test_button_and_key_toggle_the_result(viewer, open_dock, click_and_wait, frames):
    widget = open_dock(Mode.IMAGE)
    source = viewer.add_image(frames[0], blending="additive")
    click_and_wait(widget)
    click_and_wait(widget)
    assert [layer.visible for layer in viewer.layers] == [False, False, True]
    widget.toggle_button.native.click()
    assert [layer.visible for layer in viewer.layers] == [True, False, False]
    [key_action] = [action for key, action in viewer.keymap.items() if str(key) == "B"]
    key_action(viewer)
    assert (source.visible, viewer.layers[-1].visible) == (False, True)
    viewer.window.remove_dock_widget("all")
    assert not [key for key in viewer.keymap if str(key) == "B"]


def test_errors_are_reported_and_the_dock_stays_usable(
    viewer, open_dock, click_and_wait, frames, notifications, monkeypatch
):
    widget = open_dock(Mode.REPEATS)
    viewer.add_image(frames)
    widget.settings_panel.controls["window"].value = "1,5"
    assert "MI window must be an integer" in widget.restore_button.tooltip
    widget.settings_panel.controls["window"].value = ""
    widget.settings_panel.controls["weights"].value = "1 1"
    click_and_wait(widget)
    assert notifications == [widget.progress_panel.status_label.text()]
    assert "2 weights for 3" in notifications[0]
    widget.settings_panel.controls["weights"].value = ""
    with monkeypatch.context() as patch:
        patch.setattr(dock_module.Diagnostics, "from_result", lambda *_, **__: next(iter(())))
        click_and_wait(widget)
    assert "StopIteration" in widget.progress_panel.status_label.text()
    click_and_wait(widget)
    assert len(viewer.layers) == 2


def test_duplicate_frames_suggest_the_image_dock(viewer, open_dock, click_and_wait, frames, notifications):
    viewer.add_image(np.stack([frames[0], frames[0]]))
    click_and_wait(open_dock(Mode.REPEATS))
    assert "use Restore image" in notifications[0]


def test_large_result_is_announced_and_written_to_disk(
    viewer, open_dock, click_and_wait, frames, tmp_path, monkeypatch
):
    monkeypatch.setattr(storage, "_MAX_MEMORY_FRACTION", 0)
    widget = open_dock(Mode.REPEATS)
    viewer.add_image(frames)
    assert widget.settings_panel.store_field.native.isVisibleTo(widget.native)
    widget.settings_panel.store_field.value = tmp_path / "big"
    click_and_wait(widget)
    [directory] = (tmp_path / "big").iterdir()
    assert str(directory) in widget.progress_panel.status_label.text()
    assert_array_equal(viewer.layers[-1].data, restore_repeats(frames).image)


@pytest.mark.parametrize("mode", Mode)
def test_content_fits_a_narrow_dock_and_every_control_has_a_tooltip(
    viewer, open_dock, click_and_wait, frames, mode
):
    widget = open_dock(mode)
    viewer.add_image(np.stack([frames, frames + 1], axis=1), name="long " * 40)
    assert not widget.settings_panel.advanced_container.native.isVisibleTo(widget.native)
    widget.settings_panel.controls["prior"].value = "lines"
    click_and_wait(widget)
    widget.settings_button.native.click()
    QApplication.processEvents()
    assert widget._content.native.minimumSizeHint().width() <= 330  # excluding the scroll bar
    for control_type in (QAbstractButton, QComboBox, QLineEdit, QAbstractSlider):
        for control in widget._content.native.findChildren(control_type):
            ancestors = [control]
            while ancestors[-1].parent() is not widget._content.native:
                ancestors.append(ancestors[-1].parent())
            assert any(item.toolTip() or isinstance(item, QTabBar) for item in ancestors), control


def test_wheel_events_change_no_setting(viewer, open_dock, frames):
    widget = open_dock(Mode.REPEATS)
    viewer.add_image(frames)
    wheel_deltas = QPointF(), QPointF(), QPoint(), QPoint(0, -120)
    wheel_state = Qt.MouseButton.NoButton, Qt.KeyboardModifier.NoModifier, Qt.ScrollPhase.NoScrollPhase, False
    for control in (
        widget.input_panel.axes_editor.role_boxes[0].native,
        widget.settings_panel.strength.native.findChild(QAbstractSlider),
    ):
        QApplication.sendEvent(control, QWheelEvent(*wheel_deltas, *wheel_state))
    assert (widget.input_panel.axes_editor.value, widget.settings_panel.strength.value) == ("RYX", 1)


def test_every_option_has_a_control(open_dock):
    controls = open_dock(Mode.REPEATS).settings_panel.controls
    assert set(controls) == set(OPTIONS) - {"strength", "alpha"}


@pytest.mark.parametrize("mode", Mode)
def test_inapplicable_options_are_not_passed(open_dock, mode):
    panel = open_dock(mode).settings_panel
    for name in ("mu", "smoothness", "temperature", "tolerance", "iterations"):
        panel.controls[name].value = "1" if name == "tolerance" else "2"
    combo_boxes = {name: control for name, control in panel.controls.items() if OPTIONS[name].choices}
    for values in itertools.product(*(box.choices for box in combo_boxes.values())):
        for box, value in zip(combo_boxes.values(), values, strict=True):
            box.value = value
        options = panel.parse_options()
        assert not Settings.from_options(**options).find_ignored_options(mode)
        assert ("mu" in options) == panel.output_boxes["lines"].enabled == (options["prior"] == "lines")


def test_conclusion_of_each_channel_precedes_the_report(viewer, open_dock, click_and_wait, frames):
    data = np.stack([frames, 2 * frames], axis=1)
    viewer.add_image(data, axis_labels="rcyx")
    widget = open_dock(Mode.REPEATS)
    click_and_wait(widget)
    findings = [
        finding for finding in restore_repeats(data, axes="RCYX").report.findings if finding.conclusion
    ]
    paragraphs = widget.history.diagnostics_panel.report_label.text().split("</p>")
    assert len(findings) == 2
    for finding, paragraph in zip(findings, paragraphs, strict=False):
        assert paragraph.endswith(f"<b>Channel {finding.channel_index}: {finding.conclusion}</b>")


def test_demo_shows_the_restored_sample(viewer, open_dock, wait_until, monkeypatch):
    modes = {mode.display_name: mode for mode in Mode}
    monkeypatch.setattr(
        type(viewer.window), "add_plugin_dock_widget", lambda _, __, name: (None, open_dock(modes[name]))
    )
    sample = samples.fluorescence(size=64)
    result = restore_repeats(sample.data)
    widget = demo.populate_viewer(viewer, sample, result)
    wait_until(lambda: not widget.busy)
    assert_array_equal(viewer.layers[-1].data, result.image)
    assert "as good as" in widget.history.diagnostics_panel.report_label.text()
