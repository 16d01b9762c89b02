"""What the Parquet formats that are made for one trainer share. Each has columns of its own around `input_ids`."""

import abc
import glob
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..data import measure
from ..data.columns import whole
from ..data.measure import groups_of, list_lengths
from ..data.packing import SEQ_LENGTHS, Packing
from ..data.tokens import TokenColumns
from ..errors import DataError, listed, quoted
from .parquet import Parquet, row_groups
from .shard_format import Series, ShardInfo, WrittenShard, items

INPUT_IDS = "input_ids"

# Megatron Bridge reads a whole row group for each row that it draws.
_GROUP_TOKENS = 1 << 18
_LIST_BYTES = 4


class Rows(NamedTuple):
    """Some rows, end to end. A sequence is a document, or the piece of one that a packed row holds."""

    ids: np.ndarray  # int32
    mask: np.ndarray  # int8, unshifted
    lengths: np.ndarray
    sequence_lengths: np.ndarray
    sequence_counts: np.ndarray  # in each row


def _rows_of(table: pa.Table, shard: ShardInfo) -> Rows:
    tokens = shard.tokens
    ids, lengths = items(table[tokens.ids]).astype(np.int32), list_lengths(table[tokens.ids])
    mask = items(table[tokens.mask.column]).astype(np.int8) if tokens.mask else np.ones(len(ids), np.int8)
    if not shard.packing.length:
        return Rows(ids, mask, lengths, lengths, np.ones_like(lengths))
    return Rows(ids, mask, lengths, items(table[SEQ_LENGTHS]), list_lengths(table[SEQ_LENGTHS]))


class TrainerParquet(Parquet):
    holds_columns = False
    #: What its own columns take before compression.
    token_bytes: int
    sequence_bytes: int
    #: Those of its own columns from which `mask_in` makes the mask.
    mask_columns: tuple[str, ...]

    @abc.abstractmethod
    def column_names(self, shard: ShardInfo) -> list[str]:
        """Names its own columns. The first is `input_ids`."""

    @abc.abstractmethod
    def columns(self, rows: Rows) -> dict[str, pa.Array]:
        """Makes at least the columns that `column_names` lists."""

    @abc.abstractmethod
    def mask_in(self, table: pa.Table) -> np.ndarray: ...

    @abc.abstractmethod
    def fault_in(self, table: pa.Table, shard: ShardInfo) -> str | None:
        """Says what is wrong with some rows that have all of its columns."""

    def row_bytes(
        self, documents: pa.Table, token_counts: np.ndarray, tokens: TokenColumns, packing: Packing
    ) -> np.ndarray:
        pieces = -(-token_counts // packing.length) if packing.length else 1
        carried = measure.table_row_bytes(documents.select(list(tokens.besides_mask)))
        return token_counts * self.token_bytes + pieces * (self.sequence_bytes + 4 * _LIST_BYTES) + carried

    def groups_for(self, rows: pa.Table, shard: ShardInfo) -> Iterator[pa.Table]:
        own, carried = self.column_names(shard), shard.tokens.besides_mask
        if taken := [name for name in carried if name in own]:
            raise DataError(
                f"The column {quoted(taken[0])} cannot be carried along with the ids: the files "
                f"{self.prefix}-N{self.extensions[0]} make their own {listed(own)}. Rename it, or choose parquet."
            )
        for group in groups_of(list_lengths(rows[shard.tokens.ids]), _GROUP_TOKENS):
            some = rows[group]
            made = self.columns(_rows_of(some, shard))
            yield pa.table({name: made[name] for name in own} | {name: whole(some[name]) for name in carried})

    def new_writer(self, file: BinaryIO, schema: pa.Schema) -> pq.ParquetWriter:
        """Gives masks a dictionary, which brings them down to their runs. For ids it would only cost time."""
        masks = [f"{field.name}.list.element" for field in schema if field.type == pa.list_(pa.int8())]
        return pq.ParquetWriter(file, schema, use_dictionary=masks, write_statistics=False, write_page_checksum=True)

    def columns_with(self, shard: ShardInfo, series: Series) -> list[str]:
        return [INPUT_IDS] if series == "ids" else list(self.mask_columns)

    def items_in(self, table: pa.Table, shard: ShardInfo, series: Series) -> np.ndarray:
        if series == "mask":
            return self.mask_in(table)
        ids = items(table[INPUT_IDS])
        if ids.min(initial=0) < 0 or ids.max(initial=0) > np.iinfo(shard.id_type).max:
            raise ValueError(f"its ids are not of type {shard.id_type}")
        return ids.astype(shard.id_type)

    def faults(self, stem: str, shard: ShardInfo, row_lengths: np.ndarray) -> Iterator[tuple[str, str]]:
        try:
            fault = self._first_fault(stem + self.extensions[0], shard, row_lengths)
        except (ValueError, OSError, pa.ArrowException) as error:  # Arrow's OSError for a damaged page has no errno
            if getattr(error, "errno", None) or isinstance(error, ConnectionError | FileNotFoundError):
                raise
            fault = f"cannot be read ({error})"
        if fault:
            yield self.extensions[0], fault

    def _first_fault(self, path: str, shard: ShardInfo, row_lengths: np.ndarray) -> str | None:
        names, count = self.column_names(shard), 0
        for table in row_groups(path, names):
            if missing := [name for name in names if name not in table.column_names]:
                return f"has no column {missing[0]}"
            if not np.array_equal(list_lengths(table[INPUT_IDS]), row_lengths[count : count + table.num_rows]):
                return "its rows do not have the numbers of tokens that the index gives"
            if fault := self.fault_in(table, shard):
                return fault
            count += table.num_rows
        return None if count == len(row_lengths) else f"has {count:,} rows, and the index {len(row_lengths):,}"

    def patterns(self, shards: Sequence[WrittenShard]) -> dict[str, str]:
        """Gives a pattern for each split, which matches its files of this format and no others."""
        folders = {shard.split: shard.stem.rpartition("/")[0] for shard in shards}
        return {split: f"{glob.escape(path)}/{self.prefix}-*{self.extensions[0]}" for split, path in folders.items()}
