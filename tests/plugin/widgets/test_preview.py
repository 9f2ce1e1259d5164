import numpy as np
import pytest
from numpy.testing import assert_allclose

from napari_restore import restore_repeats
from napari_restore.core.modes import Mode
from napari_restore.plugin.widgets import preview


@pytest.fixture
def wait_for_preview(wait_until):
    """Wait until the preview is current, and return its pixels and their slices in the source."""

    def get_preview(widget):
        wait_until(lambda: widget.preview.is_current)
        layer = widget.preview.layer
        starts = np.rint(layer.translate / layer.scale).astype(int)
        return layer.data, tuple(map(slice, starts, starts + layer.data.shape, strict=True))

    return get_preview


def test_preview_follows_the_view_and_matches_the_full_result(
    viewer, open_dock, frames, wait_for_preview, monkeypatch
):
    fit_calls, fit_model = [], preview._fit_model
    monkeypatch.setattr(
        preview, "_fit_model", lambda *arguments: fit_calls.append(1) or fit_model(*arguments)
    )
    data = np.stack([frames, 2 * frames[::-1]], axis=1)
    source = viewer.add_image(data, axis_labels="rcyx", scale=(1, 1, 2, 2))
    widget = open_dock(Mode.REPEATS)
    full_result = restore_repeats(data, axes="RCYX", spacing=(2, 2))
    widget.settings_panel.live_preview.value = True
    pixels, key = wait_for_preview(widget)
    assert_allclose(pixels, full_result.image[key], atol=0.05)
    assert viewer.layers.selection.active is source

    viewer.dims.set_point(1, 1)
    viewer.scene.camera.zoom *= 4
    for x in range(30, 50):
        viewer.scene.camera.center = (0, 40, x)
    widget.settings_panel.strength.value = 1.5
    pixels, key = wait_for_preview(widget)
    assert key[0] == slice(1, 2)
    assert 0 < key[2].start < 24 < key[2].stop < 64
    assert_allclose(pixels, restore_repeats(data, axes="RCYX", strength=1.5).image[key], atol=0.05)
    assert len(fit_calls) == 1

    widget.settings_panel.controls["prior"].value = "lines"
    pixels, key = wait_for_preview(widget)
    assert_allclose(
        pixels, restore_repeats(data, axes="RCYX", strength=1.5, prior="lines").image[key], atol=0.2
    )
    source.contrast_limits = (5, 50)
    assert widget.preview.layer.contrast_limits == [5, 50]
    widget.settings_panel.live_preview.value = False
    assert list(viewer.layers) == [source]


def test_stopping_the_preview_removes_its_layer(
    viewer, open_dock, frames, wait_for_preview, click_and_wait, wait_until
):
    source = viewer.add_image(frames)
    widget = open_dock(Mode.REPEATS)
    live_preview = widget.settings_panel.live_preview

    live_preview.value = True
    wait_until(lambda: not widget.workers.is_idle or widget.preview.is_current)
    live_preview.value = False
    wait_until(lambda: widget.workers.is_idle)
    assert list(viewer.layers) == [source]

    live_preview.value = True
    wait_for_preview(widget)
    viewer.layers.remove(widget.preview.layer)
    assert not live_preview.value

    live_preview.value = True
    wait_for_preview(widget)
    click_and_wait(widget)
    assert [layer.name for layer in viewer.layers] == ["frames", "frames restored"]

    live_preview.value = True
    wait_for_preview(widget)
    viewer.window.remove_dock_widget("all")
    assert len(viewer.layers) == 2


def test_toggling_the_preview_shows_the_source_and_no_earlier_result(
    viewer, open_dock, frames, wait_for_preview, click_and_wait
):
    source = viewer.add_image(frames, blending="additive")
    widget = open_dock(Mode.REPEATS)
    click_and_wait(widget)
    widget.settings_panel.live_preview.value = True
    wait_for_preview(widget)
    widget.toggle_result()
    assert [layer for layer in viewer.layers if layer.visible] == [source]
    widget.settings_panel.live_preview.value = False
    assert [layer.name for layer in viewer.layers if layer.visible] == ["frames restored"]


def test_preview_can_be_restarted_in_a_visible_window(viewer, open_dock, frames, wait_for_preview, qtbot):
    viewer.show()
    viewer.add_image(frames)
    widget = open_dock(Mode.REPEATS)
    for _ in range(3):
        widget.settings_panel.live_preview.value = True
        wait_for_preview(widget)
        qtbot.wait(50)
        widget.settings_panel.live_preview.value = False
        viewer.scene.camera.zoom *= 1.1
        qtbot.wait(50)
    assert len(viewer.layers) == 1


def test_preview_reports_errors_and_is_removed_with_its_source(
    viewer, open_dock, frames, wait_for_preview, wait_until
):
    source = viewer.add_image(frames)
    widget = open_dock(Mode.REPEATS)
    widget.settings_panel.controls["weights"].value = "1 1"
    widget.settings_panel.live_preview.value = True
    wait_until(lambda: "No preview. There are 2 weights" in widget.progress_panel.status_label.text())
    widget.settings_panel.controls["weights"].value = ""
    wait_for_preview(widget)
    viewer.scene.camera.center = (0, 1e4, 0)
    wait_until(lambda: "come into view" in widget.progress_panel.status_label.text())
    viewer.layers.selection.active = source
    viewer.layers.remove_selected()
    wait_until(lambda: not viewer.layers)


def test_preview_and_report_warn_of_unmeasurable_noise(viewer, open_dock, wait_for_preview, click_and_wait):
    viewer.add_image(100.0 * (np.indices((64, 64)).sum(axis=0) > 50))
    widget = open_dock(Mode.IMAGE)
    widget.settings_panel.live_preview.value = True
    wait_for_preview(widget)
    status = widget.progress_panel.status_label.text()
    assert "The noise could not be measured" in status
    assert "under More settings" in status
    click_and_wait(widget)
    assert "<b>The noise could not be measured" in widget.history.diagnostics_panel.report_label.text()
