"""The result of a task that writes files of the dataset."""

import dataclasses
import hashlib
import itertools

from .. import storage
from ..dataset.folder import all_present
from ..dataset.manifest import DataFile, HashedFile, IndexFile, ListKind, RejectsFile
from .launch import Launch
from .workspace import Workspace


@dataclasses.dataclass(frozen=True)
class Published:
    """What one task adds to the manifest."""

    files: list[DataFile] = dataclasses.field(default_factory=list)
    indexes: list[IndexFile] = dataclasses.field(default_factory=list)
    lists: dict[ListKind, list[RejectsFile]] = dataclasses.field(default_factory=dict)
    untrained_tokens: int = 0  # that a trainer could have learned from

    def is_present(self, launch: Launch) -> bool:
        files = [*self.files, *self.indexes, *itertools.chain(*self.lists.values())]
        if not all_present(launch.shards_folder, files):
            return False
        return storage.is_url(launch.path) or all(_has_its_hash(Workspace(launch), file) for file in files)


def _has_its_hash(workspace: Workspace, file: HashedFile) -> bool:
    """Hashes the file once in a launch, though a shard is asked after for each staged file that went into it."""
    launch, note = workspace.launch, f"hashed/{hashlib.sha256(repr(file).encode()).hexdigest()}.json"
    if workspace.find(note, str) != launch.id:
        with open(f"{launch.shards_folder}/{file.path}", "rb") as stream:
            if hashlib.file_digest(stream, "sha256").hexdigest() != file.sha256:
                return False
        workspace.save(note, launch.id)
    return True
