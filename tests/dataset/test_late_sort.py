"""On a disk, a shuffle's last sort is left to the tasks that write the shards."""

import pytest

from tests.dataset.test_writing_less import REJECTING, all_ids, created, paths_with
from tests.faults.conftest import tokenize
from tests.support.corpora import jsonl, sentences, write
from tests.support.pipelines import data_files
from transforms.writer import shuffle

__all__ = ["created", "tokenize"]
pytestmark = pytest.mark.usefixtures("small_work_units")

SHUFFLING = [*REJECTING, "--shuffle", 1, "--shard-tokens", 6000]


@pytest.fixture
def corpus(tmp_path):
    return write(tmp_path / "a.jsonl", jsonl(sentences(250)) + b"broken\n")


@pytest.fixture
def late_sorts(monkeypatch):
    """The number of rows of each."""
    found, stage = [], shuffle.stage_unsorted
    monkeypatch.setattr(shuffle, "stage_unsorted", lambda *given: (found.append(len(given[3])), stage(*given))[1])
    return found


@pytest.mark.parametrize(
    ("task_bytes", "flags"),
    [
        (45_000, []),
        (45_000, ["--format", "parquet", "webdataset"]),
        (45_000, ["--pack", 64, "--pack-method", "best_fit", "--format", "parquet"]),
        (45_000, ["--dedup"]),
        (3000, ["--pack", 64]),
        (3000, ["--split", "val=0.05"]),
    ],
)
def test_the_files_are_those_of_a_shuffle_that_stages_its_rows(
    tokenize, corpus, tmp_path, monkeypatch, late_sorts, task_bytes, flags
):
    monkeypatch.setattr(shuffle, "TASK_BYTES", task_bytes)
    tokenize(corpus, *SHUFFLING, *flags)
    assert len(late_sorts) > 3
    assert sum(late_sorts) > 200
    monkeypatch.setattr(shuffle, "fits_a_shard", lambda *_: False)
    tokenize(corpus, *SHUFFLING, *flags, out="staged")
    assert data_files(tmp_path / "out") == data_files(tmp_path / "staged")


def test_the_rows_are_staged_again_only_if_many_shards_would_sort_them(tokenize, corpus, tmp_path, created):
    staged = {}
    for tokens in (10**6, 1000):
        created.clear()
        tokenize(corpus, *REJECTING, "--shuffle", 1, "--shard-tokens", tokens, out=str(tokens))
        staged[tokens] = sum(created[path] for path in paths_with("/shuffled/", created))
    assert staged[10**6] < len(all_ids(tmp_path / "1000", "*.bin")) / 4 < staged[1000] / 4


@pytest.mark.parametrize("folder", ["parts", "shuffled"])
@pytest.mark.parametrize("harm", ["lost", "damaged"])
def test_a_resume_mends_a_staged_file_that_the_sort_has_already_read(
    tokenize, corpus, tmp_path, monkeypatch, created, late_sorts, folder, harm
):
    monkeypatch.setattr(shuffle, "TASK_BYTES", 45_000)
    tokenize(corpus, *SHUFFLING, out="unbroken")
    assert sum(late_sorts) == 250
    created["stop at"] = "planned.json"
    tokenize(corpus, *SHUFFLING, status=1)
    victim = min((tmp_path / "out").glob(f"*/*/{folder}/*"))
    if harm == "lost":
        victim.unlink()
    else:
        victim.write_bytes(bytes(victim.stat().st_size))
    tokenize(corpus, *SHUFFLING)
    assert data_files(tmp_path / "out") == data_files(tmp_path / "unbroken")
