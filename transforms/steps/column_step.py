"""The one mechanism by which every column transform takes batches and ordinary elements alike."""

import collections
import dataclasses
import logging
import traceback
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY
from typing import Any, Self

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.typehints.row_type import RowTypeConstraint
from apache_beam.utils.windowed_value import WindowedValue

from ..data.batch import Batch
from ..data.column_check import ColumnCheck
from ..data.columns import roots, select
from ..data.json.columns import to_python
from ..data.problems import Problems
from ..errors import Advice, ConfigError, DataError
from ..operations.operation import Operation, Outcome
from .arguments import Keys
from .elements import (
    CHECKS,
    LEDGER,
    BufferingFn,
    as_row_values,
    is_pair,
    is_row,
    ledger_of,
    require_columns,
    row_type,
    schema_fields,
    table_of,
    without_key,
)
from .lineage import Receiver, link_of
from .step import Step
from .workers import count_unwritten, stage_files

_BAD = "bad"
_HANDLE_ERRORS = Advice("To set such rows aside, use with_exception_handling(), or error_handling in YAML")
_RECEIVE_REJECTS = Advice(
    "To set such rows aside, use Rejects or WriteDataset after this step, or with_exception_handling(), or "
    "error_handling in YAML: nothing would receive them now"
)


_NO_DEAD_LETTERS = (
    "with_exception_handling and error_handling are for ordinary elements, and this step gets tokenbeam's batches. "
    'Set on_error to "reject" and take the bad records from Rejects, or put ToRows before it.'
)


class _ApplyFn(BufferingFn):
    def __init__(self, operation: Operation, dead_letter: bool) -> None:
        self.operation, self._dead_letter = operation, dead_letter
        self._id = uuid.uuid4().hex
        self.string_field = operation.text_column
        self.ledger_receiver = Receiver()

    def setup(self) -> None:
        self.operation.setup([launch.staging for launch in self.destinations.launches])

    def record_of(self, element: Any) -> Mapping[str, Any]:
        return super().record_of(without_key(element))

    def on_batch(self, batch: Batch) -> Iterator[Batch]:
        if self._dead_letter:
            raise DataError(f"{self.operation.step}: {_NO_DEAD_LETTERS}")
        yield self.operation.apply(batch)

    def on_rows(self, elements: list[WindowedValue], records: list[Mapping[str, Any]]) -> Iterator[Any]:
        inputs, last = self.operation.inputs, elements[-1]
        table = table_of(records, None if inputs is None else [root for name in inputs for root in roots(name)])
        found = {name: select(table, name) for name in self.operation.required_columns}
        existing = list({str(name): None for record in records for name in record})
        check = ColumnCheck.of(
            self.operation.step, {name: column is not None for name, column in found.items()}, existing
        )
        yield beam.pvalue.TaggedOutput(CHECKS, last.with_value(check))
        outcome = self.operation.compute(
            {n: pa.nulls(len(records)) if cells is None else cells for n, cells in found.items()}, table
        )
        if outcome.copies is not None:
            rows = np.repeat(np.arange(len(records)), outcome.copies).tolist()
            elements, records = [elements[row] for row in rows], [records[row] for row in rows]
        yield from self._bad_rows(elements, records, outcome)
        yield from _good_rows(elements, records, outcome)

    def _bad_rows(
        self, elements: list[WindowedValue], records: list[Mapping[str, Any]], outcome: Outcome
    ) -> Iterator[Any]:
        step, refused = self.operation.step, Problems()
        bad = outcome.undecided | outcome.unfit | outcome.problems
        if bad and self._dead_letter:
            outcome = dataclasses.replace(outcome, dropped=outcome.dropped | {"dead letter": np.array(list(bad))})
        for row, problem in sorted(bad.items()):
            rejects = self.operation.on_error == "reject" or row not in outcome.problems
            if self._dead_letter:
                error = DataError(str(problem))
                details = (DataError, repr(error), traceback.format_exception(error))
                yield beam.pvalue.TaggedOutput(_BAD, elements[row].with_value((elements[row].value, details)))
            elif rejects and self.ledger_receiver.exists and row not in outcome.undecided:
                refused[row] = problem
            else:
                set_aside = None if row in outcome.undecided else _RECEIVE_REJECTS if rejects else _HANDLE_ERRORS
                raise DataError(
                    f"{step}, element {str(elements[row].value)[:200]}: {problem.reason}.",
                    advice=list(filter(None, [problem.advice, set_aside])),
                )
        ledger = ledger_of(self.operation, records, outcome, refused, self._id)
        if not self.destinations.launches:
            count_unwritten(ledger)
        if ledger.files[0].read or ledger.notes or ledger.listed:
            yield beam.pvalue.TaggedOutput(LEDGER, elements[-1].with_value(ledger))


