"""The fields of a table's rows as Python objects, with keys in the order that they were written."""

import json
import re
from typing import Any

import pyarrow as pa

from ..data.columns import as_strings, plain, select
from ..data.json.columns import dumps, loads, to_python
from ..data.type_names import is_json
from . import _records
from .fields import Fields

_SURROGATE = re.compile("[\ud800-\udfff]")


def records_in(table: pa.Table, fields: Fields) -> list[dict[str, Any]]:
    """Gives the fields of each row that can matter to its chat, by their paths, and without those that are null.

    If the chat is inside a column, as `json/messages` is, the fields beside it there count too.
    """
    inner = next((name for name in fields.main_names if "/" in name and name not in table.column_names), "")
    parent = inner.rpartition("/")[0]
    records: list[dict[str, Any]] = [{} for _ in range(table.num_rows)]
    if parent and (holder := select(table, parent)) is not None:
        for record, value in zip(records, _values(holder), strict=True):
            if type(value) is dict:
                record |= {f"{parent}/{key}": item for key, item in value.items() if item is not None}
    named = [name for name in fields.names if not parent or name.rpartition("/")[0] != parent]
    for name in dict.fromkeys([*named, *filter(fields.looks_at, table.column_names)]):
        if (column := select(table, name)) is not None:
            for record, value in zip(records, _values(column), strict=True):
                if value is not None:
                    record[name] = value
    return records


def _values(column: pa.Array) -> list[Any]:
    if pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type):
        texts, undecodable = as_strings(column)
        return [column[row].as_py() if row in undecodable else text for row, text in enumerate(texts.to_pylist())]
    if is_json(column.type):
        texts = plain(column.storage)
        parsed = _records.plain_lists(texts)
        others = iter(texts.filter(pa.array([found is None for found in parsed], pa.bool_())).to_pylist())
        return [found or (None if (text := next(others)) is None else loads(text)) for found in parsed]
    if not pa.types.is_nested(column.type):
        return to_python(column)
    return [_as_json_has_it(value, column.type) for value in to_python(column)]


def _as_json_has_it(value: Any, kind: pa.DataType) -> Any:
    """Converts a nested value. A struct has every key that any row has, so its nulls are keys that this row lacked."""
    if value is None or type(value) in (bool, int, float):
        return value
    if is_json(kind):
        return loads(value)
    if pa.types.is_struct(kind):
        return {key: _as_json_has_it(item, kind.field(key).type) for key, item in value.items() if item is not None}
    if pa.types.is_map(kind):
        return {str(key): _as_json_has_it(item, kind.item_type) for key, item in dict(value).items()}
    if type(value) is list:
        return [_as_json_has_it(item, kind.value_type) for item in value]
    return value if type(value) is str else json.loads(dumps(value))


def without_surrogates(text: str) -> tuple[str, int]:
    """Replaces each half of a surrogate pair, which JSON can spell, and counts them."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return _SURROGATE.subn("\ufffd", text)
    return text, 0
