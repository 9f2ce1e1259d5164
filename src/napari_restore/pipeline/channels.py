"""The assignment of volumes to channels, each of which has its own noise model and prior."""

from dataclasses import fields
from math import inf, prod

import numpy as np

from ..arrays.stack import Stack, VolumeIndex
from ..core.axes import UNLABELED_AXIS

# An unlabeled axis up to this length may hold channels, so its planes never share a model.
_MAX_UNLABELED_CHANNEL_COUNT = 8


class _SeparatedStack(Stack):
    """A stack whose unlabeled axes hold channels, whatever their length."""


def separate_unlabeled_axes(stack: Stack) -> Stack:
    """Return the same data with each position along an unlabeled axis as a channel."""
    return _SeparatedStack(**{item.name: getattr(stack, item.name) for item in fields(stack)})


def find_channel_axes(stack: Stack) -> list[int]:
    """Return the indices of the outer axes along which each position is a separate channel."""
    max_length = inf if isinstance(stack, _SeparatedStack) else _MAX_UNLABELED_CHANNEL_COUNT
    return [
        axis
        for axis, (label, length) in enumerate(zip(stack.outer_axes, stack.outer_shape, strict=True))
        if label == "C" or (label == UNLABELED_AXIS and length <= max_length)
    ]


def count_channels(stack: Stack) -> int:
    """Return the number of channels, including alpha."""
    return prod(stack.outer_shape[axis] for axis in find_channel_axes(stack))


def get_channel_index(stack: Stack, volume_index: VolumeIndex) -> int:
    channel_index = 0
    for axis in find_channel_axes(stack):
        channel_index = channel_index * stack.outer_shape[axis] + volume_index[axis]
    return channel_index


def get_channel_ranges(stack: Stack, channel_index: int) -> list[range]:
    """Return the indices, along each outer axis, of the volumes of one channel."""
    axes, ranges = find_channel_axes(stack), list(map(range, stack.outer_shape))
    position = np.unravel_index(channel_index, [stack.outer_shape[axis] for axis in axes])
    for axis, index in zip(axes, position, strict=True):
        ranges[axis] = range(index, index + 1)
    return ranges
