import pickle

from napari_restore import InputError
from napari_restore.core.errors import Hint, HintSyntax
from napari_restore.core.modes import Mode

ERROR = InputError(
    "Cause.", Hint("For a z-stack", Mode.IMAGE, {"axes": "ZYX"}), Hint("To skip it", options={"align": False})
)


def test_hints_are_rendered_as_python_by_default():
    assert (
        str(ERROR) == 'Cause. For a z-stack, use restore_image with axes="ZYX". To skip it, use align=False.'
    )


def test_hints_are_rendered_in_a_custom_syntax():
    class FlagSyntax(HintSyntax):
        def format_mode(self, mode):
            return mode.display_name

        def format_option(self, name, value):
            return f"--{name}"

    expected = "Cause. For a z-stack, use Restore image with --axes. To skip it, use --align."
    assert ERROR.format_message(FlagSyntax()) == expected


def test_hints_survive_pickling():
    assert pickle.loads(pickle.dumps(ERROR)).hints == ERROR.hints
