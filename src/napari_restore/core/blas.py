"""Limit BLAS to one thread. Its own threads run 25 to 50 times slower when nested in a thread pool."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from typing import Any


def limit_blas_threads() -> Any:
    """Apply the limit and return a context manager that lifts it. MKL and OpenMP need it in each thread."""
    return _get_threadpool_controller().limit(limits=1, user_api="blas")


@cache
def _get_threadpool_controller() -> Any:
    import scipy.linalg  # noqa: F401  (kernels call SciPy's BLAS, which is detected only once loaded)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


class _SharedBlasLimit:
    """A reference-counted limit, because it is process-wide in most builds and runs may overlap.

    threadpoolctl lets only the thread that set a limit lift it, so a dedicated thread does both.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reference_count = 0
        self._limit = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._reference_count == 0:
                self._owner_thread = ThreadPoolExecutor(1, "napari-restore-blas")
                self._owner_thread.submit(lambda: self._limit.enter_context(limit_blas_threads())).result()
            self._reference_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._reference_count -= 1
            if self._reference_count == 0:
                self._owner_thread.submit(self._limit.close)
                self._owner_thread.shutdown()


SHARED_BLAS_LIMIT = _SharedBlasLimit()
