import csv
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from dicom_files import save_series

from napari_restore import Cancelled, InputError, estimate_noise
from napari_restore.core.errors import PYTHON_SYNTAX
from napari_restore.files.batch import run_batch
from napari_restore.files.job import RestorationJob
from napari_restore.io import read
from napari_restore.io.discovery import find_images

JOB = RestorationJob(options={"prior": "smooth"})


@pytest.fixture(autouse=True)
def _change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_noisy_images(*names, seed=0):
    for index, name in enumerate(names):
        Path(name).parent.mkdir(exist_ok=True)
        tifffile.imwrite(
            name, np.random.default_rng([seed, index]).normal(100, 5, (32, 32)).astype(np.float32)
        )
    return list(names)


def read_summary(batch):
    with batch.summary.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def get_statuses(batch):
    return [row.status for row in batch.rows]


def test_batch_continues_after_a_failure_and_resumes():
    names, fractions = write_noisy_images("a.tif", "bad.tif", "célule 2.TIF"), []
    Path("bad.tif").write_bytes(Path("bad.tif").read_bytes()[:900])
    first = run_batch(names, "out", JOB, progress=fractions.append)
    assert get_statuses(first) == ["done", "failed", "done"]
    assert (fractions == sorted(fractions), fractions[-1]) == (True, 1)
    first_summary = read_summary(first)
    assert [row["input"] for row in first_summary] == names
    assert "truncated" in first_summary[1]["message"]
    assert float(first_summary[0]["noise_sigma"]) == pytest.approx(5, rel=0.25)

    write_noisy_images("bad.tif")
    second = run_batch(names, "out", JOB, resume=True)
    assert get_statuses(second) == ["skipped", "done", "skipped"]
    assert second.summary == first.summary
    assert read_summary(second)[2]["report"] == first_summary[2]["report"]


def test_resume_rejects_output_of_other_data_or_options():
    names = write_noisy_images("a.tif")
    run_batch(names, "out", JOB)
    stronger_job = replace(JOB, options={**JOB.options, "strength": 2})
    assert "other options" in run_batch(names, "out", stronger_job, resume=True).failures[0].format_message(
        PYTHON_SYNTAX
    )
    write_noisy_images("a.tif", seed=1)
    assert get_statuses(run_batch(names, "out", JOB, resume=True)) == ["failed"]
    for expected in ("done", "skipped"):
        assert get_statuses(run_batch(names, "out", replace(JOB, overwrite=True), resume=True)) == [expected]


def test_outputs_and_summaries_are_not_replaced_without_overwrite():
    first = run_batch(write_noisy_images("a.tif"), "out", JOB)
    second = run_batch(["a.tif"], "out", JOB)
    assert "already exists" in second.failures[0].format_message(PYTHON_SYNTAX)
    other = run_batch(write_noisy_images("b.tif"), "out", JOB, resume=True)
    assert len({first.summary, second.summary, other.summary}) == 3
    assert read_summary(first)[0]["status"] == "done"


def test_inputs_with_equal_stems_get_unique_outputs():
    batch = run_batch([*write_noisy_images("x/a.tif", "y/a.tif", "x/a.tiff"), "x/../x/a.tif"], "out", JOB)
    assert get_statuses(batch) == ["done"] * 3
    assert len({row.output for row in batch.rows}) == 3


def test_earlier_outputs_in_the_input_directory_are_not_inputs():
    write_noisy_images("a.tif")
    run_batch(find_images("."), ".", JOB)
    assert get_statuses(run_batch(find_images("."), ".", JOB, resume=True)) == ["skipped"]


def test_outputs_inside_a_dicom_directory_do_not_change_its_digest():
    save_series(Path("ct"), np.random.default_rng(0).integers(0, 99, (2, 16, 16), np.uint16), (0, 1))
    for expected in ("done", "skipped"):
        assert get_statuses(run_batch(find_images("ct"), "ct/restored", JOB, resume=True)) == [expected]


def test_shared_noise_model_is_used_for_every_input():
    model = estimate_noise(np.random.default_rng(0).normal(100, 20, (64, 64)))
    model.save("model.json")
    for row in run_batch(write_noisy_images("a.tif", "b.tif"), "out", replace(JOB, noise="model.json")).rows:
        assert read(row.output).record["noise"] == model.to_dict()
    with pytest.raises(InputError, match=r"missing\.json"):
        replace(JOB, noise="missing.json")


def test_summary_escapes_formula_prefixes():
    rows = read_summary(run_batch(write_noisy_images("=1+1.tif", "@a,b.tif"), "-out", JOB))
    assert [row["input"] for row in rows] == ["'=1+1.tif", "'@a,b.tif"]
    assert rows[0]["output"].startswith("'-out")


def test_cancellation_keeps_completed_outputs_and_writes_the_summary():
    cancel = threading.Event()
    with pytest.raises(Cancelled):
        run_batch(
            write_noisy_images("a.tif", "b.tif"), "out", JOB, cancel=cancel, on_row=lambda _: cancel.set()
        )
    assert sorted(path.name for path in Path("out").iterdir()) == ["a_restored.tif", "summary.csv"]


def test_failed_row_keeps_its_hints_and_releases_the_traceback():
    Path("out").mkdir()
    Path("out/a_restored.tif").touch()
    (row,) = run_batch(write_noisy_images("a.tif"), "out", JOB).rows
    (error,) = row.messages
    assert [hint.options for hint in error.hints] == [{"overwrite": True}]
    assert error.__traceback__ is None
