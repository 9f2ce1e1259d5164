"""The arrays of a result that become layers: their titles, display settings and computation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ...core.errors import Cancelled
from ...core.execution import CancelEvent, ProgressCallback
from ...io.lazy_array import LazyArray
from ...pipeline.outputs import OUTPUTS
from .inputs import Slices

if TYPE_CHECKING:
    from ...pipeline.result import Restoration

INTENSITY_OUTPUTS = ("image", "average", "levels")  # these take the source's display settings
_LINE_COLORMAPS = {"Z": "yellow", "Y": "magenta", "X": "cyan"}
_CONTRAST_PERCENTILE = 99.5
_DISAGREEMENT_LIMITS = (1, 4.0)  # up to twice the noise standard deviation
_PENALTY_GAMMA = 0.5  # small mutual information is quadratic in the squared error
_CHUNK_SIZE = "16MiB"  # large enough to occupy all threads, and small enough for regular progress reports


@dataclass(frozen=True)
class LayerOutput:
    """One array of a result, which becomes one layer."""

    name: str  # a key of OUTPUTS
    title: str
    level: int = 0
    component: str = ""  # "degraded" or "restored" for a level, and the axis label for a line field

    @property
    def is_intensity(self) -> bool:
        return self.name in INTENSITY_OUTPUTS

    def get_array(self, result: Restoration) -> Any:
        if self.name == "levels":
            return getattr(result.levels[self.level], self.component)
        return (result.lines or {})[self.component] if self.name == "lines" else getattr(result, self.name)

    def compute_display_settings(self, sample: NDArray[Any]) -> dict[str, Any]:
        """Return the colormap and contrast limits of a map, given a sample of its values."""
        if self.name == "lines":
            colormap = _LINE_COLORMAPS[self.component]
            return {"colormap": colormap, "contrast_limits": (0, 1), "blending": "additive"}
        values = np.abs(sample[np.isfinite(sample)])
        limit = (
            float(np.percentile(values, _CONTRAST_PERCENTILE) or values.max() or 1) if values.size else 1.0
        )
        if self.name in ("penalty", "first_penalty"):
            return {"colormap": "magma", "contrast_limits": (0, limit), "gamma": _PENALTY_GAMMA}
        colormap, limits = {
            "residual": ("gray", (-limit, limit)),
            # Fixed limits keep a map that contains only noise dark.
            "disagreement": ("inferno", _DISAGREEMENT_LIMITS),
        }.get(self.name, ("viridis", (0, limit)))
        return {"colormap": colormap, "contrast_limits": limits}


def iterate_layer_outputs(result: Restoration, names: Sequence[str]) -> Iterator[LayerOutput]:
    """Yield the restored image, and then each array of the outputs `names`."""
    for name in ("image", *names):
        if name == "levels":
            for level in range(1, len(result.levels)):
                yield LayerOutput(name, f"level {level} noisy", level, "degraded")
                yield LayerOutput(name, f"level {level} restored", level, "restored")
        elif name == "lines":
            yield from (LayerOutput(name, f"lines across {axis}", 0, axis) for axis in result.lines or ())
        else:
            words = OUTPUTS[name].label.split()
            yield LayerOutput(name, " ".join(word if word.isupper() else word.lower() for word in words))


class OutputRegion:
    """The pixels of one output inside `region`, which is in input pixels. Slicing `array` computes them.

    Attributes
    ----------
    factors : tuple of int
        The downsampling factor of the output's level along each result axis.
    start : list of int
        The index of the first pixel, in input pixels.
    """

    def __init__(
        self, result: Restoration, output: LayerOutput, region: Slices, cancel: CancelEvent | None
    ) -> None:
        self._result, self.output, self.region, self._cancel = result, output, region, cancel
        self.factors = result.levels[output.level].factors
        self._ranges = [
            range(-(-axis_slice.start // factor), -(-axis_slice.stop // factor))
            for axis_slice, factor in zip(region, self.factors, strict=True)
        ]
        self.start = [item.start * factor for item, factor in zip(self._ranges, self.factors, strict=True)]
        self.shape = tuple(map(len, self._ranges))

    @property
    def array(self) -> LazyArray:
        dtype = OUTPUTS[self.output.name].dtype
        return LazyArray(self.shape, np.dtype("uint8" if dtype == "bool" else dtype), self._compute_chunk)

    def compute_array(self, progress: ProgressCallback) -> NDArray[Any]:
        """Return all pixels in memory, as an array of `shape`."""
        lazy_array = self.array
        if not self._result.lazy:
            return lazy_array[...]
        from dask.array.core import normalize_chunks, slices_from_chunks

        array = np.empty(self.shape, lazy_array.dtype)
        chunks = slices_from_chunks(normalize_chunks(_CHUNK_SIZE, self.shape, dtype=array.dtype))  # type: ignore[no-untyped-call]
        for completed_count, chunk in enumerate(chunks, 1):
            array[chunk] = lazy_array[chunk]
            progress(completed_count / len(chunks))
        return array

    def _compute_chunk(self, chunk: Slices) -> Any:
        key = tuple(
            slice(indices.start + axis_slice.start, indices.start + axis_slice.stop)
            for indices, axis_slice in zip(self._ranges, chunk, strict=True)
        )
        if not self._result.lazy:
            return self.output.get_array(self._result)[key]
        if OUTPUTS[self.output.name].is_single_array:
            return self._result.crop(key, name=self.output.name, cancel=self._cancel)
        callbacks = (None, None, self._raise_if_cancelled, None, None)  # the third is dask's pretask hook
        return self.output.get_array(self._result)[key].compute(scheduler="sync", callbacks=[callbacks])

    def _raise_if_cancelled(self, *_: object) -> None:
        if self._cancel is not None and self._cancel.is_set():
            raise Cancelled
