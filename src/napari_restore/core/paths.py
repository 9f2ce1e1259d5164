"""Path types and predicates that do not depend on a file format's library."""

from os import PathLike
from pathlib import Path

type AnyPath = str | PathLike[str]


def is_zarr_store(path: Path) -> bool:
    return any((path / marker).is_file() for marker in ("zarr.json", ".zgroup", ".zarray"))
