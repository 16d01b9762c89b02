"""Reads filtered records again from a dataset's input. The dataset itself keeps only their places."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import storage
from ..data.batch import Batch
from ..data.columns import whole
from ..data.json.columns import to_python
from ..data.provenance import position_of
from ..data.rejects import as_content
from ..data.take import take_rows
from ..dataset.finished import FilteredRecord
from ..dataset.manifest import InputFile
from ..errors import UserError
from ..inputs.reader import Reader
from ..inputs.work_units import WorkUnit
from ..operations.redact import ReplaceAddresses


class FilteredExample(NamedTuple):
    record: FilteredRecord
    row: dict[str, Any] | None  # as its reader gives it
    why_not: str | None = None  # if there is no row


class InputAgain(NamedTuple):
    """How to read one of a dataset's input files again."""

    file: InputFile
    reader: Reader
    redacting: Sequence[ReplaceAddresses]


def read_examples(
    records: Iterable[FilteredRecord], inputs: Mapping[str, InputAgain], most_bytes: float
) -> list[FilteredExample]:
    """Reads each file as far as its last record, and in all about `most_bytes` of the input as it is stored."""
    examples = [FilteredExample(record, None, "its input cannot be read again") for record in records]
    wanted: dict[str, dict[int | str | None, list[int]]] = collections.defaultdict(dict)
    for number, ((place, *_), *_) in enumerate(examples):
        wanted[place.path].setdefault(place.position, []).append(number)
    for path in (path for path in wanted if path in inputs):
        missing, why_not = wanted[path], "it lies too far into the input"
        try:
            for batch in _batches(inputs[path]) if most_bytes > 0 else ():
                for position, row in _rows_at(batch, missing, inputs[path].redacting):
                    for number in missing.pop(position, ()):
                        examples[number] = FilteredExample(examples[number].record, row)
                if not missing or (most_bytes := most_bytes - batch.origin.input_bytes) <= 0:
                    break
        except (UserError, OSError) as error:
            why_not = str(error).rstrip(".")
        for number in (number for numbers in missing.values() for number in numbers):
            examples[number] = examples[number]._replace(why_not=why_not)
    return examples


def _batches(input: InputAgain) -> Iterator[Batch]:
    if not (file := storage.stat(input.file.path)) or file.size != input.file.bytes:
        raise UserError(f"its input {'has changed' if file else 'is gone'}")
    reader = dataclasses.replace(input.reader, on_error="reject", gives_filtered=True)
    return reader.read(WorkUnit.of_whole(file), look_ahead=False)


def _rows_at(
    batch: Batch, positions: Mapping[Any, Any], redacting: Sequence[ReplaceAddresses]
) -> Iterator[tuple[int | str, dict[str, Any]]]:
    every = list(map(position_of, batch.provenance.select(["position", "key"]).to_pylist()))
    if not (rows := [row for row, position in enumerate(every) if position in positions]):
        return
    table = take_rows(batch.table, np.array(rows))
    cells = {name: to_python(whole(table[name])) for name in table.column_names}
    for number, row in enumerate(rows):
        yield every[row], _redacted({name: as_content(values[number]) for name, values in cells.items()}, redacting)


def _redacted(value: Any, redacting: Sequence[ReplaceAddresses]) -> Any:
    """Redacts every string, at any depth, since the text that the job redacts may be computed from any of them."""
    if isinstance(value, dict):
        return {key: _redacted(item, redacting) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item, redacting) for item in value]
    for operation in redacting if isinstance(value, str) else ():
        value = operation.redacted(value)
    return value
