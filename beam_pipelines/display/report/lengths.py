"""How many tokens the documents have, from the indexes of some shards."""

import collections
from typing import NamedTuple

import numpy as np

from transforms.dataset import FinishedDataset

from .sampling import main_shards

_MOST_SHARDS = 100
_MOST_INDEX_BYTES = 256 << 20


class Bin(NamedTuple):
    least: int
    most: int
    documents: int
    tokens: int


class Lengths(NamedTuple):
    split: str
    shards_read: int
    shards: int
    documents: int
    tokens: int
    shortest: int
    median: float
    percentile_99: int
    longest: int
    longer_than_a_row: int
    bins: list[Bin]


def lengths_of(dataset: FinishedDataset) -> Lengths | None:
    """None if there are no tokens."""
    if not (shards := main_shards(dataset)):
        return None
    index_bytes = sum(shard.index_file.bytes for shard in shards)
    sampled = shards[:: max(len(shards) // _MOST_SHARDS, index_bytes // _MOST_INDEX_BYTES) + 1]
    # There are far fewer different lengths than documents.
    tally: collections.Counter[int] = collections.Counter()
    for shard in sampled:
        found, counts = np.unique(shard.index()["tokens"].to_numpy(), return_counts=True)
        tally.update(dict(zip(found.tolist(), counts.tolist(), strict=True)))
    lengths, counts = np.array(sorted(tally.items())).T
    documents = tally.total()
    ranks = [(documents - 1) // 2, documents // 2, (documents * 99 - 1) // 100]
    below_middle, above_middle, percentile_99 = lengths[np.cumsum(counts).searchsorted(ranks, "right")].tolist()
    row_length = dataset.manifest.pack_length
    return Lengths(
        split=shards[0].split,
        shards_read=len(sampled),
        shards=len(shards),
        documents=documents,
        tokens=int(lengths @ counts),
        shortest=min(tally),
        median=(below_middle + above_middle) / 2,
        percentile_99=percentile_99,
        longest=max(tally),
        longer_than_a_row=int(counts[lengths > row_length].sum()) if row_length else 0,
        bins=_bins(lengths, counts),
    )


def _bins(lengths: np.ndarray, counts: np.ndarray) -> list[Bin]:
    """One for each power of two, from the shortest document to the longest."""
    bits, bins = np.frexp(lengths)[1], []
    for width in range(bits[0], bits[-1] + 1):
        own = bits == width
        bins.append(Bin(2**width // 2, 2**width - 1, int(counts[own].sum()), int(lengths[own] @ counts[own])))
    return bins
