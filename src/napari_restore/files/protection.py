"""The guard that keeps outputs from replacing or modifying inputs."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ..core.errors import InputError
from ..core.paths import is_zarr_store
from ..io.discovery import list_image_files

type FileId = tuple[int, int] | Path


class ProtectedInputs:
    """Inputs by device and inode, which links and the spelling of a path do not change."""

    def __init__(self, sources: Iterable[Path]) -> None:
        paths: set[Path] = set()
        stores = []
        for source in sources:
            paths.add(source)
            if is_zarr_store(source):
                stores.append(source)
            else:
                paths.update(list_image_files(source))
        # Replacing a store deletes every input inside it, and every link inside it that leads to one.
        parents = {parent for path in paths for parent in (*path.absolute().parents, *path.resolve().parents)}
        self._ids = _get_file_ids(paths | {parent for parent in parents if is_zarr_store(parent)})
        self._store_ids = _get_file_ids(stores)

    def __contains__(self, path: Path) -> bool:
        return not self._ids.isdisjoint(_get_file_ids([path])) or self.is_inside_store(path)

    def is_inside_store(self, path: Path) -> bool:
        directory = path.parent.resolve()
        return not self._store_ids.isdisjoint(_get_file_ids([directory, *directory.parents]))

    def check_output(self, path: Path) -> None:
        """Raise `InputError` if `path` is an input, a part of one, or a store that contains one."""
        if path in self:
            raise InputError(
                f"{path} is an input, or overlaps one, and inputs are never replaced. "
                "Choose another output path."
            )


def _get_file_ids(paths: Iterable[Path]) -> set[FileId]:
    """Identify the existing files among `paths`, by resolved path on a file system without inode numbers."""
    ids: set[FileId] = set()
    for path in paths:
        with suppress(OSError):
            status = path.stat(follow_symlinks=path.exists())
            ids.add((status.st_dev, status.st_ino) if status.st_ino else path.resolve())
    return ids
