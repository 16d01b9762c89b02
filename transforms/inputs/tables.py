"""What the readers of formats that hold Arrow tables do alike."""

import dataclasses
import urllib.parse
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..data.columns import as_strings, make_table, roots, whole
from ..data.json.columns import to_python
from ..data.problems import NOT_UTF8, TOO_LONG, Problem, Problems
from ..errors import Advice, Option, quoted
from .layouts import as_bytes, has_strings, record_bytes
from .reader import DEFAULT_MAX_RECORD_BYTES, BatchBuilder, Piece, Reader, Rows
from .streams import Damaged, is_damage
from .work_units import FileRange

_SHOWN_BYTES = 1000
_MAX_DECIMAL_DIGITS = 76
_RAISE_THE_LIMIT = Advice.of("To read it as it is, with more memory, raise {}", Option("max_record_bytes"))
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class PastLimit(Exception):
    """The error for a part of a file that would take too much memory to decode."""

    def __init__(self, cause: str, what_to_write: str) -> None:
        super().__init__(f"{cause}. Write the file with {what_to_write}")


ERRORS_OF_DECODING = (pa.ArrowException, OSError, UnicodeDecodeError, PastLimit)


def held_bytes_limit(max_record_bytes: int) -> int:
    """Gives the memory for decoding. Whoever raises `max_record_bytes` has more, and a lower one takes none away."""
    return 4 * max_record_bytes if max_record_bytes > DEFAULT_MAX_RECORD_BYTES else DEFAULT_MAX_RECORD_BYTES


def damage_from(error: Exception, loss: str = "") -> Damaged:
    """Words one of ERRORS_OF_DECODING as damage. Raises it again if the disk or the network is to blame."""
    if not is_damage(error):
        raise error
    return Damaged(loss + str(error).strip().rstrip("."), _RAISE_THE_LIMIT if isinstance(error, PastLimit) else None)


def rows_lost(first_row: int, end_row: int, error: Exception) -> Damaged:
    return damage_from(error, f"rows {first_row:,} to {end_row - 1:,} are lost: ")


