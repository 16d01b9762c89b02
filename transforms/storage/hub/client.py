"""The requests that tokenbeam makes to the Hub, their retries, and what their failures mean.

All go through the session of `huggingface_hub`, which knows the endpoint, the token and proxies, and drops the token
when it is redirected to another server. Its higher layers do not serve: `HfApi` sends the token to whichever server a
listing names for its next page, some releases send it on to another port when they look up a file, and `HfFileSystem`
takes a whole file for a range if a server ignores the range.
"""

import bisect
import collections
import contextlib
import email.utils
import functools
import itertools
import json
import re
import threading
from collections.abc import Callable, Iterator
from time import time
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urlsplit

from huggingface_hub import constants, errors, get_session, hf_hub_url, hf_raise_for_status
from huggingface_hub.utils import build_hf_headers, parse_ratelimit_headers

from ...version import VERSION
from ..backoff import PASSING_STATUSES, Backoff, Trouble
from ..credentials import without_credentials
from ..store import Download
from .urls import HubPath

try:
    from huggingface_hub.utils import httpx
except ImportError:  # its older releases do not say which HTTP library they use
    import httpx  # type: ignore[no-redef]

T = TypeVar("T")

# Without ranges, each request gets all the bytes before those that it wants, so the traffic grows with the square.
_MAX_BYTES_WITHOUT_RANGES = 256 << 20
_TIMEOUT_SECONDS = 30
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")
_LOG_IN = "log in with hf auth login, or put a token in HF_TOKEN. On a cluster, each worker needs the token too"
_PASSING_ERRORS = (httpx.TimeoutException, httpx.NetworkError, httpx.RemoteProtocolError)
_FILES_WORTH_A_LISTING = 16
_AS_STORED = {"Accept-Encoding": "identity"}
_MOST_REDIRECTS = 10
_EXPIRED_LINK = (400, 401, 403, 404, 410)

_File = tuple[str, int]  # its name in the repository, and its size


class HubFailure(Exception):
    """A failed request, worded without the token or a signed URL. Its HTTP `status` is 404 only for no such file."""

    def __init__(self, reason: str, status: int | None = None) -> None:
        super().__init__(without_credentials(reason))
        self.status = status


class _BrokenAnswer(Exception):
    """An answer that has other bytes than were asked for, or is no JSON."""


def commit_of(path: HubPath) -> str:
    """Looks up the revision's commit, and checks access, since a gated data set shows everyone its files' names."""
    url = f"{_api(path)}/revision/{quote(path.revision, safe='')}?expand=sha&expand=gated"
    about, _ = _ask(path, lambda: _get_json(url))
    if not isinstance(about, dict) or not path.at(str(about.get("sha"))).is_pinned:
        raise HubFailure(f"{constants.ENDPOINT} named no commit for it. Check HF_ENDPOINT.")
    if about.get("gated"):
        _ask(path, lambda: _get(f"{_api(path)}/auth-check"))
    return about["sha"]


def _files_below(folder: HubPath) -> Iterator[_File]:
    """Lists a folder at any depth. A page is asked for only when it is needed."""
    url = f"{_api(folder)}/tree/{folder.revision}/{quote(folder.name, safe='')}".rstrip("/")
    first_query = query = "recursive=true"
    while query:
        try:
            entries, following = _ask(folder, functools.partial(_get_json, f"{url}?{query}"))
        except HubFailure as failure:
            if failure.status == 404 and query == first_query:
                return
            raise
        yield from ((entry["path"], entry["size"]) for entry in entries if entry["type"] == "file")
        query = urlsplit(following).query  # a mirror's link may lead to another server, which must not get the token


class _Link(NamedTuple):
    """Where the Hub keeps a file. For a large one that is a signed URL on another server, which lasts for a while."""

    url: Any
    size: int | None
    commit: str


