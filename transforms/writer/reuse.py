"""Finds what an earlier launch of the same job has staged, and checks it before a resume builds on it.

On a disk, a staged file is deleted as soon as the one shard that needs it is written, which nearly halves the room that
a job takes. A note is left in its place. If that shard is lost after all, the file counts as missing.
"""

import collections
from collections.abc import Iterable, Sequence

from .. import storage
from .receipts import Receipt, list_receipts
from .staged_files import StagedRows, read_frames
from .workspace import Published, Staging, Workspace, read_note

USED = "used"


def may_delete_when_used(workspace: Workspace, rows: StagedRows) -> bool:
    """Whether a resume would not miss the table's file. A pass may read again all but what the last pass has made."""
    passes = workspace.output.passes
    is_final = not passes or rows.path.startswith(passes[-1].folder)
    # With uneven shards, the files are too small to be worth it.
    return is_final and rows.is_of_split and workspace.output.even_shards


def _deletes_used_files(staging: Staging) -> bool:
    """Whether it does. Only a job that can resume remembers its shards, and in a bucket the notes would cost more."""
    return staging.launch.can_resume and storage.traits(staging.folder).has_cheap_reads


def _note_for(path: str) -> str:
    return f"{USED}/{path.rpartition('/')[2]}"


def delete_used(staging: Staging, task: str, paths: Sequence[str]) -> None:
    for path in paths if _deletes_used_files(staging) else ():
        staging.save(_note_for(path), task)
        storage.delete([f"{staging.folder}/{path}"])


def _is_in_a_shard(staging: Staging, path: str) -> bool:
    task = staging.find(_note_for(path), str) if _deletes_used_files(staging) else None
    return bool(task and staging.find_done(task, Published))


def are_usable(staging: Staging, tables: Sequence[StagedRows]) -> bool:
    """Whether each table can be read, or has gone into a shard that is still there."""
    used = {path for path in {rows.path for rows in tables} if _is_in_a_shard(staging, path)}
    kept = [rows for rows in tables if rows.path not in used]
    frames = {rows.span(staging.folder) for rows in (*kept, *(rows.keys() for rows in kept if rows.keys_end))}
    ids = [rows.ids for rows in tables if rows.ids and not rows.ids.is_in_input]
    if not storage.traits(staging.folder).needs_syncing:  # then a file that is there is whole
        return all(map(storage.stat, {span.path for span in (*frames, *(span.place(staging.folder) for span in ids))}))
    try:
        for span in frames:
            read_frames(next(storage.read_spans([span])), span.size)
        return all(span.holds(next(storage.read_spans([span.place(staging.folder)]))) for span in ids)
    except (FileNotFoundError, ValueError):
        return False


def receipt_files(staging: Staging) -> dict[tuple[int, int], list[str]]:
    """Lists the files of receipts, by each reader and work unit that they cover."""
    files = collections.defaultdict(list)
    for path, name in list_receipts(staging.folder):
        for work_unit in range(name.first_work_unit, name.last_work_unit + 1):
            files[name.reader, work_unit].append(path)
    return files


def staged_work_units(staging: Staging, paths: Iterable[str]) -> dict[int, Sequence[str]]:
    """Gives the receipts of each work unit that has them all. They may be of several attempts, with the same rows."""
    found: dict[int, dict[int, Receipt]] = collections.defaultdict(dict)
    for texts in filter(None, map(read_note, paths)):
        receipts = list(map(Receipt.from_text, texts))
        if are_usable(staging, [rows for receipt in receipts for rows in receipt.staged]):
            for receipt in receipts:
                found[receipt.origin.work_unit].setdefault(receipt.origin.sequence, receipt)
    return {
        work_unit: [receipt.to_text() for receipt in by_sequence.values()]
        for work_unit, by_sequence in found.items()
        if len(by_sequence) == max(by_sequence) + 1 and by_sequence[max(by_sequence)].origin.last
    }
