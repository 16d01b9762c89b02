"""`tokenize --chat`, with every step that a corpus can have."""

import collections
import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from beam_pipelines.__main__ import run
from tests.corpus.test_read_dataset import with_only
from tests.dataset.test_masks import stored
from tests.support.corpora import jsonl, write
from tests.support.faulty_command import SHUFFLE_TASK_BYTES
from tests.support.pipelines import data_files, manifest_of, rejects_of
from tests.trainers.chats import prepared_by_hand
from transforms import open_dataset, storage
from transforms.inputs import work_units
from transforms.passes import base

from .cases import USUAL, answer, chat, user
from .conftest import SMOL, TEMPLATES
from .job import FORMATS, ROW_LENGTH, command, write_sources
from .running import reference

Job = collections.namedtuple("Job", "folder expected files")


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chats")
    by_hand = (prepared_by_hand(it, reference(SMOL)) for it in write_sources(folder))
    expected = {tuple(ids): [int(it != -100) for it in labels] for ids, labels in by_hand}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(work_units, "_MB", 256)
        patch.setattr(base, "TASK_BYTES", SHUFFLE_TASK_BYTES)
        assert run(command("out", "--workers", 1)) == 0
    return Job(folder, expected, data_files(folder / "out"))


def test_every_chat_is_whole_and_accounted_for_in_every_format(job, cli, tmp_path):
    out = job.folder / "out"
    documents, manifest = stored(out), manifest_of(out)
    assert all(job.expected[tuple(ids)] == mask for ids, mask in documents)
    for format in FORMATS:
        assert stored(with_only(format, out, tmp_path / format)) == documents
    train, val = ({tuple(ids) for ids in open_dataset(out, it)} for it in ("train", "val"))
    assert val and not train & val

    filtered = {it["reason"]: it["records"] for it in manifest["filtered"]}
    assert (manifest["counts"]["read"], filtered.pop("duplicate")) == (223, 11)
    assert len(train | val) + sum(filtered.values()) == len(job.expected) == 210
    assert manifest["counts"]["repeated"] == len(documents) - len(train | val) > 0
    assert [(Path(it["file"]).name, it["position"], it["kind"]) for it in rejects_of(out)] == [
        ("talks.jsonl", 21, "unknown role"),
        ("talks.jsonl", 22, "too many tokens"),
    ]
    assert "match their source" in cli("verify", out, "--resample", 300)


def test_trl_s_rows_hold_whole_chats(job):
    rows = [row for path in job.folder.glob("out/*/trl-*.parquet") for row in pq.read_table(path).to_pylist()]
    assert max(len(row["input_ids"]) for row in rows) == ROW_LENGTH
    for row in rows:
        start = 0
        for length in row["seq_lengths"]:
            ids, labels = (row[name][start : start + length] for name in ("input_ids", "labels"))
            assert labels == [it if on else -100 for it, on in zip(ids, job.expected[tuple(ids)], strict=True)]
            start += length
        assert start == len(row["input_ids"])


