"""open_dataset: the documents of a finished dataset, for users."""

import bisect
import collections
import contextlib
import functools
import itertools
import operator
import os
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .. import storage
from ..data.documents import Json
from ..data.layout import MANIFEST
from ..data.packing import DocumentPlaces
from ..errors import DataError, Place
from ..outputs.shard_format import Series
from .finished import FinishedDataset
from .manifest import digest_of
from .shard import Excerpts, Shard

_BYTES_KEPT = 1 << 30
_MOST_TOKENS_AHEAD = 1 << 22
#: A shard whose documents are not in order is read whole once this share of its size has been read in order.
_SHARE_WORTH_A_SHARD = 1 / 256

T = TypeVar("T")


class Dataset:
    """The documents of a dataset, as NumPy arrays of ids. Packing is undone: each item is one document.

    It keeps no file open, and pickles as its path.
    """

    def __init__(self, path: str | os.PathLike[str], split: str | None) -> None:
        self._reader = reader = _Reader(storage.absolute(path), split)
        self._opening = reader.folder, split, reader.digest

    def __getstate__(self) -> Json:
        return {"_opening": self._opening}

    @functools.cached_property
    def _reader(self) -> "_Reader":
        """A copy's reader, made at its first use. An error while unpickling would hang a pool of processes."""
        return _Reader(*self._opening)

    @property
    def manifest(self) -> Json:
        """The parsed manifest.json."""
        return self._reader.manifest

    def __len__(self) -> int:
        return self._reader.first_rows[-1]

    def __getitem__(self, row: int) -> np.ndarray:
        return self._reader.read(row, "ids")

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.__getitem__, range(len(self)))

    def loss_mask(self, row: int) -> np.ndarray:
        """Gives 1 for each id of a document that is trained, and 0 for each other. Without a mask, all are 1."""
        return self._reader.read(row, "mask")

    def source(self, row: int) -> dict[str, Any]:
        """Gives where a document came from: `file`, and as `position` its line or row from 1, or its sample key."""
        place = self._reader.origin(row)
        return {"file": place.path, "position": place.position or None}  # rows from ordinary elements have none


def open_dataset(path: str | os.PathLike[str], split: str | None = None) -> Dataset:
    """Opens a folder that `WriteDataset` finished, without Beam. Without `split`, it has all splits, train first.

    >>> documents = open_dataset("out")
    >>> documents[0], documents.source(0)
    """
    return Dataset(path, split)


class _Window(NamedTuple):
    """The tokens that were read last."""

    shard: Shard
    tokens: range
    items: np.ndarray


