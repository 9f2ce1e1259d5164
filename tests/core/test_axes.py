import pytest

from napari_restore import InputError
from napari_restore.core.axes import get_default_axes, infer_axes, parse_axis_names, validate_axes
from napari_restore.core.modes import Mode


@pytest.mark.parametrize(
    ("labels", "axes"),
    [
        (["Time", " z ", "channel", "y", "x"], "TZCYX"),
        (["repeat", "row", "col"], "RYX"),
        (["dim_0", "dim_1", "dim_2"], "_YX"),
        ([0, 1, "rgb"], "YXC"),
        (["t", "time", "y", "x"], "T_YX"),
        (["angle", "x", "y"], "_XY"),
    ],
)
def test_axis_names_are_parsed_to_labels(labels, axes):
    assert parse_axis_names(labels) == axes


@pytest.mark.parametrize(
    ("axes", "expected"),
    [("TRYX", "TRYX"), ("T__YX", "TR_YX"), ("CZYX", "CRYX"), ("TZYX", "TZYX"), ("CYX", "CYX")],
)
def test_repeat_axis_is_inferred_only_where_unambiguous(axes, expected):
    assert infer_axes(axes, (2,) * len(axes), Mode.REPEATS) == expected


def test_inference_skips_singleton_axes_and_keeps_alpha_separable():
    assert infer_axes("TZYX", (1, 5, 9, 9), Mode.REPEATS) == "TRYX"
    assert infer_axes("CYX", (5, 9, 9), Mode.REPEATS, fixed_axes="") == "RYX"
    assert infer_axes("RYXC", (5, 9, 9, 4), Mode.IMAGE, has_alpha=True) == "TYXC"


def test_default_axes_are_spatial_only_in_the_last_two():
    assert get_default_axes((9, 3), Mode.IMAGE) == "YX"
    assert get_default_axes((5, 6, 7, 8), Mode.IMAGE) == "__YX"
    assert get_default_axes((5, 6, 7, 8), Mode.REPEATS) == "R_YX"


def test_possible_color_axis_is_rejected_with_both_hints():
    with pytest.raises(InputError, match=r'axes="RYXC".*axes="R_YX"'):
        get_default_axes((2, 9, 9, 3), Mode.REPEATS)


def test_axes_are_case_insensitive():
    assert validate_axes(" xRcy", (4, 2, 3, 5), Mode.REPEATS) == "XRCY"
