"""Finds out from the start of a CSV file how it is written, and what its columns are called."""

import codecs
import collections
import functools
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from ..data.problems import NAME_THE_ENCODING, UTF16, ZERO_SECTOR
from ..errors import Advice, Option, quoted
from ._scanners import CsvScanner, Mark
from .records import Records, records_in
from .streams import Damaged, looks_like_utf16

#: The header must end within this much of the file, and the rows in it show how the file is written.
SAMPLE_BYTES = 1 << 20
MAX_COLUMNS = 16_384
BAD_QUOTES = Mark.STRAY_QUOTE | Mark.OPEN_QUOTE

_DELIMITERS = ",;\t|"
_EXCEL_HINT = re.compile(rb'"?sep=([^\r\n"\x80-\xff])"?[,;\t]*(?=[\r\n])', re.IGNORECASE)
_ENDS_IN_CR = re.compile(rb'[\r\n]*+(?:[^\r\n"]++|"[^"]*+")*+\r++(?!\n)')
_LINES_OF_TITLE = 20
_REMOVE_THE_TITLE = Advice("If that is a title, remove all that is above the header")


class Dialect(NamedTuple):
    delimiter: str
    line_end: str
    quoting: bool | None  # None if the file has not shown whether a quote may open a cell
    is_padded: bool = False  # spaces after a delimiter are no part of the cell

    def scanner(self) -> CsvScanner:
        return CsvScanner(ord(self.delimiter), ord(self.line_end), self.quoting is not False, self.is_padded)

    def names_in(self, record: bytes) -> list[str]:
        """Of a record that may be a header."""
        text, delimiter = record.decode(errors="replace").removeprefix("\ufeff"), re.escape(self.delimiter)
        if self.quoting is False:
            return [name.strip() for name in text.split(self.delimiter)]
        cells = re.findall(f'(?: *"((?:[^"]|"")*+)"|([^{delimiter}]*+)){delimiter}', text + self.delimiter)
        return [(plain or in_quotes.replace('""', '"')).strip() for in_quotes, plain in cells]


class Header(NamedTuple):
    dialect: Dialect
    line: int
    text: bytes
    names: tuple[str, ...]


class _Attempt:
    """The start of a file, as one dialect has it."""

    def __init__(self, start: bytes, is_whole: bool, dialect: Dialect) -> None:
        records = records_in(start, dialect.scanner(), is_whole)
        self.dialect = dialect
        self.records = records.where(records.has(Mark.HAS_TEXT))
        self.widths = self.records.cells

    def names_at(self, record: int) -> list[str]:
        fits = record < len(self.widths) and self.widths[record] <= MAX_COLUMNS
        return self.dialect.names_in(self.records.texts[record].as_py()) if fits else []

    @functools.cached_property
    def names(self) -> list[str]:
        return self.names_at(0)

    def merit(self, wanted: Collection[str]) -> tuple[bool, bool, float]:
        if not len(self.widths) or self.records.has(BAD_QUOTES)[0]:
            return False, False, 0
        agreeing = float(np.mean(self.widths == self.widths[0])) if self.widths[0] > 1 else 1
        return any(name in wanted for name in self.names), bool(self.widths[0] > 1), agreeing


def find_header(
    start: bytes, usual_delimiter: str, delimiter: str | None, quoting: bool | None, wanted: Collection[str]
) -> Header | None:
    """`start` has SAMPLE_BYTES, or all of the file. None if the file is blank. Raises Damaged if it has no header."""
    is_whole, start = len(start) < SAMPLE_BYTES, start.removeprefix(codecs.BOM_UTF8)
    if start.startswith(ZERO_SECTOR):
        raise Damaged("it starts with a long run of zero bytes, as an unfinished download does")
    if looks_like_utf16(start.ljust(4)):
        raise Damaged(UTF16.reason, UTF16.advice)
    line_end = "\r" if _ENDS_IN_CR.match(start) else "\n"
    if hint := _EXCEL_HINT.match(start):
        start, delimiter = start[hint.end() :], delimiter or hint[1].decode()
    delimiters = delimiter or dict.fromkeys([usual_delimiter, *(it for it in _DELIMITERS if it.encode() in start)])
    attempts = [_attempt(start, is_whole, Dialect(it, line_end, quoting)) for it in delimiters]
    best = max(attempts, key=lambda it: it.merit(wanted))
    if not len(best.widths):
        if is_whole:
            return None
        raise Damaged(f"no header ends in its first {SAMPLE_BYTES:,} bytes")
    best = _with_padding(start, is_whole, best) or best
    header = Header(best.dialect, int(best.records.numbers[0]), best.records.texts[0].as_py(), tuple(best.names))
    _check_text(header, best.records)
    if not any(name in wanted for name in header.names):
        for cause in _signs_of_a_title(best, attempts, wanted):
            raise Damaged(f"line {header.line}, {_shown(header)}, is not its header: {cause}", _REMOVE_THE_TITLE)
    for name, count in collections.Counter(filter(None, header.names)).items():
        if count > 1 and (name in wanted or not wanted):
            advice = Advice.of("Rename them, or choose other columns with {}", Option("columns"))
            raise Damaged(f"its header has {count} columns called {quoted(name)}", advice)
    return header


