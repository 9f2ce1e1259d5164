import numpy as np
import pytest
from scenes import add_noise, compute_rms, generate_scene

from napari_restore import restore_image, restore_repeats
from napari_restore.arrays.stack import Stack
from napari_restore.core.execution import ExecutionContext
from napari_restore.core.geometry import Region
from napari_restore.core.modes import Mode
from napari_restore.pipeline import sampling
from napari_restore.pipeline.channels import get_channel_ranges
from napari_restore.pipeline.sampling import SAMPLE_VOXELS, select_sample


class LazyArray:
    """Computes any region from its coordinates, and counts the voxels that were read."""

    dtype = np.dtype("f4")

    def __init__(self, shape, compute_values):
        self.shape, self.compute_values, self.voxel_count = shape, compute_values, 0

    def __getitem__(self, key):
        slices = [item if isinstance(item, slice) else slice(item, item + 1) for item in key]
        coordinates = np.ogrid[tuple(slices)]
        values = np.broadcast_to(self.compute_values(*coordinates), np.broadcast(*coordinates).shape)
        self.voxel_count += values.size
        return values[tuple(slice(None) if isinstance(item, slice) else 0 for item in key)]


def sample_array(data, axes):
    stack = Stack.from_array(data, axes, None, Mode.IMAGE)
    return select_sample(stack, get_channel_ranges(stack, 0), ExecutionContext())


@pytest.mark.parametrize(
    ("shape", "axes"), [((50_000, 50_000), "YX"), ((100_000, 64, 64), "TYX"), ((900, 2000, 2000), "ZYX")]
)
def test_sample_is_bounded_and_evenly_distributed(shape, axes):
    data = LazyArray(shape, lambda *coordinates: coordinates[-1] + coordinates[-2])
    tiles = sample_array(data, axes).indices
    assert 0.8 < sum(tile.region.size for tile in tiles) / SAMPLE_VOXELS < 1.3
    assert data.voxel_count == sum(tile.region.size for tile in tiles)
    first_coordinates = [(*tile.volume_index, *tile.region.start[axes == "YX" :])[0] for tile in tiles]
    assert np.ptp(first_coordinates) > shape[0] / 2


@pytest.mark.parametrize("canvas_value", [0, 60_000, np.nan])
def test_sample_and_normalization_cover_only_the_specimen(canvas_value):
    canvas = np.full((3000, 2500), canvas_value, np.float32)
    canvas[700:900, 1190:1340] = specimen = add_noise(generate_scene((200, 150)))
    sample = sample_array(canvas, "YX")
    assert [tile.region for tile in sample.indices] == [Region((0, 700, 1190), (1, 900, 1340))]
    assert sample.normalization.offset == pytest.approx(np.median(specimen), abs=2)


def test_search_of_a_blank_input_is_bounded(monkeypatch):
    monkeypatch.setattr(sampling, "_SEARCH_LIMITS", ((2**21, 100), (2**23, 1000)))
    data = LazyArray((100_000, 100_000), lambda y, x: np.float32(7))
    assert len(sample_array(data, "YX").indices) == 1
    assert data.voxel_count < 1.1 * 2**23


def test_search_grows_from_the_first_tile_of_a_specimen(monkeypatch):
    monkeypatch.setattr(sampling, "_SEARCH_LIMITS", ((2**21, 100), (2**30, 10_000)))
    data = LazyArray((8192, 8192), lambda y, x: (abs(y - 2000) < 300) * (abs(x - 7000) < 300) * (x + y))
    assert sample_array(data, "YX").specimen == Region((0, 1701, 6701), (1, 2300, 7300))
    assert data.voxel_count < 8192**2 / 2


@pytest.mark.parametrize(
    ("shape", "axes", "region", "canvas_value"),
    [
        ((2500, 2500), "YX", np.s_[310:438, 1500:1628], 0),
        ((2500, 2500), "YX", np.s_[310:438, 1500:1628], np.nan),
        ((900, 900), "YX", np.s_[310:410, 500:600], 4095),
        ((60, 400, 400), "ZYX", np.s_[20:36, 300:348, 90:138], 0),
        ((2000, 96, 96), "TYX", np.s_[1234:1236, 0:96, 0:96], 0),
    ],
)
def test_specimen_on_a_canvas_gains_what_it_gains_alone(shape, axes, region, canvas_value):
    canvas = np.full(shape, canvas_value, np.float32)
    truth = generate_scene(canvas[region].shape)
    canvas[region] = noisy = add_noise(truth)
    actual = restore_image(canvas, axes=axes, lazy=True).crop(region)
    expected = restore_image(noisy, axes=axes).image
    assert compute_rms(actual - truth) < 1.12 * compute_rms(expected - truth)  # 1 dB


def test_repeats_on_a_canvas_are_registered():
    truth, canvas = generate_scene((128, 128)), np.zeros((2, 4500, 4500), np.uint8)
    frames = add_noise(np.stack([truth, np.roll(truth, 3, axis=1)])).clip(0, 255)
    canvas[:, 1000:1128, 1000:1128] = frames  # between the windows of a survey of the whole canvas
    result = restore_repeats(canvas, lazy=True)
    assert result.surveys[()].shifts[1] == pytest.approx([0, 0, 3], abs=0.2)
    assert result.noise.channels[0].sigma == pytest.approx(10, rel=0.1)
