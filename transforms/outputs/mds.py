"""The shards of Mosaic's streaming library, with the ids in the column `tokens`.

A shard is its number of samples, where each starts and the last one ends (all u32), its settings as JSON, and the
samples. A sample is its size less these four bytes (u32), a byte that tells the type of its length, that length, and
the ids as int32.
"""

import contextlib
import io
import itertools
import json
import struct
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np
import pyarrow as pa

from .. import storage
from ..data.columns import whole
from ..data.measure import list_lengths
from ..data.packing import Packing
from ..data.tokens import TokenColumns
from ..errors import DataError
from ..storage.store import naming_full_disk
from .ids_format import holds
from .row_lengths import RowLengths
from .shard_format import AddRows, CreateFile, RowFile, ShardFormat, ShardInfo

_SETTINGS = {
    "version": 2,
    "format": "mds",
    "compression": None,
    "hashes": [],
    "size_limit": None,
    "column_names": ["tokens"],
    "column_encodings": ["ndarray:int32"],
    "column_sizes": [None],
}
_SETTINGS_JSON = json.dumps(_SETTINGS, sort_keys=True).encode()
_ID = np.dtype("<i4")
_OFFSET_BYTES = 4
#: Before a sample's ids, by the code of the type that its length has.
_HEADS = [struct.Struct(f"<IB{letter}") for letter in "BHI"]
_HEAD_BYTES = np.array([head.size for head in _HEADS])
_ONE_DIMENSION = 1 << 2
_BYTES_IN_MEMORY = 16 << 20
_TOKENS_AT_ONCE = 1 << 18


def _length_codes(lengths: np.ndarray) -> np.ndarray:
    return np.searchsorted([1 << 8, 1 << 16], lengths, "right")


def _sample_bytes(lengths: np.ndarray) -> np.ndarray:
    return _HEAD_BYTES[_length_codes(lengths)] + lengths.astype(np.int64) * _ID.itemsize


def _head(length: int, code: int) -> bytes:
    return _HEADS[code].pack(_HEADS[code].size - 4 + length * _ID.itemsize, _ONE_DIMENSION | code, length)


def _first_offset(rows: int) -> int:
    return (rows + 2) * _OFFSET_BYTES + len(_SETTINGS_JSON)


def _before_samples(rows: RowLengths) -> Iterator[bytes]:
    offset = _first_offset(rows.rows)
    yield struct.pack("<2I", rows.rows, offset)
    for lengths, _ in rows.lengths_and_ends():
        ends = offset + np.cumsum(_sample_bytes(lengths))
        if (offset := int(ends[-1])) > Mds.max_bytes:
            raise DataError(
                f"A row of {lengths.max():,} tokens does not fit an mds shard, which must be under 4 GiB. "
                "Leave such documents out, or choose another format."
            )
        yield ends.astype("<u4").tobytes()
    yield _SETTINGS_JSON


