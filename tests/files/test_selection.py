from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from dicom_files import save_series

from napari_restore import InputError
from napari_restore.core.modes import Mode
from napari_restore.files.batch import run_batch
from napari_restore.files.job import RestorationJob, run_job
from napari_restore.files.selection import expand_directories
from napari_restore.io import read
from napari_restore.io.discovery import find_images

JOB = RestorationJob(options={"prior": "smooth"}, keep=["residual", "uncertainty"], overwrite=True)
REPEATS_JOB = replace(JOB, mode=Mode.REPEATS)
VOLUME = np.random.default_rng(0).integers(0, 99, (2, 16, 16), np.uint16)


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif", "a.nii.gz", "a.png", "a.zarr"])
def test_earlier_result_is_not_a_repeat(write_inputs, name):
    write_inputs("frame1.tif", "frame2.tif", "frame3.tif")
    expected = run_job(find_images("."), Path(name), REPEATS_JOB).result.image
    outcome = run_job(find_images("."), Path(name), REPEATS_JOB)
    assert np.array_equal(outcome.result.image, expected)
    assert name in outcome.notes[0].message


def test_result_is_restored_as_the_only_input_and_named_if_too_few_repeats_remain(write_inputs):
    (source,) = write_inputs("a.tif")
    run_job([source], Path("b.tif"), JOB)
    for name in ("b.tif", "b_residual.tif"):
        assert [row.status for row in run_batch([name], "out", JOB).rows] == ["done"]
    with pytest.raises(InputError, match=r"earlier results .* b\.tif.* only one frame"):
        run_job([source, Path("b.tif")], Path("c.tif"), REPEATS_JOB)


@pytest.mark.parametrize("is_result", [False, True])
def test_batch_in_the_input_directory_can_be_repeated(write_inputs, is_result):
    if is_result:
        run_job(write_inputs("raw/a.tif"), Path("a.tif"), JOB)
    else:
        write_inputs("a.tif")
    for job, resume, expected in (
        (JOB, False, "done"),
        (replace(JOB, keep=[]), False, "done"),
        (JOB, True, "skipped"),
    ):
        rows = run_batch(sorted(Path().glob("*.tif")), ".", job, resume=resume).rows
        assert [(row.input.name, row.status) for row in rows] == [("a.tif", expected)]


def test_results_beside_dicom_slices_do_not_split_the_series(tmp_path):
    run_job([save_series(tmp_path, VOLUME, (0, 1))], tmp_path / "a.zarr", JOB)
    assert expand_directories([tmp_path]) == ([tmp_path], ())
    assert np.array_equal(read(tmp_path).data, VOLUME)


def test_batch_names_skipped_subdirectories_but_not_its_outputs(write_inputs):
    write_inputs("data/a.tif", "data/day1/b.png", "data/day2/well/c.zarr", "data/.trash/d.tif")
    save_series(Path("data/ct"), VOLUME, (0, 1))
    Path("data/empty").mkdir()
    Path("data/day1/cycle").symlink_to("..")
    for _ in range(2):
        batch = run_batch(["data"], "data/out", JOB)
        assert [row.input.name for row in batch.rows] == ["a.tif", "ct"]
        (warning,) = batch.warnings
        assert f"images: {Path('data/day1')}, {Path('data/day2/well')}. To restore" in warning.message
    assert expand_directories([Path("data"), Path("data/day1"), Path("data/day2/well")]).notes == ()


def test_image_beside_a_dicom_series_is_named(write_inputs):
    (path,) = write_inputs("data/ct/a.tif")
    save_series(path.parent, VOLUME, (0, 1))
    for directory in (path.parent, Path("data")):
        sources, (note,) = expand_directories([directory])
        assert sources == [path.parent]
        assert f"beside a DICOM series: {path}." in note.message
