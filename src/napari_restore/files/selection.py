"""Selection of the inputs among the paths that a user names, with a note on whatever is left out."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..core.errors import InputWarning
from ..io.discovery import find_images, find_unlisted_images
from ..io.reading import read_result_record

_MAX_LISTED_PATHS = 20


class Selection(NamedTuple):
    sources: list[Path]
    notes: tuple[InputWarning, ...]


def expand_directories(paths: Sequence[Path]) -> Selection:
    """Replace each directory with the images directly in it, and note the other images below it."""
    sources = [image for path in paths for image in find_images(path)]
    unlisted_images = find_unlisted_images(paths, sources)
    # A directory that was read has other images directly in it only if it is a DICOM series.
    read_directories = {*paths, *sources}
    directories = list(
        dict.fromkeys(path.parent for path in unlisted_images if path.parent not in read_directories)
    )
    messages = []
    if directories:
        messages.append(
            f"Skipped subdirectories that contain images: {_format_paths(directories)}. "
            "To restore them, give each as an input directory."
        )
    if files := [path for path in unlisted_images if path.parent in read_directories]:
        messages.append(
            f"Skipped images beside a DICOM series: {_format_paths(files)}. "
            "To restore them, give them as inputs, or move them to another directory."
        )
    return Selection(sources, tuple(map(InputWarning, messages)))


def exclude_results(sources: Sequence[Path]) -> Selection:
    """Drop this package's outputs, which their record identifies.

    If all `sources` are outputs, the restored images are kept, or else all of them.
    """
    if len(sources) < 2:
        return Selection(list(sources), ())
    records = {source: read_result_record(source) for source in sources}
    selected = (
        [source for source in sources if records[source] is None]
        or [source for source in sources if (record := records[source]) and record["content"] == "image"]
        or list(sources)
    )
    selected_set = set(selected)
    if excluded := [source for source in records if source not in selected_set]:
        message = f"Excluded earlier results from the inputs: {_format_paths(excluded)}."
        return Selection(selected, (InputWarning(message),))
    return Selection(selected, ())


def _format_paths(paths: Sequence[Path]) -> str:
    text = ", ".join(map(str, paths[:_MAX_LISTED_PATHS]))
    return f"{text} and {len(paths) - _MAX_LISTED_PATHS} more" if len(paths) > _MAX_LISTED_PATHS else text
