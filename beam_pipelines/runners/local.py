"""Runs a pipeline on this machine's cores: nothing is downloaded, and nothing listens beyond loopback."""

import logging
import os
import shlex
import sys
import threading
from collections.abc import Callable

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions, SetupOptions
from apache_beam.transforms import environments

from transforms.errors import UserError
from transforms.steps import runs_on_threads

from ..beam_internals import (
    hidden_modules,
    is_failure_of_a_bundle,
    is_from_beam,
    keep_tracebacks_off_stderr,
    listen_on_loopback_only,
    local_runner,
    remember_signatures_of_methods,
    remember_views_of_options,
    waits_for_a_worker_process,
)
from ..errors import JobFailed
from . import worker
from .options import available_cores
from .reports import Ending, explain, wait_for

THREADS, PROCESSES = "multi_threading", "multi_processing"

# Threads start at once, and scale until the part of the work that holds the GIL fills a core.
# Processes take seconds to start, which only a large input repays.
_MAX_THREADS = 8
_BYTES_WORTH_PROCESSES = 8 << 30
_BYTES_WORTH_PROCESSES_FOR_PYTHON = 64 << 20


def choose_mode(workers: int, input_bytes: int, runs_python: bool) -> str:
    if runs_python:
        is_worth_processes = workers > 1 and input_bytes >= _BYTES_WORTH_PROCESSES_FOR_PYTHON
    else:
        is_worth_processes = workers > _MAX_THREADS and input_bytes >= _BYTES_WORTH_PROCESSES
    return PROCESSES if is_worth_processes else THREADS


def pipeline(options: PipelineOptions, workers: int | None, input_bytes: int, runs_python: bool) -> beam.Pipeline:
    remember_signatures_of_methods()
    remember_views_of_options()
    direct, given = options.view_as(DirectOptions), options.get_all_options(drop_default=True)
    direct.direct_num_workers = workers or given.get("direct_num_workers") or available_cores()
    mode = given.get("direct_running_mode") or choose_mode(direct.direct_num_workers, input_bytes, runs_python)
    options.view_as(SetupOptions).save_main_session = False
    environment = None
    if mode == PROCESSES:
        # Beam's own command for this mode would outlive a killed launcher.
        python = f"PYTHONPATH={shlex.quote(os.pathsep.join(sys.path))} exec {shlex.quote(sys.executable)}"
        command = f"{python} -P -m {worker.__name__} {os.getpid()} {shlex.join(hidden_modules())}"
        environment = environments.SubprocessSDKEnvironment.from_command_string(command)
    direct.direct_running_mode = None if environment else mode
    listen_on_loopback_only()
    built = beam.Pipeline(local_runner(options, environment), options)
    if mode == THREADS and not direct.direct_runner_bundle_repeat:
        runs_on_threads(built, direct.direct_num_workers)
    return built


class _FailFast(logging.Filter):
    """Finds a failure in the workers' log. The runner reports it only when all have finished their share."""

    def __init__(self, ending: Ending, verbose: bool) -> None:
        super().__init__()
        self._ending, self._verbose = ending, verbose

    def filter(self, record: logging.LogRecord) -> bool:
        if is_failure_of_a_bundle(record):
            self._ending.put(RuntimeError(record.getMessage()))
        return self._verbose or not is_from_beam(record)


def run(built: beam.Pipeline, while_waiting: Callable[[], None], verbose: bool) -> None:
    ending = Ending()

    def on_thread_failure(failure: threading.ExceptHookArgs) -> None:
        """Notices a worker process that has died, for which the runner itself would wait for ever."""
        if waits_for_a_worker_process(failure.thread):
            advice = "It may have run out of memory. Finished work is kept for the next run."
            ending.put(JobFailed(f"A worker died ({failure.exc_value}). {advice}"))
        elif verbose:
            threading.__excepthook__(failure)

    def run_to_the_end() -> None:
        try:
            built.run().wait_until_finish()
        except UserError as error:  # Beam's copy of it, which has only the text
            raise explain(error) from error

    if not verbose:
        keep_tracebacks_off_stderr()
    threading.excepthook = on_thread_failure
    for handler in logging.getLogger().handlers:
        handler.addFilter(_FailFast(ending, verbose))
    wait_for(run_to_the_end, ending, while_waiting)
