"""A runner may repeat any step, even after the job has finished. The dataset stays as it is."""

import contextlib
import functools
import itertools
import threading

import apache_beam as beam
import pytest

from tests.support.corpora import jsonl, sentences, write
from tests.support.corpora import read as read_input
from tests.support.pipelines import data_files, pipeline
from transforms import ConfigError, DataError, ReadJsonl, WriteDataset, storage
from transforms.data.layout import STAGING
from transforms.steps import read_graph, write_graph
from transforms.writer import committing, planning, shuffle, stager
from transforms.writer.launch import Launch
from transforms.writer.output import OutputSpec
from transforms.writer.receipts import Receipt
from transforms.writer.workspace import Workspace

STEPS = [
    (read_graph.Reading, "list_tasks"),
    (stager, "unless_finished"),
    (write_graph, "unless_finished"),
    (committing, "commit"),
]


@pytest.fixture
def tokenize(tmp_path, gpt2, cli, small_work_units, monkeypatch):
    monkeypatch.setattr(shuffle, "TASK_BYTES", 20_000)

    def run(name, *flags):
        source = write(
            tmp_path / f"{name}.jsonl", jsonl(f"{name} {it}" for it in [*sentences(60), *sentences(1)]) + b"broken\n"
        )
        common = ["--tokenizer", gpt2, "--output", tmp_path / "out", "--on-error", "reject", "--shard-tokens", 1000]
        cli("tokenize", source, *common, "--workers", 1, "--overwrite", *flags)

    return run


def name_of(function, work):
    if not isinstance(work, functools.partial):
        return "stage" if function.__name__ == "unless_finished" else function.__name__
    if work.func.__name__ == "_in_turn":
        return work.args[1].__name__
    return type(work.args[0]).__name__ if work.func.__name__ == "_perform_now" else work.func.__name__


@contextlib.contextmanager
def watching_steps(on_step):
    """Calls `on_step(name, repeat)` before each step of a job."""

    def watched(real):
        def step(*arguments):
            arguments = [list(it) if isinstance(it, filter) else it for it in arguments]
            on_step(name_of(real, arguments[-1]), lambda: real(*arguments))
            return real(*arguments)

        return step

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in STEPS:
            patch.setattr(owner, name, watched(getattr(owner, name)))
        yield


def snapshot(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("flags", "own_steps"),
    [
        ([], set()),
        (
            ["--shuffle", 1, "--dedup", "--mix", "ReadJsonl=1", "--max-repeats", 2],
            {"compare_alone", "DropTask", "DuplicatesTask", "survey_alone", "DrawTask", "plan_shuffle", "ShuffleTask"},
        ),
    ],
)
def test_each_step_is_repeated_after_the_finish(tokenize, tmp_path, flags, own_steps):
    tokenize("older")
    steps = []
    with watching_steps(lambda *step: steps.append(step)):
        tokenize("newer", *flags)
    assert dict(steps).keys() == {"list_tasks", "stage", "plan_files", "ShardTask", "RejectsTask", "commit", *own_steps}
    finished = snapshot(tmp_path / "out")
    for name, repeat in steps:
        repeat()
        assert snapshot(tmp_path / "out") == finished, name

    tokenize("newest")
    replaced = snapshot(tmp_path / "out")
    for name, repeat in steps:
        with pytest.raises(DataError, match="which another job wrote"):
            repeat()
        assert snapshot(tmp_path / "out") == replaced, name


@pytest.mark.parametrize("stalled_write", range(4))
def test_an_attempt_at_each_step_stalls_until_after_the_finish(tokenize, tmp_path, monkeypatch, cli, stalled_write):
    """Each step's first attempt stalls before one of its writes, and the runner goes on with a second attempt."""
    out, attempt, has_finished, stalled = tmp_path / "out", threading.local(), threading.Event(), []
    real_create = storage.create

    def create(path, scratch):
        if hasattr(attempt, "writes") and next(attempt.writes) == stalled_write:
            stalled.append(threading.current_thread())
            attempt.is_over.set()
            has_finished.wait()
        return real_create(path, scratch)

    def first_attempt(repeat, is_over):
        attempt.writes, attempt.is_over = itertools.count(), is_over
        try:
            repeat()
        finally:
            is_over.set()

    def on_step(name, repeat):
        threading.Thread(target=first_attempt, args=[repeat, is_over := threading.Event()], daemon=True).start()
        is_over.wait()

    tokenize("older")
    monkeypatch.setattr(storage, "create", create)
    with watching_steps(on_step):
        tokenize("newer", "--shuffle", 1)
    finished, manifest = data_files(out), (out / "manifest.json").read_bytes()
    has_finished.set()
    for thread in stalled:
        thread.join()
    assert stalled
    assert {name: it for name, it in data_files(out).items() if not name.startswith(STAGING)} == finished
    assert (out / "manifest.json").read_bytes() == manifest
    assert "verifies" in cli("verify", out)


def test_a_shard_of_a_plan_that_a_restart_has_replaced_is_not_published(tmp_path):
    launch = Launch(OutputSpec(str(tmp_path), ("jsonl",)), "run")

    def stage_and_plan(texts):
        batch = read_input(ReadJsonl(write(tmp_path / "a.jsonl", jsonl(texts)))).batches[0]
        receipts = map(Receipt.from_text, stager.Stager(launch).add(batch))
        return planning.plan_files(planning.settle_accounts(launch, receipts)[0].tables, launch)[0]

    replaced, current = stage_and_plan(["a", "b"]), stage_and_plan(["b", "a"])
    workspace = Workspace(launch)
    current.perform(workspace)
    with pytest.raises(RuntimeError, match="a restart of the job has replaced"):
        replaced.perform(workspace)
    assert (tmp_path / "data-00000.jsonl").read_text() == '{"text":"b"}\n{"text":"a"}\n'


def as_row(line):
    return {"text": line}


def test_a_pipeline_that_is_run_again_is_a_new_job(tmp_path):
    pipelines = {overwrite: pipeline() for overwrite in (True, False)}
    source = write(tmp_path / "a.txt", "old")
    for overwrite, built in pipelines.items():
        rows = built | beam.io.ReadFromText(str(source)) | beam.Map(as_row)
        _ = rows | WriteDataset(tmp_path / str(overwrite), format="jsonl", overwrite=overwrite)
        built.run().wait_until_finish()
    for text in ("new", "newer"):
        write(source, text)
        pipelines[True].run().wait_until_finish()
        assert (tmp_path / "True/data-00000.jsonl").read_text() == f'{{"text":"{text}"}}\n'
    with pytest.raises(ConfigError, match="already holds a finished dataset"):
        pipelines[False].run()


def test_a_template_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="cannot be in a template"):
        _ = pipeline("--template_location=gs://bucket/t") | beam.Create([{"a": 1}]) | WriteDataset(tmp_path, "jsonl")
