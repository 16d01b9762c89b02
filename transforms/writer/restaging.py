"""What deduplicating and mixing share: tasks that stage some tables anew, with rows left out or repeated."""

import contextlib
import dataclasses
import uuid
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from .. import storage
from ..dataset.folder import all_present
from ..dataset.manifest import StoredFile
from .launch import Launch
from .soundness import are_sound
from .staged_files import StagedRows, UnstagedRows, write_staged
from .totals import FileChange
from .workspace import Workspace


class Ranked(NamedTuple):
    """Staged rows, and their place in the order."""

    rank: tuple[int, ...]
    rows: StagedRows


class Unwritten(NamedTuple):
    rank: tuple[int, ...]
    table: pa.Table
    made_from: StagedRows


@dataclasses.dataclass(frozen=True)
class Restaged:
    tables: list[Ranked] = dataclasses.field(default_factory=list)
    changes: list[FileChange] = dataclasses.field(default_factory=list)
    duplicates: list[Ranked] = dataclasses.field(default_factory=list)
    files: list[StoredFile] = dataclasses.field(default_factory=list)

    def is_present(self, launch: Launch) -> bool:
        """Tables that needed no change are still in their first files."""
        earlier = {table.rows.path for table in self.tables} - {file.path for file in self.files}
        return (
            all_present(launch.staging, self.files)
            and all(storage.stat(f"{launch.staging}/{path}") for path in earlier)
            and are_sound(launch.staging, (table.rows for table in (*self.tables, *self.duplicates)))
        )


class Restager:
    """Writes one task's tables to one file, and collects its result."""

    def __init__(self, workspace: Workspace, path: str, stream: BinaryIO) -> None:
        self._output, self._path, self._stream = workspace.output, path, stream
        self.result = Restaged()

    def add_rows(self, unwritten: Sequence[Unwritten]) -> None:
        """In a job that shuffles, each table must be sorted by its keys."""
        filled = [it for it in unwritten if it.table.num_rows]
        unstaged = [UnstagedRows(it.made_from.split, it.table, len(it.made_from.sizes())) for it in filled]
        staged = write_staged(self._stream, self._path, unstaged, self._output, self._output.first_level)
        self.result.tables.extend(Ranked(it.rank, rows) for it, rows in zip(filled, staged, strict=True))

    def add_duplicates(self, rank: tuple[int, ...], listing: UnstagedRows) -> None:
        (staged,) = write_staged(self._stream, self._path, [listing], self._output, None)
        self.result.duplicates.append(Ranked(rank, staged))


@contextlib.contextmanager
def restaging(workspace: Workspace, folder: str, number: int) -> Iterator[Restager]:
    path = f"{folder}/{number:06d}-{uuid.uuid4().hex[:12]}"
    with workspace.stage(path) as stream:
        yield (restager := Restager(workspace, path, stream))
        workspace.stop_if_finished()
        restager.result.files.append(StoredFile(path, stream.tell()))


def in_rank_order(tables: Sequence[Ranked]) -> list[StagedRows]:
    return [table.rows for table in sorted(tables, key=lambda table: table.rank)]
