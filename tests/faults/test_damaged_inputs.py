"""Files that are unfinished, misnamed or odd."""

import bz2
import gzip
import json
import lzma
import subprocess
import tarfile

import pytest
import zstandard

from tests.support.corpora import jsonl, read, sentences, tar, write
from transforms import ConfigError, DataError, ReadCsv, ReadJsonl, ReadParquet, ReadText, ReadWebDataset
from transforms.tokenization import load_tokenizer

MEMBERS = [(f"{n:04}.txt", f"caption number {n} " * 10) for n in range(1000)]
WHOLE = tar(*MEMBERS, format=tarfile.USTAR_FORMAT)
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 123456\n"
COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstandard.compress}


@pytest.mark.parametrize(
    ("content", "kept"),
    [
        (WHOLE[:8192] + bytes(4096) + WHOLE[12288:], 7),
        (WHOLE[:102960].ljust(len(WHOLE), b"\0"), 100),
        (WHOLE[:8192] + bytes(65536) + WHOLE[73728:], 7),
        (WHOLE[:8192] + bytes(1024) + WHOLE[9216:], 7),
        (WHOLE[:4096].ljust(5 << 20, b"\0"), 3),
        (bytes(4096) + WHOLE[4096:], 0),
        (bytes(len(WHOLE)), 0),
    ],
    ids=["a page", "the tail", "64 KiB", "as much as an end marker", "megabytes", "the start", "all"],
)
def test_zeros_that_no_tar_writer_leaves_are_damage(tmp_path, content, kept):
    path = write(tmp_path / "a.tar", content)
    with pytest.raises(DataError, match=r"a\.tar: the file is damaged.* zeros"):
        read(ReadWebDataset(path))
    result = read(ReadWebDataset(path, on_error="reject"))
    assert (len(result.rows), [reject["kind"] for reject in result.rejects]) == (kept, ["damaged file"])
    assert set(result.column("txt")) <= {text for _, text in MEMBERS}


def padded(members, blocks):
    ended = tar(*members, format=tarfile.USTAR_FORMAT)[: 1024 * len(members)] + bytes(1024)
    return ended + bytes(-len(ended) % (512 * blocks))


@pytest.mark.parametrize("count", [1, 9, 10, 19, 64])
def test_zeros_that_a_tar_writer_leaves_end_or_join_archives(tmp_path, count):
    for blocks in (1, 8, 20, 126, 128, 2048):
        assert len(read(ReadWebDataset(write(tmp_path / "a.tar", padded(MEMBERS[:count], blocks)))).rows) == count
    joined = b"".join(padded(MEMBERS[:count], blocks) for blocks in (20, 1, 20, 20, 1))
    result = read(ReadWebDataset(write(tmp_path / "a.tar", joined), joined_archives=True))
    assert (len(result.rows), result.note("joined_archives")) == (5 * count, 4)


