"""Reads one JSON object a line. A file that is one JSON array is first turned into a line for each item."""

import codecs
import collections
import dataclasses
import re
from collections.abc import Iterator, Mapping

import pyarrow.compute as pc

from ..data.batch import Batch
from ..data.columns import roots
from ..data.json.columns import BadLine, TooManyCells, scan_lines
from ..data.problems import TOO_LONG, Problem
from ..errors import Advice, quoted
from ._scanners import ArrayScanner
from .lines import ByLineReader, LineReader, LongLine, halved, limiting_lines
from .reader import BatchBuilder, Piece, Rows
from .records import LongRecord, joined_as_lines, read_records
from .streams import START_BYTES, Damaged, InputFiles, InputStream, looks_like_utf16
from .work_units import FileRange, WorkUnit, batch_records

ARRAY_UNIT = "item"
#: An array that goes on for longer than this is the file, and not a bad first line of JSONL.
_MAX_FIRST_LINE_BYTES = 16 << 20

_OPENS = re.compile(rb"\s*+\[")
_FIRST_OBJECT_HAS_NO_COMMA = re.compile(rb"\s*+\{[^\n]*\}\s*\n\{")
# An object that opens on a line of its own, or whose first line is left open for the next.
_PRETTY_PRINTED = re.compile(
    rb'\s*+\{([ \t\r]*\n\s*"|[^\n]*+((?<=[,{\[])|(?<=[,{\[]\r))\n([ \t]+["{]|"|\{(\r?\n|[^\n]*\}(,\r?\n|\s*\]))))'
)
_OBJECTS_FOLLOW = re.compile(rb"\s*[^\n]*\n\{[^\n]*\}\s*(\n\{|\Z)")  # then only the first line is bad
_REMARK = re.compile(rb"\s*+(```|//|/\*|#)[^\n]*+\n")
_ONE_LINE = re.compile(rb"\s*+[^\n]*+\s*+")
_LIST_OF_OBJECTS = re.compile(rb'"([\w -]{1,100})"\s*:\s*\[\s*\{')
_USUAL_LISTS = ("data", "rows", "records", "items", "examples", "instances", "documents", "results", "train")
_EXPECTED = "one object a line is expected, or one array of objects"
_LINES_FOR_NAMES = 1000  # that are searched for the fields which exist, to name them in an error

#: Comes before all else of a file that is an array.
_ARRAY_BEGINS = Piece(None, 0, 0)


def may_be_array(start: bytes) -> bool:
    """Tells whether a file starts as an array does, with lines that can follow one another in an array."""
    start = start.removeprefix(codecs.BOM_UTF8)
    if not _OPENS.match(start) or looks_like_utf16(start):
        return False
    first_line, _, rest = start.lstrip().partition(b"\n")
    last, following = first_line.rstrip()[-1:], rest.lstrip()[:1]
    if last in b",[:":
        return not _FIRST_OBJECT_HAS_NO_COMMA.match(rest)
    if last == b"]" and following not in b",]}" and b"\n{" in rest:
        return False
    return following not in (b"{", b"[")


def _item_pieces(stream: InputStream, target_bytes: int, max_record_bytes: int, fails: bool) -> Iterator[Piece]:
    scanner = ArrayScanner()
    for items in read_records(stream, scanner, batch_records(target_bytes), max_record_bytes):
        if isinstance(items, LongRecord):
            yield Piece(LongLine(items.start), 0, stream.progress(), ends_batch=fails, records=1)
        elif len(items.texts):
            # CR is white space to JSON, as LF is, and as little allowed in a string. But it does not end a line.
            texts = pc.replace_substring(pc.replace_substring(items.texts, b"\r\n", b"\n"), b"\n", b"\r")
            lines = b"".join([joined_as_lines(texts), b"\n"])
            yield Piece(lines, len(lines), stream.progress(), records=len(texts))
        if scanner.has_text_after:
            raise Damaged(f"more text follows its JSON array, which ends after item {scanner.number - 1:,}")
    if not scanner.is_closed:
        raise Damaged(
            f"its JSON array does not end. Either the file is cut short, or item {scanner.number:,} leaves a quote or "
            "a bracket open"
        )


def _as_bad_item(bad: BadLine) -> BadLine:
    """Words a bad line as an item of an array, and gives it back its line feeds."""
    problem = bad.problem
    if problem.kind == "no JSON object":
        problem = problem._replace(reason="the item is JSON, but no object. An array of objects is expected")
    return BadLine(bad.line, problem, bad.content.replace(b"\r", b"\n"))


def _list_in(start: bytes) -> str | None:
    """Gives the name of an object's first list of objects."""
    found = _LIST_OF_OBJECTS.search(start)
    return found[1].decode() if found else None


def _how_to_unwrap(name: str) -> Advice:
    return Advice(f"If the records are in {quoted(name)}, write them to a file with jq -c '.{quoted(name)}[]'")


