import datetime
import gzip
import io
import subprocess
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import webdataset

from tests.faults.conftest import SMALL_TOKENIZER
from tests.support.corpora import jsonl, read, tar, write
from tests.support.pipelines import run
from tests.support.shards import write_shard
from tests.support.vocabularies import loaded
from transforms import ByteBPEEncode, MapBatches, ReadJsonl, ReadWebDataset, WriteDataset, open_dataset
from transforms.data.batch import Batch
from transforms.dataset.finished import FinishedDataset
from transforms.dataset.verify import find_faults
from transforms.operations.map_table import MapTable
from transforms.outputs import format_named
from transforms.outputs.tars.npy import from_npy
from transforms.outputs.webdataset import ids_field
from transforms.steps.elements import batch_of

FORMAT = format_named("webdataset")
#: Members that their decoded values cannot give back, and some that they can.
AWKWARD = {
    "jpg": bytes(range(256)),
    "empty.bin": b"",
    "txt": "\ufeffnaïve\r\n".encode(),
    "plain.txt": "東京".encode(),
    "json": b' {"a": 1.50,\n "b": "\\u00e9"}\n',
    "pretty.json": b'{\n  "a": 1e3\n}',
    "null.json": b"null",
    "string.json": b'"\\u00e9\\/"',
    "bom.json": b"\xef\xbb\xbf[]",
    "cls": b"007\n",
    "plain.cls": b"-7",
    "txt.gz": gzip.compress(b"\xef\xbb\xbfzipped", 1, mtime=5),
    "json.gz": gzip.compress(b"[1] ", mtime=6) + gzip.compress(b"\n"),
    "npy.gz": gzip.compress(gzip.compress(b"twice"), mtime=7),
}


def sample(key, fields):
    return {f"{key}.{field}": content for field, content in fields.items()}


def members_of(path):
    """As Python, GNU tar, the webdataset library and ReadWebDataset all find them."""
    with tarfile.open(path) as archive:
        assert {(m.mtime, m.uid, m.gid, m.uname, m.gname, m.mode) for m in archive} == {(0, 0, 0, "", "", 0o644)}
        members = {member.name: archive.extractfile(member).read() for member in archive}
        assert len(members) == len(archive.getmembers())
    listing = subprocess.run(["tar", "--quoting-style=literal", "-tf", path], capture_output=True, check=True)
    assert (listing.stdout.decode().splitlines(), listing.stderr) == (list(members), b"")
    with open(path, "rb") as stream:
        files = webdataset.tariterators.tar_file_expander([{"url": "", "stream": stream}])
        theirs = list(webdataset.tariterators.group_by_keys(files))
    ours = read(ReadWebDataset(path, decode=False, key_column="__key__", path_column=None)).rows
    assert [{name: cell for name, cell in row.items() if name != "__url__"} for row in theirs] == [
        {name: cell for name, cell in row.items() if cell is not None} for row in ours
    ]
    assert sum(len(row) - 2 for row in theirs) == len(members)
    return members


@pytest.fixture
def from_tar(tmp_path):
    def batches(members, **options):
        return read(ReadWebDataset(write(tmp_path / "in.tar", tar(*members.items())), **options)).batches

    return batches


@pytest.fixture
def from_jsonl(tmp_path):
    return lambda *rows: read(ReadJsonl(write(tmp_path / "in.jsonl", jsonl(rows)))).batches


@pytest.fixture
def written(tmp_path):
    def members(batches, **options):
        write_shard(
            tmp_path / "out", "webdataset", [Batch.from_bytes(batch.to_bytes()) for batch in batches], **options
        )
        return members_of(tmp_path / "out.tar")

    return members


def from_table(**columns):
    table = pa.table(columns)
    return [batch_of([{}] * table.num_rows).replace(table=table)]


def saved(values, dtype):
    np.save(content := io.BytesIO(), np.array(values, dtype))
    return content.getvalue()


def mapped(batches, function):
    return [MapTable(function).apply(batch) for batch in batches]


