"""ToRows, FromRows and Rejects: between batches and ordinary Beam elements. No reject vanishes on the way."""

import collections
import keyword
from collections.abc import Iterator, Mapping
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.utils.windowed_value import WindowedValue

from ..data.batch import Batch
from ..data.columns import convert, whole, with_column
from ..data.json.columns import to_python
from ..data.problems import Problems, in_columns
from ..data.provenance import NO_READER, QUESTION, Origin
from ..data.type_names import parse_types
from ..errors import Advice, ConfigError, quoted
from ..writer.accounts import ADDED, HANDED_ON
from .arguments import OnError
from .elements import CHECKS, LEDGER, BufferingFn, as_row_values, batch_of, require_columns, row_type
from .lineage import Receiver, consume, lineage, link_of, receive_ledgers
from .step import Elements, Step
from .workers import count_unwritten

_UNRECEIVED = Advice("ToRows cannot carry that reject. Apply Rejects() or WriteDataset to this step's input or output")


class _ToRowsFn(BufferingFn):
    def __init__(self, types: Mapping[str, pa.DataType] | None, on_error: str) -> None:
        self._types, self._on_error = types, on_error
        self.ledger_receiver = self.input_receiver = Receiver()

    def on_rows(self, elements: list[WindowedValue], records: list[Mapping[str, Any]]) -> Iterator[Any]:
        if self._types is None:
            yield from (element.with_value(dict(record)) for element, record in zip(elements, records, strict=True))
            return
        # Positions, which such rows do not otherwise have, tell which of them are left.
        batch = batch_of(records)
        batch = batch.replace(
            provenance=batch.provenance.set_column(1, "position", pa.array(range(len(records)), pa.int64()))
        )
        batch, rows = self._rows(batch)
        yield from (
            elements[n].with_value(row) for n, row in zip(batch.provenance["position"].to_pylist(), rows, strict=True)
        )
        batch = batch.replace(listed=tuple(record._replace(position=None) for record in batch.listed))
        yield from (beam.pvalue.TaggedOutput(tag, elements[-1].with_value(value)) for tag, value in _remains(batch))

    def on_batch(self, batch: Batch) -> Iterator[Any]:
        batch, rows = self._rows(batch)
        if not self.destinations.launches:
            count_unwritten(batch)
        yield from rows
        yield from (beam.pvalue.TaggedOutput(tag, value) for tag, value in _remains(batch))

    def _rows(self, batch: Batch) -> tuple[Batch, list[Any]]:
        received = len(batch.rejects) if self.input_receiver.exists else 0
        if QUESTION in batch.provenance.column_names:
            batch = batch.replace(table=with_column(batch.table, QUESTION, whole(batch.provenance[QUESTION])))
        batch = batch if self._types is None else self._typed(batch, self._types)
        if len(batch.rejects) > received and not self.ledger_receiver.exists:
            raise batch.rejects[received].as_error(batch.tally(batch.rejects[received].file), _UNRECEIVED)
        values = {name: to_python(whole(batch.table[name])) for name in batch.table.column_names}
        for name, data_type in (self._types or {}).items():
            values[name] = as_row_values(values[name], data_type)
        make = dict if self._types is None else beam.Row
        return batch, [
            make(**{name: column[n] for name, column in values.items()}) for n in range(batch.table.num_rows)
        ]

    def _typed(self, batch: Batch, types: Mapping[str, pa.DataType]) -> Batch:
        batch, columns = batch.take_columns("ToRows", types)
        problems: dict[str, Problems] = {}
        for name, data_type in types.items():
            columns[name], problems[name] = convert(columns[name], data_type)
        return batch.replace(table=pa.table(columns)).refusing(
            in_columns(problems), "ToRows", self._on_error, batch.table
        )


def _remains(batch: Batch) -> list[tuple[str, Any]]:
    """Gives what is left of a batch once its rows have gone on by themselves."""
    files = tuple(tally._replace(read=tally.filtered + tally.rejected, added=0) for tally in batch.files)
    handed_on = {HANDED_ON: batch.table.num_rows} if batch.origin.reader != NO_READER else {}
    handed_on[ADDED] = sum(tally.added for tally in batch.files)
    ledger = Batch.empty(batch.origin).replace(
        files=files, listed=batch.listed, notes=batch.notes, filtered=batch.filtered, filtered_rows=batch.filtered_rows
    )
    return [(LEDGER, ledger.noting(handed_on)), (CHECKS, batch.columns)]


def _is_row_name(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name) and not name.startswith("_")


