"""What the writer does about a batch's loss mask, and its other aligned columns.

A mask is *declared* if a step or a dataset brings it, or if `pack` names it. Otherwise a column `loss_mask` beside the
ids is *found* only as the batches come, and then counts the same. But a job that release 0.1.0 could run must write
what it did then. Such a job leaves the column as it is, and the manifest calls it a mask if every row *fits*.
"""

import dataclasses
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...data.aligned import as_aligned, as_mask, training_all
from ...data.batch import Batch
from ...data.columns import select, with_column
from ...data.masks import LOSS_MASK, fit, trained_counts
from ...data.measure import list_lengths
from ...data.problems import in_columns
from ...data.provenance import NO_READER
from ...data.tokens import LossMask
from ...data.type_names import is_list
from ...errors import Advice, DataError, Place, listed, quoted
from .output import OutputSpec

#: What a batch with rows has of a mask that was not declared.
Undeclared = Literal["absent", "found", "fits", "unfit"]

FOUND_MASK = LossMask(LOSS_MASK)
_STEP = "WriteDataset"
_FIRST_FORMATS = {"megatron", "datatrove", "llmc", "bin", "parquet", "jsonl"}
_RENAME = Advice("If that column is no loss mask, rename it or leave it out when you read it")


def _is_as_in_first_release(output: OutputSpec) -> bool:
    is_new = output.pack_method or output.tokens.aligned or output.too_long or output.dedup or output.mix
    return _FIRST_FORMATS.issuperset(output.format_names) and not is_new and not output.has_origins


def _has_undeclared_mask(output: OutputSpec, table: pa.Table) -> bool:
    has_both = LOSS_MASK in table.column_names and select(table, output.tokens.ids) is not None
    return has_both and not output.tokens.mask and output.tokens.ids != LOSS_MASK


def output_for(output: OutputSpec, batch: Batch) -> OutputSpec:
    """With the mask that is found in the batch, if one is."""
    if not _has_undeclared_mask(output, batch.table) or _is_as_in_first_release(output):
        return output
    masked = output.with_mask(FOUND_MASK)
    if loss := masked.mask_loss():
        raise DataError(loss.reason, place=Place(batch.files[0].path), advice=[_RENAME])
    return masked


def undeclared_in(output: OutputSpec, batch_output: OutputSpec, table: pa.Table) -> Undeclared:
    """`table` is what will be staged."""
    if batch_output.tokens.mask and not output.tokens.mask:
        return "found"
    if not _has_undeclared_mask(output, table) or (output.columns and output.tokens.ids not in output.columns):
        return "absent"
    ids, mask = select(table, output.tokens.ids), select(table, LOSS_MASK)
    assert ids is not None and mask is not None
    are_integers = all(is_list(it.type) and pa.types.is_integer(it.type.value_type) for it in (ids, mask))
    if not are_integers or as_mask(mask, ids)[1] or not np.array_equal(list_lengths(ids), list_lengths(mask)):
        return "unfit"
    return "fits"


def is_plain(output: OutputSpec, batch: Batch) -> bool:
    """Whether its source makes no masks, although the job has one."""
    return output.source_masks.get(batch.origin.reader, output.tokens.mask) is None


def with_checked_columns(output: OutputSpec, batch: Batch) -> Batch:
    """For a batch whose ids have been checked. Its aligned columns become lists that are as long as those."""
    tokens, mask = output.tokens, output.tokens.mask
    if not tokens.aligned or not batch.table.num_rows:
        return batch
    if mask:
        batch = _with_a_mask(output, mask.column, batch)
    batch, columns = batch.take_columns(_STEP, tokens.names)
    table, problems = batch.table, {}
    for name in tokens.aligned:
        checked = as_mask if mask and name == mask.column else as_aligned
        column, problems[name] = checked(columns[name], columns[tokens.ids])
        table = with_column(table, name, column)
    batch = batch.replace(table=table).refusing(in_columns(problems), _STEP, output.on_error, batch.table)
    if not mask:
        return batch
    _require_no_loss(output, mask.column, batch)
    return _fitted(output, output.source_masks.get(batch.origin.reader) or mask, batch)


def _with_a_mask(output: OutputSpec, name: str, batch: Batch) -> Batch:
    if not output.chats:  # then no step of ours makes the column, and its name may be a mistake
        batch, _ = batch.take_columns("Looking for the loss mask", [name])
    if select(batch.table, name) is not None:
        return batch
    if is_plain(output, batch):
        return batch.replace(table=with_column(batch.table, name, training_all(batch.table[output.tokens.ids])))
    if not output.chats:
        return batch
    advice = [Advice("A step that passes the ids on must pass their mask on too")]
    if not output.source_masks:
        advice.append(Advice("Plain documents need a mask of ones if any rows go through ordinary Beam elements"))
    raise DataError(
        f"The loss mask {quoted(name)} has not reached WriteDataset. The rows have {listed(batch.table.column_names)}.",
        place=None if batch.origin.reader == NO_READER else Place(batch.files[0].path),
        advice=advice,
    )


def _require_no_loss(output: OutputSpec, name: str, batch: Batch) -> None:
    """The launch let these settings pass because every token was to be trained. A user's step may have changed that."""
    if loss := output.mask_loss():
        mask = batch.table[name].combine_chunks()
        if (trained_counts(mask) < list_lengths(mask) - 1).any():
            raise DataError(f"The loss mask no longer trains every token. {loss.reason}")


def _fitted(output: OutputSpec, own: LossMask, batch: Batch) -> Batch:
    tokens, length = output.tokens, output.packing.length
    if not length or output.packing.method != "best_fit":
        return batch
    batch, columns = batch.take_columns(_STEP, tokens.names)
    fitted = fit(columns[tokens.ids], columns[own.column], length, output.too_long or own.too_long)
    table = batch.table
    if fitted.truncated:
        others = {name: pc.list_slice(columns[name], 0, length) for name in tokens.besides_mask}
        for name, column in (others | {tokens.ids: fitted.ids, own.column: fitted.mask}).items():
            table = with_column(table, name, column)
    batch = batch.noting({"truncated_rows": fitted.truncated})
    return batch.replace(table=table).refusing(fitted.too_long, _STEP, "reject", batch.table)


@dataclasses.dataclass
class UndeclaredMasks:
    """What all of a job's batches have of a mask that was not declared."""

    output: OutputSpec
    #: A file of each reader, by what its batches have.
    _files: dict[Undeclared, dict[int, str]] = dataclasses.field(default_factory=dict)

    def add(self, state: Undeclared, reader: int, path: str) -> None:
        files = self._files.setdefault(state, {})
        files[reader] = min(path, files.get(reader, path))

    def verdict(self) -> Undeclared:
        """Raises DataError if the rows that lack a mask cannot be taken for plain documents."""
        if "found" not in self._files:
            states = set(self._files) - {"absent"}
            return "absent" if not states else "fits" if set(self._files) == {"fits"} else "unfit"
        found, output = self._files["found"], self.output
        has_checked_ids = output.needs_tokens or output.tokens.tokenizer
        for reader, path in sorted(self._files.get("absent", {}).items()):
            if reader in found or output.packing.length or not has_checked_ids:
                raise DataError(
                    f"Some rows of {path} lack the column {quoted(LOSS_MASK)}, and some of {min(found.values())} have "
                    "it. Give every row a mask. Or write those without one as a dataset of their own, and join the "
                    "two with ReadDataset, which trains all of their tokens."
                )
        return "found"

    @property
    def are_mixed(self) -> bool:
        """Whether some rows are staged without the mask that they will be written with."""
        return "found" in self._files and "absent" in self._files
