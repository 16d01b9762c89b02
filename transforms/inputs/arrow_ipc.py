"""Finds the messages of Arrow's IPC format, and turns them into record batches in bounded memory.

A writer may put gigabytes in one record batch. Such a batch is decompressed into a temporary file, which Arrow reads
through a memory map. The pages that have been read are given back as the reader goes on.

The headers are parsed here because pyarrow tells a batch's size only once it has decompressed all of it into memory,
and takes a stream that was cut between two batches for a whole one.
"""

import collections
import io
import itertools
import mmap
import struct
import tempfile
import weakref
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple, Protocol

import pyarrow as pa

from .streams import Damaged
from .tables import PastLimit

FILE_MAGIC = b"ARROW1"
CONTINUATION = b"\xff\xff\xff\xff"
SCHEMA, DICTIONARY, RECORD_BATCH = 1, 2, 3

_MAX_METADATA_BYTES = 64 << 20
_MAX_PADDING = 100  # an end marker and alignment, and less than any batch
_CODECS = ("lz4", "zstd")
_BODY_BYTES_IN_MEMORY = 32 << 20
_BLOCK_BYTES = 1 << 20
#: A record batch may be this many times the limit on memory, since it is held on disk.
_DISK_FACTOR = 16
_SIZE = struct.Struct("<q")  # stands before each buffer of a compressed body
_NOT_COMPRESSED = -1
# Arrow knows an extension type only where its library has been imported. Under another key, the name of the type is
# mere metadata, and every worker reads the column as it is stored.
_EXTENSION_KEY, _UNKNOWN_KEY = b"ARROW:extension:name", b"arrow:extension:name"


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class _Table(NamedTuple):
    """A table of FlatBuffers. Its fields are numbered as they stand in the format's Message.fbs and File.fbs."""

    data: bytearray
    start: int

    @classmethod
    def at(cls, data: bytearray, pointer: int) -> "_Table":
        return cls(data, pointer + struct.unpack_from("<I", data, pointer)[0])

    def place(self, field: int) -> int | None:
        """Gives where the field lies, or None if it is left out."""
        slots, slot = self.start - struct.unpack_from("<i", self.data, self.start)[0], 4 + 2 * field
        if slots < 0:
            raise struct.error
        has_slot = slot < struct.unpack_from("<H", self.data, slots)[0]
        offset = struct.unpack_from("<H", self.data, slots + slot)[0] if has_slot else 0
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
        """Gives the metadata for the same buffers at other places."""
        message = _Table.at(bytearray(self.metadata), 0)
        for number, buffer in enumerate(buffers):
            struct.pack_into("<qq", message.data, self._batch_in(message).table(2).start + 4 + 16 * number, *buffer)
        struct.pack_into("<q", message.data, message.place(3) or 0, body_bytes)
        return bytes(message.data)


def _read_exactly(stream: Readable, size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise Damaged("it ends in the middle of a message")
    return data


def _next_header(stream: Readable) -> Header | None:
    """Reads a header, or gives None at the end marker."""
    if not (prefix := stream.read(8)):
        raise Damaged("it has no end marker, so it was cut or its writer was not closed")
    size = int.from_bytes(prefix[4:], "little")
    if len(prefix) < 8:
        raise Damaged("it ends in the middle of a message")
    if not prefix.startswith(CONTINUATION) or size > _MAX_METADATA_BYTES:
        raise Damaged("other bytes stand where a message should start")
    return Header(_read_exactly(stream, size)) if size else None


def headers_of_stream(stream: Readable) -> Iterator[Header]:
    """Reads the headers in turn. The caller reads each body before it asks for the next."""
    while header := _next_header(stream):
        yield header
    if stream.read(1):
        raise Damaged("more data follows its end marker")


def _fill_the_file(blocks: list[tuple[int, ...]], footer_start: int, footer_bytes: int) -> bool:
    """Tells whether the footer leaves out no batch. A block is a start, and the sizes of a header and a body."""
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
            if (header := _next_header(file)) is None:
                raise Damaged("its footer lists a batch that is not there")
            yield header


class _Message(NamedTuple):
    metadata: bytes
    body: pa.Buffer
    decoded_bytes: int


class _Feed(io.RawIOBase):
    """A stream that hands messages to Arrow's reader without copying them."""

    def __init__(self) -> None:
        self._parts: collections.deque[pa.Buffer] = collections.deque()

    def add(self, message: _Message) -> None:
        prefix = CONTINUATION + len(message.metadata).to_bytes(4, "little")
        self._parts.extend(filter(len, [pa.py_buffer(prefix), pa.py_buffer(message.metadata), message.body]))

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1, /) -> pa.Buffer:
        if not size or not self._parts:
            return pa.py_buffer(b"")
        if len(part := self._parts.popleft()) > size:
            self._parts.appendleft(part[size:])
        return part[:size]


class _Body(io.RawIOBase):
    """A part of a stream."""

    def __init__(self, stream: Readable, size: int) -> None:
        self._stream, self.left = stream, size

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1, /) -> bytes:
        data = _read_exactly(self._stream, min(size, self.left))
        self.left -= len(data)
        return data

    def skip_to(self, left: int) -> None:
        while self.left > left:
            self.read(min(self.left - left, _BLOCK_BYTES))


