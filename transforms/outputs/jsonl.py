"""A JSON object on each line, with every column."""

import contextlib
import itertools
import json
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..data.json.columns import to_json_lines
from ..data.packing import Packing
from ..data.tokens import TokenColumns
from .scanned_format import Cell, ScannedFormat
from .shard_format import AddRows, CreateFile, ShardInfo

_PACKED_ROW_BYTES = 40  # of JSON around a packed row's ids, their column's name aside
_ALIGNED_BYTES = len(",:[]")  # and around each list beside them


class Jsonl(ScannedFormat):
    prefix = "data"
    extensions = (".jsonl",)

    def row_bytes(
        self, documents: pa.Table, token_counts: np.ndarray, tokens: TokenColumns, packing: Packing
    ) -> np.ndarray:
        line_bytes = pc.binary_length(to_json_lines(documents)).to_numpy()
        if not packing.length:
            return line_bytes
        packed_rows = (token_counts + packing.length - 1) // packing.length
        aligned_bytes = sum(len(json.dumps(name)) + _ALIGNED_BYTES for name in tokens.aligned)
        return line_bytes + packed_rows * (len(tokens.ids) + _PACKED_ROW_BYTES + aligned_bytes)

    @contextlib.contextmanager
    def writing(self, create: CreateFile, shard: ShardInfo) -> Iterator[AddRows]:
        file = create(".jsonl")

        def add(rows: pa.Table) -> None:
            _, offsets, text = to_json_lines(rows).buffers()
            file.write(text[: np.frombuffer(offsets, np.int64)[rows.num_rows]])

        yield add

    def cells(self, stream: BinaryIO, column: str) -> Iterator[tuple[Cell, int]]:
        end = stream.tell()
        for line in stream:
            yield line, (end := end + len(line))

    def items_in(self, cells: list[Cell], column: str) -> np.ndarray | None:
        rows = (json.loads(line)[column] or () for line in cells if line)
        try:
            return np.fromiter(itertools.chain.from_iterable(rows), np.int64)
        except KeyError:
            return None


FORMAT = Jsonl()
