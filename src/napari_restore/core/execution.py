"""Parallel maps, progress reporting and cancellation."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from numbers import Integral
from typing import Protocol

from .blas import SHARED_BLAS_LIMIT, limit_blas_threads
from .errors import Cancelled, InputError

type ProgressCallback = Callable[[float], object]

_MAX_THREAD_COUNT = 64  # NumPy's OpenBLAS has buffers for this many concurrent callers
_CANCEL_POLL_SECONDS = 0.05


class CancelEvent(Protocol):
    """The read-only interface of `threading.Event`."""

    def is_set(self) -> bool: ...


class _RunState:
    """The state that all contexts of one run share."""

    def __init__(
        self, thread_count: int, progress: ProgressCallback | None, cancel: CancelEvent | None
    ) -> None:
        self.thread_count, self.progress, self.cancel = thread_count, progress, cancel
        # Limits the running threads, including the caller's. The pool is larger, to allow for blocked ones.
        self.idle_slots = threading.Semaphore(thread_count - 1)
        self.pool = ThreadPoolExecutor(thread_count * _MAX_THREAD_COUNT, "napari-restore", limit_blas_threads)
        self.is_stopping = False
        self.completed_fraction = 0.0
        self.progress_lock = threading.Lock()

    @contextmanager
    def release_slot(self) -> Iterator[None]:
        """Let another thread run while the calling thread blocks."""
        self.idle_slots.release()
        try:
            yield
        except KeyboardInterrupt:
            self.is_stopping = True  # or no slot would become idle until the workers finish
            raise
        finally:
            self.idle_slots.acquire()


class ExecutionContext:
    """A task within a run, which accounts for the fraction `weight` of the run's progress.

    `ExecutionContext()` is serial and reports nothing. `create_context` starts a parallel run.
    """

    def __init__(self, state: _RunState | None = None, weight: float = 1.0) -> None:
        self._state = state or _RunState(1, None, None)
        self._weight = self._remaining_weight = weight

    def raise_if_cancelled(self) -> None:
        """Raise `Cancelled` if the run was cancelled. Call it at least every few tenths of a second."""
        if self._state.is_stopping or (self._state.cancel is not None and self._state.cancel.is_set()):
            raise Cancelled

    def create_subtask(self, fraction: float) -> ExecutionContext:
        """Return a context that accounts for `fraction` of this task."""
        return ExecutionContext(self._state, self._consume_weight(fraction))

    def report_progress(self, fraction: float = 1.0) -> None:
        """Report a further `fraction` of this task as complete, and check for cancellation."""
        self.raise_if_cancelled()
        state = self._state
        if state.progress is not None and (increment := self._consume_weight(fraction)):
            with state.progress_lock:
                state.completed_fraction = min(1.0, state.completed_fraction + increment)
                state.progress(state.completed_fraction)

    def map[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Call `function` on each item in parallel, and return the results in order. Completes this task."""
        return self.map_with_context(lambda item, _: function(item), items)

    def map_with_context[T, R](
        self,
        function: Callable[[T, ExecutionContext], R],
        items: Iterable[T],
        max_concurrency: int = _MAX_THREAD_COUNT,
    ) -> list[R]:
        """Like `map`, but pass each call a subtask, through which it can use the idle threads."""

        def process_item(item: T) -> R:
            self.raise_if_cancelled()
            subtask = ExecutionContext(self._state, item_weight)
            result = function(item, subtask)
            subtask.report_progress()
            return result

        items = list(items)
        item_weight = self._consume_weight(1.0) / max(1, len(items))
        worker_count = min(len(items), self._state.thread_count, max_concurrency)
        if worker_count < 2:
            return [process_item(item) for item in items]
        return _map_in_parallel(self._state, process_item, items, worker_count)

    def wait_for(self, event: threading.Event) -> None:
        """Block until `event` is set or the run is cancelled, without occupying a thread slot."""
        with self._state.release_slot():
            while not event.wait(_CANCEL_POLL_SECONDS):
                self.raise_if_cancelled()

    def _consume_weight(self, fraction: float) -> float:
        weight = min(self._remaining_weight, fraction * self._weight)
        self._remaining_weight -= weight
        return weight


def _map_in_parallel[T, R](
    state: _RunState, function: Callable[[T], R], items: list[T], max_worker_count: int
) -> list[R]:
    """Process `items` on the calling thread, and before each item start a worker for every idle slot.

    Calls may nest, so the threads stay busy both with many small items and with one last large item.
    """
    queue = deque(enumerate(items))
    results: dict[int, R] = {}
    errors: dict[int, Exception] = {}
    workers: list[Future[None]] = []

    def process_next_item() -> None:
        try:
            index, item = queue.popleft()
        except IndexError:  # another thread took the last item
            return
        try:
            results[index] = function(item)
        except Exception as error:
            errors[index] = error
            queue.clear()

    def run_worker() -> None:
        try:
            while queue:
                process_next_item()
        finally:
            state.idle_slots.release()

    while queue:
        while len(workers) < min(len(queue), max_worker_count) - 1 and state.idle_slots.acquire(
            blocking=False
        ):
            workers.append(state.pool.submit(run_worker))
        process_next_item()
    if not all(worker.done() for worker in workers):
        with state.release_slot():
            wait(workers)
    for worker in workers:
        worker.result()
    if errors:
        raise errors[min(errors)]  # the error that a serial run would raise
    return [results[index] for index in range(len(items))]


def resolve_thread_count(threads: int | None) -> int:
    """Validate the public option `threads`, and replace None by the number of usable cores."""
    from dask.system import CPU_COUNT  # honors affinity and container limits

    if threads is not None and not (isinstance(threads, Integral) and threads >= 1):
        raise InputError(f"threads must be an integer of 1 or more, not {threads!r}.")
    return int(min(threads or CPU_COUNT, _MAX_THREAD_COUNT))


@contextmanager
def create_context(
    threads: int | None = None, progress: ProgressCallback | None = None, cancel: CancelEvent | None = None
) -> Iterator[ExecutionContext]:
    """Start a run, and join its threads on exit. The parameters are those of `restore_image`."""
    if cancel is not None and not hasattr(cancel, "is_set"):
        raise InputError(f"cancel must be a threading.Event, not {cancel!r}.")
    if progress is not None and not callable(progress):
        raise InputError(f"progress must be a function that takes the completed fraction, not {progress!r}.")
    state = _RunState(resolve_thread_count(threads), progress, cancel)
    with SHARED_BLAS_LIMIT, limit_blas_threads():
        try:
            yield ExecutionContext(state)
        finally:
            state.is_stopping = True
            state.pool.shutdown()
    if progress is not None:
        progress(1.0)


class ComputeOnceCache[K, V]:
    """A picklable cache in which concurrent requests for one key share one computation."""

    def __init__(self, values: dict[K, V] | None = None) -> None:
        self.values = values or {}
        self._pending: dict[K, threading.Event] = {}

    def get_or_compute(self, key: K, compute: Callable[[], V], context: ExecutionContext) -> V:
        """If the computing thread fails or is cancelled, one of the waiting threads calls its `compute`."""
        while key not in self.values:
            finished = threading.Event()
            if (pending := self._pending.setdefault(key, finished)) is not finished:
                context.wait_for(pending)
                continue
            try:
                if key not in self.values:
                    self.values[key] = compute()
            finally:
                del self._pending[key]
                finished.set()
        return self.values[key]

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.values.copy(),)
