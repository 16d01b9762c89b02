"""Finding columns, and bringing them to a type without losing or inventing anything."""

import contextlib
import functools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import quoted
from .json import columns as json_columns
from .problems import Problem, Problems
from .type_names import JSON, is_json, is_list, type_name, with_article

_FLOAT_LIMITS = {16: 65520.0, 32: 2.0**128 - 2.0**103, 64: math.inf}


def roots(name: str) -> list[str]:
    """Lists the columns that a name such as `a/b/c` may lie in, the exact name first."""
    parts = name.split("/")
    return ["/".join(parts[:count]) for count in range(len(parts), 0, -1)]


def whole(column: pa.ChunkedArray) -> pa.Array:
    """Joins the chunks. Unlike `combine_chunks`, it does not copy a single one."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def select(table: pa.Table, name: str) -> pa.Array | None:
    """Gives the column of that name, else the field that `column/field` reaches, else None."""
    for root in roots(name):
        if root in table.column_names:
            column = whole(table[root])
            if (found := _reach(column, name[len(root) + 1 :]) if root != name else column) is not None:
                return found
    return None


def _reach(column: pa.Array, path: str) -> pa.Array | None:
    for root in roots(path):
        if is_json(column.type):
            field = json_columns.field_of(column, root)
        elif pa.types.is_struct(column.type) and column.type.get_field_index(root) >= 0:
            field = pc.struct_field(column, [column.type.get_field_index(root)])
        elif pa.types.is_map(column.type) and pa.types.is_string(column.type.key_type):
            has_key = pc.map_lookup(column, root, "all").null_count < len(column)
            field = pc.map_lookup(column, root, "last") if has_key else None
        else:
            field = None
        if field is not None and (found := field if root == path else _reach(field, path[len(root) + 1 :])) is not None:
            return found
    return None


def with_column(table: pa.Table, name: str, column: pa.Array) -> pa.Table:
    if name in table.column_names:
        return table.set_column(table.column_names.index(name), name, column)
    return table.append_column(name, column)


def renamed(table: pa.Table, names: Mapping[str, str], found: Mapping[str, pa.Array]) -> tuple[pa.Table, Problems]:
    """Renames columns, which `found` has by their old names. A row with a value under both names is a problem."""
    columns = {name: whole(table[name]) for name in table.column_names}
    result = {names.get(name, name): column for name, column in columns.items()}
    problems = Problems()
    for old, new in names.items():
        result[new] = found[old]
        if new in columns and new not in names:
            both = pc.indices_nonzero(pc.and_(found[old].is_valid(), columns[new].is_valid())).to_pylist()
            reason = f"{quoted(old)} cannot be renamed to {quoted(new)}, since the row has both"
            problems |= dict.fromkeys(both, Problem("a column under two names", reason))
            result[new] = _first_present(found[old], columns[new])
    return make_table(result, table.num_rows), problems


def _first_present(first: pa.Array, second: pa.Array) -> pa.Array:
    tables = [pa.table({"_": plain(column)}) for column in (first, second)]
    inexact = [name for table in tables for name in inexact_as_floats(table)]
    common = unify((table.schema for table in tables), inexact)
    joined = pa.concat_tables([conform_table(table, common) for table in tables])["_"]
    return whole(joined.take(np.arange(len(first)) + len(first) * first.is_null().to_numpy(zero_copy_only=False)))


def make_table(columns: dict[str, pa.Array], rows: int) -> pa.Table:
    """Makes a table that has its number of rows even if there are no columns."""
    return pa.table(columns) if columns else pa.table({"_": pa.nulls(rows)}).select([])


def plain_type(data_type: pa.DataType) -> pa.DataType:
    """Gives one spelling for each of Arrow's several kinds of string and of bytes."""
    if pa.types.is_dictionary(data_type):
        return plain_type(data_type.value_type)
    if data_type in (pa.large_string(), pa.string_view()):
        return pa.string()
    return pa.binary() if data_type in (pa.large_binary(), pa.binary_view()) else data_type


def plain(column: pa.Array) -> pa.Array:
    return column if column.type == plain_type(column.type) else column.cast(plain_type(column.type))


def as_strings(column: pa.Array) -> tuple[pa.Array, dict[int, str]]:
    """Converts to strings. A row that is none becomes null, and the dict says what it is instead."""
    column = plain(column)
    if pa.types.is_string(column.type):
        return column, {}
    if is_json(column.type):
        return json_columns.strings_in(column)
    if pa.types.is_binary(column.type):
        try:
            return column.cast(pa.string()), {}
        except pa.ArrowInvalid:
            texts = [_decoded(value) for value in column.to_pylist()]
            bad = [row for row, text in enumerate(texts) if text is None and column[row].is_valid]
            return pa.array(texts, pa.string()), dict.fromkeys(bad, "bytes that are not UTF-8")
    present = pc.indices_nonzero(column.is_valid()).to_pylist()
    return pa.nulls(len(column), pa.string()), dict.fromkeys(present, with_article(column.type))


def _decoded(value: bytes | None) -> str | None:
    with contextlib.suppress(UnicodeDecodeError):
        return None if value is None else value.decode()
    return None


