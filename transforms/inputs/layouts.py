"""Measures and copies columns in Arrow's several layouts. Measuring never spells out what a dictionary repeats."""

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..data.columns import plain_type

_BYTES_TYPES = {pa.string(): pa.binary(), pa.large_string(): pa.large_binary(), pa.string_view(): pa.binary_view()}
_WITH_OFFSETS = {pa.string(): np.int32, pa.binary(): np.int32, pa.large_string(): np.int64, pa.large_binary(): np.int64}
_VIEWS = (pa.string_view(), pa.binary_view())


def _with_inner_types(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """Gives a list, map or struct of the changed types. Any other type stays."""
    fields = [pa.field(field.name, change(field.type)) for field in map(kind.field, range(kind.num_fields))]
    if pa.types.is_map(kind):
        return pa.map_(*(field.type for field in fields[0].type), keys_sorted=kind.keys_sorted)
    if pa.types.is_struct(kind):
        return pa.struct(fields)
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(fields[0], kind.list_size)
    if pa.types.is_list(kind):
        return pa.list_(fields[0])
    return pa.large_list(fields[0]) if pa.types.is_large_list(kind) else kind


def _stored_type(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return _stored_type(kind.storage_type)
    return _with_inner_types(kind, _stored_type)


def _bytes_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _bytes_type(kind.value_type), kind.ordered)
    return _with_inner_types(kind, _bytes_type) if kind.num_fields else _BYTES_TYPES.get(kind, kind)


def has_strings(kind: pa.DataType) -> bool:
    return _bytes_type(stored := _stored_type(kind)) != stored


def _has_extension(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.BaseExtensionType) or any(
        _has_extension(kind.field(n).type) for n in range(kind.num_fields)
    )


def as_bytes(column: pa.Array) -> pa.Array:
    """Views the same memory with bytes in place of strings at any depth."""
    if not has_strings(column.type):
        return column
    stored = column.cast(_stored_type(column.type)) if _has_extension(column.type) else column
    return stored.view(_bytes_type(stored.type))


def record_bytes(columns: Iterable[pa.Array], rows: int) -> np.ndarray:
    """Measures what counts towards `max_record_bytes`: each row's strings, bytes, lists and structs."""
    sizes = (_value_bytes(column) for column in columns if not pa.types.is_primitive(column.type))
    return sum(sizes, np.zeros(rows, np.int64))


def _value_bytes(column: pa.Array) -> np.ndarray:
    kind = column.type
    if not len(column):
        return np.zeros(0, np.int64)
    if isinstance(column, pa.ExtensionArray):
        return _value_bytes(column.storage)
    if isinstance(column, pa.DictionaryArray):
        return _bytes_at(column.dictionary, column.indices)
    if isinstance(column, pa.StructArray):
        return sum((_value_bytes(column.field(n)) for n in range(kind.num_fields)), np.zeros(len(column), np.int64))
    if isinstance(column, pa.FixedSizeListArray):
        return _sums(column.values, (np.arange(len(column) + 1) + column.offset) * kind.list_size)
    if isinstance(column, pa.ListArray | pa.LargeListArray):
        return _sums(column.values, column.offsets.to_numpy().astype(np.int64))
    if kind in _VIEWS:
        lengths = np.frombuffer(column.buffers()[1], np.int32, 4 * len(column), 16 * column.offset)[::4]
        return lengths.astype(np.int64) * column.is_valid().to_numpy(zero_copy_only=False)
    if kind in _WITH_OFFSETS:
        return pc.binary_length(column).fill_null(0).to_numpy().astype(np.int64)
    return np.full(len(column), _width(kind) or column.nbytes // len(column), np.int64)


def _width(kind: pa.DataType) -> int | None:
    if pa.types.is_null(kind):
        return 1
    return max(kind.bit_width // 8, 1) if pa.types.is_primitive(kind) else None


def _bytes_at(values: pa.Array, indices: pa.Array) -> np.ndarray:
    """Measures only the entries that are used, since a dictionary may be far longer than the rows."""
    used = pc.unique(indices).drop_null()
    if values.type in _VIEWS:
        sizes = _value_bytes(_views_at(values, used))
    elif values.type in _WITH_OFFSETS and len(used):
        offsets = np.frombuffer(values.buffers()[1], _WITH_OFFSETS[values.type], values.offset + len(values) + 1)
        at = used.to_numpy().astype(np.int64) + values.offset
        sizes = offsets[at + 1] - offsets[at]
    else:
        sizes = _value_bytes(values)[used.to_numpy()]
    return pa.array(sizes, pa.int64()).take(pc.index_in(indices, used)).fill_null(0).to_numpy()


def _sums(items: pa.Array, offsets: np.ndarray) -> np.ndarray:
    if width := _width(items.type):
        return np.diff(offsets) * width
    before = np.concatenate([[0], np.cumsum(_value_bytes(items[offsets[0] : offsets[-1]]))])
    return np.diff(before[offsets - offsets[0]]) + 4 * np.diff(offsets)


def plain_copy(column: pa.Array) -> pa.Array:
    """Copies a column into memory of its own, with no dictionary or view and one kind of string, at any depth."""
    if isinstance(column, pa.DictionaryArray):
        used = pc.unique(column.indices).drop_null()
        values = (
            _views_at(column.dictionary, used) if column.dictionary.type in _VIEWS else column.dictionary.take(used)
        )
        return plain_copy(values).take(pc.index_in(column.indices, used))
    if column.type in _VIEWS and column.null_count:
        # Validation passes over the views of nulls, and a cast does not. Taking a null gives an empty view.
        column = _views_at(column, pa.array(np.arange(len(column)), mask=column.is_null().to_numpy(False)))
    if not column.type.num_fields:
        if column.type != plain_type(column.type):
            # By way of bytes, since a cast may check the UTF-8 or keep the memory.
            copy = pa.concat_arrays([as_bytes(column).cast(pa.large_binary())])
            return copy.cast(pa.binary()).view(plain_type(column.type))
        return pa.concat_arrays([column])
    nulls = column.is_null() if column.null_count else None
    if isinstance(column, pa.StructArray):
        children = [plain_copy(column.field(n)) for n in range(column.type.num_fields)]
        return pa.StructArray.from_arrays(children, [field.name for field in column.type], mask=nulls)
    if isinstance(column, pa.FixedSizeListArray):
        size = column.type.list_size
        items = plain_copy(column.values.slice(column.offset * size, len(column) * size))
        return pa.FixedSizeListArray.from_arrays(items, size, mask=nulls)
    if isinstance(column, pa.ListArray | pa.LargeListArray):
        offsets = column.offsets.to_numpy()
        items, offsets = plain_copy(column.values[offsets[0] : offsets[-1]]), offsets - offsets[0]
        if isinstance(column, pa.MapArray):
            return pa.MapArray.from_arrays(offsets, items.field(0), items.field(1), mask=nulls)
        return pa.ListArray.from_arrays(offsets.astype(np.int32), items, mask=nulls)
    raise pa.ArrowNotImplementedError(f"the type {column.type} cannot be read. Name the other columns")


def _views_at(values: pa.Array, indices: pa.Array) -> pa.Array:
    """Takes from views, which Arrow cannot. A view is 16 bytes that stay valid wherever they stand."""
    validity, views, *data = values.buffers()
    taken = pa.Array.from_buffers(pa.binary(16), len(values), [validity, views], offset=values.offset).take(indices)
    return pa.Array.from_buffers(values.type, len(taken), [*taken.buffers(), *data])
