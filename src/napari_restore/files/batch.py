"""Restoration of many files, which continues after failures and writes a summary table."""

import csv
import os
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, Literal

from ..core.atomic import find_unused_path, write_atomically
from ..core.errors import (
    PYTHON_SYNTAX,
    Cancelled,
    Hint,
    HintedException,
    HintSyntax,
    InputError,
    InputWarning,
)
from ..core.execution import CancelEvent, ProgressCallback
from ..core.paths import AnyPath, is_zarr_store
from ..io import read
from ..io.image import format_shape
from ..io.reading import read_result_record
from ..io.registry import OUTPUT_FORMATS, TIFF, detect_input_format, split_extension
from ..noise.model import NoiseModel
from ..settings import Settings
from .job import RestorationJob, run_job
from .protection import ProtectedInputs
from .resume import find_outdated_reason
from .selection import exclude_results, expand_directories
from .warning_capture import capture_input_warnings

SUMMARY_NAME = "summary.csv"
SUMMARY_VERSION = 1
# The columns and the values of "status" are a file format.
_SUMMARY_COLUMNS = [
    "input", "output", "status", "message", "shape", "axes", "noise_sigma", "gain_db", "seconds", "report",
    "format_version",
]  # fmt: skip
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n")  # a spreadsheet would evaluate such a cell


@dataclass(frozen=True)
class BatchRow:
    """The outcome for one input."""

    input: Path
    output: Path
    status: Literal["done", "skipped", "failed"]
    messages: tuple[HintedException, ...] = ()  # the error of a failure, or else the notes on the input
    details: Mapping[str, Any] = field(default_factory=dict)  # the summary columns from the output's record
    seconds: float | None = None
    warnings: tuple[InputWarning, ...] = ()  # emitted while this input was processed

    def format_message(self, syntax: HintSyntax) -> str:
        """Return `messages` and `warnings` as one line."""
        messages = (*self.messages, *self.warnings)
        return " ".join(word for message in messages for word in message.format_message(syntax).split())


@dataclass(frozen=True)
class Batch:
    rows: list[BatchRow]
    summary: Path  # of the CSV file
    warnings: tuple[InputWarning, ...] = ()  # on images that were skipped, such as those in subdirectories
    notes: tuple[InputWarning, ...] = ()  # on earlier results that were excluded from the inputs

    @property
    def failures(self) -> list[BatchRow]:
        return [row for row in self.rows if row.status == "failed"]


def run_batch(
    inputs: Sequence[AnyPath],
    output_directory: AnyPath,
    job: RestorationJob,
    *,
    resume: bool = False,
    syntax: HintSyntax = PYTHON_SYNTAX,
    progress: ProgressCallback | None = None,
    cancel: CancelEvent | None = None,
    on_row: Callable[[BatchRow], object] | None = None,
) -> Batch:
    """Write NAME_restored for each input, and a summary table even if the batch is cancelled.

    Parameters
    ----------
    inputs : sequence of path-like
        Images, or directories that stand for the images in them. Earlier results among them are excluded.
    resume : bool
        Whether to skip an input whose outputs all exist and have the digest of that input and `job`.
    syntax : HintSyntax
        Renders the hints in the summary.
    progress, cancel
        As for `restore_image`.
    on_row : callable, optional
        Called after each input.
    """
    directory = Path(output_directory)
    if directory.is_file() or is_zarr_store(directory):
        raise InputError(f"{directory} is a file or a zarr store, and a batch needs an output directory.")
    sources, skip_warnings = expand_directories([Path(path) for path in inputs])
    sources, notes = exclude_results(sources)
    output_paths = _assign_output_paths(sources, directory, job)
    protected_inputs = job.protect_inputs(list(output_paths))
    if protected_inputs.is_inside_store(directory / SUMMARY_NAME):
        raise InputError(f"{directory} is inside an input's zarr store. Choose another output directory.")
    # These concern the job, so they are emitted once and not for each input.
    option_warnings = {str(item): item for item in Settings(**job.options).find_ignored_options(job.mode)}
    for warning in option_warnings.values():
        warnings.warn(warning, stacklevel=2)
    rows: list[BatchRow] = []
    overwrite_summary = (resume or job.overwrite) and directory / SUMMARY_NAME not in protected_inputs
    write_summary = partial(_write_summary, rows, directory, syntax, overwrite=overwrite_summary)

    def report_progress(fraction: float) -> None:
        if progress is not None:
            progress((len(rows) + fraction) / len(output_paths))

    try:
        for source, output_path in output_paths.items():
            if cancel is not None and cancel.is_set():
                raise Cancelled
            captured: list[InputWarning] = []
            with capture_input_warnings(captured.append):
                row = _process_input(
                    source, output_path, job, protected_inputs, resume, report_progress, cancel
                )
            rows.append(
                replace(row, warnings=tuple(item for item in captured if str(item) not in option_warnings))
            )
            report_progress(0)
            if on_row is not None:
                on_row(rows[-1])
    except Cancelled, KeyboardInterrupt:
        if rows:
            write_summary()
        raise
    return Batch(rows, write_summary(), skip_warnings, notes)


