"""Atomic writes, which replace an existing path only with `overwrite`."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from .errors import Hint, InputError
from .paths import is_zarr_store


def check_output_path(path: Path, overwrite: bool) -> None:
    """Raise `InputError` if writing to `path` would replace something that must be kept."""
    if os.path.lexists(path) and not overwrite:
        raise InputError(
            f"Output path {path} already exists. Choose another path.",
            Hint("To replace it", options={"overwrite": True}),
        )
    if path.is_dir() and not is_zarr_store(path):
        raise InputError(
            f"Output path {path} is a directory but not a zarr store, so it is never replaced. "
            "Choose another path."
        )


def find_unused_path(path: Path) -> Path:
    """Return the first of `path`, name-2, name-3 and so on that does not exist."""
    candidates = (path if suffix == 1 else path.with_stem(f"{path.stem}-{suffix}") for suffix in count(1))
    return next(candidate for candidate in candidates if not os.path.lexists(candidate))


@contextmanager
def write_atomically(paths: Sequence[Path], overwrite: bool = False) -> Iterator[list[Path]]:
    """Yield a temporary path for each of `paths`, and move them in order if the block succeeds.

    All `paths` must be in one directory, which is created if necessary. `OSError` becomes `InputError`.
    """
    for path in paths:
        check_output_path(path, overwrite)
    directory = paths[0].parent
    try:
        directory.mkdir(parents=True, exist_ok=True)
        # A rename is atomic only within one file system.
        with tempfile.TemporaryDirectory(".partial", ".napari-restore-", directory) as temporary_directory:
            temporary_paths = [Path(temporary_directory, path.name) for path in paths]
            yield temporary_paths
            for temporary_path, path in zip(temporary_paths, paths, strict=True):
                check_output_path(path, overwrite)  # another process may have created it
                if temporary_path.is_file():
                    with temporary_path.open("r+b") as file:
                        os.fsync(file.fileno())  # a network file system may report a full disk only here
            for index, (temporary_path, path) in enumerate(zip(temporary_paths, paths, strict=True)):
                _replace_path(temporary_path, path, Path(temporary_directory, f".old-{index}"))
    except OSError as error:
        raise InputError(f"Cannot write {paths[-1]}: {error.strerror or error}.") from error


def _replace_path(source: Path, destination: Path, backup_path: Path) -> None:
    """Rename `source`. A directory cannot be replaced atomically, so it is backed up and rolled back."""
    try:
        if os.path.lexists(destination) and (destination.is_dir() or source.is_dir()):
            destination.rename(backup_path)
        source.replace(destination)
    finally:
        if os.path.lexists(backup_path) and not os.path.lexists(destination):
            backup_path.rename(destination)
