import pickle
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from napari_restore import restore_image
from napari_restore.arrays import chunk_cache

PLANES = np.random.default_rng(0).normal(100, 10, (80, 32, 32))


def create_counted_array(reads):
    """Return `PLANES` with one chunk per plane. Each chunk that is computed appends to `reads`."""
    source = da.from_array(PLANES, chunks=(1, -1, -1))
    return source.map_blocks(lambda chunk: reads.append(1) or chunk, meta=source._meta)


def test_chunks_larger_than_the_cache_are_read_correctly(monkeypatch):
    monkeypatch.setattr(chunk_cache, "_CACHE_BYTES", 2000)
    data = np.arange(7 * 9 * 11).reshape(7, 9, 11)
    array = chunk_cache.wrap_dask_array(da.from_array(data, chunks=((2, 0, 5), (4, 4, 1), (3, 8))))
    for key in (np.s_[2, 3:9, 0:4], np.s_[1:7, 8, 3:11], np.s_[0:1, 4:8, 10]):
        assert_array_equal(array[key], data[key], strict=True)
        assert_array_equal(pickle.loads(pickle.dumps(array))[key], data[key], strict=True)


@pytest.mark.parametrize("thread_count", [1, 16])
@pytest.mark.parametrize("cached_chunk_count", [2, 1000])
def test_shared_reduction_is_computed_once(thread_count, cached_chunk_count, monkeypatch):
    monkeypatch.setattr(chunk_cache, "_CACHE_BYTES", cached_chunk_count * PLANES[0].nbytes)
    reads = []
    source = create_counted_array(reads)
    array = chunk_cache.wrap_dask_array(source - source.mean(0))
    with ThreadPoolExecutor(thread_count) as pool:
        planes = list(pool.map(lambda index: array[index, 0:32, 0:32], range(len(PLANES))))
    assert_allclose(planes, PLANES - PLANES.mean(0), atol=1e-9)
    assert len(reads) <= len(PLANES) * (1 if cached_chunk_count > len(PLANES) else 2)


def test_restoring_a_mean_subtracted_input_reads_each_source_chunk_once():
    reads = []
    source = create_counted_array(reads)
    restore_image(source - source.mean(0), axes="TYX", lazy=False)
    assert len(reads) == len(PLANES)
