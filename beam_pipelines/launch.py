"""Runs a config from its checks to its summary."""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterator, Sequence

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from transforms import chain, storage
from transforms.dataset import resume
from transforms.dataset.folder import read_manifest
from transforms.errors import ConfigError, DataError

from . import cluster, local
from .blueprint import Blueprint
from .config import Config
from .progress import Progress
from .settings import LOCAL, Settings, runner_kind
from .summary import summarise
from .terminal import Interrupted, amount, counted, say, tell

_ENGINES = {
    "regex": "its split pattern is not compiled, so splitting runs through `regex`: the same ids, more slowly",
    "library": "the compiled core does not cover this model, so it runs on the `sentencepiece` library",
}


def launch(config: Config, settings: Settings, overwrite: bool = False) -> None:
    started = time.monotonic()
    options = settings.beam_options(config)
    is_local = runner_kind(options) == LOCAL
    blueprint = Blueprint(config, overwrite)
    pipeline_for = check_launch(
        options, settings, [path for step in blueprint.steps for path in chain.data_paths(step)]
    )
    blueprint.prepare()
    files = chain.input_files(blueprint.steps)
    input_bytes = sum(file.size for file in files)
    for tokenizer in chain.tokenizers(blueprint.steps):
        if tokenizer["engine"] in _ENGINES:
            tell(f"{tokenizer['name']}: {_ENGINES[tokenizer['engine']]}.")

    own = None if cluster.is_dry_run(options) else blueprint.chain
    with _locked(own.job().path) if own else contextlib.nullcontext():
        start = own.start() if own else resume.Start.FRESH
        if own and start is resume.Start.FINISHED:
            say(f"{own.job().path} already holds this job's finished dataset. Nothing to do.")
            summarise(own.job().path, read_manifest(own.job().path))
            return
        if files:
            verb = "Resuming on" if start is resume.Start.RESUMED else "Reading"
            tell(f"{verb} {counted(len(files), 'file')}, {amount(input_bytes, 'B')}.")
        pipeline = pipeline_for(input_bytes, chain.runs_user_code(blueprint.steps) or not blueprint.chain)
        blueprint.apply(pipeline)
        jobs = chain.applied_jobs(blueprint.steps)
        try:
            with Progress(jobs, input_bytes) as progress:
                finished = execute(pipeline, settings, progress.update)
        except DataError:
            if own:
                resume.mark_failed(own.job())
            raise
        except KeyboardInterrupt:
            if not is_local:
                raise Interrupted("Stopped waiting. The job goes on until it is cancelled on the cluster.") from None
            advice = "Run the same command again to resume." if own and own.job().reuse else "A new run starts over."
            raise Interrupted(f"Stopped. {advice}") from None
    for job in jobs if finished else ():
        summarise(job.path, read_manifest(job.path), time.monotonic() - started)


def check_launch(
    options: PipelineOptions, settings: Settings, paths: Sequence[str]
) -> Callable[[int, bool], beam.Pipeline]:
    """Refuses what cannot work. The result makes the pipeline from the input's size and whether it runs Python."""
    if runner_kind(options) == LOCAL:
        if settings.detach:
            raise ConfigError("--detach is for clusters. A local job ends with its command.")
        return lambda size, slow: local.pipeline(options, settings.workers, size, slow)
    cluster.check(options, paths, settings.detach)
    return lambda size, slow: cluster.pipeline(options, settings.workers)


def execute(pipeline: beam.Pipeline, settings: Settings, while_waiting: Callable[[], None] = lambda: None) -> bool:
    """False if the job was only checked or submitted."""
    if runner_kind(pipeline.options) == LOCAL:
        local.run(pipeline, while_waiting, settings.verbose)
        return True
    return cluster.run(pipeline, while_waiting, settings.detach)


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[None]:
    """A lock on a local folder, which the system lets go of however the process ends."""
    if storage.is_url(folder):
        yield
        return
    os.makedirs(folder, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(f"Another tokenbeam is writing to {folder} right now.") from None
        except OSError:
            pass  # some network file systems have no locks; the manifest's hashes still expose a collision
        yield
    finally:
        os.close(descriptor)
