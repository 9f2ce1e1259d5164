"""NumPy's .npy format, which has no axis labels."""

from pathlib import Path

import numpy as np

from ...core.axes import UNLABELED_AXIS
from ...core.errors import InputError
from ..image import ImageFile
from ..lazy_array import open_raw_array


def read(path: Path) -> list[ImageFile]:
    array = np.lib.format.open_memmap(path, "r")
    if array.ndim < 2:
        raise InputError(f"an image needs at least two axes, but the array has shape {array.shape}.")
    data = open_raw_array(path, array.offset, array.shape, array.dtype, "F" if np.isfortran(array) else "C")
    return [ImageFile(data, "YX".rjust(array.ndim, UNLABELED_AXIS))]
