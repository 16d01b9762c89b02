"""Reads CSV and TSV.

Arrow's parser counts no lines, and takes an unclosed quote for a long cell. So it gets only the records that a scanner
has found to be whole.
"""

import codecs
import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..data.columns import as_strings, whole
from ..data.problems import NOT_UTF8, TOO_LONG, Problem, Problems, in_columns
from ..errors import Advice, Option, quoted
from ._scanners import Mark
from .compression import extension_of
from .csv_escapes import (
    ESCAPED_QUOTE,
    SAY_WHAT_BACKSLASHES_ARE,
    EscapedCells,
    ambiguous_cells,
    escapes_a_line_end_outside_quotes,
)
from .csv_header import SAMPLE_BYTES, Dialect, Given, Header, as_wanted, find_header, has_rows_in_quotes
from .reader import BatchBuilder, Piece, Reader, Rows
from .records import LongRecord, Records, joined_as_lines, read_records
from .streams import Damaged, InputFiles
from .work_units import FileRange, batch_records

_BYTES_OF_A_CELL = 4  # in Arrow, however empty it is

_QUOTES_AS_TEXT = Advice.of("If the file's quotes are only text, read it with {}", Option("quoting", False))
_STRAY_QUOTE = Problem(
    "a stray quote",
    "a quoted cell is not closed, or has a quote in it that is not doubled",
    _QUOTES_AS_TEXT,
)
_OPEN_QUOTE = Problem("an unclosed quote", "a quote opens a cell, and the file ends before it closes", _QUOTES_AS_TEXT)
_STRAY_LINE_END = Problem("a stray line end", "a cell that is not quoted holds a CR or LF, or the line ends are mixed")
_ROWS_IN_QUOTES = Problem(
    "rows in quotes",
    "a quoted cell holds lines that look like rows of their own",
    Advice.of("Use {} if they are one cell, or {} if they are rows", Option("quoting", True), Option("quoting", False)),
)
_NEEDLESS_QUOTES = Problem(
    "quotes that may be text",
    "a cell is in quotes that it does not need, so they may be part of its text",
    Advice.of("Use {} to keep them, or {} to remove them", Option("quoting", False), Option("quoting", True)),
)
_BACKSLASH_AT_LINE_END = Problem(
    "a backslash",
    "a cell that is not quoted has a backslash at the end of a line, which may be text or join two lines",
    Advice.of(
        "If the file's quotes are only text, read it with {}. If not, export it again without an escape character",
        Option("quoting", False),
    ),
)
_HEADER_AGAIN = Problem(
    "the header again", "the row repeats the header", Advice("Remove it, or quote it if it is data")
)


