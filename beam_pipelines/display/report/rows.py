"""How the documents lie in splits and in packed rows."""

from typing import NamedTuple

from transforms.dataset import FinishedDataset


class Split(NamedTuple):
    name: str
    shards: int
    documents: int
    tokens: int


class Packing(NamedTuple):
    is_best_fit: bool
    length: int
    rows: int
    empty_places: int
    waste: float


def splits_of(dataset: FinishedDataset) -> list[Split]:
    """With those that no document fell into."""
    splits = []
    for name in dict.fromkeys([*(shard.split for shard in dataset.shards), *dataset.manifest.held_out_splits]):
        own = [shard for shard in dataset.shards if shard.split == name]
        splits.append(Split(name, len(own), sum(it.documents for it in own), sum(it.tokens for it in own)))
    return splits


def packing_of(dataset: FinishedDataset) -> Packing | None:
    """From the shards' entries, since release 0.1.0 recorded no totals."""
    manifest = dataset.manifest
    if not manifest.pack_length:
        return None
    rows = sum(shard.files[0].rows for shard in dataset.shards)
    places = rows * manifest.pack_length
    empty = places - manifest.counts.tokens
    return Packing(manifest.pack_method == "best_fit", manifest.pack_length, rows, empty, empty / max(places, 1))
