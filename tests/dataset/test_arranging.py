import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.dataset.test_formats import megatron_documents
from tests.support.corpora import jsonl, sentences, write
from tests.support.pipelines import data_files, tokenize
from tests.support.vocabularies import loaded
from transforms import DataError, open_dataset
from transforms.data.columns import from_python
from transforms.data.packing import EndToEnd
from transforms.data.tokens import TokenColumns
from transforms.dataset.manifest import SplitRule
from transforms.inputs import work_units
from transforms.passes import base, external_sort, shuffle
from transforms.steps.elements import batch_of
from transforms.writer.hashes import digests_of
from transforms.writer.shard_cuts import cut_evenly
from transforms.writer.splits import Holdout
from transforms.writer.staged_files import BUCKETS, StagedRows, encode_blocks, encode_edges

pytestmark = pytest.mark.usefixtures("small_work_units")


def lines_of(folder, split=None):
    dataset = open_dataset(folder, split)
    return np.array([dataset.source(row)["position"] for row in range(len(dataset))])


def test_adding_data_moves_no_row_and_equal_texts_never_straddle(tmp_path, gpt2):
    texts, split = sentences(300, longest=3), {"fractions": {"val": 0.2, "test": 0.1}}
    tokenize(write(tmp_path / "few.jsonl", jsonl(texts)), gpt2, tmp_path / "few", split=split)
    tokenize(write(tmp_path / "more.jsonl", jsonl(texts * 2)), gpt2, tmp_path / "more", split=split)
    for name, expected in {"train": 210, "val": 60, "test": 30}.items():
        few = lines_of(tmp_path / "few", name).tolist()
        assert abs(len(few) - expected) < 20
        assert lines_of(tmp_path / "more", name).tolist() == few + [line + 300 for line in few]
        assert (tmp_path / "few" / name / "megatron-00000.idx").exists()


def test_split_by_a_column(tmp_path, gpt2):
    rows = [{"text": text, "meta": {"site": n % 10}} for n, text in enumerate(sentences(100))]
    tokenize(
        write(tmp_path / "a.jsonl", jsonl(rows)),
        gpt2,
        tmp_path / "out",
        split={"by": "meta/site", "fractions": {"val": 0.5}},
    )
    assert set(lines_of(tmp_path / "out", "val") % 10).isdisjoint(lines_of(tmp_path / "out", "train") % 10)


def test_the_split_hash_is_fixed_and_ignores_a_batch_s_types():
    tenths = {str(n): 0.1 for n in range(9)}
    # SHA-256 of "a" starts ca97, of "7" 7902, and of nothing e3b0.
    columns = [pa.array(["a", "7", None]), from_python(["a", 7, None]), pa.array([7]), pa.array([7.0])]
    holdout = Holdout(SplitRule(tenths, None))
    assert [holdout.assign(batch_of([{}] * len(it)), digests_of(it)[:, 0]).tolist() for it in columns] == [
        [8, 5, 9],
        [8, 5, 9],
        [5],
        [5],
    ]


