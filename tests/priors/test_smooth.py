import numpy as np
import pytest
from paper_scenes import (
    compute_gain_db,
    create_prior_inputs,
    create_tile,
    degrade_image,
    load_photograph,
    simulate_repeats,
)
from scipy.ndimage import convolve

from napari_restore import restore_image, restore_repeats
from napari_restore.core.execution import ExecutionContext
from napari_restore.priors import smooth


def restore_frames(frames, **options):
    return restore_repeats(frames, **{"prior": "smooth", "align": False, **options})


@pytest.mark.parametrize("smoothness", [0.05, 1.5, 300])
def test_without_mi_the_result_is_the_fixed_point_of_equation_6(smoothness):
    result = restore_frames(
        simulate_repeats(load_photograph("coins")[:64, :80], 20), mi="off", smoothness=smoothness, noise=20
    )
    neighbor_mean = convolve(
        result.image.astype(float), np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]]) / 4, mode="nearest"
    )
    expected = (result.average + smoothness * neighbor_mean) / (1 + smoothness)
    np.testing.assert_allclose(result.image, expected, atol=0.05 / (1 + smoothness))


@pytest.mark.parametrize("snr_db", [-5, 5, 15])
def test_selected_smoothness_is_near_optimal(snr_db):
    truth = load_photograph("camera")
    noisy, sigma = degrade_image(truth, snr_db)

    def measure_gain(smoothness):
        return compute_gain_db(
            restore_image(noisy, prior="smooth", noise=sigma, smoothness=smoothness).image, noisy, truth
        )

    assert measure_gain(None) > max(map(measure_gain, np.geomspace(0.1, 100, 13))) - 0.15


@pytest.mark.parametrize("frame_count", [2, 4, 12])
def test_both_mi_forms_outperform_equation_6_and_agree(frame_count):
    truth = load_photograph("camera")[40:136, 80:176]
    frames = simulate_repeats(truth, 15 * frame_count**0.5, frame_count)
    off, gaussian, parzen = (
        compute_gain_db(
            restore_frames(frames, mi=mi, smoothness=1.5, noise=15 * frame_count**0.5).image,
            frames.mean(axis=0),
            truth,
        )
        for mi in ("off", "gaussian", "parzen")
    )
    assert min(gaussian, parzen) > off + 0.2
    assert parzen == pytest.approx(gaussian, abs=0.4)


def test_stop_rule_ends_near_the_fixed_point_of_algorithm_1():
    frames = simulate_repeats(load_photograph("camera")[:128, :128], 30)
    stopped, converged = (
        restore_frames(frames, noise=30, iterations=iterations) for iterations in (None, 40)
    )
    assert 2 < stopped.levels[0].iterations < 20
    assert np.abs(stopped.image - converged.image).mean() < 0.01 * 30
    assert (
        restore_frames(frames, noise=30, tolerance=1e-4).levels[0].iterations > stopped.levels[0].iterations
    )


@pytest.mark.parametrize(
    "option", [{"window": 7}, {"parzen_width": 0.5}, {"search_range": 2}, {"first_blur": 3}, {"mi_weight": 2}]
)
def test_each_mi_parameter_changes_the_result(option):
    truth = load_photograph("camera")[60:108, 90:138]
    frames = simulate_repeats(truth, 30)
    baseline, modified = (
        restore_frames(frames, mi="parzen", noise=30, iterations=3, **options).image
        for options in ({}, option)
    )
    assert np.abs(modified - baseline).max() > 0.1
    assert compute_gain_db(modified, frames.mean(axis=0), truth) > 2


def test_single_frame_tile_falls_back_to_equation_6_with_zero_penalty():
    frames = simulate_repeats(load_photograph("coins")[None, :48, :48], 30)
    pair, single = create_tile(frames, 30), create_tile(frames[:1], 30)
    with_mi, without_mi = (
        smooth.fit_prior([single, pair], create_prior_inputs(pair, smoothness=2, mi=mi), ExecutionContext())
        for mi in ("parzen", "off")
    )
    assert with_mi.mi_weight
    restored = with_mi.restore_tile(single, 1.0, ExecutionContext())[0].restored
    np.testing.assert_array_equal(
        restored, without_mi.restore_tile(single, 1.0, ExecutionContext())[0].restored
    )


@pytest.mark.parametrize("mi", ["gaussian", "parzen"])
def test_real_pairs_gain_3_db_on_average_and_none_loses(shared_data, mi):
    gains = []
    for path in sorted((shared_data / "cases").glob("*.npz")):
        with np.load(path) as case:
            frames, truth = case["frames"][:2, 64:192, 64:192], case["truth"][64:192, 64:192]
        if len(frames) == 2:
            average = frames.mean(axis=0)
            truth = np.polyval(np.polyfit(truth.ravel(), average.ravel(), 1), truth)  # samples bleach
            gains.append(compute_gain_db(restore_frames(frames, mi=mi).image, average, truth))
    assert np.mean(gains) > 3
    assert min(gains) > -0.2