def _resolve(file: HubPath) -> _Link:
    """Asks where a file is. This counts as a download, which the Hub limits less than API calls."""
    session, commit = get_session(), ""
    request = session.build_request("HEAD", _file_url(file), headers=_headers() | _AS_STORED, timeout=_timeout())
    for _ in range(_MOST_REDIRECTS):
        response = session.send(request, follow_redirects=False)
        commit = response.headers.get("X-Repo-Commit", commit)
        if response.next_request is None:
            hf_raise_for_status(response)
            size = response.headers.get("Content-Length")
            return _Link(request.url, int(size) if size else None, commit)
        request = response.next_request  # it has the token only if it goes to the same server
        if size := response.headers.get("X-Linked-Size"):
            return _Link(request.url, int(size), commit)
    raise _BrokenAnswer("it redirects without end")


class _Links:
    """The link to one file. Threads that read its ranges at once wait for the one that asks."""

    def __init__(self, file: HubPath) -> None:
        self._file, self._lock = file, threading.Lock()
        self._link: _Link | None = None

    def current(self, expired: _Link | None = None) -> _Link:
        with self._lock:
            if self._link is None or self._link is expired:
                self._link = _resolve(self._file)
            return self._link


_kept_links = functools.lru_cache(maxsize=1024)(_Links)


def _links_to(file: HubPath) -> _Links:
    return _kept_links(file) if file.is_pinned else _Links(file)


def _size_of(file: HubPath) -> int | None:
    """Gives the size, or None for no file."""
    try:
        size = _ask(file, _links_to(file).current).size
    except HubFailure as failure:
        if failure.status == 404:
            return None
        raise
    if size is None:
        raise HubFailure(f"{constants.ENDPOINT} did not give its size. Name its folder, or use a pattern.")
    return size


def download(file: HubPath, start: int, end: int | None) -> Download:
    def through_a_valid_link() -> Download:
        link = (links := _links_to(file)).current()
        try:
            return _download(file, link, start, end)
        except errors.HfHubHTTPError as error:
            if error.response.status_code not in _EXPIRED_LINK:
                raise
        return _download(file, links.current(expired=link), start, end)

    return _ask(file, through_a_valid_link)


def _download(file: HubPath, link: _Link, start: int, end: int | None) -> Download:
    headers = _headers() | _AS_STORED | ({} if end is None else {"Range": f"bytes={start}-{end - 1}"})
    if not _is_on_hub(link.url):
        headers.pop("authorization", None)
    with get_session().stream("GET", link.url, headers=headers, timeout=_timeout()) as response:
        if response.status_code == 416:  # the range starts past the end
            return Download(b"")
        hf_raise_for_status(response)
        if end is None:
            data = response.read()
        elif response.status_code == 206:
            data = _checked_range(response, start, end)
        else:
            data = _cut_from_whole(response, start, end)
    return Download(data, file.revision if file.is_pinned else response.headers.get("X-Repo-Commit", link.commit))


def _is_on_hub(url: Any) -> bool:
    hub = httpx.URL(constants.ENDPOINT)
    return (url.scheme, url.netloc) == (hub.scheme, hub.netloc)


@contextlib.contextmanager
def keeping_token_to_hub() -> Iterator[None]:
    """Keeps the library's own downloads from sending the token to another host or port."""

    def drop_token(request: Any) -> None:
        if not _is_on_hub(request.url):
            request.headers.pop("authorization", None)

    (hooks := get_session().event_hooks["request"]).append(drop_token)
    try:
        yield
    finally:
        hooks.remove(drop_token)


def _checked_range(response: Any, start: int, end: int) -> bytes:
    stated = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
    if not stated or (int(stated[1]), int(stated[2]) + 1) != (start, min(end, int(stated[3]))):
        raise _BrokenAnswer(f"it sent other bytes than {start:,} to {end:,}")
    if len(data := response.read()) != int(stated[2]) + 1 - start:
        raise _BrokenAnswer("its answer broke off")
    return data


