"""Prepares a batch for staging: the rows that go to storage, and the small receipt that goes on to planning."""

import dataclasses
import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..data.absent_keys import lacking_a_key, on_error_for
from ..data.batch import Batch
from ..data.columns import (
    as_strings,
    conform_table,
    convert,
    inexact_as_floats,
    make_table,
    plain,
    select,
    whole,
    with_column,
)
from ..data.masks import trained_counts
from ..data.measure import list_lengths
from ..data.problems import Problem, Problems, in_column
from ..data.provenance import LOST_QUESTIONS, NO_READER, ORIGINS, PROVENANCE, QUESTION
from ..data.rejects import Filter, Reject
from ..data.take import take_rows
from ..data.tokens import TokenColumns
from ..data.type_names import is_list
from ..dataset.manifest import SplitRule
from ..errors import Advice, DataError, Option, Place, quoted
from ..inputs.work_units import batch_bytes, batch_records
from . import staged_files
from .dedup import leaders_and_hashes
from .digests import digests_of, digests_of_ids
from .id_spans import IdSpan
from .masking import output_for, with_checked_columns
from .output import OutputSpec
from .receipts import Receipt
from .shard_cuts import blocks_per_table
from .staged_files import UnstagedRows, encode_schema

_STEP = "WriteDataset"
_BLOCKS_OF_TINY_ROWS = 256
_MAX_ID = 2**31 - 1


class Keys(NamedTuple):
    """The column that decides each row's split, or whether it is a duplicate."""

    name: str
    values: pa.Array
    are_ids: bool
    mask: pa.Array | None = None  # that counts along with the ids
    otherwise: "Keys | None" = None  # for the rows that have no value

    def hash_like(self, other: "Keys") -> bool:
        return (
            (self.name, self.are_ids) == (other.name, other.are_ids) and self.mask is other.mask and not other.otherwise
        )

    def digests(self) -> np.ndarray:
        digests = digests_of_ids(self.values, self.mask) if self.are_ids else digests_of(self.values)
        if self.otherwise:
            rows = _rows_without(self.values)
            digests[rows] = self.otherwise._replace(values=self.otherwise.values.take(rows)).digests()
        return digests


def _rows_without(values: pa.Array) -> np.ndarray:
    """Gives the rows that are null or empty, as a cell of CSV is."""
    texts, _ = as_strings(plain(values))
    return np.flatnonzero(pc.or_(values.is_null(), pc.equal(texts, "").fill_null(False)))


class Selected(NamedTuple):
    """What the output takes of a batch."""

    output: OutputSpec  # with the loss mask that was found in the batch, if one was
    batch: Batch  # with what that filtered or rejected in its account
    tokens: TokenColumns
    table: pa.Table
    token_counts: np.ndarray
    holdout_keys: Keys | None  # None if no row must be hashed
    dedup_keys: Keys | None


def select_for_output(output: OutputSpec, batch: Batch) -> Selected:
    output = output_for(output, batch)
    tokens = _token_columns(output, batch)
    has_ids = select(batch.table, tokens.ids) is not None
    if output.needs_tokens or (tokens.tokenizer and has_ids):
        batch = with_checked_columns(output, _with_checked_ids(output, tokens, batch))

    names = list(output.columns or batch.table.column_names) if output.keeps_columns else []
    if output.needs_tokens:
        names += [name for name in tokens.names if name not in names]
    batch, columns = batch.take_columns(_STEP, names)
    table = make_table({name: plain(column) for name, column in columns.items()}, batch.table.num_rows)

    holdout_keys = dedup_keys = None
    if output.has_questions and batch.origin.reader == NO_READER and batch.table.num_rows:
        batch = _noting_lost_questions(output, batch)
    if output.holdout and (rule := output.holdout.rule_for(batch)):
        batch, holdout_keys = _holdout_keys(output, rule, batch)
    if output.dedup:
        name = output.dedup.by or _text_column(output, batch)
        are_ids = name == tokens.ids and bool(output.tokens.tokenizer or tokens.mask)
        batch, dedup_keys = _keys("Deduplicating", name, batch, are_ids)
        if are_ids and tokens.mask:
            dedup_keys = dedup_keys._replace(mask=select(batch.table, tokens.mask.column))
        batch = batch.noting({"rows_without_dedup_key": dedup_keys.values.null_count})
    return Selected(output, batch, tokens, table, _token_counts(tokens, batch), holdout_keys, dedup_keys)


