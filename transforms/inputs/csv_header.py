"""Finds out from the start of a CSV file how it is written, and what its columns are called.

Arrow guesses nothing, and `csv.Sniffer` knows no titles or escapes, and guesses wrong where this refuses.
"""

import codecs
import collections
import functools
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from ..data.problems import NAME_THE_ENCODING, UTF16, ZERO_SECTOR
from ..errors import Advice, Option, quoted
from ._scanners import CsvScanner, Mark
from .csv_escapes import ESCAPED_QUOTE, Backslashes, may_all_be_escapes
from .records import Records, records_in
from .streams import Damaged, looks_like_utf16

#: The header must end within this much of the file, and the rows in it show how the file is written.
SAMPLE_BYTES = 1 << 20
MAX_COLUMNS = 16_384
BAD_QUOTES = Mark.STRAY_QUOTE | Mark.OPEN_QUOTE

_DELIMITERS = ",;\t|\x01"
#: Files with one of these quote their cells. Those with another may or may not.
_QUOTING_DELIMITERS = ",;"
#: Excel quotes a cell with its list separator in TSV too.
_LIST_SEPARATORS = (b",", b";")
_EXCEL_HINT = re.compile(rb'"?sep=([^\r\n"\x80-\xff])"?[,;\t]*(?=[\r\n])', re.IGNORECASE)
_ENDS_IN_CR = re.compile(rb'[\r\n]*+(?:[^\r\n"]++|"[^"]*+")*+\r++(?!\n)')
_LINES_OF_TITLE = 20
_NAME = re.compile(r"[^\W\d][^.!?]{0,59}")
_REMOVE_THE_TITLE = Advice("If that is a title, remove all that is above the header")
_NAME_THE_COLUMNS = Advice.of("If the file has no header, name its columns with {}", Option("header"))


class Dialect(NamedTuple):
    delimiter: str
    line_end: str
    quoting: bool | None  # None if the file has not shown whether a quote may open a cell
    is_padded: bool = False  # spaces after a delimiter are no part of the cell
    backslashes: Backslashes = "text"

    @property
    def has_escapes(self) -> bool:
        return self.backslashes in ("escapes", "escapes in quotes")

    def scanner(self) -> CsvScanner:
        quoting = self.quoting is not False
        return CsvScanner(ord(self.delimiter), ord(self.line_end), quoting, self.is_padded, self.has_escapes)

    def names_in(self, record: bytes) -> list[str]:
        """Gives the cells of a record that may be a header."""
        text, delimiter = record.decode(errors="replace").removeprefix("\ufeff"), re.escape(self.delimiter)
        if self.quoting is False:
            return [name.strip() for name in text.split(self.delimiter)]
        cells = re.findall(f'(?: *"((?:[^"]|"")*+)"|([^{delimiter}]*+)){delimiter}', text + self.delimiter)
        return [(plain or in_quotes.replace('""', '"')).strip() for in_quotes, plain in cells]


class Header(NamedTuple):
    dialect: Dialect
    line: int  # 0 if the user gave the names
    text: bytes
    names: tuple[str, ...]


class Given(NamedTuple):
    """What the user has said of a file. None leaves it to the file."""

    delimiter: str | None
    quoting: bool | None
    escapes: bool | None
    names: tuple[str, ...] | None


def as_wanted(names: Sequence[str], wanted: Collection[str]) -> list[str]:
    """Spells a name as it is wanted if they differ only in case, and no other column could be meant."""
    folded = collections.Counter(name.casefold() for name in names)
    spellings = {name.casefold(): name for name in wanted if folded[name.casefold()] == 1}
    return [name if name in wanted else spellings.get(name.casefold(), name) for name in names]


def _wanted_among(names: Sequence[str], wanted: Collection[str]) -> str | None:
    return next((name for name in as_wanted(names, wanted) if name in wanted), None)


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
        return bool(_wanted_among(self.names, wanted)), bool(self.widths[0] > 1), agreeing


