"""What all readers do alike: gather records into batches, and account for each."""

import abc
import bisect
import collections
import contextlib
import dataclasses
import functools
import gzip
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO, ClassVar, NamedTuple, cast

import numpy as np
import pyarrow as pa

from ..data.absent_keys import absent_keys, marked, marks_of
from ..data.batch import Batch
from ..data.column_check import ColumnCheck
from ..data.columns import convert, make_table, renamed, select
from ..data.problems import Problem, Problems, in_columns
from ..data.provenance import PROVENANCE, FileTally, Origin
from ..data.rejects import SET_ASIDE, Reject, as_content, rows_by_reason
from ..errors import Advice, DataError, Option, changed_input
from ..storage import FileInfo, Span, lfs, zips
from .compression import compression_of, named_compression
from .folders import Listing
from .listing import find_inputs
from .streams import Damaged, InputFiles, InputStream
from .work_units import FileRange, WorkUnit, batch_bytes, batch_records, plan_work_units

DEFAULT_MAX_RECORD_BYTES = 256 << 20

_MOST_NAMES = 100
_KEEP_WHAT_CAN_BE_READ = Advice.of("With {}, what can be read is kept", Option("on_error", "reject"))


@dataclasses.dataclass
class _Quota:
    """How many more records a reader may take."""

    records: float = math.inf


class BatchBuilder:
    """The pieces of the batch that a reader is gathering, and its account so far."""

    def __init__(self, step: str, unit: str, on_error: str) -> None:
        self._step, self._unit, self._on_error = step, unit, on_error
        self.parts: list[FileRange] = []
        self.tallies: dict[int, FileTally] = {}
        self.lines: collections.Counter[int] = collections.Counter()
        self.rejects: list[Reject] = []
        self.notes: collections.Counter[str] = collections.Counter()
        self.pieces: list[Any] = []
        self.size = 0
        self.records = 0
        self.input_bytes = 0
        self.quota = _Quota()

    def open(self, part: FileRange) -> None:
        if part.file not in self.tallies:
            self.parts.append(part)
            self.tallies[part.file] = FileTally(
                part.file, part.path, part.size, self._unit, part.start, version=part.version, on_error=self._on_error
            )

    def count_in(self, file: int, unit: str) -> None:
        """Gives a file's positions another unit than its reader's usual one."""
        self.tallies[file] = self.tallies[file]._replace(unit=unit)

    def refuse(self, file: int, position: int | str, problem: Problem, content: Any) -> None:
        self.rejects.append(Reject(file, position, self._step, problem, as_content(content)))

    def damage(self, file: int, damage: Damaged) -> None:
        self.tallies[file] = self.tallies[file]._replace(damaged=True)
        self.rejects.append(Reject(file, None, self._step, damage.problem, None))

    def divided(self, first: list[Any], second: list[Any]) -> list["BatchBuilder"]:
        """Gives two builders with these pieces in place of this one's. What was made of the pieces is forgotten."""
        halves = [BatchBuilder(self._step, self._unit, self._on_error) for _ in range(2)]
        seam = second[0][0]
        for part in self.parts:
            if part.file < seam or part.file == first[-1][0]:
                halves[0].open(part)
            if part.file >= seam:
                halves[1].open(part)
        for half in halves:
            half.quota = self.quota
            for file in half.tallies:
                half.count_in(file, self.tallies[file].unit)
        for reject in self.rejects:
            if reject.position is None:  # a file's damage comes after its pieces
                half = halves[reject.file >= seam]
                half.rejects.append(reject)
                half.tallies[reject.file] = half.tallies[reject.file]._replace(damaged=True)
        halves[0].pieces, halves[0].input_bytes = first, self.input_bytes // 2
        halves[1].pieces, halves[1].input_bytes = second, self.input_bytes - halves[0].input_bytes
        return halves


