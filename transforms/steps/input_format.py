"""Tells from the names of the inputs which transform reads them."""

import re
from collections.abc import Sequence

from .. import storage
from ..errors import ConfigError, listed
from ..inputs.compression import extension_of
from ..inputs.folders import OTHER_ENDING, PassedOver, is_note
from ..inputs.listing import find_inputs
from ..storage.store import FileInfo
from .catalog import reader_types
from .read import ReadCsv, ReadText
from .read_arrow import ReadArrow
from .read_step import ReadStep

# Anywhere among a name's endings, so that a.jsonl.br and a.tar.part count. Images and PDFs do stand beside their texts.
_ENDINGS_OF_DATA = re.compile(
    r"\.(csv|tsv|avro|orc|xlsx?|xml|warc|wet|sqlite|db|h5|tfrecord|mds|lance|zip|7z|rar|lz4|br"
    r"|jsonl?|ndjson|parquet|tar)(\.[^/]*)?$",
    re.IGNORECASE,
)
# Words in the name of a table or a JSON file which say that it is about other files.
_ABOUT_OTHER_FILES = re.compile(
    r"(?<![a-z])(stats|statistics|index|meta|metadata|manifest|catalog|info|labels|files|filelist|counts|sizes|summary"
    r"|checksums|schema|config|datapackage)(?![a-z])",
    re.IGNORECASE,
)
_FAR_MORE = 10  # times the size of some text files, at which CSV beside them is surely the data


def choose_reader(inputs: Sequence[str]) -> type[ReadStep]:
    by_extension = {extension: step for step in reader_types() for extension in step.reader_type.extensions}
    chosen: dict[type[ReadStep], str] = {}
    for path in inputs:
        files, passed_over = find_inputs([path], list(by_extension))
        is_folder = all(file.path.startswith(f"{storage.absolute(path)}/") for file in files)
        if 0 < len(tables := [file for file in files if _is_csv(file)]) < len(files):
            if not _is_csv_the_data(path, tables, [file for file in files if not _is_csv(file)]):
                files, passed_over = find_inputs([path], [it for it in by_extension if by_extension[it] is not ReadCsv])
                passed_over = [it for it in passed_over if not _is_csv(it.file)]
            elif is_folder:
                files = tables
        for file in files:
            if extension_of(file.path) not in by_extension:
                raise ConfigError(
                    f"The name {file.path} does not tell its format. Expected {listed(by_extension)}, plain or "
                    "compressed. For other names, write a config and use tokenbeam run."
                )
        readers = {file: by_extension[extension_of(file.path)] for file in files}
        if is_folder:
            for file in _beside_the_data(readers):
                del readers[file]
            if set(readers.values()) == {ReadText}:
                _refuse_notes_beside_other_data(path, list(readers), passed_over)
        chosen |= {step: file.path for file, step in readers.items()}
    if len(chosen) > 1:
        raise ConfigError(f"The inputs are of different formats: {listed(chosen.values())}. Choose one with a glob.")
    return next(iter(chosen))


def _name(file: FileInfo) -> str:
    return file.path.rpartition("/")[2]


def _is_csv(file: FileInfo) -> bool:
    return extension_of(file.path) in ReadCsv.reader_type.extensions


def _is_csv_the_data(folder: str, tables: Sequence[FileInfo], others: Sequence[FileInfo]) -> bool:
    """Beside data of any other format, CSV is taken for its index or its statistics."""
    texts = [file for file in others if extension_of(file.path) in ReadText.reader_type.extensions]
    described = [it for it in others if extension_of(it.path) == ".json" and _ABOUT_OTHER_FILES.search(_name(it))]
    if len(texts) + len(described) < len(others):
        return False
    rest = [file for file in texts if not is_note(file)] + described
    table_bytes = sum(file.size for file in tables if not _ABOUT_OTHER_FILES.search(_name(file)))
    other_bytes = sum(file.size for file in rest)
    if len(rest) > len(described) and other_bytes < table_bytes < _FAR_MORE * other_bytes:
        raise ConfigError(
            f"The data in {folder} may be CSV, such as {tables[0].path}, or text, such as {rest[0].path}. "
            "Choose one with a glob."
        )
    return not rest or table_bytes > other_bytes


def _stem(file: FileInfo) -> str:
    folder, _, name = file.path.rpartition("/")
    return f"{folder}/{name.partition('.')[0]}"


def _beside_the_data(readers: dict[FileInfo, type[ReadStep]]) -> list[FileInfo]:
    """Notes, or the JSON beside some archives, are not taken for data unless they outweigh the rest."""
    archives = {_stem(file) for file in readers if extension_of(file.path) == ".tar"}
    # img2dataset writes a table of each archive's samples beside it.
    tables = {file for file in readers if extension_of(file.path) == ".parquet" and _stem(file) in archives}
    data = [file for file in readers if file not in tables]
    for extensions in (ReadText.reader_type.extensions, (".json",), ReadArrow.reader_type.extensions):
        data = [file for file in data if extension_of(file.path) not in extensions] or data
    taken = {readers[file] for file in data}
    others = [file for file in readers if readers[file] not in taken]
    other_bytes = sum(file.size for file in others if extension_of(file.path) != ".md" and file not in tables)
    return [] if other_bytes > sum(file.size for file in data) else others


def _refuse_notes_beside_other_data(folder: str, texts: Sequence[FileInfo], passed_over: Sequence[PassedOver]) -> None:
    unread = [file for file, why in passed_over if why == OTHER_ENDING and _ENDINGS_OF_DATA.search(file.path)]
    if sum(file.size for file in unread) > sum(file.size for file in texts):
        raise ConfigError(
            f"The data in {folder} seems to be {listed((file.path for file in unread), 3)}, which tokenbeam cannot "
            f"read. Convert it to JSONL or Parquet. To read the text files, such as {texts[0].path}, name them."
        )
