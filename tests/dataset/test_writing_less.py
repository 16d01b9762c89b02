"""Uneven shards, ids that stay in an input dataset, and staged files that are deleted early."""

import contextlib
import errno
import gzip
import itertools
import os
import shutil

import apache_beam as beam
import pytest

from tests.corpus.model import written
from tests.faults.conftest import SMALL_TOKENIZER, tokenize
from tests.support.corpora import jsonl, sentences, write
from tests.support.pipelines import data_files, fails, manifest_of, run
from transforms import ByteBPEEncode, MapBatches, ReadDataset, ReadJsonl, WriteDataset, storage
from transforms.passes import base
from transforms.storage import durable
from transforms.writer import planning
from transforms.writer.assembling import ShardTask

__all__ = ["tokenize"]
pytestmark = pytest.mark.usefixtures("small_work_units")

REJECTING = ["--on-error", "reject"]


@pytest.fixture
def corpus(tmp_path):
    write(tmp_path / "in/a.jsonl", jsonl(sentences(900)) + b"broken\n")
    write(tmp_path / "in/b.jsonl.gz", gzip.compress(jsonl(sentences(20, seed=1))))
    return tmp_path / "in"


@pytest.fixture
def created(monkeypatch):
    """The size of each file that is written. Set "stop at" to a part of a path, and that file finds the disk full."""
    sizes, real_create = {}, storage.create

    @contextlib.contextmanager
    def create(path, scratch_folder):
        with real_create(path, scratch_folder) as stream:
            if sizes.get("stop at", "nowhere") in path:
                del sizes["stop at"]
                raise OSError(errno.ENOSPC, "full")
            yield stream
            sizes[path] = stream.tell()

    monkeypatch.setattr(storage, "create", create)
    return sizes


def paths_with(part, created):
    return [path for path in created if part in path]


def shard_tokens(folder, split="train"):
    return [it["tokens"] for it in manifest_of(folder)["indexes"] if it["split"] == split]


def all_ids(folder, pattern):
    return b"".join(path.read_bytes() for path in sorted(folder.rglob(pattern)))


@pytest.mark.parametrize(
    ("flags", "pattern"),
    [
        ([], "megatron-*.bin"),
        (["--shard-tokens", 3000], "megatron-*.bin"),
        (["--format", "bin", "--pack", 64], "tokens-*.bin"),
        (["--format", "olmo"], "olmo-*.npy"),
        (["--format", "parquet", "llmc", "datatrove", "bin"], "datatrove-*.ds"),
        (["--split", "val=0.1"], "train/megatron-*.bin"),
    ],
)
def test_uneven_shards_have_the_same_documents_and_write_their_ids_once(
    tokenize, corpus, created, tmp_path, cli, flags, pattern
):
    tokenize(corpus, *REJECTING, *flags, out="even")
    created.clear()
    assert "written 920 + filtered 0 + rejected 1" in tokenize(corpus, *REJECTING, *flags, "--uneven-shards")
    even, uneven = tmp_path / "even", tmp_path / "out"
    assert written(uneven) == written(even)
    assert shard_tokens(uneven, "val") == shard_tokens(even, "val")
    assert len(shard_tokens(uneven)) > 8
    assert max(shard_tokens(uneven)) <= (3000 if "--shard-tokens" in flags else 10**8)
    assert "match their source" in cli("verify", uneven, "--resample", 50)
    assert not [path for path in uneven.rglob(pattern) if str(path) in created]
    of_ids = [created[path] for path in paths_with("/ids/", created) if not path.endswith(".json")]
    assert sum(of_ids) == len(all_ids(uneven, pattern)) == len(all_ids(even, pattern))


def test_a_batch_that_is_larger_than_a_shard_is_cut(tokenize, corpus, tmp_path, cli):
    tokenize(corpus / "b.jsonl.gz", "--shard-tokens", 700, out="even")
    tokenize(corpus / "b.jsonl.gz", "--shard-tokens", 700, "--uneven-shards")
    assert max(shard_tokens(tmp_path / "out")) <= 700
    assert written(tmp_path / "out") == written(tmp_path / "even")
    cli("verify", tmp_path / "out")


