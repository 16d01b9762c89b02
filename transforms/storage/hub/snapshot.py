"""What is known of the files of one commit. It cannot change, so nothing is asked twice."""

import bisect
import collections
import functools
import itertools
from collections.abc import Iterator

from huggingface_hub import constants

from . import client
from .urls import HubPath

_FILES_WORTH_A_LISTING = 16

_File = tuple[str, int]  # its name in the repository, and its size


class Snapshot:
    """Threads may share it. At worst, two of them ask the same thing."""

    def __init__(self, root: HubPath) -> None:
        self._root = root
        self._listings: dict[str, list[_File]] = {}  # by folder: all that is below it, in order
        self._sizes: dict[str, int | None] = {}
        self._found_singly: collections.Counter[str] = collections.Counter()  # by folder

    def size_of(self, name: str) -> int | None:
        folder = name.rpartition("/")[0]
        if self._listing_with(folder) is None and self._found_singly[folder] >= _FILES_WORTH_A_LISTING:
            self._listings[folder] = sorted(client.files_below(self._root._replace(name=folder)))
        if (listing := self._listing_with(folder)) is not None:
            first, size = next(_starting_with(name, listing), ("", 0))
            return size if first == name else None
        if name not in self._sizes:
            self._sizes[name] = client.size_of(self._root._replace(name=name))
            self._found_singly[folder] += self._sizes[name] is not None
        return self._sizes[name]

    def files(self, folder: str, name_prefix: str) -> Iterator[_File]:
        prefix = f"{folder}/{name_prefix}" if folder else name_prefix
        if (listing := self._listing_with(folder)) is not None:
            yield from _starting_with(prefix, listing)
            return
        listing = []
        for file in client.files_below(self._root._replace(name=folder)):  # a caller may want only the first few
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


def snapshot_of(pinned: HubPath) -> Snapshot:
    return _kept(constants.ENDPOINT, pinned._replace(name=""))


@functools.lru_cache(maxsize=32)
def _kept(endpoint: str, root: HubPath) -> Snapshot:
    return Snapshot(root)
