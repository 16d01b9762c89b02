"""Parquet files that are far larger decoded than stored. The limits are scaled down, so that the files can be small."""

import functools
import io
import itertools
import random
import struct

import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.corpora import read, sentences, write
from transforms import DataError, ReadParquet
from transforms.inputs import parquet_pages, parquet_sizes, tables
from transforms.inputs.parquet_pages import Chunk
from transforms.inputs.parquet_sizes import RowGroup
from transforms.storage import remote
from transforms.storage.read_ahead import ReadAhead, RemoteFile
from transforms.storage.store import Download

LIMIT, LARGE_PAGE = 256 << 10, 32 << 10
ONE_PAGE = {"use_dictionary": False, "compression": "zstd", "data_page_size": 1 << 30}


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(tables, "DEFAULT_MAX_RECORD_BYTES", LIMIT)
    monkeypatch.setattr(parquet_sizes, "_LARGE_PAGE_BYTES", LARGE_PAGE)
    monkeypatch.setattr(parquet_sizes, "_ITEMS_AT_ONCE", 999)


@pytest.fixture
def saved(tmp_path):
    def save(columns, **options):
        pq.write_table(pa.table(columns), tmp_path / "a.parquet", store_schema=False, **options)
        return tmp_path / "a.parquet"

    return save


def steps_of(path):
    file = pq.ParquetFile(path)
    with path.open("rb") as stream:
        group = RowGroup(stream, file, 0, file.schema_arrow.names, LARGE_PAGE // 2, LIMIT)
        return list(group.steps(file.metadata.num_rows))


LONG = [f"{n:1000}" for n in range(300)]


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"text": LONG}, ONE_PAGE),
        ({"text": LONG}, ONE_PAGE | {"data_page_version": "2.0"}),
        ({"text": LONG[:150]}, {}),
        ({"text": [[text] for text in LONG]}, ONE_PAGE),
        ({"text": LONG[:150], "other": LONG[:150]}, ONE_PAGE),
    ],
    ids=["plain", "version 2", "a dictionary", "in lists", "two columns"],
)
def test_pages_past_the_limit(small_limits, saved, columns, options):
    path = saved(columns, **options)
    with pytest.raises(DataError, match=r'column "text.*limit is 262,144.*smaller pages.*raise max_record_bytes='):
        read(ReadParquet(path, max_record_bytes=LIMIT))
    assert read(ReadParquet(path, max_record_bytes=LIMIT + 1)).column("text") == columns["text"]


def test_only_the_rest_of_the_row_group_is_lost(small_limits, saved):
    texts = ["a"] * 300 + LONG + ["b"] * 5
    path = saved({"text": texts, "n": range(605)}, row_group_size=600, max_rows_per_page=300, **ONE_PAGE)
    result = read(ReadParquet(path, on_error="reject", max_record_bytes=100))
    assert result.positions == [*range(1, 301), *range(601, 606)]
    assert ["rows 301 to 600 are lost" in reject["reason"] for reject in result.rejects] == [True]
    assert read(ReadParquet(path, ["n"], max_record_bytes=100)).column("n") == list(range(605))


