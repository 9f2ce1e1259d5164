"""Planes along an unlabeled or a time axis whose noise differs."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scenes import compute_rms, generate_scene

from napari_restore import NoiseModel, estimate_noise, restore_image, restore_repeats


def generate_planes(plane_count, shape=(64, 64), frame_count=1):
    """Return the truth and (M, N, Y, X) frames whose gain runs from 1 to 100 in a random order."""
    rng = np.random.default_rng(plane_count)
    gains = rng.permutation(np.geomspace(1, 100, plane_count))[:, None, None]
    photons = np.array([generate_scene(shape, seed) / 4 for seed in range(plane_count)])
    offsets = rng.uniform(0, 1000, gains.shape)
    return offsets + gains * photons, offsets + gains * rng.poisson(photons, (frame_count, *photons.shape))


def compute_losses_db(actual, expected, truth):
    return 20 * np.log10(
        [compute_rms(a - t) / compute_rms(e - t) for a, e, t in zip(actual, expected, truth, strict=True)]
    )


def test_unlabeled_planes_that_differ_are_restored_as_alone():
    _, (planes,) = generate_planes(12)
    result = restore_image(planes)
    assert len(result.noise.channels) == 12
    assert estimate_noise(planes) == result.noise
    for index in (0, 7):
        assert_array_equal(result.image[index], restore_image(planes[index]).image)


@pytest.mark.parametrize(("axes", "plane_count"), [("TYX", 12), ("_YX", 70)])
def test_planes_that_share_a_prior_gain_what_they_gain_alone(axes, plane_count):
    truth, (planes,) = generate_planes(plane_count)
    result = restore_image(planes, axes=axes)
    assert len(result.noise.channels) == 1
    expected = [restore_image(plane).image for plane in planes[:12]]
    assert compute_losses_db(result.image[:12], expected, truth[:12]).max() < 0.5


def test_repeats_of_a_series_gain_what_they_gain_alone():
    truth, frames = generate_planes(6, frame_count=2)
    expected = [restore_repeats(frames[:, index]).image for index in range(6)]
    assert compute_losses_db(restore_repeats(frames, axes="RTYX").image, expected, truth).max() < 0.5


@pytest.mark.parametrize("axes", ["_YX", "TYX"])
def test_stored_model_and_lazy_input_reproduce_the_run(axes):
    _, (planes,) = generate_planes(9)
    result = restore_image(planes, axes=axes)
    stored = NoiseModel.from_dict(result.noise.to_dict())
    assert_array_equal(restore_image(planes, axes=axes, noise=stored, threads=1).image, result.image)
    assert_array_equal(
        restore_image(da.from_array(planes, chunks=(2, 40, 50)), axes=axes).image, result.image
    )


def test_crop_of_a_plane_uses_the_model_of_the_whole_plane():
    truth, (planes,) = generate_planes(3, (200, 200))
    result, key = restore_image(planes, axes="TYX", lazy=True), np.s_[1:2, 10:40, 20:50]
    assert_allclose(result.crop(key), result.image[key], atol=0.05 * np.std(planes[key] - truth[key]))


def test_model_with_one_channel_applies_to_all_unlabeled_planes():
    _, (planes,) = generate_planes(9)
    model = estimate_noise(planes[0])
    result = restore_image(planes, noise=model)
    assert result.noise == model
    assert_array_equal(result.image, restore_image(planes, axes="TYX", noise=model).image)


def test_bleaching_planes_share_one_model():
    photons = generate_scene((64, 64)) * np.geomspace(1, 0.05, 30)[:, None, None]
    assert len(estimate_noise(np.random.default_rng(0).poisson(photons)).channels) == 1
