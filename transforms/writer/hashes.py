"""Hashes of rows, which decide their split, their duplicates and their turn in a mix. Any worker gets the same."""

import hashlib
import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..data.batch import Batch
from ..data.columns import as_strings, plain
from ..data.json.columns import to_json_texts
from ..data.measure import list_lengths
from ..data.provenance import NO_READER
from ..data.type_names import is_list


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
    """Gives 128 bits of each value's SHA-256, as two numbers, whichever type its batch gave it. Null is empty."""
    return _hashed(_as_bytes(column))


def digests_of_ids(ids: pa.Array, mask: pa.Array | None = None) -> np.ndarray:
    """Hashes lists of ids. One that is not trained gets the top bit, so a mask of ones hashes as no mask does."""
    values, edges = ids.flatten().to_numpy().astype("<u4"), [0, *np.cumsum(list_lengths(ids)).tolist()]
    if mask is not None:
        is_untrained = mask.flatten().to_numpy() == 0
        is_untrained[edges[:-1]] = False  # a first token is never predicted, and not every format holds its mask
        values[is_untrained] |= np.uint32(1 << 31)
    flat = memoryview(values)
    return _hashed(flat[start:end] for start, end in itertools.pairwise(edges))


class Keys(NamedTuple):
    """The column that decides each row's split, or whether it is a duplicate."""

    name: str
    values: pa.Array
    are_ids: bool
    mask: pa.Array | None = None  # that counts along with the ids
    otherwise: "Keys | None" = None  # for the rows that have no value

    def hash_like(self, other: "Keys") -> bool:
        is_same_column = (self.name, self.are_ids) == (other.name, other.are_ids)
        return is_same_column and self.mask is other.mask and self.otherwise is other.otherwise

    def empty_rows(self) -> np.ndarray:
        """Gives the rows that are null or empty, as a cell of CSV is."""
        texts, _ = as_strings(plain(self.values))
        return np.flatnonzero(pc.or_(self.values.is_null(), pc.equal(texts, "").fill_null(False)))

    def digests(self) -> np.ndarray:
        digests = digests_of_ids(self.values, self.mask) if self.are_ids else digests_of(self.values)
        if self.otherwise:
            rows = self.empty_rows()
            digests[rows] = self.otherwise._replace(values=self.otherwise.values.take(rows)).digests()
        return digests


def take_keys(purpose: str, name: str, batch: Batch, are_ids: bool) -> tuple[Batch, Keys]:
    """Takes a column that each source must have, or all of its rows would share a split, or pass for distinct."""
    reader = batch.origin.reader
    step = "WriteDataset" if reader == NO_READER else f"{purpose} source {reader + 1}"
    batch, columns = batch.take_columns(step, [name])
    return batch, Keys(name, columns[name], are_ids and is_list(columns[name].type))