@pytest.mark.beam
def test_uneven_shards_are_the_same_however_the_work_is_dealt_out(tokenize, corpus, tmp_path, monkeypatch):
    flags = [corpus, *REJECTING, "--uneven-shards", "--shard-tokens", 3000]
    tokenize(*flags)
    tokenize(*flags, "--workers", 3, out="three")
    steps = ByteBPEEncode(SMALL_TOKENIZER, eos=True, on_error="reject"), beam.Reshuffle()
    writer = WriteDataset(tmp_path / "scattered", even_shards=False, shard_tokens=3000)
    options = ["--direct_num_workers=3", "--direct_running_mode=in_memory"]
    run(ReadJsonl(corpus, columns="text", on_error="reject"), *steps, writer, options=options)
    monkeypatch.setattr(os, "link", lambda *_: os.close(-1))
    tokenize(*flags, out="without links")
    for other in ("three", "scattered", "without links"):
        assert data_files(tmp_path / other) == data_files(tmp_path / "out"), other


@pytest.mark.parametrize("stop", ["/parts/1-000020", "/ids/1-0000", "accounts.json", "train-00005.arrow"])
def test_uneven_shards_resume(tokenize, corpus, created, tmp_path, stop):
    flags = [corpus, *REJECTING, "--uneven-shards"]
    tokenize(*flags, out="unbroken")
    every_part = len(paths_with("/parts/", created))
    created["stop at"] = stop
    tokenize(*flags, status=1)
    created.clear()
    tokenize(*flags)
    assert data_files(tmp_path / "out") == data_files(tmp_path / "unbroken")
    assert len(paths_with("/parts/", created)) < every_part or stop.startswith("/ids/")


def test_ids_that_were_damaged_between_two_runs_are_never_published(tokenize, corpus, created, tmp_path):
    flags = [corpus, *REJECTING, "--uneven-shards"]
    tokenize(*flags, out="unbroken")
    created["stop at"] = "accounts.json"
    tokenize(*flags, status=1)
    victim = min(path for path in (tmp_path / "out").glob("*/*/ids/*") if not path.suffix)
    victim.write_bytes(bytes(victim.stat().st_size))
    tokenize(*flags)
    assert data_files(tmp_path / "out") == data_files(tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--shuffle", 0], "shuffle"),
        (["--dedup"], "dedup"),
        (["--pack", 8, "--pack-method", "best_fit"], "best_fit"),
        (["--format", "llmc", "parquet"], "only in these formats: megatron, datatrove, bin, olmo"),
    ],
)
def test_uneven_shards_are_refused_where_they_would_save_nothing(tokenize, corpus, flags, message):
    printed = tokenize(corpus, "--uneven-shards", *flags, status=2)
    assert message in printed
    assert "Leave out --uneven-shards" in printed


@pytest.fixture
def dataset(tokenize, corpus, tmp_path):
    tokenize(corpus, *REJECTING, "--shard-tokens", 30_000, out="first")
    return tmp_path / "first"


def test_ids_that_no_step_changes_are_not_staged(dataset, created, tmp_path):
    def backwards(table):
        return table.set_column(0, "input_ids", [[ids[::-1] for ids in table["input_ids"].to_pylist()]])

    staged = {}
    for name, steps in {"same": [], "changed": [MapBatches(backwards)]}.items():
        created.clear()
        run(ReadDataset(dataset), *steps, WriteDataset(tmp_path / name, format="bin"))
        staged[name] = sum(created[path] for path in paths_with("/parts/", created))
    assert written(tmp_path / "same") == written(dataset)
    assert [ids[::-1] for _, ids in written(tmp_path / "changed")] == [ids for _, ids in written(dataset)]
    assert staged["changed"] - staged["same"] > 0.9 * len(all_ids(dataset, "*.bin"))


@pytest.mark.parametrize("writing", [{"shuffle": {"seed": 1}}, {"dedup": {}}, {"even_shards": False}])
def test_ids_in_an_input_dataset_go_through_each_step_of_writing(tokenize, tmp_path, writing):
    """Each document is a batch of its own, so that even sorting leaves it in the memory that it was read into."""
    texts = [" ".join(sentences(60, seed)) for seed in range(6)]
    tokenize(write(tmp_path / "a.jsonl", jsonl([*texts, texts[0]])), out="first")
    run(ReadDataset(tmp_path / "first"), WriteDataset(tmp_path / "out", **writing))
    assert sorted(written(tmp_path / "out")) == sorted(written(tmp_path / "first")[: 6 if "dedup" in writing else 7])


