"""Where a job's records went, and why."""

import collections
import itertools
import json
from collections.abc import Iterable
from typing import NamedTuple

from transforms.dataset import FinishedDataset, Manifest, StoredReject

_SHOWN_REASONS = 20
_SHOWN_CHARACTERS = 200
_MOST_RECORDS_READ = 20_000
_MOST_BYTES_READ = 32 << 20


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
    """They add up to the rows that were read or added, so the copies that a mix made are not among them."""
    counts, reasons = manifest.counts, (manifest.filtered or [])[:_SHOWN_REASONS]
    outcomes = [Outcome("written", None, None, counts.written - counts.repeated)]
    outcomes += [Outcome("filtered", it.step, it.reason, it.records) for it in reasons]
    if rest := counts.filtered - sum(it.records for it in reasons):
        outcomes.append(Outcome("filtered", None, "other reasons" if reasons else "no reason was recorded", rest))
    if counts.rejected:
        outcomes.append(Outcome("rejected", None, None, counts.rejected))
    return outcomes


def rejects_of(dataset: FinishedDataset) -> BadRecords:
    files = dataset.manifest.rejects
    return _grouped(dataset.rejects(), sum(it.rows for it in files), sum(it.bytes for it in files))


def nulled_of(dataset: FinishedDataset) -> BadRecords:
    files = dataset.manifest.nulled
    return _grouped(dataset.nulled(), sum(it.rows for it in files), sum(it.bytes for it in files))


def _grouped(records: Iterable[StoredReject], total: int, total_bytes: int) -> BadRecords:
    # A record may hold a whole video, so their number alone is no bound.
    wanted = min(_MOST_RECORDS_READ, 1 + total * _MOST_BYTES_READ // max(total_bytes, 1))
    counts: collections.Counter[tuple[str, str | None]] = collections.Counter()
    firsts = {}
    for record in itertools.islice(records, wanted):
        group = record.step, record.kind
        counts[group] += 1
        if group not in firsts:
            firsts[group] = str(record.place), record.reason, _shortened(record.content)
    kinds = [Kind(*group, count, *firsts[group]) for group, count in counts.most_common(_SHOWN_REASONS)]
    return BadRecords(total, counts.total(), kinds, counts.total() - sum(it.records for it in kinds))


def _shortened(content: object) -> str:
    if content is None:
        return ""
    text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]} …"