def _cut_from_whole(response: Any, start: int, end: int) -> bytes:
    if max(end, int(response.headers.get("Content-Length", 0))) > _MAX_BYTES_WITHOUT_RANGES:
        raise HubFailure(
            f"{response.url.host} ignores requests for part of a file, so it can serve only files of up to "
            f"{_MAX_BYTES_WITHOUT_RANGES >> 20} MiB. Use another HF_ENDPOINT or proxy, or fetch them with hf download."
        )
    parts, position = [], 0
    for chunk in response.iter_bytes():
        parts.append(chunk[max(start - position, 0) : end - position])
        if (position := position + len(chunk)) >= end:
            break
    return b"".join(parts)


def _api(path: HubPath) -> str:
    return f"{constants.ENDPOINT}/api/datasets/{path.repository}"


def _file_url(file: HubPath) -> str:
    return hf_hub_url(file.repository, file.name, repo_type="dataset", revision=file.revision)


def _timeout() -> int:
    return max(constants.HF_HUB_DOWNLOAD_TIMEOUT, _TIMEOUT_SECONDS)


def _headers() -> dict[str, str]:
    headers = build_hf_headers(library_name="tokenbeam", library_version=VERSION)
    if not re.fullmatch(r"[ -~]*", headers.get("authorization", "")):  # the HTTP library's error would quote it
        raise HubFailure("The Hub token has characters that no token has. Copy it again.", 403)
    return headers


def _get(url: str) -> Any:
    response = get_session().get(url, headers=_headers(), timeout=_timeout())
    hf_raise_for_status(response)
    return response


def _get_json(url: str) -> tuple[Any, str]:
    """Gives the content, and the URL of the next page if there is one."""
    response = _get(url)
    try:
        return json.loads(response.content), response.links.get("next", {}).get("url", "")
    except ValueError:
        raise _BrokenAnswer("its answer is not JSON") from None


def _ask(path: HubPath, request: Callable[[], T]) -> T:
    try:
        return backoff.repeating(f"Reading {path}", request)
    except errors.OfflineModeIsEnabled:
        raise HubFailure(
            "HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set, and hf:// is always read from the Hub. Unset it, or name "
            "a folder that hf download has filled."
        ) from None
    except errors.HfHubHTTPError as error:
        raise _refusal(path, error) from None
    except (httpx.HTTPError, _BrokenAnswer) as error:
        reason = str(error).rstrip(".") or type(error).__name__
        raise HubFailure(f"The Hub at {constants.ENDPOINT} gave no usable answer: {reason}.") from None


def _refusal(path: HubPath, error: errors.HfHubHTTPError) -> HubFailure:
    response, name = error.response, path.repository
    status, token = response.status_code, _headers().get("authorization", "").removeprefix("Bearer ")
    said = (error.server_message or response.reason_phrase).partition("\n")[0]
    said = (said.replace(token, "...") if token else said)[:300].rstrip(".")
    sent = "The token that was sent does not give access" if token else "No token was sent"
    if isinstance(error, errors.RevisionNotFoundError):
        advice = "Give a branch, a tag or a commit, and write a slash in its name as %2F"
        return HubFailure(f'The data set {name} has no revision "{path.revision}". {advice}.')
    if isinstance(error, errors.GatedRepoError):
        page = f"{constants.ENDPOINT}/datasets/{name}"
        return HubFailure(f"The data set {name} is gated. {sent}. Accept its terms at {page}, and {_LOG_IN}.", 403)
    if isinstance(error, errors.RepositoryNotFoundError):  # the Hub does not tell the two apart
        advice = f"Check the name. If it is private, {_LOG_IN}"
        return HubFailure(f"The data set {name} does not exist, or is private. {sent}. {advice}.", 403)
    answer = f"{response.url.host} answered {status} ({said})."
    if status == 401:
        return HubFailure(f"{answer} {sent}. To mend that, {_LOG_IN}.", 403)
    if status == 429:
        when = f"in {seconds:,.0f} s" if (seconds := _seconds_asked_for(response)) else "later"
        advice = "Fewer workers make fewer requests" if token else "The limit is higher with a token in HF_TOKEN"
        return HubFailure(f"{answer} Its rate limit lasts longer than a job waits, so try again {when}. {advice}.")
    return HubFailure(answer, status if _is_on_hub(response.url) else None)  # a CDN cannot say which files exist


