"""Conversion between the input's units and normalized units."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError
from ..core.geometry import Volume

# A larger normalized value is a sentinel for missing data, and its square would overflow float32 sums.
_MAX_NORMALIZED_VALUE = 1e12
_MIN_MAGNITUDE, _MAX_MAGNITUDE = 1e-36, 1e37  # the float32 range, with headroom around the typical value
_SCALE_QUANTILE = 0.9


@dataclass(frozen=True)
class Normalization:
    """The map `(value - offset) / scale`, which gives values of order 1 around 0.

    float32 then has enough precision for any input, and no threshold depends on the input's units.
    """

    offset: float = 0.0
    scale: float = 1.0

    @classmethod
    def fit(cls, values: NDArray[Any]) -> Normalization:
        """Use the median of the finite `values`, and a quantile of their absolute deviation from it."""
        finite = values[np.isfinite(values)].astype(np.float64)
        if not finite.size:
            return cls()
        offset = float(np.median(finite))
        deviations = np.abs(finite - offset)
        scale = float(np.quantile(deviations, _SCALE_QUANTILE) or deviations.max() or abs(offset) or 1.0)
        if not _MIN_MAGNITUDE < abs(offset) + scale < _MAX_MAGNITUDE:
            raise InputError(
                f"The values are of the order of {abs(offset) + scale:.0e}, which float32 cannot hold. "
                "Multiply them by a power of 10 first."
            )
        return cls(offset, scale)

    def normalize_values(self, values: NDArray[Any]) -> Volume:
        """Return a new float32 array, with NaN where `values` is not finite."""
        normalized = np.subtract(values, self.offset, dtype=np.float64, order="C")
        normalized /= self.scale
        if values.dtype.kind == "f":
            normalized[~(np.abs(normalized) < _MAX_NORMALIZED_VALUE)] = np.nan
        return np.asarray(normalized, np.float32)

    def denormalize_values(self, values: Volume) -> Volume:
        scaled = np.multiply(values, self.scale, dtype=np.float64)
        scaled += self.offset
        return scaled.astype(np.float32)
