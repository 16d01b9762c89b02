"""Brings each batch the earlier documents of other batches that share a key with its own.

1. The keys are sorted through storage. A batch that has a key asks for the first documents with that key.
2. These requests are sorted by the batch that has the document, which stages a copy for each.
3. The copies are sorted by the batch that asked.

A document is a follower if an earlier one has any of its keys, and otherwise a leader. A leader is surely kept.
"""

from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...data.columns import with_column
from ...data.random_keys import scrambled
from ...data.take import take_rows
from ...writer.shard_cuts import group_by_size
from ...writer.staged_files import ORDER, StagedRows, UnstagedRows
from .. import base
from ..base import Restager, Result, Round
from ..external_sort import external_sort
from ._similar import MOST_IN_GROUP
from .groups import TEXT, groups_of, keys_of
from .ranks import RANK, ROW_BITS, batches_of, read_ranked, stretches, with_whole_ranks

DOCUMENTS, KEYS, _REQUESTS, _FOLLOWERS, _SENT = (
    f"_dedup_{name}" for name in ("documents", "keys", "requests", "followers", "sent")
)
IS_LEADER, _ASKING = "is_leader", "asking"
#: In place of a batch that asks, this marks a follower.
_NO_BATCH = -1
#: A group of more documents than this divides its requests, or those for one batch's documents could fill a worker.
_ASKING_AT_ONCE = 64
#: What a batch is sent goes in so many parts, which evens out the buckets of the sort.
_PARTS_SENT = 4
_BYTES_BESIDE_TEXT = 200  # in a table of documents


class Delivery(NamedTuple):
    """A batch that has followers, with the tables that it needs."""

    documents: StagedRows
    followers: StagedRows
    sent: list[StagedRows]


def side_tables_of(documents: pa.Table) -> dict[str, pa.Table]:
    """Gives what a batch stages: its documents, marked as leaders if they are that within the batch, and their keys.

    Only the first few with each key count, so a page that fills a corpus adds few. A copy adds none of its bands.
    """
    keys, ranks = keys_of(documents), documents[RANK].to_numpy()
    is_leader, distinct, parts = np.ones(len(ranks), bool), np.arange(len(ranks)), []
    for column in range(keys.shape[1]):
        own_keys = keys[distinct, column]
        groups, is_sorted = groups_of(own_keys, ranks[distinct]), own_keys != 0
        is_leader[distinct[groups.members[groups.earlier > 0]]] = False
        is_sorted[groups.members[groups.earlier >= MOST_IN_GROUP]] = False
        parts.append(pa.table({ORDER: own_keys[is_sorted], RANK: ranks[distinct[is_sorted]]}))
        if not column:
            distinct = np.flatnonzero(is_leader)
    tables = {DOCUMENTS: with_column(documents, IS_LEADER, pa.array(is_leader))}
    return tables | {KEYS: pa.concat_tables(parts).combine_chunks()}


def exchange(
    side_tables: Sequence[StagedRows], only_leaders: bool
) -> Generator[Round, list[Result], list[list[Delivery]]]:
    """Returns the deliveries, divided among tasks."""
    documents, keys = _by_batch(side_tables, DOCUMENTS), [rows for rows in side_tables if rows.name == KEYS]
    requests = yield from external_sort(keys, _ask_for_first if only_leaders else _ask_for_several)
    requests = yield from external_sort(requests, _by_holder)
    followers = _by_batch(requests, _FOLLOWERS)
    asked = sorted((rows for rows in requests if rows.name == _REQUESTS), key=lambda rows: rows.batch)
    parts = ((documents[rows.batch], followers.get(rows.batch), rows) for rows in asked)
    tasks = group_by_size(parts, _bytes_of, base.TASK_BYTES).values()
    sent = yield Round(_send, ((task, only_leaders) for task in tasks))
    deliveries = {batch: Delivery(documents[batch], followers[batch], []) for batch in sorted(followers)}
    for rows in (yield from external_sort(tables_of(sent), _by_asking)):
        deliveries[rows.batch].sent.append(rows)
    return list(
        group_by_size(deliveries.values(), lambda it: _bytes_of([it.documents, *it.sent]), base.TASK_BYTES).values()
    )


def _by_batch(tables: Iterable[StagedRows], name: str) -> dict[int, StagedRows]:
    return {rows.batch: rows for rows in tables if rows.name == name}


def tables_of(results: Iterable[Result]) -> list[StagedRows]:
    return [rows for result in results for rows in result.tables]


def _bytes_of(tables: Iterable[StagedRows | None]) -> int:
    return sum(rows.bytes for rows in tables if rows)


def read_documents(restager: Restager, own: StagedRows, followers: StagedRows | None) -> pa.Table:
    """Gives a batch's documents, marked as leaders if they are that in the whole job."""
    documents = read_ranked(restager, own)
    if not followers:
        return documents
    follows = np.isin(documents[RANK].to_numpy(), read_ranked(restager, followers)[RANK].to_numpy())
    return with_column(documents, IS_LEADER, pa.array(documents[IS_LEADER].to_numpy() & ~follows))


