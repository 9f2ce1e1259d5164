import gc
import os
import subprocess
import sys
import threading
import warnings
import weakref

import pytest
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QApplication

from napari_restore import Cancelled
from napari_restore.core.errors import Hint, InputWarning
from napari_restore.core.modes import Mode
from napari_restore.plugin.widgets import dock as dock_module
from napari_restore.plugin.widgets import workers


@pytest.fixture
def blocked_restore(monkeypatch):
    """Block runs at half progress until they are cancelled or the returned event is set."""
    release_event, restore_layers = threading.Event(), dock_module.restore_layers

    def restore_when_released(*arguments, progress, cancel, **options):
        progress(0.5)
        while not release_event.wait(0.01):
            if cancel.is_set():
                raise Cancelled
        return restore_layers(*arguments, progress=progress, cancel=cancel, **options)

    monkeypatch.setattr(dock_module, "restore_layers", restore_when_released)
    return release_event


def test_progress_shows_the_remaining_time_and_cancel_stops_the_run(
    viewer, open_dock, frames, blocked_restore, wait_until, count_threads
):
    widget = open_dock(Mode.REPEATS)
    viewer.add_image(frames)
    gc_thresholds = gc.get_threshold()
    widget.start_run()
    assert "Wait for" in widget.restore_button.tooltip
    assert gc.get_threshold() == gc_thresholds
    wait_until(lambda: "s left" in widget.progress_panel.status_label.text())
    assert widget.progress_panel.progress_bar.value == widget.progress_panel.progress_bar.max / 2
    widget.progress_panel.cancel_button.native.click()
    wait_until(lambda: widget.restore_button.enabled and not count_threads())
    assert (widget.progress_panel.status_label.text(), len(viewer.layers)) == ("Cancelled.", 1)
    assert gc.get_threshold() == gc_thresholds


def test_run_survives_the_removal_of_its_source(viewer, open_dock, frames, blocked_restore, wait_until):
    widget = open_dock(Mode.REPEATS)
    viewer.add_image(frames, scale=(1, 2, 2))
    widget.start_run()
    viewer.layers.clear()
    blocked_restore.set()
    wait_until(lambda: not widget.busy)
    assert [tuple(layer.scale) for layer in viewer.layers] == [(2, 2)]


def test_closing_the_dock_stops_the_run_and_frees_the_widget(
    viewer, open_dock, frames, blocked_restore, wait_until, count_threads
):
    widget = open_dock(Mode.REPEATS)
    viewer.add_image(frames)
    widget.start_run()
    viewer.window.remove_dock_widget(widget.native)
    reference = weakref.ref(widget)
    del widget
    # One pass deletes the Qt widgets. The result must not depend on how many more a timed wait would allow.
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    gc.collect()
    assert reference() is None
    wait_until(lambda: not count_threads())
    QApplication.processEvents()
    viewer.add_image(frames)
    assert len(viewer.layers) == 2


def test_closing_the_viewer_stops_the_run(
    viewer, open_dock, frames, blocked_restore, qtbot, wait_until, count_threads
):
    widget = open_dock(Mode.REPEATS)
    viewer.add_image(frames)
    widget.start_run()
    viewer.close()
    wait_until(lambda: not count_threads())
    qtbot.wait(50)
    assert not viewer.layers


def test_warnings_and_runtime_errors_reach_the_gui_thread(
    viewer, open_dock, click_and_wait, frames, notifications, monkeypatch
):
    def warn_and_fail(*_, **__):
        warnings.warn("hidden by default", DeprecationWarning, stacklevel=1)
        warnings.warn(InputWarning("Ignored.", Hint("To apply it", Mode.IMAGE)), stacklevel=1)
        raise RuntimeError("failure")

    monkeypatch.setattr(dock_module, "restore_layers", warn_and_fail)
    viewer.add_image(frames)
    widget = open_dock(Mode.REPEATS)
    click_and_wait(widget)
    assert notifications == ["Ignored. To apply it, use Restore image.", "failure"]
    assert widget.progress_panel.status_label.text() == "RuntimeError: failure"