def test_a_record_under_the_limit_is_read_though_its_page_takes_more(small_limits, saved):
    texts = ["a", random.Random(0).randbytes(LIMIT // 2).hex(), "b"]
    assert read(ReadParquet(saved({"text": texts}), max_record_bytes=LIMIT)).column("text") == texts


@pytest.mark.parametrize(
    ("column", "options"),
    [
        (LONG[:200] + ["a"] * 5000, ONE_PAGE),
        ([[text] for text in LONG[:200]] + [["a"]] * 5000, ONE_PAGE),
        ([[0] * 1000] * 100 + [[]] * 20_000, {}),
        ([None] * 20_000 + [[[0] * 100] * 10] * 100, {"data_page_version": "2.0"}),
        ([["x" * 1000] * 10] * 100 + [["a"]] * 20_000, {}),
        (
            [["x" * 1000] * 10] * 100 + [["a"]] * 20_000,
            {"use_dictionary": False, "data_page_size": 1000, "write_batch_size": 8},
        ),
    ],
    ids=["texts", "texts in lists", "numbers", "lists of lists", "a repeated string", "strings"],
)
def test_long_values_that_stand_together_are_decoded_a_few_at_a_time(small_limits, saved, column, options):
    steps = steps_of(saved({"a": column}, **options))
    assert pa.concat_tables(steps)["a"].to_pylist() == column
    assert max(step.nbytes for step in steps) < 3 * LARGE_PAGE


@pytest.mark.parametrize("long", [[0] * 40_000, ["x" * 1000] * 300, LONG], ids=["numbers", "repeated", "strings"])
def test_a_row_whose_lists_are_past_the_limit(small_limits, saved, long):
    path = saved({"a": [long[:1], long, long[:1], long[:2]]}, row_group_size=3, compression="zstd")
    result = read(ReadParquet(path, on_error="reject", max_record_bytes=LIMIT))
    assert result.positions in ([1, 4], [4])
    assert ["to 3 are lost" in reject["reason"] and "262,144" in reject["reason"] for reject in result.rejects] == [
        True
    ]


def test_many_short_strings_beside_a_long_one_are_not_taken_for_long(small_limits, saved):
    column = [["x" * 10_000], ["a"] * 10_000]
    assert read(ReadParquet(saved({"a": column}), max_record_bytes=LIMIT)).column("a") == column


def test_lists_count_towards_a_record_s_length(saved):
    path = saved({"text": ["a", "b", "c" * 3000], "numbers": [[1], [0] * 300, None]})
    result = read(ReadParquet(path, on_error="reject", max_record_bytes=2000))
    assert result.positions == [1]
    assert [(reject["kind"], reject["content"]) for reject in result.rejects] == [
        ("too long", {"text": "b"}),
        ("too long", {"text": "c" * 1000, "numbers": None}),
    ]


def test_a_string_in_a_list_that_is_not_utf8(saved):
    lists = pa.array([[b"a"], [b"b", b"\xff"], []]).view(pa.list_(pa.string()))
    result = read(ReadParquet(saved({"a": lists}), on_error="reject"))
    assert (result.positions, result.rejects[0]["content"]) == ([1, 3], {"a": ["b", {"base64": "/w=="}]})


@functools.cache
def mixed_table():
    rng, texts = random.Random(0), sentences(1500)
    lengths = [rng.choice([0, 1, 2, 9, 70]) for _ in texts]
    return pa.table(
        {
            "text": [rng.choice([text, None]) for text in texts],
            "ids": [rng.choice([None, [rng.choice([None, 1, n]) for n in range(count)]]) for count in lengths],
            "chat": [
                [{"say": rng.choice([None, *texts[:9]]), "n": [1] * (n % 3)} for n in range(length)]
                for length in lengths
            ],
        }
    )


CODECS = ["none", "snappy", "gzip", "brotli", "zstd", "lz4"]


@pytest.mark.parametrize("writer", ["duckdb", "polars", *CODECS])
def test_rows_are_found_in_the_pages_of_each_writer(monkeypatch, tmp_path, writer):
    table, path = mixed_table(), tmp_path / "a.parquet"
    if writer == "duckdb":
        duckdb.from_arrow(table).write_parquet(str(path))
    elif writer == "polars":
        polars.from_arrow(table).write_parquet(path, data_page_size=2000)
    else:
        version = "2.0" if CODECS.index(writer) % 2 else "1.0"
        pq.write_table(table, path, compression=writer, data_page_version=version, data_page_size=500)
    monkeypatch.setattr(parquet_sizes, "_ITEMS_AT_ONCE", 999)
    with path.open("rb") as stream:
        stretches = list(parquet_sizes._Column(Chunk(stream, pq.read_metadata(path), 0, 2), 1, 2**30).stretches(1500))
    expected = [
        sum(4 + len((message["say"] or "").encode()) for message in chat) or 4 for chat in table["chat"].to_pylist()
    ]
    assert [stretch.end for stretch in stretches if stretch.end] == list(range(1, 1501))
    if writer != "polars":  # it writes no dictionary here, so its strings count with their page's average
        assert [stretch.last_row_bytes for stretch in stretches if stretch.end] == expected

    unseen = read(ReadParquet(path))
    monkeypatch.setattr(parquet_sizes, "_LARGE_PAGE_BYTES", 1 << 17)
    assert read(ReadParquet(path)).rows == unseen.rows == table.to_pylist()


def test_looking_at_pages_moves_no_batch_s_end(monkeypatch, saved, small_work_units):
    path = saved(mixed_table().select(["text"]), data_page_size=500, write_batch_size=7)
    unseen = [len(batch.table) for batch in read(ReadParquet(path)).batches]
    monkeypatch.setattr(parquet_sizes, "_LARGE_PAGE_BYTES", 1 << 14)
    assert [len(batch.table) for batch in read(ReadParquet(path)).batches] == unseen


def test_the_pages_of_a_small_column_are_not_looked_at(monkeypatch, saved):
    monkeypatch.delattr(Chunk, "pages")
    assert len(read(ReadParquet(saved(mixed_table(), use_dictionary=False))).rows) == 1500


def test_hadoop_s_lz4():
    parts = [b"one " * 50, b"two " * 9]
    blocks = [pa.compress(part, "lz4_raw", asbytes=True) for part in parts]
    stored = b"".join(
        struct.pack(">II", len(part), len(block)) + block for part, block in zip(parts, blocks, strict=True)
    )
    assert parquet_pages._decompressed(memoryview(stored), 236, "UNKNOWN") == b"".join(parts)


def test_a_changed_byte_in_a_page_is_never_a_crash(monkeypatch, tmp_path):
    monkeypatch.setattr(parquet_sizes, "_LARGE_PAGE_BYTES", 64)
    content = io.BytesIO()
    pq.write_table(pa.table({"a": [["x", None, "yy"] * n for n in range(9)]}), content, compression="none")
    good, outcomes = np.frombuffer(content.getvalue(), np.uint8), set()
    end = 4 + pq.read_metadata(content).row_group(0).column(0).total_compressed_size
    for position, mask in itertools.product(range(4, end), [1, 0xFF]):
        changed = good.copy()
        changed[position] ^= mask
        result = read(ReadParquet(write(tmp_path / "a.parquet", changed.tobytes()), on_error="reject"))
        assert len(result.rows) == 9 or result.rejects
        outcomes.add(len(result.rejects))
    assert {0, 1} <= outcomes


@pytest.mark.parametrize("options", [{}, {"data_page_version": "2.0"}, {"required": True}])
@pytest.mark.parametrize(("repeats", "looks"), [(1, False), (2, False), (200, True)])
def test_a_dictionary_is_looked_into_only_if_its_entries_repeat(
    tmp_path, small_limits, monkeypatch, options, repeats, looks
):
    monkeypatch.setattr(parquet_sizes, "_BYTES_WORTH_A_SHORT_CUT", 1000)
    lengths_in, looked = Chunk.lengths_in, []
    monkeypatch.setattr(Chunk, "lengths_in", lambda *given: looked.append(1) or lengths_in(*given))
    is_required = "required" in options
    texts = [*map(str, range(50)), *["x" * 10_000] * repeats, *([] if is_required else [None] * 5)]
    schema = pa.schema([pa.field("text", pa.string(), nullable=not is_required)])
    pq.write_table(pa.table([texts], schema=schema), tmp_path / "a.parquet", **({} if is_required else options))
    steps = steps_of(tmp_path / "a.parquet")
    assert pa.concat_tables(steps)["text"].to_pylist() == texts
    assert max(step.nbytes for step in steps) < 1.5 * LARGE_PAGE
    assert bool(looked) == looks


def test_a_file_is_decoded_in_the_same_steps_from_a_bucket(saved, small_limits, monkeypatch):
    monkeypatch.setattr(parquet_sizes, "_BYTES_WORTH_A_SHORT_CUT", 1000)
    path = saved({"text": [*map(str, range(50)), "x" * 10_000]})
    monkeypatch.setattr(remote, "download", lambda _, start, end: Download(path.read_bytes()[start:end]))
    with ReadAhead() as downloads:
        stream = RemoteFile("s3://bucket/a.parquet", path.stat().st_size, downloads)
        group = RowGroup(stream, pq.ParquetFile(stream), 0, ["text"], LARGE_PAGE // 2, LIMIT)
        assert list(group.steps(51)) == steps_of(path)
