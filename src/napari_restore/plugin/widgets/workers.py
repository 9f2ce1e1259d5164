"""Background tasks: napari workers with progress and cancellation, and the compilation of kernels."""

import atexit
import threading
from collections.abc import Callable
from functools import cache
from typing import Any
from weakref import WeakSet

import numpy as np
from napari.qt.threading import WorkerBase, WorkerBaseSignals
from qtpy.QtCore import QCoreApplication, QEvent, QObject, QThreadPool, Signal

from ...core.errors import Cancelled
from ...core.execution import CancelEvent
from ...core.modes import Mode
from .messages import notify_warning

_MAX_WORKER_COUNT = 64
_STACK_BYTES = 16 * 2**20  # as for Python's threads on macOS, where Qt's get only 512 KiB
_MIN_PROGRESS_STEP = 0.001
_WARMUP_SIDE = 128  # pixels; large enough for every stage of the default pipeline to run

_workers: WeakSet[Worker] = WeakSet()
_compiled_modes: set[Mode] = set()


class _WorkerSignals(WorkerBaseSignals):  # type: ignore[misc]
    progressed = Signal()


class Worker(WorkerBase):  # type: ignore[misc]
    """Runs `function(worker)`, stores its outcome in `value` or `error`, and emits `returned(worker)`.

    napari's `errored` signal loses a RuntimeError and fails on PySide6, so `work` never raises.
    `quit` cannot interrupt a function, so the function must check the event `cancel`.
    """

    def __init__(self, function: Callable[[Worker], Any]) -> None:
        super().__init__(SignalsClass=_WorkerSignals)
        self._function = function
        self.cancel = threading.Event()
        self.fraction = 0.0
        self.value: Any = None
        self.error: Exception | None = None

    @property
    def succeeded(self) -> bool:
        return self.error is None and not self.cancel.is_set()

    def report_progress(self, fraction: float) -> None:
        if abs(fraction - self.fraction) >= _MIN_PROGRESS_STEP:
            self.fraction = fraction
            self.signals.progressed.emit()

    def work(self) -> Worker:
        try:
            _register_compilation_listener()
            self.value = self._function(self)
        except Cancelled:
            self.cancel.set()
        except Exception as error:
            self.error = error
        return self


class WorkerGroup(QObject):  # type: ignore[misc]
    """The workers of one dock widget. Its signals and callbacks run on the GUI thread."""

    status_changed = Signal()  # progress, completion, or the start or end of a compilation
    window_closing = Signal()

    def __init__(self, widget: QObject) -> None:
        super().__init__(widget)
        self._callbacks: dict[Worker, Callable[[Worker], object]] = {}
        compilation_monitor.changed.connect(self.status_changed)

    @property
    def is_idle(self) -> bool:
        return not self._callbacks

    def start_worker(
        self, function: Callable[[Worker], Any], on_finished: Callable[[Worker], object]
    ) -> Worker:
        """Run `function` in the background. It can outlive the dock, so it must not reference it."""
        worker = Worker(function)
        worker.signals.progressed.connect(self.status_changed)
        worker.signals.warned.connect(self._on_warned)
        worker.signals.returned.connect(self._on_returned)
        self._callbacks[worker] = on_finished
        _workers.add(worker)
        get_thread_pool().start(worker)
        self.parent().window().installEventFilter(self)
        return worker

    def abandon_workers(self) -> None:
        """Cancel all workers and drop their callbacks. It calls no Qt object, as those may be deleted."""
        for worker in self._callbacks:
            worker.cancel.set()
        self._callbacks.clear()

    def eventFilter(self, _: QObject, event: QEvent) -> bool:
        # A closed window may be deleted much later. The user can still reject a spontaneous close event.
        if event.type() == QEvent.Type.Close and not event.spontaneous():
            self.window_closing.emit()
        return False

    def _on_warned(self, showwarning_arguments: tuple[Any, ...]) -> None:
        notify_warning(showwarning_arguments[0])

    def _on_returned(self, worker: Worker) -> None:
        if on_finished := self._callbacks.pop(worker, None):
            on_finished(worker)
            self.status_changed.emit()


@cache
def get_thread_pool() -> QThreadPool:
    """Return the workers' pool. In Qt's global one, with one thread per core, a run would block others."""
    pool = QThreadPool()
    pool.setMaxThreadCount(_MAX_WORKER_COUNT)
    pool.setStackSize(_STACK_BYTES)
    QCoreApplication.instance().aboutToQuit.connect(_stop_workers)  # quitting need not close the window
    atexit.register(_stop_workers)  # a script need not run the event loop
    return pool


def _stop_workers() -> None:
    for worker in _workers:
        worker.cancel.set()
    get_thread_pool().waitForDone()


class _CompilationMonitor(QObject):  # type: ignore[misc]
    """Tracks whether numba is compiling. Loading a kernel from its cache does not count."""

    changed = Signal()
    depth = 0  # of nested compilations, which numba serializes with a lock

    def update_depth(self, increment: int) -> None:
        previous_depth, self.depth = self.depth, max(0, self.depth + increment)
        if not (previous_depth and self.depth):
            self.changed.emit()


compilation_monitor = _CompilationMonitor()


@cache
def _register_compilation_listener() -> None:
    from numba.core import event  # too slow to import on the GUI thread

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: Any) -> None:
            compilation_monitor.update_depth(1)

        def on_end(self, _: Any) -> None:
            compilation_monitor.update_depth(-1)

    event.register("numba:compile", Listener())


def compile_kernels(mode: Mode, cancel: CancelEvent) -> None:
    """Restore a small image with the default options, once per process and mode."""
    if mode in _compiled_modes:
        return
    from ...api import RESTORE_FUNCTIONS

    y, x = np.mgrid[:_WARMUP_SIDE, :_WARMUP_SIDE]
    spot = 8 * np.exp(-((y - 14) ** 2 + (x - 22) ** 2) / 4)  # faint, so that the residual constraint acts
    frames = np.random.default_rng(0).poisson(12 + 8 * np.sin(y / 9) * np.cos(x / 7) + spot, (3, *y.shape))
    RESTORE_FUNCTIONS[mode](
        frames if mode.reduced_axis else frames[0], keep=["gain_db"], threads=1, cancel=cancel
    )
    _compiled_modes.add(mode)