def find_header(start: bytes, usual_delimiter: str, given: Given, wanted: Collection[str]) -> Header | None:
    """Finds the header in a file's first SAMPLE_BYTES. Gives None for a blank file. Raises Damaged if it has none."""
    is_whole, start = len(start) < SAMPLE_BYTES, start.removeprefix(codecs.BOM_UTF8)
    if start.startswith(ZERO_SECTOR):
        raise Damaged("it starts with a long run of zero bytes, as an unfinished download does")
    if looks_like_utf16(start.ljust(4)):
        raise Damaged(UTF16.reason, UTF16.advice)
    line_end = "\r" if _ENDS_IN_CR.match(start) else "\n"
    if not given.names and (hint := _EXCEL_HINT.match(start)):
        start, given = start[hint.end() :], given._replace(delimiter=given.delimiter or hint[1].decode())
    attempts = _attempts(start, is_whole, usual_delimiter, line_end, given)
    if names := given.names:
        dialect = max(attempts, key=lambda attempt: np.count_nonzero(attempt.widths == len(names))).dialect
        return Header(dialect, 0, dialect.delimiter.join(names).encode(), names)
    if not any(len(attempt.widths) for attempt in attempts):
        if is_whole:
            return None
        raise Damaged(f"no header ends in its first {SAMPLE_BYTES:,} bytes")
    if title_lines := _title_lines(attempts, wanted):
        start = line_end.encode() * title_lines + start.split(line_end.encode(), title_lines)[-1]
        attempts = _attempts(start, is_whole, usual_delimiter, line_end, given)
    best = max((attempt for attempt in attempts if len(attempt.widths)), key=lambda attempt: attempt.merit(wanted))
    best = _with_padding(start, is_whole, best) or best
    header = Header(best.dialect, int(best.records.numbers[0]), best.records.texts[0].as_py(), tuple(best.names))
    _check_text(header, best.records)
    if not _wanted_among(header.names, wanted):
        for cause in _signs_of_a_title(best, attempts, wanted):
            advice = _or_choose_a_column(_REMOVE_THE_TITLE, header) if wanted else _REMOVE_THE_TITLE
            raise Damaged(f"line {header.line}, {_shown(header)}, may not be its header: {cause}", advice)
        is_phrase = len(header.names) == 1 and " " in header.names[0]
        if wanted and (is_phrase or not all(_NAME.fullmatch(name) for name in header.names if name)):
            cause = f"line {header.line}, {_shown(header)}, does not name the column {quoted(next(iter(wanted)))}"
            raise Damaged(cause, _or_choose_a_column(_NAME_THE_COLUMNS, header))
    for name, count in collections.Counter(filter(None, header.names)).items():
        if count > 1 and (name in wanted or not wanted):
            advice = Advice.of("Rename them, or choose other columns with {}", Option("columns"))
            raise Damaged(f"its header has {count} columns called {quoted(name)}", advice)
    return header


def _or_choose_a_column(advice: Advice, header: Header) -> Advice:
    """Adds what to do if the line is the header after all."""
    if not (names := list(filter(_NAME.fullmatch, header.names))):
        return advice
    template = f"{advice.template}. If that line is the header, choose one of its columns, as with {{}}"
    return Advice.of(template, *advice.options, Option("columns", names[-1]))


def has_rows_in_quotes(record: bytes, cells: int, dialect: Dialect) -> bool:
    """Tells whether a record of several lines would be as many rows if its quotes were only text."""
    lines = [line for line in record.split(dialect.line_end.encode()) if line.strip(b"\r\n")]
    return len(lines) > 1 and all(line.count(dialect.delimiter.encode()) == cells - 1 for line in lines)


def _attempts(start: bytes, is_whole: bool, usual_delimiter: str, line_end: str, given: Given) -> list[_Attempt]:
    """Reads the start with each delimiter that the file may have."""
    present = (delimiter for delimiter in _DELIMITERS if delimiter.encode() in start)
    attempts = []
    for delimiter in given.delimiter or dict.fromkeys([usual_delimiter, *present]):
        dialect = Dialect(delimiter, line_end, given.quoting)
        if given.escapes:
            attempt = _with_escapes(start, is_whole, dialect)
        else:
            attempt = _attempt(start, is_whole, dialect, has_header=not given.names)
        if given.escapes is None and may_all_be_escapes(start, delimiter) and not _shows_quoting(attempt):
            attempt.dialect = attempt.dialect._replace(backslashes="unsettled")
        attempts.append(attempt)
    return attempts


def _shows_quoting(attempt: _Attempt) -> bool:
    """Tells whether the header is quoted or a cell needs its quotes, which is never so in a database's text export."""
    if not attempt.dialect.quoting or not len(attempt.widths):
        return False
    records = attempt.records
    in_quotes = _has_quotes(records) & ~records.has(BAD_QUOTES | Mark.BARE_QUOTE)
    return bool(in_quotes[0]) or any(_needs_quotes(records.where(in_quotes), attempt.dialect))


def _has_quotes(records: Records) -> np.ndarray:
    return np.asarray(pc.match_substring(records.texts, '"').to_numpy(zero_copy_only=False))


def _with_escapes(start: bytes, is_whole: bool, dialect: Dialect) -> _Attempt:
    """Reads the start with escapes. Spark also quotes cells and escapes their quotes, unlike Postgres and Hive."""
    quoting = dialect.quoting
    if quoting is None:
        has_quoted_header = re.match(rb'"[^"\n]*"%b"' % re.escape(dialect.delimiter.encode()), start)
        if has_quoted_header or ESCAPED_QUOTE.search(start):
            quoting = True
        elif dialect.delimiter not in _QUOTING_DELIMITERS:
            quoting = False
    opening_quote = rb'(?m)(^|%b)"' % re.escape(dialect.delimiter.encode())
    has_quoted_cell = quoting is not False and re.search(opening_quote, start)
    backslashes: Backslashes = "escapes in quotes" if has_quoted_cell else "escapes"
    return _Attempt(start, is_whole, dialect._replace(quoting=quoting, backslashes=backslashes))


