"""Takes a long series of tables in other amounts, or in another order, with only a few MB of it in memory."""

import collections
import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, Self

import numpy as np
import pyarrow as pa

from ..errors import DataError
from ..storage.store import naming_full_disk
from .columns import whole
from .measure import lists_of, starts_of
from .take import take_rows

_TOKENS_AT_ONCE = 1 << 21
_BYTES_IN_MEMORY = 8 << 20
_RANK = "_tokenbeam_rank"


class RowQueue:
    """The rows of a series of tables, handed out in any amounts."""

    def __init__(self, tables: Iterable[pa.Table], if_uneven: DataError) -> None:
        self._tables, self._if_uneven = iter(tables), if_uneven
        self._held: pa.Table | None = None

    def take(self, count: int) -> pa.Table:
        parts: list[pa.Table] = []
        while count or not parts:
            if self._held is None or (count and not self._held.num_rows):
                self._held = next(self._tables, None)
            if self._held is None:
                raise self._if_uneven
            parts.append(self._held.slice(0, count))
            self._held, count = self._held.slice(parts[-1].num_rows), count - parts[-1].num_rows
        return pa.concat_tables(parts, promote_options="permissive")  # JSON gives each part its own types

    def take_lists(self, lengths: np.ndarray) -> pa.Table:
        """Takes rows of one token each, and gives them as a list for each of the lengths."""
        taken = self.take(int(lengths.sum()))
        return pa.table({name: lists_of(whole(taken[name]), lengths) for name in taken.column_names})

    def require_end(self) -> None:
        if any(table.num_rows for table in self._tables) or (self._held is not None and self._held.num_rows):
            raise self._if_uneven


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
        """Stores a table, and gives its place."""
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
    """Divides the lengths into parts of a few million tokens. Gives where each begins, and where the last ends."""
    parts = starts_of(lengths) // _TOKENS_AT_ONCE
    return [*np.flatnonzero(np.diff(parts, prepend=-1)).tolist(), len(lengths)]


def reordered(tokens: RowQueue, lengths: np.ndarray, ranks: np.ndarray) -> Iterator[pa.Table]:
    """Reorders stretches that come with these lengths. `ranks` gives the place of each in the new order.

    Each part of the tokens is sorted by itself and set aside in a temporary file, in one fragment for each part of the
    result. A part of the result is then sorted together from its fragments.
    """
    new_lengths = np.empty_like(lengths)
    new_lengths[ranks] = lengths
    new_edges = np.array(parts_of(new_lengths))
    fragments = collections.defaultdict(list)
    with Spool.opened() as spool:
        for first, end in itertools.pairwise(parts_of(lengths)):
            part = _sorted(tokens.take_lists(lengths[first:end]).append_column(_RANK, pa.array(ranks[first:end])))
            edges = part[_RANK].to_numpy().searchsorted(new_edges).tolist()
            for number, (start, stop) in enumerate(itertools.pairwise(edges)):
                if stop > start:
                    fragments[number].append(spool.add(part.slice(start, stop - start)))
        tokens.require_end()
        for number in sorted(fragments):
            joined = pa.concat_tables(map(spool.read, fragments[number]), promote_options="permissive").combine_chunks()
            lists = _sorted(joined).drop_columns(_RANK)
            del joined  # or it would be held while the caller works
            yield pa.table({name: whole(lists[name]).flatten() for name in lists.column_names})


def _sorted(stretches: pa.Table) -> pa.Table:
    return take_rows(stretches, np.argsort(stretches[_RANK].to_numpy()))
