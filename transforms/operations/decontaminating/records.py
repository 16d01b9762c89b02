"""Reads the records of evaluation files at launch, each with where it was found."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from ...data.batch import Batch
from ...data.columns import as_strings, plain_type, whole
from ...data.json.columns import to_python
from ...data.type_names import is_json
from ...errors import ConfigError, DataError, Place, did_you_mean, listed, quoted
from ...inputs.compression import extension_of
from ...inputs.csv import CsvReader
from ...inputs.jsonl import ARRAY_UNIT, JsonlReader
from ...inputs.reader import Reader
from ...inputs.text import TextFileReader, TextLineReader
from ...inputs.work_units import FileRange, WorkUnit
from ...storage import FileInfo
from .questions import Record, Remarks, has_several_words, names_a_question, names_choices

_Records = Iterator[tuple[Place, dict[str, Any]]]

_SPACE = re.compile(r"\s*")
_DIALECTS = [*((delimiter, csv.QUOTE_MINIMAL) for delimiter in ",;\t|"), ("\t", csv.QUOTE_NONE)]


class EvaluationFile(NamedTuple):
    reader: Reader
    file: FileInfo


class RecordReader:
    """A reader of evaluation records. `columns` are those that the files' readers were given, if any."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns = columns
        self._existing: dict[str, None] = {}

    def records(self, source: EvaluationFile) -> Iterator[tuple[Place, Record]]:
        try:
            if isinstance(source.reader, JsonlReader):
                yield from _joining_answers(self._of_json(source))
            elif isinstance(source.reader, CsvReader) and not self._columns and (rows := _bare_rows(source.file)):
                for line, cells in rows:
                    numbered = [(f"column_{number}", cell) for number, cell in enumerate(cells, 1)]
                    yield Place(source.file.path, "line", line), numbered
            elif isinstance(source.reader, TextLineReader):
                for place, fields in self._of_batches(source, _batches(source)):
                    yield place, fields.get("text") or fields
            else:
                yield from _joining_answers(self._of_batches(source, _batches(source)))
        except DataError as error:
            # The step has none of the readers' other options, and its on_error is about documents.
            advice = [advice for advice in error.advice if all(option.name == "columns" for option in advice.options)]
            reason = f"{error.reason} Decontaminate needs every evaluation record."
            raise ConfigError(reason, "path", place=error.place, advice=advice) from None

    def require_strings(self, columns_with_text: Sequence[str]) -> None:
        """Refuses a column that no file has a string in. Benchmarks name their fields differently, so one is enough."""
        for name in self._columns:
            if name not in columns_with_text:
                reason = f"No evaluation record has a string in the column {quoted(name)}."
                if self._existing and name not in self._existing:
                    reason += f"{did_you_mean(name, self._existing)} The columns that exist: {listed(self._existing)}."
                raise ConfigError(reason, "columns")

    def _of_batches(self, source: EvaluationFile, batches: Iterator[Batch]) -> _Records:
        for batch in batches:
            self._existing |= dict.fromkeys(name for others in batch.columns.missing.values() for name in others)
            if names := batch.table.column_names:
                rows = zip(*(_values(whole(column)) for column in batch.table.columns), strict=True)
                path, unit, keys = source.file.path, batch.files[0].unit, batch.provenance["key"]
                positions = batch.provenance["position"].to_numpy().tolist() if keys.null_count else keys.to_pylist()
                for row, position in zip(rows, positions, strict=True):
                    yield Place(path, unit, position), dict(zip(names, row, strict=True))

    def _of_json(self, source: EvaluationFile) -> _Records:
        """Streams lines or an array of objects, and loads any other JSON whole."""
        batches, is_json_ending = _batches(source), extension_of(source.file.path) == ".json"
        try:
            first = list(itertools.islice(batches, 2))
        except DataError as error:
            yield from self._of_document(source.file, None if is_json_ending else error)
            return
        if is_json_ending and sum(batch.table.num_rows for batch in first) == 1:  # perhaps an object around the items
            yield from self._of_document(source.file, None)
        else:
            yield from self._of_batches(source, itertools.chain(first, batches))

    def _of_document(self, file: FileInfo, as_lines: DataError | None) -> _Records:
        """Loads a file whole. If it is no JSON, raises `as_lines`, which is what was wrong with it as JSONL."""
        try:
            values = list(_json_values(_text_of(file)))
        except json.JSONDecodeError as error:
            broken = f"broken JSON at column {error.colno} ({error.msg})."
            raise as_lines or DataError(broken, place=Place(file.path, "line", error.lineno)) from None
        numbers = itertools.count(1)
        for key, record in _records_in(values[0] if len(values) == 1 else values):
            self._existing |= dict.fromkeys(record)
            if self._columns:
                record = {name: _reach(record, name.split("/")) for name in self._columns}
            yield Place(file.path, ARRAY_UNIT, next(numbers) if key is None else key), record


