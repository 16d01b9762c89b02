"""Chooses a row for each of some lengths, so that few rows are needed. The choice follows from the lengths alone."""

import bisect

import numpy as np

#: Best fit is good enough unless this share of its rows might be saved.
_WORTH_SAVING = 0.0002


def rows_for(lengths: np.ndarray, capacity: int) -> np.ndarray:
    """The row of each length, from 0. No length is 0 or above `capacity`. Equal lengths are placed in their order."""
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
    """Each length goes to the fullest row that has room for it, and among equals to the one that changed last.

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
    every_row = np.repeat(first_rows - (np.cumsum(row_counts) - row_counts), row_counts) + np.arange(row_counts.sum())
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
        """Empty if nothing fits."""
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
        """Of the two most plentiful lengths that add up to it."""
        low, high = max(room - self.longest, self._present[0]), room // 2
        if low > high:
            return []
        plenty = self._counts[low : high + 1] * self._counts[room - high : room - low + 1][::-1]
        if 2 * high == room and self._counts[high] < 2:
            plenty[-1] = 0
        best = int(plenty.argmax())
        return [low + best, room - low - best] if plenty[best] else []
