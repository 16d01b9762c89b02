"""Repeats a request through an outage. Every store and the Hub wait in the same way."""

import logging
import random
from collections.abc import Callable
from time import monotonic, sleep
from typing import NamedTuple, TypeVar

from .credentials import without_credentials

T = TypeVar("T")

PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
SECONDS_OF_OUTAGE = 120
# The Hub counts requests in windows of five minutes, and the workers of a cluster may use up several in a row.
_SECONDS_OF_RATIONING = 30 * 60
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 10.0  # a lease must be renewed soon after its store is back
_MOST_SECONDS_OF_AN_ATTEMPT = 30  # that count, or two failures of a slow upload would pass for an outage
_SECONDS_BEFORE_TELLING, _SECONDS_BETWEEN_TELLINGS = 3, 60

_log = logging.getLogger(__name__)
_log.setLevel(logging.WARNING)  # the command hides other warnings, but a silent wait looks like a hang


class Trouble(NamedTuple):
    """A failure that waiting may cure."""

    reason: str
    seconds_asked: float = 0  # how long the server wants us to stay away
    is_rationed: bool = False


class Backoff:
    """The waiting of one store. `trouble_in` gives None for an error that would only come again."""

    def __init__(self, trouble_in: Callable[[Exception], Trouble | None]) -> None:
        self._trouble_in = trouble_in
        self._hopeless_until = self._silent_until = 0.0

    def repeating(self, what: str, request: Callable[[], T]) -> T:
        """Gives the request's result, or raises its last error. `what` begins the line that tells of a long wait."""
        pause, waited, outage, failed_at = _FIRST_PAUSE, 0.0, 0.0, None
        while True:
            try:
                result = request()
            except Exception as error:
                if (trouble := self._trouble_in(error)) is None or monotonic() < self._hopeless_until:
                    raise
                # The random part keeps workers from all coming back at once.
                seconds = trouble.seconds_asked + pause * random.uniform(0.5, 1)
                if outage >= SECONDS_OF_OUTAGE or waited + seconds > _SECONDS_OF_RATIONING:
                    # The failing job will still try to note its failure and give up its lease. None of that waits.
                    self._hopeless_until = monotonic() + _MOST_SECONDS_OF_AN_ATTEMPT
                    raise
                if not trouble.is_rationed:
                    outage += seconds + min(monotonic() - (failed_at or monotonic()), _MOST_SECONDS_OF_AN_ATTEMPT)
                pause, waited = min(2 * pause, _LONGEST_PAUSE), waited + seconds
                if waited > _SECONDS_BEFORE_TELLING:
                    self._tell(what, trouble)
            else:
                self._hopeless_until = 0.0
                return result
            sleep(seconds)
            failed_at = monotonic()

    def _tell(self, what: str, trouble: Trouble) -> None:
        if monotonic() >= self._silent_until:
            self._silent_until = monotonic() + _SECONDS_BETWEEN_TELLINGS
            plan = (
                f"Trying again for up to {(_SECONDS_OF_RATIONING if trouble.is_rationed else SECONDS_OF_OUTAGE) // 60}"
            )
            _log.warning(without_credentials(f"{what} fails: {trouble.reason.rstrip('.')}. {plan} minutes."))
