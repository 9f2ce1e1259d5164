import numpy as np
import pytest
from feature_scenes import draw_segment, measure_features
from paper_scenes import create_prior_inputs, create_tile
from scipy.ndimage import gaussian_filter, label, maximum_filter, uniform_filter1d

from napari_restore import restore_image
from napari_restore.core.execution import ExecutionContext
from napari_restore.noise.model import ChannelNoise
from napari_restore.priors.constraint import ResidualConstraint


@pytest.mark.parametrize(
    ("z_score", "options"),
    [
        (6, {"seed_count": 12}),
        (-7, {}),
        (7, {"width": 3}),
        (7, {"noise_blur": 0.8}),
        (7, {"frame_count": 4}),
        (7, {"ndim": 3, "seed_count": 5}),
        (9, {"length": 40, "width": 1.2}),
        (-9, {"length": 40, "width": 2.5, "noise_blur": 0.8}),
        (9, {"length": 24, "ndim": 3}),
    ],
    ids=str,
)
def test_isolated_features_keep_their_flux_and_are_covered_by_the_uncertainty(z_score, options):
    loss, coverage = measure_features(z_score, **options)
    assert abs(loss) < 0.1
    assert coverage > 0.85


def test_without_the_constraint_isolated_spots_lose_most_of_their_flux():
    assert measure_features(7, mi="off")[0] > 0.5


@pytest.mark.parametrize(("shape", "width"), [((96, 96), 2), ((128, 128), 4), ((2, 48, 48), 1.5)])
def test_faint_spot_keeps_its_peak_at_every_level(shape, width):
    center = tuple(length // 2 for length in shape)
    spot = draw_segment(shape, center, np.ones(len(shape)), 0, width)
    spot *= 8 / np.linalg.norm(spot)
    images = spot + np.random.default_rng(0).normal(size=(12, *shape))
    results = [restore_image(image, axes="ZYX"[-len(shape) :], noise=1) for image in images]
    assert np.median([result.image[center] for result in results]) == pytest.approx(spot[center], rel=0.3)
    level = results[0].levels[1]
    peak = tuple(np.floor_divide(center, level.factors))
    assert np.median([result.levels[1].restored[peak] for result in results]) > 0.5 * spot[center]


def test_faint_edge_keeps_the_flux_on_either_side():
    y, x = np.indices((256, 256))
    distances = (y - 128) * 0.3 + (x - 128) * 0.954
    image = 0.6 * (distances > 0) + np.random.default_rng(0).normal(size=distances.shape)
    residual = restore_image(image).residual
    for sign in (1, -1):
        assert abs(residual[np.abs(distances - 8 * sign) < 8].mean()) < 0.1 * 0.6


def test_spots_on_a_structured_photon_background_keep_their_flux():
    shape, rng = (256, 256), np.random.default_rng(0)
    field = gaussian_filter(rng.normal(size=shape), 20, mode="wrap")
    spots = sum(
        draw_segment(shape, (y, x), (1, 0), 0, 1.5) for y in range(32, 256, 64) for x in range(32, 256, 64)
    )
    background = 20 + 4 * field / field.std()
    residual = restore_image(rng.poisson(background + 14 * spots)).residual
    assert abs(residual[spots > 0.01].sum()) < 0.1 * 14 * spots.sum()


@pytest.mark.parametrize("photons", [0.005, 0.05])
def test_mean_of_sparse_amplified_photons_is_conserved(photons):
    rng = np.random.default_rng(0)
    rate = photons * (1 + 4 * (np.indices((192, 192)).sum(axis=0) > 192))
    image = rng.gamma(np.maximum(rng.poisson(rate), 1e-9), 40) + rng.normal(0, 2, rate.shape)
    assert restore_image(image).image.mean() == pytest.approx(image.mean(), rel=0.02)


NOISE_KINDS = {
    "white": lambda rng, shape: rng.normal(size=shape),
    "photons": lambda rng, shape: (rng.poisson(0.1, shape) - 0.1) / 0.1**0.5,
    "exponential": lambda rng, shape: rng.exponential(size=shape) - 1,
    "Laplace": lambda rng, shape: rng.laplace(0, 0.5**0.5, shape),
    "correlated": lambda rng, shape: uniform_filter1d(rng.normal(size=shape), 3) * 3**0.5,
}


@pytest.mark.parametrize("shape", [(1, 2048, 2048), (64, 256, 256)])
@pytest.mark.parametrize("kind", NOISE_KINDS)
def test_false_alarms_in_pure_noise_stay_within_the_stated_rate(kind, shape):
    tile = create_tile(NOISE_KINDS[kind](np.random.default_rng(0), shape)[None], 1.0)
    correlation = np.float32([[[1 / 3, 2 / 3, 1, 2 / 3, 1 / 3] if kind == "correlated" else [1]]])
    noise = ChannelNoise(np.arange(2.0), np.ones(2), correlation)
    constraint = ResidualConstraint.fit([tile], create_prior_inputs(tile, noise=noise), ExecutionContext())
    marks = np.zeros(shape, bool)
    for _, features in constraint._detect_features(tile, np.zeros_like(tile.image), 1, 0, ExecutionContext()):
        marks[*features.points.T] = True
    # The thresholds allow one spot and one segment per megapixel. The limit adds four standard deviations.
    assert label(maximum_filter(marks, 9))[1] < 2 * 4.2 + 4 * (2 * 4.2) ** 0.5
