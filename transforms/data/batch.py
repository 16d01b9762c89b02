"""The element that flows between transforms: some MB of rows, with an account of what became of the others."""

import collections
import dataclasses
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from ..errors import Advice
from .column_check import ColumnCheck
from .columns import make_table, select, whole
from .documents import to_document
from .json.columns import to_python
from .problems import Problem, Problems
from .provenance import PROVENANCE, QUESTION, RECORD, FileTally, Origin, StoredIds
from .rejects import SET_ASIDE, Filter, Reject, as_content
from .take import take_rows, take_sharing
from .tokens import IdColumn

_DIGEST_BYTES = 32


class DamagedBatch(RuntimeError):
    """The data is not to blame, so a runner's retry can mend it."""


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
    rejects: tuple[Reject, ...] = ()
    notes: Mapping[str, int] = dataclasses.field(default_factory=dict)  # counts of things changed but not lost
    columns: ColumnCheck = dataclasses.field(default_factory=ColumnCheck)
    id_columns: Mapping[str, IdColumn] = dataclasses.field(default_factory=dict)  # by name
    filtered: Mapping[Filter, int] = dataclasses.field(default_factory=dict)  # adds up to what `files` count
    nulled: tuple[Reject, ...] = ()  # rows that were kept, with some bad cells made null
    contaminated: tuple[Reject, ...] = ()  # rows that were filtered, each with what it matched as its content
    input_names: Sequence[str] = ()  # of the records' fields as they were read, for messages
    held_in: HeldIn | None = None  # given if the rows come from a dataset, and keep its split
    stored_ids: StoredIds | None = None  # known only until the batch leaves its process

    @classmethod
    def empty(cls, origin: Origin) -> Self:
        return cls(origin, make_table({}, 0), PROVENANCE.empty_table(), ())

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def tally(self, file: int) -> FileTally:
        return next(tally for tally in self.files if tally.file == file)

    def take_columns(self, step: str, names: Iterable[str]) -> tuple[Self, dict[str, pa.Array]]:
        """The named columns, null where the batch lacks them, and the batch with that noted."""
        found = {name: select(self.table, name) for name in names}
        columns = {name: pa.nulls(self.table.num_rows) if it is None else it for name, it in found.items()}
        # A batch without rows proves nothing.
        known = {name: it is not None for name, it in found.items()} if self.table.num_rows else {}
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
        kept, filtered = self._taking(rows, others="filtered"), collections.Counter(self.filtered)
        for before, after in zip(self.files, kept.files, strict=True):
            if after.filtered > before.filtered:
                filtered[why._replace(source=after.source)] += after.filtered - before.filtered
        return kept.replace(filtered=dict(filtered))

    def noting_contaminated(self, matches: Mapping[int, Any], why: Filter) -> Self:
        listed = self._as_rejects(dict.fromkeys(matches, Problem(why.reason, why.reason)), why.step, make_table({}, 0))
        with_matches = (it._replace(content=matches[row]) for row, it in zip(sorted(matches), listed, strict=True))
        return self.replace(contaminated=(*self.contaminated, *with_matches))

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
            (first,) = self._as_rejects({min(problems): problems[min(problems)]}, step, make_table({}, 0))
            raise first.as_error(self.tally(first.file), advice)

    def refusing(self, problems: Problems, step: str, on_error: str, original: pa.Table | None = None) -> Self:
        """Fails on the first bad row, or sets all aside with their content as `original` has it."""
        if not problems:
            return self
        if on_error != "reject":
            self.stop_at(problems, step, SET_ASIDE)
        shown = self.table if original is None else original
        kept = self._taking(np.delete(np.arange(self.table.num_rows), list(problems)), others="rejected")
        return kept.replace(rejects=self.rejects + self._as_rejects(problems, step, shown))

    def noting_nulled(self, problems: Problems, step: str, original: pa.Table) -> Self:
        return self.replace(nulled=self.nulled + self._as_rejects(problems, step, original)) if problems else self

    def _as_rejects(self, problems: Problems, step: str, shown: pa.Table) -> tuple[Reject, ...]:
        """Of several rows of one chat, which all hold its record, only the first has its content."""
        rows = np.array(sorted(problems), np.int64)
        records = self.parts()[1][rows] if QUESTION in self.provenance.column_names else rows
        firsts = np.unique(records, return_index=True)[1]
        some = take_rows(shown, rows[firsts]) if shown.num_columns else shown
        cells = {name: to_python(whole(some[name])) for name in some.column_names}
        contents = {
            first: {name: as_content(values[n]) for name, values in cells.items()}
            for n, first in enumerate(firsts.tolist())
        }
        files, numbers, keys = (self.provenance[name].take(rows).to_pylist() for name in PROVENANCE.names)
        return tuple(
            Reject(files[n], numbers[n] if keys[n] is None else keys[n], step, problems[row], contents.get(n))
            for n, row in enumerate(rows.tolist())
        )

    def to_bytes(self) -> bytes:
        """Arrow IPC, which unlike pickle writes only the rows of a slice, and last a SHA-256 of it all."""
        counts = self.origin, self.files, self.notes, list(self.filtered.items())
        account: list[Any] = [*counts, self.rejects, self.nulled, self.columns.to_json(), self.id_columns]
        account += [self.contaminated, self.input_names, self.held_in]
        parts = [json.dumps(account, default=to_document).encode(), _as_stream(self.table), _as_stream(self.provenance)]
        parts.insert(0, np.array([len(part) for part in parts], "<u8").tobytes())
        digest = hashlib.sha256()
        for part in parts:
            digest.update(part)
        return b"".join([*parts, digest.digest()])

    @classmethod
    def from_bytes(cls, encoded: bytes) -> Self:
        if hashlib.sha256(memoryview(encoded)[:-_DIGEST_BYTES]).digest() != encoded[-_DIGEST_BYTES:]:
            raise DamagedBatch(f"A batch of {len(encoded):,} bytes was damaged on its way between two steps.")
        ends = (24 + np.cumsum([0, *np.frombuffer(encoded, "<u8", 3).tolist()])).tolist()
        *account, contaminated, input_names, held_in = json.loads(encoded[ends[0] : ends[1]])
        origin, files, notes, filtered, rejects, nulled, columns, id_columns = account
        # The slices are copies, which also gives Arrow aligned memory.
        table, provenance = (pa.ipc.open_stream(encoded[ends[n] : ends[n + 1]]).read_all() for n in (1, 2))
        return cls(
            Origin(*origin),
            table,
            provenance,
            tuple(map(FileTally._make, files)),
            tuple(map(Reject.from_json, rejects)),
            notes,
            ColumnCheck.from_json(columns),
            {name: IdColumn.from_json(stored) for name, stored in id_columns.items()},
            {Filter(*why): count for why, count in filtered},
            tuple(map(Reject.from_json, nulled)),
            tuple(map(Reject.from_json, contaminated)),
            input_names,
            HeldIn(*held_in) if held_in else None,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch.from_bytes, (self.to_bytes(),)
