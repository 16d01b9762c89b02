"""What the steps need of a runner's workers: spreading tasks over them, sending them files, and hearing from them."""

import collections
import contextlib
import dataclasses
import hashlib
import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.options.pipeline_options import PortableOptions, SetupOptions, TestOptions

from ..beam_internals import kept_with, pickled, unpickled
from ..data.batch import Batch
from ..data.measure import list_lengths
from ..data.overlap import some_worker_is_idle
from ..dataset.manifest import Counts
from ..errors import ConfigError, DataError, WorkerFailure
from ..storage.credentials import without_credentials
from ..storage.shipping import ShippedFile
from ..writer.launch import Launch
from ..writer.status import record_failure

_COUNTERS = {name: Metrics.counter("tokenbeam", name) for name in ("read", "written", "filtered", "rejected", "tokens")}
_queues: dict[str, collections.deque[Any]] = {}
T = TypeVar("T")
MOST_BYTES_IN_GRAPH = 8 << 10


@contextlib.contextmanager
def reporting_failure(launches: Sequence[Launch] = ()) -> Iterator[None]:
    """Puts the error into its own traceback as data, and leaves it in the staging folder of each launch."""
    try:
        yield
    except Exception as error:
        _hide_credentials(error)
        failure = WorkerFailure.of(error)
        failure = failure._replace(reason=without_credentials(failure.reason))
        error.add_note(failure.envelope())
        for launch in launches:
            record_failure(launch, failure)
        raise


def _hide_credentials(error: BaseException | None) -> None:
    """Takes them out of the messages of the error and its causes, which a cluster logs."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        error.args = tuple(without_credentials(part) if isinstance(part, str) else part for part in error.args)
        error = error.__cause__ or error.__context__


def count(counts: Counts, counted: Counts | None = None) -> None:
    """Adds to Beam's counters, less what earlier steps have `counted` of the same records."""
    for name, counter in _COUNTERS.items():
        if (amount := getattr(counts, name) - getattr(counted, name, 0)) or not counted:
            counter.inc(amount)


def count_unwritten(batch: Batch) -> None:
    """Counts a batch that goes to no dataset, whose writer would count it."""
    counts = Counts.of_all(Counts(tally.read, 0, tally.filtered, tally.rejected, 0) for tally in batch.files)
    counts.tokens = sum(
        int(list_lengths(batch.table[name]).sum()) for name in batch.id_columns if name in batch.table.column_names
    )
    count(counts)


@dataclasses.dataclass
class _Threads:
    count: int = 0


def runs_on_threads(pipeline: beam.Pipeline, count: int) -> None:
    """Promises that the pipeline's workers are that many threads of this process, and that no bundle is retried."""
    kept_with(pipeline, _Threads).count = count


def spread(tasks: beam.PCollection, label: str) -> beam.PCollection:
    """Deals the tasks out to the workers.

    Beam's local runner gives each worker its whole share at once, and then waits for the slowest. So where all workers
    are threads of one process, the tasks wait in a queue, and each worker gets a ticket for it.
    """
    threads = kept_with(tasks.pipeline, _Threads).count
    some_worker_is_idle.clear()  # of an earlier pipeline
    if threads < 2:
        return tasks | label >> beam.Reshuffle()
    tickets = tasks | f"QueueFor{label}" >> beam.ParDo(_QueueFn(threads))
    return tickets | label >> beam.Reshuffle() | f"TakeFor{label}" >> beam.FlatMap(_take_all)


class _QueueFn(beam.DoFn):
    def __init__(self, threads: int) -> None:
        self._threads = threads

    def start_bundle(self) -> None:
        self._tasks: collections.deque[Any] = collections.deque()

    def process(self, task: Any) -> None:
        self._tasks.append(task)

    def finish_bundle(self) -> Iterator[Any]:
        for _ in range(self._threads if self._tasks else 0):
            _queues[ticket := uuid.uuid4().hex] = self._tasks
            yield beam.window.GlobalWindows.windowed_value(ticket)


