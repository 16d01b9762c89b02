"""`open_dataset` reads what is asked for, keeps no file open, and pickles as a path."""

import concurrent.futures
import functools
import json
import os
import pickle
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.corpora import parquet, write
from tests.support.in_process import write_directly
from tests.support.pipelines import manifest_of
from transforms import ConfigError, DataError, ReadParquet, WriteDataset, open_dataset
from transforms.dataset import FinishedDataset, Shard, reader
from transforms.dataset.manifest import checksum_of
from transforms.outputs import FORMAT_NAMES, format_named, trainer_parquet
from transforms.storage import local, remote
from transforms.storage.store import Download
from transforms.writer import assembling

PACKINGS = {"whole": None, "end to end": {"length": 50}, "best fit": {"length": 50, "method": "best_fit"}}


def random_lists(lengths, below):
    rng = np.random.default_rng(0)
    return [rng.integers(0, below, length).tolist() for length in lengths]


@pytest.fixture
def written(tmp_path):
    def call(table, **options):
        source = write(tmp_path / "in.parquet", parquet(**table))
        write_directly(ReadParquet(source), WriteDataset(tmp_path / "out", **options))
        return tmp_path / "out"

    return call


@pytest.fixture(scope="module")
def in_every_format(tmp_path_factory):
    """Gives a dataset, its ids and its masks. Each is written once, with small row groups."""

    @functools.cache
    def call(lengths, has_mask=False, packing="whole", shard_tokens=50_000):
        folder, ids = tmp_path_factory.mktemp("formats"), random_lists(lengths, 60_000)
        masks = random_lists(lengths, 2) if has_mask else [[1] * length for length in lengths]
        source = write(folder / "in.parquet", parquet(input_ids=ids, **({"loss_mask": masks} if has_mask else {})))
        formats = [name for name in FORMAT_NAMES if format_named(name).holds_mask or not has_mask]
        writer = WriteDataset(folder / "out", formats, pack=PACKINGS[packing], shard_tokens=shard_tokens)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(trainer_parquet, "_GROUP_TOKENS", 2000)
            patch.setattr(assembling, "_CHUNK_BYTES", 8000)
            write_directly(ReadParquet(source), writer)
        return folder / "out", ids, masks

    return call


@pytest.fixture(params=FORMAT_NAMES)
def format(request, monkeypatch):
    """Hides the files of all other formats."""
    row_files = Shard.row_files
    monkeypatch.setattr(Shard, "row_files", lambda shard: [f for f in row_files(shard) if f.format == request.param])
    return request.param


def bytes_read_by(function):
    def so_far():
        return int(Path("/proc/self/io").read_text().split()[1])

    before = so_far()
    function()
    return so_far() - before


@pytest.mark.parametrize("packing", PACKINGS)
def test_any_order_gives_the_same_documents_and_leaves_no_file_open(in_every_format, format, packing):
    has_mask = format_named(format).holds_mask and packing != "end to end"
    lengths = tuple(1 + n * 7 % (50 if has_mask else 130) for n in range(200))  # no document with a mask is cut
    folder, ids, masks = in_every_format(lengths, has_mask, packing, 4500)
    assert len(manifest_of(folder)["indexes"]) > 1
    files_open, documents = len(os.listdir("/proc/self/fd")), open_dataset(folder)
    rows = [*random.Random(0).sample(range(-200, 200), 50), *range(200)]
    kept = [(documents[row], documents.loss_mask(row)) for row in rows]
    assert [(found.tolist(), mask.tolist()) for found, mask in kept] == [(ids[row], masks[row]) for row in rows]
    assert all(found.flags.owndata and found.flags.writeable and mask.dtype == np.int8 for found, mask in kept)
    assert len(os.listdir("/proc/self/fd")) <= files_open
    assert documents.source(-1) == {"file": str(folder.with_name("in.parquet")), "position": 200}


def test_it_reads_little_more_than_is_asked_for(in_every_format, format):
    folder, _, _ = in_every_format((1000,) * 200)
    size = sum(shard.row_files()[0].bytes for shard in FinishedDataset(folder).shards)
    rows = random.Random(0).sample(range(200), 200)
    open_dataset(folder)[0]  # which imports all that it needs

    documents = open_dataset(folder)
    assert bytes_read_by(lambda: [documents[row] for row in (3, 0, 1)]) < size / 10
    documents = open_dataset(folder)
    is_scanned = format in ("jsonl", "webdataset")
    assert bytes_read_by(lambda: documents[199]) < size / (3 if is_scanned else 10)
    assert bytes_read_by(lambda: documents[197]) < size / 30

    documents = open_dataset(folder)
    assert bytes_read_by(lambda: list(documents)) < 1.5 * size
    documents = open_dataset(folder)
    assert bytes_read_by(lambda: [documents[row] for row in rows]) < (5 if is_scanned else 2) * size


