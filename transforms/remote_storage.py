"""The operations of `storage` on Beam's file systems."""

import contextlib
import copy
import io
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from apache_beam.io.filesystem import BeamIOError, CompressionTypes
from apache_beam.io.filesystems import FileSystems

from .errors import ConfigError
from .storage import FileInfo

_EXTRAS = {"gs": "gcp", "s3": "aws"}
_READ_AHEAD_BYTES = 8 << 20
_GCS_BATCH = 100


def _file_system(path: str) -> Any:
    try:
        return FileSystems.get_filesystem(path)
    except ValueError:
        scheme = FileSystems.get_scheme(path)
        raise _not_installed(path, scheme) from None


def _not_installed(path: str, scheme: str) -> ConfigError:
    advice = f' Install it with pip install "apache-beam[{_EXTRAS[scheme]}]".' if scheme in _EXTRAS else ""
    return ConfigError(f"{path}: Beam has no file system for {scheme}://.{advice}")


class _OtherStore:
    """Any of Beam's file systems, with the methods that its GCS and S3 clients have in common."""

    def __init__(self, file_system: Any) -> None:
        self._file_system = file_system

    def list_files(self, prefix: str, with_metadata: bool) -> Iterator[tuple[str, tuple[int, float]]]:
        # The public `match` expands globs, which would misread a name that has brackets in it.
        return ((it.path, (it.size_in_bytes, it.last_updated_in_seconds)) for it in self._file_system._list(prefix))

    def open(self, path: str, mode: str, read_buffer_size: int = 0) -> Any:
        if mode == "rb":
            return self._file_system.open(path, compression_type=CompressionTypes.UNCOMPRESSED)
        with contextlib.suppress(OSError):  # it refuses to repeat a folder
            self._file_system.mkdirs(path.rpartition("/")[0])
        return self._file_system.create(path, compression_type=CompressionTypes.UNCOMPRESSED)

    def rename(self, source: str, target: str) -> None:
        self._file_system.rename([source], [target])


_clients: dict[str, tuple[Any, Any]] = {}


def _new_client(path: str, scheme: str) -> Any:
    file_system = _file_system(path)
    try:
        if scheme == "gs":
            return file_system._gcsIO()
        from apache_beam.io.aws.s3io import S3IO

        return S3IO(options=file_system._options or {})
    except RuntimeError as error:
        if "not installed" not in str(error):
            raise
        raise _not_installed(path, scheme) from None


def _store(path: str) -> Any:
    """Beam's file systems make a new client for every call, which costs more than most requests. We keep one."""
    scheme, options = FileSystems.get_scheme(path), FileSystems._pipeline_options
    if scheme not in _EXTRAS:
        return _OtherStore(_file_system(path))
    if scheme not in _clients or _clients[scheme][0] is not options:
        _clients[scheme] = options, _new_client(path, scheme)
    store = _clients[scheme][1]
    # The S3 client remembers its one open download, so each use gets a copy. The connections are shared.
    return store if scheme == "gs" else type(store)(client=copy.copy(store.client))


def list_prefix(prefix: str) -> Iterator[FileInfo]:
    with _as_connection_error(f"listing {prefix}"):
        for path, (size, modified) in _store(prefix).list_files(prefix, with_metadata=True):
            if not path.endswith("/"):
                yield FileInfo(path, size, modified)


@contextlib.contextmanager
def _as_connection_error(action: str) -> Iterator[None]:
    """Each store has errors of its own. As one kind they give one message, and are never taken for damaged data."""
    try:
        yield
    except ConfigError:
        raise
    except Exception as error:
        raise ConnectionError(f"{action} failed: {error}") from error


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
        with _as_connection_error("reading from storage"):
            data = self._stream.read(len(target))
        target[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._stream.close()
        super().close()


def open_read(path: str) -> BinaryIO:
    return io.BufferedReader(_Readable(_store(path).open(path, "rb", read_buffer_size=_READ_AHEAD_BYTES)))


def read_range(path: str, start: int, size: int) -> bytes:
    """Without read-ahead, which would multiply the bytes that a shuffle fetches."""
    with _store(path).open(path, "rb", read_buffer_size=max(size, 1)) as stream:
        stream.seek(start)
        return stream.read(size)


def create(path: str) -> BinaryIO:
    return _store(path).open(path, "wb")


def rename(source: str, target: str) -> None:
    _store(source).rename(source, target)


def delete(paths: list[str]) -> None:
    failed: Iterable[str] = ()
    if paths[0].startswith("gs://"):  # its file system would list each path first
        batches = (paths[at : at + _GCS_BATCH] for at in range(0, len(paths), _GCS_BATCH))
        failed = [path for batch in batches for path, error in _store(batch[0]).delete_batch(batch) if error]
    else:
        try:
            _file_system(paths[0]).delete(paths)
        except BeamIOError as error:
            failed = error.exception_details or paths
    for path in filter(stat, failed):
        raise ConnectionError(f"deleting {path} failed")
