"""Ordinary Beam elements (dicts, Rows and strings) as tables, and back."""

import collections
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.typehints.row_type import RowTypeConstraint
from apache_beam.typehints.schemas import named_fields_from_element_type
from apache_beam.utils.windowed_value import WindowedValue

from ..data.batch import Batch
from ..data.column_check import ColumnCheck
from ..data.columns import from_python, make_table
from ..data.problems import Problems
from ..data.provenance import NO_READER, PROVENANCE, ROWS_PATH, FileTally, Origin
from ..data.rejects import Filter, FilteredRows, Findings, ListKind, as_content, as_listed
from ..data.type_names import is_json, is_list
from ..errors import DataError
from ..job.reading import Destinations
from ..operations.operation import Operation, Outcome
from ..writer.accounts import ADDED, HANDED_ON, SEEN_BY
from .workers import reporting_failure

PAIR_KEY = "key"
LEDGER, CHECKS = "ledger", "checks"

_MAX_ROWS, _MAX_BYTES = 20_000, 8 << 20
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
    """Gives an element's fields. The key of a pair becomes one."""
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
    """Makes a table of the named fields, or all, of those that any record has."""
    present = {name: None for record in records for name in record}
    chosen = present if names is None else [name for name in dict.fromkeys(names) if name in present]
    return make_table(
        {str(name): from_python([_plain(record.get(name)) for record in records]) for name in chosen}, len(records)
    )


def _origin() -> Origin:
    return Origin(NO_READER, secrets.randbits(62), 0, 0, True)


def batch_of(records: Sequence[Mapping[str, Any]]) -> Batch:
    count = len(records)
    return Batch(_origin(), table_of(records), _no_places(count), (FileTally(0, ROWS_PATH, unit="file", read=count),))


def _no_places(count: int) -> pa.Table:
    columns = [np.zeros(count, np.int32), np.zeros(count, np.int64), pa.nulls(count, pa.string())]
    return pa.table(columns, schema=PROVENANCE)


def ledger_of(
    operation: Operation, records: Sequence[Mapping[str, Any]], outcome: Outcome, refused: Problems, step_id: str
) -> Batch:
    """Makes a batch without rows, for what an operation filtered, rejected and changed."""

    lists: dict[ListKind, Findings] = {**outcome.listed, "rejects": refused}
    listed = tuple(
        as_listed(kind, operation.step, 0, None, findings[row], as_content(dict(records[row])))
        for kind, findings in lists.items()
        for row in sorted(findings)
    )
    filtered = {Filter(operation.step, reason): len(rows) for reason, rows in outcome.dropped.items()}
    added = 0 if outcome.copies is None else len(records) - len(outcome.copies)
    if outcome.rows is not None:
        kept = len(np.unique(outcome.rows))
        added, filtered[operation.filter] = len(outcome.rows) - kept, len(records) - kept - len(outcome.problems)
    dropped = sum(filtered.values())
    given = len(records) + (added if outcome.rows is not None else 0)
    seen = {SEEN_BY + step_id: given} if operation.may_add_rows else {}
    tally = FileTally(0, ROWS_PATH, unit="file", read=len(refused) + dropped, filtered=dropped, rejected=len(refused))
    ledger = Batch.empty(_origin()).noting({**outcome.notes, ADDED: added, HANDED_ON: added, **seen})
    causes = np.repeat(np.arange(len(filtered), dtype=np.int32), list(filtered.values()))
    return ledger.replace(
        files=(tally,),
        listed=listed,
        filtered=dict(+collections.Counter(filtered)),
        filtered_rows=(FilteredRows(_no_places(dropped), list(filtered), causes),) if dropped else (),
    )


def beam_type(data_type: pa.DataType) -> Any:
    """Gives the type of a Row's field."""
    data_type = _ROW_TYPES.get(data_type, pa.float32() if data_type == pa.float16() else data_type)
    if is_json(data_type):
        return Any
    if pa.types.is_map(data_type):
        return Mapping[beam_type(data_type.key_type), beam_type(data_type.item_type)]  # type: ignore[misc]
    if is_list(data_type):
        return Sequence[beam_type(data_type.value_type)]  # type: ignore[misc]
    if pa.types.is_struct(data_type):
        return row_type({field.name: field.type for field in data_type})
    if pa.types.is_integer(data_type) or pa.types.is_floating(data_type):
        return _PYTHON_TYPES.get(data_type) or pa.array([], data_type).to_numpy().dtype.type
    return _PYTHON_TYPES.get(data_type, Any)


def row_type(types: Mapping[str, pa.DataType], before: Sequence[tuple[str, Any]] = ()) -> RowTypeConstraint:
    nullable = {name: beam.typehints.Optional[beam_type(data_type)] for name, data_type in types.items()}
    return RowTypeConstraint.from_fields(list((dict(before) | nullable).items()))


def schema_fields(element_type: Any) -> list[tuple[str, Any]] | None:
    try:
        return named_fields_from_element_type(element_type) or None
    except (TypeError, ValueError):
        return None


def as_row_values(values: list[Any], data_type: pa.DataType) -> list[Any]:
    """Turns structs into Rows, as they must be inside a Row."""
    if not pa.types.is_struct(data_type):
        return values
    return [None if value is None else beam.Row(**value) for value in values]


class BufferingFn(beam.DoFn):
    """Gathers ordinary elements, to work on a table at a time. It tells batches by their type, as hints get lost."""

    string_field = "text"
    destinations = Destinations()

    def on_batch(self, batch: Batch) -> Iterable[Any]:
        raise NotImplementedError

    def on_rows(self, elements: list[WindowedValue], records: list[Mapping[str, Any]]) -> Iterable[Any]:
        """Works on elements of one window, and yields windowed values."""
        raise NotImplementedError

    def record_of(self, element: Any) -> Mapping[str, Any]:
        return fields_of(element, self.string_field)

    def start_bundle(self) -> None:
        self._by_window: dict[Any, tuple[list[WindowedValue], list[Mapping[str, Any]]]] = {}
        self._held_rows = self._held_bytes = 0

    def process(
        self,
        element: Any,
        timestamp: Any = beam.DoFn.TimestampParam,
        window: Any = beam.DoFn.WindowParam,
        pane: Any = beam.DoFn.PaneInfoParam,
    ) -> Iterator[Any]:
        if isinstance(element, Batch):
            with reporting_failure(self.destinations.launches):
                yield from self.on_batch(element)
            return
        record = self.record_of(element)
        elements, records = self._by_window.setdefault(window, ([], []))
        elements.append(WindowedValue(element, timestamp, (window,), pane))
        records.append(record)
        self._held_rows += 1
        self._held_bytes += sum(len(value) for value in record.values() if isinstance(value, str | bytes | list))
        if self._held_rows >= _MAX_ROWS or self._held_bytes >= _MAX_BYTES:
            yield from self.finish_bundle()

    def finish_bundle(self) -> Iterator[Any]:
        gathered = self._by_window
        self.start_bundle()
        with reporting_failure(self.destinations.launches):
            for elements, records in gathered.values():
                yield from self.on_rows(elements, records)


def require_columns(checks: beam.PCollection, elements: beam.PCollection) -> None:
    """Fails the job if no row had a column that a step needs. Only a bounded whole can be judged."""
    if elements.is_bounded and elements.windowing.is_default():
        merged = checks | "MergeColumnChecks" >> beam.CombineGlobally(ColumnCheck.merge).without_defaults()
        _ = merged | "RequireColumns" >> beam.Map(_require_all)


def _require_all(check: ColumnCheck) -> None:
    with reporting_failure():
        check.require_all()
