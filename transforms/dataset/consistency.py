"""What can be found wrong with a dataset without reading its shards. Each fault names its file."""

import collections
import dataclasses
import hashlib
import re
from collections.abc import Iterator

import numpy as np

from .. import storage
from ..data.documents import Json
from ..data.layout import DATASET_CARD, MANIFEST
from ..errors import quoted
from ..outputs import FORMAT_NAMES, format_named
from ..outputs.shard_format import ShardFormat, ShardInfo
from .folder import TRAIN, before_number, index_path, shard_stem
from .manifest import Counts, DataFile, HashedFile, IndexFile, Manifest, checksum_of
from .split_files import split_file_contents, split_file_paths


def manifest_faults(manifest: Manifest, document: Json) -> list[str]:
    """Checks the manifest against itself, and its checksum against the document as it is stored."""
    faults = [*_total_faults(manifest), *_order_faults(manifest), *_coverage_faults(manifest)]
    if manifest.tokenizer and manifest.tokenizer.id_type != manifest.id_type:
        faults.append(f"id_type is {manifest.id_type}, and the tokenizer's is {manifest.tokenizer.id_type}")
    if manifest.checksum != checksum_of({"checked_keys": manifest.checked_keys} | document):
        faults.append("it has been changed since it was written")
    return [f"{MANIFEST}: {fault}" for fault in faults]


def _total_faults(manifest: Manifest) -> Iterator[str]:
    if not manifest.counts.is_balanced:
        yield "read is not written + filtered + rejected"
    for file in manifest.inputs:
        if not file.is_balanced:
            yield f"read is not written + filtered + rejected for {file.path}"
    sums = {
        "inputs": dataclasses.asdict(Counts.of_all(manifest.inputs)),
        "indexes": {
            "written": sum(index.rows for index in manifest.indexes),
            "tokens": sum(index.tokens for index in manifest.indexes),
        },
        "rejects": {"rejected": manifest.records_in("rejects")},
        "reasons": {"filtered": sum(filtered.records for filtered in manifest.filtered)},
        "sources": dataclasses.asdict(Counts.of_all(manifest.sources)),
    }
    trained = sum(index.trained_tokens or 0 for index in manifest.indexes)
    if manifest.mask and manifest.mask.trained_tokens != trained:
        yield f"mask.trained_tokens is {manifest.mask.trained_tokens:,}, and the indexes add up to {trained:,}"
    totals = dataclasses.asdict(manifest.counts)
    for files, counts in sums.items():
        for name, found in counts.items():
            if found != totals[name]:
                yield f"counts.{name} is {totals[name]:,}, and the {files} add up to {found:,}"


def _order_faults(manifest: Manifest) -> Iterator[str]:
    """Checks the order of the indexes, which is the order of the documents."""
    sizes = collections.Counter(index.split for index in manifest.indexes)
    expected = [(split, n) for split in (TRAIN, *sorted(manifest.held_out_splits)) for n in range(sizes[split])]
    if not expected or [(index.split, index.shard) for index in manifest.indexes] != expected:
        yield "the indexes are not those of each split's shards, in order"
    for index in manifest.indexes:
        if index.path != index_path(index.split, index.shard):
            yield f"{index.path} is not the index of {index.split} shard {index.shard}"


def _coverage_faults(manifest: Manifest) -> Iterator[str]:
    """Checks that each shard has every file of every format that the job asked for, and that there are no others."""
    names = manifest.format_names
    if unknown := [name for name in (*names, *(file.format for file in manifest.files)) if name not in FORMAT_NAMES]:
        yield f"this version of tokenbeam does not know the format {quoted(unknown[0])}. Upgrade it"
        return
    expected: dict[str, tuple[str, IndexFile]] = {}
    has_splits = bool(manifest.held_out_splits)
    for name, format in zip(names, map(format_named, names), strict=True):
        for index in manifest.indexes:
            stem = shard_stem(format.prefix, index.split if has_splits else None, index.shard)
            expected |= {stem + extension: (name, index) for extension in format.extensions_of(manifest.token_columns)}
    for file in manifest.files:
        if file.path in expected:
            yield from _entry_faults(manifest, file, *expected.pop(file.path))
        else:
            yield f"it lists {file.path}, which belongs to no shard"
    yield from (f"it does not list {path}" for path in expected)
    yield from _split_file_faults(manifest)


