"""Waits for a job, and finds the one cause of its failure in what its runner reports.

An error from one of our own steps arrives as data, in an envelope. Everything else exists only as the text of Python's
and Java's stack traces, in which this module looks for the cause.
"""

import contextlib
import logging
import queue
import re
import threading
import traceback
from collections.abc import Callable, Iterator

import grpc

from transforms.errors import ConfigError, DataError, UserError, WorkerFailure

from ..errors import JobFailed
from ..process import out_of_memory_advice

_PYTHON_TRACEBACK = "Traceback (most recent call last)"
_PYTHON_ERROR = re.compile(r"^((?:[\w.]+\.)?\w*(?:Error|Exception): .*?)(?: \[while running '.*)?$", re.MULTILINE)
_JAVA_CAUSE = re.compile(r"^Caused by: (.*)", re.MULTILINE)
_NEEDS_RESTARTS = "Flink tries again by itself only if the cluster has a restart-strategy."

CANCELLED = "The job was cancelled on the cluster."
MAY_STILL_RUN = "The job may still be running: tokenbeam show tells."

#: The reason and the advice of the first pattern that is in the report.
_CAUSES = {
    r"(in state|State:) CANCELLED|JobCancellationException": (CANCELLED, ""),
    r"NoResourceAvailableException": (
        "The cluster has too few free slots for the job.",
        "Start more TaskManagers, or ask for fewer with --workers.",
    ),
    r"is no longer reachable|Heartbeat of TaskManager|remote task manager|TaskExecutor is shutting down"
    r"|RemoteTransportException|LocalTransportException|PartitionConnectionException": (
        "A TaskManager died or was cut off.",
        f"Its log, or its machine's, tells why. {_NEEDS_RESTARTS}",
    ),
    r"CANCELLED: client cancelled|CANCELLED: call already cancelled|Multiplexer hanging up": (
        "A Python worker died.",
        f"It may have run out of memory: the log of its worker pool or container tells. {_NEEDS_RESTARTS}",
    ),
    r'Cannot run program "docker"': (
        "The workers could not be started, since their machines have no Docker.",
        "Run a Beam worker pool on each, and give --environment_type=EXTERNAL --environment_config=localhost:50000.",
    ),
}
#: None when the job is done, else what ended it.
Ending = queue.Queue[BaseException | None]
_THREAD_NAME = "tokenbeam job"
_SECONDS_FOR_WORKERS_TO_STOP = 20


def explain(error: BaseException, lead: str = "The job failed") -> DataError | JobFailed:
    """For a failure in Python."""
    if failure := WorkerFailure.enclosed_in("".join(traceback.format_exception(error))):
        if failure.is_out_of_memory:
            return JobFailed(f"{lead}: a worker ran out of memory.", out_of_memory_advice())
        return failure.as_data_error() if failure.is_data_error else JobFailed(f"{lead}: {failure.reason}")
    causes = _PYTHON_ERROR.findall(f"{type(error).__name__}: {error}")
    return JobFailed(f"{lead}: {causes[-1] if causes else repr(error)}")


def explain_cluster_failure(
    error: Exception, worker_pool: str | None, lead: str = "The job failed"
) -> UserError | JobFailed:
    """`worker_pool` is the address at which the job's machines look for workers, if they do."""
    report = str(error)
    if isinstance(error, ConfigError):
        return error
    if type(error).__name__ in ("DataflowJobAlreadyExistsError", "Conflict", "AlreadyExists"):
        return ConfigError("Dataflow is already running a job of this name. Wait for it, or cancel it.")
    if WorkerFailure.enclosed_in(report):
        return explain(error, lead)
    if "No module named 'transforms'" in report:
        return JobFailed(
            "The workers lack tokenbeam (No module named 'transforms').",
            "Only workers that start through Beam's boot loader, as in its images, install what is shipped. "
            "Install tokenbeam beside any others.",
        )
    if _PYTHON_TRACEBACK in report:
        return explain(error, lead)
    for pattern, (reason, advice) in _CAUSES.items():
        if re.search(pattern, report):
            return JobFailed(reason, advice)
    if worker_pool and re.search(r"java\.net\.(Connect|UnknownHost|NoRouteToHost)Exception.*", report):
        return JobFailed(
            f"No worker pool answered at {worker_pool}.",
            "Start one beside each TaskManager, or correct environment_config. A job server must also be able to "
            "reach its own cluster.",
        )
    if isinstance(error, grpc.RpcError) and error.code() == grpc.StatusCode.UNAVAILABLE:
        return JobFailed(f"Lost contact with the job server. {MAY_STILL_RUN}")
    causes = _JAVA_CAUSE.findall(report.replace("\\n", "\n"))  # Flink's REST errors hold their trace as JSON
    cause = causes[-1] if causes else report.strip().partition("\n\tat ")[0] or type(error).__name__
    if "NullPointerException" in cause:
        advice = "This is what a job server for another version of Flink gives. Check that the two agree."
        return JobFailed(f"{lead}: {cause}", advice)
    return JobFailed(f"{lead}: {cause}")


@contextlib.contextmanager
def leaving_the_process_as_it_was() -> Iterator[None]:
    """Takes back the filters and hooks that a job installs, once the threads of a failed one have stopped."""
    root, hook, earlier_threads = logging.getLogger(), threading.excepthook, set(threading.enumerate())
    root.addHandler(own_handler := logging.NullHandler())  # a job watches Beam's log through the handlers
    filters = {handler: list(handler.filters) for handler in root.handlers}
    try:
        yield
    finally:
        for thread in set(threading.enumerate()) - earlier_threads:
            if thread.name == _THREAD_NAME:
                thread.join(_SECONDS_FOR_WORKERS_TO_STOP)
        root.removeHandler(own_handler)
        threading.excepthook = hook
        for handler, its_filters in filters.items():
            handler.filters = its_filters


def wait_for(work: Callable[[], object], ending: Ending, while_waiting: Callable[[], None]) -> None:
    """Does the work on another thread, so that Ctrl-C, or a failure put on `ending`, need not wait for it."""

    def attempt() -> None:
        try:
            work()
            ending.put(None)
        except BaseException as error:  # a user's function may call sys.exit
            ending.put(error)

    threading.Thread(target=attempt, name=_THREAD_NAME, daemon=True).start()
    while True:
        try:
            error = ending.get(timeout=0.25)
        except queue.Empty:
            while_waiting()
            continue
        if error is None:
            return
        if isinstance(error, JobFailed | UserError):
            raise error
        raise explain(error) from error
