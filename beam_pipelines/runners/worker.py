"""A local worker process. It ends when its launcher does, however that ends."""

import ctypes
import logging
import os
import signal
import sys
import threading
import time

from ..beam_internals import hiding, keep_tracebacks_off_stderr
from ..process import collect_garbage_seldom

_PR_SET_PDEATHSIG = 1


def _follow(launcher: int) -> None:
    while os.getppid() == launcher:
        time.sleep(0.1)
    os._exit(1)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":  # sooner than `_follow`, and so before gRPC prints its complaints
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    threading.Thread(target=_follow, args=[int(sys.argv[1])], daemon=True).start()
    logging.getLogger().addHandler(logging.NullHandler())  # the log goes to the launcher, not to stderr as well
    collect_garbage_seldom()
    with hiding(sys.argv[2:]):  # what the launcher does without
        from apache_beam.runners.worker import sdk_worker_main

        keep_tracebacks_off_stderr()
        sdk_worker_main.main(sys.argv)


if __name__ == "__main__":
    main()
