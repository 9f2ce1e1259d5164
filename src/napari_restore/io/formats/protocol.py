"""The interfaces of a format's reader and writer."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..image import DEFAULT_SPARE_AXES, ImageFile
from ..lazy_array import Slices

type Reader = Callable[[Path], list[ImageFile]]  # returns every series, and defers reading the pixels
type WriteSlab = Callable[[Slices, NDArray[Any]], None]

SLAB_ALIGNMENT = 512  # slabs start at multiples of this in Y and X


class WriteTarget(NamedTuple):
    """The file that a writer creates."""

    path: Path
    image: ImageFile  # supplies the calibration
    axes: str  # in storage order, like `shape`
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    record_json: str
    raise_if_cancelled: Callable[[], None]


class Writer(NamedTuple):
    # Returns the axes in storage order, or raises `InputError` if the format cannot store the image.
    get_layout: Callable[[ImageFile, np.dtype[Any]], str]
    create_file: Callable[[WriteTarget], AbstractContextManager[WriteSlab]]
    spare_axes: str = DEFAULT_SPARE_AXES  # see `ImageFile.get_storage_axes`