@pytest.mark.parametrize("decode", [True, False])
def test_untouched_members_keep_their_bytes(from_tar, written, decode):
    members = sample("d.v1/a", AWKWARD) | sample("b", {"txt": b"", "cls": b"1", "json": b"2"}) | sample("c", AWKWARD)
    members |= {"d.big": bytes(range(256)) * 5000} | ({} if decode else {"d.gz": b"no gzip", "d.txt": b"\xff"})
    assert written(from_tar(members, decode=decode)) == members


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "shift_jis"])
def test_text_in_another_encoding_keeps_its_bytes(from_tar, written, encoding):
    texts = {"a.txt": "§", "a.json": '{"§": 1}', "a.cls": "7", "b.txt": "plain"}
    members = {name: text.encode(encoding) for name, text in texts.items()}
    assert written(from_tar(members, encoding=encoding)) == members


def test_only_what_decoding_loses_rides_along(from_tar):
    members = sample("a", {"jpg": b"x", "txt": "é".encode(), "json": b'{\n "a": 1}', "cls": b"7"})
    assert from_tar(members)[0].provenance.column_names == ["file", "position", "key", "tar"]
    assert from_tar({"a.json": b'{"a": 1}\n'}, fields=["json/a"])[0].provenance.num_columns == 4
    assert from_tar({"a.cls": b"7", "b.cls": b"07"})[0].provenance["stored:cls"].to_pylist() == [None, b"07"]


def test_only_what_a_step_changed_is_written_anew(from_tar, written):
    def edit(table):
        for name, new in {"txt": "new", "cls": 8, "txt.gz": "new", "npy.gz": b"new", "plain.txt": None}.items():
            changed = pc.if_else(pc.equal(table["sample_key"], "c"), pa.scalar(new, table[name].type), table[name])
            table = table.set_column(table.column_names.index(name), name, changed)
        return table.drop_columns(["bom.json"]).take([2, 0])

    members = written(mapped(from_tar(sample("a", AWKWARD) | sample("b", AWKWARD) | sample("c", AWKWARD)), edit))
    assert [gzip.decompress(members.pop(name)) for name in ("c.txt.gz", "c.npy.gz")] == [b"new", b"new"]
    kept = {field: content for field, content in AWKWARD.items() if field != "bom.json"}
    changed = {field: content for field, content in kept.items() if field not in ("txt.gz", "npy.gz", "plain.txt")}
    assert members == sample("c", changed | {"txt": b"new", "cls": b"8"}) | sample("a", kept)
    assert next(iter(members)).startswith("c.")


def test_json_that_a_step_gives_back_as_a_string_is_not_quoted(from_tar, written):
    def edit(table):
        return pa.table({"json": ['{"b": 2}', "{words"]})

    members = written(mapped(from_tar({"a.json": b"{}\n", "b.json": b"{}\n"}), edit))
    assert members == {"a.json": b'{"b": 2}', "b.json": b'"{words"'}


def test_renamed_columns_name_their_members(from_tar, written):
    members = sample("a", {name: AWKWARD[name] for name in ("txt", "json.gz", "cls")})
    rename = {"txt": "text", "json.gz": "meta", "cls": "label", "sample_key": "k"}
    expected = {"a.text": AWKWARD["txt"], "a.meta.json": b"[1]", "a.label.cls": b"007\n"}
    assert written(from_tar(members, rename=rename, path_column="p")) == expected


def test_another_source_s_types_change_no_member(from_tar, from_jsonl, written):
    members = sample("a", AWKWARD) | sample("b", {"cls": b"7", "txt": b'"b"', "id": b"\xff"})
    other = {"id": "x", "jpg": 1, "cls": 0.5, "txt": [1], "json": 2, "npy.gz": "y", "file_path": "f.py"}
    made = {"id.txt": b"x", "jpg.json": b"1", "cls.json": b"0.5", "txt.json": b"[1]", "json": b"2"}
    made |= {"npy.gz.txt": b"y", "file_path.txt": b"f.py"}
    assert written(from_tar(members) + from_jsonl(other)) == members | sample("00003-000000002", made)


