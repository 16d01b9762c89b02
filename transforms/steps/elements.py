"""Ordinary Beam elements (dicts, Rows and strings) as tables, and back."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.typehints.row_type import RowTypeConstraint
from apache_beam.typehints.schemas import named_fields_from_element_type

from ..data.batch import Batch
from ..data.columns import from_python, make_table
from ..data.problems import Problem, Problems
from ..data.provenance import NO_READER, PROVENANCE, ROWS_PATH, FileTally, Origin
from ..data.rejects import Filter, Reject, as_content
from ..data.type_names import is_json, is_list
from ..errors import DataError
from ..operations.operation import Operation, Outcome
from ..writer.accounts import ADDED, HANDED_ON, SEEN_BY
from .failures import reporting_failure

PAIR_KEY = "key"
_PYTHON_TYPES = {pa.string(): str, pa.binary(): bytes, pa.bool_(): bool, pa.int64(): int, pa.float64(): float}
# Rows have no unsigned or half-width types.
_ROW_TYPES = {pa.uint8(): pa.int16(), pa.uint16(): pa.int32(), pa.uint32(): pa.int64(), pa.uint64(): pa.int64()}


def is_row(element: Any) -> bool:
    return not isinstance(element, Mapping) and hasattr(element, "_asdict")


def is_pair(element: Any) -> bool:
    return type(element) is tuple and len(element) == 2


def without_key(element: Any) -> Any:
    return element[1] if is_pair(element) else element


def fields_of(element: Any, string_field: str) -> Mapping[str, Any]:
    """The key of a pair becomes a field."""
    if is_pair(element) and not is_pair(element[1]):
        if PAIR_KEY not in (fields := fields_of(element[1], string_field)):
            return {PAIR_KEY: element[0], **fields}
        with reporting_failure():
            raise DataError(f'The key of a pair becomes the column "key", and this has one: {str(element)[:100]}.')
    if isinstance(element, Mapping):
        return element
    if isinstance(element, str) or element is None:
        return {string_field: element}
    if is_row(element):
        return element._asdict()
    with reporting_failure():  # not around the call, which is made for every element
        found = f"{type(element).__name__}: {str(element)[:100]}"
        raise DataError(f"Expected dicts, Rows or strings, alone or as (key, value), and found {found}.")


def _plain(value: Any) -> Any:
    return {name: _plain(item) for name, item in value._asdict().items()} if hasattr(value, "_asdict") else value


def table_of(records: Sequence[Mapping[str, Any]], names: Sequence[str] | None = None) -> pa.Table:
    """The named fields, or all, of those that any record has."""
    present = {name: None for record in records for name in record}
    chosen = present if names is None else [name for name in dict.fromkeys(names) if name in present]
    return make_table(
        {str(name): from_python([_plain(it.get(name)) for it in records]) for name in chosen}, len(records)
    )


def _origin() -> Origin:
    return Origin(NO_READER, secrets.randbits(62), 0, 0, True)


def batch_of(records: Sequence[Mapping[str, Any]]) -> Batch:
    count = len(records)
    provenance = pa.table(
        [np.zeros(count, np.int32), np.zeros(count, np.int64), pa.nulls(count, pa.string())], schema=PROVENANCE
    )
    return Batch(_origin(), table_of(records), provenance, (FileTally(0, ROWS_PATH, unit="file", read=count),))


def ledger_of(
    operation: Operation, records: Sequence[Mapping[str, Any]], outcome: Outcome, refused: Problems, step_id: str
) -> Batch:
    """A batch without rows, for what an operation filtered, rejected and changed."""

    def as_rejects(problems: Problems) -> tuple[Reject, ...]:
        return tuple(
            Reject(0, None, operation.step, problems[n], as_content(dict(records[n]))) for n in sorted(problems)
        )

    filtered = {Filter(operation.step, reason): len(rows) for reason, rows in outcome.dropped.items()}
    added = 0 if outcome.copies is None else len(records) - len(outcome.copies)
    if outcome.rows is not None:
        kept = len(np.unique(outcome.rows))
        added, filtered[operation.filter] = len(outcome.rows) - kept, len(records) - kept - len(outcome.problems)
    dropped = sum(filtered.values())
    given = len(records) + (added if outcome.rows is not None else 0)
    seen = {SEEN_BY + step_id: given} if operation.may_add_rows else {}
    contaminated = tuple(
        Reject(0, None, operation.step, Problem(reason, reason), outcome.matches[row])
        for reason, rows in outcome.dropped.items()
        for row in rows.tolist()
        if row in outcome.matches
    )
    tally = FileTally(0, ROWS_PATH, unit="file", read=len(refused) + dropped, filtered=dropped, rejected=len(refused))
    return (
        Batch.empty(_origin())
        .noting({**outcome.notes, ADDED: added, HANDED_ON: added, **seen})
        .replace(
            files=(tally,),
            rejects=as_rejects(refused),
            filtered={why: count for why, count in filtered.items() if count},
            contaminated=contaminated,
            nulled=as_rejects(outcome.nulled),
        )
    )


def beam_type(data_type: pa.DataType) -> Any:
    """The type of a Row's field."""
    data_type = _ROW_TYPES.get(data_type, pa.float32() if data_type == pa.float16() else data_type)
    if is_json(data_type):
        return Any
    if pa.types.is_map(data_type):
        return Mapping[beam_type(data_type.key_type), beam_type(data_type.item_type)]  # type: ignore[misc]
    if is_list(data_type):
        return Sequence[beam_type(data_type.value_type)]  # type: ignore[misc]
    if pa.types.is_struct(data_type):
        return row_type({field.name: field.type for field in data_type})
    return _PYTHON_TYPES.get(data_type) or data_type.to_pandas_dtype()


def row_type(types: Mapping[str, pa.DataType], before: Sequence[tuple[str, Any]] = ()) -> RowTypeConstraint:
    nullable = {name: beam.typehints.Optional[beam_type(it)] for name, it in types.items()}
    return RowTypeConstraint.from_fields(list((dict(before) | nullable).items()))


def schema_fields(element_type: Any) -> list[tuple[str, Any]] | None:
    try:
        return named_fields_from_element_type(element_type) or None
    except (TypeError, ValueError):
        return None


def as_row_values(values: list[Any], data_type: pa.DataType) -> list[Any]:
    """Inside a Row, a struct is a Row too."""
    if not pa.types.is_struct(data_type):
        return values
    return [None if value is None else beam.Row(**value) for value in values]
