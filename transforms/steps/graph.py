"""Turns a job into Beam's steps. Their number depends on the job's options, and not on its sources.

Rows go through storage. Only tasks, receipts and results go through the runner's shuffle.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa

from ..data.batch import Batch
from ..data.documents import Json, from_document
from ..data.overlap import Behind, ahead
from ..dataset.manifest import Counts
from ..job import reading, rounds
from ..job.pieces import PiecesJob
from ..job.reading import Destinations, Reading
from ..job.spec import JobSpec, StepSpec, shipped_files
from ..storage.store import FileInfo
from ..writer.launch import Launch
from ..writer.receipts import Receipt
from ..writer.staging import Stager
from ..writer.workspace import Workspace
from .arguments import as_displayed
from .workers import (
    Parcel,
    count,
    for_each,
    in_one_place,
    leave_copies,
    one_element,
    reporting_failure,
    spread,
    stage_files,
)


def work_of(job: JobSpec, launch: Launch) -> tuple["Sources", "Writer", rounds.Writing]:
    """Gives all that the job's steps do."""
    readings = Parcel([Reading.of(source.number, source.input, source.operations) for source in job.sources])
    destinations, writing = Destinations(only=launch), rounds.Writing.of(job)
    destinations.add(launch, job.output)
    return Sources(readings, destinations), Writer(launch, Parcel(writing)), writing


def apply_job(pipeline: beam.Pipeline, job: JobSpec, launch: Launch) -> None:
    """Adds the whole job to the pipeline. The launch must have claimed its folder."""
    sources, writer, writing = work_of(job, launch)
    files = [*shipped_files(job.steps), *sources.parcel.files, *writer.parcel.files]
    stage_files(pipeline, files)
    leave_copies(pipeline, files, launch.staging)
    current: Any = pipeline
    labels = set[str]()
    # Each step of Beam's does one step of every source: the first, the second, and so on.
    for place in range(max(len(source.steps) for source in job.sources)):
        steps = [source.steps[place] for source in job.sources if place < len(source.steps)]
        label = "Or".join(dict.fromkeys(step.record.type for step in steps))
        labels.add(label := f"{label}{place + 1}" if label in labels else label)
        expand = functools.partial(_operate, sources, place - 1) if place else functools.partial(read_batches, sources)
        current |= label >> _Shown(steps[0], expand)
    _ = current | "WriteDataset" >> _Shown(job.steps[-1], lambda batches: write_batches(writer, [batches], writing))


class _Shown(beam.PTransform):
    """Part of a job's graph, which the runner's page shows with the options of one of the job's steps."""

    def __init__(self, step: StepSpec, expand: Callable[[Any], beam.PCollection]) -> None:
        super().__init__()
        self._options, self._expand = as_displayed(step.record.config), expand

    def expand(self, given: Any) -> beam.PCollection:
        return self._expand(given)

    def display_data(self) -> Mapping[str, Any]:
        return self._options


@dataclasses.dataclass
class Sources:
    """The work of the steps that read and operate. Their DoFns share it, so they see changes until they are pickled."""

    parcel: Parcel[list[Reading]]
    destinations: Destinations

    @property
    def folders(self) -> list[str]:
        return [launch.staging for launch in self.destinations.launches]

    @property
    def readings(self) -> list[Reading]:
        return self.parcel.open(self.folders)

    def list_tasks(self, _: bytes) -> list[Any]:
        with reporting_failure(self.destinations.launches):
            if (only := self.destinations.only) and only.is_finished():
                return []  # before it began, or the runner has restarted the job after its last step
            return reading.list_tasks(self.readings, self.destinations)

    def read(self, task: Any) -> Iterator[Batch]:
        with reporting_failure(self.destinations.launches):
            yield from ahead(reading.read(task, self.readings, self.destinations))

    def operate(self, place: int, batch: Batch) -> list[Batch]:
        with reporting_failure(self.destinations.launches):
            return [self.readings[batch.origin.reader].operate(place, batch, self.folders)]


def read_batches(sources: Sources, root: Any) -> beam.PCollection:
    tasks = root.pipeline | beam.Impulse() | "ListWorkUnits" >> for_each(sources.list_tasks)
    return spread(tasks, "Reshuffle") | "Read" >> for_each(sources.read).with_output_types(Batch)


def _operate(sources: Sources, place: int, batches: beam.PCollection) -> beam.PCollection:
    return batches | "Apply" >> for_each(functools.partial(sources.operate, place)).with_output_types(Batch)


