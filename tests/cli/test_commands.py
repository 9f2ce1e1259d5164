import csv
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import tifffile

from napari_restore import NoiseModel, restore_repeats
from napari_restore.cli.console import COMMAND_SYNTAX
from napari_restore.core.errors import Hint, InputWarning
from napari_restore.core.modes import Mode
from napari_restore.files import job
from napari_restore.io import read
from napari_restore.io.conversion import DtypeConverter
from napari_restore.samples import fluorescence
from napari_restore.settings import OPTIONS

SAMPLE = fluorescence(size=64)


@pytest.fixture(autouse=True)
def _write_inputs(tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", SAMPLE.data, imagej=True, metadata={"axes": "ZYX"})
    tifffile.imwrite(tmp_path / "one.tif", SAMPLE.data[0])


def test_repeats_command_matches_the_api_and_reuses_saved_noise(run_cli):
    process = run_cli("repeats", "stack.tif", "-o", "out.tif", "--save-noise", "noise.json", "--uncertainty")
    expected = restore_repeats(SAMPLE.data)
    assert process.status == 0
    assert str(expected) in process.out
    assert "100%" in process.err
    assert np.array_equal(tifffile.imread("out.tif"), expected.image)
    assert np.allclose(tifffile.imread("out_uncertainty.tif"), expected.uncertainty)
    assert NoiseModel.load("noise.json").to_dict() == expected.noise.to_dict()
    assert run_cli("repeats", "stack.tif", "-o", "again.tif", "--noise", "noise.json", "--quiet").out == ""
    assert np.array_equal(tifffile.imread("again.tif"), expected.image)


def test_flags_are_passed_to_the_api(run_cli):
    arguments = (
        "--prior Smooth --strength 0.5 --no-align --weights 1,1,2,2 --noise 9 --dtype input --spacing 2x3"
    )
    assert run_cli("repeats", "stack.tif", "-o", "out.zarr/", *arguments.split()).status == 0
    image = read("out.zarr")
    expected = restore_repeats(
        SAMPLE.data, prior="smooth", strength=0.5, align=False, weights=(1, 1, 2, 2), noise=9, spacing=(2, 3)
    )
    assert (image.data.dtype, image.spacing) == (np.uint16, (2, 3))
    assert np.array_equal(image.data, expected.image.round())


@pytest.mark.parametrize("mode", Mode)
def test_help_lists_the_settings_and_outputs_of_the_mode(run_cli, mode):
    words = run_cli(mode.value, "--help").out.split()
    for name, spec in OPTIONS.items():
        assert ("--" + name.replace("_", "-") in words) == (mode in spec.modes)
        assert ("".join(spec.description.split()) in "".join(words)) == (mode in spec.modes)
    assert {"--uncertainty", "--residual"} <= set(words)
    for flag in ("--average", "--penalty", "--first-penalty", "--disagreement", "--no-align"):
        assert (flag in words) == (mode is Mode.REPEATS)


def test_help_does_not_import_slow_libraries():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "napari_restore", "image", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rsplit("|", 1)[-1].strip() for line in process.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "numba", "napari", "qtpy", "dask"}


def test_batch_reports_failures_and_escapes_file_names(run_cli):
    Path("[bold] one.tif").write_bytes(Path("one.tif").read_bytes())
    Path("[red]\x1b[2J.tif").write_text("not an image")
    process = run_cli("image", "*.tif", "-o", "out/", "--prior", "smooth")
    assert process.status == 1
    assert "[bold] one.tif" in process.out
    assert "3 done, 0 skipped, 1 failed" in process.out
    assert process.err.splitlines()[-1].startswith(r"Error: Cannot read [red]\x1b[2J.tif")
    assert "\x1b[2J" not in process.out + process.err
    assert run_cli("image", "one.tif", "stack.tif", "-o", "out", "--prior", "smooth", "--resume").status == 0


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("image missing.tif -o a.tif", "no such file"),
        ("image one.tif -o stack.tif", "--overwrite"),
        ("image one.tif -o one.tif --overwrite", "never replaced"),
        ("image one.tif -o a.jpg", "no extension of an output format"),
        ("image one.tif -o one.tif/a.tif", "Cannot write"),
        ("image stack.tif -o a.png", "Write a TIFF"),
        ("image one.tif stack.tif -o a.tif", "need an output directory"),
        ("image one.tif -o out/ --strength -1", "strength must be"),
        ("image one.tif -o out/ --threads 0", "threads must be"),
        ("image one.tif -o out/ --save-noise n.json", "one output file"),
        ("image one.tif -o a.tif --noise n.json", "n.json"),
        ("image one.tif -o a.tif --spacing 0,5,0,5", "2 positive numbers"),
        ("image one.tif -o a.tif --axes QX", "unknown label"),
        ("image one.tif -o a.tif --axes ZY", "axes 'ZY' must include"),
        ("repeats one.tif -o a.tif", "only one frame"),
        ("repeats one.tif -o a.tif", "use the image command."),
        ("image stack.tif -o a.tif --axes RYX", "use the repeats command."),
        ("image one.tif -o a.tif --series 1", "use --series 0."),
        ("demo nothing", "Choose one of"),
    ],
)
def test_invalid_arguments_print_one_line_and_write_nothing(run_cli, arguments, expected_message):
    process = run_cli(*arguments.split())
    assert process.status == 1
    (line,) = process.err.splitlines()
    assert expected_message in line
    assert sorted(path.name for path in Path().iterdir()) == ["one.tif", "stack.tif"]


