"""Validation of the data, axes and spacing that a caller passes. No lazy array is read."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from os import PathLike
from typing import Any

import numpy as np

from ..core.axes import (
    COLOR_CHANNEL_COUNTS,
    SPATIAL_AXES,
    UNLABELED_AXIS,
    get_default_axes,
    infer_axes,
    parse_axis_names,
    validate_axes,
)
from ..core.errors import InputError
from ..core.geometry import Spacing, to_zyx
from ..core.modes import Mode

# Between the levels of a multiscale image. Smaller differences indicate inconsistently cropped images.
_MIN_DOWNSAMPLING_FACTOR = 1.4


def convert_to_array(data: Any) -> Any:
    """Return an object with a known shape, a real NumPy dtype and slicing."""
    if isinstance(data, str | PathLike):
        raise InputError(
            "The data must be an array, not a path. Read it with napari_restore.io.read(), "
            "or use the napari-restore command."
        )
    if hasattr(data, "shapes") or _is_pyramid(data):  # multiscale data, finest level first
        data = data[0]
    if isinstance(data, Mapping) or hasattr(data, "array_keys"):
        raise InputError(f"This {type(data).__name__} holds several arrays. Pass the one to restore.")
    if hasattr(data, "dims"):  # xarray, whose `data` attribute loads a file-backed array
        data = data.data if getattr(data, "_in_memory", True) or data.chunks else data.variable
    if isinstance(data, np.ma.MaskedArray):
        data = _fill_masked_values(data)
    elif isinstance(getattr(data, "_meta", None), np.ma.MaskedArray):  # dask, with masked chunks
        data = data.map_blocks(_fill_masked_values)
    is_in_memory = isinstance(data, np.ndarray) and not isinstance(data, np.memmap)
    if is_in_memory or not isinstance(getattr(data, "dtype", None), np.dtype):
        try:
            data = np.asarray(data)
        except ValueError:
            raise InputError("The images in the list differ in shape. Pass one array.") from None
    if data.dtype.kind == "c":
        raise InputError("The array is complex. Restore its magnitude, or its real and imaginary parts.")
    if data.dtype.kind not in "biuf":
        raise InputError(f"The data must be an array of real numbers, but its dtype is {data.dtype}.")
    if any(math.isnan(length) for length in data.shape):
        raise InputError("The dask array has an unknown shape. Call its compute_chunk_sizes() first.")
    return data


def _fill_masked_values(array: Any) -> Any:
    return np.ma.filled(array.astype(np.result_type(array.dtype, np.float32)), np.nan)


def _is_pyramid(data: Any) -> bool:
    """Return whether `data` is a list of successively smaller arrays, as in napari's multiscale images."""
    if not isinstance(data, list | tuple) or len(data) < 2:
        return False
    shapes = [np.array(getattr(level, "shape", ())) for level in data]
    return all(
        len(fine) == len(coarse) > 1
        and (coarse <= fine).all()
        and (_MIN_DOWNSAMPLING_FACTOR * coarse < fine).any()
        for fine, coarse in pairwise(shapes)
    )


def get_stacked_shape(frames: Sequence[Any]) -> tuple[int, ...]:
    """Return the shape that `numpy.stack(frames)` would have."""
    if not frames:
        raise InputError("The list of frames is empty, and repeats need at least two frames.")
    for index, frame in enumerate(frames):
        if frame.shape != frames[0].shape:
            raise InputError(
                f"The frames have different shapes: frame 0 is {frames[0].shape} and frame {index} is "
                f"{frame.shape}. Crop them to the same field of view."
            )
    return (len(frames), *frames[0].shape)


def resolve_axes(
    arrays: Sequence[Any], axes: str | None, shape: tuple[int, ...], mode: Mode, *, is_frame_list: bool
) -> str:
    """Return the caller's `axes`, else those that xarray's dimensions name, else the default."""
    if axes is None and hasattr(arrays[0], "dims"):
        if any(getattr(array, "dims", arrays[0].dims) != arrays[0].dims for array in arrays):
            raise InputError("The frames have different dimension names or orders. Transpose them to match.")
        declared_axes = parse_axis_names(arrays[0].dims)
        if declared_axes.lstrip(UNLABELED_AXIS) != "YX" or shape[-1] not in COLOR_CHANNEL_COUNTS:
            needs_repeat_axis = mode.reduced_axis and not is_frame_list
            axes = infer_axes(declared_axes, shape, mode) if needs_repeat_axis else declared_axes
    if axes is None:
        return get_default_axes(shape, mode)
    if is_frame_list and isinstance(axes, str) and "R" not in axes.upper() and len(axes.strip()) < len(shape):
        axes = "R" + axes.strip()
    labels = validate_axes(axes, shape, mode)
    if is_frame_list and labels[0] != "R":
        raise InputError(f"With a list of frames, axes {axes!r} must start with R or omit it.")
    return labels


def validate_spacing(spacing: Sequence[float] | None, axes: str) -> Spacing:
    """Return the spacing along (Z, Y, X), from one number for each spatial axis or for each axis."""
    if spacing is None:
        return (1.0, 1.0, 1.0)
    spatial_axes = "".join(label for label in axes if label in SPATIAL_AXES)
    error = InputError(
        f"spacing must be {len(spatial_axes)} positive numbers, the pixel size along "
        f"{', '.join(spatial_axes)}, not {spacing!r}."
    )
    try:
        steps = [abs(float(step)) for step in spacing]  # a flipped axis has a negative scale
    except TypeError, ValueError:
        raise error from None
    labels = {len(labels): labels for labels in (axes, axes.replace("R", ""), spatial_axes)}.get(len(steps))
    if labels is None:
        raise error
    steps_by_label = dict(zip(labels, steps, strict=True))
    if not all(0 < steps_by_label[label] < math.inf for label in spatial_axes):
        raise error
    return to_zyx(steps_by_label.get(label, steps_by_label["Y"]) for label in SPATIAL_AXES)
