"""Conversion of command-line arguments to a job, and the printing of its outcome."""

import os
import re
import signal
from collections import Counter
from dataclasses import replace
from functools import partial
from glob import glob
from pathlib import Path
from textwrap import indent
from typing import Any

from ..core.atomic import check_output_path
from ..core.errors import InputError
from ..core.modes import Mode
from ..core.paths import is_zarr_store
from ..files.batch import BatchRow, run_batch
from ..files.job import RestorationJob, run_job
from ..files.selection import expand_directories
from ..io.reading import ReadError
from ..io.registry import DICOM, detect_format
from ..settings import OPTIONS
from .console import COMMAND_SYNTAX, print_error, print_message, print_warning, show_progress
from .options import format_flag, get_file_outputs


def run_command(
    mode: Mode,
    *,
    inputs: list[str],
    output: str,
    resume: bool,
    save_noise: str | None,
    quiet: bool,
    **flags: Any,
) -> int:
    """Run a mode's subcommand with the arguments of `build_signature`, and return the exit status."""
    # Schedulers stop a job with SIGTERM. Handling it as Ctrl-C removes the temporary files.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    job = _build_job(mode, flags)
    paths = [path for pattern in inputs for path in _expand_glob(pattern)]
    output_path = Path(output).expanduser()
    if _is_output_directory(output, output_path):
        if save_noise:
            raise InputError(
                "--save-noise needs one output file. Save the model of a typical input, then pass it to the "
                "batch with --noise."
            )
        return _restore_batch(paths, output_path, job, resume=resume, quiet=quiet)
    if resume:
        raise InputError("--resume is for batches, which need an output directory, as in -o restored/.")
    sources, skip_warnings = expand_directories(paths)
    for warning in skip_warnings:
        print_warning(warning)
    if len(sources) > 1 and not mode.reduced_axis:
        advice = " For the slices of a volume, pass their directory." * (detect_format(sources[0]) is DICOM)
        raise InputError(f"{len(sources)} inputs need an output directory, as in -o restored/.{advice}")
    _restore_input(sources, output_path, job, Path(save_noise).expanduser() if save_noise else None, quiet)
    return 0


def _build_job(mode: Mode, flags: dict[str, Any]) -> RestorationJob:
    if (dtype := flags["dtype"].lower()) not in ("float32", "input"):
        raise InputError(f"--dtype must be float32 or input, not {flags['dtype']!r}.")
    options = {
        name: _parse_numbers(name, value) if spec.value_type is tuple else value
        for name, spec in OPTIONS.items()
        if (value := flags.get(name)) is not None
    }
    return RestorationJob(
        mode=mode,
        axes=flags["axes"],
        spacing=_parse_numbers("spacing", flags["spacing"]),
        series=flags["series"],
        options=options,
        noise=_parse_noise(flags["noise"]),
        keep=[name for name in get_file_outputs(mode) if flags[name]],
        format=flags["format"] and flags["format"].lower(),
        keep_dtype=dtype == "input",
        overwrite=flags["overwrite"],
        threads=flags["threads"],
    )


def _restore_input(
    sources: list[Path], output_path: Path, job: RestorationJob, noise_path: Path | None, quiet: bool
) -> None:
    if noise_path:
        job.protect_inputs(sources).check_output(noise_path)
        check_output_path(noise_path, job.overwrite)
        if detect_format(noise_path):
            raise InputError(f"--save-noise {noise_path} has the extension of an image. Use .json.")
    with show_progress("Restoring", quiet=quiet) as progress:
        outcome = run_job(sources, output_path, job, progress=progress)
    if noise_path:
        noise_path.parent.mkdir(parents=True, exist_ok=True)
        outcome.result.noise.save(noise_path, overwrite=job.overwrite)
    if not quiet:
        for note in outcome.notes:
            print_message(note.format_message(COMMAND_SYNTAX))
        print_message(str(outcome.result))
        for path in filter(None, (*outcome.output_paths, noise_path)):
            print_message(f"Wrote {path}")


def _restore_batch(
    paths: list[Path], directory: Path, job: RestorationJob, *, resume: bool, quiet: bool
) -> int:
    on_row = partial(_print_row, quiet=quiet)
    with show_progress("Restoring", quiet=quiet) as progress:
        batch = run_batch(
            paths, directory, job, resume=resume, syntax=COMMAND_SYNTAX, progress=progress, on_row=on_row
        )
    for warning in batch.warnings:
        print_warning(warning)
    if not quiet:
        for note in batch.notes:
            print_message(note.format_message(COMMAND_SYNTAX))
        counts = Counter(row.status for row in batch.rows)
        totals = f"{counts['done']} done, {counts['skipped']} skipped, {counts['failed']} failed"
        print_message(f"{totals}. The summary is in {batch.summary}")
    for row in batch.failures:
        prefix = "" if isinstance(row.messages[0], ReadError) else f"{row.input}: "
        print_error(prefix + _format_messages(row))
    return 1 if batch.failures else 0


def _print_row(row: BatchRow, *, quiet: bool) -> None:
    for warning in row.warnings:
        print_warning(warning, f"{row.input}: ")
    if quiet:
        return
    print_message(f"{row.status:8}{row.input}" + ("" if row.status == "failed" else f" -> {row.output}"))
    if row.status == "done":
        text = f"{_format_messages(row)}\n{row.details['report']}"
        print_message(indent(text.strip(), " " * 8))


def _format_messages(row: BatchRow) -> str:
    """Return the row's error or notes, without the warnings that `_print_row` has printed."""
    return replace(row, warnings=()).format_message(COMMAND_SYNTAX)


def _expand_glob(pattern: str) -> list[Path]:
    """Expand a pattern that the shell did not, for example because it was quoted."""
    path = Path(pattern).expanduser()
    return [path] if path.exists() else [Path(match) for match in sorted(glob(str(path)))] or [path]  # noqa: PTH207


def _is_output_directory(argument: str, path: Path) -> bool:
    if is_zarr_store(path) or ((file_format := detect_format(path)) and file_format.is_directory):
        return False  # shell completion appends a slash to a store's name
    return argument.endswith(("/", os.sep)) or path.is_dir() or not path.suffix


def _parse_numbers(name: str, text: str | None) -> tuple[float, ...] | None:
    try:
        return None if text is None else tuple(map(float, re.split(r"[\s,;x]+", text.strip("()[] "))))
    except ValueError:
        raise InputError(f"{format_flag(name)} takes comma-separated numbers, not {text!r}.") from None


def _parse_noise(text: str | None) -> float | str | None:
    try:
        return text if text is None or Path(text).is_file() else float(text)
    except ValueError:
        return text
