"""Hashes of a column's values. A value gives the same hash whichever type its batch gave the column."""

import hashlib
import itertools
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from ..data.columns import as_strings, plain
from ..data.json.columns import to_json_texts
from ..data.measure import list_lengths


def _as_bytes(column: pa.Array) -> list[bytes | None]:
    column = plain(column)
    if pa.types.is_binary(column.type):
        return column.to_pylist()
    texts, others = as_strings(column)
    values = texts.cast(pa.binary()).to_pylist()
    if others:
        for row, text in zip(others, to_json_texts(column.take(list(others))).to_pylist(), strict=True):
            values[row] = text.removesuffix(".0").encode()
    return values


def _hashed(values: Iterable[bytes | memoryview | None]) -> np.ndarray:
    joined = b"".join([hashlib.sha256(value or b"").digest() for value in values])
    return np.frombuffer(joined, ">u8").reshape(-1, 4)[:, :2].astype(np.uint64)


def digests_of(column: pa.Array) -> np.ndarray:
    """The first 128 bits of each value's SHA-256, as two numbers. Null counts as empty."""
    return _hashed(_as_bytes(column))


def digests_of_ids(ids: pa.Array, mask: pa.Array | None = None) -> np.ndarray:
    """A token that is not trained gets the top bit, which no id has. So a mask of ones hashes as no mask does."""
    values, edges = ids.flatten().to_numpy().astype("<u4"), [0, *np.cumsum(list_lengths(ids)).tolist()]
    if mask is not None:
        is_untrained = mask.flatten().to_numpy() == 0
        is_untrained[edges[:-1]] = False  # a first token is never predicted, and not every format holds its mask
        values[is_untrained] |= np.uint32(1 << 31)
    flat = memoryview(values)
    return _hashed(flat[start:end] for start, end in itertools.pairwise(edges))
