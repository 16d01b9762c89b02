"""Files on this machine."""

import contextlib
import errno
import os
import shutil
import stat as modes
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from .store import FileInfo, naming_full_disk

_WRITTEN_AT_ONCE = 1 << 20  # the system caches large writes in large pages, which is quicker


def stat(path: str) -> FileInfo | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return FileInfo(path, status.st_size, repr(status.st_mtime)) if modes.S_ISREG(status.st_mode) else None


def list_tree(folder: str, depth: int | None, name_prefix: str) -> Iterator[FileInfo]:
    if os.path.isdir(folder or "/"):
        yield from _walk(folder or "/", depth, name_prefix, {os.path.realpath(folder)})


def _walk(folder: str, depth: int | None, name_prefix: str, ancestors: set[str]) -> Iterator[FileInfo]:
    with os.scandir(folder) as scan:
        entries = [entry for entry in scan if entry.name.startswith(name_prefix)]
    for entry in entries:
        if entry.is_file():
            if file := stat(entry.path):
                yield file
        elif not entry.is_dir():
            yield FileInfo(entry.path, -1, "")  # a broken link: an error only for whoever wants it
        elif entry.name == "lost+found" or (entry.name.startswith(".") and not name_prefix):
            continue  # no data, and often unreadable
        elif depth != 1 and (real := os.path.realpath(entry.path)) not in ancestors:
            yield from _walk(entry.path, depth and depth - 1, "", ancestors | {real})


@contextlib.contextmanager
def create(path: str, scratch_path: str) -> Iterator[BinaryIO]:
    for name in (scratch_path, path):
        os.makedirs(os.path.dirname(name), exist_ok=True)
    try:
        with naming_full_disk(path), open(scratch_path, "wb", _WRITTEN_AT_ONCE) as stream:
            yield stream
        os.replace(scratch_path, path)
    except BaseException:
        delete([scratch_path])
        raise


def duplicate(source: str, target: str, scratch_path: str) -> None:
    os.makedirs(os.path.dirname(scratch_path), exist_ok=True)
    with contextlib.suppress(FileNotFoundError), naming_full_disk(target):
        try:
            os.link(source, scratch_path)
        except OSError:  # not every file system has links
            _copy_and_sync(source, scratch_path)
        move(scratch_path, target)


def move(source: str, target: str) -> None:
    os.makedirs(os.path.dirname(target), exist_ok=True)
    with contextlib.suppress(FileNotFoundError):
        shutil.move(source, target, _copy_and_sync)  # a split's folder may be a link to another disk


def _copy_and_sync(source: str, target: str) -> None:
    shutil.copyfile(source, target)
    sync(target)


def sync(path: str) -> None:
    """Waits until a file's content, or a folder's names, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with naming_full_disk(path):
            os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EROFS):  # such a file system has nothing to sync
            raise
    finally:
        os.close(descriptor)


def delete(paths: Iterable[str]) -> None:
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            os.remove(path)
