"""A staged file holds one or more tables, each whole or cut into buckets for a sort.

It is a series of frames. Each has a table's number in the file, some of its rows as an Arrow IPC stream, and a CRC-32
of both. Tables that are cut into buckets lie bucket by bucket, so that one request gives a stretch of buckets of them
all. With tables 0 and 1 and three buckets:

    [0|rows] [1|rows]   [1|rows]   [0|rows] [1|rows]
    ^ edge              ^ edge     ^ edge            ^ edge

If they are rows of a split, a frame for each table follows with only its keys and sizes. That is enough to plan shards
of the sorted rows without sorting them: an *outline* lists the tables, and whoever reads a stretch of it sorts that.
"""

import base64
import collections
import functools
import itertools
import json
import sys
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from zlib_ng.zlib_ng import crc32

from .. import storage
from ..data.columns import conform_table, with_column
from ..data.provenance import NO_TASK, ORIGINS, PROVENANCE
from ..data.take import take_rows
from ..errors import DataError, changed_input
from .id_spans import IdSpan
from .output import OutputSpec

# Columns that ride beside the user's until a shard is written.
FILE, POSITION, KEY, ORIGIN, ORIGIN_POSITION = (f"_tokenbeam_{name}" for name in (*PROVENANCE.names, *ORIGINS.names))
TOKENS, BYTES, PART, QUESTION = (f"_tokenbeam_{name}" for name in ("tokens", "bytes", "part", "question"))
#: A table with this column is staged in its order, and cut into buckets by its bits.
ORDER = "_tokenbeam_order"
#: It is staged as 0, and is read as the number of the table's batch.
BATCH = "_tokenbeam_batch"
#: Where a row came from. The last two are there only if the job reads a dataset.
PLACE = FILE, POSITION, KEY, ORIGIN, ORIGIN_POSITION

BUCKET_BITS = 6
BUCKETS = 1 << BUCKET_BITS
WORD_BYTES = 8


class FrameWriter:
    """Writes frames. Closing does nothing, since closing the real stream is what publishes an object."""

    closed = False

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._checksum, self.position = stream, 0, stream.tell()

    def add(self, number: int, table: pa.Table, is_bucket: bool) -> int:
        """Writes one, and gives the size of the table's stream."""
        self._checksum = 0
        self.write(number.to_bytes(WORD_BYTES, "little"))
        start = self.position
        # A bucket is small, and the calls for its many parts would cost more than joining them.
        sink = pa.BufferOutputStream() if is_bucket else pa.PythonFile(self, "w")
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        if is_bucket:
            self.write(sink.getvalue())
        size = self.position - start
        self.write(self._checksum.to_bytes(WORD_BYTES, "little"))
        return size

    def write(self, data: Any) -> None:
        self._checksum = crc32(data, self._checksum)
        self._stream.write(data)
        self.position += len(data)

    def close(self) -> None:
        pass


def read_frames(content: pa.Buffer, size: int) -> dict[int, list[pa.Table]]:
    """Gives the tables by their numbers. Raises ValueError unless the content is whole frames of that size in all."""
    data, view, frames = pa.BufferReader(content), memoryview(content), collections.defaultdict(list)
    start = 0
    while start < size:
        try:
            data.seek(start + WORD_BYTES)
            table = _read_stream(data)
        except (pa.ArrowException, OSError, StopIteration) as error:
            raise ValueError("a frame is damaged") from error
        end = data.tell()
        if crc32(view[start:end]).to_bytes(WORD_BYTES, "little") != bytes(view[end : end + WORD_BYTES]):
            raise ValueError("a frame is damaged")
        frames[int.from_bytes(view[start : start + WORD_BYTES], "little")].append(table)
        start = end + WORD_BYTES
    return frames


def _read_stream(data: pa.BufferReader) -> pa.Table:
    """Reads one stream. A sort reads thousands of small ones, so their schema is parsed only once."""
    start = data.tell()
    messages = pa.ipc.MessageReader.open_stream(data)
    schema, rest = _schema_from(next(messages).serialize().to_pybytes()), list(messages)
    if any(message.type == "dictionary" for message in rest):  # only Arrow's own reader can put those in place
        data.seek(start)
        return pa.ipc.open_stream(data).read_all()
    return pa.Table.from_batches([pa.ipc.read_record_batch(message, schema) for message in rest], schema)


