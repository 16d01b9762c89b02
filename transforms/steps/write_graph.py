"""The Beam steps of writing: stage, dedup, mix, shuffle, assemble, commit. Data goes through storage, not Beam."""

import functools
import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import apache_beam as beam
import pyarrow as pa

from ..data.batch import Batch
from ..data.documents import Json
from ..data.overlap import Behind
from ..dataset.identity import JobRecord
from ..job.identity import record_of
from ..job.spec import JobSpec, input_files
from ..tokenization.shipping import forget_words
from ..writer import committing, dedup, mixing, planning, shuffle
from ..writer.launch import Launch, unless_finished
from ..writer.published import Published
from ..writer.receipts import Receipt
from ..writer.staged_files import StagedBatch, StagedRows
from ..writer.stager import Stager
from ..writer.workspace import Workspace
from .failures import reporting_failure
from .gathering import in_one_place, one_element
from .spreading import spread

_NO_RECEIPT = b""
# Up to here, one worker sorts the hashes and surveys the mix sooner than a runner starts the steps that share them out.
_SMALL_INPUT_BYTES = 2 << 30
# Up to here, a shuffle needs one round, and two. If the input is packed so tightly that it needs more, one worker does
# those.
_INPUT_BYTES_OF_ROUNDS = 256 << 20, 16 << 30


class _Progress(NamedTuple):
    """The results of the latest part of writing, and how they give the staged rows in order."""

    results: beam.PCollection
    collect: Callable[[Any, Launch], Any]
    label: str

    def then(self, plan: Callable[[Any, Launch], Iterable[Any]], launch: Launch) -> beam.PCollection:
        return in_one_place(self.results, self.label, _step, launch, functools.partial(_in_turn, self.collect, plan))


def _in_turn(collect: Callable[..., Any], plan: Callable[..., Any], results: Any, launch: Launch) -> Iterable[Any]:
    return plan(collect(results, launch), launch)


def write_batches(inputs: Sequence[beam.PCollection], launch: Launch, job: JobSpec) -> beam.PCollection:
    """Gives the manifest."""
    input_bytes = sum(file.size for file in input_files(job.steps)) if job.sources else math.inf
    is_small = input_bytes <= _SMALL_INPUT_BYTES
    receipts = [
        unwindowed(batches, f"Batches{n}") | f"Stage{n or ''}" >> beam.ParDo(_StageFn(launch)).with_output_types(bytes)
        for n, batches in enumerate(inputs)
    ]
    gathered = [*receipts, one_element(inputs[0].pipeline, "NoReceipt", _NO_RECEIPT)] | beam.Flatten()
    progress = _Progress(gathered, _settle, "Plan")
    if launch.output.dedup:
        batches = progress._replace(collect=_settle_batches)
        drops = batches.then(dedup.compare_alone, launch) if is_small else _compare_everywhere(batches, launch)
        progress = _Progress(_everywhere(drops, "Dedup", launch), dedup.collect, "PlanAfterDedup")
    if launch.output.mix:
        draws = progress.then(mixing.survey_alone, launch) if is_small else _survey_everywhere(progress, launch)
        progress = _Progress(_everywhere(draws, "Mix", launch), mixing.collect, "PlanAfterMix")
    if launch.output.seed is not None:
        rounds = next((n for n, most in enumerate(_INPUT_BYTES_OF_ROUNDS, 1) if input_bytes <= most), shuffle.ROUNDS)
        tables = _sort(progress.then(shuffle.plan_shuffle, launch), "Shuffle", launch, rounds)
        progress = _Progress(tables, shuffle.collect, "PlanShards")
    tasks = progress.then(planning.plan_files, launch)
    results = [_everywhere(tasks, "Assemble", launch), one_element(inputs[0].pipeline, "NoResult", None)]
    return in_one_place(results | "Results" >> beam.Flatten(), "Commit", _commit, launch, record_of(job))


def _compare_everywhere(batches: _Progress, launch: Launch) -> beam.PCollection:
    planned = batches.then(dedup.plan_comparing, launch)
    verdicts = _sort(planned, "Compare", launch)
    by_batch = _sort(in_one_place(verdicts, "PlanVerdicts", dedup.plan_grouping), "Verdicts", launch)
    found = [planned | "Batches" >> beam.FlatMap(_if_a_batch), by_batch] | "BatchesAndVerdicts" >> beam.Flatten()
    return in_one_place(found, "PlanDedup", _step, launch, dedup.plan_dropping)


