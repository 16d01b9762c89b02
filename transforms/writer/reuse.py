"""Finds the work units that an earlier launch of the same job has staged whole."""

import collections
from collections.abc import Iterable, Sequence

from .. import storage
from ..data.documents import from_document
from ..dataset.folder import all_present
from ..dataset.manifest import StoredFile
from .launch import Launch
from .notes import read_note
from .receipts import Receipt, ReceiptsFile, list_receipts
from .soundness import is_sound_batch
from .spending import is_spent


def receipt_files_by_work_unit(launch: Launch, reader: int) -> dict[int, list[str]]:
    files = collections.defaultdict(list)
    for path, name in list_receipts(launch.staging):
        if name.reader == reader:
            for work_unit in range(name.first_work_unit, name.last_work_unit + 1):
                files[work_unit].append(path)
    return files


def staged_work_units(launch: Launch, receipt_files: Iterable[str]) -> dict[int, Sequence[str]]:
    """The receipts of each work unit that has them all. They may be of several attempts, which give the same rows."""
    found: dict[int, dict[int, Receipt]] = collections.defaultdict(dict)
    for document in filter(None, map(read_note, receipt_files)):
        saved = from_document(ReceiptsFile, document)
        receipts = list(map(Receipt.from_text, saved.receipts))
        if all(is_spent(launch, file) for file in saved.staged) or _are_usable(launch.staging, saved.staged, receipts):
            for receipt in receipts:
                found[receipt.origin.work_unit].setdefault(receipt.origin.sequence, receipt)
    return {
        work_unit: [receipt.to_text() for receipt in by_sequence.values()]
        for work_unit, by_sequence in found.items()
        if _is_whole(by_sequence)
    }


def _are_usable(staging: str, files: list[StoredFile], receipts: list[Receipt]) -> bool:
    id_files = {rows.ids.place(staging).path for receipt in receipts for rows in receipt.staged_rows if rows.ids}
    are_present = all_present(staging, files) and all(map(storage.stat, id_files))
    return are_present and all(is_sound_batch(staging, receipt) for receipt in receipts)


def _is_whole(by_sequence: dict[int, Receipt]) -> bool:
    last = max(by_sequence)
    return len(by_sequence) == last + 1 and by_sequence[last].origin.last
