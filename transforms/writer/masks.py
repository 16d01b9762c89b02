"""What the writer does about a batch's loss mask, and its other aligned columns.

A mask is *declared* if a step or a dataset brings it, or if `pack` names it. Otherwise a column `loss_mask` beside the
ids is *found* only as the batches come, and then counts the same.
"""

import dataclasses

import pyarrow.compute as pc

from ..data.batch import Batch
from ..data.columns import select, with_column
from ..data.masks import LOSS_MASK, as_aligned, as_mask, fit, trained_counts, training_all
from ..data.measure import list_lengths
from ..data.problems import in_columns
from ..data.provenance import NO_READER
from ..data.tokens import LossMask
from ..errors import Advice, DataError, Place, listed, quoted
from .output import OutputSpec

FOUND_MASK = LossMask(LOSS_MASK)
_STEP = "WriteDataset"
_RENAME = Advice("If that column is no loss mask, rename it or leave it out when you read it")


def output_for(output: OutputSpec, batch: Batch) -> OutputSpec:
    """Gives the output with the mask that is found in the batch, if one is."""
    has_both = LOSS_MASK in batch.table.column_names and select(batch.table, output.tokens.ids) is not None
    if not has_both or output.tokens.mask or output.tokens.ids == LOSS_MASK:
        return output
    masked = output.with_mask(FOUND_MASK)
    if loss := masked.mask_loss():
        raise DataError(loss.reason, place=Place(batch.files[0].path), advice=[_RENAME])
    return masked


def is_plain(output: OutputSpec, batch: Batch) -> bool:
    """Whether its source makes no masks, although the job has one."""
    return output.source_masks.get(batch.origin.reader, output.tokens.mask) is None


def with_checked_columns(output: OutputSpec, batch: Batch) -> Batch:
    """Brings the aligned columns to lists that are as long as the ids, which must have been checked."""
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
    """Fails if a user's step has changed a mask that the settings can lose only because it trained every token."""
    if loss := output.mask_loss():
        mask = batch.table[name].combine_chunks()
        if (trained_counts(mask) < list_lengths(mask) - 1).any():
            raise DataError(f"The loss mask no longer trains every token. {loss.reason}")


def _fitted(output: OutputSpec, own: LossMask, batch: Batch) -> Batch:
    tokens, length = output.tokens, output.packing.length
    if not length or output.packing.method != "best_fit":
        return batch
    batch, columns = batch.take_columns(_STEP, tokens.names)
    too_long = output.too_long or own.too_long
    fitted = fit(columns[tokens.ids], columns[own.column], length, too_long)
    if too_long == "fail":
        batch.stop_at(fitted.too_long, _STEP)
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
    #: A file of each reader, by whether its batches have the mask.
    _files: dict[bool, dict[int, str]] = dataclasses.field(default_factory=dict)

    def add(self, is_found: bool, reader: int, path: str) -> None:
        files = self._files.setdefault(is_found, {})
        files[reader] = min(path, files.get(reader, path))

    def are_found(self) -> bool:
        """Raises DataError if the rows that lack a mask cannot be taken for plain documents."""
        if not (found := self._files.get(True)):
            return False
        has_checked_ids = self.output.needs_tokens or self.output.tokens.tokenizer
        for reader, path in sorted(self._files.get(False, {}).items()):
            if reader in found or self.output.packing.length or not has_checked_ids:
                raise DataError(
                    f"Some rows of {path} lack the column {quoted(LOSS_MASK)}, and some of {min(found.values())} have "
                    "it. Give every row a mask. Or write those without one as a dataset of their own, and join the "
                    "two with ReadDataset, which trains all of their tokens."
                )
        return True

    @property
    def are_mixed(self) -> bool:
        """Whether some rows are staged without the mask that they will be written with."""
        return len(self._files) > 1
