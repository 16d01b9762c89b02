"""Why a record is not in the dataset, and the lists in which a dataset names such records."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from ..errors import Advice, DataError, Option
from .problems import Problem
from .provenance import ROWS_PATH, FileTally

SET_ASIDE = Advice.of("Use {} to set such records aside", Option("on_error", "reject"))
SAMPLE = "Sample"

#: The lists of records that a dataset may have. Each is a folder, whose files the manifest names.
ListKind = Literal["rejects", "nulled", "duplicates", "contaminated", "filtered"]


class Filter(NamedTuple):
    step: str
    reason: str  # the same for all records that go for the same cause
    source: str = ROWS_PATH


class FilteredRows(NamedTuple):
    """Rows that were filtered. There may be millions in a batch, so none is a Python object."""

    places: pa.Table  # in the layout of PROVENANCE
    filters: Sequence[Filter]
    causes: np.ndarray  # of each row, the place of its filter


class Reject(NamedTuple):
    """A record that is bad, or that was kept with its bad cells made null."""

    file: int
    position: int | str | None  # a line or row from 1, a sample's key, or None for the file as a whole
    step: str
    problem: Problem
    content: Any  # the line as text, the row or sample as a dict, or {"base64": ...} for bytes that are no text
    kind: ListKind = "rejects"

    def details(self) -> dict[str, Any]:
        """Gives what its line in the dataset's list has after the file and the position."""
        return {"step": self.step, "kind": self.problem.kind, "reason": str(self.problem), "content": self.content}

    def record(self, path: str, lines_before: int) -> dict[str, Any]:
        """Gives its whole line."""
        position = self.position + lines_before if isinstance(self.position, int) else self.position
        return {"file": path, "position": None if position == 0 else position, **self.details()}

    def as_error(self, tally: FileTally, advice: Advice | None = SET_ASIDE) -> DataError:
        every = list(filter(None, [self.problem.advice, advice]))
        return DataError(self.problem.sentence, place=tally.place_of(self.position), advice=every)


class Match(NamedTuple):
    """A record that was filtered because of what it matched."""

    file: int
    position: int | str | None
    matched: dict[str, Any]
    kind: ListKind

    def details(self) -> dict[str, Any]:
        return {"matched": self.matched}


Listed = Reject | Match
#: What a step lists of some rows, by their numbers: what was wrong with each, or what it matched.
Findings = Mapping[int, Problem | dict[str, Any]]


def as_listed(
    kind: ListKind, step: str, file: int, position: int | str | None, finding: Problem | dict[str, Any], content: Any
) -> Listed:
    if isinstance(finding, Problem):
        return Reject(file, position, step, finding, content, kind)
    return Match(file, position, finding, kind)


def as_content(value: Any) -> Any:
    """Gives a reject's content in a form that JSON holds without loss."""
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


def rows_by_reason(reasons: Sequence[str | None]) -> dict[str, np.ndarray]:
    """Groups the rows that have a reason to be filtered."""
    rows: dict[str, list[int]] = {}
    for row, reason in enumerate(reasons):
        if reason:
            rows.setdefault(reason, []).append(row)
    return {reason: np.array(own) for reason, own in rows.items()}
