"""Tokenizes some input rows again, and compares them with what was written."""

import collections
import dataclasses
import random
from collections.abc import Iterator
from typing import NamedTuple, get_args

import numpy as np

from .. import storage
from ..chat.omissions import Droppable
from ..data.batch import Batch
from ..data.columns import select
from ..data.json.columns import to_python
from ..data.provenance import position_of
from ..data.rejects import SAMPLE, Filter
from ..data.tokens import TokenizerInfo
from ..dataset.dataset_source import DatasetReader
from ..dataset.finished import FinishedDataset
from ..dataset.manifest import InputFile, Manifest
from ..dataset.shard import Excerpts
from ..errors import Place
from ..inputs.work_units import WorkUnit
from ..operations.chat import EncodeChats
from ..operations.operation import Operation
from .spec import JobSpec, Source, readers, tokenizers
from .with_datasets import framed_like, is_same_tokenizer


class _Document(NamedTuple):
    ids: np.ndarray
    mask: np.ndarray | None

    def matches(self, again: "_Document", markers: list[int]) -> bool:
        """Compares with a document that was tokenized again.

        Not every format holds the mask of the first token. Before format version 3, empty text got its markers.
        """
        if not len(again.ids) and self.ids.tolist() == markers:
            return True
        if self.mask is not None and again.mask is not None and not np.array_equal(self.mask[1:], again.mask[1:]):
            return False
        return np.array_equal(self.ids, again.ids)


#: The sampled documents of one file, by their position. A key may stand for several rows, in joined archives.
_Sampled = dict[int | str | None, list[_Document]]


def source_faults(job: JobSpec, dataset: FinishedDataset, count: int) -> list[str]:
    """Lists what differs when `job`, which the manifest records, is run again on `count` documents."""
    manifest = dataset.manifest
    if manifest.tokenizer and not _is_unchanged(manifest.tokenizer, job):
        return [f"{manifest.tokenizer.name}: the tokenizer's files have changed"]
    faults = []
    for file in manifest.inputs:
        if (now := storage.stat(file.path)) is None:
            faults.append(f"{file.path}: the source is missing")
        elif now.size != file.bytes:
            faults.append(f"{file.path}: the source has {now.size:,} bytes, not {file.bytes:,}")
    source_ends = np.cumsum([record.files for record in manifest.routes])
    for number, sampled in _sample_documents(dataset, count).items():
        source = job.sources[source_ends.searchsorted(number, "right")]
        # A sample goes by the places of the records within the job's work units.
        operations = tuple(_as_it_ran(step, manifest) for step in source.operations if step.step != SAMPLE)
        source = dataclasses.replace(source, operations=operations)
        faults += _file_faults(source, manifest.inputs[number], sampled, manifest)
    return faults


def _has_older_chats(manifest: Manifest) -> bool:
    return bool(manifest.chats) and manifest.format_version < 3


def _as_it_ran(operation: Operation, manifest: Manifest) -> Operation:
    """Gives an encoder the BOS and EOS that it had, and lets a template drop what an earlier release let it.

    A chat that is bad by now gives no ids.
    """
    if manifest.framing:
        operation = framed_like(operation, manifest.framing)
    if not isinstance(operation, EncodeChats) or not _has_older_chats(manifest):
        return operation
    dropped = {kind for kind in get_args(Droppable) if f"dropped_{kind}" in manifest.notes}
    settings = dataclasses.replace(operation.settings, allow_dropped=operation.settings.allow_dropped | dropped)
    too_long = "truncate" if operation.too_long == "truncate" else "reject"
    return dataclasses.replace(operation, settings=settings, on_error="reject", too_long=too_long)  # type: ignore[arg-type]


def _is_unchanged(used: TokenizerInfo, job: JobSpec) -> bool:
    from_datasets = [reader.tokens.tokenizer for reader in readers(job.steps) if isinstance(reader, DatasetReader)]
    return any(now and is_same_tokenizer(used, now) for now in (*tokenizers(job.steps), *from_datasets))


def _sample_documents(dataset: FinishedDataset, count: int) -> dict[int, _Sampled]:
    """Reads documents at random, and groups them by the number of their input file."""
    chosen = np.sort(random.sample(range(dataset.manifest.counts.written), count))
    sampled: dict[int, _Sampled] = collections.defaultdict(lambda: collections.defaultdict(list))
    before = 0
    for shard in dataset.shards:
        first, end = chosen.searchsorted([before, before + shard.documents])
        if first < end:
            index, known, documents = shard.index(), dataset.manifest.mask, (chosen[first:end] - before).tolist()
            stretches = list(map(shard.info.packing.places(index).of, documents))
            ids = Excerpts(shard, index, "ids").joined(stretches)
            masks = Excerpts(shard, index, "mask").joined(stretches) if known and not known.trains_all else None
            for number, document in enumerate(documents):
                file, place = shard.provenance(index, document)
                sampled[file][place.position].append(_Document(ids[number], masks[number] if masks else None))
        before += shard.documents
    return sampled


def _file_faults(source: Source, input: InputFile, unmatched: _Sampled, manifest: Manifest) -> Iterator[str]:
    """Reads the file as far as its last sampled row."""
    if (file := storage.stat(input.path)) is None:
        return
    reader, framing = source.input.reader, manifest.framing
    markers = [marker for marker in (framing.bos, framing.eos) if marker is not None] if framing else []
    for batch in reader.read(WorkUnit.of_whole(file), look_ahead=False):
        is_wanted = [position in unmatched for position in _positions(batch)]
        batch = source.apply(batch.keeping(np.flatnonzero(is_wanted), Filter("verify", "not sampled")))
        for position, again in zip(_positions(batch), _documents(batch, manifest), strict=True):
            unmatched[position] = [old for old in unmatched[position] if not old.matches(again, markers)]
        if not any(unmatched.values()):
            return
    for where, documents in unmatched.items():
        if documents:
            what = "the ids and the mask" if manifest.mask else "the ids"
            cause = ", or the release that wrote them read such chats otherwise" if _has_older_chats(manifest) else ""
            yield f"{Place(input.path, input.unit, where)}: the source no longer gives {what} that were written{cause}"


def _documents(batch: Batch, manifest: Manifest) -> Iterator[_Document]:
    """Gives a batch's documents as they would be written: with a mask, best-fit packing truncates long ones."""
    length = manifest.pack_length if manifest.mask and manifest.pack_method == "best_fit" else None

    def cells(name: str | None) -> list[np.ndarray | None]:
        column = select(batch.table, name) if name else None
        values = [None] * batch.table.num_rows if column is None else to_python(column)
        return [None if cell is None else np.array(cell[:length]) for cell in values]

    masks = cells(manifest.mask.column if manifest.mask else None)
    for ids, mask in zip(cells(manifest.token_column), masks, strict=True):
        yield _Document(np.zeros(0) if ids is None else ids, mask)


def _positions(batch: Batch) -> list[int | str]:
    return list(map(position_of, batch.provenance.to_pylist()))
