"""Preprocessing for registration: each frame's window is cleaned of defects and reduced to a pyramid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from math import ceil, pi, prod, sqrt

import numpy as np

from ..arrays.stack import FrameSource
from ..core.geometry import Floats, Region, Shape, Spacing, Volume
from ..numerics import defects, pyramid
from ..numerics.defect_thresholds import DefectThresholds
from ..numerics.filters import correlate_volume

_MAX_CACHED_VOXELS = 2**23  # further frames are read again, which bounds the memory
_LEVEL_COUNT = 4  # the coarsest resolves about 30 px, the only structure that very dim frames show
_LEVEL_BLUR_SIGMA = 0.6  # in the level's pixels: the minimum with negligible aliasing
_MIN_STRIPE_LENGTH, _STRIPE_SAMPLE_LENGTH = 16, 200  # pixels
# Fewer isolated photons are removed like spikes, because one chance coincidence would determine the shift.
_MIN_PHOTON_FRACTION = 0.004
_MIN_DENSE_FRACTION = 0.005  # of the pixels. More impulses form clusters that need a second removal
_DETECTOR_VOXELS = 2**17  # contain 65 photons at 0.0005 per pixel
_MIN_DETECTOR_FRAME_COUNT, _MAX_DETECTOR_FRAME_COUNT = 3, 16  # two reveal fixed defects, and one may be blank


@dataclass(frozen=True)
class PyramidLayout:
    """The downsampling factors of a Gaussian pyramid. Level 0 has half the resolution, to reduce noise."""

    steps: Sequence[Shape]  # relative to the previous level
    factors: Sequence[Shape]  # relative to the window

    @staticmethod
    @cache
    def from_shape(shape: Shape, spacing: Spacing) -> PyramidLayout:
        steps = pyramid.plan_steps(shape, spacing, _LEVEL_COUNT + 1) or [(1, 1, 1)]
        factors = [pyramid.compute_total_factors(steps[: n + 1]) for n in range(len(steps))]
        return PyramidLayout(steps, factors)

    def build_levels(self, volume: Volume, subpixel_shift: Sequence[float] = (0, 0, 0)) -> list[Volume]:
        """Return the levels of a (Z, Y, X) array, sampled at an offset of `subpixel_shift` pixels."""
        axes = zip(self.steps[0], subpixel_shift, strict=True)
        taps = [_compute_gaussian_taps(_LEVEL_BLUR_SIGMA * factor, offset) for factor, offset in axes]
        return pyramid.build_levels(correlate_volume(volume, taps, self.steps[0]), self.steps[1:])

    def compute_noise_gain(self, level_index: int, depth: int) -> float:
        """Return a level's variance for white noise of variance 1. If `depth` is 1, Z is not counted."""
        factors = self.factors[level_index][depth == 1 :]
        return prod(1 / (2 * sqrt(pi) * _LEVEL_BLUR_SIGMA * factor) for factor in factors)


@lru_cache(64)
def _compute_gaussian_taps(sigma: float, center: float) -> Floats:
    radius = ceil(3 * sigma)
    taps = np.exp((np.arange(-radius, radius + 1) - center) ** 2 / (-2 * sigma**2))
    return np.asarray(taps / taps.sum())


