"""Prepares a batch for staging: the rows that go to storage, and the small receipt that goes on to planning."""

import dataclasses
import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...data.batch import Batch
from ...data.columns import convert, inexact_as_floats, make_table, plain, select, with_column
from ...data.measure import list_lengths
from ...data.problems import Problem, Problems, in_column
from ...data.provenance import NO_READER, PROVENANCE
from ...data.rejects import Filter, Reject
from ...data.tokens import TokenColumns
from ...data.type_names import is_list
from ...inputs.work_units import batch_bytes, batch_records
from ..folder import TRAIN
from . import staged_files
from .output import OutputSpec
from .receipts import Receipt, TextTally
from .staged_files import UnstagedRows, encode_schema, take_rows

_STEP = "WriteDataset"
_BLOCKS_IN_JOB = 2_000_000
_BLOCKS_OF_TINY_ROWS = 256
_MAX_ID = 2**31 - 1


def blocks_per_table(tables_in_job: int) -> int:
    """In a small job a shard can end after any row. A huge one has coarser blocks, so that its plan fits in memory."""
    return min(max(_BLOCKS_IN_JOB // max(tables_in_job, 1), 4), 4096)


class Selected(NamedTuple):
    """What the output takes of a batch."""

    batch: Batch  # with what that filtered or rejected in its account
    tokens: TokenColumns
    table: pa.Table
    token_counts: np.ndarray
    holdout_keys: pa.Array | None
    texts: TextTally | None


def select_for_output(output: OutputSpec, batch: Batch) -> Selected:
    tokens = _token_columns(output, batch)
    has_ids = select(batch.table, tokens.ids) is not None
    texts = None
    if output.needs_tokens or (tokens.tokenizer and has_ids):
        texts = _tally_texts(tokens, batch)
        batch = _with_checked_ids(output, tokens, batch)

    names = list(output.columns or batch.table.column_names) if output.keeps_columns else []
    if output.needs_tokens:
        names += [name for name in tokens.names if name not in names]
    batch, columns = batch.take_columns(_STEP, names)
    table = make_table({name: plain(column) for name, column in columns.items()}, batch.table.num_rows)

    holdout_keys = None
    if output.holdout:
        by = output.holdout.column_for(batch.id_columns.get(tokens.ids))
        # Each source needs the column, or all of its rows would fall into one split.
        reader = batch.origin.reader
        batch, columns = batch.take_columns(_STEP if reader == NO_READER else f"Splitting source {reader + 1}", [by])
        holdout_keys = columns[by]
        batch = batch.noting({"rows_without_split_key": holdout_keys.null_count})
    return Selected(batch, tokens, table, _token_counts(tokens, batch), holdout_keys, texts)


def _tally_texts(tokens: TokenColumns, batch: Batch) -> TextTally | None:
    """Only a row without text has null for its ids."""
    if batch.origin.reader == NO_READER or not batch.table.num_rows:
        return None
    made, ids = batch.id_columns.get(tokens.ids), select(batch.table, tokens.ids)
    has_text = np.zeros(batch.table.num_rows, bool) if ids is None else ids.is_valid().to_numpy(zero_copy_only=False)
    return TextTally((made and made.text_column) or tokens.ids, _by_file(batch, has_text), _by_file(batch, ~has_text))


def _token_columns(output: OutputSpec, batch: Batch) -> TokenColumns:
    """The batch knows better than the job's spec, which cannot see that a user's function has renamed the ids."""
    expected, found = output.tokens.tokenizer, batch.id_columns.get(output.tokens.ids)
    if found is None or (expected and expected.sha256 == found.tokenizer.sha256):
        return output.tokens
    return dataclasses.replace(output.tokens, tokenizer=found.tokenizer)


def _with_checked_ids(output: OutputSpec, tokens: TokenColumns, batch: Batch) -> Batch:
    """Brings the token column to a list of ids. Where only tokens are written, a row without any is filtered."""
    batch, columns = batch.take_columns(_STEP, [tokens.ids])
    ids, problems = _as_ids(tokens, columns[tokens.ids])
    changed = batch.replace(table=with_column(batch.table, tokens.ids, ids))
    batch = changed.refusing(in_column(tokens.ids, problems), _STEP, output.on_error, batch.table)
    if not output.needs_tokens:
        return batch
    batch = batch.keeping(np.flatnonzero(batch.table[tokens.ids].is_valid()), Filter(_STEP, "no text"))
    return batch.keeping(np.flatnonzero(list_lengths(batch.table[tokens.ids])), Filter(_STEP, "no tokens"))


def _as_ids(tokens: TokenColumns, column: pa.Array) -> tuple[pa.Array, Problems]:
    ids, problems = convert(column, pa.list_(pa.type_for_alias(tokens.staged_type)))
    flat = ids.flatten()
    highest = tokens.tokenizer.vocab_size - 1 if tokens.tokenizer else _MAX_ID
    if flat.null_count or flat.to_numpy().max(initial=0) > highest:
        bad = pc.list_parent_indices(ids).filter(pc.greater(flat, highest).fill_null(True))
        problems |= dict.fromkeys(bad.to_pylist(), Problem("an id out of range", f"an id is null, or above {highest}"))
    return ids, problems


def _token_counts(tokens: TokenColumns, batch: Batch) -> np.ndarray:
    ids = select(batch.table, tokens.ids)
    is_ids = ids is not None and is_list(ids.type) and pa.types.is_integer(ids.type.value_type)
    return list_lengths(ids) if is_ids else np.zeros(batch.table.num_rows, np.int64)


class UnstagedRejects(NamedTuple):
    content: bytes
    rows: int

    @classmethod
    def of(cls, batch: Batch, rejects: Sequence[Reject]) -> "UnstagedRejects":
        return cls(json.dumps([batch.files, rejects]).encode() if rejects else b"", len(rejects))


class Prepared(NamedTuple):
    receipt: Receipt  # as yet without the places of the rows and rejects
    rows: list[UnstagedRows]
    rejects: UnstagedRejects
    nulled: UnstagedRejects

    @property
    def size(self) -> int:
        return sum(rows.table.nbytes for rows in self.rows) + len(self.rejects.content) + len(self.nulled.content)


def prepare(output: OutputSpec, batch: Batch) -> Prepared:
    selected = select_for_output(output, batch)
    batch, table, token_counts = selected.batch, selected.table, selected.token_counts
    id_type_is_open = output.needs_tokens and not output.tokens.tokenizer and table.num_rows > 0
    receipt = Receipt(
        origin=batch.origin,
        files=batch.files,
        written=_by_file(batch, np.ones_like(token_counts)),
        tokens=_by_file(batch, token_counts),
        notes=batch.notes,
        columns=batch.columns,
        schema=encode_schema(table.schema),
        inexact=inexact_as_floats(table),
        max_id=pc.max(pc.list_flatten(table[output.tokens.ids])).as_py() if id_type_is_open else 0,
        tokenizer=None if selected.tokens == output.tokens else selected.tokens.tokenizer,
        first_reject=batch.rejects[0]._replace(content=None) if batch.rejects else None,
        filtered=list(batch.filtered.items()),
        left_out=[it for it in batch.table.column_names if it not in table.column_names]
        if output.packing.length
        else (),
        texts=selected.texts,
    )
    rows = _by_split(output, selected) if table.num_rows else []
    return Prepared(receipt, rows, UnstagedRejects.of(batch, batch.rejects), UnstagedRejects.of(batch, batch.nulled))


def _by_file(batch: Batch, amounts: np.ndarray) -> list[int]:
    """Sums in the order of `batch.files`."""
    places = np.searchsorted([tally.file for tally in batch.files], batch.provenance["file"].to_numpy())
    return np.bincount(places, amounts, len(batch.files)).astype(np.int64).tolist()


def _weights(output: OutputSpec, selected: Selected) -> np.ndarray:
    """What each row adds to the largest of the shard's files."""
    sizes = [
        format.row_bytes(selected.table, selected.token_counts, selected.tokens, output.packing)
        for format in output.formats.values()
    ]
    if output.needs_tokens:
        sizes.append(selected.token_counts * selected.tokens.staged_id_bytes)
    return np.max(sizes, axis=0).astype(np.int64)


def _with_hidden_columns(output: OutputSpec, selected: Selected) -> pa.Table:
    table, origin = selected.table, selected.batch.origin
    hidden = [
        *selected.batch.provenance.select(PROVENANCE.names).columns,
        selected.token_counts,
        _weights(output, selected),
    ]
    if output.seed is not None:
        # Unlike a Generator's methods, the raw stream is the same in every version of NumPy.
        keys = np.random.PCG64([output.seed, origin.reader + 1, origin.work_unit, origin.sequence])
        hidden.append(keys.random_raw(table.num_rows))
    hidden += [output.formats[name].side_values(table, selected.batch.provenance) for name in output.side_columns]
    names = staged_files.hidden_schema(output).names
    return pa.table({name: table[name] for name in table.column_names} | dict(zip(names, hidden, strict=True)))


def _by_split(output: OutputSpec, selected: Selected) -> list[UnstagedRows]:
    table, job_bytes = _with_hidden_columns(output, selected), selected.batch.origin.job_bytes
    if output.seed is None:
        order, blocks = np.arange(table.num_rows), blocks_per_table(job_bytes // batch_bytes(job_bytes))
        if table.num_rows >= batch_records(batch_bytes(job_bytes)) // 2:  # such batches end early, and are many
            blocks = min(blocks, _BLOCKS_OF_TINY_ROWS)
    else:
        order, blocks = np.argsort(table[staged_files.ORDER].to_numpy(), kind="stable"), 1
    if not output.holdout:
        return [UnstagedRows(TRAIN, table if output.seed is None else take_rows(table, order), blocks)]
    splits, divided = output.holdout.assign(selected.holdout_keys), []
    for number, split in enumerate(output.splits):
        if len(rows := order[splits[order] == number]):
            divided.append(UnstagedRows(split, take_rows(table, rows), blocks))
    return divided
