"""Turns the paths that a user names into a sorted list of files, each of them once.

The globs are matched here, since those of `glob` and fsspec do not lead from a folder into its zips.
"""

import collections
import contextlib
import fnmatch
import functools
import hashlib
import itertools
import os
import re
import shlex
import stat as modes
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from .. import storage
from ..data.layout import PLANS
from ..errors import ConfigError, DataError, is_utf8_name, listed
from ..storage import FileInfo, zips
from .cards import CardSplit
from .compression import without_compression
from .earlier_output import not_input_in_matches
from .folders import WRITTEN_BY_TOKENBEAM, Listing, UnknownFiles, find_data, glob_for_all, refuse_other_files
from .shard_names import refuse_broken_series
from .side_files import is_hidden, is_hidden_in, name_of, side_files

_WILDCARD = re.compile(r"[*?\[]")
_NAMES_WORTH_A_LISTING = 8
_COMPARED_BYTES = 1 << 16

_Stat = Callable[[str], FileInfo | None]


def find_inputs(paths: Sequence[str], extensions: Sequence[str], output_ending: str | None = None) -> Listing:
    """Lists the files that the paths stand for, each once. A folder or a zip gives those with one of the extensions.

    Raises ConfigError if that would pass over what may be data, or read something twice. `output_ending` is that of
    files which the caller may have written among its inputs.
    """
    by_path = {path: _expand(path, extensions) for path in map(storage.absolute, paths)}
    listing = _joined(by_path.values())
    found = {file.path: file for file in listing.files}
    for file in found.values():
        if not is_utf8_name(file.path):
            raise ConfigError(f"The name of the input {file.path} is not UTF-8. Rename it.")
        if file.size < 0:
            raise ConfigError(f"The input {file.path} {_why_no_file(file.path)}.")
    for path, own in by_path.items():
        refuse_other_files(
            path, own, lambda other: other in found or bool(output_ending and other.endswith(output_ending))
        )
    files = [found[path] for path in sorted(found)]
    _refuse_doubles(files)
    passed_over = {passed.file.path: passed for passed in listing.passed_over if passed.file.path not in found}
    return Listing(files, [passed_over[path] for path in sorted(passed_over)], tuple(dict.fromkeys(listing.splits)))


def fingerprint(files: Iterable[FileInfo]) -> str:
    digest = hashlib.sha256()
    for file in files:
        digest.update(f"{file.path}\0{file.size}\0{file.version}\0".encode())
    return digest.hexdigest()


def list_again(paths: Sequence[str], list_files: Callable[[Sequence[str]], Listing], expected: str) -> list[FileInfo]:
    """Lists the files on a worker and checks their fingerprint, so that no list of them is in the job graph."""
    try:
        files = list_files(paths).files
    except ConfigError as error:
        raise DataError(f"A worker cannot find what was there when the job was launched. {error}") from None
    if fingerprint(files) != expected:
        raise DataError(f"The files of {', '.join(paths[:3])} have changed since the job was launched.")
    return files


def _joined(listings: Iterable[Listing]) -> Listing:
    files, passed_over, splits = [], [], list[CardSplit]()
    for listing in listings:
        files += listing.files
        passed_over += listing.passed_over
        splits += listing.splits
    return Listing(files, passed_over, tuple(splits))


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
    is_worth_a_listing = len(first_names) > _NAMES_WORTH_A_LISTING and not storage.traits(folder).has_cheap_reads
    if is_worth_a_listing and not zips.may_be_member(path):
        stat = {file.path: file for file in storage.list_tree(folder, name_prefix=prefix)}.get
    return _joined(_resolve(storage.absolute(name), extensions, stat) for name in itertools.chain(first_names, names))


def _resolve(path: str, extensions: Sequence[str], stat: _Stat) -> Listing:
    if literal := _literal(path, extensions, stat):
        return literal
    if not _WILDCARD.search(path):
        raise ConfigError(f"The input {path} {_why_no_file(path)}.")
    if (matched := _glob(path, extensions)).files:
        return matched
    if passing_over := matched.passing_over():
        raise ConfigError(f"The pattern {path} matches no file of data. {passing_over}")
    raise ConfigError(f"The pattern {path} matches no file.")


