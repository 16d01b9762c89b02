"""The Beam steps of reading: list the work units, spread them over the workers, read each."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import apache_beam as beam

from .. import storage
from ..data.batch import Batch
from ..data.overlap import ahead
from ..data.provenance import Origin
from ..inputs.listing import fingerprint, list_again
from ..inputs.reader import Reader
from ..inputs.work_units import WorkUnit, group_neighbours, plan_work_units
from ..job.input_spec import InputSpec
from ..writer.launch import Launch
from ..writer.resume import require_claim
from ..writer.reuse import receipt_files_by_work_unit, staged_work_units
from ..writer.status import record_start
from .failures import reporting_failure
from .spreading import spread

_INPUT_BYTES_FOR_A_TOKEN = 3  # a little less than in prose, so that a task usually fits one shard


class _Task(NamedTuple):
    work_units: list[WorkUnit]
    receipt_files: list[str]  # that may show some of the work units to be staged already


@dataclasses.dataclass(frozen=True)
class Reading:
    """What a reader's workers need. They list the files again, so that no list of them is in the job graph."""

    reader: Reader
    number: int
    paths: tuple[str, ...]
    fingerprint: str
    launches: list[Launch]
    #: Given if one launch is all that the reader feeds. What its job has done before is then not read again.
    only_launch: Launch | None

    @classmethod
    def of(cls, input: InputSpec, number: int, launches: list[Launch], only_launch: Launch | None = None) -> Self:
        return cls(input.reader, number, input.paths, fingerprint(input.files), launches, only_launch)

    def list_tasks(self) -> list[_Task]:
        if self.only_launch:
            if self.only_launch.is_finished():
                return []  # the runner has restarted the job after its last step
            require_claim(self.only_launch)
        files = list_again(self.paths, self.reader.list_files, self.fingerprint)
        for launch in self.launches:
            record_start(launch, self.number, sum(file.size for file in files))
        work_units = plan_work_units(files, self.reader.can_divide)
        earlier = {}
        if self.only_launch and self.only_launch.identity:
            earlier = receipt_files_by_work_unit(self.only_launch, self.number)
        tasks = [
            _Task(group, sorted({path for it in group for path in earlier.get(it.number, ())}))
            for group in self._grouped(work_units)
        ]
        # Runners deal out by count, so order by size to give each worker its share of the large ones.
        return sorted(tasks, key=lambda task: -sum(work_unit.size for work_unit in task.work_units))

    def _grouped(self, work_units: list[WorkUnit]) -> Iterable[list[WorkUnit]]:
        if uneven := [launch.output.limits[0] for launch in self.launches if not launch.output.even_shards]:
            return group_neighbours(work_units, _INPUT_BYTES_FOR_A_TOKEN * min(uneven))
        uses_bucket = any(map(storage.is_url, [*self.paths, *(launch.path for launch in self.launches)]))
        return group_neighbours(work_units) if uses_bucket else ([work_unit] for work_unit in work_units)

    def read(self, task: _Task) -> Iterator[Batch]:
        staged: dict[int, Sequence[str]] = {}
        if self.only_launch:
            require_claim(self.only_launch)
            staged = staged_work_units(self.only_launch, task.receipt_files)
        for work_unit in task.work_units:
            if receipts := staged.get(work_unit.number):
                yield Batch.empty(Origin(self.number, work_unit.number, work_unit.total, 0, True, receipts=receipts))
        for batch in self.reader.read_all([it for it in task.work_units if it.number not in staged], self.number):
            yield batch.replace(origin=batch.origin._replace(task=task.work_units[0].number))


class _ListFn(beam.DoFn):
    reading: Reading

    def process(self, _: bytes) -> Iterator[Any]:
        with reporting_failure(self.reading.launches):
            yield from self.reading.list_tasks()


class _ReadFn(beam.DoFn):
    reading: Reading

    def process(self, task: Any) -> Iterator[Batch]:
        with reporting_failure(self.reading.launches):
            yield from ahead(self.reading.read(task))


def read_batches(root: Any, reading: Reading) -> beam.PCollection:
    list_tasks, read = beam.ParDo(_ListFn()), beam.ParDo(_ReadFn()).with_output_types(Batch)
    # ParDo keeps a copy of what it is given, and a later WriteDataset must still be able to add to `launches`.
    list_tasks.fn.reading = read.fn.reading = reading
    return spread(root.pipeline | beam.Impulse() | "ListWorkUnits" >> list_tasks, "Reshuffle") | "Read" >> read
