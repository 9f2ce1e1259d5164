"""Block shapes, halos and the memory budget. Block boundaries never depend on chunks or threads."""

from math import ceil, prod
from typing import NamedTuple

import numpy as np
import psutil

from ..arrays.stack import Stack
from ..core.errors import Hint, InputError
from ..core.geometry import Shape, compute_window_shape, to_zyx
from ..frames.fusion import TILE_HALO
from ..noise.local_variance import PLANE_HALO, VOLUME_HALO
from ..numerics import pyramid
from .fitting import ChannelModel
from .outputs import OUTPUTS

_MAX_PLANE_TILE_VOXELS, _MAX_VOLUME_TILE_VOXELS = 3 * 2**19, 5 * 2**20  # of a block with its halo
_MAX_TILE_VOXELS_OVER_FRAMES = 2**25  # bounds the memory for many repeats
_WORKING_BYTES_PER_VOXEL = 70  # the measured peak of the patch prior, excluding the frames
_FLOAT32_BYTES = 4
_MIN_BLOCK_SIDE_IN_HALOS = 2  # shorter sides save little memory and cost much time
_FUSION_HALO = (4, TILE_HALO, TILE_HALO)  # along Z, fusion only fills missing pixels
_LEVEL_HALO = 4  # in samples of a coarse level: 2 for the pyramid's filters, and 2 for its prior


class Padding(NamedTuple):
    """The halo that a block needs, and the grid on which its tile starts."""

    halo: Shape
    alignment: Shape


def compute_paddings(stack: Stack, channel: ChannelModel, strength: float) -> tuple[Padding, Padding]:
    """Return the padding for the finest level, and that for the other levels.

    Both cover every output, so that the image does not depend on which outputs are requested.
    """
    inputs, prior = channel.inputs, channel.prior
    mi_radius = np.array(compute_window_shape(inputs.settings.window, inputs.shape, inputs.spacing)) // 2
    prior_halo = prior.get_halo(max(strength, 1.0))
    input_halo = fine_halo = np.zeros(3, int)
    for spec in OUTPUTS.values():
        radius = np.maximum(spec.halo, mi_radius if spec.uses_mi_window and stack.mode in spec.modes else 0)
        if spec.uses_prior:
            fine_halo = np.maximum(fine_halo, radius + prior_halo)
        else:
            input_halo = np.maximum(input_halo, radius + _FUSION_HALO)
    fine_halo = np.max([fine_halo, input_halo, VOLUME_HALO if inputs.shape[0] > 1 else PLANE_HALO], axis=0)
    coarsest_factors = pyramid.compute_total_factors(inputs.steps)
    coarse_halo = np.maximum(fine_halo, input_halo + _LEVEL_HALO * np.array(coarsest_factors))
    prior_factors = pyramid.compute_total_factors(inputs.steps[: len(prior.parameters) - 1])
    return (
        Padding(to_zyx(fine_halo.tolist()), prior_factors),
        Padding(to_zyx(coarse_halo.tolist()), coarsest_factors),
    )


def choose_block_shape(stack: Stack, halo: Shape) -> Shape:
    """Return the largest block whose tile is within the voxel limit, split where that adds the least halo."""
    shape, block_counts = stack.volume_shape, [1, 1, 1]
    while True:
        sides = to_zyx(ceil(length / count) for length, count in zip(shape, block_counts, strict=True))
        tile_voxels = prod(
            min(length, side + radius * min(count - 1, 2))
            for length, side, radius, count in zip(shape, sides, halo, block_counts, strict=True)
        )
        sides_in_halos = np.divide(sides, halo)
        axis = int(sides_in_halos.argmax())
        if tile_voxels <= _get_max_tile_voxels(stack) or sides_in_halos[axis] < _MIN_BLOCK_SIDE_IN_HALOS:
            return sides
        block_counts[axis] += 1 + block_counts[axis] // 16


def estimate_tile_bytes(stack: Stack) -> int:
    """Return the peak memory that restoring one block takes."""
    voxel_count = min(prod(stack.volume_shape), _get_max_tile_voxels(stack))
    return voxel_count * (_WORKING_BYTES_PER_VOXEL + _FLOAT32_BYTES * stack.frame_count)


def count_concurrent_blocks(stack: Stack, output_bytes: int) -> int:
    """Return how many blocks fit in the available memory beside `output_bytes`, and at least 1."""
    return max(1, (psutil.virtual_memory().available - output_bytes) // estimate_tile_bytes(stack))


def check_memory(stack: Stack, array_count: int = 1) -> None:
    """Raise `InputError` unless `array_count` outputs and one block fit in the available memory."""
    required_bytes = _FLOAT32_BYTES * array_count * prod(stack.result_shape) + estimate_tile_bytes(stack)
    if required_bytes > (available_bytes := psutil.virtual_memory().available):
        raise InputError(
            f"The result needs about {required_bytes / 1e9:,.1f} GB of memory, "
            f"and {available_bytes / 1e9:,.1f} GB is available.",
            Hint("To compute it block by block and stream it to a file", options={"lazy": True}),
        )


def _get_max_tile_voxels(stack: Stack) -> int:
    limit = _MAX_VOLUME_TILE_VOXELS if stack.volume_shape[0] > 1 else _MAX_PLANE_TILE_VOXELS
    return min(limit, _MAX_TILE_VOXELS_OVER_FRAMES // stack.frame_count)
