"""Write layers to files with their geometry. Stores of results that exceed memory are never deleted."""

import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from math import prod
from os import PathLike
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import psutil

from ... import io
from ...core.errors import InputError
from .inputs import LayerInput, Slices
from .outputs import OutputRegion

_MAX_MEMORY_FRACTION = 0.25  # of available memory; the input, the tiles and napari's textures need the rest
_MAX_LAZY_RESULT_BYTES = 10**9  # the limit in memory if the input is lazy
_MIN_FREE_DISK_BYTES = 10**9
_MAX_FILE_NAME_LENGTH = 60


def get_default_directory() -> Path:
    return Path.home() / "napari-restore results"


def estimate_result_bytes(region: Slices, outputs: Sequence[str]) -> int:
    """Count each output as one float32 image, which approximates all levels or all line fields."""
    return 4 * prod(axis_slice.stop - axis_slice.start for axis_slice in region) * (1 + len(outputs))


def exceeds_memory_limit(byte_count: int, layer_input: LayerInput) -> bool:
    limit = _MAX_MEMORY_FRACTION * psutil.virtual_memory().available
    return byte_count > (min(limit, _MAX_LAZY_RESULT_BYTES) if layer_input.is_lazy else limit)


@contextmanager
def create_run_directory(parent: str | PathLike[str], name: str, byte_count: int) -> Iterator[Path]:
    """Create a unique directory in `parent`, and remove it if the run fails or is cancelled."""
    parent = Path(parent).expanduser().absolute()
    try:
        parent.mkdir(parents=True, exist_ok=True)
        if (free_bytes := shutil.disk_usage(parent).free) < byte_count + min(
            byte_count, _MIN_FREE_DISK_BYTES
        ):
            raise InputError(
                f"The results need about {format_bytes(byte_count)}, and the disk of {parent} has "
                f"{format_bytes(free_bytes)} free. Choose another directory, region or set of outputs."
            )
        prefix = f"{sanitize_file_name(name)} {datetime.now():%Y-%m-%d %H.%M} "
        directory = Path(mkdtemp(prefix=prefix, dir=parent))
        directory.chmod(parent.stat().st_mode)
    except OSError as error:
        raise InputError(f"Cannot write to {parent}: {error.strerror}. Choose another directory.") from error
    try:
        yield directory
    except BaseException:
        shutil.rmtree(directory, ignore_errors=True)
        raise


def build_image_file(layer_input: LayerInput, output: OutputRegion) -> io.ImageFile:
    """Attach the source's axes, pixel size and scanner coordinates to the lazy array of `output`."""
    source = layer_input.first_layer
    spacing, units = zip(
        *layer_input.drop_reduced_axis([*source.get_calibration(), (1.0, "pixel")]), strict=True
    )
    return io.ImageFile(
        output.array,
        layer_input.result_axes,
        spacing=np.multiply(spacing, output.factors).tolist(),
        units=tuple(None if str(unit) == "pixel" else f"{unit:~}" for unit in units),
        rgb=source.rgb,
        alpha=source.has_alpha and output.output.is_intensity,
        **_compute_scanner_geometry(layer_input, output),
    )


def write_store(path: Path, image: io.ImageFile, **write_options: Any) -> list[Any]:
    """Write an OME-Zarr store, and return its levels, finest first, with the axis order of `image`."""
    io.write(path, image, **write_options)
    axes = image.get_storage_axes()
    store_axes = sorted(axes, key="TCZYX".index)
    return [level.transpose(list(map(store_axes.index, axes))) for level in open_pyramid_levels(path)]


def save_layer(path: Path, data: Any, layer_record: Mapping[str, Any], **write_options: Any) -> None:
    """Write the data of a result layer with its record. `write_options` are passed to `io.write`."""
    record = dict(layer_record)
    geometry = record.pop("geometry")
    if data.ndim == len(geometry["axes"]) + 1 and "R" in (axes := record["settings"]["axes"]):
        data = data[(slice(None),) * axes.index("R") + (0,)]  # drop the singleton axis
    affine = None if geometry["affine"] is None else np.array(geometry["affine"])
    fields = {
        key: geometry[key] for key in ("axes", "spacing", "units", "space", "slice_positions", "rgb", "alpha")
    }
    io.write(path, io.ImageFile(data, affine=affine, **fields), record=record, **write_options)


def open_pyramid_levels(path: Path) -> list[Any]:
    """Return the levels of an OME-Zarr image as dask arrays, finest first."""
    import dask.array
    import zarr

    node: Any = zarr.open(path, mode="r")
    pyramids = node.attrs.get("ome", node.attrs).get("multiscales", [{"datasets": []}])
    return [dask.array.from_zarr(node[level["path"]]) for level in pyramids[0]["datasets"]]  # type: ignore[no-untyped-call]


def sanitize_file_name(name: str) -> str:
    return re.sub(r"[^\w\- ]+", "_", name)[:_MAX_FILE_NAME_LENGTH].strip() or "layer"


def format_bytes(byte_count: float) -> str:
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:.0f} MB"


def _compute_scanner_geometry(layer_input: LayerInput, output: OutputRegion) -> dict[str, Any]:
    """Return the affine and slice positions of the source's file, cropped and downsampled to `output`."""
    if (file := layer_input.first_layer.get_matching_file(layer_input.axes)) is None:
        return {}
    sampling = dict(zip(layer_input.result_axes, zip(output.start, output.factors, strict=True), strict=True))
    start, factors = zip(*(sampling.get(label, (0, 1)) for label in "XYZ"), strict=True)
    output_to_source = np.diag([*factors, 1.0])
    output_to_source[:3, 3] = start
    depth = dict(zip(layer_input.result_axes, output.shape, strict=True)).get("Z", 1)
    positions = (file.slice_positions or ())[start[2] :: factors[2]][:depth]
    return {
        "affine": None if file.affine is None else file.affine @ output_to_source,
        "space": file.space,
        "slice_positions": positions if len(positions) > 1 else None,
    }
