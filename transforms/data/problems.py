"""Why a record is bad."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ..errors import Advice, Option, quoted


class Problem(NamedTuple):
    kind: str  # the same few words for all records that are bad in the same way
    reason: str  # with this record's own values
    advice: Advice | None = None

    @property
    def sentence(self) -> str:
        return self.reason if self.reason.endswith('"?') else f"{self.reason}."

    def in_column(self, name: str) -> "Problem":
        return self._within(f"column {quoted(name)}")

    def in_field(self, name: str) -> "Problem":
        return self._within(f"field {quoted(name)}")

    def _within(self, part: str) -> "Problem":
        return Problem(f"{part}: {self.kind}", f"{part}: {self.reason}", self.advice)

    def __str__(self) -> str:
        """Words it as a file of rejects has it."""
        return f"{self.sentence} {self.advice.worded()}" if self.advice else self.reason


#: The problem of each bad row, by its number.
Problems = dict[int, Problem]

NAME_THE_ENCODING = Advice.of("If the file has another encoding, name it with {}", Option("encoding"))

NOT_UTF8 = Problem("not UTF-8", "the text is not UTF-8", NAME_THE_ENCODING)
UTF16 = Problem("UTF-16", "it looks like UTF-16, not UTF-8", Advice.of("Read it with {}", Option("encoding", "utf-16")))
TOO_LONG = Problem("too long", "the record is longer than max_record_bytes")
ZEROED = Problem("zeroed", "the text has a long run of zero bytes, as an unfinished download does")

#: A sector of a disk that was never written.
ZERO_SECTOR = bytes(512)


def in_columns(by_column: Mapping[str, Problems]) -> Problems:
    return together(in_column(name, problems) for name, problems in by_column.items())


def together(several: Iterable[Problems]) -> Problems:
    """Gives one problem for each bad row, with all of its reasons. The first gives it its kind."""
    joined = Problems()
    for problems in several:
        for row, problem in problems.items():
            if first := joined.get(row):
                problem = Problem(first.kind, f"{first.reason}. Also {problem.reason}", first.advice or problem.advice)
            joined[row] = problem
    return joined


def in_column(name: str, problems: Problems) -> Problems:
    return {row: problem.in_column(name) for row, problem in problems.items()}


def raised_by_function(error: Exception) -> Problem:
    kind = f"the function raised {type(error).__name__}"
    return Problem(kind, f"{kind}: {error}")
