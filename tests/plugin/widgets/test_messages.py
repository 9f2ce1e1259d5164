import pytest

from napari_restore.core.errors import Hint, InputError
from napari_restore.core.modes import Mode
from napari_restore.plugin.widgets.messages import format_error


@pytest.mark.parametrize(
    ("mode", "options", "expected"),
    [
        (Mode.REPEATS, {}, "Restore repeats"),
        (Mode.IMAGE, {"axes": "ZYX"}, "Restore image with the role Depth (Z)"),
        (None, {"axes": "YXC"}, "the roles Height (Y), Width (X), Channel"),
        (None, {"align": False}, "Correct drift turned off under More settings"),
        (None, {"prior": "lines"}, "Prior set to lines under More settings"),
        (None, {"strength": 2}, "Strength set to 2"),
        (None, {"keep": ["uncertainty"]}, "Uncertainty ticked under Also make"),
        (None, {"lazy": True}, "Run on a folder"),
        (None, {"threads": 1}, "a script with threads=1"),
    ],
)
def test_hints_name_the_controls_of_the_dock(mode, options, expected):
    error = InputError("Invalid input.", Hint("To fix it", mode, options))
    assert format_error(error) == f"Invalid input. To fix it, use {expected}."
