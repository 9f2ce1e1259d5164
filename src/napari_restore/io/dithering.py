"""Rounding to integers that preserves the local means of a signal below the quantization step."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .formats.protocol import SLAB_ALIGNMENT
from .record import VarianceCurve

TILE_LENGTH = SLAB_ALIGNMENT  # along Y and X; each tile of each plane is tested for bias separately
# Rounding errs by at most 0.5, which is under 5% of a value or contrast above this.
_MAX_WEAK_SIGNAL = 10
_MAX_WEAK_VARIANCE = 1  # at a higher noise variance, rounding errs by under half a standard deviation
_CONTRAST_QUANTILES = (0.01, 0.99)  # a few hot pixels are no contrast
_CELL_LENGTHS = (8, TILE_LENGTH)  # the scales at which the rounding errors must cancel
_BIAS_Z_SCORE = 8  # independent errors exceed it in under 0.05% of tiles
# The R2 low-discrepancy sequence advances by the inverse powers of the plastic number along X and Y.
_PLASTIC_NUMBER = 1.324717957244746
_OUTER_AXIS_STEPS = np.sqrt([2, 3, 5]) % 1  # irrational, so that means along the other axes also converge


def round_preserving_means(
    values: NDArray[Any], axes: str, origin: Sequence[int], variance_curves: Sequence[VarianceCurve]
) -> NDArray[np.float64]:
    """Round to the nearest integer, but dither a weak signal whose local means that would bias.

    Parameters
    ----------
    values : ndarray of float
        Finite values of whole tiles, with at most five axes.
    axes : str
        One label for each axis.
    origin : sequence of int
        The index of the first value in the image. The result is independent of how the image is split.
    variance_curves : sequence of (levels, variances)
        The noise of each channel before restoration, if it is known.
    """
    y_axis, x_axis = axes.index("Y"), axes.index("X")
    *outer_origin, y_origin, x_origin = (
        origin[axis] for axis in sorted(range(len(axes)), key=lambda axis: "YX".find(axes[axis]))
    )
    rounded: NDArray[np.float64] = np.rint(values, dtype=np.float64)
    planes, rounded_planes = (np.moveaxis(array, (y_axis, x_axis), (-2, -1)) for array in (values, rounded))
    y_starts, x_starts = (range(0, length, TILE_LENGTH) for length in planes.shape[-2:])
    for plane_index, y, x in product(np.ndindex(planes.shape[:-2]), y_starts, x_starts):
        key = (*plane_index, slice(y, y + TILE_LENGTH), slice(x, x + TILE_LENGTH))
        tile, rounded_tile = planes[key].astype(np.float64), rounded_planes[key]
        is_weak = _find_weak_signal(tile, variance_curves)
        if is_weak.any() and _is_biased(np.where(is_weak, tile - rounded_tile, 0)):
            phase = np.add(plane_index, outer_origin) @ _OUTER_AXIS_STEPS[: len(plane_index)]
            np.copyto(rounded_tile, _dither(tile, y_origin + y, x_origin + x, phase), where=is_weak)
    return rounded


def _find_weak_signal(
    tile: NDArray[np.float64], variance_curves: Sequence[VarianceCurve]
) -> NDArray[np.bool_]:
    """Return a mask of the values that are near 0, have little noise, or lie in a tile of low contrast."""
    low, high = np.quantile(tile, _CONTRAST_QUANTILES)
    is_weak = np.asarray((np.abs(tile) < _MAX_WEAK_SIGNAL) | (high - low < _MAX_WEAK_SIGNAL))
    for levels, variances in variance_curves:
        if min(variances) < _MAX_WEAK_VARIANCE:
            is_weak |= np.interp(tile, levels, variances) < _MAX_WEAK_VARIANCE
    return is_weak


def _is_biased(errors: NDArray[np.float64]) -> bool:
    """Test whether the sums of `errors` over square cells exceed those of independent zero-mean errors."""
    for cell_length in _CELL_LENGTHS:
        sums, variances = _sum_cells(errors, cell_length), _sum_cells(errors**2, cell_length)
        if np.sum(sums**2 - variances) > _BIAS_Z_SCORE * np.sqrt(2 * np.sum(variances**2)):
            return True
    return False


def _sum_cells(values: NDArray[np.float64], cell_length: int) -> NDArray[np.float64]:
    for axis in (1, 0):
        values = np.add.reduceat(values, np.arange(0, values.shape[axis], cell_length), axis)
    return values


def _dither(tile: NDArray[np.float64], y_start: int, x_start: int, phase: float) -> NDArray[np.float64]:
    """Round up where the fractional part exceeds an ordered threshold in [0, 1). Integers are unchanged."""
    y, x = np.ogrid[y_start : y_start + tile.shape[0], x_start : x_start + tile.shape[1]]
    thresholds = (0.5 + phase + x / _PLASTIC_NUMBER + y / _PLASTIC_NUMBER**2) % 1
    floor = np.floor(tile)
    return np.asarray(floor + (tile - floor > thresholds))
