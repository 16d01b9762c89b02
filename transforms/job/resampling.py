"""Tokenizes some input rows again, and compares them with what was written."""

import collections
import random
from collections.abc import Iterator

import numpy as np

from .. import storage
from ..data.batch import Batch
from ..data.columns import select
from ..data.provenance import position_of
from ..data.rejects import Filter
from ..data.tokens import TokenizerInfo
from ..dataset.finished import FinishedDataset
from ..dataset.manifest import InputFile
from ..dataset.rereading import DatasetReader
from ..errors import Place
from ..inputs.work_units import WorkUnit
from .spec import JobSpec, Source, readers, tokenizers
from .with_datasets import is_same_tokenizer

#: The ids of sampled documents of one file, by their position. A key may stand for several rows, in joined archives.
_Sampled = dict[int | str | None, list[np.ndarray]]


def source_faults(job: JobSpec, dataset: FinishedDataset, count: int) -> list[str]:
    """`job` is the one that the manifest records."""
    manifest = dataset.manifest
    if manifest.tokenizer and not _is_unchanged(manifest.tokenizer, job):
        return [f"{manifest.tokenizer.name}: the tokenizer's files have changed"]
    faults = []
    for file in manifest.inputs:
        if (now := storage.stat(file.path)) is None:
            faults.append(f"{file.path}: the source is missing")
        elif now.size != file.bytes:
            faults.append(f"{file.path}: the source has {now.size:,} bytes, not {file.bytes:,}")
    source_ends = np.cumsum([record.files for record in manifest.source_records])
    for number, sampled in _sample_documents(dataset, count).items():
        source = job.sources[source_ends.searchsorted(number, "right")]
        faults += _file_faults(source, manifest.inputs[number], sampled, manifest.token_column)
    return faults


def _is_unchanged(used: TokenizerInfo, job: JobSpec) -> bool:
    from_datasets = [it.tokens.tokenizer for it in readers(job.steps) if isinstance(it, DatasetReader)]
    return any(now and is_same_tokenizer(used, now) for now in (*tokenizers(job.steps), *from_datasets))


def _sample_documents(dataset: FinishedDataset, count: int) -> dict[int, _Sampled]:
    """By the number of their input file."""
    chosen = np.sort(random.sample(range(dataset.manifest.counts.written), count))
    sampled: dict[int, _Sampled] = collections.defaultdict(lambda: collections.defaultdict(list))
    before = 0
    for shard in dataset.shards:
        first, end = chosen.searchsorted([before, before + shard.documents])
        if first < end:
            index, ids = shard.index(), shard.ids()
            starts = dataset.manifest.packing.document_starts(index)
            for document in (chosen[first:end] - before).tolist():
                file, place = shard.provenance(index, document)
                sampled[file][place.position].append(np.array(ids[starts[document] : starts[document + 1]]))
        before += shard.documents
    return sampled


def _file_faults(source: Source, input: InputFile, unmatched: _Sampled, column: str) -> Iterator[str]:
    """Reads the file as far as its last sampled row."""
    if (file := storage.stat(input.path)) is None:
        return
    reader = source.input.reader
    for batch in reader.read(WorkUnit.of_whole(file), look_ahead=False):
        is_wanted = [position in unmatched for position in _positions(batch)]
        batch = source.apply(batch.keeping(np.flatnonzero(is_wanted), Filter("verify", "not sampled")))
        ids = select(batch.table, column)
        for row, position in enumerate(_positions(batch)):
            again = ids[row].values if ids is not None and ids[row].is_valid else []
            unmatched[position] = [it for it in unmatched[position] if not np.array_equal(it, again)]
        if not any(unmatched.values()):
            return
    for where, documents in unmatched.items():
        if documents:
            yield f"{Place(input.path, input.unit, where)}: the source no longer gives the ids that were written"


def _positions(batch: Batch) -> list[int | str]:
    return list(map(position_of, batch.provenance.to_pylist()))
