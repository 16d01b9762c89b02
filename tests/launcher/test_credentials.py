"""What a URL holds of credentials is in no message and no file."""

import functools
import http.server
import socket
import threading
import traceback

import pytest

from beam_pipelines.errors import hiding_credentials
from tests.faults.conftest import SMALL_TOKENIZER
from tests.support.corpora import jsonl, write
from transforms import ByteBPEEncode, ConfigError, ReadJsonl, WriteDataset
from transforms.errors import WorkerFailure
from transforms.steps.workers import reporting_failure
from transforms.storage.credentials import without_credentials
from transforms.tokenization import load_tokenizer
from transforms.tokenization.file_choice import find_files
from transforms.tokenization.files import TokenizerFiles
from transforms.writer import resume, status
from transforms.writer.launch import Launch
from transforms.writer.output import OutputSpec

SECRET = "hunter2"


@pytest.fixture
def closed():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture
def served():
    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=SMALL_TOKENIZER.parent)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def files_with_the_secret(folder):
    return [path for path in folder.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("url", "bare"),
    [
        ("https://me:hunter2@host/v.json", "https://host/v.json"),
        ("s3://key:hunter2/hunter2+x@bucket/a?.tar", "s3://bucket/a?.tar"),
        ("http://me:hunter2@hunter2@host:80/v.json?a=1&token=hunter2", "http://host:80/v.json"),
        ("Reading 'azfs://a/b?sig=hunter2' failed.", "Reading 'azfs://a/b' failed."),
        ("See https://host/v?token=hunter2.", "See https://host/v."),
        ("https://host/v?hunter2", "https://host/v"),
    ],
)
def test_both_are_found_wherever_the_url_stands(url, bare):
    assert without_credentials(url) == bare
    assert SECRET not in hiding_credentials(url)


@pytest.mark.parametrize(
    "url", ["hf://datasets/a/b@v1/c", "http://host:8080/a@b", "gs://b/12:00/a@b", "s3://b/day=?/x=1"]
)
def test_an_ordinary_url_stays_as_it_is(url):
    assert without_credentials(url) == hiding_credentials(url) == url


@pytest.mark.parametrize(
    ("flag", "url", "message"),
    [
        ("--tokenizer", "http://me:hunter2@{closed}/tokenizer.json", "was given with a password"),
        ("--tokenizer", "http://{closed}/tokenizer.json?token=hunter2", "Cannot download"),
        ("--tokenizer", "http://{served}/missing.json?token=hunter2", "is missing"),
        ("--decontaminate", "http://{closed}/a.jsonl?token=hunter2", "only a tokenizer can be on the web"),
        ("--decontaminate", "s3://key:hunter2@bucket/a.jsonl", "was given with a password"),
        ("--output", "gs://key:hunter2@bucket/out", "was given with a password"),
    ],
)
def test_a_failure_under_verbose(cli, tmp_path, closed, served, flag, url, message):
    flags = {
        "--tokenizer": SMALL_TOKENIZER,
        "--output": tmp_path / "out",
        flag: url.format(closed=closed, served=served),
    }
    words = [f"{name}={value}" for name, value in flags.items()]
    printed = cli("tokenize", write(tmp_path / "a.jsonl", jsonl(["a"])), *words, "--verbose", status=2)
    assert message in printed
    assert SECRET not in printed


def test_the_refusal_of_an_input_names_it_as_it_was_typed(cli, tmp_path, closed):
    flags = ["--tokenizer", SMALL_TOKENIZER, "--output", tmp_path / "out"]
    printed = cli("tokenize", f"http://me:{SECRET}@{closed}/a.jsonl", *flags, status=2)
    assert f"http://{closed}/a.jsonl was given with a password" in printed


def test_a_config_and_a_cluster_s_address(cli, tmp_path, closed):
    flags = ["--tokenizer", SMALL_TOKENIZER, "--output", tmp_path / "out", "--print-config"]
    config = cli("tokenize", write(tmp_path / "a.jsonl", jsonl(["a"])), *flags)
    flink = (
        f"options: {{runner: FlinkRunner, environment_type: EXTERNAL, flink_master: 'http://me:{SECRET}@{closed}'}}\n"
    )
    for text, message in [
        (config.replace(str(SMALL_TOKENIZER), f"http://me:{SECRET}@{closed}/v.json"), "with a password"),
        (config + flink, "There is no Flink cluster"),
    ]:
        printed = cli("run", write(tmp_path / "a.yaml", text), "--verbose", status=2)
        assert message in printed
        assert SECRET not in printed


def test_a_job_whose_tokenizer_needs_a_token(cli, tmp_path, served):
    flags = ["--tokenizer", f"http://{served}/tokenizer.json?token={SECRET}", "--output", tmp_path / "out", "--verbose"]
    source = write(tmp_path / "a.jsonl", jsonl(["a"]) + b"broken\n")
    assert SECRET not in cli("tokenize", source, *flags, status=1)
    assert files_with_the_secret(tmp_path / "out") == []
    assert SECRET not in cli("tokenize", source, *flags, "--on-error", "reject", "--format", "datatrove")
    assert files_with_the_secret(tmp_path / "out") == []


def test_the_copy_of_such_a_tokenizer_for_the_workers(served):
    files = find_files(f"http://{served}/tokenizer.json?token={SECRET}")
    assert TokenizerFiles.unpack(files.pack()).name == f"http://{served}/tokenizer.json"


@pytest.mark.parametrize("given_to", [ReadJsonl, WriteDataset, ByteBPEEncode, load_tokenizer])
def test_a_password_in_python(given_to, closed):
    with pytest.raises(ConfigError, match="was given with a password") as caught:
        given_to(f"http://me:{SECRET}@{closed}/a.json")
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_a_worker_s_failure_and_a_submission(tmp_path):
    launch, url = Launch.of(OutputSpec(str(tmp_path))), f"http://me:{SECRET}@host/a?token={SECRET}"
    resume.start(launch, None)
    resume.record_submission(launch, {"address": url})
    with pytest.raises(RuntimeError) as caught, reporting_failure([launch]):
        raise RuntimeError(f"No answer from {url}") from OSError(f"{url} is down")
    report = "".join(traceback.format_exception(caught.value))
    assert WorkerFailure.enclosed_in(report) == status.recorded_failure(launch.staging)
    assert status.recorded_failure(launch.staging).reason == "RuntimeError: No answer from http://host/a"
    assert (SECRET in report, files_with_the_secret(tmp_path)) == (False, [])


@pytest.mark.parametrize("hide", [hiding_credentials, without_credentials])
def test_a_link_keeps_a_query_that_names_only_its_project(hide):
    link = "https://example.org/jobs/1?project=mine"
    assert hide(link) == link
    assert "secret" not in hide(f"{link}&token=secret")
