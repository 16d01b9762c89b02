"""The files that are known to stand beside data without being data."""

import re
from collections.abc import Collection, Sequence

from ..storage import FileInfo
from .compression import extension_of

HIDDEN = "hidden"
_NOTE = "a note"
_METADATA = "metadata"
#: Data could have such a name too.
LIKELY_METADATA = "taken for metadata"
_TABLE_OF_SAMPLES = "img2dataset's table"

_MAX_SIDE_BYTES = 1 << 20
_HIDDEN_PART = re.compile(r"/([._]|beam-temp-[^/]*/)")
#: LICENSE-MIT and readme.de.md are notes, and license_plates.txt is not.
NOTE_NAME = re.compile(
    r"((README|LICEN[CS]E|COPYING)[._-][\w.-]*\.(md|txt|rst)|(README|LICEN[CS]E|COPYING)[_-][\w-]*(\.\d)?"
    r"|(?i:readme[._-][a-z]{2}\.(md|txt|rst)"
    r"|(readme|licen[cs]e|copying|copyright|notice|notes|changelog|citation|authors|contributing|code_of_conduct"
    r"|datasheet|requirements)(\.(md|txt|text|rst|cff|bib))?))"
)
_METADATA_NAME = re.compile(
    r"((dataset[_-])?(metadata|stats|manifest|config)|croissant|datapackage|\d+_stats)\.json", re.IGNORECASE
)
_METADATA_OF_ANY_SIZE = re.compile(
    r"dataset_(infos?|dict)\.json|dummy_data\.zip|thumbs\.db|desktop\.ini"
    r"|(md5|sha\d*|check)sums?(\.txt)?|.*\.(md5|sha\d+|crc|dvc)",
    re.IGNORECASE,
)
_METADATA_UNLESS_AMONG_JSON = re.compile(r"(state|index|sizes|info|schema|.+_stats)\.json")
_NUMBERED_TAR = re.compile(r"(.*/\d+)\.tar")


def is_hidden(name: str) -> bool:
    return name.startswith((".", "_"))


def is_hidden_in(folder: str, file: FileInfo) -> bool:
    return _HIDDEN_PART.search(file.path, len(folder)) is not None


def name_of(file: FileInfo) -> str:
    return file.path.rpartition("/")[2]


def is_note(file: FileInfo) -> bool:
    return file.size <= _MAX_SIDE_BYTES and NOTE_NAME.fullmatch(name_of(file)) is not None


def side_files(files: Sequence[FileInfo], extensions: Collection[str]) -> dict[str, str]:
    """Finds the notes, metadata and img2dataset's tables among the files, each with what it is."""
    side = {file.path: _NOTE for file in files if is_note(file)}
    side |= {
        file.path: LIKELY_METADATA if name_of(file).lower() == "stats.json" else _METADATA
        for file in files
        if _is_metadata(file)
    }
    side |= {path.removesuffix("dataset_info.json") + "state.json": _METADATA for path in side if _is_info(path)}
    other_json = [file for file in files if file.path.endswith(".json") and file.path not in side]
    if all(
        _METADATA_UNLESS_AMONG_JSON.fullmatch(name_of(file)) and file.size <= _MAX_SIDE_BYTES for file in other_json
    ):
        side |= {file.path: LIKELY_METADATA for file in other_json}
    if ".tar" in extensions:
        side |= {
            f"{tar[1]}.parquet": _TABLE_OF_SAMPLES for file in files if (tar := _NUMBERED_TAR.fullmatch(file.path))
        }
    return side


def _is_info(path: str) -> bool:
    return path.endswith("/dataset_info.json")


def _is_metadata(file: FileInfo) -> bool:
    name = name_of(file)
    return bool(
        _METADATA_OF_ANY_SIZE.fullmatch(name) or (file.size <= _MAX_SIDE_BYTES and _METADATA_NAME.fullmatch(name))
    )


def beside_a_card(repository: str, files: Sequence[FileInfo]) -> dict[str, str]:
    """Finds the pictures of a data set's repository, and its loading script: the one Python file at its top."""
    pictures = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp")
    side = {file.path: "a picture for the card" for file in files if extension_of(file.path) in pictures}
    scripts = [file.path for file in files if file.path.endswith(".py")]
    if len(scripts) == 1 and scripts[0].rpartition("/")[0] == repository:
        side[scripts[0]] = "a loading script"
    return side
