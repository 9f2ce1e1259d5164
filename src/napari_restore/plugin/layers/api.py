"""The public functions that restore napari layers."""

from collections.abc import Sequence
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core.errors import Hint, InputError
from ...core.execution import CancelEvent, ProgressCallback
from ...core.modes import Mode
from ...io.record import FORMAT_VERSION, build_geometry, build_record
from ...pipeline.outputs import validate_optional_outputs
from ...settings import OPTIONS, Settings
from . import storage
from .inputs import LayerInput, Slices
from .outputs import OutputRegion, iterate_layer_outputs

if TYPE_CHECKING:
    from ...pipeline.result import Restoration

METADATA_KEY = "napari_restore"
OPAQUE_DISPLAY = {"blending": "translucent", "opacity": 1.0}  # a region must occlude its source
_CONTRAST_SAMPLE_SIZE = 2**18
_MAX_DISPLAYED_SIDE = 2048  # pixels; napari draws larger planes with a noticeable delay
_FITTING_COST_BYTES = 2**23  # fitting takes about as long as computing this much output
_UNSUPPORTED_OPTIONS = {
    "keep": Hint("For more layers", options={"outputs": ["uncertainty"]}),
    "lazy": Hint("For results on disk", options={"store": "results"}),
}

type LayerData = tuple[Any, dict[str, Any], str]


class RestoredLayers(list[LayerData]):
    """Layer-data tuples, the restored image first."""

    result: Restoration
    directory: Path | None = None  # of the stores, if the layers are on disk


def restore_repeats_layers(layers: Any, *, axes: str | None = None, **options: Any) -> RestoredLayers:
    """Combine repeats, given as several image layers or as one with a repeat axis.

    Parameters
    ----------
    layers : napari.layers.Image or list of napari.layers.Image
        The results take the transform of the first. An inner repeat axis is kept, with length 1.
    axes, **options
        As for `restore_image_layer`, with the options of `restore_repeats`. `outputs` may also contain
        "average", "disagreement", "penalty" and "first_penalty".

    Returns
    -------
    RestoredLayers
        As for `restore_image_layer`.

    Examples
    --------
    >>> for data, options, _ in restore_repeats_layers(viewer.layers["stack"], outputs=["penalty"]):
    ...     viewer.add_image(data, **options)
    """
    layers = [layers] if hasattr(layers, "data") or hasattr(layers, "shape") else list(layers)
    return restore_layers(LayerInput.from_layers(layers, axes, Mode.REPEATS), **options)


def restore_image_layer(layer: Any, *, axes: str | None = None, **options: Any) -> RestoredLayers:
    """Remove the noise from one image layer.

    Parameters
    ----------
    layer : napari.layers.Image
        It is not modified. Of a multiscale layer, the finest level is restored.
    axes : str, optional
        One label for each axis. By default they come from the layer's axis labels, else from its file.
    outputs : sequence of str
        Additional layers, initially hidden: "residual", "uncertainty", "levels" and "lines".
    region : sequence of slice, optional
        One slice for each axis but R, in pixels. The output equals that region of the full result.
    store : path, optional
        A directory in which to write the results as OME-Zarr. By default they are in memory, or in
        "napari-restore results" in the home directory if they are too large.
    **options
        As for `restore_image`. By default `spacing` comes from the layer's scale, else from its file.

    Returns
    -------
    RestoredLayers
        A list of `(data, options, "image")`, whose attribute `result` is the `Restoration`.
    """
    return restore_layers(LayerInput.from_layers([layer], axes, Mode.IMAGE), **options)


def get_content_name(layer: Any) -> str | None:
    """Return the output name of a layer that this plugin created, "preview", or None for other layers."""
    content: str | None = layer.metadata.get(METADATA_KEY, {}).get("content")
    return content


