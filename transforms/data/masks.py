"""Aligned columns, which have an item for each id. A loss mask is one: its 0 or 1 says whether that id is trained."""

import contextlib
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import Advice, Option
from .columns import convert
from .json.columns import to_python
from .measure import list_lengths, lists_of, starts_of
from .problems import Problem, Problems
from .tokens import TooLong
from .type_names import is_json, is_list

LOSS_MASK = "loss_mask"
MASK_TYPE = pa.list_(pa.int8())

TOO_MANY_TOKENS, EMPTIED = "too many tokens", "trains nothing once truncated"
REJECT_OR_TRUNCATE = Advice.of(
    "Set such chats aside with {}, keep their start with {}, or raise the limit",
    Option("too_long", "reject"),
    Option("too_long", "truncate"),
)
_TRUNCATE = Advice.of("To keep the start of such chats, use {}", Option("too_long", "truncate"))
_NULL = Problem("null", "it is null, and must be a list with an item for each id")
_NO_LIST = Problem("not a list", "it must be a list with an item for each id")
_NOT_0_OR_1 = Problem("not 0 or 1", "it has a value that is neither 0 nor 1")


class Fitted(NamedTuple):
    ids: pa.Array
    mask: pa.Array
    #: A long chat is no fault in the data, so `too_long` decides about these rows, and `on_error` does not.
    too_long: Problems
    truncated: int


def count_trained(mask: np.ndarray, sequence_starts: np.ndarray) -> int:
    """Counts the trained tokens but each sequence's first, which has nothing before it to be predicted from."""
    return int(np.count_nonzero(mask)) - int(np.count_nonzero(mask[sequence_starts]))


def trained_counts(mask: pa.Array) -> np.ndarray:
    """Counts the trained tokens of each row, as `count_trained` does."""
    flat, lengths = mask.flatten().to_numpy(), list_lengths(mask)
    starts, filled = starts_of(lengths)[lengths > 0], lengths > 0
    counts = np.zeros(len(mask), np.int64)
    counts[filled] = np.add.reduceat(flat, starts, dtype=np.int64) - flat[starts]
    return counts


def fit(ids: pa.Array, mask: pa.Array, length: int, too_long: TooLong) -> Fitted:
    """Truncates the rows that have more than `length` tokens, or names them. A row is never cut in two."""
    lengths = list_lengths(ids)
    long_rows = np.flatnonzero(lengths > length).tolist()
    if not long_rows:
        return Fitted(ids, mask, {}, 0)
    reasons = {row: f"it has {lengths[row]:,} tokens, and the limit is {length:,}" for row in long_rows}
    if too_long != "truncate":
        advice = _TRUNCATE if too_long == "reject" else REJECT_OR_TRUNCATE
        return Fitted(ids, mask, {row: Problem(TOO_MANY_TOKENS, reason, advice) for row, reason in reasons.items()}, 0)
    ids, mask = (pc.list_slice(column, 0, length) for column in (ids, mask))
    trained = trained_counts(mask)
    emptied = {
        row: Problem(EMPTIED, f"{reason}. What fits would train nothing")
        for row, reason in reasons.items()
        if not trained[row]
    }
    return Fitted(ids, mask, emptied, len(long_rows) - len(emptied))


def as_aligned(column: pa.Array, ids: pa.Array) -> tuple[pa.Array, Problems]:
    """Brings the column to a list. A row without ids is not judged, since it is never written."""
    lists, problems = as_lists(column)
    return lists, _among_filled(ids, _length_problems(lists, ids) | problems)


def as_mask(column: pa.Array, ids: pa.Array) -> tuple[pa.Array, Problems]:
    """Brings the column to MASK_TYPE. True and false, and 1.0 and 0.0, stand for 1 and 0."""
    if is_json(column.type):
        column, problems = _masks_from_json(column)
    else:
        column, problems = as_lists(column)
    flat, kind = column.flatten(), column.type.value_type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        values = (flat.cast(pa.int8()) if pa.types.is_boolean(kind) else flat).to_numpy(zero_copy_only=False)
    else:
        values = np.full(len(flat), -1)
    is_trained, lengths = values == 1, list_lengths(column)
    bad_rows = np.unique(np.cumsum(lengths).searchsorted(np.flatnonzero(~is_trained & (values != 0)), "right"))
    problems = dict.fromkeys(bad_rows.tolist(), _NOT_0_OR_1) | _length_problems(column, ids) | problems
    return lists_of(is_trained.view(np.int8), lengths), _among_filled(ids, problems)


def training_all(ids: pa.Array) -> pa.Array:
    """Gives the mask of documents that have none."""
    lengths = list_lengths(ids)
    return lists_of(np.ones(lengths.sum(), np.int8), lengths)


def _among_filled(ids: pa.Array, problems: Problems) -> Problems:
    lengths = list_lengths(ids)
    return {row: problem for row, problem in problems.items() if lengths[row]}


def _length_problems(lists: pa.Array, ids: pa.Array) -> Problems:
    found, wanted = list_lengths(lists), list_lengths(ids)
    problems = {
        row: Problem("not as long as the ids", f"its length is {found[row]:,}, and that of the ids {wanted[row]:,}")
        for row in np.flatnonzero(found != wanted).tolist()
    }
    return problems | dict.fromkeys(pc.indices_nonzero(lists.is_null()).to_pylist(), _NULL)


def as_lists(column: pa.Array) -> tuple[pa.Array, Problems]:
    if is_list(column.type):
        return column.cast(pa.list_(column.type.value_type)), {}
    if is_json(column.type):
        values = to_python(column)
        with contextlib.suppress(pa.ArrowException, OverflowError):
            if is_list((lists := pa.array(values)).type):
                return lists, {}
        return convert(column, _list_type(values))
    present = pc.indices_nonzero(column.is_valid()).to_pylist()
    return pa.nulls(len(column), pa.list_(pa.null())), dict.fromkeys(present, _NO_LIST)


def _list_type(values: list[object]) -> pa.DataType:
    """Gives the type of all lists together, or else of the first that has one."""
    lists = [cell for cell in values if isinstance(cell, list) and cell]
    for some in (lists, *([cell] for cell in lists)):
        with contextlib.suppress(pa.ArrowException, OverflowError):
            return pa.array([[], *some]).type
    return pa.list_(pa.null())


def _masks_from_json(column: pa.Array) -> tuple[pa.Array, Problems]:
    values = to_python(column)
    with contextlib.suppress(pa.ArrowException, OverflowError):
        if (lists := pa.array(values)).type == pa.list_(pa.int64()):
            return lists, {}
    others = [row for row, cell in enumerate(values) if cell is not None and not isinstance(cell, list)]
    masks = [[int(x) if x in (0, 1) else -1 for x in cell] if isinstance(cell, list) else None for cell in values]
    return pa.array(masks, MASK_TYPE), dict.fromkeys(others, _NO_LIST)
