"""Stages 32-bit ids in 18 bits each, which is enough for a vocabulary of 262,144 tokens.

The column keeps each id's low 16 bits. The others are in the first cell of one more column, which is named after it.
"""

import numpy as np
import pyarrow as pa

from ..data.columns import whole, with_column
from . import _narrow_ids
from .id_spans import id_bytes

_HIGH_BITS_OF = "_tokenbeam_high_bits_of_"


def narrowed(table: pa.Table, column: str) -> pa.Table:
    """The table itself if the column holds anything but such ids."""
    if (content := id_bytes(table, column)) is None or table[column].type.value_type != pa.uint32():
        return table
    ids = np.frombuffer(content, np.uint32)
    low, high = _empty(len(ids), np.uint16), _empty(-(-len(ids) // 4), np.uint8)
    if not _narrow_ids.divide(ids, low, high):
        return table
    ends = np.full(table.num_rows + 1, len(high), np.int32)
    ends[0] = 0
    table = with_column(table, column, _with_values(table[column], low))
    return table.append_column(_HIGH_BITS_OF + column, pa.ListArray.from_arrays(ends, high))


def widened(table: pa.Table) -> pa.Table:
    """The table that was given to `narrowed`."""
    if not (name := table.field(-1).name).startswith(_HIGH_BITS_OF):
        return table
    column = name.removeprefix(_HIGH_BITS_OF)
    low, high = (whole(table[it]).flatten().to_numpy() for it in (column, name))
    _narrow_ids.join(low, high, ids := _empty(len(low), np.uint32))
    return with_column(table, column, _with_values(table[column], ids)).drop_columns(name)


def _with_values(lists: pa.ChunkedArray, values: np.ndarray) -> pa.Array:
    offsets = whole(lists).offsets.to_numpy()
    item = lists.type.value_field.with_type(pa.from_numpy_dtype(values.dtype))  # Parquet would show another name
    return pa.ListArray.from_arrays(offsets - offsets[0], values, pa.list_(item))


def _empty(count: int, number_type: type[np.unsignedinteger]) -> np.ndarray:
    """Arrow's pool reuses its pages, and NumPy would ask for fresh ones."""
    return np.frombuffer(pa.allocate_buffer(count * np.dtype(number_type).itemsize), number_type)
