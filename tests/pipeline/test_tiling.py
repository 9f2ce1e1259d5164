from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from napari_restore import InputError
from napari_restore.arrays.stack import Stack
from napari_restore.core.modes import Mode
from napari_restore.pipeline.tiling import check_memory, choose_block_shape, count_concurrent_blocks


@pytest.mark.parametrize(
    ("shape", "halo", "max_overhead"),
    [
        ((1, 9000, 9000), (4, 70, 70), 1.5),
        ((14, 2000, 2000), (16, 40, 40), 1.5),
        ((900,) * 3, (16, 40, 40), 4),
    ],
)
def test_block_shape_bounds_memory_and_halo_overhead(shape, halo, max_overhead):
    block = choose_block_shape(Stack.from_array(np.broadcast_to(0, shape), "ZYX", None, Mode.IMAGE), halo)
    tile = np.minimum(shape, np.add(block, 2 * np.array(halo))).prod()
    assert tile < 6e6
    assert tile / np.prod(block) < max_overhead


def test_memory_budget_includes_the_tile_of_each_concurrent_block(monkeypatch):
    stack = Stack.from_array(np.broadcast_to(0, (100, 500, 500)), "ZYX", None, Mode.IMAGE)
    memory = SimpleNamespace(available=1_000_000_000)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    check_memory(stack)
    assert count_concurrent_blocks(stack, 100_000_000) == 2
    memory.available = 300_000_000  # enough for the result of 100 MB, but not for a tile as well
    with pytest.raises(InputError, match=r"needs about 0\.5 GB"):
        check_memory(stack)
