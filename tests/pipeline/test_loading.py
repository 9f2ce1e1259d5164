import time

import numpy as np
from scenes import add_noise, generate_scene

from napari_restore import restore_repeats
from napari_restore.pipeline import loading


def test_each_volume_is_surveyed_once_on_many_threads(monkeypatch):
    surveyed_indices, survey_frames = [], loading.survey_frames

    def record_survey(source, *arguments):
        surveyed_indices.append(source.volume_index)
        time.sleep(0.02)  # lets the other threads request the same survey
        return survey_frames(source, *arguments)

    monkeypatch.setattr(loading, "survey_frames", record_survey)
    frames = add_noise(np.stack([generate_scene(seed=seed) for seed in range(8)]), 2)
    restore_repeats(frames, axes="RCYX", threads=16)
    assert sorted(surveyed_indices) == [(channel,) for channel in range(8)]