def test_as_a_config_in_processes(job, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(job.folder)
    cli(*command(tmp_path / "in-one-thread", "--workers", 1))
    config = write(tmp_path / "a.yaml", cli(*command(tmp_path / "out", "--print-config")))
    planned = cli("plan", config)
    assert "BOS and EOS as the template writes them" in planned
    assert planned.count("Its text, with what is trained marked:\n<|im_start|>system") == 2
    assert "<|im_start|>assistant\n[train]1 " in planned
    cli("run", config, "--workers", 2, "--direct_running_mode=multi_processing")
    assert data_files(tmp_path / "out") == data_files(tmp_path / "in-one-thread")


@pytest.mark.kills
def test_killed_and_resumed(job, small_work_units, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(job.folder)
    monkeypatch.setattr(base, "TASK_BYTES", SHUFFLE_TASK_BYTES)
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    for stage, nth in [("/parts/", "3"), ("/passes/mix/", "1"), ("/trl-", "2")]:
        killed = [sys.executable, "-m", "tests.support.faulty_command", tmp_path / "log", "SIGKILL", stage, nth]
        assert subprocess.run([*killed, *command(tmp_path / "out")], env=environment).returncode == -9
    created, real_create = [], storage.create
    monkeypatch.setattr(storage, "create", lambda path, scratch: created.append(path) or real_create(path, scratch))
    cli(*command(tmp_path / "out"))
    assert data_files(tmp_path / "out") == job.files
    assert created and not any("/parts/" in path for path in created)


def test_the_plain_command_writes_trl_and_shows_a_chat(cli, tmp_path):
    source = write(tmp_path / "a.jsonl", jsonl([chat(user(), answer())]))
    tokenize = ["tokenize", source, "--chat", "--tokenizer", SMOL, "--output", tmp_path / "out"]
    assert "max_length=None, packing=False" in cli(*tokenize)
    assert pq.read_schema(tmp_path / "out/trl-00000.parquet").names == ["input_ids", "labels", "attention_mask"]
    shown = cli("show", tmp_path / "out", "--row", 0)
    assert "<|im_start|>assistant\n[train]OURS answer 1, 東京.<|im_end|>[/train]\n" in shown
    assert "train_on" in cli(*tokenize, "--train-on", "all", status=2)


def test_each_option_has_a_flag_and_the_summary_counts_what_was_left_out(cli, tmp_path, every_marker):
    source = write(tmp_path / "a.jsonl", jsonl([{"talk": USUAL["reasoning"]["messages"]}] * 2))
    flags = ["--column", "talk", "--template", TEMPLATES / "gptoss.jinja", "--train-on", "last", "--date", "2026-05-06"]
    flags += ["--max-length", 999, "--too-long", "truncate", "--special-tokens", "match"]
    flags += ["--allow-dropped", "reasoning,tool-calls", "--allow-dropped", "variables"]
    flags += ["--field", "ignore=a", "--field", "ignore=b"]
    flags += ["--variables", "reasoning_effort=high", "--output", tmp_path / "out"]
    summary = cli("tokenize", source, "--chat", "--tokenizer", every_marker, *flags)
    assert "dropped reasoning 2" in summary
    assert "training on last, date 2026-05-06" in summary
    shown = cli("show", tmp_path / "out", "--row", 0)
    assert "Current date: 2026-05-06\n\nReasoning: high" in shown and shown.count("[train]") == 1
    assert '"too_long": "truncate"' in json.dumps(manifest_of(tmp_path / "out"))


def test_chats_without_the_flag_get_advice(cli, tmp_path):
    source = write(tmp_path / "a.jsonl", jsonl([chat(user(), answer())]))
    error = cli("tokenize", source, "--tokenizer", SMOL, "--output", tmp_path / "out", status=1)
    assert "For chats, use tokenize --chat" in error


def test_a_truncated_chat_counts_once_and_a_dataset_takes_only_the_flags_that_can_apply(cli, tmp_path):
    source = write(tmp_path / "a.jsonl", jsonl([chat(user(), answer(text="Word " * 99))]))
    truncating = ["--chat", "--too-long", "truncate", "--pack"]
    cli("tokenize", source, *truncating, 80, "--max-length", 90, "--tokenizer", SMOL, "--output", tmp_path / "a")
    cli("tokenize", tmp_path / "a", *truncating, 70, "--output", tmp_path / "b")
    for name, tokens in {"a": 80, "b": 70}.items():
        manifest = manifest_of(tmp_path / name)
        assert (manifest["counts"]["tokens"], manifest["notes"]) == (tokens, {"truncated_rows": 1})
    error = cli("tokenize", tmp_path / "a", "--chat", "--train-on", "all", "--output", tmp_path / "c", status=2)
    assert "--train-on cannot change" in error


def test_a_malformed_chat_stops_the_job_with_its_line(cli, tmp_path):
    source = write(tmp_path / "a.jsonl", jsonl([chat(user(), answer()), chat(user(), {"role": "assistant"})]))
    error = cli("tokenize", source, "--chat", "--tokenizer", SMOL, "--output", tmp_path / "out", status=1)
    assert "a.jsonl, line 2" in error and "message 2 of messages has no content" in error


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--train-on", "last"], "--train-on needs --chat"),
        (["--chat", "--format", "megatron"], "has no place for the loss mask"),
        (["--chat", "--eos"], "--eos"),
        (["--field", "prompt=q"], "--field needs --chat"),
        (["--chat", "--field", "prompt"], "--field takes part=name"),
        (["--too-long", "reject"], "--too-long needs --chat"),
        (["--chat", "--keep", "id"], "--keep needs a format that holds columns"),
        (["--chat", "--keep", "id", "--format", "jsonl", "--pack", "64"], "--keep needs a format that holds columns"),
        (["--chat", "--pack", "64", "--pack-method", "end_to_end"], "would cut documents"),
    ],
)
def test_flags_that_do_not_go_together(cli, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "a.jsonl", jsonl([chat(user(), answer())]))
    assert message in cli("tokenize", "a.jsonl", "--tokenizer", SMOL, "--output", "out", *flags, status=2)
