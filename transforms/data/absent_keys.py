"""Tells a record that lacks a key from one whose value is null. The first has its text elsewhere, or is no document.

A table has null for both. So a reader marks the rows that lack a key, in a column of the batch's provenance, which
follows the rows unseen. A step that would drop such a row for its null refuses it instead.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import Advice, Option, did_you_mean, listed, quoted
from .batch import Batch
from .column_check import advice_for_chats
from .columns import select, whole, with_column
from .json.columns import lacks_field
from .problems import Problem
from .type_names import is_json

_MARK = "lacks key of "
_NAME_THE_KEY = Advice.of("If the text is under another key, name that with {}", Option("column"))


def absent_keys(batch: Batch, name: str) -> pa.Array | None:
    """Gives, for each row, the key for want of which the column is null. None if no row lacks it."""
    if _MARK + name in batch.provenance.column_names:
        return whole(batch.provenance[_MARK + name])
    if name in batch.table.column_names:
        return None
    if select(batch.table, name) is None:
        return marks_of(name, np.ones(batch.table.num_rows, bool))
    above, _, key = name.rpartition("/")
    holder = select(batch.table, above)
    return marks_of(name, lacks_field(holder, key)) if holder is not None and is_json(holder.type) else None


def any_absent_key(batch: Batch, names: Sequence[str]) -> pa.Array | None:
    """Gives, for each row, the first key that it lacks among those of several columns."""
    found = [keys for name in names if (keys := absent_keys(batch, name)) is not None]
    if len(found) < 2:
        return found[0] if found else None
    return pc.coalesce(*(keys.cast(pa.string()) for keys in found)).dictionary_encode()


def marks_of(key: str, is_absent: np.ndarray) -> pa.Array | None:
    if not is_absent.any():
        return None
    return pa.DictionaryArray.from_arrays(pa.array(np.zeros(len(is_absent), np.int8), mask=~is_absent), [key])


def marked(batch: Batch, marks: Mapping[str, pa.Array | None]) -> Batch:
    """Replaces the marks of these columns."""
    provenance = batch.provenance
    for name, keys in marks.items():
        if keys is not None:
            provenance = with_column(provenance, _MARK + name, keys)
        elif _MARK + name in provenance.column_names:
            provenance = provenance.drop_columns(_MARK + name)
    return batch.replace(provenance=provenance)


def unmarked(provenance: pa.Table) -> pa.Table:
    return provenance.drop_columns([name for name in provenance.column_names if name.startswith(_MARK)])


def lacking_a_key(batch: Batch, name: str, rows: np.ndarray) -> dict[int, Problem]:
    """Gives the problem of each of the rows that has no value in the column for want of a key."""
    if not len(rows) or (keys := absent_keys(batch, name)) is None:
        return {}
    column = select(batch.table, name)
    is_bad = np.asarray(keys.is_valid()) & (True if column is None else np.asarray(column.is_null()))
    if not len(bad := rows[is_bad[rows]]):
        return {}
    key = keys[bad[0]].as_py()
    others = [other for other in batch.input_names or batch.table.column_names if other != key]
    reason = f"it has no key {quoted(key)}.{did_you_mean(key, others)} The columns that exist: {listed(others)}"
    advice = advice_for_chats(key, others) or (_NAME_THE_KEY if key != name else None)
    return dict.fromkeys(bad.tolist(), Problem(f"no key {quoted(key)}", reason, advice))


def on_error_for(batch: Batch, own: str) -> str:
    """Rejects if either the step or the reader would, since the record was bad when it was read."""
    return "reject" if "reject" in (own, batch.files[0].on_error) else "fail"
