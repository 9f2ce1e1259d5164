"""Inputs for Monte Carlo SURE (Stein's unbiased risk estimate): a noise probe and a small test image."""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.fft import irfftn, rfftn

from ..core.geometry import Mask, Volume, compute_block_shape, to_zyx
from ..core.tile import Tile
from .protocol import PriorInputs

_BLOCK_VOXELS, _BLOCK_DEPTH = 2**12, 12


def generate_noise_probe(tile: Tile, inputs: PriorInputs) -> Volume:
    """Return a (Z, Y, X) field with the covariance of the tile's noise, in normalized units.

    It is a contrast of the repeats if there are any, and otherwise a seeded draw from the noise model. It is
    0 at defects.
    """
    if tile.frames is not None:
        return np.where(tile.defect_mask, np.float32(0), tile.frames.probe)
    shape, correlation = tile.image.shape, inputs.noise.correlation
    field = np.random.default_rng([inputs.settings.seed, *tile.region.start]).standard_normal(
        shape, np.float32
    )
    if correlation.size > 1:
        wrapped = np.zeros(shape, np.float32)
        lags = [
            (np.arange(size) - size // 2) % length
            for size, length in zip(correlation.shape, shape, strict=True)
        ]
        np.add.at(wrapped, np.ix_(*lags), correlation)
        field = irfftn(rfftn(field) * np.sqrt(np.maximum(rfftn(wrapped).real, 0)), shape)
    return np.where(tile.defect_mask, np.float32(0), tile.sigma * field)


def build_mosaic(
    groups: Sequence[Sequence[NDArray[Any]]], voxel_count: int
) -> tuple[list[NDArray[Any]], Mask]:
    """Concatenate evenly distributed blocks of a sample along Y, up to about `voxel_count` voxels.

    Parameters
    ----------
    groups : sequence of sequences of (Z, Y, X) arrays
        The same quantities for each tile.

    Returns
    -------
    arrays : list of 3-D arrays
        One mosaic for each quantity.
    seams : 3-D bool array
        The first row of each block but the first.
    """
    min_shape = to_zyx(min(lengths) for lengths in zip(*(group[0].shape for group in groups), strict=True))
    block_shape = compute_block_shape(
        _BLOCK_VOXELS * (1 if min_shape[0] == 1 else 2), min_shape, _BLOCK_DEPTH
    )
    candidates = [
        (group, to_zyx(slice(start, start + size) for start, size in zip(corner, block_shape, strict=True)))
        for group in groups
        for corner in product(
            *(
                range(length % size // 2, length - size + 1, size)
                for length, size in zip(group[0].shape, block_shape, strict=True)
            )
        )
    ]
    # A golden-ratio sequence does not alias with the number of blocks per row.
    block_count = max(1, voxel_count // prod(block_shape))
    selected = np.argsort(np.arange(len(candidates)) * 0.618034 % 1)[:block_count]
    blocks = [[array[candidates[k][1]] for array in candidates[k][0]] for k in selected]
    arrays = [np.concatenate(array_blocks, axis=1) for array_blocks in zip(*blocks, strict=True)]
    seams = np.zeros(arrays[0].shape, np.bool_)
    seams[:, block_shape[1] :: block_shape[1]] = True
    return arrays, seams
