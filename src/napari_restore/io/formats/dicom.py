"""DICOM: assembles the frames of a file or directory into a volume, a cine or repeats of a volume."""

import filecmp
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom.misc import is_dicom

from ...core.axes import UNLABELED_AXIS
from ...core.errors import InputError, InputWarning
from ..discovery import list_visible_files
from ..image import Calibration, ImageFile
from ..lazy_array import stack_lazily
from ..registry import DICOM, FORMATS, detect_format
from .dicom_frames import Frame, read_frames

_POSITION_TOLERANCE_MM = 0.005
# Positions are stored as rounded text, so they may deviate from a uniform grid by this fraction of its step.
_UNIFORMITY_TOLERANCE = 0.1
_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


def read(path: Path) -> list[ImageFile]:
    frames = _read_directory(path) if path.is_dir() else _read_file(path)
    groups = [series for group in _group_by(frames, _get_stacking_key) for series in _group_by_series(group)]
    groups.sort(key=lambda group: min(frame.acquisition_order for frame in group))
    stacks = [group for group in groups if len(group) > 1]
    is_one_study = len({(frame.identity.patient, frame.identity.study) for frame in frames}) == 1
    if len(stacks) == 1 and is_one_study and (excluded_count := len(groups) - 1):
        image = _build_image(stacks[0])
        note = (
            f"Excluded {excluded_count} single image(s) of another geometry or frame of reference, "
            "such as a localizer."
        )
        return [replace(image, notes=(*image.notes, InputWarning(note)))]
    return [_build_image(group) for group in groups]


def _read_file(path: Path) -> list[Frame]:
    if not is_dicom(path):
        raise InputError(
            "it is not a DICOM file, or its header is missing. Export it again."
            if detect_format(path) is DICOM
            else f"its format is unknown. The formats are {', '.join(entry.name for entry in FORMATS)}."
        )
    if frames := read_frames(path):
        return frames
    raise InputError("it is a DICOM file without pixel data. Specify the images, or their directory.")


def _read_directory(directory: Path) -> list[Frame]:
    frames = []
    for path in list_visible_files(directory):
        # A corrupt slice must not be skipped as an unrelated file, or the volume would silently lack it.
        try:
            if is_dicom(path):
                frames += read_frames(path)
            elif detect_format(path) is DICOM:
                raise InputError("it is empty, truncated or not DICOM. Copy it again, or remove it.")
        except InputError as error:
            raise InputError(f"{path.name}: {error.message}", *error.hints) from error
        except Exception as error:
            raise InputError(f"{path.name}: {error}") from error
    if not frames:
        raise InputError("the directory contains no images, and it is not an OME-Zarr.")
    return frames


def _group_by(frames: Sequence[Frame], get_key: Callable[[Frame], Hashable]) -> list[list[Frame]]:
    groups: dict[Hashable, list[Frame]] = {}
    for frame in frames:
        groups.setdefault(get_key(frame), []).append(frame)
    return list(groups.values())


def _get_stacking_key(frame: Frame) -> Hashable:
    """Return the identity and the geometry, which all frames of one image share."""
    cine_path = None if frame.interval_ms is None else frame.path
    geometry = np.round(frame.spacing + frame.orientation, 3)
    return frame.identity, frame.pixels.shape, bool(frame.position), cine_path, *geometry


def _group_by_series(frames: list[Frame]) -> list[list[Frame]]:
    """Series that cover the same positions are repeats, and form one group."""
    groups = _group_by(frames, lambda frame: frame.series_uid)
    if all(len(group) == 1 for group in groups):  # some anonymizers give each slice its own series
        return [frames]
    positions = {
        group[0].series_uid: frozenset(tuple(np.round(frame.position, 1)) for frame in group)
        for group in groups
    }
    return _group_by(frames, lambda frame: positions[frame.series_uid])


