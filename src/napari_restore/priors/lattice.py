"""Successive over-relaxation (SOR) on a pixel lattice with weighted links, for the line and smooth priors.

Links are a (3, Z, Y, X) array of the weights between each pixel and its predecessor along Z, Y and X, or 0 if
it has none. The weights are symmetric, so smoothing conserves flux.
"""

from collections.abc import Callable
from math import acosh, ceil, log, prod, sqrt

import numpy as np

from ..core.execution import ExecutionContext
from ..core.geometry import Mask, Region, Shape, Spacing, Volume, to_zyx
from ..numerics.jit import kernel

_BAND_VOXELS = 2**17  # keeps a band's arrays in the cache
_MIN_HALOS_PER_BAND = 16  # bounds the redundant computation in the halos
# Candidate factors for the Z weight, selected by SURE. Planes may be further apart than their stated spacing,
# in which case Z links add more bias than they remove variance.
Z_WEIGHT_FACTORS = (1.0, 0.25, 0.0)


def create_uniform_links(weights: Spacing, excluded: Mask) -> Volume:
    """Return (3, Z, Y, X) links with one weight per axis, and 0 at the pixels in `excluded`."""
    links = np.zeros((3, *excluded.shape), np.float32)
    for axis, weight in enumerate(weights):
        ends = excluded.swapaxes(0, axis)
        np.multiply(~(ends[1:] | ends[:-1]), np.float32(weight), out=links[axis].swapaxes(0, axis)[1:])
    return links


def compute_decay_radius(error: float, weights: Spacing) -> Shape:
    """Return the distance, in pixels, at which the impulse response decays to the fraction `error`."""
    return to_zyx(ceil(-log(error) / acosh(1 + 0.5 / weight)) if weight else 0 for weight in weights)


def scale_halo(halo: Shape, strength: float) -> Shape:
    """Multiply `halo` by sqrt(strength), as a diffusion length scales with the smoothness weight."""
    return to_zyx(ceil(radius * strength**0.5) for radius in halo)


def compute_optimal_relaxation(weights: Spacing) -> float:
    """Return Young's optimal SOR factor for uniform links. The convergence rate is this factor minus 1."""
    jacobi_radius = 1 - 1 / (1 + 2 * sum(weights))
    return 2 / (1 + sqrt(1 - jacobi_radius**2))


def compute_sweep_count(error: float, weights: Spacing) -> int:
    """Return the number of SOR sweeps that reduce the initial error to the fraction `error`."""
    return ceil(log(error) / log(max(compute_optimal_relaxation(weights) - 1, error)))


def solve_in_bands(
    solve: Callable[[Region], Volume], shape: tuple[int, ...], halo: int, context: ExecutionContext
) -> Volume:
    """Call `solve` in parallel on bands of rows with `halo` extra rows per side, and join the results."""
    full_region = Region.from_shape(shape)
    if prod(shape) <= _BAND_VOXELS:
        return solve(full_region)
    depth, _, width = shape
    bands = full_region.split(
        (depth, max(1, _BAND_VOXELS // (depth * width), _MIN_HALOS_PER_BAND * halo), width)
    )
    result = np.empty(shape, np.float32)

    def solve_band(band: Region) -> None:
        padded = band.expand_by((0, halo, 0), full_region.shape)
        result[band.slices] = solve(padded)[band.make_relative_to(padded).slices]

    context.map(solve_band, bands)
    return result


@kernel
def run_sor_sweep(
    field: Volume,
    data: Volume,
    data_weight: Volume,
    links: Volume,
    relaxation: float,
    start: Shape,
    couple_planes: bool,
) -> None:
    """Run one red-black SOR sweep on `data_weight * (data - field) + sum(link * (neighbor - field)) = 0`.

    Parameters
    ----------
    field, data, data_weight : (Z, Y, X) arrays
        `field` is updated in place.
    links : (3, Z, Y, X) array
    start : Shape
        The coordinates of the first pixel in the whole image, which determine the parity.
    couple_planes : bool
        If false, each plane is solved independently.
    """
    depth, height, width = field.shape
    residual, diagonal = np.empty(width, np.float32), np.empty(width, np.float32)
    checkerboard = np.empty(width + 1, np.float32)
    for x in range(width + 1):
        checkerboard[x] = relaxation * (x % 2)
    for color in range(2):
        for z in range(depth):
            for y in range(height):
                # Indices that wrap around refer to links of weight 0.
                next_y, next_z = (y + 1) % height, (z + 1) % depth
                for x in range(width):
                    center, up, down = field[z, y, x], links[1, z, y, x], links[1, z, next_y, x]
                    residual[x] = (
                        data_weight[z, y, x] * (data[z, y, x] - center)
                        + up * (field[z, y - 1, x] - center)
                        + down * (field[z, next_y, x] - center)
                    )
                    diagonal[x] = data_weight[z, y, x] + up + down
                if couple_planes:
                    for x in range(width):
                        center, front, back = field[z, y, x], links[0, z, y, x], links[0, next_z, y, x]
                        residual[x] += front * (field[z - 1, y, x] - center) + back * (
                            field[next_z, y, x] - center
                        )
                        diagonal[x] += front + back
                for x in range(width - 1):
                    residual[x] += links[2, z, y, x + 1] * (field[z, y, x + 1] - field[z, y, x])
                    diagonal[x] += links[2, z, y, x + 1]
                for x in range(width - 1):
                    residual[x + 1] += links[2, z, y, x + 1] * (field[z, y, x] - field[z, y, x + 1])
                # The other color gets a step of 0, because a loop with a stride of 2 does not vectorize.
                shift = (couple_planes * (start[0] + z) + start[1] + y + start[2] + color) & 1
                for x in range(width):
                    field[z, y, x] += (
                        checkerboard[x + shift] * residual[x] / (diagonal[x] + links[2, z, y, x])
                    )
