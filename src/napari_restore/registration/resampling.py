"""Subpixel interpolation with a Kaiser-windowed sinc."""

from collections.abc import Sequence

import numpy as np

from ..core.geometry import Floats, Shape, Volume
from ..numerics import defects
from ..numerics.defect_thresholds import DefectThresholds
from ..numerics.filters import IDENTITY, correlate_volume
from ..numerics.impulses import IMPULSE_HALO

# The response is within 1% of unity up to 0.8 of the Nyquist frequency, so interpolation neither blurs the
# scene nor correlates the noise much.
_SINC_RADIUS = 8
_KAISER_BETA = 4.5


def get_interpolation_halo(shift: Sequence[float]) -> Shape:
    """Return the halo, in pixels, inside which `shift_subpixel` does not depend on the array's border."""
    halo = 2 * _SINC_RADIUS + IMPULSE_HALO  # the taps, the filling of NaN, and spike removal
    return (halo if shift[0] else 0, halo, halo) if any(shift) else (0, 0, 0)


def shift_subpixel(volume: Volume, shift: Sequence[float], thresholds: DefectThresholds | None) -> Volume:
    """Sample a (Z, Y, X) array, which is overwritten, at an offset of up to 0.5 pixels along each axis.

    Missing pixels and impulses beyond `thresholds` would ring, so they bypass the filter.
    """
    missing_mask = np.isnan(volume)
    if has_missing := missing_mask.any():
        defects.fill_missing(volume, _SINC_RADIUS, across_planes=bool(shift[0]))
        volume[np.isnan(volume)] = 0
    flat_indices, values = (thresholds or DefectThresholds()).remove_impulses(volume)
    heights = values - volume.flat[flat_indices]
    taps = [_compute_sinc_taps(offset) if offset else IDENTITY for offset in shift]
    volume = correlate_volume(volume, taps)
    volume.flat[flat_indices] += heights
    if has_missing:
        volume[missing_mask] = np.nan
    return volume


def _compute_sinc_taps(offset: float) -> Floats:
    """Return the normalized taps that interpolate at `offset` pixels from each sample."""
    distances = np.arange(-_SINC_RADIUS, _SINC_RADIUS + 1) - offset
    taps = np.sinc(distances) * np.i0(_KAISER_BETA * np.sqrt(1 - (distances / (_SINC_RADIUS + 0.5)) ** 2))
    return np.asarray(taps / taps.sum())
