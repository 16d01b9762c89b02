"""Deduplicates a job that never ran. The real planners get the descriptors that its staged tables would have."""

import collections
import functools
import itertools
import resource
import tempfile
import time

import numpy as np
import pyarrow as pa

from transforms.data.batch import Batch
from transforms.data.provenance import PROVENANCE, FileTally, Origin
from transforms.inputs.work_units import batch_bytes
from transforms.passes.base import Result, Round, Staged
from transforms.passes.dedup import Dedup
from transforms.writer.launch import Launch
from transforms.writer.output import OutputSpec
from transforms.writer.receipts import Receipt
from transforms.writer.staged_files import BUCKETS, encode_edges
from transforms.writer.staging import Stager
from transforms.writer.workspace import Workspace

_DOCUMENT_BYTES, _BYTES_A_TOKEN = 4000, 4
_EDGES = encode_edges(range(BUCKETS + 1))
# A task reads the job's note of whether it is done, writes its file, and writes that note.
_REQUESTS_BESIDE_READS = 3


def _real_receipt(workspace: Workspace, job_bytes: int) -> Receipt:
    rows = batch_bytes(job_bytes) // _DOCUMENT_BYTES
    lengths = np.random.default_rng(0).geometric(_BYTES_A_TOKEN / _DOCUMENT_BYTES, rows)
    ids = pa.ListArray.from_arrays(np.append(0, lengths.cumsum()).astype(np.int32), np.zeros(lengths.sum(), np.uint16))
    table = pa.table({"text": list(map(str, range(rows))), "input_ids": ids})
    places = pa.table([np.zeros(rows, np.int32), np.arange(rows) + 1, pa.nulls(rows, pa.string())], schema=PROVENANCE)
    batch = Batch(Origin(0, 0, 1, 0, True, job_bytes=job_bytes), table, places, (FileTally(0, "", read=rows),))
    return Stager(workspace).add(batch)[0]


def _sorted(round: Round, number: int, duplicate_share: float, requests: collections.Counter[str]) -> list[Result]:
    """Each task gives one table, with the share of its members' bytes that uniform keys would give it."""
    results, largest = [], 0
    for _, parts in itertools.groupby(round.arguments, lambda arguments: arguments[0].members[0].path):
        parts = list(parts)
        for part, reduce in parts:
            size = sum(rows.bytes for rows in part.members) // len(parts)
            name = "hashes" if reduce.__name__ == "_to_verdicts" else "verdicts"
            rank, largest = (*part.pile, part.number), max(largest, size)
            rows = part.members[0]._replace(path=f"{number}/{rank}", bytes=size, edges=_EDGES, rank=rank)
            if part.blocks:
                rows = rows._replace(bytes=int(size * duplicate_share), edges=encode_edges([0, size]))
            results.append(Result([rows], found=bool(part.blocks)))
            requests[name] += len(part.members) + _REQUESTS_BESIDE_READS
    print(f"round {number}, {name}: {len(results):,} tasks of up to {largest / 1e6:.0f} MB")
    return results


def run(documents: float, duplicate_share: float) -> None:
    job_bytes, started = int(documents * _DOCUMENT_BYTES), time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        output = OutputSpec(folder, passes=(Dedup("text"),))
        workspace = Workspace(Launch.of(output), output)
        rows, hashes = _real_receipt(workspace, job_bytes).staged
    count, requests = job_bytes // batch_bytes(job_bytes), collections.Counter[str]()
    tables, side_tables = (
        [table._replace(path=f"parts/{number:024}", batch=number) for number in range(count)]
        for table in (rows, hashes)
    )
    side_tables += [table._replace(name="_dedup_repeats") for table in side_tables]  # so every batch changes
    print(f"{documents:,.0f} documents, {count:,} batches, {hashes.bytes * count / 1e9:,.0f} GB of hashes")
    history = []
    while True:  # as in a job, each round is planned by running the pass from its start
        rounds = Dedup("text").run(Staged(workspace, None, tables, side_tables))
        round = functools.reduce(lambda _, results: rounds.send(results), history, next(rounds))
        if not round.is_light:
            break
        history.append(_sorted(round, len(history) + 1, duplicate_share, requests))
    for (batches,) in round.arguments:
        for own_tables, _ in batches:  # its rows in requests of 16 MiB, its verdicts, and later its list
            requests["dropping"] += -(-own_tables[0].bytes // (16 << 20)) + 2
        requests["dropping"] += _REQUESTS_BESIDE_READS
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    for_each_gib = requests.total() / job_bytes * 2**30
    print(f"{requests.total():,} requests, {for_each_gib:.0f} for each GiB of input: {dict(requests)}")
    print(f"Planning took {time.perf_counter() - started:.0f} s and {memory:.1f} GB")