def _groups(lengths: np.ndarray) -> Iterator[np.ndarray]:
    """Neighbouring rows, of about _TOKENS_AT_ONCE together."""
    edges = np.flatnonzero(np.diff(np.cumsum(lengths, dtype=np.int64) // _TOKENS_AT_ONCE, prepend=-1))
    return (lengths[first:end] for first, end in itertools.pairwise([*edges.tolist(), len(lengths)]))


def _samples(rows: RowLengths, spool: IO[bytes], id_type: np.dtype) -> Iterator[bytes]:
    spool.seek(0)
    for lengths, _ in rows.lengths_and_ends():
        for group in _groups(lengths):
            ids = np.frombuffer(spool.read(int(group.sum()) * id_type.itemsize), id_type).astype(_ID).data
            parts: list[bytes | memoryview] = []
            start = 0
            for length, code in zip(group.tolist(), _length_codes(group).tolist(), strict=True):
                parts += _head(length, code), ids[start : start + length]
                start += length
            yield b"".join(parts)


def _ids_in_parts(stream: IO[bytes], shard: ShardInfo) -> Iterator[np.ndarray]:
    try:
        (rows,) = struct.unpack("<I", stream.read(4))
        stream.seek(_first_offset(rows))
        count, pending = 0, bytearray()
        for row in range(rows):
            (size,) = struct.unpack("<I", stream.read(4))
            sample = stream.read(min(size, shard.token_count * _ID.itemsize + _HEADS[-1].size))
            code = sample[0] ^ _ONE_DIMENSION
            ids = memoryview(sample)[_HEADS[code].size - 4 :]
            if len(sample) != size or not sample.startswith(_head(len(ids) // _ID.itemsize, code)[4:]):
                raise ValueError(f"sample {row:,} does not have the length that it states")
            pending += ids
            if len(pending) >= _TOKENS_AT_ONCE * _ID.itemsize or row == rows - 1:
                some = np.frombuffer(pending, "<u4")
                if some.max() > np.iinfo(shard.id_type).max or count + len(some) > shard.token_count:
                    raise ValueError(f"its ids are not {shard.token_count:,} of type {shard.id_type}")
                yield some.astype(shard.id_type)
                count, pending = count + len(some), bytearray()
    except struct.error:
        raise ValueError("it ends before its last sample") from None


class Mds(ShardFormat):
    prefix = "shard."
    extensions = (".mds",)
    split_file = "index.json"
    holds_columns = False
    max_bytes = 2**32 - 1
    # The last of packed rows may be short, and its tokens then pay for less than a whole head and offset.
    header_bytes = _first_offset(0) + _HEADS[-1].size + _OFFSET_BYTES

    def row_bytes(
        self, documents: pa.Table, token_counts: np.ndarray, tokens: TokenColumns, packing: Packing
    ) -> np.ndarray:
        if not packing.length:
            return _sample_bytes(token_counts) + _OFFSET_BYTES
        around_ids = _HEAD_BYTES[_length_codes(np.array(packing.length))] + _OFFSET_BYTES
        return token_counts * _ID.itemsize - (-token_counts * around_ids // packing.length)

    @contextlib.contextmanager
    def writing(self, create: CreateFile, shard: ShardInfo) -> Iterator[AddRows]:
        """The offsets come first, so the ids wait in a temporary file until all rows are known."""
        with RowLengths.collecting() as lengths, tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY) as spool:

            def add(rows: pa.Table) -> None:
                ids = whole(rows[shard.tokens.ids])
                with naming_full_disk(tempfile.gettempdir()):
                    spool.write(ids.flatten().to_numpy().astype(shard.id_type, copy=False))
                lengths.add(list_lengths(ids))

            yield add
            file = create(".mds")
            file.writelines(_before_samples(lengths))
            file.writelines(_samples(lengths, spool, shard.id_type))

    def describe_split(self, files: Sequence[RowFile]) -> bytes:
        shards = [
            _SETTINGS
            | {"samples": it.rows, "raw_data": {"basename": it.name, "bytes": it.bytes, "hashes": {}}, "zip_data": None}
            for it in files
        ]
        return json.dumps({"version": 2, "shards": shards}, sort_keys=True).encode()

    def read_ids(self, stem: str, shard: ShardInfo) -> np.ndarray:
        found, count = np.empty(shard.token_count, shard.id_type), 0
        for ids in self.ids_in_parts(stem, shard):
            found[count : count + len(ids)] = ids
            count += len(ids)
        return found[:count]

    def ids_in_parts(self, stem: str, shard: ShardInfo) -> Iterator[np.ndarray]:
        with storage.open_read(f"{stem}.mds") as stream:
            yield from _ids_in_parts(stream, shard)

    def faults(self, stem: str, shard: ShardInfo, row_lengths: np.ndarray) -> Iterator[tuple[str, str]]:
        start = storage.read_range(f"{stem}.mds", 0, _first_offset(len(row_lengths)))
        with RowLengths.collecting() as lengths:
            lengths.add(row_lengths)
            if not holds(io.BytesIO(start), _before_samples(lengths)):
                yield ".mds", "its header does not describe the rows of the index"


FORMAT = Mds()