def _noting_lost_questions(output: OutputSpec, batch: Batch) -> Batch:
    """Counts the chats that have lost their question's hash on the way. Fails if they must be split by it."""
    mask = output.tokens.mask
    assert mask
    masks = whole(batch.table[mask.column])
    is_chat = mask.trains_all | (trained_counts(masks) < list_lengths(masks) - 1)
    lost = int(np.count_nonzero(is_chat & np.asarray(_questions(batch).is_null())))
    if lost and output.split_rule and output.split_rule.by_ids:
        advice = Advice.of("Keep that field, or split by another column with {}", Option("split_by"))
        raise DataError(f"Chats are split by their {quoted(QUESTION)}, and some have lost it.", advice=[advice])
    return batch.noting({LOST_QUESTIONS: lost})


def _holdout_keys(output: OutputSpec, rule: SplitRule, batch: Batch) -> tuple[Batch, Keys]:
    """A row without a value in the rule's column goes by its own text, or else by its ids."""
    text, ids = _text_column(output, batch), output.tokens.ids
    batch, keys = _keys("Splitting", ids if rule.by_ids else rule.by or text, batch, are_ids=rule.by_ids)
    if keys.name in (text, ids) or not (lacking := len(_rows_without(keys.values))):
        return batch, keys
    own = next((name for name in (text, ids) if select(batch.table, name) is not None), None)
    if own is None:
        raise DataError(
            f"Some rows have no {quoted(keys.name)} to be split by, and no text or ids either.",
            place=Place(batch.files[0].path),
        )
    batch, otherwise = _keys("Splitting", own, batch, are_ids=own == ids)
    return batch.noting({"rows_without_split_key": lacking}), keys._replace(otherwise=otherwise)


def _keys(purpose: str, name: str, batch: Batch, are_ids: bool) -> tuple[Batch, Keys]:
    """Each source needs the column, or all of its rows would fall into one split, or pass for distinct."""
    reader = batch.origin.reader
    batch, columns = batch.take_columns(_STEP if reader == NO_READER else f"{purpose} source {reader + 1}", [name])
    return batch, Keys(name, columns[name], are_ids and is_list(columns[name].type))


def _text_column(output: OutputSpec, batch: Batch) -> str:
    made = batch.id_columns.get(output.tokens.ids)
    return (made and made.text_column) or output.usual_text_column


def _token_columns(output: OutputSpec, batch: Batch) -> TokenColumns:
    """The batch knows better than the job's spec, which cannot see that a user's function has renamed the ids."""
    expected, found = output.tokens.tokenizer, batch.id_columns.get(output.tokens.ids)
    if found is None or (expected and found.tokenizer.sha256 in (expected.sha256, *output.older_hashes)):
        return output.tokens
    return dataclasses.replace(output.tokens, tokenizer=found.tokenizer)


def _with_checked_ids(output: OutputSpec, tokens: TokenColumns, batch: Batch) -> Batch:
    """Brings the token column to a list of ids. Where only tokens are written, a row without any is filtered."""
    batch, columns = _without_keyless(output, batch).take_columns(_STEP, [tokens.ids])
    ids, problems = _as_ids(tokens, columns[tokens.ids])
    changed = batch.replace(table=with_column(batch.table, tokens.ids, ids))
    batch = changed.refusing(in_column(tokens.ids, problems), _STEP, output.on_error, batch.table)
    if not output.needs_tokens:
        return batch
    batch = batch.keeping(np.flatnonzero(batch.table[tokens.ids].is_valid()), Filter(_STEP, "no text"))
    return batch.keeping(np.flatnonzero(list_lengths(batch.table[tokens.ids])), Filter(_STEP, "no tokens"))


