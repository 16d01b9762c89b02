"""Cuts a stream into records whose ends only a scanner can find: the items of a JSON array, or the rows of CSV."""

import codecs
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..data.problems import ZERO_SECTOR
from ._scanners import Scanner
from .lines import KEPT_OF_LONG_LINE
from .streams import Damaged, InputStream


class Records(NamedTuple):
    texts: pa.Array  # large_binary
    numbers: np.ndarray  # of the item, or of the line on which the record starts
    cells: np.ndarray
    marks: np.ndarray

    def where(self, is_kept: np.ndarray) -> "Records":
        if is_kept.all():
            return self
        return Records(self.texts.filter(is_kept), self.numbers[is_kept], self.cells[is_kept], self.marks[is_kept])

    def has(self, marks: int) -> np.ndarray:
        return self.marks & int(marks) != 0


class LongRecord(NamedTuple):
    """A record past the limit. It is reported before it is skipped, and never held."""

    number: int
    start: bytes


def records_in(data: bytes, scanner: Scanner, is_whole: bool) -> Records:
    """Finds the records in the start of a file."""
    found = _scan(scanner, data)
    return _records(data, np.concatenate([found, _scan(scanner, b"")]) if is_whole and data else found, 0)


def read_records(
    stream: InputStream, scanner: Scanner, chunk_bytes: int, max_record_bytes: int
) -> Iterator[Records | LongRecord]:
    """Gives the records in order. Something is given for each chunk, even if no record ends in it."""
    held, held_from, reported = bytearray(), 0, -1
    for chunk in _chunks(stream, chunk_bytes):
        held += chunk
        found = _scan(scanner, chunk)
        found = found[found[:, 0] != reported]
        first = 0
        for long in np.flatnonzero(found[:, 1] - found[:, 0] > max_record_bytes).tolist():
            start, end, number = found[long, :3].tolist()
            yield _records(held, found[first:long], held_from)
            yield LongRecord(number, bytes(held[start - held_from : min(end, start + KEPT_OF_LONG_LINE) - held_from]))
            first = long + 1
        records = _records(held, found[first:], held_from)
        passed = len(held) if scanner.start in (-1, reported) else scanner.start - held_from
        del held[:passed]
        held_from += passed
        yield records
        # The white space after a record is held with it, and must not make it too long.
        if len(held) > max_record_bytes + chunk_bytes:
            reported = scanner.start
            yield LongRecord(scanner.number, bytes(held[:KEPT_OF_LONG_LINE]))


def joined_as_lines(texts: pa.Array) -> pa.Buffer:
    one_list = pa.LargeListArray.from_arrays([0, len(texts)], texts)
    return pc.binary_join(one_list, pa.scalar(b"\n", pa.large_binary()))[0].as_buffer()


def _chunks(stream: InputStream, chunk_bytes: int) -> Iterator[bytes]:
    """Gives the stream in chunks, without a BOM. The last is empty."""
    before, passed = b"", 0
    if stream.peek(3) == codecs.BOM_UTF8:
        passed = len(stream.read(3))
    while chunk := stream.read(chunk_bytes):
        # Zeros hide quotes and brackets, so what follows them could be taken for records that never were.
        if b"\0" in chunk and (at := (before + chunk).find(ZERO_SECTOR)) >= 0:
            if at > len(before):
                yield chunk[: at - len(before)]
            place = passed + at - len(before)
            raise Damaged(f"after {place:,} bytes it has a long run of zero bytes, as an unfinished download does")
        before, passed = (before + chunk[-len(ZERO_SECTOR) :])[-len(ZERO_SECTOR) :], passed + len(chunk)
        yield chunk
    yield b""


def _scan(scanner: Scanner, chunk: bytes) -> np.ndarray:
    return np.frombuffer(scanner.scan(chunk), np.int64).reshape(-1, 5)


def _records(data: bytes | bytearray, found: np.ndarray, data_from: int) -> Records:
    """Copies out the texts that a scanner has found."""
    offsets = np.concatenate([[0], found[:, :2].ravel() - data_from])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    gaps_and_texts = pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
    return Records(gaps_and_texts.take(np.arange(1, len(gaps_and_texts), 2)), *found[:, 2:].T)
