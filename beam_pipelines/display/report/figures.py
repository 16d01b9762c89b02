"""The report's tables: the sources, where their records went, and their tokens for each byte."""

import collections
import heapq
import itertools
import json
from collections.abc import Sequence
from typing import Literal, NamedTuple

from transforms.dataset import Counts, FilterCount, FinishedDataset, InputFile, Manifest, SourceCounts
from transforms.tokenization import Tokenizer

from ..tokenizer import decoded
from .samples import Document

_SHOWN_SOURCES = 30
_SHOWN_REASONS_OF_A_SOURCE = 5
_SHOWN_FILES = 10
_SHOWN_REASONS = 20
_SHOWN_CHARACTERS = 200
_MOST_RECORDS_READ = 20_000
_MOST_BYTES_READ = 32 << 20


class Source(NamedTuple):
    """A row of the report's tables: one source, or all the small ones together."""

    name: str
    members: list[str]  # the names that its input files count under
    counts: Counts
    reasons: list[FilterCount]  # the most frequent for which its records were filtered
    files: int
    stored_bytes: int | None  # None if its files hold other sources too
    share: float  # of train's tokens
    epochs: float | None
    unmixed_tokens: float | None  # None if the mix took nothing from it, which leaves no trace of how many it had


def _stored_bytes_of(files: Sequence[InputFile]) -> int:
    """Adds up the sizes of files, each of which is listed once for each source that it has rows of."""
    return sum({file.path: file.bytes for file in files}.values())


def sources_of(manifest: Manifest) -> list[Source]:
    """Gives the rows of the tables of sources, the largest first."""
    ranked = sorted(manifest.sources, key=lambda source: (-source.tokens, -source.written))
    groups = [[source] for source in ranked]
    if len(groups) > _SHOWN_SOURCES:
        groups[_SHOWN_SOURCES - 1 :] = [ranked[_SHOWN_SOURCES - 1 :]]
    row_of = {source.name: row for row, group in enumerate(groups) for source in group}
    files: list[list[InputFile]] = [[] for _ in groups]
    for file in manifest.inputs:
        files[row_of[file.source]].append(file)
    rows_with = collections.Counter(path for own in files for path in {file.path for file in own})
    return [
        _source(group, own, shares_files=any(rows_with[file.path] > 1 for file in own))
        for group, own in zip(groups, files, strict=True)
    ]


def _source(group: Sequence[SourceCounts], files: Sequence[InputFile], shares_files: bool) -> Source:
    unmixed_tokens = None
    if all(source.epochs for source in group):
        unmixed_tokens = sum(own.tokens - own.train_tokens + own.train_tokens / own.epochs for own in group)
    return Source(
        name=(group[0].name or "all inputs") if len(group) == 1 else f"{len(group):,} smaller sources",
        members=[source.name for source in group],
        counts=Counts.of_all(group),
        reasons=group[0].reasons[:_SHOWN_REASONS_OF_A_SOURCE] if len(group) == 1 else [],
        files=len({file.path for file in files}),
        stored_bytes=None if shares_files else _stored_bytes_of(files),
        share=sum(source.share for source in group),
        epochs=group[0].epochs if len(group) == 1 else None,
        unmixed_tokens=unmixed_tokens,
    )


def largest_files(manifest: Manifest) -> list[InputFile]:
    return heapq.nlargest(_SHOWN_FILES, manifest.inputs, key=lambda file: (file.tokens, file.written))


class Outcome(NamedTuple):
    name: str
    step: str | None  # these two are a filter's
    reason: str | None
    records: int


class Kind(NamedTuple):
    """Records that are bad in the same way, and the first of them."""

    step: str
    kind: str | None
    records: int
    place: str
    reason: str
    content: str


class BadRecords(NamedTuple):
    total: int
    looked_at: int
    kinds: list[Kind]
    of_other_kinds: int


