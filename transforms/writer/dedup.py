"""Keeps one of the rows that have equal values: the first that is held out, or else the first.

Only hashes are sorted, and no worker holds all of them.

1. Each batch is staged with the 128-bit hash and the place of each of its distinct values. A row that equals an earlier
   one of its batch points to that one, its leader. So a value that fills a corpus gives one hash for each batch.
2. The hashes are sorted through storage, as a shuffle sorts rows. Of equal ones, the one to keep stays.
   Each other gives a verdict: "row 7 of batch 3 equals line 12 of file 0".
3. The verdicts are sorted by their batch.
4. A batch that has verdicts, or rows with another leader, is staged again without those rows, which are listed.
"""

import collections
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..data.rejects import Filter
from ..data.take import take_rows
from ..dataset.folder import TRAIN
from . import shuffle
from .launch import Launch
from .restaging import Ranked, Restaged, Restager, Unwritten, in_rank_order, restaging
from .scrambling import scrambled
from .shard_cuts import group_by_size
from .staged_files import (
    BATCH,
    FILE,
    LEADER,
    ORDER,
    PLACE,
    POSITION,
    ROW,
    TOKENS,
    StagedBatch,
    StagedRows,
    UnstagedRows,
    read_staged,
)
from .totals import DEDUPLICATED, SETTLED, Totals, changes_by_file
from .workspace import Workspace

FOLDER = "deduplicated"
#: Begins the names of a listing's columns that tell which row was kept.
KEPT = "kept"
_REST_OF_HASH, _IS_TRAIN = "rest", "train"
_DUPLICATE = Filter("WriteDataset", "duplicate")
# In place of a split's name.
_HASHES, _VERDICTS, _LISTING = "_hashes", "_verdicts", "_duplicates"


def _first_equal(high: np.ndarray, low: np.ndarray, ranks: Sequence[np.ndarray]) -> np.ndarray:
    """For each hash, the place of the equal one that `ranks` put first."""
    by_high = np.argsort(high, kind="stable")
    is_shared = np.diff(high[by_high]) == 0
    # Most hashes stand alone, and need no sorting by several keys.
    shared = by_high[np.append(is_shared, False) | np.insert(is_shared, 0, False)] if len(high) else by_high
    shared = shared[np.lexsort([key[shared] for key in (*reversed(ranks), low, high)])]
    is_new = np.ones(len(shared), bool)
    is_new[1:] = (np.diff(high[shared]) != 0) | (np.diff(low[shared]) != 0)
    first = np.arange(len(high))
    first[shared] = shared[is_new][np.cumsum(is_new) - 1]
    return first


def _places(table: pa.Table) -> pa.Table:
    return table.select([name for name in PLACE if name in table.column_names])


def leaders_and_hashes(
    table: pa.Table, digests: np.ndarray, has_value: np.ndarray, is_train: np.ndarray
) -> tuple[np.ndarray, UnstagedRows]:
    """For a batch that is about to be staged. A row without a value equals no other."""
    leaders, rows = np.arange(table.num_rows, dtype=np.int32), np.flatnonzero(has_value)
    ranks = [is_train[rows], *(table[name].to_numpy()[rows] for name in (FILE, POSITION))]
    leaders[rows] = rows[_first_equal(digests[rows, 0], digests[rows, 1], ranks)]
    distinct = rows[leaders[rows] == rows]
    columns = {ORDER: digests[distinct, 0], _REST_OF_HASH: digests[distinct, 1], ROW: distinct.astype(np.int32)}
    columns[_IS_TRAIN], places = is_train[distinct].astype(np.uint8), _places(table).take(distinct)
    columns |= {BATCH: np.zeros(len(distinct), np.int32), **dict(zip(places.column_names, places, strict=True))}
    return leaders, UnstagedRows(_HASHES, pa.table(columns))


def _to_verdicts(hashes: pa.Table) -> list[UnstagedRows]:
    high, low, *ranks = (hashes[name].to_numpy() for name in (ORDER, _REST_OF_HASH, _IS_TRAIN, FILE, POSITION, BATCH))
    first = _first_equal(high, low, ranks)
    later = np.flatnonzero(first != np.arange(len(first)))
    verdicts = _places(hashes).take(first[later])
    for name in (BATCH, ROW):
        verdicts = verdicts.append_column(name, hashes[name].take(later))
    verdicts = verdicts.append_column(ORDER, pa.array(scrambled(verdicts[BATCH].to_numpy())))
    return [UnstagedRows(_VERDICTS, verdicts)] if len(later) else []


def _by_batch(verdicts: pa.Table) -> list[UnstagedRows]:
    batches = verdicts[BATCH].to_numpy()
    edges = [*np.flatnonzero(np.diff(batches, prepend=-1)).tolist(), len(batches)]
    verdicts = verdicts.drop_columns([BATCH, ORDER])
    return [
        UnstagedRows(_VERDICTS, verdicts.slice(start, end - start), batch=int(batches[start]))
        for start, end in itertools.pairwise(edges)
    ]