def _take_all(ticket: str) -> Iterator[Any]:
    tasks = _queues.pop(ticket)
    if len(tasks) > 1:
        some_worker_is_idle.clear()
    while True:
        try:
            task = tasks.popleft()
        except IndexError:
            break
        yield task
    some_worker_is_idle.set()


def _instead(_: bytes, value: Any) -> Any:
    return value


def one_element(pipeline: beam.Pipeline, label: str, value: Any) -> beam.PCollection:
    """Gives one element, so that a gathering step runs even if nothing else reaches it."""
    made = beam.Map(_instead, value).with_output_types(bytes if isinstance(value, bytes) else Any)
    # Flink cannot flatten a bare Impulse.
    return pipeline | f"Start{label}" >> beam.Impulse() | label >> made


def _under_one_key(element: Any) -> tuple[int, Any]:
    return 0, element


class _CallFn(beam.DoFn):
    """Calls a function on each element. Unlike FlatMap, it does not inspect that, or copy what it refers to."""

    def __init__(self, function: Callable[[Any], Iterable[Any]]) -> None:
        self._function = function

    def process(self, element: Any) -> Iterable[Any]:
        return self._function(element)


def for_each(function: Callable[[Any], Iterable[Any]]) -> beam.ParDo:
    return beam.ParDo(_CallFn(function))


def in_one_place(pcoll: beam.PCollection, label: str, function: Callable[[Iterable[Any]], Iterable[Any]]) -> Any:
    """Calls the function on all elements. It streams over them, and the steps around it can fuse."""
    keyed = pcoll | f"KeyFor{label}" >> beam.Map(_under_one_key)
    return keyed | f"GatherFor{label}" >> beam.GroupByKey() | label >> for_each(lambda group: function(group[1]))


class Parcel(Generic[T]):
    """A value that DoFns hold. A large one is not in the graph, and travels as a file."""

    def __init__(self, value: T, always_in_graph: bool = False) -> None:
        self._value: T | None = value
        self.files: list[ShippedFile] = []
        try:
            content = b"" if always_in_graph else pickled(value)
        except (TypeError, pickle.PicklingError) as error:
            raise ConfigError(
                f"A function of this job cannot be sent to the workers: {error}. Make that object inside the function."
            ) from error
        if len(content) > MOST_BYTES_IN_GRAPH:
            self._value, self._sha256 = None, hashlib.sha256(content).hexdigest()
            self.files = [ShippedFile.named(f"job-{self._sha256}", lambda: content)]

    def open(self, folders: Sequence[str]) -> T:
        """Gives the value. The folders are those where the launcher may have left a copy."""
        if self._value is None:
            content = self.files[0].also_in(folders).read("description of the job")
            if hashlib.sha256(content).hexdigest() != self._sha256:  # others may be able to write to those folders
                raise DataError("The description of the job was damaged on its way to this worker.")
            self._value = unpickled(content)
        return self._value


def stage_files(pipeline: beam.Pipeline, files: Iterable[ShippedFile]) -> None:
    if paths := [file.path for file in files]:
        setup = pipeline.options.view_as(SetupOptions)
        setup.files_to_stage = list(dict.fromkeys([*(setup.files_to_stage or ()), *paths]))


def leave_copies(pipeline: beam.Pipeline, files: Iterable[ShippedFile], folder: str) -> None:
    """Copies the files to a folder, for workers on other machines that do not get what Beam stages."""
    is_local = type(pipeline.runner).__name__.endswith(("DirectRunner", "FnApiRunner"))
    if not (
        is_local or is_dry_run(pipeline) or pipeline.options.view_as(PortableOptions).environment_type == "LOOPBACK"
    ):
        for file in set(files):
            file.copy_to(folder)


def is_dry_run(pipeline: beam.Pipeline) -> bool:
    return bool(pipeline.options.view_as(TestOptions).dry_run)
