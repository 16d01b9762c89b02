"""configs/flink.yaml on a JobManager and two TaskManagers, with S3 in and out. One TaskManager is killed midway.

`make try-flink` runs this, and so does a test.
"""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from typing import NamedTuple

from tests.support.corpora import jsonl, sentences

from .flink import JOB_SERVER_JAR, VERSION, Flink
from .gateway import Gateway
from .network import HOST
from .processes import ROOT, running, wait_until
from .seaweed import BUCKET, client_for, data_files_in, environment_for, seaweed

_INPUT_FILES = 8
_SECONDS_TO_INSTALL_AND_RUN = 900


class Outcome(NamedTuple):
    status: int
    output: str
    machines_that_worked: int  # before the kill
    installed_cores: int
    cluster_files: dict[str, bytes]
    local_files: dict[str, bytes]


def _upload_corpus(client):
    for part in range(_INPUT_FILES):
        lines = jsonl(sentences(1000, part, longest=400)) * 5 + b"not JSON\n"
        client.put_object(Bucket=BUCKET, Key=f"in/{part:02}.jsonl", Body=lines)


def _command(master, output, *more):
    variables = {"input": f"s3://{BUCKET}/in", "output": f"s3://{BUCKET}/{output}", "master": master}
    flags = [f"--var={name}={value}" for name, value in variables.items()]
    return [sys.executable, "-m", "beam_pipelines", "run", ROOT / "configs/flink.yaml", *flags, *more]


class _Midway:
    """Holds the job still once two machines have each stored some work, so that the kill surely falls midway."""

    def __init__(self):
        self.workers, self.reached, self.released = set(), threading.Event(), threading.Event()

    def __call__(self, request):
        if request.method == "PUT" and request.client != HOST and not self.released.is_set():
            if len(self.workers) == 2:
                self.reached.set()
                self.released.wait()
            elif "/receipts/" in request.path:
                self.workers.add(request.client)


def _relay_lines(stream, lines, narrate):
    for line in stream:
        lines.append(line)
        narrate(f"    {line.rstrip()}")


def deploy(folder, narrate=lambda text: None):
    narrate(f"Starting SeaweedFS, and Flink {VERSION} with two TaskManagers. Their logs are in {folder}.")
    with seaweed(folder / "s3", HOST) as endpoint, Gateway(endpoint) as gateway, Flink(folder, restarts=3) as flink:
        client, access = client_for(endpoint), environment_for(gateway.endpoint)

        def add_machine():
            return flink.add_task_manager(workers="bare", environment=access | {"TZ": "UTC"})

        machines = [add_machine(), add_machine()]
        _upload_corpus(client)
        narrate("Running the job without the cluster, to compare with.")
        environment = flink.launcher_environment() | access | {"TZ": "Australia/Sydney"}
        subprocess.run(_command("", "local", "--runner=DirectRunner"), env=environment, check=True, capture_output=True)
        flink.wait_for_slots(2)

        narrate("Submitting configs/flink.yaml. The workers lack tokenbeam, so they first install it.")
        midway = gateway.interfere = _Midway()
        command, lines = _command(flink.address, "cluster", f"--flink_job_server_jar={JOB_SERVER_JAR}"), []
        piped = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with running(command, env=environment, **piped) as launcher:
            relay = threading.Thread(target=_relay_lines, args=[launcher.stdout, lines, narrate])
            relay.start()
            wait_until(
                lambda: midway.reached.is_set() or launcher.poll() is not None, "work", _SECONDS_TO_INSTALL_AND_RUN
            )
            if midway.reached.is_set():
                narrate("Both TaskManagers have done work. Killing one, and starting another in its place.")
                machines[0].kill()
                machines[0].wait()
                machines.append(add_machine())
            midway.released.set()
            status = launcher.wait(_SECONDS_TO_INSTALL_AND_RUN)
            relay.join()
        cores = [core for it in machines for core in it.home.glob("python/lib/*/*/transforms/*/core/_core*.so")]
        files = data_files_in(client, "cluster"), data_files_in(client, "local")
        return Outcome(status, "".join(lines), len(midway.workers), len(cores), *files)


def main(folder):
    shutil.rmtree(folder, ignore_errors=True)
    outcome = deploy(folder, lambda text: print(text, flush=True))
    if outcome.status or outcome.cluster_files != outcome.local_files:
        sys.exit(f"The cluster did not write the local run's files. Its logs are in {folder}.")
    print(f"The cluster's {len(outcome.cluster_files)} files are byte for byte the local run's.")


if __name__ == "__main__":
    main(Path(os.path.abspath(sys.argv[1])))
