"""The whitened DCT of a tile's 8x8 cells."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..core.geometry import Floats, Mask, Shape, Volume
from ..numerics.filters import IDENTITY, blur_volume, correlate_volume
from .blocks import SampleRegion
from .cell_grid import CELL_SIDE, CellGrid
from .model import ChannelNoise

MIN_VARIANCE = 1e-12  # in normalized units: the rounding error of float32
_LEVEL_BLUR_SIGMAS = (0, 1.5, 1.5)  # the same with which fusion evaluates the noise model
_MAX_PAIR_COUNT = 2  # of frames. More would detect changes of sigma that are too small to matter
_MIN_VALID_FRACTION = 0.75  # of a cell's pixels
# A frequency is the sum of both DCT indices. Below the low band, smooth shading dominates.
_LOW_BAND_START, _MID_BAND_START = 2, 4
_HIGH_BAND_FRACTION = 0.59  # of the usable coefficients. For white noise, that band starts at frequency 7
_MIN_RELATIVE_POWER = 0.1  # a truncated autocorrelation does not predict a weaker coefficient
_MIN_COEFFICIENT_COUNT = 20  # with fewer usable ones, the noise is too coarse for the cells
_SECOND_DIFFERENCE = np.array([1, -2, 1]) / np.sqrt(6)
_MIN_FILTER_GAIN = 0.01  # the error of that filter's gain, as a truncated autocorrelation predicts it

_INDICES = np.arange(CELL_SIDE)
_DCT = np.cos(np.pi * np.outer(_INDICES, _INDICES + 0.5) / CELL_SIDE)
_DCT /= np.linalg.norm(_DCT, axis=1, keepdims=True)


class _Filters(NamedTuple):
    """K DCT basis functions, and a high-pass filter's gain, for noise with one autocorrelation."""

    analysis: Volume  # (64, K), scaled so that noise of unit variance gives coefficients of unit variance
    synthesis: Volume  # (K, 64), scaled so that those give pixels of unit variance
    band_means: Volume  # (K, 3), which averages the low, the mid and the high band
    band_sizes: Floats  # (3,)
    orientations: Floats  # (K,) 1 where the frequency is higher along Y than along X, -1 where lower, else 0
    highpass_gain: float  # the variance of unit noise after second differences along Y and X


