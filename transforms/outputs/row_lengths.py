"""The length of each of a shard's rows. Packed into short rows, a shard has too many to hold in memory."""

import contextlib
import itertools
import tempfile
from collections.abc import Iterator
from typing import IO, Self

import numpy as np

from ..storage.store import naming_full_disk

_BYTES_IN_MEMORY = 16 << 20
_ROWS_AT_ONCE = 1 << 19
_STORED_TYPE = np.dtype(np.int32)


def groups_of(lengths: np.ndarray, tokens: int) -> Iterator[slice]:
    """Divides rows into groups of about that many tokens."""
    edges = np.flatnonzero(np.diff(np.cumsum(lengths, dtype=np.int64) // tokens, prepend=-1))
    return itertools.starmap(slice, itertools.pairwise([*edges.tolist(), len(lengths)]))


class RowLengths:
    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self.rows = 0

    @classmethod
    @contextlib.contextmanager
    def collecting(cls) -> Iterator[Self]:
        with tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY) as spool:
            yield cls(spool)

    def add(self, lengths: np.ndarray) -> None:
        with naming_full_disk(tempfile.gettempdir()):
            self._spool.write(lengths.astype(_STORED_TYPE).tobytes())
        self.rows += len(lengths)

    def lengths_and_ends(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Gives the lengths and ends in tokens, for some rows at a time. One pass must end before the next begins."""
        self._spool.seek(0)
        before = 0
        while stored := self._spool.read(_ROWS_AT_ONCE * _STORED_TYPE.itemsize):
            lengths = np.frombuffer(stored, _STORED_TYPE)
            ends = before + np.cumsum(lengths, dtype=np.int64)
            yield lengths, ends
            before = int(ends[-1])
