"""Writes a shard from what was staged, in every format at once."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...errors import DataError
from ...outputs.shard_format import ShardInfo
from ..folder import ListKind, all_present, index_path
from ..manifest import DataFile, IndexFile, RejectsFile
from . import staged_files
from .launch import Launch
from .output import OutputSpec
from .staged_files import StagedRows, read_staged
from .workspace import HashingWriter, Workspace

_CHUNK_BYTES = 16 << 20
_CHUNK_ROWS = 1 << 18
_CHUNK_CELLS = 1 << 22  # a column that a row lacks weighs nothing, but is written
_INDEX_BATCH_ROWS = 1 << 20
#: The index's columns, by the hidden columns that they come from.
_INDEX_COLUMNS = {
    staged_files.FILE: "file",
    staged_files.POSITION: "position",
    staged_files.KEY: "key",
    staged_files.TOKENS: "tokens",
    staged_files.ORIGIN: "origin",
    staged_files.ORIGIN_POSITION: "origin_position",
}


@dataclasses.dataclass(frozen=True)
class Published:
    """What one task adds to the manifest."""

    files: list[DataFile] = dataclasses.field(default_factory=list)
    indexes: list[IndexFile] = dataclasses.field(default_factory=list)
    lists: dict[ListKind, list[RejectsFile]] = dataclasses.field(default_factory=dict)

    def is_present(self, launch: Launch) -> bool:
        return all_present(launch.shards_folder, [*self.files, *self.indexes, *itertools.chain(*self.lists.values())])


class Slice(NamedTuple):
    staged: StagedRows
    first_row: int
    rows: int


class ShardTask(NamedTuple):
    split: str
    shard: int
    slices: list[Slice]
    info: ShardInfo
    plan_id: str

    def paths(self, output: OutputSpec) -> list[str]:
        return output.shard_files(self.split, self.shard)

    def perform(self, workspace: Workspace) -> list[Published]:
        return [
            workspace.publish_once(
                f"shard-{self.split}-{self.shard}", Published, lambda: self._write(workspace, workspace.schema())
            )
        ]

    def _write(self, workspace: Workspace, schema: pa.Schema) -> Published:
        output = workspace.output
        created: list[tuple[str, HashingWriter]] = []
        row_count = 0
        with contextlib.ExitStack() as unpublished:

            def create(format_name: str, extension: str) -> Any:
                path = output.shard_stem(output.formats[format_name], self.split, self.shard) + extension
                file = unpublished.enter_context(workspace.publish(path))
                created.append((format_name, file))
                return file

            index_file = unpublished.enter_context(workspace.publish(index_path(self.split, self.shard)))
            index = _IndexWriter(index_file, schema)
            with contextlib.closing(index), contextlib.ExitStack() as writers:
                adders = {
                    name: writers.enter_context(format.writing(functools.partial(create, name), self.info))
                    for name, format in output.formats.items()
                }
                documents = self._documents(workspace, schema, index)
                for rows in output.packing.rows(documents, self.info.tokens, self.info.id_type):
                    if rows.num_rows:
                        row_count += rows.num_rows
                        for name, add in adders.items():
                            add(_for_format(name, rows, output))

            if index.tokens != self.info.token_count:
                raise DataError("The staged rows changed after they were counted. Does a step give varying results?")
            # The files appear as the stack unwinds.
            workspace.stop_if_finished()
            workspace.stop_if_replanned(self.plan_id)
        shard: dict[str, Any] = {"split": self.split, "shard": self.shard, "tokens": self.info.token_count}
        return Published(
            files=[DataFile(**vars(file.written()), **shard, format=name, rows=row_count) for name, file in created],
            indexes=[IndexFile(**vars(index_file.written()), **shard, rows=index.rows)],
        )

    def _documents(self, workspace: Workspace, schema: pa.Schema, index: "_IndexWriter") -> Iterator[pa.Table]:
        """Gives the shard's documents some MB at a time, and adds their provenance to the index."""
        tables = read_staged(workspace.staging, [it.staged for it in self.slices], schema)
        hidden = [it.name for it in staged_files.hidden_schema(workspace.output)]
        hidden = hidden[: len(hidden) - len(workspace.output.side_columns)]
        most_rows = min(_CHUNK_ROWS, _CHUNK_CELLS // len(schema) + 1)
        for _, first_row, rows in self.slices:
            table = next(tables).slice(first_row, rows)
            weights = table[staged_files.BYTES].to_numpy()
            chunk_of_row = (np.cumsum(weights) - weights) // _CHUNK_BYTES + np.arange(rows) // most_rows
            edges = [*np.flatnonzero(np.diff(chunk_of_row, prepend=-1)).tolist(), rows]
            for start, end in itertools.pairwise(edges):
                chunk = table.slice(start, end - start)
                index.add(chunk)
                yield chunk.drop_columns(hidden)


def _for_format(name: str, rows: pa.Table, output: OutputSpec) -> pa.Table:
    side_columns = output.side_columns
    own = rows.drop_columns([field.name for field in side_columns.values()])
    if output.formats[name].holds_columns and output.columns:
        own = own.select(output.columns)
    return own.append_column(side_columns[name], rows[side_columns[name].name]) if name in side_columns else own


class _IndexWriter:
    """A shard of tiny documents has tens of millions, so they are not all held."""

    def __init__(self, file: HashingWriter, hidden: pa.Schema) -> None:
        self._columns = {source: name for source, name in _INDEX_COLUMNS.items() if source in hidden.names}
        schema = pa.schema([(name, hidden.field(source).type) for source, name in self._columns.items()])
        self._writer = pa.ipc.new_file(
            file, schema, options=pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        )
        self._held: list[pa.Table] = []
        self.rows = self.tokens = self._written_rows = 0

    def add(self, documents: pa.Table) -> None:
        # `take` copies, which lets go of the staged table.
        self._held.append(documents.select(list(self._columns)).take(np.arange(documents.num_rows)))
        self.rows += documents.num_rows
        self.tokens += int(documents[staged_files.TOKENS].to_numpy().sum())
        if self.rows - self._written_rows >= _INDEX_BATCH_ROWS:
            self._flush()

    def close(self) -> None:
        self._flush()
        self._writer.close()

    def _flush(self) -> None:
        if self._held:
            self._writer.write_table(pa.concat_tables(self._held).rename_columns(self._columns).combine_chunks())
        self._held, self._written_rows = [], self.rows
