"""The sources of a dataset, and their input files."""

import collections
import heapq
from collections.abc import Sequence
from typing import NamedTuple

from transforms.dataset import Counts, FilterCount, InputFile, Manifest, SourceCounts

_SHOWN_SOURCES = 30
_SHOWN_REASONS = 5
_SHOWN_FILES = 10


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


def stored_bytes_of(files: Sequence[InputFile]) -> int:
    """A file is listed once for each source that it has rows of."""
    return sum({file.path: file.bytes for file in files}.values())


def sources_of(manifest: Manifest) -> list[Source]:
    """The largest first."""
    if not manifest.sources:  # release 0.1.0 recorded none
        counts, inputs = manifest.counts, manifest.inputs
        return [Source("all inputs", [""], counts, [], len(inputs), stored_bytes_of(inputs), 1, 1, counts.tokens)]
    ranked = sorted(manifest.sources, key=lambda it: (-it.tokens, -it.written))
    groups = [[it] for it in ranked]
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
    if all(it.epochs for it in group):
        unmixed_tokens = sum(it.tokens - it.train_tokens + it.train_tokens / it.epochs for it in group)
    return Source(
        name=group[0].name if len(group) == 1 else f"{len(group):,} smaller sources",
        members=[it.name for it in group],
        counts=Counts.of_all(group),
        reasons=group[0].reasons[:_SHOWN_REASONS] if len(group) == 1 else [],
        files=len({file.path for file in files}),
        stored_bytes=None if shares_files else stored_bytes_of(files),
        share=sum(it.share for it in group),
        epochs=group[0].epochs if len(group) == 1 else None,
        unmixed_tokens=unmixed_tokens,
    )


def largest_files(manifest: Manifest) -> list[InputFile]:
    return heapq.nlargest(_SHOWN_FILES, manifest.inputs, key=lambda file: (file.tokens, file.written))
