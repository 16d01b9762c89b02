"""A frame is the unit of a staged file: a table's number in the file, an Arrow IPC stream, and a CRC-32 of both."""

import collections
import functools
from typing import Any, BinaryIO

import pyarrow as pa
from zlib_ng.zlib_ng import crc32

WORD_BYTES = 8


class FrameWriter:
    """Writes frames. Closing does nothing, since closing the real stream is what publishes an object."""

    closed = False

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._checksum, self.position = stream, 0, stream.tell()

    def add(self, number: int, table: pa.Table, is_bucket: bool) -> int:
        """Writes one, and gives the size of the table's stream."""
        self._checksum = 0
        self.write(number.to_bytes(WORD_BYTES, "little"))
        start = self.position
        # A bucket is small, and the calls for its many parts would cost more than joining them.
        sink = pa.BufferOutputStream() if is_bucket else pa.PythonFile(self, "w")
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        if is_bucket:
            self.write(sink.getvalue())
        size = self.position - start
        self.write(self._checksum.to_bytes(WORD_BYTES, "little"))
        return size

    def write(self, data: Any) -> None:
        self._checksum = crc32(data, self._checksum)
        self._stream.write(data)
        self.position += len(data)

    def close(self) -> None:
        pass


def read_frames(content: pa.Buffer, size: int) -> dict[int, list[pa.Table]]:
    """Gives the tables by their numbers. Raises ValueError unless the content is whole frames of that size in all."""
    data, view, frames = pa.BufferReader(content), memoryview(content), collections.defaultdict(list)
    start = 0
    while start < size:
        try:
            data.seek(start + WORD_BYTES)
            table = _read_stream(data)
        except (pa.ArrowException, OSError, StopIteration) as error:
            raise ValueError("a frame is damaged") from error
        end = data.tell()
        if crc32(view[start:end]).to_bytes(WORD_BYTES, "little") != bytes(view[end : end + WORD_BYTES]):
            raise ValueError("a frame is damaged")
        frames[int.from_bytes(view[start : start + WORD_BYTES], "little")].append(table)
        start = end + WORD_BYTES
    return frames


def _read_stream(data: pa.BufferReader) -> pa.Table:
    """Reads one stream. A sort reads thousands of small ones, so their schema is parsed only once."""
    start = data.tell()
    messages = pa.ipc.MessageReader.open_stream(data)
    schema, rest = _schema_from(next(messages).serialize().to_pybytes()), list(messages)
    if any(message.type == "dictionary" for message in rest):  # only Arrow's own reader can put those in place
        data.seek(start)
        return pa.ipc.open_stream(data).read_all()
    return pa.Table.from_batches([pa.ipc.read_record_batch(message, schema) for message in rest], schema)


@functools.lru_cache(maxsize=8)
def _schema_from(message: bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(message))
