"""Arrays whose pixels are read on demand."""

import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError

type Slices = tuple[slice, ...]  # a start and a stop for every axis

MAX_IN_MEMORY_BYTES = 2**28  # larger inputs and results are streamed


@dataclass(frozen=True)
class LazyArray:
    """Supports basic indexing and `numpy.asarray`, by calling `read_region` with the key's bounding box."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read_region: Callable[[Slices], Any]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __getitem__(self, key: Any) -> NDArray[Any]:
        keys = list(key) if isinstance(key, tuple) else [key]
        ellipsis_index = keys.index(...) if ... in keys else len(keys)
        keys[ellipsis_index : ellipsis_index + 1] = [slice(None)] * (self.ndim - len(keys) + (... in keys))
        indices = [range(length)[axis_key] for length, axis_key in zip(self.shape, keys, strict=True)]
        if range(0) in indices:
            return np.empty([len(index) for index in indices if isinstance(index, range)], self.dtype)
        bounds = [(index[0], index[-1]) if isinstance(index, range) else (index,) for index in indices]
        block = self.read_region(tuple(slice(min(ends), max(ends) + 1) for ends in bounds))
        strides = tuple(slice(None, None, index.step) if isinstance(index, range) else 0 for index in indices)
        return np.asarray(block, self.dtype)[strides]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[...], dtype)


def open_raw_array(
    path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any], order: Literal["C", "F"] = "C"
) -> LazyArray:
    """Return the uncompressed pixels that start at the byte `offset`."""
    check_file_size(path, offset + prod(shape) * dtype.itemsize)
    arguments = (path, dtype, "r", offset, shape, order)
    return LazyArray(shape, dtype.newbyteorder("="), partial(_read_mapped_region, arguments))


def _read_mapped_region(memmap_arguments: Any, region: Slices) -> NDArray[Any]:
    # Pages read through a persistent map would accumulate in the process's resident memory.
    return np.array(np.memmap(*memmap_arguments)[region])


def open_decompressed_array(
    decompress: Callable[[BinaryIO], None], offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> LazyArray:
    """Return pixels without random access, which `decompress` writes to a temporary file on first use."""
    return LazyArray(shape, dtype.newbyteorder("="), _DecompressedFile(decompress, (offset, shape, dtype)))


class _DecompressedFile:
    def __init__(
        self, decompress: Callable[[BinaryIO], None], layout: tuple[int, tuple[int, ...], np.dtype[Any]]
    ) -> None:
        self._decompress, self._layout = decompress, layout
        self._lock = threading.Lock()
        self._array: LazyArray | None = None

    def __call__(self, region: Slices) -> NDArray[Any]:
        with self._lock:
            if self._array is None:
                self._array = open_raw_array(self._create_file(), *self._layout)
        return self._array[region]

    def _create_file(self) -> Path:
        directory = tempfile.mkdtemp(prefix="napari-restore-")
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        _, shape, dtype = self._layout
        if (required_bytes := prod(shape) * dtype.itemsize) > shutil.disk_usage(directory).free:
            raise InputError(
                f"decompressing it needs {required_bytes / 1e9:,.1f} GB in {tempfile.gettempdir()}. "
                "Set TMPDIR to a directory with more free space."
            )
        path = Path(directory, "decompressed")
        with path.open("wb") as file:
            self._decompress(file)
        return path


def is_full_region(region: Slices, shape: Sequence[int]) -> bool:
    return region == tuple(slice(0, length) for length in shape)


def write_raw(file: BinaryIO, offset: int, shape: Sequence[int], region: Slices, block: NDArray[Any]) -> None:
    """Write one region of a C-ordered array. With a memory map, a full disk would kill the process."""
    block = np.ascontiguousarray(block)
    # The block is contiguous in the file from the last axis that it covers only in part.
    split_axis = max((axis for axis, length in enumerate(shape) if block.shape[axis] < length), default=0)
    for index in np.ndindex(block.shape[:split_axis]):
        start = [axis_slice.start for axis_slice in region]
        start[:split_axis] = map(sum, zip(start, index, strict=False))
        file.seek(offset + int(np.ravel_multi_index(start, shape)) * block.itemsize)
        file.write(block[index].data)


def stack_lazily(arrays: Sequence[Any]) -> LazyArray:
    dtype = np.result_type(*{array.dtype for array in arrays})
    return LazyArray((len(arrays), *arrays[0].shape), dtype, partial(_read_stacked, arrays))


def _read_stacked(arrays: Sequence[Any], region: Slices) -> NDArray[Any]:
    return np.stack([array[region[1:]] for array in arrays[region[0]]])


def unstack_lazily(array: Any, axis: int) -> Iterator[LazyArray]:
    shape = (*array.shape[:axis], *array.shape[axis + 1 :])
    for index in range(array.shape[axis]):
        yield LazyArray(shape, array.dtype, partial(_read_unstacked, array, axis, index))


def _read_unstacked(array: Any, axis: int, index: int, region: Slices) -> Any:
    return array[*region[:axis], index, *region[axis:]]


def rescale_lazily(
    array: LazyArray, slope: float, intercept: float, bit_depth: int | None = None
) -> LazyArray:
    """Return `slope * array + intercept`: int16 or int32 if exact for `bit_depth` bits, else float32."""
    if (slope, intercept) == (1, 0):
        return array
    dtype: np.dtype[Any] = np.dtype(np.float32)
    if array.dtype.kind in "iu" and slope == 1 and intercept == round(intercept):
        value_count = 2 ** (bit_depth or 8 * array.dtype.itemsize)
        min_value = intercept - (value_count // 2 if array.dtype.kind == "i" else 0)
        for limits in (np.iinfo(np.int32), np.iinfo(np.int16)):
            if limits.min <= min_value and min_value + value_count - 1 <= limits.max:
                dtype = limits.dtype
    return LazyArray(array.shape, dtype, partial(_read_rescaled, array, slope, intercept))


def _read_rescaled(array: LazyArray, slope: float, intercept: float, region: Slices) -> NDArray[Any]:
    return np.asarray(np.float64(slope) * array[region] + intercept)


def check_file_size(path: Path, min_bytes: int) -> None:
    if (size := path.stat().st_size) < min_bytes:
        raise InputError(
            f"it is truncated or its header is corrupt: the header requires {min_bytes:,} bytes, and the "
            f"file has {size:,}. Copy or export it again."
        )
