"""Reading of any registered format."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import Hint, InputError
from ..core.geometry import MAX_VOXEL_COUNT
from ..core.paths import AnyPath
from .identity import find_identity_conflict
from .image import ImageFile, format_shape
from .lazy_array import MAX_IN_MEMORY_BYTES, LazyArray, Slices
from .registry import OUTPUT_FORMATS, detect_input_format

_MAX_COMPRESSION_RATIO = 50_000  # above that of any codec on a constant image


class ReadError(InputError):
    """A file cannot be read. The message includes its path."""


def read(path: AnyPath, *, load: bool = True, series: int | None = None) -> ImageFile:
    """Read an image with its axes and calibration. Every failure raises `InputError`.

    Parameters
    ----------
    path : path-like
        A file in a registered format, a zarr store, or a directory of DICOM files.
    load : bool
        Whether to load data of up to 256 MiB into a NumPy array. Otherwise it is read when it is sliced.
    series : int, optional
        The index of the image, in a file that contains several.
    """
    path = Path(path)
    with _wrap_read_errors(path):
        if not path.exists():
            raise InputError("there is no such file or directory.")
        if not path.is_dir() and not path.stat().st_size:
            raise InputError("the file is empty. Copy or export it again.")
        image = _select_series(detect_input_format(path).load_reader()(path), series)
        _validate_header(image, path)
    data = LazyArray(image.shape, image.data.dtype, partial(_read_region, path, image.data))
    return replace(image, data=np.asarray(data) if load and data.nbytes <= MAX_IN_MEMORY_BYTES else data)


def read_result_record(path: Path) -> Mapping[str, Any] | None:
    """Return the record if `path` is a readable output of a restoration.

    An image that `write` only converted also has a record, but one without "content".
    """
    try:
        is_writable = detect_input_format(path).name in OUTPUT_FORMATS
        record = read(path, load=False).record if is_writable else None
    except InputError, OSError:
        return None
    return record if record and "content" in record else None


def _select_series(images: list[ImageFile], series: int | None) -> ImageFile:
    if series is None and len(images) == 1:
        return images[0]
    if series is not None and 0 <= series < len(images):
        return images[series]
    shapes = ", ".join(f"{index} is {format_shape(image.shape)}" for index, image in enumerate(images[:8]))
    conflict = find_identity_conflict(image.identity for image in images)
    cause = f" of different {conflict}" if conflict else ""
    raise InputError(
        f"it contains {len(images)} series{cause}, with indices 0 to {len(images) - 1} ({shapes}).",
        Hint("To read the first", options={"series": 0}),
    )


def _validate_header(image: ImageFile, path: Path) -> None:
    data, shape = image.data, format_shape(image.shape)
    if data.dtype.kind not in "biufc":
        raise InputError(f"its dtype {data.dtype} is not numeric. Export it with a numeric dtype.")
    if min(image.shape) < 1:
        raise InputError(f"its header declares the empty shape {shape}. Export it again.")
    if data.size > MAX_VOXEL_COUNT or (
        path.is_file()
        and data.nbytes > max(MAX_IN_MEMORY_BYTES, _MAX_COMPRESSION_RATIO * path.stat().st_size)
    ):
        raise InputError(f"its header declares the shape {shape}, which it cannot contain. Export it again.")


def _read_region(path: Path, data: Any, region: Slices) -> Any:
    with _wrap_read_errors(path):
        return data[region]


@contextmanager
def _wrap_read_errors(path: Path) -> Iterator[None]:
    """Convert any exception, since libraries raise many types on corrupt data, to a one-line `ReadError`."""
    try:
        yield
    except InputError as error:
        raise ReadError(f"Cannot read {path}: {error.message}", *error.hints) from error
    except PermissionError as error:
        raise ReadError(f"Cannot read {path}: permission denied.") from error
    except Exception as error:
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        raise ReadError(
            f"Cannot read {path}: it is truncated, corrupt or not in the format of its extension ({cause})."
        ) from error
