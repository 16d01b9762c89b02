"""The sizes of rows: how many items their lists have, and how many bytes they add to a shard."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .columns import whole
from .type_names import is_json, is_list


def list_lengths(lists: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)


def edges_of(lengths: np.ndarray | Sequence[int]) -> np.ndarray:
    """Gives where each of the lengths starts when they lie end to end, and then where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def starts_of(lengths: np.ndarray) -> np.ndarray:
    return edges_of(lengths)[:-1]


def groups_of(lengths: np.ndarray, tokens: int) -> Iterator[slice]:
    """Divides rows into groups of about that many tokens."""
    edges = np.flatnonzero(np.diff(np.cumsum(lengths, dtype=np.int64) // tokens, prepend=-1))
    return itertools.starmap(slice, itertools.pairwise([*edges.tolist(), len(lengths)]))


def lists_of(values: np.ndarray | pa.Array, lengths: np.ndarray) -> pa.ListArray:
    """Cuts values into lists of these lengths."""
    return pa.ListArray.from_arrays(pa.array(edges_of(lengths), pa.int32()), values)


def table_row_bytes(table: pa.Table) -> np.ndarray:
    """Measures each row. Only the values count, never how Arrow happens to hold them."""
    return sum((row_bytes(whole(column)) for column in table.columns), np.zeros(table.num_rows, np.int64))


def row_bytes(column: pa.Array) -> np.ndarray:
    kind = column.type
    if is_json(kind):
        return row_bytes(column.storage)
    if kind in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        return pc.binary_length(column).fill_null(0).to_numpy().astype(np.int64) + 4
    if pa.types.is_map(kind):
        return row_bytes(column.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    if is_list(kind):
        lengths = list_lengths(column)
        if pa.types.is_primitive(kind.value_type):
            return lengths * _width(kind.value_type) + 4
        return np.diff(edges_of(row_bytes(column.flatten()))[edges_of(lengths)]) + 4
    if pa.types.is_struct(kind):
        return sum(map(row_bytes, column.flatten()), np.zeros(len(column), np.int64))
    return np.full(len(column), _width(kind), np.int64)


def _width(kind: pa.DataType) -> int:
    if pa.types.is_null(kind):
        return 0
    return max(kind.bit_width // 8, 1) if pa.types.is_primitive(kind) else 16
