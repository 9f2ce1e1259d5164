"""The reader hook, and the menu command that opens a directory."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import napari
from qtpy.QtWidgets import QApplication, QFileDialog

from .. import io
from ..core.axes import UNLABELED_AXIS
from ..core.errors import InputError
from ..core.paths import is_zarr_store
from ..io.registry import split_extension
from .layers.snapshot import PATH_KEY, get_file_calibration
from .layers.storage import open_pyramid_levels
from .widgets.messages import notify_error


def get_reader(path: str | Sequence[str]) -> Callable[[Any], list[Any]] | None:
    """Return the reader for one path. Lists of paths are left to other plugins."""
    return read_layer if isinstance(path, str) else None


def read_layer(path: str) -> list[Any]:
    """Read a file or directory into a list of one layer-data tuple, with its axes and pixel size."""
    is_zarr = is_zarr_store(Path(path))
    file = io.read(path, load=not is_zarr)
    rgb = file.rgb and file.axes.endswith("C")
    ndim = len(file.axes) - rgb
    spacing, units = zip(*get_file_calibration(file)[:ndim], strict=True)
    levels = open_pyramid_levels(Path(path)) if is_zarr else []
    options = {
        "name": split_extension(Path(path))[0],
        "rgb": rgb,
        "multiscale": len(levels) > 1,
        "scale": spacing,
        "units": units,
        "axis_labels": [
            str(axis) if label == UNLABELED_AXIS else label
            for axis, label in enumerate(file.axes[:ndim], -ndim)
        ],
        "metadata": {PATH_KEY: str(path)},
    }
    return [(levels if len(levels) > 1 else file.data, options, "image")]


def open_directory() -> None:
    """Prompt for a directory and open it. As a reader, it would make napari prompt for every directory."""
    title = "Open a DICOM or OME-Zarr folder"
    if path := QFileDialog.getExistingDirectory(QApplication.activeWindow(), title):
        try:
            [(data, options, _)] = read_layer(path)
        except InputError as error:
            notify_error(error)
        else:
            napari.current_viewer().add_image(data, **options)
