"""No record, column or word of a command goes without a trace."""

import json
import re

import apache_beam as beam
import numpy as np
import pyarrow.compute as pc
import pytest

from tests.faults.conftest import SMALL_TOKENIZER, texts_in
from tests.support.corpora import jsonl, parquet, read, sentences, tar, write
from tests.support.pipelines import fails, manifest_of, rejects_of, run
from transforms import ByteBPEEncode, Encode, MapBatches, ReadJsonl, ToRows, WriteDataset, open_dataset
from transforms.operations.operation import Operation, Outcome
from transforms.writer.staging import Stager

OTHER = jsonl({"content": text} for text in sentences(99))


def encode(**options):
    return ByteBPEEncode(SMALL_TOKENIZER, eos=True, **options)


def config(folder, sources, **writing):
    """Each source is a file and its text column."""
    chains = [
        {
            "type": "chain",
            "name": f"source{n}",
            "transforms": [
                {"type": "ReadJsonl", "config": {"path": str(path)}},
                {"type": "ByteBPEEncode", "config": {"tokenizer": str(SMALL_TOKENIZER), "eos": True, "column": column}},
            ],
        }
        for n, (path, column) in enumerate(sources)
    ]
    writer = {
        "type": "WriteDataset",
        "input": [it["name"] for it in chains],
        "config": {"path": str(folder / "out"), **writing},
    }
    return write(folder / "job.yaml", json.dumps({"pipeline": {"transforms": [*chains, writer]}}))


@pytest.mark.parametrize("switch", ["--no_pipeline_type_check", "--save_main_session", "--job_name=a", "--job_name a"])
def test_an_input_after_one_of_beam_s_flags_is_read(tokenize, tmp_path, switch):
    first, second = (write(tmp_path / f"{name}.jsonl", jsonl([name])) for name in "ac")
    tokenize(first, *switch.split(), second)
    assert texts_in(tmp_path / "out") == ["a", "c"]


