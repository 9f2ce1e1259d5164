"""Properties of both estimators. A `frame_count` of 1 selects the single-image estimator."""

import numpy as np
import pytest
from noise.simulated import (
    NOISE_SIMULATORS,
    compute_lowpass_ratio,
    compute_sigma_ratios,
    estimate_test_noise,
    generate_cells,
    generate_correlated_noise,
    simulate_frames,
)
from scipy.ndimage import gaussian_filter

from napari_restore.core.execution import ExecutionContext, create_context
from napari_restore.core.geometry import Region
from napari_restore.noise.blocks import SampleRegion
from napari_restore.noise.estimation import estimate_channel_noise

parametrize_frame_count = pytest.mark.parametrize("frame_count", [1, 2, 4])
LEVELS = np.array([15.0, 50, 90])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def generate_photon_frames(rng, frame_count):
    return rng.poisson(10 + 90 * generate_cells(), (frame_count, 256, 256)).astype(float)


@parametrize_frame_count
@pytest.mark.parametrize("kind", NOISE_SIMULATORS)
def test_each_noise_type_is_recovered(kind, frame_count):
    frames, truth = simulate_frames(kind, generate_cells(), 4)
    noise = estimate_test_noise(frames[:frame_count])
    assert compute_sigma_ratios(noise, frames, truth) == pytest.approx(
        1, abs=0.15 if "speckle" in kind else 0.05
    )
    assert compute_lowpass_ratio(noise, frames, truth) == pytest.approx(
        1, abs=0.3 if frame_count == 1 else 0.2
    )
    assert (noise.position.size > 1) == (kind == "depth")
    assert (noise.correlation.size == 1) == (kind in ("white", "camera", "few photons", "depth"))
    # The spectrum is positive on a finer frequency grid than the one used to enforce it.
    plane = noise.correlation[0]
    padded = np.pad(plane, [(0, 255 - n) for n in plane.shape])
    assert np.fft.fft2(np.roll(padded, [-(n // 2) for n in plane.shape], (0, 1))).real.min() > 0


@parametrize_frame_count
def test_curve_is_constant_for_white_and_linear_for_camera_noise(frame_count):
    assert (
        np.ptp(estimate_test_noise(simulate_frames("white", generate_cells(), frame_count)[0]).variances) == 0
    )
    camera = estimate_test_noise(simulate_frames("camera", generate_cells(), frame_count)[0])
    assert len(camera.levels) == 2
    assert camera.gain == pytest.approx(3, rel=0.06)
    assert camera.curve([1000.0]) == pytest.approx(3 * 900 + 16, rel=0.06)


@parametrize_frame_count
def test_decreasing_curve_is_recovered(rng, frame_count):
    scene = 200 * generate_cells()
    noise = estimate_test_noise(
        scene + 20 * np.exp(-scene / 100) * generate_correlated_noise(rng, (frame_count, 256, 256))
    )
    levels = np.array([10, 80, 170])
    assert np.sqrt(noise.curve(levels)) == pytest.approx(20 * np.exp(-levels / 100), rel=0.12)


@parametrize_frame_count
def test_rician_variance_is_lower_at_zero_signal(rng, frame_count):
    shape = (frame_count, 256, 256)
    noise = estimate_test_noise(
        np.hypot(
            200 * generate_cells() + 10 * generate_correlated_noise(rng, shape),
            10 * generate_correlated_noise(rng, shape),
        )
    )
    assert noise.curve([12.5, 150]) == pytest.approx([43, 100], rel=0.12)


@parametrize_frame_count
@pytest.mark.parametrize("artifact", ["rays", "streaks", "hot", "missing", "blank", "saturated", "moved"])
def test_artifacts_do_not_bias_estimate(rng, artifact, frame_count):
    frames = generate_photon_frames(rng, frame_count)
    match artifact:
        case "rays":
            ray_mask = rng.random(frames.shape) < 1e-3
            frames[ray_mask] += rng.uniform(100, 5000, ray_mask.sum())
        case "streaks":
            for frame, y, x in rng.integers(0, (frame_count, 250, 250), (40, 3)):
                frames[frame, y : y + 2, x : x + 5] += 800
        case "hot":
            hot = rng.random(frames.shape[1:]) < 2e-3
            frames[:, hot] = rng.poisson(2000, (frame_count, hot.sum()))
        case "missing":
            frames[rng.random(frames.shape) < 0.02] = frames[:, :30] = np.nan
        case "blank":
            frames[:, :, :101] = 50
        case "saturated":
            frames = np.minimum(frames, 80)
        case "moved":
            for index, frame in enumerate(frames):
                frame[60:160] = rng.poisson(10 + 90 * np.roll(generate_cells(), 5 * index, 1)[60:160])
    noise = estimate_test_noise(frames)
    assert np.sqrt(noise.curve(LEVELS) / LEVELS) == pytest.approx(1, abs=0.06)
    assert np.abs(noise.neighbour_correlations).max() < 0.03
    assert noise.position.size == 1


@parametrize_frame_count
def test_clipping_does_not_bias_curve(rng, frame_count):
    frames = np.clip(
        np.linspace(0, 255, 256) + 25 * generate_correlated_noise(rng, (frame_count, 256, 256)), 0, 255
    ).round()
    assert np.sqrt(estimate_test_noise(frames).curve([5, 128, 250])) == pytest.approx(25, rel=0.03)


@parametrize_frame_count
@pytest.mark.parametrize("mean", [0.05, 0.2, 1])
def test_single_photons_are_not_outliers(rng, mean, frame_count):
    noise = estimate_test_noise(rng.poisson(mean, (frame_count, 256, 256)))
    assert noise.curve([mean]) == pytest.approx(mean, rel=0.06)
    assert noise.gain == pytest.approx(1, rel=0.2)


@pytest.mark.parametrize("frame_count", [2, 4])
def test_beads_are_not_rejected_as_spikes(rng, frame_count):
    beads = 3 + 4000 * gaussian_filter((rng.random((256, 256)) < 1e-3) * 1.0, 1.5)
    assert estimate_test_noise(rng.poisson(beads, (frame_count, 256, 256))).gain == pytest.approx(1, rel=0.1)


@parametrize_frame_count
@pytest.mark.parametrize("sigmas", [(0, 0, 0), (1, 0, 0), (0.7, 0.7, 0.7)])
def test_3d_correlation_is_recovered(rng, sigmas, frame_count):
    errors = 10 * generate_correlated_noise(rng, (frame_count, 24, 96, 96), sigmas)
    noise = estimate_test_noise(15 * generate_correlated_noise(rng, (24, 96, 96), (2, 4, 4)) + errors)
    expected = [np.mean(errors * np.roll(errors, 1, axis)) / 100 for axis in (1, 2, 3)]
    assert noise.neighbour_correlations == pytest.approx(expected, abs=0.06)
    assert noise.sigma == pytest.approx(10, rel=0.08)
    assert (noise.correlation.size == 1) == (not any(sigmas))


@parametrize_frame_count
def test_position_map_recovers_variance_along_z(rng, frame_count):
    sigma = np.linspace(5, 15, 24)[:, None, None]
    noise = estimate_test_noise(sigma * generate_correlated_noise(rng, (frame_count, 24, 64, 64)))
    region = Region.from_shape((24, 64, 64))
    variance = noise.variance(np.zeros(region.shape, np.float32), region, region.shape)
    assert noise.position.shape[1:] == (1, 1)
    assert np.sqrt(variance) / sigma == pytest.approx(1, abs=0.08)


@parametrize_frame_count
def test_position_map_is_recovered_from_sparse_samples(rng, frame_count):
    shape, samples = (1, 20_000, 20_000), []
    for y, x in (rng.random((16, 2)) * 19_900).astype(int).tolist():
        frames = np.float32((1 + y / 10_000) * generate_correlated_noise(rng, (frame_count, 1, 64, 64)))
        samples.append(SampleRegion(Region((0, y, x), (1, y + 64, x + 64)), frames, np.ones(frame_count)))
    noise = estimate_channel_noise(samples, shape, ExecutionContext())
    for sample in samples:
        variance = noise.variance(np.zeros((1, 64, 64), np.float32), sample.region, shape)
        assert np.sqrt(variance.mean()) == pytest.approx(sample.frames.std(), rel=0.1)


@parametrize_frame_count
def test_estimate_is_independent_of_thread_count(rng, frame_count):
    shape = (1, 32, 32)
    planes = np.float32(rng.poisson(rng.uniform(10, 100, (100, 1, 1, 1, 1)), (100, frame_count, *shape)))
    samples = [SampleRegion(Region.from_shape(shape), frames, np.ones(frame_count)) for frames in planes]
    with create_context(1) as serial, create_context(3) as parallel:
        noise = estimate_channel_noise(samples, shape, serial)
        assert noise == estimate_channel_noise(samples, shape, parallel)
    assert noise.curve(LEVELS) == pytest.approx(LEVELS, rel=0.06)


def test_relative_frame_variances_are_compensated(rng):
    variances = np.array([0.5, 1, 4])
    frames = np.float32(
        3 * np.sqrt(variances)[:, None, None, None] * generate_correlated_noise(rng, (3, 1, 128, 128))
    )
    noise = estimate_channel_noise(
        [SampleRegion(Region.from_shape((1, 128, 128)), frames, variances)], (1, 128, 128), ExecutionContext()
    )
    assert noise.sigma == pytest.approx(3, rel=0.02)


def test_sigma_is_recovered_from_many_tiny_frames(rng):
    assert estimate_test_noise(generate_correlated_noise(rng, (10_000, 5, 7))).sigma == pytest.approx(
        1, rel=0.06
    )


@parametrize_frame_count
@pytest.mark.parametrize("kind", ["camera", "few photons", "widefield", "depth", "speckle"])
@pytest.mark.parametrize(("gain", "offset"), [(1e-6, 0), (-3.7, 500), (1 + 1e-6, 0.1)])
def test_estimate_is_equivariant_to_affine_intensity_change(kind, gain, offset, frame_count):
    frames = simulate_frames(kind, generate_cells(128), frame_count)[0].astype(float)
    expected, noise = (
        estimate_test_noise(frames).rescale(gain, offset),
        estimate_test_noise(gain * frames + offset),
    )
    levels = np.quantile(gain * frames + offset, [0.1, 0.5, 0.9])
    assert noise.curve(levels) == pytest.approx(expected.curve(levels), rel=2e-3, abs=0)
    assert noise.correlation == pytest.approx(expected.correlation, abs=1e-3)
    assert noise.position == pytest.approx(expected.position, rel=2e-3)


@parametrize_frame_count
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 5, 7), (1, 1, 300), (1, 300, 1), (300, 1, 1), (20, 3, 40)])
def test_degenerate_shapes_and_blank_images_give_valid_estimates(rng, shape, frame_count):
    frames = rng.normal(size=(frame_count, *shape))
    if frames[0].size > 1:
        assert estimate_test_noise(frames).sigma == pytest.approx(
            1, abs=0.5 if frames[0].size < 100 else 0.15
        )
    assert np.isfinite(estimate_test_noise(np.where(rng.random(frames.shape) < 0.5, np.nan, frames)).sigma)
    for empty in (np.full_like(frames, 3), np.full_like(frames, np.nan)):
        assert not estimate_test_noise(empty).variances.any()


def test_thin_volume_preserves_axis_order(rng):
    noise = estimate_test_noise(generate_correlated_noise(rng, (2, 200, 1, 200), (1, 0, 0)))
    assert noise.neighbour_correlations == pytest.approx((0.78, 0, 0), abs=0.03)