def test_sigterm_leaves_no_partial_output(run_cli, monkeypatch):
    monkeypatch.setattr(DtypeConverter, "read_region", lambda *_: signal.raise_signal(signal.SIGTERM))
    assert run_cli("image", "one.tif", "-o", "out/a.tif", "--prior", "smooth").status == 130
    assert not list(Path("out").iterdir())


@pytest.mark.parametrize(
    ("hint", "expected"),
    [
        (Hint("For Z", Mode.IMAGE, {"axes": "ZYX"}), "For Z, use the image command with --axes ZYX."),
        (Hint("To skip it", options={"align": False}), "To skip it, use --no-align."),
        (Hint("To stream it", options={"lazy": True}), "To stream it, use lazy=True in the Python API."),
        (
            Hint("For both", options={"overwrite": True, "mi_weight": 2}),
            "For both, use --overwrite and --mi-weight 2.",
        ),
    ],
)
def test_hints_are_rendered_in_command_syntax(hint, expected):
    assert hint.format_message(COMMAND_SYNTAX) == expected


def test_file_name_that_resembles_a_hint_is_printed_verbatim(run_cli):
    assert "Cannot read a align=False.tif:" in run_cli("image", "a align=False.tif", "-o", "a.tif").err


@pytest.mark.parametrize("arguments", ["one.tif -o a.tif", "one.tif stack.tif -o out/"])
def test_ignored_option_prints_one_warning(run_cli, arguments):
    process = run_cli("image", *arguments.split(), "--prior", "smooth", "--mu", "2", "--quiet")
    assert (process.status, process.out) == (0, "")
    assert process.err == "Warning: The option mu (2.0) has no effect here. To apply it, use --prior lines.\n"


def test_batch_renders_notes_and_errors_in_command_syntax(run_cli):
    np.save("planes.npy", SAMPLE.data)
    Path("out").mkdir()
    Path("out/one_restored.tif").touch()
    process = run_cli("image", "one.tif", "planes.npy", "-o", "out/", "--prior", "smooth")
    error_line, summary = process.err.splitlines()[-1], Path("out/summary.csv").read_text("utf-8-sig")
    assert error_line.startswith("Error: one.tif: Output path")
    assert error_line.endswith("use --overwrite.")
    assert "use --axes ZYX." in process.out
    assert "use --overwrite." in summary
    assert "use --axes ZYX." in summary


@pytest.mark.parametrize("flags", [[], ["--quiet"]])
def test_warning_during_a_job_is_printed_once_per_input_and_stored_in_its_row(run_cli, monkeypatch, flags):
    restore_image = job.RESTORE_FUNCTIONS[Mode.IMAGE]

    def restore_with_warning(data, **options):
        for _ in range(2 * (data.ndim == 2)):
            warnings.warn(
                InputWarning("Unmeasured noise.", Hint("To set it", options={"noise": 2})), stacklevel=1
            )
        return restore_image(data, **options)

    monkeypatch.setitem(job.RESTORE_FUNCTIONS, Mode.IMAGE, restore_with_warning)
    tifffile.imwrite("two.tif", SAMPLE.data[1])
    expected = "Unmeasured noise. To set it, use --noise 2."
    process = run_cli("image", "one.tif", "stack.tif", "two.tif", "-o", "out/", "--prior", "smooth", *flags)
    lines = [line for line in (process.out + process.err).splitlines() if expected in line]
    assert lines == [f"Warning: one.tif: {expected}", f"Warning: two.tif: {expected}"]
    with Path("out/summary.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["message"] for row in csv.DictReader(file)] == [expected, "", expected]
    assert run_cli("image", "one.tif", "-o", "a.tif", "--prior", "smooth", *flags).err.count(expected) == 1


@pytest.mark.parametrize("arguments", ["image data -o out/", "repeats data -o a.tif"])
def test_skipped_subdirectory_is_named_even_when_quiet(run_cli, arguments):
    Path("data/day2").mkdir(parents=True)
    for name in ("data/a.tif", "data/day2/b.tif"):
        tifffile.imwrite(name, SAMPLE.data, imagej=True)
    process = run_cli(*arguments.split(), "--prior", "smooth", "--quiet")
    assert process.status == 0
    assert f"Warning: Skipped subdirectories that contain images: {Path('data/day2')}." in process.err


def test_save_noise_does_not_replace_the_given_noise_model(run_cli):
    run_cli("image", "one.tif", "-o", "a.tif", "--prior", "smooth", "--save-noise", "n.json")
    process = run_cli(
        "image", "one.tif", "-o", "b.tif", "--noise", "n.json", "--save-noise", "n.json", "--overwrite"
    )
    assert process.status == 1
    assert "never replaced" in process.err


def test_png_of_low_counts_keeps_their_sum(run_cli):
    counts = np.random.default_rng(0).poisson(0.2, (96, 96)).astype(np.uint8)
    tifffile.imwrite("counts.tif", counts)
    assert run_cli("image", "counts.tif", "-o", "a.png", "--prior", "smooth").status == 0
    assert read("a.png").data.sum() == pytest.approx(counts.sum(), rel=0.03)
