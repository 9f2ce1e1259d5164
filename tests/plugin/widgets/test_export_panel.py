import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from qtpy.QtWidgets import QApplication, QFileDialog

from napari_restore import io, restore_repeats
from napari_restore.core.modes import Mode
from napari_restore.plugin import reading


@pytest.fixture
def queue_dialog_paths(monkeypatch):
    """Queue the paths that the next file dialogs return."""
    paths = []
    monkeypatch.setattr(
        QFileDialog, "getSaveFileName", lambda *_: (str(paths.pop(0)), "OME-TIFF (*.ome.tif)")
    )
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(paths.pop(0)))
    return lambda *new_paths: paths.extend(new_paths)


def test_script_reproduces_the_run_with_any_layer_name(viewer, open_dock, click_and_wait, frames):
    source = viewer.add_image(frames, scale=(1, 0.3, 0.2))
    widget = open_dock(Mode.REPEATS)
    assert "Restore something first" in widget.export_panel.copy_button.tooltip
    widget.settings_panel.strength.value = 1.35
    widget.settings_panel.output_boxes["residual"].value = True
    widget.settings_panel.controls["prior"].value = "lines"
    widget.settings_panel.controls["weights"].value = "1, 2, 1"
    widget.settings_panel.controls["gamma"].value = "inf"
    widget.input_panel.area_box.value = "Drawn region"
    viewer.layers[-1].add_rectangles([np.array([[5, 5], [30, 40]])])
    click_and_wait(widget)
    source.name = "it's \"µ\"\n\\ ']); 1/0 # {x}"
    widget.export_panel.copy_button.native.click()
    exec(QApplication.clipboard().text(), {})
    for original, reproduced in zip(viewer.layers[1:3], viewer.layers[4:], strict=True):
        assert_array_equal(original.data, reproduced.data)
        assert_array_equal(original.translate, reproduced.translate)


def test_script_opens_the_file_of_a_missing_layer(viewer, open_dock, click_and_wait, frames, tmp_path):
    tifffile.imwrite(tmp_path / "a b.tif", frames[0])
    viewer.open(tmp_path / "a b.tif")
    widget = open_dock(Mode.IMAGE)
    click_and_wait(widget)
    script, restored = widget.history.current_run.format_script(), viewer.layers[-1].data
    viewer.layers.clear()
    exec(script, {})
    assert_array_equal(viewer.layers["a b restored"].data, restored)


def test_result_and_noise_model_are_saved(
    viewer, open_dock, click_and_wait, frames, queue_dialog_paths, tmp_path, notifications
):
    viewer.add_image(frames, scale=(1, 0.3, 0.3), units=("pixel", "um", "um"))
    widget = open_dock(Mode.REPEATS)
    click_and_wait(widget)
    queue_dialog_paths(tmp_path / "out", tmp_path / "out", tmp_path / "noise")
    click_and_wait(widget, widget.export_panel.save_button)
    file = io.read(tmp_path / "out.ome.tif")
    assert_array_equal(file.data, viewer.layers[-1].data)
    assert (file.spacing, file.units) == (pytest.approx((0.3, 0.3)), ("µm", "µm"))
    click_and_wait(widget, widget.export_panel.save_button)  # overwriting was not confirmed
    assert "exists" in notifications[0]
    assert "use a file manager" in notifications[0]

    click_and_wait(widget, widget.export_panel.save_noise_button)
    other = viewer.add_image(frames[:2] // 2)
    widget.settings_panel.noise_field.value = tmp_path / "noise.json"
    click_and_wait(widget)
    expected = restore_repeats(other.data, noise=restore_repeats(frames).noise)
    assert_array_equal(viewer.layers[-1].data, expected.image)


def test_saving_never_replaces_the_source_file(
    viewer, open_dock, click_and_wait, frames, queue_dialog_paths, tmp_path, notifications
):
    tifffile.imwrite(path := tmp_path / "raw.tif", frames[0])
    viewer.open(path)
    widget = open_dock(Mode.IMAGE)
    click_and_wait(widget)
    queue_dialog_paths(path)
    click_and_wait(widget, widget.export_panel.save_button)
    assert "never replaced" in notifications[0]
    assert_array_equal(tifffile.imread(path), frames[0])


def test_batch_uses_the_current_settings(
    open_dock, frames, queue_dialog_paths, click_and_wait, tmp_path, notifications
):
    (tmp_path / "in").mkdir()
    tifffile.imwrite(tmp_path / "in" / "good.tif", frames, imagej=True, metadata={"axes": "TYX"})
    (tmp_path / "in" / "bad.tif").write_text("no image")
    widget = open_dock(Mode.REPEATS)
    widget.settings_panel.strength.value = 0.5
    queue_dialog_paths(tmp_path / "in", tmp_path / "out")
    click_and_wait(widget, widget.export_panel.batch_button)
    [output_path] = (tmp_path / "out").glob("good*")
    assert_array_equal(io.read(output_path).data, restore_repeats(frames, strength=0.5).image)
    assert "Restored 1 of 2 files" in widget.progress_panel.status_label.text()
    assert "bad.tif" in widget.progress_panel.status_label.text()
    assert len(notifications) == 1


def test_number_in_the_noise_field_is_the_standard_deviation(viewer, open_dock, click_and_wait, frames):
    viewer.add_image(frames)
    widget = open_dock(Mode.REPEATS)
    widget.settings_panel.noise_field.line_edit.value = "2.5"
    click_and_wait(widget)
    assert_array_equal(viewer.layers[-1].data, restore_repeats(frames, noise=2.5).image)
    assert "noise=2.5," in widget.history.current_run.format_script()


def test_menu_command_opens_a_store_with_its_axes(
    viewer, open_dock, frames, queue_dialog_paths, tmp_path, notifications, wait_until
):
    io.write(tmp_path / "a.ome.zarr", io.ImageFile(frames, "ZYX", (2, 0.5, 0.5), ("mm",) * 3))
    queue_dialog_paths(tmp_path / "missing", tmp_path / "a.ome.zarr")
    reading.open_directory()
    assert "no such file" in notifications[0]
    reading.open_directory()
    assert_array_equal(viewer.layers["a"].scale, (2, 0.5, 0.5))
    widget = open_dock(Mode.IMAGE)
    wait_until(lambda: widget.input_panel.axes_editor.value == "ZYX")
