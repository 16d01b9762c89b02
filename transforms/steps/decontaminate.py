"""Decontaminate: keeps evaluation data out of a training set."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY

from .. import storage
from ..data.documents import Json
from ..errors import ConfigError, listed
from ..inputs.compression import extension_of
from ..inputs.folders import OTHER_ENDING, Listing, is_note
from ..inputs.listing import find_inputs
from ..inputs.reader import Reader
from ..inputs.webdataset.reader import WebDatasetReader
from ..job.spec import StepSpec
from ..operations.decontaminating.items import ItemFiles
from ..operations.decontaminating.operation import DropContaminated
from ..operations.decontaminating.packing import PackedItems, pack_items
from ..operations.operation import Operation
from .arguments import OnError, as_recorded
from .catalog import reader_types
from .column_step import ColumnStep
from .read_step import Paths, ReadStep

_MAX_NGRAM = 10_000


class Decontaminate(ColumnStep):
    """Drops each document that shares `ngram` words in a row with an evaluation item, and records what it matched.

    Case, accents, punctuation and spacing do not count. `path` is any readable input, and is read at launch. Each
    string in it is an item, or each in `columns`. Null text is kept. A row whose text is no string fails the job, or
    is rejected.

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

    def recorded_options(self) -> Json:
        paths = self._pinned_paths
        return super().recorded_options() | {"path": as_recorded(paths[0] if len(paths) == 1 else paths)}

    def describe(self) -> StepSpec:
        spec = super().describe()
        return dataclasses.replace(
            spec, deciding_options={**(spec.deciding_options or {}), "items": self._items.sha256}
        )

    @functools.cached_property
    def _pinned_paths(self) -> tuple[str, ...]:
        return storage.pinned(self._paths, {})

    @functools.cached_property
    def _operation(self) -> DropContaminated:
        items = self._items
        unused = [*items.idle_files, *(file.path for file, why in self._listing.passed_over if why == OTHER_ENDING)]
        cause = f"their format is not known, or no item in them has {self.ngram} words"
        warnings = [f"No document can match the files {listed(unused, 5)}: {cause}."] if unused else []
        notes = {
            "evaluation_items": items.total,
            "short_evaluation_items": items.too_short,
            "unused_evaluation_files": len(unused),
        }
        return DropContaminated(items.file, notes, self.column, self.on_error, warnings)

    @functools.cached_property
    def _listing(self) -> Listing:
        return _find_files(self._pinned_paths, list(_steps_by_extension()))

    @functools.cached_property
    def _items(self) -> PackedItems:
        steps = _steps_by_extension()
        groups = itertools.groupby(self._listing.files, lambda file: steps[extension_of(file.path)])
        return pack_items([ItemFiles(self._reader(step), list(files)) for step, files in groups], self.ngram)

    def _reader(self, step: type[ReadStep]) -> Reader:
        reader = step(self._paths).reader()
        if isinstance(reader, WebDatasetReader):
            reader = dataclasses.replace(reader, key_column=None, path_column=None)
        names = [self.columns] if isinstance(self.columns, str) else self.columns
        return dataclasses.replace(reader, columns=dict.fromkeys(names)) if names else reader


def _steps_by_extension() -> dict[str, type[ReadStep]]:
    return {extension: step for step in reader_types() for extension in step.reader_type.extensions}


def _find_files(paths: Sequence[str], extensions: Sequence[str]) -> Listing:
    try:
        listing = find_inputs(paths, extensions)
    except ConfigError as error:
        raise ConfigError(f"Decontaminate: {error.reason}", "path") from None
    for file in listing.files:
        if extension_of(file.path) not in extensions:
            expected = f"Expected {listed(extensions)}, plain or compressed."
            raise ConfigError(
                f"The name of the evaluation file {file.path} does not tell its format. {expected}", "path"
            )
    # Were a benchmark's LICENSE.txt an item, every document under the same licence would be dropped.
    data = [file for file in listing.files if file.path in paths or not is_note(file)]
    return listing._replace(files=data or listing.files)
