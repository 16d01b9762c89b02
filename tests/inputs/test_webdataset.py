import gzip
import io
import os
import subprocess
import tarfile

import pytest
import webdataset

from tests.support.corpora import read, tar, write
from transforms import ConfigError, DataError, ReadWebDataset


@pytest.fixture
def reading(tmp_path):
    def call(content, name="a.tar", **options):
        return read(ReadWebDataset(write(tmp_path / name, content), **{"path_column": None} | options))

    return call


def present(rows):
    return [{name: value for name, value in row.items() if value is not None} for row in rows]


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        (["a.txt", "a.seg.png"], [{"sample_key": "a", "txt": "a.txt", "seg.png": b"a.seg.png"}]),
        (["d.v1/a.txt"], [{"sample_key": "d.v1/a", "txt": "d.v1/a.txt"}]),
        (["./a.txt", ("a.json", "[7]")], [{"sample_key": "a", "txt": "./a.txt", "json": [7]}]),
        (["a.JPG"], [{"sample_key": "a", "jpg": b"a.JPG"}]),
        ([("a.cls", " 7\n"), ("a.x.text", "\ufeffé")], [{"sample_key": "a", "cls": 7, "x.text": "é"}]),
        ([("a.json.gz", gzip.compress(b'{"k": 1}'))], [{"sample_key": "a", "json.gz": {"k": 1}}]),
        ([("a.json", "null"), ("a.pkl", b"\x80\x04.")], [{"sample_key": "a", "pkl": b"\x80\x04."}]),
        ([("a.json", '\ufeff{\n"n": ' + "9" * 30 + "}")], [{"sample_key": "a", "json": {"n": int("9" * 30)}}]),
        ([("a.json", '"s"'), ("b.json", "1")], [{"sample_key": "a", "json": "s"}, {"sample_key": "b", "json": 1}]),
        ([], []),
    ],
)
def test_members(reading, members, expected):
    assert present(reading(tar(*members)).rows) == expected


def test_other_members_are_skipped_and_counted(reading):
    others = ["README", "a.", ("d.x", {"type": tarfile.DIRTYPE}), "d/.DS_Store", "d/._a.txt", "__meta__/x.y"]
    result = reading(tar("a.txt", *others, "a.text"))
    assert result.rows == [{"sample_key": "a", "txt": "a.txt", "text": "a.text"}]
    assert result.note("skipped_members") == 6


@pytest.mark.parametrize(
    ("members", "reason"),
    [
        (["a.txt", "a.txt"], 'field "txt" appears twice'),
        (["a.txt", "a.TXT"], 'field "txt" appears twice'),
        (["a.sample_key"], "metadata column"),
        ([("a.txt", {"type": tarfile.SYMTYPE, "linkname": "first.txt"})], "symbolic link"),
        ([("a.txt", {"type": tarfile.LNKTYPE, "linkname": "gone.txt"})], "hard link"),
        (["a.\udcff"], "not UTF-8"),
        ([("a.txt", b"\xff")], "not UTF-8"),
        ([("a.txt", "é".encode("utf-16"))], "UTF-16"),
        ([("a.json", "{")], "ends before"),
        ([("a.json", "")], "ends before"),
        ([("a.cls", "1_0")], "not an integer"),
        ([("a.txt.gz", gzip.compress(b"x")[:-3])], "decompressed"),
        ([("a.txt.gz", gzip.compress(bytes(5000)))], "max_record_bytes"),
        ([("a.bin", bytes(600)), ("a.more", bytes(600))], "max_record_bytes"),
    ],
)
def test_a_bad_sample_costs_that_sample(reading, members, reason):
    content = tar("first.txt", *members, "last.txt")
    result = reading(content, on_error="reject", max_record_bytes=1000)
    assert result.rows == [{"sample_key": key, "txt": f"{key}.txt"} for key in ("first", "last")]
    assert [reject["position"] for reject in result.rejects] == ["a"]
    with pytest.raises(DataError, match=f'a.tar, sample "a": .*{reason}'):
        reading(content, max_record_bytes=1000)


def test_members_that_are_apart(reading):
    result = reading(tar("a.txt", "b.txt", ("a.json", "1")), on_error="reject")
    assert result.column("sample_key") == ["a", "b"]
    assert "tar --sort=name" in result.rejects[0]["reason"]
    assert result.rejects[0]["content"] == {"json": "1"}


