"""Casts several columns of cells."""

import dataclasses
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from ...data.columns import as_strings, convert, plain_type
from ...data.problems import Problems, in_column, together
from ...data.type_names import is_json
from ..operation import Operation, Outcome
from .cells import CellFormat


@dataclasses.dataclass
class CastColumns(Operation):
    formats: Mapping[str, CellFormat]
    on_error: str = "fail"
    step = "SafeCastKV"

    @property
    def inputs(self) -> list[str]:
        return list(self.formats)

    @property
    def output_types(self) -> dict[str, pa.DataType]:
        return {name: format.type for name, format in self.formats.items()}

    def compute(self, columns: Mapping[str, pa.Array], table: pa.Table) -> Outcome:
        outcome, nulled = Outcome({}, notes={"cells_set_null": 0}), Problems()
        for name, format in self.formats.items():
            outcome.columns[name], bad = _cast(columns[name], format)
            if self.on_error == "set_null" and _could_fit(columns[name].type, format.type):
                outcome.notes["cells_set_null"] += len(bad)
                outcome.listed["nulled"] = nulled = together([nulled, in_column(name, bad)])
            else:
                outcome.problems = together([outcome.problems, in_column(name, bad)])
        return outcome


def _cast(column: pa.Array, format: CellFormat) -> tuple[pa.Array, Problems]:
    """Parses the strings. Any other value passes if it fits the type as it is."""
    cells, others = as_strings(column)
    parsed, problems = format.cast(cells)
    if not others:
        return parsed, problems
    rows = list(others)
    values, misfits = convert(column.take(rows), format.type)
    places = np.arange(len(column))
    places[rows] = len(column) + np.arange(len(rows))
    problems |= {rows[number]: misfit for number, misfit in misfits.items()}
    return pa.concat_arrays([parsed, values]).take(places), problems


def _could_fit(found: pa.DataType, wanted: pa.DataType) -> bool:
    """Tells a column with bad cells from the wrong column, such as one of numbers that is to hold maps."""
    holds_cells = is_json(found) or plain_type(found) in (pa.string(), pa.binary())
    return holds_cells or pa.types.is_nested(found) == pa.types.is_nested(wanted)
