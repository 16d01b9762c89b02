"""The Hub as a store that can only be read. A file's version is its commit."""

from collections.abc import Iterator
from typing import BinaryIO

from ..store import Download, FileInfo, RemoteStore
from . import client
from .pinning import at_its_commit
from .urls import HubPath, require_writable


class HubStore(RemoteStore):
    def stat(self, path: str) -> FileInfo:
        file = at_its_commit(HubPath.of(path))
        size = client.snapshot_of(file).size_of(file.name) if file.name else None
        if size is None:
            raise client.HubFailure(f"{path} is no file.", 404)
        return FileInfo(path, size, file.revision)

    def list_prefix(self, prefix: str) -> Iterator[FileInfo]:
        parent, _, name_prefix = prefix.rpartition("/")
        given = HubPath.of(parent)
        folder = at_its_commit(given)
        for name, size in client.snapshot_of(folder).files(folder.name, name_prefix):
            yield FileInfo(f"{given.root}/{name}", size, folder.revision)

    def download(self, path: str, start: int = 0, end: int | None = None) -> Download:
        return client.download(HubPath.of(path), start, end)

    def upload(self, path: str, content: BinaryIO, size: int, scratch_path: str) -> None:
        require_writable(path)

    def copy(self, source: str, target: str) -> None:
        require_writable(target)

    def delete(self, path: str) -> None:
        require_writable(path)

    def status_of(self, error: Exception) -> int | None:
        return error.status if isinstance(error, client.HubFailure) else None

    def is_passing(self, error: Exception) -> bool:
        return False  # each request has been repeated already
