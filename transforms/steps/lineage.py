"""For a pipeline that is built by hand: how a step of ours finds those before it, and the job that they make.

When such a pipeline runs, its writers start as the command's job does: they lock their folders, and resume.
"""

import collections
import contextlib
import dataclasses
import itertools
import logging
from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from ..beam_internals import around_each_run, before_each_apply, kept_with
from ..data.batch import Batch
from ..dataset.identity import Identity
from ..errors import ConfigError
from ..job.reading import Destinations, Reading
from ..job.spec import JobSpec, StepSpec, shipped_files
from ..writer import resume
from ..writer.launch import Launch
from ..writer.locks import locking
from ..writer.ownership import refuse_while_submitted
from .graph import Writer
from .step import Step
from .workers import is_dry_run, leave_copies

#: These pass every element on once, and a batch whole.
_HARMLESS = (Step, beam.Flatten, beam.Reshuffle, beam.WindowInto)


@dataclasses.dataclass
class Receiver:
    """Whether anything reads some rejects. DoFns are pickled only when the pipeline runs, so they see later changes."""

    exists: bool = False


@dataclasses.dataclass(eq=False)
class Link:
    """What we know of a PCollection."""

    pcoll: beam.PCollection
    step: StepSpec | None = None
    reader_number: int | None = None
    #: Batches without rows, for the rejects and counts that ordinary elements cannot carry.
    ledger: beam.PCollection | None = None
    ledger_receiver: Receiver = dataclasses.field(default_factory=Receiver)
    #: Of the rejects in the PCollection's own batches.
    batch_receiver: Receiver = dataclasses.field(default_factory=Receiver)
    #: The step's DoFns hold this very object, and so see later changes.
    destinations: Destinations = dataclasses.field(default_factory=Destinations)
    #: How many transforms take its rows in the end, after any column steps.
    consumers: int = 0
    ends_lineage: bool = False
    #: The DoFn of a column step. WriteDataset may give it another `operation`, since it is not pickled yet.
    column_fn: Any = None
    transform: Step | None = None  # of a column step

    def refuse_if_changed(self) -> None:
        """Refuses a function whose values were set after its step was applied, as the variable of a loop is."""
        if self.step and self.transform and self.transform.describe().deciding_options != self.step.deciding_options:
            raise ConfigError(
                f"A value that the function of {self.step.record.type} uses has changed since the step was applied. "
                "Give the function that value as a default argument, or set it first."
            )

    def earlier(self) -> list["Link"]:
        inputs: Any = self.pcoll.producer.inputs if self.pcoll.producer else ()
        return [link_of(pcoll) for pcoll in inputs if isinstance(pcoll, beam.PCollection)]

    @property
    def is_foreign(self) -> bool:
        """Whether a transform made it that may drop, merge or add rows without a trace."""
        return not _is_within_harmless(self.pcoll.producer)

    @property
    def may_hold_batches(self) -> bool:
        passes_on = self.column_fn or not (self.step or self.ends_lineage or self.is_foreign)
        return self.pcoll.element_type is Batch or (passes_on and any(link.may_hold_batches for link in self.earlier()))


def _is_within_harmless(applied: Any) -> bool:
    return applied is not None and (isinstance(applied.transform, _HARMLESS) or _is_within_harmless(applied.parent))


@dataclasses.dataclass
class _Links:
    by_pcoll: dict[int, Link] = dataclasses.field(default_factory=dict)
    readers: Iterator[int] = dataclasses.field(default_factory=itertools.count)


def link_of(pcoll: beam.PCollection) -> Link:
    links = kept_with(pcoll.pipeline, _Links).by_pcoll
    if not links:
        before_each_apply(pcoll.pipeline, _refuse_batches)
    return links.setdefault(id(pcoll), Link(pcoll))


def _refuse_batches(transform: Any, given: Any, parent: Any) -> None:
    """Refuses an ordinary transform that would take a whole batch for one row."""
    if not isinstance(transform, beam.ParDo) or isinstance(transform, _HARMLESS) or _is_within_harmless(parent):
        return
    for pcoll in (given, *(side_input.pvalue for side_input in transform.side_inputs)):
        if isinstance(pcoll, beam.PCollection) and link_of(pcoll).may_hold_batches:
            declared = transform.get_type_hints().input_types
            if not declared or Batch not in declared[0]:  # or else it was written for batches
                raise ConfigError(
                    f"{parent.full_label.partition('/')[0] or transform.label} would get tokenbeam's batches, each of "
                    "which holds many rows. Put ToRows() before it."
                )
            consume(pcoll)


def next_reader_number(pipeline: beam.Pipeline) -> int:
    return next(kept_with(pipeline, _Links).readers)


def _ancestry(pcoll: beam.PCollection) -> list[Link]:
    seen: set[Link] = set()

    def walk(link: Link) -> Iterator[Link]:
        if link not in seen and not link.ends_lineage:
            seen.add(link)
            for earlier in link.earlier():
                yield from walk(earlier)
            yield link

    return list(walk(link_of(pcoll)))


def lineage(pcoll: beam.PCollection) -> list[Link]:
    """Gives the links of our steps that feed a PCollection, earliest first."""
    return [link for link in _ancestry(pcoll) if link.step]


def consume(pcoll: beam.PCollection) -> None:
    """Notes that one more transform needs all of the PCollection's rows."""
    for link in lineage(pcoll):
        link.consumers += 1


