"""A job with several readers is one job: it resumes, and can be planned and resampled."""

import hashlib
import re
import sys

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from beam_pipelines.config.blueprint import Blueprint
from beam_pipelines.config.document import Config
from beam_pipelines.config.nodes import routes_of
from tests.support.corpora import jsonl, sentences, write
from tests.support.pipelines import data_files, manifest_of, pipeline
from tests.support.vocabularies import loaded
from transforms import ByteBPEEncode, ReadJsonl, ReadParquet, WriteDataset, open_dataset, storage

WEB, CODE = sentences(150, seed=1), sentences(40, seed=2, longest=200)


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "web.jsonl", jsonl(WEB) + b"broken\n")
    pq.write_table(pa.table({"content": CODE}), tmp_path / "code.parquet", row_group_size=10)


@pytest.fixture
def steps(gpt2):
    def chain(name, reader, options, column):
        encode = {"type": "ByteBPEEncode", "config": {"tokenizer": str(gpt2), "column": column, "eos": True}}
        return {"type": "chain", "name": name, "transforms": [{"type": reader, "config": options}, encode]}

    return [
        chain("web", "ReadJsonl", {"path": "web.jsonl", "on_error": "reject"}, "text"),
        chain("code", "ReadParquet", {"path": "code.parquet"}, "content"),
        {"type": "Flatten", "name": "all", "input": ["web", "code"]},
        {"type": "WriteDataset", "input": "all", "config": {"path": "out", "shuffle": {"seed": 1}}},
    ]


@pytest.fixture
def config(tmp_path):
    return lambda steps, **more: write(
        tmp_path / "job.yaml", yaml.safe_dump({"pipeline": {"transforms": steps}, **more})
    )


def test_it_resumes_to_the_same_bytes(cli, config, steps, tmp_path, monkeypatch, small_work_units):
    staged, real_create, room = [], storage.create, [sys.maxsize]

    def create(path, scratch):
        if "/parts/" in path:
            if len(staged) >= room[0]:
                raise OSError("No space left on device")
            staged.append(tuple(path.rpartition("/")[2].split("-")[:2]))  # its reader and its work unit
        return real_create(path, scratch)

    monkeypatch.setattr(storage, "create", create)
    command = ["run", config(steps), "--workers", 1]
    cli(*command)
    (tmp_path / "out").rename(tmp_path / "unbroken")
    every, room[0] = sorted(staged), len(staged) - 1
    assert {reader for reader, _ in every} == {"1", "2"}

    staged.clear()
    assert "No space left on device" in cli(*command, status=1)
    staged.clear()
    assert "read 191 = written 190 + filtered 0 + rejected 1" in cli(*command)
    assert len(set(staged)) == 1 < len(set(every))  # only the work unit that was cut short
    assert data_files(tmp_path / "out") == data_files(tmp_path / "unbroken")
    assert "Nothing to do" in cli(*command)


@pytest.mark.parametrize("order", [["web", "code"], ["code", "web"]])
def test_each_row_is_split_by_its_own_text(cli, config, steps, gpt2, order):
    steps[2]["input"], steps[3]["config"]["split"] = order, {"fractions": {"val": 0.5}}
    cli("run", config(steps))
    held_out = {loaded(gpt2).decode(ids[:-1]) for ids in open_dataset("out", "val")}
    assert held_out == {text for text in WEB + CODE if hashlib.sha256(text.encode()).digest()[0] < 128}


def test_moving_a_file_to_the_other_reader_is_another_job(cli, config, tmp_path):
    for name in "abc":
        write(tmp_path / f"{name}.jsonl", jsonl([name]))

    def job(*paths):
        readers = [{"type": "ReadJsonl", "name": f"r{n}", "config": {"path": it}} for n, it in enumerate(paths)]
        writer = {"type": "WriteDataset", "input": ["r0", "r1"], "config": {"path": "out", "format": "jsonl"}}
        return config([*readers, writer])

    cli("run", job("a.jsonl", "{b,c}.jsonl"))
    assert "which files go through which steps" in cli("run", job("{a,b}.jsonl", "c.jsonl"), status=2)


def test_plan_scales_each_source_by_its_own_size(cli, config, steps, tmp_path, gpt2, small_work_units):
    web = sentences(3000, seed=1)
    write(tmp_path / "web.jsonl", jsonl(web))
    report = cli("plan", config(steps))
    estimated = dict(re.findall(r"  (documents|tokens) ([\d,]+)", report.replace(",", "")))
    assert int(estimated["documents"]) == pytest.approx(3040, rel=0.05)
    assert int(estimated["tokens"]) == pytest.approx(
        len(loaded(gpt2).encode_batch(web + CODE, eos=True).values), rel=0.05
    )
    assert report.count("A row:") == 2
    assert not (tmp_path / "out").exists()


