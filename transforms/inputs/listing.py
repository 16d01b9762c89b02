"""From the paths that a user names to a sorted list of files."""

import collections
import fnmatch
import functools
import hashlib
import itertools
import re
from collections.abc import Callable, Iterable, Sequence

from .. import storage
from ..data.layout import PLANS
from ..errors import ConfigError, DataError, is_utf8_name, listed
from ..storage import FileInfo
from .folders import Listing, find_data, is_hidden, without_doubles

_WILDCARD = re.compile(r"[*?\[]")
_NAMES_WORTH_A_LISTING = 8

_Stat = Callable[[str], FileInfo | None]


def find_inputs(paths: Sequence[str], extensions: Sequence[str]) -> Listing:
    """Each file once. A folder gives its files with one of the extensions; a name or glob gives whatever it matches."""
    listing = _joined(_expand(storage.absolute(path), extensions) for path in paths)
    found = {file.path: file for file in listing.files}
    for file in found.values():
        if not is_utf8_name(file.path):
            raise ConfigError(f"The name of the input {file.path} is not UTF-8. Rename it.")
        if file.size < 0:
            raise ConfigError(f"The input {file.path} is a broken link, or no regular file.")
    return Listing([found[it] for it in sorted(found)], [it for it in listing.passed_over if it.file.path not in found])


def list_inputs(paths: Sequence[str], extensions: Sequence[str]) -> list[FileInfo]:
    return find_inputs(paths, extensions).files


def fingerprint(files: Iterable[FileInfo]) -> str:
    digest = hashlib.sha256()
    for file in files:
        digest.update(f"{file.path}\0{file.size}\0{file.version}\0".encode())
    return digest.hexdigest()


def list_again(paths: Sequence[str], list_files: Callable[[Sequence[str]], Listing], expected: str) -> list[FileInfo]:
    """On a worker, given the fingerprint from the launch, so that no list of files is in the job graph."""
    try:
        files = list_files(paths).files
    except ConfigError as error:
        raise DataError(f"A worker cannot find what was there when the job was launched. {error}") from None
    if fingerprint(files) != expected:
        raise DataError(f"The files of {', '.join(paths[:3])} have changed since the job was launched.")
    return files


def _joined(listings: Iterable[Listing]) -> Listing:
    joined = Listing([], [])
    for files, passed_over in listings:
        joined.files.extend(files)
        joined.passed_over.extend(passed_over)
    return joined


def _expand(path: str, extensions: Sequence[str]) -> Listing:
    if "{" not in path:
        return _resolve(path, extensions, storage.stat)
    storage.refuse_too_many_names(path)
    if literal := _literal(path, extensions, storage.stat):
        return literal
    names = storage.expand_braces(path)
    first_names = list(itertools.islice(names, _NAMES_WORTH_A_LISTING + 1))
    stat: _Stat = storage.stat
    folder, _, prefix = path.partition("{")[0].rpartition("/")
    if storage.is_url(folder) and len(first_names) > _NAMES_WORTH_A_LISTING:
        stat = {file.path: file for file in storage.list_tree(folder, name_prefix=prefix)}.get
    return _joined(_resolve(storage.absolute(name), extensions, stat) for name in itertools.chain(first_names, names))


def _resolve(path: str, extensions: Sequence[str], stat: _Stat) -> Listing:
    if literal := _literal(path, extensions, stat):
        return literal
    if not _WILDCARD.search(path):
        raise ConfigError(f"The input {path} does not exist, or is an empty folder.")
    if (matched := _glob(path, extensions)).files:
        return matched
    if passing_over := matched.passing_over():
        raise ConfigError(f"The pattern {path} matches no file of data. {passing_over}")
    raise ConfigError(f"The pattern {path} matches no file.")


def _literal(path: str, extensions: Sequence[str], stat: _Stat) -> Listing | None:
    if file := stat(path):
        return Listing([file], [])
    if not (below := list(storage.list_tree(path))):
        return None
    if (listing := find_data(path, below, extensions)).files:
        return listing
    if any(file.path.startswith(f"{path}/{PLANS}/") for file in below):
        raise ConfigError(f"The folder {path} holds no data but the output of a job that has not finished.")
    names = [file.path[len(path) + 1 :] for file in sorted(below, key=lambda file: (-file.size, file.path))]
    raise ConfigError(f"The folder {path} has no {' or '.join(extensions)} file of data. It has {listed(names, 5)}.")


def _glob(pattern: str, extensions: Sequence[str]) -> Listing:
    """A pattern that matches a folder gives that folder's data."""
    parts = pattern.split("/")
    fixed = next(index for index, part in enumerate(parts) if _WILDCARD.search(part))
    # Brackets in the name of a folder that exists are part of the name.
    while (
        fixed < len(parts) - 1
        and "*" not in parts[fixed]
        and next(storage.list_tree("/".join(parts[: fixed + 1])), None)
    ):
        fixed += 1
    root, wanted = "/".join(parts[:fixed]), tuple(parts[fixed:])
    # A pattern that ends in an extension names files, so deeper folders need not be walked.
    depth = len(wanted) if "**" not in wanted and "." in wanted[-1] else None
    below = list(storage.list_tree(root, depth, _WILDCARD.split(wanted[0])[0]))
    named, in_folders = [], collections.defaultdict(list)
    for file in below:
        names = file.path[len(root) + 1 :].split("/")
        if _matches(wanted, names):
            named.append(file)
        elif (count := next((n for n in range(len(names)) if _matches(wanted, names[:n])), None)) is not None:
            in_folders["/".join([root, *names[:count]])].append(file)
    folders = [find_data(folder, files, extensions) for folder, files in in_folders.items()]
    return without_doubles(_joined([Listing(named, []), *folders]), root, below)


@functools.lru_cache(maxsize=64)
def _compiled(part: str) -> re.Pattern[str]:
    return re.compile(fnmatch.translate(part))


def _matches(pattern: Sequence[str], parts: Sequence[str]) -> bool:
    """A wildcard never matches a hidden name's start."""
    if not pattern or not parts:
        return not parts and all(part == "**" for part in pattern)
    if pattern[0] == "**":
        return _matches(pattern[1:], parts) or (
            len(parts) > 1 and not is_hidden(parts[0]) and _matches(pattern, parts[1:])
        )
    if is_hidden(parts[0]) and not is_hidden(pattern[0]):
        return False
    return bool(_compiled(pattern[0]).match(parts[0])) and _matches(pattern[1:], parts[1:])
