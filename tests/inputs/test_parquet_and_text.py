import gzip

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.corpora import read, sentences, write
from transforms import DataError, ReadParquet, ReadText


def parquet(path, columns, **options):
    pq.write_table(pa.table(columns), path, **options)
    return path


@pytest.mark.parametrize(
    "kind", [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())]
)
def test_every_kind_of_string(tmp_path, kind):
    result = read(
        ReadParquet(parquet(tmp_path / "a.parquet", {"text": pa.array(["a", None], kind), "n": [1, 2]}), ["text"])
    )
    assert result.batches[0].table == pa.table({"text": ["a", None]})


def test_nested_and_missing_columns(tmp_path):
    parquet(tmp_path / "a.parquet", {"meta": [{"url": "u", "n": 1}]})
    parquet(tmp_path / "b.parquet", {"other": [1]})
    assert read(ReadParquet(tmp_path, ["meta/url"])).column("meta/url") == ["u", None]
    with pytest.raises(DataError, match=r'column "text".*"meta", "other"'):
        read(ReadParquet(tmp_path, ["text"]))


@pytest.mark.parametrize("work_unit_bytes", [100, 1000, 10**6])
def test_any_split_size_gives_the_same_rows(tmp_path, work_unit_bytes):
    result = read(
        ReadParquet(parquet(tmp_path / "a.parquet", {"text": sentences(100)}, row_group_size=7)), work_unit_bytes
    )
    assert (result.column("text"), result.positions) == (sentences(100), list(range(1, 101)))


def test_a_string_that_is_not_utf8_is_a_bad_row(tmp_path):
    path = parquet(tmp_path / "a.parquet", {"text": pa.array([b"a", b"\xff", b"b"]).view(pa.string())})
    result = read(ReadParquet(path, on_error="reject"))
    assert result.column("text") == ["a", "b"]
    assert [(reject["position"], reject["content"]) for reject in result.rejects] == [(2, {"text": {"base64": "/w=="}})]


def test_damaged_parquet(tmp_path):
    path = parquet(tmp_path / "a.parquet", {"text": sentences(30)}, row_group_size=10, write_page_checksum=True)
    good, at = path.read_bytes(), pq.read_metadata(path).row_group(1).column(0).dictionary_page_offset + 60
    result = read(ReadParquet(write(path, good[:at] + b"????" + good[at + 4 :]), on_error="reject"))
    assert result.positions == [*range(1, 11), *range(21, 31)]
    assert "rows 11 to 20 are lost" in result.rejects[0]["reason"]
    assert len(read(ReadParquet(write(path, good[:-9]), on_error="reject"), 500).rejects) == 1
    with pytest.raises(DataError, match="damaged"):
        read(ReadParquet(path))


@pytest.mark.parametrize("writer", ["pyarrow", "duckdb"])
def test_partition_folders_are_columns_when_asked_for(tmp_path, writer):
    values = ["en", "007", "a/b=c", "50% + 1", "%41", "東京", "", None]
    table = pa.table({"text": list("abcdefgh"), "lang": values, "the year": [2024] * 8})
    if writer == "pyarrow":
        pq.write_to_dataset(table, tmp_path, ["lang", "the year"])
    else:
        duckdb.from_arrow(table).write_parquet(str(tmp_path), partition_by=["lang", "the year"])
    result = read(ReadParquet(tmp_path, ["text", "lang", "the year"]))
    assert dict(zip(result.column("text"), result.column("lang"), strict=True)) == dict(
        zip("abcdefgh", values, strict=True)
    )
    assert (result.column("the year"), len(result.batches)) == (["2024"] * 8, 1)
    assert read(ReadParquet(tmp_path / "lang=en", ["lang"])).rows == [{"lang": "en"}]
    assert read(ReadParquet(tmp_path / "lang=en")).rows == [{"text": "a"}]
    with pytest.raises(DataError, match='Did you mean "lang"'):
        read(ReadParquet(tmp_path, ["langs"]))


def test_which_partition_counts(tmp_path):
    for folder in ("a", "lang=%ff", "lang=de", "lang=en/lang=fr"):
        (tmp_path / folder).mkdir(parents=True)
        parquet(tmp_path / folder / "lang=x.parquet", {"lang": ["own"]} if folder == "lang=de" else {"text": ["a"]})
    assert read(ReadParquet(tmp_path, ["lang"])).column("lang") == [None, "%ff", "own", "fr"]


def test_text_by_file_and_by_line(tmp_path):
    write(tmp_path / "a.txt", "\ufeffone\r\n\ntwo\u2028too")
    write(tmp_path / "b.txt.gz", gzip.compress(b"three\n"))
    write(tmp_path / "c.txt", "")
    assert read(ReadText(tmp_path)).column("text") == ["one\r\n\ntwo\u2028too", "three\n", ""]
    for work_unit_bytes in (None, 3):
        by_line = read(ReadText(tmp_path, per="line"), work_unit_bytes)
        assert (by_line.column("text"), by_line.positions) == (["one", "", "two\u2028too", "three"], [1, 2, 3, 1])


@pytest.mark.parametrize(("per", "kept"), [("file", []), ("line", ["a", "b"])])
def test_text_that_is_not_utf8(tmp_path, per, kept):
    path = write(tmp_path / "a.txt", b"a\ncaf\xe9\nb\n")
    result = read(ReadText(path, per, on_error="reject"))
    assert (result.column("text"), len(result.rejects)) == (kept, 1)
    assert "café" in "".join(read(ReadText(path, per, encoding="latin-1")).column("text"))
    with pytest.raises(DataError, match="UTF-16"):
        read(ReadText(write(path, "text".encode("utf-16")), per))


def test_lines_that_end_in_cr_alone_are_not_read_as_one(tmp_path):
    with pytest.raises(DataError, match="CR alone"):
        read(ReadText(write(tmp_path / "a.txt", "one\rtwo\r"), per="line"))


def test_a_utf8_bom_overrules_the_encoding(tmp_path):
    write(tmp_path / "a.txt", "café".encode("utf-8-sig"))
    write(tmp_path / "b.txt", "café".encode("cp1252"))
    assert read(ReadText(tmp_path, encoding="cp1252")).column("text") == ["café", "café"]