def test_a_word_that_may_be_a_value_or_an_input_is_refused(tokenize, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = write(tmp_path / "a.jsonl", jsonl(["a"])), write(tmp_path / "parquet/a.jsonl", jsonl(["b"]))
    assert "may be its value or an input" in tokenize(first, "--runner=FlinkRunner", "--of_flink", second, status=2)
    assert "parquet may be a format or an input" in tokenize(first, "--format", "bin", "parquet", status=2)


@pytest.mark.parametrize(
    ("files", "flags"),
    [
        ({"a.jsonl": jsonl(["a"]), "b.jsonl": OTHER}, []),
        ({"a.jsonl": jsonl(["a"]), "b.jsonl": OTHER}, ["--format", "jsonl"]),
        ({"a.parquet": parquet(text=["a"]), "b.parquet": parquet(content=["b"] * 99)}, []),
        ({"b.jsonl": OTHER + jsonl(["a"])}, ["--min-tokens", "2"]),
        ({"b.jsonl": jsonl([{"m": {"x": 1}}, {"m": {"text": "a"}}])}, ["--column", "m/text"]),
        ({"a.csv": "text\na\n", "b.csv": "content\nb\n"}, []),
        ({"a.tar": tar("a.txt"), "b.tar": tar(*[f"{n}.caption" for n in range(99)])}, []),
    ],
    ids=["jsonl", "to jsonl", "parquet", "a filter", "nested", "csv", "tar"],
)
def test_a_record_without_the_key_is_bad(tokenize, tmp_path, files, flags):
    *_, bad = (write(tmp_path / "in" / name, content) for name, content in files.items())
    assert re.match(rf"(?s).*Error: {bad}, [^:]+: it has no key .*--column", tokenize(bad.parent, *flags, status=1))


def test_it_can_be_set_aside_while_null_and_empty_text_are_filtered(tokenize, cli, tmp_path):
    source = write(tmp_path / "a.jsonl", jsonl(["a", "", {"text": None}, {"content": "b"}, "c"]))
    summary = tokenize(source, "--on-error", "reject")
    assert "read 5 = written 2 + filtered 2 + rejected 1\n  filtered 2 in ByteBPEEncode: no text\n" in summary
    (reject,) = rejects_of(tmp_path / "out")
    assert (reject["position"], reject["kind"]) == (4, 'no key "text"')
    assert 'The columns that exist: "content"' in reject["reason"]
    assert "verifies" in cli("verify", tmp_path / "out")


def test_one_of_two_readers_lacks_a_column(cli, tmp_path):
    first = write(tmp_path / "a.jsonl", jsonl([{"text": "a", "url": "a"}]))
    second = write(tmp_path / "b.jsonl", OTHER)
    assert f"{second}, line 1: it has no key" in cli(
        "run", config(tmp_path, [(first, "text"), (second, "text")]), status=1
    )
    job = config(tmp_path, [(first, "text"), (second, "content")], split={"by": "url", "fractions": {"val": 0.5}})
    assert 'Splitting source 2: No row has the column "url"' in cli("run", job, status=1)


def test_each_row_is_split_by_its_own_text(cli, tmp_path):
    sources = [
        (write(tmp_path / "a.jsonl", jsonl(sentences(99))), "text"),
        (write(tmp_path / "b.jsonl", OTHER), "content"),
    ]
    cli("run", config(tmp_path, sources, split={"fractions": {"val": 0.5}}))
    held_out = open_dataset(tmp_path / "out", "val")
    lines = [held_out.source(row)["position"] for row in range(len(held_out))]
    assert 60 < len(lines) < 140
    assert lines[: len(lines) // 2] == lines[len(lines) // 2 :]  # the two files hold the same texts


def test_a_source_whose_every_batch_is_lost(cli, tmp_path, monkeypatch):
    sources = [(write(tmp_path / f"{name}.jsonl", jsonl([name])), "text") for name in "ab"]
    add = Stager.add
    monkeypatch.setattr(Stager, "add", lambda stager, batch: [] if batch.origin.reader else add(stager, batch))
    assert "2 input files, and the batches of only 1" in cli("run", config(tmp_path, sources), status=1)
    assert not (tmp_path / "out/manifest.json").exists()


def long_enough(table):
    return table.filter(pc.field("n") > 2)


def test_every_filtered_record_has_a_step_and_a_reason(cli, tmp_path):
    rows = [{"n": n, "text": {3: None, 4: "", 5: ""}.get(n, "a")} for n in range(10)]
    steps = MapBatches(long_enough), ByteBPEEncode(SMALL_TOKENIZER, eos=False), WriteDataset(tmp_path / "out")
    (manifest,) = run(ReadJsonl(write(tmp_path / "a.jsonl", jsonl(rows))), *steps)
    assert manifest["filtered"] == [
        {"step": "MapBatches", "reason": "dropped by long_enough", "records": 3},
        {"step": "ByteBPEEncode", "reason": "no tokens", "records": 2},
        {"step": "ByteBPEEncode", "reason": "no text", "records": 1},
    ]
    assert "filtered 6 + rejected 0\n  filtered 3 in MapBatches: dropped by long_enough\n" in cli(
        "show", tmp_path / "out"
    )


def test_filtered_ordinary_elements_have_a_step_and_a_reason(tmp_path):
    source = ReadJsonl(write(tmp_path / "a.jsonl", jsonl({"n": n} for n in range(10))))
    steps = ToRows(), beam.Filter(lambda row: row["n"] < 9), MapBatches(long_enough)
    (manifest,) = run(source, *steps, WriteDataset(tmp_path / "out", "jsonl"))
    assert [(it["step"], it["records"]) for it in manifest["filtered"]] == [("MapBatches", 3), ("other transforms", 1)]


def test_packing_names_the_columns_that_it_leaves_out(cli, tmp_path):
    rows = [{"input_ids": [1, 2, 3], "mask": [0, 1, 1]}]
    run(
        ReadJsonl(write(tmp_path / "a.jsonl", jsonl(rows))),
        WriteDataset(tmp_path / "out", "parquet", pack={"length": 2}),
    )
    assert manifest_of(tmp_path / "out")["columns_left_out"] == ["mask"]
    assert 'hold only tokens, so they do not have "mask"' in cli("show", tmp_path / "out")


def test_an_operation_s_notes_are_kept_with_its_rows(tmp_path):
    class KeepFirst(Operation):
        step, inputs, output_types = "KeepFirst", None, None

        def compute(self, columns, table):
            return Outcome({"text": table["text"].chunk(0)[:1]}, notes={"looked_at": 2}, rows=np.array([0]))

    batch = KeepFirst().apply(read(ReadJsonl(write(tmp_path / "a.jsonl", jsonl("ab")))).batches[0])
    assert (batch.notes, batch.filtered) == ({"looked_at": 2}, {("KeepFirst", "dropped", "ReadJsonl"): 1})


def test_pieces_keeps_a_user_s_file(cli, t5, tmp_path):
    write(tmp_path / "a.json", jsonl(["Hello"]))
    command = ["pieces", "--spiece_model", t5, "--input_dir", tmp_path, "--output_dir", tmp_path]
    for mine in ("my own notes", "▁Hello\nand more", ""):
        write(tmp_path / "a.txt", mine)
        assert "a.txt exists, and is not what" in cli(*command, status=1)
        assert (tmp_path / "a.txt").read_text() == mine
    cli(*command, "--overwrite")
    cli(*command)
    assert (tmp_path / "a.txt").read_text() == "▁Hello\n"


def test_a_step_finds_the_missing_key_whichever_columns_were_read(tmp_path):
    source = write(tmp_path / "a.jsonl", jsonl(["a", {"text": None}, {"content": "b"}]))
    with fails('a.jsonl, line 3: it has no key "text"', '"content"'):
        run(ReadJsonl(source), Encode(SMALL_TOKENIZER, eos=True), WriteDataset(tmp_path / "ids"))
    (manifest,) = run(ReadJsonl(source), Encode(SMALL_TOKENIZER, eos=True), WriteDataset(tmp_path / "all", "jsonl"))
    assert manifest["counts"]["written"] == 3  # no record is lost there


def test_a_column_that_is_empty_throughout_fails(tokenize, tmp_path):
    full, empty = write(tmp_path / "a.jsonl", jsonl("a")), write(tmp_path / "b.csv", "id,text\n1,\n2,\n")
    failure = tokenize(f"--source=a={full}", f"--source=b={empty}", "--format=parquet", status=1)
    assert 'The column "text" has no text in any of the 2 rows of the source "b"' in failure
