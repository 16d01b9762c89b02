"""Submits a pipeline to Dataflow, Flink or any portable job endpoint."""

from collections.abc import Callable, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions, WorkerOptions
from apache_beam.runners.runner import PipelineState

from transforms import storage
from transforms.errors import ConfigError

from .failures import Ending, wait_for
from .local import listen_on_loopback_only
from .settings import DATAFLOW, LOCAL, PRISM, runner_kind
from .source_tree import setup_file
from .terminal import JobFailed, say, tell

#: `--experiments=tokenbeam_preinstalled` says that the workers' image has the package, so nothing is shipped.
PREINSTALLED = "tokenbeam_preinstalled"


def pipeline_options(argv: Sequence[str] | None = None, **options: Any) -> PipelineOptions:
    """Beam options that ship tokenbeam to the workers, where its setup.py compiles the core.

    Takes what `PipelineOptions` takes. Raises ConfigError with every option that the runner needs and lacks.

    >>> with beam.Pipeline(options=pipeline_options(["--runner=FlinkRunner", "--flink_master=host:8081"])) as p: ...
    """
    parsed = PipelineOptions(None if argv is None else list(argv), **options)
    if runner_kind(parsed) != LOCAL:
        check(parsed, [])
        _ship(parsed)
    return parsed


def is_dry_run(options: PipelineOptions) -> bool:
    return runner_kind(options) == DATAFLOW and bool(options.get_all_options().get("dry_run"))


def _shares_launcher(options: PipelineOptions) -> bool:
    """Whether the workers are threads of this process."""
    given = options.get_all_options()
    return (given["environment_type"] or ("LOOPBACK" if runner_kind(options) == PRISM else "")) == "LOOPBACK"


def check(options: PipelineOptions, paths: Sequence[str], detach: bool = False) -> None:
    given, kind, problems = options.get_all_options(), runner_kind(options), []
    if kind == DATAFLOW:
        problems += [f"--{name} is missing." for name in ("project", "region") if not given[name]]
        if not str(given["temp_location"]).startswith("gs://"):
            problems.append("--temp_location must be a gs:// folder.")
    elif "portable" in given["runner"].lower() and not given["job_endpoint"]:
        problems.append("--job_endpoint is missing.")
    # Workers that the user starts may well share a file system with this machine. Containers do not.
    if kind == DATAFLOW or not (_shares_launcher(options) or given["environment_type"] in ("EXTERNAL", "PROCESS")):
        problems += [
            f"{path} is local, so the workers cannot see it. Use gs:// or s3://."
            for path in paths
            if not storage.is_url(path)
        ]
    if detach and _shares_launcher(options):
        problems.append("--detach would end the LOOPBACK workers, which live in this process.")
    if problems:
        raise ConfigError("\n  ".join([f"The job cannot be submitted to {given['runner']}:", *problems[:20]]))


def _ship(options: PipelineOptions) -> None:
    setup, given = options.view_as(SetupOptions), options.get_all_options()
    setup.save_main_session = False
    if _shares_launcher(options) or PREINSTALLED in (given["experiments"] or ()):
        return
    if setup.setup_file:
        raise ConfigError(
            "--setup_file is how tokenbeam reaches the workers. Ship your own code with --extra_packages, or, if your "
            f"package or image installs tokenbeam, add --experiments={PREINSTALLED}."
        )
    setup.setup_file = setup_file()


def pipeline(options: PipelineOptions, workers: int | None) -> beam.Pipeline:
    _ship(options)
    if _shares_launcher(options):
        listen_on_loopback_only()
    if workers and runner_kind(options) == DATAFLOW:
        options.view_as(WorkerOptions).num_workers = workers
    elif workers:
        tell("--workers does not apply to this runner. Use its own option, such as --parallelism.")
    try:
        return beam.Pipeline(options=options)
    except (ValueError, ImportError) as error:
        raise ConfigError(str(error)) from error


def _where_to_watch(options: PipelineOptions, result: Any) -> str:
    given = options.get_all_options()
    if runner_kind(options) == DATAFLOW:
        return f"https://console.cloud.google.com/dataflow/jobs/{given['region']}/{result.job_id()}?project={given['project']}"
    master = given["flink_master"]
    if "flink" in given["runner"].lower() and not master.startswith("["):
        return master if "://" in master else f"http://{master}"
    return f"job {result._job_id} at {given['job_endpoint'] or 'the job server that Beam started here'}"


def run(built: beam.Pipeline, while_waiting: Callable[[], None], detach: bool) -> bool:
    """False if the job was only checked or submitted."""
    results: list[Any] = []
    options = PipelineOptions([], **built.options.get_all_options())  # portable runners erase some as they submit
    wait_for(lambda: results.append(built.run()), Ending(), lambda: None)
    if is_dry_run(options):
        say("The dry run passed. Nothing was submitted.")
        return False
    (say if detach else tell)(f"Submitted. Watch it: {_where_to_watch(options, results[0])}")
    if detach:
        return False
    wait_for(results[0].wait_until_finish, Ending(), while_waiting)
    if results[0].state != PipelineState.DONE:
        raise JobFailed(f"The job ended as {results[0].state}.")
    return True