class _TableRows(NamedTuple):
    table: pa.Table
    first_row: int
    all_names: Sequence[str]
    too_long: dict[str, Any] | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableReader(Reader):
    unit = "row"

    def wanted_among(self, names: Sequence[str]) -> list[str]:
        if len(set(names)) < len(names):
            raise pa.ArrowInvalid("two of its columns have the same name")
        wanted = {root for column in self.columns or () for root in roots(column)}
        return [name for name in names if self.columns is None or name in wanted]

    def piece_of(
        self,
        table: pa.Table,
        part: FileRange,
        first_row: int,
        names: Sequence[str],
        stored: int,
        target_bytes: int,
        too_long: dict[str, Any] | None = None,
    ) -> Piece:
        """Makes a piece of a table. `names` are all of the file's columns, and `stored` is its share of the bytes.

        A row that is too long to copy comes as an empty table, with its start in `too_long`.
        """
        for field in table.schema:
            if _has_impossible_scale(field.type):
                raise pa.ArrowInvalid(
                    f"column {quoted(field.name)} has the type {field.type}, whose scale is impossible"
                )
        partitions = _partition_values(part.path)
        for name, value in partitions.items():
            if name in (self.columns or ()) and name not in names:
                table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), table.num_rows))
        size = table.nbytes
        content = _TableRows(table, first_row, [*names, *partitions], too_long)
        if too_long is not None:
            return Piece(content, _SHOWN_BYTES * len(too_long), stored, False, table.schema, 1)
        return Piece(content, size + table.num_rows, stored, size > target_bytes // 2, table.schema, table.num_rows)

    def rows(self, builder: BatchBuilder, lines_before: Mapping[int, int]) -> Rows:
        tables, files, positions = [], [np.zeros(0, np.int32)], [np.zeros(0, np.int64)]
        names: dict[str, None] = {}
        for file, (table, first_row, all_names, too_long) in builder.pieces:
            if too_long is not None:
                builder.refuse(file, first_row, TOO_LONG, too_long)
            problems = self.problems_in(table)
            for row, problem in problems.items():
                content = start_of_row(table, row) if problem == TOO_LONG else _content(table, row)
                builder.refuse(file, first_row + row, problem, content)
            good = np.delete(np.arange(table.num_rows), list(problems))
            tables.append(table.take(good) if problems else table)
            files.append(np.full(len(good), file, np.int32))
            positions.append(good + first_row)
            names |= dict.fromkeys(all_names)
        joined = pa.concat_tables(tables or [make_table({}, 0)])
        columns = {name: joined[name] for name in joined.column_names}
        return Rows(columns, np.concatenate(files), np.concatenate(positions), other_names=list(names))

    def problems_in(self, table: pa.Table) -> Problems:
        problems = Problems()
        for name in table.column_names:
            problem = Problem(NOT_UTF8.kind, f"column {quoted(name)} is not UTF-8")
            problems |= dict.fromkeys(_not_utf8(whole(table[name])), problem)
        if table.nbytes > self.max_record_bytes:
            sizes = record_bytes(map(whole, table.columns), table.num_rows)
            problems |= dict.fromkeys(np.flatnonzero(sizes > self.max_record_bytes).tolist(), TOO_LONG)
        return problems


def _has_impossible_scale(kind: pa.DataType) -> bool:
    """Looks at the decimals at any depth. Arrow reads a scale without checking it."""
    if pa.types.is_decimal(kind):
        return abs(kind.scale) > _MAX_DECIMAL_DIGITS
    return any(_has_impossible_scale(kind.field(number).type) for number in range(kind.num_fields))


def _not_utf8(column: pa.Array) -> list[int]:
    """Finds the rows with a string that is not UTF-8, which neither format checks."""
    if column.type == pa.string():
        return list(as_strings(column.view(pa.binary()))[1])
    if not has_strings(column.type):
        return []
    try:
        column.validate(full=True)
    except pa.ArrowInvalid as error:
        if len(column) <= 1:
            return [0] if len(column) and "UTF8" in str(error) else []
        # Arrow checks all that a slice of a list shares with the other rows, so each half is copied.
        middle = len(column) // 2
        first, second = (_not_utf8(pa.concat_arrays([half])) for half in (column[:middle], column[middle:]))
        return first + [middle + row for row in second]
    return []


def _content(table: pa.Table, row: int) -> dict[str, Any]:
    content = {}
    for name in table.column_names:
        cell = table[name].slice(row, 1).combine_chunks()
        content[name] = to_python(as_bytes(cell) if _not_utf8(cell) else cell)[0]
    return content


def start_of_row(table: pa.Table, row: int) -> dict[str, Any]:
    """Gives what a reject keeps of a row that is too long: its strings cut short, and none of its long lists."""
    content = {}
    for name in table.column_names:
        cell = as_bytes(whole(table[name]).slice(row, 1))
        value = cell[0].value if isinstance(cell, pa.DictionaryArray) and cell[0].is_valid else cell[0]
        if isinstance(value, pa.BinaryScalar) and value.is_valid:
            content[name] = bytes(memoryview(value.as_buffer())[:_SHOWN_BYTES])
        elif record_bytes([cell], 1)[0] <= _SHOWN_BYTES:
            content[name] = to_python(cell)[0]
    return content


def _partition_values(path: str) -> dict[str, str | None]:
    """Reads the columns in a path such as `lang=en/part-0.parquet`. Of two folders with one key, the deeper counts."""
    folders = (folder.partition("=") for folder in path.split("/")[:-1])
    return {
        _unescaped(key): None if value == _NULL_PARTITION else _unescaped(value)
        for key, equals, value in folders
        if key and equals
    }


def _unescaped(text: str) -> str:
    try:
        return urllib.parse.unquote(text, errors="strict")
    except UnicodeDecodeError:  # then no writer has encoded it
        return text
