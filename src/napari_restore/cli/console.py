"""Terminal output. File names are printed as text, and never interpreted as markup or escape codes."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO, override

from ..core.errors import HintSyntax, InputWarning
from ..core.modes import Mode
from .options import format_flag, has_flag


class CommandSyntax(HintSyntax):
    """Renders modes as subcommands and options as flags, or as Python code if they have no flag."""

    @override
    def format_mode(self, mode: Mode) -> str:
        return f"the {mode} command"

    @override
    def format_option(self, name: str, value: object) -> str:
        if not has_flag(name):
            return f"{super().format_option(name, value)} in the Python API"
        if isinstance(value, bool):
            return format_flag(name if value else f"no_{name}")
        return f"{format_flag(name)} {value}"


COMMAND_SYNTAX = CommandSyntax()


def print_message(text: str) -> None:
    for line in text.split("\n"):
        _print_escaped(line, sys.stdout)


def print_error(line: str) -> None:
    _print_escaped(f"Error: {line}", sys.stderr)


def print_warning(warning: InputWarning, prefix: str = "") -> None:
    _print_escaped(f"Warning: {prefix}{warning.format_message(COMMAND_SYNTAX)}", sys.stderr)


def _print_escaped(line: str, stream: TextIO) -> None:
    text = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in line)
    encoding = getattr(stream, "encoding", None) or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


@contextmanager
def show_progress(label: str, *, quiet: bool = False) -> Iterator[Callable[[float], None]]:
    """Yield a progress callback. The bar appears at its first call, so a rejected job shows none."""
    from rich.console import Console  # not needed for --help
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    bar = Progress(
        TextColumn(label, markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True, soft_wrap=True),
        redirect_stdout=sys.stdout.isatty(),  # prints lines above the bar, unless stdout is a file or pipe
    )
    task = bar.add_task(label, total=1.0)

    def report_progress(fraction: float) -> None:
        bar.update(task, completed=fraction)
        if not quiet:
            bar.start()

    try:
        yield report_progress
    finally:
        if bar.live.is_started:
            bar.stop()
