import datetime
import decimal
import gzip
import io
import random

import polars
import pyarrow as pa
import pytest

from tests.support.corpora import read, sentences, write
from transforms import DataError, ReadArrow
from transforms.inputs import arrow_ipc, tables
from transforms.inputs.work_units import WorkUnit, batch_bytes

FORMS = ["file", "stream"]
TEXTS = sentences(30)


def ipc(form, *batches, **options):
    content, batches = io.BytesIO(), [pa.record_batch(batch) for batch in batches]
    new = pa.ipc.new_file if form == "file" else pa.ipc.new_stream
    with new(content, batches[0].schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return content.getvalue()


def three_batches(form, **options):
    return ipc(form, *({"text": TEXTS[n : n + 10]} for n in (0, 10, 20)), **options)


@pytest.fixture
def rows_of(tmp_path):
    return lambda content, *arguments, name="a.arrow", **options: read(
        ReadArrow(write(tmp_path / name, content), *arguments, **options)
    )


@pytest.fixture(params=["in memory", "on disk"])
def either_way(request, monkeypatch):
    if request.param == "on disk":
        monkeypatch.setattr(arrow_ipc, "_BODY_BYTES_IN_MEMORY", 0)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
def test_both_forms(rows_of, either_way, form, compression):
    content = three_batches(form, compression=compression)
    for result in (rows_of(content), rows_of(gzip.compress(content), name="a.arrow.gz")):
        assert (result.column("text"), result.positions, len(result.batches)) == (TEXTS, list(range(1, 31)), 1)


def every_type():
    words, kind = ["a long word, " * 3, None, "東京", ""], pa.dictionary(pa.int8(), pa.string())
    return pa.table(
        {
            **{
                str(spelling): pa.array(words, spelling)
                for spelling in (pa.string(), pa.large_string(), pa.string_view(), kind)
            },
            "bytes": pa.array([b"\xff" * 20, None, b"", b"a"], pa.binary_view()),
            "lists": pa.array([words, None, [], words[2:]], pa.large_list(pa.large_string())),
            "chosen": pa.ListArray.from_arrays([0, 1, 1, 3, 4], pa.array(words, kind)),
            "pairs": pa.array([[1, 2], None, [3, None], [5, 6]], pa.list_(pa.int8(), 2)),
            "meta": [{"url": "u", "tags": [{"n": 1}]}, None, {"url": None, "tags": []}, {"url": "w", "tags": None}],
            "null": pa.nulls(4),
            "flag": [True, None, False, True],
            "day": [datetime.date(2020, 1, n + 1) for n in range(4)],
            "price": [decimal.Decimal("1.5")] * 4,
        }
    )


@pytest.mark.parametrize("writer", ["file", "stream", "polars file", "polars stream", "polars sink", "pandas"])
def test_every_type_from_each_writer(tmp_path, either_way, monkeypatch, writer):
    monkeypatch.setattr("transforms.inputs.arrow._ROWS_MEASURED_AT_ONCE", 3)
    table, path = every_type(), tmp_path / "a.feather"
    if writer in FORMS:
        write(path, ipc(writer, *table.to_batches()))
    elif writer == "pandas":
        (table := table.select(["string", "flag", "day"])).to_pandas().to_feather(path)
    elif writer == "polars sink":
        polars.from_arrow(table).lazy().sink_ipc(path)
    else:
        frame = polars.from_arrow(table)
        (frame.write_ipc if writer == "polars file" else frame.write_ipc_stream)(path, compression="zstd")
    result = read(ReadArrow(tmp_path))
    assert result.rows == table.to_pylist()
    assert not any(word in str(result.batches[0].table.schema.types) for word in ("large", "view", "Dictionary"))


def test_maps_and_json(rows_of):
    maps = pa.array([{"a": "b"}, None, {}], pa.map_(pa.string(), pa.large_string()))
    content = ipc("file", {"map": maps, "json": pa.array(['{"a": 1}', None, "{}"], pa.json_())})
    assert rows_of(content, ["map/a", "json/a"]).rows[:2] == [
        {"map/a": "b", "json/a": 1},
        {"map/a": None, "json/a": None},
    ]


def test_columns(rows_of):
    content = ipc("stream", *every_type().to_batches())
    assert rows_of(content, {"meta/url": "string", "flag": "bool"}).rows[0] == {"meta/url": "u", "flag": True}
    assert rows_of(content, ["lang"], name="lang=en/a.arrow").column("lang") == ["en"] * 4
    with pytest.raises(DataError, match=r'No row has the column "flags"\. Did you mean "flag"'):
        rows_of(content, ["flags"])
    assert rows_of(ipc("file", {"text": pa.array([], pa.string())})).rows == []


@pytest.mark.parametrize("deltas", [False, True])
def test_a_dictionary_that_changes(rows_of, either_way, deltas):
    words = [["a"], ["a", "b"], ["c"], ["c", "d"]]
    batches = [{"text": pa.array(values).dictionary_encode()} for values in words]
    assert rows_of(ipc("stream", *batches, emit_dictionary_deltas=deltas)).column("text") == list("aabccd")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("compression", [None, "zstd"])
def test_a_file_that_is_cut_anywhere_keeps_its_whole_batches(rows_of, either_way, form, compression):
    content, counts = three_batches(form, compression=compression), set()
    for end in [*range(0, len(content), 120), len(content) - 8, len(content) - 1]:
        result = rows_of(content[:end], on_error="reject")
        assert ([reject["kind"] for reject in result.rejects], result.column("text")) == (
            ["damaged file"],
            TEXTS[: len(result.rows)],
        )
        counts.add(len(result.rows))
    assert counts >= {0, 10, 20, 30}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (three_batches("stream")[:-8], "no end marker"),
        (three_batches("stream")[:-8] + bytes(4096), "other bytes stand where a message should start"),
        (three_batches("stream") * 2, "more data follows its end marker"),
        (three_batches("file")[:-1], "footer is missing"),
        (b"", "the file is empty"),
        (b"FEA1\0\0\0\0", "Feather's version 1"),
        (b'{"text": "a"}\n', "does not start as an Arrow file"),
        (ipc("file", pa.record_batch([[1], [2]], ["a", "a"])), "two of its columns have the same name"),
        (ipc("file", {"a": pa.array([[1]], pa.list_view(pa.int8()))}), "list_view.* cannot be read. Name the other"),
    ],
    ids=range(9),
)
def test_damage_is_named(rows_of, content, message):
    with pytest.raises(DataError, match=rf"a\.arrow: the file is damaged or unreadable: .*{message}"):
        rows_of(content)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", [pa.string(), pa.list_(pa.int8())])
