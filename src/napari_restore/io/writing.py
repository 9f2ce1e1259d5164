"""Writing of any registered format, slab by slab in bounded memory."""

import shutil
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import product
from math import isqrt, prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..core.atomic import write_atomically
from ..core.errors import InputError
from ..core.execution import CancelEvent, ExecutionContext, ProgressCallback, create_context
from ..core.paths import AnyPath
from .conversion import DtypeConverter
from .formats.protocol import SLAB_ALIGNMENT, Writer, WriteTarget
from .image import ImageFile
from .lazy_array import LazyArray, Slices
from .record import Exportable, build_record, encode_record, get_variance_curves
from .registry import OUTPUT_EXTENSIONS, OUTPUT_FORMATS, detect_format

_SLAB_VOXEL_COUNT = 2**24  # several restoration blocks, so that all threads are busy
_SLAB_DEPTH = 64  # thinner slabs of a volume would spend most of their time on halos


def write(
    path: AnyPath,
    image: ImageFile,
    *,
    record: Mapping[str, Any] | None = None,
    dtype: DTypeLike | None = None,
    format: str | None = None,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
    cancel: CancelEvent | None = None,
) -> None:
    """Write `image`, whose data is any sliceable array, atomically in the format of the path's extension.

    Parameters
    ----------
    record : mapping, optional
        JSON-serializable provenance, such as that of `build_record`.
    dtype : dtype, optional
        By default that of the data. Values are rounded to an integer dtype, with dithering where that would
        bias a weak signal. Clamping that loses signal emits `InputWarning`.
    format : str, optional
        A variant of the extension's format: "imagej" or "ome-tiff" for .tif.
    overwrite : bool
        Whether to replace an existing output.
    progress, cancel
        As for `restore_image`.
    """
    with (
        create_context(1, progress, cancel) as context,
        write_atomically([Path(path)], overwrite) as (temporary_path,),
    ):
        write_slabs(temporary_path, image, record or {}, dtype or image.data.dtype, format, context)


def write_result(
    path: AnyPath,
    result: Exportable,
    like: ImageFile,
    *,
    name: str = "image",
    cancel: CancelEvent | None = None,
    **options: Any,
) -> None:
    """Write one array of a result with its record.

    Parameters
    ----------
    like : ImageFile
        Supplies the calibration. It has the result's axes, and optionally R.
    name : str
        The attribute of `result` to write.
    path, cancel, **options
        As for `write`.
    """
    image = get_output_image(result, like, name, cancel)
    result.compute("report", cancel=cancel)
    write(path, image, record=build_record(result, name), cancel=cancel, **options)


def get_output_image(result: Exportable, like: ImageFile, name: str, cancel: CancelEvent | None) -> ImageFile:
    if not result.lazy:
        return like.drop_repeat_axis(getattr(result, name))
    # The result's dask array is avoided, because its graph grows with the number of planes.
    crop = partial(result.crop, name=name, cancel=cancel)
    return like.drop_repeat_axis(LazyArray(like.frame_shape, np.dtype(np.float32), crop))


def select_writer(path: Path, image: ImageFile, dtype: DTypeLike, format_name: str | None) -> Writer:
    """Return the writer for `path`, or raise `InputError` if it cannot store `image` as `dtype`."""
    file_format, storage_dtype = detect_format(path), _get_storage_dtype(dtype)
    if file_format is None or file_format.name not in OUTPUT_FORMATS:
        raise InputError(
            f"{path.name} has no extension of an output format. Use one of {', '.join(OUTPUT_EXTENSIONS)}."
        )
    candidates = list(file_format.variants or [file_format])
    if format_name not in (None, file_format.name):
        candidates = [variant for variant in candidates if variant.name == format_name]
    if not candidates:
        raise InputError(f"The extension of {path.name} does not match the format {format_name}.")
    *preferred_writers, fallback_writer = (candidate.load_writer() for candidate in candidates)
    for writer in preferred_writers:
        with suppress(InputError):
            if writer.get_layout(image, storage_dtype) == image.get_storage_axes():  # needs no transposition
                return writer
    fallback_writer.get_layout(image, storage_dtype)
    return fallback_writer


def check_disk_space(directory: Path, required_bytes: int) -> None:
    existing_directory = next(path for path in (directory, *directory.resolve().parents) if path.exists())
    if required_bytes > (free_bytes := shutil.disk_usage(existing_directory).free):
        raise InputError(
            f"The output needs about {required_bytes / 1e9:,.3f} GB, and its disk has "
            f"{free_bytes / 1e9:,.3f} GB free. Free some space, or write to another disk."
        )


def write_slabs(
    path: Path,
    image: ImageFile,
    record: Mapping[str, Any],
    dtype: DTypeLike,
    format_name: str | None,
    context: ExecutionContext,
) -> None:
    """Like `write`, but not atomic."""
    writer, dtype = select_writer(path, image, dtype, format_name), _get_storage_dtype(dtype)
    check_disk_space(path.parent, prod(image.shape) * dtype.itemsize)
    axes = writer.get_layout(image, dtype)
    order = [image.get_storage_axes(writer.spare_axes).index(label) for label in axes]
    shape = tuple(image.shape[axis] for axis in order)
    record_json = encode_record(record, image)
    target = WriteTarget(path, image, axes, shape, dtype, record_json, context.raise_if_cancelled)
    converter = DtypeConverter(image, dtype, get_variance_curves(record))
    with writer.create_file(target) as write_slab:
        for region in _split_into_slabs(image):
            context.raise_if_cancelled()
            slab = converter.read_region(region)
            write_slab(tuple(region[axis] for axis in order), slab.transpose(order))
            context.report_progress(slab.size / prod(image.shape))
    context.raise_if_cancelled()
    for warning in converter.find_losses():
        warnings.warn(warning, stacklevel=3)


def _get_storage_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    return np.dtype(np.uint8) if np.dtype(dtype) == np.bool_ else np.dtype(dtype).newbyteorder("=")


def _split_into_slabs(image: ImageFile) -> Iterator[Slices]:
    """Return regions that are square in Y and X, and extend along the other axes up to the voxel budget."""
    slab_shape = [
        min(length, _SLAB_DEPTH) if label == "Z" or (label == "C" and image.rgb) else 1
        for label, length in zip(image.axes, image.shape, strict=True)
    ]
    y, x = image.axes.index("Y"), image.axes.index("X")
    area = _SLAB_VOXEL_COUNT // prod(slab_shape)
    slab_shape[y] = min(image.shape[y], _align_length(max(isqrt(area), area // image.shape[x])))
    slab_shape[x] = min(image.shape[x], _align_length(area // slab_shape[y]))
    for axis in reversed(range(len(slab_shape))):
        if axis not in (y, x):
            factor = max(1, _SLAB_VOXEL_COUNT // prod(slab_shape))
            slab_shape[axis] = min(image.shape[axis], slab_shape[axis] * factor)
    axis_slices = [
        [slice(start, min(start + step, length)) for start in range(0, length, step)]
        for step, length in zip(slab_shape, image.shape, strict=True)
    ]
    return product(*axis_slices)


def _align_length(length: int) -> int:
    return max(1, length // SLAB_ALIGNMENT) * SLAB_ALIGNMENT
