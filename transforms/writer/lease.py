"""A lock on a folder in a bucket, which lapses if its holder dies.

The lease is a small file. A conditional put gives it to one of those who ask, who then rewrites it every few seconds.
Whoever finds it watches it: if it changes, its holder is alive. So no two clocks need to agree.
"""

import contextlib
import json
import threading
import time
import uuid
from collections.abc import Callable, Iterator

from ..data.layout import STAGING
from ..errors import ConfigError
from ..storage import remote
from ..storage.store import Download

LEASE = f"{STAGING}/lease.json"
SECONDS_TO_LAPSE = 20.0
_RENEWALS_IN_THAT_TIME = 5
_LOOKS_IN_THAT_TIME = 20

_held_here: set[str] = set()


def busy(folder: str) -> ConfigError:
    return ConfigError(f"Another tokenbeam is writing to {folder} right now. Wait for it, or use another folder.")


def _read(folder: str) -> Download | None:
    try:
        return remote.download(f"{folder}/{LEASE}")
    except FileNotFoundError:
        return None


def _write(folder: str, holder: str, found: Download | None) -> None:
    """Does nothing unless the lease is as it was found. Its content is never the same twice, nor is its version."""
    content = json.dumps({"holder": holder, "renewal": uuid.uuid4().hex}).encode()
    remote.put_if(f"{folder}/{LEASE}", content, found.version if found else None)


def _is_held_by(holder: str, lease: Download | None) -> bool:
    return lease is not None and holder.encode() in lease.data


def _lapsed(folder: str, on_wait: Callable[[], None]) -> Download | None:
    """Gives the lease that a dead holder has left, if there is one. Raises if the holder is alive."""
    if found := _read(folder):
        on_wait()
        for _ in range(_LOOKS_IN_THAT_TIME):
            time.sleep(SECONDS_TO_LAPSE / _LOOKS_IN_THAT_TIME)
            if _read(folder) != found:
                raise busy(folder)
    return found


def refuse_if_held_elsewhere(folder: str) -> None:
    """Writes nothing."""
    if folder not in _held_here:
        _lapsed(folder, lambda: None)


@contextlib.contextmanager
def holding(folder: str, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Holds the lease until the block ends. Raises ConfigError if another holds it."""
    holder, has_ended = uuid.uuid4().hex, threading.Event()
    _write(folder, holder, _lapsed(folder, on_wait))
    # The put's own answer would not do: one that succeeded is refused if the client has had to send it again.
    if not _is_held_by(holder, _read(folder)):
        raise busy(folder)
    renewing = threading.Thread(target=_renew, args=[folder, holder, has_ended], daemon=True)
    renewing.start()
    _held_here.add(folder)
    try:
        yield
    finally:
        _held_here.discard(folder)
        has_ended.set()
        renewing.join(SECONDS_TO_LAPSE)
        with contextlib.suppress(OSError):  # then it lapses
            if _is_held_by(holder, _read(folder)):
                remote.delete([f"{folder}/{LEASE}"])


def _renew(folder: str, holder: str, has_ended: threading.Event) -> None:
    """Ends early if the lease has gone with staging, or to another launch, whose claim then stops our workers."""
    while not has_ended.wait(SECONDS_TO_LAPSE / _RENEWALS_IN_THAT_TIME):
        with contextlib.suppress(OSError):  # the next renewal may get through
            if not _is_held_by(holder, found := _read(folder)):
                return
            _write(folder, holder, found)