def by_hand(gpt2):
    with pipeline() as p:
        web = p | ReadJsonl("web.jsonl", on_error="reject") | "web" >> ByteBPEEncode(gpt2, eos=True)
        code = p | ReadParquet("code.parquet") | "code" >> ByteBPEEncode(gpt2, "content", eos=True)
        _ = [code, web] | beam.Flatten() | WriteDataset("out", shuffle={"seed": 1})


@pytest.mark.parametrize("route", ["launcher", "python"])
def test_resample_reads_each_file_with_its_own_steps(cli, config, steps, tmp_path, gpt2, route):
    if route == "python":
        by_hand(gpt2)
    else:
        cli("run", config(steps))
    assert "190 rows match their source" in cli("verify", "out", "--resample", 500)
    pq.write_table(pa.table({"content": [*CODE[:7], "changed", *CODE[8:]]}), tmp_path / "code.parquet")
    faults = cli("verify", "out", "--resample", 500, status=1)
    assert re.findall(r"(\w+\.\w+, \w+ \d+): the source no longer", faults) == ["code.parquet, row 8"]


def test_the_launcher_and_python_write_the_same_files(cli, config, steps, tmp_path, gpt2):
    cli("run", config(steps))
    assert manifest_of(tmp_path / "out")["routes"] == [
        {"steps": [0, 1], "files": 1, "sources": ["web"]},
        {"steps": [2, 3], "files": 1, "sources": ["code"]},
    ]
    (tmp_path / "out").rename(tmp_path / "launched")
    by_hand(gpt2)
    assert data_files(tmp_path / "out") == data_files(tmp_path / "launched")


READERS = [{"type": "ReadJsonl", "name": name, "config": {"path": f"{name}.jsonl"}} for name in "abc"]
WORDS = {"type": "Tokenize", "config": {"columns": "text"}}
WRITER = {"type": "WriteDataset", "config": {"path": "out", "format": "jsonl"}}
SHAPES = {
    "inputs out of order": [*READERS, WORDS | {"input": ["c", "a", "b"]}, WRITER | {"input": "Tokenize"}],
    "the writer first": [WRITER | {"input": ["c", "Tokenize"]}, *READERS, WORDS | {"input": ["b", "a"]}],
    "named inputs": [
        *READERS,
        {"type": "Flatten", "input": {"one": "b", "more": ["c", "a"]}},
        {"type": "chain", "input": "Flatten", "transforms": [WORDS, WRITER]},
    ],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_rows_come_in_the_order_that_beam_s_launcher_gives(cli, config, tmp_path, monkeypatch, shape):
    for name in "abc":
        write(tmp_path / f"{name}.jsonl", jsonl([f"{name} 1", f"{name} 2"]))
    cli("run", config(SHAPES[shape]))
    (tmp_path / "out").rename(tmp_path / "ours")
    asked = []
    monkeypatch.setattr("beam_pipelines.config.blueprint.routes_of", lambda pipeline: asked.append(routes_of(pipeline)))
    cli("run", config(SHAPES[shape]))
    assert data_files(tmp_path / "out") == data_files(tmp_path / "ours")
    assert (len(open_dataset("out")), len(asked[0].by_reader)) == (6, 3)


@pytest.mark.parametrize(
    "transforms",
    [
        [*READERS, WRITER | {"input": ["a", "b"]}],
        [*READERS[:2], WRITER | {"input": ["a", "b", "a"]}],
        [*READERS[:2], WRITER | {"input": "a"}, WRITER | {"input": "b"}],
        [*READERS[:2], WRITER | {"input": "ReadJsonl"}],
        [READERS[0], WORDS | {"input": ["a", "Tokenize"]}, WRITER | {"input": "Tokenize"}],
        [READERS[0], {"type": "ToRows", "input": "a"}, WRITER | {"input": "ToRows"}],
        [READERS[0], WRITER | {"input": "a", "resource_hints": {"min_ram": "1GB"}}],
    ],
    ids=["unused", "used twice", "two writers", "ambiguous", "a circle", "rows", "hints"],
)
def test_other_shapes_are_left_to_beam_s_launcher(tmp_path, transforms):
    for name in "abc":
        write(tmp_path / f"{name}.jsonl", jsonl([name]))
    assert Blueprint(Config({"pipeline": {"transforms": transforms}})).prepare().job is None
