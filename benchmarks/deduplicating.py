"""Deduplicates a job that never ran. The real planners get the descriptors that its staged tables would have."""

import functools
import itertools
import resource
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from transforms.data.batch import Batch
from transforms.data.provenance import PROVENANCE, FileTally, Origin
from transforms.inputs.work_units import batch_bytes
from transforms.passes.base import TASK_BYTES, Result, Round, Staged
from transforms.passes.dedup import Dedup, NearDedup
from transforms.passes.dedup.exchange import Delivery
from transforms.writer.launch import Launch
from transforms.writer.output import OutputSpec
from transforms.writer.receipts import Receipt
from transforms.writer.staged_files import BUCKETS, StagedRows, encode_edges
from transforms.writer.staging import Stager
from transforms.writer.workspace import Workspace

_DOCUMENT_BYTES, _BYTES_A_TOKEN = 4000, 4
_LINE_BYTES, _MATCH_BYTES, _REQUEST_BYTES = 60, 16, 20
#: Each near-duplicate is sent one leader. This share of all documents is left, and each of those is sent so many more.
_SHARE_LEFT, _SENT_TO_EACH_LEFT = 0.05, 4
#: Two alike documents share about half of their keys.
_SHARED_KEYS = 8
# A task reads the job's note of whether it is done, writes its file, and writes that note.
_REQUESTS_BESIDE_READS = 3
_BYTES_IN_REQUEST = 16 << 20


