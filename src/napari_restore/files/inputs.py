"""Assembly of input files into one stack with labeled axes."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core.axes import (
    SPATIAL_AXES,
    UNLABELED_AXIS,
    get_default_axes,
    infer_axes,
    normalize_axes,
    validate_axes,
)
from ..core.errors import Hint, InputError, InputWarning
from ..core.modes import Mode
from ..io import ImageFile, read
from ..io.identity import find_identity_conflict
from ..io.lazy_array import stack_lazily, unstack_lazily
from ..io.registry import FileFormat, detect_input_format
from ..io.reorientation import get_grid_matrix, reorient_data


def open_input(
    sources: Sequence[Path],
    mode: Mode,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    series: int | None = None,
) -> tuple[ImageFile, str]:
    """Open `sources` without reading their pixels. The other parameters are those of `RestorationJob`.

    Returns
    -------
    image : ImageFile
        With the labels of the output, in which an axis that is restored plane by plane keeps its own.
    axes : str
        The labels to restore by.
    """
    images = [read(source, load=False, series=series) for source in sources]
    axes = re.sub(r"[\s,]", "", axes or "").upper()
    image, axes = _stack_files(images, sources, axes) if len(images) > 1 else (images[0], axes)
    declared_axes = _resolve_axes(image, axes, detect_input_format(sources[0]))
    fixed_axes = "C" if image.rgb or image.alpha else ""
    labels = infer_axes(declared_axes, image.shape, mode, fixed_axes=fixed_axes)
    stack_labels = [
        label
        for label, length in zip(labels, image.shape, strict=True)
        if length > 1 and label not in "YX" + fixed_axes
    ]
    if mode.reduced_axis not in labels:
        raise _build_repeat_axis_error(labels, image.shape, stack_labels)
    if axes and "R" in declared_axes:
        validate_axes(declared_axes, image.shape, mode)

    notes = list(image.notes)
    if "R" in labels and "R" not in declared_axes and image.axes[axis := labels.index("R")] != UNLABELED_AXIS:
        text = f"The file's {image.axes[axis]} axis, of length {image.shape[axis]}, is used as the repeats."
        notes.append(InputWarning(text))
    if not axes and UNLABELED_AXIS in stack_labels:
        text = f"The axes are {labels}. The file does not label _, so that axis is restored plane by plane."
        hint = Hint("For a z-stack", options={"axes": "Z".join(labels.rsplit(UNLABELED_AXIS, 1))})
        notes.append(InputWarning(text) if "Z" in labels else InputWarning(text, hint))
    output_axes = "".join(
        old if new == UNLABELED_AXIS and old not in labels + "R" else new
        for old, new in zip(image.axes, labels, strict=True)
    )
    image = replace(image.with_axes(output_axes), notes=tuple(notes))
    labels = infer_axes(labels, image.shape, mode, has_alpha=image.alpha)  # relabeling C removes alpha
    return (_override_spacing(image, spacing) if spacing else image), labels


def _resolve_axes(image: ImageFile, axes: str, file_format: FileFormat) -> str:
    """Return one label for each axis of `image`: from the user's `axes`, or else from the file."""
    if not axes:
        if not file_format.declares_axes:
            get_default_axes(image.shape, Mode.IMAGE)  # raises if the last axis may be color
        return image.axes
    labels, frame_labels = axes, axes.removeprefix("R")
    if file_format.has_reversed_axes and frame_labels.startswith("XY"):
        labels = axes.removesuffix(frame_labels) + frame_labels[::-1]
    is_required = [length > 1 or label in "YX" for label, length in zip(image.axes, image.shape, strict=True)]
    if len(labels) == sum(is_required):  # singleton axes need no label
        remaining_labels = iter(labels)
        labels = "".join(next(remaining_labels) if required else UNLABELED_AXIS for required in is_required)
    if len(labels) != len(image.axes):
        raise InputError(
            f"axes {axes!r} names {len(labels)} axes, but the input has {len(image.axes)}: {image.axes}, of "
            f"shape {image.shape}. Give one label for each axis."
        )
    return normalize_axes(labels, image.shape)


