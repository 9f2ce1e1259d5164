"""Reading of plain, ImageJ and OME TIFF."""

import logging
import threading
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any, BinaryIO
from xml.etree import ElementTree

import numpy as np
from tifffile import TiffFile, TiffPageSeries, imread

from ...core.axes import UNLABELED_AXIS
from ...core.errors import InputError
from .. import lazy_array
from ..image import Calibration, ImageFile
from ..lazy_array import LazyArray, Slices
from ..record import apply_stored_geometry, decode_record

_MAX_PLANE_COUNT = 10_000_000
_MAX_STRIP_WIDTH = 4096  # a strip is decoded for each block that it crosses, so wider ones go to a file once
_BAND_VOXEL_COUNT = 2**24
_PLACEHOLDER_DPI = (1, 72, 96)  # cameras write these, and ImageJ treats them as a calibration
_LOGGER_LOCK = threading.Lock()
# What tifffile logs when it continues with missing or zero-filled planes. Tag 270 declares the axes.
_CORRUPTION_MESSAGES = (
    "corrupted", "invalid page offset", "invalid offset", "TiffTag 270 ", "incorrect Strip", "is missing",
    "failed to read", "contains no pages", "failed to reshape", "series expected",
)  # fmt: skip


def read(path: Path) -> list[ImageFile]:
    with _raise_on_corruption(), TiffFile(path) as tiff:
        ome_elements = _parse_ome_images(tiff)
        # Thumbnails are not images of their own.
        indices = [index for index, series in enumerate(tiff.series) if not series.keyframe.is_reduced]
        arrays = {index: _open_pixels(path, tiff, index) for index in indices or range(len(tiff.series))}
        images = [(data, tiff.series[index]) for index, data in arrays.items()]
        first_data, first_series = images[0]
        if first_series.kind == "ome":
            return [_build_ome_image(data, tiff.series[i], ome_elements[i]) for i, data in arrays.items()]
        if first_series.kind == "imagej":
            return [_build_imagej_image(first_data, first_series, tiff.imagej_metadata or {})]
        if len(images) > 1 and len({(series.shape, series.axes, series.dtype) for _, series in images}) == 1:
            images = [(lazy_array.stack_lazily(list(arrays.values())), first_series)]  # saved frame by frame
        return [_build_image(data, series, _get_metric_calibration(series), None) for data, series in images]


def list_companion_files(path: Path) -> list[Path]:
    """List the other files that hold planes of a multi-file series."""
    with _raise_on_corruption(), TiffFile(path) as tiff:
        _parse_ome_images(tiff)
        files = {
            page.parent
            for series in tiff.series
            if series.is_multifile
            for page in series
            if page is not None
        }
        return sorted({Path(file.filehandle.path) for file in files if file is not None and file is not tiff})


def _build_image(
    data: LazyArray, series: TiffPageSeries, calibration: Calibration, description: object
) -> ImageFile:
    tiff_axes = series.axes.upper().rjust(data.ndim, UNLABELED_AXIS)
    axes = ""
    # From the right, so that the samples axis S becomes C in an image that also has channels.
    for label in reversed(tiff_axes.replace("S", "C")):
        axes = (label if label in "RTCZYX" and label not in axes else UNLABELED_AXIS) + axes
    if series.kind != "shaped":
        axes = axes.replace("R", UNLABELED_AXIS)  # tifffile's R is a tile of a mosaic
    if "Y" not in axes or "X" not in axes:
        axes = "YX".rjust(data.ndim, UNLABELED_AXIS)
    rgb = tiff_axes.endswith("S") and data.shape[-1] in (3, 4)
    alpha = tiff_axes.endswith("S") and any(series.keyframe.extrasamples[-1:])
    record = decode_record(description)
    image = ImageFile.from_calibration(data, axes, calibration, rgb=rgb, alpha=alpha, record=record)
    return apply_stored_geometry(image)


def _open_pixels(path: Path, tiff: TiffFile, series_index: int) -> LazyArray:
    series = tiff.series[series_index]
    if series.dataoffset is not None and not series.is_multifile:
        dtype = series.dtype.newbyteorder(tiff.byteorder)
        return lazy_array.open_raw_array(path, series.dataoffset, series.shape, dtype)
    page = series.keyframe
    if prod(series.shape) > len(series) * page.size or len(page.dataoffsets) < prod(page.chunked):
        raise InputError(f"it has fewer pixels than its header's shape, {series.shape}. Copy it again.")
    if (last_page := series[-1]) is not None and last_page.parent is tiff:
        end_offsets = map(sum, zip(last_page.dataoffsets, last_page.databytecounts, strict=True))
        lazy_array.check_file_size(path, max(end_offsets))
    return LazyArray(series.shape, series.dtype, _SegmentReader(path, series_index, series))


