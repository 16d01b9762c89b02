"""Takes a job from its receipts to its manifest, in rounds. Any executor can do these in turn.

In a round, one worker plans from all that the last round gave, and then many perform what it gives. A job's rounds are
fixed before it runs. If a pass ends sooner, its other rounds only pass its tables on. If it needs more, the next
planner does those alone. A planner also does a round that has only one task.
"""

import itertools
import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

from ..data.documents import Json
from ..data.rejects import Filter
from ..dataset.identity import JobRecord
from ..dataset.manifest import Counts, Manifest
from ..errors import DataError
from ..passes.base import Result, Round, Staged, Task
from ..tokenization.shipping import forget_words
from ..writer import accounts, committing, planning
from ..writer.launch import Launch
from ..writer.output import OutputSpec
from ..writer.receipts import Receipt
from ..writer.staged_files import StagedRows
from ..writer.status import PHASE
from ..writer.totals import Totals, final_totals, totals_after
from ..writer.workspace import Workspace
from .identity import record_of
from .spec import JobSpec, input_files

#: Up to here, one worker does a pass's light rounds sooner than a runner starts the steps that share them out.
SMALL_INPUT_BYTES = 2 << 30
_TABLES = -1


class Writing(NamedTuple):
    """All that the workers need of a job after its column steps."""

    output: OutputSpec
    record: JobRecord
    #: The name of each round, and the place among the passes of the one that it is for.
    rounds: list[tuple[str, int]]
    shares_light_rounds: bool

    @classmethod
    def of(cls, job: JobSpec) -> Self:
        input_bytes = sum(file.size for file in input_files(job.steps)) if job.sources else math.inf
        is_large, rounds = input_bytes > SMALL_INPUT_BYTES, list[tuple[str, int]]()
        for place, step in enumerate(job.output.passes):
            count = step.heavy_rounds(input_bytes) + step.light_rounds * is_large
            rounds += [(f"{step.option.title()}{number or ''}", place) for number in range(count)]
        return cls(job.output, record_of(job), [*rounds, ("Assemble", len(job.output.passes))], is_large)


class Entry(NamedTuple):
    """What goes from one round to the next: a task, or its result, or a table that the current pass started from."""

    passes_done: int
    round: int
    number: int
    value: Any


def packed(receipt: Receipt) -> bytes:
    """Compresses a receipt, which is mostly zeros. A runner holds several copies of all that it groups."""
    return zlib.compress(receipt.to_text().encode(), 1)


def plan(given: Iterable[Any], launch: Launch, writing: Callable[[], Writing], number: int) -> Iterator[Entry]:
    """Plans a round: the first from the packed receipts, and any other from the entries of the one before."""

    def step() -> Iterator[Entry]:
        workspace, entries = Workspace(launch, writing().output), given
        if number == 0:
            forget_words()  # in a local job, the later steps can use their memory
            receipts = (Receipt.from_text(zlib.decompress(receipt)) for receipt in given if receipt)
            entries = _as_entries(0, {_TABLES: accounts.settle(workspace, receipts, writing().record.exact_counts)})
        return _plan(entries, workspace, writing(), place=writing().rounds[number][1])

    return launch.unless_finished(step)


def _plan(entries: Iterable[Entry], workspace: Workspace, writing: Writing, place: int) -> Iterator[Entry]:
    """Plans a round of the pass in that place, or after the last pass the round that writes the dataset's files."""
    done, history, passes = 0, dict[int, list[Any]](), writing.output.passes
    for entry in sorted(entries, key=lambda entry: entry[:3]):
        done = entry.passes_done
        history.setdefault(entry.round, []).append(entry.value)
    while done < min(place + 1, len(passes)):
        progress = _PassProgress(workspace, done, history)
        while round := progress.next_round():
            tasks = (Task(passes[done].folder, round.function, arguments) for arguments in round.arguments)
            is_shared = done == place and (not round.is_light or writing.shares_light_rounds)
            first_two = list(itertools.islice(tasks, 2))
            if is_shared and len(first_two) > 1:
                yield from _as_entries(done, {**history, progress.number: itertools.chain(first_two, tasks)})
                return
            history[progress.number] = [task(workspace) for task in itertools.chain(first_two, tasks)]
        done, history = done + 1, {_TABLES: progress.finish()}
    if place < len(passes):
        yield from _as_entries(done, history)
    else:
        workspace.save(PHASE, "writing shards")
        yield from _as_entries(done, {0: planning.plan_files(workspace, history[_TABLES])})


