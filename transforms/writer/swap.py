"""Replaces a finished dataset with one that lies whole in staging. Whoever finds a swap half done can finish it."""

import contextlib
import dataclasses
import json

from .. import storage
from ..data.documents import InvalidDocument, from_document, to_document
from ..data.layout import MANIFEST, STAGING, TRAINER_CACHE, read_json
from ..dataset.folder import find_author
from ..dataset.manifest import StoredFile
from ..errors import DataError, listed
from ..storage import durable
from .cleanup import cleaning_up

SWAP = f"{STAGING}/swap.json"


@dataclasses.dataclass(frozen=True)
class Swap:
    run: str
    launch: str
    replaces: str  # the id of the launch that wrote the old dataset
    source: str  # the new dataset's folder, relative to the old one's
    files: list[StoredFile]  # the manifest aside
    obsolete: list[str]


def pending_swap(folder: str) -> Swap | None:
    try:
        return from_document(Swap, read_json(f"{folder}/{SWAP}"))
    except InvalidDocument:  # or missing
        return None


def begin_swap(folder: str, swap: Swap) -> None:
    """Records the swap. The new dataset must be on the disk, its manifest included."""
    durable.write(f"{folder}/{SWAP}", json.dumps(swap, default=to_document).encode(), f"{folder}/{STAGING}")


def finish_swap(folder: str) -> Swap | None:
    """Finishes any swap, and gives it. Each part can be repeated, and nothing needs more room on the disk."""
    if (swap := pending_swap(folder)) is None:
        return None
    author = find_author(folder)
    if author is None or author.launch == swap.replaces:
        with storage.checking_before_repeats(lambda: _require_pending(folder, swap)):
            _replace_files(folder, swap, has_manifest=author is not None)
    durable.sync_names([f"{folder}/{MANIFEST}"])
    with cleaning_up(f"{folder}/{STAGING}"):
        storage.delete([f"{folder}/{SWAP}"])
    return swap


def _require_pending(folder: str, swap: Swap) -> None:
    if pending_swap(folder) != swap:
        raise DataError(f"Another job has taken over {folder}, so this one has stopped.")


def _replace_files(folder: str, swap: Swap, has_manifest: bool) -> None:
    # Without a manifest, nobody takes the mixture for a dataset.
    storage.delete([f"{folder}/{MANIFEST}"] if has_manifest else [])
    durable.sync_names([f"{folder}/{MANIFEST}"])
    storage.move([(f"{folder}/{swap.source}/{file.path}", f"{folder}/{file.path}") for file in swap.files])
    storage.delete(f"{folder}/{path}" for path in swap.obsolete)
    with contextlib.suppress(OSError):  # a training script may still name the old dataset's cache
        storage.delete_tree(f"{folder}/{TRAINER_CACHE}")
    if lost := lost_files(folder, swap.files):
        storage.delete([f"{folder}/{SWAP}"])  # it can never be finished
        raise lost
    durable.sync_names(f"{folder}/{path}" for path in (*(file.path for file in swap.files), *swap.obsolete))
    storage.move([(f"{folder}/{swap.source}/{MANIFEST}", f"{folder}/{MANIFEST}")])


def lost_files(folder: str, files: list[StoredFile]) -> DataError | None:
    sizes = {path: found.size for path, found in storage.stat_all(f"{folder}/{file.path}" for file in files).items()}
    if lost := [file.path for file in files if sizes.get(f"{folder}/{file.path}") != file.bytes]:
        return DataError(f"{listed(lost, 3)} went from {folder} before the dataset was finished. Run the job again.")
    return None
