"""Deletes staged files as soon as nothing needs them, and leaves notes in their place for a resume.

The next shard then fits into the room that they took, both on the disk and in the system's cache. If what was
made of a file is lost after all, the next run forgets the notes and does that work again.
"""

from collections.abc import Iterable, Sequence

from .. import storage
from ..dataset.folder import is_present
from ..dataset.manifest import StoredFile
from .launch import Launch
from .published import Published
from .soundness import has_sound_frames
from .workspace import Workspace

FOLDER = "spent"


def may_spend(launch: Launch) -> bool:
    """Only a job that can resume remembers its finished shards. In a bucket, the notes would only add requests.

    Deduplicating and mixing read the first staged files again if their own results have gone.
    """
    return bool(launch.identity) and not (storage.is_url(launch.path) or launch.output.dedup or launch.output.mix)


def _note_for(path: str) -> str:
    return f"{FOLDER}/{path.rpartition('/')[2]}"


def spend(workspace: Workspace, task: str, paths: Sequence[str]) -> None:
    for path in paths:
        workspace.save(_note_for(path), task)
        storage.delete([f"{workspace.staging}/{path}"])


def is_spent(launch: Launch, file: StoredFile) -> bool:
    """Whether the file went into a shard that is still there."""
    workspace = Workspace(launch)
    task = workspace.find(_note_for(file.path), str) if may_spend(launch) else None
    return bool(task and workspace.find_published(task, Published))


def all_present_or_spent(launch: Launch, files: Iterable[StoredFile]) -> bool:
    """For files that hold only frames. One that is damaged does not count as present."""

    def is_sound(file: StoredFile) -> bool:
        whole = storage.Span(f"{launch.staging}/{file.path}", 0, file.bytes)
        return is_present(launch.staging, file) and has_sound_frames(whole)

    return all(is_spent(launch, file) or is_sound(file) for file in files)
