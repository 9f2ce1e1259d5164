"""The noise model of one frame: variance by signal level and position, and spatial autocorrelation."""

import os
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from math import inf, sqrt
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.errors import InputError
from ..core.geometry import Floats, Region, Shape, Volume
from ..numerics.jit import kernel
from . import serialization
from .serialization import NoiseSource as NoiseSource

_MIN_REPORTED_CORRELATION = 0.02
_LINEARITY_TOLERANCE = 0.2  # relative; the gain is printed only for a nearly linear curve
_CHUNK_LENGTH = 1024  # levels that stay in the CPU cache across all segments
_MAX_TRIANGLE_ERROR = 0.02  # of a correlation


def _create_unit_volume() -> Volume:
    return np.ones((1, 1, 1), np.float32)


@dataclass(frozen=True, eq=False)
class ChannelNoise:
    """The noise of one channel, whose variance at a pixel is `curve(signal) * position(pixel)`.

    Attributes
    ----------
    levels, variances : (K,) array
        The knots of the curve by increasing level, in image units and their square.
    correlation : (Z, Y, X) array
        The autocorrelation by lag, with odd lengths and 1 at the center.
    position : (Z, Y, X) array
        Variance factors with a mean near 1, evenly spaced from the first pixel to the last.
    points : (N, 2) array
        The binned levels and variances to which the curve was fitted.
    typical : float, optional
        The geometric mean of sigma over the measured pixels.
    """

    levels: Floats
    variances: Floats
    correlation: Volume = field(default_factory=_create_unit_volume)
    position: Volume = field(default_factory=_create_unit_volume)
    points: Floats = field(default_factory=lambda: np.empty((0, 2)))
    typical: float | None = None
    source: NoiseSource = NoiseSource.GIVEN

    @classmethod
    def from_sigma(cls, sigma: float) -> ChannelNoise:
        return cls(np.array([0.0, 1.0]), np.full(2, float(sigma) ** 2))

    def curve(self, level: ArrayLike) -> Volume:
        """Return the variance at each `level`. Extrapolation is linear if it increases, else constant."""
        level = np.require(level, np.float32, ["C", "W"])
        variance = np.empty(level.shape, np.float32)
        _evaluate_segments(level.reshape(-1), *self._segments, variance.reshape(-1))
        return variance

    @cached_property
    def _segments(self) -> tuple[Volume, float, float]:
        """The arguments of `_evaluate_segments`."""
        spacing = np.diff(self.levels)
        slopes = np.diff(self.variances) / np.where(spacing > 0, spacing, inf)
        segments = np.empty((len(slopes) + 2, 4), np.float32)
        segments[:, 0] = [min(slopes[0], 0), *slopes, max(slopes[-1], 0)]
        segments[:, 1] = [self.levels[0], *self.levels]
        segments[:, 2] = [-inf, *self.levels]
        segments[:, 3] = [*self.levels, inf]
        return segments[segments[:, 0] != 0], float(self.variances[0]), float(self.variances.min())

    def compute_position_factor(self, region: Region, shape: Shape) -> Volume:
        """Interpolate `position` in `region` of a volume of `shape`. The result broadcasts to the region."""
        factor = self.position
        for axis in (2, 1, 0):
            if (intervals := factor.shape[axis] - 1) > 0:
                x = np.arange(region.start[axis], region.stop[axis]) * intervals / max(1, shape[axis] - 1)
                index = np.minimum(x.astype(int), intervals - 1)
                fraction = (x - index).astype(np.float32).reshape(-1, *[1] * (2 - axis))
                factor = factor.take(index, axis) + fraction * np.diff(factor, axis=axis).take(index, axis)
        return factor

    def variance(self, level: Volume, region: Region, shape: Shape) -> Volume:
        """Return the variance in `region` of a volume of `shape`, for the (Z, Y, X) signal `level`."""
        variance = self.curve(level)
        variance *= self.compute_position_factor(region, shape)
        return variance

    @property
    def is_blind(self) -> bool:
        """Whether the model was estimated from a single image."""
        return self.source in (NoiseSource.SINGLE_IMAGE, NoiseSource.TEXTURED_IMAGE)

    @property
    def sigma(self) -> float:
        """The standard deviation at a typical pixel of the measured data."""
        return float(np.sqrt(np.median(self.variances))) if self.typical is None else self.typical

    @property
    def gain(self) -> float:
        """The mean slope of the curve. For a photon counter, it is the signal of one photon."""
        return float((self.variances[-1] - self.variances[0]) / (np.ptp(self.levels) or 1))

    @property
    def neighbour_correlations(self) -> tuple[float, ...]:
        """The autocorrelation at a lag of one pixel along Z, Y and X."""
        center = np.array(self.correlation.shape) // 2
        return tuple(
            float(self.correlation[tuple(center + step)]) if radius else 0.0
            for radius, step in zip(center, np.eye(3, dtype=int), strict=True)
        )

    @property
    def replication_factors(self) -> tuple[int, int]:
        """The factors of nearest-neighbor upsampling along Y and X, which gives a triangular correlation."""
        plane = self.correlation[len(self.correlation) // 2]
        factors = []
        for profile in (
            plane[len(plane) // 2 :, plane.shape[1] // 2],
            plane[len(plane) // 2, plane.shape[1] // 2 :],
        ):
            factor = round(1 / max(1 - float(profile[1]), 1 / len(profile))) if len(profile) > 1 else 1
            triangle = np.maximum(1 - np.arange(len(profile)) / factor, 0)
            factors.append(factor if np.abs(profile - triangle).max() < _MAX_TRIANGLE_ERROR else 1)
        return factors[0], factors[1]

    @property
    def correlation_area(self) -> float:
        """The number of pixels per independent sample of a variance. It is 1 for white noise."""
        return float(np.sum(self.correlation**2))

    def compute_variance_error(self, sample_count: float) -> float:
        """Return the relative standard error of a variance estimated from `sample_count` pixels."""
        return sqrt(2 * self.correlation_area / sample_count)

    @property
    def _measured_levels(self) -> Floats:
        return self.points[:, 0] if len(self.points) else self.levels

    def rescale(self, gain: float, offset: float) -> ChannelNoise:
        """Return the noise of `gain * image + offset`."""
        order = slice(None, None, 1 if gain > 0 else -1)
        return replace(
            self,
            levels=gain * self.levels[order] + offset,
            variances=gain**2 * self.variances[order],
            points=self.points[order] * (gain, gain**2) + (offset, 0),
            typical=self.typical and float(abs(gain) * self.typical),
        )

    def scaled(self, factor: float) -> ChannelNoise:
        """Return the noise with its standard deviation multiplied by `factor`."""
        return replace(
            self, variances=factor**2 * self.variances, typical=self.typical and float(factor * self.typical)
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ChannelNoise) and all(
            np.array_equal(getattr(self, item.name), getattr(other, item.name)) for item in fields(self)
        )

    def __str__(self) -> str:
        is_given = self.source == NoiseSource.GIVEN
        origin = "as given" if is_given else f"measured from {self.source}"
        if not self.variances.any():
            advice = "" if is_given else " If there is some, give its sigma or a noise model."
            return f"Noise ({origin}): none.{advice}"
        lines = [f"Noise of one frame ({origin}): sigma {format_number(self.sigma)}."]
        if np.ptp(self.variances):
            ends = self._measured_levels[[0, -1]]
            low, high = np.sqrt(np.interp(ends, self.levels, self.variances))
            line = self.variances[0] + self.gain * (self.levels - self.levels[0])
            is_linear = self.gain > 0 and np.allclose(line, self.variances, rtol=_LINEARITY_TOLERANCE, atol=0)
            lines.append(
                f"Sigma is {format_number(low)} at a signal of {format_number(ends[0], 4)}, "
                f"and {format_number(high)} at {format_number(ends[1], 4)}"
                + (f" (gain {format_number(self.gain)})." if is_linear else ".")
            )
        correlations = [
            f"{value:.2f} along {axis_label}"
            for axis_label, value in zip("ZYX", self.neighbour_correlations, strict=True)
            if abs(value) >= _MIN_REPORTED_CORRELATION
        ]
        if correlations:
            lines.append(f"Neighbouring pixels' noise is correlated: {', '.join(correlations)}.")
        if self.position.size > 1:
            low, high = np.sqrt([self.position.min(), self.position.max()])
            lines.append(f"Sigma changes with position, from {low:.2f} to {high:.2f} times that.")
        return "\n".join(lines)


def format_number(value: float, digits: int = 3) -> str:
    """Round to `digits` significant digits, preferring 2260 to 2.26e+03."""
    return f"{float(f'{value:.{digits}g}'):g}"


@dataclass(frozen=True)
class NoiseModel:
    """The noise of one frame, for each channel, in the input's units."""

    channels: tuple[ChannelNoise, ...]

    def scaled(self, factor: float) -> NoiseModel:
        """Return the model with its standard deviation multiplied by `factor`."""
        if not 0 <= factor < inf:
            raise InputError(f"factor must be finite and non-negative, got {factor}.")
        return NoiseModel(tuple(channel.scaled(factor) for channel in self.channels))

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form, which is JSON-serializable."""
        return serialization.encode_channels(self.channels)

    @classmethod
    def from_dict(cls, stored: Any, name: str = "The dictionary") -> NoiseModel:
        """Validate and convert the output of `to_dict`. `name` identifies it in an `InputError`."""
        return cls(tuple(ChannelNoise(**kwargs) for kwargs in serialization.decode_channels(stored, name)))

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write a JSON file atomically. An existing file is replaced only with `overwrite`."""
        serialization.write_json(Path(path).expanduser(), self.to_dict(), overwrite)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> NoiseModel:
        """Read a file that `save` wrote. Raise `InputError` if it is invalid or has a newer version."""
        return cls.from_dict(serialization.read_json(Path(path).expanduser()), str(path))

    def __str__(self) -> str:
        if len(self.channels) == 1:
            return str(self.channels[0])
        return "\n".join(
            f"Channel {index}:\n  " + str(channel).replace("\n", "\n  ")
            for index, channel in enumerate(self.channels)
        )


@kernel
def _evaluate_segments(levels: Volume, segments: Volume, initial: float, minimum: float, out: Volume) -> None:
    """out = max(minimum, initial + the sum over segments of slope * (clip(level, low, high) - origin))."""
    for start in range(0, len(levels), _CHUNK_LENGTH):
        level, total = levels[start : start + _CHUNK_LENGTH], out[start : start + _CHUNK_LENGTH]
        for i in range(len(level)):
            total[i] = initial
        for k in range(len(segments)):
            slope, origin, low, high = segments[k, 0], segments[k, 1], segments[k, 2], segments[k, 3]
            for i in range(len(level)):
                total[i] += slope * (min(max(level[i], low), high) - origin)
        for i in range(len(level)):
            total[i] = max(total[i], np.float32(minimum))
