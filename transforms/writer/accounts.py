"""Adds up the receipts of a job, and refuses to go on unless every batch and every record is accounted for."""

import collections
import itertools
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from ..data.column_check import ColumnCheck
from ..data.columns import unify
from ..data.provenance import NO_READER, ROWS_PATH, FileTally
from ..data.rejects import Filter, Reject
from ..data.text_checks import TextChecks
from ..data.tokens import IdType, TokenizerInfo
from ..data.type_names import is_list, type_name
from ..dataset.folder import read_manifest
from ..dataset.manifest import Counts, InputFile, OriginFile
from ..errors import Advice, DataError, listed, quoted
from .masking import UndeclaredMasks
from .output import OutputSpec
from .receipts import Receipt, StagedRejects
from .staged_files import StagedBatch, StagedRows, decode_schema
from .totals import SourceMap

#: Notes that count the rows which our steps passed on as ordinary elements, and those among them that they added.
HANDED_ON, ADDED = "handed_on", "added"
#: With an id of the step, a note that counts the elements which a step that may add rows had in the end.
SEEN_BY = "seen by "
_SPLIT_ALIKE = Advice("The dataset among the inputs was split by that column, so new documents need it too")
_BY_BEAM = Filter("other transforms", "dropped on the way to WriteDataset")


class _Kept(NamedTuple):
    """The little that is kept of each receipt: a 100 TB job has millions."""

    reader: int
    work_unit: int
    sequence: int
    last: bool
    work_unit_count: int
    range_start: int
    lines: int
    schema: str
    staged_rows: Sequence[StagedRows]
    staged_rejects: StagedRejects | None
    staged_nulled: StagedRejects | None
    staged_contaminated: StagedRejects | None
    staged_hashes: StagedRows | None
    has_equal_rows: bool

    @property
    def order(self) -> tuple[int, int, int]:
        return self.reader, self.work_unit, self.sequence


class _FirstReject(NamedTuple):
    order: tuple[int, int, int]
    reject: Reject
    tally: FileTally


class Placed(NamedTuple):
    """What was staged, in input order, each knowing the files and lines that precede it."""

    batches: list[StagedBatch]
    rejects: list[StagedRejects]
    nulled: list[StagedRejects]
    contaminated: list[StagedRejects]
    origins: list[OriginFile]
    source_map: SourceMap