EXIT_SCRIPT = """
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QApplication, QWidget
from napari_restore.plugin.widgets.workers import WorkerGroup

application, widget = QApplication([]), QWidget()
worker = WorkerGroup(widget).start_worker(lambda worker: print(worker.cancel.wait()), print)
if {run_event_loop}:
    QTimer.singleShot(0, application.quit)
    application.exec()
    assert worker.cancel.is_set()
"""


@pytest.mark.parametrize("run_event_loop", [True, False])
def test_application_exit_cancels_and_joins_workers(run_event_loop):
    command = [sys.executable, "-c", EXIT_SCRIPT.format(run_event_loop=run_event_loop)]
    assert subprocess.check_output(command, text=True, timeout=120).startswith("True")


def test_opening_a_dock_compiles_kernels_in_the_background(viewer, open_dock, wait_until, monkeypatch):
    monkeypatch.setattr(workers, "_compiled_modes", set())
    widget = open_dock(Mode.REPEATS)
    wait_until(lambda: workers._compiled_modes == {Mode.REPEATS})
    assert not widget.busy


WARMUP_SCRIPT = """
import gc, threading, numba, numpy as np
from napari_restore import restore_image, restore_repeats, samples
from napari_restore.core.modes import Mode
from napari_restore.plugin.widgets.workers import compile_kernels

def get_signatures():
    kernels = (item for item in gc.get_objects() if isinstance(item, numba.core.dispatcher.Dispatcher))
    return {(kernel.__name__, types) for kernel in kernels for types in kernel.signatures}

frames = samples.ultrasound(size=64).data
outputs = ["gain_db", "uncertainty", "penalty", "disagreement"]
drifting = [np.roll(frame, index, axis=0) for index, frame in enumerate(frames)]
for mode, run in [
    (Mode.IMAGE, lambda: restore_image(frames, axes="ZYX", keep=["uncertainty"])),
    (Mode.REPEATS, lambda: restore_repeats(drifting, keep=outputs)),
]:
    compile_kernels(mode, threading.Event())
    signatures = get_signatures()
    run()
    assert signatures and get_signatures() == signatures, get_signatures() - signatures
"""


def test_warmup_compiles_every_kernel_of_a_default_run():
    subprocess.run([sys.executable, "-c", WARMUP_SCRIPT], check=True, timeout=600)


def test_status_reports_compilation(viewer, open_dock, frames, blocked_restore, wait_until):
    import numba

    widget = open_dock(Mode.REPEATS)
    viewer.add_image(frames)
    widget.start_run()
    wait_until(lambda: widget.progress_panel.progress_bar.value > 0)
    with numba.core.event.trigger_event("numba:compile"):
        wait_until(lambda: "Compiling" in widget.progress_panel.status_label.text())
    wait_until(lambda: "Restoring" in widget.progress_panel.status_label.text())


CONCURRENT_RUNS_SCRIPT = """
import time, napari, numpy as np
from qtpy.QtWidgets import QApplication
viewer = napari.Viewer(show=False)
viewer.open_sample("napari-restore", "ct")
names = "Restore repeats", "Restore image"
docks = [viewer.window.add_plugin_dock_widget("napari-restore", name)[1] for name in names]
docks[1].input_panel.area_box.value = "Slice on view"
labels = viewer.add_labels(np.arange(256 * 256).reshape(256, 256) % 999)
for widget in docks:
    widget.start_run()
assert all(widget.busy for widget in docks)
while any(widget.busy for widget in docks):
    labels.refresh()  # napari's own parallel kernel
    QApplication.processEvents()
    time.sleep(0.02)
assert sum("restored" in layer.name for layer in viewer.layers) == 2
viewer.close()
"""


def test_concurrent_runs_work_with_the_workqueue_threading_layer(tmp_path):
    variables = {"NUMBA_THREADING_LAYER": "workqueue", "NAPARI_CONFIG": str(tmp_path / "napari.yaml")}
    subprocess.run(
        [sys.executable, "-c", CONCURRENT_RUNS_SCRIPT], env=os.environ | variables, check=True, timeout=600
    )
