"""What can be said of a job that has not written its manifest yet, for `tokenbeam show`."""

from typing import Any

from transforms.writer import status

from ..display.terminal import amount
from ..display.wording import in_yaml
from ..runners.submission import Submission


def describe_unfinished(folder: str) -> list[str]:
    """Gives lines about each job that has left a trace."""
    runs, submission = status.unfinished_runs(folder), Submission.recorded_in(folder)
    lines = [line for run in runs for line in _describe_run(run)]
    if submission:
        lines = [*(lines or ["No worker has started on it."]), _describe_state(submission)]
    return lines


def unfinished_as_json(folder: str) -> dict[str, Any]:
    runs = [
        {
            "input_bytes": run.total_bytes,
            "read_bytes": run.staged_bytes,
            "tokens": run.tokens,
            "has_read_all": run.phase is not None,
            "error": run.failure.as_data_error().worded(in_yaml) if run.failure else None,
        }
        for run in status.unfinished_runs(folder)
    ]
    return {"folder": folder, "finished": False, "runs": runs}


def _describe_run(run: status.RunStatus) -> list[str]:
    tokens = f"{amount(run.tokens)} tokens"
    if run.phase:
        lines = [f"It has read all of its input ({tokens}), and has got as far as {run.phase}."]
    elif run.total_bytes is None:
        lines = [f"It has read {amount(run.staged_bytes, 'B')} ({tokens})."]
    else:
        read = min(run.staged_bytes, run.total_bytes)
        lines = [f"It has read {amount(read, 'B')} of {amount(run.total_bytes, 'B')} ({tokens})."]
    if run.failure:
        lines.append(f"A worker reported: {run.failure.as_data_error().worded(in_yaml)}")
    return lines


def _describe_state(submission: Submission) -> str:
    states = {
        True: "It is still running",
        False: "It is no longer running. The cluster has its log",
        None: "Its cluster did not say whether it is still running",
    }
    return f"{states[submission.is_running()]}: {submission.watch_at}"