@dataclasses.dataclass(frozen=True, kw_only=True)
class JsonlReader(ByLineReader):
    step = "ReadJsonl"
    extensions = (".jsonl", ".ndjson", ".json")

    def pieces(self, part: FileRange, files: InputFiles, target_bytes: int) -> Iterator[Piece]:
        if part.start and may_be_array(files.start_of(part)):
            return iter([_ARRAY_BEGINS])  # the file's first range reads it all
        return super().pieces(part, files, target_bytes)

    def first_pieces(
        self, stream: InputStream, part: FileRange, files: InputFiles, is_divided: bool, target_bytes: int
    ) -> Iterator[Piece]:
        if not may_be_array(start := stream.peek(START_BYTES)):
            if damage := self.damage_at_start(start):
                raise damage
            yield from self.line_pieces(stream, part, is_divided, target_bytes)
        elif len(start) == START_BYTES and self._has_lines_after_a_long_one(start, part, files):
            yield from self.line_pieces(stream, part._replace(end=part.size), is_divided, target_bytes)
        else:
            yield _ARRAY_BEGINS
            yield from _item_pieces(stream, target_bytes, self.max_record_bytes, self.on_error == "fail")

    def _has_lines_after_a_long_one(self, start: bytes, part: FileRange, files: InputFiles) -> bool:
        if start.strip().count(b"\n") > 1:
            return False
        with self.open_stream(part, files, self.encoding) as stream:
            return not may_be_array(stream.read(_MAX_FIRST_LINE_BYTES))

    def damage_at_start(self, start: bytes) -> Damaged | None:
        if _PRETTY_PRINTED.match(start.removeprefix(codecs.BOM_UTF8)) and not _OBJECTS_FOLLOW.match(start):
            name = _list_in(start)
            advice = _how_to_unwrap(name) if name else Advice("Convert it with jq -c")
            return Damaged(f"it is a pretty-printed JSON object, and {_EXPECTED}", advice)
        if (remark := _REMARK.match(start)) and may_be_array(start[remark.end() :]):
            return Damaged("a comment or a Markdown fence stands before its JSON array", Advice("Remove that line"))
        return super().damage_at_start(start)

    def check_first_block(self, block: memoryview, lines: LineReader) -> None:
        """Refuses a file such as {"data": [...]}. It is also JSONL of one row, so only the wanted columns can tell."""
        if not (names := self._field_names()) or not _ONE_LINE.fullmatch(block):
            return
        start = bytes(block[:START_BYTES])
        if not (name := _list_in(start)) or not lines.is_at_the_end():
            return
        if name in _USUAL_LISTS or any(f'"{field}"'.encode() in start for field in names):
            scanned = scan_lines(block, names, len(block))
            if not scanned.columns and not scanned.bad:
                cause = f"it is one JSON object around the list {quoted(name)}, and {_EXPECTED}"
                raise Damaged(cause, _how_to_unwrap(name))

    def problem_of(self, line: LongLine) -> Problem:
        name = _list_in(line.start)
        return TOO_LONG._replace(advice=_how_to_unwrap(name)) if name in _USUAL_LISTS else TOO_LONG

    def _field_names(self) -> list[str] | None:
        return list(dict.fromkeys(root for name in self.columns or () for root in roots(name))) or None

    def gathered(self, work_unit: WorkUnit, files: InputFiles) -> Iterator[BatchBuilder]:
        arrays: set[int] = set()
        for builder in super().gathered(work_unit, files):
            arrays.update(file for file, content in builder.pieces if content is None)
            builder.pieces = [(file, content) for file, content in builder.pieces if content is not None]
            for file in arrays & builder.tallies.keys():
                builder.count_in(file, ARRAY_UNIT)
            yield builder

    def batches_from(self, builder: BatchBuilder, lines_before: collections.Counter[int]) -> Iterator[Batch]:
        try:
            yield from super().batches_from(builder, lines_before)
        except TooManyCells:
            for half in halved(builder):
                yield from self.batches_from(half, lines_before)

    def rows(self, builder: BatchBuilder, lines_before: Mapping[int, int]) -> Rows:
        joined = self.join_pieces(builder, lines_before)
        names = self._field_names()
        scanned = scan_lines(joined.data, names, self.max_record_bytes, only_first_bad=self.on_error == "fail")
        joined.count_lines(builder, scanned.line_count)
        files, _ = joined.locate([bad.line for bad in scanned.bad])
        arrays = {file for file, tally in builder.tallies.items() if tally.unit == ARRAY_UNIT}
        by_file = zip(files.tolist(), scanned.bad, strict=True)
        joined.refuse(builder, [_as_bad_item(bad) if file in arrays else bad for file, bad in by_file])
        builder.notes["replaced_surrogates"] += scanned.replaced_surrogates
        others: list[str] = []
        lacks_some = names and any(is_absent.any() for is_absent in scanned.absent.values())
        if lacks_some or any(scanned.columns.keys().isdisjoint(roots(name)) for name in self.columns or ()):
            first_lines, _ = next(limiting_lines(memoryview(joined.data), _LINES_FOR_NAMES))
            others = list(scan_lines(first_lines, None, self.max_record_bytes, only_first_bad=True).columns)
        return Rows(scanned.columns, *joined.locate(scanned.row_lines), other_names=others, absent=scanned.absent)
