"""Spreads tasks over the workers, and gathers their results on one, in ways that every runner can do."""

import collections
import dataclasses
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam

from ..beam_internals import kept_with
from ..data.overlap import some_worker_is_idle

_queues: dict[str, collections.deque[Any]] = {}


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
