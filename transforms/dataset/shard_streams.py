"""Reads one shard from start to end, a part at a time, and checks its hash on the way."""

import functools
import hashlib
import io
from collections.abc import Callable, Iterator, Sequence
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .. import storage
from ..data.batch import Batch
from ..data.columns import convert, whole, with_column
from ..data.masks import as_lists
from ..data.provenance import StoredIds
from ..data.reorder import RowQueue
from ..data.tokens import LossMask, TokenColumns
from ..errors import DataError
from ..inputs.jsonl import JsonlReader
from ..inputs.parquet import ParquetReader
from ..inputs.reader import Reader
from ..inputs.webdataset.reader import WebDatasetReader
from ..inputs.work_units import WorkUnit
from ..outputs import format_named
from ..outputs.ids_format import IdsFormat
from ..outputs.tars.members import JSON, TEXT, field_for
from ..outputs.tars.npy import from_npy
from ..outputs.webdataset import ids_field
from .folder import blaming
from .manifest import DataFile
from .shard import Shard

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


def _checked_blocks(
    shard: Shard, file: DataFile, header_bytes: int = 0, next_size: Callable[[], int] = lambda: _READ_BYTES
) -> Iterator[pa.Buffer]:
    """Reads a file and checks its hash, or else the next dataset would give the damage a hash of its own."""
    with storage.open_read(f"{shard.folder}/{file.path}") as stream:
        digest = hashlib.sha256(stream.read(header_bytes))
        # Arrow's allocator uses its pages again, and fresh ones cost as much as the reading.
        while size := cast(io.BufferedIOBase, stream).readinto(block := pa.allocate_buffer(next_size())):
            digest.update(block[:size])
            yield block[:size]
    if digest.hexdigest() != file.sha256:
        raise damaged(shard, file, "its SHA-256 is not the manifest's")


def _require_hash(shard: Shard, file: DataFile) -> None:
    for _ in _checked_blocks(shard, file):
        pass


def rows_of(shard: Shard, file: DataFile, columns: Sequence[str], only_ids: bool = False) -> Iterator[Batch]:
    """Reads a file in one of the formats that hold columns."""
    ids = shard.info.tokens.ids
    arrays = shard.info.tokens.names if file.format == "webdataset" and shard.tokens else ()
    # A member's name has an ending, which ids, text and JSON must lose again.
    stored_names = {ids_field(name): name for name in arrays}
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
        with blaming(shard.folder, file):
            for name in arrays:
                if table.num_rows and ids_field(name) in batch.table.column_names:
                    table = _with_array(table, name, shard.info.tokens)
        yield batch.replace(table=table)
    _require_hash(shard, file)


def _with_array(samples: pa.Table, name: str, tokens: TokenColumns) -> pa.Table:
    """Decodes a column of .npy members. An aligned list that has a null is no array, so some may be JSON."""
    if name not in tokens.besides_mask:
        return with_column(samples, name, from_npy(whole(samples[name])))
    members = [name] if name in samples.column_names else [ids_field(name), field_for(name, JSON).lower()]
    lists = pa.array([None if npy is None else np.load(io.BytesIO(npy)) for npy in samples[members[0]].to_pylist()])
    for other in members[1:]:
        lists = pc.coalesce(lists, convert(whole(samples[other]), lists.type)[0])
    return samples.drop_columns(members).append_column(name, lists)


def ids_among(rows: pa.Table, shard: Shard) -> pa.Array:
    """Gives the ids in the dataset's type if they fit. Those that no step made and no format checked may not."""
    stored = whole(rows[shard.info.tokens.ids])
    ids, problems = convert(stored, pa.list_(pa.from_numpy_dtype(shard.info.id_type)))
    return stored if problems else ids