def test_the_same_key_in_two_archives_and_the_metadata_columns(tmp_path):
    paths = [str(write(tmp_path / name, tar("a.txt"))) for name in ("1.tar", "2.tar")]
    assert read(ReadWebDataset(tmp_path)).rows == [
        {"txt": "a.txt", "sample_key": "a", "file_path": path} for path in paths
    ]
    assert read(ReadWebDataset(paths[0], key_column=None, path_column="p")).rows == [{"txt": "a.txt", "p": paths[0]}]
    with pytest.raises(ConfigError, match="both"):
        ReadWebDataset("a", key_column="x", path_column="x")


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("data", "data/a.tar"),
        ("./data/*.tar", "data/a.tar"),
        ("../project/data/a.tar", "../project/data/a.tar"),
        ("..", "../project/data/a.tar"),
        (".", "data/a.tar"),
        ("~/project", "~/project/data/a.tar"),
    ],
)
def test_the_path_column_holds_no_more_than_was_given(tmp_path, monkeypatch, given, shown):
    write(tmp_path / "project/data/a.tar", tar("a.txt"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path / "project")
    step = ReadWebDataset(given)
    monkeypatch.chdir("/")
    assert read(step).column("file_path") == [shown]


@pytest.mark.parametrize("fields", [None, ["txt"]])
@pytest.mark.parametrize("data", ["a.jsonl", "d/part.0.parquet", "a.CSV.gz"])
def test_a_tar_of_files_is_no_webdataset(reading, data, fields):
    content = tar("README.txt", data)
    with pytest.raises(DataError, match=r"it is no WebDataset, but an archive of files such as .*Unpack it"):
        reading(content, fields=fields)
    assert reading(content, fields=fields, on_error="reject").rows == []


@pytest.mark.parametrize("data", ["d/wiki_00", "d/data.json"])
@pytest.mark.parametrize("fields", [None, ["txt"]])
def test_a_text_that_other_files_outweigh_is_no_dataset(reading, data, fields):
    with pytest.raises(DataError, match=r"no WebDataset, .* have 7 bytes, and members that belong to none have 99"):
        reading(tar(("d/SOURCES.txt", "the web"), (data, "1" * 99)), fields=fields)


def test_large_side_files_and_unread_fields_outweigh_nothing(reading):
    large = [(name, "x" * 99) for name in ("LICENSE", "README.md", ".DS_Store", "a.jpg")]
    assert reading(tar(*large, "a.txt"), fields=["txt"]).column("txt") == ["a.txt"]


def test_notes_in_a_tar_are_no_samples(reading):
    result = reading(tar("LICENSE.txt", "a.txt", "a.csv", "license.jpg", "license.txt", "d/README.md"))
    assert (result.column("sample_key"), result.note("skipped_members")) == (["a", "license"], 2)
    assert reading(tar("a.csv"), fields=["csv"]).column("csv") == [b"a.csv"]


def test_a_field_first_seen_late(reading, small_work_units):
    assert reading(tar(*[f"{n}.txt" for n in range(50)], ("49.cls", "1"))).column("cls") == [None] * 49 + [1]


def test_fields_and_decode(reading):
    content = tar("a.txt", ("a.json", '{"Caption": "c"}'), ("a.cls", "bad"), ("a.jpg", bytes(3_000_000)), "b.jpg")
    expected = [{"txt": "a.txt", "json/Caption": "c", "sample_key": "a"}, {"sample_key": "b"}]
    assert present(reading(content, fields=["TXT", "json/Caption"], max_record_bytes=100).rows) == expected
    assert reading(content, fields=["cls"], decode=False).column("cls") == [b"bad", None]
    assert len(reading(content, fields=["jpg"]).rows[0]["jpg"]) == 3_000_000
    with pytest.raises(DataError, match=r'column "text".*"txt"'):
        reading(content, fields=["text"])


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_and_non_ascii_names(reading, format):
    keys = ["日本/é", "d" * 120 + "/" + "n" * 90, *(["x" * 300] if format != tarfile.USTAR_FORMAT else [])]
    assert reading(tar(*[f"{key}.txt" for key in keys], format=format)).column("sample_key") == keys


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_member_over_8_gb(tmp_path, format):
    header = tarfile.TarInfo("a.video")
    header.size = 9 << 30
    with open(tmp_path / "a.tar", "wb") as sparse:
        sparse.write(header.tobuf(format))
        sparse.seek(header.size, io.SEEK_CUR)
        sparse.write(tar("a.txt"))
    assert read(ReadWebDataset(tmp_path, fields=["txt"])).column("txt") == ["a.txt"]
    (tmp_path / "a.tar").unlink()


def gnu_tar(folder, *flags):
    return subprocess.check_output(["tar", "--sort=name", *flags, "-C", folder, "-cf", "-", "."])


@pytest.mark.parametrize("name", ["a.tar", "a.tgz"])
def test_hard_links_give_their_content(reading, tmp_path, name):
    os.link(write(tmp_path / "in/a.bin", "shared"), tmp_path / "in/b.txt")
    content = gnu_tar(tmp_path / "in", *(["-z"] if name == "a.tgz" else []))
    assert reading(content, name, fields=["txt"]).column("txt") == [None, "shared"]


@pytest.mark.parametrize("format", ["gnu", "pax"])
def test_a_sparse_member_is_a_bad_sample(reading, tmp_path, format):
    with open(write(tmp_path / "in/b.txt", "b").with_name("a.bin"), "wb") as sparse:
        for hole in range(30):
            sparse.seek(hole << 16)
            sparse.write(b"x")
    result = reading(gnu_tar(tmp_path / "in", "--sparse", f"--format={format}"), on_error="reject")
    assert result.column("txt") == ["b"]
    assert [(reject["position"], reject["reason"]) for reject in result.rejects] == [
        ("a", 'field "bin" is a sparse member')
    ]


@pytest.mark.parametrize("writer", ["gnu", "pax", "ustar", "tarfile", "webdataset"])
def test_samples_equal_the_webdataset_library_s(reading, tmp_path, writer):
    samples = [
        {"__key__": f"d/{n:03}", "txt": f"é{n}".encode(), "json": b"[%d]" % n, "seg.png": bytes(n * 97)}
        for n in range(40)
    ]
    members = [
        (f"{sample['__key__']}.{field}", sample[field]) for sample in samples for field in sample if field != "__key__"
    ]
    if writer == "webdataset":
        with webdataset.TarWriter(stream := io.BytesIO(), encoder=False) as sink:
            for sample in samples:
                sink.write(sample)
        content = stream.getvalue()
    elif writer == "tarfile":
        content = tar(*members)
    else:
        for name, data in members:
            write(tmp_path / "in" / name, data)
        content = gnu_tar(tmp_path / "in", f"--format={writer}")
    ours = reading(content, decode=False, key_column="__key__").rows
    theirs = webdataset.WebDataset(str(tmp_path / "a.tar"), shardshuffle=False)
    fields = samples[0].keys()
    assert ours == [
        {name: sample[name] for name in fields} | {"__key__": sample["__key__"].removeprefix("./")} for sample in theirs
    ]
    assert len(ours) == 40


THREE = tar("a.txt", "b.txt", "c.txt", format=tarfile.USTAR_FORMAT)


@pytest.mark.parametrize(
    ("content", "name", "kept", "reason"),
    [
        (THREE[:2100], "a.tar", "a", "cut inside the header at offset 2048"),
        (THREE[:2048], "a.tar", "a", "without an end marker"),
        (THREE[:2562], "a.tar", "ab", "cut inside a member"),
        (THREE[:2050] + b"!" + THREE[2051:], "a.tar", "a", "offset 2048 fails its checksum"),
        (THREE[:2048] + bytes(512) + THREE[2560:], "a.tar", "a", "overwritten with zeros"),
        (gzip.compress(THREE)[:-8] + bytes(8), "a.tar.gz", None, "decompressed"),
        (gzip.compress(THREE)[:-8], "a.tar.gz", None, "decompressed"),
        (b"", "a.tar", "", "empty"),
        (b"<!DOCTYPE html>" + b" " * 900, "a.tar", "", "no tar archive"),
        (b"<html>", "a.tar", "", "no tar archive"),
    ],
    ids=range(10),
)
def test_damage(reading, content, name, kept, reason):
    with pytest.raises(DataError, match=f"{name}: the file is damaged.*{reason}"):
        reading(content, name)
    result = reading(content, name, on_error="reject")
    assert kept is None or result.column("sample_key") == list(kept)
    assert len(result.rejects) == 1
    assert result.batches[-1].files[0].damaged


def test_a_missing_end_marker_can_be_accepted(reading):
    assert reading(THREE[:3072], require_end_marker=False).column("sample_key") == list("abc")


def test_joined_archives(reading):
    assert reading(THREE + THREE, joined_archives=True).column("sample_key") == list("abcabc")
    assert reading(gzip.compress(THREE[:700]) + gzip.compress(THREE[700:]), "a.tgz").column("sample_key") == list("abc")
