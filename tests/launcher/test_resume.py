import contextlib
import fcntl
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.corpora import jsonl, sentences, write
from tests.support.faulty_command import SHUFFLE_TASK_BYTES
from tests.support.pipelines import data_files, fails, manifest_of, run
from transforms import ByteBPEEncode, MapBatches, ReadJsonl, WriteDataset, open_dataset, storage
from transforms.passes import base

ARRANGING = ["--on-error", "reject", "--shuffle", "3", "--shard-tokens", "1500", "--format", "megatron", "parquet"]
LOOPBACK = {"0100007F", "0000000000000000FFFF00000100007F", "00000000000000000000000001000000"}
PROGRESS = re.compile(r"[\d.]+ k?B (of|read)")


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write(tmp_path_factory.mktemp("corpus") / "a.jsonl", jsonl(sentences(250)) + b"broken\n")


@pytest.fixture(scope="module")
def job(corpus, gpt2):
    return lambda folder: ["tokenize", corpus, "--tokenizer", gpt2, "--output", folder / "out", *ARRANGING]


@pytest.fixture(scope="module")
def start(job):
    def call(folder, *more, fault=("none", "never", 0)):
        arguments = [write(folder / "log", ""), *fault, *job(folder), *more]
        command = [sys.executable, "-m", "tests.support.faulty_command", *map(str, arguments)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    return call


@pytest.fixture
def resume(job, cli, monkeypatch, small_work_units):
    """Runs the job in this process, which saves importing Beam again. Gives the paths that it wrote."""

    def call(folder):
        written, real_create = [], storage.create
        monkeypatch.setattr(base, "TASK_BYTES", SHUFFLE_TASK_BYTES)
        monkeypatch.setattr(storage, "create", lambda path, scratch: written.append(path) or real_create(path, scratch))
        cli(*job(folder), "--workers", 3)
        return written

    return call


@contextlib.contextmanager
def ignoring_ctrl_c():
    """As a background job of a shell does. A child inherits that."""
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def finish(process, status):
    output = process.communicate(timeout=90)[0]
    assert process.returncode == status, output
    return output


@pytest.fixture(scope="module")
def unbroken(start, tmp_path_factory):
    finish(start(folder := tmp_path_factory.mktemp("unbroken")), 0)
    return data_files(folder / "out"), (folder / "log").read_text().splitlines()


@pytest.mark.kills
@pytest.mark.parametrize(
    ("fault", "status", "message", "reused"),
    [
        (("SIGKILL", "/parts/", 6), -9, None, "/parts/"),
        (("SIGKILL", "/receipts/", 6), -9, None, "/parts/"),
        (("SIGKILL", "accounts.json", 1), -9, None, "/parts/"),
        (("SIGKILL", "/passes/shuffle/", 3), -9, None, "/passes/shuffle/"),
        (("SIGKILL", "/data-", 3), -9, None, "/megatron-"),
        (("SIGKILL", "manifest.json", 1), -9, None, "/megatron-"),
        (("SIGKILL", "cleanup", 1), -9, None, "/megatron-"),
        (("full", "/parts/", 6), 1, "No space left on device", "/parts/"),
        (("full", "/data-", 3), 1, "No space left on device", "/megatron-"),
        (("SIGINT", "/parts/", 6), 130, "again to resume", "/parts/"),
    ],
    ids=lambda value: "-".join(map(str, value[:2])) if isinstance(value, tuple) else "",
)
def test_a_broken_run_resumes_to_the_same_bytes(start, resume, unbroken, tmp_path, fault, status, message, reused):
    with ignoring_ctrl_c():
        broken = start(tmp_path, "--workers", 1, fault=fault)
    output = finish(broken, status)
    first_line, *others = [line for line in output.splitlines() if not PROGRESS.match(line)]
    assert first_line.startswith("Reading 1 file")
    assert len(others) == (1 if message else 0), output
    assert all(message in line for line in others)
    assert (tmp_path / "out/manifest.json").exists() == (fault[1] == "cleanup")
    redone = resume(tmp_path)
    assert data_files(tmp_path / "out") == unbroken[0]
    assert sum(reused in path for path in redone) < sum(reused in path for path in unbroken[1])


def listening_addresses(pid):
    sockets = {os.readlink(link) for link in Path(f"/proc/{pid}/fd").iterdir() if link.exists()}
    rows = [
        line.split()
        for table in ("tcp", "tcp6")
        if (it := Path(f"/proc/net/{table}")).exists()
        for line in it.read_text().splitlines()[1:]
    ]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets}


def test_a_running_job_listens_on_loopback_and_holds_its_folder(start, tmp_path, cli, corpus, gpt2):
    process = start(tmp_path, fault=("hang", "/parts/", 6))
    try:
        while "hanging" not in (line := process.stdout.readline()):
            assert line
        addresses = listening_addresses(process.pid)
        assert addresses
        assert addresses <= LOOPBACK
        other = ["tokenize", corpus, "--tokenizer", gpt2, "--output", tmp_path / "out", "--on-error", "reject"]
        assert "Another tokenbeam is writing" in cli(*other, status=2)
    finally:
        process.kill()
        process.communicate()
    assert "unfinished run of another job" in cli(*other, status=2)
    assert "its job is unfinished" in cli("verify", tmp_path / "out", status=1)
    assert "read 251 = written 250" in cli(*other, "--overwrite")


OWN_PIPELINE = """
import sys
import apache_beam as beam
from beam_pipelines import pipeline_options

def wait(_):
    print("running", flush=True)
    sys.stdin.read()

with beam.Pipeline(options=pipeline_options(direct_num_workers=2, direct_running_mode="multi_threading")) as p:
    p | beam.Impulse() | beam.Map(wait)
"""


