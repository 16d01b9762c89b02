"""Checks a finished dataset against its manifest, its files against each other, and its splits for leaks."""

import collections
import concurrent.futures
import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator

import numpy as np

from .. import storage
from ..data.masks import count_trained
from ..errors import DataError
from ..outputs import FORMAT_NAMES, format_named
from .consistency import folder_faults, manifest_faults
from .finished import FinishedDataset
from .folder import TRAIN, blaming, is_present
from .manifest import DataFile, HashedFile, Manifest, MaskRecord
from .shard import Excerpts, MissingColumn, Shard

_PROBES = 8
_MIXING = np.uint64(0x9E3779B97F4A7C15)


def find_faults(dataset: FinishedDataset) -> list[str]:
    """Reads every file, and lists what is wrong. Each fault names its file."""
    manifest, folder = dataset.manifest, dataset.folder
    faults = manifest_faults(manifest, dataset.manifest_json) + folder_faults(folder, manifest)
    if not {file.format for file in manifest.files} <= set(FORMAT_NAMES):
        return faults
    with concurrent.futures.ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        by_shard = pool.map(lambda shard: _faults_of(manifest, shard), dataset.shards)
        faults += [fault for found in by_shard for fault in found]
    others = [*manifest.split_files, *itertools.chain(*manifest.lists.values())]
    return faults + _hash_faults(folder, [file for file in others if is_present(folder, file)])


def _hash_faults(folder: str, files: Iterable[HashedFile]) -> list[str]:
    faults = []
    for listed in files:
        with storage.open_read(f"{folder}/{listed.path}") as stream:
            if hashlib.file_digest(stream, "sha256").hexdigest() != listed.sha256:  # type: ignore[call-overload]
                faults.append(f"{listed.path}: its SHA-256 is not the manifest's")
    return faults


def _faults_of(manifest: Manifest, shard: Shard) -> list[str]:
    files = [shard.index_file, *shard.files]
    present = [file for file in files if is_present(shard.folder, file)]  # the others have been named
    if (changed := _hash_faults(shard.folder, present)) or len(present) < len(files):
        return changed
    try:
        return list(_shard_faults(manifest, shard))
    except DataError as error:
        return [error.reason]
    except FileNotFoundError as error:  # nor does the manifest list it
        return [f"{error.filename or error}: missing"]


def _shard_faults(manifest: Manifest, shard: Shard) -> Iterator[str]:
    index = shard.index()
    if (index.num_rows, index["tokens"].to_numpy().sum()) != (shard.documents, shard.tokens):
        yield f"{shard.index_file.path}: its rows and tokens are not the manifest's"
    row_lengths = manifest.packing.row_lengths(index)
    if manifest.pack_length and row_lengths.max(initial=0) > manifest.pack_length:
        yield f"{shard.index_file.path}: it puts more than {manifest.pack_length:,} tokens into a row"
    for file in shard.row_files():
        if (file.rows, file.tokens) != (len(row_lengths), shard.tokens):
            yield f"{file.path}: the manifest's rows and tokens are not those of the index"
        stem = shard.stem_of(file)
        for extension, fault in format_named(file.format).faults(stem, shard.info, row_lengths):
            yield f"{stem.removeprefix(f'{shard.folder}/')}{extension}: {fault}"
        if shard.tokens:
            yield from _id_faults(manifest, shard, file)
        if manifest.mask and _should_have_mask(manifest, manifest.mask, file):
            yield from _mask_faults(shard, file, manifest.packing.sequence_starts(index))


def _should_have_mask(manifest: Manifest, mask: MaskRecord, file: DataFile) -> bool:
    format = format_named(file.format)
    is_left_out = format.holds_columns and manifest.columns and mask.column not in manifest.columns
    return format.holds_mask and not is_left_out


def _mask_faults(shard: Shard, file: DataFile, sequence_starts: np.ndarray) -> Iterator[str]:
    with blaming(shard.folder, file):
        mask = format_named(file.format).read_mask(shard.stem_of(file), shard.info)
    expected = shard.index_file.trained_tokens or 0
    if mask is None:
        yield f"{file.path}: has no loss mask"
    elif len(mask) != shard.tokens:
        yield f"{file.path}: its loss mask has {len(mask):,} values, and the manifest says {shard.tokens:,} tokens"
    elif mask.min(initial=0) < 0 or mask.max(initial=0) > 1:
        yield f"{file.path}: its loss mask has a value that is neither 0 nor 1"
    elif (trained := count_trained(mask, sequence_starts)) != expected:
        yield f"{file.path}: its loss mask trains {trained:,} tokens, and the manifest says {expected:,}"


def _id_faults(manifest: Manifest, shard: Shard, file: DataFile) -> Iterator[str]:
    if (ids := shard.ids_in(file)) is None:
        return
    if len(ids) != shard.tokens:
        yield f"{file.path}: has {len(ids):,} tokens, and the manifest says {shard.tokens:,}"
    elif manifest.tokenizer and ids.max() >= manifest.tokenizer.vocab_size:
        yield f"{file.path}: has the id {ids.max()}, which the tokenizer does not have"


class _Documents:
    """A shard's documents that have tokens. Each has a quick fingerprint, so that few of train's need a real hash."""

    def __init__(self, shard: Shard) -> None:
        index = shard.index()
        (self._ids,) = Excerpts(shard, index, "ids").read([range(shard.tokens)])
        self._places = shard.info.packing.places(index)
        lengths = index["tokens"].to_numpy()
        self._numbers = np.flatnonzero(lengths)
        first = self._numbers if shard.info.packing.keeps_order else np.take(self._places.firsts, self._numbers)
        starts = self._places.starts[first]
        reach = self._places.ends[first] - starts - 1
        self.fingerprints = lengths[self._numbers].astype(np.uint64)
        for probe in range(_PROBES):
            probed = self._ids[starts + reach * probe // (_PROBES - 1)]
            self.fingerprints = self.fingerprints * _MIXING + probed.astype(np.uint64)

    def digests(self, wanted: np.ndarray | slice = slice(None)) -> np.ndarray:
        every = (self._places.take(self._ids, number) for number in self._numbers[wanted].tolist())
        return np.array([hashlib.sha256(ids.astype("<u4").tobytes()).digest() for ids in every], "S16")


def count_leaks(dataset: FinishedDataset) -> dict[str, int]:
    """Counts the documents of each held-out split that are also in train. It reads the ids of every shard."""
    shards = [shard for shard in dataset.shards if shard.tokens]
    held_out = [shard for shard in shards if shard.split != TRAIN]
    try:
        hashed = [(held.fingerprints, held.digests()) for held in map(_Documents, held_out)]
    except MissingColumn:
        return {}
    if not hashed:
        return {}
    fingerprints, digests = zip(*hashed, strict=True)
    suspects, leaked = np.unique(np.concatenate(fingerprints)), [np.zeros(0, "S16")]
    for documents in (_Documents(shard) for shard in shards if shard.split == TRAIN):
        nearest = suspects[np.minimum(suspects.searchsorted(documents.fingerprints), len(suspects) - 1)]
        leaked.append(np.unique(documents.digests(nearest == documents.fingerprints)))

    in_train, counts = np.unique(np.concatenate(leaked)), collections.Counter[str]()
    for shard, of_shard in zip(held_out, digests, strict=True):
        counts[shard.split] += int(np.isin(of_shard, in_train).sum())
    return dict(counts)
