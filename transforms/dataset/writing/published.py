"""The result of a task that writes files of the dataset."""

import dataclasses
import itertools

from ..folder import ListKind, all_present
from ..manifest import DataFile, IndexFile, RejectsFile
from .launch import Launch


@dataclasses.dataclass(frozen=True)
class Published:
    """What one task adds to the manifest."""

    files: list[DataFile] = dataclasses.field(default_factory=list)
    indexes: list[IndexFile] = dataclasses.field(default_factory=list)
    lists: dict[ListKind, list[RejectsFile]] = dataclasses.field(default_factory=dict)
    untrained_tokens: int = 0  # that a trainer could have learned from

    def is_present(self, launch: Launch) -> bool:
        return all_present(launch.shards_folder, [*self.files, *self.indexes, *itertools.chain(*self.lists.values())])