def test_offsets_that_point_outside_lose_one_batch(rows_of, either_way, form, kind):
    values = [
        ["a" * n for n in sizes] if kind == pa.string() else [[1] * n for n in sizes] for sizes in ([1], [77, 1], [2])
    ]
    chosen = [pa.DictionaryArray.from_arrays([0] * len(cells), ["x"]) for cells in values]
    content = ipc(form, *({"a": pa.array(cells, kind), "b": b} for cells, b in zip(values, chosen, strict=True)))
    result = rows_of(content.replace(b"M\0\0\0N\0\0\0", b"M\0\0\x7fN\0\0\0"), on_error="reject")
    assert result.positions == [1, 4]
    assert ["rows 2 to 3 are lost" in reject["reason"] for reject in result.rejects] == [True]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("compression", [None, "lz4"])
def test_a_changed_byte_is_never_a_crash(rows_of, either_way, form, compression):
    table = every_type().select([0, 2, 3, 5, 6, 8])
    good, rng, kinds = ipc(form, *table.to_batches(), compression=compression), random.Random(0), set()
    for _ in range(30):
        changed = bytearray(good)
        changed[rng.randrange(len(good))] ^= rng.choice([1, 8, 128, 255])
        result = rows_of(bytes(changed), on_error="reject")
        assert len(result.rows) == 4 or result.rejects
        kinds |= {reject["kind"] for reject in result.rejects}
    assert "damaged file" in kinds


@pytest.mark.parametrize(
    "wrap",
    [
        lambda column: column,
        lambda column: column.cast(pa.large_string()),
        lambda column: pa.DictionaryArray.from_arrays([0, 1, 2], column),
        lambda column: pa.ListArray.from_arrays([0, 1, 2, 3], column),
        lambda column: column.cast(pa.string_view()),
    ],
)
def test_a_string_that_is_not_utf8_is_a_bad_row(rows_of, wrap):
    content = ipc("stream", {"text": wrap(pa.array(["a", "~~~", "b"]))}).replace(b"~~~", b"\xff\xff\xff")
    result = rows_of(content, on_error="reject")
    assert (result.positions, [(reject["position"], reject["kind"]) for reject in result.rejects]) == (
        [1, 3],
        [(2, "not UTF-8")],
    )
    assert "{'base64': '////'}" in str(result.rejects[0]["content"])
    with pytest.raises(DataError, match='row 2: column "text" is not UTF-8'):
        rows_of(content)


