"""Reads one shard from start to end, a part at a time, and checks its hash on the way."""

import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from .. import storage
from ..data.batch import Batch
from ..data.columns import convert, whole, with_column
from ..errors import DataError
from ..inputs.jsonl import JsonlReader
from ..inputs.parquet import ParquetReader
from ..inputs.reader import Reader
from ..inputs.webdataset.reader import WebDatasetReader
from ..inputs.work_units import WorkUnit
from ..outputs import format_named
from ..outputs.ids_format import IdsFormat
from ..outputs.tars.cells import JSON, TEXT
from ..outputs.tars.fields import field_for
from ..outputs.webdataset import ids_field, ids_from_members
from .folder import blaming
from .manifest import DataFile
from .shard import Shard, stem_of

#: Of the formats that hold columns, the quickest first.
COLUMN_READERS: dict[str, Callable[..., Reader]] = {
    "parquet": ParquetReader,
    "webdataset": functools.partial(WebDatasetReader, key_column=None, path_column=None),
    "jsonl": JsonlReader,
}
_READ_BYTES = 4 << 20
_MAX_RECORD_BYTES = 1 << 30


def damaged(shard: Shard, file: DataFile, how: str) -> DataError:
    return DataError(f"{shard.folder}/{file.path} is damaged: {how}. Run tokenbeam verify.")


def _checked_blocks(shard: Shard, file: DataFile, header_bytes: int = 0) -> Iterator[bytes]:
    """Or else the next dataset would give the damage a hash of its own."""
    with storage.open_read(f"{shard.folder}/{file.path}") as stream:
        digest = hashlib.sha256(stream.read(header_bytes))
        while block := stream.read(_READ_BYTES):
            digest.update(block)
            yield block
    if digest.hexdigest() != file.sha256:
        raise damaged(shard, file, "its SHA-256 is not the manifest's")


def _require_hash(shard: Shard, file: DataFile) -> None:
    for _ in _checked_blocks(shard, file):
        pass


def rows_of(shard: Shard, file: DataFile, columns: Sequence[str], only_ids: bool = False) -> Iterator[Batch]:
    """Of a file in one of the formats that hold columns."""
    ids = shard.info.tokens.ids
    # A member's name has an ending, which ids, text and JSON must lose again.
    stored_names = {ids_field(ids): ids} if file.format == "webdataset" and shard.tokens else {}
    if file.format == "webdataset":
        members = {field_for(name, ending).lower(): name for name in columns for ending in (TEXT, JSON)}
        stored_names |= {member: name for member, name in members.items() if member not in columns}
    wanted = {ids_field(ids) if stored_names else ids: None} if only_ids else None
    reader = COLUMN_READERS[file.format](columns=wanted, max_record_bytes=_MAX_RECORD_BYTES, on_error="reject")
    if (found := storage.stat(f"{shard.folder}/{file.path}")) is None:
        raise damaged(shard, file, "it has gone")
    for batch in reader.read(WorkUnit.of_whole(found), look_ahead=False):
        if batch.rejects:
            raise damaged(shard, file, batch.rejects[0].problem.reason)
        names = [stored_names.get(name, name) for name in batch.table.column_names]
        # A column of mixed values has members of several kinds, which keep their endings.
        pairs = zip(batch.table.column_names, names, strict=True)
        table = batch.table.rename_columns([new if names.count(new) == 1 else old for old, new in pairs])
        if ids_field(ids) in stored_names and ids in table.column_names and table.num_rows:
            with blaming(shard.folder, file):
                table = with_column(table, ids, ids_from_members(whole(table[ids])))
        yield batch.replace(table=table)
    _require_hash(shard, file)


def ids_among(rows: pa.Table, shard: Shard) -> pa.Array:
    return convert(whole(rows[shard.info.tokens.ids]), pa.list_(pa.from_numpy_dtype(shard.info.id_type)))[0]


def ids_of(shard: Shard, file: DataFile) -> Iterator[pa.Table]:
    """All ids end to end, as tables of one column."""
    format = format_named(file.format)
    if isinstance(format, IdsFormat):
        stored_type = format.stored_type(shard.info)
        parts: Iterable[np.ndarray] = (
            np.frombuffer(block, stored_type) for block in _checked_blocks(shard, file, format.header_bytes)
        )
    elif file.format in COLUMN_READERS:
        batches = rows_of(shard, file, (), only_ids=True)
        parts = (ids_among(batch.table, shard).flatten().to_numpy() for batch in batches)
    else:
        _require_hash(shard, file)
        parts = format.ids_in_parts(f"{shard.folder}/{stem_of(file)}", shard.info)
    return (pa.table({"ids": ids.astype(shard.info.id_type, copy=False)}) for ids in parts)


class RowQueue:
    """Hands out the rows of a series of tables, in any amounts."""

    def __init__(self, tables: Iterable[pa.Table], if_uneven: DataError) -> None:
        self._tables, self._if_uneven = iter(tables), if_uneven
        self._held: pa.Table | None = None

    def take(self, count: int) -> pa.Table:
        parts: list[pa.Table] = []
        while count or not parts:
            if self._held is None or (count and not self._held.num_rows):
                self._held = next(self._tables, None)
            if self._held is None:
                raise self._if_uneven
            parts.append(self._held.slice(0, count))
            self._held, count = self._held.slice(parts[-1].num_rows), count - parts[-1].num_rows
        return pa.concat_tables(parts)

    def require_end(self) -> None:
        if any(table.num_rows for table in self._tables) or (self._held is not None and self._held.num_rows):
            raise self._if_uneven
