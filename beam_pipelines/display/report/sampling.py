"""Draws a few hundred documents from a dataset of any size. Nothing is random, so a report can be repeated."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from transforms.dataset import Excerpts, FinishedDataset, Shard

from .sources import Source

_MOST_SHARDS = 8
_DOCUMENTS = 256
# Of a format that must be read from its start.
_TOKENS_WITHIN_REACH = 1 << 20
# A long document is cut in the middle, since a chat's trained part is often its end.
_FIRST_TOKENS, _LAST_TOKENS = 300, 200


class Passage(NamedTuple):
    ids: list[int]
    mask: list[int] | None


class Document(NamedTuple):
    source: Source
    origin: str
    split: str
    shard: int
    number: int  # in its shard
    tokens: int
    passages: list[Passage]  # the whole document, or its start and its end


def main_shards(dataset: FinishedDataset) -> list[Shard]:
    """Train's shards that have tokens. If there are none, those of the first split that has any."""
    shards = [shard for shard in dataset.shards if shard.tokens]
    return [shard for shard in shards if shard.split == shards[0].split]


def spread(total: int, wanted: int) -> list[int]:
    """Places that lie evenly among `total`, or all of them."""
    wanted = min(wanted, total)
    return [(2 * n + 1) * total // (2 * wanted) for n in range(wanted)]


def draw_documents(dataset: FinishedDataset, sources: Sequence[Source], samples: int) -> list[Document]:
    """Each source in a shard gives as many as any other, so that a small source is seen too."""
    row_of = {name: row for row, source in enumerate(sources) for name in source.members}
    rows_of_files = np.array([row_of[file.source] for file in dataset.manifest.inputs])
    shards = main_shards(dataset)
    chosen = [shards[place] for place in spread(len(shards), _MOST_SHARDS)]
    wanted = max(_DOCUMENTS, 2 * samples)  # some may be copies of one another
    return [it for shard in chosen for it in _draw(shard, sources, rows_of_files, wanted / len(chosen))]


def _draw(shard: Shard, sources: Sequence[Source], rows_of_files: np.ndarray, wanted: float) -> Iterator[Document]:
    index, excerpts = shard.index(), Excerpts(shard)
    places, lengths = shard.info.packing.places(index), index["tokens"].to_numpy()
    candidates = np.flatnonzero(lengths)
    if not excerpts.can_skip:
        ends = np.maximum.reduceat(places.starts + places.lengths, places.firsts[:-1])[candidates]
        candidates = candidates[ends <= max(_TOKENS_WITHIN_REACH, ends.min())]
    rows = rows_of_files[index["file"].to_numpy()]
    numbers = _spread_over_sources(candidates, rows[candidates], wanted)

    # For each document, for each of its passages, the ranges of the shard that hold it.
    plan = [[_in_shard(part, places.of(number)) for part in _shown_parts(int(lengths[number]))] for number in numbers]
    ranges = sorted((it for document in plan for passage in document for it in passage), key=lambda it: it.start)
    if (found_ids := excerpts.ids(ranges)) is None:
        return
    ids = dict(zip(ranges, found_ids, strict=True))
    mask = dict(zip(ranges, found_mask, strict=True)) if (found_mask := excerpts.mask(ranges)) else None
    for number, document in zip(numbers, plan, strict=True):
        passages = [Passage(_joined(ids, it), _joined(mask, it) if mask else None) for it in document]
        source, origin = sources[rows[number]], str(shard.origin(index, number))
        yield Document(source, origin, shard.split, shard.number, number, int(lengths[number]), passages)


def _spread_over_sources(documents: np.ndarray, their_sources: np.ndarray, wanted: float) -> list[int]:
    """The small sources choose first, and leave to the large ones what they cannot give."""
    groups = sorted((documents[their_sources == source] for source in np.unique(their_sources)), key=len)
    chosen: list[int] = []
    for done, group in enumerate(groups):
        quota = max(math.ceil((wanted - len(chosen)) / (len(groups) - done)), 1)
        chosen += group[spread(len(group), quota)].tolist()
    return sorted(chosen)


def _shown_parts(length: int) -> list[range]:
    if length <= _FIRST_TOKENS + _LAST_TOKENS:
        return [range(length)]
    return [range(_FIRST_TOKENS), range(length - _LAST_TOKENS, length)]


def _in_shard(part: range, stretches: Iterable[tuple[int, int, int]]) -> list[range]:
    """Where a part of a document lies. Best-fit packing may have cut the document into stretches."""
    found, passed = [], 0
    for _, start, end in stretches:
        if overlap := range(start, end)[max(part.start - passed, 0) : max(part.stop - passed, 0)]:
            found.append(overlap)
        passed += end - start
    return found


def _joined(items: dict[range, list[int]], ranges: Iterable[range]) -> list[int]:
    return list(itertools.chain.from_iterable(items[it] for it in ranges))
