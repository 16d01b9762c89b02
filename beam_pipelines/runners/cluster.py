"""Submits a pipeline to Dataflow, Flink or any portable job endpoint, and waits for it."""

import functools
import logging
import threading
from collections.abc import Callable
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.runner import PipelineState

from transforms.errors import ConfigError

from ..beam_internals import (
    is_from_beam,
    job_server_job_id,
    keep_tracebacks_off_stderr,
    listen_on_loopback_only,
    take_flink_job_id,
)
from ..display.terminal import print_result, print_status
from ..errors import Interrupted, JobFailed, hiding_credentials
from . import dataflow, flink, job_server
from .cluster_options import shares_launcher, ship
from .options import DATAFLOW, Settings, is_dry_run, runner_kind
from .reports import MAY_STILL_RUN, Ending, explain_cluster_failure, wait_for
from .slurm import steps
from .submission import Submission


def pipeline(options: PipelineOptions) -> beam.Pipeline:
    ship(options)
    listen_on_loopback_only()
    try:
        return beam.Pipeline(options=options)
    except (ValueError, ImportError) as error:
        raise ConfigError(str(error)) from error


def run(
    built: beam.Pipeline,
    settings: Settings,
    while_waiting: Callable[[], None],
    on_submission: Callable[[Submission], None],
) -> bool:
    """Submits the job, and says whether it has finished, and was not only checked or submitted."""
    options = PipelineOptions([], **built.options.get_all_options())  # portable runners erase some as they submit
    given = options.get_all_options()
    worker_pool = given["environment_config"] if given["environment_type"] == "EXTERNAL" else None
    if not settings.verbose:
        _silence_beam(options)
    try:
        result = built.run()  # on this thread, since Beam sets a signal handler when it starts a server
    except Exception as error:
        raise explain_cluster_failure(error, worker_pool, "The job could not be submitted") from error
    if is_dry_run(options):
        print_result("The dry run passed. Nothing was submitted.")
        return False

    submission = _submission(options, result)
    announcement = f"Submitted. Watch it: {hiding_credentials(submission.watch_at)}" if submission else "Submitted."
    if step := steps.own_step():
        on_submission(Submission("slurm", None, step, f"Slurm job {step.partition('.')[0]}"))
        announcement = "Submitted."
    elif submission:
        on_submission(submission)
    if settings.detach:
        print_result(announcement)
        return False
    print_status(announcement)
    if submission and submission.service == "flink":
        work = functools.partial(flink.follow, submission.address, submission.job_id, worker_pool)
    else:
        work = functools.partial(_wait_through_beam, result, worker_pool)
    try:
        wait_for(work, Ending(), while_waiting)
    except KeyboardInterrupt:
        if not submission or shares_launcher(options):
            raise Interrupted("Stopped. The job ends too, since part of it lives in this process.") from None
        raise Interrupted(f"Stopped waiting. The job goes on until it is cancelled: {submission.watch_at}") from None
    return True


def _silence_beam(options: PipelineOptions) -> None:
    """Drops Beam's log, which has every line that the cluster sends. The one that matters is raised."""
    for handler in logging.getLogger().handlers:
        handler.addFilter(lambda record: not is_from_beam(record))
    if shares_launcher(options):
        keep_tracebacks_off_stderr()
        threading.excepthook = lambda failure: None


def _submission(options: PipelineOptions, result: Any) -> Submission | None:
    """Says where the job runs, unless it lives and dies with a server that Beam started for this command."""
    if runner_kind(options) == DATAFLOW:
        job_id = result.job_id()
        return Submission("dataflow", dataflow.address_of(options), job_id, dataflow.console_url(options, job_id))
    url = flink.master_url(options)
    if endpoint := job_server.endpoint_of(options):
        job_id = job_server_job_id(result)
        return Submission("job server", endpoint, job_id, url or f"job {job_id} at {endpoint}")
    if url:
        job_id = take_flink_job_id(result)
        return Submission("flink", url, job_id, flink.job_url(url, job_id))
    return None


def _wait_through_beam(result: Any, worker_pool: str | None) -> None:
    try:
        state = result.wait_until_finish()
    except AssertionError as error:  # how Beam says that its polling of Dataflow has stopped
        raise JobFailed(f"Lost contact with the cluster. {MAY_STILL_RUN}") from error
    except Exception as error:
        raise explain_cluster_failure(error, worker_pool) from error
    if state != PipelineState.DONE:
        raise JobFailed(f"The job ended as {state}.")
