from dataclasses import replace

import numpy as np
import pytest
from paper_scenes import PHOTOGRAPHS, compute_gain_db, degrade_image, load_photograph
from scipy.ndimage import gaussian_filter

from napari_restore import NoiseModel, restore_image
from napari_restore.noise.model import ChannelNoise
from napari_restore.numerics import pyramid


def restore_with_lines(image, **options):
    return restore_image(image, prior="lines", **options)


@pytest.mark.parametrize(
    ("solver", "min_mean_gain", "min_gain"), [("anneal", 7, 4), ("gnc", 7, 4.5), ("soft", 8.8, 6.3)]
)
def test_blind_gains_at_the_paper_snr_exceed_thresholds(solver, min_mean_gain, min_gain):
    gains = []
    for truth in map(load_photograph, PHOTOGRAPHS):
        noisy, _ = degrade_image(truth, 5.75)
        gains.append(compute_gain_db(restore_with_lines(noisy, solver=solver).image, noisy, truth))
    assert np.mean(gains) > min_mean_gain
    assert min(gains) > min_gain


def test_every_level_has_its_images_lines_and_parameters():
    truth = load_photograph("camera")[:201, :150]
    noisy, sigma = degrade_image(truth, 0)
    levels = restore_with_lines(noisy, noise=sigma).levels
    assert [level.restored.shape for level in levels] == [(201, 150), (101, 75), (51, 38), (26, 19)]
    for level, (clean,) in zip(levels[:3], pyramid.build_levels(truth[None], [(1, 2, 2)] * 2), strict=True):
        assert level.sigma2 == pytest.approx(np.var(level.degraded - clean), rel=0.15)
        assert level.threshold == pytest.approx((level.gamma / level.mu) ** 0.5)
        assert compute_gain_db(level.restored, level.degraded, clean) > 0.5
        differences = np.abs(np.diff(level.restored, axis=1))
        assert level.lines["X"].any()
        assert np.mean(level.lines["X"][:, 1:] == (differences > level.threshold)) > 0.999


@pytest.mark.parametrize("solver", ["soft", "gnc", "anneal"])
def test_lines_mark_a_step_edge_and_preserve_its_height(solver):
    truth = np.where(np.arange(64) < 30, 0.0, 8.0) * np.ones((64, 1))
    result = restore_with_lines(
        truth + np.random.default_rng(0).standard_normal(truth.shape), solver=solver, noise=1
    )
    assert result.lines["X"][:, 30].all()
    assert (result.lines["X"].sum() + result.lines["Y"].sum()) - 64 < 0.02 * truth.size
    assert np.mean(result.image[:, 30] - result.image[:, 29]) == pytest.approx(8, abs=0.5)


@pytest.mark.parametrize("solver", ["soft", "gnc", "anneal"])
def test_nyquist_stripes_are_preserved(solver):
    truth = np.zeros((96, 96))
    truth[40:52, 40:52] = 8 * (-1) ** np.arange(12)
    noisy = truth + np.random.default_rng(0).standard_normal(truth.shape)
    restored = restore_with_lines(noisy, solver=solver, noise=1, mu=2).image
    assert np.abs(restored - truth)[40:52, 40:52].mean() < 1


def test_explicit_parameters_are_in_input_units():
    truth = load_photograph("coins")[:96, :96]
    noisy, sigma = degrade_image(truth, 5.75)
    parameters = {"mu": 1 / sigma**2, "gamma": 3.0, "threshold": 1.5 * sigma}
    result = restore_with_lines(noisy, noise=sigma, solver="gnc", **parameters)
    for level in result.levels:
        assert {name: getattr(level, name) for name in parameters} == pytest.approx(parameters)
    assert compute_gain_db(result.image, noisy, truth) > 4


@pytest.mark.parametrize("solver", ["soft", "gnc", "anneal"])
@pytest.mark.parametrize("value", [0, np.inf])
@pytest.mark.parametrize("name", ["mu", "gamma", "threshold"])
def test_extreme_parameters_give_a_finite_result(solver, name, value):
    result = restore_with_lines(
        degrade_image(load_photograph("coins")[:24, :24], 5)[0], noise=3, solver=solver, **{name: value}
    )
    assert np.isfinite(result.image).all()
    assert np.isfinite(list(result.levels[0].parameters[0].values())).all()


def test_correlated_noise_model_outperforms_a_white_one():
    truth = load_photograph("cell")
    correlated = gaussian_filter(np.random.default_rng(0).standard_normal(truth.shape), 1)
    noisy, white = truth + 8 * correlated / correlated.std(), ChannelNoise.from_sigma(8.0)
    lags = np.exp(-(np.arange(-4, 5) ** 2) / 4).astype(np.float32)
    correlated_model = NoiseModel((replace(white, correlation=np.outer(lags, lags)[None]),))
    with_correlation, without = (
        restore_with_lines(noisy, noise=noise).image for noise in (correlated_model, 8)
    )
    assert compute_gain_db(with_correlation, without, truth) > 2
