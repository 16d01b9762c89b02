"""Reads a little of a job's input at launch: for an estimate, and to find mistakes in SQL before any work starts."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from ..data.batch import Batch
from ..data.column_check import ColumnCheck
from ..data.rejects import SAMPLE
from ..errors import Advice, ConfigError, DataError, quoted
from ..inputs.reader import Reader
from ..inputs.work_units import WorkUnit
from ..operations.classify import AddLabels
from ..operations.operation import Operation
from ..operations.sql.operations import SqlOperation
from ..storage import FileInfo
from .input_spec import InputSpec

_SAMPLED_WORK_UNITS = 48  # of each source
_FIRST_RECORDS = 100
_NO_SUCH_COLUMN = Advice(
    "In SQL, a string stands in 'single quotes'. If only a very few records have the column, give its type in the "
    "reader's columns, in a config"
)


def try_sql(sources: Sequence[tuple[InputSpec, Sequence[Operation]]]) -> None:
    """Refuses SQL that fits none of a source's first rows, or that names a column which no sampled record has."""
    trials = [(input, steps) for input, operations in sources if (steps := _up_to_last_sql(operations))]
    limited = ((dataclasses.replace(input.reader, limit=_FIRST_RECORDS), input, steps) for input, steps in trials)
    whole = ((input.reader, input, steps) for input, steps in trials)
    wanted = {name for _, steps in trials for step in steps if isinstance(step, SqlOperation) for name in step.inputs}
    wanted -= {name for input, _ in trials for name, kind in (input.reader.columns or {}).items() if kind}
    seen = ColumnCheck()
    for reader, input, steps in itertools.chain(limited, whole):
        with contextlib.suppress(DataError):  # the job reports a bad record, with its place
            for batch in sample_batches(reader, input.files):
                seen = ColumnCheck.merge([seen, _tried(batch, steps).columns])
                seen = ColumnCheck(seen.found, {key: names for key, names in seen.missing.items() if key[1] in wanted})
                if not seen.missing:
                    return
    try:
        seen.require_all(dict.fromkeys(wanted, _NO_SUCH_COLUMN))
    except DataError as error:
        raise ConfigError(error.reason.replace("No row", "No sampled row"), advice=error.advice) from None


def refuse_hidden_columns(input: InputSpec, operations: Sequence[Operation]) -> None:
    """Refuses a classifier whose columns the input has too, whether or not it reads them. SQL could mean either."""
    if not (added := {name for step in operations if isinstance(step, AddLabels) for name in step.output_types}):
        return
    reader = dataclasses.replace(input.reader, columns=None, limit=_FIRST_RECORDS, on_error="reject")
    for name in sorted(added.intersection(next(sample_batches(reader, input.files)).table.column_names)):
        raise ConfigError(
            f"The input has a column {quoted(name)} of its own, which the classifier's would hide. Give the "
            "classifier's columns other names, with --classifier-prefix or Classify's prefix."
        )


def _up_to_last_sql(operations: Sequence[Operation]) -> list[Operation]:
    """Gives the operations that a trial runs. A user's own code runs only in the job."""
    ours = list(itertools.takewhile(lambda operation: not operation.runs_user_code, operations))
    ours = [operation for operation in ours if operation.step != SAMPLE]  # which would leave few rows to try
    while ours and not isinstance(ours[-1], SqlOperation):
        ours.pop()
    return ours


def _tried(batch: Batch, operations: Sequence[Operation]) -> Batch:
    for operation in operations:
        if isinstance(operation, SqlOperation):
            operation.require_fit(batch)
        batch = operation.apply(batch)
    return batch


def sample_batches(reader: Reader, files: Sequence[FileInfo]) -> Iterator[Batch]:
    """Reads a batch of some work units. An empty range gives way to its file's first, as in a JSON array."""
    work_units = reader.work_units(files)
    unread_starts = {unit.ranges[0].file: unit for unit in work_units if not unit.ranges[0].start}
    for work_unit in _spread(work_units):
        part = work_unit.ranges[0]
        if part.start and (batch := next(reader.read(work_unit, look_ahead=False))).origin.input_bytes:
            yield batch
        elif start := unread_starts.pop(part.file, None):
            yield next(reader.read(start, look_ahead=False))


def _spread(work_units: list[WorkUnit]) -> list[WorkUnit]:
    """Chooses some, evenly by bytes, and in an order of which any beginning is evenly spread too."""
    if len(work_units) > _SAMPLED_WORK_UNITS:
        ends = np.cumsum([work_unit.size for work_unit in work_units])
        places = (np.arange(_SAMPLED_WORK_UNITS) + 0.5) / _SAMPLED_WORK_UNITS * ends[-1]
        work_units = [work_units[number] for number in np.unique(ends.searchsorted(places))]
    # Sorting by reversed bits gives 0, 4, 2, 6, 1, 5, 3, 7.
    return [work_units[number] for number in sorted(range(len(work_units)), key=lambda place: f"{place:08b}"[::-1])]
