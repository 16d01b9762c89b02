"""Sends a large local file on to the disk while it is written, so that it does not fill the system's cache.

The next writes then reuse its pages. Fresh ones can cost several times as much, above all in a virtual machine, and
they push out input and staged files that will still be read.
"""

import io
import os
import time
from typing import BinaryIO

_STEP_BYTES = 16 << 20
_SLOWEST_BYTES_A_SECOND = 400e6


class WriteBehind:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._sent, self._waited = stream, 0, 0.0
        self._is_local = isinstance(stream, io.BufferedWriter) and hasattr(os, "posix_fadvise")

    def reached(self, size: int) -> None:
        """A slow disk makes this wait once its queue is full. The rest of the file is then left to the cache."""
        keeps_up = self._waited * _SLOWEST_BYTES_A_SECOND <= self._sent + 4 * _STEP_BYTES
        if self._is_local and keeps_up and size - self._sent >= _STEP_BYTES:
            started = time.monotonic()
            # This starts writing the pages that are new, and drops those that have been written.
            os.posix_fadvise(self._stream.fileno(), 0, size, os.POSIX_FADV_DONTNEED)
            self._sent, self._waited = size, self._waited + time.monotonic() - started
