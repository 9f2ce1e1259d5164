"""Guarantees of both public restoration functions, for in-memory arrays and default settings."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import dask.array
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scenes import SIGMA, add_noise, compute_rms, generate_scene

from napari_restore import Cancelled, estimate_noise, restore_image, restore_repeats, samples

TRUTH = generate_scene()
FRAMES = add_noise(TRUTH, 3)


@pytest.fixture(params=["image", "repeats"])
def restore(request):
    """Return a function of frames and `axes` without R. In image mode it restores the first frame."""

    def restore_frames(frames, axes=None, **options):
        if request.param == "image":
            return restore_image(frames[0], axes=axes, **options)
        return restore_repeats(frames, axes=axes and "R" + axes, **options)

    return restore_frames


def test_result_is_float32_and_reduces_the_error(restore):
    result = restore(FRAMES)
    assert type(result.image) is np.ndarray
    assert result.image.dtype == np.float32
    assert compute_rms(result.image - TRUTH) < 0.7 * compute_rms(result.average - TRUTH)
    assert result.image.mean() == pytest.approx(result.average.mean(), abs=0.02 * SIGMA)


@pytest.mark.parametrize("dtype", ["u1", "i2", ">u2", "<u4", ">i4", "i8", "u8", "f2", ">f4", "f8", "g"])
def test_result_is_independent_of_dtype(restore, dtype):
    assert_array_equal(restore(FRAMES.astype(dtype)).image, restore(FRAMES).image)


@pytest.mark.parametrize(
    ("gain", "offset", "dtype"),
    [
        (1, -128, "i1"),
        (3, -1024, ">i2"),
        (1, 65535 - 255, "u2"),
        (1e-8, 0, "f4"),
        (1e20, 0, "f8"),
        (-1, 0, "f4"),
    ],
)
def test_result_is_equivariant_to_affine_unit_changes(restore, gain, offset, dtype):
    restored = restore((gain * FRAMES.astype(float) + offset).astype(dtype)).image
    assert_allclose((restored.astype(float) - offset) / gain, restore(FRAMES).image, atol=0.05 * SIGMA)


@pytest.mark.parametrize("missing", [np.nan, np.inf, -np.inf, np.finfo(np.float32).min])
def test_missing_pixels_are_preserved_and_do_not_spread(restore, missing):
    missing_mask = np.zeros(TRUTH.shape, bool)
    missing_mask[0, 0] = missing_mask[20:32, 30:45] = missing_mask[50] = True
    restored = restore(np.where(missing_mask, np.float32(missing), FRAMES)).image
    assert_array_equal(restored[missing_mask], missing)
    assert compute_rms((restored - TRUTH)[~missing_mask]) < 1.15 * compute_rms(restore(FRAMES).image - TRUTH)


def test_pixel_missing_in_one_frame_is_filled_from_the_others():
    frames = FRAMES.copy()
    frames[1, 10:20, 10:20] = np.nan
    assert compute_rms((restore_repeats(frames).image - TRUTH)[10:20, 10:20]) < SIGMA / 2


def test_masked_pixels_of_a_dask_array_are_missing():
    data = dask.array.ma.masked_array(dask.array.from_array(FRAMES[0], 32), TRUTH > 160)
    assert_array_equal(np.isnan(restore_image(data, lazy=False).image), TRUTH > 160)


def test_masked_pixels_are_missing():
    assert_array_equal(np.isnan(restore_image(np.ma.masked_array(FRAMES[0], TRUTH > 160)).image), TRUTH > 160)


@pytest.mark.parametrize("value", [0, 0.1, -1024, 65535, np.nan, True])
def test_constant_input_is_unchanged(restore, value):
    result = restore(np.full((3, 40, 50), value))
    assert_array_equal(result.image, np.float32(value))
    assert "Restored" in str(result)


def test_blank_border_is_preserved_exactly(restore):
    frames = FRAMES.copy()
    frames[..., :20] = 0
    assert not restore(frames).image[:, :20].any()


@pytest.mark.parametrize("prior", ["patches", "lines", "smooth"])
@pytest.mark.parametrize(
    "shape",
    [(5, 7), (1, 1), (1, 60), (60, 1), (2, 2), (1, 20, 20), (2, 5, 7), (20, 1, 20), (30, 1, 1), (3, 2, 40)],
)
def test_tiny_images_and_singleton_axes_are_restored(restore, shape, prior):
    frames = add_noise(np.full(shape, 100.0), 3)
    result = restore(frames, "ZYX"[-len(shape) :], prior=prior, keep=["uncertainty", "penalty", "levels"])
    assert result.image.shape == shape
    assert compute_rms(result.image - 100) <= 1.05 * compute_rms(result.average - 100)
    assert np.isnan(result.uncertainty).all() if result.warnings else np.isfinite(result.uncertainty).all()
    assert "Restored" in str(result)


def test_singleton_axes_do_not_change_the_result(restore):
    restored = restore(FRAMES[:, None, None, :, None], "TZYCX").image
    assert_array_equal(restored, restore(FRAMES).image[None, None, :, None])


@pytest.mark.parametrize("axes", ["TYX", "CYX", "_YX"])
def test_spot_does_not_leak_into_adjacent_planes(restore, axes):
    truth = np.stack([TRUTH] * 10)
    truth[4, 30:34, 40:44] += 20 * SIGMA
    error = (restore(add_noise(truth, 3), axes).image - truth)[:, 30:34, 40:44].mean(axis=(1, 2))
    assert np.abs(error[[3, 5]]).max() < 0.7 * SIGMA


def test_cropped_plane_equals_plane_of_full_result(restore):
    frames = add_noise(np.stack([generate_scene(seed=seed) for seed in range(3)]), 3)
    result = restore(frames, "TYX", lazy=True)
    assert_array_equal(result.crop(np.s_[1:2, :, :]), restore(frames, "TYX").image[1:2])


@pytest.mark.parametrize("axes", ["CYX", None])
def test_channels_of_different_scale_are_restored_independently(restore, axes):
    bright = 100 * add_noise(generate_scene(seed=5), 3, seed=6)
    result = restore(np.stack([FRAMES, bright], axis=1), axes)
    assert_array_equal(result.image, [restore(FRAMES).image, restore(bright).image])
    assert [channel.sigma for channel in result.noise.channels] == pytest.approx(
        [SIGMA, 100 * SIGMA], rel=0.15
    )


def test_result_keeps_the_input_axis_order():
    frames = add_noise(np.stack([generate_scene((6, 24, 28), seed) for seed in range(2)]), 2)
    expected = restore_repeats(frames, axes="RCZYX", spacing=(2, 1, 1)).image
    result = restore_repeats(frames.transpose(4, 2, 0, 3, 1), axes="xzryc", spacing=(1, 2, 1))
    assert result.axes == "XZYC"
    assert_array_equal(result.image, expected.transpose(3, 1, 2, 0))


def test_volume_restoration_outperforms_planewise_restoration(restore):
    truth = generate_scene((16, 40, 40))
    frames = add_noise(truth, 2, sigma=3 * SIGMA)
    assert compute_rms(restore(frames, "ZYX").image - truth) < 0.9 * compute_rms(
        restore(frames, "TYX").image - truth
    )


def test_color_is_restored_and_alpha_is_unchanged(restore):
    color = add_noise(np.stack([generate_scene(seed=seed) for seed in range(3)], axis=-1), 3)
    alpha = np.broadcast_to(FRAMES[0, ..., None], (*FRAMES.shape, 1))
    restored = restore(np.concatenate([color, alpha], axis=-1), "YXC", alpha=True).image
    assert_array_equal(restored[..., :3], restore(color, "YXC").image)
    assert_array_equal(restored[..., 3], FRAMES[0])


@pytest.mark.parametrize("prior", ["patches", "lines", "smooth"])
def test_strength_0_returns_the_input_or_plain_average_exactly(prior):
    frames = FRAMES / np.float32(7) - 14
    assert_array_equal(restore_image(frames[0], prior=prior, strength=0).image, frames[0])
    result = restore_repeats(frames, prior=prior, strength=0)
    assert_array_equal(result.image, frames.mean(axis=0, dtype=float).astype(np.float32))
    assert not result.residual.any()


def test_residual_increases_with_strength(restore):
    removed = [
        compute_rms(restore(FRAMES, strength=strength).residual) for strength in (0.5, 0.99, 1, 1.01, 3)
    ]
    assert removed == sorted(removed)
    assert removed[3] < 1.03 * removed[1]


def test_result_is_independent_of_thread_count(restore):
    frames = add_noise(generate_scene((2, 260, 300)), 2)
    assert_array_equal(restore(frames, "CYX", threads=1).image, restore(frames, "CYX", threads=5).image)


def test_concurrent_runs_are_independent(restore):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(restore, [FRAMES, FRAMES])
    assert_array_equal(first.image, second.image)


def test_settings_and_noise_model_reproduce_a_run(tmp_path):
    first = restore_repeats(
        FRAMES, spacing=np.array([2, 1]), strength=np.float32(1.5), weights=np.arange(1, 4)
    )
    settings = json.loads(json.dumps(first.settings))
    assert_array_equal(restore_repeats(FRAMES, **settings).image, first.image)
    first.noise.save(tmp_path / "noise.json")
    assert_array_equal(restore_repeats(FRAMES, noise=tmp_path / "noise.json", **settings).image, first.image)


def test_estimate_noise_equals_the_result_noise_model():
    assert estimate_noise(list(FRAMES)) == estimate_noise(FRAMES, axes="RYX") == restore_repeats(FRAMES).noise
    assert estimate_noise(FRAMES[0]) == restore_image(FRAMES[0]).noise


def test_progress_increases_to_1(restore):
    fractions = []
    restore(FRAMES, progress=fractions.append, keep=["gain_db", "uncertainty"])
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1
    assert np.diff([0, *fractions]).max() < 0.5


@pytest.mark.parametrize("after", [0, 0.1, 0.5])
def test_cancel_event_raises_cancelled(restore, after):
    cancel = threading.Event()
    with pytest.raises(Cancelled):
        restore(FRAMES, cancel=cancel, progress=lambda fraction: fraction > after and cancel.set())


@pytest.mark.parametrize("seed", range(40))
def test_finite_input_gives_finite_result_and_is_not_modified(seed):
    rng = np.random.default_rng(seed)
    lengths = {"Y": rng.integers(1, 50), "X": rng.integers(1, 50), "Z": rng.integers(1, 10), "T": 2, "C": 2}
    axes = "".join(label for label in "TCZ" if rng.random() < 0.3) + "YX"
    truth = generate_scene([lengths[label] for label in axes], seed)
    count = rng.choice([1, 2, 5])
    frames = rng.poisson(truth * rng.choice([0.001, 0.02, 0.5]), (count, *truth.shape))
    dtype = np.dtype(rng.choice(["?", "u1", ">i2", "u4", "f2", "f4", ">f8"]))
    if dtype.kind == "f" and dtype.itemsize > 2:
        frames = (frames + rng.normal(0, 100)) * 10 ** rng.uniform(-12, 12)
    data, axes = (frames, "R" + axes) if count > 1 else (frames[0], axes)
    order = rng.permutation(data.ndim)
    data, axes = data.astype(dtype).transpose(order), "".join(axes[axis] for axis in order)
    before = data.copy()
    spacing = 10 ** rng.uniform(-0.5, 0.5, data.ndim)
    result = (restore_repeats if count > 1 else restore_image)(data, axes=axes, spacing=spacing)
    for array in (result.image, result.uncertainty, result.residual):
        assert array.shape == tuple(lengths[label] for label in result.axes)
        assert np.isfinite(array).all() or (array is result.uncertainty and result.warnings)
    assert "nan" not in str(result)
    assert_array_equal(data, before)


def test_gray_rgb_with_colored_annotation_is_not_tinted():
    rgb = np.repeat(samples.ultrasound(frames=1).data[0][..., None], 3, axis=-1)
    rgb[20:60, 20:60] = np.random.default_rng(0).uniform(0, rgb.max(), (40, 40, 3))
    result = restore_image(rgb, axes="YXC")
    assert np.std(result.residual[120:]) > 0.1 * np.std(rgb[120:])
    assert np.ptp(result.image[120:], axis=-1).max() < 0.01 * result.noise.channels[0].sigma
    assert "share one noise model" in str(result)
    assert np.array_equal(restore_image(rgb, axes="YXC", noise=result.noise).image, result.image)


@pytest.mark.parametrize("photons", [0.02, 1, 50])
def test_channels_with_independent_noise_get_separate_models(photons):
    channels = np.random.default_rng(0).poisson(photons, (3, 64, 64))
    assert np.array_equal(restore_image(channels, axes="CYX").image[0], restore_image(channels[0]).image)


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(
    "options", [{}, {"prior": "smooth"}, {"prior": "lines"}, {"prior": "lines", "solver": "anneal"}], ids=str
)
def test_batched_planes_equal_individually_restored_planes(options, count):
    planes = add_noise(np.stack([np.roll(generate_scene((40, 45)), 5 * t, axis=1) for t in range(4)]), count)
    planes[:, 1, 5:9, 7] = np.nan
    run, data = (restore_repeats, planes) if count > 1 else (restore_image, planes[0])
    batched, individual = (
        run(data, axes="RTYX"[-data.ndim :], lazy=lazy, **options) for lazy in (False, True)
    )
    assert_array_equal(batched.image, individual.image.compute())


def test_gray_rgb_accepts_a_single_channel_model_and_a_fourth_channel():
    rgb = np.repeat(FRAMES[..., None], 3, axis=-1)
    gray = restore_repeats(FRAMES)
    assert_array_equal(restore_repeats(rgb, axes="RYXC", noise=gray.noise).image[..., 0], gray.image)
    rgba = restore_repeats(np.insert(rgb, 3, 255, axis=-1), axes="RYXC")
    assert "mostly grey" in str(rgba)
    assert rgba.gain_db == pytest.approx(gray.gain_db)


def test_report_states_when_the_result_equals_the_input():
    assert "the result is the input" in str(restore_image(np.eye(40), noise=0))
    assert "the result is the input" not in str(restore_image(FRAMES[0]))
    smoothed = restore_image(np.eye(40), noise=0, prior="smooth", smoothness=5)
    assert "the result is the input" not in str(smoothed)
