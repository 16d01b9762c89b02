"""What the Parquet formats that are made for one trainer share. Each has columns of its own around `input_ids`."""

import abc
import contextlib
import glob
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..data import measure
from ..data.columns import whole
from ..data.measure import list_lengths
from ..data.packing import SEQ_LENGTHS, Packing
from ..data.tokens import TokenColumns
from ..errors import DataError, listed, quoted
from .parquet_parts import items, row_groups
from .row_lengths import groups_of
from .shard_format import AddRows, CreateFile, ShardFormat, ShardInfo, WrittenShard, joined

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


def as_lists(values: np.ndarray, lengths: np.ndarray) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32()), values)


def _rows_of(table: pa.Table, shard: ShardInfo) -> Rows:
    tokens = shard.tokens
    ids, lengths = items(table[tokens.ids]).astype(np.int32), list_lengths(table[tokens.ids])
    mask = items(table[tokens.mask.column]).astype(np.int8) if tokens.mask else np.ones(len(ids), np.int8)
    if not shard.packing.length:
        return Rows(ids, mask, lengths, lengths, np.ones_like(lengths))
    return Rows(ids, mask, lengths, items(table[SEQ_LENGTHS]), list_lengths(table[SEQ_LENGTHS]))


def _carried(tokens: TokenColumns) -> list[str]:
    """The aligned columns that are written as they are."""
    return [name for name in tokens.aligned if not tokens.mask or name != tokens.mask.column]


class TrainerParquet(ShardFormat):
    holds_columns = False
    #: What its own columns take before compression.
    token_bytes: int
    sequence_bytes: int

    @abc.abstractmethod
    def column_names(self, shard: ShardInfo) -> list[str]:
        """Its own. The first is `input_ids`."""

    @abc.abstractmethod
    def columns(self, rows: Rows) -> dict[str, pa.Array]:
        """At least those that `column_names` lists."""

    @abc.abstractmethod
    def fault_in(self, table: pa.Table, shard: ShardInfo) -> str | None:
        """What is wrong with some rows that have all of its columns."""

    def row_bytes(
        self, documents: pa.Table, token_counts: np.ndarray, tokens: TokenColumns, packing: Packing
    ) -> np.ndarray:
        pieces = -(-token_counts // packing.length) if packing.length else 1
        carried = measure.table_row_bytes(documents.select(_carried(tokens)))
        return token_counts * self.token_bytes + pieces * (self.sequence_bytes + 4 * _LIST_BYTES) + carried

    @contextlib.contextmanager
    def writing(self, create: CreateFile, shard: ShardInfo) -> Iterator[AddRows]:
        own, carried = self.column_names(shard), _carried(shard.tokens)
        if taken := [name for name in carried if name in own]:
            raise DataError(
                f"The column {quoted(taken[0])} cannot be carried along with the ids: the files "
                f"{self.prefix}-N{self.extensions[0]} make their own {listed(own)}. Rename it, or choose parquet."
            )
        with contextlib.ExitStack() as stack:
            file, writer = create(self.extensions[0]), None

            def add(rows: pa.Table) -> None:
                nonlocal writer
                for group in groups_of(list_lengths(rows[shard.tokens.ids]), _GROUP_TOKENS):
                    some = rows[group]
                    made = self.columns(_rows_of(some, shard))
                    table = pa.table({it: made[it] for it in own} | {it: whole(some[it]) for it in carried})
                    writer = writer or stack.enter_context(_writer(file, table.schema))
                    writer.write_table(table)

            yield add

    def read_ids(self, stem: str, shard: ShardInfo) -> np.ndarray | None:
        return joined(self.ids_in_parts(stem, shard))

    def ids_in_parts(self, stem: str, shard: ShardInfo) -> Iterator[np.ndarray]:
        for table in row_groups(stem + self.extensions[0], [INPUT_IDS]):
            ids = items(table[INPUT_IDS])
            if ids.min(initial=0) < 0 or ids.max(initial=0) > np.iinfo(shard.id_type).max:
                raise ValueError(f"its ids are not of type {shard.id_type}")
            yield ids.astype(shard.id_type)

    def faults(self, stem: str, shard: ShardInfo, row_lengths: np.ndarray) -> Iterator[tuple[str, str]]:
        try:
            fault = self._first_fault(stem + self.extensions[0], shard, row_lengths)
        except (ValueError, pa.ArrowException) as error:
            fault = f"cannot be read ({error})"
        except OSError as error:  # Arrow's word for a damaged page has no errno
            if error.errno or isinstance(error, ConnectionError | FileNotFoundError):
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
        """For each split, one that matches its files of this format and no others."""
        folders = {shard.split: shard.stem.rpartition("/")[0] for shard in shards}
        return {split: f"{glob.escape(it)}/{self.prefix}-*{self.extensions[0]}" for split, it in folders.items()}


def _writer(file: object, schema: pa.Schema) -> pq.ParquetWriter:
    """A dictionary brings a mask down to its runs. For ids it would only cost time."""
    masks = [f"{field.name}.list.element" for field in schema if field.type == pa.list_(pa.int8())]
    return pq.ParquetWriter(file, schema, use_dictionary=masks, write_statistics=False, write_page_checksum=True)