def _good_rows(elements: list[WindowedValue], records: list[Mapping[str, Any]], outcome: Outcome) -> Iterator[Any]:
    """Gives the new elements. A Row stays a Row, and anything else becomes a dict. A pair keeps its key."""
    values = {name: to_python(column) for name, column in outcome.columns.items()}
    row_values = {}
    if any(is_row(without_key(element.value)) for element in elements):
        row_values = {name: as_row_values(values[name], column.type) for name, column in outcome.columns.items()}
    kept = range(len(records)) if outcome.rows is None else outcome.rows.tolist()
    gone = {row for rows in outcome.dropped.values() for row in rows.tolist()}
    gone.update(outcome.problems, outcome.unfit, outcome.undecided)
    for place, row in enumerate(kept):
        if row in gone:
            continue
        given = elements[row].value
        as_row = is_row(without_key(given))
        new_columns = row_values if as_row else values
        fields = {name: column[place] for name, column in new_columns.items()}
        if outcome.rows is None:  # or else the new columns are the whole row
            fields = {**records[row], **fields}
        value = beam.Row(**fields) if as_row else fields
        yield elements[row].with_value((given[0], value) if is_pair(given) else value)


def _as_error_row(bad: tuple[Any, tuple[type, str, list[str]]]) -> beam.Row:
    element, (_, message, stack) = bad
    return beam.Row(element=element, msg=message, stack="".join(stack))


class ColumnStep(Step):
    _: KW_ONLY
    error_handling: dict[str, Any] | None = None

    @classmethod
    def option_keys(cls) -> Mapping[str, Keys]:
        return {"error_handling": Keys(["output"])}

    def __post_init__(self) -> None:
        super().__post_init__()
        self._dead_letter_tags: tuple[str, str] | None = None

    def part(self) -> Operation:
        raise NotImplementedError

    @property
    def _has_dead_letters(self) -> bool:
        return bool(self.error_handling or self._dead_letter_tags)

    def with_exception_handling(self, main_tag: str = "good", dead_letter_tag: str = "bad", **others: Any) -> Self:
        """Makes it give `good, bad` for ordinary elements, where bad holds `(element, (type, message, traceback))`."""
        for option in others:
            hint = " To limit the share of bad records, use WriteDataset's max_reject_rate." * (option == "threshold")
            raise ConfigError(f"{type(self).__name__}.with_exception_handling does not take {option}.{hint}", option)
        self._dead_letter_tags = main_tag, dead_letter_tag
        return self

    def expand(self, pcoll: beam.PCollection) -> Any:
        operation = self.part()
        if self._has_dead_letters and link_of(pcoll).may_hold_batches:
            raise ConfigError(f"{operation.step}: {_NO_DEAD_LETTERS}", "error_handling")
        for warning in operation.warnings:
            logging.getLogger(__name__).warning(warning)
        stage_files(pcoll.pipeline, operation.shipped_files)
        apply = beam.ParDo(_ApplyFn(operation, self._has_dead_letters))
        outputs = pcoll | "Apply" >> apply.with_outputs(_BAD, LEDGER, CHECKS, main="good")
        good, bad, link = outputs.good, outputs[_BAD], link_of(outputs.good)
        good.element_type, link.step = self._output_type(pcoll.element_type, operation), self.describe()
        apply.fn.destinations, link.column_fn, link.transform = link.destinations, apply.fn, self
        if pcoll.element_type is not Batch:
            link.ledger, apply.fn.ledger_receiver = outputs[LEDGER], link.ledger_receiver
            require_columns(outputs[CHECKS], pcoll)
        if self.error_handling:
            fields = [("element", pcoll.element_type), ("msg", str), ("stack", str)]
            errors = bad | "AsErrorRows" >> beam.Map(_as_error_row).with_output_types(
                RowTypeConstraint.from_fields(fields)
            )
            return {"good": good, self.error_handling["output"]: errors}
        if self._dead_letter_tags:
            return collections.namedtuple("Outputs", self._dead_letter_tags)(good, bad)  # type: ignore[call-arg]
        return good

    @staticmethod
    def _output_type(input_type: Any, operation: Operation) -> Any:
        if input_type is Batch:
            return Batch
        fields = schema_fields(input_type)
        if fields is None or operation.output_types is None:
            return beam.typehints.Any
        return row_type(operation.output_types, fields)
