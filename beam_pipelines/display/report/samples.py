"""The documents that the report shows, as runs of text that are trained or not."""

import collections
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from transforms.errors import ConfigError
from transforms.tokenization import Tokenizer

from ..masks import agreement
from .sampling import Document, Passage, spread

_PART_OF_A_CHARACTER = "\ufffd"


class Run(NamedTuple):
    text: str
    is_trained: bool | None  # None without a loss mask


class Sample(NamedTuple):
    document: Document
    passages: list[list[Run]]
    tokens_left_out: int


def decoded(ids: list[int], decoder: Tokenizer | None) -> str:
    if decoder is None:
        return "".join(f"{it} " for it in ids)
    try:
        return decoder.decode(ids)
    except ValueError as error:
        raise ConfigError(f"The dataset cannot be decoded: {error}. Name its tokenizer with --tokenizer.") from None


def samples_of(documents: Sequence[Document], wanted: int, decoder: Tokenizer | None) -> list[Sample]:
    return [_sample(document, decoder) for document in _chosen(documents, wanted)]


def _chosen(documents: Sequence[Document], wanted: int) -> list[Document]:
    """The sources take turns, the largest first. The copies that a mix made count as one."""
    distinct = {(it.origin, *it.passages[0].ids): it for it in documents}.values()
    by_source = collections.defaultdict(list)
    for document in sorted(distinct, key=lambda it: -it.source.counts.tokens):
        by_source[document.source.name].append(document)
    rounds = itertools.zip_longest(*by_source.values())
    turns = [document.source.name for in_round in rounds for document in in_round if document]
    quotas = collections.Counter(turns[:wanted])
    return [own[place] for name, own in by_source.items() for place in spread(len(own), quotas[name])]


def _sample(document: Document, decoder: Tokenizer | None) -> Sample:
    passages = [_runs(passage, decoder) for passage in document.passages]
    if left_out := document.tokens - sum(len(passage.ids) for passage in document.passages):
        start, end = passages
        start[-1] = start[-1]._replace(text=start[-1].text.rstrip(_PART_OF_A_CHARACTER))
        end[0] = end[0]._replace(text=end[0].text.lstrip(_PART_OF_A_CHARACTER))
    return Sample(document, [[run for run in runs if run.text] for runs in passages], left_out)


def _runs(passage: Passage, decoder: Tokenizer | None) -> list[Run]:
    """A character whose bytes lie on both sides of a boundary goes to the later run."""
    text = decoded(passage.ids, decoder)
    if passage.mask is None:
        return [Run(text, None)]
    runs, tokens, shown = [], 0, 0
    for is_trained, alike in itertools.groupby(passage.mask, bool):
        tokens += len(list(alike))
        # A run of ids may decode differently by itself: it can begin within a character, or lose a leading space.
        end = max(shown, agreement(decoded(passage.ids[:tokens], decoder), text))
        runs.append(Run(text[shown:end], is_trained))
        shown = end
    return runs
