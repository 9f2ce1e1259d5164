"""Classification of a frame's impulses as single photons, or as defects and cosmic rays.

One impulse cannot be classified, so the tests apply to the population: its sign, rate, amplitude and
spatial distribution. Where these fit both, the impulses are photons, because rejecting them loses signal.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import log, sqrt

import numpy as np

from ..core.geometry import Floats, Mask, Volume
from .defects import FlatIndices
from .filters import compute_box_mean

_FIXED_TOLERANCE = 0.507  # of an impulse's height, between two frames. Not round, to avoid ties
_MAX_OPPOSITE_FRACTION = 0.25  # photons have one sign, unlike salt-and-pepper noise
_GAIN_TOLERANCE = 4.0  # robust statistics underestimate the variance of few or correlated photons
_MAX_PHOTON_SIGMAS = 500.0  # the EM gain of a camera, over its read noise
_MAX_HIDDEN_PHOTON_SIGMAS = 8.0  # many photons of a lower gain are within the read noise, and seem rare
_MAX_NOISE_TAIL_SIGMAS = 2.0  # impulses that close to the threshold are the tail of the noise
_MIN_PHOTON_RATE = 2e-4  # events per pixel and frame. Rarer ones are taken for cosmic rays
_MAX_SPIKE_RATE = 2e-3  # per pixel and frame. More frequent transient impulses are no cosmic rays
_EVENT_SIZE = (1, 3, 3)  # impulses within this window are one event
_CELL_SIDE = 16  # px: the scale at which the spatial distribution is tested
_MAX_FLAT_CONTRAST = 0.12  # the sigma of the cell means over that of the pixels. White noise has 1/16
_MIN_CLUSTERING_Z_SCORE = 3.0


@dataclass(frozen=True)
class ImpulsePopulation:
    """The N impulses in a sample of one or more frames.

    Attributes
    ----------
    values, heights : (N,) arrays
        The intensities, and their signed heights above the neighbors.
    event_sizes : (N,) array
        The number of impulse pixels near each, including itself.
    fixed_mask : (N,) bool array
        Whether another frame has the same impulse, which makes it a defect of the sensor.
    cell_counts : (C,) array
        The number of isolated, transient impulses in each of C square cells, summed over the frames.
    contrast : float
        The sigma of the cell means over that of the pixels, in the first frame without its impulses.
    """

    values: Volume
    heights: Volume
    event_sizes: Volume
    fixed_mask: Mask
    cell_counts: Floats
    contrast: float
    pixel_count: int
    frame_count: int

    @classmethod
    def from_frames(
        cls,
        frames: Sequence[Sequence[Volume]],
        remove_impulses: Callable[[Volume], tuple[FlatIndices, Volume]],
    ) -> ImpulsePopulation:
        """Collect the impulses from the same (Z, Y, X) regions of each frame."""
        events, cell_counts, contrasts = [], [], []
        for regions in zip(*frames, strict=True):
            isolated_counts = np.zeros(regions[0].shape, np.float32)
            for index, volume in enumerate(regions):
                filled = volume.copy()
                flat_indices, values = remove_impulses(filled)
                heights = values - filled.flat[flat_indices]
                changes = np.abs(values - regions[index - 1].flat[flat_indices])
                fixed_mask = (changes < _FIXED_TOLERANCE * np.abs(heights)) & (len(frames) > 1)
                event_sizes = _count_nearby_pixels(volume.shape, flat_indices)
                isolated_counts.flat[flat_indices[(event_sizes == 1) & ~fixed_mask]] += 1
                events.append((values, heights, event_sizes, fixed_mask))
                if index == 0:
                    contrasts.append(_measure_contrast(filled))
            cell_counts.append(_sum_cells(isolated_counts))
        values, heights, event_sizes, fixed_mask = map(np.concatenate, zip(*events, strict=True))
        pixel_count = len(frames) * sum(volume.size for volume in frames[0])
        counts, contrast = np.concatenate(cell_counts), float(np.mean(contrasts))
        return cls(values, heights, event_sizes, fixed_mask, counts, contrast, pixel_count, len(frames))

    @property
    def transient_rate(self) -> float:
        """The fraction of the pixels that have an impulse which is not fixed."""
        return int(np.count_nonzero(~self.fixed_mask)) / self.pixel_count

    def estimate_photon_scale(self, sigma: float, threshold: float, max_gain: float) -> float:
        """Return the signed scale of the photons' amplitude, or 0 if the impulses are not photons.

        It is the peaks-over-threshold estimate: an exponential's median excess is its scale times log(2).

        Parameters
        ----------
        sigma : float
            The noise between the impulses. It is 0 for a photon counter.
        threshold : float
            The minimum height of an impulse.
        max_gain : float
            The largest amplitude that the noise of the scene allows, or 0 if no scene exceeds the noise.
        """
        sign = 1 if np.sign(self.heights[~self.fixed_mask]).sum() >= 0 else -1
        is_photon = ~self.fixed_mask & (sign * self.heights > 0)
        values, heights = sign * self.values[is_photon], sign * self.heights[is_photon]
        opposite_count = np.count_nonzero(~self.fixed_mask) - len(heights)
        if not len(heights) or opposite_count > _MAX_OPPOSITE_FRACTION * len(heights):
            return 0.0
        scale = max(0, float(np.median(heights)) - threshold) / log(2)
        event_rate = float(np.sum(1 / self.event_sizes[is_photon])) / self.pixel_count
        is_frequent, is_flat = event_rate > _MAX_SPIKE_RATE, self.contrast < _MAX_FLAT_CONTRAST
        if max_gain:  # rarer impulses are the noise of the scene's bright parts, which `max_gain` covers
            is_plausible = is_frequent and scale < _GAIN_TOLERANCE * abs(max_gain)
        elif not sigma or scale < (_MAX_HIDDEN_PHOTON_SIGMAS if is_flat else _MAX_NOISE_TAIL_SIGMAS) * sigma:
            is_plausible = True
        elif scale > _MAX_PHOTON_SIGMAS * sigma or np.median(values) == values.max():  # stuck at one value
            is_plausible = False
        elif self._is_clustered() or (is_frequent and self.frame_count > 1):
            is_plausible = True
        else:  # a faint scene that the impulses do not follow does not consist of them
            is_plausible = is_flat and event_rate > _MIN_PHOTON_RATE
        return sign * scale if is_plausible else 0.0

    def _is_clustered(self) -> bool:
        """Test the cell counts for more dispersion than a uniform Poisson process has."""
        counts = self.cell_counts
        if (total := counts.sum()) < 2:
            return False
        expected_pair_count = total * (total - 1) / 2 / len(counts)
        pair_count = counts @ (counts - 1) / 2
        # The square root stabilizes the variance of a Poisson count at 1/4.
        return bool(2 * (sqrt(pair_count) - sqrt(expected_pair_count)) > _MIN_CLUSTERING_Z_SCORE)


def _count_nearby_pixels(shape: tuple[int, ...], flat_indices: FlatIndices) -> Volume:
    """Return how many of the pixels at `flat_indices` lie in the window `_EVENT_SIZE` around each."""
    if not len(flat_indices):
        return np.empty(0, np.float32)
    indicator = np.zeros(shape, np.float32)
    indicator.flat[flat_indices] = np.prod(_EVENT_SIZE)
    return np.rint(compute_box_mean(indicator, _EVENT_SIZE).flat[flat_indices])


def _sum_cells(volume: Volume) -> Floats:
    """Return the (C,) sums over the complete cells of each plane."""
    depth, row_count, column_count = len(volume), *(length // _CELL_SIDE for length in volume.shape[1:])
    cropped = volume[:, : row_count * _CELL_SIDE, : column_count * _CELL_SIDE]
    rows = cropped.reshape(depth * row_count, _CELL_SIDE, column_count * _CELL_SIDE).sum(axis=1)
    return np.asarray(rows.reshape(-1, _CELL_SIDE).sum(axis=1), float)


def _measure_contrast(volume: Volume) -> float:
    """Return `ImpulsePopulation.contrast` from the cells without NaN, or 0 if there are none."""
    means, mean_squares = (_sum_cells(values) / _CELL_SIDE**2 for values in (volume, volume * volume))
    means, mean_squares = means[~np.isnan(means)], mean_squares[~np.isnan(means)]
    variance = mean_squares.mean() - means.mean() ** 2 if len(means) else 0.0
    return sqrt(means.var() / variance) if variance > 0 else 0.0
