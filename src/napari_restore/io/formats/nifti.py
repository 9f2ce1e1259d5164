"""NIfTI. Its axis order X, Y, Z, T is reversed on reading, so that X is last as in other formats."""

import gzip
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, BinaryIO

import nibabel
import numpy as np

from ...core.axes import UNLABELED_AXIS
from ...core.errors import InputError
from ..image import UNCALIBRATED, ImageFile
from ..lazy_array import check_file_size, open_decompressed_array, open_raw_array, rescale_lazily, write_raw
from ..record import apply_stored_geometry, decode_record
from ..units import get_conversion_factor
from .protocol import Writer, WriteSlab, WriteTarget

_SPARE_AXES = "ZTC"  # viewers expect a stack of planes along the third axis
_AXIS_ORDER = "XYZTC"
_LENGTH_UNITS = {"µm": "micron", "mm": "mm", "m": "meter"}
_TIME_UNITS = {"µs": "usec", "ms": "msec", "s": "sec"}
_MAX_GZIP_RATIO = 1032
_MAX_NIFTI1_AXIS_LENGTH = 2**15 - 1


def read(path: Path) -> list[ImageFile]:
    nifti: Any = nibabel.load(path, mmap=False)
    header, proxy = nifti.header, nifti.dataobj
    if len(nifti.shape) < 2:
        raise InputError(f"an image needs at least two axes, but this one has shape {nifti.shape}.")
    # Singleton axes only pad the position of later axes.
    dimensions = zip(_AXIS_ORDER + UNLABELED_AXIS * 2, map(int, nifti.shape), strict=False)
    labels, lengths = zip(*(pair for pair in dimensions if pair[1] > 1 or pair[0] in "XY"), strict=True)
    shape = lengths[::-1]
    if _is_compressed(path):
        check_file_size(path, prod(shape) * proxy.dtype.itemsize // _MAX_GZIP_RATIO)
        data = open_decompressed_array(partial(_decompress, path), proxy.offset, shape, proxy.dtype)
    else:
        data = open_raw_array(path, proxy.offset, shape, proxy.dtype)
    length_unit, time_unit = header.get_xyzt_units()
    zooms = [float(str(zoom)) for zoom in header.get_zooms()]  # through str, a float32 0.3 stays 0.3
    space = int(header["sform_code"] or header["qform_code"])
    records = (decode_record(extension.content.decode(errors="replace")) for extension in header.extensions)
    image = ImageFile.from_calibration(
        rescale_lazily(data, float(proxy.slope), float(proxy.inter)),
        "".join(reversed(labels)),
        dict(zip("XYZT", zip(zooms, (*[length_unit] * 3, time_unit), strict=False), strict=False)),
        affine=nifti.affine if space else None,
        space=space or 1,
        record=next(filter(None, records), None),
    )
    return [apply_stored_geometry(image, _SPARE_AXES)]


def _decompress(path: Path, file: BinaryIO) -> None:
    with gzip.open(path) as compressed_file:
        shutil.copyfileobj(compressed_file, file)


def _get_layout(image: ImageFile, dtype: np.dtype[Any]) -> str:
    if image.slice_positions:
        raise InputError("NIfTI cannot store non-uniform slice spacing. Write an OME-TIFF (.ome.tif).")
    if dtype == np.float16:
        raise InputError("NIfTI cannot store float16 pixels. Write float32.")
    return "".join(label for label in reversed(_AXIS_ORDER) if label in image.get_storage_axes(_SPARE_AXES))


@contextmanager
def _create_file(target: WriteTarget) -> Iterator[WriteSlab]:
    header = _build_header(target)
    raw_path = target.path.with_name("uncompressed") if _is_compressed(target.path) else target.path
    with raw_path.open("wb") as file:
        header.write_to(file)
        yield partial(write_raw, file, header.get_data_offset(), target.shape)
    if raw_path != target.path:
        # Noisy floats barely compress at any level, so the fastest is used.
        with raw_path.open("rb") as source, gzip.open(target.path, "wb", compresslevel=1) as compressed_file:
            while chunk := source.read(2**22):
                target.raise_if_cancelled()
                compressed_file.write(chunk)
        raw_path.unlink()


def _build_header(target: WriteTarget) -> Any:
    image, lengths = target.image, dict(zip(target.axes, target.shape, strict=True))
    labels = _AXIS_ORDER[: _AXIS_ORDER.index(target.axes[0]) + 1]
    is_nifti1 = max(target.shape) <= _MAX_NIFTI1_AXIS_LENGTH
    header_type: Any = nibabel.Nifti1Header if is_nifti1 else nibabel.Nifti2Header
    header = header_type()
    header.set_data_dtype(target.dtype)
    header.set_data_shape([lengths.get(label, 1) for label in labels])
    header.set_slope_inter(1, 0)
    length_unit = _find_nearest_unit(image.unit, _LENGTH_UNITS)
    time_unit = _find_nearest_unit(image.calibration.get("T", UNCALIBRATED)[1], _TIME_UNITS)
    header.set_xyzt_units(_LENGTH_UNITS.get(length_unit or ""), _TIME_UNITS.get(time_unit or ""))
    if image.affine is not None:
        affine = np.diag([*[get_conversion_factor(image.unit, length_unit)] * 3, 1.0]) @ image.affine
        header.set_sform(affine, image.space)
        directions = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
        if np.allclose(directions.T @ directions, np.eye(3), atol=1e-4):  # a qform cannot represent shear
            header.set_qform(affine, image.space)
    header.set_zooms(
        [image.get_spacing(label, time_unit if label == "T" else length_unit) for label in labels]
    )
    header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", target.record_json.encode()))
    return header


def _find_nearest_unit(unit: str | None, candidates: dict[str, str]) -> str | None:
    return unit and min(candidates, key=lambda candidate: abs(np.log(get_conversion_factor(unit, candidate))))


def _is_compressed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


WRITER = Writer(_get_layout, _create_file, _SPARE_AXES)
