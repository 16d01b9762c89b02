"""Writes prepared batches to staging: their rows and rejects in one file, and then their receipts in another."""

import itertools
import uuid
from collections.abc import Sequence
from typing import BinaryIO

from zlib_ng.zlib_ng import crc32

from .. import storage
from ..data.batch import Batch
from ..data.provenance import NO_READER, Origin
from ..dataset.folder import TRAIN
from ..dataset.manifest import StoredFile
from .launch import Launch, unless_finished
from .output import OutputSpec
from .preparing import Prepared, UnstagedRejects, prepare
from .receipts import Receipt, ReceiptsFile, ReceiptsName, StagedRejects
from .staged_files import UnstagedRows, write_staged
from .uneven_shards import IdsWriter
from .workspace import Workspace

#: In a bucket, consecutive batches share a file until it has this much, since every request costs time and money.
SHARED_FILE_BYTES = 40 << 20


def _follows(earlier: Origin, later: Origin) -> bool:
    expected = (earlier.work_unit + 1, 0) if earlier.last else (earlier.work_unit, earlier.sequence + 1)
    return earlier.reader == later.reader != NO_READER and (later.work_unit, later.sequence) == expected


class Stager:
    """Each method gives the receipts of what it wrote, as text. Which batches share a file changes no dataset."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._file_bytes = SHARED_FILE_BYTES if storage.is_url(launch.path) else 0
        self._held: list[Prepared] = []
        self._ids = IdsWriter(Workspace(launch))

    def add(self, batch: Batch) -> list[str]:
        if batch.origin.receipts:
            return list(batch.origin.receipts)
        receipts = []
        if self._held and not _follows(self._held[-1].receipt.origin, batch.origin):
            receipts += self._write_held()
        prepared = prepare(self._launch.output, batch)
        if not self._launch.output.even_shards:
            rows = unless_finished(self._launch, lambda: self._with_ids_written(prepared))
            prepared = prepared._replace(rows=rows)
        self._held.append(prepared)
        if sum(it.size for it in self._held) >= self._file_bytes:
            receipts += self._write_held()
        return receipts

    def finish(self) -> list[str]:
        if not self._launch.output.even_shards:
            unless_finished(self._launch, self._close_ids)
        return self._write_held()

    def _close_ids(self) -> tuple[()]:
        self._ids.close()
        return ()

    def _with_ids_written(self, batch: Prepared) -> list[UnstagedRows]:
        """A split that is held out would get a tiny shard from every task, so it is staged as usual."""
        return [self._ids.add(batch.receipt.origin.reader, it) if it.split == TRAIN else it for it in batch.rows]

    def _write_held(self) -> list[str]:
        held, self._held = self._held, []
        return unless_finished(self._launch, lambda: _write(Workspace(self._launch), held)) if held else []


def _write(workspace: Workspace, batches: Sequence[Prepared]) -> list[str]:
    receipts, staged = [batch.receipt for batch in batches], []
    first, last = receipts[0].origin, receipts[-1].origin
    if any(batch.size for batch in batches):
        # The name is this attempt's own, so no other attempt can change what a receipt describes.
        path = f"parts/{first.reader + 1}-{first.work_unit:06d}-{first.sequence:04d}-{uuid.uuid4().hex[:12]}"
        with workspace.stage(path) as stream:
            receipts = _write_file(stream, path, batches, workspace.output)
            staged.append(StoredFile(path, stream.tell()))
    input_bytes = sum(receipt.origin.input_bytes for receipt in receipts)
    tokens = sum(sum(receipt.tokens) for receipt in receipts)
    name = ReceiptsName(first.reader, first.work_unit, first.sequence, last.work_unit, input_bytes, tokens)
    texts = [receipt.to_text() for receipt in receipts]
    workspace.save(name.unique_path(), ReceiptsFile(staged, texts))
    return texts


def _write_file(stream: BinaryIO, path: str, batches: Sequence[Prepared], output: OutputSpec) -> list[Receipt]:
    """Gives the receipts, which now say where their rows and rejects are."""
    every_table = [rows for batch in batches for rows in batch.rows]
    written = iter(write_staged(stream, path, every_table, output, output.first_level))
    receipts = []
    for batch in batches:
        receipt = batch.receipt._replace(
            staged_rows=tuple(itertools.islice(written, len(batch.rows))),
            staged_rejects=_write_rejects(stream, path, batch.rejects),
            staged_nulled=_write_rejects(stream, path, batch.nulled),
            staged_contaminated=_write_rejects(stream, path, batch.contaminated),
        )
        if batch.hashes:
            receipt = receipt._replace(staged_hashes=write_staged(stream, path, [batch.hashes], output, None)[0])
        receipts.append(receipt)
    return receipts


def _write_rejects(stream: BinaryIO, path: str, rejects: UnstagedRejects) -> StagedRejects | None:
    start = stream.tell()
    stream.write(rejects.content)
    return (
        StagedRejects(path, start, len(rejects.content), rejects.rows, crc32(rejects.content)) if rejects.rows else None
    )
