"""Each use of something that Beam or CPython does not promise. If one of these fails, they have changed it."""

import ast
import bz2
import contextlib
import importlib.metadata
import inspect
import io
import logging.handlers
import lzma
import re
import subprocess
import sys
import threading
import tomllib
import types
from pathlib import Path

import apache_beam as beam
import grpc
import pytest
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions, SetupOptions
from apache_beam.options.value_provider import RuntimeValueProvider
from apache_beam.runners.dataflow.internal.apiclient import DataflowApplicationClient
from apache_beam.runners.portability import flink_uber_jar_job_server, portable_runner
from apache_beam.runners.portability.fn_api_runner import worker_handlers
from apache_beam.runners.worker import data_plane, sdk_worker
from apache_beam.yaml import yaml_provider
from packaging.requirements import Requirement

from beam_pipelines import beam_internals as of_launcher
from tests.support.corpora import write
from tests.support.pipelines import pipeline, run
from transforms import ReadJsonl, Tokenize
from transforms import beam_internals as of_library

ROOT = Path(__file__).parents[1]


def test_the_two_allowed_releases_are_those_that_are_tested():
    dependencies = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    allowed = next(it.specifier for it in dependencies if it.name == "apache-beam")
    newest = int(re.search(r"BEAM_VERSION := 2\.(\d+)", (ROOT / "Makefile").read_text())[1])
    assert [minor for minor in range(200) if f"2.{minor}.0" in allowed] == [newest - 1, newest]
    assert importlib.metadata.version("apache-beam") in allowed


def test_the_job_server_jar_is_the_one_that_beam_would_take(monkeypatch, tmp_path):
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.runners.portability.job_server import JavaJarJobServer

    from beam_pipelines.beam_internals import flink_job_server_jar

    (own := tmp_path / "own.jar").touch()
    assert flink_job_server_jar(PipelineOptions([], flink_job_server_jar=str(own)), "2.1") == str(own)
    monkeypatch.setattr(JavaJarJobServer, "local_jar", lambda url: url)
    name = f"beam-runners-flink-2.1-job-server-{importlib.metadata.version('apache-beam')}.jar"
    assert flink_job_server_jar(PipelineOptions([]), "2.1").endswith(name)


def test_no_other_file_uses_a_private_name_of_another_object():
    of_named_tuples = {"_asdict", "_fields", "_make", "_replace"}
    uses = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for package in ("transforms", "beam_pipelines")
        for path in (ROOT / package).rglob("*.py")
        if path.name != "beam_internals.py"
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and node.attr.startswith("_") and not node.attr.endswith("__")
        if node.attr not in of_named_tuples and ast.unparse(node) not in (f"self.{node.attr}", "os._exit")
    ]
    assert uses == []


def test_a_reader_needs_no_input_in_beam_yaml():
    provider = yaml_provider.InlineProvider({"Lines": ReadJsonl, "Words": Tokenize})
    assert [provider.requires_inputs(name, {}) for name in ("Lines", "Words")] == [False, True]


def test_a_file_system_lists_a_name_with_brackets(tmp_path):
    path = write(tmp_path / "[a]/b", "three")
    (entry,) = of_library.list_entries(FileSystems.get_filesystem(str(path)), str(path.parent))
    assert (entry.path, entry.size_in_bytes) == (str(path), 5)


def test_the_options_of_file_systems(monkeypatch):
    monkeypatch.setattr(FileSystems, "_pipeline_options", None)
    monkeypatch.setattr(RuntimeValueProvider, "runtime_options", None)
    RuntimeValueProvider.set_runtime_options(on_a_worker := {"s3_region_name": "here"})
    assert of_library.options_of_file_systems() is on_a_worker
    FileSystems.set_options(on_the_launcher := PipelineOptions([]))
    assert of_library.options_of_file_systems() is on_the_launcher


