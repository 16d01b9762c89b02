"""WebDataset archives: a sample for each row, a member for each column."""

import contextlib
import io
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .. import storage
from ..data.columns import whole
from ..data.json.columns import to_json_texts
from ..data.measure import list_lengths
from ..data.packing import SEQ_LENGTHS, Packing
from ..data.tokens import TokenColumns
from .scanned_format import Cell, ScannedFormat, in_groups
from .shard_format import AddRows, CreateFile, ShardInfo, leaves_room
from .tars import blocks, npy, samples
from .tars.members import NPY, field_for
from .tars.samples import MADE_KEY_BYTES, SUFFIX_BYTES, ShardKeys

_ROWS_AT_ONCE = 1 << 12
_BYTES_AT_ONCE = 1 << 20
_NUMBERED_FIELD_BYTES = 4  # another batch's column may take a field's name
# A packed row's seq_lengths fit one block as far as 96 documents, and each further block holds 128.
_SEQ_LENGTHS_BYTES_A_DOCUMENT = 6
_SHORT_LAST_ROW_BYTES = 8 * blocks.BLOCK
_SHORT_LAST_MEMBER_BYTES = 5 * blocks.BLOCK  # for each aligned column


def ids_field(token_column: str) -> str:
    """Names the column in which ReadWebDataset gives the members that hold the ids: `input_ids.npy` for `input_ids`."""
    return field_for(token_column, NPY).lower()


def _write_samples(file: BinaryIO, rows: samples.Samples, keys: ShardKeys) -> None:
    members = [(f".{field}".encode(), contents.to_pylist()) for field, contents in rows.members()]
    pending = io.BytesIO()
    for row, own_key in enumerate(rows.keys.cast(pa.binary()).to_pylist()):
        key = keys.next_key(own_key)
        for field, contents in members:
            if (content := contents[row]) is not None:
                pending.write(blocks.header(key + field, len(content)))
                if len(content) > _BYTES_AT_ONCE or pending.tell() > _BYTES_AT_ONCE:
                    file.writelines([pending.getvalue(), content])
                    pending = io.BytesIO()
                else:
                    pending.write(content)
                pending.write(blocks.padding(len(content)))
    file.write(pending.getvalue())


def _packed_row_bytes(array_bytes: dict[str, int]) -> int:
    """Gives the size of a row with few documents, and with arrays of these sizes."""
    sizes = array_bytes | {SEQ_LENGTHS: 0}
    fields = [field_for(name, NPY) for name in sizes]
    name_bytes = np.array([MADE_KEY_BYTES + 1 + len(field.encode()) for field in fields])
    is_ascii = np.array([field.isascii() for field in fields])
    return int(blocks.member_bytes(name_bytes, is_ascii, npy.HEADER_BYTES + np.array(list(sizes.values()))).sum())


def _content_bytes(lists: pa.Array, token_counts: np.ndarray) -> np.ndarray:
    """Measures each list. Only numbers without nulls become an array, and other lists are written as JSON."""
    kind = lists.type.value_type
    as_array = token_counts * (kind.byte_width if pa.types.is_integer(kind) or pa.types.is_floating(kind) else 0)
    if as_array.any() and not lists.flatten().null_count:
        return as_array
    return np.maximum(as_array, pc.binary_length(to_json_texts(lists)).fill_null(0).to_numpy())


def _packed_shares(documents: pa.Table, token_counts: np.ndarray, tokens: TokenColumns, packing: Packing) -> np.ndarray:
    """Gives the bytes that each document takes of the rows that it is packed into."""
    length = packing.length or 1
    if not tokens.aligned and not leaves_room(packing):
        whole_row = _packed_row_bytes({tokens.ids: length * documents[tokens.ids].type.value_type.byte_width})
        return np.ceil(token_counts * (whole_row / length))
    around_contents = _packed_row_bytes(dict.fromkeys(tokens.names, blocks.BLOCK))  # a block stands for the padding
    rows = token_counts / length * (2 if leaves_room(packing) else 1)
    contents = sum(_content_bytes(whole(documents[name]), token_counts) for name in tokens.names)
    return np.ceil(rows * around_contents) + contents


