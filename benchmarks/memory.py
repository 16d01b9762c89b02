"""Peak memory on the inputs that cost the most for their size, at one and at ten times that size."""

import functools
import json
import random
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from xopen import xopen

from .jobs import tokenize
from .measuring import TOKENBEAM, Cost, command_cost

_FILES = 2  # so that both workers have work, whatever the format
_MANY_SOURCES, _SOURCES = "many-sources", 2000


def _tiny_rows(stem: Path, count: int) -> None:
    others = [f'{{"text":"{chr(0x4E00 + n)}"}}\n'.encode() for n in range(1000)]  # so that a split is not empty
    stem.with_suffix(".jsonl").write_bytes(b'{"text":"a"}\n' * (count - len(others)) + b"".join(others))


def _bad_lines(stem: Path, count: int) -> None:
    stem.with_suffix(".jsonl").write_bytes(b"x\n" * (count - 1) + b'{"text":"a"}\n')


def _tar_members(stem: Path, count: int) -> None:
    member = tarfile.TarInfo("000000000.txt")
    member.size = 1
    template = member.tobuf(tarfile.USTAR_FORMAT)
    sum_without_key = int(template[148:154], 8) - sum(template[:9])
    with xopen(stem.with_suffix(".tar.gz"), "wb", compresslevel=1, threads=0) as archive:
        for first in range(0, count, 10_000):
            keys = (b"%09d" % number for number in range(first, min(first + 10_000, count)))
            headers = (
                b"%b%b%06o%b" % (key, template[9:148], sum_without_key + sum(key), template[154:]) for key in keys
            )
            archive.write(b"".join(header + b"a".ljust(512, b"\0") for header in headers))
        archive.write(bytes(1024))


def _kilobyte_texts(stem: Path, count: int) -> None:
    rng = random.Random(0)
    lines = [json.dumps({"text": " ".join(map(str, rng.choices(range(1000), k=250)))}) + "\n" for _ in range(100)]
    stem.with_suffix(".jsonl").write_text("".join(rng.choices(lines, k=count)))


def _one_text_repeated(stem: Path, count: int) -> None:
    texts = pa.DictionaryArray.from_arrays(pa.array([0] * count, pa.int32()), ["A short line. " * 3600])
    pq.write_table(pa.table({"text": texts}), stem.with_suffix(".parquet"), store_schema=False)


