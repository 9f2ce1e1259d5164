"""The map from a layer's indices to world coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class LayerTransform:
    """A copy of a layer's transforms: world = affine(rotate @ shear @ (scale * index) + translate)."""

    scale: FloatArray  # (ndim,)
    translate: FloatArray  # (ndim,)
    rotate: FloatArray  # (ndim, ndim)
    shear: FloatArray  # (ndim, ndim)
    affine: FloatArray  # (ndim + 1, ndim + 1)
    units: tuple[Any, ...]  # pint units
    axis_labels: tuple[str, ...]

    @classmethod
    def from_layer(cls, layer: Any) -> LayerTransform:
        shear = np.array(layer.shear, float)
        if shear.ndim == 1:  # the entries above the diagonal
            entries, shear = shear, np.eye(layer.ndim)
            shear[np.triu_indices(layer.ndim, 1)] = entries
        scale, translate, rotate, affine = (
            np.array(value, float)
            for value in (layer.scale, layer.translate, layer.rotate, layer.affine.affine_matrix)
        )
        return cls(scale, translate, rotate, shear, affine, tuple(layer.units), tuple(layer.axis_labels))

    @property
    def ndim(self) -> int:
        return len(self.scale)

    @property
    def linear(self) -> FloatArray:
        """The (ndim, ndim) matrix in world = linear @ index + origin."""
        return self.affine[:-1, :-1] @ self._linear_before_affine

    @property
    def origin(self) -> FloatArray:
        return self.affine[:-1, :-1] @ self.translate + self.affine[:-1, -1]

    @property
    def spacing(self) -> FloatArray:
        """The distance between adjacent pixels along each axis, in `units`."""
        return np.asarray(np.linalg.norm(self.linear, axis=0))

    @property
    def is_calibrated(self) -> bool:
        return not np.allclose(self.spacing, 1) or any(str(unit) != "pixel" for unit in self.units)

    def crop_and_downsample(self, start: Sequence[int], factors: Sequence[int]) -> LayerTransform:
        """Return the transform of `data[start::factors]`, given one entry of each for every axis."""
        translate = self.translate + self._linear_before_affine @ np.asarray(start, float)
        return replace(self, translate=translate, scale=self.scale * factors)

    def drop_first_axis(self) -> LayerTransform:
        rotate, shear, affine = (matrix[1:, 1:] for matrix in (self.rotate, self.shear, self.affine))
        return LayerTransform(
            self.scale[1:], self.translate[1:], rotate, shear, affine, self.units[1:], self.axis_labels[1:]
        )

    def to_layer_options(self) -> dict[str, Any]:
        """Return keyword arguments for a layer. Arrays are copied, so that no two layers share one."""
        return {
            name: value.copy() if isinstance(value, np.ndarray) else value
            for name, value in vars(self).items()
        }

    @property
    def _linear_before_affine(self) -> FloatArray:
        return self.rotate @ self.shear * self.scale


def compute_unit_factor(unit: Any, target_unit: Any) -> float | None:
    """Return the size of a pint `unit` in `target_unit`, or None if their dimensions differ."""
    return float((1 * unit).to(target_unit).magnitude) if unit.is_compatible_with(target_unit) else None
