"""Tells from the names of the inputs which transform reads them."""

import re
from collections.abc import Sequence

from .. import storage
from ..errors import ConfigError, listed
from ..inputs.compression import extension_of
from ..inputs.folders import OTHER_ENDING, PassedOver
from ..inputs.listing import find_inputs
from ..storage.store import FileInfo
from .catalog import reader_types
from .read import ReadText
from .read_arrow import ReadArrow
from .read_step import ReadStep

# Anywhere among a name's endings, so that a.jsonl.br and a.tar.part count. Images and PDFs do stand beside their texts.
_ENDINGS_OF_DATA = re.compile(
    r"\.(csv|tsv|avro|orc|xlsx?|xml|warc|wet|sqlite|db|h5|tfrecord|mds|lance|zip|7z|rar|lz4|br"
    r"|jsonl?|ndjson|parquet|tar)(\.[^/]*)?$",
    re.IGNORECASE,
)


def choose_reader(inputs: Sequence[str]) -> type[ReadStep]:
    by_extension = {extension: step for step in reader_types() for extension in step.reader_type.extensions}
    chosen: dict[type[ReadStep], str] = {}
    for path in inputs:
        files, passed_over = find_inputs([path], list(by_extension))
        for file in files:
            if extension_of(file.path) not in by_extension:
                raise ConfigError(
                    f"The name {file.path} does not tell its format. Expected {listed(by_extension)}, plain or "
                    "compressed. For other names, write a config and use tokenbeam run."
                )
        readers = {file: by_extension[extension_of(file.path)] for file in files}
        if all(file.path.startswith(f"{storage.absolute(path)}/") for file in files):  # it is a folder
            for file in _beside_the_data(readers):
                del readers[file]
            if set(readers.values()) == {ReadText}:
                _refuse_notes_beside_other_data(path, list(readers), passed_over)
        chosen |= {step: file.path for file, step in readers.items()}
    if len(chosen) > 1:
        raise ConfigError(f"The inputs are of different formats: {listed(chosen.values())}. Choose one with a glob.")
    return next(iter(chosen))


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
