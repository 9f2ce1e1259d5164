"""Writing of ImageJ TIFF and OME-TIFF."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from math import prod
from typing import Any

import numpy as np
import tifffile

from ...core.errors import InputError
from ..image import UNCALIBRATED, ImageFile
from ..lazy_array import write_raw
from .protocol import Writer, WriteSlab, WriteTarget

_MAX_CLASSIC_TIFF_BYTES = 2**32 - 2**29  # offsets have 32 bits, and each plane's tags also need space
_STRIP_BYTES = 2**18  # so that other programs can read a region of a large plane
_IMAGEJ_DTYPES = (np.uint8, np.uint16, np.int16, np.float32)
# ImageJ's metadata is ASCII.
_IMAGEJ_UNITS = {None: "pixel", "µm": "micron", "in": "inch", "Å": "\\u00C5", "µs": "\\u00B5s", "s": "sec"}


def _get_imagej_layout(image: ImageFile, dtype: np.dtype[Any]) -> str:
    for is_present, feature in (
        (dtype not in _IMAGEJ_DTYPES, f"{dtype} pixels"),
        (prod(image.shape) * dtype.itemsize > _MAX_CLASSIC_TIFF_BYTES, "4 GB"),
        (image.slice_positions, "non-uniform slice spacing"),
    ):
        if is_present:
            raise InputError(f"An ImageJ TIFF cannot store {feature}. Write an OME-TIFF (.ome.tif) instead.")
    order = "TZYXC" if image.rgb and dtype == np.uint8 else "TZCYX"
    return "".join(label for label in order if label in image.get_storage_axes())


def _create_imagej_file(target: WriteTarget) -> AbstractContextManager[WriteSlab]:
    image, calibration, is_rgb = target.image, target.image.calibration, target.axes.endswith("C")
    metadata: dict[str, Any] = {"axes": target.axes.replace("XC", "XS"), "Info": target.record_json}
    if calibration.keys() & set("ZYX"):
        metadata["unit"] = _IMAGEJ_UNITS.get(image.unit, image.unit)
        if "Z" in image.axes:
            metadata["spacing"] = image.get_spacing("Z", image.unit)
            if bool(z_unit := calibration.get("Z", UNCALIBRATED)[1]) != bool(image.unit):
                metadata["zunit"] = _IMAGEJ_UNITS.get(z_unit, z_unit)
    if "T" in calibration:
        metadata["finterval"], time_unit = calibration["T"]
        metadata["tunit"] = _IMAGEJ_UNITS.get(time_unit, time_unit)
    if image.rgb and not is_rgb:
        metadata["mode"] = "composite"
    resolution = tuple(1 / image.get_spacing(label, image.unit) for label in "XY")
    return _allocate_tiff(target, is_rgb, imagej=True, metadata=metadata, resolution=resolution)


def _get_ome_layout(image: ImageFile, dtype: np.dtype[Any]) -> str:
    if (dtype.kind in "iu" and dtype.itemsize == 8) or dtype == np.float16:
        raise InputError(f"An OME-TIFF cannot store {dtype} pixels. Write float32, or an OME-Zarr.")
    plane_axes = "YXC" if image.rgb else "YX"
    return "".join(label for label in image.get_storage_axes() if label not in plane_axes) + plane_axes


def _create_ome_file(target: WriteTarget) -> AbstractContextManager[WriteSlab]:
    image = target.image
    metadata: dict[str, Any] = {"axes": target.axes.replace("XC", "XS"), "Description": target.record_json}
    for label, (spacing, unit) in image.calibration.items():
        name = "TimeIncrement" if label == "T" else f"PhysicalSize{label}"
        if unit or label != "T":
            metadata[name], metadata[name + "Unit"] = spacing, unit or "reference frame"
    if image.slice_positions:
        z_indices = np.indices(target.shape[: target.axes.index("Y")])[target.axes.index("Z")].ravel()
        metadata["Plane"] = {
            "PositionZ": [image.slice_positions[z] for z in z_indices],
            "PositionZUnit": [image.unit or "reference frame"] * len(z_indices),
        }
    is_large = prod(target.shape) * target.dtype.itemsize > _MAX_CLASSIC_TIFF_BYTES
    return _allocate_tiff(target, image.rgb, ome=True, bigtiff=is_large, metadata=metadata)


@contextmanager
def _allocate_tiff(target: WriteTarget, is_rgb: bool, **options: Any) -> Iterator[WriteSlab]:
    """Create an uncompressed file, whose pixels can then be written in any order."""
    row_bytes = prod(target.shape[target.axes.index("X") :]) * target.dtype.itemsize
    extent = tifffile.imwrite(
        target.path,
        shape=target.shape,
        dtype=target.dtype,
        photometric="rgb" if is_rgb else "minisblack",
        rowsperstrip=max(1, _STRIP_BYTES // row_bytes),
        returnoffset=True,
        **options,
    )
    assert extent is not None
    with target.path.open("r+b") as file:
        yield partial(write_raw, file, extent[0], target.shape)


IMAGEJ_WRITER = Writer(_get_imagej_layout, _create_imagej_file)
OME_WRITER = Writer(_get_ome_layout, _create_ome_file)
