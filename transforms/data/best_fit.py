"""Packing that cuts no document which fits a row."""

import bisect
import dataclasses
import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from ..errors import DataError
from .columns import whole
from .measure import edges_of, list_lengths, lists_of, starts_of
from .packing import SEQ_LENGTHS, DocumentPlaces, ExtendIndex, Packing, token_values
from .reorder import RowQueue, Spool, parts_of, reordered
from .tokens import TokenColumns

#: What it adds to the index: the rows that hold each document, and where it starts in the last of them.
ROWS, OFFSET = "rows", "offset"

_UNEVEN = "The tokens of a shard are not as many as its documents have."
#: Best fit is good enough unless this share of its rows might be saved.
_WORTH_SAVING = 0.0002


@dataclasses.dataclass(frozen=True)
class BestFit(Packing):
    """Each row is as full as whole documents can make it. A longer document fills rows, and its rest is packed too.

    With a length of 4, the documents `a b c`, `d e f g h` and `i j` give the rows `a b c h`, `d e f g` and `i j`, in a
    random order that follows from the lengths. A row has its documents in their own order. A shard of T tokens has at
    most 2 T / length + 1 rows, since best fit leaves at most one half empty.
    """

    length: int
    method = "best_fit"
    keeps_order = False

    def rows(
        self,
        documents: Iterable[pa.Table],
        tokens: TokenColumns,
        id_type: np.dtype,
        extend_index: ExtendIndex | None = None,
    ) -> Iterator[pa.Table]:
        """Keeps the documents in a temporary file, since no row is known before the last document is."""
        with Spool.opened() as spool:
            waiting, document_lengths = [], []
            for table in documents:
                waiting.append(spool.add(pa.table(token_values(table, tokens, id_type))))
                document_lengths.append(list_lengths(table[tokens.ids]))
            lengths, firsts = self._cut(np.concatenate(document_lengths))
            rows = _permuted(rows_for(lengths, self.length), int(lengths.sum()))
            order = np.argsort(rows, kind="stable")
            ranks = _inverse(order)
            row_firsts = edges_of(np.bincount(rows))
            starts = edges_of(lengths[order])
            if extend_index:
                lasts = firsts[1:] - 1
                offsets = starts[ranks[lasts]] - starts[row_firsts[rows[lasts]]]
                own_rows = lists_of(rows.astype(np.int32), np.diff(firsts))
                extend_index(pa.table({ROWS: own_rows, OFFSET: offsets.astype(np.int32)}))
            in_rows = reordered(RowQueue(map(spool.read, waiting), DataError(_UNEVEN)), lengths, ranks)
            yield from _as_rows(RowQueue(in_rows, DataError(_UNEVEN)), starts, row_firsts)

    def _cut(self, document_lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Gives the lengths of all stretches, and where those of each document begin among them."""
        firsts = edges_of(-(-document_lengths // self.length))
        lengths = np.full(firsts[-1], self.length)
        lengths[firsts[1:] - 1] = (document_lengths - 1) % self.length + 1
        return lengths, firsts

    def row_lengths(self, index: pa.Table) -> np.ndarray:
        return np.bincount(_rows_in(index), self._cut(index["tokens"].to_numpy())[0]).astype(np.int64)

    def places(self, index: pa.Table) -> DocumentPlaces:
        lengths, firsts = self._cut(index["tokens"].to_numpy())
        starts = starts_of(self.row_lengths(index))[_rows_in(index)]
        starts[firsts[1:] - 1] += index[OFFSET].to_numpy()
        return DocumentPlaces(starts, starts + lengths, firsts)

    def in_document_order(self, tokens: RowQueue, index_parts: Iterable[pa.Table]) -> RowQueue:
        starts, ends, _ = self.places(pa.concat_tables(part.select(["tokens", ROWS, OFFSET]) for part in index_parts))
        as_written = np.argsort(starts)
        return RowQueue(reordered(tokens, (ends - starts)[as_written], as_written), DataError(_UNEVEN))


def _rows_in(index: pa.Table) -> np.ndarray:
    return whole(index[ROWS]).flatten().to_numpy()


def _inverse(order: np.ndarray) -> np.ndarray:
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    return ranks


def _permuted(rows: np.ndarray, seed: int) -> np.ndarray:
    """Shuffles the rows, lest a trainer meet the longest documents first. PCG64's raw stream never changes."""
    return np.argsort(np.random.PCG64(seed).random_raw(int(rows.max()) + 1), kind="stable")[rows]


def _as_rows(tokens: RowQueue, starts: np.ndarray, row_firsts: np.ndarray) -> Iterator[pa.Table]:
    """Cuts tokens into rows. `starts` are those of all stretches, and `row_firsts` has each row's first stretch."""
    row_lengths = np.diff(starts[row_firsts])
    for first, end in itertools.pairwise(parts_of(row_lengths)):
        edges = row_firsts[first : end + 1]
        seq_lengths = lists_of(np.diff(starts[edges[0] : edges[-1] + 1]).astype(np.int32), np.diff(edges))
        yield tokens.take_lists(row_lengths[first:end]).append_column(SEQ_LENGTHS, seq_lengths)
    tokens.require_end()


def rows_for(lengths: np.ndarray, capacity: int) -> np.ndarray:
    """Chooses a row for each length from 1 to `capacity`, so that few are needed. Equal lengths keep their order."""
    longest_first = np.argsort(-lengths, kind="stable")
    descending = lengths[longest_first]
    found = best_fit_decreasing(descending, capacity)
    used, fewest = int(found.max(initial=-1)) + 1, -(-int(lengths.sum()) // capacity)
    if used - fewest > used * _WORTH_SAVING and (filled := fill_exactly(descending, capacity)).max() < found.max():
        found = filled
    rows = np.empty(len(lengths), np.int64)
    rows[longest_first] = found
    return rows


def best_fit_decreasing(descending: np.ndarray, capacity: int) -> np.ndarray:
    """Puts each length into the fullest row that has room for it, and among equals into the one that changed last.

    Neighbouring rows with the same room are handled as one, as are equal lengths, so the time hardly grows with their
    number. With a capacity of 10, the lengths 6 6 5 3 3 3 2 give the rows `6 3`, `6 3` and `5 3 2`.
    """
    open_rows = _OpenRows(capacity)
    runs: list[tuple[int, int, int]] = []  # a first row, a number of rows, and how many lengths each of them gets
    values, counts = np.unique(descending, return_counts=True)
    for length, count in zip(values[::-1].tolist(), counts[::-1].tolist(), strict=True):
        while count:
            room, rows = open_rows.take_fullest(length)
            each = min(room // length, count)
            used = rows[: count // each]
            open_rows.add(room, rows[len(used) :])
            open_rows.add(room - each * length, used)
            runs.append((used.start, len(used), each))
            count -= each * len(used)
    first_rows, row_counts, each_gets = np.array(runs, np.int64).reshape(-1, 3).T
    every_row = np.repeat(first_rows - starts_of(row_counts), row_counts) + np.arange(row_counts.sum())
    return np.repeat(every_row, np.repeat(each_gets, row_counts))


class _OpenRows:
    """The rows that have room, by how much. There is no end of empty ones."""

    def __init__(self, capacity: int) -> None:
        self._rooms = [capacity]
        self._rows = {capacity: [range(2**62)]}

    def add(self, room: int, rows: range) -> None:
        if room and rows:
            if room not in self._rows:
                bisect.insort(self._rooms, room)
            self._rows.setdefault(room, []).append(rows)

    def take_fullest(self, length: int) -> tuple[int, range]:
        place = bisect.bisect_left(self._rooms, length)
        room = self._rooms[place]
        rows = self._rows[room].pop()
        if not self._rows[room]:
            del self._rows[room], self._rooms[place]
        return room, rows


def fill_exactly(descending: np.ndarray, capacity: int) -> np.ndarray:
    """Fills one row at a time, and ends it with one or two lengths that add up to just the room that is left.

    Best fit leaves a gap in most rows if there are few short documents to fill them with. With a capacity of 10, it
    needs three rows for 5 4 3 3 3 2, and this gives `5 3 2` and `4 3 3`.
    """
    stock = _Stock(descending)
    placed: list[int] = []
    row_sizes = []
    while stock.longest:
        room, before = capacity, len(placed)
        chosen = [stock.longest]
        while chosen:
            for length in chosen:
                stock.remove(length)
            placed += chosen
            room -= sum(chosen)
            chosen = stock.next_for(room) if room else []
        row_sizes.append(len(placed) - before)
    return np.repeat(np.arange(len(row_sizes)), row_sizes)[np.argsort(-np.array(placed), kind="stable")]


class _Stock:
    """The lengths that are in no row yet."""

    def __init__(self, descending: np.ndarray) -> None:
        self._counts = np.bincount(descending)
        self._present: list[int] = np.flatnonzero(self._counts).tolist()

    @property
    def longest(self) -> int:
        return self._present[-1] if self._present else 0

    def remove(self, length: int) -> None:
        self._counts[length] -= 1
        if not self._counts[length]:
            del self._present[bisect.bisect_left(self._present, length)]

    def next_for(self, room: int) -> list[int]:
        """Chooses one or two lengths to go into that room, or none if nothing fits."""
        if not self._present or room < self._present[0]:
            return []
        if room <= self.longest and self._counts[room]:
            return [room]
        if pair := self._pair_for(room):
            return pair
        # Taking what is plentiful keeps the stock varied, so that the last rows still find their pairs.
        leaving_a_pair = room - 2 * self._present[0]
        if leaving_a_pair >= self._present[0]:
            return [int(self._counts[: leaving_a_pair + 1].argmax())]
        return [self._present[bisect.bisect_right(self._present, room) - 1]]

    def _pair_for(self, room: int) -> list[int]:
        """Gives the two most plentiful lengths that add up to the room, if any do."""
        low, high = max(room - self.longest, self._present[0]), room // 2
        if low > high:
            return []
        plenty = self._counts[low : high + 1] * self._counts[room - high : room - low + 1][::-1]
        if 2 * high == room and self._counts[high] < 2:
            plenty[-1] = 0
        best = int(plenty.argmax())
        return [low + best, room - low - best] if plenty[best] else []
