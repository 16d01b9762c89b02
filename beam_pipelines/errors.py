"""The ways in which a command ends early, apart from the library's errors, and what their messages must not show."""

from collections.abc import Sequence
from typing import Any, TextIO

from transforms.errors import URL_PASSWORD, URL_QUERY


class JobFailed(Exception):
    """The job ended without finishing, and its data is not to blame."""

    def __init__(self, reason: str, *advice: str) -> None:
        self.reason, self.advice = reason, tuple(filter(None, advice))
        super().__init__("\n  ".join([reason, *self.advice]))


class Interrupted(Exception):
    """Ctrl-C, with what to do next."""


def hiding_credentials(text: str, typed: Sequence[str] = ()) -> str:
    """Puts stars for the password and the query of each URL in the text.

    Those of the `typed` words are also hidden where a library quotes only a piece of the URL.
    """
    for word in (*typed, text):
        for password in filter(None, URL_PASSWORD.findall(word)):
            text = text.replace(f"{password}@", "***@").replace(f"'{password.partition('/')[0]}'", "'***'")
        for _, query in URL_QUERY.findall(word):
            text = text.replace(f"?{query}", "?***")
    return text


class DiscreetStream:
    """Stands in for stderr, to which logs, tracebacks and our own messages all go."""

    def __init__(self, stream: TextIO, typed: Sequence[str]) -> None:
        self._stream, self._typed = stream, [word for word in typed if "://" in word]

    def write(self, text: str) -> int:
        return self._stream.write(hiding_credentials(text, self._typed))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class HandedOver(Exception):
    """Another process has run the whole command. This one has only to pass on its stdout and its exit status."""

    def __init__(self, printed: str, status: int) -> None:
        self.printed, self.status = printed, status
