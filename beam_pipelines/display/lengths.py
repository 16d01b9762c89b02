"""How many tokens the documents have, from the indexes of some shards."""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np

from transforms.dataset import Shard

from .terminal import print_result

_MOST_SHARDS = 100
_MOST_INDEX_BYTES = 256 << 20
_BAR_WIDTH = 40


@dataclasses.dataclass(frozen=True)
class Bin:
    least: int
    most: int
    documents: int
    tokens: int


@dataclasses.dataclass(frozen=True)
class Lengths:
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


def lengths_of(shards: Sequence[Shard]) -> Lengths | None:
    """Measures the documents in shards of one split. Gives None if there are no tokens."""
    if not any(shard.tokens for shard in shards):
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
    row_length = shards[0].info.packing.length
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
    """Gives a bin for each power of two, from the shortest document to the longest."""
    bits, bins = np.frexp(lengths)[1], []
    for width in range(int(bits[0]), int(bits[-1]) + 1):
        own = bits == width
        bins.append(Bin(2**width // 2, 2**width - 1, int(counts[own].sum()), int(lengths[own] @ counts[own])))
    return bins


def print_lengths(found: Lengths) -> None:
    scope = found.split + (f", {found.shards_read} of its shards" if found.shards_read < found.shards else "")
    figures = f"median {found.median:,.0f}, mean {found.tokens / found.documents:,.1f}, most {found.longest:,}"
    print_result(f"Tokens in a document ({scope}): {figures}")
    fullest = max(bin.documents for bin in found.bins)
    for bin in found.bins:
        bar = "#" * int(np.ceil(_BAR_WIDTH * bin.documents / fullest))
        print_result(f"  {bin.least:>11,} to {bin.most:<11,} {bin.documents:>12,} {bar}".rstrip())
