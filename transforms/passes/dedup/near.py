"""Drops a document if its true similarity to an earlier one that is kept reaches a threshold.

Hashes only propose pairs. No worker holds all signatures, and no group of similar documents need fit in memory.

1. Each batch is staged with its texts and their keys (signatures.h).
2. The keys are sorted through storage. A batch that has a key asks for the first few documents with that key.
3. These requests are sorted by the batch that has the text. Its texts are sent, and sorted by the batch that asked.
4. Each batch compares its documents with the earlier ones that share a key, its own and those it was sent (matches.h).
5. One worker goes through the matches in order, with one bit for each document. A document is dropped for its first
   match that is not dropped itself. So a chain of documents, each like the next, keeps some all along its length.
6. A batch that has drops is staged again without those rows, which are listed.
"""

import collections
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...data.columns import with_column
from ...data.take import take_rows
from ...errors import ConfigError
from ...tokenization.files import TokenizerFiles
from ...writer.hashes import scrambled
from ...writer.lists import EXCERPTS, SIMILARITY, list_of_matches
from ...writer.selection import Selected
from ...writer.shard_cuts import group_by_size
from ...writer.staged_files import BATCH, FILE, ORDER, PLACE, POSITION, StagedRows, UnstagedRows
from .. import base
from ..base import Pass, Restager, Result, Round, Rounds, Staged
from ..external_sort import ROUNDS, external_sort
from ._similar import MOST_IN_GROUP, choose
from .exact import ROW, Dedup, places_in
from .groups import KEPT, RANK, TEXT, TO_DECIDE, UNSURE, find_matches, groups_of, keys_of, signed
from .texts import excerpts_of, texts_of

LOWEST_SIMILARITY = 0.5

#: A group in more batches than this divides its requests, or those for one batch's texts could fill a worker.
_BATCHES_AT_ONCE = 64
#: Of equal texts, only so many are sent. The second serves if the first is dropped for one that the others do not find.
_COPIES_SENT = 2
_EXCERPTS_IN_BATCH = 20
_BYTES_BESIDE_TEXT = 200  # in a table of documents
_DOCUMENTS, _KEYS, _REQUESTS, _FOLLOWERS, _SENT, _MATCHES, _LINES, _CHOSEN = (
    f"_dedup_{name}" for name in ("documents", "keys", "requests", "followers", "sent", "matches", "lines", "chosen")
)
# Whether a document has no earlier one with any of its keys; the batch that asks; the rank of the earlier document.
_IS_FIRST, _ASKING, _EARLIER = "is_first", "asking", "earlier"
# In place of a batch that asks, these mark a document that is not first with a key, and a copy that is never sent.
_FOLLOWER, _LATE_COPY = -1, -2
# A rank has one bit that is set for train, 31 for the batch, and 32 for the row.
_TRAIN_BIT, _ROW_BITS = np.uint64(63), np.uint64(32)


