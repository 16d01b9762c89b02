"""Adds up the receipts of a job, and refuses to go on unless every batch and every record is accounted for."""

import collections
import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from ..data.column_check import ColumnCheck
from ..data.columns import unify
from ..data.provenance import NO_READER, ROWS_PATH, FileTally
from ..data.rejects import SAMPLE, Filter, Reject
from ..data.text_checks import TextChecks
from ..data.tokens import IdType, TokenizerInfo
from ..data.type_names import is_list, type_name
from ..dataset.folder import read_manifest
from ..dataset.manifest import Counts, InputFile, OriginFile
from ..errors import Advice, DataError, listed, quoted
from .masks import UndeclaredMasks
from .output import OutputSpec
from .receipts import Receipt
from .staged_files import StagedRows, decode_schema, hidden_schema
from .totals import SourceMap, Totals, totals_after
from .workspace import Workspace

#: Notes that count the rows which our steps passed on as ordinary elements, and those among them that they added.
HANDED_ON, ADDED = "handed_on", "added"
#: With an id of the step, a note that counts the elements which a step that may add rows had in the end.
SEEN_BY = "seen by "
_SPLIT_ALIKE = Advice("The dataset among the inputs was split by that column, so new documents need it too")
BY_BEAM = Filter("other transforms", "dropped or merged")
_SHOWN_REASONS = 5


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
    staged: Sequence[StagedRows]

    @property
    def order(self) -> tuple[int, int, int]:
        return self.reader, self.work_unit, self.sequence


class _FirstReject(NamedTuple):
    order: tuple[int, int, int]
    reject: Reject
    tally: FileTally


def settle(workspace: Workspace, receipts: Iterable[Receipt], exact_counts: bool = True) -> list[StagedRows]:
    """Checks and saves the totals and the schema, and gives all staged tables in input order."""
    accounts = _Accounts(workspace.output, receipts, exact_counts)
    accounts.check()
    if not (schema := accounts.schema()).names:
        raise DataError("There is nothing to write: the rows have no columns.")
    totals, tables = accounts.totals_and_tables()
    workspace.save_schema(pa.schema([*schema, *hidden_schema(workspace.output)]))
    workspace.save(totals_after(0), totals)
    return tables


