"""A series of tables, taken in other amounts than it comes in."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from ..errors import DataError
from .columns import whole
from .measure import lists_of


class RowQueue:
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
