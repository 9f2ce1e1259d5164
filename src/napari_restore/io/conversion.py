"""Conversion of an image to an output's dtype, with an account of the values that the dtype cannot store."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.errors import Hint, InputWarning
from .dithering import TILE_LENGTH, round_preserving_means
from .image import ImageFile
from .lazy_array import Slices
from .record import VarianceCurve

# Restoration overshoots slightly at black and saturated pixels. Clamping is reported if it changes a value by
# this fraction of the image's range, or all values by this fraction of their sum.
_CLAMPING_TOLERANCE = 0.02
_MAX_ROUNDING_ERROR = 0.5


class DtypeConverter:
    """Reads regions of `image` as `dtype`. `variance_curves` is as for `round_preserving_means`."""

    def __init__(
        self, image: ImageFile, dtype: np.dtype[Any], variance_curves: Sequence[VarianceCurve]
    ) -> None:
        self._image, self._dtype, self._variance_curves = image, dtype, variance_curves
        self._nan_count = self._clamped_count = 0
        self._min_value, self._max_value = math.inf, -math.inf
        self._magnitude_sum = self._excess_sum = self._max_excess = 0.0

    def read_region(self, region: Slices) -> NDArray[Any]:
        """Return the clamped and rounded values. NaN becomes 0 in an integer dtype."""
        data, dtype = self._image.data, self._dtype
        if np.can_cast(data.dtype, dtype):
            return np.asarray(data[region]).astype(dtype, copy=False)
        if dtype.kind == "f":
            values, max_float = np.asarray(data[region]), float(np.finfo(dtype).max)
            clamped = np.where(np.isfinite(values), values.clip(-max_float, max_float), values)
            self._measure_clamping(*(array[np.isfinite(values)] for array in (values, clamped)))
            return clamped.astype(dtype)
        limits = np.iinfo(dtype)
        if data.dtype.kind in "iu":
            values = np.asarray(data[region])
            self._measure_clamping(values, clamped := values.clip(limits.min, limits.max))
            return clamped.astype(dtype)
        tiled_region, crop = self._expand_to_tiles(region)
        values = np.array(data[tiled_region], np.float64)
        is_nan = np.isnan(values)
        values[is_nan] = 0
        self._nan_count += int(np.count_nonzero(is_nan[crop]))
        # The maximum of a 64-bit integer has no exact float, and the nearest one would overflow.
        clamped = values.clip(limits.min, limits.max if dtype.itemsize < 8 else np.nextafter(limits.max, 0))
        self._measure_clamping(values[crop], clamped[crop])
        origin = [axis_slice.start for axis_slice in tiled_region]
        rounded = round_preserving_means(clamped, self._image.axes, origin, self._variance_curves)
        return rounded[crop].astype(dtype)

    def find_losses(self) -> list[InputWarning]:
        """Return a warning for each kind of signal that the regions read so far have lost."""
        messages = []
        max_excess = max(_MAX_ROUNDING_ERROR, _CLAMPING_TOLERANCE * (self._max_value - self._min_value))
        if self._max_excess > max_excess or self._excess_sum > _CLAMPING_TOLERANCE * self._magnitude_sum:
            messages.append(
                f"{self._clamped_count:,} value(s) were clamped to the range of {self._dtype}, "
                f"by up to {self._max_excess:.3g}."
            )
        if self._nan_count:
            messages.append(f"{self._nan_count:,} NaN value(s) were written as 0 in {self._dtype}.")
        hint = Hint("To keep them in any format but PNG", options={"dtype": "float32"})
        return [InputWarning(message, hint) for message in messages]

    def _expand_to_tiles(self, region: Slices) -> tuple[Slices, Slices]:
        """Return the whole dithering tiles that `region` overlaps, and `region` relative to them."""
        tiled_region, crop = [], []
        for label, length, span in zip(self._image.axes, self._image.shape, region, strict=True):
            step = TILE_LENGTH if label in "YX" else 1
            start = span.start - span.start % step
            tiled_region.append(slice(start, min(length, span.stop + -span.stop % step)))
            crop.append(slice(span.start - start, span.stop - start))
        return tuple(tiled_region), tuple(crop)

    def _measure_clamping(self, values: NDArray[Any], clamped: NDArray[Any]) -> None:
        if not values.size:
            return
        is_clamped = values != clamped
        excess = np.abs(values[is_clamped].astype(np.float64) - clamped[is_clamped])
        self._clamped_count += excess.size
        self._excess_sum += float(excess.sum())
        self._max_excess = max(self._max_excess, float(excess.max(initial=0)))
        self._magnitude_sum += float(np.abs(clamped, dtype=np.float64).sum())
        self._min_value = min(self._min_value, float(clamped.min()))
        self._max_value = max(self._max_value, float(clamped.max()))
