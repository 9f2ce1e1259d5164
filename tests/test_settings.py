import numpy as np
import pytest
from scenes import add_noise, generate_scene

from napari_restore import InputWarning, restore_image, restore_repeats
from napari_restore.core.modes import Mode
from napari_restore.settings import DEFAULTS, OPTIONS, Settings

FRAMES = add_noise(generate_scene((40, 40)), 2)


def test_every_option_is_stored():
    assert list(DEFAULTS.to_dict()) == list(OPTIONS)


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        ({"mu": 0.1}, 'use prior="lines"'),
        ({"solver": "gnc"}, 'use prior="lines"'),
        ({"smoothness": 2}, 'use prior="smooth"'),
        ({"temperature": 2}, 'use prior="lines" and solver="anneal"'),
        ({"align": False}, "use restore_repeats"),
        ({"mi_weight": 1}, 'use restore_repeats with prior="smooth"'),
    ],
)
def test_ignored_option_warns_the_caller_and_has_no_effect(options, hint):
    with pytest.warns(InputWarning, match=f"{next(iter(options))}.*no effect.*{hint}") as warnings:
        result = restore_image(FRAMES[0], **options)
    assert [warning.filename for warning in warnings] == [__file__]
    np.testing.assert_array_equal(result.image, restore_image(FRAMES[0]).image)


CHANGED_VALUES = {
    "iterations": 3, "smoothness": 5, "mi_weight": 1, "search_range": 2, "first_blur": 2, "tolerance": 0.5,
    "solver": "gnc", "mu": 0.1, "gamma": 1, "threshold": 5, "temperature": 5,
}  # fmt: skip


@pytest.mark.parametrize("prior", OPTIONS["prior"].choices)
def test_options_reported_as_ignored_do_not_change_the_result(prior):
    ignored = {
        name: value
        for name, value in CHANGED_VALUES.items()
        if Settings(prior=prior, **{name: value}).find_ignored_options(Mode.REPEATS)
    }
    with pytest.warns(InputWarning) as warnings:
        result = restore_repeats(FRAMES, prior=prior, **ignored)
    assert len(warnings) == len(ignored)
    np.testing.assert_array_equal(result.image, restore_repeats(FRAMES, prior=prior).image)
