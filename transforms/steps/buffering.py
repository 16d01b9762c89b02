"""Gathers ordinary elements so that they can be worked on a table at a time, each keeping its timestamp and window."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.utils.windowed_value import WindowedValue

from ..data.batch import Batch
from ..data.column_check import ColumnCheck
from ..writer.launch import Launch
from .elements import fields_of
from .failures import reporting_failure

LEDGER, CHECKS = "ledger", "checks"

_MAX_ROWS, _MAX_BYTES = 20_000, 8 << 20


class BufferingFn(beam.DoFn):
    """Decides by each element whether it is a batch, since Beam loses type hints easily."""

    string_field = "text"
    #: Of the jobs that it feeds.
    launches: Sequence[Launch] = ()

    def on_batch(self, batch: Batch) -> Iterable[Any]:
        raise NotImplementedError

    def on_rows(self, elements: list[WindowedValue], records: list[Mapping[str, Any]]) -> Iterable[Any]:
        """All of one window. What it yields must be windowed values."""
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
            with reporting_failure(self.launches):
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
        with reporting_failure(self.launches):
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
