"""Loss masks: a 0 or 1 for each id, which says whether a trainer learns to predict that id."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import Advice, Option
from .measure import list_lengths
from .problems import Problem, Problems
from .tokens import TooLong

LOSS_MASK = "loss_mask"
MASK_TYPE = pa.list_(pa.int8())

TOO_MANY_TOKENS, EMPTIED = "too many tokens", "trains nothing once truncated"
REJECT_OR_TRUNCATE = Advice.of(
    "Set such chats aside with {}, keep their start with {}, or raise the limit",
    Option("too_long", "reject"),
    Option("too_long", "truncate"),
)
_TRUNCATE = Advice.of("To keep the start of such chats, use {}", Option("too_long", "truncate"))


class Fitted(NamedTuple):
    ids: pa.Array
    mask: pa.Array
    #: A long chat is no fault in the data, so `too_long` decides about these rows, and `on_error` does not.
    too_long: Problems
    truncated: int


def trained_counts(mask: pa.Array) -> np.ndarray:
    """For each row. A row's first token does not count: nothing comes before it to predict it from."""
    flat, lengths = mask.flatten().to_numpy(), list_lengths(mask)
    starts, filled = (np.cumsum(lengths) - lengths)[lengths > 0], lengths > 0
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
