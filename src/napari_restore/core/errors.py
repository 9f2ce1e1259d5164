"""Exceptions and warnings, with hints that each interface renders in its own syntax."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .modes import Mode


class HintSyntax:
    """Renders modes and options as Python code. The command and the widgets override both methods."""

    def format_mode(self, mode: Mode) -> str:
        return mode.function_name

    def format_option(self, name: str, value: object) -> str:
        return f'{name}="{value}"' if isinstance(value, str) else f"{name}={value!r}"


PYTHON_SYNTAX = HintSyntax()


@dataclass(frozen=True)
class Hint:
    """A mode, option values or both that resolve an error.

    Attributes
    ----------
    purpose : str
        The start of the rendered sentence, such as "For a z-stack".
    mode : Mode, optional
        The mode to use.
    options : mapping
        Values by keyword of the public functions.
    """

    purpose: str
    mode: Mode | None = None
    options: Mapping[str, object] = field(default_factory=dict)

    def format_message(self, syntax: HintSyntax) -> str:
        mode = syntax.format_mode(self.mode) if self.mode else ""
        options = " and ".join(syntax.format_option(name, value) for name, value in self.options.items())
        return f"{self.purpose}, use {' with '.join(filter(None, (mode, options)))}."


class HintedException(Exception):
    """A message that is valid in every interface, followed by hints."""

    def __init__(self, message: str, *hints: Hint) -> None:
        super().__init__(message, *hints)
        self.message, self.hints = message, hints

    def format_message(self, syntax: HintSyntax) -> str:
        return " ".join([self.message, *(hint.format_message(syntax) for hint in self.hints)])

    def __str__(self) -> str:
        return self.format_message(PYTHON_SYNTAX)


class InputError(HintedException, ValueError):
    """The input or an option is invalid."""


class InputWarning(HintedException, UserWarning):
    """The call succeeds, but not as the caller is likely to expect."""


class Cancelled(Exception):
    """The caller's `cancel` event was set before the computation finished."""
