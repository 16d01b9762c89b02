"""WebDataset archives: a sample for each row, a member for each column."""

import contextlib
import io
import itertools
import operator
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .. import storage
from ..data.columns import whole
from ..data.json.columns import to_json_texts
from ..data.packing import SEQ_LENGTHS, Packing
from ..data.tokens import TokenColumns
from .shard_format import AddRows, CreateFile, ShardFormat, ShardInfo, joined, leaves_room
from .tars import blocks, npy, samples
from .tars.cells import NPY
from .tars.fields import field_for
from .tars.keys import MADE_KEY_BYTES, SUFFIX_BYTES, ShardKeys

_ROWS_AT_ONCE = 1 << 12
_BYTES_AT_ONCE = 1 << 20
_NUMBERED_FIELD_BYTES = 4  # another batch's column may take a field's name
# A packed row's seq_lengths fit one block as far as 96 documents, and each further block holds 128.
_SEQ_LENGTHS_BYTES_A_DOCUMENT = 6
_SHORT_LAST_ROW_BYTES = 8 * blocks.BLOCK
_SHORT_LAST_MEMBER_BYTES = 5 * blocks.BLOCK  # for each aligned column


def ids_field(token_column: str) -> str:
    """The column in which ReadWebDataset gives the members that hold the ids: `input_ids.npy` for `input_ids`."""
    return field_for(token_column, NPY).lower()


def ids_from_members(column: pa.Array) -> pa.ListArray:
    """A null stays null. Raises ValueError if a member is not such as this format writes."""
    return npy.from_npy(column)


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


def _ids_members(path: str, token_column: str) -> Iterator[bytes | None]:
    """That of each sample. Other members are not read."""
    wanted, file = field_for(token_column, NPY).encode(), storage.stat(path)

    def members(stream: BinaryIO) -> Iterator[tuple[bytes, bytes | None]]:
        for name, size in blocks.walk(stream, file.size if file else 0):
            dot = name.index(b".", name.rfind(b"/") + 1)
            yield name[:dot], stream.read(size) if name[dot + 1 :] == wanted else None

    with storage.open_read(path) as stream:
        for _, sample in itertools.groupby(members(stream), operator.itemgetter(0)):
            yield next((content for _, content in sample if content is not None), None)


def _ids_of_samples(path: str, token_column: str) -> Iterator[pa.ListArray]:
    some: list[bytes | None] = []
    size = 0
    for content in _ids_members(path, token_column):
        some.append(content)
        size += len(content or b"") + npy.HEADER_BYTES
        if size > _BYTES_AT_ONCE:
            yield ids_from_members(pa.array(some, pa.large_binary()))
            some, size = [], 0
    yield ids_from_members(pa.array(some, pa.large_binary()))


def _items_in_parts(path: str, column: str) -> Iterator[np.ndarray]:
    for lists in _ids_of_samples(path, column):
        if lists.null_count < len(lists):
            yield lists.flatten().to_numpy()


def _packed_row_bytes(array_bytes: dict[str, int]) -> int:
    """Of a row with few documents, and with arrays of these sizes."""
    sizes = array_bytes | {SEQ_LENGTHS: 0}
    fields = [field_for(name, NPY) for name in sizes]
    name_bytes = np.array([MADE_KEY_BYTES + 1 + len(field.encode()) for field in fields])
    is_ascii = np.array([field.isascii() for field in fields])
    return int(blocks.member_bytes(name_bytes, is_ascii, npy.HEADER_BYTES + np.array(list(sizes.values()))).sum())


def _content_bytes(lists: pa.Array, token_counts: np.ndarray) -> np.ndarray:
    """Only numbers without nulls become an array. Other lists are written as JSON."""
    kind = lists.type.value_type
    as_array = token_counts * (kind.byte_width if pa.types.is_integer(kind) or pa.types.is_floating(kind) else 0)
    if as_array.any() and not lists.flatten().null_count:
        return as_array
    return np.maximum(as_array, pc.binary_length(to_json_texts(lists)).fill_null(0).to_numpy())


def _packed_shares(documents: pa.Table, token_counts: np.ndarray, tokens: TokenColumns, packing: Packing) -> np.ndarray:
    """What each document takes of the rows that it is packed into."""
    length = packing.length or 1
    if not tokens.aligned and not leaves_room(packing):
        whole_row = _packed_row_bytes({tokens.ids: length * documents[tokens.ids].type.value_type.byte_width})
        return np.ceil(token_counts * (whole_row / length))
    around_contents = _packed_row_bytes(dict.fromkeys(tokens.names, blocks.BLOCK))  # a block stands for the padding
    rows = token_counts / length * (2 if leaves_room(packing) else 1)
    contents = sum(_content_bytes(whole(documents[name]), token_counts) for name in tokens.names)
    return np.ceil(rows * around_contents) + contents


class WebDataset(ShardFormat):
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

    def read_ids(self, stem: str, shard: ShardInfo) -> np.ndarray | None:
        return joined(_items_in_parts(f"{stem}.tar", shard.tokens.ids))

    def mask_in_parts(self, stem: str, shard: ShardInfo) -> Iterator[np.ndarray]:
        if mask := shard.tokens.mask:
            yield from (part.astype(np.int8, copy=False) for part in _items_in_parts(f"{stem}.tar", mask.column))

    def faults(self, stem: str, shard: ShardInfo, row_lengths: np.ndarray) -> Iterator[tuple[str, str]]:
        path, column = f"{stem}.tar", shard.tokens.ids
        try:
            if shard.token_count:
                found = [pc.list_value_length(it).fill_null(0).to_numpy() for it in _ids_of_samples(path, column)]
            else:  # a member of that name is the input's own
                found = [np.zeros(sum(1 for _ in _ids_members(path, column)))]
        except ValueError as error:
            yield ".tar", str(error)
            return
        lengths = np.concatenate(found)
        if len(lengths) != len(row_lengths):
            yield ".tar", f"has {len(lengths):,} samples, and the index {len(row_lengths):,} rows"
        elif lengths.any() and not np.array_equal(lengths, row_lengths):
            yield ".tar", "its samples do not have the numbers of tokens that the index gives"


FORMAT = WebDataset()
