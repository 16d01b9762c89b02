"""A global shuffle through storage: every row has a random key, and the rows are sorted by it.

Staged rows lie in 64 buckets, by six bits of the key. A pile is all rows whose keys share the bits used so far. If each
of a pile's buckets fits in memory, tasks sort them and the pile is done. If not, each bucket becomes a pile for the
next round. A round reads a file at most once for each bucket, so requests grow with the number of files alone.

Take 100 GiB of staged rows, and tasks of 32 MiB:

1. At first all rows are one pile. A bucket of it has 1.6 GiB, which is too much for a task. So the pile's files form
   50 groups of 2 GiB, and a task takes one bucket of one group. It sorts those 32 MiB, and stages them in 64 new
   buckets by the next six bits. That is 50 x 64 tasks.
2. Now there are 64 piles, each of 50 files and 1.6 GiB. That is small enough for one group, so each pile is divided
   among 50 tasks, of one or two buckets each. A task sorts its buckets, which is final.
3. The sorted files are put in order by pile and bucket, and are cut into shards.

Up to 2 GiB needs only the second of these rounds. Each further round allows 64 times as much. On a disk, the last
round writes no rows: see late_sort.py.

Deduplicating sorts hashes in the same way. Their tables are too small to be worth cutting into buckets, so a round
before the first gathers them into tables of a task's size.
"""

import collections
import dataclasses
import hashlib
import itertools
import math
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from .. import storage
from ..data.columns import conform
from ..data.take import take_rows
from ..dataset.manifest import StoredFile
from ..errors import Advice, DataError, Option
from .late_sort import fits_a_shard, shuffled_order, stage_unsorted
from .launch import Launch
from .shard_cuts import blocks_per_table, group_by_size
from .spending import all_present_or_spent
from .staged_files import BUCKETS, StagedRows, UnstagedRows, read_joined, write_staged
from .workspace import Workspace

FOLDER = "shuffled"
#: Enough for 500 TB of staged rows, or 8 TB of hashes; the last round finishes whatever is left.
ROUNDS = 4
TASK_BYTES = 32 << 20  # sorting takes up to six times this in memory
_MAX_TABLE_BYTES = 6 * 10**9  # with a cell in every column of the job. A task takes a 64th of that
_USUAL_COLUMNS = 100
_BYTES_OF_AN_ARRAY = 256

#: Turns sorted rows into the result of a sort. A shuffle has none, since it wants the rows themselves.
Finish = Callable[[pa.Table], list[UnstagedRows]] | None


class Shuffled(NamedTuple):
    """Staged rows, and their place in the order."""

    pile: tuple[int, ...]
    number: int
    rows: StagedRows
    finish: Finish = None
    is_sorted: bool = False


