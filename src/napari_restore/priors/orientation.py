"""A canonical orientation, which makes the models equivariant to flips and to transposition of Y and X.

Block grids, patch lattices, the pyramid and the training sample all start at the first pixel. Without this,
the result would depend slightly on the direction in which a file happens to be stored.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.execution import ExecutionContext
from ..core.geometry import Region, Shape, Volume, to_zyx
from ..core.tile import Tile
from ..noise.blocks import SampleRegion
from ..noise.estimation import estimate_channel_noise
from ..noise.model import ChannelNoise
from ..numerics import pyramid
from .protocol import Estimate, Prior, PriorInputs


@dataclass(frozen=True)
class Orientation:
    """Flips along Z, Y and X, followed by an optional exchange of Y and X, of a volume of `shape`.

    `alignment` is the grid on which an oriented tile starts, along the original axes.
    """

    shape: Shape
    alignment: Shape
    flips: tuple[bool, bool, bool]
    is_transposed: bool

    @classmethod
    def fit(
        cls, sample: Iterable[tuple[Region, Volume]], shape: Shape, alignment: Shape = (1, 1, 1)
    ) -> Orientation:
        """Put the centroid of the absolute intensity beyond the center, and the longer axis along X."""
        moments = np.zeros(3)
        for region, image in sample:
            magnitudes = np.nan_to_num(np.abs(image), copy=False)
            for axis, length in enumerate(shape):
                profile = magnitudes.sum(tuple({0, 1, 2} - {axis}), dtype=float)
                moments[axis] += profile @ (np.arange(length)[region.slices[axis]] - (length - 1) / 2)
        is_transposed = bool((shape[1], abs(moments[1])) > (shape[2], abs(moments[2])))
        return cls(shape, alignment, to_zyx((moments < 0).tolist()), is_transposed)

    def permute_axes[T](self, values: Sequence[T]) -> tuple[T, T, T]:
        z, y, x = values
        return (z, x, y) if self.is_transposed else (z, y, x)

    def orient_inputs(self, inputs: PriorInputs) -> PriorInputs:
        return replace(
            inputs,
            shape=self.permute_axes(inputs.shape),
            spacing=self.permute_axes(inputs.spacing),
            steps=list(map(self.permute_axes, inputs.steps)),
            noise=_map_noise_arrays(inputs.noise, self._orient_array),
        )

    def estimate_noise(self, sample: Sequence[SampleRegion], context: ExecutionContext) -> ChannelNoise:
        """Run `estimate_channel_noise` in this orientation, and return the model in the original one."""
        oriented = [
            replace(
                item,
                region=self._orient_region(item.region),
                frames=np.ascontiguousarray(self._orient_array(item.frames)),
            )
            for item in sample
        ]
        noise = estimate_channel_noise(oriented, self.permute_axes(self.shape), context)
        inverse = replace(self, flips=self.permute_axes(self.flips))
        return _map_noise_arrays(noise, inverse._orient_array)

    def orient_tile(self, tile: Tile) -> Tile:
        """Return the oriented tile. Along a flipped axis, its halo is trimmed to start on the grid."""
        region = self._flip_region(tile.region)
        trimmed = tuple(
            slice(length - new_length, None)
            for length, new_length in zip(tile.region.shape, region.shape, strict=True)
        )
        slices = self.permute_axes(trimmed)

        def orient(array: NDArray[Any]) -> NDArray[Any]:
            return self._orient_array(array)[..., *slices]

        frames = tile.frames and replace(
            tile.frames,
            deviations=orient(tile.frames.deviations),
            variance_of_mean=orient(tile.frames.variance_of_mean),
            probe=orient(tile.frames.probe),
        )
        return replace(
            tile,
            region=self._orient_region(tile.region),
            image=np.ascontiguousarray(orient(tile.image)),
            sigma=np.ascontiguousarray(orient(tile.sigma)),
            original=orient(tile.original),
            defect_mask=np.ascontiguousarray(orient(tile.defect_mask)),
            frames=frames,
            planes=list(map(self.orient_tile, tile.planes)),
        )

    def revert_level(self, level: Volume, region: Region, factors: Shape) -> Volume:
        """Map a level of the oriented tile to the grid of `region`, downsampled by `factors`.

        A flipped coarse level is sampled between the original grid's points, so it is interpolated.
        """
        level, flipped = level.swapaxes(1, 2) if self.is_transposed else level, self._flip_region(region)
        for axis in np.flatnonzero(self.flips):
            coordinates = np.arange(region.start[axis], region.stop[axis], factors[axis])
            positions = (self.shape[axis] - 1 - coordinates - flipped.start[axis]) / factors[axis]
            indices, t = np.floor(positions).astype(int), float(positions[0] % 1)
            # Catmull-Rom weights of the samples at offsets -1 to 2.
            weights = np.polyval([[-1, 3, -3, 1], [2, -5, 4, -1], [-1, 0, 1, 0], [0, 2, 0, 0]], t) / 2
            first, *others = (
                np.float32(weight) * level.take(indices + offset, int(axis), mode="clip")
                for offset, weight in enumerate(weights, -1)
                if weight
            )
            level = sum(others, first)
        return np.ascontiguousarray(level)

    def _orient_array(self, array: NDArray[Any]) -> NDArray[Any]:
        flipped = np.flip(array, tuple((np.flatnonzero(self.flips) - 3).tolist()))
        return flipped.swapaxes(-1, -2) if self.is_transposed else flipped

    def _orient_region(self, region: Region) -> Region:
        flipped = self._flip_region(region)
        return Region(self.permute_axes(flipped.start), self.permute_axes(flipped.stop))

    def _flip_region(self, region: Region) -> Region:
        starts, stops = list(region.start), list(region.stop)
        for axis in np.flatnonzero(self.flips):
            start, stops[axis] = self.shape[axis] - stops[axis], self.shape[axis] - starts[axis]
            starts[axis] = min(start + -start % self.alignment[axis], stops[axis] - 1)
        return Region(to_zyx(starts), to_zyx(stops))


def estimate_oriented_noise(
    sample: Sequence[SampleRegion], shape: Shape, context: ExecutionContext
) -> ChannelNoise:
    """Like `estimate_channel_noise`, but equivariant to flips and transposition."""
    return Orientation.fit(((item.region, item.frames[0]) for item in sample), shape).estimate_noise(
        sample, context
    )


def _map_noise_arrays(noise: ChannelNoise, function: Callable[[Volume], Volume]) -> ChannelNoise:
    return replace(
        noise, correlation=function(noise.correlation).copy(), position=function(noise.position).copy()
    )


@dataclass(frozen=True)
class OrientedPrior:
    """A `Prior` that works in the canonical orientation. It has no prior-specific outputs."""

    prior: Prior
    orientation: Orientation
    steps: Sequence[Shape]

    output_names = ()

    @classmethod
    def fit(
        cls,
        fit_prior: Callable[[Sequence[Tile], PriorInputs, ExecutionContext], Prior],
        sample: Sequence[Tile],
        inputs: PriorInputs,
        context: ExecutionContext,
    ) -> OrientedPrior:
        """Call `fit_prior` on the oriented sample. It may use every level of `inputs.steps`."""
        orientation = Orientation.fit(
            ((tile.region, tile.image) for tile in sample),
            inputs.shape,
            pyramid.compute_total_factors(inputs.steps),
        )
        tiles = context.create_subtask(0).map(orientation.orient_tile, sample)
        return cls(fit_prior(tiles, orientation.orient_inputs(inputs), context), orientation, inputs.steps)

    @property
    def parameters(self) -> Sequence[Mapping[str, float]]:
        return self.prior.parameters

    @property
    def supports_batching(self) -> bool:
        return self.prior.supports_batching

    @property
    def smooths_without_noise(self) -> bool:
        return self.prior.smooths_without_noise

    def get_halo(self, strength: float) -> Shape:
        """Add the pixels that `Orientation.orient_tile` may trim."""
        halo = self.orientation.permute_axes(self.prior.get_halo(strength))
        return to_zyx(
            radius + step - 1 for radius, step in zip(halo, self.orientation.alignment, strict=True)
        )

    def restore_tile(self, tile: Tile, strength: float, context: ExecutionContext) -> list[Estimate]:
        estimates = self.prior.restore_tile(self.orientation.orient_tile(tile), strength, context)
        return [
            Estimate(
                self.orientation.revert_level(
                    estimate.restored, tile.region, pyramid.compute_total_factors(self.steps[:level])
                )
            )
            for level, estimate in enumerate(estimates)
        ]
