"""What the launcher does for a cluster, as far as no cluster is needed to see it."""

import socket

import pytest

from beam_pipelines import pipeline_options
from beam_pipelines.display import progress
from beam_pipelines.errors import JobFailed
from beam_pipelines.runners.reports import explain_cluster_failure
from tests.support.corpora import jsonl, sentences, write
from transforms import DataError
from transforms.storage.shipping import ShippedFile
from transforms.tokenization import shipping
from transforms.tokenization.file_choice import find_files
from transforms.writer import resume, status
from transforms.writer.launch import Launch
from transforms.writer.receipts import ReceiptsName

PREINSTALLED = "--experiments=tokenbeam_preinstalled"


@pytest.fixture
def closed_address():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture
def tokenize(cli, tmp_path, gpt2):
    source = write(tmp_path / "a.jsonl", jsonl(sentences(5)) + b"broken\n")
    return lambda *flags, status: cli(
        "tokenize", source, "--tokenizer", gpt2, "--output", tmp_path / "out", *flags, status=status
    )


def test_a_master_gets_a_jar_that_carries_the_staged_files(closed_address):
    options = pipeline_options(["--runner=FlinkRunner", f"--flink_master={closed_address}/", PREINSTALLED])
    given = options.get_all_options()
    assert (given["flink_submit_uber_jar"], given["flink_master"]) == (True, f"http://{closed_address}")


def test_a_plan_needs_no_cluster(cli, tmp_path, gpt2, closed_address):
    flags = ["--tokenizer", gpt2, "--output", tmp_path / "out", "--print-config"]
    config = write(tmp_path / "a.yaml", cli("tokenize", write(tmp_path / "a.jsonl", jsonl(["a"])), *flags))
    flink = ["--runner=FlinkRunner", f"--flink_master={closed_address}", "--environment_type=EXTERNAL"]
    assert "tokens" in cli("plan", config, *flink)
    assert "There is no Flink cluster at" in cli("run", config, *flink, status=2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--runner=FlinkRunner", "--detach"], "--detach would end the LOOPBACK workers"),
        (["--runner=SparkRunner", "--environment_type=EXTERNAL", "--detach"], "--detach would end the job server"),
        (["--runner=FlinkRunner", "--flink_master=localhost:8081"], "a.jsonl is local, so the workers cannot see it"),
        (["--dry_run"], "--dry_run is for Dataflow"),
        (["--runner=FlinkRunner", "--dry_run=true"], "--dry_run is for Dataflow"),
    ],
)
def test_what_cannot_work_is_refused(tokenize, tmp_path, flags, message):
    assert message in tokenize(*flags, status=2)
    assert not (tmp_path / "out").exists()


def test_show_gives_a_failed_job_s_progress_and_error(tokenize, cli, tmp_path):
    tokenize(status=1)
    write(next(tmp_path.glob("out/_tokenbeam_staging/*/started")).with_name("receipts") / ".DS_Store", "")
    lines = cli("show", tmp_path / "out", status=1).splitlines()
    assert lines[0].endswith("has no manifest.json: its job is unfinished.")
    assert lines[1].startswith("  It has read 0 B of ")
    assert lines[2].startswith(f"  A worker reported: {tmp_path}/a.jsonl, line 6: broken JSON")


def test_show_passes_over_staging_that_another_version_left(cli, tmp_path):
    write(tmp_path / "out/_tokenbeam_staging/run/receipts/1-000000-0000.json", "{}")
    assert cli("show", tmp_path / "out", status=1).endswith("its job is unfinished.\n")


def test_the_time_left_counts_from_when_the_workers_start(tmp_path, monkeypatch, capsys):
    launch, clock = Launch(str(tmp_path), "run", "launch", "run"), [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])

    def line_at(seconds):
        clock[0] = seconds
        shown.update()
        return capsys.readouterr().err

    with progress.Progress([launch], 4000, waits_for_workers=True) as shown:
        assert line_at(100) == "Waiting for the workers to start\n"
        assert line_at(900).startswith("No worker has started in 15 min")
        status.record_start(launch, 0, 4000)
        assert line_at(1000) == "0 B of 4 kB\n"
        write(tmp_path / "_tokenbeam_staging/run" / ReceiptsName(0, 0, 0, 0, 1000, 500).unique_path(), "{}")
        assert line_at(1010) == "1 kB of 4 kB, 50 tokens/s, 30.0 s left\n"


@pytest.mark.parametrize("place", ["staged", "image", "output"])
def test_a_worker_finds_the_tokenizer_wherever_it_was_left(gpt2, tmp_path, monkeypatch, place):
    launchers = shipping.ShippedTokenizer.of(find_files(gpt2))
    name = launchers.file.path.rpartition("/")[2]
    workers = shipping.ShippedTokenizer(
        launchers.sha256, ShippedFile(f"{tmp_path}/gone/{name}", (f"{tmp_path}/output",))
    )
    monkeypatch.setenv("SEMI_PERSISTENT_DIRECTORY", str(tmp_path))
    monkeypatch.setattr("transforms.storage.shipping._PREBUILT_IMAGE_FOLDER", f"{tmp_path}/image")
    monkeypatch.setattr(shipping, "_loaded", {})
    with pytest.raises(DataError, match="The tokenizer did not reach this worker"):
        workers.load()
    launchers.file.copy_to(f"{tmp_path}/{place}")
    assert workers.load().decode([15496, 995]) == "Hello world"


@pytest.mark.parametrize(
    ("report", "start"),
    [
        ("Pipeline j failed in state CANCELLED: unknown error", "The job was cancelled"),
        ("JobException: x\nCaused by: a.NoResourceAvailableException: y", "The cluster has too few free slots"),
        ("TimeoutException: Heartbeat of TaskManager with id 2 timed out.", "A TaskManager died"),
        ('java.io.IOException: Cannot run program "docker": error=2', "The workers could not be started"),
        ("JobException: x\n\tat a.B\nCaused by: java.io.IOException: Full\n\tat c.D", "The job failed: java.io.IOEx"),
        (
            "Traceback (most recent call last):\n  ...\nConnectionError: Reading s3://b/k failed: Connection refused",
            "The job failed: ConnectionError: Reading s3://b/k failed",
        ),
    ],
)
def test_a_cluster_s_report_becomes_one_message(report, start):
    explained = explain_cluster_failure(RuntimeError(report), "localhost:50000")
    assert isinstance(explained, JobFailed)
    assert str(explained).startswith(start)


def test_a_worker_that_sees_another_output_folder_stops(tokenize, tmp_path, monkeypatch):
    monkeypatch.setattr(resume, "take_folder", lambda *_: None)  # as if it were on the launcher's disk alone
    assert f"Error: A worker cannot see {tmp_path}/out" in tokenize(status=1)
