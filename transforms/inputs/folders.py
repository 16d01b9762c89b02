"""Reads a folder as its owner means it: which of its files are the data, and why the others are not."""

import contextlib
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from .. import storage
from ..data.layout import STAGING
from ..errors import ConfigError, listed
from ..storage import FileInfo
from .compression import extension_of
from .earlier_output import EarlierOutput, find_outputs, made_from, records_near

OTHER_ENDING = "another ending"
_ABOUT_THE_DATA = "about the data"
_HIDDEN = "hidden by a name that starts with . or _"
_EARLIER_OUTPUT = "written by tokenbeam"

_TEXT_EXTENSIONS = ("", ".txt", ".text", ".md", ".rst", ".cff")
_NOTES = re.compile(r"(readme|licen[cs]e|notice|changelog|citation|copying)([._-][^/]*)?", re.IGNORECASE)
_DESCRIPTIONS = re.compile(r"dataset_(info|infos|dict)\.json|croissant\.json|\d+_stats\.json")
# These could be data, and are taken for it among other .json files.
_LIKELY_DESCRIPTIONS = re.compile(r"(state|stats|metadata|config|manifest|index|sizes)\.json")
_MAX_DESCRIPTION_BYTES = 1 << 20

#: Formats whose files stay in the folder after their rows have been deleted, by a path that only they have.
_TABLE_LOGS = {
    "Delta": re.compile(r"_delta_log/"),
    "Iceberg": re.compile(r"metadata/(v\d+|\d{5}-[0-9a-f-]+)(\.gz)?\.metadata\.json"),
    "Hudi": re.compile(r"\.hoodie/"),
    "Paimon": re.compile(r"snapshot/snapshot-\d+$"),
    "Spark streaming": re.compile(r"_spark_metadata/"),
}
_LOG_FOLDERS = ("_delta_log", "metadata", ".hoodie", "snapshot", "_spark_metadata")
_ANY_LOG = re.compile(f"/({'|'.join(pattern.pattern for pattern in _TABLE_LOGS.values())})")
_TABLE_EXTENSIONS = (".parquet", ".pq", ".json")


class PassedOver(NamedTuple):
    file: FileInfo
    why: str


class Listing(NamedTuple):
    files: list[FileInfo]
    passed_over: list[PassedOver]

    def passing_over(self) -> str | None:
        """One line that says what is passed over and why, with the largest files first."""
        by_reason: dict[str, dict[str, None]] = {}
        for file, why in sorted(self.passed_over, key=lambda it: (-it.file.size, it.file.path)):
            by_reason.setdefault(why, {})[file.path] = None
        groups = [f"{listed(paths, 3)} ({why})" for why, paths in by_reason.items()]
        return f"Passing over {'; '.join(groups)}." if groups else None


def is_hidden(name: str) -> bool:
    return name.startswith((".", "_"))


def _name(file: FileInfo) -> str:
    return file.path.rpartition("/")[2]


def _is_text(file: FileInfo) -> bool:
    return extension_of(file.path) in _TEXT_EXTENSIONS


def is_note(file: FileInfo) -> bool:
    return _is_text(file) and bool(_NOTES.fullmatch(_name(file)))


def find_data(folder: str, below: Sequence[FileInfo], extensions: Collection[str]) -> Listing:
    """`below` is all that the folder holds."""
    listing = Listing([], [])
    for file in below:
        is_wanted = extension_of(file.path) in extensions
        if any(map(is_hidden, file.path[len(folder) + 1 :].split("/"))):
            if is_wanted and f"/{STAGING}/" not in file.path:
                listing.passed_over.append(PassedOver(file, _HIDDEN))
        elif is_wanted:
            listing.files.append(file)
        else:
            is_description = _DESCRIPTIONS.fullmatch(_name(file)) or _LIKELY_DESCRIPTIONS.fullmatch(_name(file))
            why = _ABOUT_THE_DATA if is_note(file) or is_description else OTHER_ENDING
            listing.passed_over.append(PassedOver(file, why))
    _refuse_tables(folder, below, listing.files)
    outputs = find_outputs(below)
    never_data = {path for output in outputs for path in output.never_data}
    never_data |= {path for output in outputs for path in output.shards if extension_of(path) not in extensions}
    listing = _without_side_files(_passing_over(listing, never_data, _EARLIER_OUTPUT))
    return _without_shards(listing, folder, outputs)