def test_no_key_repeats(from_tar, from_jsonl, written):
    batches = from_tar({"a.txt": b"1", "a~2.txt": b"2", "00003-000000009.txt": b"3"})
    names = list(written(batches * 3 + from_jsonl({"txt": "4"})))
    made = "00003-000000009"
    keys = ["a", "a~2", made, "a~1", "a~2~2", f"{made}~3", "a~4", "a~2~5", f"{made}~6", f"{made}~7"]
    assert names == [f"{key}.txt" for key in keys]


def test_long_and_foreign_keys(from_tar, written):
    keys = ["k" * size for size in (*range(80, 100), 491, 492, 493, 985, 986, 987, 3000)] + ["東京/é", "a b/c=d"]
    members = {f"{key}.txt": b"x" for key in keys}
    assert written(from_tar(members)) == members
    assert len(written(from_tar(members) * 2)) == 2 * len(keys)


def test_a_column_gives_keys_where_they_are_usable(written):
    unusable = ["a.b", "", "/a", "../a", "a/../b", "./a", "a/", "__a__/b", "a\0", "k" * 1001]
    members = written(from_table(sample_key=["d.1/a", None, *unusable], file_path=["x.tar"] + [None] * 11))
    expected = {f"00003-{row:09d}.sample_key.txt": key.encode() for row, key in enumerate(unusable, 2)}
    assert members == {"d.1/a.empty": b"", "00003-000000001.empty": b""} | expected


def test_a_step_may_change_a_key(from_tar, written):
    batches = mapped(from_tar({"a.txt": b"x"}), lambda table: table.set_column(1, "sample_key", [["b"]]))
    assert written(batches) == {"b.txt": b"x"}


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"text": ["é"], "url": ["u"], "n": [1]}, {"text": "é".encode(), "url.txt": b"u", "n.json": b"1"}),
        ({"image": [b"\xff"], "cls": [3], "gone": [None]}, {"image": b"\xff", "cls": b"3"}),
        ({"m": [{"a": True}], "d": [datetime.date(2020, 1, 2)]}, {"m.json": b'{"a":true}', "d.json": b'"2020-01-02"'}),
        ({"v": [[0.5]], "w": [[1, None]]}, {"v.npy": saved([0.5], "f8"), "w.json": b"[1,null]"}),
        (
            {"a/b": ["x"], "": ["y"], "c\n": [b"z"], "é": [b"w"]},
            {"a_b.txt": b"x", "_.txt": b"y", "c_": b"z", "é": b"w"},
        ),
        ({"URL": ["x"], "url": ["y"], "url.txt": ["z"]}, {"2.URL.txt": b"x", "3.url.txt": b"y", "url.txt": b"z"}),
        ({"A": pa.nulls(1, pa.string()), "a": ["y"]}, {"2.a.txt": b"y"}),
        ({"__key__": [b"x"], "file_path": [b"y"]}, {"__key__.bin": b"x", "file_path.bin": b"y"}),
        ({"input_ids.npy": [b"x"], "input_ids": [[1]]}, {"2.input_ids.npy": b"x", "input_ids.npy": saved([1], "i8")}),
        ({"c": pa.array(["x"]).dictionary_encode(), "n" * 2000: [b"y"]}, {"c.txt": b"x", "n" * 1000: b"y"}),
    ],
)
def test_a_member_for_each_column(written, columns, expected):
    assert written(from_table(**columns)) == sample("00003-000000000", expected)


@pytest.mark.parametrize(("vocab_size", "dtype"), [(2**16, "uint16"), (2**17, "uint32")])
def test_ids_are_saved_as_numpy_saves_them(written, tmp_path, vocab_size, dtype):
    documents = [None, [vocab_size - 1], [], None, list(range(12_345))]
    members = written(from_table(input_ids=documents), vocab_size=vocab_size)
    assert list(members.values()) == [b"" if ids is None else saved(ids, dtype) for ids in documents]
    column = read(ReadWebDataset(tmp_path / "out.tar")).batches[0].table[ids_field("input_ids")].chunk(0)
    for first in (0, 1, 2, 3, 5):
        assert from_npy(column[first:]).to_pylist() == documents[first:]
    assert from_npy(column).type == pa.list_(pa.type_for_alias(dtype))
    assert from_npy(column[2:3]).to_pylist() == [[]]


