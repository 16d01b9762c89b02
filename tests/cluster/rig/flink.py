"""A standalone Flink cluster. Each TaskManager has a machine of its own, with a Beam worker pool beside it."""

import contextlib
import json
import os
import shlex
import sys
from pathlib import Path

import requests

from beam_pipelines.runners.standalone_flink import JAVA_FLAGS, Installation

from .network import HOST, machine, require_isolation
from .processes import ROOT, TOOLS, bare_environment, free_port, serving, wait_until

VERSION = os.environ.get("FLINK_VERSION", "2.1")
JOB_SERVER_JAR, FLINK_HOME = TOOLS / f"job-server-{VERSION}/job-server.jar", TOOLS / f"flink-{VERSION}/pyflink"
QUICK_JAVA_FLAGS = [
    "-XX:TieredStopAtLevel=1",  # these jobs end before the optimising compiler would pay
    "-XX:+UseSerialGC",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",  # each job loads all of Beam's classes anew
]
_FLINK = Installation("java", f"{FLINK_HOME}/lib")


def _quick(command):
    return [command[0], *QUICK_JAVA_FLAGS, *command[1:]]


class Flink(contextlib.ExitStack):
    """Its workers cannot see `launcher_files`, which is where a launcher should keep its temporary files."""

    def __init__(self, folder, restarts=0):
        super().__init__()
        self.folder, self.launcher_files, self._machines = folder, folder / "launcher", 0
        self.launcher_files.mkdir(parents=True)
        self._fault_file = folder / "fault.json"
        self._settings = {
            "jobmanager.rpc.address": HOST,
            "jobmanager.rpc.port": free_port(),
            "rest.port": free_port(),
            "heartbeat.interval": 2000,
            "restart-strategy.type": "fixed-delay" if restarts else "disable",
            "restart-strategy.fixed-delay.attempts": restarts,
            "restart-strategy.fixed-delay.delay": "3s",
        }
        self.address = f"{HOST}:{self._settings['rest.port']}"

    def __enter__(self):
        require_isolation()
        home = self.folder / "job-manager"
        command = _quick(_FLINK.job_manager(home, self._settings))
        self.enter_context(serving(command, self._settings["rest.port"], home / "log", HOST))
        return self

    def ask(self, path):
        answer = requests.get(f"http://{self.address}/v1/{path}", timeout=60)
        answer.raise_for_status()
        return answer.json()

    def jobs(self):
        """The latest is last."""
        return sorted(self.ask("jobs/overview")["jobs"], key=lambda job: job["start-time"])

    def wait_for_slots(self, count):
        def has_them():
            with contextlib.suppress(requests.HTTPError):  # Flink answers 503 until it has elected its leader
                return self.ask("overview")["slots-available"] == count

        wait_until(has_them, f"{count} free slots")

    def add_task_manager(self, slots=1, workers="installed", environment=None):
        """Gives the machine's process, whose `home` has its log.

        `workers` is "installed" for a plain pool that has tokenbeam, "bare" for one that lacks it and a compiler,
        and starts its workers through the boot loader of Beam's containers, or None for no pool.
        """
        self._machines += 1
        home = self.folder / f"machine-{self._machines}"
        home.mkdir()
        hidden, programs = [self.launcher_files, _hub_cache()], Path(sys.executable).parent
        pool = "python -m apache_beam.runners.worker.worker_pool_main --service_port=50000"
        if workers == "bare":
            hidden += [ROOT / "transforms", ROOT / "beam_pipelines", ROOT / "configs"]
            programs = bare_environment(home / "python")
            (home / "boot").write_text(f'#!/bin/sh\nexec {TOOLS}/container --semi_persist_dir={home}/persist "$@"\n')
            (home / "boot").chmod(0o755)
            pool += f" --container_executable={home}/boot"

        def script_for(address):
            settings = self._settings | {"taskmanager.host": address, "taskmanager.resource-id": home.name}
            java = shlex.join(_quick(_FLINK.task_manager(home, slots, settings)))
            return f"{pool} & {java}" if workers else java

        variables = {"PATH": f"{programs}:{os.environ['PATH']}", "PYTHONPATH": "", "TMPDIR": f"{home}/tmp"}
        if workers == "installed":
            variables |= {"PYTHONPATH": str(Path(__file__).with_name("faults")), "FAULT_FILE": str(self._fault_file)}
        else:
            variables |= {"CC": "false", "CXX": "false"}
        variables |= {"RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT": "1", **(environment or {})}
        process = self.enter_context(machine(script_for, hidden, home / "log", cwd=home, env=os.environ | variables))
        process.home = home
        return process

    @contextlib.contextmanager
    def fault(self, action, event, path_part):
        """An installed worker will "die" once, or "hang" until the block ends, before it does this to such a file."""
        self._fault_file.write_text(json.dumps([action, event, path_part]))
        try:
            yield
            assert action == "hang" or not self._fault_file.exists(), "No worker met the fault."
        finally:
            self._fault_file.unlink(missing_ok=True)

    def launcher_environment(self):
        return os.environ | {"TMPDIR": str(self.launcher_files)}

    def start_job_server(self):
        """Gives its endpoint. TaskManagers read what it stages, so they share that folder with it."""
        home, port = self.folder / "job-server", free_port()
        flags = [f"--flink-master={self.address}", f"--job-port={port}", f"--artifacts-dir={home}/artifacts"]
        command = [
            "java",
            *QUICK_JAVA_FLAGS,
            *JAVA_FLAGS,
            "-jar",
            JOB_SERVER_JAR,
            *flags,
            "--artifact-port=0",
            "--expansion-port=0",
        ]
        self.enter_context(serving(command, port, home / "log"))
        return f"localhost:{port}"


def _hub_cache():
    from huggingface_hub import constants

    return constants.HF_HUB_CACHE
