"""The input of a prior: a region of the noisy image and its noise, in normalized units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .geometry import Floats, Mask, Region, Volume


@dataclass(frozen=True)
class FrameDeviations:
    """The differences between the M registered, intensity-matched repeats of a tile and their average.

    Attributes
    ----------
    deviations : (M, Z, Y, X) array
        Each frame minus the average, or 0 where the frame is missing or rejected.
        A frame's residual is its deviation plus `tile.image - estimate`.
    weights : (M,) array
        The frames' weights in the average, which sum to 1.
    variance_of_mean : (Z, Y, X) array
        An unbiased estimate of the average's variance, from the frames alone.
    probe : (Z, Y, X) array
        A contrast of the frames with the same covariance as the average's noise.
    correlation : array, optional
        The autocorrelation of the noise model.
    """

    deviations: Volume
    weights: Floats
    variance_of_mean: Volume
    probe: Volume
    correlation: Volume | None = None

    @property
    def frame_count(self) -> int:
        return len(self.weights)

    @property
    def effective_count(self) -> float:
        """Kish's effective sample size: the equivalent number of equally weighted frames."""
        return float(1 / (self.weights @ self.weights))


@dataclass(frozen=True)
class DefectCounts:
    """The number of a tile's pixels with each defect. `spikes` is summed over the frames."""

    missing: int = 0
    hot: int = 0
    dead: int = 0
    blank: int = 0
    saturated: int = 0
    spikes: int = 0


@dataclass(frozen=True)
class Tile:
    """A region of one volume.

    Attributes
    ----------
    region : Region
        The position in the volume.
    image : (Z, Y, X) array
        The image or the average of the repeats, with defects filled from their neighbors. It is finite.
    sigma : (Z, Y, X) array
        The modeled standard deviation of the noise in `image`. It is positive.
    original : (Z, Y, X) array
        `image` before defects were filled, with NaN at missing pixels.
    defect_mask : (Z, Y, X) bool array
        Missing, hot, dead, blank and saturated pixels, which the result copies from `original`.
    frames : FrameDeviations, optional
        Present if at least two frames were averaged.
    defect_counts : DefectCounts
    planes : sequence of Tile
        For a batch, the independent planes that it concatenates along Z. Otherwise empty.
    """

    region: Region
    image: Volume
    sigma: Volume
    original: Volume
    defect_mask: Mask
    frames: FrameDeviations | None = None
    defect_counts: DefectCounts = DefectCounts()
    planes: Sequence[Tile] = ()

    @classmethod
    def from_planes(cls, planes: Sequence[Tile]) -> Tile:
        """Concatenate whole planes into a batch. Their frames are accessible only through `planes`."""
        arrays = ((plane.image, plane.sigma, plane.original, plane.defect_mask) for plane in planes)
        image, sigma, original, defect_mask = map(np.concatenate, zip(*arrays, strict=True))
        return cls(Region.from_shape(image.shape), image, sigma, original, defect_mask, planes=planes)

    def apply_unbatched(self, function: Callable[[Tile, Volume], Volume], estimate: Volume) -> Volume:
        """Return `function(self, estimate)`, evaluated plane by plane if this tile is a batch."""
        if not self.planes:
            return function(self, estimate)
        return np.concatenate([function(plane, estimate[z : z + 1]) for z, plane in enumerate(self.planes)])
