import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from dicom_files import save_series

from napari_restore import InputError
from napari_restore.files.batch import run_batch
from napari_restore.files.digest import hash_inputs
from napari_restore.files.job import RestorationJob, run_job

JOB = RestorationJob(options={"prior": "smooth"}, keep=["residual"])


def resume_batch(job=JOB):
    (row,) = run_batch(["a.tif"], "out", job, resume=True).rows
    return row


def flip_last_bit(path):
    """Change the content, and keep the size and the modification time."""
    status, content = path.stat(), path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_change_at_the_end_of_a_large_input_is_not_skipped(write_inputs):
    (path,) = write_inputs("a.tif", shape=(200, 200))
    assert [resume_batch().status, resume_batch().status] == ["done", "skipped"]
    flip_last_bit(path)
    assert "another input" in resume_batch().messages[0].message


def test_hash_covers_every_file_of_a_series_or_store(tmp_path):
    series = save_series(tmp_path / "ct", np.zeros((20, 4, 4), np.uint16), range(20))
    zarr.create_array(tmp_path / "a.zarr", data=np.ones((20, 4)), chunks=(1, 4), zarr_format=2)
    for source in (series, tmp_path / "a.zarr"):
        paths, hashes = list(source.iterdir()), {hash_inputs([source])}
        for path in paths:
            flip_last_bit(path)
            hashes.add(hash_inputs([source]))
        assert len(hashes) == len(paths) + 1


def test_hash_covers_the_other_files_of_an_ome_tiff(tmp_path):
    planes = "".join(
        f'<TiffData FirstZ="{z}"><UUID FileName="{z}.ome.tif">urn:uuid:{z}</UUID></TiffData>'
        for z in range(2)
    )
    sizes = 'SizeX="4" SizeY="4" SizeZ="2" SizeC="1" SizeT="1"'
    for z in range(2):
        xml = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{z}"><Image>'
            f'<Pixels DimensionOrder="XYZCT" Type="uint8" {sizes}>{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(tmp_path / f"{z}.ome.tif", np.ones((4, 4), np.uint8), description=xml, metadata=None)
    original_hash = hash_inputs([tmp_path / "0.ome.tif"])
    flip_last_bit(tmp_path / "1.ome.tif")
    assert hash_inputs([tmp_path / "0.ome.tif"]) != original_hash


def test_side_output_of_other_settings_is_not_accepted(write_inputs):
    write_inputs("a.tif")
    stronger_job = replace(JOB, options={**JOB.options, "strength": 2})
    resume_batch()
    resume_batch(replace(stronger_job, keep=[], overwrite=True))
    assert "a_restored_residual.tif was made from" in resume_batch(stronger_job).messages[0].message
    assert resume_batch(replace(stronger_job, overwrite=True)).status == "done"
    assert resume_batch(stronger_job).status == "skipped"


@pytest.mark.parametrize(
    ("damage", "expected_message"),
    [
        (Path.unlink, "is missing"),
        (lambda path: path.write_bytes(b"truncated"), "no record"),
        (Path("out/a_restored.tif").copy, "no record"),
    ],
)
def test_missing_or_foreign_side_output_is_not_accepted(write_inputs, damage, expected_message):
    write_inputs("a.tif")
    resume_batch()
    damage(Path("out/a_restored_residual.tif"))
    assert expected_message in resume_batch().messages[0].message
    assert resume_batch(replace(JOB, overwrite=True)).status == "done"


@pytest.mark.parametrize("is_reverted", [False, True])
def test_input_that_changes_during_the_job_gives_no_output(write_inputs, is_reverted):
    (path,) = write_inputs("a.tif")
    fractions = []

    def modify_input(fraction):
        if not fractions:
            flip_last_bit(path)
            if is_reverted:
                flip_last_bit(path)
                os.utime(path, (0, 0))
        fractions.append(fraction)

    with pytest.raises(InputError, match="changed during"):
        run_job([path], Path("out/b.tif"), JOB, progress=modify_input)
    assert not list(Path("out").iterdir())
