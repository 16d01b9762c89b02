"""Keeps a second job out of an output folder, until the first ends or dies.

On a disk that is `flock`. In a bucket it is a lease, which is a small file. A conditional put gives it to one of those
who ask, who then rewrites it every few seconds. Whoever finds it watches it: if it changes, its holder is alive. So no
two clocks need to agree.
"""

import contextlib
import fcntl
import json
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator

from .. import storage
from ..data.layout import STAGING
from ..errors import ConfigError
from ..storage import remote
from ..storage.store import Download

LEASE = f"{STAGING}/lease.json"
SECONDS_TO_LAPSE = 20.0
_RENEWALS_IN_THAT_TIME = 5
_LOOKS_IN_THAT_TIME = 20


def locking(
    folder: str, on_wait: Callable[[float], object] = lambda seconds: None
) -> contextlib.AbstractContextManager[None]:
    """Holds the folder until the block ends, or raises ConfigError. `on_wait` is told how long it may have to wait."""
    return _flock(folder) if storage.traits(folder).has_locks else _lease(folder, on_wait)


def _busy(folder: str) -> ConfigError:
    return ConfigError(f"Another tokenbeam is writing to {folder} right now. Wait for it, or use another folder.")


@contextlib.contextmanager
def _flock(folder: str) -> Iterator[None]:
    os.makedirs(folder, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _busy(folder) from None
        except OSError:
            pass  # some network file systems have no locks; our claim then stops the other launch
        yield
    finally:
        os.close(descriptor)


def _read(folder: str) -> Download | None:
    try:
        return remote.download(f"{folder}/{LEASE}")
    except FileNotFoundError:
        return None


def _write(folder: str, holder: str, found: Download | None) -> None:
    """Writes the lease if it is still as it was found. Its content is never the same twice, nor is its version."""
    content = json.dumps({"holder": holder, "renewal": uuid.uuid4().hex}).encode()
    remote.put_if(f"{folder}/{LEASE}", content, found.version if found else None)


def _is_held_by(holder: str, lease: Download | None) -> bool:
    return lease is not None and holder.encode() in lease.data


def _lapsed(folder: str, on_wait: Callable[[float], object]) -> Download | None:
    """Gives the lease that a dead holder has left, if there is one. Raises if the holder is alive."""
    if found := _read(folder):
        on_wait(SECONDS_TO_LAPSE)
        for _ in range(_LOOKS_IN_THAT_TIME):
            time.sleep(SECONDS_TO_LAPSE / _LOOKS_IN_THAT_TIME)
            if _read(folder) != found:
                raise _busy(folder)
    return found


@contextlib.contextmanager
def _lease(folder: str, on_wait: Callable[[float], object]) -> Iterator[None]:
    holder, has_ended = uuid.uuid4().hex, threading.Event()
    _write(folder, holder, _lapsed(folder, on_wait))
    # The put's own answer would not do: one that succeeded is refused if the client has had to send it again.
    if not _is_held_by(holder, _read(folder)):
        raise _busy(folder)
    renewing = threading.Thread(target=_renew, args=[folder, holder, has_ended], daemon=True)
    renewing.start()
    try:
        yield
    finally:
        has_ended.set()
        renewing.join(SECONDS_TO_LAPSE)
        with contextlib.suppress(OSError):  # then it lapses
            if _is_held_by(holder, _read(folder)):
                remote.delete([f"{folder}/{LEASE}"])


def _renew(folder: str, holder: str, has_ended: threading.Event) -> None:
    """Renews the lease until it has gone with staging, or to another launch, whose claim then stops our workers."""
    while not has_ended.wait(SECONDS_TO_LAPSE / _RENEWALS_IN_THAT_TIME):
        with contextlib.suppress(OSError):  # the next renewal may get through
            if not _is_held_by(holder, found := _read(folder)):
                return
            _write(folder, holder, found)