@functools.lru_cache(maxsize=8)
def _schema_from(message: bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(message))


def hidden_schema(output: OutputSpec) -> pa.Schema:
    fields = [*zip((FILE, POSITION, KEY), PROVENANCE.types, strict=True), (TOKENS, pa.int64()), (BYTES, pa.int64())]
    if output.has_origins:
        fields += zip((ORIGIN, ORIGIN_POSITION), ORIGINS.types, strict=True)
    if output.may_add_rows:
        fields.append((PART, pa.int32()))
    if output.has_questions:
        fields.append((QUESTION, pa.int64()))
    fields += [column for step in output.passes for column in step.columns.items()]
    return pa.schema([*fields, *output.side_columns.values()])


def encode_schema(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def decode_schema(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))


class StagedRows(NamedTuple):
    """Where one table of a staged file is."""

    path: str  # below the staging folder
    bytes: int  # of its streams and its edges: the same, whatever shares its file
    name: str  # its split. That of a list of records, or of a table that a pass keeps for itself, starts with _
    blocks: str  # rows, tokens and bytes of each stretch at whose end a shard may be cut, encoded
    edges: str  # where each bucket starts in the file, and where the last ends: uint64, in base64
    number: int  # in its file
    file_base: int = 0  # planning turns a reader's file numbers and a range's line numbers into the job's
    line_base: int = 0
    origin_base: int = 0
    batch: int = 0  # among all of the job's
    task: int = NO_TASK
    keys_end: int = 0  # of the frames of keys and sizes, which start at the last edge
    ids: IdSpan | None = None  # given if they are not in the table
    outlined: tuple[int, ...] = ()  # if the table is an outline, the first bucket of these rows and the one after them
    rank: tuple[int, ...] = ()  # during a pass, its place in the order of the tables

    @classmethod
    def from_json(cls, stored: list[Any]) -> Self:
        path, size, name, blocks, edges, *numbers, ids, _, _ = stored
        # A large job has millions of these, and those of one file have the path and the edges in common.
        rows = cls(sys.intern(path), size, name, blocks, sys.intern(edges), *numbers)
        return rows._replace(ids=IdSpan(*ids)) if ids else rows

    @property
    def is_of_split(self) -> bool:
        return not self.name.startswith("_")

    @property
    def has_buckets(self) -> bool:
        return len(self._offsets()) > 2

    @property
    def row_count(self) -> int:
        return int(self.sizes()[:, 0].sum())

    def _offsets(self) -> list[int]:
        return np.frombuffer(base64.b64decode(self.edges), "<u8").tolist()

    def span(self, staging: str) -> storage.Span:
        offsets = self._offsets()
        return storage.Span(f"{staging}/{self.path}", offsets[0], offsets[-1])

    def narrowed(self, buckets: range) -> Self:
        """Gives the rows of those buckets alone."""
        offsets = self._offsets()
        return self._replace(edges=encode_edges([offsets[buckets.start], offsets[buckets.stop]]), blocks="")

    def keys(self) -> Self:
        """Gives the rows with only their ORDER, TOKENS and BYTES."""
        return self._replace(edges=encode_edges([self._offsets()[-1], self.keys_end]))

    def sizes(self) -> np.ndarray:
        """Gives the rows, tokens and bytes of each block."""
        places = np.frombuffer(base64.b64decode(self.blocks), np.uint8).reshape(3 * WORD_BYTES, -1)
        return places.T.copy().view("<i8")


def encode_blocks(sizes: np.ndarray) -> str:
    """Encodes all first bytes of the blocks, then all second bytes, and so on. Most are zero, which compresses well."""
    places = np.frombuffer(sizes.astype("<i8").tobytes(), f"{3 * WORD_BYTES}u1").T
    return base64.b64encode(places.copy().tobytes()).decode()  # the copy is many times quicker than going without


def encode_edges(offsets: Sequence[int]) -> str:
    return base64.b64encode(np.array(offsets, "<u8").tobytes()).decode()


