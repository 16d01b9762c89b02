"""What a column transform does, apart from Beam: columns in, columns and bad rows out."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from ..data.absent_keys import any_absent_key, lacking_a_key, marked, on_error_for
from ..data.batch import Batch
from ..data.columns import as_strings, describe, make_table, whole, with_column
from ..data.documents import Json
from ..data.problems import Problem, Problems
from ..data.provenance import QUESTION
from ..data.rejects import SET_ASIDE, Filter, Findings, ListKind
from ..data.tokens import IdColumn, TokenColumns, TokenizerInfo
from ..data.type_names import is_json
from ..errors import Advice, quoted
from ..storage.shipping import ShippedFile


@dataclasses.dataclass
class Outcome:
    columns: dict[str, pa.Array]
    problems: Problems = dataclasses.field(default_factory=dict)
    notes: dict[str, int] = dataclasses.field(default_factory=dict)
    #: If given, `columns` are the whole new table, and come from these rows of the old one. A row may come again.
    rows: np.ndarray | None = None
    #: If given, each row first becomes this many, at least one. Every other field then counts those rows.
    copies: np.ndarray | None = None
    #: Rows that are rejected whatever `on_error` says, since they are no fault in the data.
    unfit: Problems = dataclasses.field(default_factory=dict)
    #: Rows that stop the job whatever `on_error` says, until the user has chosen what becomes of them.
    undecided: Problems = dataclasses.field(default_factory=dict)
    #: Rows to filter, by the reason.
    dropped: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    #: Rows for the dataset's other lists, such as those with nulled cells. Listing a row does not drop it.
    listed: dict[ListKind, Findings] = dataclasses.field(default_factory=dict)


class Operation(abc.ABC):
    #: The name of its transform, for messages and rejects.
    step: str
    on_error: str = "fail"
    #: Of the tokenizer that it uses, if it does.
    tokenizer_info: TokenizerInfo | None = None
    #: What its user should know of that tokenizer.
    remarks: Sequence[Advice] = ()
    #: Whether it lets a row pass because of what the row's text lacks.
    checks_text = False
    #: Whether a row that it drops for a null is a bad record, if the record lacks that key altogether.
    needs_keys = True
    #: The columns whose text it changes, after which ids that were made from them would be wrong.
    rewritten: Sequence[str] = ()
    #: Whether it can make several rows of one.
    may_add_rows = False
    #: Whether most of its work holds the GIL, so that threads do not speed it up.
    runs_python = False
    #: What its user should know before the job runs.
    warnings: Sequence[str] = ()
    #: For the manifest, the places of the first evaluation items that it cannot match.
    short_items: Sequence[Json] = ()

    @property
    @abc.abstractmethod
    def inputs(self) -> Sequence[str] | None:
        """The columns that it reads; None for all."""

    @property
    @abc.abstractmethod
    def output_types(self) -> Mapping[str, pa.DataType] | None:
        """The columns that it writes; None if that cannot be known beforehand."""

    @abc.abstractmethod
    def compute(self, columns: Mapping[str, pa.Array], table: pa.Table) -> Outcome:
        """Does the work on the columns that it reads, which were taken from `table`."""

    @property
    def tokens(self) -> TokenColumns | None:
        """The ids that it writes, if it does."""
        return None

    @property
    def required_columns(self) -> Sequence[str]:
        """The columns that some row must have, or the job fails."""
        return self.inputs or ()

    @property
    def text_column(self) -> str:
        """The first column that it reads."""
        return self.inputs[0] if self.inputs else "text"

    @property
    def runs_documents_together(self) -> bool:
        """Whether nothing in its ids marks where a document ends, and the user has not asked for that."""
        return False

    @property
    def filter(self) -> Filter:
        """What the rows that it drops are counted under."""
        return Filter(self.step, "dropped")

    @property
    def job_notes(self) -> Mapping[str, int]:
        """Counts for the summary that are known at launch, and count once however many batches there are."""
        return {}

    @property
    def runs_user_code(self) -> bool:
        return False

    @property
    def shipped_files(self) -> Sequence[ShippedFile]:
        """What it needs on the workers."""
        return ()

    def setup(self, shipping_folders: Sequence[str]) -> None:  # noqa: B027
        """Tells it, before any rows, the folders where the launcher may have left its files."""

    def apply(self, batch: Batch) -> Batch:
        if not batch.table.num_rows:
            return batch
        batch, columns = batch.take_columns(self.step, self.required_columns)
        outcome = self.compute(columns, batch.table)
        if outcome.copies is not None:
            batch = batch.keeping(np.repeat(np.arange(len(outcome.copies)), outcome.copies), self.filter)
        batch = batch.noting(outcome.notes)
        for kind, findings in outcome.listed.items():
            batch = batch.listing(kind, findings, self.step, make_table(columns, batch.table.num_rows))
        if outcome.rows is not None:
            return self._replacing(batch, outcome)
        changed, bad = self._with_columns(batch, outcome), outcome.problems
        if outcome.dropped and self.inputs and self.needs_keys:
            bad = bad | lacking_a_key(batch, self.text_column, np.concatenate(list(outcome.dropped.values())))
        if bad and (self.on_error if outcome.problems else on_error_for(batch, self.on_error)) != "reject":
            batch.stop_at(bad, self.step, SET_ASIDE)
        batch.stop_at(outcome.undecided, self.step)
        return self._without(changed, outcome, outcome.unfit | bad, batch.table)

    def _replacing(self, batch: Batch, outcome: Outcome) -> Batch:
        assert outcome.rows is not None
        rows = outcome.rows - np.searchsorted(sorted(outcome.problems), outcome.rows)  # refusing renumbers them
        kept = batch.refusing(outcome.problems, self.step, self.on_error)
        ids = {name: kept.table[name] for name in kept.id_columns}  # a book is not copied for each of its chunks
        kept = kept.replace(table=make_table(ids, kept.table.num_rows)).keeping(rows, self.filter)
        return kept.replace(table=make_table(outcome.columns, len(rows)), id_columns=_follow_ids(kept, outcome))

    def _with_columns(self, batch: Batch, outcome: Outcome) -> Batch:
        table, provenance = batch.table, batch.provenance
        for name, column in outcome.columns.items():
            table = with_column(table, name, column)
        id_columns = {name: ids for name, ids in batch.id_columns.items() if name not in outcome.columns}
        if self.tokens and self.tokens.tokenizer:
            id_columns[self.tokens.ids] = IdColumn(self.tokens.tokenizer, self.text_column)
        if self.tokens and self.tokens.chat and self.tokens.chat.has_questions:
            provenance = with_column(provenance, QUESTION, outcome.columns[QUESTION])
        changed = batch.replace(table=table, provenance=provenance, id_columns=id_columns)
        if self.inputs and outcome.columns and (len(self.inputs) == 1 or self.rewritten):
            changed = marked(changed, dict.fromkeys(outcome.columns, any_absent_key(batch, self.inputs)))
        return changed

    def _without(self, batch: Batch, outcome: Outcome, rejected: Problems, original: pa.Table) -> Batch:
        """Rejects some rows, as `original` has them, and filters those that the outcome drops."""
        bad = np.array(sorted(rejected), np.int64)
        good = {reason: np.setdiff1d(rows, bad) for reason, rows in outcome.dropped.items()}
        renumbered = {reason: rows - bad.searchsorted(rows) for reason, rows in good.items()}
        return batch.refusing(rejected, self.step, "reject", original).dropping(self.step, renumbered)


@dataclasses.dataclass(kw_only=True)
class ColumnOperation(Operation):
    """An operation that reads one column. Unless it says otherwise, it writes none."""

    column: str
    on_error: str

    @property
    def inputs(self) -> list[str]:
        return [self.column]

    @property
    def output_types(self) -> dict[str, pa.DataType]:
        return {}


class TextOperation(ColumnOperation):
    """One whose column is text, which a dataset of ids alone cannot give."""

    checks_text = True


def _follow_ids(before: Batch, outcome: Outcome) -> dict[str, IdColumn]:
    """Finds the ids in a new table. Under the name that their step gave them they may change, and under no other."""
    followed = {name: ids for name, ids in before.id_columns.items() if ids.text_column and name in outcome.columns}
    for old_name, known in before.id_columns.items():
        ids = before.table[old_name]
        for name, column in outcome.columns.items():
            keeps_its_name = name == old_name and known.text_column
            if not keeps_its_name and column.type == ids.type and column.equals(whole(ids)):
                followed[name] = IdColumn(known.tokenizer, None)
    return followed


def text_column(name: str, column: pa.Array, table: pa.Table) -> tuple[pa.Array, Problems]:
    """Gives the column's strings. A row that holds anything else is bad."""
    texts, others = as_strings(column)
    context = "" if not others or is_json(column.type) else f". The columns that exist: {describe(table)}"
    kind = f"column {quoted(name)}: not a string"
    return texts, {
        row: Problem(kind, f"column {quoted(name)} holds {found}, not a string{context}")
        for row, found in others.items()
    }
