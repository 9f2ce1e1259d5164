"""The provenance record in every output, which contains no text or path of the input.

The string keys in this module are a file format: only add to them.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from ..core.execution import CancelEvent
from .image import DEFAULT_SPARE_AXES, ImageFile

RECORD_KEY = "napari-restore"
FORMAT_VERSION = 1  # later versions may add entries, and never change the meaning of one

type VarianceCurve = tuple[Sequence[float], Sequence[float]]  # intensity levels, and their noise variances


class Exportable(Protocol):
    """The members of `Restoration` that writing uses. Arrays are attributes, and `str` gives the report."""

    lazy: bool
    version: str

    @property
    def noise(self) -> Any: ...  # has `to_dict()`
    @property
    def settings(self) -> dict[str, Any]: ...
    @property
    def gain_db(self) -> float | None: ...
    def compute(self, *names: str, cancel: CancelEvent | None) -> Any: ...
    def crop(self, key: Sequence[slice], *, name: str, cancel: CancelEvent | None) -> Any: ...


def build_record(result: Exportable, name: str = "image") -> dict[str, Any]:
    """Return the record of the array `name`. Writing adds "format_version" and "geometry"."""
    return {
        "version": result.version,
        "content": name,
        "settings": result.settings,
        "report": str(result),
        "gain_db": result.gain_db,
        "noise": result.noise.to_dict(),
    }


def get_variance_curves(record: Mapping[str, Any]) -> list[VarianceCurve]:
    """Return the curve of each channel in the record's noise model, if it has one."""
    noise = record.get("noise")
    channels = noise.get("channels", ()) if isinstance(noise, Mapping) else ()
    return [(channel["levels"], channel["variances"]) for channel in channels]


def build_geometry(image: ImageFile) -> dict[str, Any]:
    """Return the record's "geometry" entry, which covers what not every format has fields for."""
    return {
        "shape": image.shape,
        "axes": image.axes,
        "spacing": image.spacing,
        "units": image.units,
        "affine": None if image.affine is None else np.asarray(image.affine).tolist(),
        "space": image.space,
        "slice_positions": image.slice_positions,
        "rgb": image.rgb,
        "alpha": image.alpha,
    }


def encode_record(record: Mapping[str, Any], image: ImageFile) -> str:
    """Return the complete record as ASCII JSON."""
    geometry = build_geometry(image)
    return json.dumps({RECORD_KEY: {**record, "format_version": FORMAT_VERSION, "geometry": geometry}})


def decode_record(text: object) -> dict[str, Any] | None:
    """Extract the record from a metadata field, to which other programs may have added text."""
    if not isinstance(text, str) or (start := text.find(f'{{"{RECORD_KEY}"')) < 0:
        return None
    try:
        return dict(json.JSONDecoder().raw_decode(text, start)[0][RECORD_KEY])
    except ValueError:  # the record was edited or truncated, but the pixels are valid
        return None


def apply_stored_geometry(image: ImageFile, spare_axes: str = DEFAULT_SPARE_AXES) -> ImageFile:
    """Apply the geometry in `image.record`, unless another program has changed the shape or spacing."""
    if image.record is None or "geometry" not in image.record:
        return image
    geometry = image.record["geometry"]
    original = ImageFile(
        np.broadcast_to(0, geometry["shape"]), geometry["axes"], geometry["spacing"], geometry["units"]
    )
    storage_axes, unit = original.get_storage_axes(spare_axes), original.unit
    if _drop_singleton_axes(storage_axes, original.shape) != _drop_singleton_axes(image.axes, image.shape):
        return image
    image = image.with_axes(image.axes.translate(str.maketrans(storage_axes, original.axes)))
    if "C" in image.axes:
        image = replace(image, alpha=image.alpha or geometry["alpha"], rgb=image.rgb or geometry["rgb"])
    if not all(
        np.isclose(image.get_spacing(label, unit), original.get_spacing(label, unit), rtol=1e-5, atol=0)
        for label in "ZYX"
        if label in original.calibration and label in image.axes
    ):
        return image
    if geometry["slice_positions"]:
        return replace(image, slice_positions=tuple(geometry["slice_positions"]))
    if geometry["affine"] is None or image.unit != unit:
        return image
    return replace(image, affine=np.array(geometry["affine"]), space=geometry["space"])


def _drop_singleton_axes(axes: str, shape: tuple[int, ...]) -> dict[str, int]:
    return {label: length for label, length in zip(axes, shape, strict=True) if length > 1}