def _plan_comparing(batches: Sequence[StagedBatch]) -> Iterator[shuffle.Group | shuffle.Shuffled]:
    return shuffle.plan_first_round([batch.hashes for batch in batches if batch.hashes], _to_verdicts)


def plan_comparing(batches: Sequence[StagedBatch], launch: Launch) -> list[object]:
    """The batches themselves come along, and wait for their verdicts."""
    return [*_plan_comparing(batches), *batches]


def plan_grouping(verdicts: Iterable[shuffle.Shuffled]) -> Iterator[shuffle.Group | shuffle.Shuffled]:
    return shuffle.plan_first_round(shuffle.in_order(verdicts), _by_batch)


class DropTask(NamedTuple):
    batches: list[tuple[StagedBatch, StagedRows | None]]  # each with its verdicts

    def perform(self, workspace: Workspace) -> list[Restaged]:
        number = self.batches[0][0].number

        def drop() -> Restaged:
            with restaging(workspace, FOLDER, number) as restager:
                restager.add_rows(
                    [rows for it in self.batches for rows in _without_duplicates(*it, workspace, restager)]
                )
            return restager.result

        return [workspace.once(f"dedup-{number}", Restaged, drop)]


def _without_duplicates(
    batch: StagedBatch, verdicts: StagedRows | None, workspace: Workspace, restager: Restager
) -> Iterator[Unwritten]:
    tables = list(read_staged(workspace.staging, batch.tables))
    # The splits and the shuffle have moved the rows, and ROW brings them back into the batch's order.
    rows = pa.concat_tables(table.select([*_places(table).column_names, ROW, LEADER]) for table in tables).sort_by(ROW)
    numbers, leaders = rows[ROW].to_numpy(), rows[LEADER].to_numpy()
    places, kept_place = _places(rows), numbers.copy()
    if verdicts:
        (found,) = read_staged(workspace.staging, [verdicts])
        kept_place[found[ROW].to_numpy()] = len(numbers) + np.arange(found.num_rows)
        places = pa.concat_tables([places, _places(found)])
    kept_place = kept_place[leaders]
    is_kept = kept_place == numbers

    own, kept = places.take(numbers[~is_kept]), places.take(kept_place[~is_kept])
    listing = pa.table([*own, *kept], [*own.column_names, *(KEPT + name for name in kept.column_names)])
    restager.add_duplicates((batch.number,), UnstagedRows(_LISTING, listing))
    for staged, table in zip(batch.tables, tables, strict=True):
        stays = is_kept[table[ROW].to_numpy()]
        if stays.all():
            restager.result.tables.append(Ranked((batch.number,), staged))
            continue
        files, tokens = table[FILE].to_numpy(), table[TOKENS].to_numpy()
        restager.result.changes.extend(changes_by_file(files, tokens, stays.astype(np.int64), staged.split == TRAIN))
        yield Unwritten((batch.number,), take_rows(table, np.flatnonzero(stays)), staged)


def plan_dropping(found: Iterable[StagedBatch | shuffle.Shuffled], launch: Launch) -> Iterator[DropTask | Restaged]:
    batches, verdicts = [], {}
    for element in found:
        if isinstance(element, StagedBatch):
            batches.append(element)
        else:
            verdicts[element.rows.batch] = element.rows
    by_need = collections.defaultdict(list)
    for batch in sorted(batches, key=lambda batch: batch.number):
        by_need[batch.has_equal_rows or batch.number in verdicts].append(batch)
    yield from (Restaged([Ranked((it.number,), rows) for rows in it.tables]) for it in by_need[False])
    groups = group_by_size(by_need[True], lambda batch: sum(rows.bytes for rows in batch.tables), shuffle.TASK_BYTES)
    yield from (DropTask([(batch, verdicts.get(batch.number)) for batch in group]) for group in groups.values())


def compare_alone(batches: Sequence[StagedBatch], launch: Launch) -> Iterator[DropTask | Restaged]:
    """Both sorts on this worker. Gives what `plan_dropping` gives."""
    verdicts = shuffle.sort_alone(_plan_comparing(batches), Workspace(launch))
    return plan_dropping([*batches, *shuffle.sort_alone(plan_grouping(verdicts), Workspace(launch))], launch)


def collect(results: Iterable[Restaged], launch: Launch) -> list[StagedRows]:
    """Saves the new totals, and gives the rows that are left, in input order."""
    workspace, every = Workspace(launch), list(results)
    totals = workspace.load(SETTLED, Totals).changed((change for it in every for change in it.changes), _DUPLICATE)
    duplicates = in_rank_order([listing for it in every for listing in it.duplicates])
    workspace.save(DEDUPLICATED, dataclasses.replace(totals, duplicates=duplicates, unmixed_tokens=totals.train_tokens))
    tables = sorted((table for it in every for table in it.tables), key=lambda it: (it.rank, it.rows.split))
    return [table.rows for table in tables]
