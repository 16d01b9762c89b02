"""Replaces a branch or a tag by its commit, so that a push changes nothing for a job that has been launched."""

import contextlib
import contextvars
from collections.abc import Iterable, Iterator

from ...errors import ConfigError
from ..credentials import refuse_password
from .conversions import refuse_partial
from .urls import CONVERTED, HubPath, is_on_hub

#: The commits that one job has been given, by repository and revision.
Commits = dict[tuple[str, str], str]

_of_this_launch: contextvars.ContextVar[Commits | None] = contextvars.ContextVar("commits", default=None)


@contextlib.contextmanager
def one_launch() -> Iterator[None]:
    """Until the outermost such block ends, a revision stands for the commit that it was first found to be at."""
    commits = _of_this_launch.get()
    outer = _of_this_launch.set({} if commits is None else commits)
    try:
        yield
    finally:
        _of_this_launch.reset(outer)


def this_launch() -> object | None:
    """Gives an object that stays the same until the outermost `one_launch` block ends, or None outside one."""
    return _of_this_launch.get()


def pinned(paths: Iterable[str], commits: Commits) -> tuple[str, ...]:
    """Paths on the Hub get their commit, and others stay. Outside `one_launch`, `commits` remembers what was found."""
    return tuple(_pinned(path, commits) if is_on_hub(path) else path for path in paths)


def _pinned(url: str, commits: Commits) -> str:
    refuse_password(url, "path")
    found = _looked_up(given := HubPath.of(url), commits)
    if given.revision == CONVERTED:
        refuse_partial(given, found)
    return str(found)


def pinned_roots(paths: Iterable[str]) -> list[str]:
    """The URL of each repository that pinned paths are in, with its commit."""
    return sorted({"/".join(path.split("/")[:5]) for path in paths if is_on_hub(path)})


def at_its_commit(path: HubPath) -> HubPath:
    """A worker asks nothing about a commit. The launcher does, to learn early of one that cannot be read."""
    return path if path.is_pinned and _of_this_launch.get() is None else _looked_up(path, {})


def _looked_up(path: HubPath, own: Commits) -> HubPath:
    from .client import HubFailure, commit_of

    shared = _of_this_launch.get()
    commits = own if shared is None else shared
    repository = path.repository.lower()  # as on the Hub
    if (repository, path.revision) not in commits:
        try:
            commit = commit_of(path)
        except HubFailure as failure:
            raise ConfigError(f"{path} cannot be read. {failure}", "path") from None
        commits[repository, path.revision] = commits[repository, commit] = commit
    return path.at(commits[repository, path.revision])
