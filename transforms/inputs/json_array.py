"""Turns a file that is one JSON array into lines, one for each item, which are then parsed as JSONL is."""

import codecs
import re
from collections.abc import Iterator

import pyarrow.compute as pc

from ..data.json.columns import BadLine
from ._scanners import ArrayScanner
from .lines import LongLine
from .reader import Piece
from .records import LongRecord, joined_as_lines, read_records
from .streams import Damaged, InputStream, looks_like_utf16
from .work_units import batch_records

UNIT = "item"
#: An array that goes on for longer than this is the file, and not a bad first line of JSONL.
MAX_FIRST_LINE_BYTES = 16 << 20

_OPENS = re.compile(rb"\s*+\[")
_FIRST_OBJECT_HAS_NO_COMMA = re.compile(rb"\s*+\{[^\n]*\}\s*\n\{")


def may_be_array(start: bytes) -> bool:
    """False if the start of the file is no array, or has lines that cannot follow one another in an array."""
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


def item_pieces(stream: InputStream, target_bytes: int, max_record_bytes: int, fails: bool) -> Iterator[Piece]:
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


def as_bad_item(bad: BadLine) -> BadLine:
    """Gives it back its line feeds."""
    problem = bad.problem
    if problem.kind == "no JSON object":
        problem = problem._replace(reason="the item is JSON, but no object. An array of objects is expected")
    return BadLine(bad.line, problem, bad.content.replace(b"\r", b"\n"))
