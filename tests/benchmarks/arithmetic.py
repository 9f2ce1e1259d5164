"""Compare the single-core throughput of the patch prior's kernels with a float32 BLAS matrix product.

Run `python tests/benchmarks/arithmetic.py`. It also counts the vector instructions in their assembly.
"""

import re
import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from timeit import repeat
from unittest.mock import patch

import numba
import numpy as np
from scipy.ndimage import gaussian_filter
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from real_cases import print_table

from napari_restore import restore_image
from napari_restore.priors.patches import kernels

PATCH_SIZE, GROUP_SIZE, CANDIDATE_COUNT = 64, kernels.GROUP_SIZE, 15 * 15
# The distances, the Gram matrix and the filtering, then one inverse and two products.
OPERATIONS_PER_GROUP = (
    3 * CANDIDATE_COUNT * PATCH_SIZE
    + 2 * (2 * GROUP_SIZE * GROUP_SIZE * PATCH_SIZE)
    + 3 * (2 * GROUP_SIZE**3)
)
OPERATIONS = {
    "whitened": lambda image, variance, corners, *_: len(corners) * 2 * PATCH_SIZE * PATCH_SIZE,
    "classify": lambda patches, axes, *_: len(patches) * 2 * axes.size,
    "filter_by_component": lambda image, patches, corners, *_: len(corners) * 2 * PATCH_SIZE * PATCH_SIZE,
    "filter_groups": lambda image, pilot, variance, distance_penalty, references, *_: (
        len(references) * OPERATIONS_PER_GROUP
    ),
}


def measure_blas_rate(side=1024):
    matrix = np.ones((side, side), np.float32)
    with threadpool_limits(1):
        return 2 * side**3 / min(repeat(lambda: matrix @ matrix, number=1, repeat=20))


def profile_restoration(image):
    """Return the total seconds, and the operation count and seconds of each kernel."""
    operations, seconds = Counter(), Counter()

    def instrument_kernel(name, kernel):
        def call_kernel(*arguments):
            start = time.perf_counter()
            result = kernel(*arguments)
            seconds[name] += time.perf_counter() - start
            operations[name] += OPERATIONS[name](*arguments)
            return result

        return call_kernel

    with ExitStack() as stack:
        for name in OPERATIONS:
            stack.enter_context(patch.object(kernels, name, instrument_kernel(name, getattr(kernels, name))))
        start = time.perf_counter()
        restore_image(image, noise=1.0, threads=1)
        return time.perf_counter() - start, operations, seconds


def count_vector_instructions(kernel):
    """Return how many of the x86 float32 additions and multiplications are packed."""
    uncached = numba.jit(**kernel.targetoptions)(kernel.py_func)  # cached code has no assembly
    uncached.compile(kernel.signatures[0])
    suffixes = re.findall(
        r"v(?:add|sub|mul|fn?m(?:add|sub)\d+)(ps|ss)\s", uncached.inspect_asm(uncached.signatures[0])
    )
    return f"{suffixes.count('ps')} of {len(suffixes)}"


def generate_rows():
    rng = np.random.default_rng(0)
    # The image is textured everywhere, so that no group is skipped and the operation count is exact.
    image = 20 * gaussian_filter(rng.normal(size=(1024, 1024)), 2) + rng.normal(size=(1024, 1024))
    restore_image(image[:128, :128], noise=1.0)
    runs, rates = zip(*((profile_restoration(image), measure_blas_rate()) for _ in range(5)), strict=True)
    (total_seconds, operations, seconds), blas_rate = min(runs, key=lambda run: run[0]), max(rates)
    yield "Kernel", "Operations a pixel", "Share of the call", "GFLOP/s", "Of BLAS", "Vector instructions"
    for name in OPERATIONS:
        rate = operations[name] / seconds[name]
        cells = f"{seconds[name] / total_seconds:.0%}", f"{rate / 1e9:.0f}", f"{rate / blas_rate:.0%}"
        yield (
            f"`{name}`",
            operations[name] // image.size,
            *cells,
            count_vector_instructions(getattr(kernels, name)),
        )
    yield "BLAS, 1024 x 1024", "", "", f"{blas_rate / 1e9:.0f}", "100%", ""


if __name__ == "__main__":
    print_table(generate_rows())