@dataclasses.dataclass
class Writer:
    """The work of the steps that write. Their DoFns share it, as they do `Sources`."""

    launch: Launch
    parcel: Parcel[rounds.Writing]
    source_numbers: Mapping[int, int] = dataclasses.field(default_factory=dict)  # of readers that have another number

    def writing(self) -> rounds.Writing:
        return self.parcel.open([self.launch.staging])

    def plan(self, number: int, given: Iterable[Any]) -> Iterator[rounds.Entry]:
        with reporting_failure([self.launch]):
            yield from rounds.plan(given, self.launch, self.writing, number)
        _give_back_free_memory()

    def commit(self, entries: Iterable[Any]) -> list[Json]:
        with reporting_failure([self.launch]):
            manifest, staged_counts = rounds.commit(entries, self.launch, self.writing)
        if staged_counts:
            count(from_document(Counts, manifest["counts"]), staged_counts)
        return [manifest]


def write_batches(writer: Writer, inputs: Sequence[beam.PCollection], writing: rounds.Writing) -> beam.PCollection:
    """Stages the batches, does the job's rounds, and gives the manifest."""
    pipeline = inputs[0].pipeline
    receipts = [
        unwindowed(batches, f"Batches{n}") | f"Stage{n or ''}" >> beam.ParDo(_StageFn(writer)).with_output_types(bytes)
        for n, batches in enumerate(inputs)
    ]
    results = [*receipts, one_element(pipeline, "NoReceipt", b"")] | beam.Flatten()
    for number, (name, _) in enumerate(writing.rounds):
        entries = in_one_place(results, f"Plan{name}", functools.partial(writer.plan, number))
        results = spread(entries, f"SpreadFor{name}") | name >> beam.ParDo(_PerformFn(writer))
    results = [results, one_element(pipeline, "NoResult", None)] | "Results" >> beam.Flatten()
    return in_one_place(results, "Commit", writer.commit)


def unwindowed(pcoll: beam.PCollection, label: str) -> beam.PCollection:
    if pcoll.windowing.is_default():
        return pcoll
    return pcoll | f"Unwindow{label}" >> beam.WindowInto(beam.window.GlobalWindows())


class _StageFn(beam.DoFn):
    def __init__(self, writer: Writer) -> None:
        self._writer = writer

    def start_bundle(self) -> None:
        self._stager: Stager | None = None  # a job that restarts after it has finished has no batch, and no parcel
        self._staging = Behind[Receipt]()

    def process(self, batch: Batch) -> Iterable[bytes]:
        writer, reader = self._writer, batch.origin.reader
        batch = batch.replace(origin=batch.origin._replace(reader=writer.source_numbers.get(reader, reader)))
        with reporting_failure([writer.launch]):
            self._stager = self._stager or Stager(Workspace(writer.launch, writer.writing().output))
            return _counted(self._staging.call(functools.partial(self._stager.add, batch)))

    def finish_bundle(self) -> Iterable[Any]:
        with reporting_failure([self._writer.launch]):
            receipts = self._staging.wait() + (self._stager.finish() if self._stager else [])
        _give_back_free_memory()
        return map(beam.window.GlobalWindows.windowed_value, _counted(receipts))


def _counted(receipts: Sequence[Receipt]) -> list[bytes]:
    count(Counts.of_all(counts for receipt in receipts for counts in receipt.counts()))
    return list(map(rounds.packed, receipts))


class _PerformFn(beam.DoFn):
    def __init__(self, writer: Writer) -> None:
        self._writer = writer

    def process(self, entry: Any) -> Iterable[Any]:
        with reporting_failure([self._writer.launch]):
            return rounds.perform(entry, self._writer.launch, self._writer.writing)

    def finish_bundle(self) -> None:
        _give_back_free_memory()


def _give_back_free_memory() -> None:
    """Frees what the allocators keep for this thread. The next stage runs on others, which could not use it."""
    for pool in (pa.default_memory_pool(), pa.system_memory_pool()):
        pool.release_unused()


def apply_pieces(pipeline: beam.Pipeline, job: PiecesJob) -> None:
    stage_files(pipeline, job.encode.shipped_files)
    leave_copies(pipeline, job.encode.shipped_files, job.scratch)
    files = pipeline | beam.Impulse() | beam.FlatMap(_list_files, job) | beam.Reshuffle()
    written = [files | beam.Map(_write_file, job), one_element(pipeline, "NoFile", b"")] | beam.Flatten()
    in_one_place(written, "Count", functools.partial(_require_all, job=job))


def _list_files(_: bytes, job: PiecesJob) -> list[FileInfo]:
    with reporting_failure():
        return job.files_by_size()


def _write_file(file: FileInfo, job: PiecesJob) -> bytes:
    with reporting_failure():
        job.write(file)
    return file.path.encode()


def _require_all(written: Iterable[bytes], job: PiecesJob) -> list[None]:
    if (count := len(set(filter(None, written)))) != job.file_count:
        raise RuntimeError(f"The runner has written only {count:,} of {job.file_count:,} files. Run the job again.")
    return []
