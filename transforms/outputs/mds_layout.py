"""The bytes of a shard of Mosaic's streaming library, whose columns are arrays of one length in each sample.

A shard is its number of samples, where each starts and the last one ends (all u32), its settings as JSON, and the
samples. A sample is the size of each of its arrays (u32), and the arrays. An array is a byte that tells the type of its
length, that length, and the items.
"""

import json
import struct
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np

from .row_lengths import RowLengths

OFFSET_BYTES = 4

_SIZE_BYTES = 4
#: Before an array's items, by the code of the type that its length has.
_SHAPES = [struct.Struct(f"<B{letter}") for letter in "BHI"]
_SHAPE_BYTES = np.array([shape.size for shape in _SHAPES])
_ONE_DIMENSION = 1 << 2
_BYTES_AT_ONCE = 1 << 20


def _length_codes(lengths: np.ndarray) -> np.ndarray:
    return np.searchsorted([1 << 8, 1 << 16], lengths, "right")


class Layout:
    def __init__(self, columns: dict[str, str]) -> None:
        """By name, the NumPy type of each column's items. Mosaic's writer sorts the columns."""
        self.types = {name: np.dtype(columns[name]) for name in sorted(columns)}
        self.settings = {
            "version": 2,
            "format": "mds",
            "compression": None,
            "hashes": [],
            "size_limit": None,
            "column_names": list(self.types),
            "column_encodings": [f"ndarray:{it.name}" for it in self.types.values()],
            "column_sizes": [None] * len(columns),
        }
        self.token_bytes = sum(it.itemsize for it in self.types.values())
        self._settings_json = json.dumps(self.settings, sort_keys=True).encode()
        self._sizes = struct.Struct(f"<{len(columns)}I")

    def first_offset(self, rows: int) -> int:
        return (rows + 2) * OFFSET_BYTES + len(self._settings_json)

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
        """`columns` have the items of these rows end to end, in the order of `types`."""
        codes, ends = _length_codes(lengths), np.cumsum(lengths, dtype=np.int64)
        spans = list(map(slice, (ends - lengths).tolist(), ends.tolist()))
        shapes = [
            _SHAPES[code].pack(_ONE_DIMENSION | code, length)
            for length, code in zip(lengths.tolist(), codes.tolist(), strict=True)
        ]
        sizes = [(_SHAPE_BYTES[codes] + lengths.astype(np.int64) * it.itemsize).tolist() for it in self.types.values()]
        parts: list[Sequence[bytes | memoryview]] = [list(map(self._sizes.pack, *sizes))]
        for column, item_type in zip(columns, self.types.values(), strict=True):
            items = column.astype(item_type, copy=False).data
            parts += shapes, [items[span] for span in spans]
        return b"".join([part for sample in zip(*parts, strict=True) for part in sample])

    def items_in_parts(self, stream: IO[bytes], column: str, most_items: int) -> Iterator[np.ndarray]:
        """Of one column, end to end. Raises ValueError if the shard is damaged."""
        place, item_type = list(self.types).index(column), self.types[column]
        most_bytes = most_items * self.token_bytes + len(self.types) * _SHAPES[-1].size
        try:
            (rows,) = struct.unpack("<I", stream.read(4))
            stream.seek(self.first_offset(rows))
            pending = bytearray()
            for row in range(rows):
                sizes = self._sizes.unpack(stream.read(self._sizes.size))
                sample = memoryview(stream.read(min(sum(sizes), most_bytes)))
                array = sample[sum(sizes[:place]) :][: sizes[place]]
                shape = _SHAPES[array[0] ^ _ONE_DIMENSION]
                stated_bytes = shape.size + shape.unpack_from(array)[1] * item_type.itemsize
                if len(sample) != sum(sizes) or len(array) != stated_bytes:
                    raise ValueError(f"sample {row:,} does not have the length that it states")
                pending += array[shape.size :]
                if len(pending) >= _BYTES_AT_ONCE or row == rows - 1:
                    yield np.frombuffer(pending, item_type)
                    pending = bytearray()
        except struct.error:
            raise ValueError("it ends before its last sample") from None
