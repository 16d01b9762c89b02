"""Lets one worker use the cores that others have left idle, as on one huge compressed file or on a job's last shard.

Nothing here changes a result or its order. Only the launcher of a local job ever says that a worker is idle.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

T = TypeVar("T")

some_worker_is_idle = threading.Event()


def ahead(items: Iterator[T]) -> Iterator[T]:
    """Makes the next item while the caller works on this one. No item may be None."""
    with ThreadPoolExecutor(1) as helper:
        item = next(items, None)
        while item is not None:
            coming = helper.submit(next, items, None) if some_worker_is_idle.is_set() else None
            yield item
            item = coming.result() if coming else next(items, None)


class Behind(Generic[T]):
    """Does calls one after another. Each may still be under way when the caller goes on."""

    def __init__(self) -> None:
        self._helper = ThreadPoolExecutor(1)
        self._under_way: Future[list[T]] | None = None

    def call(self, work: Callable[[], list[T]]) -> list[T]:
        """Gives the results that have not been given yet, of the calls that have ended."""
        results = self.wait()
        if not some_worker_is_idle.is_set():
            return results + work()
        self._under_way = self._helper.submit(work)
        return results

    def wait(self) -> list[T]:
        under_way, self._under_way = self._under_way, None
        return under_way.result() if under_way else []


def side_by_side(first: Callable[[], object], second: Callable[[], object]) -> None:
    if not some_worker_is_idle.is_set():
        first(), second()
        return
    with ThreadPoolExecutor(1) as helper:
        under_way = helper.submit(first)
        second()
        under_way.result()
