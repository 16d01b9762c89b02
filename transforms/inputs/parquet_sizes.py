"""Decodes a Parquet row group in steps that fit in memory.

The sizes in a footer are those of the encoded values. A text that is stored once in a dictionary may stand in a million
rows, and a million zeros take a few bytes, so a file of 3 kB can decode to gigabytes. pyarrow limits a read only in
rows, and `read_dictionary`, which would keep repeats small, holds every distinct text of the row group.

The footer gives the usual step. Where it leaves a doubt, a column's pages are looked at just before Arrow reads them,
which in a bucket takes no further requests. They divide the column into stretches of rows, and no read passes the end
of a stretch. With a usual step of 1,000 rows, and lists that fill the room in each of rows 1 and 2, the reads are of
1, 1, 998, 1,000, ... rows.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import quoted
from .parquet_pages import BadPage, Chunk, Numbers, Page
from .tables import PastLimit, held_bytes_limit

_NUMBER_BYTES = 8
_ITEM_BYTES = {"INT64": 8, "DOUBLE": 8, "INT96": 12}  # any other item of a list takes at least 4 while it is decoded
# Values that are stored as the difference from the one before have no bound short of the whole column's size.
_ROWS_OF_UNKNOWN_SIZE = 64
_GROWTH_OF_DIFFERENCES = 16
# In a large row group, the long values may all stand together.
_ROWS_OF_A_LARGE_GROUP = 256
_LARGE_GROUP_BYTES = 128 << 20
# So they may in a large page. This many are within what a job may take for its longest record.
_FEW_ROWS = 8
_LARGE_PAGE_BYTES = 32 << 20
_ITEMS_AT_ONCE = 1 << 18
_BYTES_WORTH_A_SHORT_CUT = 1 << 20
_BYTES_IN_VIEW = 32 << 20


class _Stretch(NamedTuple):
    end: int  # the number of the row after it, from 0
    held: int  # the memory that Arrow needs for the column's pages
    text_bytes: int = 0  # of strings that are in its rows, but nobody knows in which
    last_row_bytes: int = 0  # in a list


def leaves_of(metadata: pq.FileMetaData, names: Sequence[str]) -> list[int]:
    prefixes = tuple(f"{name}." for name in names)
    return [n for n in range(metadata.num_columns) if f"{metadata.schema.column(n).path}.".startswith(prefixes)]


class RowGroup:
    """A row group to decode. `room` is the bytes that one step should give."""

    #: Why the steps have ended early, if they have.
    past_limit: PastLimit | None = None

    def __init__(
        self, stream: BinaryIO, file: pq.ParquetFile, index: int, names: list[str], room: int, max_record_bytes: int
    ) -> None:
        self._file, self._index, self._names, self._room = file, index, names, room
        self._limit = held_bytes_limit(max_record_bytes)
        group = file.metadata.row_group(index)
        self._rows, self._has_large_pages = group.num_rows, False
        leaves = [leaf for leaf in leaves_of(file.metadata, names) if leaf < group.num_columns]
        share = _LARGE_PAGE_BYTES // max(len(leaves), 1)
        self._columns = [_Column(Chunk(stream, file.metadata, index, leaf), share, self._limit) for leaf in leaves]

    def steps(self, most_rows: int) -> Iterator[pa.Table]:
        """Gives the rows in usual steps, so that a shuffle's order does not depend on the pages."""
        step = self._usual_step(most_rows)
        held: list[pa.RecordBatch] = []
        row = held_bytes = 0
        try:
            for batch in self._reads(step):
                held.append(batch)
                row, held_bytes = row + batch.num_rows, held_bytes + batch.get_total_buffer_size()
                if row % step == 0 or held_bytes > self._room + _LARGE_PAGE_BYTES // 2:
                    yield pa.Table.from_batches(held)
                    held, held_bytes = [], 0
        except PastLimit as error:
            self.past_limit = error.with_traceback(None)  # its frames hold Arrow's pages
        if held:
            yield pa.Table.from_batches(held)
        if self._has_large_pages:
            pa.default_memory_pool().release_unused()  # or the next group's pages would come on top

    def _usual_step(self, wanted: int) -> int:
        """Gives how many rows fit the room, from 1 to `wanted`, if each has the average number of list items."""
        row_bytes, most = 0.0, wanted
        # In a bucket, a larger group would be downloaded twice. Steps decide a shuffle, so a disk has the same rule.
        may_look_ahead = sum(it.chunk.metadata.total_compressed_size for it in self._columns) <= _BYTES_IN_VIEW
        for column in self._columns:
            chunk = column.chunk.metadata
            items = max(chunk.num_values / max(self._rows, 1), 1)
            stored = chunk.total_uncompressed_size
            could_fill_the_room = wanted * items * stored * len(self._columns) > self._room
            value_bytes = max(column.chunk.column.length or 0, _NUMBER_BYTES)
            if column.is_text and could_fill_the_room:
                if "DELTA_BYTE_ARRAY" in chunk.encodings:
                    most = min(most, _ROWS_OF_UNKNOWN_SIZE)
                room = (self._room + _LARGE_PAGE_BYTES) // len(self._columns)
                if not (may_look_ahead and column.hardly_repeats(room)):
                    value_bytes += column.longest_in_dictionary()
            if stored > _LARGE_GROUP_BYTES:
                most = min(most, _ROWS_OF_A_LARGE_GROUP)
            row_bytes += items * value_bytes
        return max(min(most, int(self._room / max(row_bytes, 1))), 1)

    def _reads(self, step: int) -> Iterator[pa.RecordBatch]:
        batches, row = None, 0
        for end, most_rows in self._common_stretches():
            while row < end:
                count = min(end - row, most_rows, step - row % step)
                batches = batches or self._file.iter_batches(count, [self._index], self._names, use_threads=False)
                self._file.reader.set_batch_size(count)
                if (batch := next(batches, None)) is None:
                    return
                row += batch.num_rows
                yield batch

    def _common_stretches(self) -> Iterator[tuple[int, int]]:
        """Gives each row at which a column's stretch ends, and how many rows before it may be read at once."""
        streams = [column.stretches(self._rows) for column in self._columns]
        current, row = [_Stretch(0, 0)] * len(streams), 0
        while row < self._rows:
            for number, stream in enumerate(streams):
                while current[number].end <= row:
                    current[number] = next(stream, _Stretch(self._rows, 0))
            if (held := sum(stretch.held for stretch in current)) > self._limit:
                largest = self._columns[current.index(max(current, key=lambda stretch: stretch.held))]
                raise largest.pages_too_large(held)
            self._has_large_pages |= held > 2 * _LARGE_PAGE_BYTES
            row = min([self._rows, *(stretch.end for stretch in current)])
            most_rows = _FEW_ROWS if sum(stretch.text_bytes for stretch in current) > _LARGE_PAGE_BYTES else self._rows
            if sum(stretch.last_row_bytes for stretch in current if stretch.end == row) > self._limit:
                yield row - 1, most_rows
                raise PastLimit(f"the lists in the first of them take more than {self._limit:,} bytes", "shorter lists")
            yield row, most_rows


