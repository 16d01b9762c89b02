"""Dataflow's dry run, and submission to a mock of its service. Nothing here runs on Dataflow."""

import http.server
import io
import json
import os
import re
import subprocess
import tarfile
import threading
import traceback
import uuid

import pytest

from beam_pipelines import pipeline_options
from beam_pipelines.runners.cluster_options import job_name
from tests.cluster.conftest import put
from tests.cluster.rig.gateway import Gateway
from tests.cluster.rig.processes import ROOT, bare_environment
from tests.support.corpora import jsonl, write
from tests.support.vocabularies import all_pairs, write_tokenizer
from transforms import ConfigError, storage
from transforms.errors import DataError, Place
from transforms.steps.workers import reporting_failure
from transforms.storage import remote

pytestmark = pytest.mark.cluster

PREINSTALLED = "--experiments=tokenbeam_preinstalled"


def dataflow_command(source, *more):
    variables = {"input": source, "output": "gs://bucket/out", "project": "my-project", "temp": "gs://bucket/temp"}
    return [
        "run",
        ROOT / "configs/dataflow.yaml",
        *(f"--var={name}={it}" for name, it in variables.items()),
        "--no_auth",
        *more,
    ]


def test_everything_that_is_missing_is_reported_together(cli, tmp_path):
    source = write(tmp_path / "a.jsonl", "")
    error = cli(
        "tokenize", source, "--tokenizer", "openai-community/gpt2", "--output", "o", "--runner=DataflowRunner", status=2
    )
    assert [
        it for it in ("--project", "--region", "--temp_location", "a.jsonl is local", "/o is local") if it not in error
    ] == []
    with pytest.raises(ConfigError, match="--job_endpoint"):
        pipeline_options(["--runner=PortableRunner"])
    in_containers = pipeline_options(["--runner=FlinkRunner", "--environment_type=DOCKER"])
    assert os.path.isfile(in_containers.get_all_options()["setup_file"])


@pytest.mark.parametrize("flag", ["--dry_run", "--dry_run=true"])
def test_a_dry_run(gcs, cli, flag):
    source = put(f"{gcs}/in/a.jsonl", jsonl(["a"]))
    assert "dry run passed" in cli(*dataflow_command(source, flag, PREINSTALLED))
    assert list(storage.list_tree(f"{gcs}/out")) == []


