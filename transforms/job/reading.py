"""Divides a job's sources into tasks, and reads each. What an earlier launch has staged is not read again."""

import concurrent.futures
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

from .. import storage
from ..data.batch import Batch
from ..data.provenance import Origin
from ..inputs.listing import fingerprint, list_again
from ..inputs.reader import Reader
from ..inputs.work_units import WorkUnit, group_neighbours
from ..operations.operation import Operation
from ..writer.launch import Launch
from ..writer.output import OutputSpec
from ..writer.resume import require_claim
from ..writer.reuse import receipt_files, staged_work_units
from ..writer.status import record_start
from ..writer.workspace import Staging
from .input_spec import InputSpec

_INPUT_BYTES_FOR_A_TOKEN = 3  # a little less than in prose, so that a task usually fits one shard
_LISTINGS_AT_ONCE = 16


class Reading(NamedTuple):
    """What a source's workers need. They list its files again, so that no list of them is in the job graph."""

    number: int
    reader: Reader
    paths: tuple[str, ...]
    fingerprint: str
    operations: tuple[Operation, ...] = ()

    @classmethod
    def of(cls, number: int, input: InputSpec, operations: tuple[Operation, ...] = ()) -> Self:
        return cls(number, input.reader, input.paths, fingerprint(input.files), operations)

    def work_units(self) -> list[WorkUnit]:
        return self.reader.work_units(list_again(self.paths, self.reader.list_files, self.fingerprint))

    def operate(self, place: int, batch: Batch, shipping_folders: Sequence[str]) -> Batch:
        """Applies the operation in that place, if there is one."""
        for operation in self.operations[place : place + 1]:
            operation.setup(shipping_folders)
            batch = operation.apply(batch)
        return batch


@dataclasses.dataclass
class Destinations:
    """The datasets that a step's rows go to."""

    launches: list[Launch] = dataclasses.field(default_factory=list)
    task_bytes: int | None = None  # given if one of them makes a shard of each task
    only: Launch | None = None  # given if that launch has claimed its folder, and nothing else gets the rows
    renumbering: int = 0  # what it adds to the number of their reader

    def add(self, launch: Launch, output: OutputSpec) -> None:
        self.launches.append(launch)
        if not output.even_shards:
            self.task_bytes = min(filter(None, [self.task_bytes, _INPUT_BYTES_FOR_A_TOKEN * output.limits[0]]))


class ReadTask(NamedTuple):
    reading: int  # its place among those that are listed together
    work_units: list[WorkUnit]
    receipt_files: list[str]  # that may show some of the work units to be staged already


def list_tasks(readings: Sequence[Reading], destinations: Destinations) -> list[ReadTask]:
    only, earlier = destinations.only, {}
    if only:
        require_claim(only)
        earlier = receipt_files(Staging(only)) if only.can_resume else {}
    with concurrent.futures.ThreadPoolExecutor(_LISTINGS_AT_ONCE) as pool:
        work_units = list(pool.map(Reading.work_units, readings))
    for launch in destinations.launches:
        record_start(launch, readings[0].number, sum(unit.size for own in work_units for unit in own))
    tasks = []
    for place, (reading, own) in enumerate(zip(readings, work_units, strict=True)):
        source = reading.number + destinations.renumbering
        for group in _grouped(own, reading, destinations):
            paths = {path for unit in group for path in earlier.get((source, unit.number), ())}
            tasks.append(ReadTask(place, group, sorted(paths)))
    # Runners deal out by count, so order by size to give each worker its share of the large ones.
    return sorted(tasks, key=lambda task: -sum(unit.size for unit in task.work_units))


def _grouped(work_units: list[WorkUnit], reading: Reading, destinations: Destinations) -> Iterable[list[WorkUnit]]:
    if destinations.task_bytes:
        return group_neighbours(work_units, destinations.task_bytes)
    paths = [*reading.paths, *(launch.path for launch in destinations.launches)]
    if all(storage.traits(path).has_cheap_reads for path in paths):
        return ([work_unit] for work_unit in work_units)
    return group_neighbours(work_units)


def read(task: ReadTask, readings: Sequence[Reading], destinations: Destinations) -> Iterator[Batch]:
    reading, staged = readings[task.reading], {}
    if destinations.only:
        require_claim(destinations.only)
        staged = staged_work_units(Staging(destinations.only), task.receipt_files)
    for unit in task.work_units:
        if receipts := staged.get(unit.number):
            yield Batch.empty(Origin(reading.number, unit.number, unit.total, 0, True, receipts=receipts))
    for batch in reading.reader.read_all(
        [unit for unit in task.work_units if unit.number not in staged], reading.number
    ):
        yield batch.replace(origin=batch.origin._replace(task=task.work_units[0].number))
