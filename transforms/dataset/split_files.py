"""The files that describe all shards of a split, or of the dataset. Each follows from the manifest's `files`."""

import collections
import posixpath
from collections.abc import Collection, Iterable, Sequence

from ..data.layout import DATASET_CARD
from ..data.tokens import TokenColumns
from ..outputs import dataset_card, format_named
from ..outputs.shard_format import RowFile, ShardFormat
from .folder import before_number
from .manifest import DataFile


def _describing(format: ShardFormat, path: str) -> str | None:
    if format.split_file and path.endswith(format.extensions[0]):
        return posixpath.join(posixpath.dirname(path), format.split_file)
    return None


def split_file_paths(formats: Collection[ShardFormat], shard_paths: list[str]) -> list[str]:
    paths = {found for format in formats for path in shard_paths if (found := _describing(format, path))}
    has_card = any(format_named(name) in formats for name in dataset_card.LOADABLE)
    return sorted(paths | {DATASET_CARD} if has_card else paths)


def split_file_contents(files: Sequence[DataFile], tokens: TokenColumns) -> dict[str, bytes]:
    """Gives the content of each, by its path. `files` are in the order of their shards."""
    described = collections.defaultdict(list)
    for file in files:
        if path := _describing(format_named(file.format), file.path):
            described[path, file.format].append(RowFile(posixpath.basename(file.path), file.bytes, file.rows))
    contents = {path: format_named(name).describe_split(shards, tokens) for (path, name), shards in described.items()}
    if patterns := {name: _patterns(name, files) for name in dataset_card.offered(file.format for file in files)}:
        contents[DATASET_CARD] = dataset_card.card(patterns, dataset_card.digest_of(file.sha256 for file in files))
    return contents


def _patterns(format_name: str, files: Iterable[DataFile]) -> dict[str, str]:
    """Gives a pattern for each split that has shards, which matches those of this format."""
    format = format_named(format_name)
    name = f"{before_number(format.prefix)}[0-9]*{format.extensions[0]}"
    return {file.split: posixpath.join(posixpath.dirname(file.path), name) for file in files}
