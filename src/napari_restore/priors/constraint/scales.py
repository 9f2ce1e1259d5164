"""The Gaussian filter bank of the residual constraint, and the null distribution of its responses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import ceil, pi, prod, sumprod
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import correlate1d, map_coordinates

from ...core.geometry import Floats, Region, Shape, Spacing, Volume, compute_axis_weights, to_zyx
from ...numerics.filters import blur_volume, compute_gaussian_taps, correlate_volume
from ..protocol import PriorInputs

_SCALE_RATIO = 1.6  # a spot between two scales loses at most 3% of its signal-to-noise ratio
# Powers of that ratio, by dimension count: widths from 0.6 to 7 and 4 pixels, which the prior's halo covers.
_SCALE_EXPONENTS = {2: range(-1, 5), 3: range(-1, 4)}
_MIN_LENGTH_IN_WIDTHS = 8  # a shorter image has no background to compare a feature with
_SURROUND_RATIO = 2.0  # in widths. A wider surround turns the curvature of the background into a response
_MIN_SAMPLES_PER_WIDTH = 1.25  # of the downsampled response
_SEGMENT_EXPONENTS = range(1, 4)  # the scales at which segments are searched
_SEGMENT_SAMPLE_SPACING = 1.5  # in widths
_MAX_SEGMENT_RADII = {2: 48, 3: 20}  # in pixels, by dimension count
_COVARIANCE_GRID = np.linspace(-6, 6, 25)  # in widths of the Gaussian


@dataclass(frozen=True)
class Scale:
    """One Gaussian filter.

    Attributes
    ----------
    sigmas : tuple of float
        Its widths along Z, Y and X, in pixels. The width is 0 along an axis of length 1.
    steps : Shape
        The downsampling factors of its response.
    segment_offsets : (D, N, 3) int array
        For D directions, the offsets of a segment's N samples on one side of its seed, in response samples.
    sum_deviations : (D, 2 N + 1) array
        At [d, n], the standard deviation of the sum of n + 1 consecutive response samples in direction d,
        for noise of variance 1.
    """

    sigmas: Spacing
    steps: Shape
    segment_offsets: NDArray[np.int64]
    sum_deviations: Volume

    def get_grid_origin(self, region: Region) -> Shape:
        """Return the first response sample of a tile. The grid is fixed to the volume, so tiles agree."""
        axes = zip(region.start, self.steps, region.shape, strict=True)
        return to_zyx(min(-start % step, length - 1) for start, step, length in axes)

    def apply_lowpass(self, volume: Volume, region: Region) -> Volume:
        """Filter and downsample the (Z, Y, X) array of a tile."""
        z, y, x = self.get_grid_origin(region)
        return correlate_volume(volume[z:, y:, x:], list(map(compute_gaussian_taps, self.sigmas)), self.steps)

    def compute_surround(self, lowpass: Volume) -> Volume:
        return blur_volume(lowpass, (np.divide(self.sigmas, self.steps) * _SURROUND_RATIO).tolist())

    def compute_border_factors(self, region: Region) -> list[Volume]:
        """Return, along each axis, the factor by which mirroring raises the variance of the response."""
        axes = zip(self.get_grid_origin(region), region.shape, self.steps, self.sigmas, strict=True)
        return [
            _compute_border_factors(length - origin, sigma)[::step] for origin, length, step, sigma in axes
        ]


@lru_cache(256)
def _compute_border_factors(length: int, sigma: float) -> Volume:
    """Return, at each position, the sum of the squared mirrored taps over that of the plain taps."""
    taps = compute_gaussian_taps(sigma)
    size = min(length, len(taps))
    weights = correlate1d(np.eye(size, dtype=np.float32), taps, mode="mirror")
    factors = np.sum(weights**2, axis=0) / (taps @ taps)
    return np.asarray(np.insert(factors, size // 2, np.ones(length - size)), np.float32)


def get_isotropic_sigmas(sigmas_by_ndim: Mapping[int, float], inputs: PriorInputs) -> list[float]:
    """Return widths along Z, Y and X, in pixels, with 0 along axes of length 1."""
    return [sigmas_by_ndim[3 if min(inputs.shape) > 1 else 2] * (length > 1) for length in inputs.shape]


def build_scales(inputs: PriorInputs) -> list[Scale]:
    """Return the filters that fit into the volume, fine to coarse."""
    # A point spread function is longer along a coarsely sampled axis, so the anisotropy is halved.
    densities = [weight**0.25 for weight in compute_axis_weights(inputs.shape, inputs.spacing)]
    ndim = 3 if all(densities) else 2
    scales = []
    for exponent in _SCALE_EXPONENTS[ndim]:
        if _MIN_LENGTH_IN_WIDTHS * (width := _SCALE_RATIO**exponent) <= max(inputs.shape):
            axes = zip(densities, inputs.shape, strict=True)
            sigmas = to_zyx(min(width * density, length / 2) for density, length in axes)
            radius = _MAX_SEGMENT_RADII[ndim] / width if exponent in _SEGMENT_EXPONENTS else 0
            scales.append(
                _build_scale(sigmas, int(radius / _SEGMENT_SAMPLE_SPACING), inputs.noise.correlation)
            )
    return scales


class Thresholds(NamedTuple):
    """The scores above which a spot and a segment are significant, in standard deviations."""

    spot: float
    segment: float

    @classmethod
    def from_rate(cls, scales: Sequence[Scale], false_alarm_rate: float) -> Thresholds:
        """Allow `false_alarm_rate` spots per pixel of pure noise over all scales, and as many segments.

        By the expected Euler characteristic of a smooth Gaussian field near 5 standard deviations, there is
        one independent test per sigma / sqrt(2) pixels along each axis. A seed has about pi N segments.
        """
        densities = [prod(min(1, 2**0.5 / sigma) for sigma in scale.sigmas if sigma) for scale in scales]
        segment_counts = [pi * scale.segment_offsets.shape[1] for scale in scales]
        test_counts = max(1, sum(densities)), max(1, sumprod(densities, segment_counts))
        return cls(*(-NormalDist().inv_cdf(false_alarm_rate / 2 / count) for count in test_counts))


def _build_scale(sigmas: Spacing, sample_count: int, correlation: Volume) -> Scale:
    """`sample_count` is the number of a segment's samples on each side of its seed."""
    steps = to_zyx(max(1, int(sigma / _MIN_SAMPLES_PER_WIDTH)) for sigma in sigmas)
    directions = _distribute_directions(tuple(sigma > 0 for sigma in sigmas), sample_count)
    increments = directions[:, None] * sigmas * _SEGMENT_SAMPLE_SPACING
    offsets = np.rint(increments * np.arange(1, sample_count + 1)[:, None] / steps).astype(
        np.int64, order="C"
    )
    lags = increments * np.arange(2 * sample_count + 1)[:, None]
    covariance = _compute_covariance(correlation, np.multiply(sigmas, 2**0.5), lags)
    return Scale(sigmas, steps, offsets, _compute_sum_deviations(covariance))


