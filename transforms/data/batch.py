"""The element that flows between transforms: some MB of rows, with an account of what became of the others."""

import collections
import dataclasses
import hashlib
import pickle
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from ..errors import Advice
from .column_check import ColumnCheck
from .columns import make_table, select, whole
from .json.columns import to_python
from .problems import Problem, Problems
from .provenance import PROVENANCE, QUESTION, RECORD, FileTally, Origin, StoredIds
from .rejects import SET_ASIDE, Filter, FilteredRows, Findings, Listed, ListKind, Reject, as_content, as_listed
from .take import take_rows, take_sharing
from .tokens import IdColumn

_DIGEST_BYTES = 32
_KEPT = -1


class DamagedBatch(RuntimeError):
    """A batch that changed between two steps. The data is not to blame, so a runner's retry can mend it."""


def _as_stream(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


class HeldIn(NamedTuple):
    split: str
    held_out: float  # the fraction that the rule of their dataset has held out


@dataclasses.dataclass(frozen=True, eq=False)
class Batch:
    origin: Origin
    table: pa.Table
    provenance: pa.Table  # of each row of `table`
    files: tuple[FileTally, ...]
    listed: tuple[Listed, ...] = ()  # for the dataset's lists of records, of every kind
    notes: Mapping[str, int] = dataclasses.field(default_factory=dict)  # counts of things changed but not lost
    columns: ColumnCheck = dataclasses.field(default_factory=ColumnCheck)
    id_columns: Mapping[str, IdColumn] = dataclasses.field(default_factory=dict)  # by name
    filtered: Mapping[Filter, int] = dataclasses.field(default_factory=dict)  # adds up to what `files` count
    filtered_rows: tuple[FilteredRows, ...] = ()
    input_names: Sequence[str] = ()  # of the records' fields as they were read, for messages
    held_in: HeldIn | None = None  # given if the rows come from a dataset, and keep its split
    stored_ids: StoredIds | None = None  # known only until the batch leaves its process

    @classmethod
    def empty(cls, origin: Origin) -> Self:
        return cls(origin, make_table({}, 0), PROVENANCE.empty_table(), ())

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    @property
    def rejects(self) -> list[Reject]:
        return [record for record in self.listed if isinstance(record, Reject) and record.kind == "rejects"]

    def tally(self, file: int) -> FileTally:
        return next(tally for tally in self.files if tally.file == file)

    def take_columns(self, step: str, names: Iterable[str]) -> tuple[Self, dict[str, pa.Array]]:
        """Gives the named columns, null where the batch lacks them, and the batch with that noted."""
        found = {name: select(self.table, name) for name in names}
        columns = {name: pa.nulls(self.table.num_rows) if cells is None else cells for name, cells in found.items()}
        # A batch without rows proves nothing.
        known = {name: cells is not None for name, cells in found.items()} if self.table.num_rows else {}
        check = ColumnCheck.of(step, known, self.table.column_names)
        return self.replace(columns=ColumnCheck.merge([self.columns, check])), columns

    def by_file(self, amounts: np.ndarray) -> list[int]:
        """Adds up an amount for each row, in the order of `files`."""
        places = self.of_each_row(np.arange(len(self.files)))
        return np.bincount(places, amounts, len(self.files)).astype(np.int64).tolist()

    def of_each_row(self, values: np.ndarray) -> np.ndarray:
        """Turns a value for each of `files` into one for each row."""
        return values[np.searchsorted([tally.file for tally in self.files], self.provenance["file"].to_numpy())]

    def noting(self, notes: Mapping[str, int]) -> Self:
        return self.replace(notes=dict(collections.Counter(self.notes) + collections.Counter(notes)))

    def keeping(self, rows: np.ndarray, why: Filter) -> Self:
        """Keeps the given rows, in that order. The others count as filtered, and a row that comes again as added."""
        causes = np.zeros(self.table.num_rows, np.int32)
        causes[rows] = _KEPT
        return self._filtering(rows, [why], causes)

    def dropping(self, step: str, rows_by_reason: Mapping[str, np.ndarray]) -> Self:
        """Filters rows. One that is given under several reasons counts under the last."""
        causes = np.full(self.table.num_rows, _KEPT, np.int32)
        for number, rows in enumerate(rows_by_reason.values()):
            causes[rows] = number
        filters = [Filter(step, reason) for reason in rows_by_reason]
        return self._filtering(np.flatnonzero(causes == _KEPT), filters, causes)

    def _filtering(self, rows: np.ndarray, filters: Sequence[Filter], causes: np.ndarray) -> Self:
        kept, gone = self._taking(rows, others="filtered"), np.flatnonzero(causes != _KEPT)
        if not len(gone):
            return kept
        filtered, files = collections.Counter(self.filtered), self.of_each_row(np.arange(len(self.files)))
        pairs, counts = np.unique(files[gone] * len(filters) + causes[gone], return_counts=True)
        for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
            filtered[filters[pair % len(filters)]._replace(source=self.files[pair // len(filters)].source)] += count
        more = FilteredRows(self.provenance.select(PROVENANCE.names).take(gone), filters, causes[gone])
        return kept.replace(filtered=dict(filtered), filtered_rows=(*self.filtered_rows, more))

    def listing(self, kind: ListKind, findings: Findings, step: str, shown: pa.Table) -> Self:
        """Adds rows to one of the dataset's lists, with their content as `shown` has it."""
        rows = np.array(sorted(findings), np.int64)
        # Of several rows of one chat, which all hold its record, only the first has its content.
        records = self.parts()[1][rows] if QUESTION in self.provenance.column_names else rows
        firsts = np.unique(records, return_index=True)[1]
        has_content = shown.num_columns and any(isinstance(finding, Problem) for finding in findings.values())
        some = take_rows(shown, rows[firsts]) if has_content else make_table({}, 0)
        cells = {name: to_python(whole(some[name])) for name in some.column_names}
        contents = {
            first: {name: as_content(values[n]) for name, values in cells.items()}
            for n, first in enumerate(firsts.tolist())
        }
        files, numbers, keys = (self.provenance[name].take(rows).to_pylist() for name in PROVENANCE.names)
        more = (
            as_listed(kind, step, files[n], numbers[n] if keys[n] is None else keys[n], findings[row], contents.get(n))
            for n, row in enumerate(rows.tolist())
        )
        return self.replace(listed=(*self.listed, *more))

    def _taking(self, rows: np.ndarray, others: str) -> Self:
        if np.array_equal(rows, np.arange(self.table.num_rows)):
            return self
        copies, provenance = np.bincount(rows, minlength=self.table.num_rows), self.provenance
        files = tuple(
            tally._replace(**{others: getattr(tally, others) + gone}, added=tally.added + added)
            for tally, gone, added in zip(
                self.files, self.by_file(copies == 0), self.by_file(np.maximum(copies - 1, 0)), strict=True
            )
        )
        if copies.max() > 1 and RECORD not in provenance.column_names:
            provenance = provenance.append_column(RECORD, pa.array(np.arange(len(copies))))
        take = take_sharing if RECORD in provenance.column_names else take_rows
        table = take(self.table, rows) if self.table.num_columns else make_table({}, len(rows))
        return self.replace(table=table, provenance=provenance.take(rows), files=files)

    def parts(self) -> tuple[np.ndarray, np.ndarray]:
        """Gives each row's number among the rows of its record, and the first of those rows."""
        rows = np.arange(self.table.num_rows)
        if RECORD not in self.provenance.column_names:
            return np.zeros_like(rows), rows
        records = self.provenance[RECORD].to_numpy()
        order, ranks = np.argsort(records, kind="stable"), np.empty_like(rows)
        ranks[order] = rows
        starts = records[order].searchsorted(records)
        return ranks - starts, order[starts]

    def stop_at(self, problems: Problems, step: str, advice: Advice | None = None) -> None:
        """Raises DataError for the first of the rows, if there are any."""
        if problems:
            row = min(problems)
            first = self.listing("rejects", {row: problems[row]}, step, make_table({}, 0)).rejects[-1]
            raise first.as_error(self.tally(first.file), advice)

    def refusing(self, problems: Problems, step: str, on_error: str, original: pa.Table | None = None) -> Self:
        """Fails on the first bad row, or sets all aside with their content as `original` has it."""
        if not problems:
            return self
        if on_error != "reject":
            self.stop_at(problems, step, SET_ASIDE)
        listed = self.listing("rejects", problems, step, self.table if original is None else original).listed
        kept = self._taking(np.delete(np.arange(self.table.num_rows), list(problems)), others="rejected")
        return kept.replace(listed=listed)

    def to_bytes(self) -> bytes:
        """Serialises it, with a SHA-256 at the end. Unlike pickle, Arrow's streams hold only the rows of a slice."""
        account = vars(self) | {"table": None, "provenance": None, "stored_ids": None}
        content = pickle.dumps((account, _as_stream(self.table), _as_stream(self.provenance)))
        return content + hashlib.sha256(content).digest()

    @classmethod
    def from_bytes(cls, encoded: bytes) -> Self:
        if hashlib.sha256(memoryview(encoded)[:-_DIGEST_BYTES]).digest() != encoded[-_DIGEST_BYTES:]:
            raise DamagedBatch(f"A batch of {len(encoded):,} bytes was damaged on its way between two steps.")
        account, *streams = pickle.loads(encoded)
        table, provenance = (pa.ipc.open_stream(stream).read_all() for stream in streams)
        return cls(**account | {"table": table, "provenance": provenance})

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch.from_bytes, (self.to_bytes(),)
