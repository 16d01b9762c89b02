"""A few short stretches of a shard's ids, without holding the shard or reading more of it than they need."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from .. import storage
from ..data.json.columns import to_python
from ..outputs import format_named
from ..outputs.ids_format import IdsFormat
from .folder import blaming
from .manifest import DataFile
from .shard import Shard, stem_of

_ROWS_AT_ONCE = 256


class Excerpts:
    """Each range counts tokens from the start of the shard. Hashes are not checked, which would take whole files."""

    def __init__(self, shard: Shard) -> None:
        self._shard, self._mask = shard, shard.info.tokens.mask

    @property
    def can_skip(self) -> bool:
        """Whether the shard's end is as quick to read as its start. If not, all before the last range is read."""
        has_stored_mask = self._mask is not None and not self._mask.trains_all
        return isinstance(format_named(self._shard.row_files()[0].format), IdsFormat) and not has_stored_mask

    def ids(self, ranges: Sequence[range]) -> list[list[int]] | None:
        """None if the job's `columns` left them out."""
        shard, file = self._shard, self._shard.row_files()[0]
        if not isinstance(format := format_named(file.format), IdsFormat):
            return self._cut(file, self._ids_in_parts(file), ranges)
        path, stored, first = f"{shard.folder}/{file.path}", format.stored_type(shard.info), format.header_bytes
        size = stored.itemsize
        spans = [storage.Span(path, first + it.start * size, first + it.stop * size) for it in ranges]
        return [np.frombuffer(content, stored).tolist() for content in storage.read_spans(spans)]

    def mask(self, ranges: Sequence[range]) -> list[list[int]] | None:
        """None if no file has a loss mask."""
        if self._mask is None:
            return None
        if self._mask.trains_all:
            return [[1] * len(it) for it in ranges]
        for file in self._shard.row_files():
            parts = format_named(file.format).mask_in_parts(self._stem(file), self._shard.info)
            if found := self._cut(file, parts, ranges):
                return found
        return None

    def _stem(self, file: DataFile) -> str:
        return f"{self._shard.folder}/{stem_of(file)}"

    def _ids_in_parts(self, file: DataFile) -> Iterator[np.ndarray]:
        # It loads the readers of inputs, which would slow down opening any dataset.
        from .shard_streams import COLUMN_READERS, rows_of

        if file.format not in COLUMN_READERS:
            yield from format_named(file.format).ids_in_parts(self._stem(file), self._shard.info)
            return
        for batch in rows_of(self._shard, file, ()):
            if (name := self._shard.info.tokens.ids) not in batch.table.column_names:
                return
            # In slices, since a batch of a compressed file may hold far more than is wanted.
            for rows in batch.table.select([name]).to_batches(_ROWS_AT_ONCE):
                yield np.fromiter(itertools.chain.from_iterable(it or () for it in to_python(rows[name])), np.int64)

    def _cut(self, file: DataFile, parts: Iterable[np.ndarray], ranges: Sequence[range]) -> list[list[int]] | None:
        found: list[list[int]] = [[] for _ in ranges]
        passed, end = 0, max(it.stop for it in ranges)
        with blaming(self._shard.folder, file):
            for part in parts:
                for items, wanted in zip(found, ranges, strict=True):
                    items += part[max(wanted.start - passed, 0) : max(wanted.stop - passed, 0)].tolist()
                if (passed := passed + len(part)) >= end:
                    return found
            if passed:
                raise ValueError("it has fewer tokens than its index")
        return None
