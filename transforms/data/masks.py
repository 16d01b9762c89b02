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

_TRUNCATE = Advice.of("To keep the start of such chats, use {}", Option("too_long", "truncate"))


class Fitted(NamedTuple):
    ids: pa.Array
    mask: pa.Array
    #: These rows are rejected whatever `on_error` says, since a long chat is no fault in the data.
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
    if too_long == "reject":
        return Fitted(ids, mask, {row: Problem("too many tokens", it, _TRUNCATE) for row, it in reasons.items()}, 0)
    ids, mask = (pc.list_slice(column, 0, length) for column in (ids, mask))
    trained = trained_counts(mask)
    emptied = {
        row: Problem("trains nothing once truncated", f"{reason}. What fits would train nothing")
        for row, reason in reasons.items()
        if not trained[row]
    }
    return Fitted(ids, mask, emptied, len(long_rows) - len(emptied))
