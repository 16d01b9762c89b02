"""Shards whose ids are written once, while they are staged.

Even shards can be cut only when all tokens have been counted. An uneven one ends where a task's input ends, or where
the next batch would not fit, which a worker can tell by itself. So the worker writes the ids end to end into a file of
their own, and hashes it. Planning makes the same cuts from the receipts, and the file then only needs its name.

After a resume, or if a runner deals out a task's batches one by one, a shard's ids may lie in several files. They are
then copied like any staged rows, so the dataset is the same.
"""

import contextlib
import dataclasses
import itertools
import uuid
from collections.abc import Hashable, Iterator, Sequence

from .. import storage
from ..data.provenance import NO_TASK
from ..dataset.manifest import HashedFile
from ..outputs.shard_format import ShardInfo
from .id_spans import IdSpan, id_bytes
from .staged_files import BYTES, TOKENS, StagedRows, UnstagedRows
from .workspace import HashingWriter, Workspace


class _Filling:
    """Follows the tables of a split in their order, and says where each shard begins."""

    def __init__(self, limits: tuple[int, int]) -> None:
        self._limits = limits
        self._task: Hashable = None
        self._tokens = self._bytes = 0

    def begins_shard(self, task: Hashable, tokens: int, size: int) -> bool:
        most_tokens, most_bytes = self._limits
        begins = task != self._task or self._tokens + tokens > most_tokens or self._bytes + size > most_bytes
        if begins:
            self._task, self._tokens, self._bytes = task, 0, 0
        self._tokens, self._bytes = self._tokens + tokens, self._bytes + size
        return begins


def uneven_runs(ordered: Sequence[StagedRows], limits: tuple[int, int]) -> Iterator[list[StagedRows]]:
    """Gives the tables of each shard. A run that is past the limits, such as one huge table, must be cut further."""
    filling, run = _Filling(limits), list[StagedRows]()
    for rows in ordered:
        _, tokens, size = (0, 0, 0) if rows.task == NO_TASK else rows.sizes().sum(axis=0).tolist()
        if filling.begins_shard((rows.file_base, rows.task), tokens, size) and run:
            yield run
            run = []
        run.append(rows)
    yield run


@dataclasses.dataclass(frozen=True)
class IdsFile:
    """The note of a staged file of ids, which is saved after that file."""

    file: HashedFile
    launch: str


class IdsWriter:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._filling = workspace, _Filling(workspace.output.limits)
        self._unfinished = contextlib.ExitStack()
        self._file: HashingWriter | None = None

    def add(self, reader: int, rows: UnstagedRows) -> UnstagedRows:
        """Writes the ids, and gives the rows, which now say where their ids are."""
        column = self._workspace.output.tokens.ids
        if rows.task == NO_TASK or (content := id_bytes(rows.table, column)) is None:
            return rows
        tokens, size = (int(rows.table[name].to_numpy().sum()) for name in (TOKENS, BYTES))
        if self._filling.begins_shard((reader, rows.task), tokens, size) or self._file is None:
            self.close()
            path = f"ids/{reader + 1}-{rows.task:06d}-{uuid.uuid4().hex[:12]}"
            self._file = HashingWriter(self._unfinished.enter_context(self._workspace.stage(path)), path)
        span = IdSpan.of(rows.table, column, content, self._file.path, self._file.tell())
        self._file.write(content)
        return rows._replace(ids=span)

    def close(self) -> None:
        file, self._file = self._file, None
        self._unfinished.close()
        if file is not None:
            self._workspace.save(f"{file.path}.json", IdsFile(file.written(), self._workspace.launch.id))


def finished_ids(workspace: Workspace, tables: Sequence[StagedRows], shard: ShardInfo) -> IdsFile | None:
    """Finds the staged file that has the ids of the shard of these tables, and no others, if there is one."""
    spans = [rows.ids for rows in tables if rows.ids and not rows.ids.is_in_input]
    if len(spans) < len(tables) or spans[0].start or spans[0].id_type != shard.id_type.name:
        return None
    if any((later.path, later.start) != (earlier.path, earlier.end) for earlier, later in itertools.pairwise(spans)):
        return None
    found, size = workspace.find(f"{spans[0].path}.json", IdsFile), shard.token_count * shard.id_type.itemsize
    stored = found and storage.stat(spans[0].place(workspace.folder).path)
    return found if found and stored and found.file.bytes == stored.size == spans[-1].end == size else None
