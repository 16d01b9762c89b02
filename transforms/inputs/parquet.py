"""Reads Parquet. A byte range takes the row groups that start in it, so no file is opened to divide the work."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from .. import storage
from ..data.columns import make_table, plain
from ..storage import FileInfo, Span, zips
from .parquet_pages import first_byte
from .parquet_sizes import RowGroup, leaves_of
from .reader import Piece
from .streams import Damaged, InputFiles
from .tables import ERRORS_OF_DECODING, TableReader, damage_from, rows_lost
from .work_units import FileRange

_USUAL_FOOTER_BYTES = 1 << 16  # what Arrow reads first
_MAX_BATCH_ROWS = 1 << 16
_FOOTERS_KEPT = 8
_FOOTERS_READ_TO_COUNT = 200

_footers: collections.deque[tuple[tuple[str, str], pq.FileMetaData]] = collections.deque(maxlen=_FOOTERS_KEPT)


def _parquet_file(stream: BinaryIO, part: FileRange, keeps_footer: bool) -> pq.ParquetFile:
    """Opens the file. Each of its ranges needs the footer, which can be megabytes to download."""
    footer = dict(_footers.copy()).get((part.path, part.version)) if keeps_footer else None
    file = pq.ParquetFile(
        stream, metadata=footer, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
    )
    if keeps_footer and footer is None:
        _footers.append(((part.path, part.version), file.metadata))
    return file


@dataclasses.dataclass(frozen=True, kw_only=True)
class ParquetReader(TableReader):
    step = "ReadParquet"
    extensions = (".parquet", ".pq")

    def can_divide(self, path: str) -> bool:
        return not zips.may_be_member(f"{path}/")

    def declared_records(self, files: Sequence[FileInfo]) -> int | None:
        if len(files) > _FOOTERS_READ_TO_COUNT or not all(self.can_divide(file.path) for file in files):
            return None
        parts, count = [FileRange.of_whole(n, file) for n, file in enumerate(files)], 0
        with InputFiles(parts, self.first_span) as opened:
            for part in parts:
                try:
                    with opened.open(part) as stream:
                        count += pq.read_metadata(stream).num_rows
                except (pa.ArrowException, OSError):
                    return None
        return count

    def first_span(self, part: FileRange) -> Span:
        return Span(part.path, max(part.size - _USUAL_FOOTER_BYTES, 0), part.size)

    def pieces(self, part: FileRange, files: InputFiles, target_bytes: int) -> Iterator[Piece | Damaged]:
        if not files.zip_of(part) and not files.is_gzip_encoded(part, part.size - 1):
            downloads = files if files.is_downloaded(part) else None
            with files.open(part) if downloads else pa.OSFile(part.path) as stream:
                yield from self._read(stream, part, downloads, target_bytes)
        elif not part.start:  # only the file's start leads into a compressed stream, so the first range reads it all
            with self.open_stream(part, files) as stream, stream.saved() as (copy, size):
                yield from self._read(copy, part._replace(size=size, end=size), None, target_bytes)

    def _read(
        self, stream: BinaryIO, part: FileRange, downloads: InputFiles | None, target_bytes: int
    ) -> Iterator[Piece | Damaged]:
        try:
            # In other stores, the version may stay when the content changes.
            file = _parquet_file(stream, part, bool(downloads) and storage.has_versioned_downloads(part.path))
            wanted = self.wanted_among(file.schema_arrow.names)
        except ERRORS_OF_DECODING as error:
            damage = damage_from(error)
            if not part.start:  # every range sees it, and the first reports it
                yield damage
            return
        if downloads and (extent := downloads.take_extent(part)):
            downloads.expect_side_by_side(_column_chunks(file.metadata, part, extent, wanted))
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        first_row = 1
        for index, group in enumerate(groups):
            if part.start <= _offset(group, part) < part.end:
                # The file's header and footer count with its first rows, so that all shares add up to its size.
                stored = _stored_bytes(group) if index else max(part.size - sum(map(_stored_bytes, groups[1:])), 0)
                yield from self._row_group(stream, file, index, part, first_row, stored, target_bytes)
            first_row += group.num_rows

    def _row_group(
        self,
        stream: BinaryIO,
        file: pq.ParquetFile,
        index: int,
        part: FileRange,
        first_row: int,
        stored: int,
        target_bytes: int,
    ) -> Iterator[Piece | Damaged]:
        group, names = file.metadata.row_group(index), file.schema_arrow.names
        rows = min(max(group.num_rows * target_bytes // max(group.total_byte_size, 1), 1), _MAX_BATCH_ROWS)
        end_row = first_row + group.num_rows
        try:
            decoder = RowGroup(stream, file, index, self.wanted_among(names), 2 * target_bytes, self.max_record_bytes)
            for table in _regrouped(decoder.steps(min(rows, group.num_rows)), rows, 2 * target_bytes):
                share = stored * table.num_rows // max(end_row - first_row, 1)
                yield self.piece_of(table, part, first_row, names, share, target_bytes)
                first_row, stored = first_row + table.num_rows, stored - share
            if first_row < end_row:
                yield rows_lost(first_row, end_row, decoder.past_limit or OSError("the row group ends early"))
        except ERRORS_OF_DECODING as error:
            damage = rows_lost(first_row, end_row, error)
            if first_row < end_row:
                yield damage


def _regrouped(steps: Iterable[pa.Table], rows: int, most_bytes: int) -> Iterator[pa.Table]:
    """Joins and cuts the steps into tables of that many rows, or fewer where those would be too large."""
    held: list[pa.Table] = []
    held_rows = held_bytes = 0
    for step in steps:
        table = make_table({name: plain(step[name]) for name in step.column_names}, step.num_rows)
        start = 0
        while start < step.num_rows:
            count = min(rows - held_rows, step.num_rows - start)
            held.append(table.slice(start, count))
            start, held_rows, held_bytes = start + count, held_rows + count, held_bytes + held[-1].nbytes
            if held_rows == rows or held_bytes >= most_bytes:
                yield _joined(held, held_rows)
                held_rows = held_bytes = 0
    if held:
        yield _joined(held, held_rows)


def _joined(tables: list[pa.Table], rows: int) -> pa.Table:
    """Joins the tables and empties the list, so that the parts are freed."""
    joined = pa.concat_tables(tables).combine_chunks() if tables[0].num_columns else make_table({}, rows)
    tables.clear()
    return joined


def _stored_bytes(group: pq.RowGroupMetaData) -> int:
    return sum(group.column(n).total_compressed_size for n in range(group.num_columns))


def _offset(group: pq.RowGroupMetaData, part: FileRange) -> int:
    return min(max(group.column(0).data_page_offset, 0), part.size - 1) if group.num_columns else 0


def _column_chunks(
    metadata: pq.FileMetaData, part: FileRange, extent: range, wanted: list[str]
) -> Iterator[list[Span]]:
    """Gives where the wanted columns are stored, for each row group that starts in the extent."""
    leaves = leaves_of(metadata, wanted)
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        if _offset(group, part) in extent:
            yield [_chunk_span(group.column(leaf), part) for leaf in leaves if leaf < group.num_columns]


def _chunk_span(chunk: pq.ColumnChunkMetaData, part: FileRange) -> Span:
    start = first_byte(chunk)
    return Span(part.path, start, min(start + chunk.total_compressed_size, part.size))
