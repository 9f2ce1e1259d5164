from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from dicom_files import save_series

from napari_restore import InputError, estimate_noise
from napari_restore.files.batch import run_batch
from napari_restore.files.job import RestorationJob, check_not_input
from napari_restore.io import read

JOB = RestorationJob(options={"prior": "smooth"}, keep=["residual"], overwrite=True)


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize(
    "names",
    [
        ("cell.tif", "cell_restored.tif"),
        ("cell.tif", "cell_restored_residual.tif"),
        ("cell.ome.zarr", "cell_restored.ome.zarr"),
    ],
)
def test_input_named_like_an_output_is_kept_and_restored(write_inputs, names, resume):
    paths = write_inputs(*names)
    expected = read(paths[1]).data
    rows = run_batch(paths, ".", JOB, resume=resume).rows
    assert [row.status for row in rows] == ["failed", "done"]
    assert "never replaced" in rows[0].messages[0].message
    assert np.array_equal(read(paths[1]).data, expected)


@pytest.mark.parametrize("create_link", [Path.symlink_to, Path.hardlink_to])
def test_input_that_is_a_link_to_an_output_path_is_kept(write_inputs, create_link):
    source, target = write_inputs("cell.tif", "out/cell_restored.tif")
    create_link(Path("link.tif"), target.absolute())
    expected = target.read_bytes()
    assert [row.status for row in run_batch([source, "link.tif"], "out", JOB).rows] == ["failed", "done"]
    assert target.read_bytes() == expected


def test_store_that_contains_an_input_is_kept(write_inputs):
    source, store = write_inputs("cell.ome.zarr", "cell_restored.ome.zarr")
    assert run_batch([source, store / "0"], ".", JOB).rows[0].status == "failed"
    assert "content" not in read(store).record


def test_nothing_is_written_inside_an_input_store(write_inputs):
    (store,) = write_inputs("cell.ome.zarr")
    with pytest.raises(InputError, match="inside an input"):
        run_batch([store], store / "results", JOB)
    with pytest.raises(InputError, match="never replaced"):
        check_not_input(store / "0" / "new.tif", [store])


def test_noise_model_named_like_an_output_is_kept(write_inputs):
    paths = write_inputs("a.tif")
    estimate_noise(read("a.tif").data).save("a_restored.tif")
    assert run_batch(paths, ".", replace(JOB, noise="a_restored.tif")).rows[0].status == "failed"


def test_summary_that_is_an_input_is_kept(write_inputs):
    summary = run_batch(write_inputs("a.tif"), ".", JOB).summary
    assert run_batch(["a.tif", summary], ".", JOB).summary != summary


def test_slice_of_a_dicom_directory_is_an_input(tmp_path):
    directory = save_series(tmp_path, np.zeros((2, 4, 4), np.uint16), (0, 1))
    with pytest.raises(InputError, match="never replaced"):
        check_not_input(directory / "1.2.3.1", [directory])