def _distinct(*columns: np.ndarray) -> np.ndarray:
    """Gives the place of one of each distinct row, sorted by the columns."""
    order = np.lexsort(columns[::-1])
    is_new = np.zeros(len(order), bool)
    for column in columns:
        in_order = column[order]
        is_new[:1], is_new[1:] = True, is_new[1:] | (in_order[1:] != in_order[:-1])
    return order[is_new]


def _ask_for_first(keys: pa.Table) -> list[UnstagedRows]:
    return _ask_for_several(keys, count=1)


def _ask_for_several(keys: pa.Table, count: int = MOST_IN_GROUP) -> list[UnstagedRows]:
    """Gives the documents that batches ask for, and the marks of the followers."""
    ranks = with_whole_ranks(keys)[RANK].to_numpy()
    groups = groups_of(keys[ORDER].to_numpy(), ranks)
    own, asking = ranks[groups.members], batches_of(ranks[groups.members])
    ways = 2 ** np.ceil(np.log2(np.maximum(groups.sizes / _ASKING_AT_ONCE, 1))).astype(np.int32)
    followers = np.unique(own[groups.earlier > 0])
    parts = [(followers, np.full(len(followers), _NO_BATCH, np.int32), np.zeros(len(followers), np.int32))]
    for place in range(count):
        wanted = ranks[groups.nth(place)]
        asks = np.flatnonzero(batches_of(wanted) != asking)
        asks = asks[_distinct(wanted[asks], asking[asks])]
        parts.append((wanted[asks], asking[asks], asking[asks] % ways[asks]))
    wanted, asking, way = map(np.concatenate, zip(*parts, strict=True))
    order = scrambled(way.astype(np.uint64) << ROW_BITS | batches_of(wanted).astype(np.uint64))
    return [UnstagedRows(_REQUESTS, pa.table({ORDER: order, RANK: wanted, _ASKING: asking}))]


def _by_holder(requests: pa.Table) -> Iterator[UnstagedRows]:
    order, ranks, asking = (requests[name].to_numpy() for name in (ORDER, RANK, _ASKING))
    for stretch in stretches(order):
        rows = stretch.start + _distinct(asking[stretch], ranks[stretch])
        batch, is_request = int(batches_of(ranks[rows[:1]])[0]), asking[rows] != _NO_BATCH
        yield UnstagedRows(_FOLLOWERS, pa.table({RANK: ranks[rows[~is_request]]}), batch=batch)
        yield UnstagedRows(_REQUESTS, requests.select([RANK, _ASKING]).take(rows[is_request]), batch=batch)


def _send(
    restager: Restager, parts: Sequence[tuple[StagedRows, StagedRows | None, StagedRows]], only_leaders: bool
) -> None:
    """Stages a copy of each document for each batch that asks for it."""
    held, held_bytes = list[pa.Table](), 0
    for own, followers, requests in parts:
        documents, asked = read_documents(restager, own, followers), read_ranked(restager, requests)
        by_rank = np.argsort(ranks := documents[RANK].to_numpy())
        rows, asking = by_rank[ranks[by_rank].searchsorted(asked[RANK].to_numpy())], asked[_ASKING].to_numpy()
        if only_leaders:
            is_sent = documents[IS_LEADER].to_numpy()[rows]
            rows, asking = rows[is_sent], asking[is_sent]
        order = scrambled(asking.astype(np.int64) * _PARTS_SENT + rows % _PARTS_SENT)
        sizes = pc.binary_length(documents[TEXT]).to_numpy()[rows] + _BYTES_BESIDE_TEXT
        for stretch in stretches(np.cumsum(sizes) // (base.TASK_BYTES // 2)):
            copies = take_rows(documents, rows[stretch]).append_column(_ASKING, pa.array(asking[stretch]))
            held.append(copies.append_column(ORDER, pa.array(order[stretch])))
            if (held_bytes := held_bytes + held[-1].nbytes) >= base.TASK_BYTES // 2:
                _stage_for_sorting(restager, held)
                held, held_bytes = [], 0
    _stage_for_sorting(restager, held)


def _stage_for_sorting(restager: Restager, tables: Sequence[pa.Table]) -> None:
    if tables:
        table = pa.concat_tables(tables)
        restager.stage(UnstagedRows(_SENT, take_rows(table, np.argsort(table[ORDER].to_numpy())), level=0))
        restager.flush()


def _by_asking(sent: pa.Table) -> Iterator[UnstagedRows]:
    asking = sent[_ASKING].to_numpy()
    for stretch in stretches(sent[ORDER].to_numpy()):
        yield UnstagedRows(_SENT, sent[stretch].drop_columns([ORDER, _ASKING]), batch=int(asking[stretch.start]))
