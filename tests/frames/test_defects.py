import numpy as np
import pytest
from scipy import ndimage
from simulated_repeats import PHOTON_NOISE, build_test_tile, generate_disc, generate_texture

from napari_restore import estimate_noise
from napari_restore.noise.model import ChannelNoise
from napari_restore.numerics import defects
from napari_restore.pipeline.defect_summary import DefectSummary
from napari_restore.pipeline.report import describe_defects

SHAPE = (96, 96)


def generate_frames(seed, frame_count):
    rng = np.random.default_rng(seed)
    scene = 100 + 3 * generate_texture(rng, SHAPE)
    return scene + rng.normal(size=(frame_count, *SHAPE)), scene


@pytest.mark.parametrize("frame_count", [1, 3])
def test_hot_dead_and_missing_pixels_are_masked_and_filled(frame_count):
    frames, scene = generate_frames(0, frame_count)
    defect_values = {
        (0, 5): 900,
        (20, 20): 120,
        (40, 40): 4000,
        (40, 41): 4000,
        (60, 60): 0,
        (95, 95): np.nan,
    }
    for (y, x), value in defect_values.items():
        frames[:, y, x] = value
    tile = build_test_tile(frames)
    assert list(map(tuple, np.argwhere(tile.defect_mask[0]))) == list(defect_values)
    np.testing.assert_allclose(tile.original[tile.defect_mask], list(defect_values.values()), atol=1e-3)
    assert np.abs(tile.image - scene).max() < 4.5
    assert describe_defects(DefectSummary.from_tile(tile))[0].startswith("Hot pixels: 4, and dead pixels: 1,")


def test_fine_texture_in_a_clean_image_is_not_hot():
    image = 100 * np.random.default_rng(1).normal(size=SHAPE) * generate_disc(SHAPE, (48, 48), 12)
    assert build_test_tile([image + np.random.default_rng(2).normal(size=SHAPE)]).defect_mask.sum() == 0


@pytest.mark.parametrize("frame_count", [1, 3])
def test_padding_and_saturation_are_masked(frame_count):
    frames, _ = generate_frames(3, frame_count)
    padding, plateau = generate_disc(SHAPE, (48, 48), 40) < 0.5, np.zeros(SHAPE, bool)
    plateau[30:34, 30:33] = plateau[50:62, 50:62] = True
    frames[:, padding], frames[:, plateau] = 0, 255
    tile = build_test_tile(frames)
    np.testing.assert_array_equal(tile.defect_mask[0], padding | plateau)
    assert (tile.defect_counts.blank, tile.defect_counts.saturated) == (padding.sum(), plateau.sum())
    assert "1.7% of the pixels are saturated" in describe_defects(DefectSummary.from_tile(tile))[0]


def test_saturation_is_masked_at_low_counts_but_zeros_are_not():
    image = np.random.default_rng(4).poisson(0.02, SHAPE)
    image[40:50, 40:50] = 255
    np.testing.assert_array_equal(build_test_tile([image], PHOTON_NOISE).defect_mask[0], image == 255)


def test_coarsely_quantized_noise_is_not_masked():
    image = np.rint(50 + np.random.default_rng(5).normal(0, 0.3, SHAPE))
    assert not build_test_tile([image], ChannelNoise.from_sigma(0.3)).defect_mask.any()


@pytest.mark.parametrize("shape", [(5, 7), (1, 9), (1, 1)])
def test_constant_image_is_fully_masked(shape):
    assert build_test_tile([np.full(shape, 3.0)]).defect_mask.all()


def test_fill_missing_averages_valid_neighbors_layer_by_layer():
    volume = np.random.default_rng(6).standard_normal((4, 12, 12), np.float32)
    volume[:, 2:9, 3:10] = volume[1, 0, 0] = np.nan
    expected = volume.copy()
    for _ in range(2):
        total, valid_count = (
            ndimage.correlate(a, np.ones((3, 3, 3)), mode="constant")
            for a in (np.nan_to_num(expected), 1.0 * ~np.isnan(expected))
        )
        expected = np.where(np.isnan(expected) & (valid_count > 0), total / valid_count.clip(1), expected)
    defects.fill_missing(volume, 2, across_planes=True)
    np.testing.assert_allclose(volume, expected, atol=1e-6)
    assert np.isnan(volume).sum() == 4 * 3 * 3


def test_zeros_of_inverted_photon_counts_are_not_masked():
    image = -np.random.default_rng(4).poisson(0.02, SHAPE)
    image[40:50, 40:50] = -255
    tile = build_test_tile([image], PHOTON_NOISE.rescale(-1, 0))
    np.testing.assert_array_equal(tile.defect_mask[0], image == -255)


@pytest.mark.parametrize("factor", [2, 3])
def test_replicated_noise_samples_are_not_removed_as_defects(factor):
    image = np.kron(np.random.default_rng(0).poisson(9, (128, 128)), np.ones((factor, factor)))
    assert estimate_noise(image).channels[0].sigma == pytest.approx(3, rel=0.1)
