"""A staged file holds one or more tables of rows, each whole or cut into shuffle buckets.

It is a series of frames: a table's number in the file, an Arrow IPC stream, and a CRC-32 of both. Tables that are cut
into buckets lie bucket by bucket, so that one request gives a stretch of buckets of them all. With tables 0 and 1 and
three buckets:

    [0|rows] [1|rows]   [1|rows]   [0|rows] [1|rows]
    ^ edge              ^ edge     ^ edge            ^ edge
"""

import base64
import collections
import itertools
import sys
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from zlib_ng.zlib_ng import crc32

from ... import storage
from ...data.columns import conform_table, with_column
from ...data.provenance import PROVENANCE
from ...errors import DataError
from .output import OutputSpec

# Columns that ride beside the user's until a shard is written.
FILE, POSITION, KEY, TOKENS, BYTES, ORDER = (
    f"_tokenbeam_{name}" for name in (*PROVENANCE.names, "tokens", "bytes", "order")
)

_LONG_CELL_BYTES = 1 << 10
_WORD_BYTES = 8

BUCKET_BITS = 6
BUCKETS = 1 << BUCKET_BITS


def hidden_schema(output: OutputSpec) -> pa.Schema:
    fields = [*zip((FILE, POSITION, KEY), PROVENANCE.types, strict=True), (TOKENS, pa.int64()), (BYTES, pa.int64())]
    if output.seed is not None:
        fields.append((ORDER, pa.uint64()))
    return pa.schema([*fields, *output.side_columns.values()])


def encode_schema(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def decode_schema(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))


class StagedRows(NamedTuple):
    """Where one table of a staged file is."""

    path: str  # below the staging folder
    bytes: int  # of its streams and its edges: the same, whatever shares its file
    split: str
    # Rows, tokens and bytes of each stretch at whose end a shard may be cut: int64, in base64. Once cut, one stretch.
    blocks: str
    edges: str  # where each bucket starts in the file, and where the last ends: uint64, in base64
    number: int  # in its file
    file_base: int = 0  # planning turns a reader's file numbers and a range's line numbers into the job's
    line_base: int = 0

    @classmethod
    def from_json(cls, stored: list[Any]) -> Self:
        path, size, split, blocks, edges, number, file_base, line_base = stored
        # A large job has millions of these, and those of one file have the path and the edges in common.
        return cls(sys.intern(path), size, split, blocks, sys.intern(edges), number, file_base, line_base)

    def offsets(self) -> list[int]:
        return np.frombuffer(base64.b64decode(self.edges), "<u8").tolist()

    def narrowed(self, buckets: range) -> Self:
        """Stands for the rows of those buckets alone."""
        offsets = self.offsets()
        return self._replace(edges=encode_edges([offsets[buckets.start], offsets[buckets.stop]]), blocks="")

    def sizes(self) -> np.ndarray:
        return np.frombuffer(base64.b64decode(self.blocks), "<i8").reshape(-1, 3)


def encode_blocks(sizes: np.ndarray) -> str:
    return base64.b64encode(sizes.astype("<i8").tobytes()).decode()


def encode_edges(offsets: Sequence[int]) -> str:
    return base64.b64encode(np.array(offsets, "<u8").tobytes()).decode()


