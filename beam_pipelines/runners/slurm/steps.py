"""The Slurm step in which a job runs. Nobody else can reach its Flink, so a later command asks Slurm about it."""

import os
import subprocess

#: Set for the command that runs inside a step, as JOB.STEP.
OWN_STEP = "TOKENBEAM_SLURM_STEP"
#: Slurm is out of that command's reach. These are the steps that had ended when the command outside asked.
ENDED_STEPS = "TOKENBEAM_SLURM_ENDED_STEPS"


def own_step() -> str | None:
    return os.environ.get(OWN_STEP)


def is_running(_address: None, step: str) -> bool:
    if own_step():
        return step not in os.environ[ENDED_STEPS].split()
    command = ["squeue", "--noheader", f"--steps={step}", "--format=%i"]
    answer = subprocess.run(command, capture_output=True, text=True)
    if "Invalid job id" not in answer.stderr:  # as it says of a job that it has forgotten
        answer.check_returncode()
    return step in answer.stdout.split()