class _Accounts:
    def __init__(self, output: OutputSpec, receipts: Iterable[Receipt], exact_counts: bool) -> None:
        self._output, self._exact_counts = output, exact_counts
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
        self._staged_counts = Counts.of_all(self._files.values())
        self._count_changes_by_beam()
        self._count_added_elements()
        self.inputs = [self._files[key] for key in sorted(self._files)]
        self.counts = Counts.of_all(self.inputs)

    def _add(self, receipt: Receipt) -> None:
        origin = receipt.origin
        for tally, counts in zip(receipt.files, receipt.counts(), strict=True):
            file = self._file(origin.reader, tally)
            file.add(counts)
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
            schema=sys.intern(receipt.schema if any(receipt.written) else ""),
            staged=receipt.staged,
        )
        self._batches.append(kept)
        if receipt.columns.missing or not self._columns.found.issuperset(receipt.columns.found):
            self._columns = ColumnCheck.merge([self._columns, receipt.columns])
        self._inexact.update(receipt.inexact)
        self.notes.update(self._text_checks.take(receipt.notes, receipt.files[0]))
        self.filtered.update(dict(receipt.filtered))
        self.left_out.update(receipt.left_out)
        if kept.schema:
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

    def _count_changes_by_beam(self) -> None:
        """Counts the difference between the rows that were handed on as ordinary elements, and those that came back."""
        seen = [self.notes.pop(note) for note in list(self.notes) if note.startswith(SEEN_BY)]
        from_readers = self.notes.pop(HANDED_ON, 0)
        if handed_on := max([from_readers, *(seen if self.notes[ADDED] else ())]):
            rows = self._file(NO_READER, FileTally(0, ROWS_PATH))
            dropped = max(handed_on - rows.read, 0)
            rows.read += dropped
            rows.filtered += dropped
            self.filtered[BY_BEAM] += dropped
            if not self._exact_counts and any(reader != NO_READER for reader, _ in self._files):
                self.notes[ADDED] += rows.read - from_readers

    def _count_added_elements(self) -> None:
        """Moves added rows from `read` to `added`. An ordinary element does not say which of the two it is."""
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
            raise self._with_first_reject(f"There is nothing to write: {found}.{self._reasons(None)}")
        if all(reader != NO_READER for reader, _ in self._files):  # or else rows have left their sources
            self._require_rest_of_each_source()

    def _require_rest_of_each_source(self) -> None:
        """Fails if filters have left nothing of a source. That a sample misses a small one is only chance."""
        with_rows = {file.source for file in self.inputs if file.written}
        for why, count in sorted(self.filtered.items()):
            if count and why.source not in with_rows and why.step != SAMPLE:
                raise DataError(
                    f"The filters have left nothing of the source {quoted(why.source)}.{self._reasons(why.source)}",
                    advice=[Advice("Change the filters, or leave the source out")],
                )

    def _reasons(self, source: str | None) -> str:
        """Words the commonest reasons for filtering, in one source or in all."""
        counts: collections.Counter[str] = collections.Counter()
        for why, count in sorted(self.filtered.items()):
            counts[f"{why.step}: {why.reason}"] += count if source in (None, why.source) else 0
        worded = [f"{count:,} in {why}" for why, count in (+counts).most_common(_SHOWN_REASONS)]
        return f" Filtered: {'; '.join(worded)}." if worded else ""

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
        """Gives the tokenizer, if all ids are known to be its."""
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

    def totals_and_tables(self) -> tuple[Totals, list[StagedRows]]:
        """Gives the totals, and the tables, each of which now knows the files and lines that precede it."""
        file_bases: dict[int, int] = {}
        sources: dict[int, dict[str, None]] = collections.defaultdict(dict)
        for number, (reader, file) in enumerate(sorted(self._files)):
            file_bases.setdefault(reader, number)
            sources[reader][self._files[reader, file].source] = None
        origins, origin_bases = list[OriginFile](), {}
        for reader, folder in sorted(self._datasets.items()):
            origin_bases[reader] = len(origins)
            origins += read_manifest(folder)[0].every_file
        source_map = SourceMap(list(file_bases.values()), list(map(list, sources.values())))
        train_tokens = {name: self.train_tokens[name] for name in source_map.names}
        totals = Totals(
            notes=dict(sorted({**self.notes, **self._output.notes}.items())),
            ordered=not any(batch.reader == NO_READER and batch.schema for batch in self._batches),
            tokenizer=self.tokenizer(),
            id_type=self.id_type(),
            inputs=self.inputs,
            origins=origins,
            input_versions=self.versions,
            filtered=sorted(self.filtered.items()),
            source_map=source_map,
            train_tokens=train_tokens,
            epoch_tokens=train_tokens,
            squared_lengths={name: self.squared_lengths[name] for name in train_tokens},
            columns_left_out=sorted(self.left_out),
            staged_counts=self._staged_counts,
            found_mask=self.undeclared_masks.are_found(),
            lacks_some_masks=self.undeclared_masks.are_mixed,
        )
        return totals, list(self._placed_tables(file_bases, origin_bases))

    def _placed_tables(self, file_bases: dict[int, int], origin_bases: dict[int, int]) -> Iterator[StagedRows]:
        lines_in_file = line_base = 0
        for number, batch in enumerate(self._batches):
            if batch.sequence == 0:
                line_base = lines_in_file = lines_in_file if batch.range_start else 0
            lines_in_file += batch.lines
            file_base, origin_base = file_bases[batch.reader], origin_bases.get(batch.reader, 0)
            for rows in batch.staged:
                yield rows._replace(file_base=file_base, line_base=line_base, origin_base=origin_base, batch=number)


def _lists_of_numbers(name: str, schemas: Sequence[pa.Schema]) -> pa.DataType:
    """Gives a type for an aligned column whose batches differ. JSON, which any other becomes, cannot be packed."""
    items = {schema.field(name).type.value_type for schema in schemas} - {pa.null()}
    if not all(pa.types.is_integer(item) or pa.types.is_floating(item) for item in items):
        found = " and ".join(sorted(map(type_name, items)))
        raise DataError(f"The column {quoted(name)} cannot be packed: it has lists of {found}. Give it one type.")
    return pa.list_(pa.float64())


def _lost_batch(work_unit: int, sequence: int, fault: str) -> DataError:
    return DataError(
        f"Batch {sequence} of work unit {work_unit} {fault}. A step between the reader and WriteDataset must pass each "
        "batch on once, even an empty one: to drop rows, use MapBatches."
    )
