"""What the formats that hold only ids share: a header, the ids end to end, and side files. All is little-endian."""

import contextlib
import io
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, BinaryIO, Self

import numpy as np
import pyarrow as pa

from .. import storage
from ..data.columns import whole
from ..data.measure import list_lengths
from ..data.packing import Packing
from ..data.tokens import TokenColumns
from ..storage.store import naming_full_disk
from .shard_format import AddRows, CreateFile, Pieces, RowFile, Series, ShardFormat, ShardInfo, leaves_room

_READ_BYTES = 1 << 20
_BYTES_IN_MEMORY = 16 << 20
_ROWS_AT_ONCE = 1 << 19
_LENGTH_TYPE = np.dtype(np.int32)


class RowLengths:
    """The length of each of a shard's rows. Packed into short rows, a shard has too many to hold in memory."""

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
            self._spool.write(lengths.astype(_LENGTH_TYPE).tobytes())
        self.rows += len(lengths)

    def lengths_and_ends(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Gives the lengths and ends in tokens, for some rows at a time. One pass must end before the next begins."""
        self._spool.seek(0)
        before = 0
        while stored := self._spool.read(_ROWS_AT_ONCE * _LENGTH_TYPE.itemsize):
            lengths = np.frombuffer(stored, _LENGTH_TYPE)
            ends = before + np.cumsum(lengths, dtype=np.int64)
            yield lengths, ends
            before = int(ends[-1])


class IdsFormat(ShardFormat):
    holds_columns = False
    holds_mask = False
    piece = "token"
    #: The name of its usual trainer, if that ignores where the rows end.
    trainer: str | None = None

    def header(self, shard: ShardInfo) -> bytes:
        """Gives the `header_bytes` bytes before the ids."""
        return b""

    def stored_type(self, shard: ShardInfo) -> np.dtype:
        return shard.id_type

    def has_plain_ids(self, shard: ShardInfo) -> bool:
        return not self.header_bytes and self.stored_type(shard) == shard.id_type

    def side_files(self, shard: ShardInfo, rows: RowLengths) -> dict[str, Iterable[bytes]]:
        """Gives the content for each extension but the first, a part at a time."""
        return {}

    def row_bytes(
        self, documents: pa.Table, token_counts: np.ndarray, tokens: TokenColumns, packing: Packing
    ) -> np.ndarray:
        return token_counts * tokens.staged_id_bytes

    @contextlib.contextmanager
    def writing(self, create: CreateFile, shard: ShardInfo) -> Iterator[AddRows]:
        file = create(self.extensions[0])
        file.write(self.header(shard))
        with RowLengths.collecting() as lengths:

            def add(rows: pa.Table) -> None:
                ids = whole(rows[shard.tokens.ids])
                file.write(ids.flatten().to_numpy().astype(self.stored_type(shard), copy=False))
                lengths.add(list_lengths(ids))

            yield add
            for extension, parts in self.side_files(shard, lengths).items():
                create(extension).writelines(parts)

    def file_bytes(self, shard: ShardInfo) -> int:
        return self.header_bytes + shard.token_count * self.stored_type(shard).itemsize

    def place_of(self, stem: str, shard: ShardInfo, series: Series) -> tuple[str, int, np.dtype]:
        """Gives the file that has the series, the offset of its first item, and the type of the items there."""
        return stem + self.extensions[0], self.header_bytes, self.stored_type(shard)

    def parts(self, stem: str, shard: ShardInfo, series: Series) -> Iterator[np.ndarray]:
        path, offset, stored_type = self.place_of(stem, shard, series)
        with storage.open_read(path) as stream:
            stream.seek(offset)
            while content := stream.read(_READ_BYTES):
                yield shard.typed(np.frombuffer(content, stored_type), series)

    def pieces(self, stem: str, shard: ShardInfo, series: Series, file: RowFile) -> Pieces:
        path, offset, stored_type = self.place_of(stem, shard, series)
        size = stored_type.itemsize

        def read(wanted: Sequence[range]) -> Iterator[np.ndarray]:
            spans = [storage.Span(path, offset + tokens.start * size, offset + tokens.stop * size) for tokens in wanted]
            return (shard.typed(np.frombuffer(content, stored_type), series) for content in storage.read_spans(spans))

        return Pieces(read)

    def read_ids(self, stem: str, shard: ShardInfo) -> np.ndarray | None:
        """Maps a local file in place of reading it."""
        path, offset, stored_type = self.place_of(stem, shard, "ids")
        if not storage.traits(path).has_cheap_reads:
            return super().read_ids(stem, shard)
        return shard.typed(np.asarray(np.memmap(path, stored_type, "r", offset)), "ids")

    def faults(self, stem: str, shard: ShardInfo, row_lengths: np.ndarray) -> Iterator[tuple[str, str]]:
        path = stem + self.extensions[0]
        if self.header_bytes and storage.read_range(path, 0, self.header_bytes) != self.header(shard):
            yield self.extensions[0], "its header does not describe it"
        with RowLengths.collecting() as lengths:
            lengths.add(row_lengths)
            for extension, parts in self.side_files(shard, lengths).items():
                with storage.open_read(stem + extension) as stream:
                    if not holds(stream, parts):
                        yield extension, f"does not describe {os.path.basename(path)}"

    def warnings(self, largest: ShardInfo) -> list[str]:
        if not self.trainer or not leaves_room(largest.packing):
            return []
        return [
            f"{self.trainer} cuts the ids into sequences of one length, wherever the rows end. Best-fit rows are not "
            "padded to that length, so it will still cut documents."
        ]


def holds(stream: BinaryIO | io.BufferedIOBase, parts: Iterable[bytes]) -> bool:
    return all(stream.read(len(part)) == part for part in parts) and not stream.read(1)