def convert(column: pa.Array, wanted: pa.DataType) -> tuple[pa.Array, Problems]:
    """Converts to a declared type. A misfit becomes null and a problem: "7" is no integer, nor 7 a string."""
    column = plain(column)
    if column.type == wanted or column.null_count == len(column):
        return conform(column if column.type == wanted else pa.nulls(len(column)), wanted), {}
    if is_json(wanted):
        return conform(column, wanted), {}
    if pa.types.is_string(wanted):
        texts, others = as_strings(column)
        return texts, {row: Problem("not a string", f"{found} is not a string") for row, found in others.items()}
    if _casts_exactly(column.type, wanted):
        with contextlib.suppress(pa.ArrowInvalid):
            return column.cast(wanted), {}
    values, problems = json_columns.to_python(column), {}
    for row, value in enumerate(values):
        try:
            values[row] = _coerce(value, wanted)
        except (TypeError, ValueError, OverflowError):
            kind = f"not {with_article(wanted)}"
            values[row], problems[row] = None, Problem(kind, f"{quoted(json_columns.dumps(value))} is {kind}")
    return pa.array(values, wanted), problems


def _casts_exactly(source: pa.DataType, target: pa.DataType) -> bool:
    """Tells whether Arrow's safe cast either keeps every value or fails."""
    if is_list(source) and is_list(target):
        return _casts_exactly(source.value_type, target.value_type)
    return pa.types.is_integer(source) and (pa.types.is_integer(target) or target == pa.float64())


def _coerce(value: Any, wanted: pa.DataType) -> Any:
    if value is None:
        return None
    if pa.types.is_map(wanted) and isinstance(value, dict):
        keys = map(int, value) if pa.types.is_integer(wanted.key_type) else value  # JSON's keys are all strings
        return [
            (_coerce(key, wanted.key_type), _coerce(item, wanted.item_type))
            for key, item in zip(keys, value.values(), strict=True)
        ]
    if is_list(wanted) and isinstance(value, list):
        return [_coerce(item, wanted.value_type) for item in value]
    if pa.types.is_struct(wanted) and isinstance(value, dict):
        return {field.name: _coerce(value.get(field.name), field.type) for field in wanted}
    if pa.types.is_string(wanted) and isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if pa.types.is_floating(wanted) and type(value) in (int, float):
        if math.isfinite(value) and abs(value) >= _FLOAT_LIMITS[wanted.bit_width]:
            raise OverflowError
        return float(value)
    if pa.types.is_integer(wanted) and type(value) in (int, float) and value == int(value):
        value = int(value)
    elif pa.types.is_nested(wanted) or pa.types.is_integer(wanted) or pa.types.is_floating(wanted):
        raise TypeError
    pa.scalar(value, wanted)
    return value


def from_python(values: Sequence[Any]) -> pa.Array:
    """Makes a column of Python values. Mixed types and objects are carried as JSON, so 1 never turns into 1.0."""
    kinds = {type(value) for value in values} - {type(None)}
    if kinds == {str, bytes}:
        with contextlib.suppress(UnicodeEncodeError):
            texts, undecodable = as_strings(as_bytes := pa.array(values, pa.binary()))
            return as_bytes if undecodable else texts
    if kinds == {list}:
        kinds = {type(item) for value in values if value for item in value} - {type(None)}
    if len(kinds) <= 1 and not kinds & {dict, list}:
        with contextlib.suppress(pa.ArrowException, OverflowError, TypeError, UnicodeEncodeError):
            return pa.array(values)
    return json_columns.as_json(pa.array([None if v is None else json_columns.dumps(v) for v in values], pa.string()))


def inexact_as_floats(table: pa.Table) -> list[str]:
    """Names the integer columns that a float column could not hold."""
    integers = (name for name in table.column_names if pa.types.is_integer(table[name].type))
    return [name for name in integers if not json_columns.fits_a_float(table[name])]


def unify(schemas: Iterable[pa.Schema], inexact: Collection[str] = ()) -> pa.Schema:
    """Gives one schema for all batches, with columns in the order first seen. Types that cannot meet become JSON."""
    types: dict[str, pa.DataType] = {}
    for schema in schemas:
        for field in schema:
            types[field.name] = _common(types.get(field.name, field.type), field.type, field.name in inexact)
    return pa.schema(types)


def _common(a: pa.DataType, b: pa.DataType, inexact: bool) -> pa.DataType:
    if a == b or pa.types.is_null(b):
        return a
    if pa.types.is_null(a):
        return b
    if is_list(a) and is_list(b):
        items = _common(a.value_type, b.value_type, inexact=True)
        return JSON if is_json(items) else pa.list_(items)
    numbers = all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in (a, b))
    if numbers and pa.types.is_integer(a) != pa.types.is_integer(b):
        return JSON if inexact else pa.float64()
    if inexact and pa.uint64() in (a, b):
        return JSON
    try:
        # Arrow would also promote strings to bytes, and times and nested numbers to types that cannot hold them all.
        schemas = [pa.schema([("_", kind)]) for kind in (a, b)]
        return pa.unify_schemas(schemas, promote_options="permissive" if numbers else "default")[0].type
    except pa.ArrowException:
        return JSON


def conform(column: pa.Array, wanted: pa.DataType) -> pa.Array:
    """Converts to the type that `unify` chose."""
    if column.type == wanted:
        return column
    if is_json(wanted):
        return json_columns.as_json(json_columns.to_json_texts(column))
    return pa.nulls(len(column), wanted) if pa.types.is_null(column.type) else column.cast(wanted)


def conform_table(table: pa.Table, schema: pa.Schema) -> pa.Table:
    columns, present = {}, set(table.column_names)
    nulls = functools.cache(functools.partial(conform, pa.nulls(table.num_rows)))  # absent columns share their memory
    for field in schema:
        found = table[field.name].chunks if field.name in present else [nulls(field.type)]
        columns[field.name] = pa.chunked_array([conform(chunk, field.type) for chunk in found], field.type)
    return make_table(columns, table.num_rows)


def describe(table: pa.Table) -> str:
    return ", ".join(f"{quoted(field.name)} ({type_name(field.type)})" for field in table.schema) or "none"
