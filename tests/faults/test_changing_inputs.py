"""An input that changes while the job runs fails it, by name."""

import gzip
import os
import re

import pytest

from tests.support.corpora import jsonl, parquet, sentences, tar, write
from transforms import DataError, ReadJsonl, ReadParquet, ReadText, ReadWebDataset
from transforms.inputs.work_units import plan_work_units
from transforms.writer import planning

TEXTS = sentences(400)
KINDS = {
    "a.jsonl": (ReadJsonl, jsonl(TEXTS)),
    "a.jsonl.gz": (ReadJsonl, gzip.compress(jsonl(TEXTS * 9))),
    "a.txt": (lambda path, on_error: ReadText(path, "line", on_error), "\n".join(TEXTS).encode()),
    "a.tar": (ReadWebDataset, tar(*[(f"{n}.txt", text) for n, text in enumerate(TEXTS)])),
    "a.parquet": (ReadParquet, parquet(text=TEXTS)),
}


def replace(path):
    write(path.with_name("new"), path.read_bytes()).replace(path)


def append(path):
    with path.open("ab") as stream:
        stream.write(jsonl(["more"]))


CHANGES = [replace, append, lambda path: os.truncate(path, path.stat().st_size // 2), os.remove]


@pytest.mark.parametrize("on_error", ["fail", "reject"])
@pytest.mark.parametrize("change", CHANGES, ids=["replaced", "appended to", "cut", "removed"])
@pytest.mark.parametrize("name", KINDS)
def test_a_change_after_the_first_batch(tmp_path, small_work_units, name, change, on_error):
    step, content = KINDS[name]
    os.utime(path := write(tmp_path / name, content), (1, 1))
    source = step(path, on_error=on_error).part()
    batches = source.reader.read_all(plan_work_units(source.files, source.reader.can_divide))
    next(batches)
    change(path)
    with pytest.raises(DataError, match=f"^{re.escape(str(path))} changed while the job was reading it"):
        list(batches)


@pytest.mark.parametrize("overwrites", [False, True])
def test_a_change_after_the_last_read(tokenize, cli, tmp_path, monkeypatch, overwrites):
    write(tmp_path / "in/a.jsonl", jsonl(["a"]))
    path = write(tmp_path / "in/b.jsonl", jsonl(["b"]))
    if overwrites:
        tokenize(path)
    plan_files = planning.plan_files
    monkeypatch.setattr(planning, "plan_files", lambda *arguments: append(path) or plan_files(*arguments))
    assert f"Error: {path} changed while" in tokenize(tmp_path / "in", "--overwrite", status=1)
    assert ("1 document" if overwrites else "is unfinished") in cli(
        "verify", tmp_path / "out", status=int(not overwrites)
    )
