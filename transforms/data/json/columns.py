"""JSON to Arrow columns and back, without guessing: a string stays a string, and a number keeps every digit.

A column whose values are all of one scalar kind gets that type. Anything else is carried as JSON text.
"""

import base64
import contextlib
import functools
import json
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import Advice, Option
from ..problems import NOT_UTF8, TOO_LONG, Problem, Problems
from ..type_names import JSON, is_json, is_list
from . import _json

MAX_EXACT_INTEGER = 2**53

# JsonKind and JsonFault of json_parser.h.
_NULL, _STRING, _INTEGER, _FLOAT, _BOOL, _NESTED, _ABSENT = range(7)
_KIND_NAMES = {_INTEGER: "a number", _FLOAT: "a number", _BOOL: "a bool", _NESTED: "an object or array"}
_FAULTS = {
    1: Problem("broken JSON", "broken JSON at byte {at}"),
    2: Problem("incomplete JSON", "the JSON ends before it is complete"),
    3: NOT_UTF8._replace(reason="byte {at} is not UTF-8"),
    4: Problem("a control character in JSON", "broken JSON: an unescaped control character at byte {at}"),
    5: Problem("JSON nested too deep", "the JSON is nested more than 256 deep"),
    6: Problem("no JSON object", "the line is JSON, but no object. One object a line is expected"),
    7: TOO_LONG,
    8: Problem(
        "too many fields",
        "the records have too many different fields",
        Advice.of("Name the ones you need with {}", Option("columns")),
    ),
}

_per_thread = threading.local()


class TooManyCells(Exception):
    """A sign that fewer lines must be parsed at once, since each row has a cell for every field that any row has."""


class BadLine(NamedTuple):
    line: int
    problem: Problem
    content: bytes


class ScannedLines(NamedTuple):
    columns: dict[str, pa.Array]
    row_lines: np.ndarray
    line_count: int
    bad: list[BadLine]
    replaced_surrogates: int
    absent: dict[str, np.ndarray]  # for each column, whether each row lacks the key


def _scanner() -> _json.JsonScanner:
    if not hasattr(_per_thread, "scanner"):
        _per_thread.scanner = _json.JsonScanner()
    return _per_thread.scanner


@functools.lru_cache(maxsize=1024)  # so that many bad lines share one
def _problem(fault: int, at: int) -> Problem:
    kind, reason, advice = _FAULTS[fault]
    return Problem(kind, reason.format(at=at + 1), advice)


def strings_from(offsets: np.ndarray, data: pa.Buffer, valid: np.ndarray) -> pa.Array:
    bitmap = None if valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
    if offsets[-1] >= 2**31:
        return pa.Array.from_buffers(pa.large_string(), len(valid), [bitmap, pa.py_buffer(offsets), data])
    return pa.Array.from_buffers(pa.string(), len(valid), [bitmap, pa.py_buffer(offsets.astype(np.int32)), data])


def as_json(texts: pa.Array) -> pa.Array:
    return pa.ExtensionArray.from_storage(JSON, texts.cast(pa.string()))


def _is_absent(column: tuple[str, pa.Buffer, pa.Buffer, pa.Buffer]) -> np.ndarray:
    return np.frombuffer(column[1], np.uint8) == _ABSENT


def _raw(column: tuple[str, pa.Buffer, pa.Buffer, pa.Buffer]) -> tuple[np.ndarray, pa.Array]:
    kinds = np.where(_is_absent(column), np.uint8(_NULL), np.frombuffer(column[1], np.uint8))
    return kinds, strings_from(np.frombuffer(column[2], np.int64), column[3], kinds != _NULL)


