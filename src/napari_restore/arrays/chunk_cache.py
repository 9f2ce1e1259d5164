"""Read regions of a dask array at a cost that does not grow with the array.

dask's own slicing traverses the whole graph for each read, which takes 0.25 s for a stack of 3000 files.
"""

import threading
from bisect import bisect_left, bisect_right
from collections import Counter, OrderedDict, defaultdict
from contextlib import ExitStack
from itertools import accumulate, product
from math import prod
from typing import Any

import dask.core
import numpy as np
from dask.core import get_dependencies
from dask.local import get_sync
from dask.sizeof import sizeof
from dask.task_spec import DataNode, TaskRef
from dask.typing import Key
from numpy.typing import NDArray

from ..core.geometry import Span

_CACHE_BYTES = 2**28  # two chunks of dask's default size
_MAX_CHUNK_COUNT = 200_000  # materializing a graph of this size takes several seconds
_LOCK_STRIPE_COUNT = 1024

type Graph = dict[Key, Any]


def wrap_dask_array(array: Any) -> Any:
    """Return a `CachedDaskArray`, or `array` where dask does better: for huge chunks, or on a cluster."""
    if array.npartitions > _MAX_CHUNK_COUNT or prod(array.chunksize) * array.itemsize > _CACHE_BYTES:
        return array
    graph = dict(array.__dask_graph__())
    if any(isinstance(node, TaskRef) for node in graph.values()):
        return array
    return CachedDaskArray(graph, array.name, array.chunks, array.dtype)


class _BoundedCache:
    """Holds up to `_CACHE_BYTES`. Evicts the least recently used entry of the lowest priority."""

    def __init__(self) -> None:
        self._entries: defaultdict[int, OrderedDict[Key, Any]] = defaultdict(OrderedDict)
        self._byte_count = 0
        self._lock = threading.Lock()

    def get_value(self, key: Key, priority: int = 0) -> Any:
        """Return None for a key that is absent."""
        with self._lock:
            if key in (entries := self._entries[priority]):
                entries.move_to_end(key)
            return entries.get(key)

    def add_value(self, key: Key, value: Any, priority: int = 0) -> None:
        with self._lock:
            if key not in self._entries[priority]:
                self._entries[priority][key] = value
                self._byte_count += sizeof(value)
            while self._byte_count > _CACHE_BYTES:
                lowest = min(level for level, entries in self._entries.items() if entries)
                self._byte_count -= sizeof(self._entries[lowest].popitem(last=False)[1])


class CachedDaskArray:
    """Computes chunks on the calling thread, and caches them and the results of the tasks that they share.

    A shared task, such as the mean in `x - x.mean(0)`, has a cache priority equal to its dependent count.
    """

    def __init__(
        self, graph: Graph, name: str, chunks: tuple[tuple[int, ...], ...], dtype: np.dtype[Any]
    ) -> None:
        self.shape, self.dtype = tuple(map(sum, chunks)), dtype
        self._graph, self._name, self._chunks = graph, name, chunks
        self._boundaries = [[0, *accumulate(lengths)] for lengths in chunks]
        counts = Counter(dependency for key in graph for dependency in get_dependencies(graph, key))
        self._shared_tasks = {
            key: count for key, count in counts.items() if count > 1 and _is_task(graph[key])
        }
        self._chunk_cache, self._task_cache = _BoundedCache(), _BoundedCache()
        self._locks = [threading.Lock() for _ in range(_LOCK_STRIPE_COUNT)]

    def __getitem__(self, key: tuple[int | slice, ...]) -> NDArray[Any]:
        """`key` has an index, or a slice with a start and a stop, for each axis."""
        spans = [(item.start, item.stop) if isinstance(item, slice) else (item, item + 1) for item in key]
        output = np.empty([stop - start for start, stop in spans], self.dtype)
        for overlaps in product(*map(_find_overlaps, self._boundaries, spans, strict=True)):
            chunk_index, chunk_slices, output_slices = zip(*overlaps, strict=True)
            output[output_slices] = self._get_chunk((self._name, *chunk_index))[chunk_slices]
        return output[tuple(slice(None) if isinstance(item, slice) else 0 for item in key)]

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._graph, self._name, self._chunks, self.dtype)

    def _get_chunk(self, key: Key) -> Any:
        if (chunk := self._chunk_cache.get_value(key)) is not None:
            return chunk
        subgraph = self._build_subgraph(key)
        uncached = [task for task, node in subgraph.items() if task in self._shared_tasks and _is_task(node)]
        with ExitStack() as locks:
            # Threads that need the same task take turns. A fixed lock order prevents deadlock.
            for stripe in sorted({hash(task) % _LOCK_STRIPE_COUNT for task in (key, *uncached)}):
                locks.enter_context(self._locks[stripe])
            if (chunk := self._chunk_cache.get_value(key)) is None:
                subgraph = self._build_subgraph(key) if uncached else subgraph
                callbacks = [(None, None, None, self._cache_shared_task, None)]
                chunk = np.asarray(get_sync(subgraph, key, callbacks=callbacks))
                self._chunk_cache.add_value(key, chunk)
        return chunk

    def _build_subgraph(self, root: Key) -> Graph:
        """Return the tasks that `root` needs, with cached results in place of their tasks."""
        subgraph: Graph = {}
        pending = [root]
        while pending:
            if (key := pending.pop()) in subgraph:
                continue
            if (value := self._task_cache.get_value(key, self._shared_tasks.get(key, 0))) is not None:
                subgraph[key] = DataNode(key, value)
            else:
                subgraph[key] = self._graph[key]
                pending.extend(get_dependencies(self._graph, key))
        return subgraph

    def _cache_shared_task(self, key: Key, value: Any, *_: object) -> None:
        if key in self._shared_tasks:
            self._task_cache.add_value(key, value, self._shared_tasks[key])


def _is_task(node: object) -> bool:
    """Return whether a graph node is a computation, as opposed to literal data."""
    return bool(dask.core.istask(node))  # type: ignore[no-untyped-call]


def _find_overlaps(boundaries: list[int], span: Span) -> list[tuple[int, slice, slice]]:
    """Return the index of each chunk in `span`, and their intersection relative to the chunk and the span."""
    start, stop = span
    overlaps = []
    for index in range(bisect_right(boundaries, start) - 1, bisect_left(boundaries, stop)):
        origin = boundaries[index]
        lower, upper = max(start, origin), min(stop, boundaries[index + 1])
        overlaps.append((index, slice(lower - origin, upper - origin), slice(lower - start, upper - start)))
    return overlaps
