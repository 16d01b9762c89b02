"""Measures columns in any of Arrow's layouts, without spelling out the values that a dictionary or a view repeats."""

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_BYTES_TYPES = {pa.string(): pa.binary(), pa.large_string(): pa.large_binary(), pa.string_view(): pa.binary_view()}
_VIEWS = (pa.string_view(), pa.binary_view())


def with_inner_types(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """A list, map or struct of the changed types. Any other type stays."""
    fields = [field.with_type(change(field.type)) for field in map(kind.field, range(kind.num_fields))]
    if pa.types.is_map(kind):
        return pa.map_(*fields[0].type, keys_sorted=kind.keys_sorted)
    if pa.types.is_struct(kind):
        return pa.struct(fields)
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(fields[0], kind.list_size)
    if pa.types.is_list(kind):
        return pa.list_(fields[0])
    return pa.large_list(fields[0]) if pa.types.is_large_list(kind) else kind


def _bytes_type(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return _bytes_type(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _bytes_type(kind.value_type), kind.ordered)
    return with_inner_types(kind, _bytes_type) if kind.num_fields else _BYTES_TYPES.get(kind, kind)


def as_bytes(column: pa.Array) -> pa.Array:
    """The same memory, with bytes in place of strings at any depth."""
    kind = _bytes_type(column.type)
    return column if kind == column.type else column.view(kind)


def record_bytes(columns: Iterable[pa.Array], rows: int) -> np.ndarray:
    """What counts towards `max_record_bytes`: each row's strings, bytes, lists and structs."""
    sizes = (value_bytes(column) for column in columns if not pa.types.is_primitive(column.type))
    return sum(sizes, np.zeros(rows, np.int64))


def value_bytes(column: pa.Array) -> np.ndarray:
    kind = column.type
    if not len(column):
        return np.zeros(0, np.int64)
    if isinstance(column, pa.ExtensionArray):
        return value_bytes(column.storage)
    if isinstance(column, pa.DictionaryArray):
        return _bytes_at(column.dictionary, column.indices)
    if isinstance(column, pa.StructArray):
        return sum((value_bytes(column.field(n)) for n in range(kind.num_fields)), np.zeros(len(column), np.int64))
    if isinstance(column, pa.FixedSizeListArray):
        return _sums(column.values, (np.arange(len(column) + 1) + column.offset) * kind.list_size)
    if isinstance(column, pa.ListArray | pa.LargeListArray):
        return _sums(column.values, column.offsets.to_numpy().astype(np.int64))
    if kind in _VIEWS:
        lengths = np.frombuffer(column.buffers()[1], np.int32, 4 * len(column), 16 * column.offset)[::4]
        return lengths.astype(np.int64) * column.is_valid().to_numpy(zero_copy_only=False)
    if kind in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        return pc.binary_length(column).fill_null(0).to_numpy().astype(np.int64)
    return np.full(len(column), _width(kind) or column.nbytes // len(column), np.int64)


def _width(kind: pa.DataType) -> int | None:
    if pa.types.is_null(kind):
        return 1
    return max(kind.bit_width // 8, 1) if pa.types.is_primitive(kind) else None


def _bytes_at(values: pa.Array, indices: pa.Array) -> np.ndarray:
    least, greatest = (it.as_py() or 0 for it in pc.min_max(indices).values())
    sizes = pa.array(value_bytes(values[least : greatest + 1]))
    return sizes.take(pc.subtract(indices.cast(pa.int64()), least)).fill_null(0).to_numpy()


def _sums(items: pa.Array, offsets: np.ndarray) -> np.ndarray:
    if width := _width(items.type):
        return np.diff(offsets) * width
    before = np.concatenate([[0], np.cumsum(value_bytes(items[offsets[0] : offsets[-1]]))])
    return np.diff(before[offsets - offsets[0]]) + 4 * np.diff(offsets)
