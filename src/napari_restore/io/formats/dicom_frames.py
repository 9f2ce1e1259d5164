"""The frames of one DICOM file. Identifying attributes are kept only as hashes."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut
from pydicom.pixels.utils import as_pixel_options, get_expected_length, pixel_array
from pydicom.uid import UID

from ...core.errors import InputError
from ..identity import DicomIdentity
from ..lazy_array import LazyArray, Slices, check_file_size, rescale_lazily

_PIXEL_DATA_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_ORDER_KEYWORDS = ("SeriesNumber", "TemporalPositionIdentifier", "AcquisitionNumber", "InstanceNumber")
# For each field of `DicomIdentity`. Anonymizers often blank one patient attribute and keep another.
_IDENTITY_KEYWORDS = (
    ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate"),
    ("StudyInstanceUID",),
    ("FrameOfReferenceUID",),
)
_CENTIMETER_CODE = 3  # in an ultrasound region
_DEFER_SIZE = "4 KB"  # longer values, including the pixel data, are read on first use


@dataclass(frozen=True)
class Frame:
    path: Path
    pixels: LazyArray  # (Y, X) or (Y, X, C), rescaled
    identity: DicomIdentity
    series_uid: str
    acquisition_order: tuple[float, ...]
    spacing: tuple[float, ...]  # along Y and X in mm, or empty
    orientation: tuple[float, ...]  # the direction cosines of a row and of a column, or empty
    position: tuple[float, ...]  # of the first pixel in mm, or empty
    thickness: float  # in mm
    interval_ms: float | None  # between the frames of a cine, or 0 if it varies
    is_inverted: bool  # low values are displayed as white


def read_frames(path: Path) -> list[Frame]:
    """Return the frames with deferred pixels. A non-image file, such as a report or DICOMDIR, has none."""
    header = pydicom.dcmread(path, defer_size=_DEFER_SIZE)
    keyword = next((keyword for keyword in _PIXEL_DATA_KEYWORDS if keyword in header), None)
    if keyword is None:
        sop_class = header.file_meta.get("MediaStorageSOPClassUID")
        if "Rows" in header or not len(header) or (sop_class and "Image Storage" in sop_class.name):
            raise InputError("it is truncated, and its pixel data is missing. Copy or export it again.")
        return []
    frame_count = int(header.get("NumberOfFrames") or 1)
    shape = (header.Rows, header.Columns, *([3] if header.SamplesPerPixel == 3 else []))
    element: Any = header.get_item(keyword, keep_deferred=True)
    syntax = header.file_meta.TransferSyntaxUID
    if syntax.is_encapsulated:
        check_file_size(path, 8 * frame_count)  # each frame has an 8-byte item header
    elif not syntax.is_deflated:
        check_file_size(path, element.value_tell + get_expected_length(header))
    kind = "f" if keyword != "PixelData" else "i" if header.PixelRepresentation else "u"
    dtype = np.dtype(f"{kind}{max(1, header.BitsAllocated // 8)}")
    if syntax.is_deflated:
        decode = partial(_decode_deflated_frame, header)
    else:
        options = as_pixel_options(header, pixel_keyword=keyword, pixel_vr=element.VR or "OW")
        decode = partial(_decode_frame, path, element.value_tell, syntax, options)
    arrays = (LazyArray(shape, dtype, partial(decode, index)) for index in range(frame_count))
    return [_build_frame(path, header, index, array) for index, array in enumerate(arrays)]


def _build_frame(path: Path, header: pydicom.Dataset, index: int, raw: LazyArray) -> Frame:
    def get_value(sequence: str, keyword: str) -> Any:
        """Search the per-frame and shared functional groups of an enhanced file, then the top level."""
        frame_groups = (header.get("PerFrameFunctionalGroupsSequence") or [])[index : index + 1]
        for groups in (*frame_groups, *(header.get("SharedFunctionalGroupsSequence") or [])):
            if groups.get(sequence) and keyword in groups.get(sequence)[0]:
                return groups.get(sequence)[0].get(keyword)
        # One top-level position cannot apply to several frames.
        is_ambiguous = keyword == "ImagePositionPatient" and int(header.get("NumberOfFrames") or 1) > 1
        return None if is_ambiguous else header.get(keyword)

    if header.PhotometricInterpretation == "PALETTE COLOR":
        dtype = apply_color_lut(np.zeros((1, 1), raw.dtype), header).dtype
        pixels = LazyArray((*raw.shape, 3), dtype, partial(_read_with_color_lut, raw, header))
    elif header.get("ModalityLUTSequence"):
        pixels = LazyArray(raw.shape, np.dtype(np.float32), partial(_read_with_modality_lut, raw, header))
    else:
        slope = float(get_value("PixelValueTransformationSequence", "RescaleSlope") or 1)
        intercept = float(get_value("PixelValueTransformationSequence", "RescaleIntercept") or 0)
        pixels = rescale_lazily(raw, slope, intercept, header.get("BitsStored"))
    spacing = get_value("PixelMeasuresSequence", "PixelSpacing") or header.get("ImagerPixelSpacing")
    is_cine = "FrameTime" in header or "FrameTimeVector" in header
    return Frame(
        path,
        pixels,
        _hash_identity(header),
        str(header.get("SeriesInstanceUID")),
        (*(float(header.get(keyword) or 0) for keyword in _ORDER_KEYWORDS), index),
        _to_floats(spacing) or _get_ultrasound_spacing(header),
        _to_floats(get_value("PlaneOrientationSequence", "ImageOrientationPatient")),
        _to_floats(get_value("PlanePositionSequence", "ImagePositionPatient")),
        float(get_value("PixelMeasuresSequence", "SliceThickness") or 1),
        float(header.get("FrameTime") or 0) if is_cine else None,
        header.PhotometricInterpretation == "MONOCHROME1",
    )


def _hash_identity(header: pydicom.Dataset) -> DicomIdentity:
    # The trailing separators of a person's name are optional.
    return DicomIdentity._make(
        hash(tuple(str(header.get(keyword) or "").rstrip("^= ") for keyword in keywords))
        for keywords in _IDENTITY_KEYWORDS
    )


def _to_floats(values: Any) -> tuple[float, ...]:
    return tuple(map(float, values or ()))


def _get_ultrasound_spacing(header: pydicom.Dataset) -> tuple[float, ...]:
    """Return the (Y, X) spacing in mm of the spatially calibrated regions, if they agree."""
    spacings = {
        (10 * region.PhysicalDeltaY, 10 * region.PhysicalDeltaX)
        for region in header.get("SequenceOfUltrasoundRegions") or []
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CENTIMETER_CODE
    }
    return spacings.pop() if len(spacings) == 1 else ()


def _decode_frame(path: Path, offset: int, syntax: UID, options: Any, index: int, region: Slices) -> Any:
    # For every frame, `pixel_array` would parse the header again, and it has an entry per frame.
    with path.open("rb") as file:
        file.seek(offset)
        return get_decoder(syntax).as_array(file, index=index, **options)[0][region]


def _decode_deflated_frame(header: pydicom.Dataset, index: int, region: Slices) -> Any:
    return pixel_array(header, index=index)[region]


def _read_with_color_lut(raw: LazyArray, header: pydicom.Dataset, region: Slices) -> Any:
    return apply_color_lut(raw[region[:2]], header)[..., region[2]]


def _read_with_modality_lut(raw: LazyArray, header: pydicom.Dataset, region: Slices) -> Any:
    return apply_modality_lut(raw[region], header)
