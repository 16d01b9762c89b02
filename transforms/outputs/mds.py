"""The shards of Mosaic's streaming library, with the ids in the column `tokens` and any mask in `loss_mask`.

A shard is its number of samples, where each starts and the last one ends (all u32), its settings as JSON, and the
samples. A sample is the size of each of its arrays (u32), and the arrays. An array is a byte that tells the type of its
length, that length, and the items.
"""

import contextlib
import io
import json
import struct
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np
import pyarrow as pa

from .. import storage
from ..data.measure import groups_of, list_lengths
from ..data.packing import Packing
from ..data.tokens import TokenColumns
from ..errors import DataError
from ..storage.store import naming_full_disk
from .ids_format import RowLengths, holds
from .shard_format import (
    AddRows,
    CreateFile,
    Pieces,
    RowFile,
    Series,
    ShardFormat,
    ShardInfo,
    TrainerArguments,
    TrainerPaths,
    WrittenShard,
    items,
    joined,
    leaves_room,
)

_IDS, _MASK = "tokens", "loss_mask"
_OFFSET_BYTES = _SIZE_BYTES = 4
#: Before an array's items, by the code of the type that its length has.
_SHAPES = [struct.Struct(f"<B{letter}") for letter in "BHI"]
_SHAPE_BYTES = np.array([shape.size for shape in _SHAPES])
_ONE_DIMENSION = 1 << 2
_BYTES_AT_ONCE = 1 << 20
_BYTES_IN_MEMORY = 16 << 20
_TOKENS_AT_ONCE = 1 << 18


def _length_codes(lengths: np.ndarray) -> np.ndarray:
    return np.searchsorted([1 << 8, 1 << 16], lengths, "right")


class _Layout:
    """The bytes of a shard whose columns are arrays of one length in each sample."""

    def __init__(self, columns: dict[str, str]) -> None:
        """Takes the NumPy type of each column's items, and sorts the columns as Mosaic's writer does."""
        self.types = {name: np.dtype(columns[name]) for name in sorted(columns)}
        self.settings = {
            "version": 2,
            "format": "mds",
            "compression": None,
            "hashes": [],
            "size_limit": None,
            "column_names": list(self.types),
            "column_encodings": [f"ndarray:{item_type.name}" for item_type in self.types.values()],
            "column_sizes": [None] * len(columns),
        }
        self.token_bytes = sum(item_type.itemsize for item_type in self.types.values())
        self._settings_json = json.dumps(self.settings, sort_keys=True).encode()
        self._sizes = struct.Struct(f"<{len(columns)}I")

    def first_offset(self, rows: int) -> int:
        return (rows + 2) * _OFFSET_BYTES + len(self._settings_json)

    def bytes_around_items(self, lengths: np.ndarray) -> np.ndarray:
        return len(self.types) * (_SIZE_BYTES + _SHAPE_BYTES[_length_codes(lengths)])

    def sample_bytes(self, lengths: np.ndarray) -> np.ndarray:
        return self.bytes_around_items(lengths) + lengths.astype(np.int64) * self.token_bytes

    def before_samples(self, rows: RowLengths) -> Iterator[bytes]:
        offset = self.first_offset(rows.rows)
        yield struct.pack("<2I", rows.rows, offset)
        for lengths, _ in rows.lengths_and_ends():
            ends = offset + np.cumsum(self.sample_bytes(lengths))
            offset = int(ends[-1])
            yield ends.astype("<u4").tobytes()
        yield self._settings_json

    def samples(self, lengths: np.ndarray, columns: Sequence[np.ndarray]) -> bytes:
        """Encodes samples. `columns` have the items of these rows end to end, in the order of `types`."""
        codes, ends = _length_codes(lengths), np.cumsum(lengths, dtype=np.int64)
        spans = list(map(slice, (ends - lengths).tolist(), ends.tolist()))
        shapes = [
            _SHAPES[code].pack(_ONE_DIMENSION | code, length)
            for length, code in zip(lengths.tolist(), codes.tolist(), strict=True)
        ]
        widths = [item_type.itemsize for item_type in self.types.values()]
        sizes = [(_SHAPE_BYTES[codes] + lengths.astype(np.int64) * width).tolist() for width in widths]
        parts: list[Sequence[bytes | memoryview]] = [list(map(self._sizes.pack, *sizes))]
        for column, item_type in zip(columns, self.types.values(), strict=True):
            values = column.astype(item_type, copy=False).data
            parts += shapes, [values[span] for span in spans]
        return b"".join([part for sample in zip(*parts, strict=True) for part in sample])

    def items_in_parts(self, stream: IO[bytes], rows: range, column: str, most_items: int) -> Iterator[np.ndarray]:
        """Reads one column of the samples at which the stream stands. Raises ValueError if they are damaged."""
        place, item_type = list(self.types).index(column), self.types[column]
        most_bytes = most_items * self.token_bytes + len(self.types) * _SHAPES[-1].size
        pending = bytearray()
        try:
            for row in rows:
                sizes = self._sizes.unpack(stream.read(self._sizes.size))
                sample = memoryview(stream.read(min(sum(sizes), most_bytes)))
                array = sample[sum(sizes[:place]) :][: sizes[place]]
                shape = _SHAPES[array[0] ^ _ONE_DIMENSION]
                stated_bytes = shape.size + shape.unpack_from(array)[1] * item_type.itemsize
                if len(sample) != sum(sizes) or len(array) != stated_bytes:
                    raise ValueError(f"sample {row:,} does not have the length that it states")
                pending += array[shape.size :]
                if len(pending) >= _BYTES_AT_ONCE or row == rows[-1]:
                    yield np.frombuffer(pending, item_type)
                    pending = bytearray()
        except struct.error:
            raise ValueError("it ends before its last sample") from None