class Group(NamedTuple):
    """Tables of one pile that are read together. It stands for several tasks, which keeps the plan small."""

    pile: tuple[int, ...]
    number: int
    members: list[StagedRows]
    task_count: int
    blocks: int | None  # of each sorted table that it gives; None if it does not finish the pile
    finish: Finish = None
    is_in_last_round: bool = False  # no pile needs another

    def tasks(self) -> Iterator["ShuffleTask"]:
        if not self.members[0].has_buckets:
            yield ShuffleTask(self, self.pile)
            return
        edges = [BUCKETS * n // self.task_count for n in range(self.task_count + 1)]
        for first, end in itertools.pairwise(edges):
            members = [rows.narrowed(range(first, end)) for rows in self.members]
            yield ShuffleTask(self._replace(members=members), (*self.pile, first))


@dataclasses.dataclass(frozen=True)
class _Sorted:
    """Both are empty if the task's buckets had no rows."""

    files: list[StoredFile]
    tables: list[StagedRows]

    def is_present(self, launch: Launch) -> bool:
        return all_present_or_spent(launch, self.files)


class ShuffleTask(NamedTuple):
    group: Group
    pile: tuple[int, ...]  # of the rows that it gives

    def perform(self, workspace: Workspace) -> list[Shuffled]:
        group = self.group
        name = f"{group.members[0].split}-{'.'.join(map(str, self.pile))}-{group.number}"
        # In a bucket, reading the members again would take as many requests as this whole round.
        may_sort_late = group.is_in_last_round and not group.finish and not storage.is_url(workspace.staging)
        if may_sort_late:  # the result then holds only for these files, and a resume may have staged one anew
            name += "-" + hashlib.sha256("".join(rows.path for rows in group.members).encode()).hexdigest()[:12]
        tables = workspace.once(f"shuffle-{name}", _Sorted, lambda: self._sort(workspace, name, may_sort_late)).tables
        return [Shuffled(self.pile, group.number, rows, group.finish, bool(group.blocks)) for rows in tables]

    def _sort(self, workspace: Workspace, name: str, may_sort_late: bool) -> _Sorted:
        group, output = self.group, workspace.output
        table = read_joined(workspace.staging, group.members, None if group.finish else workspace.schema())
        if table is None:
            return _Sorted([], [])
        path = f"{FOLDER}/{name}-{uuid.uuid4().hex[:12]}"
        with workspace.stage(path) as stream:
            if group.blocks and may_sort_late and fits_a_shard(table, output):
                staged = [stage_unsorted(stream, path, group.members, table, group.blocks, output)]
            else:
                table = take_rows(table, shuffled_order(table))
                staged = write_staged(
                    stream, path, self._results(table), output, None if group.blocks else len(self.pile)
                )
            workspace.stop_if_finished()
            return _Sorted([StoredFile(path, stream.tell())], staged)

    def _results(self, sorted_rows: pa.Table) -> list[UnstagedRows]:
        group = self.group
        if group.blocks and group.finish:
            return group.finish(sorted_rows)
        return [UnstagedRows(group.members[0].split, sorted_rows, 0 if group.finish else group.blocks or 1)]


def _in_order(tables: Iterable[Shuffled]) -> list[Shuffled]:
    return sorted(tables, key=lambda it: (it.rows.split, it.pile, it.number))


def in_order(tables: Iterable[Shuffled]) -> list[StagedRows]:
    return [shuffled.rows for shuffled in _in_order(tables)]


def plan_shuffle(tables: Sequence[StagedRows], launch: Launch) -> Iterator[Group | Shuffled]:
    return plan_first_round(_as_large_as_when_sorted(tables, Workspace(launch).schema()))


def _as_large_as_when_sorted(tables: Sequence[StagedRows], schema: pa.Schema) -> Iterator[StagedRows]:
    """A staged table has only its own batch's columns. To be sorted among others, it gets those of all batches."""
    row_bytes = sum(conform(pa.nulls(64), field.type).nbytes for field in schema) // 64
    array_bytes = max(len(schema) - _USUAL_COLUMNS, 0) * _BYTES_OF_AN_ARRAY * BUCKETS
    for rows in tables:
        size = rows.row_count * row_bytes + array_bytes
        if size > max(_MAX_TABLE_BYTES, rows.bytes):
            raise DataError(
                f"The rows have {len(schema):,} different columns, and a shuffle would give each row a cell in all. "
                f"That makes {size / 1e9:,.0f} GB of one batch, and the limit is {_MAX_TABLE_BYTES / 1e9:.0f} GB.",
                advice=[Advice.of("Name the columns that you need with {}", Option("columns"))],
            )
        yield rows._replace(bytes=max(rows.bytes, size))


def plan_first_round(tables: Iterable[StagedRows], finish: Finish = None) -> Iterator[Group | Shuffled]:
    return plan_round((Shuffled((), number, rows, finish) for number, rows in enumerate(tables)), is_last=False)


def plan_round(tables: Iterable[Shuffled], is_last: bool) -> Iterator[Group | Shuffled]:
    """Groups to work on, and the tables that need no more work."""
    piles = collections.defaultdict(list)
    ordered = _in_order(tables)
    blocks = blocks_per_table(sum(it.rows.bytes for it in ordered) // TASK_BYTES)
    for shuffled in ordered:
        if shuffled.is_sorted:
            yield shuffled
        else:
            piles[shuffled.rows.split, shuffled.pile, shuffled.finish].append(shuffled.rows)
    groups: list[Group] = []
    for (_, pile, finish), members in piles.items():
        size, buckets = sum(rows.bytes for rows in members), BUCKETS if members[0].has_buckets else 1
        if size <= buckets * TASK_BYTES or is_last:
            groups.append(Group(pile, 0, members, min(math.ceil(size / TASK_BYTES), buckets), blocks, finish))
        else:
            parts = group_by_size(members, lambda rows: rows.bytes, buckets * TASK_BYTES)
            groups += [Group(pile, number, part, buckets, None, finish) for number, part in parts.items()]
    all_finish = all(group.blocks for group in groups)
    yield from (group._replace(is_in_last_round=all_finish) for group in groups)


def sort_alone(planned: Iterable[Group | Shuffled], workspace: Workspace) -> list[Shuffled]:
    """All rounds on this worker, a task at a time."""
    for round in range(1, ROUNDS + 1):
        tables: list[Shuffled] = []
        for element in planned:
            if isinstance(element, Group):
                tables += [table for task in element.tasks() for table in task.perform(workspace)]
            else:
                tables.append(element)
        planned = plan_round(tables, is_last=round == ROUNDS - 1)
    return tables


def collect(tables: Iterable[Shuffled], launch: Launch) -> list[StagedRows]:
    """Does any rounds that are left, and gives the rows in their new order."""
    every = list(tables)
    is_done = all(table.is_sorted for table in every)
    return in_order(every if is_done else sort_alone(plan_round(every, is_last=False), Workspace(launch)))