def _typed(kinds: np.ndarray, texts: pa.Array) -> pa.Array:
    found = set(np.flatnonzero(np.bincount(kinds, minlength=1)).tolist()) - {_NULL}
    if not found:
        return pa.nulls(len(kinds))
    if found == {_STRING}:
        return texts
    if found == {_BOOL}:
        return texts.cast(pa.bool_())
    if found <= {_INTEGER, _FLOAT}:
        with contextlib.suppress(pa.ArrowInvalid):  # an integer past 64 bits
            integers = texts.filter(kinds == _INTEGER).cast(pa.int64()) if _FLOAT in found else texts.cast(pa.int64())
            if _FLOAT not in found:
                return integers
            if fits_a_float(integers):
                return texts.cast(pa.float64())
    return as_json(pc.if_else(kinds == _STRING, _quote(texts), texts) if _STRING in found else texts)


def fits_a_float(integers: pa.Array | pa.ChunkedArray) -> bool:
    return all(abs(bound or 0) <= MAX_EXACT_INTEGER for bound in pc.min_max(integers).as_py().values())


def scan_lines(
    data: bytes | memoryview, names: Sequence[str] | None, max_line_bytes: int, only_first_bad: bool = False
) -> ScannedLines:
    """Parses one object a line, taking the named fields or all. Lines count from 0."""
    scanner = _scanner()
    line_count, lines = scanner.scan_lines(data, None if names is None else [n.encode() for n in names], max_line_bytes)
    if line_count < 0:
        raise TooManyCells
    bad = [
        BadLine(line, _problem(fault, at), bytes(data[begin:end]).removesuffix(b"\r"))
        for line, fault, begin, end, at in scanner.problems()[: 1 if only_first_bad else None]
    ]
    found = scanner.columns()
    columns = {column[0]: _typed(*_raw(column)) for column in found}
    absent = {column[0]: _is_absent(column) for column in found}
    return ScannedLines(columns, np.frombuffer(lines, np.int64), line_count, bad, scanner.replaced_surrogates(), absent)


def _scan_whole(texts: pa.Array) -> tuple[np.ndarray, pa.Array]:
    _scanner().scan_texts(texts, None)
    columns = _scanner().columns()
    return _raw(columns[0]) if columns else (np.zeros(len(texts), np.uint8), pa.nulls(len(texts), pa.string()))


def check_documents(documents: pa.Array) -> tuple[pa.Array, Problems]:
    """Makes a JSON column of bytes, and gives each bad row's problem. `null` and bad rows become null."""
    kinds, texts = _scan_whole(documents)
    bad = {row: _problem(fault, at) for row, fault, _, _, at in _scanner().problems()}
    return as_json(pc.if_else(kinds == _STRING, _quote(texts), texts) if _STRING in kinds else texts), bad


def field_of(column: pa.Array, name: str) -> pa.Array | None:
    """Gives a field of the objects in a JSON column, or None if no row has it."""
    _scanner().scan_texts(column.storage, name.encode())
    columns = _scanner().columns()
    return _typed(*_raw(columns[0])) if columns else None


def lacks_field(column: pa.Array, name: str) -> np.ndarray:
    """Tells whether each row of a JSON column lacks the field. A field that is null is not lacking."""
    _scanner().scan_texts(column.storage, name.encode())
    columns = _scanner().columns()
    return _is_absent(columns[0]) if columns else np.ones(len(column), bool)


def narrowed(column: pa.Array) -> pa.Array:
    """Converts a JSON column to the type that these of its rows would have had by themselves."""
    return _typed(*_scan_whole(column.storage))


def strings_in(column: pa.Array) -> tuple[pa.Array, dict[int, str]]:
    """Gives the rows of a JSON column that are strings, and says what each other row is."""
    kinds, texts = _scan_whole(column.storage)
    others = {row: _KIND_NAMES[kinds[row]] for row in np.flatnonzero(kinds > _STRING).tolist()}
    return (pc.if_else(kinds == _STRING, texts, None) if others else texts), others


def _quote(texts: pa.Array) -> pa.Array:
    offsets = np.empty(len(texts) + 1, np.int64)
    data = _json.quote(texts, offsets)
    return strings_from(offsets, data, texts.is_valid().to_numpy(zero_copy_only=False))