class MockDataflow(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.answer({"clientRequestId": "another"} if self.server.name_is_taken else {})

    def do_GET(self):
        message = {"messageText": self.server.error, "messageImportance": "JOB_MESSAGE_ERROR", "id": "1"}
        messages = [message | {"time": "2026-01-01T00:00:00Z"}] if self.server.error else []
        self.answer({"jobMessages": messages} if "/messages" in self.path else {})
        if messages and "/messages" in self.path:
            self.server.state = "FAILED"

    def answer(self, fields):
        job = {"id": "job-1", "projectId": "my-project", "currentState": f"JOB_STATE_{self.server.state}"}
        reply = json.dumps(job | fields).encode()
        self.send_response(404 if self.command == "GET" and self.server.state == "FORGOTTEN" else 200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


@pytest.fixture
def service():
    with http.server.HTTPServer(("127.0.0.1", 0), MockDataflow) as server:
        server.requests, server.state, server.error, server.name_is_taken = [], "PENDING", None, False
        server.flag = f"--dataflow_endpoint=http://localhost:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def submit(gcs, service, cli):
    source = put(f"{gcs}/in/a.jsonl", jsonl(["a"]))
    return lambda *flags, **how: cli(*dataflow_command(source, service.flag, PREINSTALLED, *flags), **how)


def test_the_request_has_the_name_and_the_size(submit, service):
    submit("--detach", "--workers", 300, "--dry_run=false")
    job = json.loads(service.requests[0])
    (pool,) = job["environment"]["workerPools"]
    assert job["name"] == job_name("gs://bucket/out")
    assert (pool["numWorkers"], pool["autoscalingSettings"]["maxNumWorkers"]) == (300, 300)


@pytest.mark.parametrize("folder", ["out", "C4_en.v2", "東京", "-", "9" * 300])
def test_a_job_s_name_is_one_that_dataflow_takes(folder):
    assert re.fullmatch("[a-z]([-a-z0-9]{0,61}[a-z0-9])?", job_name(f"gs://bucket/{folder}"))
    assert job_name(f"gs://bucket/{folder}") != job_name(f"gs://other/{folder}")


def test_the_same_command_is_refused_while_its_job_runs(submit, service, cli, gcs):
    submit("--detach")
    assert "A job is still writing to gs://bucket/out" in submit("--detach", status=2)
    assert "No worker has started on it.\n  It is still running: https://" in cli("show", f"{gcs}/out", status=1)
    for service.state in ("FAILED", "FORGOTTEN"):
        assert "Submitted" in submit("--detach")
    assert len(service.requests) == 3


def test_so_is_a_config_that_is_no_chain(gcs, service, cli, tmp_path):
    command = dataflow_command(put(f"{gcs}/in/a.jsonl", jsonl(["a"])), service.flag, PREINSTALLED, "--detach")
    config = command[1].read_text()
    reader = config[config.index("    - type: ReadJsonl") : config.index("    - type: ByteBPE")]
    command[1] = write(
        tmp_path / "a.yaml",
        config.replace(reader, "    - {type: Create, config: {elements: [{text: {{ input | tojson }} }]}}\n"),
    )
    cli(*command)
    assert "A job is still writing to gs://bucket/out" in cli(*command, status=2)


def test_a_name_that_is_taken(submit, service):
    service.name_is_taken = True
    assert submit(status=2).endswith(
        "Error: Dataflow is already running a job of this name. Wait for it, or cancel it.\n"
    )


def test_a_failed_job_gives_the_worker_s_one_line(submit, service):
    with pytest.raises(DataError) as caught, reporting_failure():
        raise DataError("bad", place=Place("a", "line", 3))
    service.state, service.error = "RUNNING", "".join(traceback.format_exception(caught.value))
    assert submit(status=1).endswith("Error: a, line 3: bad\n")


@pytest.mark.parametrize("flags", [["--dry_run"], []])
def test_a_missing_role_is_named_before_anything_is_submitted(submit, service, use_environment, flags):
    with Gateway(os.environ["STORAGE_EMULATOR_HOST"]) as gateway:
        use_environment({"STORAGE_EMULATOR_HOST": gateway.endpoint})
        gateway.interfere = lambda request: 403 if request.path.endswith("/b/bucket") else None
        assert re.search(r"storage\.buckets\.get .* roles/storage\.bucketViewer", submit(*flags, status=2))
        assert "gs://typo/a, whose bucket does not exist" in submit(*flags, "--staging_location=gs://typo/a", status=2)
        assert (service.requests, list(storage.list_tree("gs://bucket/out"))) == ([], [])


def test_a_template_is_refused(submit):
    assert "--template_location cannot work" in submit("--template_location=gs://bucket/template", status=2)


def test_a_large_job_is_a_small_request_with_an_sdist_that_builds(
    gcs, service, cli, tmp_path, monkeypatch, quick_compiler
):
    real = remote.list_prefix
    many = [storage.FileInfo(f"{gcs}/in/{uuid.uuid4()}.jsonl", 10**9, "1") for _ in range(50_000)]
    monkeypatch.setattr(remote, "list_prefix", lambda prefix: iter(many) if prefix == f"{gcs}/in/" else real(prefix))
    tokens = [*all_pairs(), *(b"#%d" % n for n in range(10, 185_000)), b"<eos>"]
    tokenizer = write_tokenizer(tmp_path / "large", tokens=tokens)
    write(tmp_path / "large/tokenizer_config.json", '{"eos_token": "<eos>"}')
    command = dataflow_command(f"{gcs}/in", "--detach")
    command[1] = write(tmp_path / "a.yaml", command[1].read_text().replace("openai-community/gpt2", str(tokenizer)))
    output = cli(*command, service.flag)
    assert "/dataflow/jobs/us-central1/job-1?project=my-project" in output
    staged = {file.path.rpartition("/")[2]: file for file in storage.list_tree(f"{gcs}/temp")}
    assert len(tokens) > 250_000
    assert len(service.requests[0]) + staged["pipeline.pb"].size < 1_000_000
    assert any(name.startswith("tokenizer-") for name in staged)

    with tarfile.open(fileobj=io.BytesIO(storage.read_bytes(staged["workflow.tar.gz"].path))) as sdist:
        sdist.extractall(tmp_path / "sdist", filter="data")
    (source,) = (tmp_path / "sdist").iterdir()
    python = bare_environment(tmp_path / "worker") / "python"
    subprocess.run(
        [python, "setup.py", "-q", "build_ext", "--inplace"],
        cwd=source,
        check=True,
        env=os.environ | {"PYTHONPATH": ""},
    )
    subprocess.run([python, "-c", "import transforms.tokenization, transforms.steps.cast"], cwd=source, check=True)
