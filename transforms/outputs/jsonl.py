"""A JSON object on each line, with every column."""

import contextlib
import io
import itertools
import json
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .. import storage
from ..data.json.columns import to_json_lines
from ..data.packing import Packing
from ..data.tokens import TokenColumns
from .shard_format import AddRows, CreateFile, ShardFormat, ShardInfo

_PACKED_ROW_BYTES = 40  # of JSON around a packed row's ids, their column's name aside
_ALIGNED_BYTES = len(",:[]")  # and around each list beside them
_READ_BYTES = 1 << 20


class Jsonl(ShardFormat):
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

    def read_ids(self, stem: str, shard: ShardInfo) -> np.ndarray | None:
        rows = (json.loads(line)[shard.tokens.ids] or () for line in io.BytesIO(storage.read_bytes(f"{stem}.jsonl")))
        try:
            return np.fromiter(itertools.chain.from_iterable(rows), np.int64)
        except KeyError:
            return None

    def mask_in_parts(self, stem: str, shard: ShardInfo) -> Iterator[np.ndarray]:
        if (mask := shard.tokens.mask) is None:
            return
        with storage.open_read(f"{stem}.jsonl") as stream:
            while rows := [json.loads(line) for line in stream.readlines(_READ_BYTES)]:
                if mask.column not in rows[0]:
                    return
                yield np.fromiter(itertools.chain.from_iterable(row[mask.column] or () for row in rows), np.int8)


FORMAT = Jsonl()
