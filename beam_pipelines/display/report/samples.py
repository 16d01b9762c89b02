"""Draws a few hundred documents from a dataset of any size, and shows a few. Nothing is random, so reports repeat."""

import collections
import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from transforms.dataset import Excerpts, FinishedDataset, MissingColumn, Shard
from transforms.tokenization import Tokenizer

from ..tokenizer import decoded, text_between

_MOST_SHARDS = 8
_DOCUMENTS = 256
# Of a format in which a few tokens cannot be read alone.
_TOKENS_WITHIN_REACH = 1 << 20
# A long document is cut in the middle, since a chat's trained part is often its end.
_FIRST_TOKENS, _LAST_TOKENS = 300, 200
_PART_OF_A_CHARACTER = "\ufffd"


class Passage(NamedTuple):
    ids: list[int]
    mask: list[int] | None


class Document(NamedTuple):
    source: int  # its row in the tables of sources, which have the largest first
    origin: str
    split: str
    shard: int
    number: int  # in its shard
    tokens: int
    passages: list[Passage]  # the whole document, or its start and its end


class Run(NamedTuple):
    text: str
    is_trained: bool | None  # None without a loss mask


class Sample(NamedTuple):
    document: Document
    passages: list[list[Run]]
    tokens_left_out: int


def main_shards(dataset: FinishedDataset) -> list[Shard]:
    """Gives train's shards that have tokens, or else those of the first split that has any."""
    shards = [shard for shard in dataset.shards if shard.tokens]
    return [shard for shard in shards if shard.split == shards[0].split]


def _spread(total: int, wanted: int) -> list[int]:
    """Gives places that lie evenly among `total`, or all of them."""
    wanted = min(wanted, total)
    return [(2 * n + 1) * total // (2 * wanted) for n in range(wanted)]


def draw_documents(dataset: FinishedDataset, row_of_source: Mapping[str, int], samples: int) -> list[Document]:
    """Draws as many from each source in a shard as from any other, so that a small source is seen too."""
    sources_of_files = np.array([row_of_source[file.source] for file in dataset.manifest.inputs])
    shards = main_shards(dataset)
    chosen = [shards[place] for place in _spread(len(shards), _MOST_SHARDS)]
    wanted = max(_DOCUMENTS, 2 * samples)  # some may be copies of one another
    return [drawn for shard in chosen for drawn in _draw(shard, sources_of_files, wanted / len(chosen))]


def _draw(shard: Shard, sources_of_files: np.ndarray, wanted: float) -> Iterator[Document]:
    index, mask = shard.index(), shard.info.tokens.mask
    ids = Excerpts(shard, index, "ids")
    masks = Excerpts(shard, index, "mask") if mask and not mask.trains_all else None
    places, lengths = shard.info.packing.places(index), index["tokens"].to_numpy()
    candidates = np.flatnonzero(lengths)
    if ids.piece != "token" or (masks and masks.piece != "token"):
        ends = np.maximum.reduceat(places.ends, places.firsts[:-1])[candidates]
        candidates = candidates[ends <= max(_TOKENS_WITHIN_REACH, ends.min())]
    sources = sources_of_files[index["file"].to_numpy()]
    numbers = _spread_over_sources(candidates, sources[candidates], wanted)

    parts = [(number, part) for number in numbers for part in _shown_parts(int(lengths[number]))]
    stretches = [places.of(number, part) for number, part in parts]
    if (found_ids := _read(ids, stretches)) is None:
        return
    found_masks = _read(masks, stretches) if masks else mask and [[1] * len(passage) for passage in found_ids]
    passages = collections.defaultdict(list)
    for place, (number, _) in enumerate(parts):
        passages[number].append(Passage(found_ids[place], found_masks[place] if found_masks else None))
    for number, own in passages.items():
        origin = str(shard.origin(index, number))
        yield Document(int(sources[number]), origin, shard.split, shard.number, number, int(lengths[number]), own)


def _read(excerpts: Excerpts, stretches: Sequence[Sequence[range]]) -> list[list[int]] | None:
    try:
        return [passage.tolist() for passage in excerpts.joined(stretches)]
    except MissingColumn:
        return None


def _spread_over_sources(documents: np.ndarray, their_sources: np.ndarray, wanted: float) -> list[int]:
    """Chooses documents evenly. The small sources go first, and leave to the large ones what they cannot give."""
    groups = sorted((documents[their_sources == source] for source in np.unique(their_sources)), key=len)
    chosen: list[int] = []
    for done, group in enumerate(groups):
        quota = max(math.ceil((wanted - len(chosen)) / (len(groups) - done)), 1)
        chosen += group[_spread(len(group), quota)].tolist()
    return sorted(chosen)


def _shown_parts(length: int) -> list[slice]:
    is_short = length <= _FIRST_TOKENS + _LAST_TOKENS
    return [slice(None)] if is_short else [slice(_FIRST_TOKENS), slice(-_LAST_TOKENS, None)]


def samples_of(documents: Sequence[Document], wanted: int, decoder: Tokenizer | None) -> list[Sample]:
    return [_sample(document, decoder) for document in _chosen(documents, wanted)]


def _chosen(documents: Sequence[Document], wanted: int) -> list[Document]:
    """Chooses from the sources in turn, the largest first. The copies that a mix made count as one."""
    distinct = {(document.origin, *document.passages[0].ids): document for document in documents}.values()
    by_source = collections.defaultdict(list)
    for document in sorted(distinct, key=lambda document: document.source):
        by_source[document.source].append(document)
    rounds = itertools.zip_longest(*by_source.values())
    turns = [document.source for in_round in rounds for document in in_round if document]
    quotas = collections.Counter(turns[:wanted])
    return [own[place] for source, own in by_source.items() for place in _spread(len(own), quotas[source])]


def _sample(document: Document, decoder: Tokenizer | None) -> Sample:
    passages = [_runs(passage, decoder) for passage in document.passages]
    if left_out := document.tokens - sum(len(passage.ids) for passage in document.passages):
        start, end = passages
        start[-1] = start[-1]._replace(text=start[-1].text.rstrip(_PART_OF_A_CHARACTER))
        end[0] = end[0]._replace(text=end[0].text.lstrip(_PART_OF_A_CHARACTER))
    return Sample(document, [[run for run in runs if run.text] for runs in passages], left_out)


def _runs(passage: Passage, decoder: Tokenizer | None) -> list[Run]:
    if passage.mask is None:
        return [Run(decoded(decoder, passage.ids), None)]
    starts = np.flatnonzero(np.diff(passage.mask, prepend=-1)).tolist()
    texts = text_between(functools.partial(decoded, decoder), passage.ids, starts[1:])
    return [Run(text, bool(passage.mask[start])) for text, start in zip(texts, starts, strict=True)]
