"""Runs a job on a sample from all over its input, and scales up."""

import collections
import dataclasses
import time
from typing import Any, NamedTuple

from ..data.column_check import ColumnCheck
from ..data.json.columns import loads, to_json_lines
from ..data.masks import EMPTIED, TOO_MANY_TOKENS
from ..data.measure import table_row_bytes
from ..data.text_checks import TextChecks
from ..data.tokens import TokenizerInfo
from ..dataset.dataset_source import DatasetReader
from ..dataset.manifest import Counts, FilterCount
from ..operations.chat import EncodeChats
from ..operations.operation import Operation
from ..passes.dedup import NearDedup
from ..passes.mix import Mix
from ..writer.masks import FOUND_MASK
from ..writer.output import OutputSpec
from ..writer.selection import Selected, select_for_output
from .spec import JobSpec, Source
from .trial import sample_batches

_SAMPLE_SECONDS = 10
_WRITTEN_BYTES_A_SECOND = 500e6  # for each worker, hashing included


class MaskedIds(NamedTuple):
    tokenizer: TokenizerInfo
    ids: list[int]
    mask: list[int]


class Example(NamedTuple):
    row: dict[str, Any]  # as a line of JSONL would have it
    masked: MaskedIds | None


@dataclasses.dataclass
class Estimate:
    sample: Counts = dataclasses.field(default_factory=Counts.zero)
    sample_bytes: int = 0
    #: The sample's filtered records.
    filtered: list[FilterCount] = dataclasses.field(default_factory=list)
    #: The first row of each source.
    examples: list[Example] = dataclasses.field(default_factory=list)
    documents: float = 0
    tokens: float = 0
    disk_bytes: float = 0
    peak_disk_bytes: float = 0
    worker_seconds: float = 0
    #: The chats that have more tokens than the limit, and whether the first of them would stop the job.
    long_chats: float = 0
    stops_at_long_chats: bool = False
    #: The sampled documents that are near-duplicates of another in their own batch, if the job looks for those.
    near_duplicates: int | None = None
    #: By source: the tokens that it has for train, and in a mix those that it gives.
    supplies: dict[str, int] = dataclasses.field(default_factory=dict)
    targets: dict[str, int] | None = None


@dataclasses.dataclass
class _Sample:
    counts: Counts = dataclasses.field(default_factory=Counts.zero)
    filtered: collections.Counter[tuple[str, str]] = dataclasses.field(default_factory=collections.Counter)
    input_bytes: int = 0
    id_bytes: int = 0
    long_chats: int = 0
    near_duplicates: int = 0
    side_bytes: int = 0
    train_tokens: dict[str, float] = dataclasses.field(default_factory=lambda: collections.defaultdict(float))
    table_bytes: int = 0
    written_bytes: int = 0
    seconds: float = 0
    example: Example | None = None
    checks: list[ColumnCheck] = dataclasses.field(default_factory=list)


def estimate(job: JobSpec) -> Estimate:
    """Scales each source by its own size. Raises DataError where the job would fail on the sample."""
    text_checks, (job, stops) = TextChecks(), _going_past_long_chats(job)
    samples = [_sample(source, job.output, _SAMPLE_SECONDS / len(job.sources), text_checks) for source in job.sources]
    ColumnCheck.merge(check for sample in samples for check in sample.checks).require_all()
    text_checks.require_all(is_sample=True)
    total = Estimate(stops_at_long_chats=stops)
    for source, sample in zip(job.sources, samples, strict=True):
        scale = sum(file.size for file in source.input.files) / max(sample.input_bytes, 1)
        declared = source.input.reader.declared_records(source.input.files)
        records, read = declared or scale * sample.counts.read, max(sample.counts.read, 1)
        if limit := source.input.reader.limit:
            records = limit if sample.counts.read == limit else min(records, limit)
            scale = records / read
        staged = sample.table_bytes if job.output.keeps_columns else sample.id_bytes
        written = sample.written_bytes
        if not job.output.even_shards:
            staged = max(staged - sample.id_bytes, 0)  # the staged ids become the shard
        peak = written + staged * (1 + sum(not isinstance(step, Mix) for step in job.output.passes))
        peak += sample.side_bytes
        total.sample.add(sample.counts)
        total.sample_bytes += sample.input_bytes
        if sample.example is not None:
            total.examples.append(sample.example)
        total.documents += sample.counts.written * records / read
        total.long_chats += scale * sample.long_chats
        total.tokens += scale * sample.counts.tokens
        total.disk_bytes += scale * written
        total.peak_disk_bytes += scale * peak
        total.worker_seconds += scale * (sample.seconds + peak / _WRITTEN_BYTES_A_SECOND)
        for name, tokens in _train_tokens(source, job.output, sample).items():
            total.supplies[name] = total.supplies.get(name, 0) + round(scale * tokens)
    filtered = sum((sample.filtered for sample in samples), collections.Counter())
    total.filtered = [FilterCount(*why, count) for why, count in filtered.most_common()]
    if job.output.find(NearDedup):
        total.near_duplicates = sum(sample.near_duplicates for sample in samples)
    if mix := job.output.find(Mix):
        total.targets = mix.targets(total.supplies)
        _apply_mix(total, sum(total.targets.values()) - sum(total.supplies.values()))
    return total


