"""Divides files into units of work. The division depends on the input alone, never on the number of workers."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..storage import FileInfo

_MB = 1 << 20
_MAX_FILES_IN_SPLIT = 1000


class FileRange(NamedTuple):
    file: int
    path: str
    size: int
    start: int
    end: int


class Split(NamedTuple):
    number: int
    total: int
    job_bytes: int
    ranges: tuple[FileRange, ...]  # part of one file, or several whole ones

    @classmethod
    def of_whole(cls, *files: FileInfo) -> "Split":
        """Outside a job: positions are then the files' own line numbers."""
        return cls(0, 1, 0, tuple(FileRange(n, file.path, file.size, 0, file.size) for n, file in enumerate(files)))

    @property
    def size(self) -> int:
        return sum(part.end - part.start for part in self.ranges)


# Both grow with the job, which keeps the number of staged parts within what one planning step can hold.
def split_bytes(job_bytes: int) -> int:
    return min(max(job_bytes // 20_000, 8 * _MB), 1024 * _MB)


def batch_bytes(job_bytes: int) -> int:
    return min(max(job_bytes // 100_000, 8 * _MB), 64 * _MB)


def plan_splits(files: Sequence[FileInfo], can_divide: Callable[[str], bool], target: int | None = None) -> list[Split]:
    job_bytes = sum(file.size for file in files)
    groups = list(_group(files, can_divide, target or split_bytes(job_bytes)))
    return [Split(number, len(groups), job_bytes, tuple(group)) for number, group in enumerate(groups)]


def _group(files: Sequence[FileInfo], can_divide: Callable[[str], bool], target: int) -> Iterator[list[FileRange]]:
    run: list[FileRange] = []
    run_bytes = 0
    for number, (path, size, _) in enumerate(files):
        if run and (run_bytes + size > target or len(run) == _MAX_FILES_IN_SPLIT):
            yield run
            run, run_bytes = [], 0
        if size > target and can_divide(path):
            count = -(-size // target)
            yield from (
                [FileRange(number, path, size, size * n // count, size * (n + 1) // count)] for n in range(count)
            )
        else:
            run.append(FileRange(number, path, size, 0, size))
            run_bytes += size
    if run:
        yield run
