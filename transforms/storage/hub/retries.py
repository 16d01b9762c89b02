"""Repeats a request to the Hub while waiting may help.

The client's own retries do not cover an answer that breaks off while it is streamed, and wait for as long as a server
asks. After a failure to connect, they also close the session that other threads are downloading with.
"""

import contextlib
import email.utils
import logging
import random
from collections.abc import Callable
from time import sleep, time
from typing import Any, TypeVar

from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import httpx, parse_ratelimit_headers

T = TypeVar("T")

ATTEMPTS = 8
# The Hub counts requests in windows of five minutes, and the workers of a cluster may use up several in a row.
_MAX_WAIT_SECONDS = 30 * 60
_MAX_PAUSE_SECONDS = 30
_PASSING_STATUSES = (408, 500, 502, 503, 504)

_log = logging.getLogger(__name__)
_log.setLevel(logging.WARNING)  # the command hides other warnings, but a silent wait looks like a hang


class BrokenAnswer(Exception):
    """An answer has other bytes than were asked for, or is no JSON."""


_PASSING_ERRORS = (httpx.TimeoutException, httpx.NetworkError, httpx.RemoteProtocolError, BrokenAnswer)


def with_retries(request: Callable[[], T], attempts: int = ATTEMPTS) -> T:
    """Raises the last error. A rate limit uses up time, and not `attempts`."""
    failures, pause, waited = 0, 1.0, 0.0
    while True:
        try:
            return request()
        except (HfHubHTTPError, *_PASSING_ERRORS) as error:
            response = error.response if isinstance(error, HfHubHTTPError) else None
            if response is not None and response.status_code not in (429, *_PASSING_STATUSES):
                raise
            failures += response is None or response.status_code != 429
            asked = 0 if response is None else seconds_asked_for(response)
            # The random part keeps workers from all coming back at once.
            seconds = asked + pause * random.uniform(0.5, 1)
            if failures == attempts or waited + seconds > _MAX_WAIT_SECONDS:
                raise
        if asked > _MAX_PAUSE_SECONDS:
            _log.warning("Waiting %.0f s, as the Hub asks.", seconds)
        sleep(seconds)
        pause, waited = min(2 * pause, _MAX_PAUSE_SECONDS), waited + seconds


def seconds_asked_for(response: Any) -> float:
    """How long the server wants us to stay away. 0 if it does not say."""
    limit, after = parse_ratelimit_headers(response.headers), response.headers.get("Retry-After", "")
    if limit and not limit.remaining:
        return limit.reset_in_seconds
    if after.isdecimal():
        return int(after)
    with contextlib.suppress(ValueError):
        return max(email.utils.parsedate_to_datetime(after).timestamp() - time(), 0)
    return 0
