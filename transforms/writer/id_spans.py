"""Ids that lie in another file than their staged table, which saves writing them twice.

That file is a shard of the dataset that the job reads, or one that is about to become a shard of the job's own.
"""

import mmap
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from zlib_ng.zlib_ng import crc32

from .. import storage
from ..data.columns import whole, with_column
from ..data.provenance import StoredIds

_ID_LISTS = [pa.list_(pa.uint16()), pa.list_(pa.uint32())]


def id_bytes(table: pa.Table, column: str) -> pa.Buffer | None:
    """Gives all ids end to end, not copied, if the rows' lengths are all that it takes to restore the column."""
    if column not in table.column_names or table[column].type not in _ID_LISTS or table[column].null_count:
        return None
    values = whole(table[column]).flatten()
    width = values.type.byte_width
    if values.null_count or not len(values):
        return None
    return values.buffers()[1].slice(values.offset * width, len(values) * width)


class IdSpan(NamedTuple):
    path: str  # below the staging folder, unless it is absolute
    start: int
    end: int
    checksum: int
    column: str
    id_type: str

    @classmethod
    def of(cls, table: pa.Table, column: str, content: pa.Buffer, path: str, start: int) -> Self:
        return cls(path, start, start + content.size, crc32(content), column, str(table[column].type.value_type))

    @classmethod
    def in_input(cls, table: pa.Table, column: str, stored: StoredIds | None) -> Self | None:
        """Gives the ids' span if they still lie in the memory that they were read into, so that none has changed."""
        if stored is None or (content := id_bytes(table, column)) is None:
            return None
        offset = content.address - stored.content.address
        if not 0 <= offset <= stored.content.size - content.size:
            return None
        return cls.of(table, column, content, stored.path, stored.start + offset)

    @property
    def is_in_input(self) -> bool:
        return self.path.startswith("/")

    def place(self, staging: str) -> storage.Span:
        return storage.Span(self.path if self.is_in_input else f"{staging}/{self.path}", self.start, self.end)

    def holds(self, content: pa.Buffer) -> bool:
        return len(content) == self.end - self.start and crc32(content) == self.checksum

    def blank(self) -> pa.Buffer:
        """Gives zeros in place of the ids. They take no memory unless they are looked at."""
        return pa.py_buffer(mmap.mmap(-1, self.end - self.start))

    def take_from(self, table: pa.Table) -> pa.Table:
        return with_column(table, self.column, pa.nulls(table.num_rows))

    def put_into(self, table: pa.Table, lengths: np.ndarray, content: pa.Buffer) -> pa.Table:
        offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
        values = pa.Array.from_buffers(pa.type_for_alias(self.id_type), int(offsets[-1]), [None, content])
        return with_column(table, self.column, pa.ListArray.from_arrays(offsets, values))