@pytest.mark.parametrize("change", [lambda it: it[::-1], lambda it: it[:10]], ids=["other ids", "cut short"])
def test_an_input_dataset_that_changes_after_it_was_read(dataset, tmp_path, monkeypatch, change):
    shard, take_over = dataset / "megatron-00001.bin", planning.take_over
    changed = change(shard.read_bytes())
    monkeypatch.setattr(planning, "take_over", lambda *given: (take_over(*given), shard.write_bytes(changed)))
    with fails(f"{shard} changed"):
        run(ReadDataset(dataset), WriteDataset(tmp_path / "out"))
    assert shard.read_bytes() == changed
    assert not (tmp_path / "out/megatron-00000.bin").exists()


@pytest.mark.parametrize(("flags", "folder"), [([], "parts"), (["--shuffle", 1], "passes/shuffle")])
def test_staged_files_go_as_shards_are_written_and_a_resume_does_not_miss_them(
    tokenize, corpus, created, tmp_path, monkeypatch, flags, folder
):
    monkeypatch.setattr(base, "TASK_BYTES", 21_000)  # more than a shard, so the shuffle stages its sorted rows
    flags = [corpus, *REJECTING, "--shard-tokens", 20_000, *flags]
    tokenize(*flags, out="unbroken")
    created.clear()
    created["stop at"] = "manifest.json"
    tokenize(*flags, status=1)
    left = list((tmp_path / "out").glob(f"*/*/{folder}/*"))
    assert 0 < len(left) <= len(shard_tokens(tmp_path / "unbroken")) < len(paths_with(f"/{folder}/", created)) / 2
    shutil.copytree(tmp_path / "out", tmp_path / "stopped")

    created.clear()
    tokenize(*flags)
    assert data_files(tmp_path / "out") == data_files(tmp_path / "unbroken")
    assert (
        not paths_with("/parts/", created) + paths_with("/passes/shuffle/", created) + paths_with("megatron-", created)
    )

    shutil.rmtree(tmp_path / "out")
    (tmp_path / "stopped").rename(tmp_path / "out")
    (tmp_path / "out/megatron-00001.bin").unlink()
    tokenize(*flags)
    assert data_files(tmp_path / "out") == data_files(tmp_path / "unbroken")


@pytest.mark.parametrize("folder", ["parts", "passes/shuffle"])
@pytest.mark.parametrize("harm", [os.remove, lambda path: path.write_bytes(bytes(path.stat().st_size))])
def test_a_resume_mends_a_file_that_a_sort_has_read_or_written(tokenize, corpus, created, tmp_path, folder, harm):
    flags = [corpus / "b.jsonl.gz", "--shuffle", 1]
    tokenize(*flags, out="unbroken")
    created["stop at"] = "planned.json"
    tokenize(*flags, status=1)
    harm(min((tmp_path / "out").glob(f"*/*/{folder}/*")))
    tokenize(*flags)
    assert data_files(tmp_path / "out") == data_files(tmp_path / "unbroken")


def test_a_second_attempt_at_a_shard_may_find_its_staged_files_gone(tokenize, corpus, tmp_path, monkeypatch):
    tokenize(corpus, *REJECTING, out="unbroken")
    write_shard, attempts = ShardTask._write, itertools.count()

    def overtaken(task, workspace, schema):
        if not next(attempts):
            task(workspace)
        return write_shard(task, workspace, schema)

    monkeypatch.setattr(ShardTask, "_write", overtaken)
    tokenize(corpus, *REJECTING)
    assert next(attempts) == 2
    assert data_files(tmp_path / "out") == data_files(tmp_path / "unbroken")


def test_a_shard_goes_to_the_disk_while_it_is_written(tmp_path, monkeypatch):
    advised, advise = [], os.posix_fadvise
    monkeypatch.setattr(os, "posix_fadvise", lambda *given: advised.append(advise(*given)))
    with storage.create(f"{tmp_path}/a", str(tmp_path)) as stream:
        behind = durable.WriteBehind(stream)
        for megabytes in range(1, 321):
            behind.reached(megabytes << 20)
    assert len(advised) == 20
