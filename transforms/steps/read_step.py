"""What the reading transforms share."""

import codecs
import dataclasses
import logging
import os
import weakref
from collections.abc import Sequence
from typing import Any, ClassVar

import apache_beam as beam
import pyarrow as pa

from .. import storage
from ..beam_internals import StartsYamlPipeline
from ..data.batch import Batch
from ..data.documents import Json
from ..data.type_names import parse_types
from ..errors import ConfigError, quoted
from ..inputs.reader import Reader
from ..job.input_spec import InputSpec, InputSplits
from ..job.reading import Destinations, Reading
from .arguments import Path, as_recorded
from .graph import Sources, read_batches
from .lineage import link_of, next_reader_number
from .step import Elements, Step
from .workers import Parcel

Paths = Path | Sequence[Path]
Columns = str | Sequence[str] | dict[str, str | pa.DataType] | None

_MAX_RECORD_LIMIT = 1 << 30

_commits_by_pipeline = weakref.WeakKeyDictionary[beam.Pipeline, storage.Commits]()


class ReadStep(StartsYamlPipeline, Step):
    """Gives a PCollection of batches, in which every record of the input is a row or a reject."""

    #: `tokenbeam tokenize` chooses the step by this reader's extensions.
    reader_type: ClassVar[type[Reader]]
    #: Where the text usually is, and the option that chooses columns.
    text_column: ClassVar[str] = "text"
    columns_option: ClassVar[str | None] = "columns"
    options_outside_identity = ("path",)

    path: Paths
    _: dataclasses.KW_ONLY
    source: str | None = None
    rename: dict[str, str] | None = None
    input_splits: InputSplits | None = None
    limit: int | None = None

    def reader(self) -> Reader:
        raise NotImplementedError

    def __post_init__(self) -> None:
        super().__post_init__()
        given = [self.path] if isinstance(self.path, str | os.PathLike) else self.path
        self._paths = tuple(storage.absolute(path) for path in given if str(path))
        if not self._paths:
            raise ConfigError("path names no input.", "path")
        if self.source == "":
            raise ConfigError("source is an empty name.", "source")
        if self.limit is not None and self.limit < 1:
            raise ConfigError(f"limit must be at least 1, not {self.limit}.", "limit")
        if self.rename and len(set(self.rename.values())) < len(self.rename):
            raise ConfigError("rename gives two columns the same name.", "rename")
        self._inputs: dict[tuple[str, tuple[str, ...]], InputSpec] = {}
        self._commits: storage.Commits = {}
        self.check_options()

    def check_options(self) -> None:
        _check(self.reader())

    def part(self) -> InputSpec:
        name = self.source or self.label  # Beam sets the label only while it applies the step
        paths = storage.pinned(self._paths, self._commits)
        if (name, paths) not in self._inputs:
            reader = dataclasses.replace(self.reader(), source=name, rename=self.rename, limit=self.limit)
            self._inputs[name, paths] = InputSpec(reader, paths, self.input_splits)
        return self._inputs[name, paths]

    def gives(self) -> Elements:
        return Elements.BATCHES

    def data_paths(self) -> tuple[str, ...]:
        return self._paths

    def recorded_options(self) -> Json:
        paths = storage.pinned(self._paths, self._commits)
        return super().recorded_options() | {"path": as_recorded(paths[0] if len(paths) == 1 else paths)}

    def expand(self, root: Any) -> beam.PCollection:
        self._commits = _commits_by_pipeline.setdefault(root.pipeline, {})
        if passed_over := self.part().listing.passing_over():
            logging.getLogger(__name__).warning(passed_over)
        number, destinations = next_reader_number(root.pipeline), Destinations()
        readings = Parcel([Reading.of(number, self.part())], always_in_graph=True)
        batches = read_batches(Sources(readings, destinations), root)
        batches.element_type, link = Batch, link_of(batches)
        link.step, link.reader_number, link.destinations = self.describe(), number, destinations
        return batches


def _check(reader: Reader) -> None:
    if not 0 < reader.max_record_bytes <= _MAX_RECORD_LIMIT:
        raise ConfigError(f"max_record_bytes must be from 1 to {_MAX_RECORD_LIMIT:,}.", "max_record_bytes")
    try:
        "".encode(reader.encoding)
        codecs.getincrementaldecoder(reader.encoding)
    except LookupError:
        raise ConfigError(f"{quoted(reader.encoding)} is not a text encoding.", "encoding") from None


def declared(columns: Columns) -> dict[str, pa.DataType | None] | None:
    """Gives the wanted columns, each with its type if one is given. None stands for all."""
    if columns is None:
        return None
    if not columns:
        raise ConfigError("Name at least one column, or leave the option out to read all.")
    if isinstance(columns, dict):
        return dict(parse_types(columns, "columns"))
    return dict.fromkeys([columns] if isinstance(columns, str) else columns)
