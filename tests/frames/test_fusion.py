from dataclasses import replace

import numpy as np
import pytest
from simulated_repeats import (
    PHOTON_NOISE,
    build_test_tile,
    generate_disc,
    generate_spots,
    generate_texture,
    shift_scene,
    survey_test_frames,
)

from napari_restore.core.geometry import Region
from napari_restore.frames.average import Average, convert_to_deviations
from napari_restore.frames.disagreement import compute_disagreement
from napari_restore.frames.fusion import TILE_HALO
from napari_restore.noise.model import ChannelNoise
from napari_restore.pipeline.defect_summary import DefectSummary
from napari_restore.pipeline.report import describe_defects
from napari_restore.registration.transform import Translation

SHAPE = (128, 128)


def generate_frames(seed, frame_count, contrast=3):
    rng = np.random.default_rng(seed)
    scene = 100 + contrast * generate_texture(rng, SHAPE)
    return scene + rng.normal(size=(frame_count, *SHAPE)), scene


def test_average_and_deviations_match_numpy():
    rng = np.random.default_rng(0)
    frames = rng.standard_normal((5, 2, 9, 11), np.float32)
    frames[2:][rng.random((3, 2, 9, 11)) < 0.3] = np.nan
    weights, variances = rng.uniform(0.5, 2, (2, 5)).astype(np.float32)
    is_valid, v = ~np.isnan(frames), variances[:, None, None, None]
    w = weights[:, None, None, None] * is_valid
    w /= w.sum(0)
    mean, variance_factor = np.nansum(w * frames, 0), (w**2 * v).sum(0)
    d = np.nan_to_num(frames - mean)
    signs = np.array([1, -1, -1, 1, 1])[is_valid.cumsum(0) - 1]
    coefficients = w * (signs - (w * signs).sum(0))

    average = Average.from_frames(frames, weights, variances)
    np.testing.assert_allclose(average.mean, mean, atol=1e-6)
    np.testing.assert_allclose(average.variance_factor, variance_factor, rtol=1e-5)
    np.testing.assert_allclose(average.value_range, np.nanmax(frames, 0) - np.nanmin(frames, 0), rtol=1e-5)
    variance_of_mean, probe = convert_to_deviations(
        frames, average.mean, average.variance_factor, weights, variances, Region.from_shape(mean.shape)
    )
    np.testing.assert_allclose(frames, d, atol=1e-6)
    np.testing.assert_allclose(
        variance_of_mean, (w * d**2).sum(0) * variance_factor / ((w * v).sum(0) - variance_factor), rtol=1e-3
    )
    expected = (coefficients * d).sum(0) * np.sqrt(variance_factor / (coefficients**2 * v).sum(0))
    np.testing.assert_allclose(probe, expected, atol=1e-5)


@pytest.mark.parametrize("frame_count", [2, 3, 5])
def test_drift_and_bleaching_do_not_bias_variance_or_probe(frame_count):
    rng = np.random.default_rng(1)
    scenes = shift_scene(
        300 * np.exp(generate_texture(rng, (160, 160)) / 2), np.outer(range(frame_count), (2.3, -1.6)), 16
    )
    gains = np.linspace(1.2, 0.8, frame_count)
    tile = build_test_tile(rng.poisson(gains[:, None, None] * scenes), PHOTON_NOISE)
    error = (tile.image - scenes[0]) / tile.sigma
    for power in (
        error**2,
        tile.frames.variance_of_mean / tile.sigma**2,
        (tile.frames.probe / tile.sigma) ** 2,
    ):
        assert power.mean() == pytest.approx(0.97, abs=0.1)
    assert abs(np.mean(error * tile.frames.probe / tile.sigma)) < 0.07
    assert describe_defects(DefectSummary.from_tile(tile)) == []


