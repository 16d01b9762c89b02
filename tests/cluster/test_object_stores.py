"""Whole jobs against a GCS emulator and moto, and submission to a mock of Dataflow."""

import collections
import http.server
import io
import json
import os
import subprocess
import sys
import tarfile
import threading
import uuid

import pytest

from beam_pipelines import pipeline_options
from tests.cluster.conftest import ROOT, bare_environment, free_port, serving
from tests.support.corpora import jsonl, write
from tests.support.pipelines import data_files
from tests.support.vocabularies import all_pairs, write_tokenizer
from transforms import ConfigError, remote_storage, storage
from transforms.inputs.listing import list_inputs

pytestmark = pytest.mark.cluster


@pytest.fixture(autouse=True)
def fresh_clients():
    remote_storage._clients.clear()


@pytest.fixture
def gcs(monkeypatch):
    from gcp_storage_emulator.server import create_server

    server = create_server("localhost", port := free_port(), in_memory=True, default_bucket="bucket")
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://localhost:{port}")
    server.start()
    yield "gs://bucket"
    server.stop()


@pytest.fixture
def s3(monkeypatch):
    import boto3

    port = free_port()
    settings = {
        "ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "ACCESS_KEY_ID": "test",
        "SECRET_ACCESS_KEY": "test",
        "DEFAULT_REGION": "us-east-1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    with serving([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], port, stderr=subprocess.DEVNULL):
        boto3.Session().client("s3").create_bucket(Bucket="bucket")
        yield "s3://bucket"


@pytest.fixture(params=["gcs", "s3"])
def bucket(request):
    return request.getfixturevalue(request.param)


def upload(folder, url):
    for path in folder.iterdir():
        with remote_storage.create(f"{url}/{path.name}") as stream:
            stream.write(path.read_bytes())
    return url


def remote_files(url):
    """As `data_files`, but without the rejects, which name their source."""
    names = [file.path.removeprefix(f"{url}/") for file in storage.list_tree(url)]
    return {name: storage.read_bytes(f"{url}/{name}") for name in names if not name.startswith(("manifest", "rejects"))}


def test_inputs_tokenizer_and_output_in_a_bucket(bucket, tmp_path, gpt2, cli, monkeypatch):
    from transforms.inputs import splits

    monkeypatch.setattr(splits, "_MB", 2048)
    write(tmp_path / "in/a[0].jsonl", jsonl(f"line {n} " * 9 for n in range(400)) + b"broken\n")
    common = ["--on-error", "reject", "--format", "megatron", "parquet"]
    cli("tokenize", tmp_path / "in", "--tokenizer", gpt2, "--output", tmp_path / "out", *common)
    source, tokenizer = upload(tmp_path / "in", f"{bucket}/in"), upload(gpt2, f"{bucket}/gpt2")
    cli("tokenize", f"{source}/*.jsonl", "--tokenizer", tokenizer, "--output", f"{bucket}/out", *common)
    assert remote_files(f"{bucket}/out") == remote_files(str(tmp_path / "out"))
    assert "line 401" in cli("rejects", f"{bucket}/out")
    assert "match their source" in cli("verify", f"{bucket}/out", "--resample", 5)
    cli("tokenize", f"{bucket}/out/data-00000.parquet", "--tokenizer", gpt2, "--output", tmp_path / "again")
    assert data_files(tmp_path / "again")["megatron-00000.bin"] == data_files(tmp_path / "out")["megatron-00000.bin"]


def test_a_brace_range_costs_a_listing_not_a_request_for_each_file(bucket, tmp_path, monkeypatch):
    for n in range(30):
        write(tmp_path / f"in/{n:02}.tar", "x")
    upload(tmp_path / "in", f"{bucket}/in")
    listings, real = [], remote_storage.list_prefix
    monkeypatch.setattr(remote_storage, "list_prefix", lambda prefix: listings.append(prefix) or real(prefix))
    assert len(list_inputs([f"{bucket}/in/{{00..29}}.tar"], [".tar"])) == 30
    assert len(listings) <= 3


def test_failed_writes_and_renames_and_repeated_bundles_change_nothing(
    bucket, archives, config_for, tmp_path, cli, monkeypatch
):
    """Every bundle runs twice, and each step's first attempts fail: in a write, and then between copy and delete."""
    from apache_beam.io.filesystems import FileSystems

    from transforms import write as writing

    cli("run", config_for(archives, tmp_path / "local"))
    real_create, real_rename, armed, struck = (
        remote_storage.create,
        remote_storage.rename,
        threading.local(),
        collections.Counter(),
    )

    def strike(fault):
        if getattr(armed, "fault", None) == fault:
            armed.fault = None
            struck[fault] += 1
            raise ConnectionError(fault)

    def create(path):
        stream = real_create(path)
        if getattr(armed, "fault", None) == "write":
            with stream:
                stream.write(b"half of it")
        strike("write")
        return stream

    def rename(source, target):
        if getattr(armed, "fault", None) == "rename":
            FileSystems.copy([source], [target])
        strike("rename")
        real_rename(source, target)

    def retried(function):
        def attempts(*arguments):
            for armed.fault in ("write", "rename", None):
                try:
                    return list(function(*arguments))
                except ConnectionError:
                    continue
            raise AssertionError

        return attempts

    monkeypatch.setattr(remote_storage, "create", create)
    monkeypatch.setattr(remote_storage, "rename", rename)
    monkeypatch.setattr(writing, "stage", retried(writing.stage))
    monkeypatch.setattr(writing.planning, "plan_files", retried(writing.planning.plan_files))
    monkeypatch.setattr(writing.Folder, "once", retried(writing.Folder.once))
    commit = retried(lambda *arguments, real=writing.planning.commit: [real(*arguments)])
    monkeypatch.setattr(writing.planning, "commit", lambda *arguments: commit(*arguments)[0])
    cli("run", config_for(upload(archives, f"{bucket}/in"), f"{bucket}/out"), "--direct_runner_bundle_repeat=1")
    assert min(struck["write"], struck["rename"]) >= 6
    assert remote_files(f"{bucket}/out") == remote_files(str(tmp_path / "local"))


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
    assert os.path.isfile(pipeline_options(["--runner=FlinkRunner"]).get_all_options()["setup_file"])


def test_a_dataflow_dry_run(gcs, cli, tmp_path):
    source = upload(write(tmp_path / "in/a.jsonl", jsonl(["a"])).parent, f"{gcs}/in")
    assert "dry run passed" in cli(*dataflow_command(source, "--dry_run=true"))
    assert list(storage.list_tree(f"{gcs}/out")) == []


class MockDataflow(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append(self.rfile.read(int(self.headers["Content-Length"])))
        reply = json.dumps({"id": "job-1", "projectId": "my-project", "currentState": "JOB_STATE_PENDING"}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)


def test_a_large_job_is_a_small_request_with_an_sdist_that_builds(gcs, cli, tmp_path, monkeypatch):
    real = remote_storage.list_prefix
    many = [storage.FileInfo(f"{gcs}/in/{uuid.uuid4()}.jsonl", 10**9, 0) for _ in range(50_000)]
    monkeypatch.setattr(
        remote_storage, "list_prefix", lambda prefix: iter(many) if prefix == f"{gcs}/in/" else real(prefix)
    )
    tokens = [*all_pairs(), *(b"#%d" % n for n in range(10, 185_000)), b"<eos>"]
    tokenizer = write_tokenizer(tmp_path / "large", tokens=tokens)
    write(tmp_path / "large/tokenizer_config.json", '{"eos_token": "<eos>"}')
    command = dataflow_command(f"{gcs}/in", "--detach")
    command[1] = write(tmp_path / "a.yaml", command[1].read_text().replace("openai-community/gpt2", str(tokenizer)))
    with http.server.HTTPServer(("127.0.0.1", 0), MockDataflow) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        output = cli(*command, f"--dataflow_endpoint=http://localhost:{server.server_port}")
        server.shutdown()
    assert "/dataflow/jobs/us-central1/job-1?project=my-project" in output
    staged = {file.path.rpartition("/")[2]: file for file in storage.list_tree(f"{gcs}/temp")}
    assert len(tokens) > 250_000
    assert len(server.requests[0]) + staged["pipeline.pb"].size < 1_000_000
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
    subprocess.run([python, "-c", "import transforms.tokenization, transforms.cast"], cwd=source, check=True)
