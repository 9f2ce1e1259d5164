"""Convert the viewport and drawn shapes to one slice per layer axis, in pixels and excluding color."""

from typing import Any

import numpy as np

from ...core.errors import InputError
from .inputs import Slices
from .snapshot import LayerSnapshot
from .transform import FloatArray, LayerTransform, compute_unit_factor


def compute_current_slice(viewer: Any, layer: LayerSnapshot) -> Slices:
    """Return the full extent of the displayed axes, and the slider positions on the others."""
    slider_axes = _to_layer_axes(viewer, layer.transform, viewer.dims.not_displayed)
    slices = [slice(0, length) for length in layer.shape[: layer.transform.ndim]]
    position = _to_indices(viewer, layer.transform, np.array([viewer.dims.point]), slider_axes)[0]
    for axis, index in zip(slider_axes, np.rint(position).astype(int).tolist(), strict=True):
        slices[axis] = slice(index, index + 1) if 0 <= index < layer.shape[axis] else slice(0, 0)
    return tuple(slices)


def compute_visible_region(viewer: Any, layer: LayerSnapshot) -> Slices:
    """Return the intersection of the current slice with the canvas, which may be empty."""
    camera = viewer.scene.camera
    half_extent = np.array(viewer.canvas.size) / 2 / camera.zoom
    signs = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])
    corners = np.tile(np.array(viewer.dims.point, float), (len(signs), 1))
    corners[:, list(viewer.dims.displayed)] = np.array(camera.center[-2:]) + signs * half_extent
    return _clip_to_bounding_box(viewer, layer, compute_current_slice(viewer, layer), corners)


def compute_drawn_region(viewer: Any, layer: LayerSnapshot, shapes: Any) -> Slices:
    """Return the bounding box of the selected shapes, else of the last one, through all slices."""
    if not len(shapes.data):
        raise InputError(f"Draw a rectangle in the layer {shapes.name!r}.")
    transform = LayerTransform.from_layer(shapes)
    vertices = np.concatenate([shapes.data[index] for index in sorted(shapes.selected_data) or [-1]])
    vertices = vertices @ transform.linear.T + transform.origin
    points = np.tile(np.array(viewer.dims.point, float), (len(vertices), 1))
    points[:, -transform.ndim :] = vertices / _compute_world_unit_factors(viewer, transform)
    full_region = tuple(slice(0, length) for length in layer.shape[: layer.transform.ndim])
    return _clip_to_bounding_box(viewer, layer, full_region, points)


def _clip_to_bounding_box(viewer: Any, layer: LayerSnapshot, region: Slices, points: FloatArray) -> Slices:
    """Bound `region` by the (N, world ndim) `points`, on the axes along which they vary."""
    axes = _to_layer_axes(viewer, layer.transform, np.flatnonzero(np.ptp(points, axis=0)).tolist())
    indices = _to_indices(viewer, layer.transform, points, axes)
    slices = list(region)
    for axis, minimum, maximum in zip(axes, indices.min(0), indices.max(0), strict=True):
        # Pixel i covers i - 0.5 to i + 0.5.
        start, stop = np.clip([np.floor(minimum + 0.5), np.ceil(maximum + 0.5)], 0, layer.shape[axis])
        slices[axis] = slice(int(start), int(stop))
    return tuple(slices)


def _to_layer_axes(viewer: Any, transform: LayerTransform, world_axes: Any) -> list[int]:
    offset = viewer.dims.ndim - transform.ndim  # a layer has the trailing world axes
    return sorted(axis - offset for axis in world_axes if axis >= offset)


def _to_indices(viewer: Any, transform: LayerTransform, points: FloatArray, axes: list[int]) -> FloatArray:
    """Return (N, len(axes)) indices of world `points`. As in napari, rotation out of `axes` is ignored."""
    offsets = points[:, -transform.ndim :] * _compute_world_unit_factors(viewer, transform) - transform.origin
    return np.asarray(offsets[:, axes] @ np.linalg.pinv(transform.linear[np.ix_(axes, axes)]).T)


def _compute_world_unit_factors(viewer: Any, transform: LayerTransform) -> FloatArray:
    """Return the size of each world unit, which is the smallest of any layer, in the units of `transform`."""
    world_units = (viewer.layers.units or transform.units)[-transform.ndim :]
    return np.array(
        [compute_unit_factor(*units) or 1 for units in zip(world_units, transform.units, strict=True)]
    )
