"""Reads WebDataset archives: a row for each sample, a column for each field."""

import codecs
import contextlib
import dataclasses
import functools
import io
import itertools
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...data.columns import roots
from ...data.json.columns import check_documents
from ...data.members import DECODED_KINDS, TEXT_KINDS, TarOrigin, kind_of, plain_bytes
from ...data.problems import NOT_UTF8, TOO_LONG, UTF16, ZERO_SECTOR, ZEROED, Problem, Problems
from ...errors import Advice, quoted
from ..reader import BatchBuilder, Piece, Reader, Rows
from ..streams import Damaged, InputFiles, InputStream, is_utf8, looks_like_utf16
from ..work_units import FileRange
from .samples import Sample, SampleReader
from .tar import TarWalker

_TYPES = {"txt": pa.string(), "text": pa.string(), "cls": pa.int64()}
_INTEGER = re.compile(r"\s*[+-]?[0-9]{1,19}\s*")
_SAMPLE_OVERHEAD = 200  # so that a batch of tiny samples is bounded too
_MAX_CELLS = 1 << 22
_NAME_TAKEN = Problem(
    "the name of a metadata column", "it has the name of a metadata column", Advice("Set key_column or path_column")
)


class _BadField(Exception):
    def __init__(self, problem: Problem) -> None:
        self.problem = problem


