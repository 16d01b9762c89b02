"""Writes the files that describe all shards of a split, once every shard is there."""

from collections.abc import Sequence

from ..data.tokens import TokenColumns
from ..dataset.manifest import DataFile, HashedFile
from ..dataset.split_files import split_file_contents
from .workspace import Workspace


def write_split_files(workspace: Workspace, files: Sequence[DataFile], tokens: TokenColumns) -> list[HashedFile]:
    written = []
    for path, content in split_file_contents(files, tokens).items():
        with workspace.publish(path) as file:
            file.write(content)
        written.append(file.written())
    return written
