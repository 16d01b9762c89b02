"""The readers."""

import os
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any, Literal

from .. import storage
from ..dataset.dataset_source import DatasetReader, source_names_of
from ..dataset.finished import FinishedDataset
from ..errors import Advice, ConfigError, DataError, Option, is_utf8_name, listed, quoted
from ..inputs.arrow import ArrowReader
from ..inputs.csv import CsvReader
from ..inputs.jsonl import JsonlReader
from ..inputs.parquet import ParquetReader
from ..inputs.reader import DEFAULT_MAX_RECORD_BYTES, Reader
from ..inputs.text import SeparatedTextReader, TextFileReader, TextLineReader
from ..inputs.warc import MAX_PAGE_BYTES, WarcReader
from ..inputs.webdataset.reader import WebDatasetReader
from ..operations.casting.csv_cells import parser_for
from .arguments import OnError, Path
from .read_step import Columns, Paths, ReadStep, declared

_TYPED_CHARACTER = re.compile(r"\\(t|x[0-7][0-9a-fA-F]|[01][0-7]{2})")


class ReadWebDataset(ReadStep):
    """Reads tar archives, plain or compressed: a row for each sample, a column for each field.

    Adjacent members with one key (the name up to its first dot) are a sample. With `decode`, `json` is parsed, `txt`
    and `text` are strings, `cls` is an integer and `.gz` is decompressed first; all else stays bytes. A bad sample or
    a damaged archive fails the job, or with `on_error="reject"` is set aside and counted.

    >>> p | ReadWebDataset("data/shard-{000..127}.tar", fields=["txt", "json"])
    """

    reader_type = WebDatasetReader
    text_column = "txt"
    columns_option = "fields"

    path: Paths
    fields: str | Sequence[str] | None = None
    decode: bool = True
    key_column: str | None = "sample_key"
    path_column: str | None = "file_path"
    on_error: OnError = "fail"
    _: KW_ONLY
    require_end_marker: bool = True
    joined_archives: bool = False
    encoding: str = "utf-8"
    max_record_bytes: int = DEFAULT_MAX_RECORD_BYTES

    def reader(self) -> Reader:
        if self.key_column is not None and self.key_column == self.path_column:
            raise ConfigError(f"key_column and path_column are both {quoted(self.key_column)}.", "path_column")
        columns = None
        if fields := declared(self.fields):
            # Fields are in lower case, but what `json/Caption` reaches is not.
            names = [field.lower() + slash + rest for field, slash, rest in (name.partition("/") for name in fields)]
            columns = declared([*names, *filter(None, [self.key_column, self.path_column])])
        return WebDatasetReader(
            columns=columns,
            on_error=self.on_error,
            encoding=self.encoding,
            max_record_bytes=self.max_record_bytes,
            decode=self.decode,
            key_column=self.key_column,
            path_column=self.path_column,
            require_end_marker=self.require_end_marker,
            joined_archives=self.joined_archives,
            starting_points=self._starting_points,
        )

    def check_options(self) -> None:
        given = [self.path] if isinstance(self.path, str | os.PathLike) else self.path
        starts = {_start_of(os.fspath(path).removeprefix("file://")) for path in given}
        points = ((storage.absolute(start or ".").rstrip("/") + "/", start) for start in starts if start is not None)
        self._starting_points = tuple(sorted(points, reverse=True))  # now, since the working directory may change
        super().check_options()


def _start_of(path: str) -> str | None:
    """Gives what a relative path has before its first name: nothing, `../` or `~/`. Any other path gives None."""
    if not storage.traits(path).has_folders or os.path.isabs(path):
        return None
    parts = os.path.normpath(path).split("/")
    return f"{parts[0]}/" if os.path.expanduser(parts[0]) != parts[0] else "../" * parts.count("..")


