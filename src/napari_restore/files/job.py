"""One restoration from input files to output files, as the commands and batches run it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..api import RESTORE_FUNCTIONS
from ..core.atomic import check_output_path, write_atomically
from ..core.errors import InputError, InputWarning
from ..core.execution import CancelEvent, ProgressCallback, create_context, resolve_thread_count
from ..core.modes import Mode
from ..io import build_record
from ..io.lazy_array import MAX_IN_MEMORY_BYTES
from ..io.registry import OUTPUT_FORMATS, TIFF, detect_format, split_extension
from ..io.writing import check_disk_space, get_output_image, select_writer, write_slabs
from ..noise.model import NoiseModel
from ..pipeline.fitting import NoiseOption
from ..pipeline.outputs import OUTPUTS, validate_optional_outputs
from ..pipeline.result import Restoration
from ..settings import DEFAULTS, Settings
from .digest import hash_inputs, sample_inputs, stat_inputs
from .inputs import open_input
from .protection import ProtectedInputs
from .selection import exclude_results

DIGEST_KEY = "job_sha256"  # the record's entry for `RestorationJob.compute_full_digest`
_DIGEST_MODES = {Mode.IMAGE: False, Mode.REPEATS: True}  # as in stored digests; other modes use their value


@dataclass(frozen=True)
class RestorationJob:
    """The processing of each input. Construction rejects what would fail for every file of a batch."""

    mode: Mode = Mode.IMAGE
    axes: str | None = None  # overrides the file's
    spacing: Sequence[float] | None = None  # of the spatial axes; overrides the file's
    series: int | None = None  # as for `io.read`
    options: Mapping[str, Any] = field(default_factory=dict)  # keys of `settings.OPTIONS`
    noise: NoiseOption | None = None
    keep: Sequence[str] = ()  # the optional outputs to write beside the image
    format: str | None = None  # a key of `OUTPUT_FORMATS`
    keep_dtype: bool = False  # write the image in the input's dtype instead of float32
    overwrite: bool = False
    threads: int | None = None
    noise_path: Path | None = None  # set if `noise` is a path, so that no output replaces that file

    def __post_init__(self) -> None:
        settings = Settings.from_options(**self.options)
        resolve_thread_count(self.threads)
        if names := [name for name in self.keep if name in OUTPUTS and not OUTPUTS[name].is_single_array]:
            raise InputError(f"The output {names[0]!r} has several arrays, and cannot be written as a file.")
        validate_optional_outputs(self.keep, self.mode, settings.to_dict())
        if self.format not in (None, *OUTPUT_FORMATS):
            raise InputError(f"format must be one of {', '.join(OUTPUT_FORMATS)}, not {self.format!r}.")
        if isinstance(self.noise, str | PathLike):
            object.__setattr__(self, "noise_path", Path(self.noise))
            object.__setattr__(self, "noise", NoiseModel.load(self.noise))

    def get_output_paths(self, image_path: Path) -> dict[str, Path]:
        """Return the path of each output. The image is last, so that its existence implies the others'."""
        stem, extension = split_extension(image_path)
        extension = extension if _supports_float(image_path) else TIFF.extensions[0]
        paths = {name: image_path.with_name(f"{stem}_{name}{extension}") for name in self.keep}
        return paths | {"image": image_path}

    def protect_inputs(self, sources: Sequence[Path]) -> ProtectedInputs:
        """Return the guard for `sources` and the noise model's file."""
        return ProtectedInputs([*sources, *filter(None, [self.noise_path])])

    def compute_full_digest(self, input_hash: str) -> str:
        """Hash this job and the result of `hash_inputs`. Records store it, so it must stay stable."""
        # Without the option alpha the file's metadata decides, so False is not equivalent to the default.
        parameters = [*self._get_digest_parameters(), self.options.get("alpha"), input_hash]
        return hashlib.sha256(json.dumps(parameters, sort_keys=True).encode()).hexdigest()

    def compute_digest(self, sources: Sequence[Path]) -> str:
        """Return the record's "job" entry. Resuming ignores it, because it only samples the inputs."""
        digest = hashlib.sha256(json.dumps(self._get_digest_parameters(), sort_keys=True).encode())
        for sample in sample_inputs(sources):
            digest.update(sample)
        return digest.hexdigest()[:16]

    def _get_digest_parameters(self) -> list[Any]:
        noise = self.noise.to_dict() if isinstance(self.noise, NoiseModel) else self.noise
        options = dict(Settings(**self.options).to_dict().items() - DEFAULTS.to_dict().items())
        mode = _DIGEST_MODES.get(self.mode, self.mode.value)
        return [mode, self.axes, self.spacing, self.series, options, noise, self.keep_dtype]


