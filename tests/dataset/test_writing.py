import functools
import hashlib
import http.server
import itertools
import json
import threading

import apache_beam as beam
import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.corpora import jsonl, sentences, write
from tests.support.pipelines import collect, data_files, fails, manifest_of, pipeline, rejects_of, run, tokenize
from transforms import ByteBPEEncode, ConfigError, ReadJsonl, ReadText, WriteDataset, open_dataset
from transforms.data.batch import Batch
from transforms.data.sizes import parse_size
from transforms.steps.arguments import as_recorded
from transforms.writer.shard_cuts import cut_evenly

pytestmark = pytest.mark.usefixtures("small_work_units")


@pytest.fixture
def corpus(tmp_path):
    write(tmp_path / "in/a.jsonl", jsonl(sentences(150)) + b'broken\n{"text": null}\n{"text": 7}\n')
    write(tmp_path / "in/b.jsonl", "")
    write(tmp_path / "in/c.jsonl", jsonl(sentences(50, seed=1)))
    return tmp_path / "in"


def test_the_manifest(corpus, gpt2, tmp_path):
    out = tmp_path / "out"
    manifest = tokenize(corpus, gpt2, out, on_error="reject", format=["megatron", "parquet"], shard_tokens=2000)
    tokens = sum(map(len, open_dataset(out)))
    assert manifest == manifest_of(out)
    assert manifest["counts"] == {"read": 203, "written": 200, "filtered": 1, "rejected": 2, "tokens": tokens}
    assert [(it["read"], it["written"], it["rejected"]) for it in manifest["inputs"]] == [
        (153, 150, 2),
        (0, 0, 0),
        (50, 50, 0),
    ]
    assert [manifest["tokenizer"][key] for key in ("name", "id_type", "bos", "eos")] == [
        str(gpt2),
        "uint16",
        None,
        50256,
    ]
    assert [step["type"] for step in manifest["config"]] == ["ReadJsonl", "ByteBPEEncode", "WriteDataset"]
    assert (manifest["format_version"], manifest["versions"]["apache-beam"]) == (3, beam.__version__)
    listed = {
        it["path"]: (it["bytes"], it["sha256"])
        for key in ("files", "split_files", "indexes", "rejects", "filtered_files")
        for it in manifest[key]
    }
    assert listed == {name: (len(it), hashlib.sha256(it).hexdigest()) for name, it in data_files(out).items()}
    assert [(it["position"], it["step"], it["content"]) for it in rejects_of(out)] == [
        (151, "ReadJsonl", "broken"),
        (153, "ByteBPEEncode", {"text": 7}),
    ]
    sizes = [index["tokens"] for index in manifest["indexes"]]
    assert len(sizes) == -(-tokens // 2000)
    assert max(sizes) <= min(2000, min(sizes) + 150)


@pytest.mark.parametrize(
    "arranging", [{}, {"shuffle": {"seed": 1}, "pack": {"length": 64}, "split": {"fractions": {"val": 0.2}}}]
)
def test_same_bytes_with_more_workers_repeated_bundles_and_no_fusion(corpus, gpt2, tmp_path, arranging):
    writing = {"format": ["megatron", "parquet", "jsonl"], "shard_tokens": 2000, **arranging}
    tokenize(corpus, gpt2, tmp_path / "one", on_error="reject", **writing)
    options = ["--direct_num_workers=3", "--direct_running_mode=multi_threading", "--direct_runner_bundle_repeat=1"]
    steps = beam.Reshuffle(), ByteBPEEncode(gpt2, eos=True, on_error="reject"), beam.Reshuffle()
    run(ReadJsonl(corpus, on_error="reject"), *steps, WriteDataset(tmp_path / "many", **writing), options=options)
    assert data_files(tmp_path / "one") == data_files(tmp_path / "many")


@pytest.mark.parametrize(
    ("step", "fault"),
    [
        (beam.Filter(lambda batch: batch.origin.work_unit != 2), "work unit 2 is missing"),
        (beam.Filter(lambda batch: batch.origin.work_unit != batch.origin.work_unit_count - 1), "is missing"),
        (
            beam.FlatMap(lambda batch: [batch, batch] if batch.origin.work_unit == 1 else [batch]),
            "work unit 1 arrived twice",
        ),
        (beam.Map(lambda it: it.replace(table=it.table.slice(1), provenance=it.provenance.slice(1))), "do not balance"),
    ],
)
def test_a_lost_or_repeated_batch_fails_the_job(corpus, tmp_path, step, fault):
    with fails(fault):
        run(ReadJsonl(corpus / "c.jsonl"), step.with_input_types(Batch), WriteDataset(tmp_path / "out", "jsonl"))
    assert not (tmp_path / "out/manifest.json").exists()


def test_max_reject_rate(corpus, gpt2, tmp_path):
    with fails("2 of 203 records were rejected", "a.jsonl, line 151"):
        tokenize(corpus, gpt2, tmp_path / "out", on_error="reject", max_reject_rate=0.009)
    assert tokenize(corpus, gpt2, tmp_path / "out", on_error="reject", max_reject_rate=0.01)["counts"]["rejected"] == 2


def test_writing_nothing_is_an_error(corpus, gpt2, tmp_path):
    with fails("nothing to write"):
        tokenize(corpus / "b.jsonl", gpt2, tmp_path / "out")
    with fails("nothing to write"):
        run([], WriteDataset(tmp_path / "out", "jsonl"))
    with fails('it has no key "input_ids"'):
        run(ReadJsonl(corpus / "c.jsonl"), WriteDataset(tmp_path / "out"))


def test_documents_need_a_separator_unless_it_is_declined(gpt2, tmp_path):
    with pytest.raises(ConfigError, match="neither BOS nor EOS"):
        run(["a"], ByteBPEEncode(gpt2), WriteDataset(tmp_path))
    (manifest,) = run(["a", ""], ByteBPEEncode(gpt2, eos=False), WriteDataset(tmp_path))
    assert (manifest["counts"]["written"], manifest["counts"]["filtered"], manifest["id_type"]) == (1, 1, "uint16")


def test_ids_from_elsewhere(tmp_path):
    source = write(tmp_path / "in.jsonl", jsonl({"ids": it} for it in ([1, 70000], [-1], [None], "x", [2])))
    (manifest,) = run(ReadJsonl(source), WriteDataset(tmp_path / "out", token_column="ids", on_error="reject"))
    assert (manifest["id_type"], manifest["counts"]["rejected"]) == ("uint32", 3)
    assert [it.tolist() for it in open_dataset(tmp_path / "out")] == [[1, 70000], [2]]


@pytest.mark.parametrize("format", ["jsonl", "llmc"])
def test_shard_bytes(corpus, gpt2, tmp_path, format):
    sizes = [
        it["bytes"]
        for it in tokenize(corpus / "c.jsonl", gpt2, tmp_path / "out", format=format, shard_bytes="2kB")["files"]
    ]
    assert len(sizes) > 2
    assert max(sizes) <= 2000


def test_columns(corpus, gpt2, tmp_path):
    tokenize(corpus / "c.jsonl", gpt2, tmp_path / "out", format=["bin", "parquet"], columns=["text"])
    assert pq.read_table(tmp_path / "out/data-00000.parquet").to_pydict() == {"text": sentences(50, seed=1)}


def test_two_readers_keep_their_order(corpus, gpt2, tmp_path):
    with pipeline() as p:
        sources = p | ReadText(write(tmp_path / "z.txt", "first")), p | ReadJsonl(corpus / "c.jsonl")
        collect(sources | beam.Flatten() | ByteBPEEncode(gpt2, eos=True) | WriteDataset(tmp_path / "out"))
    dataset = open_dataset(tmp_path / "out")
    assert [dataset.source(row)["file"][-5:] for row in (0, 1, 50)] == ["z.txt", "jsonl", "jsonl"]


def test_overwrite_replaces_only_our_own_files(corpus, gpt2, tmp_path):
    out = tmp_path / "out"
    notes = write(out / "notes.txt", "mine")
    tokenize(corpus / "c.jsonl", gpt2, out, shard_tokens=500)
    with pytest.raises(ConfigError, match="overwrite"):
        tokenize(corpus / "c.jsonl", gpt2, out)
    before, foreign = data_files(out), write(out / "tokens-00000.bin", "mine")
    with fails("tokens-00000.bin", "did not write"):
        tokenize(corpus / "c.jsonl", gpt2, out, format="bin", overwrite=True)
    assert before.items() <= data_files(out).items()
    tokenize(corpus / "c.jsonl", gpt2, out, format="llmc", overwrite=True)
    assert sorted(data_files(out)) == ["_index/train-00000.arrow", "llmc-00000.bin", "notes.txt", "tokens-00000.bin"]
    assert notes.read_text() == foreign.read_text() == "mine"


def test_a_foreign_manifest_and_the_job_s_own_input_are_left_alone(corpus, gpt2, tmp_path):
    write(tmp_path / "theirs/manifest.json", json.dumps({"files": []}))
    with pytest.raises(ConfigError, match="not written by tokenbeam"):
        tokenize(corpus, gpt2, tmp_path / "theirs", overwrite=True)
    tokenize(corpus / "c.jsonl", gpt2, tmp_path / "out", format="jsonl")
    with fails("its own input"):
        tokenize(tmp_path / "out", gpt2, tmp_path / "out", overwrite=True)


def test_credentials_stay_out_of_the_manifest(corpus, gpt2, tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=gpt2)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/tokenizer.json"
        tokenize(corpus / "c.jsonl", f"{url}?token=secret", tmp_path / "out", format="datatrove")
        server.shutdown()
    assert manifest_of(tmp_path / "out")["tokenizer"]["location"] == url
    assert [path.name for path in (tmp_path / "out").glob("*.*") if b"secret" in path.read_bytes()] == []


def test_a_user_and_password_are_not_recorded():
    assert as_recorded(["https://me:secret@host/v.json", "s3://key:secret@b/a?.tar"]) == [
        "https://host/v.json",
        "s3://b/a?.tar",
    ]


@pytest.mark.parametrize(
    ("written", "option", "size"),
    [("100M", "shard_tokens", 10**8), ("1.5B", "shard_tokens", 15 * 10**8), ("512 MiB", "shard_bytes", 2**29),
     ("100B", "shard_bytes", 100), (1e8, "shard_tokens", 10**8), ("1,000", "shard_tokens", 1000)],
)  # fmt: skip
def test_sizes(written, option, size):
    assert parse_size(written, option, counts_tokens=option == "shard_tokens") == size


@given(
    rows=st.lists(st.tuples(st.integers(0, 12), st.integers(0, 12)), min_size=1, max_size=30), limit=st.integers(1, 40)
)
def test_shards_are_as_few_as_keep_to_both_limits(rows, limit):
    sizes = np.array(rows)
    cuts = cut_evenly(sizes[:, 0], sizes[:, 1], (limit, 20))
    assert (cuts[0], cuts[-1]) == (0, len(rows))
    for start, end in itertools.pairwise(cuts):
        assert end - start == 1 or (end > start and (sizes[start:end].sum(axis=0) <= (limit, 20)).all())
    fewest, start = 1, 0
    for end in range(2, len(rows) + 1):
        if (sizes[start:end].sum(axis=0) > (limit, 20)).any():
            fewest, start = fewest + 1, end - 1
    assert len(cuts) - 1 == fewest


def test_no_tiny_last_shard():
    assert np.diff(cut_evenly(np.ones(101, int), np.ones(101, int), (100, 1000))).tolist() == [50, 51]