@dataclasses.dataclass(frozen=True)
class NearDedup(Dedup):
    optional_keys, reason = ("by", "similarity", "tokenizer"), "near-duplicate"
    columns: ClassVar = {ROW: pa.int32()}
    light_rounds = 3 * ROUNDS

    similarity: float = 0.8
    tokenizer: str | None = None  # where a dataset's is, if it has moved
    #: Given if the texts are decoded from the ids.
    decoder: TokenizerFiles | None = dataclasses.field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, settings: dict[str, Any]) -> Pass:
        """Gives the exact pass unless there is a similarity."""
        if not all(isinstance(name := settings.get(key, key), str) and name for key in ("by", "tokenizer")):
            raise ConfigError('dedup is written as {"by": "text"}, or {"by": "text", "similarity": 0.8}.', "dedup")
        if "similarity" not in settings:
            if "tokenizer" in settings:
                raise ConfigError("dedup: tokenizer needs a similarity.", "dedup")
            return Dedup(**settings)
        if isinstance(threshold := settings["similarity"], str) or not LOWEST_SIMILARITY <= threshold <= 1:
            wanted = f"a number from {LOWEST_SIMILARITY} to 1, such as 0.8"
            raise ConfigError(f"The similarity of near-duplicates must be {wanted}, not {threshold!r}.", "dedup")
        return cls(**settings)

    def prepare(self, rows: Selected) -> None:
        texts, prompt_bytes = texts_of(rows, self.by or rows.text_column, self.decoder)
        documents = signed(texts, prompt_bytes, self.similarity)
        for name in filter(rows.hidden.__contains__, PLACE):
            documents = documents.append_column(name, rows.hidden[name])
        in_input = np.lexsort([documents[name].to_numpy() for name in (POSITION, FILE)])
        rows.hidden[ROW] = numbers = np.argsort(in_input).astype(np.int32)
        ranks = (rows.splits == 0).astype(np.uint64) << _TRAIN_BIT | numbers.astype(np.uint64)
        keys, is_first = _keys_to_sort(keys_of(documents), ranks)
        for name, column in {RANK: ranks, BATCH: np.zeros_like(numbers), _IS_FIRST: is_first}.items():
            documents = documents.append_column(name, pa.array(column))
        rows.side_tables[_DOCUMENTS] = documents
        if keys.num_rows:
            rows.side_tables[_KEYS] = keys

    def count_within(self, rows: Selected) -> int:
        """Counts the rows of a prepared batch that would be dropped if there were no other batch."""
        if (documents := rows.side_tables.get(_DOCUMENTS)) is None:
            return 0
        return len(find_matches(documents, np.full(documents.num_rows, TO_DECIDE, np.uint8), self.similarity))

    def heavy_rounds(self, input_bytes: float) -> int:
        return 3

    def run(self, staged: Staged) -> Rounds:
        documents = _by_batch(staged.side_tables, _DOCUMENTS)
        requests = yield from external_sort([rows for rows in staged.side_tables if rows.name == _KEYS], _to_requests)
        requests = yield from external_sort(requests, _by_holder)
        followers = _by_batch(requests, _FOLLOWERS)
        asked = sorted((rows for rows in requests if rows.name == _REQUESTS), key=lambda rows: rows.batch)
        sent = yield Round(_send, _tasks((documents[rows.batch], followers.get(rows.batch), rows) for rows in asked))
        received = _by_batch((yield from external_sort(_tables_of(sent), _by_asking)), _SENT)
        compared = _tasks((documents[batch], received.get(batch)) for batch in sorted(followers))
        found = _tables_of((yield Round(_compare, ((*task, self.similarity) for task in compared))))

        own_tables = {batch: list(own) for batch, own in itertools.groupby(staged.tables, lambda rows: rows.batch)}
        matches = sorted((rows for rows in found if rows.name == _MATCHES), key=lambda rows: rows.rank)
        chosen = _tables_of((yield Round(_decide, [(matches, _row_counts(own_tables))])))
        lines = {rows.rank: rows for rows in found if rows.name == _LINES}
        verdicts = collections.defaultdict[int, list[StagedRows]](list)
        for rows in chosen:
            verdicts[rows.batch] += lines[rows.rank], rows
        batches = [(own_tables[batch], verdicts[batch]) for batch in sorted(verdicts)]
        groups = group_by_size(batches, lambda batch: sum(rows.bytes for rows in batch[0]), base.TASK_BYTES)
        dropped = yield Round(_drop_near_duplicates, ((group,) for group in groups.values()))
        return [*dropped, Result([rows for rows in staged.tables if rows.batch not in verdicts])]


def _by_batch(tables: Iterable[StagedRows], name: str) -> dict[int, StagedRows]:
    return {rows.batch: rows for rows in tables if rows.name == name}


def _tables_of(results: Iterable[Result]) -> list[StagedRows]:
    return [rows for result in results for rows in result.tables]


def _tasks(parts: Iterable[tuple[StagedRows | None, ...]]) -> Iterator[tuple[Any]]:
    """Gives the arguments of tasks, each of which takes some parts."""
    groups = group_by_size(parts, lambda part: sum(rows.bytes for rows in part if rows), base.TASK_BYTES)
    yield from ((group,) for group in groups.values())


def _row_counts(own_tables: dict[int, list[StagedRows]]) -> list[int]:
    return [sum(rows.row_count for rows in own_tables.get(batch, ())) for batch in range(max(own_tables) + 1)]


def _ranks_in(table: pa.Table) -> np.ndarray:
    """Completes the ranks of a table that was staged before its batch had a number."""
    return table[RANK].to_numpy() | table[BATCH].to_numpy().astype(np.uint64) << _ROW_BITS


def _batches_of(ranks: np.ndarray) -> np.ndarray:
    return (ranks >> _ROW_BITS).astype(np.uint32).view(np.int32) & (2**31 - 1)


def _rows_of(ranks: np.ndarray) -> np.ndarray:
    return ranks.astype(np.uint32).view(np.int32)


def _stretches(values: np.ndarray) -> Iterator[slice]:
    """Gives the stretches of equal neighbours."""
    edges = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)] if len(values) else []
    return itertools.starmap(slice, itertools.pairwise(edges))


