"""Keeps one of the rows that have equal values: the first that is held out, or else the first.

Only hashes are sorted, and no worker holds all of them.

1. Each batch is staged with the 128-bit hash and the place of each of its distinct values. A row that equals an earlier
   one of its batch points to that one, its leader. So a value that fills a corpus gives one hash for each batch.
2. The hashes are sorted through storage. Of equal ones, the one to keep stays.
   Each other gives a verdict: "row 7 of batch 3 equals line 12 of file 0".
3. The verdicts are sorted by their batch.
4. A batch that has verdicts, or rows with another leader, is staged again without those rows, which are listed.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
import pyarrow as pa

from ...data.columns import select
from ...data.random_keys import scrambled
from ...writer.hashes import take_keys
from ...writer.lists import list_of_matches
from ...writer.selection import Selected
from ...writer.shard_cuts import group_by_size
from ...writer.staged_files import BATCH, FILE, ORDER, PLACE, POSITION, StagedRows, UnstagedRows
from .. import base
from ..base import Pass, Restager, Result, Round, Rounds, Staged
from ..external_sort import ROUNDS, external_sort
from .ranks import stretches

ROW, LEADER = "_tokenbeam_row", "_tokenbeam_leader"
_REST_OF_HASH, _IS_TRAIN = "rest", "train"
# The last of these side tables only marks a batch that has equal rows.
_HASHES, _VERDICTS, _REPEATS = "_dedup_hashes", "_dedup_verdicts", "_dedup_repeats"


@dataclasses.dataclass(frozen=True)
class Dedup(Pass):
    option, turn, doing, reason = "dedup", 10, "deduplicating", "duplicate"
    columns: ClassVar = {ROW: pa.int32(), LEADER: pa.int32()}
    light_rounds = 2 * ROUNDS

    by: str | None = None  # None stands for the text that each row's ids were made from, or with a mask for the ids

    def prepare(self, rows: Selected) -> None:
        tokens = rows.output.tokens
        name = self.by or (tokens.ids if tokens.mask else rows.text_column)
        are_ids = name == tokens.ids and bool(tokens.tokenizer or tokens.mask)
        batch, keys = take_keys("Deduplicating", name, rows.batch, are_ids)
        if are_ids and tokens.mask:
            keys = keys._replace(mask=select(batch.table, tokens.mask.column))
        rows.batch = batch.noting({"rows_without_dedup_key": keys.values.null_count})
        _add_leaders_and_hashes(rows, rows.digests(keys), np.flatnonzero(keys.values.is_valid()))

    def run(self, staged: Staged) -> Rounds:
        verdicts = yield from external_sort([rows for rows in staged.side_tables if rows.name == _HASHES], _to_verdicts)
        of_batch = {rows.batch: rows for rows in (yield from external_sort(verdicts, _by_batch))}
        changing = {*of_batch, *(rows.batch for rows in staged.side_tables if rows.name == _REPEATS)}
        tables = (rows for rows in staged.tables if rows.batch in changing)
        batches = [
            (list(own), of_batch.get(batch)) for batch, own in itertools.groupby(tables, lambda rows: rows.batch)
        ]
        groups = group_by_size(batches, lambda batch: sum(rows.bytes for rows in batch[0]), base.TASK_BYTES)
        dropped = yield Round(_drop_duplicates, ((group,) for group in groups.values()))
        return [*dropped, Result([rows for rows in staged.tables if rows.batch not in changing])]


def _first_equal(high: np.ndarray, low: np.ndarray, ranks: Sequence[np.ndarray]) -> np.ndarray:
    """Gives for each hash the place of the equal one that `ranks` put first."""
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


def places_in(table: pa.Table) -> pa.Table:
    return table.select([name for name in PLACE if name in table.column_names])


def _add_leaders_and_hashes(rows: Selected, digests: np.ndarray, with_value: np.ndarray) -> None:
    """Compares the rows of one batch. A row without a value equals no other."""
    places, is_train = pa.table({name: rows.hidden[name] for name in PLACE if name in rows.hidden}), rows.splits == 0
    ranks = [is_train[with_value], *(places[name].to_numpy()[with_value] for name in (FILE, POSITION))]
    numbers = np.arange(places.num_rows, dtype=np.int32)
    leaders = numbers.copy()
    leaders[with_value] = with_value[_first_equal(digests[with_value, 0], digests[with_value, 1], ranks)]
    rows.hidden |= {ROW: numbers, LEADER: leaders}
    if len(distinct := with_value[leaders[with_value] == with_value]):
        columns = {ORDER: digests[distinct, 0], _REST_OF_HASH: digests[distinct, 1], ROW: numbers[distinct]}
        columns |= {_IS_TRAIN: is_train[distinct].astype(np.uint8), BATCH: np.zeros(len(distinct), np.int32)}
        rows.side_tables[_HASHES] = pa.table(
            columns | {name: places[name].take(distinct) for name in places.schema.names}
        )
    if len(distinct) < len(with_value):
        rows.side_tables[_REPEATS] = pa.table({ROW: [0]})


def _to_verdicts(hashes: pa.Table) -> Iterator[UnstagedRows]:
    high, low, *ranks = (hashes[name].to_numpy() for name in (ORDER, _REST_OF_HASH, _IS_TRAIN, FILE, POSITION, BATCH))
    first = _first_equal(high, low, ranks)
    later = np.flatnonzero(first != np.arange(len(first)))
    verdicts = places_in(hashes).take(first[later])
    for name in (BATCH, ROW):
        verdicts = verdicts.append_column(name, hashes[name].take(later))
    yield UnstagedRows(_VERDICTS, verdicts.append_column(ORDER, pa.array(scrambled(verdicts[BATCH].to_numpy()))))


def _by_batch(verdicts: pa.Table) -> Iterator[UnstagedRows]:
    batches = verdicts[BATCH].to_numpy()
    for stretch in stretches(batches):
        yield UnstagedRows(_VERDICTS, verdicts[stretch].drop_columns([BATCH, ORDER]), batch=int(batches[stretch.start]))


def _drop_duplicates(restager: Restager, batches: Sequence[tuple[list[StagedRows], StagedRows | None]]) -> None:
    """Takes the tables of some batches, each with its verdicts."""
    for own_tables, verdicts in batches:
        tables = list(restager.read(own_tables))
        # The splits and the shuffle have moved the rows, and ROW brings them back into the batch's order.
        rows = pa.concat_tables(table.select([*places_in(table).column_names, ROW, LEADER]) for _, table in tables)
        rows = rows.sort_by(ROW)
        numbers, places = rows[ROW].to_numpy(), places_in(rows)
        kept_place = numbers.copy()
        for _, found in restager.read([verdicts] if verdicts else []):
            kept_place[found[ROW].to_numpy()] = len(numbers) + np.arange(found.num_rows)
            places = pa.concat_tables([places, places_in(found)])
        kept_place = kept_place[rows[LEADER].to_numpy()]
        is_kept = kept_place == numbers
        duplicates = list_of_matches("duplicates", places.take(numbers[~is_kept]), places.take(kept_place[~is_kept]))
        restager.stage(duplicates._replace(rank=own_tables[0].rank))
        for staged, table in tables:
            restager.keep(staged, table, is_kept[table[ROW].to_numpy()])
