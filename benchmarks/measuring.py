"""Timing, and the corpora in the shapes that the benchmarks need."""

import gzip
import io
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from xopen import xopen

TOKENBEAM = [sys.executable, "-m", "beam_pipelines"]


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


def command_cost(*command: object) -> Cost:
    """Wall time, and the peak resident memory of the largest process."""
    os.sync()  # so that no run pays for writing out the one before
    # A process starts with its parent's peak, so a small one stands between.
    report = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True);"
    report += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    started = time.perf_counter()
    kilobytes = subprocess.check_output([sys.executable, "-S", "-c", report, *map(str, command)])
    return Cost(time.perf_counter() - started, int(kilobytes) * 1024 / 1e6)


def _resident_bytes(session: int) -> int:
    total = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = path.read_text().rpartition(")")[2].split()
        except OSError:  # it has ended
            continue
        total += int(fields[21]) * os.sysconf("SC_PAGE_SIZE") if int(fields[3]) == session else 0
    return total


def cost_of_all_processes(*command: object) -> Cost:
    """Wall time, and the peak resident memory of all processes together."""
    os.sync()
    started, peak = time.perf_counter(), 0
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, start_new_session=True) as process:
        while process.poll() is None:
            peak = max(peak, _resident_bytes(process.pid))
            time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return Cost(time.perf_counter() - started, peak / 1e6)


def into_page_cache(source: str | Path) -> None:
    """So that no run waits for the disk while another does not."""
    for file in Path(source).iterdir() if Path(source).is_dir() else [Path(source)]:
        with file.open("rb") as stream:
            while stream.read(1 << 20):
                pass


def median_cost(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def cpu_seconds(work: Callable[[], object], rounds: int) -> float:
    def once() -> float:
        started = time.process_time()
        work()
        return time.process_time() - started

    return statistics.median(once() for _ in range(rounds))


def parts_of(corpus: str | Path) -> list[Path]:
    return sorted(Path(corpus).glob("*.jsonl"))


def ten_copies(corpus: str, folder: Path) -> Path:
    folder.mkdir()
    for copy, part in itertools.product(range(10), parts_of(corpus)):
        shutil.copyfile(part, folder / f"{copy}-{part.name}")
    return folder


def texts_of(*parts: Path) -> Iterator[str]:
    for part in parts:
        with part.open("rb") as lines:
            yield from (json.loads(line)["text"] for line in lines)


def write_tar(path: Path, members: Iterable[tuple[str, bytes]]) -> Path:
    with tarfile.open(path, "w") as archive:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
            archive.members.clear()
    return path


def repack(corpus: str, layout: str, folder: Path) -> Path:
    if layout == "jsonl":
        return Path(corpus)
    folder.mkdir()
    if layout == "one-zstd":
        with xopen(folder / "all.jsonl.zst", "wb", compresslevel=3, threads=0) as file:
            file.writelines(part.read_bytes() for part in parts_of(corpus))
        return folder
    for part in parts_of(corpus):
        if layout == "gzip":
            (folder / f"{part.name}.gz").write_bytes(gzip.compress(part.read_bytes(), 6))
        elif layout == "zstd":
            with xopen(folder / f"{part.name}.zst", "wb", compresslevel=3, threads=0) as file:
                file.write(part.read_bytes())
        elif layout == "parquet":
            pq.write_table(
                pa.table({"text": list(texts_of(part))}), folder / f"{part.stem}.parquet", row_group_size=1000
            )
        else:
            write_tar(
                folder / f"{part.stem}.tar", ((f"{n:07d}.txt", it.encode()) for n, it in enumerate(texts_of(part)))
            )
    return folder
