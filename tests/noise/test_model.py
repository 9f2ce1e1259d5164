import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from noise.simulated import estimate_test_noise, generate_cells, simulate_frames
from scipy.ndimage import zoom

from napari_restore import InputError, NoiseModel
from napari_restore.core.geometry import Region
from napari_restore.noise.model import ChannelNoise, NoiseSource

PIECEWISE_NOISE = ChannelNoise(np.array([0.0, 1, 3, 4]), np.array([2.0, 6, 5, 8]))
# Format version 1, which every later release must load.
VERSION_1 = """{"format": "napari-restore noise model", "version": 1, "channels": [{
    "levels": [0, 100], "variances": [4, 204], "correlation": [[[0.2, 1, 0.2]]], "position": [[[0.5], [1.5]]],
    "points": [[10, 25], [90, 180]], "typical": 7.5, "source": "repeats"}]}"""


@pytest.fixture(scope="module")
def model():
    kinds = ("depth", "speckle", "line offsets")
    channels = [estimate_test_noise(simulate_frames(kind, generate_cells(128), 2)[0]) for kind in kinds]
    return NoiseModel((*channels, ChannelNoise.from_sigma(3)))


def test_curve_interpolates_linearly():
    levels = np.random.default_rng(0).uniform(0, 4, (3, 50, 41))[:, ::2]
    assert PIECEWISE_NOISE.curve(levels) == pytest.approx(
        np.interp(levels, PIECEWISE_NOISE.levels, PIECEWISE_NOISE.variances), rel=1e-6
    )


def test_curve_extrapolates_only_increasing_ends():
    assert PIECEWISE_NOISE.curve([-1e6, 14]) == pytest.approx([2, 38])
    assert PIECEWISE_NOISE.rescale(-2, 1).curve([2e6, -27]) == pytest.approx([8, 152])


def test_position_factor_is_independent_of_tiling():
    position = np.random.default_rng(0).uniform(0.5, 2, (3, 5, 4)).astype(np.float32)
    noise, shape = replace(PIECEWISE_NOISE, position=position), (6, 35, 20)
    factor = noise.compute_position_factor(Region.from_shape(shape), shape)
    assert factor == pytest.approx(zoom(position, (2, 7, 5), order=1), rel=1e-5)
    region = Region((1, 7, 3), (4, 35, 11))
    assert (noise.compute_position_factor(region, shape) == factor[region.slices]).all()
    assert noise.variance(np.ones(region.shape, np.float32), region, shape) == pytest.approx(
        6 * factor[region.slices]
    )


def test_scaling_multiplies_sigma(model):
    for before, after in zip(model.channels, model.scaled(2).channels, strict=True):
        assert after.sigma == pytest.approx(2 * before.sigma)
        assert after.curve([1.0]) == pytest.approx(4 * before.curve([1.0]))
    with pytest.raises(InputError, match="non-negative"):
        model.scaled(-1)


def test_save_and_load_round_trip(model, tmp_path):
    path = tmp_path / "bruit é.json"
    model.save(path)
    assert NoiseModel.load(str(path)) == model != model.scaled(1.000001)
    assert path.stat().st_size < 30_000
    assert list(tmp_path.iterdir()) == [path]


def test_version_1_loads_and_formats():
    assert str(NoiseModel.from_dict(json.loads(VERSION_1))).splitlines() == [
        "Noise of one frame (measured from repeats): sigma 7.5.",
        "Sigma is 4.9 at a signal of 10, and 13.6 at 90 (gain 2).",
        "Neighbouring pixels' noise is correlated: 0.20 along X.",
        "Sigma changes with position, from 0.71 to 1.22 times that.",
    ]


def test_str_labels_each_channel(model):
    assert str(model).endswith("Channel 3:\n  Noise of one frame (as given): sigma 3.")


def test_failed_save_preserves_existing_file(model, tmp_path, monkeypatch):
    path = tmp_path / "noise.json"
    path.write_text("earlier")
    with pytest.raises(InputError, match="exists"):
        model.save(path)

    def raise_disk_full(self, *_):
        self.write_bytes(b"{")
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_text", raise_disk_full)
        with pytest.raises(InputError, match="No space"):
            model.save(path, overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]
    model.save(path, overwrite=True)
    assert NoiseModel.load(path) == model


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 1', '"version": 2', "newer format"),
        ('"version": 1', '"version": "one"', "corrupt"),
        ("noise model", "settings", "not a noise model"),
        ("}]}", "", "not valid JSON"),
        ('"levels"', '"steps"', "'levels' is missing"),
        ("[0, 100]", "[100, 0]", "increasing"),
        ("[4, 204]", "[4, NaN]", "not finite"),
        ("[4, 204]", "[-4, 204]", "negative"),
        ("0.2, 1, 0.2", "0.2, 1", "odd lengths"),
        ("[0.5]", "[0]", "positive"),
        ('"repeats"', '"camera"', "source must be one of.*'repeats'.*got 'camera'"),
        ('"repeats"', "[]", "source must be one of"),
        ("[0.5]", "[0.5, 1]", "corrupt"),
    ],
)
def test_load_error_names_path_and_cause(tmp_path, old, new, cause):
    path = tmp_path / "noise.json"
    path.write_text(VERSION_1.replace(old, new))
    with pytest.raises(InputError, match=f"noise.json.*{cause}"):
        NoiseModel.load(path)


@pytest.mark.parametrize(
    ("source", "is_blind"),
    [
        ("given", False),
        ("repeats", False),
        ("one image", True),
        ("one image whose detail may hide some", True),
    ],
)
def test_stored_source_round_trips_and_determines_is_blind(source, is_blind):
    stored = json.loads(VERSION_1.replace("repeats", source))
    model = NoiseModel.from_dict(stored)
    assert model.channels[0].source is NoiseSource(source)
    assert model.channels[0].is_blind == is_blind
    assert model.to_dict() == stored


def test_save_creates_missing_directory(model, tmp_path):
    path = tmp_path / "new" / "noise.json"
    model.save(path)
    assert NoiseModel.load(path) == model


def test_inaccessible_paths_raise_input_error(model, tmp_path):
    with pytest.raises(InputError, match="Cannot read"):
        NoiseModel.load(tmp_path / "absent.json")
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write"):
        model.save(tmp_path / "file" / "noise.json")