def _why_no_file(path: str) -> str:
    if not storage.traits(path).has_folders or zips.holding(path):
        return "is a link in a zip" if storage.stat(path) else "does not exist, or is an empty folder"
    try:
        mode = os.stat(path).st_mode
    except PermissionError:
        return "is in a folder that you may not open"
    except OSError:
        return "is a broken link" if os.path.islink(path) else "does not exist"
    if modes.S_ISDIR(mode):
        return "is an empty folder"
    kind = "a pipe" if modes.S_ISFIFO(mode) else "a device or a socket"
    return f"is {kind}. Workers open an input by its name, and more than once, so save it to a file first"


def _below(folder: str, depth: int | None = None, name_prefix: str = "") -> Iterator[FileInfo]:
    """Lists a folder, which may be a zip or lie in one."""
    if not (archive := zips.holding(f"{folder}/")):
        return storage.list_tree(folder, depth, name_prefix)
    try:
        return (file for file in zips.members(archive) if file.path.startswith(f"{folder}/{name_prefix}"))
    except zips.DamagedZip as damage:
        raise ConfigError(str(damage)) from None


def _unzipped(file: FileInfo) -> list[FileInfo]:
    """Gives the members of a zip. Any other file stands for itself, and so does a zip that is damaged or in another."""
    if zips.is_zip(file.path) and file.size > 0 and not zips.holding(file.path):
        with contextlib.suppress(zips.DamagedZip):
            return zips.members(file)
    return [file]


def _folder_data(folder: str, below: Sequence[FileInfo], extensions: Sequence[str]) -> Listing:
    archives = [file for file in below if zips.is_zip(file.path) and not is_hidden_in(folder, file)]
    opened = {file.path for file in archives}.difference(side_files(archives, extensions))
    below = [inner for file in below for inner in (_unzipped(file) if file.path in opened else [file])]
    return find_data(folder, below, extensions)


def _literal(path: str, extensions: Sequence[str], stat: _Stat) -> Listing | None:
    file = stat(path)
    below = _unzipped(file) if file else list(_below(path))
    if file and below == [file]:
        return Listing([file], [])
    if file and not below:
        raise ConfigError(f"The zip {path} holds no file.")
    if not below:
        return None
    if (listing := _folder_data(path, below, extensions)).files:
        _require_whole_series(listing.files, below)
        return listing
    if any(file.path.startswith(f"{path}/{PLANS}/") for file in below):
        raise ConfigError(f"The folder {path} holds no data but the output of a job that has not finished.")
    names = [file.path[len(path) + 1 :] for file in sorted(below, key=lambda file: (-file.size, file.path))]
    message = f"The folder {path} has no {' or '.join(extensions)} file of data. It has {listed(names, 5)}."
    if listing.others:
        pattern = shlex.quote(path + glob_for_all(path, listing.others))
        raise UnknownFiles(f"{message} To read files whatever their names, give {pattern}.", listing)
    raise ConfigError(message)


def _require_whole_series(found: Sequence[FileInfo], present: Sequence[FileInfo]) -> None:
    """Refuses a broken series of shards. Those that `datasets` has saved are left to their state.json."""
    folders = {file.path.rpartition("/")[0] for file in found if file.path.endswith(".arrow")}
    states = storage.stat_all(f"{folder}/state.json" for folder in folders)
    paths = [file.path for file in found if f"{file.path.rpartition('/')[0]}/state.json" not in states]
    refuse_broken_series(paths, [*paths, *(file.path for file in present)])


