"""Lazy flips and axis permutations that bring an image to the voxel grid of another."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.axes import SPATIAL_AXES
from ..core.errors import InputError
from .image import ImageFile
from .lazy_array import LazyArray, Slices
from .units import get_conversion_factor

_AFFINE_AXES = "XYZ"
# Grids match if, with their centers aligned, no voxel is displaced by more than this many voxels...
_MAX_DISPLACEMENT = 0.25
# ...or by more than this fraction of the field of view, which allows for a spacing with four digits.
_MAX_RELATIVE_DISPLACEMENT = 5e-4


def get_grid_matrix(image: ImageFile) -> NDArray[np.float64] | None:
    """Return the (3, 3) matrix whose columns are the RAS steps along X, Y and Z, if the file has one."""
    matrix = image.nonuniform_grid if image.affine is None else image.affine[:3, :3]
    is_invertible = matrix is not None and np.isfinite(matrix).all() and np.linalg.matrix_rank(matrix) == 3
    return matrix if is_invertible else None


def reorient_data(image: ImageFile, reference: ImageFile, labels: str = SPATIAL_AXES) -> Any:
    """Return the data of `image` in the orientation of `reference`. Their origins may differ.

    Raises `InputError` if the grids differ in spacing or rotation along the axes in `labels`.
    """
    lengths = dict(zip(reference.axes, reference.shape, strict=True))
    extents = np.array([lengths.get(label, 1) - 1 if label in labels else 0 for label in _AFFINE_AXES])
    matrix, reference_matrix = get_grid_matrix(image), get_grid_matrix(reference)
    if matrix is None or reference_matrix is None:
        _check_calibration(image, reference, extents)
        return image.data
    from nibabel.orientations import io_orientation

    matrix = matrix * get_conversion_factor(image.unit, reference.unit)
    index_transform = np.eye(4)
    index_transform[:3, :3] = np.linalg.solve(reference_matrix, matrix)
    # For each axis of `image`: the axis of `reference` that it follows, and -1 if it is reversed.
    target_axes, signs = io_orientation(index_transform).astype(int).T  # type: ignore[no-untyped-call]
    source_axes = np.argsort(target_axes)
    _check_grid((matrix * signs)[:, source_axes], reference_matrix, extents, reference.unit)
    if extents[2] and (image.slice_positions or reference.slice_positions):
        _check_slice_positions(image, reference, signs[2] if target_axes[2] == 2 else None)

    source_labels = {
        target: _AFFINE_AXES[axis] for target, axis in zip(_AFFINE_AXES, source_axes, strict=True)
    }
    present_labels = [label for label in image.axes if label in SPATIAL_AXES]
    if {source_labels[label] for label in present_labels} != set(present_labels):
        raise InputError("their planes are perpendicular")
    ordered_labels = iter(sorted(present_labels, key=reference.axes.find))
    order = [
        image.axes.index(source_labels[next(ordered_labels)]) if label in SPATIAL_AXES else axis
        for axis, label in enumerate(image.axes)
    ]
    flipped_axes = [
        image.axes.index(label) for label in present_labels if signs[_AFFINE_AXES.index(label)] < 0
    ]
    if not flipped_axes and order == sorted(order):
        return image.data
    shape = tuple(image.shape[axis] for axis in order)
    return LazyArray(shape, image.data.dtype, partial(_read_reoriented, image.data, order, flipped_axes))


def _read_reoriented(data: Any, order: list[int], flipped_axes: list[int], region: Slices) -> NDArray[Any]:
    source_region = [region[order.index(axis)] for axis in range(len(order))]
    for axis in flipped_axes:
        span, length = source_region[axis], data.shape[axis]
        source_region[axis] = slice(length - span.stop, length - span.start)
    block: NDArray[Any] = data[tuple(source_region)]
    return np.flip(block, tuple(flipped_axes)).transpose(order)


def _check_calibration(image: ImageFile, reference: ImageFile, extents: NDArray[Any]) -> None:
    """Compare the spacing along the axes that both images calibrate."""
    is_calibrated = [label in image.calibration and label in reference.calibration for label in _AFFINE_AXES]
    matrix, reference_matrix = (
        np.diag(np.where(is_calibrated, [item.get_spacing(label, reference.unit) for label in "XYZ"], 1.0))
        for item in (image, reference)
    )
    _check_grid(matrix, reference_matrix, extents, reference.unit)


def _check_grid(
    matrix: NDArray[Any], reference_matrix: NDArray[Any], extents: NDArray[Any], unit: str | None
) -> None:
    if _is_within_tolerance(np.linalg.solve(reference_matrix, matrix), extents):
        return
    steps, reference_steps = (np.linalg.norm(item, axis=0) for item in (matrix, reference_matrix))
    if not _is_within_tolerance(np.diag(steps / reference_steps), extents):
        first, second = (
            ", ".join(f"{step:.5g}" for step in item[extents > 0][::-1]) for item in (reference_steps, steps)
        )
        raise InputError(f"their spacings are ({first}) and ({second}) {unit or ''}".rstrip())
    cosines = np.sum(matrix * reference_matrix, axis=0) / (steps * reference_steps)
    angle = np.degrees(np.arccos(cosines[extents > 0].clip(-1, 1).min()))
    raise InputError(f"their axes are rotated or sheared by {angle:.2g} degrees")


def _is_within_tolerance(index_transform: NDArray[Any], extents: NDArray[Any]) -> bool:
    displacements = np.abs(index_transform - np.eye(3)) @ (extents / 2)
    return bool(np.all(displacements <= np.maximum(_MAX_DISPLACEMENT, _MAX_RELATIVE_DISPLACEMENT * extents)))


def _check_slice_positions(image: ImageFile, reference: ImageFile, z_sign: int | None) -> None:
    """Compare non-uniform slice positions. `z_sign` is -1 if Z is reversed, and None if it is permuted."""
    if z_sign and len(image.slice_positions or ()) == len(reference.slice_positions or ()):
        steps, reference_steps = (np.diff(item.slice_positions or ()) for item in (image, reference))
        steps = steps[::z_sign] * get_conversion_factor(image.unit, reference.unit)
        if np.abs(np.cumsum(steps - reference_steps)).max() <= _MAX_DISPLACEMENT * reference_steps.min():
            return
    raise InputError("their slice positions differ")
