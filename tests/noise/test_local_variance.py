"""Noise that changes by region."""

import io

import numpy as np
import PIL.Image
import pytest
from noise.clean_images import CLEAN_IMAGES
from noise.simulated import generate_cells, generate_correlated_noise, generate_speckle
from numpy.testing import assert_allclose, assert_array_equal
from scenes import compute_rms, generate_scene

from napari_restore import restore_image, restore_repeats
from napari_restore.core.geometry import Region
from napari_restore.noise.blocks import SampleRegion
from napari_restore.noise.local_variance import PLANE_HALO, VOLUME_HALO, estimate_local_factors
from napari_restore.noise.model import ChannelNoise
from napari_restore.pipeline import tiling

SHAPE = (224, 224)
Y, X = np.indices(SHAPE)
SCENE = 100 + 50 * generate_cells(224, seed=3)


def create_mosaic(side, low, high, shape=SHAPE):
    """Return the sigma of a checkerboard that is not aligned with the cells."""
    y, x = np.indices(shape)[-2:] + 3
    return np.where((y // side + x // side) % 2, high, float(low))


def simulate_frames(truth, sigma, frame_count=1, seed=5):
    return truth + sigma * np.random.default_rng(seed).normal(size=(frame_count, *truth.shape))


def estimate_factors(frames, noise):
    """Return the (Y, X) factors of (M, Y, X) frames."""
    shape = (1, *frames.shape[1:])
    sample = SampleRegion(Region.from_shape(shape), np.float32(frames[:, None]), np.ones(len(frames)))
    factors = estimate_local_factors(sample, noise, shape)
    return np.ones(shape[1:]) if factors is None else factors.variance[0]


def compute_gain_db(before, after, truth, mask=...):
    return 20 * np.log10(compute_rms((before - truth)[mask]) / compute_rms((after - truth)[mask]))


@pytest.mark.parametrize("frame_count", [1, 2, 5])
@pytest.mark.parametrize("model_sigma", [3, 6, 12])
def test_factors_recover_the_sigma_of_a_mosaic(model_sigma, frame_count):
    sigma = create_mosaic(57, 3, 12)
    factors = estimate_factors(
        simulate_frames(SCENE, sigma, frame_count), ChannelNoise.from_sigma(model_sigma)
    )
    errors = np.abs(np.log(model_sigma * np.sqrt(factors) / sigma))
    assert np.median(errors) < 0.04
    assert np.mean(errors > 0.3) < 0.1  # the pixels next to a seam


@pytest.mark.parametrize("shape", [(150, 163), (137, 144)])
def test_factors_are_symmetric(shape):
    frames = simulate_frames(SCENE[: shape[0], : shape[1]], create_mosaic(57, 3, 12, shape))
    expected = estimate_factors(frames, noise := ChannelNoise.from_sigma(5))
    assert_allclose(estimate_factors(frames[:, ::-1, ::-1], noise)[::-1, ::-1], expected, rtol=1e-3)
    assert_allclose(estimate_factors(frames.swapaxes(1, 2), noise).T, expected, rtol=1e-3)


def test_missing_pixels_do_not_bias_the_factors():
    frames = simulate_frames(SCENE, 8)
    frames[0, np.random.default_rng(0).random(SHAPE) < 0.05] = frames[0, :, :37] = np.nan
    assert np.median(estimate_factors(frames, ChannelNoise.from_sigma(4))[:, 40:]) == pytest.approx(
        4, rel=0.1
    )


@pytest.mark.parametrize("frame_count", [1, 2])
@pytest.mark.parametrize("kind", ["gaussian", "photons", "speckle"])
def test_correct_model_is_kept(kind, frame_count):
    rng, shape = np.random.default_rng(7), (frame_count, 1024, 1024)
    frames = {
        "gaussian": lambda: rng.normal(size=shape),
        "photons": lambda: rng.poisson(0.2, shape) / np.sqrt(0.2),
        "speckle": lambda: generate_speckle(rng, shape, 0),
    }[kind]()
    assert np.mean(np.abs(np.log(estimate_factors(frames, ChannelNoise.from_sigma(1)))) > 0.1) < 0.002


@pytest.mark.parametrize(
    ("shape", "core", "halo"),
    [
        ((1, 300, 300), Region((0, 111, 119), (1, 169, 185)), PLANE_HALO),
        ((20, 128, 128), Region((7, 47, 55), (12, 73, 81)), VOLUME_HALO),
    ],
)
def test_factors_depend_only_on_the_halo(shape, core, halo):
    rng, noise = np.random.default_rng(3), ChannelNoise(np.array([0, 200.0]), np.array([5, 15.0]))
    texture = generate_correlated_noise(rng, shape, 0.36)  # so close to white that the confidence varies
    image = np.float32(generate_scene(shape) + create_mosaic(45, 3, 12, shape) * texture)
    actual, expected = (
        estimate_local_factors(
            SampleRegion(region, image[region.slices][None], np.ones(1)), noise, shape
        ).variance[core.make_relative_to(region).slices]
        for region in (core.expand_by(halo, shape), Region.from_shape(shape))
    )
    assert expected.max() > 2
    assert_allclose(actual, expected, rtol=1e-4)


TEXTURES = {
    **{name: CLEAN_IMAGES[name] for name in ("grass", "lawn", "small text", "random lines", "zone plate")},
    "grain of 0.5 px": lambda rng: 30 * generate_correlated_noise(rng, SHAPE, 0.5),
    "grain of 1 px": lambda rng: 300 * generate_correlated_noise(rng, SHAPE, 1),
    "puncta": lambda rng: 80 * (rng.random(SHAPE) < 0.04),
}


@pytest.mark.parametrize("name", TEXTURES)
def test_patch_of_texture_is_not_noise(name):
    truth, patch = SCENE.copy(), np.s_[61:161, 66:166]
    truth[patch] = TEXTURES[name](np.random.default_rng(2))[-140:-40, -150:-50]
    assert estimate_factors(simulate_frames(truth, 2), ChannelNoise.from_sigma(2))[patch].mean() < 1.2


@pytest.mark.parametrize(("side", "low", "high"), [(38, 3, 12), (57, 4, 7), (76, 2, 16)])
def test_both_kinds_of_mosaic_tile_gain(side, low, high):
    sigma = create_mosaic(side, low, high)
    (noisy,) = simulate_frames(SCENE, sigma)
    restored = restore_image(noisy).image
    assert compute_gain_db(noisy, restored, SCENE, sigma == high) > 10
    assert compute_gain_db(noisy, restored, SCENE, sigma == low) > 8


def test_mosaic_volume_gains():
    truth = np.broadcast_to(SCENE[:96, :96], (12, 96, 96))
    sigma = create_mosaic(50, 3, 12, truth.shape)
    (noisy,) = simulate_frames(truth, sigma)
    assert compute_gain_db(noisy, restore_image(noisy, axes="ZYX").image, truth, sigma == 12) > 15


def test_noisy_tile_outside_the_sample_gains():
    noisy, key = simulate_frames(np.full((3072, 3072), 100.0), 3)[0], np.s_[30:130, 2900:3000]
    noisy[key] = 100 + 4 * (noisy[key] - 100)
    result = restore_image(noisy, lazy=True)
    assert result.noise.channels[0].sigma == pytest.approx(3, rel=0.03)
    assert compute_gain_db(noisy[key], result.crop(key), 100) > 15


@pytest.mark.parametrize("low", [1, 3])
def test_disagreement_shows_change_but_not_a_mosaic(low):
    frames, is_changed = simulate_frames(SCENE, create_mosaic(57, low, 12), 4), np.hypot(Y - 80, X - 25) < 14
    frames[1, is_changed] += 60
    disagreement = restore_repeats(frames).disagreement
    assert disagreement[is_changed].min() > 3
    assert np.mean(disagreement[np.hypot(Y - 80, X - 25) > 25] > 3) < 0.005


def test_disagreement_shows_moving_texture():
    frames, patch = simulate_frames(SCENE, 3, 2), np.s_[60:140, 70:150]
    texture = 15 * generate_correlated_noise(np.random.default_rng(1), (80, 80), 0.8)
    frames[0][patch] += texture
    frames[1][patch] += np.roll(texture, 1, axis=1)
    assert np.median(restore_repeats(frames, align=False).disagreement[patch]) > 3


def test_model_from_repeats_follows_a_coil_profile():
    sigma = 3 + 7 * np.exp(-((Y - 100) ** 2 + (X - 120) ** 2) / (2 * 25**2))
    result = restore_repeats(simulate_frames(SCENE, sigma, 2))
    shape = (1, *SHAPE)
    modeled = np.sqrt(
        result.noise.channels[0].variance(np.float32(SCENE[None]), Region.from_shape(shape), shape)
    )
    assert modeled[0, 100, 120] == pytest.approx(10, rel=0.12)
    assert np.quantile(np.abs(modeled / sigma - 1), 0.95) < 0.15
    assert result.disagreement[85:115, 105:135].mean() == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("kind", ["mp2rage", "phase", "fret"])
def test_tissue_of_a_ratio_image_gains(kind):
    rng, radius = np.random.default_rng(4), np.hypot(Y - 112, X - 108)
    contrast = 0.55 * np.tanh(2 * generate_correlated_noise(rng, SHAPE, 2.5))
    compute_ratio = {
        "mp2rage": lambda a, b: (a.conj() * b).real / (abs(a) ** 2 + abs(b) ** 2 + 1e-30),
        "phase": lambda a, b: np.angle(b + 1j * a),
        "fret": lambda a, b: np.clip((a + b).real / (b.real + 1e-30), 0, 3),
    }[kind]
    clean = np.stack([0.15 + contrast, np.ones(SHAPE)]) * (radius < 80)
    noisy = compute_ratio(
        *(clean + 0.05 * (rng.normal(size=clean.shape) + 1j * rng.normal(size=clean.shape)))
    )
    restored, truth = restore_image(noisy).image, compute_ratio(*clean)
    assert compute_gain_db(noisy, restored, truth, radius < 75) > 1.5
    assert compute_gain_db(noisy, restored, truth, radius < 80) > 0


def test_only_the_model_of_the_data_itself_is_adapted():
    sigma = create_mosaic(57, 3, 12)
    (noisy,) = simulate_frames(SCENE, sigma)
    result = restore_image(noisy)
    assert_array_equal(restore_image(noisy, noise=result.noise, **result.settings).image, result.image)
    for noise in (1.0, result.noise.scaled(0.1)):
        assert compute_gain_db(noisy, restore_image(noisy, noise=noise).image, SCENE, sigma == 12) < 2


def test_result_is_equivariant():
    sigma = create_mosaic(57, 3, 12)
    (noisy,) = simulate_frames(SCENE, sigma)
    expected = restore_image(noisy).image
    assert compute_rms((restore_image(7 - 1e3 * noisy).image - 7) / -1e3 - expected) < 0.1
    gain_db = compute_gain_db(noisy, expected, SCENE)
    for transform in (np.transpose, np.flipud):
        actual = transform(restore_image(transform(noisy)).image)
        assert compute_gain_db(noisy, actual, SCENE) == pytest.approx(gain_db, abs=0.1)


@pytest.mark.parametrize(("shape", "axes"), [((330, 420), "YX"), ((70, 64, 150), "ZYX")])
def test_tiled_mosaic_matches_untiled_mosaic(shape, axes, monkeypatch):
    sigma = create_mosaic(45, 4, 12, shape)
    (noisy,) = simulate_frames(generate_scene(shape), sigma)
    untiled = restore_image(noisy, axes=axes).image
    monkeypatch.setattr(tiling, "_MAX_PLANE_TILE_VOXELS", 260**2)
    monkeypatch.setattr(tiling, "_MAX_VOLUME_TILE_VOXELS", 1)
    tiled = restore_image(noisy, axes=axes, lazy=True).image
    assert tiled.npartitions > 1
    assert_allclose((tiled - untiled) / sigma, 0, atol=0.05)


@pytest.mark.parametrize(("quality", "sigma"), [(50, 10), (75, 5)])
def test_jpeg_cells_without_high_frequencies_are_still_restored(quality, sigma):
    truth, buffer = 60 + 100 * generate_cells(), io.BytesIO()
    PIL.Image.fromarray(np.uint8(np.random.default_rng(0).normal(truth, sigma))).save(
        buffer, "JPEG", quality=quality
    )
    image = np.array(PIL.Image.open(buffer)) + 0.5  # the conversion to uint8 truncated
    assert compute_gain_db(image, restore_image(image).image, truth) > 6


@pytest.mark.parametrize("factor", [3, 4])
def test_replicated_pixels_are_not_blank_but_padding_is(factor):
    truth = 5 + 15 * generate_cells(96)
    counts = np.random.default_rng(0).poisson(truth)
    counts[:, :12] = 40
    image, truth = (np.kron(array, np.ones((factor, factor))) for array in (counts, truth))
    restored, start = restore_image(image).image, 12 * factor
    assert (restored[:, :start] == 40).all()
    assert compute_gain_db(image[:, start:], restored[:, start:], truth[:, start:]) > 6