def receive_ledgers(pcoll: beam.PCollection) -> list[beam.PCollection]:
    consume(pcoll)
    link_of(pcoll).batch_receiver.exists = True
    links = [link for link in lineage(pcoll) if link.ledger is not None]
    for link in links:
        link.ledger_receiver.exists = True
    return [link.ledger for link in links]


def job_ending_in(pcoll: beam.PCollection, writer: StepSpec) -> JobSpec:
    links = lineage(pcoll)
    routes = sorted(_routes_to(link_of(pcoll)) or (), key=lambda route: route[0].reader_number or 0)
    steps, places = [link.step for link in links if link.step], {link: place for place, link in enumerate(links)}
    job = JobSpec.of([*steps, writer], [[places[link] for link in route] for route in routes])
    for link, step in zip(links, job.steps, strict=False):
        if link.step and link.column_fn and step.part != link.step.part:
            if link.destinations.launches:
                raise ConfigError(f"{step.record.type} feeds two datasets that need other BOS or EOS. Name the tokens.")
            link.step, link.column_fn.operation = step, step.part
    return dataclasses.replace(job, exact_counts=_keeps_accounts(pcoll))


def _keeps_accounts(pcoll: beam.PCollection) -> bool:
    """Whether nothing can drop or repeat rows without a trace, after a step of ours on the way to the PCollection."""
    after_ours, taken = set[Link](), collections.Counter[Link]()
    for link in _ancestry(pcoll):
        taken.update(link.earlier())
        if link.step or not after_ours.isdisjoint(link.earlier()):
            after_ours.add(link)
    for link in after_ours:
        is_repeated = taken[link] > 1 or isinstance(link.pcoll.windowing.windowfn, beam.window.SlidingWindows)
        if link.is_foreign or (is_repeated and not link.may_hold_batches):
            return False
    return True


def _routes_to(link: Link) -> list[list[Link]] | None:
    """Gives the steps of ours that each reader's rows pass, or None if some have no reader, or more than one way."""
    if link.reader_number is not None:
        return [[link]]
    routes: list[list[Link]] = []
    for earlier in link.earlier():
        if (found := _routes_to(earlier)) is None:
            return None
        routes += found
    readers = {route[0] for route in routes}
    if link.ends_lineage or not routes or len(readers) < len(routes):
        return None
    return [[*route, link] for route in routes] if link.step else routes


@dataclasses.dataclass
class AppliedWriter:
    """One WriteDataset of the pipeline."""

    job: JobSpec
    identity: Identity | None
    writer: Writer
    links: list[Link]  # of the steps that feed it

    def bind(self, launch: Launch, has_claimed: bool) -> None:
        """Makes the steps write for the launch, and report to it."""
        earlier, self.writer.launch = self.writer.launch, launch
        for link in self.links:
            destinations, reader = link.destinations, link.reader_number
            destinations.launches = [other for other in destinations.launches if other is not earlier]
            destinations.add(launch, self.job.output)
            if reader is not None and has_claimed and link.consumers == 1:
                destinations.only, destinations.renumbering = launch, self.writer.source_numbers[reader] - reader

    def start(self, pipeline: beam.Pipeline, holds_lock: bool) -> Launch:
        """Claims the folder, which must be locked."""
        for link in self.links:
            link.refuse_if_changed()
        launch = Launch.of(self.job.output, self.identity)
        if resume.start(launch, self.identity, holds_lock) in (resume.Start.FINISHED, resume.Start.SWAPPED):
            for source in self.job.sources:
                Reading.of(source.number, source.input).work_units()  # raises if the files have changed
            logging.getLogger(__name__).warning(f"{launch.path} already holds this job's finished dataset.")
            launch = dataclasses.replace(launch, replaces=None)
        else:
            leave_copies(pipeline, [*shipped_files(self.job.steps), *self.writer.parcel.files], launch.staging)
        self.bind(launch, has_claimed=True)
        return launch


@dataclasses.dataclass
class _Writers:
    applied: list[AppliedWriter] = dataclasses.field(default_factory=list)
    are_started: bool = False


def add_writer(pipeline: beam.Pipeline, applied: AppliedWriter) -> None:
    writers = kept_with(pipeline, _Writers).applied
    if not writers:
        around_each_run(pipeline, lambda: _holding_folders(pipeline))
    if any(other.job.output.path == applied.job.output.path for other in writers):
        raise ConfigError(
            f"Two WriteDataset steps write to {applied.job.output.path}. Give each its own folder.", "path"
        )
    writers.append(applied)
    applied.bind(applied.writer.launch, has_claimed=False)


def start_writers(pipeline: beam.Pipeline) -> list[Launch]:
    """Starts them for a launcher that has locked their folders itself."""
    writers = kept_with(pipeline, _Writers)
    writers.are_started = True
    return [applied.start(pipeline, holds_lock=True) for applied in writers.applied]


@contextlib.contextmanager
def _holding_folders(pipeline: beam.Pipeline) -> Iterator[None]:
    writers = kept_with(pipeline, _Writers)
    with contextlib.ExitStack() as locks:
        for applied in () if writers.are_started or is_dry_run(pipeline) else writers.applied:
            locks.enter_context(locking(applied.job.output.path))
            refuse_while_submitted(applied.job.output.path)
            applied.start(pipeline, holds_lock=False)  # a job on a cluster may outlive this process
        yield
