"""Best-fit packing wastes little, cuts only what is longer than a row, and can be undone."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.faults.conftest import SMALL_TOKENIZER
from tests.support.corpora import jsonl, read, sentences, write
from tests.support.in_process import write_directly
from tests.support.pipelines import data_files, fails, manifest_of, rejects_of
from transforms import ConfigError, Encode, ReadDataset, ReadJsonl, WriteDataset, open_dataset
from transforms.data import reorder
from transforms.data.best_fit import BestFit, best_fit_decreasing, fill_exactly, rows_for
from transforms.data.reorder import RowQueue
from transforms.data.tokens import TokenColumns
from transforms.errors import DataError
from transforms.outputs import FORMAT_NAMES
from transforms.writer import assembling

LENGTHS = st.lists(st.integers(1, 30), min_size=1, max_size=60)


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(reorder, "_TOKENS_AT_ONCE", 200)
    monkeypatch.setattr(reorder, "_BYTES_IN_MEMORY", 4000)
    monkeypatch.setattr(assembling, "_INDEX_BATCH_ROWS", 7)


def lines(path, rows):
    return write(path, "".join(f"{json.dumps(row)}\n" for row in rows))


def filled(rows, lengths):
    return np.bincount(rows, lengths).astype(int).tolist()


@given(LENGTHS)
def test_best_fit_fills_its_rows_as_the_plain_algorithm_does(lengths):
    descending, expected = sorted(lengths, reverse=True), []
    for length in descending:
        if fitting := [it for it in expected if it + length <= 30]:
            expected[expected.index(max(fitting))] += length
        else:
            expected.append(length)
    assert sorted(filled(best_fit_decreasing(np.array(descending), 30), descending)) == sorted(expected)
    assert all(0 < it <= 30 for it in filled(fill_exactly(np.array(descending), 30), descending))


def test_the_examples_and_the_tie_rule():
    assert rows_for(np.array([3, 6, 3, 5, 6, 2, 3]), 10).tolist() == [0, 0, 1, 2, 1, 2, 2]
    assert best_fit_decreasing(np.array([5, 4, 3, 3, 3, 2]), 10).max() == 2
    assert rows_for(np.array([5, 4, 3, 3, 3, 2]), 10).tolist() == [0, 1, 0, 1, 1, 0]


@pytest.mark.parametrize("spread", [0.5, 0.8, 1.1])
@pytest.mark.parametrize("mean", [300, 600, 1000])
def test_ten_thousand_chats_need_at_most_one_row_more_than_their_tokens_do(mean, spread):
    lengths = np.random.default_rng(1).lognormal(np.log(mean) - spread**2 / 2, spread, 12_000).astype(np.int64) + 1
    lengths = lengths[lengths <= 4096][:10_000]
    rows = filled(rows_for(lengths, 4096), lengths)
    assert max(rows) <= 4096
    assert len(rows) <= -(-lengths.sum() // 4096) + 1
    assert 1 - sum(sorted(rows)[1:]) / (4096 * (len(rows) - 1)) < 0.001  # the emptiest row takes what is left over


@given(LENGTHS, st.integers(1, 40))
def test_the_index_finds_every_document_in_the_rows(lengths, length):
    documents = [list(range(100 * n, 100 * n + it)) for n, it in enumerate(lengths)]
    table = pa.table({"ids": documents, "words": [list(map(str, it)) for it in documents]})
    packing, more = BestFit(length), []
    parts = [table.slice(first, 9) for first in range(0, len(lengths), 9)]
    rows = pa.concat_tables(packing.rows(parts, TokenColumns("ids", ("words",)), np.dtype("uint16"), more.append))
    index = more[0].append_column("tokens", pa.array(lengths))
    ids, places = rows["ids"].combine_chunks().flatten().to_numpy(), packing.places(index)

    assert [places.take(ids, n).tolist() for n in range(len(lengths))] == documents
    assert [len(places.of(n)) for n in range(len(lengths))] == [-(-it // length) for it in lengths]
    assert [places.locate(token) for token in range(0, len(ids), 17)] == [divmod(it, 100) for it in ids[::17]]
    assert packing.row_lengths(index).tolist() == list(map(len, rows["ids"].to_pylist()))
    assert packing.row_lengths(index).max() <= length
    assert rows.num_rows <= 2 * len(ids) / length + 1
    for number, row in enumerate(rows.slice(0, 5).to_pylist()):
        assert row["words"] == list(map(str, row["ids"]))
        assert row["seq_lengths"] == [end - start for _, start, end in packing.stretches_in_row(index, number)]
    again = packing.in_document_order(RowQueue([pa.table({"ids": ids})], DataError("uneven")), [index])
    assert again.take(len(ids))["ids"].to_pylist() == [it for document in documents for it in document]


def test_text_in_every_format(cli, tmp_path, small_work_units):
    source, plain, out = write(tmp_path / "a.jsonl", jsonl(sentences(120))), tmp_path / "plain", tmp_path / "out"
    write_directly(ReadJsonl(source), Encode(SMALL_TOKENIZER, eos=True), WriteDataset(plain))
    documents = [it.tolist() for it in open_dataset(plain)]
    length = int(np.median(list(map(len, documents))))
    options = {"format": list(FORMAT_NAMES), "shard_tokens": 5000, "pack": {"length": length, "method": "best_fit"}}
    manifest = write_directly(ReadDataset(plain), WriteDataset(out, **options))

    rows = [row for path in sorted(out.glob("data-*.parquet")) for row in pq.read_table(path).to_pylist()]
    assert (manifest["pack_method"], manifest["pack_rows"]) == ("best_fit", len(rows))
    assert manifest["pack_waste"] == 1 - manifest["counts"]["tokens"] / (len(rows) * length)
    assert len(manifest["indexes"]) > 1 and all(it["tokens"] <= 5000 for it in manifest["indexes"])
    longest = [max(row["seq_lengths"]) for row in rows[: manifest["files"][0]["rows"]]]
    assert longest != sorted(longest, reverse=True)
    assert [it.tolist() for it in open_dataset(out)] == read(ReadDataset(out)).column("input_ids") == documents
    assert "match their source" in cli("verify", out, "--resample", 50)
    assert f"packed by best fit into {len(rows)} rows of {length}, wasting " in cli("show", out)
    assert cli("show", out, "--row", 3).count(f"source: {source}, line ") == len(rows[3]["seq_lengths"])
    assert f"has the id {rows[1]['input_ids'][2]}," in cli("show", out, "--token", len(rows[0]["input_ids"]) + 2)

    write_directly(ReadDataset(plain), WriteDataset(tmp_path / "again", **options))
    assert data_files(tmp_path / "again") == data_files(out)


@pytest.mark.parametrize("format", ["jsonl", "mds", "webdataset"])
def test_half_empty_rows_keep_to_shard_bytes(tmp_path, format):
    source = lines(tmp_path / "a.jsonl", [{"input_ids": [1, 2, 3], "loss_mask": [0, 1, 1]}] * 300)
    limit, pack = 100_000 if format == "webdataset" else 3000, {"length": 5, "columns": ["loss_mask"]}
    manifest = write_directly(ReadJsonl(source), WriteDataset(tmp_path / "out", format, shard_bytes=limit, pack=pack))
    assert manifest["pack_rows"] == 300
    assert limit / 4 < max(file["bytes"] for file in manifest["files"]) <= limit


@pytest.mark.parametrize("method", ["best_fit", "end_to_end"])
@pytest.mark.parametrize("format", ["parquet", "jsonl", "webdataset"])
def test_aligned_columns_are_carried_and_read_again(tmp_path, small_work_units, method, format):
    good = [
        {
            "input_ids": list(range(n, n + n % 11 + 1)),
            "weights": [1 if n < 60 else 0.5] * (n % 11) + [None if n % 20 == 0 else n],
            "tags": [f"t{n}"] * (n % 11 + 1),
        }
        for n in range(90)
    ]
    bad = [{"input_ids": [1, 2], "weights": it, "tags": ["a", "b"]} for it in ([1], None, "x")]
    source, out = lines(tmp_path / "a.jsonl", good + bad), tmp_path / "out"
    pack = {"length": 8, "method": method, "columns": ["weights", "tags"]}
    write_directly(ReadJsonl(source), WriteDataset(out, ["megatron", format], pack=pack, on_error="reject"))
    assert read(ReadDataset(out)).rows == good
    assert manifest_of(out)["aligned_columns"] == ["weights", "tags"]
    assert [(it["position"], it["reason"][:40]) for it in rejects_of(out)][:2] == [
        (91, 'column "weights": its length is 1, and t'),
        (92, 'column "weights": it is null, and must b'),
    ]
    assert len(rejects_of(out)) == 3


def test_a_list_of_another_length_fails_the_job(tmp_path):
    source = lines(tmp_path / "a.jsonl", [{"input_ids": [1, 2], "w": [1, 2, 3]}])
    with fails('a.jsonl, line 1: column "w": its length is 3, and that of the ids 2.'):
        write_directly(
            ReadJsonl(source), WriteDataset(tmp_path / "out", "parquet", pack={"length": 8, "columns": ["w"]})
        )
    with pytest.raises(ConfigError, match='no chosen format has a place for "w"'):
        write_directly(ReadJsonl(source), WriteDataset(tmp_path / "out", pack={"length": 8, "columns": ["w"]}))


@pytest.mark.parametrize(
    ("pack", "message"),
    [
        ({"length": "8"}, "length cannot be '8'"),
        ({"length": 8, "method": "best"}, 'method must be one of "end_to_end", "best_fit", not \'best\''),
        ({"length": 8, "too_long": "cut"}, 'too_long must be one of "fail", "reject", "truncate"'),
        ({"length": 8, "columns": "w"}, "columns must be a list of names"),
        ({"length": 8, "columns": ["seq_lengths"]}, "which packing makes itself"),
    ],
)
def test_bad_options(pack, message):
    with pytest.raises(ConfigError, match=message):
        WriteDataset("out", pack=pack)
