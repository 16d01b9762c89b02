"""Every use that the launcher makes of what Beam and CPython do not promise. Each has a test of its own.

Beam is imported inside the functions, since `--help` must not wait for it.
"""

import argparse
import atexit
import contextlib
import functools
import inspect
import logging
import sys
import threading
from collections.abc import Collection, Iterator
from typing import Any


def run_exit_handlers() -> None:
    """Runs them for a process that will leave without waiting for its threads."""
    atexit._run_exitfuncs()


class _Hider:
    def __init__(self, modules: Collection[str]) -> None:
        self.modules = modules

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name in self.modules:
            raise ModuleNotFoundError(f"{name} is left out of a local job", name=name)


@contextlib.contextmanager
def hiding(modules: Collection[str]) -> Iterator[None]:
    """Makes the modules look as if they were not installed."""
    sys.meta_path.insert(0, hider := _Hider(modules))
    try:
        yield
    finally:
        sys.meta_path.remove(hider)


def hidden_modules() -> list[str]:
    return [name for finder in sys.meta_path if isinstance(finder, _Hider) for name in finder.modules]


def options_parser() -> tuple[argparse.ArgumentParser, list[argparse.Action]]:
    """Gives a parser for all of Beam's options, and the definition of each."""
    from apache_beam.options import pipeline_options

    parser = pipeline_options._BeamArgumentParser(allow_abbrev=False, add_help=False, exit_on_error=False)
    for kind in {kind.__name__: kind for kind in pipeline_options.PipelineOptions.__subclasses__()}.values():
        kind._add_argparse_args(parser)
    return parser, parser._actions


class _LoopbackServer:
    def __init__(self, server: Any) -> None:
        self._server = server

    def add_insecure_port(self, address: str) -> int:
        return self._server.add_insecure_port(address.replace("[::]", "localhost"))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._server, name)


@functools.cache
def listen_on_loopback_only() -> None:
    """Binds Beam's servers to loopback. They take unauthenticated work on every interface, whatever the options."""
    import grpc

    make_server = grpc.server

    def server(*arguments: Any, **named: Any) -> Any:
        made, caller = make_server(*arguments, **named), sys._getframe(1).f_globals.get("__name__", "")
        return _LoopbackServer(made) if caller.startswith("apache_beam.") else made

    grpc.server = server


def keep_tracebacks_off_stderr() -> None:
    """Keeps Beam's worker from printing each failure, which it also logs and returns to the runner."""
    from apache_beam.runners.worker import sdk_worker

    sdk_worker.print = lambda *_, **__: None


@functools.cache
def remember_views_of_options() -> None:
    """Beam builds a parser for each view, and takes hundreds. All views share their values, so one can serve again."""
    from apache_beam.options.pipeline_options import PipelineOptions

    PipelineOptions.view_as = functools.lru_cache(maxsize=64)(PipelineOptions.view_as)


@functools.cache
def remember_signatures_of_methods() -> None:
    """Beam inspects all sixty methods of a DoFn each time that it looks at one, and most are inherited."""
    from apache_beam.transforms import core

    inspect_anew, known = core.get_function_args_defaults, {}

    def names_and_defaults(function: Any) -> Any:
        if not inspect.ismethod(function):
            return inspect_anew(function)
        if function.__func__ not in known:
            known[function.__func__] = inspect_anew(function)
        return tuple(map(list, known[function.__func__]))

    core.get_function_args_defaults = names_and_defaults


def local_runner(options: Any, environment: Any) -> Any:
    """Gives Beam's local runner, made to pass its options to worker processes too."""
    from apache_beam.portability.api import beam_provision_api_pb2
    from apache_beam.runners.portability.fn_api_runner import fn_runner
    from apache_beam.runners.portability.portable_runner import JobServiceHandle

    encoded = JobServiceHandle.encode_pipeline_options(options.get_all_options())
    provision = fn_runner.ExtendedProvisionInfo(beam_provision_api_pb2.ProvisionInfo(pipeline_options=encoded))
    return fn_runner.FnApiRunner(environment, provision_info=provision)


def is_from_beam(record: logging.LogRecord) -> bool:
    return "apache_beam" in record.pathname or record.name.startswith("grpc")


def is_failure_of_a_bundle(record: logging.LogRecord) -> bool:
    """Whether a local worker logs that its work has failed. The message then holds the traceback."""
    return record.levelno >= logging.ERROR and "Error processing instruction" in record.getMessage()


def waits_for_a_worker_process(thread: threading.Thread | None) -> bool:
    return thread is not None and thread.name == "run_worker"


def job_server_job_id(result: Any) -> str:
    return result._job_id


def take_flink_job_id(result: Any) -> str:
    """Gives Flink's id of a job that Beam has just uploaded, and deletes the upload, of which Flink has a copy."""
    uploaded = result._job_service._jobs[result._job_id]
    uploaded.delete_jar()
    return uploaded._flink_job_id


def get_dataflow_job_once(client: Any, job_id: str) -> Any:
    """Asks without Beam's retries, which would spend ten minutes on a job that Dataflow has forgotten."""
    return type(client).get_job.__wrapped__(client, job_id)


def flink_job_server_jar(options: Any, flink_version: str) -> str:
    """Gives the path of the jar that Beam would submit to such a Flink, and downloads it if need be."""
    from apache_beam.runners.portability.job_server import JavaJarJobServer

    target = f":runners:flink:{flink_version}:job-server:shadowJar"
    given = options.get_all_options()["flink_job_server_jar"]
    return JavaJarJobServer.local_jar(given or JavaJarJobServer.path_to_beam_jar(target))
