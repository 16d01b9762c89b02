"""Replaces a branch or a tag by its commit, so that a push changes nothing for a job that has been launched."""

import contextlib
import contextvars
import fnmatch
from collections.abc import Iterable, Iterator

from ...errors import ConfigError
from ..braces import expand_braces
from ..credentials import refuse_password
from .urls import CONVERTED, HubPath, is_on_hub

_PARTIAL = "partial"

#: The commits that one job has been given, by repository and revision.
Commits = dict[tuple[str, str], str]

_of_this_launch: contextvars.ContextVar[Commits | None] = contextvars.ContextVar("commits", default=None)


@contextlib.contextmanager
def one_launch() -> Iterator[None]:
    """Keeps each revision at the commit that it was first found at, until the outermost such block ends."""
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
    """Gives each path on the Hub its commit. Outside `one_launch`, `commits` remembers what was found."""
    return tuple(_pinned(path, commits) if is_on_hub(path) else path for path in paths)


def _pinned(url: str, commits: Commits) -> str:
    refuse_password(url, "path")
    found = _looked_up(given := HubPath.of(url), commits)
    if given.revision == CONVERTED:
        _refuse_partial(given, found)
    return str(found)


def pinned_roots(paths: Iterable[str]) -> list[str]:
    """Gives the URL of each repository that pinned paths are in, with its commit."""
    return sorted({"/".join(path.split("/")[:5]) for path in paths if is_on_hub(path)})


def at_its_commit(path: HubPath) -> HubPath:
    """Pins a path. Only the launcher asks about one that has a commit, to learn early if it cannot be read."""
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


def _refuse_partial(given: HubPath, pinned: HubPath) -> None:
    """Refuses a path that leads to CONFIG/partial-SPLIT without naming it: that is only the start of a large split."""
    from .client import HubFailure, snapshot_of

    patterns = [name.split("/") for name in expand_braces(given.name)]
    for config, split in dict.fromkeys(map(_config_and_split, patterns)):
        listed = "" if set(config) & set("*?[") else config
        try:
            folders = {tuple(name.split("/")[:2]) for name, _ in snapshot_of(pinned).files(listed, "") if "/" in name}
        except HubFailure as failure:
            raise ConfigError(f"{given} cannot be read. {failure}", "path") from None
        for found_config, found in sorted(folders):
            is_meant = any(fnmatch.fnmatchcase(name, split) for name in (found, found.removeprefix(f"{_PARTIAL}-")))
            if found.startswith(_PARTIAL) and is_meant and fnmatch.fnmatchcase(found_config, config):
                raise ConfigError(
                    f"{given} is not the whole data set: the Hub has converted only the start of a split. To read just "
                    f"that, name {given.root}/{found_config}/{found}. To read it all, leave out the revision.",
                    "path",
                )


def _config_and_split(parts: list[str]) -> tuple[str, str]:
    """Gives a pattern for each. That for the split matches nothing if the path names a partial folder."""
    config, split = ("*", "*") if parts[0] in ("", "**") else (*parts, "*")[:2]
    return config, "" if any(part.startswith(_PARTIAL) for part in parts[1:]) else split