def _trouble_in(error: BaseException) -> Trouble | None:
    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:  # a tokenizer that is not in the cache
        return _trouble_in(error.__cause__)
    if isinstance(error, (_BrokenAnswer, *_PASSING_ERRORS)):
        return Trouble(f"{constants.ENDPOINT} gave no usable answer: {str(error) or type(error).__name__}")
    if not isinstance(error, errors.HfHubHTTPError) or (status := error.response.status_code) not in PASSING_STATUSES:
        return None
    return Trouble(f"{error.response.url.host} answered {status}", _seconds_asked_for(error.response), status == 429)


# The library's own retries miss an answer that breaks off while it is streamed, wait for as long as a server asks,
# and after a failure to connect close the session that other threads are downloading with.
backoff = Backoff(_trouble_in)


def _seconds_asked_for(response: Any) -> float:
    """Gives how long the server wants us to stay away, or 0 if it does not say."""
    limit, after = parse_ratelimit_headers(response.headers), response.headers.get("Retry-After", "")
    if limit and not limit.remaining:
        return limit.reset_in_seconds
    if after.isdecimal():
        return int(after)
    with contextlib.suppress(ValueError):
        return max(email.utils.parsedate_to_datetime(after).timestamp() - time(), 0)
    return 0


class Snapshot:
    """What is known of the files of one commit. Threads may share it: at worst, two of them ask the same thing."""

    def __init__(self, root: HubPath) -> None:
        self._root = root
        self._listings: dict[str, list[_File]] = {}  # by folder: all that is below it, in order
        self._sizes: dict[str, int | None] = {}
        self._found_singly: collections.Counter[str] = collections.Counter()  # by folder

    def size_of(self, name: str) -> int | None:
        folder = name.rpartition("/")[0]
        if self._listing_with(folder) is None and self._found_singly[folder] >= _FILES_WORTH_A_LISTING:
            self._listings[folder] = sorted(_files_below(self._root._replace(name=folder)))
        if (listing := self._listing_with(folder)) is not None:
            first, size = next(_starting_with(name, listing), ("", 0))
            return size if first == name else None
        if name not in self._sizes:
            self._sizes[name] = _size_of(self._root._replace(name=name))
            self._found_singly[folder] += self._sizes[name] is not None
        return self._sizes[name]

    def files(self, folder: str, name_prefix: str) -> Iterator[_File]:
        prefix = f"{folder}/{name_prefix}" if folder else name_prefix
        if (listing := self._listing_with(folder)) is not None:
            yield from _starting_with(prefix, listing)
            return
        listing = []
        for file in _files_below(self._root._replace(name=folder)):  # a caller may want only the first few
            listing.append(file)
            if file[0].startswith(prefix):
                yield file
        self._listings[folder] = sorted(listing)

    def _listing_with(self, folder: str) -> list[_File] | None:
        while folder and folder not in self._listings:
            folder = folder.rpartition("/")[0]
        return self._listings.get(folder)


def _starting_with(prefix: str, listing: list[_File]) -> Iterator[_File]:
    rest = (listing[n] for n in range(bisect.bisect_left(listing, (prefix,)), len(listing)))
    return itertools.takewhile(lambda file: file[0].startswith(prefix), rest)


_kept_snapshot = functools.lru_cache(maxsize=32)(Snapshot)  # a commit cannot change, so nothing is asked twice


def snapshot_of(pinned: HubPath) -> Snapshot:
    return _kept_snapshot(pinned._replace(name=""))
