"""One start of a job, and the claim that tells its workers that the output folder is still theirs."""

import dataclasses
import functools
import json
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Self, TypeVar

from .. import storage
from ..data.documents import InvalidDocument, Json, from_document, to_document
from ..data.layout import MANIFEST, STAGING, read_json
from ..dataset.folder import find_author, find_manifest
from ..dataset.identity import Identity
from ..dataset.manifest import Author
from ..errors import ConfigError, DataError
from ..storage import durable
from . import locks
from .output import OutputSpec
from .swap import pending_swap

CLAIM = f"{STAGING}/claim.json"

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Launch:
    """The few names that every step of a job carries."""

    path: str
    run: str  # the hash of the job's identity if it can resume, or else unique
    id: str  # unique to this start, however often the runner repeats its steps
    staging_name: str
    can_resume: bool = False
    overwrite: bool = False
    replaces: str | None = None  # the id of the launch whose dataset the folder held when this one began

    @classmethod
    def of(cls, output: OutputSpec, identity: Identity | None = None) -> Self:
        if storage.traits(output.path).has_folders and storage.stat(output.path):
            raise ConfigError(f"The output {output.path} is a file, not a folder.", "path")
        run = staging_name = uuid.uuid4().hex
        if identity:
            # Jobs that differ only in passes which add nothing to the staged rows can use each other's tokenizing.
            later_options = [step.option for step in output.passes if not step.columns]
            run, staging_name = identity.digest(), identity.without(later_options).digest()
        replaces = holder_of(output.path) if output.overwrite else None
        return cls(output.path, run, uuid.uuid4().hex, staging_name, bool(identity), output.overwrite, replaces)

    @property
    def staging(self) -> str:
        return f"{self.path}/{STAGING}/{self.staging_name}"

    @property
    def shards_folder(self) -> str:
        """The folder that shards are written to. A dataset that replaces another is first written beside it."""
        return f"{self.staging}/dataset" if self.replaces else self.path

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

    def unless_finished(self, step: Callable[[], Iterable[T]]) -> Iterator[T]:
        """Gives what the step gives, or nothing once the job has finished. A runner may repeat any step at any time."""
        if self.is_finished():
            return
        try:
            yield from step()
        except Exception:
            if not self.is_finished():  # or else what the step needed has gone with staging
                raise


def holder_of(folder: str) -> str | None:
    """Gives the id of the launch whose dataset the folder holds, or will once a swap has been finished."""
    swap, manifest = pending_swap(folder), find_manifest(folder)
    if swap and (manifest is None or manifest.launch == swap.replaces):
        return swap.launch
    return manifest.launch if manifest else None


@functools.lru_cache(maxsize=16)  # every task asks, and a manifest can be large
def _author(manifest_file: storage.FileInfo) -> Author | None:
    return find_author(manifest_file.path.removesuffix(f"/{MANIFEST}"))


@dataclasses.dataclass(frozen=True)
class Claim:
    """Says which launch is writing to a folder. Workers read it before they write, so it is small."""

    run: str
    launch: str | None  # None once it has been told to stop
    staging_name: str
    can_resume: bool = True
    holds_lock: bool = True  # for as long as its workers live, unless it has a submission
    failed: bool = False  # its data stopped it
    submission: Json | None = None  # what a later command needs to ask the cluster whether the job still runs


def read_claim(folder: str) -> Claim | None:
    try:
        return from_document(Claim, read_json(f"{folder}/{CLAIM}"))
    except InvalidDocument:  # or missing
        return None


def write_claim(folder: str, claim: Claim) -> None:
    durable.write(f"{folder}/{CLAIM}", json.dumps(claim, default=to_document).encode(), f"{folder}/{STAGING}")


def take_folder(launch: Launch, earlier: Claim | None, holds_lock: bool) -> None:
    """Claims the folder. An earlier launch without a lock may still be alive, so its last uploads get time to end."""
    write_claim(launch.path, Claim(launch.run, launch.id, launch.staging_name, launch.can_resume, holds_lock))
    if earlier and not earlier.holds_lock and not storage.traits(launch.path).has_locks:
        time.sleep(locks.SECONDS_TO_LAPSE)


def submitted_claim(folder: str) -> Claim | None:
    """Gives the claim of a job that a cluster has accepted, unless that has written its manifest."""
    claim = read_claim(folder)
    if not claim or not claim.submission:
        return None
    author = find_author(folder)
    return None if author and author.launch == claim.launch else claim
