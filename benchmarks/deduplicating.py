"""Deduplicates a job that never ran. The real planners get the descriptors that its staged tables would have."""

import collections
import resource
import tempfile
import time
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from transforms.data.batch import Batch
from transforms.data.provenance import PROVENANCE, FileTally, Origin
from transforms.inputs.work_units import batch_bytes
from transforms.writer import dedup, shuffle
from transforms.writer.launch import Launch
from transforms.writer.output import Dedup, OutputSpec
from transforms.writer.receipts import Receipt
from transforms.writer.staged_files import BUCKETS, StagedBatch, StagedRows, encode_edges
from transforms.writer.stager import Stager

_DOCUMENT_BYTES, _BYTES_A_TOKEN = 4000, 4
_EDGES = encode_edges(range(BUCKETS + 1))
# A task reads the job's note of whether it is done, writes its file, and writes that note.
_REQUESTS_BESIDE_READS = 3


def _real_receipt(launch: Launch, job_bytes: int) -> Receipt:
    rows = batch_bytes(job_bytes) // _DOCUMENT_BYTES
    lengths = np.random.default_rng(0).geometric(_BYTES_A_TOKEN / _DOCUMENT_BYTES, rows)
    ids = pa.ListArray.from_arrays(np.append(0, lengths.cumsum()).astype(np.int32), np.zeros(lengths.sum(), np.uint16))
    table = pa.table({"text": list(map(str, range(rows))), "input_ids": ids})
    places = pa.table([np.zeros(rows, np.int32), np.arange(rows) + 1, pa.nulls(rows, pa.string())], schema=PROVENANCE)
    batch = Batch(Origin(0, 0, 1, 0, True, job_bytes=job_bytes), table, places, (FileTally(0, "", read=rows),))
    return Receipt.from_text(Stager(launch).add(batch)[0])


def _sort(planned: Iterator[object], name: str, requests: collections.Counter[str]) -> list[StagedRows]:
    """Each task gives one table, with the share of its group's bytes that uniform keys would give it."""
    for round in range(1, shuffle.ROUNDS + 1):
        tables, task_count, largest = [], 0, 0
        for group in planned:
            if isinstance(group, shuffle.Shuffled):
                tables.append(group)
            elif isinstance(group, shuffle.Group):
                size = sum(rows.bytes for rows in group.members) // group.task_count
                for task in group.tasks():
                    rows = group.members[0]._replace(bytes=size, edges=_EDGES)
                    tables.append(shuffle.Shuffled(task.pile, group.number, rows, group.finish, bool(group.blocks)))
                    requests[name] += len(group.members) + _REQUESTS_BESIDE_READS
                task_count, largest = task_count + group.task_count, max(largest, size)
        if task_count:
            print(f"{name}, round {round}: {task_count:,} tasks of up to {largest / 1e6:.0f} MB")
        planned = shuffle.plan_round(tables, is_last=round == shuffle.ROUNDS - 1)
    return shuffle.in_order(tables)


def run(documents: float, duplicate_share: float) -> None:
    job_bytes, started = int(documents * _DOCUMENT_BYTES), time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        launch = Launch(OutputSpec(folder, dedup=Dedup("text")), "simulated")
        real = _real_receipt(launch, job_bytes)
    (rows,), hashes, requests = real.staged_rows, real.staged_hashes, collections.Counter[str]()
    batches = [
        StagedBatch(n, [rows._replace(path=f"parts/{n:024}")], hashes._replace(path=f"parts/{n:024}"), True)
        for n in range(job_bytes // batch_bytes(job_bytes))
    ]
    print(
        f"{documents:,.0f} documents, {len(batches):,} batches, {hashes.bytes * len(batches) / 1e9:,.0f} GB of hashes"
    )
    sorted_hashes = _sort(iter(dedup.plan_comparing(batches, launch)), "hashes", requests)
    verdicts = [
        shuffle.Shuffled((), n, hashes._replace(split="_verdicts", bytes=int(table.bytes * duplicate_share)))
        for n, table in enumerate(sorted_hashes)
    ]
    _sort(dedup.plan_grouping(verdicts), "verdicts", requests)
    for task in dedup.plan_dropping(batches, launch):
        for batch, _ in task.batches:  # its rows in requests of 16 MiB, its verdicts, and later its list
            requests["dropping"] += -(-batch.tables[0].bytes // (16 << 20)) + 2
        requests["dropping"] += _REQUESTS_BESIDE_READS
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    for_each_gib = requests.total() / job_bytes * 2**30
    print(f"{requests.total():,} requests, {for_each_gib:.0f} for each GiB of input: {dict(requests)}")
    print(f"Planning took {time.perf_counter() - started:.0f} s and {memory:.1f} GB")
