"""The commands of File > Open Sample."""

from typing import Any

import numpy as np

from .. import samples

_CT_AIR_THRESHOLD, _CT_SOFT_TISSUE_WINDOW = -500, (-20, 100)  # in Hounsfield units
_CONTRAST_PERCENTILES = (0.1, 99.9)


def build_layer_data(sample: samples.Sample) -> list[Any]:
    """Return a list of one layer-data tuple, with the axes and pixel size of `sample`."""
    outer_ndim = len(sample.axes) - len(sample.spacing)
    is_ct = sample.data.min() < _CT_AIR_THRESHOLD
    limits = _CT_SOFT_TISSUE_WINDOW if is_ct else np.percentile(sample.data, _CONTRAST_PERCENTILES).tolist()
    options = {
        "name": sample.name,
        "scale": (1,) * outer_ndim + sample.spacing,
        "units": ("pixel",) * outer_ndim + (sample.unit,) * len(sample.spacing),
        "axis_labels": ["repeat" if label == "R" else label for label in sample.axes],
        "contrast_limits": limits,
        "rgb": False,
    }
    return [(sample.data, options, "image")]


def create_fluorescence_layers() -> list[Any]:
    return build_layer_data(samples.fluorescence())


def create_ultrasound_layers() -> list[Any]:
    return build_layer_data(samples.ultrasound())


def create_ct_layers() -> list[Any]:
    return build_layer_data(samples.ct())


def create_degraded_layers() -> list[Any]:
    return build_layer_data(samples.degraded())
