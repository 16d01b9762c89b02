import json

import apache_beam as beam
import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from tests.corpus.model import listed
from tests.support.corpora import jsonl, parquet, tar, write
from tests.support.pipelines import fails, manifest_of, pipeline, run
from transforms import MapBatches, ReadJsonl, ReadParquet, WriteDataset
from transforms.passes.dedup.exact import _first_equal


def rows_in(folder):
    return [json.loads(line) for path in sorted(folder.rglob("data-*")) for line in path.read_bytes().splitlines()]


@given(st.lists(st.tuples(st.sampled_from([0, 1, 2**64 - 1]), st.integers(0, 1), st.integers(0, 3), st.integers(0, 3))))
def test_hashes_are_equal_only_in_all_128_bits(rows):
    high, low, *ranks = np.array(rows, np.uint64).reshape(-1, 4).T
    expected = [min((other[2:], n) for n, other in enumerate(rows) if other[:2] == row[:2])[1] for row in rows]
    assert _first_equal(high, low, ranks).tolist() == expected


def test_by_another_column_across_splits_and_types(tmp_path):
    rows = [{"id": id, "text": text} for id, text in zip([7, None, 7, 8, None, "x", 7], "abcdefg", strict=True)]
    first, second = (
        write(tmp_path / "z.jsonl", jsonl(rows)),
        write(tmp_path / "a.parquet", parquet(id=[9, 8], text="hi")),
    )
    with pipeline() as p:
        backwards = MapBatches(lambda table: table.take(pa.array(range(table.num_rows))[::-1]))
        sources = [p | ReadJsonl(first) | backwards, p | ReadParquet(second)]
        _ = sources | beam.Flatten() | WriteDataset("out", "jsonl", dedup={"by": "id"}, split={"fractions": {"v": 0.5}})
    assert sorted(row["text"] for row in rows_in(tmp_path / "out")) == list(
        "bcdefh"
    )  # of the three with the id 7, only "c" is held out
    assert sorted(listed(tmp_path / "out", "duplicates")) == [
        ((str(second), 2), (str(first), 4)),
        ((str(first), 1), (str(first), 3)),
        ((str(first), 7), (str(first), 3)),
    ]
    manifest = manifest_of(tmp_path / "out")
    assert manifest["notes"] == {"rows_without_dedup_key": 2}
    assert manifest["counts"] == {"read": 9, "written": 6, "filtered": 3, "rejected": 0, "tokens": 0}


def test_one_text_that_fills_a_corpus_of_samples(tokenize, cli, tmp_path, small_work_units):
    for name in "ab":
        write(tmp_path / f"in/{name}.tar", tar(*((f'{name}"{n}.txt', "same") for n in range(40))))
    assert "read 80 = written 1 + filtered 79" in tokenize("in", "--dedup", "--shuffle", 1)
    assert {kept for _, kept in listed(tmp_path / "out", "duplicates")} == {(str(tmp_path / "in/a.tar"), 'a"0')}
    (tmp_path / "out/duplicates/duplicates-00000.jsonl").write_text("")
    assert "duplicates/duplicates-00000.jsonl: has 0 bytes" in cli("verify", "out", status=1)


def test_each_source_needs_the_column(tmp_path):
    with fails('Deduplicating source 2: No row has the column "url"'), pipeline() as p:
        sources = [
            p | "a" >> ReadJsonl(write(tmp_path / "a.jsonl", jsonl([{"url": "u"}]))),
            p | "b" >> ReadJsonl(write(tmp_path / "b.jsonl", jsonl([{"link": "u"}]))),
        ]
        _ = sources | beam.Flatten() | WriteDataset("out", "jsonl", dedup={"by": "url"})


def test_ordinary_elements(tmp_path):
    run(["a", "b", "a", "a"], WriteDataset("out", "jsonl", dedup={}))
    assert sorted(row["text"] for row in rows_in(tmp_path / "out")) == ["a", "b"]
    assert listed(tmp_path / "out", "duplicates") == 2 * [(("(rows)", None), ("(rows)", None))]