@dataclass(frozen=True)
class CellSpectra:
    """The spectra of P fields that have the noise of one frame: the image, or differences of its repeats.

    Variances are in normalized units.

    Attributes
    ----------
    grid : CellGrid
    coefficients : (P, Z, rows, columns, K) array
        In noise that follows the model, each has the modeled variance.
    pixel_variances : (Z, rows, columns, 64) array
        The modeled variance of each pixel.
    log_variances : (Z, rows, columns) array
        The log of its mean in each cell.
    log_powers : (3, Z, rows, columns) array
        Unbiased estimates of the log variance from the low, the mid and the high band.
    degrees_of_freedom : (3,) array
        Of each band.
    valid_mask : (Z, rows, columns) bool array
        False for cells that are constant, or have too few pixels.
    """

    grid: CellGrid
    coefficients: Volume
    pixel_variances: Volume
    log_variances: Floats
    log_powers: Floats
    degrees_of_freedom: Floats
    valid_mask: Mask
    _mean: Volume
    _fields: list[Volume]
    _filters: _Filters

    @classmethod
    def from_sample(cls, sample: SampleRegion, noise: ChannelNoise, shape: Shape) -> CellSpectra | None:
        """Return None if `noise` is too coarse for the cells. `shape` is that of the whole volume."""
        plane = np.asarray(noise.correlation[len(noise.correlation) // 2], np.float32)
        if (filters := _build_filters(plane.tobytes(), plane.shape)) is None:
            return None
        region, grid = sample.region, CellGrid(sample.region, shape)
        fields, mean, level, pixel_mask = _compute_fields(sample)
        coefficients = np.array([grid.split_volume(field) @ filters.analysis for field in fields])
        powers = (np.square(coefficients) @ filters.band_means).sum(axis=0, dtype=float).transpose(3, 0, 1, 2)
        valid_fraction = grid.split_volume(pixel_mask).sum(axis=-1) / CELL_SIDE**2
        powers = powers / (len(fields) * np.maximum(valid_fraction, _MIN_VALID_FRACTION))
        valid_mask = (valid_fraction * grid.compute_inside_fractions() >= _MIN_VALID_FRACTION) & (
            powers[-1] > MIN_VARIANCE
        )
        degrees = len(fields) * filters.band_sizes
        # The log of a chi-squared variable over its n degrees of freedom has a mean of about -1 / n.
        log_powers = np.log(powers + MIN_VARIANCE) + 1 / degrees[:, None, None, None]
        variances = grid.split_volume(np.maximum(noise.variance(level, region, shape), MIN_VARIANCE))
        log_variances = np.log(variances.sum(axis=-1) / CELL_SIDE**2, dtype=float)
        return cls(
            grid,
            coefficients,
            variances,
            log_variances,
            log_powers,
            degrees,
            valid_mask,
            mean,
            fields,
            filters,
        )

    @property
    def log_ratios(self) -> Floats:
        """The (Z, rows, columns) log of the high band's power over the modeled variance."""
        return np.asarray(self.log_powers[-1] - self.log_variances)

    @property
    def log_ratio_variance(self) -> float:
        """The variance of `log_ratios` in Gaussian noise."""
        return float(2 / (self.degrees_of_freedom[-1] - 1))

    def compute_log_detail_ratios(self) -> Floats:
        """Return the (Z, rows, columns) log ratio of the mean frame's low band to its high band."""
        coefficients = self.grid.split_volume(self._mean) @ self._filters.analysis
        log_powers = np.log(np.square(coefficients) @ self._filters.band_means + MIN_VARIANCE, dtype=float)
        return np.asarray(log_powers[..., 0] - log_powers[..., -1])

    def compute_anisotropies(self) -> Floats:
        """Return the (Z, rows, columns) log ratio of the upper bands' power along Y to that along X."""
        powers, orientations = np.square(self.coefficients).mean(axis=0), self._filters.orientations
        along_y, along_x = (powers[..., orientations == sign] for sign in (1, -1))
        if not along_y.size or not along_x.size:
            return np.zeros(powers.shape[:-1])
        return np.asarray(
            np.log((along_y.mean(axis=-1) + MIN_VARIANCE) / (along_x.mean(axis=-1) + MIN_VARIANCE)), float
        )

    def compute_whitened_pixels(self) -> Volume:
        """Return the (P, Z, rows, columns, 64) inverse transform of `coefficients`."""
        return self.coefficients @ self._filters.synthesis

    def compute_pixel_powers(self) -> Volume:
        """Return a (Z, Y, X) estimate of the noise variance from each 3x3 neighborhood (Immerkaer)."""
        taps = IDENTITY, _SECOND_DIFFERENCE, _SECOND_DIFFERENCE
        powers = np.mean([correlate_volume(field, taps) ** 2 for field in self._fields], axis=0)
        return np.asarray(powers / self._filters.highpass_gain, np.float32)


def _compute_fields(sample: SampleRegion) -> tuple[list[Volume], Volume, Volume, Mask]:
    """Return the finite (Z, Y, X) fields and mean frame, the signal level, and the mask of present pixels."""
    frames, variances = sample.frames, sample.variances
    mean = frames[0] if len(frames) == 1 else frames.mean(axis=0)
    pair_count = min(len(frames) // 2, _MAX_PAIR_COUNT)
    first_index = len(frames) // 2 - pair_count  # consecutive frames differ least
    fields = [
        (frames[index] - frames[index + 1]) / np.float32(np.sqrt(variances[index] + variances[index + 1]))
        for index in range(first_index, first_index + 2 * pair_count, 2)
    ] or [mean]
    pixel_mask = ~np.isnan(mean)
    if pixel_mask.all():
        return fields, mean, blur_volume(mean, _LEVEL_BLUR_SIGMAS), pixel_mask
    if pair_count:  # registration moves some frames out of view, so only the paired ones must be present
        mean = np.where(pixel_mask, mean, frames[first_index : first_index + 2 * pair_count].mean(axis=0))
        pixel_mask = ~np.isnan(mean)
    level = blur_volume(np.where(pixel_mask, mean, 0), _LEVEL_BLUR_SIGMAS)
    level /= np.maximum(blur_volume(pixel_mask.astype(np.float32), _LEVEL_BLUR_SIGMAS), MIN_VARIANCE)
    fields = [np.where(pixel_mask, field, 0 if pair_count else level) for field in fields]
    return fields, np.where(pixel_mask, mean, level), level, pixel_mask


@lru_cache(16)
def _build_filters(correlation_bytes: bytes, correlation_shape: tuple[int, int]) -> _Filters | None:
    """Select and scale the basis functions for a float32 (Y, X) autocorrelation."""
    correlation = np.frombuffer(correlation_bytes, np.float32).reshape(correlation_shape)
    gains, frequencies = _compute_gains(_DCT, correlation).ravel(), np.add.outer(_INDICES, _INDICES).ravel()
    usable = np.flatnonzero((frequencies >= _LOW_BAND_START) & (gains >= _MIN_RELATIVE_POWER))
    if len(usable) < _MIN_COEFFICIENT_COUNT:
        return None
    # The bands meet between two frequencies, so transposing the image keeps them.
    high_band_start = np.sort(frequencies[usable])[int((1 - _HIGH_BAND_FRACTION) * len(usable))]
    bands = np.digitize(frequencies[usable], [_MID_BAND_START, max(high_band_start, _MID_BAND_START + 1)])
    membership = bands[:, None] == np.arange(3)
    if (band_sizes := membership.sum(axis=0, dtype=float)).min() < 2:
        return None
    functions = np.kron(_DCT, _DCT)[usable]
    return _Filters(
        np.ascontiguousarray(functions.T / np.sqrt(gains[usable]), np.float32),
        np.asarray(functions / np.linalg.norm(functions, axis=0), np.float32),
        np.asarray(membership / band_sizes, np.float32),
        band_sizes,
        np.sign(usable // CELL_SIDE - usable % CELL_SIDE) * (bands > 0),
        max(_compute_gains(_SECOND_DIFFERENCE[None], correlation).item(), _MIN_FILTER_GAIN),
    )


def _compute_gains(filters: Floats, correlation: Volume) -> Floats:
    """Return the (F, F) variances of unit noise after each separable pair of the (F, L) `filters`."""
    overlaps = np.array([np.correlate(taps, taps, "full")[len(taps) - 1 :] for taps in filters])
    overlaps = np.pad(overlaps, ((0, 0), (0, max(correlation.shape))))
    along_y, along_x = (overlaps[:, np.abs(np.arange(length) - length // 2)] for length in correlation.shape)
    return np.asarray(along_y @ correlation @ along_x.T)
