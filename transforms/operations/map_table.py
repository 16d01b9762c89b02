"""Applies a user's function to a whole table, and finds out what it did with each row."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from ..data.columns import conform_table, inexact_as_floats, unify, whole
from ..data.json.columns import narrowed
from ..data.problems import Problems, raised_by_function
from ..data.rejects import Filter
from ..data.type_names import is_json
from ..errors import DataError, listed
from .operation import Operation, Outcome

ROW = "_row"


@dataclasses.dataclass
class MapTable(Operation):
    function: Callable[[pa.Table], Any]
    on_error: str = "fail"
    finds_every_bad_row: bool = False
    step = "MapBatches"
    may_add_rows = True

    @property
    def inputs(self) -> None:
        return None

    @property
    def output_types(self) -> None:
        return None

    @property
    def filter(self) -> Filter:
        return Filter(self.step, f"dropped by {getattr(self.function, '__name__', type(self.function).__name__)}")

    @property
    def runs_user_code(self) -> bool:
        return True

    def compute(self, columns: Mapping[str, pa.Array], table: pa.Table) -> Outcome:
        if ROW in table.column_names:
            raise DataError(f"MapBatches needs the column name {ROW} for itself, and the data has one.")
        problems = Problems()
        results = list(self._call(table.append_column(ROW, pa.array(np.arange(table.num_rows))), 0, problems))
        if not results:
            return Outcome({}, problems, rows=np.zeros(0, np.int64))
        schema = unify(
            (part.schema for part in results), {name for part in results for name in inexact_as_floats(part)}
        )
        result = pa.concat_tables([conform_table(result, schema) for result in results])
        columns = {name: whole(result[name]) for name in result.column_names if name != ROW}
        return Outcome(columns, problems, rows=result[ROW].to_numpy().astype(np.int64))

    def _call(self, table: pa.Table, first_row: int, problems: Problems) -> Iterator[pa.Table]:
        """Calls the function. If it raises, this halves the table until the rows that make it raise stand alone."""
        if problems and not self.finds_every_bad_row:
            return
        try:
            result = self.function(table)
        except Exception as error:  # the user's own code
            if table.num_rows == 1:
                problems[first_row] = raised_by_function(error)
                return
            half = table.num_rows // 2
            yield from self._call(_retyped(table.slice(0, half)), first_row, problems)
            yield from self._call(_retyped(table.slice(half)), first_row + half, problems)
        else:
            yield _checked(result, table)


def _retyped(table: pa.Table) -> pa.Table:
    """Narrows JSON columns again. One odd value makes its column JSON, and the half without it is not to blame."""
    columns = {name: whole(table[name]) for name in table.column_names}
    return pa.table({name: narrowed(cells) if is_json(cells.type) else cells for name, cells in columns.items()})


def _checked(result: Any, given: pa.Table) -> pa.Table:
    if not isinstance(result, pa.Table | pa.RecordBatch):
        raise DataError(f"MapBatches: the function returned {type(result).__name__}, not an Arrow table.")
    result = pa.table(result)
    if len(set(result.column_names)) < result.num_columns:
        raise DataError(f"MapBatches: the function's column names repeat: {listed(result.column_names)}.")
    if ROW not in result.column_names:
        if result.num_rows != given.num_rows:
            raise DataError(
                f"MapBatches: the function turned {given.num_rows:,} rows into {result.num_rows:,} and dropped the "
                f"column {ROW}. Keep it, so that each row still says which row it came from."
            )
        return result.append_column(ROW, given[ROW])
    rows = result[ROW]
    if not pa.types.is_integer(rows.type) or not np.isin(rows.to_numpy(), given[ROW].to_numpy()).all():
        raise DataError(f"MapBatches: the function changed the column {ROW}. A new row needs that of its source row.")
    return result
