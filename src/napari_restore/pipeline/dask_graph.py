"""Lazy outputs, as dask arrays with one task for each block."""

from dataclasses import replace
from itertools import product
from typing import Any
from uuid import uuid4

import dask.array
from dask.task_spec import DataNode, Task, TaskRef
from numpy.typing import NDArray

from ..core.execution import ExecutionContext, create_context
from ..core.geometry import Region, to_zyx
from .executor import Executor
from .outputs import OUTPUTS, OutputKey


def build_dask_array(executor: Executor, key: OutputKey, checksums: list[int] | None) -> Any:
    """Return an array with axes (*outer, Z, Y, X) and regular chunks, which zarr requires.

    Each task reads its own block and halo, so only the blocks in progress occupy memory.
    If `checksums` is given, each computation first verifies the input against it.
    """
    stack = executor.stack
    block_spans = executor.compute_block_spans(Region.from_shape(stack.volume_shape))
    chunk_ranges = [[range(index, index + 1) for index in range(length)] for length in stack.outer_shape]
    chunk_ranges += [[range(*span) for span in spans] for spans in block_spans]
    # Workers do not need the sample, so it is not serialized.
    executor = replace(executor, channels=[replace(channel, sample={}) for channel in executor.channels])
    name = f"restore-{key.name}-{uuid4().hex}"
    executor_key, data_key = f"executor-{name}", f"data-{name}"
    graph: dict[Any, Any] = {
        executor_key: Task(executor_key, _verify_input, TaskRef(data_key), checksums),
        data_key: DataNode(data_key, executor),
    }
    for chunk_index in product(*(range(len(ranges)) for ranges in chunk_ranges)):
        ranges = [axis_ranges[index] for axis_ranges, index in zip(chunk_ranges, chunk_index, strict=True)]
        graph[name, *chunk_index] = Task(
            (name, *chunk_index), _compute_chunk, TaskRef(executor_key), key, ranges
        )
    steps = [1] * len(stack.outer_shape) + list(executor.get_level_factors(key.level))
    chunks = tuple(
        tuple(len(indices[::step]) for indices in ranges)
        for ranges, step in zip(chunk_ranges, steps, strict=True)
    )
    return dask.array.Array(graph, name, chunks, dtype=OUTPUTS[key.name].dtype)  # type: ignore[no-untyped-call]


def _verify_input(executor: Executor, checksums: list[int] | None) -> Executor:
    if checksums is not None:
        executor.stack.verify_checksums(checksums, ExecutionContext())
    return executor


def _compute_chunk(executor: Executor, key: OutputKey, ranges: list[range]) -> NDArray[Any]:
    region = Region(to_zyx(axis.start for axis in ranges[-3:]), to_zyx(axis.stop for axis in ranges[-3:]))
    with create_context(threads=1) as context:  # dask supplies the parallelism
        return executor.compute_outputs([key], ranges[:-3], region, context)[0]
