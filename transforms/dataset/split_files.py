"""The files that describe all shards of a split, and lie beside them. Each follows from the manifest's `files`."""

import collections
import posixpath
from collections.abc import Iterable

from ..data.tokens import TokenColumns
from ..outputs import format_named
from ..outputs.shard_format import RowFile, ShardFormat
from .manifest import DataFile


def _describing(format: ShardFormat, path: str) -> str | None:
    if format.split_file and path.endswith(format.extensions[0]):
        return posixpath.join(posixpath.dirname(path), format.split_file)
    return None


def split_file_paths(formats: Iterable[ShardFormat], shard_paths: list[str]) -> list[str]:
    return sorted({it for format in formats for path in shard_paths if (it := _describing(format, path))})


def split_file_contents(files: Iterable[DataFile], tokens: TokenColumns) -> dict[str, bytes]:
    """By their paths. `files` are in the order of their shards."""
    described = collections.defaultdict(list)
    for file in files:
        if path := _describing(format_named(file.format), file.path):
            described[path, file.format].append(RowFile(posixpath.basename(file.path), file.bytes, file.rows))
    return {path: format_named(name).describe_split(shards, tokens) for (path, name), shards in described.items()}