def _passing_over(listing: Listing, paths: Collection[str], why: str) -> Listing:
    others = [it._replace(why=why) if it.file.path in paths else it for it in listing.passed_over]
    others += [PassedOver(file, why) for file in listing.files if file.path in paths]
    return Listing([file for file in listing.files if file.path not in paths], others)


def _without_side_files(listing: Listing) -> Listing:
    small = [file for file in listing.files if file.size <= _MAX_DESCRIPTION_BYTES]
    side = {file.path for file in small if _DESCRIPTIONS.fullmatch(_name(file))}
    side |= {path.replace("/dataset_info.json", "/state.json") for path in side}  # datasets saves the two together
    likely = {file.path for file in small if _LIKELY_DESCRIPTIONS.fullmatch(_name(file))}
    notes = {file.path for file in small if is_note(file)}
    rest = [file for file in listing.files if file.path not in side and file.path not in likely]
    # What could be data is read if it stands among its own kind, or if the folder has nothing else.
    has_other_files = any(it.why == OTHER_ENDING for it in listing.passed_over)
    if not any(file.path.endswith(".json") for file in rest) and (rest or side or has_other_files):
        side |= likely
    if has_other_files and all(file.path in notes for file in rest):
        side |= notes
    return _passing_over(listing, side, _ABOUT_THE_DATA)


def _without_shards(listing: Listing, folder: str, outputs: Sequence[EarlierOutput]) -> Listing:
    """The folder itself may be a dataset, or hold nothing but datasets. Then they are its data."""
    listing = _passing_over(listing, made_from(listing.files, outputs), _EARLIER_OUTPUT)
    shards_below = {path for output in outputs if output.folder != folder for path in output.shards}
    has_own_data = any(file.path not in shards_below and not _is_text(file) for file in listing.files)
    return _passing_over(listing, shards_below, _EARLIER_OUTPUT) if has_own_data else listing


def without_doubles(matched: Listing, root: str, below: Sequence[FileInfo]) -> Listing:
    """A pattern asks for what it matches, so a dataset is left out only if it was made from other matches."""
    outputs = find_outputs([*below, *records_near(matched.files, root)])
    matched = _passing_over(matched, {path for output in outputs for path in output.never_data}, _EARLIER_OUTPUT)
    return _passing_over(matched, made_from(matched.files, outputs), _EARLIER_OUTPUT)


def _refuse_tables(folder: str, below: Sequence[FileInfo], wanted: Sequence[FileInfo]) -> None:
    tabular = [file.path for file in wanted if extension_of(file.path) in _TABLE_EXTENSIONS]
    if not tabular:
        return
    seen: set[str] = set()
    for file in (*below, *_logs_outside_the_listing(folder, tabular)):
        if not (log := _ANY_LOG.search(file.path)) or (table := file.path[: log.start()]) in seen:
            continue
        seen.add(table)
        if example := next((path for path in tabular if path.startswith(f"{table}/")), None):
            format = next(name for name, pattern in _TABLE_LOGS.items() if pattern.match(log[1]))
            pattern = f"{table}/**/*{extension_of(example)}"
            raise ConfigError(
                f"{table} is a {format} table. Only its log knows which files are current, so reading them all could "
                f"give deleted and doubled rows. Export the table first, or name the files to read, as in {pattern}."
            )


def _logs_outside_the_listing(folder: str, tabular: Sequence[str]) -> Iterator[FileInfo]:
    """A listing of a disk leaves out hidden folders, and a partition has its table's log above it."""
    places = []
    if not storage.is_url(folder):
        tables = {re.sub(r"(/[^/=]+=[^/]*)*/[^/]*$", "", path) for path in tabular}
        places += [f"{table}/.hoodie" for table in tables | {folder}]
    table = folder
    while "=" in (name := table.rpartition("/")[2]) or name == "data":
        table = table.rpartition("/")[0]
        places += [f"{table}/{log}" for log in _LOG_FOLDERS if table.partition("://")[2] or not storage.is_url(folder)]
    for place in places:
        with contextlib.suppress(PermissionError):
            yield from (file for _, file in zip(range(100), storage.list_tree(place, 1), strict=False))
