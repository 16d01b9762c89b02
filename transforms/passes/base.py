"""A pass reads staged rows and stages others.

Its `run` is a generator. Each time that it yields a round of tasks, the workers do those, and it is sent their results.
It is run again from its start for each round, on whichever worker plans that round, so it must yield the same tasks
each time. A task's result is remembered for a resume, and the rows that it takes or leaves are counted in the balance.
"""

import abc
import contextlib
import dataclasses
import hashlib
import json
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa

from ..data.columns import with_column
from ..data.documents import to_document
from ..data.rejects import Filter, FilteredRows
from ..data.take import take_rows
from ..dataset.folder import TRAIN
from ..writer.lists import list_of_filtered
from ..writer.reuse import are_usable
from ..writer.selection import Selected
from ..writer.shard_cuts import group_by_size
from ..writer.staged_files import (
    FILE,
    KEY,
    ORDER,
    POSITION,
    TOKENS,
    StagedRows,
    UnstagedRows,
    read_staged,
    write_staged,
)
from ..writer.totals import FileChange, Totals, changes_by_file
from ..writer.workspace import PASSES, Staging, Workspace

TASK_BYTES = 32 << 20  # sorting takes up to six times this in memory


@dataclasses.dataclass
class Result:
    """What a task has staged or passed on, and what that does to the counts."""

    tables: list[StagedRows] = dataclasses.field(default_factory=list)
    changes: list[FileChange] = dataclasses.field(default_factory=list)
    found: Any = None  # a little JSON, for the pass itself

    def is_present(self, staging: Staging) -> bool:
        return are_usable(staging, self.tables)


class Restager:
    """What a task reads staged tables through, and stages its own through."""

    def __init__(self, workspace: Workspace, path: str, why: Filter) -> None:
        self.workspace, self.result, self._why = workspace, Result(), why
        self._path, self._file, self._unwritten = path, contextlib.ExitStack(), list[UnstagedRows]()
        self._stream: BinaryIO | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._file.__exit__(*error)

    def read(self, tables: Sequence[StagedRows]) -> Iterator[tuple[StagedRows, pa.Table]]:
        return zip(tables, read_staged(self.workspace.folder, tables), strict=True)

    def keep(self, staged: StagedRows, table: pa.Table, stays: np.ndarray) -> None:
        """Passes on the rows of the table for which `stays` is true. The others count as filtered."""
        self.count(staged, table, stays.astype(np.int64))
        self.take(staged, table, np.flatnonzero(stays))

    def count(self, staged: StagedRows, table: pa.Table, copies: np.ndarray) -> None:
        """Records how often each row of the table is taken, and lists those that are not."""
        files, tokens = table[FILE].to_numpy(), table[TOKENS].to_numpy()
        self.result.changes += changes_by_file(files, tokens, copies, is_train=staged.name == TRAIN)
        places = table.select([FILE, POSITION, KEY]).filter(copies == 0)
        if places.num_rows:
            filtered = FilteredRows(places, [self._why], np.zeros(places.num_rows, np.int32))
            self.stage(list_of_filtered([filtered])._replace(rank=staged.rank))

    def take(self, staged: StagedRows, table: pa.Table, rows: np.ndarray, new_order: np.ndarray | None = None) -> None:
        """Passes on some rows, in the place of `staged.rank`. A table that is taken whole is not written again."""
        if new_order is not None:
            ranks = np.argsort(new_order, kind="stable")
            table = with_column(take_rows(table, rows[ranks]), ORDER, pa.array(new_order[ranks]))
        elif len(rows) < table.num_rows:
            table = take_rows(table, rows)
        else:
            self.result.tables.append(staged)
            return
        level = 0 if ORDER in table.column_names else None
        self.stage(UnstagedRows(staged.name, table, len(staged.sizes()), level, staged.batch, rank=staged.rank))

    def stage(self, rows: UnstagedRows) -> None:
        if rows.table.num_rows:
            self._unwritten.append(rows)

    def flush(self) -> None:
        """Writes the tables that it holds. Those that are written together can later be read in one request."""
        if self._unwritten:
            self._stream = self._stream or self._file.enter_context(self.workspace.stage(self._path))
            self.result.tables += write_staged(self._stream, self._path, self._unwritten, self.workspace.output)
            self._unwritten = []