def _keys_to_sort(keys: np.ndarray, ranks: np.ndarray) -> tuple[pa.Table, np.ndarray]:
    """Gives the first few documents of a batch with each key, and which documents are first with all of theirs.

    So a page that fills a corpus adds only a few keys for each batch. A copy of a text adds none of its bands.
    """
    is_first, distinct, parts = np.ones(len(ranks), bool), np.arange(len(ranks)), []
    for column in range(keys.shape[1]):
        own_keys = keys[distinct, column]
        groups, is_sorted = groups_of(own_keys, ranks[distinct]), own_keys != 0
        is_first[distinct[groups.members[groups.earlier > 0]]] = False
        is_sorted[groups.members[groups.earlier >= MOST_IN_GROUP]] = False
        parts.append(pa.table({ORDER: own_keys[is_sorted], RANK: ranks[distinct[is_sorted]]}))
        if not column:
            distinct = np.flatnonzero(is_first)
    table = pa.concat_tables(parts).combine_chunks()
    return table.append_column(BATCH, pa.array(np.zeros(table.num_rows, np.int32))), is_first


def _distinct(*columns: np.ndarray) -> np.ndarray:
    """Gives the place of one of each distinct row, sorted by the columns."""
    order = np.lexsort(columns[::-1])
    is_new = np.zeros(len(order), bool)
    for column in columns:
        in_order = column[order]
        is_new[:1], is_new[1:] = True, is_new[1:] | (in_order[1:] != in_order[:-1])
    return order[is_new]


def _to_requests(keys: pa.Table) -> Iterator[UnstagedRows]:
    """Gives the documents that batches ask for, and the marks of those that follow another with their key."""
    ranks = _ranks_in(keys)
    groups = groups_of(keys[ORDER].to_numpy(), ranks)
    own, asking = ranks[groups.members], _batches_of(ranks[groups.members])
    ways = 2 ** np.ceil(np.log2(np.maximum(groups.sizes / _BATCHES_AT_ONCE, 1))).astype(np.int32)
    is_copy = keys[ORDER].to_numpy()[groups.members] % 2 == 0
    parts = []
    for mark, has_it in {_FOLLOWER: groups.earlier > 0, _LATE_COPY: is_copy & (groups.earlier >= _COPIES_SENT)}.items():
        marked = np.unique(own[has_it])
        parts.append((marked, np.full(len(marked), mark, np.int32), np.zeros(len(marked), np.int32)))
    for place in range(MOST_IN_GROUP):
        wanted = ranks[groups.nth(place)]
        asks = np.flatnonzero(_batches_of(wanted) != asking)
        asks = asks[_distinct(wanted[asks], asking[asks])]
        parts.append((wanted[asks], asking[asks], asking[asks] % ways[asks]))
    wanted, asking, way = map(np.concatenate, zip(*parts, strict=True))
    order = scrambled(way.astype(np.uint64) << _ROW_BITS | _batches_of(wanted).astype(np.uint64))
    yield UnstagedRows(_REQUESTS, pa.table({ORDER: order, RANK: wanted, _ASKING: asking}))


def _by_holder(requests: pa.Table) -> Iterator[UnstagedRows]:
    order, ranks, asking = (requests[name].to_numpy() for name in (ORDER, RANK, _ASKING))
    for stretch in _stretches(order):
        rows = stretch.start + _distinct(asking[stretch], ranks[stretch])
        batch, is_request = int(_batches_of(ranks[rows[:1]])[0]), asking[rows] >= 0
        for name, own in {_FOLLOWERS: rows[~is_request], _REQUESTS: rows[is_request]}.items():
            yield UnstagedRows(name, requests.select([RANK, _ASKING]).take(own), batch=batch)


def _read(restager: Restager, staged: StagedRows) -> pa.Table:
    ((_, table),) = restager.read([staged])
    return (
        with_column(table, RANK, pa.array(_ranks_in(table))).drop_columns(BATCH)
        if BATCH in table.column_names
        else table
    )


