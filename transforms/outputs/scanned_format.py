"""What JSONL and tars share: where a row begins is known only once all rows before it have been passed."""

import abc
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

import numpy as np

from .. import storage
from .shard_format import Pieces, RowFile, Series, ShardFormat, ShardInfo, joined, open_for_a_little

#: As much of a row as is needed for one of its columns. None if the row has nothing for it.
Cell = bytes | None

_BYTES_AT_ONCE = 1 << 20
_BYTES_AROUND_A_CELL = 128
_BYTES_WORTH_READING_AHEAD = 16 << 20


class ScannedFormat(ShardFormat):
    piece = "row"

    @abc.abstractmethod
    def cells(self, stream: BinaryIO, column: str) -> Iterator[tuple[Cell, int]]:
        """Reads on from the start of a row. Gives each row's cell, and the offset at which the row ends."""

    @abc.abstractmethod
    def items_in(self, cells: list[Cell], column: str) -> np.ndarray | None:
        """Gives the items of the cells end to end, or None if the rows lack the column."""

    def _decoded(self, cells: Iterable[Cell], shard: ShardInfo, series: Series) -> Iterator[np.ndarray]:
        for some in in_groups(cells):
            if (found := self.items_in(some, shard.column_of(series))) is not None:
                yield found if series == "ids" else shard.typed(found, series)

    def parts(self, stem: str, shard: ShardInfo, series: Series) -> Iterator[np.ndarray]:
        with storage.open_read(stem + self.extensions[0]) as stream:
            yield from self._decoded((cell for cell, _ in self.cells(stream, shard.column_of(series))), shard, series)

    def pieces(self, stem: str, shard: ShardInfo, series: Series, file: RowFile) -> Pieces:
        """Scans the file once, as far as rows are asked for, and notes where each row begins."""
        offsets, scanned = np.zeros(file.rows + 1, np.int64), 0

        def cells_of(stream: BinaryIO, rows: range) -> Iterator[Cell]:
            nonlocal scanned
            passed = range(min(rows.start, scanned), rows.stop)
            stream.seek(int(offsets[passed.start]))
            for row, (cell, end) in zip(passed, self.cells(stream, shard.column_of(series)), strict=False):
                offsets[row + 1] = end
                scanned = max(scanned, row + 1)
                if row >= rows.start:
                    yield cell

        def read(wanted: Sequence[range]) -> Iterator[np.ndarray | None]:
            passed = wanted[-1].stop - min(wanted[0].start, scanned)
            is_much = passed * file.bytes > _BYTES_WORTH_READING_AHEAD * file.rows
            with (storage.open_read if is_much else open_for_a_little)(stem + self.extensions[0]) as stream:
                for rows in wanted:
                    yield joined(self._decoded(cells_of(stream, rows), shard, series))

        return Pieces(read, bytes_held=offsets.nbytes)


def in_groups(cells: Iterable[Cell]) -> Iterator[list[Cell]]:
    """Gathers cells into lists of about a megabyte."""
    some, size = [], 0
    for cell in cells:
        some.append(cell)
        if (size := size + len(cell or b"") + _BYTES_AROUND_A_CELL) > _BYTES_AT_ONCE:
            yield some
            some, size = [], 0
    if some:
        yield some
