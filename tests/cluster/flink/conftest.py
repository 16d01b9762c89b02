import subprocess
import sys

import pytest

from tests.cluster.rig.flink import JOB_SERVER_JAR, Flink
from tests.support.corpora import jsonl, sentences, write

POOL = ["--runner=FlinkRunner", "--environment_type=EXTERNAL", "--environment_config=localhost:50000"]
PREINSTALLED = "--experiments=tokenbeam_preinstalled"
TOKENBEAM = [sys.executable, "-m", "beam_pipelines"]


def through_master(flink):
    return [*POOL, PREINSTALLED, f"--flink_master={flink.address}", f"--flink_job_server_jar={JOB_SERVER_JAR}"]


def through_job_server(flink, endpoint):
    return [*POOL, PREINSTALLED, f"--job_endpoint={endpoint}", f"--flink_master={flink.address}"]


def launch(flink, *command, status=0, more_environment=(), **options):
    """Gives all that the command printed. Its temporary files are out of the workers' sight."""
    piped = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    environment = flink.launcher_environment() | dict(more_environment)
    done = subprocess.run(list(map(str, command)), env=environment, timeout=400, **piped, **options)
    assert done.returncode == status, done.stdout
    return done.stdout


def started_cluster(folder, restarts):
    """Its worker pool has no boot loader, so nothing that Beam stages arrives."""
    with Flink(folder, restarts) as flink:
        flink.add_task_manager(slots=2)
        flink.wait_for_slots(2)
        yield flink


@pytest.fixture(scope="session")
def cluster_without_restarts(tmp_path_factory):
    yield from started_cluster(tmp_path_factory.mktemp("flink"), restarts=0)


@pytest.fixture
def flink(cluster_without_restarts):
    cluster_without_restarts.wait_for_slots(2)
    return cluster_without_restarts


@pytest.fixture(scope="session")
def job_endpoint(cluster_without_restarts):
    return cluster_without_restarts.start_job_server()


@pytest.fixture(params=["flink_master", "job_endpoint"])
def route(request, flink):
    if request.param == "flink_master":
        return through_master(flink)
    return through_job_server(flink, request.getfixturevalue("job_endpoint"))


@pytest.fixture
def tokenize(tmp_path, gpt2):
    """The arguments of a small job. Its input has one bad record."""
    write(tmp_path / "in/a.jsonl", jsonl(sentences(300)))
    write(tmp_path / "in/b.jsonl", jsonl(sentences(300, seed=1)) + b"broken\n")

    def arguments(output, on_error="reject"):
        return ["tokenize", tmp_path / "in", "--tokenizer", gpt2, "--output", tmp_path / output, "--on-error", on_error]

    return arguments
