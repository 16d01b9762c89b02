"""How long a split's documents are."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np

from transforms.dataset import Shard

from .terminal import print_result

_MOST_SHARDS = 100
_BAR_WIDTH = 40


@dataclasses.dataclass(frozen=True)
class Band:
    shortest: int
    longest: int
    documents: int


@dataclasses.dataclass(frozen=True)
class Lengths:
    """In tokens. Of a split with very many shards, only some are sampled."""

    split: str
    shards: int
    sampled_shards: int
    median: float
    mean: float
    most: int
    histogram: list[Band]

    @classmethod
    def of(cls, shards: Sequence[Shard]) -> Self | None:
        """None if there are no tokens."""
        sampled = shards[:: len(shards) // _MOST_SHARDS + 1]
        lengths = np.concatenate([shard.index()["tokens"].to_numpy() for shard in sampled])
        if not lengths.any():
            return None
        counts = np.bincount(np.frexp(lengths)[1])
        used = range(int(np.flatnonzero(counts)[0]), len(counts))
        bands = [Band(2**bits // 2, 2**bits - 1, int(counts[bits])) for bits in used]
        median, mean = float(np.median(lengths)), float(lengths.mean())
        return cls(shards[0].split, len(shards), len(sampled), median, mean, int(lengths.max()), bands)


def print_lengths(found: Lengths) -> None:
    scope = found.split + (f", {found.sampled_shards} of its shards" if found.sampled_shards < found.shards else "")
    print_result(
        f"Tokens in a document ({scope}): median {found.median:,.0f}, mean {found.mean:,.1f}, most {found.most:,}"
    )
    largest = max(band.documents for band in found.histogram)
    for band in found.histogram:
        bar = "#" * int(np.ceil(_BAR_WIDTH * band.documents / largest))
        print_result(f"  {band.shortest:>11,} to {band.longest:<11,} {band.documents:>12,} {bar}".rstrip())
