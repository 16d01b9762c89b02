"""Makes local files outlast a power cut. In a bucket, a file is safe once it has been written."""

import contextlib
import io
import os
import pathlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from .. import storage
from . import local

_STEP_BYTES = 16 << 20


@contextlib.contextmanager
def create(path: str, scratch_folder: str) -> Iterator[BinaryIO]:
    """Creates a file as `storage.create` does, and syncs its content before it gets its name."""
    with storage.create(path, scratch_folder) as stream:
        yield stream
        if storage.traits(path).needs_syncing:
            stream.flush()
            os.fsync(stream.fileno())


def write(path: str, content: bytes, scratch_folder: str) -> None:
    """Writes a file. When this returns, both its content and its name are on the disk."""
    with create(path, scratch_folder) as stream:
        stream.write(content)
    sync_names([path])


def sync_content(path: str) -> None:
    if storage.traits(path).needs_syncing:
        local.sync(path)


def sync_names(paths: Iterable[str]) -> None:
    """Syncs every folder that leads to the files, so that each stays there, or stays deleted."""
    nearest = {os.path.dirname(path) for path in paths if storage.traits(path).needs_syncing}
    folders = {folder for path in map(pathlib.Path, nearest) for folder in (path, *path.parents)}
    for folder in sorted(folders, reverse=True):
        with contextlib.suppress(FileNotFoundError, PermissionError):  # we have made nothing in such a folder
            local.sync(str(folder))


class WriteBehind:
    """Sends a large local file on to the disk while it is written, so that syncing it has little left to wait for.

    The next writes also reuse its pages. Fresh ones can cost several times as much, above all in a virtual machine.
    """

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._sent = stream, 0
        self._is_local = isinstance(stream, io.BufferedWriter) and hasattr(os, "posix_fadvise")

    def reached(self, size: int) -> None:
        if self._is_local and size - self._sent >= _STEP_BYTES:
            # This starts writing the pages that are new, and drops those that have been written.
            os.posix_fadvise(self._stream.fileno(), 0, size, os.POSIX_FADV_DONTNEED)
            self._sent = size
