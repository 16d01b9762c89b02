"""Files, wherever they are. Local paths need no Beam; URLs go through Beam's file systems."""

import contextlib
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import BinaryIO, NamedTuple

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")


class FileInfo(NamedTuple):
    path: str
    size: int
    modified: float


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def absolute(path: str | os.PathLike[str]) -> str:
    """A spelling that means the same on a worker with another working directory."""
    text = os.fspath(path).removeprefix("file://")
    return text.rstrip("/") if is_url(text) else os.path.abspath(os.path.expanduser(text))


def _remote() -> ModuleType:
    from . import remote_storage

    return remote_storage


def stat(path: str) -> FileInfo | None:
    """None unless the path is a file."""
    if is_url(path):
        return _remote().stat(path)
    return _local_info(path) if os.path.isfile(path) else None


def _local_info(path: str) -> FileInfo:
    status = os.stat(path)
    return FileInfo(path, status.st_size, status.st_mtime)


def list_tree(folder: str, depth: int | None = None, name_prefix: str = "") -> Iterator[FileInfo]:
    """Files below a folder, in no order; none if it is missing. `depth` is a hint: deeper files may be left out."""
    if is_url(folder):
        yield from _remote().list_prefix(f"{folder}/{name_prefix}")
    elif os.path.isdir(folder or "/"):
        yield from _walk(folder or "/", depth, name_prefix, {os.path.realpath(folder)})


def _walk(folder: str, depth: int | None, name_prefix: str, ancestors: set[str]) -> Iterator[FileInfo]:
    with os.scandir(folder) as scan:
        entries = [entry for entry in scan if entry.name.startswith(name_prefix)]
    for entry in entries:
        if entry.is_file():
            yield _local_info(entry.path)
        elif not entry.is_dir():
            yield FileInfo(entry.path, -1, 0)  # a broken link: an error only for whoever wants it
        elif entry.name == "lost+found" or (entry.name.startswith(".") and not name_prefix):
            continue  # no data, and often unreadable
        elif depth != 1 and (real := os.path.realpath(entry.path)) not in ancestors:
            yield from _walk(entry.path, depth and depth - 1, "", ancestors | {real})


def open_read(path: str) -> BinaryIO:
    return _remote().open_read(path) if is_url(path) else open(path, "rb")


def read_bytes(path: str) -> bytes:
    with open_read(path) as stream:
        return stream.read()


def read_range(path: str, start: int, size: int) -> bytes:
    if is_url(path):
        return _remote().read_range(path, start, size)
    with open(path, "rb") as stream:
        stream.seek(start)
        return stream.read(size)


@contextlib.contextmanager
def create(path: str, scratch_folder: str) -> Iterator[BinaryIO]:
    """Writes under a name unique to this attempt and then renames, so `path` is never seen half written."""
    attempt = f"{scratch_folder}/{uuid.uuid4().hex}.tmp"
    if is_url(path):
        with _remote().create(attempt) as stream:
            yield stream
        _remote().rename(attempt, path)
        return
    for folder in (scratch_folder, os.path.dirname(path)):
        os.makedirs(folder, exist_ok=True)
    try:
        with open(attempt, "wb") as stream:
            yield stream
        os.replace(attempt, path)
    except BaseException:
        delete([attempt])
        raise


def delete(paths: Iterable[str]) -> None:
    """A missing file is no error."""
    every = list(paths)
    if every and is_url(every[0]):
        _remote().delete(every)
        return
    for path in every:
        with contextlib.suppress(FileNotFoundError):
            os.remove(path)


def delete_tree(folder: str) -> None:
    if is_url(folder):
        delete(file.path for file in list_tree(folder))
    elif os.path.isdir(folder):
        shutil.rmtree(folder)