class _Column:
    def __init__(self, chunk: Chunk, share: int, limit: int) -> None:
        self.chunk, self._share, self._limit = chunk, share, limit
        self.is_text = chunk.metadata.physical_type == "BYTE_ARRAY"
        self._item_bytes = max(chunk.column.length or 0, _ITEM_BYTES.get(chunk.metadata.physical_type, 4))

    @functools.cached_property
    def _dictionary(self) -> Page | None:
        if {"PLAIN_DICTIONARY", "RLE_DICTIONARY"}.isdisjoint(self.chunk.metadata.encodings):
            return None
        first = next(self.chunk.pages(), None)
        return first if first and first.is_dictionary else None

    @functools.cached_property
    def _lengths(self) -> np.ndarray:
        """The lengths of the strings in the dictionary."""
        if not self._dictionary or not self.is_text:
            return np.zeros(0, np.int64)
        self._held_for(self._dictionary)
        return self.chunk.lengths_in(self._dictionary)

    def longest_in_dictionary(self) -> int:
        return int(self._lengths.max(initial=0))

    def hardly_repeats(self, room: int) -> bool:
        """Tells whether all rows that use the dictionary fit the room, as their indices alone show.

        Arrow puts the first thousand texts there however long they are, so its lengths would cost as much as reading.
        """
        if not self._dictionary or self.chunk.column.max_repetition_level or self._dictionary.size > room:
            return False
        if self._dictionary.size < _BYTES_WORTH_A_SHORT_CUT or self.chunk.metadata.num_values > _ITEMS_AT_ONCE:
            return False
        pages = [page for page in self.chunk.pages() if page.uses_dictionary and not page.is_dictionary]
        if any(page.size > _BYTES_WORTH_A_SHORT_CUT or page.values > _ITEMS_AT_ONCE for page in pages):
            return False
        _, uses = np.unique(np.concatenate([[], *map(self.chunk.indices_in, pages)]), return_counts=True)
        return int(uses.max(initial=0)) * self._dictionary.size <= room

    def pages_too_large(self, held: int) -> PastLimit:
        found = f"with column {quoted(self.chunk.column.path)}, the pages that are decoded together take {held:,} bytes"
        return PastLimit(f"{found}, and the limit is {self._limit:,}", "smaller pages or row groups")

    def _held_for(self, page: Page) -> int:
        """Gives the memory for a page. Arrow holds it stored and decompressed, and copies a dictionary once more."""
        held = page.stored + (page.size if page.is_compressed else 0)
        if page.is_dictionary:
            held += page.size + (16 * page.values if self.is_text else 0)
        if page.values <= _FEW_ROWS and page.size <= page.values * self._limit:
            held = min(held, page.size // page.values)  # the rest is what its longest record needs
        if held > self._limit:
            raise self.pages_too_large(held)
        return held

    def stretches(self, rows: int) -> Iterator[_Stretch]:
        metadata, is_in_list = self.chunk.metadata, self.chunk.column.max_repetition_level > 0
        size = most = metadata.total_uncompressed_size
        if is_in_list:
            most += metadata.num_values * (self._item_bytes + self.longest_in_dictionary())
        if "DELTA_BYTE_ARRAY" in metadata.encodings:
            most *= _GROWTH_OF_DIFFERENCES
        if most <= self._share:
            return iter([_Stretch(rows, size + metadata.total_compressed_size)])
        return self._stretches_of_lists() if is_in_list else self._stretches_of_values()

    def _data_pages(self) -> Iterator[tuple[Page, int]]:
        """Gives each page of data, with the memory that Arrow needs while it reads that page."""
        dictionary = buffers = 0
        for page in self.chunk.pages():
            held = self._held_for(page)
            if page.is_dictionary:
                dictionary = min(page.size, held)
                held -= dictionary
            buffers = max(buffers, held)  # they are used again, and never shrink
            if not page.is_dictionary:
                yield page, dictionary + buffers

    def _text_bytes(self, page: Page) -> int:
        if not self.is_text or page.uses_dictionary:
            return 0
        return page.size * (_GROWTH_OF_DIFFERENCES if page.holds_differences else 1)

    def _stretches_of_values(self) -> Iterator[_Stretch]:
        end = 0
        for page, held in self._data_pages():
            end += page.values
            yield _Stretch(end, held, self._text_bytes(page))

    def _stretches_of_lists(self) -> Iterator[_Stretch]:
        pages = self._data_pages()
        for first, held in pages:
            stretches = self._rows_in(itertools.chain([(first, held)], pages))
            # Large pages are looked into before Arrow begins, so that only one is in memory at a time.
            yield from list(stretches) if held > _LARGE_PAGE_BYTES else stretches

    def _rows_in(self, pages: Iterable[tuple[Page, int]]) -> Iterator[_Stretch]:
        """Divides pages of lists into stretches. A row may go on in the next page, so bytes count from the start."""
        rows = total = row_start = held = text_bytes = 0  # the last of these rows is still open
        for page, held in pages:
            text_bytes = max(text_bytes, self._text_bytes(page))
            for starts, size in self._row_starts(page):
                starts, total = starts + total, total + size
                if len(starts):
                    # A stretch ends with each row that takes the bytes past a multiple of the share.
                    edges = np.concatenate([[row_start], starts])
                    for last in np.union1d(np.flatnonzero(np.diff(edges // self._share)), [len(starts) - 1]).tolist():
                        yield _Stretch(rows + last, held, text_bytes, int(edges[last + 1] - edges[last]))
                    rows, row_start, text_bytes = rows + len(starts), int(starts[-1]), self._text_bytes(page)
                if total - row_start > self._limit:
                    yield _Stretch(rows, held, text_bytes, total - row_start)
                    return
        yield _Stretch(rows, held, text_bytes, total - row_start)

    def _row_starts(self, page: Page) -> Iterator[tuple[np.ndarray, int]]:
        """Gives for each part of the page the decoded bytes before each row that starts in it, and its own."""
        repetitions, definitions, rest = self.chunk.levels_in(page)
        indices = Numbers(rest[1:], rest[0]) if self.is_text and page.uses_dictionary and rest else None
        item_bytes = self._item_bytes
        if self.is_text and not page.uses_dictionary:
            item_bytes = max(item_bytes, page.size // page.values)
        for first in range(0, page.values, _ITEMS_AT_ONCE):
            count = min(page.values - first, _ITEMS_AT_ONCE)
            starts = np.flatnonzero(repetitions.take(count) == 0)
            if indices is None:
                yield starts * item_bytes, count * item_bytes
                continue
            present = np.flatnonzero(definitions.take(count) == self.chunk.column.max_definition_level)
            entries = indices.take(len(present))
            if len(entries) and entries.max() >= len(self._lengths):
                raise BadPage("a page names a value that its dictionary lacks")
            before = np.concatenate([[0], np.cumsum(self._lengths[entries])])
            yield starts * item_bytes + before[present.searchsorted(starts)], count * item_bytes + int(before[-1])
