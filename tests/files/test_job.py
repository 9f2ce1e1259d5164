import numpy as np
import pytest
import tifffile
from dicom_files import PATIENT_NAME, save_series
from PIL import Image

from napari_restore import InputError, restore_image, restore_repeats
from napari_restore.core.modes import Mode
from napari_restore.files import job
from napari_restore.files.job import RestorationJob, run_job
from napari_restore.io import read
from napari_restore.samples import fluorescence

FAST_OPTIONS = {"prior": "smooth"}
FRAMES = fluorescence(size=48).data


def write_ome_tiff(path, data, axes, **metadata):
    tifffile.imwrite(path, data, ome=True, photometric="minisblack", metadata={"axes": axes, **metadata})
    return path


@pytest.mark.parametrize("is_streamed", [False, True])
def test_outputs_match_the_api_and_the_record_reproduces_them(tmp_path, monkeypatch, is_streamed):
    if is_streamed:
        monkeypatch.setattr(job, "MAX_IN_MEMORY_BYTES", 0)
    source = write_ome_tiff(tmp_path / "a.tif", FRAMES, "ZYX", PhysicalSizeX=0.1, PhysicalSizeY=0.1)
    fractions, output_names = [], ("uncertainty", "residual", "penalty", "disagreement", "average")
    outcome = run_job(
        [source],
        tmp_path / "b.ome.tif",
        RestorationJob(mode=Mode.REPEATS, options=FAST_OPTIONS, keep=output_names),
        progress=fractions.append,
    )
    assert outcome.result.lazy == is_streamed
    assert fractions == sorted(fractions)
    image = read(tmp_path / "b.ome.tif")
    assert (image.axes, image.spacing, image.data.dtype) == ("YX", (0.1, 0.1), np.float32)
    expected = restore_repeats(FRAMES, **image.record["settings"])
    assert np.array_equal(image.data, expected.image)
    assert image.record["report"] == str(expected)
    for name in output_names:
        assert np.allclose(read(tmp_path / f"b_{name}.ome.tif").data, getattr(expected, name), atol=1e-3)


def test_rgba_png_keeps_its_alpha_and_dtype(tmp_path):
    pixels = np.moveaxis(FRAMES // 2, 0, -1).astype(np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    run_job([tmp_path / "a.png"], tmp_path / "b.png", RestorationJob(options=FAST_OPTIONS, keep=["residual"]))
    restored = read(tmp_path / "b.png").data
    assert np.array_equal(restored[..., 3], pixels[..., 3])
    assert np.array_equal(
        restored, restore_image(pixels, axes="YXC", alpha=True, **FAST_OPTIONS).image.round()
    )
    assert read(tmp_path / "b_residual.tif").data.dtype == np.float32


@pytest.mark.parametrize("name", ["b.tif", "b.ome.tif", "b.nii", "b.zarr"])
def test_output_contains_no_patient_data(tmp_path, name):
    directory = save_series(tmp_path / PATIENT_NAME, FRAMES, range(4), RescaleSlope=1, RescaleIntercept=-1024)
    run_job([directory], tmp_path / "out" / name, RestorationJob(options=FAST_OPTIONS, keep_dtype=True))
    content = b"".join(path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert PATIENT_NAME.encode() not in content.replace(b"\0", b"")  # ImageJ's text is UTF-16
    image = read(tmp_path / "out" / name)
    assert image.data.mean() == pytest.approx(FRAMES.mean() - 1024, abs=1)
    assert np.allclose(image.affine, read(directory).affine)


def test_input_is_never_replaced(tmp_path):
    source = write_ome_tiff(tmp_path / "a_residual.tif", FRAMES, "ZYX")
    (tmp_path / "link.tif").symlink_to(source)
    original_bytes = source.read_bytes()
    for name in ("a_residual.tif", "link.tif", "a.tif"):
        with pytest.raises(InputError, match="never replaced"):
            run_job([source], tmp_path / name, RestorationJob(overwrite=True, keep=["residual"]))
    assert source.read_bytes() == original_bytes


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"keep": ["penalty"]}, "use restore_repeats"),
        ({"keep": ["levels"]}, "several arrays"),
        ({"format": "jpeg"}, "format must be one of"),
    ],
)
def test_invalid_job_raises_on_construction(fields, expected_message):
    with pytest.raises(InputError, match=expected_message):
        RestorationJob(**fields)


def test_digest_matches_that_of_release_0_1_0(tmp_path):
    (source := tmp_path / "a.tif").write_bytes(b"pixels")
    options = {"prior": "Smooth", "strength": 1, "weights": [1, 2], "align": False}
    repeats_job = RestorationJob(Mode.REPEATS, "RYX", (2.0, 3.0), 1, options, 9.0, keep_dtype=True)
    assert repeats_job.compute_digest([source]) == "e9aa258116c9be7a"
