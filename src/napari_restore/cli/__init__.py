"""The `napari-restore` command. To keep `--help` fast, each subcommand imports its code when it runs."""

import logging
import sys
import warnings
from typing import Annotated, Any

import typer

from ..core.errors import InputError
from ..core.modes import Mode
from ..core.version import __version__
from ..files.warning_capture import capture_input_warnings
from .console import COMMAND_SYNTAX, print_error, print_warning
from .options import build_signature

_MODE_HELP = {
    Mode.IMAGE: "Restore single images, volumes or series.\n\n"
    "If OUT is a directory, each input gets its own output, and a summary table lists them.",
    Mode.REPEATS: "Combine repeated acquisitions of one scene.\n\n"
    "If OUT is a file, the input is one stack, or one file for each repeat. If OUT is a directory, "
    "each input is a separate stack.",
}

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"napari-restore {__version__}")
        raise typer.Exit


@app.callback()
def _define_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Remove noise from microscopy and medical images."""


@app.command("demo")
def _run_demo(
    sample: Annotated[str, typer.Argument(help="fluorescence, ultrasound, ct or degraded.")] = "fluorescence",
    viewer: Annotated[bool, typer.Option(help="Open napari if there is a display.")] = True,
) -> None:
    """Restore a sample, and show it in napari or save a PNG."""
    from .demo import run_demo

    run_demo(sample, viewer=viewer)


def _add_mode_command(mode: Mode) -> None:
    @app.command(mode.value, help=_MODE_HELP[mode])
    def run_mode(**arguments: Any) -> None:
        from .run import run_command

        raise typer.Exit(run_command(mode, **arguments))

    run_mode.__signature__ = signature = build_signature(mode)  # type: ignore[attr-defined]
    run_mode.__annotations__ = {name: item.annotation for name, item in signature.parameters.items()}


for _mode in Mode:
    _add_mode_command(_mode)


def main() -> None:
    # The format libraries warn about harmless header anomalies, and may quote the header. Corruption raises.
    warnings.filterwarnings("ignore", module="pydicom|nibabel|PIL|zarr")
    logging.getLogger("nibabel.global").disabled = logging.getLogger("tifffile").disabled = True
    try:
        with capture_input_warnings(print_warning):
            app(prog_name="napari-restore")
    except (InputError, OSError) as error:
        print_error(error.format_message(COMMAND_SYNTAX) if isinstance(error, InputError) else str(error))
        sys.exit(1)