def test_partially_missing_pixel_averages_the_valid_frames():
    frames, _ = generate_frames(2, 4)
    frames[0, 10, 10], frames[1:, 20:30, 20:30], frames[:, 60, 60] = np.inf, np.nan, np.nan
    tile = build_test_tile(frames)
    assert tile.image[0, 10, 10] == pytest.approx(frames[1:, 10, 10].mean())
    np.testing.assert_allclose(tile.sigma[0, [5, 10, 25], [5, 10, 25]], np.sqrt([1 / 4, 1 / 3, 1]), rtol=1e-5)
    np.testing.assert_allclose(tile.frames.variance_of_mean[0, 20:30, 20:30], 1, rtol=1e-5)
    assert abs(tile.frames.probe[0, 20:30, 20:30].mean()) < 0.3
    assert (
        np.argwhere(tile.defect_mask).tolist()
        == np.argwhere(np.isnan(tile.original)).tolist()
        == [[0, 60, 60]]
    )
    assert all(np.isfinite(array).all() for array in (tile.image, tile.frames.deviations, tile.frames.probe))


@pytest.mark.parametrize("frame_count", [2, 3, 8])
@pytest.mark.parametrize("height", [15, 5000])
def test_spikes_and_tracks_are_rejected(frame_count, height):
    frames, scene = generate_frames(3, frame_count)
    spike_mask = np.zeros(frames.shape, bool)
    spike_mask[0, 0, 0] = spike_mask[1, 30, 40] = spike_mask[0, 70:73, 20:23] = spike_mask[
        1, range(90, 110), range(50, 70)
    ] = True
    tile = build_test_tile(frames + height * spike_mask)
    assert np.abs(tile.image - scene).max() < 4.5
    assert tile.defect_counts.spikes == spike_mask.sum()
    assert tile.sigma[0, 30, 40] == pytest.approx((frame_count - 1) ** -0.5)
    assert [line.split()[0] for line in describe_defects(DefectSummary.from_tile(tile))] == ["Spikes,"]


@pytest.mark.parametrize(("frame_count", "step"), [(2, 1.4), (4, 1.4), (4, 0.3), (6, 0.12)])
def test_hot_and_dead_pixels_are_recovered_from_shifted_frames(frame_count, step):
    rng = np.random.default_rng(4)
    scenes = 100 + 5 * shift_scene(
        generate_texture(rng, SHAPE), np.outer(range(frame_count), (step, step / 2))
    )
    frames = scenes + rng.normal(size=scenes.shape)
    frames[:, 20:100:10, 30], frames[:, 20:100:10, 80] = 4000, 0
    assert np.abs(build_test_tile(frames).image - scenes[0]).max() < 5


@pytest.mark.parametrize("frame_count", [1, 2, 4])
@pytest.mark.parametrize("level", [0.003, 0.05, 1.0, "speckle"])
def test_heavy_tailed_noise_is_not_truncated(frame_count, level):
    rng = np.random.default_rng(5)
    shape = (frame_count, 256, 256)
    frames = rng.exponential(size=shape) if level == "speckle" else rng.poisson(level, shape)
    tile = build_test_tile(frames, ChannelNoise.from_sigma(frames.std()))
    assert tile.image.mean() == pytest.approx(frames.mean(), rel=1e-3)
    assert tile.defect_mask.sum() <= 1


@pytest.mark.parametrize("speckle_sigma", [0, 0.8])
def test_only_the_spike_is_rejected_in_speckle(speckle_sigma):
    rng = np.random.default_rng(10)
    scene = 0.2 + generate_disc((256, 256), (128, 128), 60)
    frames = scene * (
        generate_texture(rng, (2, 4, 256, 256), (0, 0, speckle_sigma, speckle_sigma)) ** 2
    ).mean(0)
    frames[2, 100, 100] = 60
    levels = np.linspace(0, 1.2, 30)
    assert build_test_tile(frames, ChannelNoise(levels, levels**2)).defect_counts.spikes == 1


@pytest.mark.parametrize("frame_count", [1, 4])
@pytest.mark.parametrize("sigma", [0.7, 1.5])
def test_bright_sharp_spots_are_neither_spikes_nor_hot(frame_count, sigma):
    rng = np.random.default_rng(6)
    scene = 3 + sum(peak * generate_spots(rng, 128, 15, sigma) for peak in (20, 200, 5000))
    frames = rng.poisson(scene, (frame_count, *SHAPE))
    np.testing.assert_allclose(
        build_test_tile(frames, PHOTON_NOISE).image[0], frames.mean(0), rtol=1e-5, atol=1e-4
    )


