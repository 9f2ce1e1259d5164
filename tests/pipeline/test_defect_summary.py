import numpy as np
import pytest
from scenes import add_noise, generate_scene

from napari_restore import restore_image, restore_repeats
from napari_restore.pipeline import result as result_module
from napari_restore.pipeline import sampling

PLANE_COUNT = 40


@pytest.fixture(autouse=True)
def use_small_sample(monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_VOXELS", 2**14)


def find_unsampled_index(result):
    sampled = {index.volume_index[0] for index in result._executor.channels[0].sample}
    return min(set(range(PLANE_COUNT)) - sampled)


def test_saturation_outside_the_sample_is_reported():
    planes = add_noise(generate_scene((64, 64)), PLANE_COUNT)
    planes[find_unsampled_index(restore_image(planes, axes="TYX")), 16:48, 16:48] = 255
    assert "0.62% of the pixels are saturated" in str(restore_image(planes, axes="TYX"))


def test_disagreement_outside_the_sample_is_reported():
    frames = add_noise(np.stack([generate_scene((64, 64))] * PLANE_COUNT), 3)
    result = restore_repeats(frames, axes="RTYX")
    assert "disagree" not in str(result)
    frames[1, find_unsampled_index(result), 20:32, 20:32] += 80
    assert "The repeats disagree" in str(restore_repeats(frames, axes="RTYX"))


def test_large_lazy_result_states_the_examined_fraction_until_the_report_is_computed(monkeypatch):
    monkeypatch.setattr(result_module, "_MAX_IMPLICITLY_EXAMINED_VOXELS", 0)
    result = restore_image(add_noise(generate_scene((64, 64)), PLANE_COUNT), axes="TYX", lazy=True)
    assert "Only a sample of 10% of the pixels" in str(result)
    assert "Only a sample" not in str(result.compute("report"))
