"""Parquet, with a checksum on each page."""

import contextlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .. import storage
from ..data import measure
from ..data.packing import Packing
from ..data.tokens import TokenColumns
from .parquet_parts import items, row_groups
from .shard_format import AddRows, CreateFile, ShardFormat, ShardInfo


class Parquet(ShardFormat):
    prefix = "data"
    extensions = (".parquet",)

    def row_bytes(
        self, documents: pa.Table, token_counts: np.ndarray, tokens: TokenColumns, packing: Packing
    ) -> np.ndarray:
        return measure.table_row_bytes(documents)

    @contextlib.contextmanager
    def writing(self, create: CreateFile, shard: ShardInfo) -> Iterator[AddRows]:
        with contextlib.ExitStack() as stack:
            file, writer = create(".parquet"), None

            def add(rows: pa.Table) -> None:
                nonlocal writer
                if writer is None:
                    writer = stack.enter_context(pq.ParquetWriter(file, rows.schema, write_page_checksum=True))
                writer.write_table(rows)

            yield add

    def read_ids(self, stem: str, shard: ShardInfo) -> np.ndarray | None:
        content = pa.BufferReader(storage.read_bytes(f"{stem}.parquet"))
        table = pq.ParquetFile(content, page_checksum_verification=True).read([shard.tokens.ids])
        if shard.tokens.ids not in table.column_names:
            return None
        return table[shard.tokens.ids].combine_chunks().flatten().to_numpy()

    def mask_in_parts(self, stem: str, shard: ShardInfo) -> Iterator[np.ndarray]:
        if mask := shard.tokens.mask:
            for table in row_groups(f"{stem}.parquet", [mask.column]):
                yield items(table[mask.column]).astype(np.int8, copy=False)


FORMAT = Parquet()
