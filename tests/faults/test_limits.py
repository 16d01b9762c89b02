"""Small inputs that once took gigabytes. `python -m benchmarks memory` measures them; here the bounds are held."""

import gzip
import resource
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from braceexpand import braceexpand
from hypothesis import given
from hypothesis import strategies as st

from beam_pipelines.config.document import read_config
from tests.faults.conftest import SMALL_TOKENIZER
from tests.support.corpora import jsonl, sentences, write
from tests.support.pipelines import data_files
from transforms import ConfigError, DataError, ReadJsonl, ReadParquet, ReadText, open_dataset
from transforms.data import packing
from transforms.inputs.lines import limiting_lines
from transforms.inputs.webdataset._tar import KeySet
from transforms.inputs.work_units import WorkUnit, batch_bytes, batch_records
from transforms.operations.encode import EncodeText
from transforms.outputs import ids_format, megatron
from transforms.storage import braces
from transforms.writer import assembling

BATCH_BYTES = batch_bytes(0)
MOST_RECORDS = batch_records(BATCH_BYTES)
LONG = "A short line. " * 3600


def batches_of(step):
    return step.part().reader.read(WorkUnit.of_whole(*step.part().files), look_ahead=False)


def repeated(count, text=LONG, short_first=0):
    return pa.DictionaryArray.from_arrays(pa.array([0] * short_first + [1] * count, pa.int32()), ["a", text])


@pytest.mark.parametrize(
    ("column", "options"),
    [
        (repeated(2000), {"store_schema": False}),
        (repeated(2000), {}),
        (repeated(2000, short_first=50_000), {"store_schema": False}),
        (pa.ListArray.from_arrays([0] * 200 + list(range(0, 2001, 4)), repeated(2000)), {"store_schema": False}),
        (pa.StructArray.from_arrays([repeated(2000)], ["body"]), {"store_schema": False}),
        (repeated(2000).cast(pa.string()), {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}),
        (pa.ListArray.from_arrays(np.arange(1001, dtype=np.int32) * 10_000, np.zeros(10**7, np.int64)), {}),
    ],
    ids=["text", "dictionary", "after short ones", "in lists", "in a struct", "differences", "numbers"],
)
def test_parquet_batches_are_sized_by_decoded_bytes(tmp_path, column, options):
    pq.write_table(pa.table({"text": column}), tmp_path / "a.parquet", **options)
    sizes = [(batch.table.nbytes, batch.table.num_rows) for batch in batches_of(ReadParquet(tmp_path / "a.parquet"))]
    assert sum(rows for _, rows in sizes) == len(column)
    assert max(size for size, _ in sizes) < 5 * BATCH_BYTES < sum(size for size, _ in sizes)


@given(st.lists(st.sampled_from([b"\n", b"a", b"bc\n"])).map(b"".join), st.integers(1, 5))
def test_a_block_is_cut_between_lines(block, most):
    parts = [(bytes(lines), count) for lines, count in limiting_lines(memoryview(block), most)]
    assert b"".join(lines for lines, _ in parts) == block
    assert all(lines.count(b"\n") == count <= most for lines, count in parts)
    assert all(lines.endswith(b"\n") and count == most for lines, count in parts[:-1])


@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz", "a.parquet"])
def test_tiny_rows_come_in_bounded_batches_with_their_own_numbers(tmp_path, name):
    count, path = 2 * MOST_RECORDS + 5, tmp_path / name
    if name == "a.parquet":
        pq.write_table(pa.table({"text": pa.nulls(count)}), path)
    else:
        write(path, (gzip.compress if name.endswith("gz") else bytes)(b"\n" * count))
    batches = list(batches_of(ReadParquet(path) if name == "a.parquet" else ReadText(path, "line")))
    assert max(batch.table.num_rows for batch in batches) <= MOST_RECORDS
    assert np.array_equal(np.concatenate([it.provenance["position"] for it in batches]), np.arange(count) + 1)
    assert sum(batch.origin.input_bytes for batch in batches) == path.stat().st_size


def test_rows_with_many_different_fields_come_in_smaller_batches(tmp_path):
    rows = [{f"field {n % 1000}": n} for n in range(12_000)]
    write(tmp_path / "a.jsonl", jsonl(rows[:3]))
    write(tmp_path / "b.jsonl.gz", gzip.compress(jsonl(rows[3:9000]) + b"broken\n" + jsonl(rows[9000:]) + b" ")[:-4])
    write(tmp_path / "c.jsonl", b"")
    batches = list(batches_of(ReadJsonl(tmp_path, on_error="reject")))
    assert max(batch.table.num_rows * batch.table.num_columns for batch in batches) <= 8 << 20
    values = [
        sorted(pa.concat_arrays([it.chunk(0).drop_null() for it in batch.table.columns]).to_pylist())
        for batch in batches
    ]
    assert [value for some in values for value in some] == list(range(12_000))
    lines = np.concatenate([batch.provenance["position"] for batch in batches]).tolist()
    assert lines == [1, 2, 3, *range(1, 8998), *range(8999, 11_999)]
    assert [(it.file, it.position) for batch in batches for it in batch.rejects] == [(1, 8998), (1, None)]
    assert {tally.file: tally.damaged for batch in batches for tally in batch.files} == {0: False, 1: True, 2: False}


