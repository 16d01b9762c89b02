"""Looks at the pages of a Parquet column before Arrow decodes them. pyarrow tells nothing about pages or levels."""

import functools
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3
_DETAILS_FIELD = {_DATA: 5, _DICTIONARY: 7, _DATA_V2: 8}
_DICTIONARY_ENCODINGS = (2, 8)
_DIFFERENCES_ENCODING = 7
_HEADER_READS = (1 << 10, 1 << 14, 1 << 24)  # a header may quote the page's least and greatest value
_LENGTH = struct.Struct("<I")
_RUN_AT_ONCE = 1 << 16


class BadPage(OSError):
    """The error for a damaged page. It is an OSError, as Arrow's are."""


class Page(NamedTuple):
    kind: int
    start: int  # of its content, in the file
    stored: int
    size: int  # after decompression
    values: int  # nulls and empty lists included
    encoding: int
    is_compressed: bool
    level_bytes: tuple[int, int]  # in version 2, the repetition and the definition levels, which are never compressed

    @property
    def is_dictionary(self) -> bool:
        return self.kind == _DICTIONARY

    @property
    def uses_dictionary(self) -> bool:
        return self.encoding in _DICTIONARY_ENCODINGS

    @property
    def holds_differences(self) -> bool:
        return self.encoding == _DIFFERENCES_ENCODING


def first_byte(chunk: pq.ColumnChunkMetaData) -> int:
    if chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < chunk.data_page_offset:
        return chunk.dictionary_page_offset
    return max(chunk.data_page_offset, 0)  # a damaged footer may name any place


class Numbers:
    """Parquet's mix of repeated and bit-packed numbers, unpacked a part at a time."""

    def __init__(self, data: memoryview, bits: int) -> None:
        self._runs, self._ready = _runs(data, bits), bytearray()

    def take(self, count: int) -> np.ndarray:
        while len(self._ready) < 4 * count:
            if (run := next(self._runs, None)) is None:
                raise BadPage("a page has fewer values than its header says")
            self._ready += run
        taken = np.frombuffer(self._ready[: 4 * count], "<u4")
        del self._ready[: 4 * count]
        return taken


class Levels(NamedTuple):
    repetitions: Numbers  # zero where a row starts
    definitions: Numbers  # the column's greatest where there is a value
    rest: memoryview


class Chunk:
    """One leaf column in one row group."""

    def __init__(self, stream: BinaryIO, footer: pq.FileMetaData, group: int, leaf: int) -> None:
        self._stream = stream
        self.metadata, self.column = footer.row_group(group).column(leaf), footer.schema.column(leaf)

    def pages(self) -> Iterator[Page]:
        position, values = first_byte(self.metadata), 0
        while values < self.metadata.num_values:
            page = self._page_at(position)
            position = page.start + page.stored
            values += 0 if page.is_dictionary else page.values
            if page.values:
                yield page

    def lengths_in(self, dictionary: Page) -> np.ndarray:
        content, position, lengths = self._content(dictionary), 0, []
        try:
            for _ in range(dictionary.values):
                (length,) = _LENGTH.unpack_from(content, position)
                lengths.append(length)
                position += 4 + length
        except struct.error:
            raise BadPage("a dictionary has fewer values than its header says") from None
        return np.array(lengths, np.int64)

    def levels_in(self, page: Page) -> Levels:
        """Reads a page's levels. A column in no list has no repetitions, and one without nulls no definitions."""
        content, levels = self._content(page), []
        greatest = self.column.max_repetition_level, self.column.max_definition_level
        for size, most in zip(page.level_bytes, greatest, strict=True):
            if page.kind == _DATA and most:
                size, content = int.from_bytes(content[:4], "little"), content[4:]
            levels.append(Numbers(content[:size], most.bit_length()))
            content = content[size:]
        return Levels(levels[0], levels[1], content)

    def indices_in(self, page: Page) -> np.ndarray:
        """Gives the entries of the dictionary that the page's values are."""
        _, definitions, rest = self.levels_in(page)
        most = self.column.max_definition_level
        present = np.count_nonzero(definitions.take(page.values) == most) if most else page.values
        return Numbers(rest[1:], rest[0] if rest else 0).take(int(present))

    def _read(self, position: int, size: int) -> bytes:
        self._stream.seek(position)
        return self._stream.read(size)

    def _content(self, page: Page) -> memoryview:
        stored, levels = memoryview(self._read(page.start, page.stored)), sum(page.level_bytes)
        if not page.is_compressed or levels >= page.size:
            return stored
        values = _decompressed(stored[levels:], page.size - levels, self.metadata.compression)
        return memoryview(b"".join([stored[:levels], values])) if levels else values

    def _page_at(self, position: int) -> Page:
        left = first_byte(self.metadata) + self.metadata.total_compressed_size - position
        for size in _HEADER_READS:
            # In a bucket, a read past the column's end is one more request. But old writers give too early an end.
            data = self._read(position, min(size, left) if left > 0 and size < _HEADER_READS[-1] else size)
            try:
                header, length = _thrift_struct(data, 0)
                return self._page_from(header, position + length)
            except IndexError:
                continue
            except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
                break
        raise BadPage(f"the page header at byte {position:,} cannot be read")

    def _page_from(self, header: dict[int, Any], start: int) -> Page:
        """Interprets a header, whose fields have the numbers of the format's parquet.thrift."""
        kind, is_compressed, levels = header[1], self.metadata.compression != "UNCOMPRESSED", (0, 0)
        details = header[_DETAILS_FIELD[kind]] if kind in _DETAILS_FIELD else {1: 0, 2: 0}
        if kind == _DATA_V2:
            is_compressed, levels = is_compressed and details.get(7, True), (details[6], details[5])
        if not all(0 <= number < 2**31 for number in (header[2], header[3], details[1], *levels)):
            raise ValueError
        encoding = details[4 if kind == _DATA_V2 else 2]
        return Page(kind, start, header[3], header[2], details[1], encoding, is_compressed, levels)


