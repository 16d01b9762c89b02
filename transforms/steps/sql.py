"""Where, Compute and Sample, which choose and change rows of any kind."""

from dataclasses import KW_ONLY

from ..data.documents import Json
from ..errors import ConfigError
from ..job.spec import StepSpec
from ..operations.sample import KeepSample
from ..operations.sql.expression import Expression
from ..operations.sql.operations import ComputeColumns, KeepWhere
from .arguments import OnError
from .column_step import ColumnStep


def _parsed(sql: str, option: str) -> Expression:
    try:
        return Expression.parse(sql)
    except ConfigError as error:
        raise ConfigError(error.reason, option) from None


class Where(ColumnStep):
    """Keeps the rows for which an expression in DuckDB's SQL is true.

    The others are counted as filtered. The expression can use only the row's own columns: no file, network, clock or
    random number. A row for which it fails, as a cast may, fails the job, or is rejected.

    >>> rows | Where("score >= 3 AND url NOT LIKE '%/tag/%'")
    """

    libraries = ("duckdb",)

    condition: str
    _: KW_ONLY
    on_error: OnError = "fail"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._operation = KeepWhere(_parsed(self.condition, "condition"), self.on_error)

    def part(self) -> KeepWhere:
        return self._operation

    def recorded_options(self) -> Json:
        return super().recorded_options() | {"condition": self.condition}  # a URL in it must keep its query


class Compute(ColumnStep):
    """Adds or replaces columns, each with the value of an expression in DuckDB's SQL.

    An expression can use the columns that are computed before it. A row for which one fails, as a cast may, fails the
    job, or is rejected.

    >>> rows | Compute({"text": "title || chr(10) || body"})
    """

    libraries = ("duckdb",)

    columns: dict[str, str]
    _: KW_ONLY
    on_error: OnError = "fail"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.columns or "" in self.columns:
            raise ConfigError('Compute needs names with their SQL, such as {"text": "title || body"}.', "columns")
        expressions = {name: _parsed(sql, "columns") for name, sql in self.columns.items()}
        self._operation = ComputeColumns(expressions, self.on_error)

    def part(self) -> ComputeColumns:
        return self._operation

    def recorded_options(self) -> Json:
        return super().recorded_options() | {"columns": dict(self.columns)}

    def describe(self) -> StepSpec:
        return self._described(order=list(self.columns))


class Sample(ColumnStep):
    """Keeps each record with the probability `fraction`. The same input and seed always give the same records.

    The others are counted as filtered.

    >>> rows | Sample(0.01, seed=7)
    """

    fraction: float
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.fraction <= 1:
            raise ConfigError(f"Sample: fraction must be above 0 and at most 1, not {self.fraction}.", "fraction")
        if not 0 <= self.seed < 2**64:
            raise ConfigError(f"Sample: seed must be from 0 to {2**64 - 1:,}, not {self.seed}.", "seed")

    def part(self) -> KeepSample:
        return KeepSample(self.fraction, self.seed)
