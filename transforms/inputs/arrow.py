"""Reads Arrow's IPC format, as a file or as a stream. One worker reads a file from its start to its end."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..data.columns import make_table, whole
from ..data.problems import ZERO_SECTOR, ZEROED, Problems
from ..data.type_names import JSON
from ..storage import Span
from ..storage.read_ahead import REQUEST_BYTES
from .arrow_ipc import (
    CONTINUATION,
    DICTIONARY,
    FILE_MAGIC,
    SCHEMA,
    Decoder,
    Footer,
    Header,
    Readable,
    headers_of_stream,
)
from .folders import Listing
from .layouts import as_bytes, plain_copy, record_bytes
from .reader import Piece
from .saved_datasets import find_arrow_files
from .streams import Damaged, InputFiles
from .tables import ERRORS_OF_DECODING, TableReader, damage_from, held_bytes_limit, rows_lost, start_of_row
from .work_units import FileRange

_ROWS_MEASURED_AT_ONCE = 1 << 13
_NO_FOOTER = "its footer is missing or damaged, so it was cut or its writer was not closed"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ArrowReader(TableReader):
    step = "ReadArrow"
    extensions = (".arrow", ".arrows", ".feather")

    def list_files(self, paths: Sequence[str]) -> Listing:
        return find_arrow_files(paths, self.extensions)

    def first_span(self, part: FileRange) -> Span:
        """Gives only the start, since a file's footer may be wanted next."""
        return Span(part.path, 0, min(part.size, REQUEST_BYTES))

    def pieces(self, part: FileRange, files: InputFiles, target_bytes: int) -> Iterator[Piece | Damaged]:
        def download_the_rest() -> None:
            if files.is_downloaded(part):
                files.expect_side_by_side([[Span(part.path, self.first_span(part).end, part.size)]])

        if files.start_of(part).startswith(FILE_MAGIC) and not files.zip_of(part):
            with files.open(part) as file:
                footer = Footer.read(file, part.size)
                download_the_rest()
                yield from self._read_file(file, footer, part.size, part, target_bytes)
            return
        download_the_rest()
        with self.open_stream(part, files) as stream:
            start = stream.peek(8)
            if start.startswith(CONTINUATION):
                yield from self._read(headers_of_stream(stream), stream, stream.progress, part, target_bytes)
            elif start.startswith(FILE_MAGIC):
                with stream.saved() as (copy, size):
                    yield from self._read_file(copy, Footer.read(copy, size), size, part, target_bytes)
            elif start.startswith(b"FEA1"):
                raise Damaged("it is in Feather's version 1. Write it again in version 2")
            else:
                raise Damaged("it does not start as an Arrow file or stream does" if start else "the file is empty")

    def _read_file(
        self, file: BinaryIO, footer: Footer | None, size: int, part: FileRange, target_bytes: int
    ) -> Iterator[Piece | Damaged]:
        reported = 0

        def progress() -> int:
            nonlocal reported
            before, reported = reported, max(reported, file.tell() * part.size // size)
            return reported - before

        if footer:
            yield from self._read(footer.headers(file), file, progress, part, target_bytes)
            return
        file.seek(8)  # a stream follows the magic and its padding
        with contextlib.suppress(Damaged):
            yield from self._read(headers_of_stream(file), file, progress, part, target_bytes)
        raise Damaged(_NO_FOOTER)

    def _read(
        self,
        headers: Iterator[Header],
        stream: Readable,
        progress: Callable[[], int],
        part: FileRange,
        target_bytes: int,
    ) -> Iterator[Piece | Damaged]:
        """Reads the messages. `progress` gives the stored bytes that were passed since it was last called."""
        try:
            if (schema := next(headers, None)) is None or schema.kind != SCHEMA:
                raise Damaged("it does not start with a schema")
            decoder = Decoder(schema, self.wanted_among, held_bytes_limit(self.max_record_bytes))
            first_row = 1
            for header in headers:
                if header.kind == SCHEMA:
                    raise Damaged("it has a second schema")
                if header.kind == DICTIONARY:
                    decoder.add_dictionary(header, stream)
                    continue
                yield from self._record_batch(decoder, header, stream, progress, part, first_row, target_bytes)
                first_row += header.rows
        except ERRORS_OF_DECODING as error:
            raise damage_from(error) from None

    def _record_batch(
        self,
        decoder: Decoder,
        header: Header,
        stream: Readable,
        progress: Callable[[], int],
        part: FileRange,
        first_row: int,
        target_bytes: int,
    ) -> Iterator[Piece | Damaged]:
        row, end_row = first_row, first_row + header.rows
        try:
            batch, stored = decoder.record_batch(header, stream), progress()
            for rows, is_too_long in _slices(batch, target_bytes, self.max_record_bytes):
                share = stored * rows.num_rows // (end_row - row)
                count, too_long = (0, start_of_row(rows, 0)) if is_too_long else (rows.num_rows, None)
                table = _copy(rows, count, decoder.json_names)
                piece = self.piece_of(table, part, row, decoder.names, share, target_bytes, too_long)
                decoder.release_pages()
                yield piece
                row, stored = row + rows.num_rows, stored - share
        except ERRORS_OF_DECODING as error:
            yield rows_lost(row, end_row, error)
            decoder.pass_over_the_rest()

    def problems_in(self, table: pa.Table) -> Problems:
        """Finds zeroed texts too, since the format has no checksum and zeros are valid UTF-8."""
        problems = super().problems_in(table)
        for column in (whole(column) for column in table.columns if column.type == pa.string()):
            data = np.frombuffer(column.buffers()[2] or b"", np.uint8)
            if len(data) - np.count_nonzero(data) >= len(ZERO_SECTOR):
                zeroed = pc.indices_nonzero(pc.match_substring(as_bytes(column), ZERO_SECTOR))
                problems |= dict.fromkeys(zeroed.to_pylist(), ZEROED)
        return problems


def _copy(rows: pa.Table, count: int, json_names: Collection[str]) -> pa.Table:
    columns = {name: plain_copy(whole(rows[name])[:count]) for name in rows.column_names}
    for name, column in columns.items():
        if name in json_names and column.type == pa.string():
            columns[name] = pa.ExtensionArray.from_storage(JSON, column)
    return make_table(columns, count)


def _slices(batch: pa.RecordBatch, target_bytes: int, max_record_bytes: int) -> Iterator[tuple[pa.Table, bool]]:
    """Validates and gives about `target_bytes` of rows at a time. A row that is too long comes alone, and marked."""
    batch.validate()
    is_nested = [bool(kind.num_fields) or pa.types.is_dictionary(kind) for kind in batch.schema.types]
    for column in itertools.compress(batch.columns, is_nested):  # Arrow would check all of one for each slice
        as_bytes(column).validate(full=True)
    for first in range(0, batch.num_rows, _ROWS_MEASURED_AT_ONCE):
        rows = batch.slice(first, _ROWS_MEASURED_AT_ONCE)
        for column, is_checked in zip(rows.columns, is_nested, strict=True):
            if not is_checked:
                as_bytes(column).validate(full=True)
        sizes = record_bytes(rows.columns, rows.num_rows)
        too_long = sizes > max_record_bytes
        before = np.cumsum(sizes + 8 * rows.num_columns) - sizes
        cuts = np.flatnonzero((np.diff(before // target_bytes) > 0) | too_long[1:] | too_long[:-1]) + 1
        for start, end in itertools.pairwise([0, *cuts.tolist(), rows.num_rows]):
            columns = {name: rows[name][start:end] for name in rows.column_names}
            yield make_table(columns, end - start), bool(too_long[start])
