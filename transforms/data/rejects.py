"""Why a record is not in the dataset: it was filtered on purpose, or set aside as bad."""

import base64
from typing import Any, NamedTuple, Self

from ..errors import Advice, DataError, Option
from .problems import Problem
from .provenance import ROWS_PATH, FileTally

SET_ASIDE = Advice.of("Use {} to set such records aside", Option("on_error", "reject"))


class Filter(NamedTuple):
    step: str
    reason: str  # the same for all records that go for the same cause
    source: str = ROWS_PATH


class Reject(NamedTuple):
    file: int
    position: int | str | None  # a line or row from 1, a sample's key, or None for the file as a whole
    step: str
    problem: Problem
    content: Any  # the line as text, the row or sample as a dict, or {"base64": ...} for bytes that are no text

    @classmethod
    def from_json(cls, stored: list[Any]) -> Self:
        file, position, step, problem, content = stored
        return cls(file, position, step, Problem.from_json(problem), content)

    def record(self, path: str, lines_before: int) -> dict[str, Any]:
        """As a line of a dataset's rejects."""
        return {
            "file": path,
            "position": self.position + lines_before if isinstance(self.position, int) else self.position,
            "step": self.step,
            "kind": self.problem.kind,
            "reason": str(self.problem),
            "content": self.content,
        }

    def as_error(self, tally: FileTally, advice: Advice | None = SET_ASIDE) -> DataError:
        every = list(filter(None, [self.problem.advice, advice]))
        return DataError(self.problem.sentence, place=tally.place_of(self.position), advice=every)


def as_content(value: Any) -> Any:
    """A reject's content in a form that JSON holds without loss."""
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, dict):
        return {str(key): as_content(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_content(item) for item in value]
    return value if value is None or isinstance(value, str | int | float) else str(value)
