"""Sorts staged tables by their random-looking ORDER column, through storage.

Staged rows lie in 64 buckets, by six bits of the key. A pile is all rows whose keys share the bits used so far. If each
of a pile's buckets fits in memory, tasks sort them and the pile is done. If not, each bucket becomes a pile for the
next round. A round reads a file at most once for each bucket, so requests grow with the number of files alone.

Take 100 GiB of staged rows, and tasks of 32 MiB:

1. At first all rows are one pile. A bucket of it has 1.6 GiB, which is too much for a task. So the pile's files form
   50 groups of 2 GiB, and a task takes one bucket of one group. It sorts those 32 MiB, and stages them in 64 new
   buckets by the next six bits. That is 50 x 64 tasks.
2. Now there are 64 piles, each of 50 files and 1.6 GiB. That is small enough for one group, so each pile is divided
   among 50 tasks, of one or two buckets each. A task sorts its buckets, which is final.

Up to 2 GiB needs only the second of these rounds. Each further round allows 64 times as much. Tables that are too small
to be worth cutting into buckets take one more round, which gathers them into tables of a task's size.

The last round may only *outline* a pile. One task then sorts the keys and sizes of its rows, and moves nothing else.
The rows are sorted as they are read for a shard, which saves writing them once more.
"""

import collections
import itertools
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..data.take import take_rows
from ..writer.shard_cuts import blocks_per_table, group_by_size
from ..writer.staged_files import (
    BUCKETS,
    ORDER,
    StagedRows,
    UnstagedRows,
    blocks_of,
    bucket_starts,
    in_order,
    outline_of,
    read_joined,
)
from . import base
from .base import Restager, Result, Round

#: Enough for 500 TB of staged rows, or 8 TB of small tables; the last round finishes whatever is left.
ROUNDS = 4
_MOST_OUTLINED_ROWS = 1 << 21  # whose keys and sizes need a task's memory

#: Turns some sorted rows, among which are all that have their keys, into tables to stage. Rows with equal keys
#: come in any order.
Reduce = Callable[[pa.Table], Iterable[UnstagedRows]]


class _Part(NamedTuple):
    """What one task sorts."""

    members: list[StagedRows]
    pile: tuple[int, ...]  # of the rows that it gives
    number: int  # among those that give rows to that pile
    blocks: int | None  # of the sorted table; None if it does not finish the pile
    outlines: int = 0  # if the part is a whole pile, into how many tables


def external_sort(
    tables: Sequence[StagedRows], reduce: Reduce | None = None, may_outline: bool = False
) -> Generator[Round, list[Result], list[StagedRows]]:
    """Returns the sorted rows of each split, or what `reduce` makes of them. With that, its rounds are light."""
    unsorted, finished = [rows._replace(rank=(number,)) for number, rows in enumerate(tables)], list[StagedRows]()
    for number in range(1, ROUNDS + 1):
        blocks = blocks_per_table(sum(rows.bytes for rows in (*unsorted, *finished)) // base.TASK_BYTES)
        parts = _parts(unsorted, blocks, number == ROUNDS, may_outline)
        results = yield Round(_sort, ((part, reduce) for part in parts), is_light=bool(reduce))
        finished += [rows for result in results if result.found for rows in result.tables]
        if not (unsorted := [rows for result in results if not result.found for rows in result.tables]):
            break
    return sorted(finished, key=lambda rows: rows.rank)


def _parts(tables: Iterable[StagedRows], blocks: int, is_last: bool, may_outline: bool) -> Iterator[_Part]:
    piles = collections.defaultdict(list)
    for rows in sorted(tables, key=lambda rows: rows.rank):
        piles[rows.name, rows.rank[:-1]].append(rows)
    for (_, pile), members in piles.items():
        size, buckets = sum(rows.bytes for rows in members), BUCKETS if members[0].has_buckets else 1
        if size <= buckets * base.TASK_BYTES or is_last:
            whole, count = _Part(members, pile, 0, blocks), min(math.ceil(size / base.TASK_BYTES), buckets)
            if may_outline and sum(rows.row_count for rows in members) <= _MOST_OUTLINED_ROWS:
                yield whole._replace(outlines=count)
            else:
                yield from _by_buckets(whole, count)
        else:
            for number, group in group_by_size(members, lambda rows: rows.bytes, buckets * base.TASK_BYTES).items():
                yield from _by_buckets(_Part(group, pile, number, None), buckets)


def _by_buckets(whole: _Part, count: int) -> Iterator[_Part]:
    if not whole.members[0].has_buckets:
        yield whole
        return
    for first, end in _bucket_ranges(count):
        members = [rows.narrowed(range(first, end)) for rows in whole.members]
        yield whole._replace(members=members, pile=(*whole.pile, first))


def _bucket_ranges(count: int) -> Iterator[tuple[int, int]]:
    return itertools.pairwise(BUCKETS * number // count for number in range(count + 1))


def _outline(restager: Restager, part: _Part, blocks: int) -> None:
    workspace = restager.workspace
    keys = read_joined(workspace.folder, [rows.keys() for rows in part.members], None)
    assert keys is not None  # no staged table is empty
    starts = bucket_starts(keys := in_order(keys), level=len(part.pile))
    restager.stage(UnstagedRows(part.members[0].name, outline_of(part.members)))
    restager.flush()
    outline, size = restager.result.tables.pop(), sum(rows.bytes for rows in part.members) // part.outlines
    for first, end in _bucket_ranges(part.outlines):
        if sizes := keys[starts[first] : starts[end]]:
            rows = outline._replace(bytes=size, blocks=blocks_of(sizes, blocks, workspace.output))
            restager.result.tables.append(rows._replace(outlined=(first, end), rank=(*part.pile, first, 0)))


def _sort(restager: Restager, part: _Part, reduce: Reduce | None) -> None:
    workspace, name, rank = restager.workspace, part.members[0].name, (*part.pile, part.number)
    restager.result.found = bool(part.blocks)
    if part.blocks and part.outlines:
        _outline(restager, part, part.blocks)
        return
    table = read_joined(workspace.folder, part.members, None if reduce else workspace.schema())
    if table is None:
        return
    table = take_rows(table, np.argsort(table[ORDER].to_numpy())) if reduce else in_order(table)
    if not part.blocks:
        restager.stage(UnstagedRows(name, table, 0 if reduce else 1, level=len(part.pile), rank=rank))
    else:
        for rows in reduce(table) if reduce else [UnstagedRows(name, table, part.blocks)]:
            restager.stage(rows._replace(rank=rank))
