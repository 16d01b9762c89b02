"""Files, wherever they are. Local paths need no Beam; a bucket loads it, for its options and clients."""

import collections
import concurrent.futures
import contextlib
import functools
import gzip
import io
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import BinaryIO

import pyarrow as pa

from . import local, remote, zips
from .braces import expand_braces, refuse_too_many_names
from .hub.pinning import Commits, one_launch, pinned, pinned_roots, this_launch
from .hub.urls import is_on_hub, require_writable
from .read_ahead import ReadAhead, RemoteFile, Span
from .remote import checking_before_repeats, require_bucket
from .store import FileInfo, is_url, traits
from .temporary import temporary_folder, using_temporary_folder

_BYTES_WORTH_MAPPING = 1 << 20
_NAMES_WORTH_A_LISTING = 8


def absolute(path: str | os.PathLike[str]) -> str:
    """Gives a spelling that means the same on a worker with another working directory."""
    text = os.fspath(path).removeprefix("file://")
    return text.rstrip("/") if is_url(text) else os.path.abspath(os.path.expanduser(text))


def real_path(path: str) -> str:
    """Gives the path without its links."""
    return path if is_url(path) else os.path.realpath(path)


def stat(path: str) -> FileInfo | None:
    """Describes a file, which may be the member of a zip. Gives None for any other path."""
    return zips.stat_member(archive, path) if (archive := zips.holding(path)) else zips.stat_stored(path)


def stat_all(paths: Iterable[str]) -> dict[str, FileInfo]:
    """Describes those of the paths that are files. In a bucket, many names in one folder cost one listing."""
    by_folder = collections.defaultdict(list)
    found: dict[str, FileInfo] = {}
    stat_zip = functools.cache(zips.stat_stored)
    for path in paths:
        folder, _, name = path.rpartition("/")
        if not (archive := zips.holding(path, stat_zip)):
            by_folder[folder].append(name)
        elif member := zips.stat_member(archive, path):
            found[path] = member
    singles: list[str] = []
    for folder, names in by_folder.items():
        wanted = {f"{folder}/{name}" for name in names}
        if is_url(f"{folder}/") and len(names) > _NAMES_WORTH_A_LISTING:
            with contextlib.suppress(PermissionError):  # reading a file by its name needs no right to list
                listing = list_tree(folder, 1, os.path.commonprefix(names))  # noqa: RUF071
                found |= {file.path: file for file in listing if file.path in wanted}
                continue
        singles += wanted
    with concurrent.futures.ThreadPoolExecutor(remote.PARALLEL_REQUESTS) as pool:
        files = pool.map(stat, singles) if any(map(is_url, singles)) else map(stat, singles)
        return found | {file.path: file for file in files if file}


def has_versioned_downloads(path: str) -> bool:
    """Tells whether each download says which version of the file it is from."""
    return path.startswith(("s3://", "gs://", "hf://"))


def list_tree(folder: str, depth: int | None = None, name_prefix: str = "") -> Iterator[FileInfo]:
    """Lists the files below a folder, in no order, or none if it is missing. Those past `depth` may be left out."""
    if is_url(folder):
        return remote.list_prefix(f"{folder}/{name_prefix}")
    return local.list_tree(folder, depth, name_prefix)


def open_read(path: str, end: int | None = None) -> BinaryIO:
    """Opens a file for reading from its start, to its end or as far as `end`."""
    if not is_url(path):
        return open(path, "rb")
    if (file := remote.stat(path)) is None:
        raise FileNotFoundError(f"{path} does not exist.")
    read_ahead = ReadAhead([Span(path, 0, end or file.size)], {path: file.version})
    return io.BufferedReader(RemoteFile(path, file.size, read_ahead, closes_it=True))


def read_bytes(path: str) -> bytes:
    if archive := zips.holding(path):
        with zips.open_member(archive, path) as member:
            return member.read()
    if is_url(path):
        download = remote.download(path)
        return gzip.decompress(download.data) if download.is_gzip_encoded else download.data
    with open(path, "rb") as stream:
        return stream.read()


def read_range(path: str, start: int, size: int) -> bytes:
    if not (archive := zips.holding(path)) and is_url(path):
        return remote.download(path, start, start + size).data
    with zips.open_member(archive, path) if archive else open(path, "rb") as stream:
        stream.seek(start)
        return stream.read(size)


def read_spans(spans: Sequence[Span]) -> Iterator[pa.Buffer]:
    """Reads each span in turn. In a bucket, neighbours share a request, and requests overlap."""
    with ReadAhead(span for span in spans if is_url(span.path)) as read_ahead:
        for span in spans:
            yield pa.py_buffer(read_ahead.read(span)) if is_url(span.path) else _read_local_span(span)


def _read_local_span(span: Span) -> pa.Buffer:
    path = os.fsencode(span.path)  # Arrow takes a name that is not UTF-8 only as bytes
    with pa.OSFile(path) if span.size < _BYTES_WORTH_MAPPING else pa.memory_map(path) as file:
        file.seek(min(span.start, file.size()))
        return file.read_buffer(span.size)


def create(path: str, scratch_folder: str) -> contextlib.AbstractContextManager[BinaryIO]:
    """Opens a file that appears whole when the block ends, or not at all. A disk renames it from `scratch_folder`."""
    scratch_path = f"{scratch_folder}/{uuid.uuid4().hex}.tmp"
    return remote.create(path, scratch_path) if is_url(path) else local.create(path, scratch_path)


def duplicate(source: str, target: str, scratch_folder: str) -> None:
    """Creates a copy without passing the content through this process. A missing source gives nothing."""
    if is_url(source):
        remote.copy(source, target)
    else:
        local.duplicate(source, target, f"{scratch_folder}/{uuid.uuid4().hex}.tmp")


def move(moves: Sequence[tuple[str, str]]) -> None:
    """Moves files over their targets. A missing source has been moved before. In a bucket, sources stay."""
    if moves and is_url(moves[0][0]):
        remote.side_by_side(remote.copy, moves)
    else:
        for source, target in moves:
            local.move(source, target)


def delete(paths: Iterable[str]) -> None:
    """Deletes files. A missing one is no error."""
    if every := list(paths):
        (remote if is_url(every[0]) else local).delete(every)


def delete_tree(folder: str) -> None:
    if is_url(folder):
        delete(file.path for file in list_tree(folder))
    elif os.path.isdir(folder):
        shutil.rmtree(folder)


def abort_uploads(folder: str, is_ours: Callable[[str], bool]) -> None:
    """Drops the parts that killed uploads to our paths have left in a bucket, where no listing shows them."""
    if is_url(folder):
        remote.abort_uploads(folder, is_ours)
