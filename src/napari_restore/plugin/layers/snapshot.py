"""A copy of a layer's state that a worker thread can read."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from ... import io
from ...core.axes import SPATIAL_AXES, UNLABELED_AXIS, parse_axis_names
from ...core.errors import InputError
from .transform import LayerTransform, compute_unit_factor

PATH_KEY = "napari_restore_path"  # in the metadata of a layer that this plugin read
_MAX_COMPARED_PLANE_SIZE = 2**24  # pixels; no scanner writes larger planes
_DISPLAY_SETTINGS = (
    "attenuation", "blending", "colormap", "contrast_limits", "gamma", "interpolation2d", "interpolation3d",
    "iso_threshold", "opacity", "rendering",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class LayerSnapshot:
    name: str
    data: Any  # the finest level, shared with the layer and never written
    rgb: bool
    multiscale: bool
    transform: LayerTransform
    display_settings: dict[str, Any]
    path: str | None
    source: Any  # napari's record of the sample or reader that created the layer

    @classmethod
    def from_layer(cls, layer: Any) -> LayerSnapshot:
        if isinstance(layer, LayerSnapshot):
            return layer
        layer = unwrap_proxy(layer)
        return cls(
            layer.name,
            layer.data[0] if layer.multiscale else layer.data,
            bool(layer.rgb),
            bool(layer.multiscale),
            LayerTransform.from_layer(layer),
            get_display_settings(layer),
            layer.source.path or layer.metadata.get(PATH_KEY),
            layer.source,
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the data, including the color axis."""
        return tuple(self.data.shape)

    @property
    def has_alpha(self) -> bool:
        return self.rgb and self.shape[-1] == 4

    @cached_property
    def file(self) -> io.ImageFile | None:
        """The header of the layer's file, if it still matches. napari's reader drops axes and pixel size."""
        if not self.path:
            return None
        try:
            file = io.read(self.path, load=False)
            if not self._match_file_axes(file) or (Path(self.path).is_dir() and self._is_reordered(file)):
                return None
        except InputError:  # deleted, or in another plugin's format
            return None
        return file

    @property
    def is_calibrated_by_file(self) -> bool:
        return not self.transform.is_calibrated and self.file is not None

    def get_declared_axes(self) -> str:
        """Return one label per axis of the data: from the layer, else from xarray, else from the file."""
        ndim = self.transform.ndim
        file_labels = [self.file.axes[axis] for axis in self._match_file_axes(self.file)] if self.file else ()
        labels = [UNLABELED_AXIS] * ndim
        for names in (self.transform.axis_labels, getattr(self.data, "dims", ()), file_labels):
            for axis, name in enumerate(names[:ndim]):
                if labels[axis] == UNLABELED_AXIS and (label := parse_axis_names([name])) not in labels:
                    labels[axis] = label
        axes = parse_axis_names(labels)
        return axes.replace("C", UNLABELED_AXIS) + "C" if self.rgb else axes

    def get_calibration(self) -> list[tuple[float, Any]]:
        """Return the spacing and pint unit of each axis but color: the layer's, else the file's."""
        if self.file is None or not self.is_calibrated_by_file:
            return list(zip(self.transform.spacing.tolist(), self.transform.units, strict=True))
        calibration = get_file_calibration(self.file)
        return [calibration[axis] for axis in self._match_file_axes(self.file)][: self.transform.ndim]

    def get_spacing(self, axes: str) -> tuple[float, ...]:
        """Return the pixel size along the spatial axes of `axes`, in the unit of Y."""
        calibration = dict(zip(axes, self.get_calibration(), strict=False))  # color has no entry
        if "Y" not in calibration:
            raise InputError(f"axes {axes!r} must include Y and X, the two axes of the image plane.")
        y_spacing, y_unit = calibration["Y"]
        if "Z" in calibration and (file := self.get_matching_file(axes)) is not None and file.slice_positions:
            return file.voxel_size  # accounts for uneven slice spacing
        # An axis that is calibrated in a unit of time gets the spacing of Y.
        return tuple(
            spacing * factor if (factor := compute_unit_factor(unit, y_unit)) else y_spacing
            for label, (spacing, unit) in calibration.items()
            if label in SPATIAL_AXES
        )

    def get_matching_file(self, axes: str) -> io.ImageFile | None:
        """Return `file`, unless the labels or spacing of the spatial axes differ from the file's."""
        if (file := self.file) is None:
            return None
        entries = zip(axes, self._match_file_axes(file), self.get_calibration(), strict=False)
        is_match = all(
            label == file.axes[axis] and np.isclose(spacing, file.spacing[axis])
            for label, axis, (spacing, _) in entries
            if label in SPATIAL_AXES
        )
        return file if is_match else None

    def _match_file_axes(self, file: io.ImageFile) -> list[int]:
        """Return the file's axis for each data axis, or []. Readers squeeze axes and split channels."""
        candidates = [list(range(len(file.axes))), [axis for axis, size in enumerate(file.shape) if size > 1]]
        candidates += [[axis for axis in axes if file.axes[axis] != "C"] for axes in candidates]
        matches = (axes for axes in candidates if tuple(file.shape[axis] for axis in axes) == self.shape)
        return next(matches, [])

    def _is_reordered(self, file: io.ImageFile) -> bool:
        """Compare sample planes: napari stacks files by name, which need not be the DICOM slice order."""
        if (
            len(self.shape) != 3
            or prod(self.shape[1:]) > _MAX_COMPARED_PLANE_SIZE
            or self.shape != file.shape
        ):
            return False
        for index in {0, self.shape[0] // 3, self.shape[0] // 2}:
            planes = (np.asarray(data[index], float) for data in (self.data, file.data))
            # Normalization removes the DICOM rescale slope and intercept.
            layer_plane, file_plane = ((plane - plane.min()) / (np.ptp(plane) or 1) for plane in planes)
            if not np.allclose(layer_plane, file_plane, atol=1e-4, equal_nan=True):
                return True
        return False


def get_file_calibration(file: io.ImageFile) -> list[tuple[float, Any]]:
    """Return the spacing and pint unit of each axis of `file`."""
    import pint

    registry = pint.get_application_registry()  # type: ignore[no-untyped-call]
    return [
        (float(spacing), registry.Unit(unit or "pixel"))
        for spacing, unit in zip(file.spacing, file.units, strict=True)
    ]


def get_display_settings(layer: Any) -> dict[str, Any]:
    settings = {name: getattr(layer, name) for name in _DISPLAY_SETTINGS}
    return {**settings, "contrast_limits": tuple(settings["contrast_limits"])}


def unwrap_proxy(proxy: Any) -> Any:
    """Return the object behind napari's `PublicOnlyProxy`, which is slow and not thread-safe."""
    return getattr(proxy, "__wrapped__", proxy)
