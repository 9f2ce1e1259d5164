"""Outlier rejection keeps photons and blinking spots, and removes dense defects."""

import numpy as np
import pytest
from simulated_repeats import (
    PHOTON_NOISE,
    build_test_tile,
    generate_cells,
    shift_scene,
    survey_test_frames,
)

from napari_restore import restore_repeats
from napari_restore.core.execution import ExecutionContext
from napari_restore.core.geometry import Region
from napari_restore.frames.fusion import TILE_HALO
from napari_restore.frames.outliers import fill_impulses
from napari_restore.noise.blocks import SampleRegion
from napari_restore.noise.estimation import estimate_channel_noise
from napari_restore.noise.model import ChannelNoise

SHAPE = (240, 208)
READ_NOISE = ChannelNoise.from_sigma(2.0)
DETECTORS = {
    "emccd": lambda rng, counts: rng.gamma(counts, 25) + rng.normal(0, 2, counts.shape),
    "high gain": lambda rng, counts: rng.gamma(counts, 400) + rng.normal(0, 2, counts.shape),
    "inverted pmt": lambda rng, counts: rng.normal(0, 2, counts.shape) - rng.gamma(4 * counts, 15),
    "counter": lambda rng, counts: 30 * counts,
}


def generate_photon_frames(detector, rate, frame_count):
    rng = np.random.default_rng([frame_count, int(1e4 * rate)])
    scene = 0.1 + generate_cells(rng, SHAPE)
    return DETECTORS[detector](rng, rng.poisson(rate * scene / scene.mean(), (frame_count, *SHAPE)))


@pytest.mark.parametrize("frame_count", [1, 2, 9])
@pytest.mark.parametrize("rate", [0.0007, 0.01, 0.2, 5])
@pytest.mark.parametrize("detector", DETECTORS)
def test_single_photons_are_kept(detector, rate, frame_count):
    frames = generate_photon_frames(detector, rate, frame_count)
    survey = survey_test_frames(frames)
    assert not survey.shifts.any()
    np.testing.assert_allclose(survey.weights, 1 / frame_count)
    tile = build_test_tile(frames, READ_NOISE, survey=survey)
    assert tile.image.mean() == pytest.approx(frames.mean(), rel=0.005)


def test_single_photons_are_kept_in_a_volume():
    frames = generate_photon_frames("emccd", 0.003, 12).reshape(2, 6, *SHAPE)
    np.testing.assert_allclose(build_test_tile(frames, READ_NOISE).image, frames.mean(0), atol=1e-3)


def test_hot_pixels_and_cosmic_rays_are_found_among_photons():
    frames = generate_photon_frames("emccd", 0.01, 4)
    expected = frames.mean(0)
    frames[:, 10::20, 10::20] += 400
    frames[1, 15::60, 15::60] += 1500
    tile = build_test_tile(frames, READ_NOISE)
    assert (tile.defect_counts.hot, tile.defect_counts.spikes) == (12 * 10, 4 * 4)
    assert tile.image.mean() == pytest.approx(expected.mean(), rel=0.02)


def test_cosmic_rays_are_rejected_over_a_scene_fainter_than_the_noise():
    rng = np.random.default_rng(0)
    frames = 2 * generate_cells(rng, SHAPE) + rng.normal(0, 2, (3, *SHAPE))
    spike_mask = rng.random(frames.shape) < 1e-3
    tile = build_test_tile(frames + spike_mask * rng.uniform(50, 200, frames.shape), READ_NOISE)
    assert tile.defect_counts.spikes == spike_mask.sum()


def generate_blinks(rng, shape, sigma):
    """Return (M, [Z,] Y, X) frames with 24 spots of peak 1, each in one frame."""
    blinks, coordinates = np.zeros(shape), np.indices(shape[1:]).T
    for index in range(24):
        center = rng.uniform(0.2, 0.8, len(shape) - 1) * shape[1:]
        blinks[index % len(blinks)] += np.exp(-((coordinates - center) ** 2).sum(-1).T / (2 * sigma**2))
    return blinks


@pytest.mark.parametrize("shape", [(2, *SHAPE), (5, *SHAPE), (20, 128, 128), (3, 8, 96, 96)])
@pytest.mark.parametrize("peak", [15, 300])
@pytest.mark.parametrize("sigma", [0.7, 1.0, 2.0])
def test_blinking_spots_keep_their_flux(sigma, peak, shape):
    rng = np.random.default_rng([peak, *shape])
    blinks = peak * generate_blinks(rng, shape, sigma)
    frames = rng.poisson(4 + 15 * generate_cells(rng, shape[-2:]) + blinks)
    loss = (frames.mean(0) - build_test_tile(frames, PHOTON_NOISE).image).sum()
    assert abs(loss) < 0.03 * blinks.mean(0).sum()


