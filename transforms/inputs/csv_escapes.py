"""CSV whose backslashes escape what follows them, as Spark, Postgres, MySQL and Hive write it.

Arrow's `escape_char` only drops the backslash, so it would read an escaped line end as the letter n.
"""

import re
from collections.abc import Sequence
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from ..data.problems import Problem, Problems
from ..errors import Advice, Option

#: What the backslashes of a file are. Spark escapes only "in quotes". They are "unsettled" if they may be either.
Backslashes = Literal["text", "unsettled", "escapes", "escapes in quotes"]

ESCAPED_QUOTE = re.compile(rb'(?<!\\)(?:\\\\)*+\\"')
SAY_WHAT_BACKSLASHES_ARE = Advice.of(
    "Use {} if a backslash escapes what follows, as from Spark, Postgres or Hive, or {} if it is text",
    Option("escapes", "backslash"),
    Option("escapes", "none"),
)

_NULL = "\\N"
_LETTERS = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"b": b"\b", b"f": b"\f", b"v": b"\v", b"0": b"\0", b"Z": b"\x1a"}
_ONLY_ESCAPES = rb"(?:[^\\]++|\\[\\nrtbfvN0Z\"'\t\r\n%b])*+\\?"
_QUOTED_CELL_OR_ESCAPE = re.compile(rb'(?s)"(?:[^"\\]++|\\.)*+"|\\[^\r\n]')
_ALL_ESCAPES_IN_CELL = r"^(?:[^\\]|\\[\\nrtbfv])*\\?$"
_MAY_BE_NULL = Problem(
    "a backslash", f"a cell is {_NULL}, which may be text or stand for null", SAY_WHAT_BACKSLASHES_ARE
)
_MAY_BE_ESCAPE = Problem(
    "a backslash", r"a cell has \n, \t, \\ or the like, which may be text or an escape", SAY_WHAT_BACKSLASHES_ARE
)


def may_all_be_escapes(sample: bytes, delimiter: str) -> bool:
    return re.fullmatch(_ONLY_ESCAPES % re.escape(delimiter.encode()), sample) is not None


def escapes_a_line_end_outside_quotes(record: bytes) -> bool:
    return re.search(rb"\\[\r\n]", _QUOTED_CELL_OR_ESCAPE.sub(b"", record)) is not None


def ambiguous_cells(column: pa.Array, backslashes: Backslashes) -> Problems:
    """Finds the cells that would be read otherwise if backslashes were escapes, and that look as if they are."""
    if b"\\" not in memoryview(column.buffers()[2] or b"").tobytes():
        return Problems()
    problems = dict.fromkeys(pc.indices_nonzero(pc.equal(column, _NULL)).to_pylist(), _MAY_BE_NULL)
    if backslashes == "unsettled":
        escaped = pc.and_(pc.match_substring(column, "\\"), pc.match_substring_regex(column, _ALL_ESCAPES_IN_CELL))
        problems |= dict.fromkeys(pc.indices_nonzero(escaped).to_pylist(), _MAY_BE_ESCAPE)
    return problems


class EscapedCells:
    """A parser that cuts whole records into cells, and undoes the escapes. An unknown escape stays as it is."""

    def __init__(self, delimiter: str, quoting: bool, backslashes: Backslashes) -> None:
        self._delimiter, self._quoting, self._backslashes = delimiter.encode(), quoting, backslashes
        between = re.escape(self._delimiter)
        in_quotes = rb'"(?:[^"\\]++|\\.|"")*+"|' if quoting else b""
        self._cell = re.compile(rb"(%b(?:[^%b\\]++|\\.)*+)%b" % (in_quotes, between, between), re.DOTALL)
        self._needed_outside_quotes = re.compile(rb'(?:[^\\]++|\\[\\"\r\n%b])*+' % between)
        self._meanings = _LETTERS | {mark: mark for mark in (b"\\", b'"', b"'", b"\r", b"\n", self._delimiter)}

    def columns(self, records: Sequence[bytes], numbers: Sequence[int]) -> list[pa.Array]:
        """Gives the columns with these numbers."""
        rows = [self._cells(record) for record in records]
        return [pa.array([self._value(row[number]) for row in rows], pa.string()) for number in numbers]

    def _cells(self, record: bytes) -> list[bytes]:
        if (len(record) - len(record.rstrip(b"\\"))) % 2:  # the file's last byte has nothing to escape
            record += b"\\"
        return self._cell.findall(record + self._delimiter)

    def _value(self, cell: bytes) -> bytes | None:
        if cell == _NULL.encode():
            return None
        if self._quoting and cell.startswith(b'"'):
            return re.sub(rb'(?s)\\.|""', self._meaning, cell[1:-1])
        if b"\\" not in cell:
            return cell
        if self._backslashes == "escapes in quotes" and not self._needed_outside_quotes.fullmatch(cell):
            return cell
        return re.sub(rb"(?s)\\.", self._meaning, cell)

    def _meaning(self, escape: re.Match[bytes]) -> bytes:
        return self._meanings.get(escape[0][1:], escape[0])
