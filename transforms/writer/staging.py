"""Stages batches: their rows and lists in one file, and then their receipts in another."""

import itertools
import uuid
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .. import storage
from ..data.batch import Batch
from ..data.columns import inexact_as_floats, select
from ..data.provenance import NO_READER, QUESTION, Origin
from ..data.take import take_rows
from ..dataset.folder import TRAIN
from ..inputs.work_units import batch_bytes, batch_records
from .id_spans import IdSpan
from .lists import lists_of
from .output import OutputSpec
from .receipts import Receipt, ReceiptsName
from .selection import Selected, select_for_output
from .shard_cuts import blocks_per_table
from .staged_files import ORDER, UnstagedRows, encode_schema, hidden_schema, write_staged
from .uneven_shards import IdsWriter
from .workspace import Workspace

#: Where each request costs time and money, consecutive batches share a file until it has this much.
SHARED_FILE_BYTES = 40 << 20
_BLOCKS_OF_TINY_ROWS = 256


class _Prepared(NamedTuple):
    receipt: Receipt  # as yet without the places of its tables
    tables: list[UnstagedRows]


class Stager:
    """Stages one worker's batches. Each method gives the receipts of what it wrote."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._ids = workspace, IdsWriter(workspace)
        self._file_bytes = 0 if storage.traits(workspace.folder).has_cheap_reads else SHARED_FILE_BYTES
        self._held: list[_Prepared] = []

    def add(self, batch: Batch) -> list[Receipt]:
        if batch.origin.receipts:
            return list(map(Receipt.from_text, batch.origin.receipts))
        receipts, output = [], self._workspace.output
        if self._held and not _follows(self._held[-1].receipt.origin, batch.origin):
            receipts += self._write_held()
        rows = select_for_output(output, batch)
        tables = _by_split(rows)
        if not output.even_shards:
            tables = list(self._workspace.launch.unless_finished(lambda: self._with_ids_written(batch, tables)))
        tables += [*lists_of(rows.batch), *itertools.starmap(UnstagedRows, rows.side_tables.items())]
        self._held.append(_Prepared(_receipt_for(rows, output), tables))
        if sum(rows.table.nbytes for held in self._held for rows in held.tables) >= self._file_bytes:
            receipts += self._write_held()
        return receipts

    def finish(self) -> list[Receipt]:
        if not self._workspace.output.even_shards:
            list(self._workspace.launch.unless_finished(self._close_ids))
        return self._write_held()

    def _close_ids(self) -> tuple[()]:
        self._ids.close()
        return ()

    def _with_ids_written(self, batch: Batch, tables: list[UnstagedRows]) -> list[UnstagedRows]:
        """Writes the ids of train. A split that is held out would get a tiny shard from every task."""
        return [self._ids.add(batch.origin.reader, rows) if rows.name == TRAIN else rows for rows in tables]

    def _write_held(self) -> list[Receipt]:
        held, self._held = self._held, []
        return list(self._workspace.launch.unless_finished(lambda: _write(self._workspace, held))) if held else []


def _follows(earlier: Origin, later: Origin) -> bool:
    expected = (earlier.work_unit + 1, 0) if earlier.last else (earlier.work_unit, earlier.sequence + 1)
    return earlier.reader == later.reader != NO_READER and (later.work_unit, later.sequence) == expected


def _receipt_for(rows: Selected, declared: OutputSpec) -> Receipt:
    batch, output, token_counts = rows.batch, rows.output, rows.token_counts
    id_type_is_open = not output.tokens.tokenizer and token_counts.any()
    max_id = pc.max(pc.list_flatten(select(batch.table, output.tokens.ids))).as_py() if id_type_is_open else 0
    drops_columns = output.packing.length or (output.chats and output.keeps_columns)
    names = batch.table.column_names if drops_columns else []
    return Receipt(
        origin=batch.origin,
        files=batch.files,
        written=batch.by_file(np.ones_like(token_counts)),
        tokens=batch.by_file(token_counts),
        notes=batch.notes,
        columns=batch.columns,
        schema=encode_schema(rows.table.schema),
        inexact=inexact_as_floats(rows.table),
        max_id=max_id or 0,
        tokenizer=None if rows.tokens == output.tokens else rows.tokens.tokenizer,
        first_reject=next((reject._replace(content=None) for reject in batch.rejects), None),
        filtered=list(batch.filtered.items()),
        left_out=[name for name in names if name not in rows.table.column_names and name != QUESTION],
        train_tokens=batch.by_file(token_counts * (rows.splits == 0)) if rows.splits.any() else (),
        squared_lengths=float(np.square(token_counts, dtype=np.float64).sum()),
        found_mask=output.tokens.mask != declared.tokens.mask,
    )


def _by_split(rows: Selected) -> list[UnstagedRows]:
    """Gives a table for each split that has rows, with the hidden columns."""
    if not (count := rows.table.num_rows):
        return []
    output, batch, origin = rows.output, rows.batch, rows.batch.origin
    columns = {name: rows.table[name] for name in rows.table.column_names}
    table = pa.table(columns | {name: rows.hidden[name] for name in hidden_schema(output).names})
    is_sorted = ORDER in rows.hidden
    order = np.argsort(rows.hidden[ORDER], kind="stable") if is_sorted else np.arange(count)
    blocks = 1 if is_sorted else blocks_per_table(origin.job_bytes // batch_bytes(origin.job_bytes))
    if count >= batch_records(batch_bytes(origin.job_bytes)) // 2:  # such batches end early, and are many
        blocks = min(blocks, _BLOCKS_OF_TINY_ROWS)
    divided = []
    for number, split in enumerate(output.splits):
        if len(chosen := order[rows.splits[order] == number]):
            part = table if len(chosen) == count and not is_sorted else take_rows(table, chosen)
            ids = None if is_sorted else IdSpan.in_input(part, output.tokens.ids, batch.stored_ids)
            divided.append(UnstagedRows(split, part, blocks, 0 if is_sorted else None, task=origin.task, ids=ids))
    return divided


def _write(workspace: Workspace, batches: Sequence[_Prepared]) -> list[Receipt]:
    receipts = [batch.receipt for batch in batches]
    first, last = receipts[0].origin, receipts[-1].origin
    if tables := [rows for batch in batches for rows in batch.tables]:
        # The name is this attempt's own, so no other attempt can change what a receipt describes.
        path = f"parts/{first.reader + 1}-{first.work_unit:06d}-{first.sequence:04d}-{uuid.uuid4().hex[:12]}"
        with workspace.stage(path) as stream:
            staged = iter(write_staged(stream, path, tables, workspace.output))
        receipts = [receipt._replace(staged=tuple(itertools.islice(staged, len(own)))) for receipt, own in batches]
    input_bytes = sum(receipt.origin.input_bytes for receipt in receipts)
    tokens = sum(sum(receipt.tokens) for receipt in receipts)
    name = ReceiptsName(first.reader, first.work_unit, first.sequence, last.work_unit, input_bytes, tokens)
    workspace.save(name.unique_path(), [receipt.to_text() for receipt in receipts])
    return receipts
