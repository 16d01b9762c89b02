"""The Slurm step in which a job runs. Nobody else can reach its Flink, so a later command asks Slurm about it."""

import os
import subprocess

#: Set for the command that runs inside a step, as JOB.STEP.
OWN_STEP = "TOKENBEAM_SLURM_STEP"


def own_step() -> str | None:
    return os.environ.get(OWN_STEP)


def is_running(_address: None, step: str) -> bool:
    if own_step():  # Slurm is out of reach in here, and the command that started this one has just asked it
        return False
    command = ["squeue", "--noheader", f"--steps={step}", "--format=%i"]
    answer = subprocess.run(command, capture_output=True, text=True)
    if "Invalid job id" not in answer.stderr:  # as it says of a job that it has forgotten
        answer.check_returncode()
    return step in answer.stdout.split()
