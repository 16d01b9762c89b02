"""Where to cut a sequence of sized things into shards or tasks."""

import collections
from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

T = TypeVar("T")
_BLOCKS_IN_JOB = 2_000_000


def blocks_per_table(tables_in_job: int) -> int:
    """Gives the places in a table where a shard may end: any row, unless the plan would then not fit in memory."""
    return min(max(_BLOCKS_IN_JOB // max(tables_in_job, 1), 4), 4096)


def group_by_size(items: Iterable[T], size_of: Callable[[T], int], target: int) -> dict[int, list[T]]:
    """Groups consecutive items, by the stretch of `target` bytes in which each starts."""
    groups, before = collections.defaultdict(list), 0
    for item in items:
        groups[before // target].append(item)
        before += size_of(item)
    return groups


def cut_evenly(tokens: np.ndarray, weights: np.ndarray, limits: tuple[int, int]) -> list[int]:
    """Gives the cuts, from 0 to the count, for as few shards as keep to both limits, and as even as those allow.

    A block that alone is past a limit gets a shard of its own.

    Take seven blocks of 3 tokens, and a limit of 10. Filling shards from the back gives 3, 9 and 9 tokens, with cuts
    at 0, 1, 4 and 7. So three shards are needed, and no cut can come earlier than those. Then each cut in turn aims at
    an even share of what is left. The first aims at 21 / 3 = 7 tokens, and the nearest edge is after 6. The second aims
    at 6 + 15 / 2, and the nearest edge is after 12. The cuts are 0, 2, 4 and 7, for shards of 6, 6 and 9 tokens.
    """
    count = len(tokens)
    totals = [np.concatenate([[0], np.cumsum(sizes)]) for sizes in (tokens, weights)]
    measures = list(zip(totals, limits, strict=True))

    def furthest_end(start: int) -> int:
        return max(start + 1, min(int(sums.searchsorted(sums[start] + limit, "right")) - 1 for sums, limit in measures))

    def earliest_start(end: int) -> int:
        return min(end - 1, max(int(sums.searchsorted(sums[end] - limit)) for sums, limit in measures))

    # Filling from the back gives the fewest shards, and for each cut the earliest place that leaves the rest possible.
    earliest = [count]
    while earliest[-1] > 0:
        earliest.append(earliest_start(earliest[-1]))
    earliest.reverse()

    # Shards are made even in whichever measure needs more of them.
    load = max(measures, key=lambda measure: measure[0][-1] / measure[1])[0]
    cuts = [0]
    for shard in range(1, len(earliest)):
        start, shards_left = cuts[-1], len(earliest) - shard
        target = int(load[start]) + int(load[-1] - load[start]) // shards_left
        nearest = int(load.searchsorted(target))
        if nearest > 0 and target - load[nearest - 1] < load[nearest] - target:
            nearest -= 1
        lowest = max(earliest[shard], start + 1)
        highest = min(furthest_end(start), count - shards_left + 1)  # each later shard needs a block
        cuts.append(min(max(nearest, lowest), highest))
    return cuts