class ReadJsonl(ReadStep):
    """Reads one JSON object a line, or a file that is one array of objects, plain or compressed.

    `columns` is a list of names, or a mapping from name to type; other fields may hold anything. A line or item that is
    broken, not UTF-8 or no object fails the job, or with `on_error="reject"` is set aside and counted.

    >>> p | ReadJsonl("c4/*.json.gz", columns=["text", "meta/url"])
    """

    reader_type = JsonlReader

    path: Paths
    columns: Columns = None
    on_error: OnError = "fail"
    _: KW_ONLY
    encoding: str = "utf-8"
    max_record_bytes: int = DEFAULT_MAX_RECORD_BYTES

    def reader(self) -> Reader:
        return JsonlReader(
            columns=declared(self.columns),
            on_error=self.on_error,
            encoding=self.encoding,
            max_record_bytes=self.max_record_bytes,
        )


class ReadCsv(ReadStep):
    """Reads CSV or TSV, plain or compressed. Every cell is a string unless `columns` declares a type.

    `header` names the columns of files that have none, and `escapes="backslash"` reads what Spark, Postgres and Hive
    write. With `quoting=False`, a quote is a character like any other. A row with too few or too many cells fails the
    job, or with `on_error="reject"` is set aside and counted.

    >>> p | ReadCsv("reviews/*.csv", columns={"text": "string", "stars": "int8"})
    """

    reader_type = CsvReader

    path: Paths
    columns: Columns = None
    delimiter: str | None = None
    on_error: OnError = "fail"
    _: KW_ONLY
    quoting: bool | None = None
    escapes: Literal["backslash", "none"] | None = None
    header: str | Sequence[str] | None = None
    encoding: str = "utf-8"
    max_record_bytes: int = DEFAULT_MAX_RECORD_BYTES

    def reader(self) -> Reader:
        delimiter = self.delimiter
        if delimiter and _TYPED_CHARACTER.fullmatch(delimiter):  # as YAML gives it without double quotes
            delimiter = delimiter.encode().decode("unicode_escape")
        if delimiter is not None and (len(delimiter.encode(errors="replace")) != 1 or delimiter in '"\r\n\0'):
            raise ConfigError(
                f"delimiter is {quoted(delimiter)}. Expected one ASCII character that is no quote or line end.",
                "delimiter",
            )
        if delimiter == "\\" and self.escapes == "backslash":
            raise ConfigError("A backslash cannot be both the delimiter and an escape.", "delimiter")
        columns = declared(self.columns)
        return CsvReader(
            columns=columns,
            on_error=self.on_error,
            encoding=self.encoding,
            max_record_bytes=self.max_record_bytes,
            delimiter=delimiter,
            quoting=self.quoting,
            escapes=None if self.escapes is None else self.escapes == "backslash",
            header=self._header_names(),
            parsers={name: parser_for(type) for name, type in (columns or {}).items() if type is not None},
        )

    def _header_names(self) -> tuple[str, ...] | None:
        if self.header is None:
            return None
        names = tuple(
            name.strip() for name in (self.header.split(",") if isinstance(self.header, str) else self.header)
        )
        if not names or not all(names) or len(set(names)) < len(names):
            raise ConfigError(f"header is {listed(names)}. Expected a name of its own for each column.", "header")
        return names


class ReadParquet(ReadStep):
    """Reads Parquet by row group, and only the named columns. Every kind of Arrow string becomes `string`.

    A damaged file or row group fails the job, or with `on_error="reject"` is set aside and counted.

    >>> p | ReadParquet("fineweb/**/*.parquet", columns=["text"])
    """

    reader_type = ParquetReader

    path: Paths
    columns: Columns = None
    on_error: OnError = "fail"
    _: KW_ONLY
    max_record_bytes: int = DEFAULT_MAX_RECORD_BYTES

    def reader(self) -> Reader:
        return ParquetReader(
            columns=declared(self.columns), on_error=self.on_error, max_record_bytes=self.max_record_bytes
        )