def test_a_pipeline_keeps_our_object_and_tells_of_each_transform():
    built, seen = pipeline(), []
    assert of_library.kept_with((built | beam.Impulse()).pipeline, object) is of_library.kept_with(built, object)
    of_library.before_each_apply(built, lambda transform, given, parent: seen.append((transform, parent.full_label)))
    _ = built | "outer" >> beam.Create([1, 2])
    assert any(isinstance(transform, beam.ParDo) and label == "outer" for transform, label in seen)


@pytest.mark.parametrize("state", ["DONE", "RUNNING"])
def test_a_run_s_context_lasts_until_its_job_has_ended(state):
    built, events = pipeline(), []
    built.run = lambda: types.SimpleNamespace(state=state, wait_until_finish=lambda: events.append("waited"))

    @contextlib.contextmanager
    def context():
        events.append("entered")
        yield
        events.append("left")

    of_library.around_each_run(built, context)
    with built:
        pass
    assert events == (["entered", "left", "waited"] if state == "DONE" else ["entered", "waited", "left"])


def test_a_lambda_can_be_pickled():
    assert of_library.unpickled(of_library.pickled(lambda: 7))() == 7


@pytest.mark.parametrize(("codec", "error"), [(bz2, OSError), (lzma, lzma.LZMAError)])
def test_a_damaged_later_stream_raises(codec, error):
    content = codec.compress(b"first") + b"?" + codec.compress(b"second")[1:]
    of_library.raise_on_damaged_later_stream(stream := codec.open(io.BytesIO(content)))
    with pytest.raises(error, match=r"Invalid data|format not supported"):
        stream.read()


def test_exit_handlers_run():
    code = "import atexit, os, beam_pipelines.beam_internals as it; atexit.register(os._exit, 7); "
    assert subprocess.run([sys.executable, "-c", code + "it.run_exit_handlers(); os._exit(0)"]).returncode == 7