@lru_cache(32)
def _distribute_directions(is_filtered: tuple[bool, ...], radius: int) -> Floats:
    """Return (D, 3) unit vectors on a half circle or hemisphere, about 1 / `radius` apart."""
    axes = np.flatnonzero(is_filtered)
    if len(axes) == 1 or not radius:
        return np.array([is_filtered], float)
    if len(axes) == 3:  # a Fibonacci lattice
        indices = np.arange(ceil(2 * pi * radius**2))
        heights, angles = (indices + 0.5) / len(indices), indices * pi * (3 - 5**0.5)
        return np.transpose([heights, *np.sqrt(1 - heights**2) * [np.sin(angles), np.cos(angles)]])
    angles = np.linspace(0, pi, 2 * ceil(pi * radius / 2), endpoint=False)
    directions = np.zeros((len(angles), 3))
    directions[:, axes] = np.transpose([np.sin(angles), np.cos(angles)])
    return directions


def _compute_covariance(correlation: Volume, sigmas: Floats, lags: Floats) -> Floats:
    """Return the autocorrelation convolved with a Gaussian of `sigmas`, at (..., 3) lags in pixels."""
    values, coordinates = correlation.astype(float), []
    for sigma, length, axis_lags in zip(sigmas, correlation.shape, np.moveaxis(lags, -1, 0), strict=True):
        distances = np.arange(length)[:, None] - length // 2
        weights = 1.0 * (distances == 0)
        if sigma:
            # The peak of the sampled Gaussian, which cannot exceed 1.
            peak = min(1, 1 / (sigma * (2 * pi) ** 0.5))
            weights = peak * np.exp(-0.5 * (_COVARIANCE_GRID - distances / sigma) ** 2)
        values = np.tensordot(values, weights, (0, 0))
        coordinates.append(
            np.interp(axis_lags / (sigma or 1), _COVARIANCE_GRID, range(len(_COVARIANCE_GRID))) * bool(sigma)
        )
    return np.asarray(map_coordinates(values, coordinates, order=1))


def _compute_sum_deviations(covariance: Floats) -> Volume:
    """Return the standard deviations of the partial sums of D series with (D, lags) autocovariances."""
    variances = np.cumsum(2 * np.cumsum(covariance, axis=1) - covariance[:, :1], axis=1)
    return np.sqrt(np.maximum(variances, np.finfo(np.float32).tiny)).astype(np.float32, order="C")
