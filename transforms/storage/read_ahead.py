"""Reads from a bucket in few, overlapping requests, given a plan of the bytes that will be wanted."""

import collections
import concurrent.futures
import dataclasses
import errno
import io
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from ..errors import changed_input
from . import remote
from .store import Download

REQUEST_BYTES = 16 << 20
_BYTES_AHEAD = 32 << 20
# A range's reader steps back to the start of the line that the range before it ended with.
_BYTES_KEPT = 40 << 20
_FIRST_UNPLANNED_BYTES = 1 << 16
# Two spans share a request if the gap between them is at most this share of the second.
_WASTE = 0.04


class Span(NamedTuple):
    path: str
    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start

    def holds(self, path: str, position: int) -> bool:
        return self.start <= position < self.end and self.path == path


def as_requests(spans: Iterable[Span]) -> Iterator[Span]:
    """Joins neighbours, and cuts the result into requests of even size.

    With at most 16 MB to a request, the spans 0-8, 8-16, 16-24 and 50-51 MB become 0-12, 12-24 and 50-51.
    """
    joined: list[Span] = []
    for span in spans:
        last = joined[-1] if joined else None
        if last and last.path == span.path and last.start <= span.start <= last.end + _WASTE * span.size:
            joined[-1] = last._replace(end=max(last.end, span.end))
        elif span.size > 0:
            joined.append(span)
    for span in joined:
        count = -(-span.size // REQUEST_BYTES)
        # Whole words, so that what is aligned in the file is aligned in memory.
        edges = [*(span.start + span.size * n // count // 8 * 8 for n in range(count)), span.end]
        yield from (Span(span.path, start, end) for start, end in itertools.pairwise(edges))


@dataclasses.dataclass
class _Request:
    span: Span
    is_in_order: bool = True  # once a later request is read, this one is not wanted any more
    answer: concurrent.futures.Future[Download] | None = None


class ReadAhead:
    """The downloads of one thread. Nothing is fetched before the first read, which need not be in the plan."""

    def __init__(self, plan: Iterable[Span] = (), versions: Mapping[str, str] | None = None) -> None:
        self._planned = collections.deque(map(_Request, as_requests(plan)))
        self._versions = dict(versions or {})
        self._kept: collections.OrderedDict[Span, Download] = collections.OrderedDict()  # the latest used is last
        self._kept_bytes, self._most_kept_bytes = 0, _BYTES_KEPT
        self._unplanned = Span("", 0, 0)
        self._pool = concurrent.futures.ThreadPoolExecutor(remote.PARALLEL_REQUESTS, "tokenbeam-download")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._planned.clear()
        self._kept.clear()

    def expect_next(self, groups: Sequence[Sequence[Span]]) -> None:
        """Puts groups of spans before the rest of the plan. The spans of one group may be read side by side."""
        wanted = [span for group in groups for span in group if not self._has(span)]
        self._planned.extendleft(reversed([_Request(span, is_in_order=False) for span in as_requests(wanted)]))
        in_use = (sum(min(span.size, REQUEST_BYTES) for span in group) for group in groups)
        self._most_kept_bytes = _BYTES_KEPT + max(in_use, default=0)

    def _has(self, span: Span) -> bool:
        return any(kept.holds(span.path, span.start) and span.end <= kept.end for kept in self._kept)

    def read(self, span: Span) -> bytes | memoryview:
        parts = list(self.parts(span, span.end))
        return parts[0] if len(parts) == 1 else b"".join(parts)

    def parts(self, span: Span, file_size: int) -> Iterator[memoryview]:
        position = span.start
        while position < span.end:
            found, download = self.download_at(span._replace(start=position), file_size)
            yield memoryview(download.data)[position - found.start : span.end - found.start]
            position = found.end

    def download_at(self, wanted: Span, file_size: int) -> tuple[Span, Download]:
        """Gives the request that holds the first of the wanted bytes, and its answer."""
        for span in reversed(self._kept):
            if span.holds(wanted.path, wanted.start):
                self._kept.move_to_end(span)
                return span, self._kept[span]
        span, download = self._take_planned(wanted) or self._fetch_unplanned(wanted, file_size)
        self._kept[span] = download
        self._kept_bytes += span.size
        while self._kept_bytes > self._most_kept_bytes and len(self._kept) > 1:
            self._kept_bytes -= self._kept.popitem(last=False)[0].size
        return span, download

    def _take_planned(self, wanted: Span) -> tuple[Span, Download] | None:
        places = (n for n, request in enumerate(self._planned) if request.span.holds(wanted.path, wanted.start))
        if (place := next(places, None)) is None:
            return None
        *earlier, request = (self._planned.popleft() for _ in range(place + 1))
        for passed in reversed(earlier):
            if not passed.is_in_order and passed.span.path == wanted.path:
                self._planned.appendleft(passed)
            elif passed.answer:
                passed.answer.cancel()
        answer = self._send(request)
        ahead = 0
        for later in itertools.islice(self._planned, remote.PARALLEL_REQUESTS):
            if (ahead := ahead + later.span.size) <= _BYTES_AHEAD:
                self._send(later)
        return request.span, answer.result()

    def _send(self, request: _Request) -> concurrent.futures.Future[Download]:
        request.answer = request.answer or self._pool.submit(self._fetch, request.span)
        return request.answer

    def _fetch_unplanned(self, wanted: Span, file_size: int) -> tuple[Span, Download]:
        """Fetches more with each request that follows on from the last, since nobody knows where a long line ends."""
        follows = (self._unplanned.path, self._unplanned.end) == (wanted.path, wanted.start)
        size = max(wanted.size, 4 * self._unplanned.size if follows else _FIRST_UNPLANNED_BYTES)
        span = self._unplanned = wanted._replace(end=min(wanted.start + min(size, REQUEST_BYTES), file_size))
        return span, self._fetch(span)

    def _fetch(self, span: Span) -> Download:
        download = remote.download(*span)
        expected = self._versions.setdefault(span.path, download.version)
        if len(download.data) != span.size or (expected and download.version and download.version != expected):
            raise changed_input(span.path)
        return download


class RemoteFile(io.RawIOBase):
    """One object as a seekable stream. As with a local file, a read is short only at the end."""

    def __init__(self, path: str, size: int, read_ahead: ReadAhead, closes_it: bool = False) -> None:
        self._path, self._size, self._read_ahead, self._closes_it = path, size, read_ahead, closes_it
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        if position < 0:
            raise OSError(errno.EINVAL, "A seek to before the start", self._path)
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        target, filled = memoryview(buffer).cast("B"), 0
        wanted = Span(self._path, self._position, min(self._position + len(target), self._size))
        for part in self._read_ahead.parts(wanted, self._size):
            target[filled : filled + len(part)] = part
            filled += len(part)
        self._position += filled
        return filled

    def close(self) -> None:
        if self._closes_it:
            self._read_ahead.close()
        super().close()
