"""The flags of a mode's subcommand: those for files, and one for each output and each setting."""

from inspect import Parameter, Signature
from typing import Annotated, Any

import typer

from ..core.modes import Mode
from ..io.registry import OUTPUT_EXTENSIONS, OUTPUT_FORMATS
from ..pipeline.outputs import OutputSpec, get_optional_outputs
from ..settings import OPTIONS

# (name, type, default, help)
_FILE_OPTIONS: list[tuple[str, Any, Any, str]] = [
    ("axes", str, None, "Override the axis labels: R repeats, T time, C channel, Z, Y, X, _ plane by plane."),
    ("spacing", str, None, "Override the pixel size along Z, Y and X, as in 0.5,0.1,0.1."),
    ("series", int, None, "The index, from 0, of the image to read from a file that contains several."),
    ("format", str, None, f"{', '.join(OUTPUT_FORMATS)}. By default OUT's, or in a batch the input's."),
    ("dtype", str, "float32", "float32, or input for the input's dtype."),
    ("overwrite", bool, False, "Replace existing outputs."),
    ("resume", bool, False, "In a batch, skip the inputs whose outputs are up to date."),
    ("noise", str, None, "A saved noise model, or one frame's standard deviation. Measured by default."),
    ("save_noise", str, None, "Save the noise model to this JSON file."),
    ("threads", int, None, "The number of threads. By default, one for each core."),
    ("quiet", bool, False, "Print only warnings and errors."),
]


def format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def has_flag(name: str) -> bool:
    """Return whether the keyword `name` of the public functions has a flag in any subcommand."""
    return name in OPTIONS or any(name == option[0] for option in _FILE_OPTIONS)


def get_file_outputs(mode: Mode) -> dict[str, OutputSpec]:
    return {name: spec for name, spec in get_optional_outputs(mode).items() if spec.is_single_array}


def build_signature(mode: Mode) -> Signature:
    """Return the signature from which typer derives the subcommand's arguments and flags."""
    output_help = f"A file ({', '.join(OUTPUT_EXTENSIONS)}), or a directory/ for a batch."
    parameters = [
        _build_parameter(
            "inputs", list[str], typer.Argument(metavar="INPUT...", help="Files or directories.")
        ),
        _build_parameter("output", str, typer.Option("--output", "-o", metavar="OUT", help=output_help)),
    ]
    output_options = [
        (name, bool, False, f"Also write OUT_{name}. {spec.description}")
        for name, spec in get_file_outputs(mode).items()
    ]
    for name, value_type, default, text in (*_FILE_OPTIONS, *output_options):
        option = typer.Option(format_flag(name), help=text)  # with an explicit flag, a bool has no --no- form
        parameters.append(_build_parameter(name, value_type, option, default))
    for name, spec in OPTIONS.items():
        if mode in spec.modes:
            default, text = spec.default, spec.description
            if name == "alpha":
                default, text = None, f"{text} By default the file's metadata decides."
            option = typer.Option(help=text, metavar="|".join(spec.choices) or None)
            value_type = str if spec.value_type is tuple else spec.value_type
            parameters.append(_build_parameter(name, value_type, option, default))
    return Signature(parameters)


def _build_parameter(name: str, value_type: Any, info: Any, default: Any = Parameter.empty) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[value_type, info])
