"""SafeCastKV."""

from typing import Literal

import pyarrow as pa

from ..data.type_names import parse_types
from ..errors import ConfigError
from ..operations.casting.cells import CellFormat, Duplicates
from ..operations.casting.operation import CastColumns
from ..operations.operation import Operation
from .column_step import ColumnStep


class SafeCastKV(ColumnStep):
    """Casts string columns such as `12:0.5;97:1.0` to maps, lists, structs or scalars, and says which cell is wrong.

    `types` maps a column to `map<K,V>`, `list<T>`, `struct<name:T,...>` or a scalar. Separators are literal text. A bad
    cell fails the job with its file, row, entry and the wanted type; `on_error="reject"` sets its row aside, and
    `"set_null"` makes the cell null. Both are counted.

    >>> rows | SafeCastKV({"tags": "map<string,float32>"}, item_separator=",")
    """

    types: dict[str, str | pa.DataType]
    item_separator: str = "\x1d"
    kv_separator: str = ":"
    on_error: Literal["fail", "reject", "set_null"] = "fail"
    duplicates: Duplicates = "error"
    trim: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.types:
            raise ConfigError("types names no column.", "types")
        formats = {
            name: CellFormat(wanted, self.item_separator, self.kv_separator, self.duplicates, self.trim)
            for name, wanted in parse_types(self.types, "types").items()
        }
        self._cast = CastColumns(formats, self.on_error)

    def part(self) -> Operation:
        return self._cast
