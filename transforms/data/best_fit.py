"""Packing that cuts no document which fits a row."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from ..errors import DataError
from .bin_packing import rows_for
from .columns import whole
from .measure import list_lengths
from .packing import SEQ_LENGTHS, DocumentPlaces, ExtendIndex, Packing, Stretch, token_values
from .reorder import Spool, parts_of, reordered, take_lists
from .row_queue import RowQueue
from .tokens import TokenColumns

#: What it adds to the index: the rows that hold each document, and where it starts in the last of them.
ROWS, OFFSET = "rows", "offset"

_UNEVEN = "The tokens of a shard are not as many as its documents have."


@dataclasses.dataclass(frozen=True)
class BestFit(Packing):
    """Each row is as full as whole documents can make it. A longer document fills rows, and its rest is packed too.

    With a length of 4, the documents `a b c`, `d e f g h` and `i j` give the rows `a b c h`, `d e f g` and `i j`, in a
    random order that follows from the lengths. A row has its documents in their own order. A shard of T tokens has at
    most 2 T / length + 1 rows, since best fit leaves at most one half empty.
    """

    length: int
    method = "best_fit"

    def rows(
        self,
        documents: Iterable[pa.Table],
        tokens: TokenColumns,
        id_type: np.dtype,
        extend_index: ExtendIndex | None = None,
    ) -> Iterator[pa.Table]:
        """No row is known before the last document is, so they all wait in a temporary file."""
        with Spool.opened() as spool:
            waiting, document_lengths = [], []
            for table in documents:
                waiting.append(spool.add(pa.table(token_values(table, tokens, id_type))))
                document_lengths.append(list_lengths(table[tokens.ids]))
            lengths, firsts = self._cut(np.concatenate(document_lengths))
            rows = _permuted(rows_for(lengths, self.length), int(lengths.sum()))
            order = np.argsort(rows, kind="stable")
            ranks = _inverse(order)
            row_firsts = np.concatenate([[0], np.cumsum(np.bincount(rows))])
            starts = np.concatenate([[0], np.cumsum(lengths[order])])
            if extend_index:
                lasts = firsts[1:] - 1
                offsets = starts[ranks[lasts]] - starts[row_firsts[rows[lasts]]]
                extend_index(pa.table({ROWS: _lists(firsts, rows), OFFSET: offsets.astype(np.int32)}))
            in_rows = reordered(RowQueue(map(spool.read, waiting), DataError(_UNEVEN)), lengths, ranks)
            yield from _as_rows(RowQueue(in_rows, DataError(_UNEVEN)), starts, row_firsts)

    def _cut(self, document_lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lengths of all stretches, and where those of each document begin among them."""
        firsts = np.concatenate([[0], np.cumsum(-(-document_lengths // self.length))])
        lengths = np.full(firsts[-1], self.length)
        lengths[firsts[1:] - 1] = (document_lengths - 1) % self.length + 1
        return lengths, firsts

    def row_lengths(self, index: pa.Table) -> np.ndarray:
        return np.bincount(_rows_in(index), self._cut(index["tokens"].to_numpy())[0]).astype(np.int64)

    def places(self, index: pa.Table) -> DocumentPlaces:
        lengths, firsts = self._cut(index["tokens"].to_numpy())
        row_lengths = self.row_lengths(index)
        starts = (np.cumsum(row_lengths) - row_lengths)[_rows_in(index)]
        starts[firsts[1:] - 1] += index[OFFSET].to_numpy()
        return DocumentPlaces(starts, lengths, firsts)

    def stretches_in_row(self, index: pa.Table, row: int) -> list[Stretch]:
        starts, lengths, firsts = self.places(index)
        found = np.flatnonzero(_rows_in(index) == row)
        found = found[np.argsort(starts[found])]
        documents = firsts.searchsorted(found, "right") - 1
        return list(map(Stretch, documents.tolist(), starts[found].tolist(), (starts[found] + lengths[found]).tolist()))

    def in_document_order(self, tokens: RowQueue, index_parts: Iterable[pa.Table]) -> RowQueue:
        starts, lengths, _ = self.places(pa.concat_tables(it.select(["tokens", ROWS, OFFSET]) for it in index_parts))
        as_written = np.argsort(starts)
        return RowQueue(reordered(tokens, lengths[as_written], as_written), DataError(_UNEVEN))


def _rows_in(index: pa.Table) -> np.ndarray:
    return whole(index[ROWS]).flatten().to_numpy()


def _inverse(order: np.ndarray) -> np.ndarray:
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    return ranks


def _permuted(rows: np.ndarray, seed: int) -> np.ndarray:
    """Or else a trainer would meet the longest documents first. PCG64's raw stream is the same in every NumPy."""
    return np.argsort(np.random.PCG64(seed).random_raw(int(rows.max()) + 1), kind="stable")[rows]


def _lists(edges: np.ndarray, values: np.ndarray) -> pa.ListArray:
    return pa.ListArray.from_arrays(pa.array(edges, pa.int32()), pa.array(values, pa.int32()))


def _as_rows(tokens: RowQueue, starts: np.ndarray, row_firsts: np.ndarray) -> Iterator[pa.Table]:
    """`starts` are those of all stretches, and `row_firsts` says which stretch each row begins with."""
    row_lengths = np.diff(starts[row_firsts])
    for first, end in itertools.pairwise(parts_of(row_lengths)):
        edges = row_firsts[first : end + 1]
        seq_lengths = _lists(edges - edges[0], np.diff(starts[edges[0] : edges[-1] + 1]))
        yield take_lists(tokens, row_lengths[first:end]).append_column(SEQ_LENGTHS, seq_lengths)
    tokens.require_end()
