"""What tokenbeam needs of a place that holds files."""

import abc
import contextlib
import errno
import functools
import io
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO, NamedTuple

from .backoff import PASSING_STATUSES, Backoff, Trouble

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")


class FileInfo(NamedTuple):
    path: str
    size: int
    version: str  # changes when the file does, and is the same from every machine


class Download(NamedTuple):
    data: bytes
    version: str = ""  # empty if the store does not say
    is_gzip_encoded: bool = False  # it has `Content-Encoding: gzip`, and `data` is part of the gzip stream


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


class Traits(NamedTuple):
    """What the place that holds a path can do."""

    has_folders: bool  # and links, and names that are relative to a working directory
    has_locks: bool  # that end with the process which holds them
    has_cheap_reads: bool  # so a file can be mapped, or read twice, and many small files cost little
    needs_syncing: bool  # or else a power cut can damage a file that was written
    is_shared: bool  # every machine is sure to see the same files


_DISK = Traits(has_folders=True, has_locks=True, has_cheap_reads=True, needs_syncing=True, is_shared=False)
_REMOTE = Traits(has_folders=False, has_locks=False, has_cheap_reads=False, needs_syncing=False, is_shared=True)


def traits(path: str) -> Traits:
    return _REMOTE if is_url(path) else _DISK


def bucket_and_key(url: str) -> tuple[str, str]:
    bucket, _, key = url.partition("://")[2].partition("/")
    return bucket, key


@contextlib.contextmanager
def naming_full_disk(path: str) -> Iterator[None]:
    """Adds the path to the error of a write that found no room, which names no file."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and error.filename is None:
            error.filename = path
        raise


class RemoteStore(abc.ABC):
    """A place behind a URL. Its methods raise their client's own errors, and threads may call them at once."""

    @abc.abstractmethod
    def stat(self, path: str) -> FileInfo:
        """Asks about the one file, without a listing."""

    @abc.abstractmethod
    def list_prefix(self, prefix: str) -> Iterator[FileInfo]:
        """Lists all files whose paths start with the prefix, in no order. It repeats its own requests."""

    @abc.abstractmethod
    def download(self, path: str, start: int = 0, end: int | None = None) -> Download:
        """Gives the bytes as they are stored: all of them, or a range that is not empty."""

    @abc.abstractmethod
    def upload(self, path: str, content: BinaryIO, size: int, scratch_path: str) -> None:
        """Writes the file whole or not at all. A store whose writes are not atomic goes by way of `scratch_path`."""

    def put_if(self, path: str, content: bytes, version: str | None) -> None:
        """Writes the file if it has that version, or with None if it is missing. A store that cannot check writes."""
        self.upload(path, io.BytesIO(content), len(content), f"{path}.{uuid.uuid4().hex}.tmp")

    @abc.abstractmethod
    def copy(self, source: str, target: str) -> None:
        """Copies within the store, so that the bytes need not travel. The source may go."""

    @abc.abstractmethod
    def delete(self, path: str) -> None:
        """Deletes a file."""

    def delete_together(self, paths: Sequence[str]) -> Sequence[str]:
        """Deletes up to 1,000 files in fewer requests, if the store can. Gives those that may be left."""
        return paths

    @abc.abstractmethod
    def status_of(self, error: Exception) -> int | None:
        """Gives the HTTP status behind one of the client's errors."""

    def is_passing(self, error: Exception) -> bool:
        """Tells whether the request may succeed later."""
        return isinstance(error, ConnectionError | TimeoutError) or self.status_of(error) in PASSING_STATUSES

    @functools.cached_property
    def backoff(self) -> Backoff:
        return Backoff(lambda error: Trouble(str(error)) if self.is_passing(error) else None)

    def require_bucket(self, path: str) -> None:  # noqa: B027
        """Reads the bucket's settings, in a store where Beam does."""

    def abort_uploads(self, folder: str, is_ours: Callable[[str], bool]) -> None:  # noqa: B027
        """Drops what killed uploads have left, in a store that bills for it."""

    #: Added to the message when access is denied.
    access_advice = ""
