"""Writes a shard's index: where each document came from, and where it went."""

import io

import numpy as np
import pyarrow as pa

from ..data.provenance import QUESTION
from . import staged_files
from .workspace import HashingWriter

_INDEX_BATCH_ROWS = 1 << 20
#: The index's columns, by the hidden columns that they come from.
_INDEX_COLUMNS = {
    staged_files.FILE: "file",
    staged_files.POSITION: "position",
    staged_files.KEY: "key",
    staged_files.TOKENS: "tokens",
    staged_files.ORIGIN: "origin",
    staged_files.ORIGIN_POSITION: "origin_position",
    staged_files.PART: "part",
    staged_files.QUESTION: QUESTION,
}


def _new_file(file: io.IOBase, schema: pa.Schema) -> pa.ipc.RecordBatchFileWriter:
    return pa.ipc.new_file(file, schema, options=pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False))


class IndexWriter:
    """Writes an index part by part, since a shard of tiny documents has tens of millions."""

    def __init__(self, file: HashingWriter, hidden: pa.Schema, is_extended: bool) -> None:
        """Begins it. One that will be extended waits in memory until then, compressed."""
        self._columns = {source: name for source, name in _INDEX_COLUMNS.items() if source in hidden.names}
        schema = pa.schema([(name, hidden.field(source).type) for source, name in self._columns.items()])
        self._file, self._draft = file, io.BytesIO()
        self._writer = _new_file(self._draft if is_extended else file, schema)
        self._held: list[pa.Table] = []
        self.rows = self.tokens = self._written_rows = 0

    def add(self, documents: pa.Table) -> None:
        # `take` copies, which lets go of the staged table.
        self._held.append(documents.select(list(self._columns)).take(np.arange(documents.num_rows)))
        self.rows += documents.num_rows
        self.tokens += int(documents[staged_files.TOKENS].to_numpy().sum())
        if self.rows - self._written_rows >= _INDEX_BATCH_ROWS:
            self._flush()

    def extend(self, more: pa.Table) -> None:
        """Adds columns, once all documents have been added."""
        self.close()
        draft, first = pa.ipc.open_file(self._draft.getvalue()), 0
        schema = pa.schema([*draft.schema, *more.schema])
        self._writer = _new_file(self._file, schema)
        for part in map(draft.get_batch, range(draft.num_record_batches)):
            self._writer.write_table(
                pa.table([*part.columns, *more.slice(first, part.num_rows).columns], schema=schema)
            )
            first += part.num_rows

    def close(self) -> None:
        self._flush()
        self._writer.close()

    def _flush(self) -> None:
        if self._held:
            self._writer.write_table(pa.concat_tables(self._held).rename_columns(self._columns).combine_chunks())
        self._held, self._written_rows = [], self.rows