class _SegmentReader:
    """Reads regions of a series that is stored in strips or tiles, which may be compressed."""

    def __init__(self, path: Path, series_index: int, series: TiffPageSeries) -> None:
        self._path, self._series_index, self._shape = path, series_index, series.shape
        self._y_axis, page = series.axes.find("Y"), series.keyframe
        is_wide = (page.tilewidth or page.imagewidth) > _MAX_STRIP_WIDTH
        self._decompressed = None
        # A single plane may be one of a thousand repeats, which cannot all stay open.
        if self._y_axis >= 0 and (is_wide or (len(series) == 1 and not page.is_tiled)):
            self._decompressed = lazy_array.open_decompressed_array(
                self._decompress, 0, series.shape, series.dtype
            )

    def __call__(self, region: Slices) -> Any:
        if lazy_array.is_full_region(region, self._shape):  # much faster than through zarr
            return imread(self._path, series=self._series_index)
        return (self._zarr_array if self._decompressed is None else self._decompressed)[region]

    @cached_property
    def _zarr_array(self) -> Any:
        array = self._open_zarr()
        weakref.finalize(self, array.store.close)
        return array

    def _open_zarr(self) -> Any:
        import zarr

        return zarr.open(imread(self._path, series=self._series_index, level=0, aszarr=True), mode="r")

    def _decompress(self, file: BinaryIO) -> None:
        array, y = self._open_zarr(), self._y_axis
        row_count = array.chunks[y]
        row_count *= max(1, _BAND_VOXEL_COUNT // (row_count * prod(self._shape[y + 1 :])))
        with closing(array.store):
            for plane_index in np.ndindex(self._shape[:y]):
                for start in range(0, self._shape[y], row_count):
                    file.write(np.ascontiguousarray(array[*plane_index, start : start + row_count]).data)


def _get_metric_calibration(series: TiffPageSeries) -> Calibration:
    """Ignore a resolution in inches, which is a print setting that most programs fill in."""
    unit = {3: "cm", 4: "mm", 5: "µm"}.get(series.keyframe.resolutionunit)
    return _convert_resolution(series, unit) if unit else {}


def _convert_resolution(series: TiffPageSeries, unit: object) -> Calibration:
    resolutions = zip("XY", series.keyframe.resolution, strict=True)
    return {label: (1 / resolution, unit) for label, resolution in resolutions if resolution}


def _build_imagej_image(data: LazyArray, series: TiffPageSeries, metadata: dict[str, Any]) -> ImageFile:
    calibration, unit = _get_metric_calibration(series), metadata.get("unit")
    if unit == "inch" and series.keyframe.resolution[0] in _PLACEHOLDER_DPI:
        unit = None
    if unit:
        calibration = _convert_resolution(series, unit)
        if "yunit" in metadata and "Y" in calibration:
            calibration["Y"] = (calibration["Y"][0], metadata["yunit"])
    if "spacing" in metadata or unit:  # ImageJ omits a spacing of 1
        calibration["Z"] = (metadata.get("spacing", 1), metadata.get("zunit", unit))
    if "finterval" in metadata:
        calibration["T"] = (metadata["finterval"], metadata.get("tunit", "s"))
    if metadata.get("cf") == 0:  # a linear intensity calibration, by which ImageJ also stores signed values
        data = lazy_array.rescale_lazily(data, metadata.get("c1", 1), metadata.get("c0", 0))
    return _build_image(data, series, calibration, metadata.get("Info"))


def _parse_ome_images(tiff: TiffFile) -> list[ElementTree.Element]:
    """Return the Image elements, and validate their sizes before tifffile allocates a list of all planes."""
    if not tiff.ome_metadata:
        return []
    root = ElementTree.fromstring(tiff.ome_metadata)
    for pixels in root.iterfind("{*}Image/{*}Pixels"):
        if (count := prod(int(pixels.get(f"Size{label}", 1)) for label in "TCZ")) > _MAX_PLANE_COUNT:
            raise InputError(f"its header declares {count:,} planes, and the limit is {_MAX_PLANE_COUNT:,}.")
    return root.findall("{*}Image")


def _build_ome_image(data: LazyArray, series: TiffPageSeries, element: ElementTree.Element) -> ImageFile:
    pixels = element.findall("{*}Pixels")[0]
    attributes = {label: (f"PhysicalSize{label}", "µm") for label in "ZYX"} | {"T": ("TimeIncrement", "s")}
    calibration = {
        label: (pixels.get(name), pixels.get(name + "Unit", default_unit))
        for label, (name, default_unit) in attributes.items()
        if pixels.get(name)
    }
    return _build_image(data, series, calibration, element.findtext("{*}Description"))


@contextmanager
def _raise_on_corruption() -> Iterator[None]:
    """Raise `InputError` for corruption that tifffile only logs."""
    messages: list[str] = []
    thread_id = threading.get_ident()

    def filter_log_record(record: logging.LogRecord) -> bool:
        if record.thread == thread_id and any(text in record.getMessage() for text in _CORRUPTION_MESSAGES):
            messages.append(record.getMessage().split("> ", 1)[-1][:200])
        return record.thread != thread_id

    logger = logging.getLogger("tifffile")
    with _LOGGER_LOCK:
        level, disabled = logger.level, logger.disabled  # applications often disable it
        logger.setLevel(logging.WARNING)
        logger.disabled = False
        logger.addFilter(filter_log_record)
        try:
            yield
        finally:
            logger.removeFilter(filter_log_record)
            logger.setLevel(level)
            logger.disabled = disabled
            if messages:
                raise InputError(f"it is truncated or corrupt ({messages[0]}). Copy or export it again.")