@dataclass(frozen=True)
class FramePyramid:
    """One frame's window in normalized units, without spikes, hot pixels and small holes. Others are NaN."""

    volume: Volume
    layout: PyramidLayout
    levels: Sequence[Volume]
    thresholds: DefectThresholds

    @classmethod
    def read(
        cls,
        source: FrameSource,
        frame_index: int,
        window: Region,
        stripe_axes: Sequence[int] = (),
        detector: DefectThresholds | None = None,
    ) -> FramePyramid:
        """Read and clean a frame, and subtract the offset of each line along `stripe_axes`.

        `detector` holds the thresholds of another frame, so that single photons are kept in all or in none.
        """
        volume = source.read_region(frame_index, window)
        thresholds = detector.adapt_to(volume) if detector else DefectThresholds.estimate([volume])
        defects.fill_missing(volume, 1, across_planes=False)
        is_sparse = 0 < thresholds.photon_fraction < _MIN_PHOTON_FRACTION
        limits = replace(thresholds, tail_scale=0.0) if is_sparse else thresholds
        if len(limits.remove_impulses(volume)[0]) > _MIN_DENSE_FRACTION * volume.size:
            limits.remove_impulses(volume)  # one remaining pixel of a dense cluster would hide the drift
        for axis in stripe_axes:
            line_means = _compute_nan_mean(volume, axis)
            volume -= line_means - _compute_nan_mean(line_means, 3 - axis)
        layout = PyramidLayout.from_shape(window.shape, source.stack.spacing)
        return cls(volume, layout, layout.build_levels(volume), thresholds)

    @cached_property
    def finest_detail(self) -> Volume:
        """The (N,) diagonal Haar coefficients of a subset of the rows. White noise keeps its variance."""
        stride = min(max(2, self.volume.size >> 13), max(1, self.volume.shape[1] // 8))
        row_differences = self.volume[:, 1::stride] - self.volume[:, :-1:stride]
        return np.asarray((row_differences[..., 1::2] - row_differences[..., :-1:2]).ravel() / 2)

    @cached_property
    def white_variance(self) -> float:
        """The variance of the white component of the noise."""
        spike_height = self.thresholds.spike_height
        detail = drop_nan(self.finest_detail).clip(-spike_height, spike_height)
        return float(detail @ detail) / max(1, len(detail))

    def compute_level_variance(self, level_index: int) -> float:
        """Return the part of `white_variance` that remains on a level."""
        return self.white_variance * self.layout.compute_noise_gain(level_index, len(self.volume))

    def find_coarsest_level(self, min_voxel_count: int) -> int:
        """Return the index of the coarsest level with at least `min_voxel_count` voxels, or else 0."""
        return max(0, sum(level.size >= min_voxel_count for level in self.levels) - 1)


class PyramidCache:
    """The pyramids of one window, by frame index."""

    def __init__(self, source: FrameSource, window: Region, frame_indices: Sequence[int]) -> None:
        self._source, self._window = source, window
        self._cacheable_indices = set(frame_indices[: _MAX_CACHED_VOXELS // window.size])
        self._cache: dict[int, FramePyramid] = {}
        self._stripe_axes: list[int] = []
        self._detector = _estimate_detector_thresholds(source, window, frame_indices)
        # Detected once, so that destriping removes the same component of the scene from all frames.
        first_frames = (self[index] for index in frame_indices[:3])
        first_noisy_frame = next((frame for frame in first_frames if frame.white_variance), None)
        if first_noisy_frame and (stripe_axes := _find_stripe_axes(first_noisy_frame.volume)):
            self._stripe_axes, self._cache = stripe_axes, {}

    def __getitem__(self, index: int) -> FramePyramid:
        if not (frame := self._cache.get(index)):
            frame = FramePyramid.read(self._source, index, self._window, self._stripe_axes, self._detector)
        if index in self._cacheable_indices:
            self._cache[index] = frame
        return frame


def _estimate_detector_thresholds(
    source: FrameSource, window: Region, frame_indices: Sequence[int]
) -> DefectThresholds:
    """Measure evenly spaced frames, ignoring constant ones. A small window needs more, to contain photons."""
    frame_count = min(
        max(_MIN_DETECTOR_FRAME_COUNT, _DETECTOR_VOXELS // window.size), _MAX_DETECTOR_FRAME_COUNT
    )
    positions = np.unique(np.linspace(0, len(frame_indices) - 1, frame_count).round().astype(int))
    volumes = [source.read_region(frame_indices[position], window) for position in positions]
    volumes = [v for v in volumes if np.fmax.reduce(v, None) > np.fmin.reduce(v, None)] or volumes
    return DefectThresholds.estimate(*([volume] for volume in volumes))


def drop_nan(values: Volume) -> Volume:
    return values[~np.isnan(values)]


def _compute_nan_mean(values: Volume, axis: int) -> Volume:
    is_valid = ~np.isnan(values)
    valid_counts = np.maximum(is_valid.sum(axis, np.float32, keepdims=True), 1)
    return np.asarray(values.sum(axis, keepdims=True, where=is_valid) / valid_counts)


def _find_stripe_axes(volume: Volume) -> list[int]:
    """Return the axes along which lines have a common offset, as scan lines and camera columns do.

    Fixed stripes would bias the shift toward 0, and varying stripes would be mistaken for drift.
    """
    plane = volume[len(volume) // 2]
    stripe_axes = []
    for axis, lines in ((2, plane), (1, plane.T)):
        if min(lines.shape) < _MIN_STRIPE_LENGTH:
            continue
        sample = lines[:_STRIPE_SAMPLE_LENGTH, :: lines.shape[1] // _STRIPE_SAMPLE_LENGTH + 1]
        differences = sample[1:] - sample[:-1]
        differences[np.isnan(differences)] = 0
        profile = differences.sum(axis=1) / differences.shape[1]
        # Medians ignore the scene's edges. Unlike a smooth scene, independent line offsets have larger
        # second differences than first differences.
        first_order, second_order = (np.sort(p**2)[len(p) // 2] for p in (profile, np.diff(profile)))
        mean_square = np.vdot(differences, differences) / differences.size
        noise_floor = mean_square * (0.005 + 3 / differences.shape[1])
        if first_order > noise_floor and second_order > 1.2 * first_order:
            stripe_axes.append(axis)
    return stripe_axes
