"""One node's task: a TaskManager and its workers, and on the first node the JobManager and the command too.

Flink runs any jar that it is sent, and the servers that Beam starts beside it take any caller, on every interface. So
all of them run in a network namespace of their own, where no other user can reach them. They also get a namespace of
process ids, so that none outlives this task.
"""

import contextlib
import fcntl
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from typing import NamedTuple, NoReturn

from transforms import storage

from ..options import available_cores
from ..standalone_flink import Installation, Settings
from . import steps
from .tunnels import LOOPBACK, Tunnels, in_background, place_calls

REPORT = "tokenbeam node: "
_WEB_PORT, _POOL_PORT, _JOB_MANAGER_PORTS, _FIRST_TASK_MANAGER_PORT = 8081, 5000, (6123, 6124), 10_000
FLINK_FLAGS = [
    "--runner=FlinkRunner",
    f"--flink_master={LOOPBACK}:{_WEB_PORT}",
    "--environment_type=EXTERNAL",
    f"--environment_config={LOOPBACK}:{_POOL_PORT}",
    "--experiments=tokenbeam_preinstalled",
    "--experiments=disable_logging_submission_environment",  # which runs pip
]
RUN_MODULE = [sys.executable, "-P", "-m"]  # not from the working directory, which may be a checkout that is not built
_UNSHARE = ["unshare", "--map-root-user", "--net", "--uts", "--pid", "--fork", "--kill-child"]
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_SECONDS_TO_START = 300
_PLAN = "plan.json"  # in the task's temporary folder, which is closed to other users


class Plan(NamedTuple):
    secret: str
    gates: list[tuple[str, int]]  # by rank
    command: list[str]


def _report(**content: object) -> None:
    print(REPORT + json.dumps(content), flush=True)


def _outside(rank: int, slots: int) -> int:
    host, trial = socket.gethostname(), subprocess.run([*_UNSHARE, "true"], capture_output=True, text=True)
    if trial.returncode:
        why = "Without them, other users could run their programs as you, through Flink."
        advice = "Ask the cluster's administrators to allow them, or run tokenbeam on one node, without this script."
        _report(problem=[f"{host} does not allow user and network namespaces ({trial.stderr.strip()}).", why, advice])
        return 0
    gate, (line, far_end) = socket.create_server(("", 0)), socket.socketpair(type=socket.SOCK_SEQPACKET)
    _report(rank=rank, host=host, port=gate.getsockname()[1], slots=slots)
    if not (planned := sys.stdin.readline()):
        return 0
    in_background(place_calls, line, [tuple(address) for address in Plan(*json.loads(planned)).gates])
    signal.signal(signal.SIGTERM, lambda *_: None)  # Slurm sends it to the inside too, whose files are removed here
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    environment |= {"TMPDIR": storage.temporary_folder(), "HF_HUB_OFFLINE": "1"}
    Path(storage.temporary_folder(), _PLAN).write_text(planned)
    passed = [gate.fileno(), far_end.fileno()]
    command = [*_UNSHARE, *RUN_MODULE, __spec__.name, host, *map(str, passed)]
    return subprocess.call(command, env=environment, pass_fds=passed)


def _ports_of(rank: int) -> tuple[int, ...]:
    """Gives the ports that other nodes call. The first two are the TaskManager's."""
    first = _FIRST_TASK_MANAGER_PORT + 2 * rank
    return first, first + 1, *(_JOB_MANAGER_PORTS if rank == 0 else ())


def _settings(rank: int, host: str) -> Settings:
    hosts = ("jobmanager.rpc.address", "jobmanager.bind-host", "taskmanager.host", "taskmanager.bind-host")
    return dict.fromkeys([*hosts, "rest.address", "rest.bind-address"], LOOPBACK) | {
        "rest.port": _WEB_PORT,
        "jobmanager.rpc.port": _JOB_MANAGER_PORTS[0],
        "blob.server.port": _JOB_MANAGER_PORTS[1],
        "taskmanager.resource-id": f"{host}-{rank}",
        "taskmanager.rpc.port": _ports_of(rank)[0],
        "taskmanager.data.port": _ports_of(rank)[1],
        "cluster.registration.error-delay": "1s",  # all servers start at once
        "metrics.fetcher.update-interval": 0,  # they are for the web page, and would need more ports
        "restart-strategy.type": "fixed-delay",
        "restart-strategy.fixed-delay.attempts": 3,
    }


