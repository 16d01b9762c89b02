"""Sends what a job needs to its workers, so that the job's graph stays small."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

import apache_beam as beam
from apache_beam.options.pipeline_options import PortableOptions, SetupOptions, TestOptions

from ..beam_internals import pickled, unpickled
from ..errors import DataError
from ..storage.shipping import ShippedFile

T = TypeVar("T")

MOST_BYTES_IN_GRAPH = 8 << 10


class Parcel(Generic[T]):
    """A value that DoFns hold. A large one is not in the graph, and travels as a file."""

    def __init__(self, value: T, always_in_graph: bool = False) -> None:
        self._value: T | None = value
        self.files: list[ShippedFile] = []
        if not always_in_graph and len(content := pickled(value)) > MOST_BYTES_IN_GRAPH:
            self._value, self._sha256 = None, hashlib.sha256(content).hexdigest()
            self.files = [ShippedFile.named(f"job-{self._sha256}", lambda: content)]

    def open(self, folders: Sequence[str]) -> T:
        """Gives the value. The folders are those where the launcher may have left a copy."""
        if self._value is None:
            content = self.files[0].also_in(folders).read("description of the job")
            if hashlib.sha256(content).hexdigest() != self._sha256:  # others may be able to write to those folders
                raise DataError("The description of the job was damaged on its way to this worker.")
            self._value = unpickled(content)
        return self._value


def stage_files(pipeline: beam.Pipeline, files: Iterable[ShippedFile]) -> None:
    if paths := [file.path for file in files]:
        setup = pipeline.options.view_as(SetupOptions)
        setup.files_to_stage = list(dict.fromkeys([*(setup.files_to_stage or ()), *paths]))


def leave_copies(pipeline: beam.Pipeline, files: Iterable[ShippedFile], folder: str) -> None:
    """Copies the files to a folder, for workers on other machines that do not get what Beam stages."""
    is_local = type(pipeline.runner).__name__.endswith(("DirectRunner", "FnApiRunner"))
    if not (
        is_local or is_dry_run(pipeline) or pipeline.options.view_as(PortableOptions).environment_type == "LOOPBACK"
    ):
        for file in set(files):
            file.copy_to(folder)


def is_dry_run(pipeline: beam.Pipeline) -> bool:
    return bool(pipeline.options.view_as(TestOptions).dry_run)