@dataclasses.dataclass(frozen=True, kw_only=True)
class WebDatasetReader(Reader):
    step = "ReadWebDataset"
    extensions = (".tar",)
    unit = "sample"

    decode: bool = True
    key_column: str | None = "sample_key"
    path_column: str | None = "file_path"
    require_end_marker: bool = True
    joined_archives: bool = False
    #: The folders that relative paths started from, the deepest first, each with its spelling in those paths.
    starting_points: tuple[tuple[str, str], ...] = ()

    @contextlib.contextmanager
    def _archive(self, part: FileRange, files: InputFiles) -> Iterator[tuple[TarWalker, InputStream]]:
        with self.open_stream(part, files) as stream:
            yield TarWalker(stream, self.require_end_marker, self.joined_archives), stream

    def pieces(self, part: FileRange, files: InputFiles, target_bytes: int) -> Iterator[Piece]:
        @contextlib.contextmanager
        def reopen() -> Iterator[TarWalker]:
            with InputFiles([part], self.first_span) as again, self._archive(part, again) as (walker, _):
                yield walker

        metadata = {self.key_column, self.path_column}
        fields = self.columns and {root for name in self.columns if name not in metadata for root in roots(name)}
        reader = SampleReader(reopen, fields if self.columns else None, self.max_record_bytes, self.on_error == "fail")
        group: list[Sample] = []
        names: set[str] = set()
        size, zipped = 0, False

        def piece(ends_batch: bool) -> Piece:
            notes = {"skipped_members": reader.skipped_members, "joined_archives": walker.joins}
            reader.skipped_members = walker.joins = 0
            return Piece((group, notes, list(reader.other_fields)), size, stream.progress(), ends_batch)

        with self._archive(part, files) as (walker, stream):
            try:
                for sample in reader.samples(walker):
                    group.append(sample)
                    if not names.issuperset(sample.fields):
                        names.update(sample.fields)
                        zipped = zipped or (self.decode and any(name.endswith(".gz") for name in sample.fields))
                    if zipped and not sample.problem:
                        self._unzip_fields(sample)
                    size += min(sample.size, self.max_record_bytes) + _SAMPLE_OVERHEAD
                    # Fields that differ from sample to sample cost a null in every other row.
                    is_fatal = sample.problem and self.on_error == "fail"
                    if size >= target_bytes or len(names) * len(group) > _MAX_CELLS or is_fatal:
                        yield piece(True)
                        group, names, size = [], set(), 0
            except Damaged:
                yield piece(False)
                raise
            yield piece(False)

    def _unzip_fields(self, sample: Sample) -> None:
        """Decompresses a sample's fields as it arrives, since its size decides where the batch ends."""
        sample.unzipped = {}
        for field in (field for field in sample.fields if field.endswith(".gz")):
            try:
                sample.unzipped[field] = self._unzip(sample.fields[field], sample)
            except _BadField as bad:
                sample.problem = bad.problem.in_field(field)
                return

    def _unzip(self, content: bytes, sample: Sample) -> bytes:
        stream = InputStream(io.BytesIO(content), len(content), "gz")
        try:
            plain = stream.read(self.max_record_bytes - sample.size + len(content))
            if stream.read(1):
                raise _BadField(TOO_LONG)
        except Damaged as damage:
            raise _BadField(Problem("damaged gzip", str(damage))) from None
        sample.size += len(plain) - len(content)
        return plain

    def _json(self, content: bytes) -> bytes:
        if self._is_utf8:
            return content.removeprefix(codecs.BOM_UTF8)
        return self._text(content).encode()

    @functools.cached_property
    def _is_utf8(self) -> bool:
        return is_utf8(self.encoding)

    def _text(self, content: bytes) -> str:
        if ZERO_SECTOR in content:
            raise _BadField(ZEROED)
        try:
            return content.decode(self.encoding).removeprefix("\ufeff")
        except UnicodeDecodeError as error:
            if not is_utf8(self.encoding):
                kind = f"not {self.encoding}"
                raise _BadField(Problem(kind, f"byte {error.start + 1} is {kind}")) from None
            raise _BadField(UTF16 if looks_like_utf16(content) else NOT_UTF8) from None

    def _integer(self, content: bytes) -> int:
        text = self._text(content)
        if not _INTEGER.fullmatch(text) or not -(2**63) <= int(text) < 2**63:
            raise _BadField(Problem("not an integer", f"{quoted(text)} is not an integer"))
        return int(text)

    def rows(self, builder: BatchBuilder, lines_before: Mapping[int, int]) -> Rows:
        samples: list[Sample] = []
        files: list[int] = []
        others: dict[str, None] = {}
        for file, (group, notes, other_fields) in builder.pieces:
            samples += group
            files += [file] * len(group)
            builder.notes.update(notes)
            others |= dict.fromkeys(other_fields)
        if len(samples) > builder.quota.records:  # a bad sample is known by its key, which does not tell its place
            del samples[int(builder.quota.records) :], files[int(builder.quota.records) :]
        columns = self._columns([sample for sample in samples if not sample.problem] if _any_bad(samples) else samples)
        if _any_bad(samples):
            for file, sample in zip(files, samples, strict=True):
                if sample.problem:
                    builder.refuse(file, sample.key, sample.problem, sample.fields)
            files = [file for file, sample in zip(files, samples, strict=True) if not sample.problem]
            samples = [sample for sample in samples if not sample.problem]
            columns = self._columns(samples)  # again, so that a field of bad samples alone is no column
        provenance = self._for_writing_tars(samples, columns)
        absent = {field: np.asarray(column.is_null()) for field, column in columns.items() if column.null_count}
        keys = pa.array([sample.key for sample in samples], pa.string())
        if self.key_column:
            columns[self.key_column] = keys
        if self.path_column:
            paths = {file: self._as_given(tally.path) for file, tally in builder.tallies.items()}
            columns[self.path_column] = pa.array(map(paths.get, files), pa.string())
        return Rows(columns, files, [sample.number for sample in samples], keys, list(others), provenance, absent)

    def _as_given(self, path: str) -> str:
        spellings = (given + path[len(start) :] for start, given in self.starting_points if path.startswith(start))
        return next(spellings, path)

    def _for_writing_tars(self, samples: list[Sample], columns: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
        def renamed(name: Any) -> Any:
            return (self.rename or {}).get(name, name)

        stored, fields = {}, {}
        for field, column in columns.items():
            is_decoded = self.decode and (field.endswith(".gz") or kind_of(field) in DECODED_KINDS)
            if is_decoded and (self.columns is None or field in self.columns):
                members = self._lost_in_decoding(field, [sample.fields.get(field) for sample in samples], column)
                if members is not None:
                    stored[renamed(field)], fields[renamed(field)] = members, field
        origin = TarOrigin(renamed(self.key_column), renamed(self.path_column), self.decode, self.encoding, fields)
        return origin.as_provenance(stored, len(samples))

    def _lost_in_decoding(self, field: str, contents: list[bytes | None], column: pa.Array) -> pa.Array | None:
        """Gives the members that their column cannot give back, and null for the others; or None if there are none."""
        if field.endswith(".gz"):
            return pa.array(contents, pa.binary())
        plain = plain_bytes(column)
        can_only_shrink = self._is_utf8 and kind_of(field) in TEXT_KINDS
        if can_only_shrink and sum(map(len, filter(None, contents))) == plain.total_values_length:
            return None
        members = pa.array(contents, pa.binary())
        lost = pc.if_else(pc.equal(members, plain).fill_null(False), pa.scalar(None, pa.binary()), members)
        return None if lost.null_count == len(lost) else lost

    def _columns(self, samples: list[Sample]) -> dict[str, pa.Array]:
        """Decodes the fields into columns, and marks each sample that has a field which does not decode."""
        columns = {}
        for field in dict.fromkeys(itertools.chain.from_iterable([sample.fields for sample in samples])):
            if self.decode and field.endswith(".gz"):
                contents = [(sample.unzipped or {}).get(field) for sample in samples]
            else:
                contents = [sample.fields.get(field) for sample in samples]
            columns[field], problems = self._decoded(kind_of(field) if self.decode else "", contents)
            if field in (self.key_column, self.path_column):
                problems = {row: _NAME_TAKEN for row, content in enumerate(contents) if content is not None}
            for row, problem in problems.items():
                samples[row].problem = samples[row].problem or problem.in_field(field)
        return columns

    def _decoded(self, kind: str, contents: list[Any]) -> tuple[pa.Array, Problems]:
        decoders: dict[str, Callable[[bytes], Any]] = {
            "txt": self._text,
            "text": self._text,
            "cls": self._integer,
            "json": self._json,
        }
        problems, decode = Problems(), decoders.get(kind)
        for row, content in enumerate(contents):
            try:
                contents[row] = decode(content) if decode and content is not None else content
            except _BadField as bad:
                contents[row], problems[row] = None, bad.problem
            except UnicodeError as error:  # some codecs name no byte, and some give half a surrogate pair
                contents[row], problems[row] = None, Problem(f"not {self.encoding}", str(error))
        column = pa.array(contents, _TYPES.get(kind, pa.binary()))
        column, not_json = check_documents(column) if kind == "json" else (column, {})
        return column, problems | not_json


def _any_bad(samples: list[Sample]) -> bool:
    return any(map(operator.attrgetter("problem"), samples))
