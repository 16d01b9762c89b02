"""How the launcher's process takes Ctrl-C, and manages its memory, also under a limit such as batch systems set.

As an exception in the middle of an import, Ctrl-C can be swallowed, or turn into any other error.
"""

import contextlib
import ctypes
import gc
import os
import resource
import signal
from collections.abc import Iterator

from .beam_internals import run_exit_handlers

INTERRUPTED = 130
_M_ARENA_MAX = -8
_LIMITS = {"ulimit -d": resource.RLIMIT_DATA, "ulimit -v": resource.RLIMIT_AS}


def _leave(*_: object) -> None:
    os.write(2, b"Stopped.\n")
    run_exit_handlers()
    os._exit(INTERRUPTED)


def leave_at_ctrl_c() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a background job goes on ignoring it
        signal.signal(signal.SIGINT, _leave)


@contextlib.contextmanager
def raising_keyboard_interrupt() -> Iterator[None]:
    """While a job runs, when there is more to say about what becomes of it."""
    if signal.getsignal(signal.SIGINT) is not _leave:
        yield
        return
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, _leave)


def collect_garbage_seldom() -> None:
    """Importing Beam makes millions of objects that never die. Collecting among them is a fifth of start-up."""
    gc.set_threshold(200_000, 20, 100)


@contextlib.contextmanager
def importing_for_good() -> Iterator[None]:
    """What the block makes is never looked through for garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def use_one_heap_for_each_core() -> None:
    """Before any thread starts. glibc would make eight, and each round of a job would leave up to 64 MB in others."""
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        set_option(_M_ARENA_MAX, os.cpu_count() or 1)


def _limits() -> dict[str, int]:
    limits = {name: resource.getrlimit(kind)[0] for name, kind in _LIMITS.items()}
    return {name: limit for name, limit in limits.items() if limit != resource.RLIM_INFINITY}


def reserve_little_if_limited() -> None:
    """Before Arrow is imported. Its own allocator reserves a gigabyte at a time, which counts even while unused."""
    if _limits():
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def out_of_memory_advice() -> str:
    limits = "".join(f" Here {name} allows {limit / 1e9:.1f} GB." for name, limit in _limits().items())
    needs = "A job needs about 1 GB with two workers, 0.3 GB for each further one, and ten times its longest record."
    return f"{needs}{limits} Allow more, or use fewer --workers."