class ReadText(ReadStep):
    """Reads text, plain or compressed, into the column `text`: a row for each file, or with `per="line"` each line.

    With a `separator`, each text between two of them is a row. Text that is not in the encoding fails the job, or with
    `on_error="reject"` is set aside and counted.

    >>> p | ReadText("books/", per="file")
    """

    reader_type = TextFileReader
    columns_option = None

    path: Paths
    per: Literal["file", "line"] = "file"
    on_error: OnError = "fail"
    _: KW_ONLY
    separator: str | None = None
    encoding: str = "utf-8"
    max_record_bytes: int = DEFAULT_MAX_RECORD_BYTES

    def reader(self) -> Reader:
        options: dict[str, Any] = {
            "on_error": self.on_error,
            "encoding": self.encoding,
            "max_record_bytes": self.max_record_bytes,
        }
        if self.separator is None:
            return TextFileReader(**options) if self.per == "file" else TextLineReader(**options)
        if not self.separator or not is_utf8_name(self.separator):
            raise ConfigError(
                f"separator is {quoted(self.separator)}. Expected the text between two documents.", "separator"
            )
        if self.per == "line":
            advice = Advice.of("Leave out {} or {}", Option("separator"), Option("per", "line"))
            raise ConfigError("A document is either a line or what a separator parts.", "separator", advice=[advice])
        return SeparatedTextReader(separator=self.separator, **options)


class ReadArrow(ReadStep):
    """Reads Arrow IPC files and streams, Feather files, and the folders that `save_to_disk` of `datasets` writes.

    A damaged file or record batch fails the job, or with `on_error="reject"` is set aside and counted.

    >>> p | ReadArrow("saved/train", columns=["text"])
    """

    reader_type = ArrowReader

    path: Paths
    columns: Columns = None
    on_error: OnError = "fail"
    _: KW_ONLY
    max_record_bytes: int = DEFAULT_MAX_RECORD_BYTES

    def reader(self) -> Reader:
        return ArrowReader(
            columns=declared(self.columns), on_error=self.on_error, max_record_bytes=self.max_record_bytes
        )


class ReadWarc(ReadStep):
    """Reads WARC and WET files, plain or compressed: a row for each page, with `text`, `url`, `date` and `id`.

    The text is the page's main content, or with `main_content=False` all of it. A response that is no page of HTML
    with status 200 is counted as filtered. A damaged file fails the job, or with `on_error="reject"` is read as far as
    the damage.

    >>> p | ReadWarc("crawl/*.warc.gz", columns=["text", "url"])
    """

    reader_type = WarcReader
    libraries = ("fastwarc", "resiliparse")

    path: Paths
    columns: Columns = None
    on_error: OnError = "fail"
    _: KW_ONLY
    main_content: bool = True
    max_record_bytes: int = MAX_PAGE_BYTES

    def reader(self) -> Reader:
        return WarcReader(
            columns=declared(self.columns),
            on_error=self.on_error,
            main_content=self.main_content,
            max_record_bytes=self.max_record_bytes,
        )


class ReadDataset(ReadStep):
    """Reads a finished dataset: a row for each document, with its ids and any other columns that the dataset has.

    The ids always come with their loss mask, if they have one.

    Packing is undone. A document keeps its original file and position, its source unless `source` is given, and its
    split unless `split` chooses one. A damaged shard fails the job.

    >>> p | ReadDataset("out/tokens") | WriteDataset("out/packed", shuffle={"seed": 1}, pack={"length": 2048})
    """

    reader_type = DatasetReader

    path: Path
    split: str | None = None
    _: KW_ONLY
    columns: Columns = None

    def check_options(self) -> None:
        declared(self.columns)
        if self.input_splits:
            raise ConfigError("A dataset always keeps its splits. To read just one, name it in split.", "input_splits")

    def reader(self) -> Reader:
        (folder,) = storage.pinned(self._paths, self._commits)
        try:
            manifest = FinishedDataset(folder).manifest
        except DataError as error:
            raise ConfigError(error.reason, "path") from None
        sources, columns = source_names_of(manifest), declared(self.columns)
        if manifest.mask and columns and manifest.token_column in columns:
            columns = {**columns, manifest.mask.column: columns.get(manifest.mask.column)}
        kept_sources = tuple(sources) if len(sources) > 1 and not self.source else ()
        return DatasetReader(columns=columns, folder=folder, split=self.split, kept_sources=kept_sources)