def test_the_shuffle_mixes(tmp_path, gpt2, monkeypatch):
    texts = sentences(3000, longest=3)
    source = write(tmp_path / "a.jsonl", jsonl(texts))
    manifest = tokenize(source, gpt2, tmp_path / "out", shuffle={"seed": 7}, shard_tokens=2500)
    lines = lines_of(tmp_path / "out")
    assert sorted(lines) == list(range(1, 3001))
    assert [it.tolist() for it in open_dataset(tmp_path / "out")] == [
        loaded(gpt2).encode(texts[n - 1], eos=True) for n in lines
    ]
    assert abs(np.corrcoef(lines, np.arange(3000))[0, 1]) < 0.06
    assert abs(np.corrcoef(lines[1:], lines[:-1])[0, 1]) < 0.06
    assert 0.47 < (np.diff(lines) > 0).mean() < 0.53
    for shard in np.split(lines, np.cumsum([index["rows"] for index in manifest["indexes"]])[:-1]):
        drawn = np.bincount((shard - 1) // 300, minlength=10)
        assert ((drawn - drawn.mean()) ** 2 / drawn.mean()).sum() < 28  # chi-squared, 9 degrees of freedom, p = 0.001

    tokenize(source, gpt2, tmp_path / "other", shuffle={"seed": 8})
    assert (lines_of(tmp_path / "other") == lines).mean() < 0.01
    monkeypatch.setattr(base, "TASK_BYTES", 10_000)
    tokenize(source, gpt2, tmp_path / "two-rounds", shuffle={"seed": 7})
    assert lines_of(tmp_path / "two-rounds").tolist() == lines.tolist()


@pytest.mark.parametrize(("task_bytes", "has_one_round"), [(25_000, True), (8000, False)])
def test_an_outline_gives_the_shards_that_sorting_gives(tmp_path, gpt2, monkeypatch, task_bytes, has_one_round):
    source, outlined, outline = write(tmp_path / "a.jsonl", jsonl(sentences(2000))), [], external_sort.outline_of
    options = {"shuffle": {"seed": 7}, "split": {"fractions": {"val": 0.1}}, "shard_tokens": 25_000}
    monkeypatch.setattr(work_units, "_MB", 8000)
    monkeypatch.setattr(base, "TASK_BYTES", task_bytes)
    monkeypatch.setattr(external_sort, "outline_of", lambda tables: outlined.append(tables) or outline(tables))
    assert len(tokenize(source, gpt2, tmp_path / "outlined", **options)["indexes"]) > 2
    assert len(outlined) == (2 if has_one_round else 1 + BUCKETS)

    outlined.clear()
    monkeypatch.setattr(external_sort, "_MOST_OUTLINED_ROWS", 0)
    tokenize(source, gpt2, tmp_path / "sorted", **options)
    assert not outlined
    assert data_files(tmp_path / "outlined") == data_files(tmp_path / "sorted")


def first_round(count):
    edges = encode_edges(range(BUCKETS + 1))
    tables = [StagedRows(str(number), 32 << 20, "train", "", edges, 0) for number in range(count)]
    return [part for part, _ in next(external_sort.external_sort(tables)).arguments]


def test_a_round_s_reads_grow_with_the_staged_files_alone():
    """The example in external_sort.py: 100 GiB."""
    parts = first_round(3200)
    assert (len(parts), any(part.blocks for part in parts)) == (50 * 64, False)
    assert sum(len(part.members) for part in parts) == BUCKETS * 3200
    assert max(sum(rows.bytes for rows in part.members) for part in parts) <= BUCKETS * base.TASK_BYTES
    assert [bool(part.blocks) for part in first_round(50)] == [True] * 50


def test_a_shuffle_s_tasks_are_sized_by_the_cells_that_they_will_hold():
    def sized(columns):
        table = StagedRows("a", 10**7, "train", encode_blocks(np.array([250_000, 0, 0])), "", 0)
        return next(shuffle._as_large_as_when_sorted([table], pa.schema((str(n), pa.int64()) for n in range(columns))))

    assert sized(3).bytes == 10**7
    assert sized(2000).bytes > 250_000 * 2000 * 8
    with pytest.raises(
        DataError, match=r"4,000 different columns.* 8 GB of one batch, and the limit is 6 GB. Name the"
    ):
        sized(4000)


def test_the_example_of_shard_cuts():
    assert cut_evenly(np.full(7, 3), np.ones(7, int), (10, 100)) == [0, 2, 4, 7]


def test_packing_keeps_every_token(tmp_path, gpt2):
    texts, out = sentences(200), tmp_path / "out"
    manifest = tokenize(
        write(tmp_path / "a.jsonl", jsonl(texts)),
        gpt2,
        out,
        format=["megatron", "parquet"],
        pack={"length": 50},
        shard_tokens=3000,
    )
    documents = loaded(gpt2).encode_batch(texts, eos=True).to_pylist()
    assert manifest["counts"]["written"] == 200
    assert [it.tolist() for it in open_dataset(out)] == documents
    stream = []
    for shard in range(len(manifest["indexes"])):
        rows = pq.read_table(out / f"data-{shard:05d}.parquet")["input_ids"].to_pylist()
        assert {len(row) for row in rows[:-1]} == {50}
        assert megatron_documents(out / f"megatron-{shard:05d}") == rows
        stream += [it for row in rows for it in row]
    assert stream == [it for document in documents for it in document]


@given(
    chunks=st.lists(st.lists(st.integers(1, 12), min_size=1, max_size=5), min_size=1, max_size=4),
    length=st.integers(1, 9),
)
def test_seq_lengths_are_the_document_boundaries(chunks, length):
    numbers, packing = iter(range(99)), EndToEnd(length)
    documents = [[[next(numbers)] * size for size in chunk] for chunk in chunks]
    tables = [pa.table({"ids": chunk, "mask": [[it % 2 for it in ids] for ids in chunk]}) for chunk in documents]
    rows = pa.concat_tables(packing.rows(tables, TokenColumns("ids", ("mask",)), np.dtype("uint16"))).to_pylist()
    assert [it for row in rows for it in row["ids"]] == [it for chunk in documents for ids in chunk for it in ids]
    index = pa.table({"tokens": [size for chunk in chunks for size in chunk]})
    assert packing.row_lengths(index).tolist() == [len(row["ids"]) for row in rows]
    for number, row in enumerate(rows):
        assert row["mask"] == [it % 2 for it in row["ids"]]
        assert row["seq_lengths"] == np.unique(row["ids"], return_counts=True)[1].tolist()
        placed = [it.document for it in packing.stretches_in_row(index, number) for _ in range(it.start, it.end)]
        assert placed == row["ids"]


def test_long_documents_are_shuffled_whole(tmp_path, gpt2):
    texts = [f"{n} word " * 5000 for n in range(12)]
    tokenize(write(tmp_path / "a.jsonl", jsonl(texts)), gpt2, tmp_path / "out", shuffle={"seed": 1})
    lines = lines_of(tmp_path / "out").tolist()
    assert sorted(lines) == list(range(1, 13)) != lines
    assert [loaded(gpt2).decode(it[:-1]) for it in open_dataset(tmp_path / "out")] == [texts[n - 1] for n in lines]
