"""Casts one column of delimited cells, and says exactly what is wrong with each cell that does not cast."""

import dataclasses
from typing import Literal, get_args

import numpy as np
import pyarrow as pa

from ...data.json.columns import strings_from
from ...data.problems import Problem, Problems
from ...data.type_names import type_name, with_article
from ...errors import Advice, ConfigError, Option, quoted
from ._cells import cast_cells

Duplicates = Literal["error", "first", "last", "keep"]

# The enums of cell_caster.h and scalar_column.h.
_SCALAR, _LIST, _MAP, _STRUCT = range(4)
_BAD_VALUE, _BAD_KEY, _NO_SEPARATOR, _DUPLICATE_KEY = range(4)
_KINDS = [
    pa.types.is_signed_integer,
    pa.types.is_unsigned_integer,
    pa.types.is_floating,
    pa.types.is_boolean,
    pa.types.is_string,
]
_USUAL_SEPARATORS = "\x1d\x1e\x1f\x01\x02\x03;,|\t "
_USUAL_KV_SEPARATORS = ":=\x02\x03"
_SHOWN_CELL = 2000


@dataclasses.dataclass(frozen=True)
class CellFormat:
    type: pa.DataType
    item_separator: str = "\x1d"
    kv_separator: str = ":"
    duplicates: Duplicates = "error"
    trim: bool = False

    def __post_init__(self) -> None:
        shape, scalars = self._layout()
        if not scalars or not all(any(is_kind(scalar) for is_kind in _KINDS) for scalar in scalars):
            raise ConfigError(
                f"Cells cannot be cast to {type_name(self.type)}. Expected an integer, a float, bool or string, or "
                "a list, map or struct of those."
            )
        if not self.item_separator or not self.kv_separator:
            raise ConfigError("item_separator and kv_separator cannot be empty.")
        if shape in (_MAP, _STRUCT) and self.item_separator in self.kv_separator:
            raise ConfigError("kv_separator cannot be, or contain, item_separator.")
        if shape == _STRUCT and self.duplicates == "keep":
            raise ConfigError('A struct has one value for each key, so duplicates="keep" cannot apply to it.')

    def _layout(self) -> tuple[int, list[pa.DataType]]:
        if pa.types.is_map(self.type):
            return _MAP, [self.type.key_type, self.type.item_type]
        if pa.types.is_list(self.type):
            return _LIST, [self.type.value_type]
        if pa.types.is_struct(self.type):
            return _STRUCT, [field.type for field in self.type]
        return _SCALAR, [self.type]

    def cast(self, cells: pa.Array) -> tuple[pa.Array, Problems]:
        """Casts the cells. A bad one becomes null."""
        shape, scalars = self._layout()
        valid, offsets, buffers, faults = cast_cells(
            cells,
            shape=shape,
            scalars=[_kind_and_width(scalar) for scalar in scalars],
            field_names=[field.name.encode() for field in self.type] if shape == _STRUCT else [],
            item_separator=self.item_separator.encode(),
            kv_separator=self.kv_separator.encode(),
            duplicates=get_args(Duplicates).index(self.duplicates),
            trim=self.trim,
        )
        children = [_scalar_array(scalar, *parts) for scalar, parts in zip(scalars, buffers, strict=True)]
        bad_cells = cells.take(pa.array([fault[0] for fault in faults], pa.int64())).to_pylist()
        problems = {
            row: self._explain(shape, cell, fault, scalars[column], entry.decode(), part.decode())
            for cell, (row, fault, column, entry, part) in zip(bad_cells, faults, strict=True)
        }
        mask = pa.array(~np.frombuffer(valid, np.bool_))
        starts = pa.array(np.frombuffer(offsets, np.int64), pa.int32())
        if shape == _MAP:
            return pa.MapArray.from_arrays(starts, *children, type=self.type, mask=mask), problems
        if shape == _LIST:
            return pa.ListArray.from_arrays(starts, *children, type=self.type, mask=mask), problems
        if shape == _STRUCT:
            return pa.StructArray.from_arrays(children, fields=list(self.type), mask=mask), problems
        return children[0], problems

    def _explain(self, shape: int, cell: str, fault: int, wanted: pa.DataType, entry: str, part: str) -> Problem:
        misfit = f"not {with_article(wanted)}"
        if fault == _NO_SEPARATOR:
            kind, cause = "an entry without a separator", f"entry {quoted(entry)} has no {quoted(self.kv_separator)}"
        elif fault == _DUPLICATE_KEY:
            kind, cause = "a duplicate key", f"key {quoted(part)} in entry {quoted(entry)} is a duplicate key"
        elif shape in (_MAP, _STRUCT):
            role = "key" if fault == _BAD_KEY else "value"
            kind, cause = f"a {role} is {misfit}", f"{role} {quoted(part)} in entry {quoted(entry)} is {misfit}"
        elif shape == _LIST:
            kind, cause = f"an item is {misfit}", f"item {quoted(part)} is {misfit}"
        else:
            kind, cause = misfit, f"value {quoted(part)} is {misfit}"
        whole = "" if shape == _SCALAR else f". The cell is {quoted(cell, _SHOWN_CELL)}"
        return Problem(kind, cause + whole, self._advice(shape, cell, fault, part))

    def _advice(self, shape: int, cell: str, fault: int, part: str) -> Advice | None:
        if fault == _DUPLICATE_KEY:
            return Advice.of('Choose what to do with {}, "last" or "keep"', Option("duplicates", "first"))
        if part != part.strip(" \t\r\n") and not self.trim:
            return Advice.of("Use {} to ignore the white space around it", Option("trim", True))
        if fault == _NO_SEPARATOR and (other := next((c for c in _USUAL_KV_SEPARATORS if c in part), None)):
            return Advice(f"It looks as if {quoted(other)} separates keys from values: set kv_separator")
        if shape != _SCALAR and self.item_separator not in cell:
            for other in _USUAL_SEPARATORS:
                if other in part and other != self.kv_separator:
                    used = quoted(self.item_separator)
                    return Advice(f"It looks separated by {quoted(other)}, not {used}: set item_separator")
        return None


def _kind_and_width(scalar: pa.DataType) -> tuple[int, int]:
    kind = next(kind for kind, is_kind in enumerate(_KINDS) if is_kind(scalar))
    return kind, 1 if pa.types.is_string(scalar) or pa.types.is_boolean(scalar) else scalar.byte_width


def _scalar_array(scalar: pa.DataType, valid_bytes: pa.Buffer, offsets: pa.Buffer, values: pa.Buffer) -> pa.Array:
    valid = np.frombuffer(valid_bytes, np.bool_)
    if pa.types.is_string(scalar):
        return strings_from(np.frombuffer(offsets, np.int64), values, valid)
    dtype = np.dtype(type_name(scalar))
    numbers = np.frombuffer(values, np.float64 if dtype == np.float16 else dtype).astype(dtype, copy=False)
    return pa.array(numbers, scalar, mask=None if valid.all() else ~valid)
