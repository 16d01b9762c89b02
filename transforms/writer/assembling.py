"""Writes a shard from what was staged, in every format at once, and the index of where its documents came from."""

import contextlib
import functools
import io
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..data.columns import whole, with_column
from ..data.masks import count_trained, training_all
from ..data.measure import list_lengths
from ..data.overlap import ahead
from ..data.packing import SEQ_LENGTHS, Packing
from ..data.provenance import QUESTION
from ..data.tokens import LossMask
from ..dataset.folder import index_path
from ..dataset.manifest import DataFile, IndexFile
from ..errors import DataError
from ..outputs.shard_format import ShardInfo
from . import staged_files
from .output import OutputSpec
from .reuse import delete_used
from .staged_files import StagedRows, read_staged
from .uneven_shards import IdsFile, finished_ids
from .workspace import HashingWriter, Published, PublishedFile, Workspace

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


class Slice(NamedTuple):
    staged: StagedRows
    first_row: int
    rows: int


class ShardTask(NamedTuple):
    """Writes one shard."""

    split: str
    shard: int
    slices: list[Slice]
    info: ShardInfo
    plan_id: str
    own_files: Sequence[str] = ()  # the staged files that nothing else needs

    def paths(self, output: OutputSpec) -> list[str]:
        return output.shard_files(self.split, self.shard, self.info.tokens)

    def __call__(self, workspace: Workspace) -> Published:
        name = workspace.publishing_task(f"shard-{self.split}-{self.shard}")
        published = workspace.once(name, Published, lambda: self._write(workspace, workspace.schema()))
        delete_used(workspace, name, self.own_files)
        return published

    def _finished_file(self, workspace: Workspace) -> tuple[str, IdsFile] | None:
        """Gives the format whose first file needs no writing, and the staged file that is the same."""
        output = workspace.output
        name = None if output.even_shards else output.format_of_plain_ids(self.info)
        found = finished_ids(workspace, [part.staged for part in self.slices], self.info) if name else None
        return (name, found) if name and found else None

    def _write(self, workspace: Workspace, schema: pa.Schema) -> Published:
        output, finished = workspace.output, self._finished_file(workspace)
        # What an earlier launch left may have been damaged since, as by a power cut, so it is read and checked.
        blank_ids = bool(finished and len(output.formats) == 1 and finished[1].launch == workspace.launch.id)
        created: list[tuple[str, PublishedFile]] = []
        mask, row_count, trained, untrained = self.info.tokens.mask, 0, 0, 0
        with contextlib.ExitStack() as unpublished:

            def create(format_name: str, extension: str) -> Any:
                format = output.formats[format_name]
                path = output.shard_stem(format, self.split, self.shard) + extension
                file: PublishedFile
                if finished and (format_name, extension) == (finished[0], format.extensions[0]):
                    file = unpublished.enter_context(workspace.publish_staged(path, finished[1].file))
                else:
                    file = unpublished.enter_context(workspace.publish(path))
                created.append((format_name, file))
                return file

            index_file = unpublished.enter_context(workspace.publish(index_path(self.split, self.shard)))
            index = IndexWriter(index_file, schema, is_extended=self.info.packing.method == "best_fit")
            with contextlib.closing(index), contextlib.ExitStack() as writers:
                adders = {
                    name: writers.enter_context(format.writing(functools.partial(create, name), self.info))
                    for name, format in output.formats.items()
                }
                documents = self._documents(workspace, schema, index, blank_ids)
                for rows in self.info.packing.rows(documents, self.info.tokens, self.info.id_type, index.extend):
                    if rows.num_rows:
                        row_count += rows.num_rows
                        if mask:
                            ones, zeros = _count_mask(rows, mask, self.info.packing)
                            trained, untrained = trained + ones, untrained + zeros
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
            indexes=[
                IndexFile(
                    **vars(index_file.written()), **shard, rows=index.rows, trained_tokens=trained if mask else None
                )
            ],
            untrained_tokens=untrained,
        )

    def _documents(
        self, workspace: Workspace, schema: pa.Schema, index: IndexWriter, blank_ids: bool
    ) -> Iterator[pa.Table]:
        """Gives the shard's documents some MB at a time, and adds their provenance to the index."""
        tables = ahead(read_staged(workspace.folder, [part.staged for part in self.slices], schema, blank_ids))
        side_columns = [field.name for field in workspace.output.side_columns.values()]
        hidden = [name for name in staged_files.hidden_schema(workspace.output).names if name not in side_columns]
        most_rows = min(_CHUNK_ROWS, _CHUNK_CELLS // len(schema) + 1)
        for _, first_row, rows in self.slices:
            for chunk in _chunks(next(tables).slice(first_row, rows), most_rows):
                index.add(chunk)
                yield self._with_masks(chunk.drop_columns(hidden))

    def _with_masks(self, documents: pa.Table) -> pa.Table:
        """Gives a mask of ones to plain documents that were staged before other batches brought masks."""
        tokens = self.info.tokens
        if not tokens.mask:
            return documents
        masks = documents[tokens.mask.column]
        if np.array_equal(list_lengths(masks), list_lengths(documents[tokens.ids])):
            return documents
        ones = training_all(documents[tokens.ids]).cast(masks.type)
        return with_column(documents, tokens.mask.column, pc.coalesce(whole(masks), ones))


def _chunks(table: pa.Table, most_rows: int) -> Iterator[pa.Table]:
    weights = table[staged_files.BYTES].to_numpy()
    chunk_of_row = (np.cumsum(weights) - weights) // _CHUNK_BYTES + np.arange(len(weights)) // most_rows
    edges = [*np.flatnonzero(np.diff(chunk_of_row, prepend=-1)).tolist(), len(weights)]
    return (table[start:end] for start, end in itertools.pairwise(edges))


def _count_mask(rows: pa.Table, mask: LossMask, packing: Packing) -> tuple[int, int]:
    """Counts its ones and its zeros, apart from the first of each sequence."""
    values = whole(rows[mask.column]).flatten().to_numpy()
    lengths = whole(rows[SEQ_LENGTHS]).flatten().to_numpy() if packing.length else list_lengths(rows[mask.column])
    starts = (np.cumsum(lengths) - lengths)[lengths > 0]
    trained = count_trained(values, starts)
    return trained, len(values) - len(starts) - trained


def _for_format(name: str, rows: pa.Table, output: OutputSpec) -> pa.Table:
    side_columns = output.side_columns
    own = rows.drop_columns([field.name for field in side_columns.values()])
    if output.formats[name].holds_columns and output.columns:
        own = own.select(output.columns)
    return own.append_column(side_columns[name], rows[side_columns[name].name]) if name in side_columns else own
