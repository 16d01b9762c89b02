"""How alike the near-duplicates were to the documents that were kept, with some pairs to read."""

import bisect
import collections
import difflib
import itertools
import re
from typing import NamedTuple

from transforms.dataset import FinishedDataset, Match

_MOST_READ = 20_000
_BOUNDS = [0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 1]


class Stretch(NamedTuple):
    text: str
    differs: bool


class Pair(NamedTuple):
    match: Match
    sides: tuple[list[Stretch], list[Stretch]]


class NearDuplicates(NamedTuple):
    total: int
    looked_at: int
    by_similarity: dict[str, int]
    pairs: list[Pair]


def near_duplicates_of(dataset: FinishedDataset, samples: int) -> NearDuplicates | None:
    matches = list(itertools.islice(dataset.matches("duplicates"), _MOST_READ))
    if not (similarities := sorted(match.similarity for match in matches if match.similarity)):
        return None
    names = [*(f"{low} to under {high}" for low, high in itertools.pairwise(_BOUNDS)), "1"]
    counts = collections.Counter(names[bisect.bisect(_BOUNDS, similarity) - 1] for similarity in similarities)
    shown = sorted(matches, key=lambda match: match.similarity or 0)
    pairs = (Pair(match, _compared(*match.excerpts)) for match in shown if match.excerpts)
    total = dataset.manifest.records_in("duplicates")
    return NearDuplicates(total, len(matches), counts, list(itertools.islice(pairs, samples)))


def _compared(text: str, other: str) -> tuple[list[Stretch], list[Stretch]]:
    own, others = (re.findall(r"[A-Za-z0-9]+|.", side, re.DOTALL) for side in (text, other))
    steps = difflib.SequenceMatcher(None, own, others, autojunk=False).get_opcodes()
    return (
        [Stretch("".join(own[start:end]), tag != "equal") for tag, start, end, _, _ in steps if start < end],
        [Stretch("".join(others[start:end]), tag != "equal") for tag, _, _, start, end in steps if start < end],
    )
