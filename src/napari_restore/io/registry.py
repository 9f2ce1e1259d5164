"""The table of file formats. A new format is a module in `formats` and an entry here.

The command's help imports this module, so it must not import NumPy or a format's library.
"""

from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, cast

from ..core.errors import InputError
from ..core.paths import AnyPath, is_zarr_store

if TYPE_CHECKING:
    from .formats.protocol import Reader, Writer


@dataclass(frozen=True)
class FileFormat:
    """The definition of one file format."""

    name: str
    extensions: tuple[str, ...]  # in lower case; the first is the default for outputs
    # "module:attribute" in `formats`, imported on first use because the libraries take seconds to load.
    reader: str | None = None
    writer: str | None = None
    variants: tuple[FileFormat, ...] = ()  # written in its place, in order of preference
    supports_float: bool = True  # otherwise an output has the input's dtype
    declares_axes: bool = True  # otherwise the reader's labels are only defaults
    has_reversed_axes: bool = False  # the format's own tools list X first
    is_directory: bool = False

    def load_reader(self) -> Reader:
        if self.reader is None:
            raise InputError(f"the format {self.name} has no reader.")
        return cast("Reader", resolve_name(f"{__package__}.formats.{self.reader}"))

    def load_writer(self) -> Writer:
        return cast("Writer", resolve_name(f"{__package__}.formats.{self.writer}"))


_IMAGEJ = FileFormat("imagej", (".tif",), "tiff_reader:read", "tiff_writer:IMAGEJ_WRITER")
_OME_TIFF = FileFormat(
    "ome-tiff",
    (".ome.tif", ".ome.tiff", ".ome.btf", ".btf", ".tf8"),
    "tiff_reader:read",
    "tiff_writer:OME_WRITER",
)
TIFF = FileFormat("tiff", (".tif", ".tiff"), "tiff_reader:read", variants=(_IMAGEJ, _OME_TIFF))
OME_ZARR = FileFormat(
    "ome-zarr", (".ome.zarr", ".zarr"), "ome_zarr:read", "ome_zarr:WRITER", is_directory=True
)
DICOM = FileFormat("dicom", (".dcm", ".dicom", ".ima"), "dicom:read")
# Of the formats that share an extension, the first is detected.
FORMATS = (
    TIFF,
    _IMAGEJ,
    _OME_TIFF,
    OME_ZARR,
    FileFormat("nifti", (".nii.gz", ".nii"), "nifti:read", "nifti:WRITER", has_reversed_axes=True),
    FileFormat("png", (".png",), "png_jpeg:read", "png_jpeg:PNG_WRITER", supports_float=False),
    FileFormat("jpeg", (".jpg", ".jpeg"), "png_jpeg:read", supports_float=False),
    DICOM,
    FileFormat("npy", (".npy",), "npy:read", declares_axes=False),
)
OUTPUT_FORMATS = {entry.name: entry for entry in FORMATS if entry.writer or entry.variants}
OUTPUT_EXTENSIONS = tuple(dict.fromkeys(entry.extensions[0] for entry in OUTPUT_FORMATS.values()))
_FORMATS_BY_EXTENSION = {extension: entry for entry in reversed(FORMATS) for extension in entry.extensions}


def split_extension(path: AnyPath) -> tuple[str, str]:
    """Split the file name before its longest registered extension, which keeps its case or is ""."""
    name = Path(path).name
    index = len(name) - max(map(len, filter(name.lower().endswith, _FORMATS_BY_EXTENSION)), default=0)
    return name[:index], name[index:]


def detect_format(path: AnyPath) -> FileFormat | None:
    """Return the format that the extension indicates, without accessing the file."""
    return _FORMATS_BY_EXTENSION.get(split_extension(path)[1].lower())


def detect_format_name(path: AnyPath) -> str | None:
    return file_format.name if (file_format := detect_format(path)) else None


def detect_input_format(path: Path) -> FileFormat:
    """Return the format to read `path` with. DICOM is the fallback, as its files often lack an extension."""
    if path.is_dir():
        return OME_ZARR if is_zarr_store(path) else DICOM
    return detect_format(path) or DICOM