@pytest.mark.parametrize("member", [b"", saved([1], "u2")[:-1], saved([1], "f4"), saved([[1]], "u2"), saved([1], "u4")])
def test_other_members_are_not_taken_for_ids(member):
    with pytest.raises(ValueError, match=r"not an \.npy file of ids"):
        from_npy(pa.array([member, saved([1], "u2")]))


def test_packed_rows_have_ids_and_lengths(written):
    assert written(from_table(input_ids=[[1, 2, 3], [4, 5]], text=["a", "b"]), vocab_size=9, pack=4) == {
        "00003-000000000.input_ids.npy": saved([1, 2, 3, 4], "u2"),
        "00003-000000000.seq_lengths.npy": saved([3, 1], "i4"),
        "00003-000000001.input_ids.npy": saved([5], "u2"),
        "00003-000000001.seq_lengths.npy": saved([1], "i4"),
    }


def test_faults(tmp_path):
    shard = write_shard(tmp_path / "s", "webdataset", from_table(input_ids=[[1, 2], [3]]), 9)
    whole = (tmp_path / "s.tar").read_bytes()

    def faults(content, lengths):
        write(tmp_path / "s.tar", content)
        return [fault for _, fault in FORMAT.faults(f"{tmp_path}/s", shard, np.array(lengths))]

    assert faults(whole, [2, 1]) == []
    assert faults(whole, [1, 2]) == ["its samples do not have the numbers of tokens that the index gives"]
    assert faults(whole, [3]) == ["has 2 samples, and the index 1 rows"]
    assert faults(whole[:2048], [2, 1]) == ["its members stop at offset 2,048, and no end marker follows"]
    assert faults(whole[:600], [2, 1]) == ["it ends inside a member"]


def without_every_third(table):
    return table.filter(pa.array([int(key) % 3 > 0 for key in table["sample_key"].to_pylist()]))


def test_images_pass_through_a_whole_job(tmp_path):
    for name in "ab":  # with the same keys
        members = [
            pair for n in range(12) for pair in sample(f"{n:03d}", AWKWARD | {"jpg": f"{name}{n}".encode()}).items()
        ]
        write(tmp_path / f"in/{name}.tar", tar(*members))
    run(
        ReadWebDataset(tmp_path / "in"),
        MapBatches(without_every_third),
        ByteBPEEncode(SMALL_TOKENIZER, column="txt", eos=True),
        WriteDataset(tmp_path / "out", ["webdataset", "jsonl"], shuffle={"seed": 1}, shard_bytes=150_000),
    )
    ids, documents = (
        loaded(SMALL_TOKENIZER).encode_batch(["naïve\r\n"], eos=True)[0].as_py(),
        open_dataset(tmp_path / "out"),
    )
    assert [found.tolist() for found in documents] == [ids] * 16
    assert find_faults(FinishedDataset(tmp_path / "out")) == []
    assert b"_tokenbeam" not in (tmp_path / "out/data-00000.jsonl").read_bytes()
    shards = sorted((tmp_path / "out").glob("*.tar"))
    assert [path.stat().st_size <= 150_000 for path in shards] == [True, True]
    row = 0
    for members in map(members_of, shards):
        for key in dict.fromkeys(name.partition(".")[0] for name in members):
            source, row = documents.source(row), row + 1
            assert key.partition("~")[0] == source["position"]
            own = {"jpg": f"{source['file'][-5]}{int(key[:3])}".encode(), "input_ids.npy": saved(ids, "u2")}
            assert {name: content for name, content in members.items() if name.startswith(f"{key}.")} == sample(
                key, AWKWARD | own
            )
    assert row == 16
    with open(shards[0], "rb") as stream:
        first = next(
            webdataset.tariterators.group_by_keys(
                webdataset.tariterators.tar_file_expander([{"url": "", "stream": stream}])
            )
        )
    decoded = webdataset.autodecode.Decoder([])({name: first[name] for name in ("input_ids.npy", "cls")})
    assert (decoded["input_ids.npy"].tolist(), decoded["cls"]) == (ids, 7)
