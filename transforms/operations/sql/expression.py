"""One SQL expression, which can use nothing but the row that it is given."""

import dataclasses
import functools
import json
import re
import threading
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...data.columns import whole
from ...data.problems import Problem, Problems
from ...errors import Advice, ConfigError, DataError, is_utf8_name, quoted

if TYPE_CHECKING:
    import duckdb

_CLOSED: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "memory_limit": "1GB",
    "threads": 1,
}
_NOT_OF_ONE_ROW = {"SUBQUERY", "WINDOW", "STAR", "PARAMETER", "POSITIONAL_REFERENCE", "DEFAULT"}
#: These depend on the clock or the session. DuckDB itself refuses the functions that are random.
_CLOCK_WORD = re.compile(r"current_(date|time|timestamp)|localtime(stamp)?", re.IGNORECASE)
_UNSTEADY = re.compile(r"(get_)?current_.*|pg_.*|now|today|age|ago|transaction_timestamp|txid_current|version")
_RANDOM = "volatile function"
#: Of DuckDB's complaints about columns that are all null, these hold whatever the types are.
_WRONG_FOR_ANY_TYPE = re.compile(rf"{_RANDOM}|aggregate|UNNEST|lambda|table function|subquery")
_CAST = Advice("To compare or convert values, name their type, as in TRY_CAST(score AS DOUBLE)")
_lock = threading.Lock()


@functools.cache
def _database() -> "duckdb.DuckDBPyConnection":
    import duckdb

    database = duckdb.connect(config=_CLOSED)
    database.sql("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'; SET lock_configuration = true")
    return database


def _session() -> "duckdb.DuckDBPyConnection":
    with _lock:
        return _database().cursor()


def _call(function: str, argument: str) -> Any:
    with _session() as session:
        return session.execute(f"SELECT {function}(?)", [argument]).fetchall()[0][0]


def _first_line(error: Exception) -> str:
    return re.sub(r"^[\w ]+ Error: ", "", str(error)).partition("\n")[0].rstrip(".")


@dataclasses.dataclass(frozen=True)
class Expression:
    written: str
    #: As it is run, with a column of its own for each field: `meta.lang` has become `"meta/lang"`.
    sql: str
    columns: tuple[str, ...]

    @classmethod
    def parse(cls, written: str) -> Self:
        """Raises ConfigError for any mistake that shows without the data."""
        import duckdb

        try:
            tree = _tree_of(written)
            columns = tuple(dict.fromkeys(_columns_in(tree["statements"][0]["node"]["select_list"], frozenset())))
            if len({name.lower() for name in columns}) < len(columns):
                raise ValueError("SQL cannot tell apart names that differ only in case")
            sql = _call("json_deserialize_sql", json.dumps(tree)).removeprefix("SELECT ")
            with _session() as session:
                _failing(sql, _relation(session, {name: pa.nulls(1) for name in columns}, 1))
        except (ValueError, RecursionError, duckdb.Error) as error:
            reason = "its result would differ from run to run" if _RANDOM in str(error) else _first_line(error)
            if not isinstance(error, duckdb.BinderException) or _WRONG_FOR_ANY_TYPE.search(_first_line(error)):
                raise ConfigError(f"The SQL {quoted(written)} cannot be used: {reason}.") from None
        return cls(written, sql, columns)

    def evaluate(self, columns: Mapping[str, pa.Array], count: int) -> tuple[pa.Array, Problems]:
        """Gives each row's value. That of a row for which it fails is null."""
        import duckdb

        with _session() as session:
            try:
                failing = _failing(self.sql, rows := _relation(session, columns, count))
                return whole(rows.project(self.sql).to_arrow_table()[0]), {}
            except duckdb.BinderException as error:
                return pa.nulls(count), dict.fromkeys(range(count), self._problem(_first_line(error)))
            except (duckdb.DataError, duckdb.InvalidInputException) as error:
                cause = _first_line(error)
            except duckdb.Error as error:
                raise DataError(f"The SQL {quoted(self.written)} failed: {_first_line(error)}.") from None
            bad = failing.project("_tokenbeam_row").to_arrow_table()[0].to_pylist()
            problem = self._problem(cause if len(bad) == 1 else f"{cause}, in this row or one that fails too")
            return whole(rows.project(f"TRY({self.sql})").to_arrow_table()[0]), dict.fromkeys(bad, problem)

    def _problem(self, cause: str) -> Problem:
        kind = f"the SQL {quoted(self.written, 100)} fails"
        return Problem(kind, f"{kind}: {cause}", _CAST)


def _failing(sql: str, rows: Any) -> Any:
    """Selects the rows for which it fails. In this place, DuckDB refuses aggregates and random functions."""
    return rows.filter(f"TRY(({sql}) IS NULL) IS NULL")


def _relation(session: "duckdb.DuckDBPyConnection", columns: Mapping[str, pa.Array], count: int) -> Any:
    given = {
        name: _plain_floats(cells) if pa.types.is_floating(cells.type) else cells for name, cells in columns.items()
    }
    return session.from_arrow(pa.table(given | {"_tokenbeam_row": np.arange(count)}))


def _plain_floats(column: pa.Array) -> pa.Array:
    """Widens float16, which DuckDB lacks, and makes NaN null, which DuckDB would rank above every number."""
    column = column.cast(pa.float32()) if column.type == pa.float16() else column
    return pc.if_else(is_nan, None, column) if pc.any(is_nan := pc.is_nan(column)).as_py() else column


def _tree_of(written: str) -> Any:
    if not is_utf8_name(written):
        raise ValueError("it is not UTF-8")
    tree, bare = (json.loads(_call("json_serialize_sql", f"SELECT {sql}")) for sql in (written, "1"))
    if tree["error"]:
        raise ValueError(tree["error_message"])
    node, blank = tree["statements"][0]["node"], {"select_list": None, "from_table": None}
    is_bare = node | blank == bare["statements"][0]["node"] | blank and node["from_table"]["type"] == "EMPTY"
    if len(tree["statements"]) > 1 or not is_bare or len(node["select_list"]) > 1 or node["select_list"][0]["alias"]:
        raise ValueError("expected one expression, such as score > 3")
    return tree


def _columns_in(node: Any, parameters: frozenset[str]) -> Iterator[str]:
    """Checks the nodes, and gives the columns that they name. It also joins the parts of a field's name."""
    if not isinstance(node, dict):
        for item in node if isinstance(node, list) else ():
            yield from _columns_in(item, parameters)
        return
    kind, function = node.get("class"), node.get("function_name", "")
    if kind in _NOT_OF_ONE_ROW:
        raise ValueError("it may use only the named columns of one row")
    if _UNSTEADY.fullmatch(function) or _CLOCK_WORD.fullmatch(".".join(node.get("column_names", ()))):
        raise ValueError("its result would differ from run to run")
    if function and node.get("schema") not in ("", "main", None):
        raise ValueError(f"write {function}({node['schema']}) in place of {node['schema']}.{function}()")
    if kind == "COLUMN_REF" and node["column_names"][0] not in parameters:
        node["column_names"] = ["/".join(node["column_names"])]
        yield node["column_names"][0]
    elif kind == "LAMBDA" and node.get("syntax_type") != "SINGLE_ARROW":  # that is JSON's operator
        yield from _columns_in(node["expr"], parameters.union(_columns_in(node["lhs"], frozenset())))
    else:
        yield from _columns_in(list(node.values()), parameters)
