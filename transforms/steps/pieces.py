"""Builds the pipeline of `tokenbeam pieces`."""

import functools
from collections.abc import Iterable

import apache_beam as beam

from ..job.pieces import PiecesJob
from ..storage.store import FileInfo
from .distribution import in_one_place, one_element
from .reports import reporting_failure
from .shipping import leave_copies, stage_files


def apply_pieces(pipeline: beam.Pipeline, job: PiecesJob) -> None:
    stage_files(pipeline, job.encode.shipped_files)
    leave_copies(pipeline, job.encode.shipped_files, job.scratch)
    files = pipeline | beam.Impulse() | beam.FlatMap(_list_files, job) | beam.Reshuffle()
    written = [files | beam.Map(_write_file, job), one_element(pipeline, "NoFile", b"")] | beam.Flatten()
    in_one_place(written, "Count", functools.partial(_require_all, job=job))


def _list_files(_: bytes, job: PiecesJob) -> list[FileInfo]:
    with reporting_failure():
        return job.files_by_size()


def _write_file(file: FileInfo, job: PiecesJob) -> bytes:
    with reporting_failure():
        job.write(file)
    return file.path.encode()


def _require_all(written: Iterable[bytes], job: PiecesJob) -> list[None]:
    if (count := len(set(filter(None, written)))) != job.file_count:
        raise RuntimeError(f"The runner has written only {count:,} of {job.file_count:,} files. Run the job again.")
    return []
