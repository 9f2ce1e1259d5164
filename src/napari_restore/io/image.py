"""An image with the metadata of its file."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.axes import SPATIAL_AXES, UNLABELED_AXIS, normalize_axes
from ..core.errors import InputError, InputWarning
from .identity import DicomIdentity
from .units import UNITS_BY_SYMBOL, get_conversion_factor, parse_unit

type Calibration = dict[str, tuple[Any, Any]]  # (spacing, unit) by axis label

UNCALIBRATED = (1.0, None)
DEFAULT_SPARE_AXES = "TZC"


@dataclass(frozen=True)
class ImageFile:
    """Pixels and their metadata.

    Attributes
    ----------
    data : numpy.ndarray or LazyArray
    axes, spacing, units
        A label, a pixel spacing and its unit symbol for each axis: 1 and None where they are unknown.
    affine : (4, 4) ndarray, optional
        As in NIfTI: maps the index (x, y, z) to right, anterior, superior, in the unit of X.
    nonuniform_grid : (3, 3) ndarray, optional
        Where `slice_positions` replace the affine: its linear part, with the mean step along Z.
    """

    data: Any
    axes: str
    spacing: Sequence[float] = ()
    units: Sequence[str | None] = ()
    affine: NDArray[np.float64] | None = None
    space: int = 1  # NIfTI's code for the affine's target: 1 scanner, 2 aligned, 4 MNI
    slice_positions: tuple[float, ...] | None = None  # along Z, in the unit of X; only if non-uniform
    rgb: bool = False  # the C axis holds color
    alpha: bool = False  # the last channel is alpha
    record: Mapping[str, Any] | None = None  # the provenance, if this package wrote the file
    notes: tuple[InputWarning, ...] = ()  # on how the file was interpreted
    nonuniform_grid: NDArray[np.float64] | None = None
    identity: DicomIdentity | None = None

    def __post_init__(self) -> None:
        axes = normalize_axes(self.axes, self.shape)
        spacing = [abs(float(step)) for step in self.spacing] or [1.0] * len(axes)
        units = list(self.units) or [None] * len(axes)
        if not len(spacing) == len(units) == len(axes):
            raise InputError(f"spacing and units need one entry for each of the axes {axes}.")
        # Files use a spacing of 0 or NaN for "unknown".
        pairs = [
            (step, parse_unit(unit)) if 0 < step < math.inf else UNCALIBRATED
            for step, unit in zip(spacing, units, strict=True)
        ]
        object.__setattr__(self, "axes", axes)
        object.__setattr__(self, "spacing", tuple(step for step, _ in pairs))
        object.__setattr__(self, "units", tuple(unit for _, unit in pairs))

    @classmethod
    def from_calibration(cls, data: Any, axes: str, calibration: Calibration, **fields: Any) -> ImageFile:
        spacing, units = zip(*(calibration.get(label, UNCALIBRATED) for label in axes), strict=True)
        return cls(data, axes, spacing, units, **fields)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape)

    @property
    def frame_shape(self) -> tuple[int, ...]:
        """The shape without the R axis."""
        return tuple(length for label, length in zip(self.axes, self.shape, strict=True) if label != "R")

    @property
    def calibration(self) -> dict[str, tuple[float, str | None]]:
        """The (spacing, unit) of the calibrated axes among T, Z, Y and X."""
        return {
            label: (step, unit)
            for label, step, unit in zip(self.axes, self.spacing, self.units, strict=True)
            if label in "T" + SPATIAL_AXES
            and (UNITS_BY_SYMBOL[unit].is_time == (label == "T") if unit else step != 1)
        }

    @property
    def unit(self) -> str | None:
        """The unit of X."""
        return self.calibration.get("X", UNCALIBRATED)[1]

    def get_spacing(self, label: str, unit: str | None) -> float:
        """Return the spacing of the axis `label`, converted to `unit`."""
        step, axis_unit = self.calibration.get(label, UNCALIBRATED)
        return step * get_conversion_factor(axis_unit, unit)

    @property
    def voxel_size(self) -> tuple[float, ...]:
        """The `spacing` to restore with, in the unit of X. An uncalibrated Z has the spacing of X."""
        sizes = {label: self.get_spacing(label, self.unit) for label in SPATIAL_AXES}
        if self.slice_positions:  # the maximum, so that no two slices are treated as closer than they are
            sizes["Z"] = float(np.abs(np.diff(self.slice_positions)).max())
        elif self.unit and "Z" not in self.calibration:
            sizes["Z"] = sizes["X"]
        return tuple(sizes[label] for label in self.axes if label in SPATIAL_AXES)

    def with_axes(self, axes: str) -> ImageFile:
        """Return a copy with other labels. A relabeled axis loses its calibration."""
        unchanged = {old for old, new in zip(self.axes, axes, strict=True) if old == new}
        return replace(
            self,
            axes=axes,
            spacing=[self.spacing[axis] if label in unchanged else 1.0 for axis, label in enumerate(axes)],
            units=[self.units[axis] if label in unchanged else None for axis, label in enumerate(axes)],
            affine=self.affine if set(axes) & set(SPATIAL_AXES) <= unchanged else None,
            slice_positions=self.slice_positions if "Z" in unchanged else None,
            nonuniform_grid=self.nonuniform_grid if set(SPATIAL_AXES) <= unchanged else None,
            rgb=self.rgb and "C" in unchanged,
            alpha=self.alpha and "C" in unchanged,
        )

    def drop_repeat_axis(self, data: Any) -> ImageFile:
        """Return the same metadata for `data`, which has these axes without R."""
        indices = [axis for axis, label in enumerate(self.axes) if label != "R"]
        spacing, units = [self.spacing[axis] for axis in indices], [self.units[axis] for axis in indices]
        return replace(self, data=data, axes=self.axes.replace("R", ""), spacing=spacing, units=units)

    def get_storage_axes(self, spare_axes: str = DEFAULT_SPARE_AXES) -> str:
        """Return the axes for a format limited to TCZYX: R and _ take the first unused of `spare_axes`."""
        if len(self.axes) > len("TCZYX"):
            raise InputError(
                f"The image has the {len(self.axes)} axes {self.axes}, and output formats support at most "
                "five. Split the input along one of them."
            )
        unused = [label for label in spare_axes if label not in self.axes]
        return "".join(unused.pop(0) if label in "R" + UNLABELED_AXIS else label for label in self.axes)


def format_shape(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))
