"""Reads evaluation items at launch: each string of each record, with where it was found."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...data.batch import Batch
from ...data.column_check import ColumnCheck
from ...data.columns import as_strings, plain_type, whole
from ...data.json.columns import to_python
from ...data.type_names import is_json
from ...errors import ConfigError, DataError, did_you_mean, listed, quoted
from ...inputs.compression import extension_of
from ...inputs.csv import CsvReader
from ...inputs.reader import Reader
from ...inputs.work_units import FileRange, WorkUnit
from ...storage import FileInfo

ITEMS = pa.schema(
    {"text": pa.large_binary(), "file": pa.int32(), "position": pa.int64(), "key": pa.string(), "column": pa.int32()}
)


class ItemFiles(NamedTuple):
    """Files of one format."""

    reader: Reader
    files: Sequence[FileInfo]


class ItemReader:
    """In a table of ITEMS, `file` and `column` are numbers. They stand for the entries of `files` and `columns`."""

    def __init__(self, groups: Sequence[ItemFiles], ngram: int) -> None:
        self._groups, self._ngram = groups, ngram
        #: The path of each, and what its positions count.
        self.files = [(file.path, group.reader.unit) for group in groups for file in group.files]
        self.columns: dict[str, int] = {}
        self._columns_with_text: set[str] = set()

    def tables(self) -> Iterator[pa.Table]:
        """In the order of files, records and columns."""
        check = ColumnCheck()
        try:
            for batch in self._batches():
                check = ColumnCheck.merge([check, batch.columns])
                for tally in batch.files:
                    self.files[tally.file] = tally.path, tally.unit
                if headers := self._items_taken_for_a_header(batch):
                    yield pa.Table.from_pylist(headers, ITEMS)
                if batch.table.num_rows and batch.table.num_columns:
                    yield self._items_of(batch)
        except DataError as error:
            # The step has none of the readers' other options, and its on_error is about documents.
            advice = [it for it in error.advice if all(option.name == "columns" for option in it.options)]
            reason = f"{error.reason} Decontaminate needs every evaluation record."
            raise ConfigError(reason, "path", place=error.place, advice=advice) from None
        self._require_named_columns(check)

    def _items_taken_for_a_header(self, batch: Batch) -> list[dict[str, Any]]:
        """A benchmark's CSV may have no header. Its first question then stands where the names of columns would."""
        is_new = [name for name in batch.table.column_names if name not in self.columns]
        could_match = [name for name in is_new if len(name) >= (2 * self._ngram - 1 if name.isascii() else self._ngram)]
        if not could_match or extension_of(batch.files[0].path) not in CsvReader.extensions:
            return []
        place = {"file": batch.files[0].file, "position": 1}
        return [{"text": it, "column": self.columns.setdefault(it, len(self.columns)), **place} for it in could_match]

    def _require_named_columns(self, check: ColumnCheck) -> None:
        """Benchmarks name their fields differently, so one file that has a column is enough."""
        for name in self._groups[0].reader.columns or ():
            if name in self._columns_with_text:
                continue
            reason = f"No evaluation record has a string in the column {quoted(name)}."
            if all(wanted.column != name for wanted in check.found):
                existing = dict.fromkeys(other for others in check.missing.values() for other in others)
                reason += f"{did_you_mean(name, existing)} The columns that exist: {listed(existing)}."
            raise ConfigError(reason, "columns")

    def _batches(self) -> Iterator[Batch]:
        first = 0
        for reader, files in self._groups:
            parts = tuple(FileRange.of_whole(number, file) for number, file in enumerate(files, first))
            yield from reader.read(WorkUnit(0, 1, 0, parts), look_ahead=False)
            first += len(files)

    def _items_of(self, batch: Batch) -> pa.Table:
        texts, rows, columns = [], [], []
        for name in batch.table.column_names:
            found, found_rows = _strings_in(whole(batch.table[name]))
            if len(found):
                self._columns_with_text.add(name)
            texts.append(found.cast(pa.large_binary()))
            rows.append(found_rows)
            columns.append(np.full(len(found), self.columns.setdefault(name, len(self.columns)), np.int32))
        every_row = np.concatenate(rows)
        order = np.argsort(every_row, kind="stable")
        places = batch.provenance.select(["file", "position", "key"]).take(every_row[order])
        items = [pa.concat_arrays(texts).take(order), *places.columns, np.concatenate(columns)[order]]
        return pa.table(items, schema=ITEMS)


def _strings_in(column: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Each string at any depth, and its row. Bytes count if they are UTF-8."""
    if plain_type(column.type) in (pa.string(), pa.binary()):
        texts, rows = as_strings(column)[0], np.arange(len(column))
    elif is_json(column.type) or pa.types.is_nested(column.type):
        found = [list(_leaves([value])) for value in to_python(column)]
        texts = as_strings(pa.array([leaf for leaves in found for leaf in leaves], pa.binary()))[0]
        rows = np.arange(len(column)).repeat([len(leaves) for leaves in found])
    else:
        texts, rows = pa.array([], pa.string()), np.arange(0)
    return texts.drop_null(), rows[texts.is_valid().to_numpy(zero_copy_only=False)]


def _leaves(values: Iterable[Any]) -> Iterator[bytes]:
    for value in values:
        if isinstance(value, str):
            yield value.encode(errors="replace")  # JSON may hold half a surrogate pair
        elif isinstance(value, bytes):
            yield value
        elif isinstance(value, list):
            yield from _leaves(value)
        elif isinstance(value, dict):
            yield from _leaves(value.values())
        elif isinstance(value, tuple):  # a map's key and value
            yield from _leaves(value[1:])
