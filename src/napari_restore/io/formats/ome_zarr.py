"""OME-Zarr. Versions 0.1 to 0.5 and plain zarr arrays are read, and version 0.5 is written."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise, product
from math import ceil, prod
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from ...core.axes import SPATIAL_AXES, parse_axis_names
from ...core.errors import InputError
from ..image import UNCALIBRATED, ImageFile
from ..lazy_array import LazyArray, Slices
from ..record import RECORD_KEY, apply_stored_geometry
from ..units import UNITS_BY_SYMBOL, get_conversion_factor
from .protocol import SLAB_ALIGNMENT, Writer, WriteSlab, WriteTarget

_AXIS_TYPES = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}
_WRITER_THREAD_COUNT = 4
_MAX_COARSEST_LENGTH = 2048  # larger planes get pyramid levels, so that a viewer can zoom out


def read(path: Path) -> list[ImageFile]:
    node = zarr.open(path, mode="r")
    if isinstance(node, zarr.Array):
        names: Any = getattr(node.metadata, "dimension_names", None) or node.attrs.get("_ARRAY_DIMENSIONS")
        return [ImageFile(_wrap_array(node), parse_axis_names(names or [""] * node.ndim))]
    if "multiscales" in _get_ome_metadata(node):
        return [_read_group(node)]
    # bioformats2raw stores each series in a numbered group.
    groups = sorted((int(name), group) for name, group in node.groups() if name.isdigit())
    if images := [_read_group(group) for _, group in groups if "multiscales" in _get_ome_metadata(group)]:
        return images
    raise InputError("the zarr group is not an image. Specify an image inside it, such as plate.zarr/A/1/0.")


def _get_ome_metadata(group: zarr.Group) -> Any:
    return group.attrs.get("ome", group.attrs)


def _wrap_array(array: Any) -> LazyArray:
    return LazyArray(array.shape, array.dtype.newbyteorder("="), array.__getitem__)


def _read_group(group: zarr.Group) -> ImageFile:
    pyramid = _get_ome_metadata(group)["multiscales"][0]
    finest_level = pyramid["datasets"][0]
    data = _wrap_array(group[finest_level["path"]])
    entries = pyramid.get("axes", "tczyx"[-data.ndim :])  # version 0.3 has only names, and 0.2 has no axes
    axes = [entry if isinstance(entry, dict) else {"name": entry} for entry in entries]
    labels = parse_axis_names(
        axis["type"] if axis.get("type") in ("time", "channel") else axis["name"] for axis in axes
    )
    scale, origin = np.ones(data.ndim), np.zeros(data.ndim)
    for metadata in (finest_level, pyramid):
        for transform in metadata.get("coordinateTransformations", ()):
            factors = transform.get("scale", 1)
            scale, origin = scale * factors, origin * factors + transform.get("translation", 0)
    record = dict(stored) if isinstance(stored := group.attrs.get(RECORD_KEY), dict) else None
    image = ImageFile(data, labels, list(scale), [axis.get("unit") for axis in axes], record=record)
    if origin.any():
        affine = np.diag([*(image.get_spacing(label, image.unit) for label in "XYZ"), 1.0])
        for label, start, unit in zip(labels, origin, image.units, strict=True):
            if label in SPATIAL_AXES:
                affine["XYZ".index(label), 3] = start * get_conversion_factor(unit, image.unit)
        image = replace(image, affine=affine)
    return apply_stored_geometry(image)


def _get_layout(image: ImageFile, dtype: np.dtype[Any]) -> str:
    return "".join(label for label in "TCZYX" if label in image.get_storage_axes())


@contextmanager
def _create_store(target: WriteTarget) -> Iterator[WriteSlab]:
    group = zarr.create_group(target.path, zarr_format=3, attributes=json.loads(target.record_json))
    shapes = [target.shape]
    while max(shapes[-1][-2:]) > _MAX_COARSEST_LENGTH:
        shapes.append((*target.shape[:-2], *(ceil(length / 2) for length in shapes[-1][-2:])))
    create_array = partial(group.create_array, dtype=target.dtype, dimension_names=list(target.axes.lower()))
    levels = [
        create_array(str(index), shape=shape, chunks=_compute_chunk_shape(shape))
        for index, shape in enumerate(shapes)
    ]
    group.attrs["ome"] = {"version": "0.5", "multiscales": [_build_multiscales(target, len(levels))]}
    # zarr's own threads would continue after a failure or Ctrl-C, in a directory that is being removed.
    pool = ThreadPoolExecutor(_WRITER_THREAD_COUNT)
    try:
        yield partial(_write_slab, levels, pool)
    finally:
        pool.shutdown(cancel_futures=True)


def _compute_chunk_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Group small planes into one chunk, since a file for each takes longer to write than to restore."""
    chunk_shape = [1] * (len(shape) - 2) + [min(SLAB_ALIGNMENT, length) for length in shape[-2:]]
    for axis in reversed(range(len(shape) - 2)):
        chunk_shape[axis] = min(shape[axis], SLAB_ALIGNMENT**2 // prod(chunk_shape))
    return tuple(chunk_shape)


def _write_slab(levels: list[Any], pool: ThreadPoolExecutor, region: Slices, slab: NDArray[Any]) -> None:
    """Write each level by decimation, so that all levels have the same origin."""
    futures = []
    for index, level in enumerate(levels):
        factors = [1] * (len(region) - 2) + [2**index] * 2
        for chunk in product(*map(_split_by_chunk, region, level.chunks, factors, strict=True)):
            level_region, slab_region = zip(*chunk, strict=True)
            futures.append(pool.submit(level.__setitem__, level_region, slab[slab_region]))
    for future in futures:
        future.result()


def _split_by_chunk(span: slice, chunk_length: int, factor: int) -> list[tuple[slice, slice]]:
    """Return (level slice, slab slice) for each chunk that `span` overlaps after decimation by `factor`."""
    start, stop = ceil(span.start / factor), ceil(span.stop / factor)
    edges = sorted({start, stop, *range(ceil(start / chunk_length) * chunk_length, stop, chunk_length)})
    return [
        (slice(low, high), slice(low * factor - span.start, high * factor - span.start, factor))
        for low, high in pairwise(edges)
    ]


def _build_multiscales(target: WriteTarget, level_count: int) -> dict[str, Any]:
    image, affine = target.image, target.image.affine
    calibration = {label: image.calibration.get(label, UNCALIBRATED) for label in target.axes}
    axes = [
        {"name": label.lower(), "type": _AXIS_TYPES[label]}
        | ({"unit": UNITS_BY_SYMBOL[unit].name} if unit else {})
        for label, (_, unit) in calibration.items()
    ]
    translations = []
    # Version 0.5 cannot represent a rotation or a flip, so only the record stores those.
    if affine is not None and np.allclose(affine[:3, :3], np.diag(affine.diagonal()[:3].clip(0))):
        origin = dict(zip("XYZ", affine[:3, 3], strict=True))
        offsets = [
            origin[label] * get_conversion_factor(image.unit, unit) if label in origin else 0.0
            for label, (_, unit) in calibration.items()
        ]
        translations = [{"type": "translation", "translation": offsets}]
    datasets = []
    for level in range(level_count):
        scale = [spacing * (2**level if label in "YX" else 1) for label, (spacing, _) in calibration.items()]
        transforms = [{"type": "scale", "scale": scale}, *translations]
        datasets.append({"path": str(level), "coordinateTransformations": transforms})
    return {"name": "image", "type": "nearest", "axes": axes, "datasets": datasets}


WRITER = Writer(_get_layout, _create_store)