def _attempt(start: bytes, is_whole: bool, dialect: Dialect, has_header: bool) -> _Attempt:
    """Reads the start, and tells from the quotes of TSV whether its cells are quoted, as only some programs do."""
    if dialect.quoting is not None or dialect.delimiter not in "\t\x01":
        return _Attempt(start, is_whole, dialect._replace(quoting=dialect.quoting is not False))
    attempt = _Attempt(start, is_whole, dialect)
    records = attempt.records
    is_bare = records.has(BAD_QUOTES | Mark.BARE_QUOTE)
    has_quotes = _has_quotes(records)
    needing_quotes = sum(_needs_quotes(records.where(has_quotes & ~is_bare), dialect))
    if len(is_bare) and has_quotes[0] and not is_bare[0] and (has_header or has_quotes[:-1].all()):
        needing_quotes = len(is_bare)  # the header is quoted, or every row is
    if is_bare.sum() > needing_quotes or (dialect.delimiter == "\x01" and not needing_quotes):
        return _Attempt(start, is_whole, dialect._replace(quoting=False))
    attempt.dialect = dialect._replace(quoting=True if needing_quotes or _is_quoted_by_excel(start) else None)
    return attempt


def _is_quoted_by_excel(start: bytes) -> bool:
    """Tells whether lines end in CR or CRLF, and a list separator occurs, but only in quotes."""
    if b"\r" not in start:
        return False
    outside_quotes = b"".join(start.split(b'"')[::2])
    return any(separator in start and separator not in outside_quotes for separator in _LIST_SEPARATORS)


def _with_padding(start: bytes, is_whole: bool, attempt: _Attempt) -> _Attempt | None:
    """Reads the start as people type it, if the header and most rows have a space after each delimiter."""
    dialect = attempt.dialect
    spaced = f"{dialect.delimiter} "
    if (
        dialect.delimiter.isspace()
        or dialect.quoting is False
        or dialect.has_escapes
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
        holds_separator = dialect.line_end.encode() in text or text.count(dialect.delimiter.encode()) >= cells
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


def _title_lines(attempts: Sequence[_Attempt], wanted: Collection[str]) -> int:
    """Counts the lines that stand above the header, where they can be nothing but a title."""
    first = max(attempts, key=lambda attempt: attempt.merit(wanted))
    if _wanted_among(first.names, wanted) or (not wanted and sum(map(bool, first.names)) > 1):
        return 0
    for attempt in attempts:
        rows = [attempt.names_at(record) for record in range(min(len(attempt.widths), _LINES_OF_TITLE))]
        filled = [sum(map(bool, cells)) for cells in rows]
        for record in range(1, len(rows)):
            line, is_wider = int(attempt.records.numbers[record]), max(filled[:record]) < filled[record]
            is_set_apart = line > attempt.records.numbers[record - 1] + 1 and max(filled[:record]) == 1
            if wanted:
                is_named = bool(_wanted_among(rows[record], wanted)) and not rows[record][0].isdigit()
                is_below_header = any(_may_head(cells, len(rows[record])) for cells in rows[:record])
                is_header = is_named and (is_wider or is_set_apart) and not is_below_header
            else:  # one word may be the header of one column, whose cells lack their quotes
                is_title = max(filled[:record]) == 1 and (is_set_apart or len(rows[0]) > 1 or " " in rows[0][0])
                is_header = is_title and is_wider and all(map(_NAME.fullmatch, rows[record]))
            if is_header and np.mean(attempt.widths[record:] == attempt.widths[record]) > 0.5:
                return line - 1
    return 0


def _may_head(cells: Sequence[str], width: int) -> bool:
    """Tells whether a line may head rows this wide. Over an index, pandas leaves a cell empty and R has none."""
    return any(cells[1:]) and (len(cells) == width or (len(cells) == width - 1 and all(map(_NAME.fullmatch, cells))))


def _signs_of_a_title(best: _Attempt, attempts: list[_Attempt], wanted: Collection[str]) -> Iterator[str]:
    # A title need not have the delimiter, so if the first line is one cell then any of them may be the file's.
    for attempt in attempts if best.widths[0] == 1 else [best]:
        widths, lines = attempt.widths, attempt.records.numbers
        for record in range(1, min(len(widths), _LINES_OF_TITLE) if wanted else 0):
            if name := _wanted_among(attempt.names_at(record), wanted):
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
