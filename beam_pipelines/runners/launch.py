"""Runs a config from its checks to its end."""

import contextlib
import functools
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from transforms import storage
from transforms.dataset import MANIFEST
from transforms.errors import ConfigError, DataError
from transforms.job import input_files, passing_over, tokenizers_with_remarks
from transforms.steps import start_writers
from transforms.writer import Launch, locking, remove_own_staging, resume, status

from ..config.blueprint import Blueprint, Prepared
from ..config.document import Config
from ..display.progress import Progress
from ..display.terminal import amount, counted, print_status
from ..display.tokenizer import print_remarks
from ..errors import Interrupted, JobFailed
from ..process import raising_keyboard_interrupt
from . import cluster, cluster_options, local
from .options import DATAFLOW, LOCAL, SLURM, Settings, is_dry_run, runner_kind
from .slurm import allocation
from .submission import Submission

_NO_WORK_LEFT = {
    resume.Start.FINISHED: "already holds this job's finished dataset. Nothing to do.",
    resume.Start.SWAPPED: "now holds this job's dataset, which an earlier run had written but not put in place.",
}
UNSHARED_OUTPUT = "Its workers may have a folder of their own by that name. Write to a bucket, or to a shared folder."


class Ended(NamedTuple):
    """How a launch has ended."""

    folders: list[str]
    is_finished: bool  # or else it was only checked or submitted
    seconds: float | None = None
    remark: str | None = None  # if there was no work to do


@storage.one_launch()
def launch_config(config: Config, settings: Settings, overwrite: bool = False) -> Ended:
    started = time.monotonic()
    options = settings.beam_options(config)
    blueprint = Blueprint(config, overwrite)
    check_launch(options, settings, blueprint.data_paths)
    prepared = blueprint.prepare()
    files = input_files(prepared.steps)
    input_bytes = sum(file.size for file in files)
    # Given if the command's one job can be resumed, and is all that the pipeline does.
    own = None if is_dry_run(options) else prepared.launch
    submits_nothing = own and not own.overwrite and storage.stat(f"{own.path}/{MANIFEST}")
    outputs = list(dict.fromkeys(blueprint.output_paths))
    asked_after = [] if submits_nothing else list(map(Submission.recorded_in, outputs))
    if not submits_nothing:
        connect(options, settings, outputs)
    _print_remarks(prepared, settings)
    with contextlib.ExitStack() as locks:
        for output in outputs:
            if not is_dry_run(options):
                locks.enter_context(locking(output, functools.partial(_announce_wait, output)))
            if Submission.recorded_in(output) not in asked_after:
                _refuse_while_running(output)
        start = resume.start(own, prepared.identity) if own else resume.Start.FRESH
        if own and start in _NO_WORK_LEFT:
            return Ended(outputs, True, remark=f"{own.path} {_NO_WORK_LEFT[start]}")
        if files:
            verb = "Resuming on" if start is resume.Start.RESUMED else "Reading"
            print_status(f"{verb} {counted(len(files), 'file')}, {amount(input_bytes, 'B')}.")
        runs_python = not prepared.job or any(step.runs_python for step in prepared.steps)
        pipeline = new_pipeline(options, settings, input_bytes, runs_python)
        blueprint.apply(pipeline, prepared)
        launches = [own] if own else [] if is_dry_run(options) else start_writers(pipeline)
        try:
            if runner_kind(options) == LOCAL:
                is_finished = _run_here(pipeline, settings, launches, input_bytes)
            else:
                is_finished = _run_on_cluster(pipeline, settings, launches, input_bytes, is_one_job=own is not None)
        except BaseException as error:
            # A job on a cluster may go on without this process.
            for launch in launches if isinstance(error, DataError) or runner_kind(options) == LOCAL else ():
                resume.withdraw(launch, for_its_data=isinstance(error, DataError))
            raise
        for launch in launches if is_finished else ():
            remove_own_staging(launch)
    return Ended([launch.path for launch in launches], is_finished, time.monotonic() - started)


def _print_remarks(prepared: Prepared, settings: Settings) -> None:
    for root in storage.pinned_roots(file.path for file in input_files(prepared.steps)):
        print_status(f"Pinned to {root}.")
    if passed_over := passing_over(prepared.steps):
        print_status(passed_over)
    for tokenizer, remarks in tokenizers_with_remarks(prepared.steps):
        print_remarks(tokenizer, remarks, settings.own_flags)
    for warning in prepared.warnings():
        print_status(f"Warning: {warning}")


