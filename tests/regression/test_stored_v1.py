"""Files written by release 0.1.0 must open in full. `stored_v1/` holds synthetic samples of each format."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from napari_restore import NoiseModel, restore_repeats
from napari_restore.io import read, write_result

STORED_DIRECTORY = Path(__file__).with_name("stored_v1")
RESULT_NAMES = ["result.tif", "result.ome.tif", "result.nii.gz", "result.ome.zarr"]


def read_summary(directory):
    with (directory / "summary.csv").open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("name", RESULT_NAMES)
def test_stored_result_has_pixels_calibration_and_record(name):
    image = read(STORED_DIRECTORY / name)
    np.testing.assert_array_equal(image.data, np.load(STORED_DIRECTORY / "expected.npy"))
    assert (image.axes, tuple(image.spacing), tuple(image.units)) == ("YX", (0.25, 0.25), ("µm", "µm"))
    assert image.record["format_version"] == 1
    assert image.record["gain_db"] == pytest.approx(5.699, abs=1e-3)
    assert NoiseModel.from_dict(image.record["noise"]) == NoiseModel.load(STORED_DIRECTORY / "noise.json")


def test_stored_noise_model_round_trips():
    path = STORED_DIRECTORY / "noise.json"
    assert NoiseModel.load(path).to_dict() == json.loads(path.read_text("utf-8"))


def test_stored_settings_repeat_the_run_and_keep_their_keys(tmp_path):
    stored = read(STORED_DIRECTORY / "result.tif")
    stack = read(STORED_DIRECTORY / "stack.tif").with_axes("RYX")
    noise = NoiseModel.from_dict(stored.record["noise"])
    result = restore_repeats(stack.data, noise=noise, **stored.record["settings"])
    assert np.std(result.image - stored.data) < 0.1 * noise.channels[0].sigma  # the method has changed

    write_result(tmp_path / "result.tif", result, like=stack)
    record = read(tmp_path / "result.tif").record
    assert record.keys() == stored.record.keys() - {"job"}
    for key in ("settings", "geometry", "noise", "content", "format_version"):
        assert record[key] == stored.record[key]


def test_stored_batch_is_neither_skipped_nor_replaced_until_overwrite_is_given(tmp_path):
    shutil.copytree(STORED_DIRECTORY, tmp_path, dirs_exist_ok=True)
    output_path = tmp_path / "batch" / "stack_restored.tif"
    stored_bytes, stored_record = output_path.read_bytes(), read(output_path).record

    def resume_batch(*flags):
        command = [sys.executable, "-m", "napari_restore", "image", "stack.tif", "-o", "batch/", "--resume"]
        subprocess.run([*command, *flags], cwd=tmp_path, check=False, capture_output=True)
        (row,) = read_summary(tmp_path / "batch")
        return row

    row = resume_batch()
    assert row["status"] == "failed"
    assert "without a hash of its whole input" in row["message"]
    assert output_path.read_bytes() == stored_bytes
    assert list(row) == list(read_summary(STORED_DIRECTORY / "batch")[0])

    assert resume_batch("--overwrite")["status"] == "done"
    assert read(output_path).record["job"] == stored_record["job"]
    assert resume_batch()["status"] == "skipped"
