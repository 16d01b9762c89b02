"""What SlurmRunner refuses before it starts anything, and the tunnels between its nodes."""

import io
import socket

import pytest

from beam_pipelines import pipeline_options, run
from beam_pipelines.runners.slurm import allocation, node, steps
from beam_pipelines.runners.slurm.tunnels import LOOPBACK, Tunnels, in_background, place_calls
from tests.faults.conftest import SMALL_TOKENIZER
from tests.support.corpora import jsonl, write
from transforms import ConfigError


@pytest.fixture
def tokenize(cli, tmp_path):
    source = write(tmp_path / "a.jsonl", jsonl(["a"]))
    command = ["tokenize", source, "--tokenizer", SMALL_TOKENIZER, "--runner=SlurmRunner"]
    return lambda *flags, output=tmp_path / "out": cli(*command, "--output", output, *flags, status=2)


def test_all_that_cannot_work_is_reported_together(tokenize, monkeypatch):
    monkeypatch.delenv("SLURM_JOB_NUM_NODES", raising=False)
    error = tokenize("--detach", output="s3://bucket/out")
    problems = ["s3://bucket/out is on no disk", "not inside a Slurm allocation", "--detach would end"]
    assert [problem for problem in problems if problem not in error] == []


def test_a_pipeline_of_your_own_is_refused():
    with pytest.raises(ConfigError, match="runs only the tokenbeam command's jobs"):
        pipeline_options(["--runner=SlurmRunner"])
    chain = [{"type": "ReadJsonl", "config": {"path": "a"}}, {"type": "WriteDataset", "config": {"path": "b"}}]
    with pytest.raises(ConfigError) as refusal:
        run({"pipeline": {"type": "chain", "transforms": chain}}, beam_options=["--runner=SlurmRunner"])
    assert "runs only the tokenbeam command's jobs" in refusal.value.details[0]


def test_a_report_is_found_after_output_that_lacks_its_line_s_end():
    lines = io.StringIO(f'done\nloading...{node.REPORT}{{"status": 0}}\n')
    assert allocation._next_report(lines) == ("done\nloading...", {"status": 0})


def test_inside_a_step_only_those_that_slurm_was_asked_about_have_ended(monkeypatch):
    monkeypatch.setenv(steps.OWN_STEP, "9.0")
    monkeypatch.setenv(steps.ENDED_STEPS, "7.0 9.0")
    assert [steps.is_running(None, step) for step in ("7.0", "8.0", "9.0")] == [False, True, False]


def test_what_is_not_installed_is_named(tokenize, tmp_path, monkeypatch):
    for name, value in {"SLURM_JOB_NUM_NODES": 2, "PATH": "", "JAVA_HOME": tmp_path, "FLINK_HOME": tmp_path}.items():
        monkeypatch.setenv(name, str(value))
    assert "Flink needs Java 17" in tokenize()
    write(tmp_path / "bin/java", "").chmod(0o755)
    assert f"FLINK_HOME is {tmp_path}, which has no lib/flink-dist-*.jar" in tokenize()
    write(tmp_path / "lib/flink-dist-1.12.0.jar", "")
    assert f"but {tmp_path}/lib has Flink 1.12" in tokenize()
    assert not (tmp_path / "out").exists()


def echo(listener):
    while True:
        with listener.accept()[0] as caller:
            while data := caller.recv(1 << 16):
                caller.sendall(data)


@pytest.mark.parametrize(
    ("secret", "is_offered", "gets_through"), [("ours", True, True), ("guessed", True, False), ("ours", False, False)]
)
def test_a_gate_leads_only_to_its_own_ports_and_only_with_the_secret(secret, is_offered, gets_through):
    """Both nodes share a loopback here, so the calling node's end is used without its listener."""
    server, gate = socket.create_server((LOOPBACK, 0)), socket.create_server((LOOPBACK, 0))
    port, (line, far_end) = server.getsockname()[1], socket.socketpair(type=socket.SOCK_SEQPACKET)
    in_background(echo, server)
    in_background(place_calls, line, [gate.getsockname()])
    Tunnels("ours", far_end).let_in(gate, [port] if is_offered else [])
    sent, received = bytes(range(256)) * 100, b""
    with Tunnels(secret, far_end).call(0, port) as tunnel:
        if gets_through:
            tunnel.sendall(sent)
            tunnel.shutdown(socket.SHUT_WR)
        while data := tunnel.recv(1 << 16):
            received += data
    assert received == (sent if gets_through else b"")
