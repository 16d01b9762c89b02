"""The messages of Arrow's IPC format. Arrow tells how large one is only after it has decompressed all of it."""

import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple, Protocol

from .streams import Damaged

FILE_MAGIC = b"ARROW1"
CONTINUATION = b"\xff\xff\xff\xff"
SCHEMA, DICTIONARY, RECORD_BATCH = 1, 2, 3

_MAX_METADATA_BYTES = 64 << 20
_MAX_PADDING = 100  # an end marker and alignment, and less than any batch
_CODECS = ("lz4", "zstd")


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class _Table(NamedTuple):
    """Of FlatBuffers. Fields are numbered as they stand in the format's Message.fbs and File.fbs."""

    data: bytearray
    start: int

    @classmethod
    def at(cls, data: bytearray, pointer: int) -> "_Table":
        return cls(data, pointer + struct.unpack_from("<I", data, pointer)[0])

    def slot(self, field: int) -> int | None:
        """Where it is written how far into the table the field lies."""
        slots = self.start - struct.unpack_from("<i", self.data, self.start)[0]
        if slots < 0:
            raise struct.error
        return slots + 4 + 2 * field if 4 + 2 * field < struct.unpack_from("<H", self.data, slots)[0] else None

    def place(self, field: int) -> int | None:
        slot = self.slot(field)
        offset = struct.unpack_from("<H", self.data, slot)[0] if slot else 0
        return self.start + offset if offset else None

    def number(self, field: int, format: str) -> int:
        place = self.place(field)
        return struct.unpack_from(format, self.data, place)[0] if place else 0

    def table(self, field: int) -> "_Table":
        if not (place := self.place(field)):
            raise struct.error
        return _Table.at(self.data, place)

    def vector(self, field: int, format: str) -> list[tuple[int, ...]]:
        if not self.place(field):
            return []
        start = self.table(field).start
        size = struct.unpack_from("<I", self.data, start)[0] * struct.calcsize(format)
        if start + 4 + size > len(self.data):
            raise struct.error
        return list(struct.iter_unpack(format, self.data[start + 4 : start + 4 + size]))


class Header:
    """All of a message but its body."""

    def __init__(self, metadata: bytes) -> None:
        self.metadata = metadata
        self.rows, self.dictionary_id, self.is_delta = 0, 0, False
        self.codec: str | None = None
        #: The start in the body and the stored size of each.
        self.buffers: list[tuple[int, ...]] = []
        try:
            message = _Table.at(bytearray(metadata), 0)
            self.kind, self.body_bytes = message.number(1, "B"), message.number(3, "<q")
            if self.kind == DICTIONARY:
                self.dictionary_id = message.table(2).number(0, "<q")
                self.is_delta = bool(message.table(2).number(2, "B"))
            if self.kind != SCHEMA:
                batch = self._batch_in(message)
                self.rows, self.buffers = batch.number(0, "<q"), batch.vector(2, "<qq")
                self.codec = _CODECS[batch.table(3).number(0, "B")] if batch.place(3) else None
        except (struct.error, IndexError):
            raise Damaged("a message's header cannot be read") from None
        is_inside = all(min(start, size) >= 0 and start + size <= self.body_bytes for start, size in self.buffers)
        if self.kind not in (SCHEMA, DICTIONARY, RECORD_BATCH) or min(self.rows, self.body_bytes) < 0 or not is_inside:
            raise Damaged("a message's header cannot be read")

    def _batch_in(self, message: _Table) -> _Table:
        return message.table(2).table(1) if self.kind == DICTIONARY else message.table(2)

    def for_body(self, buffers: list[tuple[int, int]], body_bytes: int) -> bytes:
        """The metadata for the same buffers at other places."""
        message = _Table.at(bytearray(self.metadata), 0)
        for number, buffer in enumerate(buffers):
            struct.pack_into("<qq", message.data, self._batch_in(message).table(2).start + 4 + 16 * number, *buffer)
        struct.pack_into("<q", message.data, message.place(3) or 0, body_bytes)
        return bytes(message.data)


def read_exactly(stream: Readable, size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise Damaged("it ends in the middle of a message")
    return data


def next_header(stream: Readable) -> Header | None:
    """None at the end marker."""
    if not (prefix := stream.read(8)):
        raise Damaged("it has no end marker, so it was cut or its writer was not closed")
    size = int.from_bytes(prefix[4:], "little")
    if len(prefix) < 8:
        raise Damaged("it ends in the middle of a message")
    if not prefix.startswith(CONTINUATION) or size > _MAX_METADATA_BYTES:
        raise Damaged("other bytes stand where a message should start")
    return Header(read_exactly(stream, size)) if size else None


def headers_of_stream(stream: Readable) -> Iterator[Header]:
    """The caller reads each body before it asks for the next header."""
    while header := next_header(stream):
        yield header
    if stream.read(1):
        raise Damaged("more data follows its end marker")


def _fill_the_file(blocks: list[tuple[int, ...]], footer_start: int, footer_bytes: int) -> bool:
    """Or a damaged footer could leave out a batch. A block is a start, and the sizes of a header and a body."""
    starts = [*sorted(block[0] for block in blocks), footer_start]
    gaps = (start - sum(block) for start, block in zip(starts[1:], sorted(blocks), strict=True))
    # The schema comes first, and the footer repeats it.
    return 0 <= starts[0] <= footer_bytes + 2 * _MAX_PADDING and all(0 <= gap <= _MAX_PADDING for gap in gaps)


class Footer(NamedTuple):
    """What a file has in addition to a stream. Not every writer's file can be read without it."""

    schema: Header
    starts: list[int]  # of the dictionaries, and then of the record batches

    @classmethod
    def read(cls, file: BinaryIO, size: int) -> "Footer | None":
        file.seek(max(size - 10, 0))
        end = file.read(10)
        length = int.from_bytes(end[:4], "little")
        if end[4:] != FILE_MAGIC or length > min(size - 18, _MAX_METADATA_BYTES):
            return None
        file.seek(size - 10 - length)
        try:
            footer = _Table.at(bytearray(file.read(length)), 0)
            blocks = [block for field in (2, 3) for block in footer.vector(field, "<qi4xq")]
            # A table may point at anything after it, so one in front of the footer makes its schema a message.
            slots = struct.pack("<5H2x", 10, 12, 8, 10, 4)
            table = struct.pack("<iIhBx4x", 12, 12 + footer.table(1).start, footer.number(0, "<h") or 4, SCHEMA)
        except struct.error:
            return None
        if not _fill_the_file(blocks, size - 10 - length, length):
            return None
        starts = [start for start, _, _ in blocks]
        return cls(Header(struct.pack("<I", 16) + slots + table + footer.data + bytes(-length % 8)), starts)

    def headers(self, file: BinaryIO) -> Iterator[Header]:
        yield self.schema
        for start in self.starts:
            file.seek(start)
            if (header := next_header(file)) is None:
                raise Damaged("its footer lists a batch that is not there")
            yield header
