"""The progress bar and status line of a dock, which runs one foreground task at a time."""

import time
from bisect import bisect_right
from collections.abc import Callable
from typing import Any

from magicgui.widgets import ProgressBar, PushButton

from .controls import create_column, create_row, create_single_shot_timer, create_text_label, set_text_or_hide
from .messages import notify_error
from .workers import Worker, WorkerGroup, compilation_monitor

BUSY_REASON = "Wait for the current task to finish, or cancel it."
_PROGRESS_STEP_COUNT = 1000
_COUNTDOWN_INTERVAL_MS = 250
# An estimate needs this elapsed time, and either this progress or the maximum warm-up time.
_MIN_ELAPSED_SECONDS, _MIN_FRACTION, _MAX_WARMUP_SECONDS = 1, 0.02, 30


class EtaEstimator:
    """Extrapolates the rate of the second half of the elapsed time, since a run's start is atypical."""

    def __init__(self, now: float, fraction: float) -> None:
        self._times, self._fractions = [now], [fraction]

    def estimate_remaining_seconds(self, now: float, fraction: float) -> float | None:
        """Record the completed `fraction` at `now`, in seconds. Return None during the warm-up."""
        times, fractions = self._times, self._fractions
        if fraction > fractions[-1]:
            times.append(now)
            fractions.append(fraction)
        elapsed = now - times[0]
        is_warming_up = fraction - fractions[0] < _MIN_FRACTION and elapsed < _MAX_WARMUP_SECONDS
        if is_warming_up or elapsed < _MIN_ELAPSED_SECONDS or times[-1] == times[0]:
            return None
        midpoint = bisect_right(times, (times[0] + times[-1]) / 2) - 1
        rate = (fractions[-1] - fractions[midpoint]) / (times[-1] - times[midpoint])
        return max(0.0, (1 - fraction) / rate - (now - times[-1]))


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{round(seconds / 60)} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"


class ProgressPanel:
    def __init__(self, workers: WorkerGroup, on_changed: Callable[[], None]) -> None:
        self._workers, self._on_changed = workers, on_changed
        self._worker: Worker | None = None
        self._task_title = self._message = self._disabled_reason = ""
        self._eta = EtaEstimator(0, 0)
        self._countdown_timer = create_single_shot_timer(workers, self._refresh, _COUNTDOWN_INTERVAL_MS)
        self.progress_bar = ProgressBar(min=0, max=_PROGRESS_STEP_COUNT, tooltip="The completed fraction.")
        self.cancel_button = PushButton(text="Cancel", tooltip="Stop now. Partial results are discarded.")
        self.status_label = create_text_label()
        self._progress_row = create_row(self.progress_bar, self.cancel_button)
        self.container = create_column(self._progress_row, self.status_label)
        self.cancel_button.changed.connect(self._cancel_task)
        workers.status_changed.connect(self._refresh)

    @property
    def is_busy(self) -> bool:
        return self._worker is not None

    def start_task(
        self, title: str, function: Callable[[Worker], Any], on_success: Callable[[Any], object]
    ) -> None:
        """Run `function` in a worker, and pass its value to `on_success` unless it fails or is cancelled."""

        def on_finished(worker: Worker) -> None:
            self._worker = None
            if worker.cancel.is_set():
                self.set_message("Cancelled.")
            elif worker.error is not None:
                self.set_message(notify_error(worker.error))
            else:
                on_success(worker.value)
            self._on_changed()

        self._worker = self._workers.start_worker(function, on_finished)
        self._task_title, self._message, self._eta = title, "", EtaEstimator(time.monotonic(), 0)
        self._on_changed()

    def set_message(self, message: str) -> None:
        self._message = message
        self._refresh()

    def set_disabled_reason(self, reason: str) -> None:
        """Show why no run can start, or nothing if `reason` is empty."""
        self._disabled_reason = reason
        self._refresh()

    def _refresh(self) -> None:
        self._progress_row.native.setHidden(self._worker is None)
        if self._worker is None:
            is_compiling = compilation_monitor.depth and not self._workers.is_idle
            note = self._disabled_reason or ("Compiling, which is needed only once…" if is_compiling else "")
            status = "\n".join(filter(None, [self._message, note]))
        else:
            self.progress_bar.value = round(_PROGRESS_STEP_COUNT * self._worker.fraction)
            status = self._format_progress(self._worker)
            if not self._workers.is_idle:  # an abandoned task never finishes
                self._countdown_timer.start()
        set_text_or_hide(self.status_label, status)

    def _format_progress(self, worker: Worker) -> str:
        if worker.cancel.is_set():
            return "Cancelling, once this step is compiled…" if compilation_monitor.depth else "Cancelling…"
        if compilation_monitor.depth:
            self._eta = EtaEstimator(time.monotonic(), worker.fraction)
            return "Compiling for this computer, which is needed only once…"
        seconds = self._eta.estimate_remaining_seconds(time.monotonic(), worker.fraction)
        return self._task_title + ("…" if seconds is None else f": about {format_duration(seconds)} left.")

    def _cancel_task(self) -> None:
        if self._worker is not None:
            self._worker.cancel.set()
            self._refresh()