class _Inside:
    """The first process of the namespaces. When it ends, the kernel kills all others."""

    def __init__(self, rank: int, host: str) -> None:
        self._rank, self._host, self._folder = rank, host, Path(os.environ["TMPDIR"])
        self._plan = Plan(*json.loads((self._folder / _PLAN).read_text()))

    def run(self, slots: int, gate: socket.socket, line: socket.socket) -> None:
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
        self._connect(gate, line)
        flink, settings = Installation.find(), _settings(self._rank, self._host)
        self._start("worker pool", [*RUN_MODULE, f"{__package__}.worker_pool", f"{LOOPBACK}:{_POOL_PORT}"])
        self._start("TaskManager", flink.task_manager(self._folder / "task-manager", slots, settings))
        if self._rank == 0:
            self._start("JobManager", flink.job_manager(self._folder / "job-manager", settings))
            in_background(self._run_command)
        sys.stdin.read()

    def _connect(self, gate: socket.socket, line: socket.socket) -> None:
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        socket.sethostname("localhost")  # Java looks its host's name up, and no name server is in reach
        tunnels = Tunnels(self._plan.secret, line)
        tunnels.let_in(gate, _ports_of(self._rank))
        for rank, (host, port) in enumerate(self._plan.gates):
            if rank == self._rank:
                continue
            try:
                if 0 in (rank, self._rank):
                    tunnels.connect_to_gate(rank).close()
            except OSError as error:
                self._fail(f"{self._host} cannot reach port {port} of {host}: {error}.")
            for port in _ports_of(rank):
                tunnels.lead_out(port, rank)

    def _start(self, name: str, command: list[str]) -> None:
        log = self._folder / f"{name}.log"
        with log.open("wb") as file:
            output = sys.stderr if "--verbose" in self._plan.command else file
            server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

        def watch() -> None:
            status = server.wait()
            time.sleep(1)  # if Slurm has stopped it, this process is next
            if status < 0:
                self._fail(f"The {name} on {self._host} was killed. The node may have run out of memory.")
            print(*log.read_text(errors="replace").splitlines()[-20:], sep="\n", file=sys.stderr, flush=True)
            self._fail(f"The {name} on {self._host} has ended with status {status}, after the lines above.")

        in_background(watch)

    def _fail(self, *problem: str) -> NoReturn:
        _report(problem=[*problem, "Queue the same command again to resume."])
        os._exit(0)

    def _run_command(self) -> None:
        deadline = time.monotonic() + _SECONDS_TO_START
        while (joined := _task_managers()) < len(self._plan.gates):
            if time.monotonic() > deadline:
                self._fail(f"Only {joined} of {len(self._plan.gates)} nodes have joined Flink. --verbose has its logs.")
            time.sleep(0.2)
        environment = os.environ | {steps.OWN_STEP: f"{os.environ['SLURM_JOB_ID']}.{os.environ['SLURM_STEP_ID']}"}
        command = [*RUN_MODULE, "beam_pipelines", *self._plan.command]
        status = subprocess.call(command, stdin=subprocess.DEVNULL, env=environment)
        _report(status=status if status >= 0 else 128 - status)


def _task_managers() -> int:
    url = f"http://{LOOPBACK}:{_WEB_PORT}/v1/overview"
    with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=10) as answer:
        return json.load(answer)["taskmanagers"]
    return 0


def main(arguments: list[str]) -> None:
    # Not every site ties a task to the cores that it was given.
    rank, slots = int(os.environ["SLURM_PROCID"]), min(int(os.environ["SLURM_CPUS_ON_NODE"]), available_cores())
    if not arguments:
        sys.exit(_outside(rank, slots))
    host, *descriptors = arguments
    _Inside(rank, host).run(slots, *(socket.socket(fileno=int(descriptor)) for descriptor in descriptors))


if __name__ == "__main__":
    main(sys.argv[1:])
