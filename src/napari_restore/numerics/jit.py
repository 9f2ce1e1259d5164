"""Numba compilation with the project's options."""

from collections.abc import Callable
from typing import cast

import numba
from numba.extending import register_jitable

_OPTIONS = {
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    "no_cfunc_wrapper": True,
}


def kernel[F: Callable[..., object]](function: F) -> F:
    """Compile a serial kernel that releases the GIL, for concurrent calls by `ExecutionContext`.

    `parallel=True` is never used, because it can abort a viewer that also uses Numba's thread pool.
    Kernels may reassociate sums but preserve NaN. The cache is not invalidated by a change in another file,
    so a kernel calls only kernels in the same file.
    """
    options = {"nogil": True, **_OPTIONS}
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no writable cache directory: compile in each process
        return cast(F, numba.njit(**options)(function))


def kernel_helper[F: Callable[..., object]](function: F) -> F:
    """Register a function that only kernels call. It is not recompiled for each literal argument."""
    return cast(F, register_jitable(**_OPTIONS)(function))
