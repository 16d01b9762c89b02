"""For a pipeline that is built by hand: how a later step of ours finds those before it, and the job that they make."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from ..beam_internals import kept_with
from ..errors import ConfigError
from ..job.spec import JobSpec, StepSpec
from ..writer.launch import Launch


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
    #: Of each WriteDataset that it feeds. The step's DoFns hold this very list, and so see later additions.
    launches: list[Launch] = dataclasses.field(default_factory=list)
    ends_lineage: bool = False
    #: The DoFn of a column step. WriteDataset may give it another `operation`, since it is not pickled yet.
    column_fn: Any = None

    def earlier(self) -> list["Link"]:
        inputs: Any = self.pcoll.producer.inputs if self.pcoll.producer else ()
        return [link_of(pcoll) for pcoll in inputs if isinstance(pcoll, beam.PCollection)]


@dataclasses.dataclass
class _Wiring:
    links: dict[int, Link] = dataclasses.field(default_factory=dict)  # by the id of the PCollection
    readers: Iterator[int] = dataclasses.field(default_factory=itertools.count)
    launches: list[Launch] = dataclasses.field(default_factory=list)
    threads: int = 0


def link_of(pcoll: beam.PCollection) -> Link:
    return kept_with(pcoll.pipeline, _Wiring).links.setdefault(id(pcoll), Link(pcoll))


def next_reader_number(pipeline: beam.Pipeline) -> int:
    return next(kept_with(pipeline, _Wiring).readers)


def launches_of(pipeline: beam.Pipeline) -> list[Launch]:
    """One for each WriteDataset that has been applied."""
    return kept_with(pipeline, _Wiring).launches


def runs_on_threads(pipeline: beam.Pipeline, count: int) -> None:
    """Promises that the pipeline's workers are that many threads of this process, and that no bundle is retried."""
    kept_with(pipeline, _Wiring).threads = count


def threads_of(pipeline: beam.Pipeline) -> int:
    """0 unless that has been promised."""
    return kept_with(pipeline, _Wiring).threads


def lineage(pcoll: beam.PCollection) -> list[Link]:
    """The links of our steps that feed a PCollection, earliest first."""
    seen: set[Link] = set()

    def walk(link: Link) -> Iterator[Link]:
        if link in seen or link.ends_lineage:
            return
        seen.add(link)
        for earlier in link.earlier():
            yield from walk(earlier)
        if link.step:
            yield link

    return list(walk(link_of(pcoll)))


def receive_ledgers(pcoll: beam.PCollection) -> list[beam.PCollection]:
    link_of(pcoll).batch_receiver.exists = True
    links = [link for link in lineage(pcoll) if link.ledger is not None]
    for link in links:
        link.ledger_receiver.exists = True
    return [link.ledger for link in links]


def job_ending_in(pcoll: beam.PCollection, writer: StepSpec) -> JobSpec:
    links = lineage(pcoll)
    routes = sorted(_routes_to(link_of(pcoll)) or (), key=lambda route: route[0].reader_number or 0)
    steps = [link.step for link in links if link.step]
    job = JobSpec.of([*steps, writer], [list(map(links.index, route)) for route in routes])
    for link, step in zip(links, job.steps, strict=False):
        if link.step and link.column_fn and step.part != link.step.part:
            if link.launches:
                raise ConfigError(f"{step.record.type} feeds two datasets that need other BOS or EOS. Name the tokens.")
            link.step, link.column_fn.operation = step, step.part
    return job


def _routes_to(link: Link) -> list[list[Link]] | None:
    """The steps of ours that each reader's rows pass. None if some rows have no reader, or more than one way."""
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
