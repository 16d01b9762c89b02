"""Keeps what a URL holds of credentials out of messages and files."""

import re

from ..errors import URL_PASSWORD, URL_QUERY, ConfigError

_USER = re.compile(rf"{URL_PASSWORD.pattern}|(?<=://)[^\s/]*@")
_QUERY_WITHOUT_HOST = re.compile(r"(with url: /[^\s?]*)\?\S*")  # as `requests` quotes one
_URL_WITH_PASSWORD = re.compile(rf"[\w+.-]+://{URL_PASSWORD.pattern}")


def without_credentials(text: str) -> str:
    """Takes the user, the password and the query out of each URL."""
    text = _QUERY_WITHOUT_HOST.sub(r"\1", text) if "with url: " in text else text
    return URL_QUERY.sub(r"\1", _USER.sub("", text)) if "://" in text else text


def refuse_password(url: str, option: str | None = None) -> None:
    """Refuses a URL with a password. No client of a store would use it, and their errors would quote it."""
    if _URL_WITH_PASSWORD.match(url):
        raise ConfigError(
            f"The URL {without_credentials(url)} was given with a password, which cannot be used there. Give a "
            "bucket's credentials in the environment, and download any other file first.",
            option,
        )
