"""The buttons that save a result, copy its script, and apply the settings to a directory."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from magicgui.widgets import PushButton
from qtpy.QtWidgets import QApplication, QFileDialog

from ...core.errors import InputError
from ...io.registry import detect_format_name
from ..layers.api import METADATA_KEY
from ..layers.snapshot import LayerSnapshot
from ..layers.storage import sanitize_file_name, save_layer
from .controls import create_column, create_row, set_disabled_reason
from .messages import DockSyntax, format_error, notify_error
from .progress_panel import BUSY_REASON, ProgressPanel
from .run import Run
from .workers import Worker

if TYPE_CHECKING:
    from ...files.batch import Batch

_EXTENSIONS_BY_FILTER = {  # appended to a file name that has none
    "OME-TIFF (*.ome.tif)": ".ome.tif",
    "ImageJ TIFF (*.tif)": ".tif",
    "OME-Zarr (*.ome.zarr)": ".ome.zarr",
    "NIfTI (*.nii.gz *.nii)": ".nii.gz",
}
_MAX_LISTED_ROWS = 3


class ExportPanel:
    def __init__(
        self, viewer: Any, progress: ProgressPanel, get_job_options: Callable[[], dict[str, Any]]
    ) -> None:
        self._viewer, self._progress, self._get_job_options = viewer, progress, get_job_options
        self.run: Run | None = None
        self._last_directory: Path | None = None
        self._tooltips: dict[PushButton, str] = {}
        self.save_button = self._create_button(
            "Save result…",
            "Save the result, or the selected layer of this run, with its axes, pixel size and settings.",
            self._save_result,
        )
        self.copy_button = self._create_button(
            "Copy as Python", "Copy a script that reproduces this run.", self._copy_script
        )
        self.save_noise_button = self._create_button(
            "Save noise model…",
            "Save the measured noise, for other images from the same microscope and settings. "
            "Load it under More settings.",
            self._save_noise_model,
        )
        self.batch_button = self._create_button(
            "Run on a folder…",
            "Restore every image in a folder with the current settings, into another folder.",
            self._start_batch,
        )
        self.container = create_column(
            create_row(self.save_button, self.copy_button),
            create_row(self.save_noise_button, self.batch_button),
        )

    def set_run(self, run: Run | None) -> None:
        self.run = run
        for button, tooltip in self._tooltips.items():
            reason = "" if run or button is self.batch_button else "Restore something first."
            is_blocked = self._progress.is_busy and button in (self.save_button, self.batch_button)
            set_disabled_reason(button, reason or (BUSY_REASON if is_blocked else ""), tooltip)

    def _create_button(self, label: str, tooltip: str, action: Callable[[], None]) -> PushButton:
        def on_clicked() -> None:
            try:
                action()
            except InputError as error:
                self._progress.set_message(notify_error(error))

        button = PushButton(text=label, tooltip=tooltip)
        button.changed.connect(on_clicked)
        self._tooltips[button] = tooltip
        return button

    def _copy_script(self) -> None:
        assert self.run is not None
        QApplication.clipboard().setText(self.run.format_script())
        self._progress.set_message("The script is on the clipboard.")

    def _save_result(self) -> None:
        assert self.run is not None
        active = self._viewer.layers.selection.active
        layer = active if active in self.run.layers else self.run.find_layer("image") or self.run.layers[0]
        name = f"{sanitize_file_name(layer.name)}.ome.tif"
        if (selection := self._prompt_for_path("Save result", name, _EXTENSIONS_BY_FILTER)) is None:
            return
        path, overwrite = selection
        data, record = LayerSnapshot.from_layer(layer).data, layer.metadata[METADATA_KEY]

        def write_file(worker: Worker) -> None:
            save_layer(
                path, data, record, overwrite=overwrite, progress=worker.report_progress, cancel=worker.cancel
            )

        self._progress.start_task("Saving", write_file, lambda _: self._progress.set_message(f"Saved {path}"))

    def _save_noise_model(self) -> None:
        assert self.run is not None
        model = self.run.diagnostics.noise
        if selection := self._prompt_for_path(
            "Save noise model", "noise.json", {"Noise model (*.json)": ".json"}
        ):
            path, overwrite = selection
            model.save(path, overwrite=overwrite)
            self._progress.set_message(f"Saved {path}")

    def _prompt_for_path(self, title: str, name: str, extensions: dict[str, str]) -> tuple[Path, bool] | None:
        """Return the path, and whether the user confirmed overwriting exactly that path."""
        from ...files.job import check_not_input

        assert self.run is not None
        text, selected_filter = QFileDialog.getSaveFileName(
            self.container.native, title, str(self._get_initial_directory() / name), ";;".join(extensions)
        )
        if not text:
            return None
        extension = extensions.get(selected_filter, next(iter(extensions.values())))
        has_extension = detect_format_name(text) is not None or text.lower().endswith(extension)
        path = Path(text if has_extension else text + extension)
        self._last_directory = path.parent
        check_not_input(path, self.run.source_paths)
        return path, has_extension and path.is_file()

    def _get_initial_directory(self) -> Path:
        paths = self.run.source_paths if self.run else []
        return self._last_directory or (paths[0].parent if paths else Path.home())

    def _start_batch(self) -> None:
        job_options, parent = self._get_job_options(), self.container.native
        input_directory = QFileDialog.getExistingDirectory(
            parent, "Folder of images to restore", str(self._get_initial_directory())
        )
        output_directory = input_directory and QFileDialog.getExistingDirectory(
            parent, "Folder for the results", input_directory
        )
        if not output_directory:
            return
        self._last_directory = Path(input_directory)

        def restore_directory(worker: Worker) -> Batch:
            from ...files.batch import run_batch
            from ...files.job import RestorationJob

            return run_batch(
                [input_directory],
                output_directory,
                RestorationJob(**job_options),
                resume=True,
                syntax=DockSyntax(),
                progress=worker.report_progress,
                cancel=worker.cancel,
            )

        self._progress.start_task("Restoring the folder", restore_directory, self._report_batch)

    def _report_batch(self, batch: Batch) -> None:
        statuses = [row.status for row in batch.rows]
        lines = [f"Restored {statuses.count('done')} of {len(statuses)} files."]
        if skipped_count := statuses.count("skipped"):
            lines.append(f"{skipped_count} had a result already, which was kept.")
        lines += map(format_error, (*batch.warnings, *batch.notes))
        for row in [*batch.failures, *(row for row in batch.rows if row.status == "done" and row.warnings)][
            :_MAX_LISTED_ROWS
        ]:
            lines.append(f"{row.input.name}: {row.format_message(DockSyntax())}")
        self._progress.set_message("\n".join([*lines, f"The table of all files is {batch.summary}"]))
        if batch.failures:
            notify_error(
                InputError(f"{len(batch.failures)} file(s) could not be restored. See {batch.summary}")
            )
