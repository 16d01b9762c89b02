"""Keeps rows by the length of one column."""

import dataclasses
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..data.columns import as_strings, plain
from ..data.json.columns import loads
from ..data.problems import Problem, Problems
from ..data.type_names import is_list
from ..errors import quoted
from .operation import ColumnOperation, Outcome


@dataclasses.dataclass
class KeepByLength(ColumnOperation):
    least: int | None
    most: int | None
    step = "FilterLength"

    def compute(self, columns: Mapping[str, pa.Array], table: pa.Table) -> Outcome:
        column, name = plain(columns[self.column]), quoted(self.column)
        lengths, problems = self._lengths(column)
        is_measured = lengths >= 0
        dropped = {f"no value in {name}": np.flatnonzero(column.is_null())}
        if self.least is not None:
            dropped[f"{name} is shorter than {self.least:,}"] = np.flatnonzero(is_measured & (lengths < self.least))
        if self.most is not None:
            dropped[f"{name} is longer than {self.most:,}"] = np.flatnonzero(lengths > self.most)
        return Outcome({}, problems, dropped=dropped)

    def _lengths(self, column: pa.Array) -> tuple[np.ndarray, Problems]:
        """Measures each row, and gives -1 for one that has no length."""
        if is_list(column.type):
            return pc.list_value_length(column).fill_null(-1).to_numpy(), {}
        texts, others = as_strings(column)
        lengths, problems = pc.utf8_length(texts).fill_null(-1).to_numpy().copy(), Problems()
        for row, found in others.items():
            # JSONL gives its arrays as JSON text.
            value = loads(column.storage[row].as_py()) if isinstance(column, pa.JsonArray) else None
            if isinstance(value, list):
                lengths[row] = len(value)
            else:
                reason = f"it holds {'an object' if isinstance(value, dict) else found}, not a string or a list"
                problems[row] = Problem("not a string or a list", reason).in_column(self.column)
        return lengths, problems
