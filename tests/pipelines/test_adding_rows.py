"""A step may make several rows of one. The balance, the index, the splits and a mix all account for them."""

import collections
import tarfile

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from tests.support.corpora import jsonl, write
from tests.support.pipelines import fails, manifest_of, rejects_of, run
from transforms import ByteBPEEncode, FromRows, MapBatches, ReadJsonl, ToRows, WriteDataset, open_dataset

BOOKS = [{"text": "|".join(f"book {book} chunk {n}" for n in range(book % 5))} for book in range(50)]
#: Ten books have no chunk, and the others have 100.
COUNTS = {"read": 50, "added": 60, "written": 100, "filtered": 10, "rejected": 0}


def chunks(table):
    pieces = pc.split_pattern(table["text"], "|")
    if pc.any(pc.equal(table["text"], "bad")).as_py():
        raise ValueError("no book")
    cut = pa.table({"text": pc.list_flatten(pieces), "_row": table["_row"].take(pc.list_parent_indices(pieces))})
    return cut.filter(pc.field("text") != "")


@pytest.fixture
def books(tmp_path):
    return ReadJsonl(write(tmp_path / "books.jsonl", jsonl(BOOKS)), source="books")


def counts_of(manifest):
    return {name: manifest["counts"][name] for name in COUNTS}


def test_each_chunk_is_counted_and_knows_its_line(books, gpt2, cli, tmp_path):
    out = tmp_path / "out"
    (manifest,) = run(
        books, MapBatches(chunks), ByteBPEEncode(gpt2, eos=True), WriteDataset(out, ["jsonl", "webdataset"])
    )
    assert counts_of(manifest) == COUNTS == counts_of({"counts": manifest["inputs"][0]})
    index = pa.ipc.open_file(next(out.glob("_index/*"))).read_all()
    places = [(book + 1, n) for book in range(50) for n in range(book % 5)]
    assert list(zip(index["position"].to_pylist(), index["part"].to_pylist(), strict=True)) == places
    assert open_dataset(out).source(2)["position"] == 3
    with tarfile.open(next(out.glob("*.tar"))) as archive:
        assert len({name.partition(".")[0] for name in archive.getnames()}) == 100
    assert "verifies" in cli("verify", out) and "read 50 + added 60 = written 100" in cli("show", out)
    cli("report", out, "--output", tmp_path / "report.html")
    assert "and made 60 more rows of them" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("way", ["elements", "from rows", "to rows", "after to rows"])
def test_the_balance_holds_among_ordinary_elements(books, tmp_path, way):
    steps = {
        "elements": [BOOKS, MapBatches(chunks)],
        "from rows": [BOOKS, FromRows(), MapBatches(chunks)],
        "to rows": [books, MapBatches(chunks), ToRows()],
        "after to rows": [books, ToRows(), MapBatches(chunks)],
    }[way]
    assert counts_of(run(*steps, WriteDataset(tmp_path / "out", "jsonl"))[0]) == COUNTS


@pytest.mark.parametrize("has_a_reader", [True, False])
def test_chunks_that_another_transform_drops_count_as_filtered(books, tmp_path, has_a_reader):
    first = beam.Filter(lambda row: row["text"].endswith("chunk 0"))
    start = [books, ToRows()] if has_a_reader else [BOOKS]
    (manifest,) = run(*start, MapBatches(chunks), first, WriteDataset(tmp_path / "out", "jsonl"))
    assert counts_of(manifest) == COUNTS | {"written": 40, "filtered": 70}


def test_a_bad_book_is_rejected_once_and_its_neighbours_keep_their_lines(tmp_path):
    source = write(tmp_path / "a.jsonl", jsonl([{"text": text} for text in ("a|b", "bad", "c|d|e")]))
    run(ReadJsonl(source), MapBatches(chunks, on_error="reject"), WriteDataset(tmp_path / "out", "jsonl"))
    assert counts_of(manifest_of(tmp_path / "out")) == {
        "read": 3,
        "added": 3,
        "written": 5,
        "filtered": 0,
        "rejected": 1,
    }
    assert [(reject["position"], reject["content"]) for reject in rejects_of(tmp_path / "out")] == [
        (2, {"text": "bad"})
    ]
    index = pa.ipc.open_file(next(tmp_path.glob("out/_index/*"))).read_all()
    assert index["position"].to_pylist() == [1, 1, 3, 3, 3]


def test_the_chunks_of_a_book_stay_in_one_split(books, gpt2, tmp_path):
    backwards = MapBatches(lambda table: table.sort_by([("text", "descending")]))
    writer = WriteDataset(tmp_path / "out", split={"fractions": {"val": 0.4}}, dedup={}, shuffle=True)
    run(books, MapBatches(chunks), backwards, ByteBPEEncode(gpt2, eos=True), writer)
    splits = collections.defaultdict(set)
    for split in ("train", "val"):
        documents = open_dataset(tmp_path / "out", split)
        for row in range(len(documents)):
            splits[documents.source(row)["position"]].add(split)
    assert len(splits) == 40 and all(len(found) == 1 for found in splits.values())


def test_a_common_first_chunk_does_not_decide_and_a_later_job_does_not_part_the_chunks(gpt2, cli, tmp_path):
    source = write(tmp_path / "a.jsonl", jsonl([{"text": f"Chapter 1|book {n}"} for n in range(200)]))
    for name, split in {"split": {"fractions": {"val": 0.2}}, "whole": None}.items():
        steps = ReadJsonl(source), MapBatches(chunks), ByteBPEEncode(gpt2, eos=True)
        run(*steps, WriteDataset(tmp_path / name, "parquet", split=split))
    assert 50 < len(open_dataset(tmp_path / "split", "val")) < 110
    later = ["tokenize", tmp_path / "whole", "--split", "val=0.2", "--output", tmp_path / "later"]
    assert "has several documents of one record" in cli(*later, status=2)
    cli(*later, "--split-by", "text")


def test_a_mix_draws_the_chunks_of_one_book_one_by_one(gpt2, tmp_path):
    source = write(tmp_path / "a.jsonl", jsonl([{"text": "|".join(["one chunk"] * 1000)}]))
    writer = WriteDataset(tmp_path / "out", mix={"weights": {"book": 1}, "tokens": 900})
    (manifest,) = run(ReadJsonl(source, source="book"), MapBatches(chunks), ByteBPEEncode(gpt2, eos=True), writer)
    assert (manifest["counts"]["written"], manifest["counts"]["tokens"]) == (300, 900)


@pytest.mark.parametrize("row", [-1, 50, None])
def test_a_new_row_must_name_one_that_exists(books, row):
    def inventing(table):
        return pa.concat_tables([table, pa.Table.from_pylist([{"text": "new", "_row": row}], table.schema)])

    with fails("the function changed the column _row"):
        run(books, MapBatches(inventing))
