"""The rule for folders: known side files are passed over, and others only if they are few and look like no data."""

import contextlib
import itertools
import os
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from .. import storage
from ..data.layout import STAGING
from ..errors import ConfigError, listed
from ..storage import FileInfo, zips
from .cards import CardSplit, read_repositories
from .compression import extension_of
from .earlier_output import not_input_in_folder
from .side_files import HIDDEN, LIKELY_METADATA, is_hidden_in, name_of, side_files

OTHER_ENDING = "another ending"
WRITTEN_BY_TOKENBEAM = "written by tokenbeam"

_MAX_SHARE_OF_OTHERS = 0.01
_BYTES_OF_SMALL_METADATA = 4096
# Anywhere among a name's endings, so that a.jsonl.1, a.jsonl.lz4 and a.tar.part count.
_ENDING_OF_DATA = re.compile(
    r"\.(jsonl?|ndjson|csv|tsv|txt|text|parquet|pq|arrows?|feather|tar|tgz|avro|orc|xlsx?|xml|warc|wet|sqlite3?|db"
    r"|h5|hdf5|tfrecords?|mds|lance|pkl|pickle|zip|7z|rar|gz|bz2|xz|zstd?|lz4|br|snappy)(?![a-z])",
    re.IGNORECASE,
)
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
    #: The splits that a data set's card declares, for `split_in_card`.
    splits: tuple[CardSplit, ...] = ()

    def passing_over(self) -> str | None:
        """Gives one line that says what is passed over and why, with the largest files first."""
        by_reason: dict[str, dict[str, None]] = {}
        for file, why in sorted(self.passed_over, key=lambda passed: (-passed.file.size, passed.file.path)):
            by_reason.setdefault(why, {})[file.path] = None
        groups = [f"{listed(paths, 3)} ({why})" for why, paths in by_reason.items()]
        return f"Passing over {'; '.join(groups)}." if groups else None

    def without(self, reasons: Mapping[str, str]) -> "Listing":
        """Passes over the files whose paths have a reason."""
        dropped = [PassedOver(file, reasons[file.path]) for file in self.files if file.path in reasons]
        kept = [file for file in self.files if file.path not in reasons]
        return Listing(kept, self.passed_over + dropped, self.splits)

    @property
    def others(self) -> list[FileInfo]:
        """The files that are neither read nor known."""
        return [file for file, why in self.passed_over if why == OTHER_ENDING]


class UnknownFiles(ConfigError):
    """The error for a folder with files that may be data, and whose names are not the reader's."""

    def __init__(self, message: str, listing: Listing) -> None:
        super().__init__(message)
        self.listing = listing


def find_data(folder: str, below: Sequence[FileInfo], extensions: Collection[str]) -> Listing:
    """Sorts all that a folder holds. A zip that is still among the files is damaged, and its reader says so."""
    present = [file for file in below if f"/{STAGING}/" not in file.path[len(folder) :]]
    listing = Listing(present, []).without({file.path: HIDDEN for file in present if is_hidden_in(folder, file)})
    _refuse_tables(folder, below, [file for file in listing.files if extension_of(file.path) in extensions])
    listing = listing.without(side_files(listing.files, extensions))
    written = not_input_in_folder(folder, below, listing.files, extensions)
    listing = listing.without(dict.fromkeys(written, WRITTEN_BY_TOKENBEAM))
    not_data, splits = read_repositories(folder, below, listing.files)
    listing = listing.without(not_data)._replace(splits=splits)
    return listing.without({file.path: OTHER_ENDING for file in listing.files if not _is_wanted(file, extensions)})


def _is_wanted(file: FileInfo, extensions: Collection[str]) -> bool:
    return extension_of(file.path) in extensions or (zips.is_zip(file.path) and not zips.holding(file.path))