def _blocks(tokens: np.ndarray, weights: np.ndarray, wanted: int, limits: tuple[int, int]) -> np.ndarray:
    """About `wanted` blocks, and more if that keeps each to a sixteenth of a shard. A larger row stands alone."""
    starts = np.full(len(tokens), len(tokens) <= wanted)
    starts[0] = True
    for sizes, limit in zip((tokens, weights), limits, strict=True):
        target = max(min(int(sizes.sum()) // wanted, limit // 32), 1)
        starts[1:] |= (np.diff((np.cumsum(sizes) - sizes) // target) > 0) | (sizes[1:] > target)
    return np.add.reduceat(np.stack([np.ones_like(tokens), tokens, weights], axis=1), np.flatnonzero(starts))


def take_rows(table: pa.Table, rows: np.ndarray) -> pa.Table:
    columns = [_take(column, rows) for column in table.columns]
    return pa.Table.from_arrays(columns, schema=table.schema)


def _take(column: pa.ChunkedArray, rows: np.ndarray) -> pa.ChunkedArray:
    """Arrow's `take` builds an index for every id of a list, several times the data. Long cells are copied whole."""
    if column.nbytes < _LONG_CELL_BYTES * len(column):
        return column.take(rows)
    chunks = column.chunks
    starts = np.cumsum([0, *map(len, chunks)])
    which = starts.searchsorted(rows, "right") - 1
    places = zip(which.tolist(), (rows - starts[which]).tolist(), strict=True)
    cells = pa.chunked_array([chunks[chunk].slice(row, 1) for chunk, row in places], column.type)
    return pa.table({"cells": cells}).combine_chunks()["cells"]  # only a table's keeps to 2 GB of text a chunk


class UnstagedRows(NamedTuple):
    split: str
    table: pa.Table
    blocks: int  # about how many it should have


def write_staged(
    stream: BinaryIO, path: str, unwritten: Sequence[UnstagedRows], output: OutputSpec, level: int | None
) -> list[StagedRows]:
    """With a `level`, each table is sorted by ORDER and is cut into buckets by that level's bits of it."""
    frames = _FrameWriter(stream)
    written: dict[int, StagedRows] = {}
    for split in output.splits:
        numbers = [number for number, rows in enumerate(unwritten) if rows.split == split]
        interleaved = [[number] for number in numbers] if level is None else [numbers]
        for together in interleaved:
            if not together:
                continue
            edges, sizes = _write_frames(frames, {number: unwritten[number].table for number in together}, level)
            for number in together:
                table, wanted = unwritten[number].table, unwritten[number].blocks
                blocks = encode_blocks(
                    _blocks(table[TOKENS].to_numpy(), table[BYTES].to_numpy(), wanted, output.limits)
                )
                size = sizes[number] + _WORD_BYTES * len(edges)
                written[number] = StagedRows(path, size, split, blocks, encode_edges(edges), number)
    return [written[number] for number in range(len(unwritten))]


def _bucket_starts(table: pa.Table, level: int | None) -> list[int]:
    if level is None:
        return [0, table.num_rows]
    buckets = table[ORDER].to_numpy() >> np.uint64(64 - BUCKET_BITS * (level + 1)) & np.uint64(BUCKETS - 1)
    return np.searchsorted(buckets, np.arange(BUCKETS + 1, dtype=np.uint64)).tolist()


def _write_frames(
    frames: "_FrameWriter", tables: dict[int, pa.Table], level: int | None
) -> tuple[list[int], dict[int, int]]:
    """Gives the edges, and the bytes of each table's streams."""
    starts = {number: _bucket_starts(table, level) for number, table in tables.items()}
    edges, sizes = [frames.position], dict.fromkeys(tables, 0)
    for bucket in range(1 if level is None else BUCKETS):
        for number, table in tables.items():
            first, end = starts[number][bucket : bucket + 2]
            if end > first:
                sizes[number] += frames.add(number, table.slice(first, end - first))
        edges.append(frames.position)
    return edges, sizes


class _FrameWriter:
    """Arrow writes through it. Closing does nothing, since closing the real stream is what publishes an object."""

    closed = False

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._checksum, self.position = stream, 0, 0

    def add(self, number: int, table: pa.Table) -> int:
        """Gives the size of the table's stream."""
        self._checksum = 0
        self.write(number.to_bytes(_WORD_BYTES, "little"))
        start = self.position
        with pa.ipc.new_stream(pa.PythonFile(self, "w"), table.schema) as writer:
            writer.write_table(table)
        size = self.position - start
        self.write(self._checksum.to_bytes(_WORD_BYTES, "little"))
        return size

    def write(self, data: Any) -> None:
        self._checksum = crc32(data, self._checksum)
        self._stream.write(data)
        self.position += len(data)

    def close(self) -> None:
        pass


def read_staged(staging: str, wanted: Sequence[StagedRows], schema: pa.Schema) -> Iterator[pa.Table]:
    """Each table, in the job's schema and with the job's file and line numbers."""

    def span_of(rows: StagedRows) -> storage.Span:
        offsets = rows.offsets()
        return storage.Span(f"{staging}/{rows.path}", offsets[0], offsets[-1])

    sharing = [(span, list(group)) for span, group in itertools.groupby(wanted, span_of)]
    contents = storage.read_spans([span for span, _ in sharing])
    for span, group in sharing:
        try:
            frames = _frames(next(contents), span.size)
        except (FileNotFoundError, ValueError):
            raise discard_damaged(span.path) from None
        for rows in group:
            table = _placed(rows, frames.pop(rows.number), schema) if rows.number in frames else schema.empty_table()
            if rows.blocks and table.num_rows != rows.sizes()[:, 0].sum():
                raise DataError(f"The staged file {span.path} changed after it was counted.")
            yield table


def _frames(content: pa.Buffer, size: int) -> dict[int, list[pa.Table]]:
    data, frames = pa.BufferReader(content), collections.defaultdict(list)
    while data.tell() < size:
        start = data.tell()
        try:
            number = int.from_bytes(data.read(_WORD_BYTES), "little")
            frames[number].append(pa.ipc.open_stream(data).read_all())
        except (pa.ArrowException, OSError) as error:
            raise ValueError from error
        if crc32(content[start : data.tell()]).to_bytes(_WORD_BYTES, "little") != data.read(_WORD_BYTES):
            raise ValueError
    return frames


def discard_damaged(path: str) -> DataError:
    """Or else every later run would take the file for finished work."""
    storage.delete([path])
    return DataError(
        f"The staged file {path} is missing or damaged. Is another job writing here? If not, run the job again."
    )


def _placed(rows: StagedRows, tables: list[pa.Table], schema: pa.Schema) -> pa.Table:
    table = pa.concat_tables(tables)
    for name, base in ((FILE, rows.file_base), (POSITION, rows.line_base)):
        if base:
            table = with_column(table, name, pc.add(table[name], pa.scalar(base, table[name].type)))
    return table if table.schema == schema else conform_table(table, schema)
