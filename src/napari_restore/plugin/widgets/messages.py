"""Render errors and warnings in terms of the dock's controls."""

from typing import Any, override

from napari.utils.notifications import Notification, notification_manager, show_error, show_warning

from ...core.axes import UNLABELED_AXIS
from ...core.errors import HintedException, HintSyntax, InputError
from ...core.modes import Mode
from ...pipeline.outputs import OUTPUTS
from ...settings import OPTIONS

AXIS_ROLES = {
    "R": "Repeats",
    "T": "Time",
    "C": "Channel",
    "Z": "Depth (Z)",
    UNLABELED_AXIS: "Separate images",
    "Y": "Height (Y)",
    "X": "Width (X)",
}
SETTINGS_TITLE = "More settings"


class DockSyntax(HintSyntax):
    @override
    def format_mode(self, mode: Mode) -> str:
        return mode.display_name

    @override
    def format_option(self, name: str, value: Any) -> str:
        match name:
            case "axes":
                roles = [AXIS_ROLES[label] for label in value.removesuffix("YX") or value]
                return f"the role{'s' * (len(roles) > 1)} {', '.join(roles)}"
            case "keep" | "outputs":
                return f"{', '.join(OUTPUTS[output].label for output in value)} ticked under Also make"
            case "noise":
                return f"Noise set to {value} under {SETTINGS_TITLE}"
            case "overwrite":
                return "a file manager to delete it first"
            case "lazy":
                return "Run on a folder"
            case _ if name in OPTIONS:
                state = f"turned {'on' if value else 'off'}" if isinstance(value, bool) else f"set to {value}"
                return f"{OPTIONS[name].label} {state}" + f" under {SETTINGS_TITLE}" * (name != "strength")
        return f"a script with {super().format_option(name, value)}"  # the dock has no such control


def format_error(error: Exception) -> str:
    return error.format_message(DockSyntax()) if isinstance(error, HintedException) else str(error)


def notify_error(error: Exception) -> str:
    """Show `error` as a notification, with a traceback if it is unexpected, and return its text."""
    if isinstance(error, InputError | OSError):
        show_error(message := format_error(error))
        return message
    notification_manager.dispatch(Notification.from_exception(error))
    return f"{type(error).__name__}: {error}"


def notify_warning(warning: Warning) -> None:
    """Show `warning`, unless Python hides its category by default: napari's workers capture those too."""
    if not isinstance(
        warning, DeprecationWarning | PendingDeprecationWarning | ImportWarning | ResourceWarning
    ):
        show_warning(format_error(warning))
