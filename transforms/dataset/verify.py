"""Checks a finished dataset against its manifest, and its files against each other."""

import concurrent.futures
import hashlib
import os
from collections.abc import Iterable, Iterator

import numpy as np

from .. import storage
from ..data.aligned import count_trained
from ..errors import DataError
from ..outputs import FORMAT_NAMES, format_named
from .consistency import folder_faults, manifest_faults
from .finished import FinishedDataset
from .folder import is_present
from .manifest import DataFile, HashedFile, Manifest, MaskRecord
from .shard import Shard, stem_of


def find_faults(dataset: FinishedDataset) -> list[str]:
    """Each fault names its file."""
    manifest, folder = dataset.manifest, dataset.folder
    faults = manifest_faults(manifest, dataset.manifest_json) + folder_faults(folder, manifest)
    if not {file.format for file in manifest.files} <= set(FORMAT_NAMES):
        return faults
    with concurrent.futures.ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        by_shard = pool.map(lambda shard: _faults_of(manifest, shard), dataset.shards)
        faults += [fault for found in by_shard for fault in found]
    others = [*manifest.split_files, *manifest.list_files]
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
        stem = stem_of(file)
        for extension, fault in format_named(file.format).faults(f"{shard.folder}/{stem}", shard.info, row_lengths):
            yield f"{stem}{extension}: {fault}"
        if shard.tokens:
            yield from _id_faults(manifest, shard, file)
        if manifest.mask and _should_have_mask(manifest, manifest.mask, file):
            yield from _mask_faults(shard, file, manifest.packing.sequence_starts(index))


def _should_have_mask(manifest: Manifest, mask: MaskRecord, file: DataFile) -> bool:
    format = format_named(file.format)
    is_left_out = format.holds_columns and manifest.columns and mask.column not in manifest.columns
    return format.holds_mask and not is_left_out


def _mask_faults(shard: Shard, file: DataFile, sequence_starts: np.ndarray) -> Iterator[str]:
    mask, expected = shard.mask_in(file), shard.index_file.trained_tokens or 0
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