def refuse_other_files(path: str, listing: Listing, is_accounted_for: Callable[[str], bool]) -> None:
    """Raises UnknownFiles unless the other files that are not accounted for are few, and look like no data."""
    others = sorted((file for file in listing.others if not is_accounted_for(file.path)), key=lambda file: -file.size)
    other_bytes, data_bytes = (sum(max(file.size, 0) for file in files) for files in (others, listing.files))
    likely_metadata = [
        file for file, why in listing.passed_over if why == LIKELY_METADATA and not is_accounted_for(file.path)
    ]
    if suspects := [file for file in others if file.size < 0]:
        cause = "a broken link or a pipe, which may stand for data"
    elif suspects := [file for file in others if _ENDING_OF_DATA.search(name_of(file))]:
        cause = "which may be data too"
    elif other_bytes > _MAX_SHARE_OF_OTHERS * data_bytes:
        suspects, cause = others, f"{other_bytes:,} bytes in all, against {data_bytes:,} bytes of data"
    elif suspects := [file for file in likely_metadata if file.size > max(data_bytes, _BYTES_OF_SMALL_METADATA)]:
        cause = "named like metadata, but larger than the data"
    else:
        return
    has_ending_of_data = extension_of(suspects[0].path) in {extension_of(file.path) for file in listing.files}
    without = "name the other files" if has_ending_of_data else f"give {glob_for(listing.files)} as the input"
    raise UnknownFiles(
        f"Beside {listing.files[0].path}, {path} holds {listed((file.path for file in suspects), 3)}: {cause}. "
        f"To leave that out, {without}. To read it, name it as an input too if it has the same format, and if not, "
        "make it and the data two sources, with a pattern for each.",
        listing,
    )


def glob_for_all(folder: str, files: Sequence[FileInfo]) -> str:
    """Gives what to put after a folder to match its files whatever their names, also inside its zips."""
    tails = sorted({"**/*.zip/**/*" if zips.may_be_member(file.path[len(folder) :]) else "**/*" for file in files})
    return f"/{{{','.join(tails)}}}" if len(tails) > 1 else f"/{tails[0]}"


def glob_for(files: Sequence[FileInfo]) -> str:
    """Gives a pattern for the files and their like, ready for a shell."""
    folders = {file.path.rpartition("/")[0] for file in files}
    root = os.path.commonprefix([f"{folder}/" for folder in folders]).rpartition("/")[0]  # noqa: RUF071
    tails = set()
    for file in files:
        name, extension = name_of(file), extension_of(file.path)
        start = name.lower().rfind(extension) if extension else -1
        ending = re.sub(r"-\d+-of-\d+", "-*-of-*", name[start if start >= 0 else max(name.rfind("."), 0) :])
        in_zip = "*.zip/**/" if zips.may_be_member(file.path[len(root) :]) else ""
        tails.add(f"{in_zip}*{ending}")
    choice = ",".join(sorted(tails))
    return shlex.quote(f"{root}/{'**/' * (len(folders) > 1)}{f'{{{choice}}}' if len(tails) > 1 else choice}")


def _refuse_tables(folder: str, below: Sequence[FileInfo], wanted: Sequence[FileInfo]) -> None:
    """Refuses wanted files of a table such as Delta's, whose log alone knows which are current."""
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
    """Finds the logs in hidden folders, which a disk does not list, and those above a partition's folder."""
    places, is_on_disk = [], storage.traits(folder).has_folders
    if is_on_disk:
        tables = {re.sub(r"(/[^/=]+=[^/]*)*/[^/]*$", "", path) for path in tabular}
        places += [f"{table}/.hoodie" for table in tables | {folder}]
    table = folder
    while "=" in (name := table.rpartition("/")[2]) or name == "data":
        table = table.rpartition("/")[0]
        places += [f"{table}/{log}" for log in _LOG_FOLDERS if is_on_disk or table.partition("://")[2]]
    for place in places:
        with contextlib.suppress(PermissionError):
            yield from itertools.islice(storage.list_tree(place, 1), 100)