def test_beam_starts_without_the_hidden_libraries():
    code = """if True:
        import sys
        from beam_pipelines.runners.options import without_unused_libraries
        with without_unused_libraries([]):
            import apache_beam
        print("boto3" in sys.modules, "google.auth" in sys.modules)
        import boto3
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False False\n"


def test_a_remembered_view_shares_its_values_with_its_own_options_alone():
    of_launcher.remember_views_of_options()
    first, second = PipelineOptions([]), PipelineOptions([])
    view = first.view_as(DirectOptions)
    assert first.view_as(DirectOptions) is view
    first.view_as(SetupOptions).view_as(DirectOptions).direct_num_workers = 3
    assert (view.direct_num_workers, second.view_as(DirectOptions).direct_num_workers) == (3, 1)


def test_a_remembered_signature_is_the_method_s_own():
    class Stamped(beam.DoFn):
        def process(self, element, stamp=beam.DoFn.TimestampParam):
            yield element

    of_launcher.remember_signatures_of_methods()
    for _ in range(2):
        names, defaults = Stamped().get_function_arguments("process")
        assert (names, defaults) == (["element", "stamp"], [beam.DoFn.TimestampParam])
        names.clear()
    assert beam.DoFn().get_function_arguments("process") == (["element"], [])


def test_the_parser_knows_beam_s_options():
    parser, actions = of_launcher.options_parser()
    assert {"runner", "flink_master", "s3_endpoint_url"} <= {action.dest for action in actions}
    assert parser.parse_args(["--direct_num_workers=3"]).direct_num_workers == 3


def test_beam_s_servers_are_made_where_we_keep_them_to_loopback(monkeypatch):
    asked = []
    server = types.SimpleNamespace(add_insecure_port=lambda address: asked.append(address) or 1 / 0)
    monkeypatch.setattr(grpc, "server", lambda *_, **__: server)
    of_launcher.listen_on_loopback_only.__wrapped__()
    with pytest.raises(ZeroDivisionError):
        worker_handlers.GrpcServer(None, None, None)
    assert asked == ["localhost:0"]
    assert grpc.server() is server  # one that is not Beam's


FLUSHING, WRITTEN = threading.Event(), threading.Event()


def write_during_a_flush(_):
    yield "before"
    FLUSHING.wait(1.5)  # Beam's timer would come after a second
    yield "during"
    WRITTEN.set()


def test_no_timer_empties_a_buffer_that_is_being_written(monkeypatch):
    send, limits = data_plane._GrpcDataChannel._enqueue_to_send, set()

    def send_and_lose_the_core(channel, message):
        limits.add(channel._data_buffer_time_limit_ms)
        send(channel, message)
        if isinstance(threading.current_thread(), data_plane.PeriodicThread):
            FLUSHING.set()
            WRITTEN.wait(5)

    monkeypatch.setattr(data_plane._GrpcDataChannel, "_enqueue_to_send", send_and_lose_the_core)
    of_launcher.listen_on_loopback_only()
    steps = beam.FlatMap(write_during_a_flush), beam.Reshuffle()
    assert sorted(run(beam.Impulse(), *steps, options=["--direct_running_mode=multi_threading"])) == [
        "before",
        "during",
    ]
    assert limits == {0}  # at the runner's end too


def failing_job():
    options = PipelineOptions(["--direct_running_mode=multi_threading"])
    of_launcher.listen_on_loopback_only()
    with pytest.raises(RuntimeError, match="division by zero"), beam.Pipeline("FnApiRunner", options) as p:
        _ = p | beam.Impulse() | beam.Map(lambda _: 1 / 0)


def test_a_failed_bundle_is_logged_with_its_traceback_and_is_not_printed(monkeypatch, capsys):
    monkeypatch.setattr(sdk_worker, "print", print, raising=False)
    failing_job()
    assert "division by zero" in capsys.readouterr().err
    of_launcher.keep_tracebacks_off_stderr()
    log = logging.handlers.BufferingHandler(1000)
    monkeypatch.setattr(logging.getLogger(), "handlers", [log])
    failing_job()
    assert "division by zero" not in capsys.readouterr().err
    assert "division by zero" in next(filter(of_launcher.is_failure_of_a_bundle, log.buffer)).getMessage()


def test_the_thread_that_waits_for_a_worker_process_is_known(monkeypatch):
    seen = []
    worker = types.SimpleNamespace(run=lambda: seen.append(threading.current_thread()))
    monkeypatch.setattr("apache_beam.runners.portability.local_job_service.SubprocessSdkWorker", lambda *_: worker)
    handler = types.SimpleNamespace(_worker_command_line=b"", control_address="", provision_info=None, worker_id="")
    worker_handlers.SubprocessSdkWorkerHandler.start_worker(handler)
    handler.worker_thread.join()
    assert of_launcher.waits_for_a_worker_process(seen[0])


def test_worker_processes_are_given_the_options():
    runner = of_launcher.local_runner(PipelineOptions(["--s3_region_name=here"]), None)
    assert runner._provision_info.provision_info.pipeline_options["beam:option:s3_region_name:v1"] == "here"


def test_the_ids_of_a_submitted_job(monkeypatch, tmp_path):
    """With Beam's own objects, and made-up answers from Flink. The Flink tests use real ones."""
    service = flink_uber_jar_job_server.FlinkUberJarJobServer("http://unused", PipelineOptions([]))
    job = service._jobs["job-1"] = flink_uber_jar_job_server.FlinkBeamJob("http://unused", "", "job-1", "", None, None)
    deleted = []
    monkeypatch.setattr(job, "delete", deleted.append)
    monkeypatch.setattr(job, "_stop_artifact_service", lambda: None)
    monkeypatch.setattr(job, "post", lambda *_, **__: {"filename": "uploads/a.jar", "jobid": "flink-1"})
    job._jar = write(tmp_path / "a.jar", "")
    job.run()
    result = portable_runner.PipelineResult(service, "job-1", None, None)
    assert (of_launcher.job_server_job_id(result), of_launcher.take_flink_job_id(result)) == ("job-1", "flink-1")
    assert deleted == ["v1/jars/a.jar"]


def test_dataflow_is_asked_without_retries():
    asked_once = DataflowApplicationClient.get_job.__wrapped__
    assert list(inspect.signature(asked_once).parameters) == ["self", "job_id"]
    assert not hasattr(asked_once, "__wrapped__")
