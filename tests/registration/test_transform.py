import pickle
from dataclasses import replace

import numpy as np
import pytest
from simulated_repeats import create_frame_source, generate_spots, shift_scene, survey_test_frames

from napari_restore.core.execution import ExecutionContext
from napari_restore.core.geometry import Region
from napari_restore.frames.survey import read_matched_frames
from napari_restore.numerics.defect_thresholds import DefectThresholds
from napari_restore.registration.transform import Translation


def resample_region(transform, volume, region, thresholds=None):
    source = volume[transform.get_source_region(region).slices].astype(np.float32)
    return transform.resample(source, region, thresholds)


def translate_plane(plane, shift, thresholds=None):
    region = Region.from_shape((1, *plane.shape))
    return resample_region(Translation(region.shape, shift), plane[None], region, thresholds)[0]


def translate_with_numpy(volume, shift):
    """Return volume[x + shift] from a Kaiser-windowed sinc of 17 taps, with NaN out of view."""
    for axis, component in enumerate(shift):
        distances = np.arange(-8, 9) - (component - round(component))
        taps = np.sinc(distances) * np.i0(4.5 * np.sqrt(1 - (distances / 8.5) ** 2))
        padded = np.pad(np.moveaxis(volume, axis, -1), [(0, 0), (0, 0), (8, 8)], "reflect")
        windows = np.lib.stride_tricks.sliding_window_view(padded, 17, -1)
        volume = np.moveaxis(windows @ taps / taps.sum(), -1, axis)
    padded = np.pad(volume, 64, constant_values=np.nan)
    starts = 64 + np.rint(shift).astype(int)
    return padded[tuple(slice(start, start + n) for start, n in zip(starts, volume.shape, strict=True))]


@pytest.mark.parametrize("shift", [(0, 0, 0), (1, -3, 4), (0, 0.5, -2.3), (-1.4, 7.2, 0), (0, 0.3, -60)])
@pytest.mark.parametrize("region", [Region((0, 0, 0), (12, 60, 56)), Region((3, 28, 2), (6, 33, 9))])
def test_translation_matches_numpy(shift, region):
    volume = np.random.default_rng(0).normal(size=(12, 60, 56))
    actual = resample_region(Translation(volume.shape, shift), volume, region)
    np.testing.assert_allclose(actual, translate_with_numpy(volume, shift)[region.slices], atol=1e-5)


def test_source_region_is_shifted_clipped_and_has_a_halo_only_for_subpixel_shifts():
    translation, region = Translation((9, 99, 99), (1, -3, 60)), Region((2, 30, 30), (4, 40, 50))
    assert translation.get_source_region(region) == Region((3, 27, 90), (5, 37, 99))
    subpixel = translation.translate_by(np.array([0, 0.25, 0]))
    assert subpixel.get_source_region(region) == Region((3, 0, 62), (5, 65, 99))
    assert subpixel.translate_by(np.array([0, 0, 9])).get_source_region(region).size == 0


def test_integer_shift_copies_pixels():
    frame = np.random.default_rng(6).standard_normal((20, 30), np.float32)
    expected = np.full_like(frame, np.nan)
    expected[:-3, 2:] = frame[3:, :-2]
    np.testing.assert_array_equal(translate_plane(frame, (0, 3, -2)), expected)


def test_subpixel_shift_preserves_sharpness_and_white_noise():
    rng = np.random.default_rng(7)
    scene, frame = shift_scene(generate_spots(rng, 128, 40, sigma=1.0), [(0, 0), (0.5, 1.3)])
    np.testing.assert_allclose(
        translate_plane(frame, (0, 0.5, 1.3))[8:-8, 8:-8], scene[8:-8, 8:-8], atol=0.01
    )
    noise = translate_plane(rng.normal(size=(256, 256)), (0, 0, 0.5))
    assert noise.var() > 0.88
    assert np.mean(noise[:, 1:] * noise[:, :-1]) < 0.12


def test_spikes_and_missing_pixels_do_not_ring():
    frame = 100 + np.random.default_rng(8).normal(size=(64, 64))
    frame[20, 20], frame[30:36, 10], frame[40, 40], frame[50:54, 50:54] = 5000, 3000, 0, np.nan
    frame[10:13, 40:43] = 2000
    result = translate_plane(frame, (0, 0.4, -0.4), thresholds=DefectThresholds(sigma=1.0))
    np.testing.assert_array_equal(np.isnan(result), np.isnan(frame))
    np.testing.assert_array_equal(np.abs(result - 100) > 6, np.abs(frame - 100) > 6)


def test_frames_are_read_through_any_transform():
    class Transposition:
        def get_source_region(self, region):
            return Region(*((z, x, y) for z, y, x in (region.start, region.stop)))

        def resample(self, source, region, thresholds=None):
            return source.swapaxes(1, 2)

    frames = np.random.default_rng(9).standard_normal((3, 40, 40), np.float32)
    transforms = Translation((1, 40, 40)), Transposition(), Translation((1, 40, 40), (0, 35, 0))
    survey, region = (
        replace(survey_test_frames(frames), transforms=transforms),
        Region((0, 5, 20), (1, 9, 30)),
    )
    actual = read_matched_frames(create_frame_source(frames), survey, region, ExecutionContext())
    expected = np.stack([frames[0], frames[1].T, np.full((40, 40), np.nan)])
    np.testing.assert_array_equal(actual[:, 0], expected[:, 5:9, 20:30])


def test_pickled_survey_keeps_its_transforms():
    rng = np.random.default_rng(10)
    frames = shift_scene(20 * generate_spots(rng, 96, 40), [(0, 0), (3, -2)]) + rng.normal(size=(2, 96, 96))
    survey = pickle.loads(pickle.dumps(survey_test_frames(frames)))
    assert survey.transforms == (Translation((1, 96, 96)), Translation((1, 96, 96), (0, 3, -2)))
    np.testing.assert_array_equal(survey.shifts, np.array([(0, 0, 0), (0, 3, -2)], float), strict=True)
