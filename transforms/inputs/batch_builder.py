"""The pieces of the batch that a reader is gathering, and its account so far."""

import collections
from typing import Any

from ..data.problems import Problem
from ..data.provenance import FileTally
from ..data.rejects import Reject, as_content
from .streams import Damaged
from .work_units import FileRange


class BatchBuilder:
    def __init__(self, step: str, unit: str, on_error: str) -> None:
        self._step, self._unit, self._on_error = step, unit, on_error
        self.parts: list[FileRange] = []
        self.tallies: dict[int, FileTally] = {}
        self.lines: collections.Counter[int] = collections.Counter()
        self.rejects: list[Reject] = []
        self.notes: collections.Counter[str] = collections.Counter()
        self.pieces: list[Any] = []
        self.size = 0
        self.records = 0
        self.input_bytes = 0

    def open(self, part: FileRange) -> None:
        if part.file not in self.tallies:
            self.parts.append(part)
            self.tallies[part.file] = FileTally(
                part.file, part.path, part.size, self._unit, part.start, version=part.version, on_error=self._on_error
            )

    def count_in(self, file: int, unit: str) -> None:
        """For a file whose positions are not in its reader's usual unit."""
        self.tallies[file] = self.tallies[file]._replace(unit=unit)

    def refuse(self, file: int, position: int | str, problem: Problem, content: Any) -> None:
        self.rejects.append(Reject(file, position, self._step, problem, as_content(content)))

    def damage(self, file: int, damage: Damaged) -> None:
        self.tallies[file] = self.tallies[file]._replace(damaged=True)
        self.rejects.append(Reject(file, None, self._step, damage.problem, None))

    def divided(self, first: list[Any], second: list[Any]) -> tuple["BatchBuilder", "BatchBuilder"]:
        """Two that hold these pieces in place of this one's. Whatever was made of the pieces is forgotten."""
        halves = (
            BatchBuilder(self._step, self._unit, self._on_error),
            BatchBuilder(self._step, self._unit, self._on_error),
        )
        seam = second[0][0]
        for part in self.parts:
            if part.file < seam or part.file == first[-1][0]:
                halves[0].open(part)
            if part.file >= seam:
                halves[1].open(part)
        for half in halves:
            for file in half.tallies:
                half.count_in(file, self.tallies[file].unit)
        for reject in self.rejects:
            if reject.position is None:  # a file's damage comes after its pieces
                half = halves[reject.file >= seam]
                half.rejects.append(reject)
                half.tallies[reject.file] = half.tallies[reject.file]._replace(damaged=True)
        halves[0].pieces, halves[0].input_bytes = first, self.input_bytes // 2
        halves[1].pieces, halves[1].input_bytes = second, self.input_bytes - halves[0].input_bytes
        return halves
