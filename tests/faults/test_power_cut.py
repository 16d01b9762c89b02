"""A finished dataset outlasts a power cut, and a job that one has stopped needs only one more run."""

import os
import random
import shutil
import stat
from pathlib import Path

import pytest

from tests.faults.conftest import SMALL_TOKENIZER
from tests.support.corpora import jsonl, sentences, write
from tests.support.pipelines import data_files, run
from transforms import ByteBPEEncode, ReadJsonl, WriteDataset, storage
from transforms.dataset import FinishedDataset
from transforms.passes import base
from transforms.writer.workspace import encode_note, read_note

pytestmark = pytest.mark.usefixtures("small_work_units")


@pytest.fixture
def corpus(tmp_path):
    return write(tmp_path / "a.jsonl", jsonl([*sentences(70), *sentences(5)]) + b"broken\n")


class Disk:
    """What is sure to be on the disk: each file's content and each folder's names, as they were when synced."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.synced, self.manifests = folder, {}, 0
        monkeypatch.setattr(os, "fsync", self._sync)
        for name in ("replace", "rename"):
            monkeypatch.setattr(os, name, self._watching(getattr(os, name)))

    def _sync(self, descriptor):
        status, path = os.fstat(descriptor), Path(f"/proc/self/fd/{descriptor}")
        is_folder = stat.S_ISDIR(status.st_mode)
        self.synced[status.st_ino] = (
            {entry.name: entry.inode() for entry in os.scandir(path)} if is_folder else path.read_bytes()
        )

    def has(self, path):
        way = [path, *path.parents][: len(path.relative_to(self.folder.parent.parent).parts)]
        is_named = all(
            self.synced.get(step.parent.stat().st_ino, {}).get(step.name) == step.stat().st_ino for step in way
        )
        return is_named and self.synced.get(path.stat().st_ino) == path.read_bytes()

    def lacks(self, folder):
        files = (path for path in folder.rglob("*") if path.is_file())
        return [
            path for path in files if "_tokenbeam_staging" not in path.relative_to(folder).parts and not self.has(path)
        ]

    def _watching(self, rename):
        def watched(source, target):
            target = Path(target)
            if target == self.folder / "manifest.json":
                assert self.lacks(self.folder) == []
                assert self.synced[os.stat(source).st_ino] == Path(source).read_bytes()
                self.manifests += 1
            elif target.name == "swap.json":
                (new,) = self.folder.glob("*/*/dataset")
                assert self.lacks(new) == []
            elif "/dataset/" in source:  # the swap has begun
                assert self.has(self.folder / "_tokenbeam_staging/swap.json")
                assert "manifest.json" not in self.synced[self.folder.stat().st_ino]
            rename(source, target)

        return watched


@pytest.mark.parametrize("flags", [["--format", "mds", "parquet", "--split", "val=0.3"], ["--uneven-shards"]])
def test_files_are_synced_before_the_manifest_and_the_folder_after_it(tokenize, corpus, tmp_path, monkeypatch, flags):
    disk = Disk(tmp_path / "new/out", monkeypatch)
    for count, more in enumerate([[], ["--overwrite", "--shard-tokens", 3000]], 1):
        tokenize(corpus, "--on-error", "reject", *flags, *more, out="new/out")
        assert (disk.manifests, disk.lacks(disk.folder)) == (count, [])


def test_so_are_those_of_a_pipeline_in_python(corpus, tmp_path, monkeypatch):
    disk = Disk(tmp_path / "new/out", monkeypatch)
    run(ReadJsonl(corpus, on_error="reject"), ByteBPEEncode(SMALL_TOKENIZER, eos=True), WriteDataset(disk.folder))
    assert (disk.manifests, disk.lacks(disk.folder)) == (1, [])


def damaged(content, how):
    half = len(content) // 2
    return [b"", content[:half], bytes(len(content)), content[:half].ljust(len(content), b"\0")][how]


def stop_before(name, tokenize, *arguments):
    create = storage.create

    def stopping(path, scratch):
        if name in path:
            raise OSError("the power has gone")
        return create(path, scratch)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(storage, "create", stopping)
        assert "the power has gone" in tokenize(*arguments, status=1)


JOBS = {
    "plain": [],
    "uneven": ["--uneven-shards"],
    "shuffled": ["--shuffle", 1],
    "outlined": ["--shuffle", 1],
    "mixed": ["--dedup", "--mix", "ReadJsonl=1", "--max-repeats", 2, "--mix-tokens", 12_000, "--shuffle", 1],
}
#: The share of the files that is damaged, and the file before which the job has stopped.
CUTS = [
    (0.2, "manifest.json"),
    (0.2, "-00001.idx"),
    (1, "manifest.json"),
    (0.05, "manifest.json"),
    (0.5, "planned.json"),
]


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("cuts", [CUTS[:1], pytest.param(CUTS, marks=pytest.mark.kills)], ids=["once", "often"])
def test_one_more_run_gives_the_right_bytes(tokenize, corpus, tmp_path, monkeypatch, job, cuts):
    monkeypatch.setattr(base, "TASK_BYTES", 3000 if job == "outlined" else 20_000)  # that needs shards of a task's size
    out, arguments = tmp_path / "out", [corpus, "--on-error", "reject", "--shard-tokens", 3000, *JOBS[job]]
    tokenize(*arguments)
    unbroken, rng = data_files(out), random.Random(0)
    for share, name in cuts:
        shutil.rmtree(out)
        stop_before(name, tokenize, *arguments)
        for path in sorted(path for path in out.rglob("*") if path.is_file()):
            if rng.random() < share:
                path.write_bytes(damaged(path.read_bytes(), rng.randrange(4)))
        tokenize(*arguments)
        assert data_files(out) == unbroken, (share, name)


@pytest.mark.parametrize("folder", ["dedup", "mix", "shuffle"])
def test_a_later_step_s_files_are_checked_though_its_notes_are_whole(tokenize, corpus, tmp_path, folder):
    arguments = [corpus, "--on-error", "reject", *JOBS["mixed"]]
    stop_before("planned.json", tokenize, *arguments)
    victims = list((tmp_path / "out").glob(f"*/*/passes/{folder}/*"))
    for path in victims:
        path.write_bytes(damaged(path.read_bytes(), 2))
    tokenize(*arguments)
    assert victims
    assert FinishedDataset(tmp_path / "out").manifest.counts.repeated


def test_a_note_counts_only_while_it_is_whole(tmp_path):
    note, path = encode_note({"rows": 12}), tmp_path / "note.json"
    assert read_note(str(write(path, note))) == {"rows": 12}
    for content in (note.replace(b"12", b"13"), *(damaged(note, how) for how in range(4))):
        assert read_note(str(write(path, content))) is None
