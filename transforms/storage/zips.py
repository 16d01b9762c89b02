"""Zip archives as folders that can only be read. `data.zip/a.jsonl` is the member `a.jsonl` of `data.zip`."""

import contextlib
import errno
import functools
import io
import lzma
import posixpath
import re
import stat as modes
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple, cast

from ..errors import DataError, Place, changed_input, quoted
from . import local, remote
from .read_ahead import ReadAhead, RemoteFile
from .store import FileInfo, is_url

_ZIP_AS_FOLDER = re.compile(r"\.zip(?=/)", re.IGNORECASE)
# An encrypted member gives a RuntimeError, and so does a compression that the library lacks.
_ERRORS_OF_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError, OSError)
_ZIPS_KEPT_OPEN = 16


class DamagedZip(DataError):
    def __init__(self, path: str, cause: str) -> None:
        super().__init__(f"the file is damaged or unreadable: {cause}.", place=Place(path))
        self.cause = cause


class _OpenZip(NamedTuple):
    archive: zipfile.ZipFile
    members: dict[str, zipfile.ZipInfo]  # by their whole paths


def is_zip(path: str) -> bool:
    return path[-4:].lower() == ".zip"


def may_be_member(path: str) -> bool:
    """Tells whether the path seems to lead into a zip. A real folder may have such a name too."""
    return _ZIP_AS_FOLDER.search(path) is not None


def stat_stored(path: str) -> FileInfo | None:
    """Describes a file of its own. Gives None for any other path, even a member's."""
    return remote.stat(path) if is_url(path) else local.stat(path)


def holding(path: str, stat: Callable[[str], FileInfo | None] = stat_stored) -> FileInfo | None:
    """Gives the zip that the path leads into, if it leads into one."""
    return next(filter(None, (stat(path[: found.end()]) for found in _ZIP_AS_FOLDER.finditer(path))), None)


def members(archive: FileInfo) -> list[FileInfo]:
    """Lists a zip's files, with their unpacked sizes and its own version. Raises DamagedZip if it cannot."""
    return [_info(archive, path, member) for path, member in _opened(archive).members.items()]


def stat_member(archive: FileInfo, path: str) -> FileInfo | None:
    with contextlib.suppress(DamagedZip, KeyError):
        return _info(archive, path, _opened(archive).members[path])
    return None


def open_member(archive: FileInfo, path: str) -> BinaryIO:
    """Opens a member, whose reads may raise DamagedZip. A seek backwards unpacks it again from its start."""
    opened = _opened(archive)
    if path not in opened.members:
        raise FileNotFoundError(f"{path} does not exist.")
    with _reporting_damage(path):
        return cast(BinaryIO, _Member(path, opened.archive.open(opened.members[path])))


def _info(archive: FileInfo, path: str, member: zipfile.ZipInfo) -> FileInfo:
    return FileInfo(path, -1 if modes.S_ISLNK(member.external_attr >> 16) else member.file_size, archive.version)


def _opened(archive: FileInfo) -> _OpenZip:
    """Gives the open zip. In a bucket each thread has its own, so that they need not wait for one another."""
    return _kept_open(archive, threading.get_ident() if is_url(archive.path) else 0)


@functools.lru_cache(maxsize=_ZIPS_KEPT_OPEN)  # a zip's directory may have 100,000 entries to parse
def _kept_open(archive: FileInfo, thread: int) -> _OpenZip:
    source: Any = archive.path
    if is_url(archive.path):
        source = RemoteFile(archive.path, archive.size, ReadAhead((), {archive.path: archive.version}))
    elif local.stat(archive.path) != archive:
        raise changed_input(archive.path)
    with _reporting_damage(archive.path):
        opened = _OpenZip(zipfile.ZipFile(source), {})
    for member in opened.archive.infolist():
        name = "/" + member.filename.replace("\\", "/").lstrip("/")
        if name.endswith("/"):
            continue
        if opened.members.setdefault(archive.path + posixpath.normpath(name), member) is not member:
            raise DamagedZip(archive.path, f"two of the zip's members are called {quoted(member.filename)}")
    return opened


@contextlib.contextmanager
def _reporting_damage(path: str) -> Iterator[None]:
    try:
        yield
    except _ERRORS_OF_DAMAGE as error:
        # zipfile hides a failed read behind an error of its own. EINVAL is a seek to before the start.
        for cause in (error, error.__context__):
            number = getattr(cause, "errno", None)
            if isinstance(cause, DataError | ConnectionError) or number not in (None, errno.EINVAL):
                raise cast(Exception, cause) from None
        raise DamagedZip(path, f"the zip cannot be unpacked: {str(error).rstrip('.') or 'it ends early'}") from None


class _Member(io.RawIOBase):
    def __init__(self, path: str, stream: Any) -> None:
        self._path, self._stream = path, stream

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with _reporting_damage(self._path):
            return self._stream.seek(offset, whence)

    def read(self, size: int = -1, /) -> bytes:
        with _reporting_damage(self._path):
            return self._stream.read(size)

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        data = self.read(len(target))
        target[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._stream.close()
        super().close()