def outcomes_of(manifest: Manifest) -> list[Outcome]:
    """Lists what became of the rows that were read or added. The copies that a mix made are not among them."""
    counts, reasons = manifest.counts, manifest.filtered[:_SHOWN_REASONS]
    outcomes = [Outcome("written", None, None, counts.written - counts.repeated)]
    outcomes += [Outcome("filtered", why.step, why.reason, why.records) for why in reasons]
    if rest := counts.filtered - sum(why.records for why in reasons):
        outcomes.append(Outcome("filtered", None, "other reasons", rest))
    if counts.rejected:
        outcomes.append(Outcome("rejected", None, None, counts.rejected))
    return outcomes


def bad_records_of(dataset: FinishedDataset, kind: Literal["rejects", "nulled"]) -> BadRecords:
    total, total_bytes = dataset.manifest.records_in(kind), sum(file.bytes for file in dataset.manifest.lists[kind])
    # A record may hold a whole video, so their number alone is no bound.
    wanted = min(_MOST_RECORDS_READ, 1 + total * _MOST_BYTES_READ // max(total_bytes, 1))
    counts: collections.Counter[tuple[str, str | None]] = collections.Counter()
    firsts = {}
    for record in itertools.islice(dataset.bad_records(kind), wanted):
        group = record.step, record.kind
        counts[group] += 1
        if group not in firsts:
            firsts[group] = str(record.place), record.reason, shortened(record.content)
    kinds = [Kind(*group, count, *firsts[group]) for group, count in counts.most_common(_SHOWN_REASONS)]
    return BadRecords(total, counts.total(), kinds, counts.total() - sum(shown.records for shown in kinds))


def shortened(content: object, most: int = _SHOWN_CHARACTERS) -> str:
    if content is None:
        return ""
    text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
    return text if len(text) <= most else f"{text[:most]} …"


class Density(NamedTuple):
    """A source's tokens for each byte. A figure that cannot be known is None."""

    name: str
    stored_bytes: int | None
    per_stored_byte: float | None
    per_stored_byte_unmixed: float | None
    per_text_byte: float | None
    sampled_documents: int


def densities_of(
    manifest: Manifest, sources: Sequence[Source], documents: Sequence[Document], decoder: Tokenizer | None
) -> list[Density]:
    """Gives each source's, and last that of them all."""
    per_text_byte = _per_text_byte(manifest, documents, decoder) if decoder else {}
    sampled = collections.Counter(document.source for document in documents if document.source in per_text_byte)
    found = []
    for row, source in enumerate(sources):
        size = source.stored_bytes
        stored = _ratio(source.counts.tokens, size), _ratio(source.unmixed_tokens, size)
        found.append(Density(source.name, size, *stored, per_text_byte.get(row), sampled[row]))
    # Small sources have more than their share of the sample, so each counts by its tokens in the dataset.
    weights = {row: sources[row].counts.tokens for row in per_text_byte}
    text_bytes = sum(tokens / per_text_byte[row] for row, tokens in weights.items())
    unmixed = [source.unmixed_tokens for source in sources if source.unmixed_tokens is not None]
    size = _stored_bytes_of(manifest.inputs)
    stored = _ratio(manifest.counts.tokens, size), _ratio(sum(unmixed), size) if len(unmixed) == len(sources) else None
    return [*found, Density("All sources", size, *stored, _ratio(sum(weights.values()), text_bytes), sampled.total())]


def _per_text_byte(manifest: Manifest, documents: Sequence[Document], decoder: Tokenizer) -> dict[int, float]:
    """Measures each sampled source. BOS and EOS stand for no text, so neither they nor their spelling count."""
    markers = {manifest.tokenizer.bos, manifest.tokenizer.eos} if manifest.tokenizer else set()
    tokens, text_bytes = collections.Counter[int](), collections.Counter[int]()
    for document in documents:
        for passage in document.passages:
            ids = [token for token in passage.ids if token not in markers]
            tokens[document.source] += len(ids)
            text_bytes[document.source] += len(decoded(decoder, ids).encode())
    return {row: tokens[row] / size for row, size in text_bytes.items() if size}


def _ratio(tokens: float | None, size: float | None) -> float | None:
    return tokens / size if tokens and size else None