class Rows(NamedTuple):
    """The rows that a reader has made of the pieces it gathered."""

    columns: Mapping[str, pa.Array]
    files: Sequence[int] | np.ndarray
    positions: Sequence[int] | np.ndarray
    keys: pa.Array | None = None
    other_names: Sequence[str] = ()  # fields that the input has and that were not asked for
    more_provenance: Mapping[str, pa.Array] | None = None  # columns that stay with the rows, unseen by any step
    absent: Mapping[str, np.ndarray] | None = None  # for a column, whether each row lacks its key
    reasons: Sequence[str | None] = ()  # if given, why each row is filtered

    def first(self, count: int) -> "Rows":
        def cut(columns: Mapping[str, Any] | None) -> dict[str, Any]:
            return {name: column[:count] for name, column in (columns or {}).items()}

        return Rows(
            cut(self.columns),
            self.files[:count],
            self.positions[:count],
            None if self.keys is None else self.keys[:count],
            self.other_names,
            cut(self.more_provenance),
            cut(self.absent),
            self.reasons[:count],
        )


class Piece(NamedTuple):
    """Something that a reader took from a file: a sample, a block of lines, a table."""

    content: Any
    size: int
    input_bytes: int  # its share of the file as stored
    ends_batch: bool = False  # the content is bad, or must be used before the reader goes on
    shape: Any = None  # pieces of different shapes never share a batch
    records: int = 0  # need be given only if `size` does not bound them


def _place_of(reject: Reject) -> tuple[int, bool, int]:
    return reject.file, reject.position is None, reject.position if type(reject.position) is int else 0


