"""MapBatches."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any

import pyarrow as pa

from ..operations.map_table import MapTable
from ..operations.operation import Operation
from .arguments import OnError
from .column_step import ColumnStep
from .functions import load_function


class MapBatches(ColumnStep):
    """Applies a function from Arrow table to Arrow table: the way to filter or derive columns at full speed.

    The table has a `_row` column, which the function must keep if it drops, reorders or adds rows. A new row has the
    `_row` of the row that it was made from. Dropped rows are counted as filtered, and new ones as added. A row that
    makes the function raise fails the job, or is rejected. In YAML the function is an import path. Give it a `version`,
    and change that with it, to let the launcher resume the job.

    >>> rows | MapBatches(lambda table: table.filter(pc.field("score") > 0.5))
    """

    fn: Callable[[pa.Table], Any] | str
    on_error: OnError = "fail"
    _: KW_ONLY
    version: str | int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._function = load_function(self.fn, "fn")

    def part(self) -> Operation:
        return MapTable(self._function, self.on_error, self.on_error == "reject" or self._has_dead_letters)

    def is_repeatable(self) -> bool:
        return self.version is not None
