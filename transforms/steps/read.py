"""The readers."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Literal

from ..errors import ConfigError, quoted
from ..inputs.csv import CsvReader
from ..inputs.jsonl import JsonlReader
from ..inputs.parquet import ParquetReader
from ..inputs.reader import DEFAULT_MAX_RECORD_BYTES, Reader
from ..inputs.text import TextFileReader, TextLineReader
from ..inputs.webdataset.reader import WebDatasetReader
from ..operations.casting.csv_cells import parser_for
from .arguments import OnError
from .read_step import Columns, Paths, ReadStep, declared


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
        )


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
    """Reads CSV or TSV with a header, plain or compressed. Every cell is a string unless `columns` declares a type.

    The header shows the `delimiter` if none is given. With `quoting=False`, a quote is a character like any other. A
    row with too few or too many cells fails the job, or with `on_error="reject"` is set aside and counted.

    >>> p | ReadCsv("reviews/*.csv", columns={"text": "string", "stars": "int8"})
    """

    reader_type = CsvReader

    path: Paths
    columns: Columns = None
    delimiter: str | None = None
    on_error: OnError = "fail"
    _: KW_ONLY
    quoting: bool | None = None
    encoding: str = "utf-8"
    max_record_bytes: int = DEFAULT_MAX_RECORD_BYTES

    def reader(self) -> Reader:
        delimiter = "\t" if self.delimiter == "\\t" else self.delimiter  # as YAML gives it without double quotes
        if delimiter is not None and (len(delimiter.encode(errors="replace")) != 1 or delimiter in '"\r\n\0'):
            raise ConfigError(
                f"delimiter is {quoted(delimiter)}. Expected one ASCII character that is no quote or line end.",
                "delimiter",
            )
        columns = declared(self.columns)
        return CsvReader(
            columns=columns,
            on_error=self.on_error,
            encoding=self.encoding,
            max_record_bytes=self.max_record_bytes,
            delimiter=delimiter,
            quoting=self.quoting,
            parsers={name: parser_for(type) for name, type in (columns or {}).items() if type is not None},
        )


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

    Text that is not in the encoding fails the job, or with `on_error="reject"` is set aside and counted.

    >>> p | ReadText("books/", per="file")
    """

    reader_type = TextFileReader
    columns_option = None

    path: Paths
    per: Literal["file", "line"] = "file"
    on_error: OnError = "fail"
    _: KW_ONLY
    encoding: str = "utf-8"
    max_record_bytes: int = DEFAULT_MAX_RECORD_BYTES

    def reader(self) -> Reader:
        reader_type = TextFileReader if self.per == "file" else TextLineReader
        return reader_type(on_error=self.on_error, encoding=self.encoding, max_record_bytes=self.max_record_bytes)
