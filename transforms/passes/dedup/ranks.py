"""A rank names a document, and is lower for the one that is kept of two.

It has one bit that is set for train, then 31 for the batch, and 32 for the row in the order of the input.
"""

import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ...data.columns import with_column
from ...writer.staged_files import BATCH, StagedRows
from ..base import Restager

RANK = "rank"
TRAIN_BIT, ROW_BITS = np.uint64(63), np.uint64(32)


def with_whole_ranks(table: pa.Table) -> pa.Table:
    """Completes the ranks of a table that was staged before its batch had a number."""
    if BATCH not in table.column_names:
        return table
    ranks = table[RANK].to_numpy() | table[BATCH].to_numpy().astype(np.uint64) << ROW_BITS
    return with_column(table, RANK, pa.array(ranks)).drop_columns(BATCH)


def read_ranked(restager: Restager, staged: StagedRows) -> pa.Table:
    ((_, table),) = restager.read([staged])
    return with_whole_ranks(table)


def batches_of(ranks: np.ndarray) -> np.ndarray:
    return (ranks >> ROW_BITS).astype(np.uint32).view(np.int32) & (2**31 - 1)


def rows_of(ranks: np.ndarray) -> np.ndarray:
    return ranks.astype(np.uint32).view(np.int32)


def stretches(values: np.ndarray) -> Iterator[slice]:
    """Gives the stretches of equal neighbours."""
    edges = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)] if len(values) else []
    return itertools.starmap(slice, itertools.pairwise(edges))
