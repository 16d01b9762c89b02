"""One submission of a job, and whether it has finished."""

import dataclasses
import functools
import uuid
from collections.abc import Callable, Iterable
from typing import Any, Self, TypeVar

from .. import storage
from ..data.layout import MANIFEST, STAGING
from ..dataset.folder import find_author, find_manifest
from ..dataset.identity import Identity
from ..dataset.manifest import Author
from ..errors import ConfigError, DataError
from . import lease
from .output import OutputSpec
from .swap import pending_swap

T = TypeVar("T")

_successors: dict[str, "Launch"] = {}  # by the id of the launch that they take over from


@dataclasses.dataclass(frozen=True)
class Launch:
    output: OutputSpec
    run: str  # the hash of the job's identity if work may be reused, or else unique
    id: str = ""  # unique to this submission, however often the runner repeats its steps
    identity: Identity | None = None  # if given, the work of earlier launches with this identity is reused
    replaces: str | None = None  # the id of the launch whose dataset the folder held when this one began

    @classmethod
    def of(cls, output: OutputSpec, identity: Identity | None = None) -> Self:
        if not storage.is_url(output.path) and storage.stat(output.path):
            raise ConfigError(f"The output {output.path} is a file, not a folder.", "path")
        run = identity.digest() if identity else uuid.uuid4().hex
        return cls(output, run, uuid.uuid4().hex, identity, _holder_of(output.path) if output.overwrite else None)

    @property
    def path(self) -> str:
        return self.output.path

    @functools.cached_property
    def staging_name(self) -> str:
        return self.identity.without_mix().digest() if self.identity else self.run

    @property
    def staging(self) -> str:
        return f"{self.path}/{STAGING}/{self.staging_name}"

    @property
    def shards_folder(self) -> str:
        """A dataset that replaces another is first written beside it."""
        return f"{self.staging}/dataset" if self.replaces else self.path

    def refuse_finished_folder(self) -> None:
        """Refuses a folder with a dataset that may not be replaced, or one in a bucket that a command writes to."""
        if _holder_of(self.path) and not self.output.overwrite:
            raise ConfigError(f"{self.path} already holds a finished dataset. Use overwrite to replace it.")
        if storage.is_url(self.path):
            lease.refuse_if_held_elsewhere(self.path)

    def is_finished(self) -> bool:
        """Whether the folder holds the job's own dataset. Raises if it holds one that the job may not replace."""
        file = storage.stat(f"{self.path}/{MANIFEST}")
        author = _author(file) if file else None
        if author is None or author.launch == self.replaces:
            return False
        if author.run != self.run:
            raise DataError(
                f"{self.path} already holds a finished dataset, which another job wrote while this one ran."
            )
        return True

    def give_way_to(self, successor: "Launch") -> None:
        """A pipeline holds many copies of its launch, and pickles them each time it runs. They now pickle as this."""
        _successors[self.id] = successor

    def __reduce__(self) -> tuple[type["Launch"], tuple[Any, ...]]:
        launch = _successors.get(self.id, self)
        return Launch, tuple(getattr(launch, field.name) for field in dataclasses.fields(launch))


def _holder_of(folder: str) -> str | None:
    """The id of the launch whose dataset the folder holds, or will once a swap has been finished."""
    swap, manifest = pending_swap(folder), find_manifest(folder)
    if swap and (manifest is None or manifest.launch == swap.replaces):
        return swap.launch
    return manifest.launch if manifest else None


@functools.lru_cache(maxsize=16)
def _author(manifest_file: storage.FileInfo) -> Author | None:
    """Every task asks, and a manifest can be large."""
    return find_author(manifest_file.path.removesuffix(f"/{MANIFEST}"))


def unless_finished(launch: Launch, step: Callable[[], Iterable[T]]) -> list[T]:
    """A runner may repeat any step at any time. Once the job has finished, a step does nothing and gives nothing."""
    if launch.is_finished():
        return []
    try:
        return list(step())
    except Exception:
        if launch.is_finished():  # then what the step needed has gone with staging
            return []
        raise