def _without_keyless(output: OutputSpec, batch: Batch) -> Batch:
    """Refuses each record that has no ids for want of a key, unless the output keeps something else of it."""
    batch, _ = batch.take_columns(_STEP, [output.tokens.ids])
    is_lost = np.ones(batch.table.num_rows, bool)
    for column in () if output.needs_tokens else batch.table.columns:
        is_lost &= np.asarray(column.is_null())
    problems = lacking_a_key(batch, output.tokens.ids, np.flatnonzero(is_lost))
    return batch.refusing(problems, _STEP, on_error_for(batch, output.on_error))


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
    contaminated: UnstagedRejects
    hashes: UnstagedRows | None

    @property
    def size(self) -> int:
        lists = self.rejects, self.nulled, self.contaminated
        return sum(rows.table.nbytes for rows in self.rows) + sum(len(it.content) for it in lists)


def prepare(output: OutputSpec, batch: Batch) -> Prepared:
    selected = select_for_output(output, batch)
    batch, table, token_counts = selected.batch, selected.table, selected.token_counts
    found_mask, output = selected.output.tokens.mask != output.tokens.mask, selected.output
    id_type_is_open = not output.tokens.tokenizer and token_counts.any()
    receipt = Receipt(
        origin=batch.origin,
        files=batch.files,
        written=batch.by_file(np.ones_like(token_counts)),
        tokens=batch.by_file(token_counts),
        notes=batch.notes,
        columns=batch.columns,
        schema=encode_schema(table.schema),
        inexact=inexact_as_floats(table),
        max_id=_max_id(output.tokens, batch) if id_type_is_open else 0,
        tokenizer=None if selected.tokens == output.tokens else selected.tokens.tokenizer,
        first_reject=batch.rejects[0]._replace(content=None) if batch.rejects else None,
        filtered=list(batch.filtered.items()),
        left_out=_left_out(output, batch, table),
        found_mask=found_mask,
        squared_lengths=float(np.square(token_counts, dtype=np.float64).sum()),
    )
    lists = [UnstagedRejects.of(batch, it) for it in (batch.rejects, batch.nulled, batch.contaminated)]
    if not table.num_rows:
        return Prepared(receipt, [], lists[0], lists[1], lists[2], None)
    table, hashes, keys = _with_hidden_columns(output, selected), None, selected.dedup_keys
    digests = keys.digests() if keys else None
    splits = splits_of(output, selected, digests)
    if keys and digests is not None:
        leaders, hashes = leaders_and_hashes(table, digests, np.asarray(keys.values.is_valid()), splits == 0)
        table = with_column(table, staged_files.LEADER, pa.array(leaders))
        receipt = receipt._replace(has_equal_rows=hashes.table.num_rows < len(digests) - keys.values.null_count)
    if splits.any():
        receipt = receipt._replace(train_tokens=batch.by_file(token_counts * (splits == 0)))
    stored_ids = batch.stored_ids if output.seed is None else None  # a shuffle cuts each table into buckets
    rows = [
        it._replace(task=batch.origin.task, ids=IdSpan.in_input(it.table, output.tokens.ids, stored_ids))
        for it in _by_split(output, table, splits, batch.origin.job_bytes)
    ]
    return Prepared(receipt, rows, lists[0], lists[1], lists[2], hashes if hashes and hashes.table.num_rows else None)


def _max_id(tokens: TokenColumns, batch: Batch) -> int:
    return pc.max(pc.list_flatten(select(batch.table, tokens.ids))).as_py() or 0


def _left_out(output: OutputSpec, batch: Batch, staged: pa.Table) -> list[str]:
    """The columns that packing drops, or that the shards of chats do not have."""
    names = batch.table.column_names if output.packing.length or (output.chats and output.keeps_columns) else []
    return [name for name in names if name not in staged.column_names and name != QUESTION]


