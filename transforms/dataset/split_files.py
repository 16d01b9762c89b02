"""The files that describe all shards of a split, or of the dataset. Each follows from the manifest's `files`."""

import collections
import json
import posixpath
from collections.abc import Collection, Iterable, Mapping, Sequence

from ..data.layout import DATASET_CARD
from ..data.tokens import TokenColumns
from ..outputs import format_named
from ..outputs.shard_format import RowFile, ShardFormat
from ..outputs.trl import by_their_names
from .folder import before_number
from .manifest import DataFile, digest_of

#: The formats that each loader of `datasets` reads. One folder has one loader, so the first that applies is taken.
_FORMATS_BY_LOADER = (("parquet", "trl", "megatron_bridge"), ("jsonl",), ("webdataset",))


def _describing(format: ShardFormat, path: str) -> str | None:
    if format.split_file and path.endswith(format.extensions[0]):
        return posixpath.join(posixpath.dirname(path), format.split_file)
    return None


def split_file_paths(formats: Collection[ShardFormat], shard_paths: list[str]) -> list[str]:
    paths = {found for format in formats for path in shard_paths if (found := _describing(format, path))}
    has_card = any(format_named(name) in formats for names in _FORMATS_BY_LOADER for name in names)
    return sorted(paths | {DATASET_CARD} if has_card else paths)


def split_file_contents(files: Sequence[DataFile], tokens: TokenColumns) -> dict[str, bytes]:
    """Gives the content of each, by its path. `files` are in the order of their shards."""
    described = collections.defaultdict(list)
    for file in files:
        if path := _describing(format_named(file.format), file.path):
            described[path, file.format].append(RowFile(posixpath.basename(file.path), file.bytes, file.rows))
    contents = {path: format_named(name).describe_split(shards, tokens) for (path, name), shards in described.items()}
    if patterns := {name: _patterns(name, files) for name in _offered(file.format for file in files)}:
        contents[DATASET_CARD] = _card(patterns, digest_of(files))
    return contents


def _patterns(format_name: str, files: Iterable[DataFile]) -> dict[str, str]:
    """Gives a pattern for each split that has shards, which matches those of this format."""
    format = format_named(format_name)
    name = f"{before_number(format.prefix)}[0-9]*{format.extensions[0]}"
    return {file.split: posixpath.join(posixpath.dirname(file.path), name) for file in files}


def _offered(format_names: Iterable[str]) -> list[str]:
    """Chooses the formats that the card offers, each as a config of its name. The first is the default."""
    given = set(format_names)
    return next((found for names in _FORMATS_BY_LOADER if (found := [name for name in names if name in given])), [])


def _card(patterns: Mapping[str, Mapping[str, str]], digest: str) -> bytes:
    """Gives the file that tells `datasets.load_dataset` which files are in which split. `patterns` are by format.

    The library keys its cache by the card and by the folder's last name. So without a digest of the shards in the
    card, it would give the rows of an earlier dataset, or of another folder's.
    """
    lines = ["configs:"]
    for number, (name, by_split) in enumerate(patterns.items()):
        lines += [f"- config_name: {name}", f"  default: {json.dumps(number == 0)}"]
        lines += [f"  description: Written by tokenbeam, with the digest {digest}", "  data_files:"]
        for split, pattern in by_their_names(by_split).items():
            lines += [f"  - split: {json.dumps(split, ensure_ascii=False)}"]
            lines += [f"    path: {json.dumps(pattern, ensure_ascii=False)}"]
    return "".join(f"{line}\n" for line in lines).encode()