class WebDataset(ScannedFormat):
    prefix = "data"
    extensions = (".tar",)
    header_bytes = len(blocks.END_MARKER) + _SHORT_LAST_ROW_BYTES
    side_column = samples.SIDE_COLUMN

    def header_bytes_of(self, tokens: TokenColumns) -> int:
        return self.header_bytes + len(tokens.aligned) * _SHORT_LAST_MEMBER_BYTES

    def side_values(self, documents: pa.Table, provenance: pa.Table) -> pa.Array:
        return samples.side_values(documents, provenance)

    def row_bytes(
        self, documents: pa.Table, token_counts: np.ndarray, tokens: TokenColumns, packing: Packing
    ) -> np.ndarray:
        if packing.length:
            shares = _packed_shares(documents, token_counts, tokens, packing)
            return shares.astype(np.int64) + _SEQ_LENGTHS_BYTES_A_DOCUMENT
        rows, total = samples.Samples(documents, tokens), np.zeros(documents.num_rows, np.int64)
        key_bytes = pc.binary_length(rows.keys).fill_null(MADE_KEY_BYTES).to_numpy() + SUFFIX_BYTES
        has_ascii_key = pc.string_is_ascii(rows.keys).fill_null(True).to_numpy(zero_copy_only=False)
        for field, contents in rows.members():
            name_bytes = key_bytes + 1 + _NUMBERED_FIELD_BYTES + len(field.encode())
            sizes = pc.binary_length(contents).fill_null(0).to_numpy()
            is_there = contents.is_valid().to_numpy(zero_copy_only=False)
            total += is_there * blocks.member_bytes(name_bytes, has_ascii_key & field.isascii(), sizes)
        return total

    @contextlib.contextmanager
    def writing(self, create: CreateFile, shard: ShardInfo) -> Iterator[AddRows]:
        file = create(".tar")
        with contextlib.closing(ShardKeys(shard.number)) as keys:

            def add(rows: pa.Table) -> None:
                for first in range(0, rows.num_rows, _ROWS_AT_ONCE):
                    _write_samples(file, samples.Samples(rows.slice(first, _ROWS_AT_ONCE), shard.tokens), keys)

            yield add
        file.write(blocks.END_MARKER)

    def cells(self, stream: BinaryIO, column: str) -> Iterator[tuple[Cell, int]]:
        """Reads the column's member of each sample, and no other."""
        wanted, key, cell, end = field_for(column, NPY).encode(), None, None, 0
        for name, size, member_end in blocks.walk(stream):
            dot = name.index(b".", name.rfind(b"/") + 1)
            if key not in (None, name[:dot]):
                yield cell, end
                cell = None
            key, end = name[:dot], member_end
            if name[dot + 1 :] == wanted:
                cell = stream.read(size)
        if end:
            yield cell, end

    def items_in(self, cells: list[Cell], column: str) -> np.ndarray | None:
        lists = npy.from_npy(pa.array(cells, pa.large_binary()))
        return lists.flatten().to_numpy() if lists.null_count < len(lists) else None

    def faults(self, stem: str, shard: ShardInfo, row_lengths: np.ndarray) -> Iterator[tuple[str, str]]:
        found = [np.zeros(0, np.int64)]
        try:
            with storage.open_read(f"{stem}.tar") as stream:
                # Without tokens, a member of that name is the input's own.
                cells = (cell if shard.token_count else None for cell, _ in self.cells(stream, shard.tokens.ids))
                found += [list_lengths(npy.from_npy(pa.array(some, pa.large_binary()))) for some in in_groups(cells)]
        except ValueError as error:
            yield ".tar", str(error)
            return
        lengths = np.concatenate(found)
        if len(lengths) != len(row_lengths):
            yield ".tar", f"has {len(lengths):,} samples, and the index {len(row_lengths):,} rows"
        elif lengths.any() and not np.array_equal(lengths, row_lengths):
            yield ".tar", "its samples do not have the numbers of tokens that the index gives"


FORMAT = WebDataset()
