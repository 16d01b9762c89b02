"""What the readers of lines share: cutting a byte range of a file into blocks of whole lines, and numbering them."""

import codecs
import dataclasses
import mmap
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..data.problems import TOO_LONG, UTF16, Problem
from ..storage import Span, zips
from ._scanners import pass_line_feeds
from .compression import compression_of, named_compression
from .reader import BatchBuilder, Piece, Reader
from .streams import START_BYTES, Damaged, InputFiles, InputStream, is_utf8, looks_like_utf16
from .work_units import FileRange, batch_records

_PEEK_BYTES = 1 << 16
_USUAL_OVERRUN_BYTES = 1 << 18  # a range is read on to the end of its last line
KEPT_OF_LONG_LINE = 1000

_per_thread = threading.local()


class LongLine(NamedTuple):
    """A line past the limit. It is reported before it is skipped, and never held."""

    start: bytes


def limiting_lines(block: memoryview, most: int) -> Iterator[tuple[memoryview, int]]:
    """Cuts a block into parts of at most that many lines, and counts the line feeds of each."""
    while True:
        end, count = pass_line_feeds(block, most)
        yield block[:end], count
        if not (block := block[end:]):
            return


def _new_buffer(size: int) -> mmap.mmap:
    """Makes a buffer that, unlike a bytearray, takes memory and time only as far as it is filled."""
    return mmap.mmap(-1, size, mmap.MAP_PRIVATE)


class LineReader:
    def __init__(self, stream: InputStream, block_bytes: int, max_line_bytes: int) -> None:
        self._stream, self._block_bytes, self._max_line_bytes = stream, block_bytes, max_line_bytes
        self._buffer: mmap.mmap
        self._capacity = 0  # not the buffer's length: where blocks end must not depend on what the thread read before
        self._held = self._given = 0
        self._left = 0

    def blocks(self, start: int, end: int | None, expected_bytes: int) -> Iterator[memoryview | LongLine]:
        """Gives the lines that start in [start, end). A block is valid until the next is asked for."""
        self._capacity = size = min(self._block_bytes, expected_bytes) + _PEEK_BYTES
        # Fresh pages for each work unit would cost more than reading does.
        spare = vars(_per_thread).pop("buffer", b"")
        self._buffer = first = spare if len(spare) >= size else _new_buffer(size + _PEEK_BYTES)
        yield from self._blocks(start, end)
        _per_thread.buffer = first

    def is_at_the_end(self) -> bool:
        """Tells whether only white space follows the block that was given last, as far as a short look shows."""
        return not self._buffer[self._given : self._held].strip() and not self._stream.peek(_PEEK_BYTES).strip()

    def _blocks(self, start: int, end: int | None) -> Iterator[memoryview | LongLine]:
        self._left = 2**63 if end is None else end - start
        if start:
            self._stream.skip(start - 1)
            self._left += 1
            self._skip_line()
        while self._left > 0:
            # Past the range, read little at first, and more the longer its last line turns out to be.
            more = self._fill(min(abs(self._left - self._held), self._block_bytes) + _PEEK_BYTES)
            # The line that holds the range's last byte is the range's last.
            cut = self._buffer.find(b"\n", self._left - 1, self._held) + 1 if self._left <= self._held else 0
            cut = cut or (self._buffer.rfind(b"\n", 0, self._held) + 1 if more else self._held)
            if cut:
                self._given = cut
                yield memoryview(self._buffer)[:cut]
                self._drop(cut)
            elif not more:
                return
            elif self._held > self._max_line_bytes:
                yield LongLine(self._buffer[:KEPT_OF_LONG_LINE])
                self._skip_line()

    def _fill(self, wanted: int) -> bool:
        """Reads on, and tells whether there was more."""
        if self._held == self._capacity:
            self._capacity = min(4 * self._held, self._max_line_bytes + _PEEK_BYTES)
            larger = _new_buffer(self._capacity)
            np.frombuffer(larger, np.uint8)[: self._held] = np.frombuffer(self._buffer, np.uint8, self._held)  # no GIL
            self._buffer = larger
        count = self._stream.read_into(memoryview(self._buffer)[self._held : min(self._held + wanted, self._capacity)])
        self._held += count
        return count > 0

    def _drop(self, count: int) -> None:
        self._buffer.move(0, count, self._held - count)
        self._held -= count
        self._left -= count

    def _skip_line(self) -> None:
        while self._left > 0:
            if cut := self._buffer.find(b"\n", 0, self._held) + 1:
                return self._drop(cut)
            self._drop(self._held)
            if not self._fill(_PEEK_BYTES):
                break
        return None


