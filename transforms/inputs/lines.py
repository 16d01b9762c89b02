"""Cuts a stream, or a byte range of one, into blocks of whole lines."""

import mmap
import threading
from collections.abc import Iterator
from typing import NamedTuple

from ._scanners import pass_line_feeds
from .streams import InputStream

_PEEK_BYTES = 1 << 16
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
    """Unlike a bytearray, it takes memory and time only as far as it is filled."""
    return mmap.mmap(-1, size, mmap.MAP_PRIVATE)


class LineReader:
    def __init__(self, stream: InputStream, block_bytes: int, max_line_bytes: int) -> None:
        self._stream, self._block_bytes, self._max_line_bytes = stream, block_bytes, max_line_bytes
        self._buffer: mmap.mmap
        self._capacity = 0  # not the buffer's length: where blocks end must not depend on what the thread read before
        self._held = self._given = 0
        self._left = 0

    def blocks(self, start: int, end: int | None, expected_bytes: int) -> Iterator[memoryview | LongLine]:
        """The lines that start in [start, end). A block is valid until the next is asked for."""
        self._capacity = size = min(self._block_bytes, expected_bytes) + _PEEK_BYTES
        # Fresh pages for each work unit would cost more than reading does.
        spare = vars(_per_thread).pop("buffer", b"")
        self._buffer = first = spare if len(spare) >= size else _new_buffer(size + _PEEK_BYTES)
        yield from self._blocks(start, end)
        _per_thread.buffer = first

    def is_at_the_end(self) -> bool:
        """Whether only white space follows the block that was given last, as far as a short look shows."""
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
        """False at the end of the data."""
        if self._held == self._capacity:
            self._capacity = min(4 * self._held, self._max_line_bytes + _PEEK_BYTES)
            larger = _new_buffer(self._capacity)
            larger[: self._held] = memoryview(self._buffer)[: self._held]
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
