import gc
import threading

import numpy as np
import pytest

from napari_restore.core.modes import Mode

TIMEOUT_SECONDS = 300  # allows for compiling the kernels on a loaded machine


@pytest.fixture
def frames():
    """Three photon-limited repeats of one scene, of shape (3, 48, 64)."""
    y, x = np.mgrid[:48, :64]
    scene = 20 + 12 * np.sin(y / 7) * np.cos(x / 9) + 25 * (np.hypot(y - 20, x - 30) < 9)
    return np.random.default_rng(0).poisson(scene, (3, *scene.shape)).astype(np.uint16)


@pytest.fixture(autouse=True)
def _isolate_home_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("pathlib.Path.home", lambda: tmp_path)


@pytest.fixture
def wait_until(qtbot):
    return lambda condition: qtbot.waitUntil(condition, timeout=1000 * TIMEOUT_SECONDS)


@pytest.fixture
def count_threads(qapp):
    """Count the running workers and the threads of their execution contexts."""
    from napari_restore.plugin.widgets.workers import get_thread_pool

    return lambda: (
        get_thread_pool().activeThreadCount()
        + sum(thread.name.startswith("napari-restore") for thread in threading.enumerate())
    )


@pytest.fixture
def viewer(make_napari_viewer, qtbot, wait_until, count_threads):
    """A real viewer. The test fails if it leaks a widget or a thread."""
    viewer = make_napari_viewer(strict_qt=True)
    yield viewer
    if hasattr(viewer.window, "_qt_window"):
        viewer.window.remove_dock_widget("all")
    wait_until(lambda: not count_threads())
    qtbot.wait(10)
    gc.collect()


@pytest.fixture
def open_dock(viewer, monkeypatch):
    """Open the dock of a mode, without compiling kernels in the background."""
    from napari_restore.plugin.widgets import dock, workers

    monkeypatch.setattr(workers, "_compiled_modes", set(Mode))

    def create_widget(mode):
        widget = {cls.mode: cls for cls in dock.RestoreWidget.__subclasses__()}[mode](viewer)
        viewer.window.add_dock_widget(widget, name=mode.display_name)
        return widget

    return create_widget


@pytest.fixture
def click_and_wait(wait_until):
    """Click a button, by default Restore, and wait until the dock is idle."""

    def click_button(widget, button=None):
        button = button or widget.restore_button
        wait_until(lambda: button.enabled)
        button.native.click()
        wait_until(lambda: not widget.busy)

    return click_button


@pytest.fixture
def notifications(monkeypatch):
    """The messages of napari's notifications, which are not displayed."""
    from napari.utils.notifications import notification_manager

    messages = []
    monkeypatch.setattr(type(notification_manager), "dispatch", lambda _, item: messages.append(item.message))
    return messages