class ToRows(Step):
    """Turns batches into dicts, or with `schema={name: type}` into the Rows that Beam's own YAML transforms need.

    Ids in a Row are `list<int32>`. A value that does not fit the schema fails the job, or is rejected. Rejects go on to
    a later `WriteDataset` or `Rejects`; if nothing would receive one, the job fails.

    >>> batches | ToRows(schema={"text": "string", "input_ids": "list<int32>"})
    """

    schema: dict[str, str | pa.DataType] | None = None
    on_error: OnError = "fail"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._types = None if self.schema is None else parse_types(self.schema, "schema")
        if self.schema is not None and not self.schema:
            raise ConfigError("schema names no column.", "schema")
        for name, data_type in (self._types or {}).items():
            field_names = data_type.names if pa.types.is_struct(data_type) else []
            for part in [name, *field_names]:
                if not _is_row_name(part):
                    raise ConfigError(
                        f"A Row cannot have a field named {quoted(part)}. Rename it with MapBatches first.", "schema"
                    )

    def gives(self) -> Elements:
        return Elements.ROWS if self.schema else Elements.DICTS

    def is_repeatable(self) -> bool:
        return False

    def expand(self, pcoll: beam.PCollection) -> beam.PCollection:
        unpack = beam.ParDo(_ToRowsFn(self._types, self.on_error))
        outputs = pcoll | "Unpack" >> unpack.with_outputs(LEDGER, CHECKS, main="rows")
        rows, link = outputs.rows, link_of(outputs.rows)
        rows.element_type = (
            beam.typehints.Dict[str, beam.typehints.Any] if self._types is None else row_type(self._types)
        )
        link.step, link.ledger, unpack.fn.destinations = self.describe(), outputs[LEDGER], link.destinations
        consume(pcoll)
        unpack.fn.ledger_receiver, unpack.fn.input_receiver = link.ledger_receiver, link_of(pcoll).batch_receiver
        require_columns(outputs[CHECKS], pcoll)
        return rows


class _ToBatchesFn(BufferingFn):
    def __init__(self, column: str) -> None:
        self.string_field = column

    def on_batch(self, batch: Batch) -> Iterator[Batch]:
        yield batch

    def on_rows(self, elements: list[WindowedValue], records: list[Mapping[str, Any]]) -> Iterator[WindowedValue]:
        yield min(elements, key=lambda element: element.timestamp).with_value(batch_of(records))


def as_batches(pcoll: beam.PCollection, column: str = "text") -> beam.PCollection:
    return pcoll | "ToBatches" >> beam.ParDo(_ToBatchesFn(column)).with_output_types(Batch)


class FromRows(Step):
    """Turns dicts, Rows or strings (as the column `column`) into batches, so that the steps after it convert nothing.

    Such rows have no source position, and their order is not kept.

    >>> p | beam.Create(["a", "b"]) | FromRows() | ByteBPEEncode("openai-community/gpt2")
    """

    column: str = "text"

    def gives(self) -> Elements:
        return Elements.BATCHES

    def is_repeatable(self) -> bool:
        return False

    def expand(self, pcoll: beam.PCollection) -> beam.PCollection:
        batches = as_batches(pcoll, self.column)
        batches.element_type, link_of(batches).step = Batch, self.describe()
        return batches


def _ledger_only(element: Any) -> Iterator[Batch]:
    if isinstance(element, Batch) and element.files:
        yield Batch.empty(element.origin).replace(files=element.files, listed=tuple(element.rejects))


def _records(ledger: Batch, lines_before: int = 0) -> Iterator[dict[str, Any]]:
    return (reject.record(ledger.tally(reject.file).path, lines_before) for reject in ledger.rejects)


def _with_line_counts(ledger: Batch) -> Iterator[tuple[str, tuple[Origin, int, Batch | None]]]:
    """Keys a ledger by its file. A work unit that is a range has one file, so the ranges of a file meet."""
    yield (
        f"{ledger.origin.reader}-{ledger.files[0].file}",
        (ledger.origin, ledger.files[0].lines, ledger if ledger.rejects else None),
    )


def _numbered_records(keyed: tuple[str, Any]) -> Iterator[dict[str, Any]]:
    lines: collections.Counter[int] = collections.Counter()
    for origin, count, _ in keyed[1]:
        lines[origin.work_unit] += count
    for origin, _, ledger in keyed[1]:
        if ledger:
            earlier = (count for work_unit, count in lines.items() if work_unit < origin.work_unit)
            yield from _records(ledger, sum(earlier) if ledger.files[0].start else 0)


class Rejects(Step):
    """Gives each record that earlier steps rejected, as a dict.

    Its keys are `file`, `position`, `step`, `kind`, `reason` and `content`.

    >>> batches = p | ReadJsonl("data/", on_error="reject")
    >>> batches | Rejects() | beam.Map(print)
    """

    def gives(self) -> Elements:
        return Elements.DICTS

    def is_repeatable(self) -> bool:
        return False

    def expand(self, pcoll: beam.PCollection) -> beam.PCollection:
        carriers = [pcoll, *receive_ledgers(pcoll)]
        ledgers = [
            part | f"Ledger{n}" >> beam.FlatMap(_ledger_only).with_output_types(Batch)
            for n, part in enumerate(carriers)
        ]
        if not any(link.reader_number is not None for link in lineage(pcoll)):
            records = ledgers | beam.Flatten() | beam.FlatMap(_records)
        else:
            # A byte range learns its line numbers only from the ranges before it.
            whole_job = [
                part | f"Unwindow{n}" >> beam.WindowInto(beam.window.GlobalWindows()) for n, part in enumerate(ledgers)
            ]
            keyed = whole_job | beam.Flatten() | beam.FlatMap(_with_line_counts).with_output_types(tuple[str, Any])
            records = keyed | beam.GroupByKey() | beam.FlatMap(_numbered_records)
        link_of(records).ends_lineage = True
        return records