def _build_image(frames: list[Frame]) -> ImageFile:
    first = frames[0]
    has_position = bool(first.position and first.orientation)
    frames = _drop_duplicates(sorted(frames, key=lambda frame: frame.acquisition_order))
    slices = _group_by_position(frames) if has_position else [frames]
    if len({len(repeats) for repeats in slices}) > 1:
        raise InputError("the slice positions differ in their number of images. Use one complete series.")
    volumes = [[frame.pixels for frame in volume] for volume in zip(*slices, strict=True)]
    data: Any = [stack_lazily(volume) if len(volume) > 1 else volume[0] for volume in volumes]
    data = stack_lazily(data) if len(data) > 1 else data[0]
    outer_axis = "" if len(volumes) == 1 else UNLABELED_AXIS if first.interval_ms is None else "T"
    axes = outer_axis + "Z" * (len(slices) > 1) + "YXC"[: first.pixels.ndim]
    calibration: Calibration = {label: (step, "mm") for label, step in zip("YX", first.spacing, strict=False)}
    if first.interval_ms:
        calibration["T"] = (first.interval_ms, "ms")
    notes = ["The file is meant to be shown inverted (MONOCHROME1). Its values are kept."] * first.is_inverted
    affine = slice_positions = nonuniform_grid = None
    if has_position:
        origins, normal = np.array([repeats[0].position for repeats in slices]), _compute_normal(first)
        # With a tilted gantry, the step between slices is not along their normal.
        step = (origins[-1] - origins[0]) / (len(slices) - 1) if len(slices) > 1 else normal * first.thickness
        deviations = np.linalg.norm(origins - origins[0] - np.outer(range(len(slices)), step), axis=1)
        if deviations.max() > _UNIFORMITY_TOLERANCE * np.linalg.norm(step):
            slice_positions = tuple((origins @ normal).tolist())
            nonuniform_grid = _build_affine(first, step, origins[0])[:3, :3]
            spacings = np.diff(slice_positions)
            notes.append(
                f"The slice spacing is {spacings.min():.3g} to {spacings.max():.3g} mm: it is non-uniform, "
                "or slices are missing. The maximum is used for restoration, and the positions are kept."
            )
        else:
            calibration["Z"] = (float(step @ normal), "mm")
            affine = _build_affine(first, step, origins[0])
    image = ImageFile.from_calibration(data, axes, calibration, affine=affine, rgb="C" in axes)
    return replace(
        image,
        slice_positions=slice_positions,
        nonuniform_grid=nonuniform_grid,
        identity=first.identity,
        notes=tuple(map(InputWarning, notes)),
    )


def _drop_duplicates(frames: list[Frame]) -> list[Frame]:
    """A byte-identical copy of a file is not a repeat."""
    return [
        frame
        for group in _group_by(frames, lambda item: (item.series_uid, item.acquisition_order, item.position))
        for index, frame in enumerate(group)
        if index == 0 or not filecmp.cmp(group[index - 1].path, frame.path, shallow=False)
    ]


def _group_by_position(frames: list[Frame]) -> list[list[Frame]]:
    """Return the frames at each position along the slice normal, in their given order."""
    positions = np.array([frame.position for frame in frames]) @ _compute_normal(frames[0])
    order = np.argsort(positions)
    starts = np.flatnonzero(np.diff(positions[order]) > _POSITION_TOLERANCE_MM) + 1
    return [[frames[index] for index in sorted(indices)] for indices in np.split(order, starts)]


def _compute_normal(frame: Frame) -> NDArray[np.float64]:
    normal = np.cross(frame.orientation[:3], frame.orientation[3:])
    return np.asarray(normal / np.linalg.norm(normal), np.float64)


def _build_affine(frame: Frame, step: NDArray[Any], origin: NDArray[Any]) -> NDArray[np.float64]:
    """Return the (4, 4) RAS affine from the slice `step` and first `origin`, both (3,) in LPS mm."""
    y_spacing, x_spacing = frame.spacing or (1.0, 1.0)
    x_direction, y_direction = np.reshape(frame.orientation, (2, 3))
    affine = np.eye(4)
    affine[:3] = np.column_stack([x_direction * x_spacing, y_direction * y_spacing, step, origin])
    return _LPS_TO_RAS @ affine
