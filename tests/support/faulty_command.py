"""The tokenbeam command with tiny work units, a log of the files that it finishes, and one fault.

python -m tests.support.faulty_command LOG FAULT PATTERN NTH ARGUMENTS...
The fault strikes in the middle of writing the nth file whose path has the pattern.
"""

import contextlib
import errno
import itertools
import os
import signal
import sys
import time

from beam_pipelines.__main__ import main
from transforms import storage
from transforms.inputs import work_units
from transforms.passes import base

SHUFFLE_TASK_BYTES = 60_000


def strike(fault):
    if fault == "full":
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if fault == "hang":
        print("hanging", flush=True)
    else:
        os.kill(os.getpid(), signal.Signals[fault])
    time.sleep(100)


def install(log, fault, pattern, nth):
    real_create, real_delete_tree, matches = storage.create, storage.delete_tree, itertools.count(1)

    @contextlib.contextmanager
    def create(path, scratch_folder):
        with real_create(path, scratch_folder) as stream:
            yield stream
            if pattern in path and next(matches) >= int(nth):
                strike(fault)
        with open(log, "a") as finished:
            print(path, file=finished)

    def delete_tree(folder):
        if pattern == "cleanup" and folder.endswith("_staging"):
            strike(fault)
        real_delete_tree(folder)

    storage.create, storage.delete_tree = create, delete_tree
    work_units._MB, base.TASK_BYTES = 256, SHUFFLE_TASK_BYTES


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell has its background jobs ignore it
    install(*sys.argv[1:5])
    del sys.argv[1:5]
    main()