def test_it_downloads_little_more_than_is_asked_for(in_every_format, monkeypatch, format):
    (folder, ids, _), sizes = in_every_format((1000,) * 200), []

    def download(path, start=0, end=None):
        content = Path(path.removeprefix("bucket://")).read_bytes()[start:end]
        sizes.append(len(content))
        return Download(content)

    files = [path for path in folder.rglob("*") if path.is_file()]

    def stat(path):
        return (file := local.stat(path.removeprefix("bucket://"))) and file._replace(path=path)

    monkeypatch.setattr(remote, "download", download)
    monkeypatch.setattr(remote, "stat", stat)
    monkeypatch.setattr(remote, "list_prefix", lambda prefix: (stat(f"bucket://{path}") for path in files))
    documents = open_dataset(f"bucket://{folder}")
    assert [documents[row].tolist() for row in range(40, 60)] == ids[40:60]
    sizes.clear()
    assert documents[25].tolist() == ids[25]
    assert len(sizes) <= 1 and sum(sizes) <= 1 << 16


@pytest.mark.parametrize("packing", PACKINGS)
def test_reading_in_order_takes_few_reads(written, monkeypatch, packing):
    folder = written({"input_ids": random_lists([30] * 2000, 60_000)}, pack=PACKINGS[packing])
    reads, read = [], reader.Excerpts.read
    monkeypatch.setattr(reader.Excerpts, "read", lambda self, wanted: reads.append(wanted) or read(self, wanted))
    assert len(list(open_dataset(folder))) == 2000
    assert len(reads) < 20


def test_threads_share_a_dataset_that_keeps_only_so_much(written, monkeypatch):
    monkeypatch.setattr(trainer_parquet, "_GROUP_TOKENS", 2000)
    monkeypatch.setattr(reader, "_BYTES_KEPT", 100_000)
    ids = random_lists([500] * 200, 60_000)
    documents = open_dataset(written({"input_ids": ids}, format="trl", shard_tokens=30_000))
    rows = random.Random(0).sample(range(200), 200)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert [found.tolist() for found in pool.map(documents.__getitem__, rows)] == [ids[row] for row in rows]
    assert 50_000 < documents._reader._kept_bytes <= 100_000


@pytest.mark.parametrize("format", ["parquet", "webdataset", "jsonl"])
def test_documents_without_ids_are_empty_unless_the_column_is_missing(written, format):
    ids = [None, [1, 2], [], None, [3], None]
    documents = open_dataset(written({"input_ids": ids, "n": list(range(6))}, format=format))
    assert [documents[row].tolist() for row in (5, 0, 3, 2, 4, 1)] == [[], [], [], [], [3], [1, 2]]
    documents = open_dataset(
        written({"input_ids": ids, "n": list(range(6))}, format=format, columns=["n"], overwrite=True)
    )
    with pytest.raises(DataError, match=r"data-00000\.\w+ has no column input_ids"):
        documents[0]


def test_rows_and_splits_that_it_lacks(written):
    folder = written({"input_ids": [[1], [2]]})
    assert open_dataset(folder)[np.int64(-1)].tolist() == [2]
    with pytest.raises(IndexError, match="row 2 is not among the dataset's 2"):
        open_dataset(folder)[2]
    with pytest.raises(TypeError, match="not a slice"):
        open_dataset(folder)[:1]
    with pytest.raises(ConfigError, match=r'has no split "val"\. It has "train"'):
        open_dataset(folder, "val")


def test_it_pickles_as_its_path(written):
    ids = random_lists([100] * 100, 60_000)
    folder = written({"input_ids": ids}, format="parquet", split={"fractions": {"val": 0.5}, "by": "input_ids"})
    documents = open_dataset(folder, "val")
    unused, expected = pickle.dumps(documents), [found.tolist() for found in documents]
    assert pickle.dumps(documents) == unused and len(unused) < 250 + len(str(folder))
    copy = pickle.loads(unused)
    assert [found.tolist() for found in copy] == expected and len(expected) < 100
    assert (copy.manifest, copy.source(0)) == (manifest_of(folder), documents.source(0))


def test_it_notices_that_the_dataset_was_replaced(written):
    folder = written({"input_ids": [[1], [2], [3]]})
    documents = open_dataset(folder)
    pickled = pickle.dumps(documents)
    write(folder / "manifest.json", json.dumps(manifest_of(folder) | {"owner": "us"}))
    assert documents[2].tolist() == pickle.loads(pickled)[2].tolist() == [3]

    written({"input_ids": [[4], [5], [6]]}, overwrite=True)  # with the same sizes, and the same index
    for stale in (documents, pickle.loads(pickled)):
        with pytest.raises(DataError, match="now holds another dataset than the one that was opened"):
            stale[0]
    shutil.rmtree(folder)
    with pytest.raises(DataError, match=r"has no manifest\.json"):
        documents[1]


def test_a_thousand_shards_under_a_limit_of_256_files(written):
    folder = written({"input_ids": [[1]]}, format="bin")
    manifest = manifest_of(folder)
    for entries in (manifest["files"], manifest["indexes"]):  # linking shards is much quicker than writing them
        for shard in range(1, 1000):
            entries.append(entries[0] | {"shard": shard, "path": entries[0]["path"].replace("00000", f"{shard:05}")})
            os.link(folder / entries[0]["path"], folder / entries[-1]["path"])
    for counts in (manifest["counts"], *manifest["inputs"], *manifest["sources"]):
        counts.update(read=1000, written=1000, tokens=1000)
    write(folder / "manifest.json", json.dumps(manifest | {"checksum": checksum_of(manifest)}))
    code = (
        "import resource, sys, transforms; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256));"
        "kept = list(transforms.open_dataset(sys.argv[1])); print(sum(kept))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, folder], cwd=Path(__file__).parents[2]) == b"[1000]\n"