def _split_file_faults(manifest: Manifest) -> Iterator[str]:
    expected = split_file_contents(manifest.files, manifest.token_columns)
    expected.pop(DATASET_CARD, None)  # it is for another library, and differs between releases
    for file in (file for file in manifest.split_files if file.path != DATASET_CARD):
        if (content := expected.pop(file.path, None)) is None:
            yield f"it lists {file.path}, which belongs to no split"
        elif (file.bytes, file.sha256) != (len(content), hashlib.sha256(content).hexdigest()):
            yield f"the entry for {file.path} is not that of a file which describes the shards beside it"
    yield from (f"it does not list {path}" for path in expected)


def _entry_faults(manifest: Manifest, file: DataFile, format_name: str, index: IndexFile) -> Iterator[str]:
    if (file.format, file.split, file.shard, file.tokens) != (format_name, index.split, index.shard, index.tokens):
        yield f"the entry for {file.path} does not agree with the one for {index.path}"
    elif file.path.endswith((format := format_named(format_name)).extensions[0]):
        size = format.file_bytes(ShardInfo(manifest.token_columns, np.dtype(manifest.id_type), file.tokens))
        if size not in (None, file.bytes):
            yield f"the size of {file.path} is not that of {file.tokens:,} ids of type {manifest.id_type}"


def folder_faults(folder: str, manifest: Manifest, split: str | None = None, with_card: bool = True) -> list[str]:
    """Lists files that are missing or have another size, and strays that a trainer's glob would pick up."""
    shards: list[DataFile | IndexFile] = [*manifest.files, *manifest.indexes]
    wanted: list[HashedFile] = [file for file in shards if file.split == split] if split else manifest.listed_files
    formats = [format_named(name) for name in manifest.format_names if name in FORMAT_NAMES]
    if split:
        describing = split_file_paths(formats, [file.path for file in wanted])
        wanted += [file for file in manifest.split_files if file.path in describing]
    wanted = [file for file in wanted if with_card or file.path != DATASET_CARD]
    present = storage.stat_all(f"{folder}/{file.path}" for file in wanted)
    faults = []
    for file in wanted:
        if (found := present.get(f"{folder}/{file.path}")) is None:
            faults.append(f"{file.path}: missing")
        elif found.size != file.bytes:
            faults.append(f"{file.path}: has {found.size:,} bytes, and the manifest says {file.bytes:,}")
    return faults + [f"{path}: is not in the manifest" for path in _unlisted(folder, manifest, formats, split)]


def _unlisted(folder: str, manifest: Manifest, formats: list[ShardFormat], split: str | None) -> list[str]:
    endings = {format: "|".join(map(re.escape, format.extensions_of(manifest.token_columns))) for format in formats}
    names = [rf"{re.escape(before_number(format.prefix))}\d+({endings[format]})" for format in formats]
    splits = "|".join(map(re.escape, [split] if split else [TRAIN, *manifest.held_out_splits]))
    patterns = [rf"(({splits})/)?({'|'.join(names)})", rf"_index/({splits})-\d+\.arrow"]
    if not split:
        patterns.append(rf"(?P<kind>{'|'.join(manifest.lists)})/(?P=kind)-\d+\.jsonl")
    is_like_ours, listed = re.compile("|".join(patterns)).fullmatch, {file.path for file in manifest.listed_files}
    try:
        present = [file.path[len(folder) + 1 :] for file in storage.list_tree(folder, depth=2)]
    except PermissionError:  # reading a dataset needs no right to list it
        return []
    return sorted(path for path in present if path not in listed and is_like_ours(path))