def test_archives_that_tar_has_appended(tmp_path):
    for count in range(1, 21):
        first = write(tmp_path / "a.tar", padded(MEMBERS[:count], 20))
        second = write(tmp_path / "b.tar", padded(MEMBERS[100 : 101 + count // 2], 20))
        subprocess.run(["tar", "-Af", first, second], check=True)
        assert len(read(ReadWebDataset(first)).rows) == count + 1 + count // 2


def test_a_lost_page_that_looks_like_a_join_is_damage(tmp_path, tokenize):
    path = write(tmp_path / "a.tar", WHOLE[:16384] + bytes(4096) + WHOLE[20480:])
    message = tokenize(path, status=1)
    assert "at offset 16384 it has zeros between two members" in message
    assert "use --joined-archives" in message
    assert "written 996" in tokenize(path, "--joined-archives", out="joined")


def test_text_that_ends_in_zeros_is_a_bad_record(tmp_path):
    text = b"whole\ncut in the mid" + bytes(3000)
    for step in (
        ReadText(write(tmp_path / "a.txt", text), on_error="reject"),
        ReadText(tmp_path / "a.txt", "line", on_error="reject"),
        ReadWebDataset(write(tmp_path / "a.tar", tar(("a.txt", text))), on_error="reject"),
    ):
        (reject,) = read(step).rejects
        assert "zero bytes, as an unfinished download" in reject["reason"]
    assert read(ReadText(write(tmp_path / "a.txt", "a few \0\0\0 are text"))).column("text") == [
        "a few \0\0\0 are text"
    ]


@pytest.mark.parametrize(
    ("step", "name"),
    [
        (ReadText, "a.txt"),
        (ReadJsonl, "a.jsonl"),
        (ReadJsonl, "a.json.gz"),
        (ReadCsv, "a.csv"),
        (ReadParquet, "a.parquet"),
        (ReadWebDataset, "a.tar"),
    ],
)
def test_a_git_lfs_pointer_in_place_of_data(tmp_path, step, name):
    with pytest.raises(DataError, match=f"{name}: .*a git-lfs pointer.*git lfs pull"):
        read(step(write(tmp_path / name, POINTER)))
    result = read(step(write(tmp_path / name, POINTER.replace("\n", "\r\n")), on_error="reject"))
    assert (result.rows, len(result.rejects)) == ([], 1)


@pytest.mark.parametrize("name", ["tokenizer.model", "tokenizer.json"])
def test_a_git_lfs_pointer_in_place_of_a_tokenizer(tmp_path, name):
    for source in (write(tmp_path / name, POINTER), tmp_path):
        with pytest.raises(ConfigError, match=f"{name} is a git-lfs pointer.*git lfs pull"):
            load_tokenizer(source)


@pytest.mark.parametrize("named", ["", ".gz", ".zst", ".bz2"])
@pytest.mark.parametrize("actual", [None, *COMPRESSORS])
def test_the_content_tells_the_compression(tmp_path, named, actual):
    texts, compress = sentences(200), COMPRESSORS.get(actual, bytes)
    lines = write(tmp_path / f"a.jsonl{named}", compress(jsonl(texts)))
    assert read(ReadJsonl(lines), work_unit_bytes=700).column("text") == texts
    assert len(read(ReadWebDataset(write(tmp_path / f"a.tar{named}", compress(tar(*MEMBERS[:3]))))).rows) == 3


def test_what_starts_as_bzip2_does_need_not_be_it(tmp_path):
    assert read(ReadText(write(tmp_path / "a.txt", "BZh is a name"))).column("text") == ["BZh is a name"]
    assert read(ReadWebDataset(write(tmp_path / "a.tar", tar("BZh91.txt")))).column("sample_key") == ["BZh91"]


@pytest.mark.parametrize("padding", [4, 512, 100_000])
def test_xz_with_stream_padding(tmp_path, padding):
    first, second = (lzma.compress(jsonl([text])) + bytes(padding) for text in "ab")
    assert read(ReadJsonl(write(tmp_path / "a.jsonl.xz", first + second))).column("text") == ["a", "b"]
    with pytest.raises(DataError, match="cannot be decompressed"):
        read(ReadJsonl(write(tmp_path / "a.jsonl.xz", first + second[:30])))


@pytest.mark.parametrize("work_unit_bytes", [None, 30_000])
@pytest.mark.parametrize("items", [2, 20_000])
def test_an_array_on_the_first_line(tmp_path, items, work_unit_bytes):
    array, texts = json.dumps(list(range(items))).encode() + b"\n", sentences(500)
    result = read(ReadJsonl(write(tmp_path / "a.jsonl", array + jsonl(texts)), on_error="reject"), work_unit_bytes)
    assert (result.column("text"), [reject["position"] for reject in result.rejects]) == (texts, [1])
    assert result.batches[0].files[0].unit == "line"
    with pytest.raises(DataError, match=r"a\.jsonl, item 1: the item is JSON, but no object"):
        read(ReadJsonl(write(tmp_path / "a.jsonl", array)), work_unit_bytes)
