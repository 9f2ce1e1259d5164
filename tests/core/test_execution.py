import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info

from napari_restore import Cancelled
from napari_restore.core import execution
from napari_restore.core.execution import ComputeOnceCache, create_context

TIMEOUT_SECONDS = 30


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_nested_maps_preserve_order_and_thread_limit(threads):
    active_items, counts = set(), []

    def process_leaf(item):
        active_items.add(item)
        counts.append(len(active_items))
        time.sleep(0.001)
        active_items.remove(item)
        return item

    with create_context(threads) as context:
        results = context.map_with_context(
            lambda n, subtask: subtask.map(process_leaf, [(n, k) for k in range(n)]), range(9)
        )
    assert results == [[(n, k) for k in range(n)] for n in range(9)]
    assert max(counts) <= threads
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("napari-restore")]


@pytest.mark.parametrize("large", [0, 1])
def test_idle_thread_joins_the_last_item(large):
    both_started = threading.Barrier(2, timeout=TIMEOUT_SECONDS)

    def process_item(index, subtask):
        both_started.wait()
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while index == large and time.monotonic() < deadline:
            if len(set(subtask.map(lambda _: time.sleep(0.002) or threading.get_ident(), range(8)))) == 2:
                return True
        return False

    with create_context(2) as context:
        assert context.map_with_context(process_item, range(2))[large]


def test_first_error_is_raised_and_later_items_are_skipped():
    started = []

    def raise_error(index):
        started.append(index)
        time.sleep(0.05 if index == 0 else 0)
        raise KeyError(index)

    with pytest.raises(KeyError, match="0"), create_context(3) as context:
        context.map(raise_error, range(100))
    assert len(started) <= 3


def test_progress_follows_subtask_weights():
    fractions = []
    with create_context(1, fractions.append) as context:
        context.create_subtask(0.2).map(str, range(2))
        context.map_with_context(lambda _, subtask: subtask.report_progress(0.5), range(2))
    assert fractions == pytest.approx([0.1, 0.2, 0.4, 0.6, 0.8, 1, 1])


def test_cancellation_stops_before_the_next_item():
    cancel, processed = threading.Event(), []
    with pytest.raises(Cancelled), create_context(2, cancel=cancel) as context:
        context.map(lambda index: processed.append(index) or cancel.set(), range(100))
    assert len(processed) <= 2


def test_max_concurrency_limits_the_items_in_progress():
    thread_ids = set()
    with create_context(8) as context:
        context.map_with_context(
            lambda *_: thread_ids.add(threading.get_ident()) or time.sleep(0.002), range(30), 2
        )
    assert len(thread_ids) <= 2


@pytest.mark.parametrize("threads", [2, 3, 8])
def test_cached_value_is_computed_once_even_if_its_computation_uses_threads(threads):
    cache, computed_keys = ComputeOnceCache(), []

    def get_value(index, subtask):
        def compute_value():
            computed_keys.append(index // 10)
            return len(subtask.map(time.sleep, [0.002] * 6))

        return cache.get_or_compute(index // 10, compute_value, subtask)

    with create_context(threads) as context:
        assert context.map_with_context(get_value, range(40)) == [6] * 40
    assert sorted(computed_keys) == [0, 1, 2, 3]


def test_keyboard_interrupt_while_waiting_stops_the_workers(monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    def process_item(_, subtask):
        both_started.wait()
        if threading.current_thread() is not threading.main_thread():
            subtask.map(lambda index: processed.append(index) or time.sleep(0.01), range(500))

    both_started, processed = threading.Barrier(2, timeout=TIMEOUT_SECONDS), []
    monkeypatch.setattr(execution, "wait", interrupt)
    with pytest.raises(KeyboardInterrupt), create_context(2) as context:
        context.map_with_context(process_item, range(2))
    assert len(processed) < 250


def test_failed_computation_is_not_cached():
    cache = ComputeOnceCache()
    with create_context(1) as context:
        with pytest.raises(ZeroDivisionError):
            cache.get_or_compute("key", lambda: 1 / 0, context)
        assert cache.get_or_compute("key", lambda: 5, context) == 5


def test_blas_is_single_threaded_during_any_run():
    def get_blas_thread_counts():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    with create_context():  # loads every BLAS
        pass
    before = get_blas_thread_counts()
    first, second = create_context(), create_context()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:  # as a viewer's workers or dask's
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        during = other.submit(get_blas_thread_counts).result()
        other.submit(second.__exit__, None, None, None).result()
    assert during == [1] * len(before)
    assert get_blas_thread_counts() == before
