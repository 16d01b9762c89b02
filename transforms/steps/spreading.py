"""Spreads tasks over the workers."""

import collections
import uuid
from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from ..data.overlap import some_worker_is_idle
from .wiring import threads_of

_queues: dict[str, collections.deque[Any]] = {}


def spread(tasks: beam.PCollection, label: str) -> beam.PCollection:
    """Beam's local runner gives each worker its whole share at once, and then waits for the slowest.

    So where all workers are threads of one process, the tasks wait in a queue, and each worker gets a ticket for it.
    """
    threads = threads_of(tasks.pipeline)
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
