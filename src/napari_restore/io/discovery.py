"""Directory scans for images."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ..core.errors import InputError
from ..core.paths import AnyPath, is_zarr_store
from .reading import read_result_record
from .registry import DICOM, TIFF, detect_format, detect_input_format


def find_images(directory: AnyPath) -> list[Path]:
    """List the images in `directory` in natural order. A file, zarr store or DICOM series is one image."""
    directory = Path(directory)
    if not directory.is_dir() or is_zarr_store(directory):
        return [directory]
    try:
        paths = sorted((path for path in directory.iterdir() if not is_hidden(path)), key=_get_natural_key)
    except OSError as error:
        raise InputError(f"Cannot read {directory}: {error.strerror}.") from error
    images = [path for path in paths if _is_image(path)]
    dicom_files = [path for path in images if path.is_file() and detect_input_format(path) is DICOM]
    if dicom_files:
        # Results that were written beside the slices must not outnumber them.
        input_count = sum(read_result_record(path) is None for path in images)
        if 2 * len(dicom_files) >= input_count and _are_slices(dicom_files):
            return [directory]
    return images or [directory]


def find_unlisted_images(directories: Sequence[Path], images: Sequence[Path]) -> list[Path]:
    """List the images at any depth of `directories` that are neither results nor part of `images`."""
    listed_paths = {image.resolve() for image in images}
    listed_paths.update(
        path.resolve()
        for image in images
        if image.is_dir() and not is_zarr_store(image)
        for path in list_image_files(image)
    )
    visited_directories: set[Path] = set()
    return [
        path
        for directory in directories
        if directory.is_dir() and not is_zarr_store(directory)
        for path in _walk_files_and_stores(directory, visited_directories)
        if path.resolve() not in listed_paths and _is_image(path) and read_result_record(path) is None
    ]


def list_image_files(source: Path) -> list[Path]:
    """List the files that constitute one image, without unrelated files or outputs in its directory."""
    if is_zarr_store(source):  # the metadata files of zarr 2 are hidden
        paths = (path for path in source.rglob("*", recurse_symlinks=True) if path.is_file())
        return sorted(path for path in paths if not is_hidden(path) or path.name.startswith(".z"))
    if source.is_dir():
        return [path for path in list_visible_files(source) if _has_dicom_preamble(path)]
    if detect_input_format(source).reader == TIFF.reader:
        from .formats.tiff_reader import list_companion_files

        with suppress(Exception):  # reading reports a corrupt file
            return [source, *list_companion_files(source)]
    return [source]


def list_visible_files(directory: Path) -> list[Path]:
    """List the files at any depth of `directory` that are neither hidden nor in a hidden subdirectory."""
    return sorted(
        path
        for path in directory.rglob("*")
        if path.is_file() and not any(is_hidden(Path(name)) for name in path.relative_to(directory).parts)
    )


def is_hidden(path: Path) -> bool:
    """Match .DS_Store, AppleDouble (._) files and the temporary directories of atomic writes."""
    return path.name.startswith(".")


def _walk_files_and_stores(directory: Path, visited_directories: set[Path]) -> Iterator[Path]:
    """Yield the visible files and zarr stores at any depth. A directory is entered once, despite links."""
    if directory.resolve() in visited_directories:
        return
    visited_directories.add(directory.resolve())
    with suppress(OSError):  # such as lost+found
        for path in sorted(directory.iterdir(), key=_get_natural_key):
            if is_hidden(path):
                continue
            if path.is_dir() and not is_zarr_store(path):
                yield from _walk_files_and_stores(path, visited_directories)
            else:
                yield path


def _is_image(path: Path) -> bool:
    if path.is_dir():
        return is_zarr_store(path) or any(map(_is_dicom, path.rglob("*")))
    return detect_format(path) is not None or _is_dicom(path)


def _is_dicom(path: Path) -> bool:
    if not path.is_file() or detect_input_format(path) is not DICOM or path.name.upper() == "DICOMDIR":
        return False
    return _has_dicom_preamble(path)


def _has_dicom_preamble(path: Path) -> bool:
    from pydicom.misc import is_dicom

    try:
        return is_dicom(path)
    except OSError:
        return False


def _are_slices(paths: Sequence[Path]) -> bool:
    """Test on three of the DICOM files whether they form one image, unlike cines or unrelated stills."""
    from .formats.dicom_frames import read_frames

    try:
        samples = [frames for index in (0, len(paths) // 2, -1) if (frames := read_frames(paths[index]))]
    except Exception:  # reading the directory as one image reports the corrupt file
        return True
    single_frames = [frames[0] for frames in samples if len(frames) == 1]
    series_uids = {frame.series_uid for frame in single_frames}
    is_one_series = len(single_frames) == len(samples) and len(series_uids) <= 1
    return is_one_series or any(frame.position for frame in single_frames)


def _get_natural_key(path: Path) -> list[tuple[str, int]]:
    """Return a sort key by which frame2 precedes frame10."""
    return [(text, int(digits or 0)) for text, digits in re.findall(r"(\D*)(\d*)", path.name.casefold())]