class JobOutcome(NamedTuple):
    result: Restoration
    output_paths: list[Path]  # the image is last
    notes: tuple[InputWarning, ...]  # on how the input was interpreted


def run_job(
    sources: Sequence[Path],
    output_path: Path,
    job: RestorationJob,
    *,
    progress: ProgressCallback | None = None,
    cancel: CancelEvent | None = None,
) -> JobOutcome:
    """Restore one input, and write all outputs or none.

    Parameters
    ----------
    sources : sequence of Path
        One image, or several files that contain its repeats. Earlier results among them are excluded.
    output_path : Path
        The path of the restored image. The outputs in `job.keep` are written beside it.
    progress, cancel
        As for `restore_image`.
    """
    sources, selection_notes = exclude_results(sources)
    paths, protected_inputs = job.get_output_paths(output_path), job.protect_inputs(sources)
    for path in paths.values():
        protected_inputs.check_output(path)
        check_output_path(path, job.overwrite)
    input_statuses = stat_inputs(sources)
    try:
        image, axes = open_input(sources, job.mode, job.axes, job.spacing, job.series)
    except InputError as error:  # the exclusion may be why too few frames remain
        if not selection_notes:
            raise
        raise type(error)(f"{selection_notes[0].message} {error.message}", *error.hints) from error
    # A format without floats, such as PNG, applies only to the image, which then has the input's dtype.
    supports_float = _supports_float(output_path)
    dtypes = dict.fromkeys(paths, np.dtype(np.float32))
    if job.keep_dtype or not supports_float:
        dtypes["image"] = image.data.dtype
    formats = dict.fromkeys(paths, job.format if supports_float else None) | {"image": job.format}
    placeholder = image.drop_repeat_axis(np.broadcast_to(np.float32(0), image.frame_shape))
    for name in reversed(paths):
        select_writer(paths[name], placeholder, dtypes[name], formats[name])
    voxel_count = prod(image.frame_shape)
    check_disk_space(output_path.parent, voxel_count * sum(dtype.itemsize for dtype in dtypes.values()))

    lazy = np.dtype(np.float32).itemsize * voxel_count * len(paths) > MAX_IN_MEMORY_BYTES
    restore_weight = 0.02 if lazy else 0.95  # of the progress; a lazy result is computed while it is written
    with (
        create_context(1, progress, cancel) as context,
        write_atomically(list(paths.values()), job.overwrite) as temporary_paths,
    ):
        reported_fraction = 0.0

        def report_progress(fraction: float) -> None:
            nonlocal reported_fraction
            context.report_progress(restore_weight * (fraction - reported_fraction))
            reported_fraction = fraction

        input_hash = hash_inputs(sources, cancel)
        digests = {"job": job.compute_digest(sources), DIGEST_KEY: job.compute_full_digest(input_hash)}
        data = np.asarray(image.data) if image.data.nbytes <= MAX_IN_MEMORY_BYTES else image.data
        if progress is not None:
            progress(0.0)
        result = RESTORE_FUNCTIONS[job.mode](
            data,
            axes=axes,
            spacing=image.with_axes(axes).voxel_size,
            noise=job.noise,
            keep=(*job.keep, "report"),
            lazy=lazy,
            threads=job.threads,
            progress=report_progress,
            cancel=cancel,
            **{"alpha": image.alpha, **job.options},
        )
        for name, path in zip(paths, temporary_paths, strict=True):
            record = build_record(result, name) | digests
            output_image = get_output_image(result, image, name, cancel)
            subtask = context.create_subtask((1 - restore_weight) / len(paths))
            write_slabs(path, output_image, record, dtypes[name], formats[name], subtask)
        # The times reveal a change that was reverted, and the hash one that left the times as they were.
        if stat_inputs(sources) != input_statuses or hash_inputs(sources, cancel) != input_hash:
            raise InputError(
                "The input changed during the restoration, so no output was written. "
                "Restore it again when no program is writing to it."
            )
    return JobOutcome(result, list(paths.values()), (*selection_notes, *image.notes))


def check_not_input(path: Path, sources: Sequence[Path]) -> None:
    """Raise `InputError` if `path` is an input, lies in an input store, or contains an input."""
    ProtectedInputs(sources).check_output(path)


def _supports_float(path: Path) -> bool:
    return (detect_format(path) or TIFF).supports_float