def _build_repeat_axis_error(axes: str, shape: tuple[int, ...], candidates: list[str]) -> InputError:
    if not candidates:
        return InputError(
            "The input has only one frame, and repeats need at least two. Give a stack, or several files "
            "with one output file.",
            Hint("For one frame", Mode.IMAGE),
        )
    return InputError(
        f"The input has the axes {axes}, of shape {shape}, and several could be the repeats.",
        Hint(f"If {candidates[0]} holds them", options={"axes": axes.replace(candidates[0], "R")}),
    )


def _stack_files(images: list[ImageFile], sources: Sequence[Path], axes: str) -> tuple[ImageFile, str]:
    """Stack files along a new R axis. Each is one frame, or several if `axes` labels one of its axes R."""
    first = images[0]
    if axes.startswith("R") and len(axes) == len(first.axes) + 1:
        axes = axes[1:]  # this R is the new axis
    axes = _resolve_axes(first, axes, detect_input_format(sources[0]))
    if conflict := find_identity_conflict(image.identity for image in images):
        raise InputError(
            f"The DICOM inputs belong to different {conflict}, so they are not repeats of one scene. "
            "Restore them separately."
        )
    spatial_labels = "".join(old for old, new in zip(first.axes, axes, strict=True) if old == new)
    arrays, notes = _reorient_files(images, sources, spatial_labels)
    frames: list[Any] = []
    for data, source in zip(arrays, sources, strict=True):
        is_stack = "R" in axes and data.ndim == len(axes)
        frames += unstack_lazily(data, axes.index("R")) if is_stack else [data]
        if frames[-1].shape != frames[0].shape:
            raise InputError(
                f"The frames have different shapes: {sources[0]} has {frames[0].shape} and {source} has "
                f"{frames[-1].shape}. Repeats must show the same field of view; crop them to one shape."
            )
    if "R" in axes:
        first = first.with_axes(axes).drop_repeat_axis(frames[0])
    stack = replace(
        first,
        data=stack_lazily(frames),
        axes="R" + first.axes.replace("R", UNLABELED_AXIS),
        spacing=(1.0, *first.spacing),
        units=(None, *first.units),
        notes=(*first.notes, *notes),
    )
    return stack, "R" + axes.replace("R", "")


def _reorient_files(
    images: list[ImageFile], sources: Sequence[Path], labels: str
) -> tuple[list[Any], list[InputWarning]]:
    """Return each file's data on the grid of the first oriented file, and a note if any differed."""
    index = next((index for index, image in enumerate(images) if get_grid_matrix(image) is not None), None)
    if index is None:
        index = next((index for index, image in enumerate(images) if image.unit), 0)
    arrays = []
    for image, source in zip(images, sources, strict=True):
        try:
            arrays.append(reorient_data(image, images[index], labels))
        except InputError as error:
            raise InputError(
                f"{sources[index]} and {source} have different voxel grids: {error.message}. "
                "Resample the repeats to one grid."
            ) from None
    count = sum(data is not image.data for data, image in zip(arrays, images, strict=True))
    note = InputWarning(
        f"{count} repeat(s) were flipped or transposed to the orientation of {sources[index]}."
    )
    return arrays, [note] if count else []


def _override_spacing(image: ImageFile, spacing: Sequence[float]) -> ImageFile:
    labels = [label for label in image.axes if label in SPATIAL_AXES]
    if len(spacing) != len(labels) or not all(0 < step < math.inf for step in spacing):
        raise InputError(f"spacing needs {len(labels)} positive numbers, for the axes {', '.join(labels)}.")
    steps = dict(zip(labels, spacing, strict=True))
    factors = [
        steps[label] / image.get_spacing(label, image.unit) if label in steps else 1 for label in "XYZ"
    ]
    return replace(
        image,
        spacing=[steps.get(label, step) for label, step in zip(image.axes, image.spacing, strict=True)],
        units=[image.unit if label in steps else image.units[axis] for axis, label in enumerate(image.axes)],
        affine=None if image.affine is None else image.affine * [*factors, 1],
        slice_positions=None,
    )
