"""Takes rows from a table. Arrow's `take` builds an index for every id of a list, several times the data."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from ._gathering import gather
from .columns import whole
from .measure import edges_of

_LONG_CELL_BYTES = 1 << 10
_MAX_ITEMS = 2**31 - 1


def take_rows(table: pa.Table, rows: np.ndarray) -> pa.Table:
    return next(take_in_parts(table, [rows]))


def take_sharing(table: pa.Table, rows: np.ndarray) -> pa.Table:
    """Takes rows that repeat. Long cells are not copied, so that many rows can share their record's."""
    takers = [_taker(column, _slices) for column in table.columns]
    return pa.Table.from_arrays([take(rows) for take in takers], schema=table.schema)


def take_in_parts(table: pa.Table, parts: Iterable[np.ndarray]) -> Iterator[pa.Table]:
    """Takes a table for each part. The work that grows with the number of chunks is done only once."""
    takers = [_taker(column, _take_long_cells) for column in table.columns]
    for rows in parts:
        yield pa.Table.from_arrays([take(rows) for take in takers], schema=table.schema)


def _taker(
    column: pa.ChunkedArray, take_long: Callable[[pa.ChunkedArray, np.ndarray], pa.ChunkedArray]
) -> Callable[[np.ndarray], pa.Array | pa.ChunkedArray]:
    if pa.types.is_primitive(column.type):
        return whole(column).take
    if pa.types.is_list(column.type) and pa.types.is_integer(column.type.value_type) and not column.null_count:
        chunks = [(chunk.offsets.to_numpy(), chunk.values) for chunk in column.chunks if len(chunk)]
        if chunks and not any(items.null_count for _, items in chunks):
            return _ListsOfIntegers(column, chunks).take
    if column.nbytes <= _LONG_CELL_BYTES * len(column):
        return column.take
    return functools.partial(take_long, column)


def _slices(column: pa.ChunkedArray, rows: np.ndarray) -> pa.ChunkedArray:
    chunks = column.chunks
    starts = edges_of(list(map(len, chunks)))
    which = starts.searchsorted(rows, "right") - 1
    places = zip(which.tolist(), (rows - starts[which]).tolist(), strict=True)
    return pa.chunked_array([chunks[chunk].slice(row, 1) for chunk, row in places], column.type)


def _take_long_cells(column: pa.ChunkedArray, rows: np.ndarray) -> pa.ChunkedArray:
    cells = _slices(column, rows)
    return pa.table({"cells": cells}).combine_chunks()["cells"]  # only a table's keeps to 2 GB of text a chunk


class _ListsOfIntegers:
    """A column of lists of integers that has no null."""

    def __init__(self, column: pa.ChunkedArray, offsets_and_items: Sequence[tuple[np.ndarray, pa.Array]]) -> None:
        offsets, items = zip(*offsets_and_items, strict=True)
        self._column = column
        self._buffers = [chunk.buffers()[1] or pa.py_buffer(b"") for chunk in items]
        self._first_items = np.array([chunk.offset for chunk in items])
        self._sources = np.repeat(np.arange(len(offsets)), [len(chunk) - 1 for chunk in offsets])
        self._starts = np.concatenate([chunk[:-1] for chunk in offsets])
        self._ends = np.concatenate([chunk[1:] for chunk in offsets])

    def take(self, rows: np.ndarray) -> pa.Array | pa.ChunkedArray:
        sources, starts, item_type = self._sources[rows], self._starts[rows], self._column.type.value_type
        lengths = (self._ends[rows] - starts).astype(np.int64)
        offsets = edges_of(lengths)
        if offsets[-1] > _MAX_ITEMS:
            return _take_long_cells(self._column, rows)
        byte_starts = (starts + self._first_items[sources]) * item_type.byte_width
        content = gather(self._buffers, sources, byte_starts, lengths * item_type.byte_width)
        values = pa.Array.from_buffers(item_type, int(offsets[-1]), [None, content])
        return pa.ListArray.from_arrays(offsets.astype(np.int32), values, self._column.type)
