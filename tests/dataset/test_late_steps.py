"""A runner may repeat any step, even after the job has finished. The dataset stays as it is."""

import contextlib
import itertools
import threading

import apache_beam as beam
import pytest

from tests.support.corpora import jsonl, sentences, write
from tests.support.corpora import read as read_input
from tests.support.pipelines import data_files, pipeline
from transforms import ConfigError, DataError, ReadJsonl, WriteDataset, storage
from transforms.data.layout import STAGING
from transforms.job import rounds
from transforms.passes import base
from transforms.steps import graph
from transforms.writer import accounts, planning
from transforms.writer.launch import Launch
from transforms.writer.output import OutputSpec
from transforms.writer.staging import Stager
from transforms.writer.workspace import Workspace


@pytest.fixture
def tokenize(tmp_path, gpt2, cli, small_work_units, monkeypatch):
    monkeypatch.setattr(base, "TASK_BYTES", 20_000)

    def run(name, *flags):
        source = write(
            tmp_path / f"{name}.jsonl", jsonl(f"{name} {it}" for it in [*sentences(50), *sentences(15)]) + b"broken\n"
        )
        common = ["--tokenizer", gpt2, "--output", tmp_path / "out", "--on-error", "reject", "--shard-tokens", 1000]
        cli("tokenize", source, *common, "--workers", 1, "--overwrite", *flags)

    return run


@contextlib.contextmanager
def watching_steps(on_step):
    """Calls `on_step(name, repeat)` before each step of a job."""

    def watch(owner, function, name_of):
        real = getattr(owner, function)

        def step(*arguments):
            if name := name_of(*arguments):
                on_step(name, lambda: list(real(*arguments)))
            return real(*arguments)

        patch.setattr(owner, function, step)

    def task_in(entry, *_):
        task = entry.value
        return callable(task) and (task.function if isinstance(task, base.Task) else type(task)).__name__

    with pytest.MonkeyPatch.context() as patch:
        watch(graph.Sources, "list_tasks", lambda *_: "list")
        watch(Launch, "unless_finished", lambda _, step: "Stager" in step.__qualname__ and "stage")
        watch(rounds, "plan", lambda *_: "plan")
        watch(rounds, "perform", task_in)
        watch(rounds, "commit", lambda *_: "commit")
        yield


def snapshot(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("flags", "own_steps"),
    [
        ([], set()),
        (
            ["--shuffle", 1, "--dedup", "--mix", "ReadJsonl=1", "--max-repeats", 2],
            {"_drop_duplicates", "_take_draws", "_sort"},
        ),
    ],
)
def test_each_step_is_repeated_after_the_finish(tokenize, tmp_path, monkeypatch, flags, own_steps):
    monkeypatch.setattr(base, "TASK_BYTES", 8000)  # a planner does a round of one task itself
    tokenize("older")
    steps = []
    with watching_steps(lambda *step: steps.append(step)):
        tokenize("newer", *flags)
    assert dict(steps).keys() == {"list", "stage", "plan", "ShardTask", "ListTask", "commit", *own_steps}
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
    output = OutputSpec(str(tmp_path), ("jsonl",))
    workspace = Workspace(Launch.of(output), output)

    def stage_and_plan(texts):
        batch = read_input(ReadJsonl(write(tmp_path / "a.jsonl", jsonl(texts)))).batches[0]
        return planning.plan_files(workspace, accounts.settle(workspace, Stager(workspace).add(batch)))[0]

    replaced, current = stage_and_plan(["a", "b"]), stage_and_plan(["b", "a"])
    current(workspace)
    with pytest.raises(RuntimeError, match="a restart of the job has replaced"):
        replaced(workspace)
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