def restore_layers(
    layer_input: LayerInput,
    *,
    outputs: Sequence[str] = (),
    region: Sequence[slice] | None = None,
    store: str | PathLike[str] | None = None,
    progress: ProgressCallback | None = None,
    cancel: CancelEvent | None = None,
    **options: Any,
) -> RestoredLayers:
    """Restore `layer_input` in its mode. The other parameters are those of `restore_image_layer`."""
    for name, hint in _UNSUPPORTED_OPTIONS.items():
        if name in options:
            raise InputError(f"The option {name} does not apply to layers.", hint)
    settings = Settings.from_options(**{name: value for name, value in options.items() if name in OPTIONS})
    outputs = validate_optional_outputs(outputs, layer_input.mode, settings.to_dict())
    region = layer_input.validate_region(region)
    byte_count = storage.estimate_result_bytes(region, outputs)
    if store is None and storage.exceeds_memory_limit(byte_count, layer_input):
        store = storage.get_default_directory()
    lazy = store is not None or region != layer_input.full_region
    weight = min(0.9, _FITTING_COST_BYTES / (_FITTING_COST_BYTES + byte_count)) if lazy else 1
    name = layer_input.first_layer.name
    with (
        nullcontext() if store is None else storage.create_run_directory(store, name, byte_count) as directory
    ):
        fit_progress = _scale_progress(progress, 0, weight)
        keep = [*outputs, "report" if region == layer_input.full_region else "gain_db"]
        result = layer_input.restore_data(
            **options, lazy=lazy, keep=keep, progress=fit_progress, cancel=cancel
        )
        output_progress = _scale_progress(progress, weight, 1 - weight)
        layers = build_layers(layer_input, result, outputs, region, directory, output_progress, cancel)
    if progress is not None:
        progress(1.0)
    return layers


def build_layers(
    layer_input: LayerInput,
    result: Restoration,
    outputs: Sequence[str] = (),
    region: Slices | None = None,
    directory: Path | None = None,
    progress: ProgressCallback | None = None,
    cancel: CancelEvent | None = None,
) -> RestoredLayers:
    """Compute the image and `outputs` of `result` inside `region`, in memory or in `directory`."""
    region = layer_input.validate_region(region)
    result_record = build_record(result)
    if region != layer_input.full_region:
        result_record["region"] = [[axis_slice.start, axis_slice.stop] for axis_slice in region]
    items = [
        OutputRegion(result, output, region, cancel) for output in iterate_layer_outputs(result, outputs)
    ]
    items = [item for item in items if 0 not in item.shape]  # a small region can be empty at a coarse level
    layers = RestoredLayers()
    layers.result, layers.directory = result, directory
    for index, item in enumerate(items):
        item_progress = _scale_progress(progress, index / len(items), 1 / len(items))
        image = storage.build_image_file(layer_input, item)
        record = {**result_record, "content": item.output.name}
        if directory is None:
            levels = _build_pyramid_views(layer_input, item.compute_array(item_progress))
        else:
            path = directory / f"{item.output.title}.ome.zarr"
            levels = storage.write_store(path, image, record=record, progress=item_progress, cancel=cancel)
        record = {**record, "format_version": FORMAT_VERSION, "geometry": build_geometry(image)}
        layers.append(_build_layer_data(layer_input, item, levels, record))
    return layers


def _build_pyramid_views(layer_input: LayerInput, array: Any) -> list[Any]:
    """Return `array`, followed by strided views of it if the source is multiscale."""
    levels, axes = [array], layer_input.result_axes
    strides = tuple(slice(None, None, 2 if label in "YX" else 1) for label in axes)
    while layer_input.first_layer.multiscale and any(
        levels[-1].shape[axes.index(label)] > _MAX_DISPLAYED_SIDE for label in "YX"
    ):
        levels.append(levels[-1][strides])
    return levels


def _build_layer_data(
    layer_input: LayerInput, item: OutputRegion, levels: list[Any], record: dict[str, Any]
) -> LayerData:
    source, output = layer_input.first_layer, item.output
    display_settings = source.display_settings
    if not output.is_intensity:
        if source.has_alpha:  # a map's alpha is 0, which would hide it
            levels = [level[..., :3] for level in levels]
        display_settings = output.compute_display_settings(_sample_values(levels[-1]))
    elif item.region != layer_input.full_region:
        display_settings = display_settings | OPAQUE_DISPLAY
    levels = list(map(layer_input.insert_singleton_axis, levels))
    options = {
        "name": f"{source.name} {output.title}",
        "rgb": source.rgb,
        "multiscale": len(levels) > 1,
        "visible": output.name == "image",
        "metadata": {METADATA_KEY: record},
        **display_settings,
        **layer_input.compute_transform(item.start, item.factors).to_layer_options(),
    }
    return levels if len(levels) > 1 else levels[0], options, "image"


def _sample_values(array: Any) -> Any:
    """Return a strided sample of an array in memory, or the center of one on disk."""
    if isinstance(array, np.ndarray):
        return array.flat[:: array.size // _CONTRAST_SAMPLE_SIZE | 1]
    side = round(_CONTRAST_SAMPLE_SIZE ** (1 / array.ndim))
    center = tuple(slice(max(0, (length - side) // 2), (length + side) // 2) for length in array.shape)
    return np.asarray(array[center])


def _scale_progress(progress: ProgressCallback | None, start: float, weight: float) -> ProgressCallback:
    return lambda fraction: None if progress is None else progress(start + weight * fraction)