def _going_past_long_chats(job: JobSpec) -> tuple[JobSpec, bool]:
    """Gives a job that rejects long chats where this one stops, so that they can be counted, and whether it differs."""

    def going_on(operation: Operation) -> Operation:
        stops = isinstance(operation, EncodeChats) and operation.max_length and operation.too_long == "fail"
        return dataclasses.replace(operation, too_long="reject") if stops else operation  # type: ignore[type-var]

    output = job.output
    sources = tuple(
        dataclasses.replace(source, operations=tuple(map(going_on, source.operations))) for source in job.sources
    )
    if output.packing.length and (output.too_long or (output.tokens.mask or FOUND_MASK).too_long) == "fail":
        output = dataclasses.replace(output, too_long="reject")
    return dataclasses.replace(job, sources=sources, output=output), (sources, output) != (job.sources, job.output)


def _train_tokens(source: Source, output: OutputSpec, sample: _Sample) -> dict[str, float]:
    reader = source.input.reader
    if not isinstance(reader, DatasetReader) or not reader.manifest.counts.tokens:
        return sample.train_tokens
    rule, kept = output.split_rule, reader.split_rule
    before = kept.held_out if kept else 0
    held_out = max(rule.held_out - before, 0) if rule else 0
    return {name: share * (1 - held_out) * sample.counts.tokens for name, share in reader.declared_shares().items()}


def _apply_mix(total: Estimate, more_tokens: int) -> None:
    growth = more_tokens / total.tokens
    total.peak_disk_bytes += total.disk_bytes * (1 + 2 * growth)  # what is drawn is staged once more
    total.documents *= 1 + growth
    total.tokens *= 1 + growth
    total.disk_bytes *= 1 + growth


def _sample(source: Source, output: OutputSpec, most_seconds: float, text_checks: TextChecks) -> _Sample:
    sample, started = _Sample(), time.monotonic()
    for first_batch in sample_batches(source.input.reader, source.input.files):
        selected = select_for_output(output, source.apply(first_batch))
        batch, tokens = selected.batch, int(selected.token_counts.sum())
        for tally in batch.files:
            sample.counts.add(Counts(tally.read, 0, tally.filtered, tally.rejected, 0, added=tally.added))
        sample.counts.add(Counts(0, batch.table.num_rows, 0, 0, tokens))
        for why, count in batch.filtered.items():
            sample.filtered[why.step, why.reason] += count
        in_train = selected.token_counts * (selected.splits == 0)
        for tally, train_tokens in zip(batch.files, batch.by_file(in_train), strict=True):
            sample.train_tokens[tally.source] += train_tokens
        sample.long_chats += batch.notes.get("truncated_rows", 0) if output.tokens.mask else 0
        sample.long_chats += len(
            {reject[:2] for reject in batch.rejects if reject.problem.kind in (TOO_MANY_TOKENS, EMPTIED)}
        )
        sample.input_bytes += batch.origin.input_bytes
        sample.id_bytes += tokens * selected.tokens.staged_id_bytes
        if output.keeps_columns:
            sample.table_bytes += int(table_row_bytes(selected.table).sum())
        sample.written_bytes += selected.written_bytes
        sample.side_bytes += sum(table.nbytes for table in selected.side_tables.values())
        if near := output.find(NearDedup):
            sample.near_duplicates += near.count_within(selected)
        sample.checks.append(batch.columns)
        text_checks.take(batch.notes, batch.files[0])
        if sample.example is None and batch.table.num_rows:
            sample.example = _first_row(selected)
        sample.seconds = time.monotonic() - started
        if sample.seconds > most_seconds:
            break
    return sample


def _first_row(selected: Selected) -> Example:
    row, tokens = loads(to_json_lines(selected.batch.table.slice(0, 1))[0].as_py()), selected.tokens
    if not tokens.mask or not tokens.tokenizer:
        return Example(row, None)
    return Example(row, MaskedIds(tokens.tokenizer, row[tokens.ids], row[tokens.mask.column]))
