"""Rejects: the records that earlier steps set aside, as dicts."""

import collections
from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from ..data.batch import Batch
from ..data.provenance import Origin
from .lineage import lineage, link_of, receive_ledgers
from .step import Elements, Step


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
