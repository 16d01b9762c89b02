"""A run is a staged file of rows: Arrow IPC streams, one for each shuffle bucket, and then their offsets."""

import base64
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .. import storage
from ..batch import SOURCES
from ..columns import conform_table, with_column
from ..errors import DataError
from .folder import Folder, Json

# Columns that ride beside the user's until a shard is written.
FILE, POSITION, KEY, TOKENS, BYTES, ORDER = (
    f"_tokenbeam_{name}" for name in (*SOURCES.names, "tokens", "bytes", "order")
)
HIDDEN = (FILE, POSITION, KEY, TOKENS, BYTES, ORDER)

_LONG_CELL_BYTES = 1 << 10
_BYTES_WORTH_MAPPING = 1 << 20

BUCKET_BITS = 6
BUCKETS = 1 << BUCKET_BITS


class Run(NamedTuple):
    path: str  # below the staging folder
    bytes: int
    split: str
    # Rows, tokens and bytes of each stretch at whose end a shard may be cut: int64, in base64. Once cut, one stretch.
    blocks: str
    buckets: int = 1
    file_base: int = 0  # planning turns a reader's file numbers and a range's line numbers into the job's
    line_base: int = 0

    @classmethod
    def from_json(cls, entry: Json) -> Self:
        return cls(**entry)

    def sizes(self) -> np.ndarray:
        return np.frombuffer(base64.b64decode(self.blocks), "<i8").reshape(-1, 3)


def encode_blocks(sizes: np.ndarray) -> str:
    return base64.b64encode(sizes.astype("<i8").tobytes()).decode()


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


def write_run(folder: Folder, path: str, split: str, table: pa.Table, blocks: int, level: int | None = None) -> Run:
    """With a `level`, the table is sorted by ORDER and is cut into buckets by that level's bits of it."""
    cuts = np.array([0, table.num_rows])
    if level is not None:
        buckets = table[ORDER].to_numpy() >> np.uint64(64 - BUCKET_BITS * (level + 1)) & np.uint64(BUCKETS - 1)
        cuts = np.searchsorted(buckets, np.arange(BUCKETS + 1, dtype=np.uint64))
    offsets = [0]
    with folder.stage(path) as stream:
        sink = pa.PythonFile(_Unclosed(stream), "w")
        for first, last in zip(cuts[:-1].tolist(), cuts[1:].tolist(), strict=True):
            if last > first:
                with pa.ipc.new_stream(sink, table.schema) as writer:
                    writer.write_table(table.slice(first, last - first))
            offsets.append(sink.tell())
        stream.write(np.array(offsets, "<u8").tobytes())
    sizes = _blocks(table[TOKENS].to_numpy(), table[BYTES].to_numpy(), blocks, folder.job.limits)
    return Run(path, offsets[-1] + 8 * len(offsets), split, encode_blocks(sizes), len(cuts) - 1)


class _Unclosed:
    """Arrow closes the streams that it wraps, and closing is what publishes an object."""

    closed = False

    def __init__(self, stream: object) -> None:
        self.write = stream.write  # type: ignore[attr-defined]

    def close(self) -> None:
        pass


def _read(path: str, start: int, size: int) -> pa.Buffer:
    if storage.is_url(path) or size < _BYTES_WORTH_MAPPING:
        return pa.py_buffer(storage.read_range(path, start, size))
    with pa.memory_map(path) as mapped:
        mapped.seek(min(start, mapped.size()))
        return mapped.read_buffer(size)


def read_run(folder: Folder, run: Run, schema: pa.Schema, buckets: range | None = None) -> Sequence[pa.Table]:
    """The given buckets or all, in the job's schema and with the job's file and line numbers. At most two requests."""
    path, footer = f"{folder.staging}/{run.path}", 8 * (run.buckets + 1)
    try:
        offsets = [0, run.bytes - footer]
        if buckets is not None:
            offsets = np.frombuffer(_read(path, run.bytes - footer, footer), "<u8", run.buckets + 1).tolist()
            offsets = offsets[buckets.start : buckets.stop + 1]
        data = pa.BufferReader(_read(path, offsets[0], offsets[-1] - offsets[0]) if offsets[-1] > offsets[0] else b"")
        tables = []
        while data.tell() < offsets[-1] - offsets[0]:
            tables.append(pa.ipc.open_stream(data).read_all())
    except (FileNotFoundError, ValueError) as error:
        raise DataError(
            f"The staged file {path} is missing or damaged. Is another job writing here? ({error})"
        ) from None
    if not tables:
        return []
    table = pa.concat_tables(tables)
    if buckets is None and table.num_rows != run.sizes()[:, 0].sum():
        raise DataError(f"The staged file {path} changed after it was counted. Does a step give varying results?")
    for name, base in ((FILE, run.file_base), (POSITION, run.line_base)):
        if base:
            table = with_column(table, name, pc.add(table[name], pa.scalar(base, table[name].type)))
    return [table if table.schema == schema else conform_table(table, schema)]
