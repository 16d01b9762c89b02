"""Takes from a batch what the output needs: checked ids, the columns to keep, and each row's split and size."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..data.absent_keys import lacking_a_key, on_error_for
from ..data.batch import Batch
from ..data.columns import conform_table, convert, make_table, plain, select, whole, with_column
from ..data.masks import trained_counts
from ..data.measure import list_lengths
from ..data.problems import Problem, Problems, in_column
from ..data.provenance import LOST_QUESTIONS, NO_READER, ORIGINS, PROVENANCE, QUESTION
from ..data.rejects import Filter
from ..data.tokens import TokenColumns
from ..data.type_names import is_list
from ..dataset.manifest import SplitRule
from ..errors import Advice, DataError, Option, Place, quoted
from . import staged_files
from .hashes import Keys, take_keys
from .masks import output_for, with_checked_columns
from .output import OutputSpec

_STEP = "WriteDataset"
_MAX_ID = 2**31 - 1


@dataclasses.dataclass
class Selected:
    """The rows of a batch as they will be staged. Passes add to it."""

    output: OutputSpec  # with the loss mask that was found in the batch, if one was
    batch: Batch  # with what that filtered or rejected in its account
    tokens: TokenColumns
    table: pa.Table
    token_counts: np.ndarray
    splits: np.ndarray  # the place of each row's split among the output's
    written_bytes: int = 0  # in all formats together
    hidden: dict[str, pa.Array | np.ndarray] = dataclasses.field(default_factory=dict)
    side_tables: dict[str, pa.Table] = dataclasses.field(default_factory=dict)  # of passes. A name starts with _
    _hashed: tuple[Keys, np.ndarray] | None = None

    @property
    def text_column(self) -> str:
        """The column that the ids were made from."""
        made = self.batch.id_columns.get(self.output.tokens.ids)
        return (made and made.text_column) or self.output.usual_text_column

    def digests(self, keys: Keys) -> np.ndarray:
        """Hashes the keys, unless they are those that were hashed last."""
        if not self._hashed or not self._hashed[0].hash_like(keys):
            self._hashed = keys, keys.digests()
        return self._hashed[1]


def select_for_output(output: OutputSpec, batch: Batch) -> Selected:
    output = output_for(output, batch)
    tokens = _token_columns(output, batch)
    if output.needs_tokens or (tokens.tokenizer and select(batch.table, tokens.ids) is not None):
        batch = with_checked_columns(output, _with_checked_ids(output, tokens, batch))
    names = list(output.columns or batch.table.column_names) if output.keeps_columns else []
    if output.needs_tokens:
        names += [name for name in tokens.names if name not in names]
    batch, columns = batch.take_columns(_STEP, names)
    count = batch.table.num_rows
    table = make_table({name: plain(column) for name, column in columns.items()}, count)
    rows = Selected(output, batch, tokens, table, _token_counts(tokens, batch), np.zeros(count, np.int64))
    if not count:
        return rows
    if output.has_questions and batch.origin.reader == NO_READER:
        rows.batch = _noting_lost_questions(output, batch)
    if output.holdout:
        rule = output.holdout.rule_for(batch)
        rows.splits = output.holdout.assign(batch, _split_hashes(rows, rule) if rule else None)
    _add_hidden_columns(rows)
    for step in output.passes:
        step.prepare(rows)
    return rows


def _token_columns(output: OutputSpec, batch: Batch) -> TokenColumns:
    """Gives them as the batch knows them. The job's spec cannot see that a user's function has renamed the ids."""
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
    batch = batch.keeping(np.flatnonzero(batch.table[tokens.ids].is_valid()), Filter(output.ids_step, "no text"))
    return batch.keeping(np.flatnonzero(list_lengths(batch.table[tokens.ids])), Filter(output.ids_step, "no tokens"))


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


def _questions(batch: Batch) -> pa.Array:
    """Gives the hash of each row's first question, which is null for a row that is no chat."""
    found = select(batch.provenance, QUESTION)
    if found is None and batch.origin.reader == NO_READER:
        found = select(batch.table, QUESTION)
    return pa.nulls(batch.table.num_rows, pa.int64()) if found is None else convert(found, pa.int64())[0]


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


def _split_hashes(rows: Selected, rule: SplitRule) -> np.ndarray:
    """Hashes each row. Unless a user's column decides, a record's rows hash alike, as do the chats of one question."""
    keys = _split_keys(rows, rule)
    hashes, every = rows.digests(keys)[:, 0].copy(), np.arange(rows.table.num_rows)
    grouped = keys.empty_rows() if rule.by else every
    firsts, sums = rows.batch.parts()[1][grouped], np.zeros_like(hashes)
    np.add.at(sums, firsts, hashes[grouped])
    hashes[grouped] = sums[firsts]
    if rows.output.has_questions:
        questions, chats = _questions(rows.batch), grouped if rule.by_ids else keys.empty_rows()
        chats = chats[np.asarray(questions.is_valid())[chats]]
        hashes[chats] = questions.take(chats).to_numpy().view(np.uint64)
    return hashes


def _split_keys(rows: Selected, rule: SplitRule) -> Keys:
    """Takes the rule's column. A row without a value there goes by its own text, or else by its ids."""
    text, ids = rows.text_column, rows.tokens.ids
    rows.batch, keys = take_keys("Splitting", ids if rule.by_ids else rule.by or text, rows.batch, rule.by_ids)
    if keys.name in (text, ids) or not (lacking := len(keys.empty_rows())):
        return keys
    own = next((name for name in (text, ids) if select(rows.batch.table, name) is not None), None)
    if own is None:
        raise DataError(
            f"Some rows have no {quoted(keys.name)} to be split by, and no text or ids either.",
            place=Place(rows.batch.files[0].path),
        )
    batch, otherwise = take_keys("Splitting", own, rows.batch, are_ids=own == ids)
    rows.batch = batch.noting({"rows_without_split_key": lacking})
    return keys._replace(otherwise=otherwise)


def _add_hidden_columns(rows: Selected) -> None:
    """Adds where each row came from, the most that it adds to a shard, and what formats need beside it."""
    output, provenance, sizes = rows.output, rows.batch.provenance, []
    for name, format in output.formats.items():
        table = rows.table
        if side_column := output.side_columns.get(name):
            rows.hidden[side_column.name] = format.side_values(table, provenance)
            table = table.append_column(side_column, rows.hidden[side_column.name])
        sizes.append(format.row_bytes(table, rows.token_counts, rows.tokens, output.packing))
    rows.written_bytes = int(np.sum(sizes))
    if output.needs_tokens:
        sizes.append(rows.token_counts * rows.tokens.staged_id_bytes)
    rows.hidden[staged_files.BYTES] = np.array(sizes, np.int64).max(axis=0)
    rows.hidden[staged_files.TOKENS] = rows.token_counts
    places = provenance.select(PROVENANCE.names).columns
    if output.has_origins:
        places += conform_table(provenance, ORIGINS).columns
    rows.hidden.update(zip(staged_files.PLACE, places, strict=False))
    if output.may_add_rows:
        rows.hidden[staged_files.PART] = rows.batch.parts()[0].astype(np.int32)
    if output.has_questions:
        rows.hidden[staged_files.QUESTION] = _questions(rows.batch)