def _announce_wait(output: str, seconds: float) -> None:
    print_status(f"Waiting up to {seconds:.0f} s, to see whether an earlier command is still writing to {output}.")


def _refuse_while_running(output: str) -> Submission | None:
    """Gives the output's earlier job on a cluster, if it has had one."""
    submission = Submission.recorded_in(output)
    is_running = submission is not None and submission.is_running()
    if submission and is_running:
        raise ConfigError(
            f"A job is still writing to {output}. Wait for it, or cancel it on the cluster: {submission.watch_at}"
        )
    if submission and is_running is None:
        print_status(f"An earlier job for {output} is taken to have ended, since its cluster does not say otherwise.")
    return submission


def _run_here(pipeline: beam.Pipeline, settings: Settings, launches: Sequence[Launch], input_bytes: int) -> bool:
    try:
        with raising_keyboard_interrupt(), Progress(launches, input_bytes) as progress:
            return execute(pipeline, settings, progress.update)
    except KeyboardInterrupt:
        can_resume = launches and launches[0].can_resume
        advice = "Run the same command again to resume." if can_resume else "A new run starts over."
        raise Interrupted(f"Stopped. {advice}") from None


def _run_on_cluster(
    pipeline: beam.Pipeline, settings: Settings, launches: Sequence[Launch], input_bytes: int, is_one_job: bool
) -> bool:
    def record(submission: Submission) -> None:
        for launch in launches:
            resume.record_submission(launch, submission._asdict())

    try:
        with raising_keyboard_interrupt(), Progress(launches, input_bytes, waits_for_workers=True) as progress:
            if not cluster.run(pipeline, settings, progress.update, record):
                return False
    except JobFailed as failure:
        # A worker may have died with nothing left to do. Only a lone job has no other work that it could have lost.
        if not (is_one_job and launches[0].is_finished()):
            raise _with_workers_word(failure, launches) from failure
    for launch in launches:
        if not launch.is_finished():
            raise JobFailed(f"The job has ended, but its dataset is not in {launch.path}. {UNSHARED_OUTPUT}")
    return True


def _with_workers_word(failure: JobFailed, launches: Sequence[Launch]) -> Exception:
    """Gives the error that a worker has recorded. It makes the others fail too, and a cluster may report any."""
    for launch in launches:
        recorded = status.recorded_failure(launch.staging)
        if recorded and recorded.is_data_error:
            return recorded.as_data_error()
    if launches and launches[0].can_resume and status.has_staged_work(launches[0].staging):
        return JobFailed(failure.reason, *failure.advice, "Finished work is kept. The same command resumes from it.")
    return JobFailed(failure.reason, *failure.advice)


def check_launch(options: PipelineOptions, settings: Settings, paths: Sequence[str]) -> None:
    """Refuses what cannot work, without asking any cluster."""
    if is_dry_run(options) and runner_kind(options) != DATAFLOW:
        raise ConfigError("--dry_run is for Dataflow. tokenbeam plan checks a config without running it.")
    if runner_kind(options) != LOCAL:
        cluster_options.check(options, settings, paths)
    elif settings.detach:
        raise ConfigError("--detach is for clusters. A local job ends with its command.")


def connect(options: PipelineOptions, settings: Settings, outputs: Sequence[str]) -> None:
    """Reaches the cluster. That comes before anything is written, so that a wrong address changes nothing."""
    ended = [submission.job_id for submission in map(_refuse_while_running, outputs) if submission]
    if runner_kind(options) == SLURM:
        raise allocation.run_command(options, ended)
    if runner_kind(options) != LOCAL:
        cluster_options.connect(options, settings.workers, outputs)


@storage.using_temporary_folder()  # for the one that Beam makes, and would leave behind after a kill
def new_pipeline(options: PipelineOptions, settings: Settings, input_bytes: int, runs_python: bool) -> beam.Pipeline:
    if runner_kind(options) == LOCAL:
        return local.pipeline(options, settings.workers, input_bytes, runs_python)
    return cluster.pipeline(options)


def execute(pipeline: beam.Pipeline, settings: Settings, while_waiting: Callable[[], None] = lambda: None) -> bool:
    """Runs the pipeline, and says whether it has finished, and was not only checked or submitted."""
    with raising_keyboard_interrupt():
        if runner_kind(pipeline.options) == LOCAL:
            local.run(pipeline, while_waiting, settings.verbose)
            return True
        return cluster.run(pipeline, settings, while_waiting, lambda submission: None)