def test_moving_object_raises_the_disagreement_and_is_reported():
    frames, _ = generate_frames(7, 4)
    frames += 8 * np.stack([generate_disc(SHAPE, (60, 40 + 25 * (k > 1)), 7) for k in range(4)])
    tile = build_test_tile(frames)
    ratio = compute_disagreement(tile)[0]
    assert ratio[60, [40, 65]].min() > 10
    assert ratio[:30].mean() == pytest.approx(1, abs=0.06)
    assert "double image" in describe_defects(DefectSummary.from_tile(tile))[-1]


def test_faint_change_is_reported_but_correlated_noise_is_not():
    frames, scene = generate_frames(9, 4)
    frames[2:] += 1.3 * generate_disc(SHAPE, (60, 60), 10)
    assert "double image" in describe_defects(DefectSummary.from_tile(build_test_tile(frames)))[-1]
    lags = np.arange(-5, 6)
    correlation = np.exp(-np.add.outer(lags**2, lags**2) / 4, dtype=np.float32)[None]
    noise = replace(ChannelNoise.from_sigma(1.0), correlation=correlation)
    frames = scene + generate_texture(np.random.default_rng(9), (2, *SHAPE), (0, 1, 1))
    assert describe_defects(DefectSummary.from_tile(build_test_tile(frames, noise))) == []


def test_tile_interior_is_independent_of_the_region():
    rng = np.random.default_rng(8)
    shifts = [(0, 0, 0), (0.4, 2.5, -1.3), (1, -4, 3), (0, 0.3, 0)]
    frames = (
        50
        + 4 * shift_scene(generate_texture(rng, (12, 96, 96), 2), shifts)
        + rng.normal(size=(4, 12, 96, 96))
    )
    frames[rng.random(frames.shape) < 0.002] += 300
    frames[..., 30:50, 44:58], frames[..., 60:80, 20:45], frames[..., 40, 30] = np.nan, 0, 900
    transforms = tuple(Translation(frames.shape[1:], shift) for shift in shifts)
    survey = replace(survey_test_frames(frames), transforms=transforms)
    full_tile = build_test_tile(frames, PHOTON_NOISE, survey=survey)
    core = Region((5, 37, 25), (7, 70, 52))
    padded = core.expand_by((4, TILE_HALO, TILE_HALO), (12, 96, 96))
    partial_tile = build_test_tile(frames, PHOTON_NOISE, padded, survey)

    def get_arrays(tile):
        return (
            tile.image,
            tile.original,
            tile.sigma,
            tile.defect_mask,
            tile.frames.variance_of_mean,
            tile.frames.probe,
        )

    for expected, actual in zip(get_arrays(full_tile), get_arrays(partial_tile), strict=True):
        np.testing.assert_allclose(
            actual[core.make_relative_to(padded).slices], expected[core.slices], rtol=1e-4, atol=1e-4
        )


@pytest.mark.parametrize("seed", range(40))
def test_degenerate_frames_give_a_finite_tile(seed):
    rng = np.random.default_rng(seed)
    shape = (rng.integers(1, 5), *rng.choice([1, 1, 2, 5, 9], 1), *rng.choice([1, 2, 3, 7, 33, 70], 2))
    frames = rng.poisson(rng.choice([0.01, 1, 100]), shape).astype(np.float32)
    frames[rng.random(shape) < rng.choice([0, 0.01])] = 1e6
    frames[rng.random(shape) < rng.choice([0, 0.02, 0.9])] = np.nan
    input_copy = frames.copy()
    tile = build_test_tile(frames, ChannelNoise.from_sigma(rng.choice([0, 1])))
    np.testing.assert_array_equal(frames, input_copy)
    assert np.isfinite(tile.image).all()
    assert (tile.sigma > 0).all()
    assert np.isfinite(compute_disagreement(tile)).all()
    assert tile.frames is None or np.isfinite(tile.frames.probe).all()
    np.testing.assert_array_equal(
        np.isnan(tile.original), np.isnan(frames[survey_test_frames(frames).used_indices]).all(0)
    )
