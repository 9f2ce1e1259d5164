"""Simulated scenes, and wrappers of `survey_frames` and `build_tile` for arrays."""

import numpy as np
from scipy import ndimage

from napari_restore.arrays.normalization import Normalization
from napari_restore.arrays.stack import FrameSource, Stack
from napari_restore.core.execution import ExecutionContext
from napari_restore.core.geometry import Region
from napari_restore.core.modes import Mode
from napari_restore.frames.fusion import build_tile
from napari_restore.frames.survey import read_matched_frames, survey_frames
from napari_restore.noise.model import ChannelNoise
from napari_restore.settings import Settings

WHITE_NOISE = ChannelNoise.from_sigma(1.0)
PHOTON_NOISE = ChannelNoise(np.array([0.0, 1e6]), np.array([0.0, 1e6]))


def generate_texture(rng, shape, sigma=3.0):
    field = ndimage.gaussian_filter(rng.normal(size=shape), sigma, mode="wrap")
    return field / field.std()


def generate_spots(rng, size, spot_count, sigma=1.5):
    """Return Gaussian spots with a peak of 1."""
    points = np.zeros((size, size))
    points[tuple(rng.integers(8, size - 8, (2, spot_count)))] = 2 * np.pi * sigma**2
    return ndimage.gaussian_filter(points, sigma)


def generate_disc(shape, center, radius):
    y, x = np.indices(shape)
    return ndimage.gaussian_filter(1.0 * (np.hypot(y - center[0], x - center[1]) < radius), 1)


def generate_cells(rng, shape, cell_count=20):
    """Return soft discs of height 0.4 to 1 on a background of 0."""
    discs = (generate_disc(shape, rng.uniform(0, shape), rng.uniform(6, 16)) for _ in range(cell_count))
    return sum(rng.uniform(0.4, 1) * disc for disc in discs)


def shift_scene(scene, shifts, border=0):
    """Return one frame per shift, by Fourier interpolation, cropped by `border` pixels along Y and X."""
    spectrum = np.fft.fftn(scene)
    shifted = np.stack([np.fft.ifftn(ndimage.fourier_shift(spectrum, shift)).real for shift in shifts])
    return shifted[..., border : scene.shape[-2] - border, border : scene.shape[-1] - border]


def create_frame_source(frames, spacing=None):
    """Return a source with the identity normalization."""
    frames = np.asarray(frames)
    axes = "YX" if frames.ndim == 3 else "ZYX"
    if len(frames) == 1:
        return FrameSource(Stack.from_array(frames[0], axes, spacing, Mode.IMAGE), (), Normalization())
    return FrameSource(Stack.from_array(frames, "R" + axes, spacing, Mode.REPEATS), (), Normalization())


def survey_test_frames(frames, spacing=None, **options):
    return survey_frames(create_frame_source(frames, spacing), Settings(**options), ExecutionContext())


def build_test_tile(frames, noise=WHITE_NOISE, region=None, survey=None, **options):
    source = create_frame_source(frames)
    survey, region = (
        survey or survey_test_frames(frames, **options),
        region or Region.from_shape(source.shape),
    )
    matched_frames = read_matched_frames(source, survey, region, ExecutionContext())
    return build_tile(matched_frames, survey, noise, region, source.shape, ExecutionContext())
