"""Removes temporary files. The dataset does not depend on that, so a file that stays is named, and fails no job."""

import contextlib
import functools
import logging
from collections.abc import Iterator

_log = logging.getLogger(__name__)
_log.setLevel(logging.WARNING)  # the command hides other warnings


@contextlib.contextmanager
def cleaning_up(folder: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        _warn_once(f"Temporary files are left in {folder}. Delete it once the job has ended. {error}")


@functools.cache  # the command removes again what its workers may have left
def _warn_once(warning: str) -> None:
    _log.warning(warning)
