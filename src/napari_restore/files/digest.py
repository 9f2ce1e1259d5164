"""Hashes of input files. Records store digests that derive from them, so their values must stay stable."""

import hashlib
import os
from collections.abc import Buffer, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..core.errors import Cancelled, InputError
from ..core.execution import CancelEvent
from ..io.discovery import is_hidden, list_image_files

_SAMPLED_FILE_COUNT, _SAMPLED_BYTES_PER_FILE = 16, 2**16


def hash_inputs(sources: Sequence[Path], cancel: CancelEvent | None = None) -> str:
    """Return the SHA-256 of every byte of `sources`, and of the file names inside a directory."""
    digest = hashlib.sha256()
    for source in sources:
        for path in list_image_files(source):
            name = path.relative_to(source).as_posix() if source.is_dir() else ""
            digest.update(os.fsencode(name) + b"\0" + _hash_file(path, cancel))
        digest.update(b"\0")
    return digest.hexdigest()


def sample_inputs(sources: Sequence[Path]) -> Iterator[bytes]:
    """Yield the size and the middle bytes of some files of `sources`, which the record's "job" covers."""
    for source in sources:
        paths = (
            [path for path in list_image_files(source) if not is_hidden(path)]
            if source.is_dir()
            else [source]
        )
        for path in paths[:: len(paths) // _SAMPLED_FILE_COUNT + 1]:
            with path.open("rb") as file:
                size = path.stat().st_size
                file.seek(max(0, size - _SAMPLED_BYTES_PER_FILE) // 2)
                yield str(size).encode() + file.read(_SAMPLED_BYTES_PER_FILE)


def stat_inputs(sources: Sequence[Path]) -> dict[Path, tuple[int, int]]:
    """Return the size and modification time of each existing file of `sources`."""
    statuses = {}
    for source in sources:
        for path in list_image_files(source):
            with suppress(OSError):  # reading reports it
                status = path.stat()
                statuses[path] = (status.st_size, status.st_mtime_ns)
    return statuses


def _hash_file(path: Path, cancel: CancelEvent | None) -> bytes:
    create_hash = partial(_CancellableSha256, cancel)
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, create_hash).digest()  # type: ignore[type-var]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


class _CancellableSha256:
    """Checks `cancel` at each buffer, because hashing a large file takes minutes."""

    def __init__(self, cancel: CancelEvent | None) -> None:
        self._cancel, self._hash = cancel, hashlib.sha256()

    def update(self, data: Buffer) -> None:
        if self._cancel is not None and self._cancel.is_set():
            raise Cancelled
        self._hash.update(data)

    def digest(self) -> bytes:
        return self._hash.digest()
