"""Turns IPC messages into record batches, in bounded memory.

A writer may put gigabytes in one record batch. Such a batch is decompressed into a temporary file, which Arrow reads
through a memory map. The pages that have been read are given back as the reader goes on.
"""

import collections
import io
import mmap
import struct
import tempfile
import weakref
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from .arrow_messages import CONTINUATION, Header, Readable, read_exactly
from .tables import PastLimit

_BODY_BYTES_IN_MEMORY = 32 << 20
_BLOCK_BYTES = 1 << 20
#: A record batch may be this many times the limit on memory, since it is held on disk.
_DISK_FACTOR = 16
_SIZE = struct.Struct("<q")  # stands before each buffer of a compressed body
_NOT_COMPRESSED = -1
# Arrow knows an extension type only where its library has been imported. Under another key, the name of the type is
# mere metadata, and every worker reads the column as it is stored.
_EXTENSION_KEY, _UNKNOWN_KEY = b"ARROW:extension:name", b"arrow:extension:name"


class _Message(NamedTuple):
    metadata: bytes
    body: pa.Buffer
    decoded_bytes: int


class _Feed(io.RawIOBase):
    """Hands messages to Arrow's reader without copying them."""

    def __init__(self) -> None:
        self._parts: collections.deque[pa.Buffer] = collections.deque()

    def add(self, message: _Message) -> None:
        prefix = CONTINUATION + len(message.metadata).to_bytes(4, "little")
        self._parts.extend(filter(len, [pa.py_buffer(prefix), pa.py_buffer(message.metadata), message.body]))

    def readable(self) -> bool:
        return True

    def read_buffer(self, size: int) -> pa.Buffer:
        if not size or not self._parts:
            return pa.py_buffer(b"")
        if len(part := self._parts.popleft()) > size:
            self._parts.appendleft(part[size:])
        return part[:size]

    def read(self, size: int = -1, /) -> bytes:
        return self.read_buffer(size).to_pybytes()


class _Body(io.RawIOBase):
    """A part of a stream."""

    def __init__(self, stream: Readable, size: int) -> None:
        self._stream, self.left = stream, size

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1, /) -> bytes:
        data = read_exactly(self._stream, min(size, self.left))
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
        self.names: list[str] = self._reader.schema.names
        self.json_names = {
            it.name for it in self._reader.schema if (it.metadata or {}).get(_UNKNOWN_KEY) == b"arrow.json"
        }
        self._wanted = wanted_among(self.names)
        self._included = [self.names.index(name) for name in self._wanted]
        self._restart()

    def _restart(self) -> None:
        self._feed = _Feed()
        self._feed.add(self._schema)
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=self._included)
        self._reader = pa.ipc.open_stream(pa.PythonFile(self._feed, "r"), options=options)
        for messages in self._dictionaries.values():
            for message in messages:
                self._feed.add(message)

    def add_dictionary(self, header: Header, stream: Readable) -> None:
        if not header.is_delta:
            self._dictionaries[header.dictionary_id] = []
        # Arrow copies a dictionary to add to it.
        held = sum(min(len(parts), 2) * sum(it.decoded_bytes for it in parts) for parts in self._dictionaries.values())
        too_large = PastLimit(f"its dictionaries take more than {self._limit:,} bytes", "plain columns")
        message = self._message(header, _Body(stream, header.body_bytes), self._limit - held, too_large)
        self._dictionaries.setdefault(header.dictionary_id, []).append(message)
        self._feed.add(message)

    def record_batch(self, header: Header, stream: Readable) -> pa.RecordBatch:
        """Not validated. Unless this raises Damaged, `pass_over_the_rest` leads to the next message."""
        most, body = _DISK_FACTOR * self._limit, _Body(stream, header.body_bytes)
        too_large = PastLimit(f"their record batch takes more than {most:,} bytes", "fewer rows in a batch")
        self._body = body
        self._feed.add(self._message(header, body, most, too_large))
        return self._reader.read_next_batch().select(self._wanted)

    def pass_over_the_rest(self) -> None:
        """Of a record batch that could not be read."""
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
    """Gives the new start and size of each buffer."""
    buffers = [(0, 0)] * len(header.buffers)
    for number, (start, size) in sorted(enumerate(header.buffers), key=lambda it: it[1]):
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