def test_the_view_of_a_null_may_hold_anything(rows_of):
    column = pa.Array.from_buffers(pa.string_view(), 1, [pa.py_buffer(b"\0"), pa.py_buffer(b"\0\0\0\xff" * 4)])
    assert rows_of(ipc("file", {"text": column})).column("text") == [None]


@pytest.mark.parametrize("count", [0, 2])
def test_a_footer_that_leaves_out_a_batch(rows_of, count):
    content = three_batches("file")
    first_batch = content.index(b"\xff" * 4, 12).to_bytes(8, "little")
    result = rows_of(
        content.replace(b"\3\0\0\0" + first_batch, bytes([count, 0, 0, 0]) + first_batch), on_error="reject"
    )
    assert result.column("text") == TEXTS
    assert ["footer is missing or damaged" in reject["reason"] for reject in result.rejects] == [True]


def test_a_zeroed_text(rows_of):
    result = rows_of(ipc("file", {"text": ["a\0" * 600, "b" + "\0" * 512]}), on_error="reject")
    assert (result.positions, [reject["kind"] for reject in result.rejects]) == ([1], ["zeroed"])


@pytest.mark.parametrize("kind", [pa.string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())])
def test_rows_that_are_too_long(rows_of, kind):
    columns = {"text": pa.array(["a", "b" * 3000, "c", "d"], kind), "numbers": [[1], [2], [3] * 300, None]}
    result = rows_of(ipc("file", columns), on_error="reject", max_record_bytes=2000)
    assert (result.positions, len(result.batches)) == ([1, 4], 1)
    assert [(reject["position"], reject["kind"], reject["content"]) for reject in result.rejects] == [
        (2, "too long", {"text": "b" * 1000, "numbers": [2]}),
        (3, "too long", {"text": "c"}),
    ]


REPEATED = pa.DictionaryArray.from_arrays([0] * 5000 + [1] * 1000, ["a", "A short line. " * 3600])


@pytest.mark.parametrize(
    "make",
    [
        lambda column: column,
        lambda column: pa.ListArray.from_arrays(range(0, 6001, 4), column),
        lambda column: column.cast(pa.string()),
    ],
    ids=["a dictionary", "in lists", "compressed"],
)
def test_a_small_file_with_a_large_batch_comes_in_parts(tmp_path, make):
    column = make(REPEATED)
    part = ReadArrow(write(tmp_path / "a.arrow", ipc("file", {"text": column}, compression="zstd"))).part()
    sizes = [(batch.table.nbytes, len(batch.table)) for batch in part.reader.read(WorkUnit.of_whole(*part.files))]
    assert sum(rows for _, rows in sizes) == len(column)
    assert max(size for size, _ in sizes) < 2 * batch_bytes(0) < sum(size for size, _ in sizes) / 2


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_past_the_limits(rows_of, either_way, monkeypatch, compression):
    monkeypatch.setattr(tables, "DEFAULT_MAX_RECORD_BYTES", 1000)
    content = ipc("stream", {"text": ["a"]}, {"text": ["b" * 500] * 40}, {"text": ["c"]}, compression=compression)
    result = rows_of(content, on_error="reject", max_record_bytes=1000)
    assert result.positions == [1, 42]
    assert "rows 2 to 41 are lost: their record batch takes more than 16,000 bytes" in result.rejects[0]["reason"]
    assert len(rows_of(content, max_record_bytes=1001).rows) == 42
    chosen = ipc(
        "file", {"text": pa.array([f"{n:500}" for n in range(4)]).dictionary_encode()}, compression=compression
    )
    with pytest.raises(DataError, match=r"dictionaries take more than 1,000 bytes.*raise max_record_bytes="):
        rows_of(chosen, max_record_bytes=1000)


@pytest.mark.parametrize("nested", [False, True])
def test_a_decimal_with_a_corrupt_scale(tmp_path, nested):
    kind = pa.decimal128(5, 1 << 30)
    column = pa.Array.from_buffers(kind, 1, [None, pa.py_buffer(bytes(16))])
    table = pa.table({"price": pa.StructArray.from_arrays([column], ["net"]) if nested else column})
    with pa.ipc.new_file(tmp_path / "a.arrow", table.schema) as writer:
        writer.write_table(table)
    with pytest.raises(DataError, match=r'damaged.*column "price" has the type .*whose scale is impossible'):
        read(ReadArrow(tmp_path / "a.arrow"))