def _send(restager: Restager, parts: Sequence[tuple[StagedRows, StagedRows | None, StagedRows]]) -> None:
    """Stages a copy of each document for each batch that asks for it, and says whether it is surely kept."""
    held, held_bytes = list[pa.Table](), 0
    for own, followers, requests in parts:
        documents, asked = _read(restager, own), _read(restager, requests)
        ranks, is_first = documents[RANK].to_numpy(), documents[_IS_FIRST].to_numpy()
        if followers:
            marked, marks = (column.to_numpy() for column in _read(restager, followers).columns)
            is_first = is_first & ~np.isin(ranks, marked)
            asked = asked.filter(~np.isin(asked[RANK].to_numpy(), marked[marks == _LATE_COPY]))
        documents = with_column(documents, _IS_FIRST, pa.array(is_first))
        by_rank = np.argsort(ranks)
        rows = by_rank[ranks[by_rank].searchsorted(asked[RANK].to_numpy())]
        sizes = pc.binary_length(documents[TEXT]).to_numpy()[rows] + _BYTES_BESIDE_TEXT
        for stretch in _stretches(np.cumsum(sizes) // base.TASK_BYTES):
            asking = asked[_ASKING][stretch]
            copies = take_rows(documents, rows[stretch]).append_column(_ASKING, asking)
            held.append(copies.append_column(ORDER, pa.array(scrambled(asking.to_numpy()))))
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
    for stretch in _stretches(asking):
        yield UnstagedRows(_SENT, sent[stretch].drop_columns([ORDER, _ASKING]), batch=int(asking[stretch.start]))


def _compare(restager: Restager, parts: Sequence[tuple[StagedRows, StagedRows | None]], threshold: float) -> None:
    """Stages the matches of each batch, those that are held out apart, and for each the line that would list it."""
    for own, sent in parts:
        documents = _read(restager, own)
        fates = np.full(documents.num_rows, TO_DECIDE, np.uint8)
        if sent:
            others = _read(restager, sent)
            once = np.unique(others[RANK].to_numpy(), return_index=True)[1]
            others = others if len(once) == others.num_rows else take_rows(others, once)
            fates = np.append(fates, np.where(others[_IS_FIRST].to_numpy(), KEPT, UNSURE).astype(np.uint8))
            documents = pa.concat_tables([documents, others])
        matches, ranks, places = (
            find_matches(documents, fates, threshold),
            documents[RANK].to_numpy(),
            places_in(documents),
        )
        later, earlier = ranks[matches["row"]], ranks[matches["earlier"]]
        lines = list_of_matches("duplicates", places.take(matches["row"]), places.take(matches["earlier"])).table
        more = {SIMILARITY: pa.array(matches["similarity"]), ROW: pa.array(_rows_of(later))}
        for name, column in (more | dict(zip(EXCERPTS, _excerpts(documents, matches), strict=True))).items():
            lines = lines.append_column(name, column)
        for stretch in _stretches(later >> _TRAIN_BIT):
            rank = (int(later[stretch.start] >> _TRAIN_BIT), own.batch)
            pairs = pa.table({RANK: later[stretch], _EARLIER: earlier[stretch]})
            restager.stage(UnstagedRows(_MATCHES, pairs, batch=own.batch, rank=rank))
            restager.stage(UnstagedRows(_LINES, lines[stretch], rank=rank))
        restager.flush()


def _excerpts(documents: pa.Table, matches: np.ndarray) -> list[pa.Array]:
    """Gives both sides of the least similar matches, of those that are a document's first. The others get null."""
    firsts = np.unique(matches["row"], return_index=True)[1]
    shown = firsts[np.argsort(matches["similarity"][firsts], kind="stable")[:_EXCERPTS_IN_BATCH]]
    texts = documents[TEXT]
    pairs = [excerpts_of(texts[row].as_py(), texts[earlier].as_py()) for row, earlier, _ in matches[shown].tolist()]
    places = np.full(len(matches), -1)
    places[shown] = np.arange(len(shown))
    return [
        pa.array([pair[side] for pair in pairs], pa.string()).take(pa.array(places, mask=places < 0)) for side in (0, 1)
    ]


def _decide(restager: Restager, matches: Sequence[StagedRows], row_counts: Sequence[int]) -> None:
    """Stages which of each table's matches drop a document. The tables are in the order of their documents' ranks."""
    starts = np.cumsum([0, *row_counts])
    dropped = np.zeros(starts[-1] // 8 + 1, np.uint8)
    for staged, table in restager.read(matches):
        ranks = table[RANK].to_numpy(), table[_EARLIER].to_numpy()
        later, earlier = (starts[_batches_of(side)] + _rows_of(side) for side in ranks)
        chosen = choose(later, earlier, dropped)
        if chosen.any():
            restager.stage(UnstagedRows(_CHOSEN, pa.table({_CHOSEN: chosen}), batch=staged.batch, rank=staged.rank))
            restager.flush()


def _drop_near_duplicates(restager: Restager, batches: Sequence[tuple[list[StagedRows], list[StagedRows]]]) -> None:
    """Takes the tables of some batches. Each comes with its tables of lines, each followed by which are chosen."""
    for own_tables, verdicts in batches:
        tables = [table for _, table in restager.read(verdicts)]
        lines = pa.concat_tables(tables[::2]).filter(pa.concat_tables(tables[1::2])[_CHOSEN]).sort_by(ROW)
        restager.stage(UnstagedRows("_duplicates", lines.drop_columns(ROW), rank=own_tables[0].rank))
        for staged, table in restager.read(own_tables):
            restager.keep(staged, table, ~np.isin(table[ROW].to_numpy(), lines[ROW].to_numpy()))