@dataclasses.dataclass(frozen=True, kw_only=True)
class ByLineReader(Reader):
    unit = "line"

    def can_divide(self, path: str) -> bool:
        return not named_compression(path) and not zips.may_be_member(f"{path}/") and is_utf8(self.encoding)

    def first_span(self, part: FileRange) -> Span:
        return Span(part.path, max(part.start - 1, 0), min(part.end + _USUAL_OVERRUN_BYTES, part.size))

    def pieces(self, part: FileRange, files: InputFiles, target_bytes: int) -> Iterator[Piece]:
        is_divided = self.can_divide(part.path) and not compression_of(part.path, files.start_of(part))
        if part.start and (not is_divided or self.damage_at_start(files.start_of(part))):
            return  # the file's first range reads it all, or reports the damage
        with self.open_stream(part, files, self.encoding) as stream:
            if part.start:
                yield from self.line_pieces(stream, part, is_divided, target_bytes)
            else:
                yield from self.first_pieces(stream, part, files, is_divided, target_bytes)

    def first_pieces(
        self, stream: InputStream, part: FileRange, files: InputFiles, is_divided: bool, target_bytes: int
    ) -> Iterator[Piece]:
        """Gives the pieces of the range that starts the file."""
        if damage := self.damage_at_start(stream.peek(START_BYTES)):
            raise damage
        return self.line_pieces(stream, part, is_divided, target_bytes)

    def line_pieces(self, stream: InputStream, part: FileRange, is_divided: bool, target_bytes: int) -> Iterator[Piece]:
        whole = not is_divided or part.end - part.start == part.size
        expected = part.end - part.start if is_divided else 16 * part.size
        lines = LineReader(stream, target_bytes, self.max_record_bytes)
        for number, block in enumerate(lines.blocks(part.start, None if whole else part.end, expected)):
            if not number and not part.start and isinstance(block, memoryview):
                block = block[3:] if bytes(block[:3]) == codecs.BOM_UTF8 else block
                self.check_first_block(block, lines)
            stored = len(block) if is_divided else stream.progress()
            if isinstance(block, LongLine):
                yield Piece(block, 0, stored, ends_batch=self.on_error == "fail", records=1)
            else:
                yield from _pieces_of(block, stored, target_bytes)

    def check_first_block(self, block: memoryview, lines: LineReader) -> None:
        """Raises Damaged for what the file's first bytes were too few to show."""

    def problem_of(self, line: LongLine) -> Problem:
        return TOO_LONG

    def damage_at_start(self, start: bytes) -> Damaged | None:
        """Finds what the file's first bytes show to be wrong with all of it."""
        if looks_like_utf16(start):
            return Damaged(UTF16.reason, UTF16.advice)
        if b"\r" in start.strip() and b"\n" not in start:
            return Damaged("its lines end in CR alone, and LF or CRLF is expected")
        return None

    def join_pieces(self, builder: BatchBuilder, lines_before: Mapping[int, int]) -> "JoinedLines":
        """Joins the blocks, so that many small files are parsed in one go."""
        blocks, files, first_lines, counts = [], [], [], []
        for index, (file, block) in enumerate(builder.pieces):
            first_line = lines_before.get(file, 0) + builder.lines[file] + 1
            if isinstance(block, LongLine):
                builder.refuse(file, first_line, self.problem_of(block), block.start)
                builder.lines[file] += 1
                continue
            is_last = index == len(builder.pieces) - 1
            blocks.append(block if is_last or block[-1:] in (b"\n", b"") else block + b"\n")
            counts.append(0 if is_last else pass_line_feeds(blocks[-1], len(block) + 1)[1])
            builder.lines[file] += counts[-1]
            files.append(file)
            first_lines.append(first_line)
        data = blocks[0] if len(blocks) == 1 else b"".join(blocks)
        return JoinedLines(data, np.array(files, np.int32), np.array(first_lines, np.int64), np.cumsum([0, *counts]))


def _pieces_of(block: memoryview, stored: int, target_bytes: int) -> Iterator[Piece]:
    is_large = len(block) > target_bytes // 2  # enough for a batch, so it need not be copied
    left = len(block)
    for lines, count in limiting_lines(block, batch_records(target_bytes)):
        share = stored * len(lines) // max(left, 1)
        stored, left = stored - share, left - len(lines)
        yield Piece(lines if is_large else bytes(lines), len(lines), share, ends_batch=is_large, records=count)


def halved(builder: BatchBuilder) -> list[BatchBuilder]:
    """Divides a builder by its pieces, or by its lines if it has only one."""
    pieces = builder.pieces
    if len(pieces) == 1:
        ((file, block),) = pieces
        data = bytes(block)
        first, _ = next(limiting_lines(memoryview(data), data.count(b"\n") // 2))
        pieces = [(file, first), (file, memoryview(data)[len(first) :])]
    return builder.divided(pieces[: len(pieces) // 2], pieces[len(pieces) // 2 :])


@dataclasses.dataclass
class JoinedLines:
    data: bytes | memoryview
    files: np.ndarray  # of each block
    first_lines: np.ndarray
    starts: np.ndarray  # lines before each block; the parser counts those of the last

    def count_lines(self, builder: BatchBuilder, line_count: int) -> None:
        if len(self.files):
            builder.lines[int(self.files[-1])] += line_count - int(self.starts[-1])

    def locate(self, lines: np.ndarray | list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Gives the file and line number of each line of the joined data."""
        block = np.searchsorted(self.starts[:-1], lines, side="right") - 1
        return self.files[block], self.first_lines[block] + np.asarray(lines, np.int64) - self.starts[block]

    def refuse(self, builder: BatchBuilder, bad: Sequence[tuple[int, Problem, bytes]]) -> None:
        files, numbers = self.locate([line for line, _, _ in bad])
        for file, number, (_, problem, content) in zip(files.tolist(), numbers.tolist(), bad, strict=True):
            builder.refuse(file, number, problem, content)
