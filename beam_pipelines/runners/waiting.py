"""Waits for a job in a way that Ctrl-C and a worker's failure can cut short."""

import contextlib
import logging
import queue
import threading
from collections.abc import Callable, Iterator

from transforms.errors import UserError

from ..errors import JobFailed
from .reports import explain

#: None when the job is done, else what ended it.
Ending = queue.Queue[BaseException | None]


_THREAD_NAME = "tokenbeam job"
_SECONDS_FOR_WORKERS_TO_STOP = 20


@contextlib.contextmanager
def leaving_the_process_as_it_was() -> Iterator[None]:
    """Takes back the filters and hooks that a job installs, once the threads of a failed one have stopped."""
    root, hook, earlier_threads = logging.getLogger(), threading.excepthook, set(threading.enumerate())
    root.addHandler(own_handler := logging.NullHandler())  # a job watches Beam's log through the handlers
    filters = {handler: list(handler.filters) for handler in root.handlers}
    try:
        yield
    finally:
        for thread in set(threading.enumerate()) - earlier_threads:
            if thread.name == _THREAD_NAME:
                thread.join(_SECONDS_FOR_WORKERS_TO_STOP)
        root.removeHandler(own_handler)
        threading.excepthook = hook
        for handler, its_filters in filters.items():
            handler.filters = its_filters


def wait_for(work: Callable[[], object], ending: Ending, while_waiting: Callable[[], None]) -> None:
    """Does the work on another thread, so that Ctrl-C, or a failure put on `ending`, need not wait for it."""

    def attempt() -> None:
        try:
            work()
            ending.put(None)
        except BaseException as error:  # a user's function may call sys.exit
            ending.put(error)

    threading.Thread(target=attempt, name=_THREAD_NAME, daemon=True).start()
    while True:
        try:
            error = ending.get(timeout=0.25)
        except queue.Empty:
            while_waiting()
            continue
        if error is None:
            return
        if isinstance(error, JobFailed | UserError):
            raise error
        raise explain(error) from error
