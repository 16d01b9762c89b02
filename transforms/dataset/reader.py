"""open_dataset: the documents of a finished dataset, for users."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from ..data.packing import DocumentPlaces
from ..errors import ConfigError, listed
from .finished import FinishedDataset


class Dataset:
    """The documents of a dataset, as NumPy arrays of ids. Packing is undone: each item is one document."""

    def __init__(self, finished: FinishedDataset, split: str | None) -> None:
        finished.require_sound(split)
        #: The parsed manifest.json.
        self.manifest = finished.manifest_json
        self._packing = finished.manifest.packing
        self._shards = [shard for shard in finished.shards if split in (None, shard.split)]
        if not self._shards:
            splits = listed(dict.fromkeys(shard.split for shard in finished.shards))
            raise ConfigError(f"{finished.folder} has no split {split!r}. It has {splits}.")
        self._first_rows = np.cumsum([0, *(shard.documents for shard in self._shards)])
        self._indexes: dict[int, tuple[pa.Table, DocumentPlaces]] = {}
        self._open_ids: tuple[int, np.ndarray] | None = None
        self._open_mask: tuple[int, np.ndarray] | None = None

    def __len__(self) -> int:
        return int(self._first_rows[-1])

    def __getitem__(self, row: int) -> np.ndarray:
        shard, within = self._locate(row)
        opened = self._open_ids
        if opened is None or opened[0] != shard:
            opened = self._open_ids = shard, self._shards[shard].ids()
        return self._index(shard)[1].take(opened[1], within)

    def loss_mask(self, row: int) -> np.ndarray:
        """For each of a document's ids, 1 if it is trained and 0 if not. All are 1 in a dataset without a mask."""
        shard, within = self._locate(row)
        opened = self._open_mask
        if opened is None or opened[0] != shard:
            opened = self._open_mask = shard, self._shards[shard].mask()
        return self._index(shard)[1].take(opened[1], within)

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.__getitem__, range(len(self)))

    def source(self, row: int) -> dict[str, Any]:
        """Where a document came from: `file`, and as `position` its line or row from 1, or its sample key."""
        shard, within = self._locate(row)
        place = self._shards[shard].origin(self._index(shard)[0], within)
        return {"file": place.path, "position": place.position or None}  # rows from ordinary elements have none

    def _locate(self, row: int) -> tuple[int, int]:
        if isinstance(row, slice):
            raise TypeError("A dataset takes one row number at a time, not a slice.")
        if not -len(self) <= row < len(self):
            raise IndexError(f"row {row:,} is not among the dataset's {len(self):,}")
        shard = int(self._first_rows.searchsorted(row % len(self), "right")) - 1
        return shard, row % len(self) - int(self._first_rows[shard])

    def _index(self, shard: int) -> tuple[pa.Table, DocumentPlaces]:
        if (known := self._indexes.get(shard)) is None:
            if len(self._indexes) >= 64:
                self._indexes.clear()
            index = self._shards[shard].index()
            known = self._indexes[shard] = index, self._packing.places(index)
        return known


def open_dataset(path: str | os.PathLike[str], split: str | None = None) -> Dataset:
    """Opens a folder that `WriteDataset` finished, without Beam. Without `split`, all splits, train first.

    >>> documents = open_dataset("out")
    >>> documents[0], documents.source(0)
    """
    return Dataset(FinishedDataset(path), split)
