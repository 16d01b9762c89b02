"""Groups of documents that share a key of their signatures, and the matches that are found within them."""

import functools
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...data.columns import whole
from ...data.take import take_rows
from ...operations.decontaminating.folding import folding_tables
from ._similar import BANDS, Matcher
from .ranks import RANK

#: The columns of a table of documents. See documents.h and signatures.h.
TEXT, PROMPT_BYTES, KEYS = "text", "prompt_bytes", "keys"
#: Fate in matches.h.
TO_TRY, TO_DECIDE, KEPT, UNSURE = range(4)

_MOST_HASHES_IN_BAND = 8


@functools.cache
def _matcher() -> Matcher:
    return Matcher(*folding_tables())


def hashes_in_band(threshold: float) -> int:
    """Gives the most with which 97% of the pairs at the threshold share a band, and 99.9% of those at 0.9."""

    def missed(similarity: float, count: int) -> float:
        return (1 - similarity**count) ** BANDS

    counts = range(_MOST_HASHES_IN_BAND, 0, -1)
    return next(count for count in counts if missed(threshold, count) < 0.03 and missed(0.9, count) < 0.001)


def signed(texts: pa.Array, prompt_bytes: np.ndarray, threshold: float) -> pa.Table:
    keys = _matcher().keys(texts, prompt_bytes, hashes_in_band(threshold))
    lists = pa.FixedSizeListArray.from_arrays(pa.array(keys.ravel()), keys.shape[1])
    return pa.table({TEXT: texts.cast(pa.large_binary()), PROMPT_BYTES: prompt_bytes, KEYS: lists})


def keys_of(documents: pa.Table) -> np.ndarray:
    return whole(documents[KEYS]).flatten().to_numpy().reshape(documents.num_rows, -1)


class Groups(NamedTuple):
    """The places of the keys that equal another, group by group, and in each group in their own order."""

    members: np.ndarray
    earlier: np.ndarray  # how many of its group stand before each
    sizes: np.ndarray  # of each one's group

    def nth(self, place: int) -> np.ndarray:
        """Gives for each member the one in that place of its group, or itself if it comes sooner."""
        return self.members[np.arange(len(self.members)) - np.maximum(self.earlier - place, 0)]


def groups_of(keys: np.ndarray, ranks: np.ndarray) -> Groups:
    """Finds them, in the order of their ranks. The key 0 equals no other."""
    by_key = np.argsort(keys)
    in_order = keys[by_key]
    equals_next = (in_order[1:] == in_order[:-1]) & (in_order[1:] != 0)
    # Most keys stand alone, and need no sorting by rank.
    members = by_key[np.append(equals_next, False) | np.insert(equals_next, 0, False)] if len(keys) else by_key
    starts = np.flatnonzero(np.diff(keys[members], prepend=np.uint64(0)))
    sizes = np.diff(starts, append=len(members))
    by_rank, places, starts = np.argsort(ranks[members]), np.arange(len(members)), starts.repeat(sizes)
    by_group_and_rank = by_rank[np.sort(starts[by_rank] << 32 | places).astype(np.uint32)]  # lexsort is slow
    return Groups(members[by_group_and_rank], places - starts, sizes.repeat(sizes))


def find_matches(documents: pa.Table, fates: np.ndarray, threshold: float) -> np.ndarray:
    """Gives the matches of matches.h, with the table's own rows. Only documents that share a key are looked at."""
    ranks, keys = documents[RANK].to_numpy(), keys_of(documents)
    is_grouped = np.zeros(len(ranks), bool)
    firsts = np.arange(len(ranks), dtype=np.uint32).repeat(keys.shape[1]).reshape(keys.shape)
    for column in range(keys.shape[1]):
        groups = groups_of(np.ascontiguousarray(keys[:, column]), ranks)
        firsts[groups.members, column], is_grouped[groups.members] = groups.nth(0), True
    is_grouped[0] = True  # the kernel needs a document
    rows = np.flatnonzero(is_grouped)
    rows, places = rows[np.argsort(ranks[rows])], np.zeros(len(ranks), np.uint32)
    places[rows] = np.arange(len(rows))
    texts, prompt_bytes = map(whole, take_rows(documents.select([TEXT, PROMPT_BYTES]), rows).columns)
    fates = fates[rows].astype(np.uint8)
    matches = _matcher().matches(texts, prompt_bytes.to_numpy(), places[firsts[rows]], fates, threshold).copy()
    matches["row"], matches["earlier"] = rows[matches["row"]], rows[matches["earlier"]]
    return matches
