"""The command's side: starts a task on each node, and has the first of them run the command again, for Flink.

All talk goes through `srun`, which only the job's owner can read. Each node reports its address on stdout, and gets
the plan on stdin. When stdin closes, however that comes about, the nodes stop.
"""

import contextlib
import json
import os
import secrets
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import IO, Any

from apache_beam.options.pipeline_options import PipelineOptions

from transforms import storage
from transforms.errors import ConfigError

from ...beam_internals import flink_job_server_jar
from ...display.terminal import counted, print_status
from ...errors import JobFailed
from ..flink import check_version
from ..standalone_flink import Installation
from . import node


def problems(paths: Sequence[str], detach: bool) -> list[str]:
    no_network = "is on no disk, and a job under Slurm reaches no network. Copy it to the shared disk, or use one node."
    found = [f"{path} {no_network}" for path in paths if storage.is_url(path)]
    if "SLURM_JOB_NUM_NODES" not in os.environ:
        found.append("This is not inside a Slurm allocation. Queue the command with sbatch configs/slurm.sbatch.")
    if detach:
        found.append("--detach would end the Flink that this command starts.")
    return found


def run_command(options: PipelineOptions) -> int:
    """Gives the exit status. This command has checked the job by now, and has put its tokenizer in the cache."""
    flink, given, count = Installation.find(), options.get_all_options(), int(os.environ["SLURM_JOB_NUM_NODES"])
    check_version(given["flink_job_server_jar"], flink.version, f"{flink.jars} has")
    try:
        jar = flink_job_server_jar(options, flink.version)
    except (OSError, RuntimeError) as error:
        advice = "Download it where you can, and name it in --flink_job_server_jar."
        raise ConfigError(f"Beam's job server jar for Flink {flink.version} is missing: {error}. {advice}") from None
    print_status(f"Starting Flink {flink.version} on {counted(count, 'node')}.")
    with _tasks(count) as (plans, reports):
        nodes = sorted((_next_report(reports) for _ in range(count)), key=lambda report: report["rank"])
        command = [*sys.argv[1:], *node.FLINK_FLAGS, f"--flink_job_server_jar={jar}"]
        if "sdk_worker_parallelism" not in options.get_all_options(drop_default=True):
            command.append(f"--sdk_worker_parallelism={max(report['slots'] for report in nodes)}")  # a process each
        addresses = [(report["host"], report["port"]) for report in nodes]
        print(json.dumps(node.Plan(secrets.token_hex(32), addresses, command)), file=plans, flush=True)
        return _next_report(reports)["status"]


@contextlib.contextmanager
def _tasks(count: int) -> Iterator[tuple[IO[str], IO[str]]]:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # which removes the temporary files
    one_on_each = [f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1", "--whole"]
    command = ["srun", *one_on_each, "--kill-on-bad-exit", "--export=ALL", "--input=all", "--mpi=none"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}  # it has the folder of the user's functions
    for name in ("SLURM_LABELIO", "SRUN_OUTPUT"):  # they would change the reports, or send them elsewhere
        environment.pop(name, None)
    command += [sys.executable, "-m", node.__name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment) as srun:
        assert srun.stdin and srun.stdout
        yield srun.stdin, srun.stdout


def _next_report(lines: IO[str]) -> dict[str, Any]:
    """Waits for a node to report, and passes on what the command prints meanwhile."""
    for line in lines:
        if not line.startswith(node.REPORT):
            print(line, end="", flush=True)
        elif "problem" in (report := json.loads(line.removeprefix(node.REPORT))):
            raise JobFailed(*report["problem"])
        else:
            return report
    raise JobFailed("A node's task has ended before the job.", "Queue the same command again to resume.")