def _as_entries(passes_done: int, history: Mapping[int, Iterable[Any]]) -> Iterator[Entry]:
    for round, values in history.items():
        yield from (Entry(passes_done, round, number, value) for number, value in enumerate(values))


class _PassProgress:
    """Runs a pass as far as the results of its rounds so far allow."""

    def __init__(self, workspace: Workspace, place: int, history: Mapping[int, list[Any]]) -> None:
        self._workspace, self._place, self._history = workspace, place, history
        self._pass, self._totals = workspace.output.passes[place], workspace.load(totals_after(place), Totals)
        if len(history) == 1:
            workspace.save(PHASE, self._pass.doing)
        tables, side_tables, self._others = list[StagedRows](), list[StagedRows](), list[StagedRows]()
        for number, rows in enumerate(history[_TABLES]):
            if rows.is_of_split:
                tables.append(rows._replace(rank=(number,)))
            else:
                (side_tables if rows.name.startswith(f"_{self._pass.option}_") else self._others).append(rows)
        self._rounds = self._pass.run(Staged(workspace, self._totals, tables, side_tables))
        self._results: list[Result] = []
        self.number = _TABLES

    def next_round(self) -> Round | None:
        """Gives the first round that has no results yet, or None if the pass has ended."""
        try:
            while self.number in self._history:
                round = next(self._rounds) if self.number == _TABLES else self._rounds.send(self._history[self.number])
                self.number += 1
        except StopIteration as end:
            self._results = end.value
            return None
        return round

    def finish(self) -> list[StagedRows]:
        """Checks and saves the new totals, and gives all tables that later steps need."""
        step, changes = self._pass, (change for result in self._results for change in result.changes)
        totals = self._totals.changed(changes, Filter(step.option, step.reason), step.sets_epochs)
        tables = sorted((rows for result in self._results for rows in result.tables), key=lambda rows: rows.rank)
        found, written = sum(rows.row_count for rows in tables if rows.is_of_split), totals.counts.written
        if found != written:
            raise DataError(f"After {step.option}, {found:,} rows are staged, and the counts say {written:,}.")
        if not written:
            raise DataError(f"There is nothing to write: {step.option} has left no row.")
        step.check(totals)
        self._workspace.save(totals_after(self._place + 1), totals)
        return [*self._others, *tables]


def perform(entry: Entry, launch: Launch, writing: Callable[[], Writing]) -> list[Entry]:
    """Does the entry's task, if it holds one."""
    if not callable(entry.value):
        return [entry]

    def step() -> list[Entry]:
        return [entry._replace(value=entry.value(Workspace(launch, writing().output)))]

    return list(launch.unless_finished(step))


def commit(
    entries: Iterable[Entry | None], launch: Launch, writing: Callable[[], Writing]
) -> tuple[Json, Counts | None]:
    """Gives the manifest, and unless the job had finished already, what its receipts counted."""
    staged_counts = None

    def finish() -> tuple[Manifest, Json]:
        nonlocal staged_counts
        totals = final_totals(workspace := Workspace(launch, writing().output))
        staged_counts, results = totals.staged_counts, [entry.value for entry in entries if entry]
        return committing.write_manifest(workspace, totals, writing().record, results)

    return committing.commit(launch, finish), staged_counts