def test_the_keys_of_a_huge_archive():
    keys = KeySet()
    assert all(map(keys.add, map(b"%d".__mod__, range(3_300_000))))
    assert not any(map(keys.add, [b"0", b"3000000", b"3299999"]))


def test_megabytes_of_bad_lines(tmp_path):
    path = write(tmp_path / "a.jsonl", b"x\n" * 4_000_000)
    with pytest.raises(DataError, match="line 1: broken JSON"):
        next(batches_of(ReadJsonl(path)))
    assert len(next(batches_of(ReadJsonl(path, on_error="reject"))).rejects) == MOST_RECORDS


def test_a_shard_s_rows_are_written_a_part_at_a_time(tokenize, cli, tmp_path, monkeypatch, small_work_units):
    command = [write(tmp_path / "a.jsonl", jsonl(sentences(60))), "--pack", 1, "--format", "megatron", "datatrove"]
    tokenize(*command, out="whole")
    monkeypatch.setattr(packing, "_MAX_ROWS_AT_ONCE", 70)
    monkeypatch.setattr(assembling, "_INDEX_BATCH_ROWS", 7)
    monkeypatch.setattr(megatron, "_NUMBERS_AT_ONCE", 11)
    monkeypatch.setattr(ids_format, "_ROWS_AT_ONCE", 13)
    monkeypatch.setattr(ids_format, "_BYTES_IN_MEMORY", 100)
    tokenize(*command)
    whole, in_parts = data_files(tmp_path / "whole"), data_files(tmp_path / "out")
    indexes = [pa.ipc.open_file(files.pop("_index/train-00000.arrow")) for files in (whole, in_parts)]
    assert (in_parts, indexes[1].read_all()) == (whole, indexes[0].read_all())
    assert indexes[1].num_record_batches > indexes[0].num_record_batches == 1
    assert len(open_dataset(tmp_path / "out")) == 60
    assert "verifies" in cli("verify", tmp_path / "out")


BRACES = st.recursive(
    st.sampled_from(["a", "", "{1..3}", "{09..1..4}", "{a..c}", "{x}"]),
    lambda inner: st.lists(inner, min_size=2, max_size=3).flatmap(
        lambda it: st.sampled_from(["".join(it), "{" + ",".join(it) + "}"])
    ),
    max_leaves=6,
)


@given(BRACES)
def test_names_are_counted_as_they_would_be_expanded(path):
    count = len(list(braceexpand(path)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(braces, "MAX_NAMES", count)
        braces.refuse_too_many_names(path)
        patch.setattr(braces, "MAX_NAMES", count - 1)
        if "{" in path:
            with pytest.raises(ConfigError, match="stands for more than"):
                braces.refuse_too_many_names(path)


def limited(*arguments, gigabytes, before=""):
    return subprocess.run(
        [
            sys.executable,
            "-c",
            f"import sys; {before}from beam_pipelines.__main__ import main; main()",
            *map(str, arguments),
        ],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (int(gigabytes * 1e9),) * 2),
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("command", ["tokenize", "run"])
def test_too_many_names_are_refused_before_beam_is_imported(tmp_path, command):
    path = "s{0..99999999}.jsonl"
    config = write(
        tmp_path / "a.yaml", f"pipeline: {{transforms: [{{type: ReadJsonl, config: {{path: ['{path}']}}}}]}}"
    )
    arguments = [config] if command == "run" else [path, "--tokenizer", SMALL_TOKENIZER, "--output", tmp_path]
    result = limited(command, *arguments, gigabytes=1, before="sys.modules['apache_beam'] = None; ")
    assert (result.returncode, "stands for more than 5,000,000 names" in result.stderr) == (2, True), result.stderr


ANCHORS = "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            f"? [&a0 [x], {', '.join(line.partition(': ')[2] for line in ANCHORS.splitlines())}]\n: 1",
            "a key must be a plain name",
        ),
        (f"a0: &a0 [x]\n{ANCHORS}", "counting what its aliases repeat"),
        ("{% for n in range(10**9) %}# a long comment, many times over\n{% endfor %}", "With its variables filled in"),
    ],
    ids=["in a key", "in a value", "in a loop"],
)
def test_a_small_config_that_stands_for_a_huge_one(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        read_config(str(write(tmp_path / "a.yaml", text)))


def test_a_job_runs_under_a_limit_that_arrow_s_reserve_would_fill(tmp_path):
    source = write(tmp_path / "a.jsonl", jsonl(sentences(2000)) * 100)
    result = limited(
        "tokenize", source, "--tokenizer", SMALL_TOKENIZER, "--output", tmp_path / "out", "--workers", 2, gigabytes=1.2
    )
    assert (result.returncode, "written 200,000" in result.stdout) == (0, True), result.stderr


def test_a_worker_without_memory_says_what_a_job_needs(tokenize, tmp_path, monkeypatch):
    monkeypatch.setattr(EncodeText, "compute", lambda *_: bytearray(2**60))
    assert "ran out of memory.\n  A job needs about" in tokenize(write(tmp_path / "a.jsonl", jsonl("a")), status=1)