def _fallback(value: Any) -> Any:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def dumps(value: Any) -> str:
    """Gives a value as JSON, in which bytes become base64 and dates ISO 8601."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_fallback)
    if text.isascii():
        return text
    # Half a surrogate pair cannot be UTF-8, and some readers take the other three for line ends.
    text = text.encode(errors="backslashreplace").decode()
    return text.replace("\x85", r"\u0085").replace("\u2028", r"\u2028").replace("\u2029", r"\u2029")


def loads(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:  # Python refuses an integer of more than 4,300 digits
        return json.loads(text, parse_int=lambda digits: digits if len(digits) > 4000 else int(digits))


def to_python(column: pa.Array) -> list[Any]:
    """Gives the cells as Python objects. JSON is parsed, and a map becomes a dict unless it repeats a key."""
    if is_json(column.type):
        return [None if text is None else loads(text) for text in column.storage.to_pylist()]
    if pa.types.is_map(column.type) and not pa.types.is_binary(column.type.key_type):
        cells = _as_list(column)
        return [cell if cell is None or len(dict(cell)) < len(cell) else dict(cell) for cell in cells]
    return _as_list(column)


def _as_list(column: pa.Array) -> list[Any]:
    try:
        return column.to_pylist()
    except (ValueError, OverflowError):  # no Python type holds the year 10000, nor without pandas nanoseconds
        return [_with_odd_times_as_text(value) for value in column]


def _with_odd_times_as_text(value: pa.Scalar) -> Any:
    try:
        return value.as_py()
    except (ValueError, OverflowError):
        if isinstance(value, pa.StructScalar):
            return {name: _with_odd_times_as_text(field) for name, field in value.items()}
        if isinstance(value, pa.MapScalar):
            return [tuple(map(_with_odd_times_as_text, entry.values())) for entry in value.values]
        if isinstance(value, pa.ListScalar):
            return [_with_odd_times_as_text(item) for item in value.values]
        return _time_as_text(value)


def _time_as_text(value: pa.Scalar) -> str:
    """Spells a time. Nanoseconds are as pandas has them, so that no output depends on whether that is installed."""
    if isinstance(value, pa.Date32Scalar | pa.Date64Scalar):
        return str(np.datetime64(value.value, "D" if isinstance(value, pa.Date32Scalar) else "ms"))
    if not isinstance(value, pa.TimestampScalar):
        return value.cast(pa.string()).as_py()
    if value.type.unit != "ns":
        return f"{np.datetime64(value.value, value.type.unit)}{'+00:00' if value.type.tz else ''}"
    micros, nanos = divmod(value.value, 1000)
    text = pa.scalar(micros, pa.timestamp("us", value.type.tz)).as_py().isoformat(timespec="microseconds")
    return f"{text[:26]}{nanos:03d}{text[26:]}"


def to_json_texts(column: pa.Array) -> pa.Array:
    """Gives each value as JSON on one line. A null stays null."""
    kind = column.type
    if is_json(kind):
        return pc.replace_substring_regex(column.storage, r"[\r\n]\s*", "")
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return _quote(column)
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind):
        return column.cast(pa.string())
    if is_list(kind) and pa.types.is_integer(kind.value_type) and not column.flatten().null_count:
        return pc.binary_join_element_wise("[", pc.binary_join(column.cast(pa.list_(pa.string())), ","), "]", "")
    return pa.array([None if value is None else dumps(value) for value in to_python(column)], pa.string())


def to_json_lines(table: pa.Table) -> pa.Array:
    """Gives an object and a line feed for each row, with every column."""
    parts: list[Any] = []
    for name in table.column_names:
        texts = to_json_texts(table[name].combine_chunks()).cast(pa.large_string()).fill_null("null")
        parts += [pa.scalar(f"{',' if parts else '{'}{dumps(name)}:", pa.large_string()), texts]
    if not parts:
        return pa.array(["{}\n"] * table.num_rows, pa.large_string())
    return pc.binary_join_element_wise(*parts, *pa.array(["}\n", ""], pa.large_string()))
