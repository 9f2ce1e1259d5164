"""Isolated features of a known detectability, for the tests and the benchmark of the residual constraint."""

from itertools import product

import numpy as np
from scipy.ndimage import gaussian_filter

from napari_restore import restore_image, restore_repeats

# By dimension count: the shape, and the coordinates of the features along each axis.
LAYOUTS = {2: ((288, 288), [(48, 144, 240)] * 2), 3: ((40, 96, 96), [(20,), (26, 70), (26, 70)])}


def draw_segment(shape, center, direction, length, width):
    """Return a straight segment with a Gaussian profile and a peak of 1. Length 0 gives a spot."""
    offsets = np.moveaxis(np.indices(shape), 0, -1) - center
    along = offsets @ direction / np.linalg.norm(direction)
    squared_distances = (offsets**2).sum(axis=-1) - along**2 + np.maximum(np.abs(along) - length / 2, 0) ** 2
    return np.exp(-squared_distances / (2 * width**2))


def measure_features(
    z_score, width=1.5, length=0, ndim=2, noise_blur=0, frame_count=1, seed_count=2, **options
):
    """Return the fraction of the features' flux that is removed, and the uncertainty's coverage at them.

    `z_score` is the signal-to-noise ratio of each feature's matched filter. It is negative for dark features.
    The coverage is the fraction of errors within twice the uncertainty, inside the half maximum.
    """
    shape, coordinates = LAYOUTS[ndim]
    impulse = np.pad(np.ones((1,) * ndim), 8)
    noise_gain = np.linalg.norm(gaussian_filter(impulse, noise_blur))
    losses, coverages = [], []
    for rng in map(np.random.default_rng, range(seed_count)):
        truth = np.zeros(shape)
        for center in product(*coordinates):
            feature = draw_segment(
                shape, center + rng.uniform(-4, 4, ndim), rng.normal(size=ndim), length, width
            )
            response_sigma = np.linalg.norm(gaussian_filter(feature, noise_blur)) / noise_gain
            truth += z_score * response_sigma / np.sum(feature**2) * feature
        noise = gaussian_filter(
            rng.normal(size=(frame_count, *shape)), (0, *[noise_blur] * ndim), mode="wrap"
        )
        frames, axes = truth + noise * frame_count**0.5 / noise_gain, "ZYX"[-ndim:]
        if frame_count == 1:
            result = restore_image(frames[0], axes=axes, **options)
        else:
            result = restore_repeats(frames, axes="R" + axes, **options)
        profile = np.abs(truth) / np.abs(truth).max()
        losses.append(result.residual[profile > 0.01].sum() / truth[profile > 0.01].sum())
        coverages.append(np.mean((np.abs(result.image - truth) < 2 * result.uncertainty)[profile > 0.5]))
    return float(np.mean(losses)), float(np.mean(coverages))