def _process_input(
    source: Path,
    output_path: Path,
    job: RestorationJob,
    protected_inputs: ProtectedInputs,
    resume: bool,
    progress: ProgressCallback,
    cancel: CancelEvent | None,
) -> BatchRow:
    start_time = perf_counter()
    try:
        paths = job.get_output_paths(output_path).values()
        for path in paths:
            protected_inputs.check_output(path)
        if resume and any(path.exists() for path in paths):
            if (reason := find_outdated_reason(source, output_path, job, cancel)) is None:
                return BatchRow(source, output_path, "skipped", details=_summarize_output(output_path))
            if not job.overwrite:
                raise InputError(
                    f"{reason} Choose another directory.",
                    Hint("To restore the input again and replace its outputs", options={"overwrite": True}),
                )
        notes = run_job([source], output_path, job, progress=progress, cancel=cancel).notes
        seconds = round(perf_counter() - start_time, 2)
        return BatchRow(source, output_path, "done", notes, _summarize_output(output_path), seconds)
    except Cancelled:
        raise
    except InputError as error:  # copied, because its traceback would keep the input's arrays alive
        return BatchRow(source, output_path, "failed", (type(error)(error.message, *error.hints),))
    except Exception as error:  # not even a bug on one file may abort the batch
        return BatchRow(source, output_path, "failed", (InputError(f"{type(error).__name__}: {error}"),))


def _summarize_output(path: Path) -> dict[str, Any]:
    record = read(path, load=False).record or {}
    channels = NoiseModel.from_dict(record["noise"]).channels
    return {
        "shape": format_shape(record["geometry"]["shape"]),
        "axes": record["geometry"]["axes"],
        "noise_sigma": " ".join(f"{channel.sigma:.4g}" for channel in channels),  # of one frame
        "gain_db": None if record["gain_db"] is None else round(record["gain_db"], 2),
        "report": record["report"],
    }


def _assign_output_paths(sources: Sequence[Path], directory: Path, job: RestorationJob) -> dict[Path, Path]:
    """Return a unique output for each input. Equal stems are qualified by extension, parent or index."""
    unique_sources = {_resolve_parent(source): source for source in sources}
    stems = {path: split_extension(path)[0] for path in unique_sources}
    qualifiers: list[Callable[[int, Path], str]] = [
        lambda _, path: path.name.replace(".", "_"),
        lambda _, path: f"{path.parent.name}_{stems[path]}",
        lambda index, path: f"{stems[path]}_{index + 1}",
    ]
    for qualify in qualifiers:
        counts = Counter(stem.casefold() for stem in stems.values())  # many file systems ignore case
        stems = {
            path: qualify(index, path) if counts[stem.casefold()] > 1 else stem
            for index, (path, stem) in enumerate(stems.items())
        }
    outputs = {
        unique_sources[path]: directory / f"{stem}_restored{_select_extension(path, job)}"
        for path, stem in stems.items()
    }
    # Where all inputs are results, a pattern such as *.tif also matches what an earlier batch made of them.
    generated = {
        _resolve_parent(path) for output in outputs.values() for path in job.get_output_paths(output).values()
    }
    return {
        source: output
        for source, output in outputs.items()
        if _resolve_parent(source) not in generated or read_result_record(source) is None
    }


def _resolve_parent(path: Path) -> Path:
    """Return the absolute path, in which a link keeps its own name because it is an input of its own."""
    return path.resolve() if path.name in ("", os.pardir) else path.parent.resolve() / path.name


def _select_extension(source: Path, job: RestorationJob) -> str:
    """Default to the input's format if it can be written with floats, and otherwise to TIFF."""
    input_format = OUTPUT_FORMATS.get(detect_input_format(source).name, TIFF)
    default_format = input_format if input_format.supports_float else TIFF
    return (OUTPUT_FORMATS[job.format] if job.format else default_format).extensions[0]


def _write_summary(rows: Sequence[BatchRow], directory: Path, syntax: HintSyntax, *, overwrite: bool) -> Path:
    table = []
    for row in rows:
        cells = {**row.details, "input": row.input, "output": row.output, "status": row.status}
        cells.update(message=row.format_message(syntax), seconds=row.seconds, format_version=SUMMARY_VERSION)
        table.append([_escape_cell(cells.get(column)) for column in _SUMMARY_COLUMNS])
    path = directory / SUMMARY_NAME
    if not (overwrite and _is_superseded(path, {_escape_cell(row.input) for row in rows})):
        path = find_unused_path(path)
    # Excel needs the byte order mark to detect UTF-8.
    with (
        write_atomically([path], overwrite=True) as (temporary_path,),
        temporary_path.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file,
    ):
        csv.writer(file).writerows([_SUMMARY_COLUMNS, *table])
    return path


def _is_superseded(path: Path, inputs: set[object]) -> bool:
    """Return whether `path` is a summary that lists no other inputs than `inputs`."""
    if not path.is_file():
        return False
    with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        rows = csv.reader(file)
        return next(rows, None) == _SUMMARY_COLUMNS and all(row[0] in inputs for row in rows if row)


def _escape_cell(value: object) -> object:
    if not isinstance(value, str | Path):
        return value
    text = " ".join(line.strip() for line in value.splitlines()) if isinstance(value, str) else str(value)
    return "'" * text.lstrip(" ").startswith(_FORMULA_PREFIXES) + text
