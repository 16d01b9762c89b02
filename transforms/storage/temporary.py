"""One temporary folder for each process. If the process is killed, the next one removes it.

A process holds a lock on its folder, and only then marks the folder as ours. So one that has the mark and can be locked
is a dead process's. The mark names the machine, since others that share the temporary directory may not see the lock.
"""

import atexit
import contextlib
import fcntl
import functools
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

_PREFIX = "tokenbeam-"
_MARK = f".locked-on-{os.uname().nodename}"


@functools.cache
def temporary_folder() -> str:
    """Gives this process's folder, which goes when the process ends."""
    for other in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):  # it is in use, has just gone, or is closed to us
            if other.lstat().st_uid == os.getuid() and (other / _MARK).exists():
                _remove_if_unlocked(other)
    folder = tempfile.mkdtemp(prefix=_PREFIX)
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with contextlib.suppress(OSError):  # on a file system without locks, it gets no mark
        fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)
        Path(folder, _MARK).touch()
    return folder


def _remove_if_unlocked(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(folder)  # it refuses a link
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def using_temporary_folder() -> Iterator[None]:
    """Makes it the default of `tempfile`, so that Beam's temporary folders are in it too."""
    before, tempfile.tempdir = tempfile.tempdir, temporary_folder()
    try:
        yield
    finally:
        tempfile.tempdir = before
