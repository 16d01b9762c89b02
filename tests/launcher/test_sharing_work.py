"""Local workers take tasks as they become free, and one that has nothing left lends its core."""

import collections
import gzip
import threading

import pytest

from tests.faults.conftest import tokenize
from tests.support.corpora import jsonl, sentences, write
from tests.support.pipelines import data_files
from transforms.data import overlap
from transforms.inputs.jsonl import JsonlReader
from transforms.operations.encode import EncodeText
from transforms.writer.staging import Stager

__all__ = ["tokenize"]
pytestmark = [pytest.mark.beam, pytest.mark.usefixtures("small_work_units")]


def test_a_slow_task_holds_up_no_other(tokenize, tmp_path, monkeypatch):
    source = write(tmp_path / "a.jsonl", jsonl(sentences(400)))
    tokenize(source, out="alone")
    read_all, begun, all_have_begun = JsonlReader.read_all, [], threading.Event()

    def first_waits(reader, work_units, number):
        begun.append(work_units)
        if len(begun) == work_units[0].total:
            all_have_begun.set()
        assert work_units is not begun[0] or all_have_begun.wait(20)
        return read_all(reader, work_units, number)

    monkeypatch.setattr(JsonlReader, "read_all", first_waits)
    tokenize(source, "--workers", 2)
    assert len(begun) > 10
    assert data_files(tmp_path / "out") == data_files(tmp_path / "alone")


@pytest.fixture
def threads_by_part(monkeypatch):
    threads = collections.defaultdict(set)

    def note(kind, name):
        real = getattr(kind, name)
        monkeypatch.setattr(kind, name, lambda *given: threads[name].add(threading.get_ident()) or real(*given))

    for kind, name in ((JsonlReader, "rows"), (EncodeText, "compute"), (Stager, "add")):
        note(kind, name)
    return threads


def test_one_compressed_file_is_read_tokenized_and_staged_side_by_side(tokenize, tmp_path, threads_by_part):
    source = write(tmp_path / "a.jsonl.gz", gzip.compress(jsonl(sentences(2000))))
    read_all = JsonlReader.read_all
    with pytest.MonkeyPatch.context() as patch:  # so that the file is not read before the other worker has started
        patch.setattr(JsonlReader, "read_all", lambda *given: overlap.some_worker_is_idle.wait(20) and read_all(*given))
        tokenize(source, "--workers", 2, out="two")
    assert threads_by_part["rows"] - threads_by_part["compute"]
    assert threads_by_part["add"] - threads_by_part["compute"]
    threads_by_part.clear()
    tokenize(source, "--workers", 1, out="one")
    assert len(set.union(*threads_by_part.values())) == 1
    assert data_files(tmp_path / "two") == data_files(tmp_path / "one")


def test_an_error_on_a_helping_thread_is_the_job_s(tokenize, tmp_path):
    source = write(tmp_path / "a.jsonl.gz", gzip.compress(jsonl(sentences(2000)) + b"broken\n"))
    assert "line 2001" in tokenize(source, "--workers", 2, status=1)


@pytest.mark.parametrize("is_idle", [False, True])
def test_overlapping_keeps_order_and_errors(monkeypatch, is_idle):
    monkeypatch.setattr(overlap, "some_worker_is_idle", idle := threading.Event())
    if is_idle:
        idle.set()
    behind = overlap.Behind()
    found = [it for n in overlap.ahead(iter(range(50))) for it in behind.call(lambda n=n: [n, -n])] + behind.wait()
    assert found == [it for n in range(50) for it in (n, -n)]
    with pytest.raises(ZeroDivisionError):
        behind.call(lambda: 1 / 0)
        behind.wait()
    with pytest.raises(ZeroDivisionError):
        list(overlap.ahead(1 / n for n in (2, 1, 0)))
    with pytest.raises(ZeroDivisionError):
        overlap.side_by_side(lambda: 1 / 0, list)
