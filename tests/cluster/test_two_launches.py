"""Of two launches into one folder of a bucket, one is refused or stopped, and their files never mix."""

import concurrent.futures
import contextlib
import os
import signal
import subprocess
import sys
import threading

import pytest

from tests.cluster.conftest import put, stored_files
from tests.cluster.rig.gateway import Gateway
from tests.faults.conftest import SMALL_TOKENIZER
from tests.support.corpora import jsonl, sentences, write
from tests.support.pipelines import fails, run
from transforms import ByteBPEEncode, ConfigError, ReadJsonl, WriteDataset, storage
from transforms.storage import remote
from transforms.writer import locks, resume
from transforms.writer.launch import Claim, Launch, write_claim
from transforms.writer.output import OutputSpec
from transforms.writer.workspace import Workspace

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("small_work_units")]

BUSY = "Another tokenbeam is writing to"


@pytest.fixture(autouse=True)
def short_lease(monkeypatch):
    monkeypatch.setattr(locks, "SECONDS_TO_LAPSE", 2.0)


@pytest.fixture
def command(tmp_path):
    def words(seed, output):
        source = tmp_path / f"{seed}.jsonl"
        if not source.exists():
            write(source, jsonl(sentences(100, seed)))
        return ["tokenize", source, "--tokenizer", SMALL_TOKENIZER, "--shard-tokens", 3000, "--output", output]

    return words


def in_python(source, output):
    run(ReadJsonl(source), ByteBPEEncode(SMALL_TOKENIZER, eos=True), WriteDataset(output, shard_tokens=3000))


def test_of_many_that_ask_at_once_one_gets_the_lease(s3, monkeypatch):
    """All have found it missing, or lapsed, before any of them writes."""
    askers, put_if = 8, remote.put_if
    together = threading.Barrier(askers)

    def put_together(*arguments):
        if threading.current_thread().name.startswith("asker"):
            together.wait()
        put_if(*arguments)

    def ask(folder):
        with contextlib.ExitStack() as held:
            try:
                held.enter_context(locks.locking(folder))
            except ConfigError:
                return False
            finally:
                together.wait()
            return True

    monkeypatch.setattr(remote, "put_if", put_together)
    put(f"{s3}/0/{locks.LEASE}", b"a dead holder's")
    with concurrent.futures.ThreadPoolExecutor(askers, "asker") as pool:
        assert [sum(pool.map(ask, [f"{s3}/{number}"] * askers)) for number in range(8)] == [1] * 8
    assert stored_files(s3) == {}


def test_a_put_on_s3_has_its_condition(s3):
    path = f"{s3}/a"
    remote.put_if(path, b"gone", "0" * 32)
    remote.put_if(path, b"first", None)
    first = remote.download(path)
    for content, version in [(b"late", None), (b"second", first.version), (b"stale", first.version)]:
        remote.put_if(path, content, version)
    assert (first.data, storage.read_bytes(path)) == (b"first", b"second")


def test_so_has_one_on_gcs(gcs, use_environment):
    """The emulator ignores conditions, so this looks at the requests, and gives the refusal itself."""
    with Gateway(os.environ["STORAGE_EMULATOR_HOST"]) as gateway:
        use_environment({"STORAGE_EMULATOR_HOST": gateway.endpoint})
        remote.put_if(f"{gcs}/a", b"first", None)
        version = remote.download(f"{gcs}/a").version
        gateway.interfere = lambda request: 412 if request.method == "POST" else None
        remote.put_if(f"{gcs}/a", b"second", version)
        assert storage.read_bytes(f"{gcs}/a") == b"first"
    conditions = [request.query["ifGenerationMatch"] for request in gateway.requests if request.method == "POST"]
    assert conditions == [["0"], [version or "0"]]


def test_a_server_without_conditions_still_gives_the_lease(s3, gateway):
    gateway.interfere = lambda request: 501 if "If-None-Match" in request.headers else None
    with locks.locking(s3):
        assert list(stored_files(s3)) == [locks.LEASE]


def test_a_live_holder_keeps_others_out(bucket, command, cli):
    out = f"{bucket}/out"
    with locks.locking(out):
        assert BUSY in cli(*command(1, out), "--overwrite", status=2)
        with pytest.raises(ConfigError, match=BUSY):
            in_python(command(1, out)[1], out)
        assert list(stored_files(out)) == [locks.LEASE]
    cli(*command(1, out))
    assert not [name for name in stored_files(out) if "staging" in name]


@contextlib.contextmanager
def frozen_at(path_part, words, gateway):
    """The command, stopped by a signal just after it has sent such a file."""
    has_stopped = threading.Event()

    def freeze(request):
        if request.method == "PUT" and path_part in request.path and not has_stopped.is_set():
            process.send_signal(signal.SIGSTOP)
            has_stopped.set()
            return 503
        return None

    small = (
        "from transforms.inputs import work_units as w; w._MB = 256; from beam_pipelines.__main__ import main; main()"
    )
    gateway.interfere = freeze
    process = subprocess.Popen([sys.executable, "-c", small, *map(str, words), "--workers=1"], stderr=subprocess.PIPE)
    try:
        assert has_stopped.wait(100)
        yield process
    finally:
        with process:
            process.kill()


def test_a_killed_command_is_resumed(s3, gateway, command, cli, tmp_path):
    cli(*command(1, tmp_path / "out"))
    with frozen_at("megatron-00001", command(1, f"{s3}/out"), gateway):
        pass
    gateway.requests.clear()
    cli(*command(1, f"{s3}/out"))
    assert stored_files(f"{s3}/out") == stored_files(tmp_path / "out")
    assert not [request for request in gateway.requests if request.method == "PUT" and "/parts/" in request.path]


@pytest.mark.parametrize("path_part", ["/receipts/", "/done/"])
def test_a_command_that_wakes_after_it_has_lost_the_folder_stops(s3, gateway, command, cli, tmp_path, path_part):
    cli(*command(2, tmp_path / "out"))
    with frozen_at(path_part, command(1, f"{s3}/out"), gateway) as sleeper:
        gateway.interfere = lambda request: 403 if request.method == "PUT" and "manifest" in request.path else None
        assert "was denied" in cli(*command(2, f"{s3}/out"), "--overwrite", status=1)
        gateway.interfere = lambda request: None
        gateway.requests.clear()
        sleeper.send_signal(signal.SIGCONT)
        assert b"Another job has taken over" in sleeper.communicate()[1]
    # Only the request that was under way is sent again.
    assert [path_part in request.path for request in gateway.requests if request.method in ("PUT", "POST")] == [True]
    cli(*command(2, f"{s3}/out"))
    assert stored_files(f"{s3}/out") == stored_files(tmp_path / "out")


def test_a_pipeline_in_python_takes_the_folder_from_another_but_not_from_a_cluster_s_job(s3, command, cli):
    out, source = f"{s3}/out", command(1, "")[1]
    earlier = Launch.of(OutputSpec(out))
    resume.start(earlier, None)
    resume.record_submission(earlier, {"service": "flink"})
    with fails("A job on a cluster may still be writing"):
        in_python(source, out)

    write_claim(out, Claim(earlier.run, earlier.id, earlier.staging_name, holds_lock=False))
    in_python(source, out)
    with fails("another job wrote"), Workspace(earlier, OutputSpec(out)).publish("megatron-00000.bin") as file:
        file.write(b"late")
    assert "verifies" in cli("verify", out)
