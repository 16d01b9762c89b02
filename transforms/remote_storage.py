"""The operations of `storage` on Beam's file systems."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any, BinaryIO

from apache_beam.io.filesystem import BeamIOError, CompressionTypes
from apache_beam.io.filesystems import FileSystems

from .errors import ConfigError
from .storage import FileInfo

_EXTRAS = {"gs": "gcp", "s3": "aws"}


def _file_system(path: str) -> Any:
    try:
        return FileSystems.get_filesystem(path)
    except ValueError:
        scheme = FileSystems.get_scheme(path)
        advice = f' Install it with pip install "apache-beam[{_EXTRAS[scheme]}]".' if scheme in _EXTRAS else ""
        raise ConfigError(f"{path}: Beam has no file system for {scheme}://.{advice}") from None


def list_prefix(prefix: str) -> Iterator[FileInfo]:
    # The public `match` expands globs, which would misread a name that has brackets in it.
    for file in _file_system(prefix)._list(prefix):
        if not file.path.endswith("/"):
            yield FileInfo(file.path, file.size_in_bytes, file.last_updated_in_seconds)


def stat(path: str) -> FileInfo | None:
    """A name sorts before all that extend it, so the first entry of a listing answers in one request."""
    if "/" not in path.partition("://")[2]:
        return None
    first = next(list_prefix(path), None)
    return first if first and first.path == path else None


class _Readable(io.RawIOBase):
    """Gives every store's reader `readinto`, which the decompressors and Arrow rely on."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._stream.seek(offset, whence)
        return self._stream.tell()

    def readall(self) -> bytes:
        return self._stream.read()

    def readinto(self, target: Any) -> int:
        try:
            data = self._stream.read(len(target))
        except Exception as error:
            raise ConnectionError(f"reading from storage failed: {error}") from error
        target[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._stream.close()
        super().close()


def _open(path: str) -> Any:
    return _file_system(path).open(path, compression_type=CompressionTypes.UNCOMPRESSED)


def open_read(path: str) -> BinaryIO:
    return io.BufferedReader(_Readable(_open(path)))


def read_range(path: str, start: int, size: int) -> bytes:
    """Goes around the 16 MB read-ahead of Beam's readers, which would multiply the bytes that a shuffle fetches."""
    if path.startswith("gs://"):
        stream = _file_system(path)._gcsIO().open(path, read_buffer_size=max(size, 1))
    else:
        stream = _open(path)
    with stream:
        unbuffered = getattr(stream, "raw", stream)
        unbuffered.seek(start)
        data = b""
        while len(data) < size and (more := unbuffered.read(size - len(data))):
            data += more
        return data


def create(path: str) -> BinaryIO:
    file_system = _file_system(path)
    with contextlib.suppress(OSError):  # only file systems with real folders need one, and they refuse to repeat it
        file_system.mkdirs(path.rpartition("/")[0])
    return file_system.create(path, compression_type=CompressionTypes.UNCOMPRESSED)


def rename(source: str, target: str) -> None:
    _file_system(source).rename([source], [target])


def delete(paths: list[str]) -> None:
    try:
        _file_system(paths[0]).delete(paths)
    except BeamIOError as error:
        if any(stat(path) for path in error.exception_details or paths):
            raise
