import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scenes import SIGMA, add_noise, generate_scene

from napari_restore import InputError, restore_image, restore_repeats
from napari_restore.arrays import stack
from napari_restore.pipeline.executor import Executor
from napari_restore.pipeline.outputs import OUTPUTS
from napari_restore.pipeline.report import Topic
from napari_restore.pipeline.result import COMPUTABLE_NAMES

TRUTH = generate_scene((66, 81))
FRAMES = add_noise(TRUTH, 3)
PRIORS = ["patches", "lines", "smooth"]


def test_outputs_are_computed_on_first_access_and_cached(monkeypatch):
    requested_keys, compute = [], Executor.compute_outputs
    monkeypatch.setattr(
        Executor,
        "compute_outputs",
        lambda *arguments: requested_keys.extend(arguments[1]) or compute(*arguments),
    )
    result = restore_repeats(FRAMES)
    assert [key.name for key in requested_keys] == ["image"]
    assert result.penalty is result.penalty
    assert [key.name for key in requested_keys] == ["image", "penalty"]


def test_residual_equals_average_minus_image():
    result = restore_repeats(FRAMES, keep="residual")
    assert_allclose(result.residual, result.average - result.image, atol=1e-4)


def test_image_mode_has_no_repeat_outputs():
    result = restore_image(FRAMES[0], keep=COMPUTABLE_NAMES)
    assert result.penalty is result.first_penalty is result.disagreement is None
    assert result.gain_db is result.equivalent_frames is result.lines is None
    assert not result.surveys


def test_levels_are_ordered_fine_to_coarse():
    result = restore_image(FRAMES[:2].transpose(1, 2, 0), axes="YXC", prior="lines")
    assert [level.restored.shape for level in result.levels] == [(66, 81, 2), (33, 41, 2), (17, 21, 2)]
    assert result.levels[2].factors == (4, 4, 1)
    assert_array_equal(result.levels[0].restored, result.image)
    assert_array_equal(result.levels[0].degraded, result.average)
    assert result.levels[0].sigma2 == pytest.approx([SIGMA**2] * 2, rel=0.3)
    assert {axis: (lines.shape, lines.dtype) for axis, lines in result.lines.items()} == dict.fromkeys(
        "YX", ((66, 81, 2), bool)
    )


def test_report_states_the_equivalent_frame_count():
    result = restore_repeats(FRAMES)
    assert result.equivalent_frames == pytest.approx(3 * 10 ** (result.gain_db / 10))
    assert f"{result.gain_db:.1f} dB over the plain average. These 3 frames are now as good as" in str(result)


@pytest.mark.parametrize("prior", PRIORS)
def test_all_outputs_exist_with_one_remaining_frame(prior):
    result = restore_repeats([FRAMES[0], 0 * FRAMES[0]], prior=prior, keep=COMPUTABLE_NAMES)
    assert_allclose(result.image, restore_image(FRAMES[0], prior=prior).image, atol=0.3 * SIGMA)
    for name in (name for name, spec in OUTPUTS.items() if spec.is_single_array):
        assert np.isfinite(getattr(result, name)).all()
    assert result.gain_db is result.equivalent_frames is None
    assert "Only frame 0 is left" in str(result)
    assert "gain" not in str(result)


@pytest.mark.parametrize("prior", PRIORS)
def test_one_time_point_may_have_one_remaining_frame(prior):
    frames = add_noise(np.stack([TRUTH] * 3), 2)
    frames[1, 0] = 0
    result = restore_repeats(frames, axes="RTYX", prior=prior, keep=COMPUTABLE_NAMES)
    assert result.gain_db > 0
    assert "At [0]: Dropped frame 1" in str(result)


def test_channel_with_one_remaining_frame_is_excluded_from_the_gain():
    result = restore_repeats(np.stack([FRAMES, FRAMES * [[[1]], [[0]], [[0]]]], axis=1), axes="RCYX")
    expected = restore_repeats(FRAMES)
    assert (result.gain_db, result.equivalent_frames) == (expected.gain_db, expected.equivalent_frames)


@pytest.mark.parametrize("lazy", [False, True])
def test_modifying_a_small_input_does_not_affect_the_result(lazy):
    frames = FRAMES.copy()
    result = restore_repeats(frames, lazy=lazy)
    frames[:] = 0
    assert_array_equal(result.average, restore_repeats(FRAMES).average)


def test_modifying_a_large_input_raises(monkeypatch):
    monkeypatch.setattr(stack, "MAX_COPIED_BYTES", 0)
    image = FRAMES[0].copy()
    result = restore_image(image)
    residual = result.residual
    image[5, 5] += 1
    assert result.residual is residual
    assert "Restored" in str(result)
    for read in (
        lambda: result.average,
        lambda: result.crop(np.s_[:9, :9], name="uncertainty"),
        lambda: result.with_strength(2),
    ):
        with pytest.raises(InputError, match=r"was modified.*keep="):
            read()


def test_with_strength_keeps_the_check_for_a_modified_input(monkeypatch):
    monkeypatch.setattr(stack, "MAX_COPIED_BYTES", 0)
    image = FRAMES[0].copy()
    stronger = restore_image(image).with_strength(2)
    assert_array_equal(stronger.crop(np.s_[:, :]), stronger.image)
    image[5, 5] += 1
    for read in (stronger.image.compute, lambda: stronger.crop(np.s_[:9, :9])):
        with pytest.raises(InputError, match="was modified"):
            read()


def test_report_findings_have_topics_channels_and_conclusions():
    result = restore_repeats(np.stack([FRAMES, 2 * FRAMES[::-1]], axis=1), axes="RCYX")
    gains = [finding for finding in result.report.findings if finding.topic is Topic.GAIN]
    assert [finding.channel_index for finding in gains] == [0, 1]
    assert f"  {gains[1].text} {gains[1].conclusion}" == str(result).splitlines()[-1]
    assert result.report.findings[0].channel_index is None


def test_modifying_the_image_does_not_affect_other_outputs():
    result = restore_image(FRAMES[0], strength=0)
    result.image[:] = 0
    assert_array_equal(result.average, FRAMES[0])


@pytest.mark.parametrize("prior", PRIORS)
def test_with_strength_equals_a_run_at_that_strength(prior):
    result = restore_repeats(FRAMES, prior=prior).with_strength(2.5)
    assert_array_equal(result.image, restore_repeats(FRAMES, prior=prior, strength=2.5).image)
    assert result.settings["strength"] == 2.5


@pytest.mark.parametrize("lazy", [False, True])
def test_crop_matches_numpy_slicing(lazy):
    result = restore_image(FRAMES, axes="YTX", lazy=lazy)
    for key in (np.s_[1:, -2:, :900], np.s_[:, 3:3, :]):
        assert_array_equal(result.crop(key), result.image[key])
    with pytest.raises(InputError, match="without a step"):
        result.crop(np.s_[::2, :, :])


def test_result_is_picklable():
    result = restore_repeats(FRAMES)
    copy = pickle.loads(pickle.dumps(result))
    assert_array_equal(copy.uncertainty, result.uncertainty)
    assert str(copy) == str(result)


def test_report_warns_of_float32_rounding_at_large_offsets():
    assert "Subtract" in str(restore_image(FRAMES[0].astype(float) + 1e9))
    assert "Subtract" not in str(restore_image(FRAMES[0] + 65000))