def _glob(pattern: str, extensions: Sequence[str]) -> Listing:
    """Lists the matching files, and the data of matching folders and zips. Side files count only if they are all."""
    parts = pattern.split("/")
    fixed = next(index for index, part in enumerate(parts) if _WILDCARD.search(part))
    # Brackets in the name of a folder that exists are part of the name.
    while fixed < len(parts) - 1 and "*" not in parts[fixed] and next(_below("/".join(parts[: fixed + 1])), None):
        fixed += 1
    root, wanted = "/".join(parts[:fixed]), tuple(parts[fixed:])
    # A pattern that ends in an extension names files, so deeper folders need not be walked.
    depth = len(wanted) if "**" not in wanted and "." in wanted[-1] else None
    below = list(_below(root, depth, _WILDCARD.split(wanted[0])[0]))
    # Of a pattern's inner parts, only one that ends in .zip leads into zips.
    if to_zips := next((wanted[: n + 1] for n, part in enumerate(wanted[:-1]) if zips.is_zip(part)), None):
        below = [inner for file in below if _matches_zip(to_zips, root, file) for inner in _unzipped(file)]
    named, in_folders = [], collections.defaultdict(list)
    for file in below:
        names = file.path[len(root) + 1 :].split("/")
        if _matches(wanted, names):
            if (members := _unzipped(file)) == [file]:
                named.append(file)
            else:
                in_folders[file.path] = members
        elif to_zips and _matches(to_zips, names):
            named.append(file)  # a damaged zip
        elif (count := next((n for n in range(len(names)) if _matches(wanted, names[:n])), None)) is not None:
            in_folders["/".join([root, *names[:count]])].append(file)
    folders = [_folder_data(folder, files, extensions) for folder, files in in_folders.items()]
    matched = _joined([Listing(named, []), *folders])
    matched = matched.without(dict.fromkeys(not_input_in_matches(matched.files, root, below), WRITTEN_BY_TOKENBEAM))
    if (without_side_files := matched.without(side_files(matched.files, extensions))).files:
        matched = without_side_files
    _require_whole_series(matched.files, below)
    return matched


def _matches_zip(pattern: Sequence[str], root: str, file: FileInfo) -> bool:
    """Tells whether the pattern matches the file, or a folder above it."""
    names = file.path[len(root) + 1 :].split("/")
    return any(_matches(pattern, names[: count + 1]) for count in range(len(names)))


def _matches(pattern: Sequence[str], parts: Sequence[str]) -> bool:
    """Matches a path part by part. A wildcard never matches a hidden name's start."""
    if not pattern or not parts:
        return not parts and all(part == "**" for part in pattern)
    if pattern[0] == "**":
        return _matches(pattern[1:], parts) or (
            len(parts) > 1 and not is_hidden(parts[0]) and _matches(pattern, parts[1:])
        )
    if is_hidden(parts[0]) and not is_hidden(pattern[0]):
        return False
    return fnmatch.fnmatchcase(parts[0], pattern[0]) and _matches(pattern[1:], parts[1:])


def _refuse_doubles(files: Sequence[FileInfo]) -> None:
    """Raises ConfigError for a file beside its compressed form, two links to one file, or a zip beside its content."""
    for twins in _alike(files, lambda file: without_compression(file.path)):
        raise _twice(twins, "have one name, apart from their compression", ", or rename one if they differ")
    archive_of = functools.partial(zips.holding, stat=functools.cache(zips.stat_stored))
    stored = (file for file in files if file.size and not archive_of(file.path))
    on_disk = (file for file in stored if storage.traits(file.path).has_folders)
    for candidates in _alike(on_disk, lambda file: (file.size, file.version)):
        for twins in _alike(candidates, _inode):
            raise _twice(twins, "are links to one file")
    members = sorted((file for file in files if file.size and archive_of(file.path)), key=lambda file: file.size)
    largest = set({archive_of(file.path): file for file in members}.values())
    marks = {(name_of(file), file.size) for file in largest}
    for candidates in _alike((file for file in files if (name_of(file), file.size) in marks), lambda file: file.size):
        for twins in _alike(candidates, lambda file: (name_of(file), _start(file))):
            if largest.intersection(twins) and len({archive_of(file.path) for file in twins}) > 1:
                raise _twice(twins, "have the same name, size and start, as a zip and its unpacked copy do")


def _alike(files: Iterable[FileInfo], key: Callable[[FileInfo], Hashable]) -> list[list[FileInfo]]:
    groups = collections.defaultdict(list)
    for file in files:
        groups[key(file)].append(file)
    return [group for group in groups.values() if len(group) > 1]


def _inode(file: FileInfo) -> Hashable:
    status = os.stat(file.path)
    return (status.st_dev, status.st_ino) if status.st_ino else file.path  # some file systems number nothing


def _start(file: FileInfo) -> Hashable:
    try:
        return hash(storage.read_range(file.path, 0, min(file.size, _COMPARED_BYTES)))
    except zips.DamagedZip:  # its reader will say so
        return file.path


def _twice(twins: Sequence[FileInfo], cause: str, other_remedy: str = "") -> ConfigError:
    return ConfigError(
        f"{twins[0].path} and {twins[1].path} {cause}, so the same documents would be read twice. Name only one of "
        f"them, with a glob if there are many{other_remedy}."
    )
