"""Checks and completes the Beam options of a job that is to run on a cluster."""

import hashlib
import itertools
import re
import sys
from collections.abc import Sequence
from typing import Any

from apache_beam.options.pipeline_options import (
    FlinkRunnerOptions,
    GoogleCloudOptions,
    PipelineOptions,
    SetupOptions,
    StandardOptions,
)

from transforms import storage
from transforms.errors import ConfigError

from ..beam_internals import listen_on_loopback_only
from ..display.terminal import print_status
from . import dataflow, flink, job_server, source_tree, wheels
from .options import DATAFLOW, LOCAL, PRISM, SLURM, Settings, available_cores, parse_options, runner_kind
from .slurm import allocation

#: `--experiments=tokenbeam_preinstalled` says that the workers' image has the package, so nothing is shipped.
PREINSTALLED = "tokenbeam_preinstalled"


def pipeline_options(argv: Sequence[str] | None = None, **options: Any) -> PipelineOptions:
    """Beam options that ship tokenbeam to the workers, where its setup.py compiles the core.

    Takes what `PipelineOptions` takes. Raises ConfigError with every option that the runner needs and lacks.
    A job for Flink gets the cluster's free slots, unless `parallelism` is given. A local job runs on `FnApiRunner`, as
    the command's does. The servers that Beam starts in this process then listen only on loopback.

    >>> with beam.Pipeline(options=pipeline_options(["--runner=FlinkRunner", "--flink_master=host:8081"])) as p: ...
    """
    parsed = parse_options(sys.argv[1:] if argv is None else argv, options)
    listen_on_loopback_only()
    if runner_kind(parsed) == SLURM:
        raise ConfigError(allocation.ONLY_THE_COMMAND, "runner")
    if runner_kind(parsed) != LOCAL:
        _refuse(parsed, _missing(parsed))
        _fit_to_flink(parsed, must_answer=False)
        ship(parsed)
    elif not parsed.view_as(StandardOptions).streaming:
        parsed.view_as(StandardOptions).runner = "FnApiRunner"  # DirectRunner would start Prism, a server of its own
    return parsed


def check(options: PipelineOptions, settings: Settings, paths: Sequence[str]) -> None:
    """For the command. Reports all that is missing or cannot work, together."""
    if runner_kind(options) == SLURM:
        _refuse(options, allocation.problems(paths, settings.detach))
        return
    problems = _missing(options) + _unseen(options, paths)
    if settings.detach and shares_launcher(options):
        problems.append("--detach would end the LOOPBACK workers, which live in this process.")
    elif settings.detach and _job_server_is_the_launchers(options):
        problems.append("--detach would end the job server that Beam starts here. Use --job_endpoint.")
    if runner_kind(options) == DATAFLOW and options.view_as(GoogleCloudOptions).template_location:
        problems.append("--template_location cannot work, since a job is tied to the input files that it was made for.")
    _refuse(options, problems)


def connect(options: PipelineOptions, workers: int | None, outputs: Sequence[str]) -> None:
    """For the command. Makes sure that the cluster answers, and gives the job its size and its name."""
    if workers:
        _set_workers(options, workers)
    if runner_kind(options) == DATAFLOW:
        dataflow.require_bucket(options)
    if runner_kind(options) != DATAFLOW and (endpoint := job_server.endpoint_of(options)):
        job_server.require_answer(options, endpoint)
    cloud = options.view_as(GoogleCloudOptions)
    if outputs and not cloud.job_name:
        cloud.job_name = job_name(outputs[0])
        if url := flink.master_url(options):
            flink.refuse_namesake(url, cloud.job_name)
    _fit_to_flink(options, must_answer=True)


def job_name(output: str) -> str:
    """The same for every job that writes there, which lets a second one be refused while the first runs."""
    words = re.findall("[a-z0-9]+", output.rpartition("/")[2].lower()[:30])
    return "-".join(["tokenbeam", *words, hashlib.sha256(output.encode(errors="replace")).hexdigest()[:10]])


def shares_launcher(options: PipelineOptions) -> bool:
    """Whether the workers are threads of this process."""
    is_beam_s_default = runner_kind(options) == PRISM or (flink.is_flink(options) and not flink.master_url(options))
    given = options.get_all_options()
    if given["environment_type"] or given["output_executable_path"]:
        return given["environment_type"] == "LOOPBACK"
    return is_beam_s_default


def _job_server_is_the_launchers(options: PipelineOptions) -> bool:
    uploads_a_jar = flink.master_url(options) or options.get_all_options()["spark_submit_uber_jar"]
    return not (runner_kind(options) == DATAFLOW or uploads_a_jar or job_server.endpoint_of(options))


def _missing(options: PipelineOptions) -> list[str]:
    given = options.get_all_options()
    if runner_kind(options) == DATAFLOW:
        return dataflow.missing_options(options)
    return ["--job_endpoint is missing."] if "portable" in given["runner"].lower() and not given["job_endpoint"] else []


def _unseen(options: PipelineOptions, paths: Sequence[str]) -> list[str]:
    # Workers that the user starts may well share a file system with this machine. Containers do not.
    user_starts_them = options.get_all_options()["environment_type"] in ("EXTERNAL", "PROCESS")
    if runner_kind(options) != DATAFLOW and (user_starts_them or shares_launcher(options)):
        return []
    local = [path for path in paths if not storage.traits(path).is_shared]
    return [f"{path} is local, so the workers cannot see it. Use gs:// or s3://." for path in local]


def _refuse(options: PipelineOptions, problems: Sequence[str]) -> None:
    if problems:
        runner = options.get_all_options()["runner"]
        raise ConfigError(f"The job cannot be submitted to {runner}:", details=problems[:20])


def _set_workers(options: PipelineOptions, workers: int) -> None:
    if runner_kind(options) == DATAFLOW:
        dataflow.start_with(options, workers)
    elif flink.is_flink(options) or "portable" in options.get_all_options()["runner"].lower():
        options.view_as(FlinkRunnerOptions).parallelism = workers
    else:
        print_status("--workers does not apply to this runner. Use its own options.")


def _fit_to_flink(options: PipelineOptions, must_answer: bool) -> None:
    if url := flink.master_url(options):
        flink.fit_to_cluster(options, url, must_answer)
    elif flink.is_flink(options) and options.view_as(FlinkRunnerOptions).parallelism < 1:
        if not job_server.endpoint_of(options):
            options.view_as(FlinkRunnerOptions).parallelism = available_cores()
        elif must_answer:
            print_status(
                "The job gets Flink's default parallelism, often 1. Give --workers, or --flink_master for all slots."
            )


def ship(options: PipelineOptions) -> None:
    setup, given = options.view_as(SetupOptions), options.get_all_options()
    setup.save_main_session = False
    if shares_launcher(options) or PREINSTALLED in (given["experiments"] or ()):
        return
    packages = setup.extra_packages or ()
    ours, others = tuple(filter(wheels.is_ours, packages)), list(itertools.filterfalse(wheels.is_ours, packages))
    if setup.setup_file or others:
        # Workers install the extra packages in order, and then the setup file. If one of the user's came first and
        # needed tokenbeam, pip would look for that name on PyPI.
        setup.extra_packages = [source_tree.sdist(ours), *others]
    else:
        setup.setup_file, setup.extra_packages = source_tree.setup_file(ours), None
