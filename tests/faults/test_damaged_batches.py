"""Rows that are damaged between two steps never pass for rows."""

import pytest

from tests.faults.conftest import texts_in
from tests.support.corpora import jsonl, read, write
from transforms import DataError, ReadJsonl
from transforms.data.batch import Batch, DamagedBatch
from transforms.writer import accounts, planning
from transforms.writer.launch import Launch
from transforms.writer.output import OutputSpec
from transforms.writer.staging import Stager
from transforms.writer.workspace import Workspace


@pytest.fixture
def batch(tmp_path):
    return read(ReadJsonl(write(tmp_path / "a.jsonl", jsonl("ab") + b"broken\n"), on_error="reject")).batches[0]


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :]


def test_an_encoded_batch_that_is_cut_changed_or_run_on(batch):
    good = batch.to_bytes()
    assert Batch.from_bytes(good).table == batch.table
    for at in range(len(good)):
        for damaged in (good[:at], good[at + 1 :], flipped(good, at), good + good[: at + 1]):
            with pytest.raises(DamagedBatch, match="was damaged on its way"):
                Batch.from_bytes(damaged)


def test_a_staged_file_that_is_changed_at_any_byte(batch, tmp_path):
    output = OutputSpec(str(tmp_path / "out"), ("jsonl",))
    workspace = Workspace(Launch.of(output), output)
    tasks = planning.plan_files(workspace, accounts.settle(workspace, Stager(workspace).add(batch)))
    (path,) = tmp_path.glob("out/*/*/parts/*")
    good = path.read_bytes()
    for at in range(len(good)):
        write(path, flipped(good, at))
        with pytest.raises(DataError, match=f"{path.name} is missing or damaged"):
            [task(workspace) for task in tasks]


def test_a_job_whose_staged_file_was_damaged_can_be_run_again(tokenize, tmp_path, monkeypatch):
    source, plan_files = write(tmp_path / "a.jsonl", jsonl("ab")), planning.plan_files

    def plan_after_damage(*arguments):
        (path,) = tmp_path.glob("out/*/*/parts/*")
        write(path, flipped(path.read_bytes(), 700))
        return plan_files(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(planning, "plan_files", plan_after_damage)
        assert "is missing or damaged" in tokenize(source, status=1)
    tokenize(source)
    assert texts_in(tmp_path / "out") == ["a", "b"]