def test_restored_blinking_spots_keep_their_flux_in_drifting_frames():
    rng = np.random.default_rng(1)
    scenes = shift_scene(10 + 40 * generate_cells(rng, SHAPE), np.outer(range(4), (0.6, -0.45)))
    blinks = 250 * generate_blinks(rng, scenes.shape, 0.8)
    result = restore_repeats(rng.poisson(scenes + blinks))
    assert result.surveys[()].shifts[3, 1] == pytest.approx(1.8, abs=0.2)
    flux = (result.image - scenes[0])[20:-20, 20:-20].sum()
    assert flux == pytest.approx(blinks.mean(0).sum(), rel=0.15)


DEFECT_GENERATORS = {
    "stuck": lambda rng, frames: 4095,
    "salt and pepper": lambda rng, frames: rng.choice([-100, 4095], SHAPE),
    "warm": lambda rng, frames: frames + np.exp(rng.uniform(np.log(80), np.log(2000), SHAPE)),
}


def generate_defective_frames(kind, fraction, frame_count, drift=0.0):
    """Return the frames with and without defects, and the mask of the defects."""
    rng = np.random.default_rng([frame_count, int(1000 * fraction)])
    scenes = shift_scene(8 + 25 * generate_cells(rng, SHAPE), np.outer(range(frame_count), (drift, -drift)))
    frames, defect_mask = 1.0 * rng.poisson(scenes), rng.random(SHAPE) < fraction
    return np.where(defect_mask, DEFECT_GENERATORS[kind](rng, frames), frames), frames, defect_mask


@pytest.mark.parametrize("frame_count", [1, 3])
@pytest.mark.parametrize("fraction", [0.001, 0.02, 0.05])
@pytest.mark.parametrize("kind", DEFECT_GENERATORS)
def test_dense_defects_are_masked_and_keep_their_values(kind, fraction, frame_count):
    frames, _, defect_mask = generate_defective_frames(kind, fraction, frame_count)
    tile = build_test_tile(frames, PHOTON_NOISE)
    assert tile.defect_mask[0, defect_mask].mean() > 0.97
    assert tile.defect_mask[0, ~defect_mask].mean() < 0.02 * fraction
    np.testing.assert_allclose(tile.original[0], frames.mean(0), rtol=1e-5)


@pytest.mark.parametrize("kind", DEFECT_GENERATORS)
def test_noise_estimate_ignores_dense_defects(kind):
    frames, clean_frames, _ = generate_defective_frames(kind, 0.03, 1)
    region, sigmas = Region.from_shape((1, *SHAPE)), []
    for data in (frames, clean_frames):
        sample = fill_impulses(
            survey_test_frames(data), SampleRegion(region, np.float32(data[None]), np.ones(1))
        )
        sigmas.append(estimate_channel_noise([sample], region.shape, ExecutionContext()).sigma)
    assert sigmas[0] == pytest.approx(sigmas[1], rel=0.05)


@pytest.mark.parametrize(("frame_count", "drift"), [(2, 2.4), (4, 0.7)])
@pytest.mark.parametrize("kind", DEFECT_GENERATORS)
def test_scene_is_recovered_at_dense_defects_of_drifting_frames(kind, frame_count, drift):
    frames, clean_frames, _ = generate_defective_frames(kind, 0.03, frame_count, drift)
    survey = survey_test_frames(frames)
    assert survey.shifts[-1, 1] == pytest.approx((frame_count - 1) * drift, abs=0.2)
    tile, clean_tile = (build_test_tile(data, PHOTON_NOISE, survey=survey) for data in (frames, clean_frames))
    assert np.mean(((tile.original - clean_tile.image) / clean_tile.sigma) ** 2) < 0.15

    core = Region((0, 70, 90), (1, 130, 140))
    padded = core.expand_by((0, TILE_HALO, TILE_HALO), (1, *SHAPE))
    partial_image = build_test_tile(frames, PHOTON_NOISE, padded, survey).image
    np.testing.assert_allclose(
        partial_image[core.make_relative_to(padded).slices], tile.image[core.slices], atol=1e-3
    )


def test_sharp_object_that_drifts_with_the_scene_is_no_sensor_defect():
    frames, _, _ = generate_defective_frames("stuck", 0.002, 3, drift=2.0)
    frames[[0, 1, 2], [100, 102, 104], [100, 98, 96]] = 900
    assert build_test_tile(frames, PHOTON_NOISE).original[0, 100, 100] == pytest.approx(900, rel=0.02)


@pytest.mark.parametrize("transform", [np.negative, np.flip, lambda array: array.swapaxes(-1, -2)])
def test_defect_mask_is_equivariant(transform):
    frames, _, _ = generate_defective_frames("warm", 0.02, 1)
    noise = ChannelNoise.from_sigma(3.0)
    expected = transform(1 * build_test_tile(frames, noise).defect_mask) != 0
    np.testing.assert_array_equal(build_test_tile(transform(frames), noise).defect_mask, expected)
