"""Scenes from 0 to 1 with a known truth, for the tests and the benchmark of accuracy."""

import numpy as np
from noise.simulated import generate_cells
from paper_scenes import load_photograph
from scenes import generate_scene
from scipy import ndimage
from simulated_repeats import generate_spots

from napari_restore import restore_image, restore_repeats, samples

SIZE = 256
_SCENES = {
    "discs": generate_cells,
    "terraces": lambda: generate_scene((SIZE, SIZE)),
    "filaments": lambda: samples.fluorescence(size=SIZE).truth,
    "head": lambda: samples.ct(frames=1).truth.clip(-20, 120),
    "spots": lambda: generate_spots(np.random.default_rng(0), SIZE, 150).clip(0, 1.2),
    **{
        name: lambda name=name: load_photograph(name)
        for name in ("camera", "astronaut", "coins", "cell", "brick")
    },
}
NAMES = list(_SCENES)


def load_unit_scene(name):
    image = np.asarray(_SCENES[name](), float)
    return (image - image.min()) / np.ptp(image)


def compute_gradient(image):
    return ndimage.gaussian_gradient_magnitude(np.asarray(image, float), 1)


def compute_coverages(error, uncertainty, truth):
    """Return the fraction of errors within twice the uncertainty: overall, at edges and in flat regions."""
    inside, slope = np.abs(error) <= 2 * uncertainty, compute_gradient(truth)
    flat, edge = np.quantile(slope, [0.5, 0.9])
    return inside.mean(), inside[slope >= edge].mean(), inside[slope <= flat].mean()


def compute_auc(score, error):
    """Return the area under the ROC curve of `score` for the largest 10% of the errors."""
    worst = (np.abs(error) > np.quantile(np.abs(error), 0.9)).ravel()
    ranks = np.argsort(np.argsort(score.ravel()))
    return (ranks[worst].mean() - (worst.sum() - 1) / 2) / (~worst).sum()


def measure_spot_bias(peak, frame_count, seed_count=4):
    """Return the relative bias of flux and peak, for isolated spots of sigma 1.5 px over 3 photons.

    The flux is compared with that of the plain average in the same apertures, which cancels their noise.
    """
    points = np.zeros((SIZE, SIZE))
    points[40::80, 40::80] = 1
    truth = peak * 2 * np.pi * 1.5**2 * ndimage.gaussian_filter(points, 1.5)
    aperture, biases = ndimage.distance_transform_edt(1 - points) <= 4.5, []
    for rng in map(np.random.default_rng, range(seed_count)):
        frames = rng.poisson(3 + truth, (frame_count, SIZE, SIZE))
        result = restore_image(frames[0]) if frame_count == 1 else restore_repeats(frames)
        flux_bias = -result.residual[aperture].sum() / truth[aperture].sum()
        biases.append([flux_bias, (result.image[points > 0].mean() - 3) / peak - 1])
    return np.mean(biases, axis=0).tolist()