def splits_of(output: OutputSpec, selected: Selected, dedup_digests: np.ndarray | None = None) -> np.ndarray:
    """The place of each row's split among the output's."""
    holdout, keys = output.holdout, selected.holdout_keys
    if not holdout:
        return np.zeros(selected.table.num_rows, np.int64)
    if not keys:
        return holdout.assign(selected.batch, None)
    if dedup_digests is None or not (selected.dedup_keys and selected.dedup_keys.hash_like(keys)):
        dedup_digests = keys.digests()
    hashes = dedup_digests[:, 0].copy()
    # Unless a column of the user's decides, the rows of one record stay together, and so do the chats of one question.
    rows = _rows_without(keys.values) if holdout.rule and holdout.rule.by else np.arange(len(hashes))
    firsts, sums = selected.batch.parts()[1][rows], np.zeros_like(hashes)
    np.add.at(sums, firsts, hashes[rows])
    hashes[rows] = sums[firsts]
    if output.has_questions and holdout.rule:
        questions, rows = _questions(selected.batch), rows if holdout.rule.by_ids else _rows_without(keys.values)
        rows = rows[np.asarray(questions.is_valid())[rows]]
        hashes[rows] = questions.take(rows).to_numpy().view(np.uint64)
    return holdout.assign(selected.batch, hashes)


def _questions(batch: Batch) -> pa.Array:
    """Gives the hash of each row's first question, which is null for a row that is no chat."""
    found = select(batch.provenance, QUESTION)
    if found is None and batch.origin.reader == NO_READER:
        found = select(batch.table, QUESTION)
    return pa.nulls(batch.table.num_rows, pa.int64()) if found is None else convert(found, pa.int64())[0]


def measure(output: OutputSpec, selected: Selected) -> tuple[np.ndarray, list[pa.Array]]:
    """What each row adds to the shard in each format, and the side columns, on which that may depend."""
    sizes, sides = [], []
    for name, format in output.formats.items():
        table = selected.table
        if name in output.side_columns:
            sides.append(format.side_values(table, selected.batch.provenance))
            table = table.append_column(output.side_columns[name], sides[-1])
        sizes.append(format.row_bytes(table, selected.token_counts, selected.tokens, selected.output.packing))
    return np.array(sizes, np.int64), sides


def _with_hidden_columns(output: OutputSpec, selected: Selected) -> pa.Table:
    table, origin, provenance = selected.table, selected.batch.origin, selected.batch.provenance
    sizes, sides = measure(output, selected)
    weights = sizes.max(axis=0)
    if output.needs_tokens:
        weights = np.maximum(weights, selected.token_counts * selected.tokens.staged_id_bytes)
    hidden = [*provenance.select(PROVENANCE.names).columns, selected.token_counts, weights]
    if output.has_origins:
        hidden += conform_table(provenance, ORIGINS).columns
    if output.may_add_rows:
        hidden.append(selected.batch.parts()[0].astype(np.int32))
    if output.has_questions:
        hidden.append(_questions(selected.batch))
    if output.dedup:
        hidden += [np.arange(table.num_rows, dtype=np.int32)] * 2  # so far, each row is its own leader
    if output.seed is not None:
        # Unlike a Generator's methods, the raw stream is the same in every version of NumPy.
        keys = np.random.PCG64([output.seed, origin.reader + 1, origin.work_unit, origin.sequence])
        hidden.append(keys.random_raw(table.num_rows))
    hidden += sides
    names = staged_files.hidden_schema(output).names
    return pa.table({name: table[name] for name in table.column_names} | dict(zip(names, hidden, strict=True)))


def _by_split(output: OutputSpec, table: pa.Table, splits: np.ndarray, job_bytes: int) -> list[UnstagedRows]:
    if output.seed is None:
        order, blocks = np.arange(table.num_rows), blocks_per_table(job_bytes // batch_bytes(job_bytes))
        if table.num_rows >= batch_records(batch_bytes(job_bytes)) // 2:  # such batches end early, and are many
            blocks = min(blocks, _BLOCKS_OF_TINY_ROWS)
    else:
        order, blocks = np.argsort(table[staged_files.ORDER].to_numpy(), kind="stable"), 1
    divided = []
    for number, split in enumerate(output.splits):
        if len(rows := order[splits[order] == number]):
            is_unchanged = output.seed is None and len(rows) == table.num_rows
            divided.append(UnstagedRows(split, table if is_unchanged else take_rows(table, rows), blocks))
    return divided
