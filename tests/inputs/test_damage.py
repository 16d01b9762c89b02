"""However a file is cut or corrupted, rows never go missing in silence."""

import gzip
import random
import subprocess
import sys
import tarfile
import zlib

import pytest
from xopen import xopen

from tests.support.corpora import jsonl, read, sentences, tar, write
from transforms import ReadJsonl, ReadWebDataset

TEXTS = sentences(2, longest=6)
# Up to its end marker: the bytes before any damage are found one at a time, and padding would only add to them.
ARCHIVE = tar(*[(f"{n}.text", text) for n, text in enumerate(TEXTS)])[: 1024 * (len(TEXTS) + 1)]
KINDS = {"jsonl": (ReadJsonl, jsonl(TEXTS)), "tar": (ReadWebDataset, ARCHIVE)}


def compressed(path, *parts):
    streams = []
    for part in parts:
        with xopen(path, "wb", threads=0) as stream:
            stream.write(part)
        # Python's zstd leaves out the checksum that the zstd command writes.
        streams.append(zstd_with_checksum(part) if path.suffix == ".zst" else path.read_bytes())
    return streams


def zstd_with_checksum(content):
    import zstandard

    return zstandard.ZstdCompressor(write_checksum=True).compress(content)


def is_reported_as_damaged(result):
    of_the_file = [reject["kind"] for reject in result.rejects if reject["position"] is None]
    return of_the_file == ["damaged file"] and result.batches[-1].files[0].damaged


@pytest.mark.parametrize("compression", ["gz", "zst", "bz2", "xz"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_compressed_file_cut_or_corrupted_at_any_byte(tmp_path, kind, compression):
    step, plain = KINDS[kind]
    path = tmp_path / f"a.{kind}.{compression}"
    seam = plain.index(b"\n") + 1 if kind == "jsonl" else 600
    first, second = compressed(path, plain[:seam], plain[seam:])
    good = first + second
    assert read(step(write(path, good))).column("text") == TEXTS
    reader = step(path, on_error="reject")
    # JSONL shows the codec's every byte. Of the longer tar, a sample and the ends of both streams will do.
    ends = [at for end in (len(first), len(good)) for at in range(end - 12, end)]
    for at in range(len(good)) if kind == "jsonl" else [*range(0, len(good), 5), *ends, len(first)]:
        write(path, good[:at] + bytes([good[at] ^ 0x21]) + good[at + 1 :])
        flipped = read(reader)
        # A flip in a time stamp is harmless. Any other may spoil rows before the checksum shows it.
        assert (flipped.column("text"), flipped.rejects) == (TEXTS, []) or is_reported_as_damaged(flipped), at
        if kind == "jsonl" and at == len(first):
            continue  # cut exactly between two streams, it is simply a shorter file
        write(path, good[:at])
        cut = read(reader)
        assert is_reported_as_damaged(cut), at
        assert (cut.column("text"), len(cut.rejects)) == (TEXTS[: len(cut.rows)], 1), at


def test_a_plain_tar_cut_anywhere_before_its_end_marker(tmp_path):
    good = tar("a.text", ("é" * 60 + ".text", "x" * 600))
    reader = ReadWebDataset(tmp_path / "a.tar", on_error="reject")
    end = len(good.rstrip(b"\0")) // 512 * 512 + 512
    at_block_edges = {edge + offset for edge in range(512, end + 1, 512) for offset in (-1, 0, 1)} - {end + 1}
    for at in sorted({*range(0, end, 11), *at_block_edges}):
        write(tmp_path / "a.tar", good[:at])
        assert len(read(reader).rejects) == 1, at


def test_whole_records_before_the_damage_are_kept(tmp_path):
    rng = random.Random(0)
    texts = [rng.randbytes(100).hex() for _ in range(5000)]
    packed = gzip.compress(jsonl(texts))
    result = read(ReadJsonl(write(tmp_path / "a.json.gz", packed[: len(packed) // 2]), on_error="reject"))
    assert len(result.rows) == zlib.decompressobj(31).decompress(packed[: len(packed) // 2]).count(b"\n")
    assert result.column("text") == texts[: len(result.rows)]
    assert [reject["position"] for reject in result.rejects] == [None]


def terabyte_header():
    header = tarfile.TarInfo("a.txt")
    header.size = 10**12
    return header.tobuf(tarfile.GNU_FORMAT) + bytes(4096)


READ_UNDER_A_CAP = """
import resource, sys

resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
from transforms import DataError, storage
from transforms.inputs import jsonl, text, work_units
from transforms.inputs.webdataset.reader import WebDatasetReader

readers = {"jsonl": jsonl.JsonlReader(), "txt": text.TextFileReader(), "tar": WebDatasetReader()}
for path in sys.argv[1:]:
    try:
        list(readers[path.split(".")[1]].read(work_units.WorkUnit.of_whole(storage.stat(path))))
    except DataError as error:
        print(error)
"""


def test_refused_under_a_2_gb_memory_cap(tmp_path):
    bomb, deep = gzip.compress(b"a" * (4 << 20)) * 1000, "[" * 100_000 + "]" * 100_000
    cases = {
        "bomb.jsonl.gz": (bomb, "max_record_bytes"),
        "bomb.txt.gz": (bomb, "max_record_bytes"),
        "bomb.tar": (tar(("a.txt.gz", bomb)), "max_record_bytes"),
        "terabyte.tar": (terabyte_header(), "max_record_bytes"),
        "deep.jsonl": (f'{{"text":{deep}}}', "nested"),
        "deep.tar": (tar(("a.json", deep)), "nested"),
    }
    for name, (content, _) in cases.items():
        write(tmp_path / name, content)
    printed = subprocess.check_output([sys.executable, "-c", READ_UNDER_A_CAP, *cases], cwd=tmp_path, text=True)
    for error, (name, (_, reason)) in zip(printed.splitlines(), cases.items(), strict=True):
        assert error.startswith(name) and reason in error
