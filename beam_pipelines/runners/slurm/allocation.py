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

import click
from apache_beam.options.pipeline_options import PipelineOptions

from transforms import storage
from transforms.errors import ConfigError

from ...beam_internals import flink_job_server_jar
from ...display.terminal import counted, print_status
from ...errors import HandedOver, JobFailed
from ..flink import check_version
from ..standalone_flink import Installation
from . import node, steps

ONLY_THE_COMMAND = "SlurmRunner runs only the tokenbeam command's jobs. Give tokenbeam run a config."


def problems(paths: Sequence[str], detach: bool) -> list[str]:
    no_network = "is on no disk, and a job under Slurm reaches no network. Copy it to the shared disk, or use one node."
    if not click.get_current_context(silent=True):  # then there is no command to run again
        return [ONLY_THE_COMMAND]
    found = [f"{path} {no_network}" for path in paths if storage.is_url(path)]
    if "SLURM_JOB_NUM_NODES" not in os.environ:
        found.append("This is not inside a Slurm allocation. Queue the command with sbatch configs/slurm.sbatch.")
    if detach:
        found.append("--detach would end the Flink that this command starts.")
    return found


def run_command(options: PipelineOptions, ended_steps: Sequence[str]) -> HandedOver:
    """Waits for the job's end. This command has checked the job by now, and has put its tokenizer in the cache."""
    flink, given, count = Installation.find(), options.get_all_options(), int(os.environ["SLURM_JOB_NUM_NODES"])
    check_version(given["flink_job_server_jar"], flink.version, f"{flink.jars} has")
    try:
        jar = flink_job_server_jar(options, flink.version)
    except (OSError, RuntimeError) as error:
        advice = "Download it where you can, and name it in --flink_job_server_jar."
        raise ConfigError(f"Beam's job server jar for Flink {flink.version} is missing: {error}. {advice}") from None
    print_status(f"Starting Flink {flink.version} on {counted(count, 'node')}.")
    with _tasks(count, ended_steps) as (plans, reports):
        nodes = sorted((_next_report(reports)[1] for _ in range(count)), key=lambda report: report["rank"])
        command = [*sys.argv[1:], *node.FLINK_FLAGS, f"--flink_job_server_jar={jar}"]
        command += [f"--experiments={name}" for name in given["experiments"] or ()]  # the flags hide the config's
        if "sdk_worker_parallelism" not in options.get_all_options(drop_default=True):
            command.append(f"--sdk_worker_parallelism={max(report['slots'] for report in nodes)}")  # a process each
        addresses = [(report["host"], report["port"]) for report in nodes]
        print(json.dumps(node.Plan(secrets.token_hex(32), addresses, command)), file=plans, flush=True)
        printed, ending = _next_report(reports)
        return HandedOver(printed, ending["status"])


@contextlib.contextmanager
def _tasks(count: int, ended_steps: Sequence[str]) -> Iterator[tuple[IO[str], IO[str]]]:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # which removes the temporary files
    one_on_each = [f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1", "--whole"]
    command = ["srun", *one_on_each, "--kill-on-bad-exit", "--export=ALL", "--input=all", "--output=all", "--mpi=none"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}  # it has the folder of the user's functions
    environment[steps.ENDED_STEPS] = " ".join(ended_steps)
    environment.pop("SLURM_LABELIO", None)  # it would put a number before each line
    command += [*node.RUN_MODULE, node.__name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment) as srun:
        assert srun.stdin and srun.stdout
        yield srun.stdin, srun.stdout


def _next_report(lines: IO[str]) -> tuple[str, dict[str, Any]]:
    """Waits for a node to report. Also gives what came before, which is the command's result and not its progress."""
    before = []
    for line in lines:
        printed, is_report, content = line.partition(node.REPORT)
        before.append(printed)
        if is_report and "problem" in (report := json.loads(content)):
            raise JobFailed(*report["problem"])
        if is_report:
            return "".join(before), report
    raise JobFailed("A node's task has ended before the job.", "Queue the same command again to resume.")