def _decompressed(stored: memoryview, size: int, compression: str) -> memoryview:
    if compression in ("SNAPPY", "GZIP", "BROTLI", "ZSTD"):
        return memoryview(pa.decompress(stored, size, compression, asbytes=True))  # Arrow's pool would keep the memory
    # Arrow's footer does not tell plain LZ4 from Hadoop's, which has both sizes before each block.
    blocks, rest = [], stored
    while len(rest) >= 8 and (sizes := struct.unpack_from(">II", rest))[1] <= len(rest) - 8:
        blocks.append((rest[8 : 8 + sizes[1]], sizes[0]))
        rest = rest[8 + sizes[1] :]
    if rest or sum(block_size for _, block_size in blocks) != size:
        blocks = [(stored, size)]
    return memoryview(b"".join(pa.decompress(*block, "lz4_raw") for block in blocks))


def _varint(data: bytes | memoryview, position: int) -> tuple[int, int]:
    """Gives a value and the position after it, as the functions below do too."""
    value = 0
    for shift in range(0, 70, 7):
        byte, position = data[position], position + 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, position
    raise BadPage("a number in a page is too long")


def _thrift_struct(data: bytes, position: int) -> tuple[dict[int, Any], int]:
    """Reads a struct in Thrift's compact protocol, with the types that a page header has."""
    fields: dict[int, Any] = {}
    number = 0
    while byte := data[position]:
        step, kind, position = byte >> 4, byte & 15, position + 1
        if not step:
            number, position = _thrift_integer(data, position)
        number += step
        if kind in (1, 2):
            fields[number] = kind == 1
        elif kind in (4, 5, 6):
            fields[number], position = _thrift_integer(data, position)
        elif kind == 8:
            length, position = _varint(data, position)
            position += length
        elif kind == 12:
            fields[number], position = _thrift_struct(data, position)
        else:
            raise ValueError
    return fields, position + 1


def _thrift_integer(data: bytes, position: int) -> tuple[int, int]:
    zigzag, position = _varint(data, position)
    return (zigzag >> 1) ^ -(zigzag & 1), position


def _runs(data: memoryview, bits: int) -> Iterator[bytes]:
    """Unpacks the runs into four bytes for each number."""
    position, width = 0, (bits + 7) // 8
    while position < len(data) and bits <= 32:
        try:
            header, position = _varint(data, position)
        except IndexError:
            return
        count = header >> 1
        if header & 1 and bits:  # that many groups of eight numbers
            packed, position = data[position : position + count * bits], position + count * bits
            if count <= 4:  # the levels between two long lists, which are nearly always the same
                yield _unpacked_often(bytes(packed), bits)
            else:
                for start in range(0, len(packed), _RUN_AT_ONCE * bits):
                    yield _unpacked(packed[start : start + _RUN_AT_ONCE * bits], bits)
        else:
            number, position = bytes(data[position : position + width]).ljust(4, b"\0"), position + width
            count *= 8 if header & 1 else 1
            while count > 0:
                yield number * min(count, _RUN_AT_ONCE)
                count -= _RUN_AT_ONCE


def _unpacked(packed: bytes | memoryview, bits: int) -> bytes:
    digits = np.unpackbits(np.frombuffer(packed, np.uint8), count=8 * len(packed) // bits * bits, bitorder="little")
    return (digits.reshape(-1, bits) @ (1 << np.arange(bits, dtype=np.uint32))).astype("<u4").tobytes()


_unpacked_often = functools.lru_cache(maxsize=4096)(_unpacked)