def _real_receipt(workspace: Workspace, job_bytes: int) -> Receipt:
    rng, rows = np.random.default_rng(0), batch_bytes(job_bytes) // _DOCUMENT_BYTES
    lengths = rng.geometric(_BYTES_A_TOKEN / _DOCUMENT_BYTES, rows)
    ids = pa.ListArray.from_arrays(np.append(0, lengths.cumsum()).astype(np.int32), np.zeros(lengths.sum(), np.uint16))
    table = pa.table({"text": [rng.bytes(_DOCUMENT_BYTES // 5 * 2).hex(" ", 2) for _ in range(rows)], "input_ids": ids})
    places = pa.table([np.zeros(rows, np.int32), np.arange(rows) + 1, pa.nulls(rows, pa.string())], schema=PROVENANCE)
    batch = Batch(Origin(0, 0, 1, 0, True, job_bytes=job_bytes), table, places, (FileTally(0, "", read=rows),))
    return Stager(workspace).add(batch)[0]


def _tables_in(value: Any) -> Iterator[StagedRows]:
    if isinstance(value, StagedRows):
        yield value
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _tables_in(part)


class _Workers:
    """They give the tables that a round's tasks would stage if every batch were alike, and count what that takes."""

    def __init__(self, rows: int, side_tables: Sequence[StagedRows], batch_count: int, duplicate_share: float) -> None:
        self.requests = self.staged_bytes = self.largest_task = 0
        self._batch_count, self._sizes = batch_count, {rows.name: rows.bytes for rows in side_tables}
        self._rows, self._paths = rows, itertools.count()
        self._share, self._sent_to_each = duplicate_share, 1  # of a batch's documents, that get copies or are dropped
        self._duplicate_share = duplicate_share

    def _table(self, name: str, size: float, has_buckets: bool = False, **more: Any) -> StagedRows:
        self.staged_bytes += (size := int(size))
        edges = encode_edges(range(BUCKETS + 1) if has_buckets else [0, size])
        return StagedRows(f"{next(self._paths):80}", size, f"_dedup_{name}", "", edges, 0, **more)

    def perform(self, round: Round) -> list[Result]:
        name = round.function.__name__.strip("_")
        if name == "sort":
            return self._sort(round.arguments)
        results = []
        for given, *_ in round.arguments:
            read = [rows.bytes for rows in _tables_in(given)]
            self.requests += sum(-(-size // _BYTES_IN_REQUEST) for size in read) + _REQUESTS_BESIDE_READS
            parts = [given] if name == "send" else given
            results.append(Result([rows for part in parts for rows in getattr(self, name)(part)]))
        if name == "compare_with_leaders":
            self._share, self._sent_to_each = _SHARE_LEFT, _SENT_TO_EACH_LEFT
        return results

    def _sort(self, arguments: Iterable[tuple[Any, Any]]) -> list[Result]:
        """Each task has the share of its members' bytes that uniform keys would give it."""
        results, finishing, reduce = [], [], ""
        for _, same_members in itertools.groupby(arguments, lambda it: it[0].members[0].path):
            for part, function in (tasks := list(same_members)):
                size, rank = sum(rows.bytes for rows in part.members) // len(tasks), (*part.pile, part.number)
                self.requests += len(part.members) + _REQUESTS_BESIDE_READS
                self.largest_task, reduce = max(self.largest_task, size), function.__name__.strip("_")
                if part.blocks:
                    finishing.append(rank)
                else:
                    name = part.members[0].name.removeprefix("_dedup_")
                    results.append(Result([self._table(name, size, True, rank=rank)], found=False))
        for number, rank in enumerate(finishing):
            batches = range(number, self._batch_count, len(finishing))
            tables = self._reduced(reduce, batches, self._batch_count / len(finishing))
            results.append(Result([rows._replace(rank=rank) for rows in tables], found=True))
        return results

    def _reduced(self, reduce: str, batches: range, batches_worth: float) -> list[StagedRows]:
        """A sort by key gives one table for each task, and a sort by batch some for each batch."""
        asking = self._rows * self._share
        requests = asking * (1 + self._sent_to_each) * _REQUEST_BYTES
        match reduce:
            case "to_verdicts":
                return [self._table("verdicts", self._sizes["_dedup_hashes"] * self._share * batches_worth)]
            case "ask_for_first" | "ask_for_several":
                return [self._table("requests", requests * _SHARED_KEYS * batches_worth)]
            case "by_batch":
                parts = [("verdicts", self._sizes["_dedup_hashes"] * self._share)]
            case "by_holder":
                parts = [("followers", requests / 2), ("requests", requests / 2)]
            case _:
                parts = [("sent", self._sent_bytes / 4)] * 4
        return [self._table(name, size, batch=batch) for batch in batches for name, size in parts]

    @property
    def _sent_bytes(self) -> float:
        return self._sizes["_dedup_documents"] * self._share * self._sent_to_each

    def send(self, batches: Sequence[object]) -> list[StagedRows]:
        count = max(round((size := self._sent_bytes * len(batches)) / (TASK_BYTES // 2)), 1)
        return [self._table("sent", size / count, True) for _ in range(count)]

    def compare_with_leaders(self, delivery: Delivery) -> list[StagedRows]:
        sizes = {name: self._sizes[f"_dedup_{name}"] * _SHARE_LEFT for name in ("documents", "keys")}
        sizes["lines"] = self._rows * self._share * _LINE_BYTES
        return [self._table(name, size, batch=delivery.documents.batch) for name, size in sizes.items()]

    def compare_with_all(self, delivery: Delivery) -> list[StagedRows]:
        batch, sizes = delivery.documents.batch, {"matches": _MATCH_BYTES, "lines": _LINE_BYTES}
        count = self._rows * self._share * self._sent_to_each
        return [self._table(name, size * count, batch=batch, rank=(1, batch)) for name, size in sizes.items()]

    def decide(self, matches: StagedRows) -> list[StagedRows]:
        return [self._table("chosen", matches.bytes / _MATCH_BYTES / 8, batch=matches.batch, rank=matches.rank)]

    def drop_duplicates(self, batch: tuple[list[StagedRows], object]) -> list[StagedRows]:
        self.requests += 1  # its list is read later
        return [self._table("rows", batch[0][0].bytes * (1 - self._duplicate_share))]

    drop_near_duplicates = drop_duplicates


def run(documents: float, duplicate_share: float, near: bool) -> None:
    job_bytes, step = int(documents * _DOCUMENT_BYTES), NearDedup("text") if near else Dedup("text")
    with tempfile.TemporaryDirectory() as folder:
        output = OutputSpec(folder, passes=(step,))
        workspace = Workspace(Launch.of(output), output)
        rows, *own_side_tables = _real_receipt(workspace, job_bytes).staged
    count, started = job_bytes // batch_bytes(job_bytes), time.perf_counter()
    tables, *side_tables = (
        [table._replace(path=f"parts/{number:024}", batch=number) for number in range(count)]
        for table in (rows, *own_side_tables)
    )
    staged = Staged(workspace, None, tables, list(itertools.chain(*side_tables)))
    sizes = ", ".join(f"{table.bytes * count / 1e9:,.0f} GB of {table.name}" for table in (rows, *own_side_tables))
    print(f"{documents:,.0f} documents in {count:,} batches: {sizes}")
    workers, history, name = _Workers(rows.row_count, own_side_tables, count, duplicate_share), [], ""
    while not name.startswith("drop"):
        rounds = step.run(staged)  # as in a job, each round is planned by running the pass from its start
        round = functools.reduce(lambda _, results: rounds.send(results), history, next(rounds))
        before, name = workers.staged_bytes, round.function.__name__.strip("_")
        history.append(workers.perform(round))
        written = (workers.staged_bytes - before) / 1e9
        print(f"round {len(history)}, {name}: {len(history[-1]):,} tasks stage {written:,.0f} GB", flush=True)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"The rounds stage {workers.staged_bytes / 1e9:,.0f} GB. A sort holds {workers.largest_task / 1e6:.0f} MB")
    print(f"{workers.requests:,} requests, {workers.requests / job_bytes * 2**30:.0f} for each GiB of input")
    print(f"Planning took {time.perf_counter() - started:.0f} s and {memory:.1f} GB")
