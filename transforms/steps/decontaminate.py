"""Decontaminate: keeps evaluation data out of a training set."""

import dataclasses
import functools
import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY

from .. import storage
from ..data.documents import Json
from ..errors import ConfigError, Place, listed, quoted
from ..inputs.cards import NOT_IN_CONFIG
from ..inputs.compression import extension_of
from ..inputs.csv import CsvReader
from ..inputs.folders import OTHER_ENDING, Listing
from ..inputs.listing import find_inputs
from ..inputs.reader import Reader
from ..inputs.side_files import HIDDEN, LIKELY_METADATA
from ..inputs.webdataset.reader import WebDatasetReader
from ..job.spec import StepSpec
from ..operations.decontaminating.operation import DropContaminated
from ..operations.decontaminating.packing import PackedItems, pack_items
from ..operations.decontaminating.records import EvaluationFile
from ..operations.operation import Operation
from .arguments import OnError, as_recorded
from .catalog import reader_types
from .column_step import ColumnStep
from .input_format import starts_as_json
from .read import ReadJsonl, ReadText
from .read_step import Paths, ReadStep

_MAX_NGRAM = 10_000
_LISTED_ITEMS = 1000
_SHOWN_ITEMS = 5
#: What a dot hides belongs to some tool, and so does a dataset's _index.
_HIDDEN_BY_UNDERSCORE = re.compile(r"/_(?!index/)[^/]*(/[^._/][^/]*)*$")


class Decontaminate(ColumnStep):
    """Drops each document that quotes an evaluation item, and records what it matched.

    A quotation is `ngram` words in a row of any string in `path`, or in its `columns`. A shorter question is matched
    whole from 8 words, or together with its choices. Case, accents, punctuation and spacing do not count. `path` is
    read at launch. Null text is kept. A row whose text is no string fails the job, or is rejected.

    >>> rows | Decontaminate("evals/", columns=["question"])
    """

    options_outside_identity = ("path",)

    path: Paths
    columns: str | Sequence[str] | None = None
    ngram: int = 13
    column: str = "text"
    _: KW_ONLY
    on_error: OnError = "fail"

    def __post_init__(self) -> None:
        super().__post_init__()
        given = [self.path] if isinstance(self.path, str | os.PathLike) else self.path
        self._paths = tuple(storage.absolute(path) for path in given if str(path))
        if not self._paths:
            raise ConfigError("path names no evaluation file.", "path")
        if self.columns is not None and not self.columns:
            raise ConfigError("Name at least one column, or leave the option out to take every string.", "columns")
        if not 1 <= self.ngram <= _MAX_NGRAM:
            raise ConfigError(f"ngram must be from 1 to {_MAX_NGRAM:,}, not {self.ngram}.", "ngram")

    def part(self) -> Operation:
        return self._operation

    def short_items(self) -> list[Json]:
        """Lists the `file`, `unit`, `position`, `column` and `text` of each question that is too short to match."""
        return list(self._items.short_items())

    def recorded_options(self) -> Json:
        paths = self._pinned_paths
        return super().recorded_options() | {"path": as_recorded(paths[0] if len(paths) == 1 else paths)}

    def describe(self) -> StepSpec:
        return self._described(items=self._items.sha256)

    @functools.cached_property
    def _pinned_paths(self) -> tuple[str, ...]:
        return storage.pinned(self._paths, {})

    @functools.cached_property
    def _operation(self) -> DropContaminated:
        items, warnings = self._items, []
        if passing_over := self._listing.passing_over():
            warnings.append(f"Decontaminate: {passing_over}")
        if count := items.too_short.num_rows:
            first = [
                f"{Place(item['file'], item['unit'], item['position'])} ({quoted(item['text'], 60)})"
                for item in itertools.islice(items.short_items(), _SHOWN_ITEMS)
            ]
            more = [f"and {count - len(first):,} more"] if count > len(first) else []
            found = f"Too short to be found in a document: {count:,} of {items.questions:,} evaluation items."
            warnings.append(f"{found} {'; '.join([*first, *more])}.")
        if items.empty_files:
            warnings.append(f"No evaluation item is in {listed(items.empty_files, _SHOWN_ITEMS)}.")
        notes = {
            "evaluation_items": items.questions,
            "short_evaluation_items": count,
            "unused_evaluation_files": len(items.empty_files),
        }
        first_short = itertools.islice(items.short_items(), _LISTED_ITEMS)
        places = [{key: item[key] for key in ("file", "unit", "position")} for item in first_short]
        return DropContaminated(items.file, notes, warnings, places, column=self.column, on_error=self.on_error)

    @functools.cached_property
    def _listing(self) -> Listing:
        return _find_files(self._pinned_paths, list(_steps_by_extension()))

    @functools.cached_property
    def _items(self) -> PackedItems:
        steps = _steps_by_extension()
        columns = [self.columns] if isinstance(self.columns, str) else list(self.columns or ())
        readers = {step: _reader(step, self._paths, columns) for step in dict.fromkeys(steps.values())}
        files = []
        for file in self._listing.files:
            step = steps[extension_of(file.path)]
            files.append(
                EvaluationFile(readers[ReadJsonl if step is ReadText and starts_as_json(file) else step], file)
            )
        return pack_items(files, columns, self.ngram)


def _steps_by_extension() -> dict[str, type[ReadStep]]:
    return {extension: step for step in reader_types() for extension in step.reader_type.extensions}


def _reader(step: type[ReadStep], paths: Sequence[str], columns: Sequence[str]) -> Reader:
    reader = (ReadText(paths, per="line") if step is ReadText else step(paths)).reader()
    if isinstance(reader, WebDatasetReader):
        reader = dataclasses.replace(reader, key_column=None, path_column=None)
    if isinstance(reader, CsvReader):  # punctuation does not count in a match
        reader = dataclasses.replace(reader, escapes=False, needs_exact_quotes=False)
    return dataclasses.replace(reader, columns=dict.fromkeys(columns)) if columns else reader


def _find_files(paths: Sequence[str], extensions: Sequence[str]) -> Listing:
    try:
        listing = find_inputs(paths, extensions)
    except ConfigError as error:
        raise ConfigError(f"Decontaminate: {error.reason}", "path", advice=error.advice) from None
    # Every config of a benchmark is an evaluation, and not only its default one.
    of_other_configs = [file for file, why in listing.passed_over if why.startswith(NOT_IN_CONFIG)]
    data = sorted([*listing.files, *(file for file in of_other_configs if extension_of(file.path) in extensions)])
    # However small it is beside the others, a benchmark that is passed over stays in the training set.
    passed_over = [file for file, why in listing.passed_over if why == OTHER_ENDING]
    if unknown := [file.path for file in (*data, *passed_over) if extension_of(file.path) not in extensions]:
        raise ConfigError(
            f"The name of the evaluation file {unknown[0]} does not tell its format. Expected {listed(extensions)}, "
            "plain or compressed. Convert or rename it, or name the other files without it.",
            "path",
        )
    for file, why in listing.passed_over:
        may_be_data = why == LIKELY_METADATA or (why == HIDDEN and _HIDDEN_BY_UNDERSCORE.search(file.path))
        if may_be_data and file.size > 0 and extension_of(file.path) in extensions:
            raise ConfigError(
                f"{file.path} may hold evaluation items, but would be passed over ({why}). To read it, name it too. "
                "To leave it out, name the other files without it.",
                "path",
            )
    read = set(data)
    return Listing(data, [passed for passed in listing.passed_over if passed.file not in read])