class Accounts:
    def __init__(self, output: OutputSpec, receipts: Iterable[Receipt]) -> None:
        self._output = output
        self._batches: list[_Kept] = []
        self._files: dict[tuple[int, int], InputFile] = {}
        self._columns = ColumnCheck()
        self._text_checks = TextChecks()
        self._inexact: set[str] = set()
        self._first_reject: _FirstReject | None = None
        self._tokenizers: list[TokenizerInfo | None] = []
        self.notes: collections.Counter[str] = collections.Counter()
        self.filtered: collections.Counter[Filter] = collections.Counter()
        self.left_out: set[str] = set()
        self.undeclared_masks = UndeclaredMasks(output)
        #: Of each input, as it was listed.
        self.versions: dict[str, str] = {}
        self.train_tokens: collections.Counter[str] = collections.Counter()
        self.squared_lengths: dict[str, float] = collections.defaultdict(float)
        self._datasets: dict[int, str] = {}  # by the reader
        self._max_id = 0
        for receipt in receipts:
            self._add(receipt)
        self._batches.sort(key=lambda batch: batch.order)
        self._count_rows_dropped_by_beam()
        self._count_added_elements()
        self.inputs = [self._files[key] for key in sorted(self._files)]
        self.counts = Counts.of_all(self.inputs)
        self.ordered = not any(batch.reader == NO_READER and batch.staged_rows for batch in self._batches)

    def _add(self, receipt: Receipt) -> None:
        origin = receipt.origin
        for tally, written, tokens in zip(receipt.files, receipt.written, receipt.tokens, strict=True):
            file = self._file(origin.reader, tally)
            file.add(Counts(tally.read, written, tally.filtered, tally.rejected, tokens, added=tally.added))
            file.damaged |= tally.damaged
            if not tally.start:
                file.unit = tally.unit  # a later range may not know whether the file is one JSON array
            if origin.reader != NO_READER:
                self.versions[file.path] = tally.version
            if tally.dataset:
                self._datasets[origin.reader] = tally.dataset
        for tally, tokens in zip(receipt.files, receipt.train_tokens or receipt.tokens, strict=True):
            self.train_tokens[tally.source] += tokens
        for source in {tally.source for tally in receipt.files}:
            self.squared_lengths[source] += receipt.squared_lengths
        kept = _Kept(
            origin.reader,
            origin.work_unit,
            origin.sequence,
            origin.last,
            origin.work_unit_count,
            range_start=receipt.files[0].start,
            lines=receipt.files[0].lines,
            schema=sys.intern(receipt.schema if receipt.staged_rows else ""),
            staged_rows=receipt.staged_rows,
            staged_rejects=receipt.staged_rejects,
            staged_nulled=receipt.staged_nulled,
            staged_contaminated=receipt.staged_contaminated,
            staged_hashes=receipt.staged_hashes,
            has_equal_rows=receipt.has_equal_rows,
        )
        self._batches.append(kept)
        if receipt.columns.missing or not self._columns.found.issuperset(receipt.columns.found):
            self._columns = ColumnCheck.merge([self._columns, receipt.columns])
        self._inexact.update(receipt.inexact)
        self.notes.update(self._text_checks.take(receipt.notes, receipt.files[0]))
        self.filtered.update(dict(receipt.filtered))
        self.left_out.update(receipt.left_out)
        if receipt.staged_rows:
            self.undeclared_masks.add(receipt.found_mask, origin.reader, receipt.files[0].path)
        self._max_id = max(self._max_id, receipt.max_id)
        tokenizer = receipt.tokenizer or self._output.tokens.tokenizer
        if any(receipt.tokens) and tokenizer not in self._tokenizers:
            self._tokenizers.append(tokenizer)
        reject = receipt.first_reject
        if reject and (self._first_reject is None or kept.order < self._first_reject.order):
            tally = next(tally for tally in receipt.files if tally.file == reject.file)
            self._first_reject = _FirstReject(kept.order, reject, tally)

    def _file(self, reader: int, tally: FileTally) -> InputFile:
        if (reader, tally.file) not in self._files:
            self._files[reader, tally.file] = InputFile(
                0, 0, 0, 0, 0, tally.path, tally.size, tally.unit, False, source=tally.source
            )
        return self._files[reader, tally.file]

    def _count_rows_dropped_by_beam(self) -> None:
        """Rows that were handed on and never came back were filtered by someone else's transform."""
        seen = [self.notes.pop(note) for note in list(self.notes) if note.startswith(SEEN_BY)]
        if handed_on := max([self.notes.pop(HANDED_ON, 0), *(seen if self.notes[ADDED] else ())]):
            rows = self._file(NO_READER, FileTally(0, ROWS_PATH))
            dropped = max(handed_on - rows.read, 0)
            rows.read += dropped
            rows.filtered += dropped
            self.filtered[_BY_BEAM] += dropped

    def _count_added_elements(self) -> None:
        """An ordinary element does not say whether it was added, so it has been counted as read."""
        left = self.notes.pop(ADDED, 0)
        for _, file in sorted(self._files.items()):  # those of no reader come first
            added = min(left, file.read)
            file.read, file.added, left = file.read - added, file.added + added, left - added

    def check(self) -> None:
        self._check_batches()
        for file in self.inputs:
            if not file.is_balanced:
                raise DataError(f"The counts of {file.path} do not balance. This is not true: {file.balance()}.")
        if self.filtered.total() != self.counts.filtered:
            raise DataError(
                f"{self.counts.filtered:,} records were filtered, and {self.filtered.total():,} have a reason."
            )
        holdout = self._output.holdout
        inherited_key = holdout.rule.by if holdout and holdout.rule and not holdout.asked else None
        self._columns.require_all({inherited_key: _SPLIT_ALIKE} if inherited_key else None)
        self._text_checks.require_all()
        read, limit = self.counts.read, self._output.max_reject_rate
        rejected = self.counts.rejected
        if limit is not None and rejected and rejected / read > limit:
            share = f"{rejected:,} of {read:,} records were rejected ({rejected / read:.2%})"
            raise self._with_first_reject(f"{share}, and max_reject_rate is {limit:g}.")
        if not self.counts.written:
            counts = self.counts
            found = f"{counts.read:,} records were read, {counts.filtered:,} filtered and {counts.rejected:,} rejected"
            raise self._with_first_reject(f"There is nothing to write: {found}.")

    def _with_first_reject(self, message: str) -> DataError:
        if self._first_reject is None:
            return DataError(message)
        _, reject, tally = self._first_reject
        example = f"The first: {tally.place_of(reject.position)}: {reject.problem.reason}."
        return DataError(f"{message} {example}", advice=[reject.problem.advice] if reject.problem.advice else [])

    def _check_batches(self) -> None:
        for reader, batches in itertools.groupby(self._batches, key=lambda batch: batch.reader):
            if reader == NO_READER:
                continue
            expected, work_unit_count = (0, 0), 0
            for batch in batches:
                if (found := (batch.work_unit, batch.sequence)) != expected:
                    raise _lost_batch(*min(found, expected), "arrived twice" if found < expected else "is missing")
                expected = (batch.work_unit + 1, 0) if batch.last else (batch.work_unit, batch.sequence + 1)
                work_unit_count = batch.work_unit_count
            if expected != (work_unit_count, 0):
                raise _lost_batch(*expected, "is missing")

    def tokenizer(self) -> TokenizerInfo | None:
        """None unless all ids are known to be its."""
        if not self._tokenizers:
            return self._output.tokens.tokenizer
        known = sorted(filter(None, self._tokenizers), key=repr)
        if len({tokenizer.sha256 for tokenizer in known}) > 1:
            names = listed(dict.fromkeys(tokenizer.name for tokenizer in known))
            column = quoted(self._output.tokens.ids)
            raise DataError(f"Different tokenizers wrote the ids in the column {column}: {names}. A dataset has one.")
        return None if None in self._tokenizers else known[0]

    def id_type(self) -> IdType:
        if tokenizer := self.tokenizer():
            return tokenizer.id_type
        return "uint16" if self._max_id < 2**16 else "uint32"

    def schema(self) -> pa.Schema:
        distinct = dict.fromkeys(batch.schema for batch in self._batches if batch.schema)
        schemas = list(map(decode_schema, distinct))
        schema = unify(schemas, self._inexact)
        for name in self._output.tokens.besides_mask:
            if not is_list(schema.field(name).type):
                schema = schema.set(schema.get_field_index(name), pa.field(name, _lists_of_numbers(name, schemas)))
        return schema

    def placed(self) -> Placed:
        file_bases: dict[int, int] = {}
        sources: dict[int, dict[str, None]] = collections.defaultdict(dict)
        for number, (reader, file) in enumerate(sorted(self._files)):
            file_bases.setdefault(reader, number)
            sources[reader][self._files[reader, file].source] = None
        placed = Placed([], [], [], [], [], SourceMap(list(file_bases.values()), list(map(list, sources.values()))))
        origin_bases = {}
        for reader, folder in sorted(self._datasets.items()):
            origin_bases[reader] = len(placed.origins)
            placed.origins.extend(read_manifest(folder)[0].every_file)
        lines_in_file = line_base = 0
        for number, batch in enumerate(self._batches):
            if batch.sequence == 0:
                if not batch.range_start:
                    lines_in_file = 0
                line_base = lines_in_file
            lines_in_file += batch.lines
            if batch.staged_rows:
                bases: dict[str, Any] = {"file_base": file_bases[batch.reader], "line_base": line_base}
                bases |= {"origin_base": origin_bases.get(batch.reader, 0), "batch": number}
                tables = [rows._replace(**bases) for rows in batch.staged_rows]
                hashes = batch.staged_hashes._replace(**bases) if batch.staged_hashes else None
                placed.batches.append(StagedBatch(number, tables, hashes, batch.has_equal_rows))
            for staged, of_all_batches in (
                (batch.staged_rejects, placed.rejects),
                (batch.staged_nulled, placed.nulled),
                (batch.staged_contaminated, placed.contaminated),
            ):
                if staged:
                    of_all_batches.append(staged._replace(line_base=line_base))
        return placed


def _lists_of_numbers(name: str, schemas: Sequence[pa.Schema]) -> pa.DataType:
    """For an aligned column whose batches differ in type. JSON, which any other would become, cannot be packed."""
    items = {schema.field(name).type.value_type for schema in schemas} - {pa.null()}
    if not all(pa.types.is_integer(it) or pa.types.is_floating(it) for it in items):
        found = " and ".join(sorted(map(type_name, items)))
        raise DataError(f"The column {quoted(name)} cannot be packed: it has lists of {found}. Give it one type.")
    return pa.list_(pa.float64())


def _lost_batch(work_unit: int, sequence: int, fault: str) -> DataError:
    return DataError(
        f"Batch {sequence} of work unit {work_unit} {fault}. A step between the reader and WriteDataset must pass each "
        "batch on once, even an empty one: to drop rows, use MapBatches."
    )
