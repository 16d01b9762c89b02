"""Checks a finished dataset against its manifest, and its files against each other."""

import concurrent.futures
import hashlib
import os
from collections.abc import Iterable, Iterator

from .. import storage
from ..errors import DataError
from ..outputs import FORMAT_NAMES, format_named
from .consistency import folder_faults, manifest_faults
from .finished import FinishedDataset
from .folder import is_present
from .manifest import DataFile, HashedFile, Manifest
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
    for file in shard.row_files():
        if (file.rows, file.tokens) != (len(row_lengths), shard.tokens):
            yield f"{file.path}: the manifest's rows and tokens are not those of the index"
        stem = stem_of(file)
        for extension, fault in format_named(file.format).faults(f"{shard.folder}/{stem}", shard.info, row_lengths):
            yield f"{stem}{extension}: {fault}"
        if shard.tokens:
            yield from _id_faults(manifest, shard, file)


def _id_faults(manifest: Manifest, shard: Shard, file: DataFile) -> Iterator[str]:
    if (ids := shard.ids_in(file)) is None:
        return
    if len(ids) != shard.tokens:
        yield f"{file.path}: has {len(ids):,} tokens, and the manifest says {shard.tokens:,}"
    elif manifest.tokenizer and ids.max() >= manifest.tokenizer.vocab_size:
        yield f"{file.path}: has the id {ids.max()}, which the tokenizer does not have"
