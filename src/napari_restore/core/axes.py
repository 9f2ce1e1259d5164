"""Axis roles: parsing, inference and validation. An axes string has one label for each axis."""

from collections.abc import Iterable, Sequence

from .errors import Hint, InputError
from .modes import Mode

SPATIAL_AXES = "ZYX"
UNLABELED_AXIS = "_"  # restored plane by plane; the only label that may occur more than once
COLOR_CHANNEL_COUNTS = (3, 4)

_AXIS_NAMES = {
    "R": ("r", "repeat", "repeats"),
    "T": ("t", "time"),
    "C": ("c", "ch", "channel", "channels", "rgb", "rgba", "color", "colour"),
    "Z": ("z", "depth"),
    "Y": ("y", "row"),
    "X": ("x", "col", "column"),
}
_LABELS_BY_NAME = {name: label for label, names in _AXIS_NAMES.items() for name in names}


def parse_axis_names(names: Iterable[object]) -> str:
    """Convert names such as "time" or "z" to labels. Unknown and duplicate names become unlabeled."""
    axes = ""
    for name in names:
        label = _LABELS_BY_NAME.get(str(name).strip().lower(), UNLABELED_AXIS)
        axes += UNLABELED_AXIS if label in axes else label
    if "Y" not in axes and "X" not in axes and UNLABELED_AXIS * 2 in axes:
        prefix, _, suffix = axes.rpartition(UNLABELED_AXIS * 2)
        return prefix + "YX" + suffix
    return axes


def infer_axes(
    declared_axes: str, shape: Sequence[int], mode: Mode, *, fixed_axes: str = "C", has_alpha: bool = False
) -> str:
    """Adapt the axes that a file, layer or xarray declares to `mode`.

    Parameters
    ----------
    declared_axes : str
        One label for each axis of `shape`.
    shape : sequence of int
    mode : Mode
    fixed_axes : str
        Labels, other than Y and X, that never hold the repeats.
    has_alpha : bool
        Whether the last channel is alpha.

    Returns
    -------
    str
        The axes to restore by. If `mode` needs a repeat axis and none is evident, they contain no R.
    """
    axes = declared_axes
    if not mode.reduced_axis:
        axes = axes.replace("R", UNLABELED_AXIS)
    elif "R" not in axes:
        axes = _assign_repeat_axis(axes, shape, fixed_axes)
    # Alpha requires that only C holds channels, and an unlabeled axis may hold channels whereas T cannot.
    return axes.replace(UNLABELED_AXIS, "T", 1) if has_alpha and "T" not in axes else axes


def _assign_repeat_axis(axes: str, shape: Sequence[int], fixed_axes: str) -> str:
    """Relabel the first unlabeled axis, else the only T or Z axis, else the only remaining axis."""
    candidates = [
        index for index, label in enumerate(axes) if shape[index] > 1 and label not in "YX" + fixed_axes
    ]
    matches = (
        [index for index in candidates if axes[index] == UNLABELED_AXIS][:1]
        or [index for index in candidates if axes[index] in "TZ"]
        or candidates
    )
    return axes[: matches[0]] + "R" + axes[matches[0] + 1 :] if len(matches) == 1 else axes


def get_default_axes(shape: tuple[int, ...], mode: Mode) -> str:
    """Label the last two axes YX and the first with the reduced axis of `mode`, if it has one."""
    if len(shape) < 2:
        raise InputError(f"An image needs at least two axes, but the array has shape {shape}.")
    unlabeled_count = len(shape) - len(mode.reduced_axis) - 2
    if unlabeled_count < 0:
        raise InputError(
            f"An array of shape {shape} is one frame, and repeats need at least two frames.",
            Hint("For one frame", Mode.IMAGE),
        )
    axes = mode.reduced_axis + UNLABELED_AXIS * unlabeled_count + "YX"
    if shape[-1] in COLOR_CHANNEL_COUNTS and len(shape) > 2:
        color_axes = axes.replace(UNLABELED_AXIS, "", 1) + "C" if unlabeled_count else "YXC"
        raise InputError(
            f"The last axis of shape {shape} has length {shape[-1]}, so it could be either color or X.",
            Hint("For color", None if unlabeled_count else Mode.IMAGE, {"axes": color_axes}),
            Hint("For X", options={"axes": axes}),
        )
    return axes


def normalize_axes(axes: str, shape: tuple[int, ...]) -> str:
    """Return `axes` in upper case, or raise `InputError` if it does not describe an image of `shape`."""
    if not isinstance(axes, str):
        raise InputError(f'axes must be a string with one label for each axis, such as "ZYX", not {axes!r}.')
    labels = axes.strip().upper()
    if unknown := [label for label in labels if label not in (*_AXIS_NAMES, UNLABELED_AXIS)]:
        raise InputError(
            f"axes {axes!r} has the unknown label {unknown[0]!r}. Use R (repeats), T (time), C (channel), "
            f"Z, Y, X, or {UNLABELED_AXIS} for any other axis."
        )
    if len(labels) != len(shape):
        raise InputError(
            f"axes {axes!r} names {len(labels)} axes, but the data has {len(shape)} (shape {shape}). "
            "Give one label for each axis."
        )
    if duplicates := [label for label in labels if label != UNLABELED_AXIS and labels.count(label) > 1]:
        raise InputError(
            f"axes {axes!r} names {duplicates[0]} twice. Use {UNLABELED_AXIS} for an axis with no other role."
        )
    if "Y" not in labels or "X" not in labels:
        raise InputError(f"axes {axes!r} must include Y and X, the two axes of the image plane.")
    return labels


def validate_axes(axes: str, shape: tuple[int, ...], mode: Mode) -> str:
    """Return `normalize_axes(axes, shape)`, or raise `InputError` if the axes do not suit `mode`."""
    labels = normalize_axes(axes, shape)
    if mode.reduced_axis not in labels:
        raise InputError(f"axes {axes!r} has no R. Label the axis that holds the repeats R.")
    if "R" in labels and not mode.reduced_axis:
        raise InputError(
            f"axes {axes!r} has repeats (R). Label that axis T to restore each frame separately.",
            Hint("To combine the frames", Mode.REPEATS),
        )
    return labels
