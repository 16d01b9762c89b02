"""Plans a job that never ran: one real receipt, repeated as 1 GB JSONL files of that density would give it."""

import resource
import tempfile
import time
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from transforms.data.batch import Batch
from transforms.data.provenance import PROVENANCE, FileTally, Origin
from transforms.inputs.work_units import batch_bytes
from transforms.writer import accounts, planning
from transforms.writer.launch import Launch
from transforms.writer.output import OutputSpec
from transforms.writer.receipts import Receipt
from transforms.writer.staging import Stager
from transforms.writer.workspace import Workspace

_FILE_BYTES, _DOCUMENT_BYTES, _BYTES_A_TOKEN = 10**9, 4000, 4


def _real_receipt(workspace: Workspace, job_bytes: int) -> Receipt:
    rows = batch_bytes(job_bytes) // _DOCUMENT_BYTES
    lengths = np.random.default_rng(0).geometric(_BYTES_A_TOKEN / _DOCUMENT_BYTES, rows)
    ids = pa.ListArray.from_arrays(np.append(0, lengths.cumsum()).astype(np.int32), np.zeros(lengths.sum(), np.uint16))
    provenance = pa.table(
        [np.zeros(rows, np.int32), np.arange(rows) + 1, pa.nulls(rows, pa.string())], schema=PROVENANCE
    )
    tally = FileTally(0, "", _FILE_BYTES, "line", lines=rows, read=rows)
    batch = Batch(Origin(0, 0, 1, 0, True, job_bytes=job_bytes), pa.table({"input_ids": ids}), provenance, (tally,))
    return Stager(workspace).add(batch)[0]


def _receipts(real: Receipt, files: int, batches: int) -> Iterator[str]:
    for file in range(files):
        tally = real.files[0]._replace(file=file, path=f"gs://bucket/corpus/part-{file:07d}.jsonl")
        for sequence in range(batches):
            origin = Origin(0, file, files, sequence, sequence == batches - 1)
            rows = real.staged[0]._replace(path=f"parts/1-{file:06d}-{sequence:04d}-{0:012x}")
            yield real._replace(origin=origin, files=[tally], staged=[rows]).to_text()


def run(terabytes: float) -> None:
    job_bytes = int(terabytes * 1e12)
    files, batches = job_bytes // _FILE_BYTES, round(_FILE_BYTES / batch_bytes(job_bytes))
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Launch.of(OutputSpec(folder)), OutputSpec(folder))
        real, making = _real_receipt(workspace, job_bytes), [0.0]

        def timed(receipts: Iterator[str]) -> Iterator[Receipt]:
            before = time.perf_counter()
            for receipt in receipts:
                making[0] += time.perf_counter() - before
                yield Receipt.from_text(receipt)
                before = time.perf_counter()

        started = time.perf_counter()
        tasks = planning.plan_files(workspace, accounts.settle(workspace, timed(_receipts(real, files, batches))))
        seconds = time.perf_counter() - started - making[0]
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    sizes = [task.info.token_count for task in tasks]
    print(
        f"{terabytes:g} TB, {files:,} files, {files * batches:,} receipts: {seconds:.0f} s and {memory:.1f} GB to plan"
    )
    print(f"{len(tasks):,} shards of {min(sizes):,} to {max(sizes):,} tokens")
