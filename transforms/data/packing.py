"""How a shard's documents are arranged in rows. The shard's index tells where each document went."""

import abc
import bisect
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import ClassVar, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from .columns import whole
from .measure import edges_of, list_lengths, starts_of
from .reorder import RowQueue
from .tokens import TokenColumns

SEQ_LENGTHS = "seq_lengths"

PackMethod = Literal["end_to_end", "best_fit"]
#: Takes further columns for the index, with a row for each document.
ExtendIndex = Callable[[pa.Table], None]

_MAX_ROWS_AT_ONCE = 1 << 19


class Stretch(NamedTuple):
    """Part of a document, in tokens from the start of its shard."""

    document: int
    start: int
    end: int


class DocumentPlaces(NamedTuple):
    """Where a shard's documents are among its ids. Each is one or more stretches, which are listed in their order."""

    starts: np.ndarray
    ends: np.ndarray
    firsts: np.ndarray | range  # where each document's begin in the other two, and where the last one's end

    def of(self, document: int, part: slice = slice(None)) -> list[range]:
        """Gives the stretches that hold a document, or one part of its tokens."""
        own = slice(self.firsts[document], self.firsts[document + 1])
        stretches = list(map(range, self.starts[own].tolist(), self.ends[own].tolist()))
        if part == slice(None):
            return stretches
        found, (first, end, _) = [], part.indices(sum(map(len, stretches)))
        for stretch in stretches:
            found.append(stretch[max(first, 0) : max(end, 0)])
            first, end = first - len(stretch), end - len(stretch)
        return list(filter(None, found))

    def take(self, values: np.ndarray, document: int) -> np.ndarray:
        """Gives the document's part of the shard's ids, or of its mask."""
        parts = [values[stretch.start : stretch.stop] for stretch in self.of(document)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def locate(self, token: int) -> tuple[int, int]:
        """Gives the document that has this token of the shard, and which of its tokens that is."""
        stretch = int(np.argmax((self.starts <= token) & (token < self.ends)))
        document = bisect.bisect_right(self.firsts, stretch) - 1
        earlier = slice(self.firsts[document], stretch)
        return document, int((self.ends[earlier] - self.starts[earlier]).sum() + token - self.starts[stretch])


class Packing(abc.ABC):
    method: ClassVar[PackMethod | None] = None
    #: Whether the documents lie among the shard's ids in their own order.
    keeps_order: ClassVar[bool] = True
    #: Of a row, in tokens. None if each document is a row.
    length: int | None

    @abc.abstractmethod
    def rows(
        self,
        documents: Iterable[pa.Table],
        tokens: TokenColumns,
        id_type: np.dtype,
        extend_index: ExtendIndex | None = None,
    ) -> Iterator[pa.Table]:
        """Turns all of a shard's documents into its rows, a table at a time."""

    @abc.abstractmethod
    def row_lengths(self, index: pa.Table) -> np.ndarray:
        """Gives each row's number of tokens."""

    def stretches_in_row(self, index: pa.Table, row: int) -> list[Stretch]:
        starts, ends, firsts = self.places(index)
        row_start, row_end = edges_of(self.row_lengths(index))[row : row + 2]
        starts, ends = np.maximum(starts, row_start), np.minimum(ends, row_end)
        found = sorted(np.flatnonzero(starts < ends).tolist(), key=starts.__getitem__)
        return [Stretch(bisect.bisect_right(firsts, n) - 1, int(starts[n]), int(ends[n])) for n in found]

    def places(self, index: pa.Table) -> DocumentPlaces:
        edges = edges_of(index["tokens"].to_numpy())
        return DocumentPlaces(edges[:-1], edges[1:], range(len(edges)))

    def sequence_starts(self, index: pa.Table) -> np.ndarray:
        """Gives where each sequence starts among the ids. A sequence is as much of a document as lies in one row."""
        starts, ends, _ = self.places(index)
        starts = starts[ends > starts]
        return np.union1d(starts, starts_of(self.row_lengths(index))) if self.length else starts

    def in_document_order(self, tokens: RowQueue, index_parts: Iterable[pa.Table]) -> RowQueue:
        """Undoes the packing of `tokens`, which has a row for each of the shard's tokens as they were written."""
        return tokens


def token_values(documents: pa.Table, tokens: TokenColumns, id_type: np.dtype) -> dict[str, pa.Array]:
    """Gives the items of the ids and of each aligned column, end to end."""
    values = {name: whole(documents[name]).flatten() for name in tokens.names}
    return values | {tokens.ids: values[tokens.ids].cast(pa.from_numpy_dtype(id_type))}


@dataclasses.dataclass(frozen=True)
class Unpacked(Packing):
    """Each document is a row, with all of its columns."""

    length: None = None

    def rows(
        self,
        documents: Iterable[pa.Table],
        tokens: TokenColumns,
        id_type: np.dtype,
        extend_index: ExtendIndex | None = None,
    ) -> Iterator[pa.Table]:
        return iter(documents)

    def row_lengths(self, index: pa.Table) -> np.ndarray:
        return index["tokens"].to_numpy()

    def stretches_in_row(self, index: pa.Table, row: int) -> list[Stretch]:
        start, end = edges_of(index["tokens"].to_numpy())[row : row + 2].tolist()
        return [Stretch(row, start, end)]


@dataclasses.dataclass(frozen=True)
class EndToEnd(Packing):
    """The documents are joined in order and cut into rows of one length. Only the shard's last row may be shorter.

    With a length of 4, the documents `a b c`, `d e f` and `g` give the rows `a b c d` and `e f g`. Their `seq_lengths`
    are `3 1` and `2 1`.
    """

    length: int
    method = "end_to_end"

    def rows(
        self,
        documents: Iterable[pa.Table],
        tokens: TokenColumns,
        id_type: np.dtype,
        extend_index: ExtendIndex | None = None,
    ) -> Iterator[pa.Table]:
        pending = _Pending(self.length)
        for table in documents:
            pending.add(token_values(table, tokens, id_type), list_lengths(table[tokens.ids]))
            while whole_rows := min(pending.count // self.length, _MAX_ROWS_AT_ONCE):
                yield pending.take(whole_rows * self.length)
        yield pending.take(pending.count)

    def row_lengths(self, index: pa.Table) -> np.ndarray:
        total = int(index["tokens"].to_numpy().sum())
        return np.diff(np.append(np.arange(0, total, self.length, dtype=np.int64), total))


class _Pending:
    """The tokens that are in no row yet."""

    def __init__(self, length: int) -> None:
        self._length = length
        self._values: dict[str, pa.Array] = {}
        self._document_ends = np.zeros(0, np.int64)
        self.count = 0

    def add(self, values: dict[str, pa.Array], document_lengths: np.ndarray) -> None:
        for name, more in values.items():
            self._values[name] = pa.concat_arrays([self._values[name], more]) if self.count else more
        self._document_ends = np.append(self._document_ends, self.count + np.cumsum(document_lengths))
        self.count += int(document_lengths.sum())

    def take(self, count: int) -> pa.Table:
        row_edges = np.append(np.arange(0, count, self._length), count)
        all_edges = np.union1d(row_edges, self._document_ends[self._document_ends <= count])
        offsets = row_edges.astype(np.int32)
        columns = {name: pa.ListArray.from_arrays(offsets, values[:count]) for name, values in self._values.items()}
        columns[SEQ_LENGTHS] = pa.ListArray.from_arrays(
            all_edges.searchsorted(row_edges).astype(np.int32), np.diff(all_edges).astype(np.int32)
        )
        self._values = {name: values[count:] for name, values in self._values.items()}
        self._document_ends = self._document_ends[self._document_ends > count] - count
        self.count -= count
        return pa.table(columns)


def packing_of(length: int | None) -> Packing:
    return EndToEnd(length) if length else Unpacked()
