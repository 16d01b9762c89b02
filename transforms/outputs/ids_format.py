"""What the formats that hold only ids share: a header, the ids end to end, and side files. All is little-endian."""

import contextlib
import io
import os
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from .. import storage
from ..data.columns import whole
from ..data.measure import list_lengths
from ..data.packing import Packing
from ..data.tokens import TokenColumns
from .row_lengths import RowLengths
from .shard_format import AddRows, CreateFile, ShardFormat, ShardInfo


class IdsFormat(ShardFormat):
    holds_columns = False
    holds_mask = False

    def header(self, shard: ShardInfo) -> bytes:
        """It has `header_bytes` bytes."""
        return b""

    def stored_type(self, shard: ShardInfo) -> np.dtype:
        return shard.id_type

    def has_plain_ids(self, shard: ShardInfo) -> bool:
        return not self.header_bytes and self.stored_type(shard) == shard.id_type

    def side_files(self, shard: ShardInfo, rows: RowLengths) -> dict[str, Iterable[bytes]]:
        """The content for each extension but the first, a part at a time."""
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

    def read_ids(self, stem: str, shard: ShardInfo) -> np.ndarray:
        """A local file is mapped, not read."""
        path = stem + self.extensions[0]
        if storage.is_url(path):
            ids = np.frombuffer(storage.read_bytes(path), self.stored_type(shard), offset=self.header_bytes)
        else:
            ids = np.asarray(np.memmap(path, self.stored_type(shard), "r", self.header_bytes))
        return ids.astype(shard.id_type, copy=False)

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


def cuts_its_own_rows(trainer: str) -> str:
    return (
        f"{trainer} cuts the ids into sequences of one length, wherever the rows end. Best-fit rows are not padded to "
        "that length, so it will still cut documents."
    )


def holds(stream: BinaryIO | io.BufferedIOBase, parts: Iterable[bytes]) -> bool:
    return all(stream.read(len(part)) == part for part in parts) and not stream.read(1)
