"""Deletes staged files as soon as their shard is written, and leaves a note in place of each for a resume.

The next shard then fits into the room that they took, both on the disk and in the system's cache.
"""

from collections.abc import Iterable, Sequence

from ... import storage
from ..folder import is_present
from ..manifest import StoredFile
from .launch import Launch
from .published import Published
from .workspace import Workspace

FOLDER = "spent"


def may_spend(launch: Launch) -> bool:
    """Only a job that can resume remembers its finished shards. In a bucket, the notes would only add requests.

    Deduplicating and mixing read the first staged files again if their own results have gone.
    """
    return bool(launch.identity) and not (storage.is_url(launch.path) or launch.output.dedup or launch.output.mix)


def spend(workspace: Workspace, task: str, paths: Sequence[str]) -> None:
    for path in paths:
        workspace.save(f"{FOLDER}/{path}", task)
        storage.delete([f"{workspace.staging}/{path}"])


def all_present_or_spent(launch: Launch, files: Iterable[StoredFile]) -> bool:
    """A spent file counts only while its shard is still there."""
    workspace = Workspace(launch)

    def is_spent(file: StoredFile) -> bool:
        task = workspace.find(f"{FOLDER}/{file.path}", str) if may_spend(launch) else None
        return bool(task and workspace.find_published(task, Published))

    return all(is_present(launch.staging, file) or is_spent(file) for file in files)