class Round(NamedTuple):
    """Tasks that may run side by side. Each is a function that takes a Restager, and its further arguments."""

    function: Callable[..., None]
    arguments: Iterable[tuple[Any, ...]]
    is_light: bool = False  # in a small job, one worker does these sooner than a runner would share them out


Rounds = Generator[Round, list[Result], list[Result]]


class Staged(NamedTuple):
    """What a pass starts from."""

    workspace: Workspace
    totals: Totals
    tables: list[StagedRows]  # the rows of all splits, in their order
    side_tables: list[StagedRows]  # those that its `prepare` has added


def by_task(tables: Iterable[StagedRows]) -> Iterable[list[StagedRows]]:
    """Divides tables among tasks."""
    return group_by_size(tables, lambda rows: rows.bytes, TASK_BYTES).values()


class Pass(abc.ABC):
    """Its subclasses are frozen dataclasses, whose fields are their settings."""

    #: Its option of WriteDataset, under which the rows that it filters are counted.
    option: ClassVar[str]
    required_keys: ClassVar[Sequence[str]] = ()
    optional_keys: ClassVar[Sequence[str]] = ()
    #: Passes run in ascending order of this.
    turn: ClassVar[int]
    #: For the progress display, and for the rows that it filters.
    doing: ClassVar[str]
    reason: ClassVar[str] = "dropped"
    #: The hidden columns that `prepare` adds.
    columns: ClassVar[Mapping[str, pa.DataType]] = {}
    #: The most light rounds that it has.
    light_rounds: ClassVar[int] = 0
    #: Whether the rows that it repeats or leaves out change their source's number of epochs.
    sets_epochs: ClassVar[bool] = False

    @classmethod
    def of(cls, settings: dict[str, Any]) -> "Pass":
        """Makes it from its option, whose keys have been checked. Raises ConfigError for a wrong value."""
        return cls(**settings)

    @property
    def folder(self) -> str:
        return f"{PASSES}/{self.option}/"

    def prepare(self, rows: Selected) -> None:  # noqa: B027
        """Adds its `columns` to a batch that is about to be staged, and any side tables, named `_OPTION_...`."""

    def heavy_rounds(self, input_bytes: float) -> int:
        """Gives the number of its other rounds. If it has more after all, one worker does those."""
        return 1

    @abc.abstractmethod
    def run(self, staged: Staged) -> Rounds:
        """Returns the results whose tables are the job's rows from now on, in the order of their ranks."""

    def check(self, totals: Totals) -> None:  # noqa: B027
        """Raises DataError if the totals that it leaves are not what was asked for."""


class Task(NamedTuple):
    """One call of a round's function."""

    folder: str
    function: Callable[..., None]
    arguments: tuple[Any, ...]

    def __call__(self, workspace: Workspace) -> Result:
        # The name follows from all that the task is given, so its result never stands in for another's.
        given = json.dumps(self.arguments, default=_as_json)
        words = [part.__name__.strip("_") for part in (self.function, *self.arguments) if callable(part)]
        name = "-".join([*words, hashlib.sha256(f"{self.folder}{given}".encode()).hexdigest()[:24]])
        return workspace.once(
            name, Result, lambda: self._run(workspace, f"{self.folder}{name}-{uuid.uuid4().hex[:12]}")
        )

    def _run(self, workspace: Workspace, path: str) -> Result:
        step = next(step for step in workspace.output.passes if step.folder == self.folder)
        with Restager(workspace, path, Filter(step.option, step.reason)) as restager:
            self.function(restager, *self.arguments)
            restager.flush()
            workspace.stop_if_finished()
        return restager.result


def _as_json(value: Any) -> Any:
    return value.__name__ if callable(value) else to_document(value)