def blocks_of(table: pa.Table, wanted: int, output: OutputSpec) -> str:
    """Makes about `wanted` blocks, and more if that keeps each to a sixteenth of a shard. A larger row stands alone."""
    tokens, weights = table[TOKENS].to_numpy(), table[BYTES].to_numpy()
    starts = np.full(len(tokens), len(tokens) <= wanted)
    starts[0] = True
    for sizes, limit in zip((tokens, weights), output.limits, strict=True):
        target = max(min(int(sizes.sum()) // wanted, limit // 32), 1)
        starts[1:] |= (np.diff((np.cumsum(sizes) - sizes) // target) > 0) | (sizes[1:] > target)
    of_rows = np.stack([np.ones_like(tokens), tokens, weights], axis=1)
    return encode_blocks(np.add.reduceat(of_rows, np.flatnonzero(starts)))


class UnstagedRows(NamedTuple):
    name: str
    table: pa.Table
    blocks: int = 0  # about how many it should have. A table that is no part of a shard has none
    level: int | None = None  # if given, the table is sorted by ORDER, and is cut by that level's bits of it
    batch: int = 0
    task: int = NO_TASK
    ids: IdSpan | None = None  # given if they are in a file already
    rank: tuple[int, ...] = ()


def write_staged(stream: BinaryIO, path: str, tables: Sequence[UnstagedRows], output: OutputSpec) -> list[StagedRows]:
    frames, written = FrameWriter(stream), {}
    for name in dict.fromkeys(rows.name for rows in tables):
        numbers = [number for number, rows in enumerate(tables) if rows.name == name]
        level = tables[numbers[0]].level
        for together in [[number] for number in numbers] if level is None else [numbers]:
            edges, sizes = _write_frames(frames, {number: tables[number] for number in together}, level)
            if level is not None and not name.startswith("_"):
                for number in together:
                    frames.add(number, tables[number].table.select([ORDER, TOKENS, BYTES]), is_bucket=True)
            keys_end = frames.position if frames.position > edges[-1] else 0
            for number in together:
                _, table, wanted, _, batch, task, ids, rank = tables[number]
                blocks = blocks_of(table, wanted, output) if wanted else ""
                size = sizes[number] + WORD_BYTES * len(edges) + (ids.end - ids.start if ids else 0)
                rows = StagedRows(path, size, name, blocks, encode_edges(edges), number, keys_end=keys_end)
                written[number] = rows._replace(batch=batch, task=task, ids=ids, rank=rank)
    return [written[number] for number in range(len(tables))]


def bucket_starts(table: pa.Table, level: int | None) -> list[int]:
    if level is None:
        return [0, table.num_rows]
    buckets = table[ORDER].to_numpy() >> np.uint64(64 - BUCKET_BITS * (level + 1)) & np.uint64(BUCKETS - 1)
    return np.searchsorted(buckets, np.arange(BUCKETS + 1, dtype=np.uint64)).tolist()


def _write_frames(
    frames: FrameWriter, by_number: dict[int, UnstagedRows], level: int | None
) -> tuple[list[int], dict[int, int]]:
    """Writes the tables bucket by bucket. Gives the edges, and the bytes of each table's streams."""
    tables = {number: rows.ids.take_from(rows.table) if rows.ids else rows.table for number, rows in by_number.items()}
    starts = {number: bucket_starts(table, level) for number, table in tables.items()}
    edges, sizes = [frames.position], dict.fromkeys(tables, 0)
    for bucket in range(1 if level is None else BUCKETS):
        for number, table in tables.items():
            first, end = starts[number][bucket : bucket + 2]
            if end > first:
                sizes[number] += frames.add(number, table.slice(first, end - first), level is not None)
        edges.append(frames.position)
    return edges, sizes


def read_staged(
    staging: str, wanted: Sequence[StagedRows], schema: pa.Schema | None = None, blank_ids: bool = False
) -> Iterator[pa.Table]:
    """Reads each table that has rows, with the job's file and line numbers, and in the schema if one is given.

    With `blank_ids`, ids that lie in another file are not read, and are all 0.
    """
    for is_outline, run in itertools.groupby(wanted, lambda rows: bool(rows.outlined)):
        if is_outline:
            yield from (_read_outlined(staging, rows, schema) for rows in run)
        else:
            yield from (_placed([found], schema) for found in _read_tables(staging, list(run), blank_ids))


def outline_of(tables: Sequence[StagedRows]) -> pa.Table:
    return pa.table({"tables": [json.dumps(rows) for rows in tables]})


def _read_outlined(staging: str, rows: StagedRows, schema: pa.Schema | None) -> pa.Table:
    ((_, outline),) = _read_tables(staging, [rows._replace(blocks="")], blank_ids=False)
    tables = map(StagedRows.from_json, map(json.loads, outline["tables"].to_pylist()))
    table = read_joined(staging, [member.narrowed(range(*rows.outlined)) for member in tables], schema)
    if table is None or table.num_rows != rows.row_count:
        raise DataError(f"The staged files that {staging}/{rows.path} lists changed after they were counted.")
    return in_order(table)


def in_order(table: pa.Table) -> pa.Table:
    """Sorts the rows by ORDER. Those with the same key keep their order."""
    return take_rows(table, np.argsort(table[ORDER].to_numpy(), kind="stable"))


def read_joined(staging: str, wanted: Sequence[StagedRows], schema: pa.Schema | None) -> pa.Table | None:
    """Reads them as one table, which is much quicker for hundreds of small ones. Gives None if none has rows."""
    # Tables that share a span are read together, wherever they stand. Or else each would read all the others again.
    by_span = collections.defaultdict(list)
    for place, rows in enumerate(wanted):
        by_span[rows.span(staging)].append(rows._replace(rank=(place,)))
    found = _read_tables(staging, list(itertools.chain(*by_span.values())), blank_ids=False)
    runs = itertools.groupby(sorted(found, key=lambda it: it[0].rank), lambda it: it[1].schema)
    tables = [_placed(list(run), schema) for _, run in runs]
    return pa.concat_tables(tables) if tables else None


def _read_tables(staging: str, wanted: Sequence[StagedRows], blank_ids: bool) -> Iterator[tuple[StagedRows, pa.Table]]:
    sharing = [(span, list(group)) for span, group in itertools.groupby(wanted, lambda rows: rows.span(staging))]
    contents = storage.read_spans([span for span, _ in sharing])
    id_spans = [rows.ids for rows in wanted if rows.ids]
    id_contents = map(IdSpan.blank, id_spans) if blank_ids else _read_ids(staging, id_spans)
    for span, group in sharing:
        try:
            frames = read_frames(next(contents), span.size)
        except (FileNotFoundError, ValueError):
            raise _discard_damaged(span.path) from None
        for rows in group:
            tables = frames.get(rows.number, [])
            if rows.blocks and sum(table.num_rows for table in tables) != rows.row_count:
                raise DataError(f"The staged file {span.path} changed after it was counted.")
            if rows.ids:
                tables = [rows.ids.put_into(table, table[TOKENS].to_numpy(), next(id_contents)) for table in tables]
            if tables:
                yield rows, pa.concat_tables(tables) if len(tables) > 1 else tables[0]


def _read_ids(staging: str, spans: Sequence[IdSpan]) -> Iterator[pa.Buffer]:
    contents = storage.read_spans([span.place(staging) for span in spans])
    for span in spans:
        try:
            content = next(contents)
        except FileNotFoundError:
            content = b""
        if not span.holds(content):
            raise changed_input(span.path) if span.is_in_input else _discard_damaged(span.place(staging).path)
        yield content


def _discard_damaged(path: str) -> DataError:
    """Deletes the file, which every later run would take for finished work, and gives the error to raise."""
    storage.delete([path])
    return DataError(
        f"The staged file {path} is missing or damaged. Is another job writing here? If not, run the job again."
    )


def _placed(found: Sequence[tuple[StagedRows, pa.Table]], schema: pa.Schema | None) -> pa.Table:
    table, row_counts = pa.concat_tables(table for _, table in found), [table.num_rows for _, table in found]
    bases = np.array([(rows.file_base, rows.line_base, rows.origin_base, rows.batch) for rows, _ in found]).T
    for name, of_tables in zip((FILE, POSITION, ORIGIN, BATCH), bases, strict=True):
        if of_tables.any() and name in table.column_names:
            of_rows = pa.array(of_tables.repeat(row_counts), table[name].type)
            table = with_column(table, name, pc.add(table[name], of_rows))
    return table if schema is None or table.schema == schema else conform_table(table, schema)