def _large_pages(stem: Path, count: int) -> None:
    """Each is just under the limit, and its long texts stand together."""
    texts = pa.table({"text": ["A short line. " * 72_000] * 250 + ["a"] * 9750})
    options = {"use_dictionary": False, "compression": "zstd", "data_page_size": 1 << 30}
    with pq.ParquetWriter(stem.with_suffix(".parquet"), texts.schema, **options) as writer:
        for _ in range(count // len(texts)):
            writer.write_table(texts)


def _long_lists(stem: Path, count: int) -> None:
    """One row in a thousand has a million numbers, and those rows come first."""
    offsets = np.minimum(np.arange(count + 1, dtype=np.int32), count // 1000) * 10**6
    numbers = pa.ListArray.from_arrays(offsets, np.zeros(offsets[-1], np.int64))
    rows = pa.StructArray.from_arrays([pa.repeat("a", count), numbers], ["text", "numbers"])
    pq.write_table(pa.table({"row": rows}), stem.with_suffix(".parquet"))


def _one_arrow_batch(stem: Path, count: int) -> None:
    batch = pa.record_batch({"text": pa.repeat("A short line. " * 3600, count)})
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_file(stem.with_suffix(".arrow"), batch.schema, options=options) as writer:
        writer.write_batch(batch)


def _distinct_short_rows(form: str, stem: Path, count: int) -> None:
    """The second file repeats half of the first."""
    first = int(stem.name) * count // 2
    with stem.with_suffix(".jsonl").open("w") as file:
        file.writelines(f'{{"text":"{form.format(number)}"}}\n' for number in range(first, first + count))


def _pages(own_words: int, stem: Path, count: int) -> None:
    """Each has the same 150 words, and in their middle some of its own."""
    rng = np.random.default_rng(int(stem.name))
    words = np.array([f"{number:x}" for number in range(1 << 16)], object)
    before, after = " ".join(words[5000:5075]), " ".join(words[6000:6075])
    with stem.with_suffix(".jsonl").open("w") as file:
        for _ in range(count // 1000):
            middles = map(" ".join, rng.choice(words, (1000, own_words)))
            file.writelines(f'{{"text":"{before} {middle} {after}"}}\n' for middle in middles)


def _one_row_with_many_fields(stem: Path, count: int) -> None:
    wide = json.dumps({"text": "a"} | {f"field {number}": number for number in range(2000)})
    stem.with_suffix(".jsonl").write_bytes(b'{"text":"a"}\n' * (count - 1) + wide.encode())


class Case(NamedTuple):
    write: Callable[[Path, int], None]
    records: int
    flags: Sequence[object] = ()
    keeps_every_column: bool = False


CASES = {
    "tiny-rows": Case(_tiny_rows, 2_500_000),
    "tiny-rows-shuffled": Case(_tiny_rows, 2_500_000, ["--shuffle", 1, "--split", "val=0.01"]),
    "bad-lines": Case(_bad_lines, 1_000_000, ["--on-error", "reject"]),
    "tar-members": Case(_tar_members, 800_000),
    "packing": Case(_kilobyte_texts, 20_000, ["--pack", 1]),
    "repeated-parquet": Case(_one_text_repeated, 6_000),
    "large-parquet-pages": Case(_large_pages, 20_000),
    "long-parquet-lists": Case(_long_lists, 40_000, ["--column", "row/text"]),
    "one-arrow-batch": Case(_one_arrow_batch, 4_000),
    "dedup": Case(functools.partial(_distinct_short_rows, "row {}"), 2_000_000, ["--dedup"]),
    "one-template": Case(functools.partial(_pages, 25), 100_000, ["--near-dedup"]),  # any two are 0.71 alike
    "near-copies": Case(functools.partial(_pages, 2), 100_000, ["--near-dedup"]),
    "short-rows-near-dedup": Case(
        functools.partial(_distinct_short_rows, "{0} is row {0} of many"), 1_000_000, ["--near-dedup"]
    ),
    "many-columns-shuffled": Case(_one_row_with_many_fields, 20_000, ["--shuffle", 1, "--format", "parquet"], True),
}


def _cost(case: Case, source: Path, tokenizer: str, out: Path) -> Cost:
    if not case.keeps_every_column:
        return tokenize(source, tokenizer, out, "--workers", 2, *case.flags)
    command = [*TOKENBEAM, "tokenize", source, "--tokenizer", tokenizer, "--output", out, *case.flags, "--print-config"]
    config = yaml.safe_load(subprocess.check_output(list(map(str, command))))
    del config["pipeline"]["transforms"][0]["config"]["columns"]
    (path := out.with_suffix(".yaml")).write_text(yaml.safe_dump(config))
    shutil.rmtree(out, ignore_errors=True)
    return command_cost(*TOKENBEAM, "run", path, "--workers", 2)


def _many_sources(tokenizer: str, scratch: Path) -> None:
    costs = []
    for count in (_SOURCES // 10, _SOURCES):
        paths = [scratch / f"{number}.jsonl" for number in range(count)]
        for path in paths:
            path.write_text(json.dumps({"text": f"A line of source {path.stem}."}) + "\n")
        sources, out = [f"--source=s{path.stem}={path}" for path in paths], scratch / f"{count} sources"
        costs.append(command_cost(*TOKENBEAM, "tokenize", *sources, "--tokenizer", tokenizer, "--output", out))
        found = len(json.loads((out / "manifest.json").read_text())["sources"])
        assert found == count, f"{found:,} of {count:,} sources were read"
    print(f"{_MANY_SOURCES}: {_SOURCES // 10:,} sources {costs[0]}; ten times {costs[1]}")


def run(names: Sequence[str], tokenizer: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        source, out = Path(scratch, "in"), Path(scratch, "out")
        for name in names or [*CASES, _MANY_SOURCES]:
            if name == _MANY_SOURCES:
                _many_sources(tokenizer, Path(scratch))
                continue
            case, costs = CASES[name], []
            for records in (case.records, 10 * case.records):
                source.mkdir()
                for number in range(_FILES):
                    case.write(source / str(number), records // _FILES)
                costs.append(_cost(case, source, tokenizer, out))
                counts = json.loads((out / "manifest.json").read_text())["counts"]
                assert counts["read"] == records, f"{name}: {counts['read']:,} of {records:,} records were read"
                shutil.rmtree(source)
            (small, large), filtered = costs, counts["filtered"]
            print(f"{name}: {case.records:,} records {small}; ten times {large}, {filtered:,} filtered")
            growth, slowing = large.megabytes / small.megabytes, large.seconds / small.seconds
            print(f"  {growth:.2f} times the memory, {slowing:.1f} times the time")
