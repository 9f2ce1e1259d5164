"""The line-field energy (Eqs. 4 to 6 of the MRF paper), with a spatially varying noise variance.

Multiplied by 2 sigma^2, Eq. 6 is the sum of `(y - a)^2` over pixels and of `stiffness * d^2` over links,
where `d` is the difference across a link. A link with a line costs `2 gamma sigma^2` instead.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...core.geometry import Mask, Region, Shape, Spacing, Volume, to_zyx
from ...numerics.jit import kernel

_EPSILON = np.float32(1e-18)
# The blur removes stripes at the Nyquist frequency, so a soft line also forms where the unblurred difference
# exceeds this multiple of `scale`.
_UNBLURRED_SCALE = np.float32(16)


@dataclass(frozen=True)
class EnergyModel:
    """One level's parameters, in units of the local sigma."""

    stiffness: float  # 2 mu sigma^2
    gamma: float
    threshold: float
    axis_weights: Spacing

    @cached_property
    def link_weights(self) -> Spacing:
        return to_zyx(self.stiffness * weight for weight in self.axis_weights)

    def scale_by(self, strength: float) -> EnergyModel:
        """Return the equivalent model for `strength` times the noise variance."""
        return replace(self, stiffness=self.stiffness * strength, gamma=self.gamma * strength)


@dataclass(frozen=True)
class LevelData:
    """A region of one pyramid level: (Z, Y, X) arrays in normalized units."""

    image: Volume
    # The sigma of a link is the product of this at its two pixels. 0 removes all links of a pixel.
    sqrt_sigma: Volume
    start: Shape  # in the whole level

    def crop(self, region: Region) -> LevelData:
        start = to_zyx(origin + offset for origin, offset in zip(self.start, region.start, strict=True))
        return LevelData(
            np.ascontiguousarray(self.image[region.slices]),
            np.ascontiguousarray(self.sqrt_sigma[region.slices]),
            start,
        )


def compute_line_fields(field: Volume, sqrt_sigma: Volume, model: EnergyModel) -> Mask:
    """Return the (3, Z, Y, X) mask of lines between each pixel and its predecessors (Eq. 5)."""
    lines = np.zeros((3, *field.shape), np.bool_)
    _mark_lines(field, sqrt_sigma, model.threshold, lines)
    return lines


@kernel
def _mark_lines(field: Volume, sqrt_sigma: Volume, threshold: float, lines: Mask) -> None:
    depth, height, width = field.shape
    limit = np.float32(threshold)
    for axis in range(3):
        dz, dy, dx = int(axis == 0), int(axis == 1), int(axis == 2)
        for z in range(dz, depth):
            for y in range(dy, height):
                current, previous, out = field[z, y, dx:], field[z - dz, y - dy], lines[axis, z, y, dx:]
                sqrt_current, sqrt_previous = sqrt_sigma[z, y, dx:], sqrt_sigma[z - dz, y - dy]
                for x in range(width - dx):
                    out[x] = abs(current[x] - previous[x]) > limit * sqrt_current[x] * sqrt_previous[x]


@kernel
def blur_field(field: Volume, weights: Spacing, out: Volume) -> None:
    """Blur a (Z, Y, X) `field` into `out` with the taps (w / 4, 1 - w / 2, w / 4) for each axis weight w.

    This fused kernel is faster than the general filter, which matters because it runs at each line update.
    """
    depth, height, width = field.shape
    tap_z = np.float32(weights[0] / 4)
    tap_y = np.float32(weights[1] / 4)
    tap_x = np.float32(weights[2] / 4)
    row, two = np.empty(width + 2, np.float32), np.float32(2)
    for z in range(depth):
        for y in range(height):
            up, down = max(y - 1, 0), min(y + 1, height - 1)
            for x in range(width):
                row[x + 1] = 0
            for k in range(-1, 2):
                plane = min(max(z + k, 0), depth - 1)
                tap = tap_z if k else np.float32(1) - two * tap_z
                for x in range(width if tap else 0):
                    center = field[plane, y, x]
                    row[x + 1] += tap * (
                        center + tap_y * (field[plane, up, x] + field[plane, down, x] - two * center)
                    )
            row[0], row[width + 1] = row[1], row[width]
            for x in range(width):
                out[z, y, x] = row[x + 1] + tap_x * (row[x] + row[x + 2] - two * row[x + 1])


@kernel
def compute_link_weights(
    field: Volume,
    blurred: Volume,
    sqrt_sigma: Volume,
    weights: Spacing,
    scale: float,
    slope: float,
    links: Volume,
) -> None:
    """Set the (3, Z, Y, X) `links` to `mu (1 - line)` of Eq. 4, with a continuous line variable.

    Let `d` and `b` be the differences across a link in the (Z, Y, X) arrays `field` and `blurred`, in units
    of `scale` sigmas. Then `1 - line` is `clip(slope * (1 / d - 1), 0, 1)`. If `slope` is 0, it is the soft
    line `1 / (1 + b^2 + (d / 16)^4)`.
    """
    depth, height, width = field.shape
    scale32, slope32, zero, one = np.float32(scale), np.float32(slope), np.float32(0), np.float32(1)
    for axis in range(3):
        dz, dy, dx = int(axis == 0), int(axis == 1), int(axis == 2)
        axis_weight = np.float32(weights[axis])
        for z in range(dz, depth if axis_weight else 0):
            for y in range(dy, height):
                current, previous, out = field[z, y, dx:], field[z - dz, y - dy], links[axis, z, y, dx:]
                sqrt_current, sqrt_previous = sqrt_sigma[z, y, dx:], sqrt_sigma[z - dz, y - dy]
                if slope:
                    for x in range(width - dx):
                        limit = scale32 * sqrt_current[x] * sqrt_previous[x]
                        ratio = limit / (abs(current[x] - previous[x]) + _EPSILON)
                        out[x] = axis_weight * min(max(slope32 * (ratio - one), zero), one)
                    continue
                blurred_current, blurred_previous = blurred[z, y, dx:], blurred[z - dz, y - dy]
                for x in range(width - dx):
                    limit = scale32 * sqrt_current[x] * sqrt_previous[x]
                    b = (blurred_current[x] - blurred_previous[x]) / limit
                    d = (current[x] - previous[x]) / limit / _UNBLURRED_SCALE
                    out[x] = axis_weight / (one + b * b + (d * d) * (d * d)) if limit > _EPSILON else zero