def _within_quota(rows: Rows, builder: BatchBuilder) -> Rows:
    """Leaves only the first records, good or bad, if there are more than the quota allows."""
    left = builder.quota.records
    builder.quota.records -= len(rows.files) + len(builder.rejects)
    if builder.quota.records >= 0:
        return rows
    places = [(file, False, position) for file, position in zip(rows.files, rows.positions, strict=True)]
    numbered = enumerate(builder.rejects)
    builder.rejects = [reject for n, reject in numbered if n + bisect.bisect(places, _place_of(reject)) < left]
    damaged = {reject.file for reject in builder.rejects if reject.position is None}
    builder.tallies = {file: tally._replace(damaged=file in damaged) for file, tally in builder.tallies.items()}
    return rows.first(max(int(left), 0) - len(builder.rejects))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reader(abc.ABC):
    step: ClassVar[str]
    extensions: ClassVar[tuple[str, ...]]
    #: What a position counts, such as "line" or "row".
    unit: ClassVar[str]
    #: Whether most of its work holds the GIL.
    runs_python: ClassVar[bool] = False

    columns: Mapping[str, pa.DataType | None] | None = None
    on_error: str = "fail"
    encoding: str = "utf-8"
    max_record_bytes: int = DEFAULT_MAX_RECORD_BYTES
    source: str = ""
    rename: Mapping[str, str] | None = None
    limit: int | None = None
    #: Whether it gives the rows that it would filter too, for those who want to see them.
    gives_filtered: bool = False

    @property
    def source_names(self) -> Sequence[str]:
        """The sources of the rows. Each file is counted once under each of them."""
        return [self.source]

    def list_files(self, paths: Sequence[str]) -> Listing:
        """Lists the files in the order in which they are read. The launcher and the workers must get the same."""
        return find_inputs(paths, self.extensions)

    def can_divide(self, path: str) -> bool:
        return False

    def work_units(self, files: Sequence[FileInfo]) -> list[WorkUnit]:
        """Divides the files. With a limit there is one work unit, since only reading tells where the limit falls."""
        if self.limit:
            return [WorkUnit.of_whole(*files)._replace(job_bytes=sum(file.size for file in files))]
        return plan_work_units(files, self.can_divide)

    def declared_records(self, files: Sequence[FileInfo]) -> int | None:
        """Gives how many records the files say that they hold, if that is quick to find out."""
        return None

    def first_span(self, part: FileRange) -> Span:
        """Gives the bytes that can be downloaded before anything is known of the file."""
        return Span(part.path, 0, part.size)

    @abc.abstractmethod
    def pieces(self, part: FileRange, files: InputFiles, target_bytes: int) -> Iterator[Piece | Damaged]:
        """Reads a range. Raises Damaged if the rest of the file is lost, and yields it if reading can go on."""

    @abc.abstractmethod
    def rows(self, builder: BatchBuilder, lines_before: Mapping[int, int]) -> Rows:
        """Turns `builder.pieces`, pairs of a file and a piece's content, into rows, refusing the bad records."""

    def read(self, work_unit: WorkUnit, reader_number: int = 0, look_ahead: bool = True) -> Iterator[Batch]:
        """Gives at least one batch, even if there are no rows. Only by looking ahead can it mark the last as such."""
        return self.read_all([work_unit], reader_number, look_ahead)

    def read_all(
        self, work_units: Sequence[WorkUnit], reader_number: int = 0, look_ahead: bool = True
    ) -> Iterator[Batch]:
        """Gives the batches that `read` gives for each work unit, in fewer requests."""
        with InputFiles([part for work_unit in work_units for part in work_unit.ranges], self.first_span) as files:
            for work_unit in work_units:
                yield from self._numbered_batches(work_unit, files, reader_number, look_ahead)

    def _numbered_batches(
        self, work_unit: WorkUnit, files: InputFiles, reader_number: int, look_ahead: bool
    ) -> Iterator[Batch]:
        held: Batch | None = None
        for sequence, batch in enumerate(self._batches(work_unit, files)):
            if held:
                yield held
            origin = Origin(
                reader_number,
                work_unit.number,
                work_unit.total,
                sequence,
                False,
                batch.origin.input_bytes,
                work_unit.job_bytes,
            )
            held = batch.replace(origin=origin)
            if not look_ahead:
                yield held
                held = None
        if held:
            yield held.replace(origin=held.origin._replace(last=True))

    @contextlib.contextmanager
    def open_stream(self, part: FileRange, files: InputFiles, encoding: str = "utf-8") -> Iterator[InputStream]:
        with files.open(part) as raw:
            if files.is_gzip_encoded(part) and (inner := named_compression(part.path)) not in (None, "gz"):
                yield InputStream(cast(BinaryIO, gzip.GzipFile(fileobj=raw, mode="rb")), part.size, inner, encoding)
            else:
                yield InputStream(raw, part.size, compression_of(part.path, files.start_of(part)), encoding)

    def _batches(self, work_unit: WorkUnit, files: InputFiles) -> Iterator[Batch]:
        lines_before: collections.Counter[int] = collections.Counter()
        quota = _Quota(self.limit or math.inf)
        try:
            for builder in self.gathered(work_unit, files):
                files.require_unchanged(builder.parts)
                builder.quota = quota
                yield from self.batches_from(builder, lines_before)
                if quota.records <= 0:
                    yield from self._unread([part for part in work_unit.ranges if part.file > builder.parts[-1].file])
                    return
        except (OSError, DataError):
            files.require_unchanged(work_unit.ranges)  # then that is the cause
            raise

    def _unread(self, parts: Sequence[FileRange]) -> Iterator[Batch]:
        """Accounts for the files beyond the limit, in a batch without rows."""
        names = self.source_names
        tallies = tuple(
            FileTally(part.file * len(names) + n, part.path, part.size, self.unit, version=part.version, source=name)
            for part in parts
            for n, name in enumerate(names)
        )
        if tallies:
            yield Batch.empty(Origin(0, 0, 0, 0, False)).replace(files=tallies)

    def batches_from(self, builder: BatchBuilder, lines_before: collections.Counter[int]) -> Iterator[Batch]:
        """Makes one batch of the pieces, unless a reader finds them to be too much for that."""
        batch = self._finish(builder, lines_before)
        lines_before.update(builder.lines)
        yield batch

    def gathered(self, work_unit: WorkUnit, files: InputFiles) -> Iterator[BatchBuilder]:
        """Gathers the pieces of each batch. They are valid until the next are asked for."""
        target = batch_bytes(work_unit.job_bytes)
        new_builder = functools.partial(BatchBuilder, self.step, self.unit, self.on_error)
        builder, shape, pieces = new_builder(), None, 0
        for part in work_unit.ranges:
            builder.open(part)
            for piece in self.pieces_then_damage(part, files, target):
                if (
                    isinstance(piece, Piece)
                    and builder.pieces
                    and (piece.shape != shape or builder.records + piece.records > batch_records(target))
                ):
                    yield builder
                    builder = new_builder()
                builder.open(part)
                if isinstance(piece, Damaged):
                    builder.damage(part.file, piece)
                    full = self.on_error == "fail"
                else:
                    builder.pieces.append((part.file, piece.content))
                    builder.size += piece.size
                    builder.records += piece.records
                    shape, pieces = piece.shape, pieces + 1
                    builder.input_bytes += piece.input_bytes
                    full = piece.ends_batch or builder.size >= target or pieces == self.limit
                if full:
                    yield builder
                    builder = new_builder()
        if builder.tallies:
            yield builder

    def pieces_then_damage(self, part: FileRange, files: InputFiles, target_bytes: int) -> Iterator[Piece | Damaged]:
        try:
            if not part.start and part.size <= lfs.MAX_POINTER_BYTES and lfs.is_pointer(files.start_of(part)):
                raise Damaged(f"it is {lfs.POINTER}", Advice(lfs.PULL))
            if zips.is_zip(part.path):  # any other has been listed as a folder
                if files.zip_of(part):
                    raise Damaged("it is a zip within a zip", Advice("Unpack the outer one"))
                zips.members(FileInfo(part.path, part.size, part.version))
                raise changed_input(part.path)
            yield from self.pieces(part, files, target_bytes)
        except Damaged as damage:
            yield damage
        except zips.DamagedZip as damage:
            yield Damaged(damage.cause)

    def _finish(self, builder: BatchBuilder, lines_before: Mapping[int, int]) -> Batch:
        rows = self.rows(builder, lines_before)
        builder.rejects.sort(key=_place_of)
        rows = _within_quota(rows, builder)
        count = len(rows.files)
        if builder.rejects and self.on_error == "fail":
            first = builder.rejects[0]
            advice = _KEEP_WHAT_CAN_BE_READ if first.position is None else SET_ASIDE
            raise first.as_error(builder.tallies[first.file], advice)
        files, counts = np.unique(rows.files, return_counts=True)
        good = dict(zip(files.tolist(), counts.tolist(), strict=True))
        bad = collections.Counter(reject.file for reject in builder.rejects)
        names = self.source_names
        tallies = tuple(
            tally._replace(
                lines=builder.lines[file],
                read=good.get(file, 0) + bad[file],
                rejected=bad[file],
                source=names[file % len(names)],
            )
            for file, tally in builder.tallies.items()
        )
        keys = pa.nulls(count, pa.string()) if rows.keys is None else rows.keys
        provenance = pa.table([rows.files, rows.positions, keys], schema=PROVENANCE)
        for name, column in (rows.more_provenance or {}).items():
            provenance = provenance.append_column(name, column)
        table = make_table(dict(rows.columns), count)
        origin = Origin(0, 0, 0, 0, False, builder.input_bytes)
        batch = Batch(origin, table, provenance, tallies, tuple(builder.rejects), dict(+builder.notes))
        batch = marked(batch, {name: marks_of(name, is_absent) for name, is_absent in (rows.absent or {}).items()})
        batch = batch.replace(input_names=list(dict.fromkeys([*table.column_names, *rows.other_names]))[:_MOST_NAMES])
        if rows.reasons and not self.gives_filtered:
            batch = batch.dropping(self.step, rows_by_reason(rows.reasons))
        if self.columns is not None:
            batch = self._project(batch, self.columns, rows.other_names)
        return self._renamed(batch)

    def _renamed(self, batch: Batch) -> Batch:
        if not self.rename:
            return batch
        batch, found = batch.take_columns(f"Renaming in {self.source or self.step}", self.rename)
        table, clashes = renamed(batch.table, self.rename, found)
        batch = marked(batch, {new: absent_keys(batch, old) for old, new in self.rename.items()})
        return batch.replace(table=table).refusing(clashes, self.step, self.on_error, batch.table)

    def _project(self, batch: Batch, wanted: Mapping[str, pa.DataType | None], other_names: Sequence[str]) -> Batch:
        columns, problems = {}, dict[str, Problems]()
        found = {name: select(batch.table, name) for name in wanted}
        for name, declared in wanted.items():
            columns[name] = pa.nulls(batch.table.num_rows) if found[name] is None else found[name]
            if declared is not None:
                columns[name], problems[name] = convert(columns[name], declared)
        present = {name: column is not None for name, column in found.items()} if batch.table.num_rows else {}
        check = ColumnCheck.of(self.step, present, [*batch.table.column_names, *other_names])
        batch = marked(batch, {name: absent_keys(batch, name) for name in wanted})
        projected = batch.replace(table=make_table(columns, batch.table.num_rows), columns=check)
        return projected.refusing(in_columns(problems), self.step, self.on_error, batch.table)
