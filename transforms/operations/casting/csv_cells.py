"""Parses the cells of a CSV column whose type is declared."""

import functools
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from ...data.columns import convert
from ...data.json.columns import check_documents
from ...data.problems import Problems
from ...data.type_names import is_json, type_name
from ...errors import ConfigError
from .cells import CellFormat


def parser_for(wanted: pa.DataType) -> Callable[[pa.Array], tuple[pa.Array, Problems]]:
    if wanted in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return functools.partial(_as_text, wanted)
    if is_json(wanted) or pa.types.is_nested(wanted):
        return functools.partial(_as_json, wanted)
    if pa.types.is_integer(wanted) or pa.types.is_floating(wanted) or pa.types.is_boolean(wanted):
        return functools.partial(_as_scalar, wanted)
    raise ConfigError(
        f"A cell of CSV cannot be read as {type_name(wanted)}. Read it as a string, and convert it with MapBatches.",
        "columns",
    )


def _as_text(wanted: pa.DataType, cells: pa.Array) -> tuple[pa.Array, Problems]:
    return cells.cast(wanted), {}


def _as_scalar(wanted: pa.DataType, cells: pa.Array) -> tuple[pa.Array, Problems]:
    return CellFormat(wanted).cast(_trimmed(cells))


def _as_json(wanted: pa.DataType, cells: pa.Array) -> tuple[pa.Array, Problems]:
    documents, broken = check_documents(_trimmed(cells))
    values, misfits = convert(documents, wanted)
    return values, broken | misfits


def _trimmed(cells: pa.Array) -> pa.Array:
    """Trims the cells, and makes the empty ones null."""
    cells = pc.ascii_trim_whitespace(cells)
    return pc.if_else(pc.equal(cells, ""), None, cells)
