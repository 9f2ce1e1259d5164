import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from paper_scenes import create_prior_inputs, create_tile
from scipy.ndimage import gaussian_filter, maximum_filter, minimum_filter, uniform_filter1d

from napari_restore.noise.model import ChannelNoise
from napari_restore.priors.constraint import detection
from napari_restore.priors.constraint.scales import build_scales
from napari_restore.priors.constraint.templates import Templates

SHAPE = (7, 20, 23)
SCORES = np.random.default_rng(0).normal(0, 1.3, SHAPE).astype(np.float32)


@pytest.mark.parametrize("radii", [(0, 1, 1), (1, 1, 1)])
def test_extrema_match_the_rank_filters(radii):
    size = 2 * np.array(radii) + 1
    expected = np.where(SCORES > 0, maximum_filter(SCORES, size), minimum_filter(SCORES, size)) == SCORES
    assert_array_equal(
        detection._find_extrema(SCORES, np.arange(SCORES.size), np.array(radii)), expected.ravel()
    )


def test_seed_measurements_match_an_exhaustive_search():
    scores, center = SCORES.copy(), np.array([3, 4, 11])
    scores[*center] = -6
    offsets = np.array([[0, 1, 0], [0, 1, 1], [1, 0, 2]])[:, None] * np.arange(1, 7)[:, None]
    deviations = np.float32(np.sqrt(np.arange(1, 14)) * [[1.1], [1], [0.9]])
    clutter, segments, means = np.zeros(1, np.float32), np.zeros((1, 3), np.int64), np.zeros(1, np.float32)
    detection._measure_seeds(
        scores, center[None], np.array([1, 2, 2]), 3, offsets, deviations, clutter, segments, means
    )

    ratio = np.minimum(scores[:, :11:2, 5:18:2] ** 2, 9).mean() / 1.25
    assert clutter[0] == pytest.approx(2 / (3 - max(1, ratio)), rel=1e-5)
    candidates = {}
    for direction, backward, forward in np.ndindex(3, 4, 4):
        points = center + np.arange(-2 * backward, 2 * forward + 1)[:, None] * offsets[direction, 0]
        if len(points) > 1 and ((points >= 0) & (points < SHAPE)).all():
            samples = np.minimum(-scores[*points.T], 4 * np.sqrt(clutter[0]))
            score = samples.sum() / deviations[direction, len(points) - 1]
            candidates[score] = [direction, 2 * backward, 2 * forward], -samples.mean()
    expected_segment, expected_mean = candidates[max(candidates)]
    assert segments[0].tolist() == expected_segment
    assert means[0] == pytest.approx(expected_mean, rel=1e-5)


def test_templates_match_gaussian_filtered_impulses():
    points, labels, sigmas = np.array([[0, 1, 22], [3, 9, 9], [3, 10, 11]]), np.array([0, 1, 1]), (1, 2, 3)
    templates = Templates(detection.Detections(points, labels, np.zeros(2), np.zeros(2)), sigmas)
    impulses = np.zeros((2, *SHAPE))
    impulses[labels, *points.T] = 1
    expected = gaussian_filter(impulses, (0, *sigmas), mode="constant", truncate=3)
    assert_allclose(templates.compute_inner_products(SCORES), np.tensordot(expected, SCORES, 3), atol=1e-6)
    actual = templates.add_to(SCORES.copy(), np.array([2.0, -5.0]))
    assert_allclose(actual, SCORES + 2 * expected[0] - 5 * expected[1], atol=1e-6)


def test_null_deviations_match_simulated_correlated_noise():
    noise = uniform_filter1d(np.random.default_rng(1).normal(size=(1, 1024, 1024)), 3) * 3**0.5
    tile = create_tile(noise[None], 1.0)
    model = ChannelNoise(np.arange(2.0), np.ones(2), np.float32([[[1 / 3, 2 / 3, 1, 2 / 3, 1 / 3]]]))
    for scale in build_scales(create_prior_inputs(tile, noise=model))[:4]:
        response = scale.apply_lowpass(tile.image, tile.region)
        for direction in (0, len(scale.sum_deviations) // 3):
            offsets = scale.segment_offsets[direction, :6]
            total = response + sum(np.roll(response, offset, (0, 1, 2)) for offset in offsets)
            assert total.std() == pytest.approx(scale.sum_deviations[direction, len(offsets)], rel=0.08)
