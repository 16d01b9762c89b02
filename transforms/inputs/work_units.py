"""Divides files into work units. The division depends on the input alone, never on the number of workers."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..storage import FileInfo

_MB = 1 << 20
_MAX_FILES_IN_WORK_UNIT = 1000
_FEWEST_TASKS = 16


class FileRange(NamedTuple):
    file: int
    path: str
    size: int
    start: int
    end: int
    version: str = ""

    @classmethod
    def of_whole(cls, number: int, file: FileInfo) -> "FileRange":
        return cls(number, file.path, file.size, 0, file.size, file.version)


class WorkUnit(NamedTuple):
    number: int
    total: int
    job_bytes: int
    ranges: tuple[FileRange, ...]  # part of one file, or several whole ones

    @classmethod
    def of_whole(cls, *files: FileInfo) -> "WorkUnit":
        """Makes one of whole files, outside a job. Positions are then the files' own line numbers."""
        return cls(0, 1, 0, tuple(FileRange.of_whole(n, file) for n, file in enumerate(files)))

    @property
    def size(self) -> int:
        return sum(part.end - part.start for part in self.ranges)


# Both grow with the job, which keeps the number of staged files within what one planning step can hold.
def work_unit_bytes(job_bytes: int) -> int:
    return min(max(job_bytes // 20_000, 8 * _MB), 1024 * _MB)


def batch_bytes(job_bytes: int) -> int:
    return min(max(job_bytes // 100_000, 8 * _MB), 64 * _MB)


def batch_records(target_bytes: int) -> int:
    """Gives the most records of a batch. Each costs memory however short it is, and a bad one some hundred bytes."""
    return max(min(target_bytes // 32, 1 << 19), 1000)


def plan_work_units(
    files: Sequence[FileInfo], can_divide: Callable[[str], bool], target: int | None = None
) -> list[WorkUnit]:
    job_bytes = sum(file.size for file in files)
    groups = list(_group(files, can_divide, target or work_unit_bytes(job_bytes)))
    return [WorkUnit(number, len(groups), job_bytes, tuple(group)) for number, group in enumerate(groups)]


def group_neighbours(work_units: Sequence[WorkUnit], most_bytes: int = 64 * _MB) -> Iterator[list[WorkUnit]]:
    """Groups work units into tasks. In a bucket they share requests, and with uneven shards they share a shard."""
    task: list[WorkUnit] = []
    task_bytes = task_files = 0
    for work_unit in work_units:
        task_bytes, task_files = task_bytes + work_unit.size, task_files + len(work_unit.ranges)
        if task and (
            task_bytes > min(work_unit.job_bytes // _FEWEST_TASKS, most_bytes) or task_files > _MAX_FILES_IN_WORK_UNIT
        ):
            yield task
            task, task_bytes, task_files = [], work_unit.size, len(work_unit.ranges)
        task.append(work_unit)
    if task:
        yield task


def _group(files: Sequence[FileInfo], can_divide: Callable[[str], bool], target: int) -> Iterator[list[FileRange]]:
    run: list[FileRange] = []
    run_bytes = 0
    for number, (path, size, version) in enumerate(files):
        if run and (run_bytes + size > target or len(run) == _MAX_FILES_IN_WORK_UNIT):
            yield run
            run, run_bytes = [], 0
        if size > target and can_divide(path):
            count = -(-size // target)
            for n in range(count):
                yield [FileRange(number, path, size, size * n // count, size * (n + 1) // count, version)]
        else:
            run.append(FileRange(number, path, size, 0, size, version))
            run_bytes += size
    if run:
        yield run