def test_a_pipeline_with_our_options_listens_on_loopback():
    with subprocess.Popen(
        [sys.executable, "-c", OWN_PIPELINE], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        assert process.stdout.readline() == b"running\n"
        addresses = listening_addresses(process.pid)
        process.communicate()
    assert addresses
    assert addresses <= LOOPBACK


def test_what_a_finished_folder_does_with_each_kind_of_run(tmp_path, cli, gpt2):
    tokenizer = shutil.copytree(gpt2, tmp_path / "gpt2")
    source = write(tmp_path / "in/a.jsonl", jsonl(["a"]))
    command = ["tokenize", source.parent, "--tokenizer", tokenizer, "--output", tmp_path / "out"]
    cli(*command)
    assert "Nothing to do" in cli(*command, "--workers", 1)
    assert 'WriteDataset.format (null, now "bin")' in cli(*command, "--format", "bin", status=2)
    write(tokenizer / "tokenizer.json", (gpt2 / "tokenizer.json").read_bytes() + b" ")
    assert "the tokenizer's bytes" in cli(*command, status=2)
    write(tmp_path / "in/b.jsonl", jsonl(["b"]))
    assert "the inputs (1 files" in cli(*command, status=2)
    assert "written 2" in cli(*command, "--overwrite")
    os.utime(source, (0, 0))
    assert "names or times" in cli(*command, status=2)


def test_a_job_that_its_data_stopped_can_be_changed_without_overwrite(corpus, gpt2, tmp_path, cli, small_work_units):
    command = ["tokenize", corpus, "--tokenizer", gpt2, "--output", tmp_path, "--on-error", "reject"]
    assert "line 251" in cli(*command, "--max-reject-rate", 0, status=1)
    assert "rejected 1" in cli(*command)


def function_config(folder, function, corpus, more=""):
    steps = f"""
    - {{type: ReadJsonl, config: {{path: {corpus}, on_error: reject}}}}
    - {{type: Tokenize, config: {{columns: text, tokenization_fn: "{function}"{more}}}}}
    - {{type: WriteDataset, config: {{path: {folder}/out, format: jsonl}}}}"""
    return write(folder / "a.yaml", f"pipeline:\n  type: chain\n  transforms:{steps}")


def test_a_function_is_reused_only_with_a_version(corpus, tmp_path, cli):
    cli("run", function_config(tmp_path, "builtins:str.split", corpus))
    assert "cannot be shown to be this job's" in cli("run", tmp_path / "a.yaml", status=2)
    cli("run", function_config(tmp_path, "builtins:str.split", corpus, ", version: 1"), "--overwrite")
    assert "Nothing to do" in cli("run", tmp_path / "a.yaml")


def test_two_runs_at_one_folder_leave_one_whole_dataset_or_none(tmp_path, gpt2, cli, small_work_units, monkeypatch):
    """The second runs from start to end while the first has staged a part, on a file system without locks."""
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    first, second = (write(tmp_path / f"{n}.jsonl", jsonl(sentences(100, seed=n))) for n in (1, 2))
    command = [
        sys.executable,
        "-m",
        "beam_pipelines",
        "tokenize",
        second,
        "--tokenizer",
        gpt2,
        "--output",
        tmp_path / "out",
    ]

    def interfere(table):
        if list((tmp_path / "out").glob("*/*/receipts/*")) and not (tmp_path / "out/manifest.json").exists():
            subprocess.run(command, check=True)
        return table

    with fails("already holds a finished dataset"):
        run(ReadJsonl(first), MapBatches(interfere), ByteBPEEncode(gpt2, eos=True), WriteDataset(tmp_path / "out"))
    assert "match their source" in cli("verify", tmp_path / "out", "--resample", 100)
    assert open_dataset(tmp_path / "out").source(0)["file"] == str(second)


def run_in_processes(config, workers=2):
    command = [
        sys.executable,
        "-m",
        "beam_pipelines",
        "run",
        config,
        f"--workers={workers}",
        "--direct_running_mode=multi_processing",
    ]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_worker_processes_give_the_same_bytes(corpus, gpt2, tmp_path, cli):
    for name in ("threads", "processes"):
        flags = ["--tokenizer", gpt2, "--output", tmp_path / name, *ARRANGING]
        write(tmp_path / f"{name}.yaml", cli("tokenize", corpus, *flags, "--print-config"))
    cli("run", tmp_path / "threads.yaml")
    finish(run_in_processes(tmp_path / "processes.yaml"), 0)
    assert data_files(tmp_path / "threads") == data_files(tmp_path / "processes")
    assert manifest_of(tmp_path / "threads")["run"] == manifest_of(tmp_path / "processes")["run"]


@pytest.mark.kills
def test_a_dead_worker_fails_the_job(corpus, tmp_path):
    write(tmp_path / "fatal.py", "import os\n\ndef die(text):\n    os.kill(os.getpid(), 9)\n")
    assert "A worker died" in finish(run_in_processes(function_config(tmp_path, "fatal:die", corpus)), 1)


@pytest.mark.kills
def test_workers_do_not_outlive_a_killed_launcher(corpus, tmp_path):
    write(
        tmp_path / "slow.py",
        "import time\n\ndef wait(text):\n    open(__file__ + '.started', 'w')\n    time.sleep(200)\n",
    )
    process = run_in_processes(function_config(tmp_path, "slow:wait", corpus), workers=1)
    while not (tmp_path / "slow.py.started").exists():
        assert process.poll() is None
        time.sleep(0.1)
    process.send_signal(signal.SIGKILL)
    # The output ends only when the worker, which shares it, has gone. It must add nothing to it.
    assert [line for line in finish(process, -9).splitlines()[1:] if not PROGRESS.match(line)] == []