class _Block(NamedTuple):
    header: Header
    texts: pa.Array  # of the good records
    lines: np.ndarray
    bad: list[tuple[int, Problem, bytes]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class CsvReader(Reader):
    step = "ReadCsv"
    extensions = (".csv", ".tsv")
    unit = "line"

    delimiter: str | None = None
    quoting: bool | None = None
    escapes: bool | None = None
    header: tuple[str, ...] | None = None
    #: False if it does no harm to lose the quotes around a cell.
    needs_exact_quotes: bool = True
    #: For each column with a declared type.
    parsers: Mapping[str, Callable[[pa.Array], tuple[pa.Array, Problems]]] = dataclasses.field(default_factory=dict)

    def pieces(self, part: FileRange, files: InputFiles, target_bytes: int) -> Iterator[Piece]:
        usual_delimiter = "\t" if extension_of(part.path) == ".tsv" else ","
        with self.open_stream(part, files, self.encoding) as stream:
            start = stream.peek(SAMPLE_BYTES)
            given = Given(self.delimiter, self.quoting, self.escapes, self.header)
            header = find_header(start, usual_delimiter, given, self.columns or ())
            if header is None:
                stream.skip(SAMPLE_BYTES)  # raises Damaged if that is why it seems blank
                return
            scanner = header.dialect.scanner()
            for records in read_records(stream, scanner, batch_records(target_bytes), self.max_record_bytes):
                if isinstance(records, LongRecord):
                    if records.number > header.line:
                        bad = [(records.number, TOO_LONG, records.start)]
                        block = _Block(header, pa.array([], pa.large_binary()), np.empty(0, np.int64), bad)
                        yield self._piece(block, stream.progress())
                elif len(records.texts):
                    records, reordered_at = _without_headers(records, header)
                    yield self._piece(self._sorted_out(records, header), stream.progress())
                    if reordered_at:
                        raise Damaged(f"line {reordered_at:,} is a second header, with the columns in another order")
        if scanner.ended_in_quotes and scanner.line > scanner.number + 1:
            raise Damaged(f"the row on line {scanner.number:,} opens a quote that takes in all the lines after it")

    def _piece(self, block: _Block, input_bytes: int) -> Piece:
        header, count = block.header, len(block.texts)
        size = block.texts.nbytes + _BYTES_OF_A_CELL * count * len(header.names)
        size += sum(len(content) for _, _, content in block.bad)
        shape = header.dialect._replace(line_end="", quoting=header.dialect.quoting is not False), header.names
        return Piece(
            block, size, input_bytes, bool(block.bad) and self.on_error == "fail", shape, count + len(block.bad)
        )

    def _sorted_out(self, records: Records, header: Header) -> _Block:
        width, dialect = len(header.names), header.dialect
        if width > 1:
            records = records.where(records.has(Mark.HAS_TEXT))
        # Of a record's problems, the last one here is likely to be the cause of the others.
        problems = {
            row: _wrong_width(int(records.cells[row]), width, dialect.delimiter)
            for row in np.flatnonzero(records.cells != width).tolist()
        }
        if width == 1:
            problems |= dict.fromkeys(np.flatnonzero(_is_header(records, header)).tolist(), _HEADER_AGAIN)
        if dialect.quoting is None:
            for row in pc.indices_nonzero(pc.match_substring(records.texts, dialect.line_end)).to_pylist():
                if has_rows_in_quotes(records.texts[row].as_py(), width, dialect):
                    problems[row] = _ROWS_IN_QUOTES
            if self.needs_exact_quotes:
                rows = _with_needless_quotes(records.texts, dialect, list(self._wanted(header)))
                problems = dict.fromkeys(rows, _NEEDLESS_QUOTES) | problems
        if dialect.backslashes == "escapes in quotes":
            for row in pc.indices_nonzero(pc.match_substring_regex(records.texts, r"\\[\r\n]")).to_pylist():
                if escapes_a_line_end_outside_quotes(records.texts[row].as_py()):
                    problems[row] = _BACKSLASH_AT_LINE_END
        for mark, problem in [
            (Mark.STRAY_LINE_END, _STRAY_LINE_END),
            (Mark.STRAY_QUOTE, _STRAY_QUOTE),
            (Mark.OPEN_QUOTE, _OPEN_QUOTE),
        ]:
            problems |= dict.fromkeys(np.flatnonzero(records.has(mark)).tolist(), problem)
        if self.escapes is None:
            suspects = [row for row in problems if _has_escaped_mark(records.texts[row].as_py(), dialect)]
            problems |= {row: problems[row]._replace(advice=SAY_WHAT_BACKSLASHES_ARE) for row in suspects}
        problems |= dict.fromkeys(as_strings(records.texts)[1], NOT_UTF8)
        is_good = np.ones(len(records.texts), bool)
        is_good[list(problems)] = False
        good, bad = records.where(is_good), records.where(~is_good)
        causes = [problems[row] for row in sorted(problems)]
        refused = list(zip(bad.numbers.tolist(), causes, bad.texts.to_pylist(), strict=True))
        return _Block(header, good.texts, good.numbers.copy(), refused)

    def rows(self, builder: BatchBuilder, lines_before: Mapping[int, int]) -> Rows:
        for file, block in builder.pieces:
            for line, problem, content in block.bad:
                builder.refuse(file, line, problem, content)
        if not any(len(block.texts) for _, block in builder.pieces):
            return Rows({}, [], [])
        header = builder.pieces[0][1].header
        texts = pa.concat_arrays([block.texts for _, block in builder.pieces])
        files = np.concatenate([np.full(len(block.texts), file, np.int32) for file, block in builder.pieces])
        lines = np.concatenate([block.lines for _, block in builder.pieces])
        columns, misfits = self._columns(texts, header), dict[str, Problems]()
        for name, column in columns.items():
            if name in self.parsers:
                columns[name], misfits[name] = self.parsers[name](column)
            if self.escapes is None and (ambiguous := ambiguous_cells(column, header.dialect.backslashes)):
                misfits[name] = misfits.get(name, {}) | ambiguous
        if problems := in_columns(misfits):
            for row, problem in problems.items():
                builder.refuse(int(files[row]), int(lines[row]), problem, texts[row].as_py())
            good = np.delete(np.arange(len(texts)), list(problems))
            columns = {name: column.take(good) for name, column in columns.items()}
            files, lines = files[good], lines[good]
        return Rows(columns, files, lines, other_names=[name for name in header.names if name and name not in columns])

    def _wanted(self, header: Header) -> dict[int, str]:
        """Gives the names of the columns to read, by their numbers."""
        names = as_wanted(_column_names(header), self.columns or ())
        return {number: name for number, name in enumerate(names) if self.columns is None or name in self.columns}

    def _columns(self, texts: pa.Array, header: Header) -> dict[str, pa.Array]:
        if not (wanted := self._wanted(header)):
            return {}
        if (dialect := header.dialect).has_escapes:
            cells = EscapedCells(dialect.delimiter, dialect.quoting is not False, dialect.backslashes)
            parsed = cells.columns(texts.to_pylist(), list(wanted))
        else:
            parsed = _parsed(texts, dialect, len(header.names), list(wanted))
        columns = {}
        for (number, name), column in zip(wanted.items(), parsed, strict=True):
            if not header.names[number]:  # spreadsheets leave empty columns at the right
                column = pc.if_else(pc.equal(column, ""), None, column)
            if header.names[number] or column.null_count < len(column) or self.columns is not None:
                columns[name] = column
        return columns


def _parsed(texts: pa.Array, dialect: Dialect, width: int, numbers: list[int]) -> list[pa.Array]:
    """Parses the columns with these numbers."""
    if dialect.is_padded:
        texts = _without_padding(texts, dialect.delimiter)
    # Arrow would take U+FEFF at the start of the first cell for a BOM, so an empty line goes first.
    data = joined_as_lines(pa.concat_arrays([pa.array([b""], texts.type), texts, pa.array([b""], texts.type)]))
    wanted = list(map(str, numbers))
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=list(map(str, range(width)))),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter, quote_char=False if dialect.quoting is False else '"', newlines_in_values=True
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted
        ),
    )
    if table.num_rows != len(texts):
        raise RuntimeError(f"Arrow has made {table.num_rows:,} rows of {len(texts):,} records of CSV.")
    return [whole(chunks) for chunks in table.columns]


