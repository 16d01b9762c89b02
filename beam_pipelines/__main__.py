"""The entry point: turns whatever ends a command into one message and an exit status."""

import contextlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from .beam_internals import run_exit_handlers
from .errors import DiscreetStream, HandedOver, Interrupted, JobFailed
from .process import (
    INTERRUPTED,
    collect_garbage_seldom,
    leave_at_ctrl_c,
    out_of_memory_advice,
    reserve_little_if_limited,
    use_one_heap_for_each_core,
)

DONE, FAILED, MISUSED = 0, 1, 2


def run(arguments: Sequence[str]) -> int:
    with contextlib.redirect_stderr(DiscreetStream(sys.stderr, arguments)):
        return _run(arguments)


def _run(arguments: Sequence[str]) -> int:
    # Imported only now that Ctrl-C is taken care of.
    import logging
    import traceback

    import click

    from transforms.errors import ConfigError, UserError

    from .cli import spelling_for, tokenbeam
    from .display.terminal import print_status

    # Before Beam is imported: without its cloud extras, it logs a warning then, and so sets the level itself.
    if "--verbose" in arguments:
        logging.basicConfig(level=logging.INFO)
    else:
        logging.basicConfig(level=logging.ERROR, format="%(message)s")
    try:
        return tokenbeam.main(arguments, "tokenbeam", standalone_mode=False) or DONE
    except click.ClickException as error:
        error.show()
        return MISUSED
    except (click.Abort, KeyboardInterrupt, Interrupted) as stop:
        print_status(str(stop) or "Stopped.")
        return INTERRUPTED
    except HandedOver as ending:
        print(ending.printed, end="")
        return ending.status
    except BrokenPipeError:
        return DONE
    except (UserError, JobFailed, OSError, MemoryError) as error:
        if "--verbose" in arguments:
            traceback.print_exc()
        if isinstance(error, UserError):
            print_status(f"Error: {error.worded(spelling_for(arguments))}", error.details)
        elif isinstance(error, JobFailed):
            print_status(f"Error: {error.reason}", error.advice)
        elif isinstance(error, MemoryError):
            print_status("Error: There is not enough memory.", [out_of_memory_advice()])
        else:
            print_status(f"Error: {error}")
        return MISUSED if isinstance(error, ConfigError) else FAILED


def main() -> NoReturn:
    leave_at_ctrl_c()
    reserve_little_if_limited()
    use_one_heap_for_each_core()
    collect_garbage_seldom()
    # Nothing here multiplies matrices, and idle BLAS threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.stderr = DiscreetStream(sys.stderr, sys.argv)  # to the end, for an error that nothing catches
    status = _run(sys.argv[1:])
    # After a failure or Ctrl-C, Beam's worker threads would go on writing, and nothing can stop them but leaving.
    # That is safe at any moment, since every file is written under a temporary name.
    with contextlib.suppress(BrokenPipeError):
        sys.stdout.flush()
    run_exit_handlers()
    os._exit(status)


if __name__ == "__main__":
    main()
