"""Checks the columns that have an item for each id, of which a loss mask is one."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .columns import convert
from .json.columns import to_python
from .masks import MASK_TYPE
from .measure import list_lengths
from .problems import Problem, Problems
from .type_names import is_json, is_list

_NULL = Problem("null", "it is null, and must be a list with an item for each id")
_NO_LIST = Problem("not a list", "it must be a list with an item for each id")
_NOT_0_OR_1 = Problem("not 0 or 1", "it has a value that is neither 0 nor 1")


def as_aligned(column: pa.Array, ids: pa.Array) -> tuple[pa.Array, Problems]:
    """Brings the column to a list. A row without ids is not judged, since it is never written."""
    lists, problems = as_lists(column)
    return lists, _among_filled(ids, _length_problems(lists, ids) | problems)


def as_mask(column: pa.Array, ids: pa.Array) -> tuple[pa.Array, Problems]:
    """Brings the column to MASK_TYPE. True and false, and 1.0 and 0.0, stand for 1 and 0."""
    if is_json(column.type):
        column, problems = _masks_from_json(column)
    else:
        column, problems = as_lists(column)
    flat, kind = column.flatten(), column.type.value_type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        values = (flat.cast(pa.int8()) if pa.types.is_boolean(kind) else flat).to_numpy(zero_copy_only=False)
    else:
        values = np.full(len(flat), -1)
    is_trained, ends = values == 1, np.cumsum(list_lengths(column))
    bad_rows = np.unique(ends.searchsorted(np.flatnonzero(~is_trained & (values != 0)), "right"))
    problems = dict.fromkeys(bad_rows.tolist(), _NOT_0_OR_1) | _length_problems(column, ids) | problems
    return _mask_of(ends, is_trained.view(np.int8)), _among_filled(ids, problems)


def training_all(ids: pa.Array) -> pa.Array:
    """The mask of documents that have none."""
    lengths = list_lengths(ids)
    return _mask_of(np.cumsum(lengths), np.ones(lengths.sum(), np.int8))


def count_trained(mask: np.ndarray, sequence_starts: np.ndarray) -> int:
    """The first token of a sequence does not count: nothing comes before it to predict it from."""
    return int(np.count_nonzero(mask)) - int(np.count_nonzero(mask[sequence_starts]))


def _mask_of(ends: np.ndarray, values: np.ndarray) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(np.concatenate([[0], ends]), pa.int32()), values, MASK_TYPE)


def _among_filled(ids: pa.Array, problems: Problems) -> Problems:
    lengths = list_lengths(ids)
    return {row: problem for row, problem in problems.items() if lengths[row]}


def _length_problems(lists: pa.Array, ids: pa.Array) -> Problems:
    found, wanted = list_lengths(lists), list_lengths(ids)
    problems = {
        row: Problem("not as long as the ids", f"its length is {found[row]:,}, and that of the ids {wanted[row]:,}")
        for row in np.flatnonzero(found != wanted).tolist()
    }
    return problems | dict.fromkeys(pc.indices_nonzero(lists.is_null()).to_pylist(), _NULL)


def as_lists(column: pa.Array) -> tuple[pa.Array, Problems]:
    if is_list(column.type):
        return column.cast(pa.list_(column.type.value_type)), {}
    if is_json(column.type):
        values = to_python(column)
        with contextlib.suppress(pa.ArrowException, OverflowError):
            if is_list((lists := pa.array(values)).type):
                return lists, {}
        return convert(column, _list_type(values))
    present = pc.indices_nonzero(column.is_valid()).to_pylist()
    return pa.nulls(len(column), pa.list_(pa.null())), dict.fromkeys(present, _NO_LIST)


def _list_type(values: list[object]) -> pa.DataType:
    """That of all lists together, or else of the first that has one."""
    lists = [it for it in values if isinstance(it, list) and it]
    for some in (lists, *([it] for it in lists)):
        with contextlib.suppress(pa.ArrowException, OverflowError):
            return pa.array([[], *some]).type
    return pa.list_(pa.null())


def _masks_from_json(column: pa.Array) -> tuple[pa.Array, Problems]:
    values = to_python(column)
    with contextlib.suppress(pa.ArrowException, OverflowError):
        if (lists := pa.array(values)).type == pa.list_(pa.int64()):
            return lists, {}
    others = [row for row, it in enumerate(values) if it is not None and not isinstance(it, list)]
    masks = [[int(x) if x in (0, 1) else -1 for x in it] if isinstance(it, list) else None for it in values]
    return pa.array(masks, MASK_TYPE), dict.fromkeys(others, _NO_LIST)
