"""Starts the writers of a pipeline that was built by hand, as the command starts a job: it locks, and resumes."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator

import apache_beam as beam

from ..beam_internals import around_each_run, kept_with
from ..dataset.identity import Identity
from ..errors import ConfigError
from ..job.spec import JobSpec, shipped_files
from ..writer import resume
from ..writer.launch import Launch
from ..writer.locks import locking
from ..writer.ownership import refuse_while_submitted
from .graph import Writer
from .lineage import Link
from .shipping import is_dry_run, leave_copies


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
        identity, self.identity = self.identity, None  # by a second run, the files that were listed may have changed
        launch = Launch.of(self.job.output, identity)
        if resume.start(launch, identity, holds_lock) in (resume.Start.FINISHED, resume.Start.SWAPPED):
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