def _batches(source: EvaluationFile) -> Iterator[Batch]:
    return source.reader.read(WorkUnit(0, 1, 0, (FileRange.of_whole(0, source.file),)), look_ahead=False)


def _joining_answers(records: _Records) -> _Records:
    """Gives the first of the records that repeat a question for each of its choices all of those choices."""

    def question_of(found: tuple[Place, dict[str, Any]]) -> object:
        place, record = found
        is_pair = isinstance(record.get("question"), str) and isinstance(record.get("answer"), str)
        return record["question"] if is_pair else place

    for question, group in itertools.groupby(records, question_of):
        (place, first), *repeats = every = list(group)
        if not repeats or not isinstance(question, str) or any(map(names_choices, first)):
            yield from every
            continue
        yield place, first | {"answers": [record["answer"] for _, record in every]}
        for place, record in repeats:
            yield place, Remarks({name: value for name, value in record.items() if value != first.get(name)})


def _text_of(file: FileInfo) -> str:
    (batch,) = _batches(EvaluationFile(TextFileReader(), file))
    return str(batch.table["text"][0].as_py())


def _bare_rows(file: FileInfo) -> list[tuple[int, list[str]]]:
    """Gives each row with its line, if the file is a table whose first row is an item, as MMLU's are."""
    text = _text_of(file)
    tables = filter(None, (_table_in(text, delimiter, quoting) for delimiter, quoting in _DIALECTS))
    rows = max(tables, key=lambda rows: len(rows[0][1]), default=[])
    first = [cell.strip() for cell in rows[0][1]] if rows else []
    is_header = any(map(names_a_question, first)) or not any(map(has_several_words, first))
    return [] if is_header else rows


def _table_in(text: str, delimiter: str, quoting: Any) -> list[tuple[int, list[str]]]:
    """Gives the rows, if all have as many cells. A delimiter that the text lacks makes no table of one column."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, quoting=quoting, strict=True)
    try:
        rows = [(reader.line_num - sum(cell.count("\n") for cell in cells), cells) for cells in reader if cells]
    except csv.Error:
        return []
    widths = {len(cells) for _, cells in rows}
    return rows if len(widths) == 1 and (delimiter == "," or widths != {1}) else []


def _values(column: pa.Array) -> list[Any]:
    """Gives the values as JSON has them. Bytes are a string if they are UTF-8."""
    if plain_type(column.type) in (pa.string(), pa.binary()):
        return list(as_strings(column)[0].to_pylist())
    if is_json(column.type) or pa.types.is_nested(column.type):
        return [_as_json(value) for value in to_python(column)]
    return [None] * len(column)


def _as_json(value: Any) -> Any:
    if isinstance(value, list):
        return [element if isinstance(element, str) else _as_json(element) for element in value]
    if isinstance(value, dict):
        return {str(name): _as_json(field) for name, field in value.items()}
    if isinstance(value, tuple):  # a map's key and value
        return _as_json(value[1])
    return as_strings(pa.array([value]))[0][0].as_py() if isinstance(value, bytes) else value


def _json_values(text: str) -> Iterator[Any]:
    """Parses values that stand one after another, as jq prints them."""
    decoder, at = json.JSONDecoder(), 0
    while (at := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        value, at = decoder.raw_decode(text, at)
        yield value


def _records_in(document: Any) -> Iterator[tuple[str | None, dict[str, Any]]]:
    """Gives the records of an array or of an object around them, each with its key if it is in no list."""
    if not isinstance(document, dict) or _is_one_record(document):
        yield from ((None, _as_record(element)) for element in (document if isinstance(document, list) else [document]))
        return
    has_objects = any(map(_lists_objects, document.values()))
    for key, value in document.items():
        if has_objects and not _lists_objects(value):
            yield key, Remarks({key: value})
        elif isinstance(value, list):
            yield from ((None, _as_record(element, key)) for element in value)
        else:
            yield key, _as_record(value, key)


def _as_record(value: Any, name: str = "text") -> dict[str, Any]:
    return value if isinstance(value, dict) else {name: value}


def _lists_objects(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(element, dict) for element in value)


def _is_one_record(fields: dict[str, Any]) -> bool:
    if any(names_a_question(name) and isinstance(value, str) for name, value in fields.items()):
        return True
    has_choices = any(names_choices(name) and isinstance(value, list) for name, value in fields.items())
    return has_choices and not any(_lists_objects(value) for name, value in fields.items() if not names_choices(name))


def _reach(value: Any, names: Sequence[str]) -> Any:
    if not names:
        return value
    if isinstance(value, list):
        return [_reach(element, names) for element in value]
    return _reach(value.get(names[0]), names[1:]) if isinstance(value, dict) else None