class Decoder:
    def __init__(self, schema: Header, wanted_among: Callable[[list[str]], list[str]], limit: int) -> None:
        self._schema = _Message(schema.metadata.replace(_EXTENSION_KEY, _UNKNOWN_KEY), pa.py_buffer(b""), 0)
        self._limit = limit
        self._dictionaries: dict[int, list[_Message]] = {}
        self._maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
        self._included: list[int] = []
        self._restart()
        fields = self._reader.schema
        self.names: list[str] = fields.names
        self.json_names = {field.name for field in fields if (field.metadata or {}).get(_UNKNOWN_KEY) == b"arrow.json"}
        self._wanted = wanted_among(self.names)
        self._included = [self.names.index(name) for name in self._wanted]
        self._restart()

    def _restart(self) -> None:
        self._feed = _Feed()
        self._feed.add(self._schema)
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=self._included)
        self._reader = pa.ipc.open_stream(pa.PythonFile(self._feed, "r"), options=options)
        for message in itertools.chain.from_iterable(self._dictionaries.values()):
            self._feed.add(message)

    def add_dictionary(self, header: Header, stream: Readable) -> None:
        if not header.is_delta:
            self._dictionaries[header.dictionary_id] = []
        # Arrow copies a dictionary to add to it.
        held = sum(min(len(parts), 2) * part.decoded_bytes for parts in self._dictionaries.values() for part in parts)
        too_large = PastLimit(f"its dictionaries take more than {self._limit:,} bytes", "plain columns")
        message = self._message(header, _Body(stream, header.body_bytes), self._limit - held, too_large)
        self._dictionaries.setdefault(header.dictionary_id, []).append(message)
        self._feed.add(message)

    def record_batch(self, header: Header, stream: Readable) -> pa.RecordBatch:
        """Decodes a batch without validating it. After any error but Damaged, call `pass_over_the_rest`."""
        most, self._body = _DISK_FACTOR * self._limit, _Body(stream, header.body_bytes)
        too_large = PastLimit(f"their record batch takes more than {most:,} bytes", "fewer rows in a batch")
        self._feed.add(self._message(header, self._body, most, too_large))
        return self._reader.read_next_batch().select(self._wanted)

    def pass_over_the_rest(self) -> None:
        """Skips what is left of a record batch that could not be read."""
        self._body.skip_to(0)
        self._restart()

    def release_pages(self) -> None:
        for mapped in self._maps:
            mapped.madvise(mmap.MADV_DONTNEED)

    def _message(self, header: Header, body: _Body, most: int, too_large: PastLimit) -> _Message:
        if header.body_bytes > most:
            raise too_large
        if header.body_bytes <= _BODY_BYTES_IN_MEMORY:
            stored = body.read(header.body_bytes)
            if (size := _decoded_bytes(header, stored)) > most:
                raise too_large
            if size <= _BODY_BYTES_IN_MEMORY:
                return _Message(header.metadata, pa.py_buffer(stored), size)
            body = _Body(io.BytesIO(stored), len(stored))
        with tempfile.TemporaryFile() as file:
            buffers = _write_decompressed(header, body, file, most, too_large)
            file.write(bytes(8 + -file.tell() % 8))
            file.flush()
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._maps.add(mapped)
        return _Message(header.for_body(buffers, len(mapped)), pa.py_buffer(mapped), len(mapped))


def _decoded_bytes(header: Header, body: bytes) -> int:
    if not header.codec:
        return len(body)
    return sum(max(_SIZE.unpack_from(body, start)[0], size) for start, size in header.buffers if size >= _SIZE.size)


def _write_decompressed(
    header: Header, body: _Body, file: BinaryIO, most: int, too_large: PastLimit
) -> list[tuple[int, int]]:
    """Writes the body's buffers to the file, and gives the new start and size of each."""
    buffers = [(0, 0)] * len(header.buffers)
    for number, (start, size) in sorted(enumerate(header.buffers), key=lambda numbered: numbered[1]):
        if not size:
            continue
        if start < header.body_bytes - body.left:
            raise OSError("two buffers overlap")
        body.skip_to(header.body_bytes - start)
        source: Readable = _Body(body, size)
        file.write(bytes(-file.tell() % 8))
        new_start = file.tell()
        if header.codec:
            if size < _SIZE.size:
                raise OSError("a compressed buffer is too short")
            (decoded,) = _SIZE.unpack(source.read(_SIZE.size))
            file.write(_SIZE.pack(_NOT_COMPRESSED))
            if decoded == _NOT_COMPRESSED:
                size -= _SIZE.size
            else:
                source, size = pa.CompressedInputStream(pa.PythonFile(source, "r"), header.codec), decoded
        if file.tell() + size > most:
            raise too_large
        file.writelines(_blocks(source, size))
        buffers[number] = new_start, file.tell() - new_start
    body.skip_to(0)
    return buffers


def _blocks(source: Readable, size: int) -> Iterator[bytes]:
    while size > 0:
        if not (block := source.read(min(size, _BLOCK_BYTES))):
            raise OSError("a buffer is shorter than it says")
        size -= len(block)
        yield block