class _IdsInFile(RowQueue):
    """The ids of a format that holds nothing else. It reads as many as are asked for, so no parts need joining."""

    def __init__(self, shard: Shard, file: DataFile, format: IdsFormat, if_uneven: DataError) -> None:
        self._wanted = 0
        self.latest: StoredIds | None = None
        super().__init__(self._tables_of(shard, file, format), if_uneven)

    def _tables_of(self, shard: Shard, file: DataFile, format: IdsFormat) -> Iterator[pa.Table]:
        stored_type, start = format.stored_type(shard.info), format.header_bytes
        for block in _checked_blocks(shard, file, start, lambda: (self._wanted or 1) * stored_type.itemsize):
            self.latest, start = StoredIds(f"{shard.folder}/{file.path}", start, block), start + block.size
            yield _as_table(np.frombuffer(block, stored_type), shard)

    def take(self, count: int) -> pa.Table:
        self._wanted = count
        return super().take(count)


def _as_table(ids: np.ndarray, shard: Shard) -> pa.Table:
    return pa.table({shard.info.tokens.ids: ids.astype(shard.info.id_type, copy=False)})


def _ids_of(shard: Shard, file: DataFile, if_uneven: DataError) -> RowQueue:
    """Reads all ids as they were written, with a row for each."""
    format, name = format_named(file.format), shard.info.tokens.ids
    if isinstance(format, IdsFormat):
        return _IdsInFile(shard, file, format, if_uneven)
    if file.format in COLUMN_READERS:
        batches = rows_of(shard, file, (), only_ids=True)
        return RowQueue((pa.table({name: ids_among(batch.table, shard).flatten()}) for batch in batches), if_uneven)
    _require_hash(shard, file)
    parts = format.parts(shard.stem_of(file), shard.info, "ids")
    return RowQueue((_as_table(ids, shard) for ids in parts), if_uneven)


def _mask_of(shard: Shard, file: DataFile, mask: LossMask) -> Iterator[pa.Table]:
    """Reads the mask, with a row for each id. It checks the hashes of the format's files but `file` itself."""
    if not (format := format_named(file.format)).holds_mask:
        for first in range(0, shard.tokens, _READ_BYTES):
            yield pa.table({mask.column: np.ones(min(_READ_BYTES, shard.tokens - first), np.int8)})
        return
    for other in shard.files:
        if other.format == file.format and other != file:
            _require_hash(shard, other)
    with blaming(shard.folder, file):
        for part in format.parts(shard.stem_of(file), shard.info, "mask"):
            yield pa.table({mask.column: part})


def _aligned_of(shard: Shard, file: DataFile, names: Sequence[str]) -> Iterator[pa.Table]:
    """Reads other aligned columns, with a row for each id, from one of the formats that hold columns."""
    for batch in rows_of(shard, file, names):
        if batch.table.num_rows:
            yield pa.table({name: as_lists(whole(batch.table[name]))[0].flatten() for name in names})


class DocumentTokens:
    """A shard's ids, their mask and some other aligned columns, document by document however they were packed."""

    def __init__(self, shard: Shard, file: DataFile, others: Sequence[str] = ()) -> None:
        uneven = damaged(shard, file, "its tokens are not those of its index")
        queues = [_ids_of(shard, file, uneven)]
        if mask := shard.info.tokens.mask:
            queues.append(RowQueue(_mask_of(shard, file, mask), uneven))
        if others:
            queues.append(RowQueue(_aligned_of(shard, file, others), uneven))
        self._queues = [shard.info.packing.in_document_order(queue, shard.index_parts()) for queue in queues]

    def take(self, index: pa.Table) -> dict[str, pa.ChunkedArray]:
        """Gives the columns of the next documents, which have these rows of the index."""
        tables = [queue.take_lists(index["tokens"].to_numpy()) for queue in self._queues]
        return {name: table[name] for table in tables for name in table.column_names}

    @property
    def latest_stored_ids(self) -> StoredIds | None:
        ids = self._queues[0]
        return ids.latest if isinstance(ids, _IdsInFile) else None

    def require_end(self) -> None:
        for queue in self._queues:
            queue.require_end()
