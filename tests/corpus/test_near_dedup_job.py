"""A whole job with --near-dedup: its bytes on any workers and after any stop, and the commands that describe it."""

import collections
import json
import os
import random
import subprocess
import sys

import pytest

from beam_pipelines.__main__ import run
from tests.corpus import near_model as model
from tests.faults.conftest import SMALL_TOKENIZER
from tests.launcher.test_report import MARKUP, page_of
from tests.support import in_process
from tests.support.corpora import jsonl, write
from tests.support.faulty_command import SHUFFLE_TASK_BYTES
from tests.support.pipelines import data_files
from transforms.inputs import work_units
from transforms.job import rounds
from transforms.passes import base

Job = collections.namedtuple("Job", "source out texts lines")


def command(source, output, *more):
    flags = ["--near-dedup", "--shuffle", 1, "--tokenizer", SMALL_TOKENIZER, "--output", output]
    return list(map(str, ["tokenize", source, *flags, *more]))


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder, texts = tmp_path_factory.mktemp("crawl"), model.crawl(random.Random(0))[:200]
    source = write(folder / "a.jsonl", jsonl(texts))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(work_units, "_MB", 256)
        in_process.use_for_commands(patch)
        assert run(command(source, folder / "out", "--workers", 1)) == 0
    return Job(source, folder / "out", texts, model.lines_of(folder / "out"))


@pytest.mark.beam
def test_two_workers_give_the_bytes_of_one(job, cli, tmp_path, monkeypatch, small_work_units):
    assert len(model.audit(job.out, job.texts).dropped) > 50
    monkeypatch.setattr(rounds, "SMALL_INPUT_BYTES", 0)
    monkeypatch.setattr(base, "TASK_BYTES", SHUFFLE_TASK_BYTES)
    config = write(tmp_path / "a.yaml", cli(*command(job.source, "out", "--print-config")))
    cli("run", config, "--workers", 2)
    assert data_files(tmp_path / "out") == data_files(job.out)


STAGES = ["/parts/", "ask_for_first", "by_holder", "/send-", "by_asking", "compare_with_leaders", "ask_for_several"]
STAGES += ["compare_with_all", "/decide-", "drop_near_duplicates", "/duplicates/"]


@pytest.mark.kills
def test_killed_in_each_phase_in_turn(job, cli, tmp_path, monkeypatch, small_work_units):
    environment, arguments = {**os.environ, "PYTHONPATH": str(SMALL_TOKENIZER.parents[4])}, command(job.source, "out")
    for stage in STAGES:
        killed = [sys.executable, "-m", "tests.support.faulty_command", "log", "SIGKILL", stage, "1", *arguments]
        assert subprocess.run(killed, env=environment).returncode == -9, stage
    monkeypatch.setattr(base, "TASK_BYTES", SHUFFLE_TASK_BYTES)
    cli(*arguments)
    assert data_files(tmp_path / "out") == data_files(job.out)


def test_another_threshold_is_another_job(job, cli):
    assert "WriteDataset.dedup" in cli(*command(job.source, job.out, "--similarity", 0.9), status=2)


def test_plan_gives_a_lower_bound(job, cli):
    arguments = ["plan", *command(job.source, "out")[1:]]
    assert json.loads(cli(*arguments, "--json"))["estimate"]["sample"]["near_duplicates"] == pytest.approx(
        len(job.lines), abs=3
    )
    assert f"near-duplicates: at least {len(job.lines) / 200:.0%}"[:-2] in cli(*arguments)


def test_show_lists_each_drop_with_its_similarity(job, cli):
    assert "match their source" in cli("verify", job.out, "--resample", 1000)
    printed = cli("show", job.out, "--duplicates").splitlines()
    as_json = list(map(json.loads, cli("show", job.out, "--duplicates", "--json").splitlines()))
    for line, text, record in zip(job.lines, printed, as_json, strict=True):
        kept, similarity = line["matched"]["position"], line["matched"]["similarity"]
        start, _, rest = text.partition(" has a similarity of ")
        assert (start, rest[5:]) == (f"{job.source}, line {line['position']}", f" to {job.source}, line {kept}")
        assert 0 <= similarity - float(rest[:5]) < 0.001
        assert (record["position"], record["matched"]["similarity"]) == (line["position"], similarity)


def test_pairs_stand_side_by_side_and_their_text_stays_text(tokenize, cli, tmp_path, monkeypatch):
    start, end = model.passages(2)
    texts = [f"{start} [bold]{word}\x1b[2J {MARKUP} {end}" for word in ("ferry", "barge")]
    tokenize(write(tmp_path / "a.jsonl", jsonl([*texts, texts[0]])), "--near-dedup")
    monkeypatch.setenv("COLUMNS", "400")
    shown = cli("show", "out", "--duplicates", "--side-by-side")
    assert any(0 < line.find(r"[bold]barge\x1b[2J") < line.find(r"[bold]ferry\x1b[2J") for line in shown.splitlines())

    page = page_of(tmp_path / "out")
    counts = {name: cells["Documents"] for name, cells in page.table("similarities").items()}
    assert counts == {"0.95 to under 1": "1", "1": "1"}
    unlike, equal = page.all("figure", "pair")
    assert [mark.text for mark in unlike.all("mark")] == ["barge", "ferry"] and not list(equal.all("mark"))
    assert all(MARKUP in side.text for side in unlike.all("div", "text"))
    assert "ferry" not in page_of(tmp_path / "out", samples=0).text


def test_side_by_side_needs_near_duplicates(tokenize, cli, tmp_path):
    tokenize(write(tmp_path / "a.jsonl", jsonl(["a", "a"])), "--dedup")
    assert "needs --duplicates" in cli("show", "out", "--side-by-side", status=2)
    assert "lists only exact ones" in cli("show", "out", "--duplicates", "--side-by-side", status=2)
    assert page_of(tmp_path / "out").by_id("similarities") is None