def _survey_everywhere(tables: _Progress, launch: Launch) -> beam.PCollection:
    surveyed = _everywhere(tables.then(mixing.plan_survey, launch), "Survey", launch)
    return in_one_place(surveyed, "PlanMix", _step, launch, mixing.plan_drawing)


def _sort(groups: beam.PCollection, label: str, launch: Launch, rounds: int = shuffle.ROUNDS) -> beam.PCollection:
    for round in range(1, rounds):
        tables = _everywhere(groups | f"TasksFor{label}{round}" >> beam.FlatMap(_tasks), f"{label}{round}", launch)
        groups = in_one_place(tables, f"Plan{label}{round}", shuffle.plan_round, round == shuffle.ROUNDS - 1)
    return _everywhere(groups | f"TasksFor{label}" >> beam.FlatMap(_tasks), label, launch)


def unwindowed(pcoll: beam.PCollection, label: str) -> beam.PCollection:
    if pcoll.windowing.is_default():
        return pcoll
    return pcoll | f"Unwindow{label}" >> beam.WindowInto(beam.window.GlobalWindows())


def _everywhere(tasks: beam.PCollection, label: str, launch: Launch) -> beam.PCollection:
    return spread(tasks, f"SpreadFor{label}") | label >> beam.ParDo(_PerformFn(launch))


def _compressed(receipt: str) -> bytes:
    """A runner holds several copies of all that it groups, and a receipt is mostly zeros."""
    return zlib.compress(receipt.encode(), 1)


class _StageFn(beam.DoFn):
    def __init__(self, launch: Launch) -> None:
        self._launch = launch

    def start_bundle(self) -> None:
        self._stager, self._staging = Stager(self._launch), Behind[str]()

    def process(self, batch: Batch) -> Iterator[bytes]:
        with reporting_failure([self._launch]):
            yield from map(_compressed, self._staging.call(lambda: self._stager.add(batch)))

    def finish_bundle(self) -> Iterator[Any]:
        with reporting_failure([self._launch]):
            receipts = self._staging.wait() + self._stager.finish()
        yield from (beam.window.GlobalWindows.windowed_value(_compressed(it)) for it in receipts)
        _give_back_free_memory()


def _give_back_free_memory() -> None:
    """The next stage runs on other threads, which could not use what the allocators keep for this one."""
    for pool in (pa.default_memory_pool(), pa.system_memory_pool()):
        pool.release_unused()


def _step(given: Any, launch: Launch, function: Callable[[Any, Launch], Iterable[Any]]) -> list[Any]:
    with reporting_failure([launch]):
        return unless_finished(launch, functools.partial(function, given, launch))


def _settle_batches(receipts: Iterable[bytes], launch: Launch) -> list[StagedBatch]:
    forget_words()  # in a local job, the later steps can use their memory
    texts = (zlib.decompress(receipt) for receipt in receipts if receipt != _NO_RECEIPT)
    return planning.settle_accounts(launch, map(Receipt.from_text, texts))


def _settle(receipts: Iterable[bytes], launch: Launch) -> list[StagedRows]:
    return [rows for batch in _settle_batches(receipts, launch) for rows in batch.tables]


def _if_a_batch(planned: Any) -> list[Any]:
    return [planned] if isinstance(planned, StagedBatch) else []


def _tasks(planned: Any) -> Iterable[Any]:
    if isinstance(planned, StagedBatch):  # it waits beside the sort
        return []
    return planned.tasks() if isinstance(planned, shuffle.Group) else [planned]


class _PerformFn(beam.DoFn):
    """Whatever needs no work in this step passes through it."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch

    def process(self, task: Any) -> Iterable[Any]:
        return _step(task, self._launch, _perform_now) if hasattr(task, "perform") else [task]

    def finish_bundle(self) -> None:
        _give_back_free_memory()


def _perform_now(task: Any, launch: Launch) -> Iterable[Any]:
    return task.perform(Workspace(launch))


def _commit(results: Iterable[Published | None], launch: Launch, job: JobRecord) -> list[Json]:
    with reporting_failure([launch]):
        return [committing.commit(launch, job, filter(None, results))]
