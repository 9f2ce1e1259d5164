"""Geometric transforms, which map the pixel grid of the result to coordinates in one frame."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from ..core.geometry import Floats, Region, Shape, Volume, to_zyx
from ..numerics.defect_thresholds import DefectThresholds
from .resampling import get_interpolation_halo, shift_subpixel

type Shift = tuple[float, float, float]  # along Z, Y and X, in pixels


class Transform(Protocol):
    """The motion of one frame. Implementations are immutable and picklable."""

    @property
    def shift(self) -> Shift:
        """The mean displacement of the scene in the frame, relative to the result."""

    def translate_by(self, shift: Floats) -> Self:
        """Return the transform that maps `x` to where this one maps `x + shift`, for a (3,) `shift`."""

    def get_source_region(self, region: Region) -> Region:
        """Return the region of the frame that determines `region`. It is empty if all is out of view."""

    def resample(self, source: Volume, region: Region, thresholds: DefectThresholds | None = None) -> Volume:
        """Sample the frame on the grid of the result.

        Parameters
        ----------
        source : (Z, Y, X) array
            The frame in `get_source_region(region)`, with NaN at missing pixels. It may be overwritten.
        region : Region
            In the coordinates of the result.
        thresholds : DefectThresholds, optional
            Impulses beyond them, in the units of `source`, move to the nearest pixel without ringing.

        Returns
        -------
        array of `region.shape`
            NaN where the frame is missing or out of view. It may share memory with `source`.
        """


@dataclass(frozen=True)
class Translation:
    """The `Transform` result[x] = frame[x + shift]. Integer shifts copy, and others use a windowed sinc."""

    frame_shape: Shape
    shift: Shift = (0.0, 0.0, 0.0)

    def translate_by(self, shift: Floats) -> Self:
        return replace(self, shift=to_zyx((self.shift + shift).tolist()))

    def get_source_region(self, region: Region) -> Region:
        visible = self._get_visible_region(region)
        if not visible.size:
            return visible
        return visible.expand_by(get_interpolation_halo(self._subpixel_shift), self.frame_shape)

    def resample(self, source: Volume, region: Region, thresholds: DefectThresholds | None = None) -> Volume:
        if not any(self.shift):
            return source
        resampled = np.full(region.shape, np.nan, np.float32)
        if (visible := self._get_visible_region(region)).size:
            if any(self._subpixel_shift):
                source = shift_subpixel(source, self._subpixel_shift, thresholds)
            source_slices = visible.make_relative_to(self.get_source_region(region)).slices
            resampled[visible.make_relative_to(self._shift_region(region)).slices] = source[source_slices]
        return resampled

    @property
    def _subpixel_shift(self) -> Shift:
        return to_zyx(component - round(component) for component in self.shift)

    def _shift_region(self, region: Region) -> Region:
        """Move `region` by the rounded shift."""
        start, stop = (np.rint(self.shift).astype(int) + np.array([region.start, region.stop])).tolist()
        return Region(to_zyx(start), to_zyx(stop))

    def _get_visible_region(self, region: Region) -> Region:
        """Move `region` by the rounded shift, and clip it to the frame."""
        shifted = self._shift_region(region)
        start, stop = np.clip([shifted.start, shifted.stop], 0, self.frame_shape).tolist()
        return Region(to_zyx(start), to_zyx(stop))
