"""Puts stretches of a long series of tokens into another order, with only a few MB of them in memory.

The series comes as tables with a row for each token. Each part of it is sorted by itself and set aside in a temporary
file, in one fragment for each part of the result. A part of the result is then sorted together from its fragments.
"""

import collections
import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, Self

import numpy as np
import pyarrow as pa

from ..storage.store import naming_full_disk
from .columns import whole
from .row_queue import RowQueue
from .take import take_rows

_TOKENS_AT_ONCE = 1 << 21
_BYTES_IN_MEMORY = 8 << 20
_RANK = "_tokenbeam_rank"


class Spool:
    """Tables that wait in a temporary file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    @classmethod
    @contextlib.contextmanager
    def opened(cls) -> Iterator[Self]:
        with tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY) as file:
            yield cls(file)

    def add(self, table: pa.Table) -> range:
        """Gives its place."""
        start = self._file.seek(0, os.SEEK_END)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        with naming_full_disk(tempfile.gettempdir()):
            return range(start, start + self._file.write(sink.getvalue()))

    def read(self, place: range) -> pa.Table:
        self._file.seek(place.start)
        return pa.ipc.open_stream(self._file.read(len(place))).read_all()


def parts_of(lengths: np.ndarray) -> list[int]:
    """Where each part begins among the lengths, and where the last ends. A part has a few million tokens."""
    parts = (np.cumsum(lengths) - lengths) // _TOKENS_AT_ONCE
    return [*np.flatnonzero(np.diff(parts, prepend=-1)).tolist(), len(lengths)]


def take_lists(tokens: RowQueue, lengths: np.ndarray) -> pa.Table:
    """The next tokens, as a row for each of the lengths."""
    offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
    taken = tokens.take(int(lengths.sum()))
    return pa.table({name: pa.ListArray.from_arrays(offsets, whole(taken[name])) for name in taken.column_names})


def flattened(lists: pa.Table) -> pa.Table:
    """A row for each token."""
    return pa.table({name: whole(lists[name]).flatten() for name in lists.column_names})


def reordered(tokens: RowQueue, lengths: np.ndarray, ranks: np.ndarray) -> Iterator[pa.Table]:
    """The stretches come with these lengths, and `ranks` gives the place of each in the new order."""
    new_lengths = np.empty_like(lengths)
    new_lengths[ranks] = lengths
    new_edges = np.array(parts_of(new_lengths))
    fragments = collections.defaultdict(list)
    with Spool.opened() as spool:
        for first, end in itertools.pairwise(parts_of(lengths)):
            part = _sorted(take_lists(tokens, lengths[first:end]).append_column(_RANK, pa.array(ranks[first:end])))
            edges = part[_RANK].to_numpy().searchsorted(new_edges).tolist()
            for number, (start, stop) in enumerate(itertools.pairwise(edges)):
                if stop > start:
                    fragments[number].append(spool.add(part.slice(start, stop - start)))
        tokens.require_end()
        for number in sorted(fragments):
            yield flattened(_sorted(_joined(map(spool.read, fragments[number]))).drop_columns(_RANK))


def _joined(tables: Iterable[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables, promote_options="permissive").combine_chunks()


def _sorted(stretches: pa.Table) -> pa.Table:
    return take_rows(stretches, np.argsort(stretches[_RANK].to_numpy()))
