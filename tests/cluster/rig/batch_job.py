"""configs/slurm.sbatch on a real Slurm with two nodes. The job is cancelled midway, and queued again.

`make try-slurm` runs this, and so does a test.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import constants

from tests.support.corpora import jsonl, sentences, write
from tests.support.pipelines import data_files

from .flink import FLINK_HOME, JOB_SERVER_JAR, QUICK_JAVA_FLAGS
from .processes import ROOT, wait_until
from .slurm import NODES, Slurm, processes_of

OWNER, NEIGHBOUR = "nobody", "daemon"
_TOKENIZER = "openai-community/gpt2"


class Outcome(NamedTuple):
    workers: int  # while the first job ran
    neighbours_view: list[dict]  # by node
    listeners: list[str]  # the program behind each port that the nodes had open
    shown: list[str]  # while it ran, and after it
    left_behind: list[str]  # processes and temporary files, after either job
    status: int
    output: str
    cluster_files: dict[str, bytes]
    local_files: dict[str, bytes]


class Job:
    def __init__(self, slurm):
        self.slurm, shared = slurm, slurm.shared
        for part in range(8):
            write(shared / f"in/{part}.jsonl", jsonl(sentences(1000, part, longest=400)) * 3 + b"not JSON\n")
        model = f"models--{_TOKENIZER.replace('/', '--')}"
        shutil.copytree(Path(constants.HF_HUB_CACHE, model), shared / "hub" / model)
        self.script, self.temporary = shutil.copy(ROOT / "configs/slurm.sbatch", shared), shared / "tmp"
        self.temporary.mkdir()
        subprocess.run(["chown", "-R", OWNER, self.temporary, shared / "hub"], check=True)
        # As in a checkout that has not been built, where users queue the script from.
        write(shared / "transforms/__init__.py", "raise ImportError('This is not the installed package.')")
        self.fault = shared / "fault.json"
        self.variables = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "FLINK_HOME": FLINK_HOME,
            "JDK_JAVA_OPTIONS": " ".join(QUICK_JAVA_FLAGS),
            "HF_HUB_CACHE": shared / "hub",
            "TMPDIR": self.temporary,
            "PYTHONPATH": f"{Path(__file__).with_name('faults')}:{ROOT}",  # as if it were installed from a wheel
            "FAULT_FILE": self.fault,
        }

    def arguments(self, output):
        flags = ["--tokenizer", _TOKENIZER, "--on-error=reject", "--shuffle=1", "--shard-tokens=2M"]
        return ["tokenize", self.slurm.shared / "in", *flags, "--output", self.slurm.shared / output]

    def queue(self, arguments):
        command = ["sbatch", "--parsable", "--cpus-per-task=1", self.script, *arguments]
        command.append(f"--flink_job_server_jar={JOB_SERVER_JAR}")
        return self.slurm.run(*command, user=OWNER, variables=self.variables).strip()

    def queue_and_hold(self, output):
        """Gives the job's id once a worker waits to write the second shard. Deleting `fault` lets it go on."""
        self.fault.write_text(json.dumps(["hang", "os.rename", "megatron-00001"]))
        job, first_shard = self.queue(self.arguments(output)), self.slurm.shared / output / "megatron-00000.bin"
        wait_until(lambda: first_shard.exists() or not self.slurm.is_queued(job), "the first shard", 400)
        assert self.slurm.is_queued(job), self.slurm.output(job)
        return job

    def left_behind(self):
        return processes_of(OWNER) + os.listdir(self.temporary)


def _neighbours_view(slurm):
    script = shutil.copy(Path(__file__).with_name("neighbour.py"), slurm.shared)
    answers = slurm.run("srun", f"--nodes={len(NODES)}", sys.executable, script, OWNER, user=NEIGHBOUR)
    return list(map(json.loads, answers.splitlines()))


def cancel_and_resume(job, narrate=lambda text: None):
    slurm, tokenbeam = job.slurm, [Path(sys.executable).with_name("tokenbeam")]
    narrate("Running the job without the cluster, to compare with.")
    subprocess.run([*tokenbeam, *job.arguments("local")], check=True, capture_output=True)

    narrate(f"Queueing configs/slurm.sbatch as the user {OWNER}.")
    first = job.queue_and_hold("cluster")
    workers = sum("beam_pipelines.runners.worker" in process for process in processes_of(OWNER))
    narrate(f"{slurm.output(first)}It has written a shard. The user {NEIGHBOUR} now tries its ports on each node.")
    view, show = _neighbours_view(slurm), [*tokenbeam, "show", slurm.shared / "cluster"]
    listeners = re.findall(r'users:\(\("([a-z]+)', slurm.run("srun", f"--nodes={len(NODES)}", "ss", "-ltnp"))
    shown = [slurm.run(*show, status=1)]

    narrate("Cancelling the job, and queueing it again.")
    slurm.run("scancel", first)
    slurm.exit_status(first)
    left_behind = job.left_behind()
    shown.append(slurm.run(*show, status=1))
    job.fault.unlink()
    status = slurm.exit_status(second := job.queue(job.arguments("cluster")))
    narrate(slurm.output(second))
    files = data_files(slurm.shared / "cluster"), data_files(slurm.shared / "local")
    left_behind += job.left_behind()
    return Outcome(workers, view, listeners, shown, left_behind, status, slurm.output(second), *files)


def open_folder():
    """Makes a temporary folder that other users can reach."""
    (folder := Path(tempfile.mkdtemp(prefix="slurm-"))).chmod(0o755)
    return folder


def main():
    folder = open_folder()
    print(f"Starting Slurm with {len(NODES)} nodes. Its logs are in {folder}.", flush=True)
    with Slurm(folder) as slurm:
        outcome = cancel_and_resume(Job(slurm), lambda text: print(text, flush=True))
    if outcome.status or outcome.cluster_files != outcome.local_files:
        sys.exit("The cluster did not write the local run's files.")
    if outcome.left_behind or any(node["let_in"] for node in outcome.neighbours_view):
        sys.exit(f"The job left {outcome.left_behind}, and its neighbour saw {outcome.neighbours_view}.")
    print(f"The cluster's {len(outcome.cluster_files)} files are byte for byte the local run's.")
    print("The other user was let in nowhere, and no process was left.")


if __name__ == "__main__":
    main()