class _Reader:
    """Reads documents in any order, and reads ahead by as much as has been asked for in order. Threads may share it."""

    def __init__(self, folder: str, split: str | None, digest: str | None = None) -> None:
        self.folder, self._manifest_file = folder, storage.stat(f"{folder}/{MANIFEST}")
        dataset = FinishedDataset(folder)
        self.manifest, self.digest = dataset.manifest_json, digest or digest_of(dataset.manifest.listed_files)
        self._require_same(dataset)
        dataset.require_sound(split)
        self._shards = dataset.shards_of(split)
        self.first_rows = [0, *itertools.accumulate(shard.documents for shard in self._shards)]
        self._windows: dict[Series, _Window] = {}
        self._runs: dict[Series, tuple[int, int]] = {}  # the row that would come next, and the tokens read in order
        self._kept: collections.OrderedDict[Hashable, tuple[Any, int]] = collections.OrderedDict()  # the latest is last
        self._kept_bytes, self._lock = 0, threading.Lock()

    def read(self, row: int, series: Series) -> np.ndarray:
        row, shard, document = self._locate(row)
        places, excerpts = self._keeping((shard, series), lambda: _layout_of(shard, series))
        next_row, run = self._runs.get(series, (0, 0))
        run, parts = run if row == next_row else 0, []
        for stretch in places.of(document):
            window = self._windows.get(series)
            if not window or window.shard is not shard or not _holds(window.tokens, stretch):
                window = self._windows[series] = self._window_for(shard, excerpts, stretch, run)
            parts.append(window.items[stretch.start - window.tokens.start : stretch.stop - window.tokens.start])
        found = np.concatenate(parts)  # a copy, so that the caller's array holds neither a file nor the window
        self._runs[series] = row + 1, run + len(found)
        return found

    def origin(self, row: int) -> Place:
        _, shard, document = self._locate(row)
        return shard.origin(self._keeping(shard, lambda: _with_size(shard.index())), document)

    def _locate(self, row: int) -> tuple[int, Shard, int]:
        """Gives the row counted from the start, its shard, and its number in that shard."""
        if isinstance(row, slice):
            raise TypeError("A dataset takes one row number at a time, not a slice.")
        if not -(count := self.first_rows[-1]) <= row < count:
            raise IndexError(f"row {row:,} is not among the dataset's {count:,}")
        row = operator.index(row) % count
        number = bisect.bisect_right(self.first_rows, row) - 1
        return row, self._shards[number], row - self.first_rows[number]

    def _window_for(self, shard: Shard, excerpts: Excerpts, stretch: range, run: int) -> _Window:
        wanted = stretch
        if shard.info.packing.keeps_order:
            wanted = range(stretch.start, min(stretch.stop + min(run, _MOST_TOKENS_AHEAD), shard.tokens))
        elif run > shard.tokens * _SHARE_WORTH_A_SHARD:
            wanted = range(shard.tokens)
        tokens = excerpts.around(wanted)
        if excerpts.piece == "group" and tokens == excerpts.around(stretch):  # it has many other documents
            items = self._keeping((excerpts, tokens), lambda: _with_size(excerpts.read([tokens])[0]))
            return _Window(shard, tokens, items)
        with self._unless_replaced():
            return _Window(shard, tokens, excerpts.read([tokens])[0])

    def _keeping(self, key: Hashable, read: Callable[[], tuple[T, int]]) -> T:
        """Gives what is kept under a key, or else reads and keeps it. `read` also gives its size."""
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
                return self._kept[key][0]
        with self._unless_replaced():
            found, size = read()
        with self._lock:
            if key not in self._kept:
                self._kept[key], self._kept_bytes = (found, size), self._kept_bytes + size
            while self._kept_bytes > _BYTES_KEPT and len(self._kept) > 1:
                self._kept_bytes -= self._kept.popitem(last=False)[1][1]
        return found

    @contextlib.contextmanager
    def _unless_replaced(self) -> Iterator[None]:
        """Checks after reading that the files were the dataset's. A job removes the manifest before it changes any."""
        try:
            yield
        finally:
            if (now := storage.stat(f"{self.folder}/{MANIFEST}")) != self._manifest_file:
                self._require_same(FinishedDataset(self.folder))
                self._manifest_file = now

    def _require_same(self, dataset: FinishedDataset) -> None:
        if digest_of(dataset.manifest.listed_files) != self.digest:
            raise DataError(f"{self.folder} now holds another dataset than the one that was opened. Open it again.")


def _holds(tokens: range, stretch: range) -> bool:
    return tokens.start <= stretch.start and stretch.stop <= tokens.stop


def _with_size(found: Any) -> tuple[Any, int]:
    return found, found.nbytes


def _layout_of(shard: Shard, series: Series) -> tuple[tuple[DocumentPlaces, Excerpts], int]:
    """Reads where a shard's documents are, and gives the bytes that it takes to keep that."""
    index, packing = shard.index(), shard.info.packing
    places, excerpts = packing.places(index), Excerpts(shard, index, series)
    arrays = 1 if packing.keeps_order else len(places)  # in order, the ends are the next starts
    return (places, excerpts), arrays * places.starts.nbytes + excerpts.bytes_held