def _with_needless_quotes(texts: pa.Array, dialect: Dialect, numbers: list[int]) -> Iterator[int]:
    """Finds the rows in which one of these columns quotes a text without a quote, a delimiter or a line end."""
    between = re.escape(dialect.delimiter.encode())
    backslash, escape = (rb"\\", rb'|\\[^"]') if dialect.has_escapes else (b"", b"")
    inside = rb'(?:[^"\r\n%b%b]++%b)++' % (between, backslash, escape)
    cell = re.compile(
        rb'(?:("%b")|"(?:[^"]|"")*+"|(?:[^%b%b]++%b)*+)%b' % (inside, between, backslash, escape, between)
    )
    for row in pc.indices_nonzero(pc.match_substring(texts, '"')).to_pylist():
        needless = cell.findall(texts[row].as_py() + dialect.delimiter.encode())
        if any(needless[number] for number in numbers if number < len(needless)):
            yield row


def _has_escaped_mark(record: bytes, dialect: Dialect) -> bool:
    """Tells whether a backslash stands before a quote, a delimiter or the line's end."""
    return bool(ESCAPED_QUOTE.search(record)) or f"\\{dialect.delimiter}".encode() in record or record.endswith(b"\\")


def _without_padding(texts: pa.Array, delimiter: str) -> pa.Array:
    """Drops the spaces after delimiters. A quoted cell is matched whole, so that a delimiter in it is not."""
    cell = '"(?:[^"]|"")*"'
    return pc.replace_substring_regex(texts, rf"(^{cell})|(\x{ord(delimiter):02x}) *({cell})?", r"\1\2\3")


def _column_names(header: Header) -> list[str]:
    """Gives the columns' names. One without a name is called after its place."""
    names, taken = [], set(header.names)
    for number, name in enumerate(header.names, 1):
        if not name:
            name = f"column_{number}"
            while name in taken:
                name += "_"
        names.append(name)
    return names


@functools.lru_cache(maxsize=1024)  # so that many bad rows share one
def _wrong_width(found: int, expected: int, delimiter: str) -> Problem:
    reason = f"the row has {found:,} {'cell' if found == 1 else 'cells'}, and the header has {expected:,}"
    if found < expected:
        return Problem("too few cells", reason)
    return Problem("too many cells", reason, Advice(f"A cell that holds {quoted(delimiter)} must be in quotes"))


def _is_header(records: Records, header: Header) -> np.ndarray:
    spellings = pa.array([header.text, codecs.BOM_UTF8 + header.text], pa.large_binary())
    is_short = pc.binary_length(records.texts).to_numpy() <= len(spellings[1].as_py())
    is_short[is_short] = pc.is_in(records.texts.filter(is_short), spellings).to_numpy(zero_copy_only=False)
    return is_short


def _without_headers(records: Records, header: Header) -> tuple[Records, int | None]:
    """Drops the header, which joined files repeat. At one in another order, gives the records before and its line."""
    is_kept = records.numbers > header.line
    if len(header.names) == 1:
        return records.where(is_kept), None
    names = sorted(header.names)
    longest = len(header.text) + len(codecs.BOM_UTF8) + 3 * len(names)  # if each name has gained quotes and a space
    rows = np.flatnonzero(
        is_kept & (records.cells == len(names)) & (pc.binary_length(records.texts).to_numpy() <= longest)
    )
    for name in sorted(names, key=len)[-3:]:
        has_name = pc.match_substring(records.texts.take(rows), name.replace('"', '""'))
        rows = rows[has_name.to_numpy(zero_copy_only=False)]
    for row in rows.tolist():
        found = header.dialect.names_in(records.texts[row].as_py())
        if tuple(found) == header.names:
            is_kept[row] = False
        elif sorted(found) == names:
            is_kept[row:] = False
            return records.where(is_kept), int(records.numbers[row])
    return records.where(is_kept), None
