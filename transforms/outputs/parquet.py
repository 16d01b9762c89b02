"""Parquet, with a checksum on each page."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .. import storage
from ..data import measure
from ..data.packing import Packing
from ..data.tokens import TokenColumns
from .shard_format import AddRows, CreateFile, Pieces, RowFile, Series, ShardFormat, ShardInfo, items, open_for_a_little

_FOOTER_GROWTH = 10  # about how much larger a footer is once it has been parsed


class Parquet(ShardFormat):
    prefix = "data"
    extensions: tuple[str, ...] = (".parquet",)
    piece = "group"

    def row_bytes(
        self, documents: pa.Table, token_counts: np.ndarray, tokens: TokenColumns, packing: Packing
    ) -> np.ndarray:
        return measure.table_row_bytes(documents)

    def groups_for(self, rows: pa.Table, shard: ShardInfo) -> Iterator[pa.Table]:
        """Turns rows into the row groups that are written."""
        yield rows

    def new_writer(self, file: BinaryIO, schema: pa.Schema) -> pq.ParquetWriter:
        return pq.ParquetWriter(file, schema, write_page_checksum=True)

    @contextlib.contextmanager
    def writing(self, create: CreateFile, shard: ShardInfo) -> Iterator[AddRows]:
        with contextlib.ExitStack() as stack:
            file, writer = create(self.extensions[0]), None

            def add(rows: pa.Table) -> None:
                nonlocal writer
                for group in self.groups_for(rows, shard):
                    writer = writer or stack.enter_context(self.new_writer(file, group.schema))
                    writer.write_table(group)

            yield add

    def columns_with(self, shard: ShardInfo, series: Series) -> list[str]:
        """Names the columns from which `items_in` makes the series."""
        return [shard.column_of(series)]

    def items_in(self, table: pa.Table, shard: ShardInfo, series: Series) -> np.ndarray:
        """Gives ids in their column's type, since those that no step made may not fit the dataset's."""
        found = items(table[shard.column_of(series)])
        return found if series == "ids" else shard.typed(found, series)

    def parts(self, stem: str, shard: ShardInfo, series: Series) -> Iterator[np.ndarray]:
        for table in row_groups(stem + self.extensions[0], self.columns_with(shard, series)):
            yield self.items_in(table, shard, series)

    def pieces(self, stem: str, shard: ShardInfo, series: Series, file: RowFile) -> Pieces:
        path, columns = stem + self.extensions[0], self.columns_with(shard, series)
        with open_for_a_little(path) as stream:
            footer = pq.read_metadata(stream)

        def read(wanted: Sequence[range]) -> Iterator[np.ndarray | None]:
            with open_for_a_little(path) as stream:
                opened = pq.ParquetFile(stream, metadata=footer, pre_buffer=False, page_checksum_verification=True)
                for groups in wanted:
                    table = opened.read_row_groups(groups, columns, use_threads=False)
                    yield self.items_in(table, shard, series) if table.num_columns else None

        first_rows = measure.edges_of([footer.row_group(group).num_rows for group in range(footer.num_row_groups)])
        return Pieces(read, first_rows, footer.serialized_size * _FOOTER_GROWTH)


def row_groups(path: str, columns: Sequence[str]) -> Iterator[pa.Table]:
    """Reads those of the columns that the file has, a row group at a time. Ours are small enough to hold."""
    with storage.open_read(path) as stream:
        file = pq.ParquetFile(stream, pre_buffer=False, page_checksum_verification=True)
        if present := [name for name in columns if name in file.schema_arrow.names]:
            for group in range(file.num_row_groups):
                yield file.read_row_group(group, present, use_threads=False)


FORMAT = Parquet()