_IDS_ALONE, _WITH_MASK = _Layout({_IDS: "<i4"}), _Layout({_IDS: "<i4", _MASK: "i1"})


def _layout(tokens: TokenColumns) -> _Layout:
    return _WITH_MASK if tokens.mask else _IDS_ALONE


def _header_bytes(layout: _Layout) -> int:
    """Counts the header and one short packed row, whose tokens pay for less than what stands around them."""
    return layout.first_offset(0) + int(layout.bytes_around_items(np.array(2**31))) + _OFFSET_BYTES


def _require_room(layout: _Layout, rows: RowLengths) -> None:
    size = layout.first_offset(rows.rows)
    for lengths, _ in rows.lengths_and_ends():
        if (size := size + int(layout.sample_bytes(lengths).sum())) > Mds.max_bytes:
            raise DataError(
                f"A row of {lengths.max():,} tokens does not fit an mds shard, which must be under 4 GiB. "
                "Leave such documents out, or choose another format."
            )


class Mds(ShardFormat):
    prefix = "shard."
    extensions = (".mds",)
    split_file = "index.json"
    holds_columns = False
    piece = "row"
    max_bytes = 2**32 - 1
    header_bytes = _header_bytes(_IDS_ALONE)

    def header_bytes_of(self, tokens: TokenColumns) -> int:
        return _header_bytes(_layout(tokens))

    def row_bytes(
        self, documents: pa.Table, token_counts: np.ndarray, tokens: TokenColumns, packing: Packing
    ) -> np.ndarray:
        layout = _layout(tokens)
        if not packing.length:
            return layout.sample_bytes(token_counts) + _OFFSET_BYTES
        around_items = layout.bytes_around_items(np.array(packing.length)) + _OFFSET_BYTES
        if leaves_room(packing):
            around_items *= 2
        return token_counts * layout.token_bytes - (-token_counts * around_items // packing.length)

    @contextlib.contextmanager
    def writing(self, create: CreateFile, shard: ShardInfo) -> Iterator[AddRows]:
        """Keeps the columns in temporary files until all rows are known, since the offsets come first."""
        layout, tokens = _layout(shard.tokens), shard.tokens
        types = {tokens.mask.column: np.dtype(np.int8)} if tokens.mask else {}  # in the layout's order
        types[tokens.ids] = shard.id_type
        with RowLengths.collecting() as lengths, contextlib.ExitStack() as stack:
            spools = {name: stack.enter_context(tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)) for name in types}

            def add(rows: pa.Table) -> None:
                with naming_full_disk(tempfile.gettempdir()):
                    for name, spool in spools.items():
                        spool.write(items(rows[name]).astype(types[name], copy=False).data)
                lengths.add(list_lengths(rows[tokens.ids]))

            yield add
            _require_room(layout, lengths)
            file = create(".mds")
            file.writelines(layout.before_samples(lengths))
            for spool in spools.values():
                spool.seek(0)
            for some, _ in lengths.lengths_and_ends():
                for group in groups_of(some, _TOKENS_AT_ONCE):
                    count = int(some[group].sum())
                    contents = [spools[name].read(count * types[name].itemsize) for name in types]
                    file.write(layout.samples(some[group], list(map(np.frombuffer, contents, types.values()))))

    def describe_split(self, files: Sequence[RowFile], tokens: TokenColumns) -> bytes:
        shards = [
            _layout(tokens).settings
            | {"samples": rows, "raw_data": {"basename": name, "bytes": size, "hashes": {}}, "zip_data": None}
            for name, size, rows in files
        ]
        return json.dumps({"version": 2, "shards": shards}, sort_keys=True).encode()

    def parts(self, stem: str, shard: ShardInfo, series: Series) -> Iterator[np.ndarray]:
        with storage.open_read(f"{stem}.mds") as stream:
            rows = int.from_bytes(stream.read(4), "little")
            stream.seek(_layout(shard.tokens).first_offset(rows))
            yield from _series_in(stream, range(rows), shard, series)

    def pieces(self, stem: str, shard: ShardInfo, series: Series, file: RowFile) -> Pieces:
        path = f"{stem}.mds"
        offsets = np.frombuffer(storage.read_range(path, 4, (file.rows + 1) * _OFFSET_BYTES), "<u4")

        def read(wanted: Sequence[range]) -> Iterator[np.ndarray | None]:
            spans = [storage.Span(path, int(offsets[rows.start]), int(offsets[rows.stop])) for rows in wanted]
            for rows, content in zip(wanted, storage.read_spans(spans), strict=True):
                yield joined(_series_in(pa.BufferReader(content), rows, shard, series))

        return Pieces(read, bytes_held=offsets.nbytes)

    def faults(self, stem: str, shard: ShardInfo, row_lengths: np.ndarray) -> Iterator[tuple[str, str]]:
        layout = _layout(shard.tokens)
        start = storage.read_range(f"{stem}.mds", 0, layout.first_offset(len(row_lengths)))
        with RowLengths.collecting() as lengths:
            lengths.add(row_lengths)
            if not holds(io.BytesIO(start), layout.before_samples(lengths)):
                yield ".mds", "its header does not describe the rows of the index"

    def warnings(self, largest: ShardInfo) -> list[str]:
        warning = "Best-fit rows differ in length, so a loader of mds must pad them."
        return [warning] if leaves_room(largest.packing) else []

    def trainer_arguments(self, shards: Sequence[WrittenShard], paths: TrainerPaths) -> list[TrainerArguments]:
        """Gives the line that applies the mask, which the library leaves to the user's own code."""
        if not (mask := shards[0].info.tokens.mask) or mask.trains_all:
            return []
        code = [f"labels = np.where(sample['{_MASK}'], sample['{_IDS}'], -100)"]
        return [TrainerArguments("For each sample of a StreamingDataset", [], [], code=code)]


def _series_in(stream: IO[bytes], rows: range, shard: ShardInfo, series: Series) -> Iterator[np.ndarray]:
    column = _IDS if series == "ids" else _MASK
    for part in _layout(shard.tokens).items_in_parts(stream, rows, column, shard.token_count):
        if series == "ids" and part.view("<u4").max() > np.iinfo(shard.id_type).max:
            raise ValueError(f"its ids are not of type {shard.id_type}")
        yield shard.typed(part, series)


FORMAT = Mds()
