"""Keeps rows, and makes columns, by SQL."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...data.batch import Batch
from ...data.columns import conform_table, make_table, plain, roots, select, unify, whole
from ...data.json.columns import narrowed, to_python
from ...data.problems import Problem, Problems
from ...data.type_names import is_json, type_name
from ...errors import ConfigError, quoted
from ..operation import Operation, Outcome
from .expression import Expression

_LONGEST_REASON = 200


class SqlOperation(Operation):
    @property
    def inputs(self) -> list[str]:
        raise NotImplementedError

    def apply(self, batch: Batch) -> Batch:
        """Applies it. A column that it names need only be in some source, whichever kind of reader that has."""
        done = super().apply(batch)
        return done.replace(columns=done.columns.wanted_only_by(self.step, self.inputs))

    def require_fit(self, batch: Batch) -> None:
        """Raises ConfigError if it fails for every row, as it does for a column of another type."""
        problems = self.compute(batch.take_columns(self.step, self.inputs)[1], batch.table).problems
        if problems and len(problems) == batch.table.num_rows:
            first = problems[0]
            raise ConfigError(f"{self.step}: {first.sentence}", advice=[first.advice] if first.advice else [])


@dataclasses.dataclass
class KeepWhere(SqlOperation):
    condition: Expression
    on_error: str = "fail"
    step, needs_keys = "Where", False

    @property
    def inputs(self) -> list[str]:
        return list(self.condition.columns)

    @property
    def output_types(self) -> dict[str, pa.DataType]:
        return {}

    def compute(self, columns: Mapping[str, pa.Array], table: pa.Table) -> Outcome:
        verdicts, problems = _values(self.condition, columns, table.num_rows)
        name = " ".join(self.condition.written.split())[:_LONGEST_REASON]
        if verdicts.type not in (pa.bool_(), pa.null()):
            reason = f"the SQL {quoted(name)} gives {type_name(verdicts.type)}, not true or false"
            return Outcome({}, dict.fromkeys(range(table.num_rows), Problem(reason, reason)))
        verdicts = verdicts.cast(pa.bool_())
        is_false, is_null = np.asarray(pc.invert(verdicts).fill_null(False)), np.asarray(verdicts.is_null()).copy()
        is_null[list(problems)] = False
        dropped = {f"{name} is false": np.flatnonzero(is_false), f"{name} is null": np.flatnonzero(is_null)}
        return Outcome({}, problems, dropped=dropped)


@dataclasses.dataclass
class ComputeColumns(SqlOperation):
    expressions: Mapping[str, Expression]
    on_error: str = "fail"
    step = "Compute"

    def __post_init__(self) -> None:
        self.rewritten = list(self.expressions)

    @property
    def inputs(self) -> list[str]:
        made, needed = set[str](), list[str]()
        for name, expression in self.expressions.items():
            needed += [column for column in expression.columns if made.isdisjoint(roots(column))]
            made.add(name)
        return list(dict.fromkeys(needed))

    @property
    def output_types(self) -> None:
        return None

    def compute(self, columns: Mapping[str, pa.Array], table: pa.Table) -> Outcome:
        made, problems, count = dict[str, pa.Array](), Problems(), table.num_rows
        for name, expression in self.expressions.items():
            known = make_table({**columns, **made}, count)
            found = {column: select(known, column) for column in expression.columns}
            given = {column: pa.nulls(count) if cells is None else cells for column, cells in found.items()}
            values, failed = _values(expression, given, count)
            if pa.types.is_decimal(values.type) and values.type.scale:  # to DuckDB, 0.5 is a decimal
                values = values.cast(pa.string()).cast(pa.float64())
            if pa.types.is_interval(values.type):
                reason = f"{quoted(name)} would be an interval, which no format holds. Use date_diff or epoch"
                values, failed = pa.nulls(count), dict.fromkeys(range(count), Problem("an interval", reason))
            made[name], problems = values, failed | problems
        return Outcome(made, problems)


def _values(expression: Expression, columns: Mapping[str, pa.Array], count: int) -> tuple[pa.Array, Problems]:
    """Evaluates it. A row's value never depends on the types that its neighbours have in a column of JSON."""
    if not any(is_json(column.type) for column in columns.values()):
        return expression.evaluate(columns, count)
    groups, parts, problems = list(_rows_of_one_kind(list(columns.values()), count)), [], Problems()
    for rows in groups:
        values, failed = expression.evaluate({name: _typed(columns[name].take(rows)) for name in columns}, len(rows))
        parts.append(pa.table({"_": plain(values)}))
        problems |= {int(rows[row]): problem for row, problem in failed.items()}
    schema = unify(part.schema for part in parts)
    joined = whole(pa.concat_tables(conform_table(part, schema) for part in parts)[0])
    return joined.take(np.argsort(np.concatenate(groups))), problems


def _rows_of_one_kind(columns: Sequence[pa.Array], count: int) -> Iterator[np.ndarray]:
    """Groups the rows by whether their JSON is a string, an array, an object, a boolean, or a number or null."""
    starts = [pc.utf8_slice_codeunits(column.storage, 0, 1) for column in columns if is_json(column.type)]
    kinds = np.array([pc.index_in(start, pa.array(list('"[{tf'))).fill_null(-1) for start in starts]).clip(max=3)
    groups = np.unique(kinds, axis=1, return_inverse=True)[1].reshape(count)
    return (np.flatnonzero(groups == group) for group in range(groups.max() + 1))


def _typed(column: pa.Array) -> pa.Array:
    """Gives JSON of one kind its own type. Otherwise DuckDB would take an array's length for that of its text."""
    if not is_json(column.type) or not is_json((column := narrowed(column)).type):
        return column
    if pc.any(pc.starts_with(column.storage, "[")).as_py():
        with contextlib.suppress(pa.ArrowException, OverflowError):
            return pa.array(to_python(column))
        return _AS_LIST.evaluate({"array": column}, len(column))[0]
    return column


_AS_LIST = Expression("array", """json_extract_string("array", '$[*]')""", ("array",))
