"""PNG, and the reading of JPEG."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from PIL import Image, PngImagePlugin

from ...core.errors import InputError
from ..image import ImageFile
from ..lazy_array import LazyArray, Slices, is_full_region, open_decompressed_array
from ..record import RECORD_KEY, apply_stored_geometry, decode_record
from .protocol import Writer, WriteSlab, WriteTarget

_MAX_PIXEL_COUNT = 2 * 89_478_485  # Pillow's decompression bomb limit


def read(path: Path) -> list[ImageFile]:
    # The pixels give the shape and are then released, because the file may be one of a thousand repeats.
    pixels, record = _decode_file(path)
    decompressed = open_decompressed_array(partial(_decompress, path), 0, pixels.shape, pixels.dtype)
    data = LazyArray(pixels.shape, pixels.dtype, partial(_read_region, path, decompressed))
    channel_count = data.shape[2] if data.ndim == 3 else 1
    # These formats' resolution is a print setting, so only the record gives a calibration.
    geometry = (record or {}).get("geometry", {"axes": "", "spacing": (), "units": ()})
    pairs = zip(geometry["spacing"], geometry["units"], strict=True)
    image = ImageFile.from_calibration(
        data,
        "YXC"[: data.ndim],
        dict(zip(geometry["axes"], pairs, strict=True)),
        rgb=channel_count >= 3,
        alpha=channel_count in (2, 4),
        record=record,
    )
    return [apply_stored_geometry(image)]


def _decode_file(path: Path) -> tuple[Any, dict[str, Any] | None]:
    with Image.open(path, formats=("PNG", "JPEG")) as image:
        record = decode_record(image.info.get(RECORD_KEY))
        if image.format != "PNG":
            return np.asarray(image.convert("RGB") if image.mode == "CMYK" else image), record
        if getattr(image, "is_animated", False):
            raise InputError("it is an animated PNG. Export its frames as a TIFF stack.")
    return imagecodecs.png_decode(path.read_bytes()), record  # Pillow would reduce 16-bit color to 8 bits


def _decompress(path: Path, file: BinaryIO) -> None:
    file.write(_decode_file(path)[0].data)


def _read_region(path: Path, decompressed: LazyArray, region: Slices) -> Any:
    return _decode_file(path)[0] if is_full_region(region, decompressed.shape) else decompressed[region]


def _get_layout(image: ImageFile, dtype: np.dtype[Any]) -> str:
    labels = {label for label, length in zip(image.axes, image.shape, strict=True) if length > 1}
    if labels - set("YXC" if image.rgb or image.alpha else "YX"):
        reason = f"A PNG stores one grayscale or color plane, not the shape {image.shape} ({image.axes})"
    elif dtype not in ((np.uint8,) if "C" in labels else (np.uint8, np.uint16)):
        reason = f"A PNG is written as uint8 color or as uint8 or uint16 grayscale, not as {dtype}"
    elif np.prod(image.shape) > _MAX_PIXEL_COUNT:
        reason = f"A PNG of shape {image.shape} is too large for most programs"
    else:
        return "".join(label for label in "TZYXC" if label in image.get_storage_axes())
    raise InputError(f"{reason}. Write a TIFF instead.")


@contextmanager
def _create_file(target: WriteTarget) -> Iterator[WriteSlab]:
    pixels = np.empty(target.shape, target.dtype)
    yield pixels.__setitem__
    pixels = pixels.reshape(*target.shape[target.axes.index("Y") :][:2], -1)
    info = PngImagePlugin.PngInfo()
    info.add_itxt(RECORD_KEY, target.record_json, zip=True)
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(target.path, "PNG", pnginfo=info)


PNG_WRITER = Writer(_get_layout, _create_file)