def has_rows_in_quotes(record: bytes, cells: int, dialect: Dialect) -> bool:
    """Whether a record of several lines would be as many rows if its quotes were only text."""
    lines = [line for line in record.split(dialect.line_end.encode()) if line.strip(b"\r\n")]
    return len(lines) > 1 and all(line.count(dialect.delimiter.encode()) == cells - 1 for line in lines)


def _attempt(start: bytes, is_whole: bool, dialect: Dialect) -> _Attempt:
    """Spreadsheets and pandas quote the cells of TSV, and most other programs never do. The quotes show which it is."""
    if dialect.quoting is not None or dialect.delimiter != "\t":
        return _Attempt(start, is_whole, dialect._replace(quoting=dialect.quoting is not False))
    attempt = _Attempt(start, is_whole, dialect)
    records = attempt.records
    is_bare = records.has(BAD_QUOTES | Mark.BARE_QUOTE)
    has_quotes = pc.match_substring(records.texts, '"').to_numpy(zero_copy_only=False)
    needing_quotes = sum(_needs_quotes(records.where(has_quotes & ~is_bare), dialect))
    if len(is_bare) and has_quotes[0] and not is_bare[0]:
        needing_quotes = len(is_bare)  # the header is quoted
    if is_bare.sum() > needing_quotes:
        return _Attempt(start, is_whole, dialect._replace(quoting=False))
    attempt.dialect = dialect._replace(quoting=True if needing_quotes else None)
    return attempt


def _with_padding(start: bytes, is_whole: bool, attempt: _Attempt) -> _Attempt | None:
    """As people type it: a space after each delimiter, in the header and in most rows."""
    dialect = attempt.dialect
    spaced = f"{dialect.delimiter} "
    if (
        dialect.delimiter.isspace()
        or dialect.quoting is False
        or spaced.encode() not in attempt.records.texts[0].as_py()
    ):
        return None
    padded = _Attempt(start, is_whole, dialect._replace(is_padded=True))
    if not len(padded.widths) or padded.widths[0] == 1:
        return None
    texts = padded.records.texts
    header = re.sub(rb'"[^"]*"', b"", texts[0].as_py())
    has_spaces = pc.count_substring(texts, spaced).to_numpy() >= padded.widths - 1
    return padded if header.count(spaced.encode()) == padded.widths[0] - 1 and has_spaces.mean() > 0.5 else None


def _needs_quotes(records: Records, dialect: Dialect) -> Iterator[bool]:
    doubled = records.has(Mark.DOUBLED_QUOTE).tolist()
    for text, cells, has_doubled in zip(records.texts.to_pylist(), records.cells.tolist(), doubled, strict=True):
        holds_separator = dialect.line_end.encode() in text or text.count(b"\t") >= cells
        yield has_doubled or (holds_separator and not has_rows_in_quotes(text, cells, dialect))


def _shown(header: Header) -> str:
    return quoted(header.text[:1000].decode(errors="replace"))


def _check_text(header: Header, records: Records) -> None:
    place = f"its header, on line {header.line},"
    try:
        header.text.decode()
    except UnicodeDecodeError:
        raise Damaged(f"{place} is not UTF-8", NAME_THE_ENCODING) from None
    if records.cells[0] > MAX_COLUMNS:
        raise Damaged(f"{place} has {records.cells[0]:,} columns, and at most {MAX_COLUMNS:,} can be read")
    if records.has(BAD_QUOTES | Mark.STRAY_LINE_END)[0] or b"\0" in header.text:
        raise Damaged(f"{place} has a quote, a line end or a zero byte out of place: {_shown(header)}")


def _signs_of_a_title(best: _Attempt, attempts: list[_Attempt], wanted: Collection[str]) -> Iterator[str]:
    # A title need not have the delimiter, so if the first line is one cell then any of them may be the file's.
    for attempt in attempts if best.widths[0] == 1 else [best]:
        widths, lines = attempt.widths, attempt.records.numbers
        for record in range(1, min(len(widths), _LINES_OF_TITLE) if wanted else 0):
            if name := next((name for name in attempt.names_at(record) if name in wanted), None):
                yield f"the column {quoted(name)} is named on line {lines[record]}"
        if len(widths) > 3 and widths[-1] == 1:
            widths = widths[:-1]  # there may be a line below the table too
        if len(widths) > 2:
            usual = np.bincount(widths[1:]).argmax()
            first = int(np.argmax(widths == usual))
            share = np.mean(widths[first:] == usual)
            if usual > 1 and 0 < first < min(len(widths) - 1, _LINES_OF_TITLE) and share > 0.9:
                separated = f"separated by {quoted(attempt.dialect.delimiter)}"
                yield f"the rows from line {lines[first]} on have {usual} cells {separated}, and it has {widths[0]}"
    # A spreadsheet fills the title's row with empty cells.
    if len(best.names) > 1 and not any(best.names[1:]):
        for record in range(1, _LINES_OF_TITLE):
            if any(best.names_at(record)[1:]):
                yield f"it names only the first column, and line {best.records.numbers[record]} fills more"
    if not all(best.names[1:]) and (below := best.names_at(1)) and all(below):
        yield f"it leaves columns without a name, and line {best.records.numbers[1]} fills them all"
