"""What holds in every bucket: on SeaweedFS, on moto, and on an emulator of GCS."""

import gzip
import io
import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.cluster.conftest import put, stored_files, upload
from tests.cluster.rig.gateway import Gateway
from tests.cluster.rig.seaweed import BUCKET, client_for
from tests.corpus import model
from tests.faults.conftest import SMALL_TOKENIZER
from tests.support.corpora import jsonl, read, sentences, tar, write
from tests.support.pipelines import data_files
from transforms import DataError, ReadJsonl, ReadParquet, ReadWebDataset, storage
from transforms.inputs.jsonl import JsonlReader
from transforms.inputs.listing import find_inputs, fingerprint, list_again
from transforms.storage import remote

pytestmark = pytest.mark.cluster


def test_inputs_tokenizer_and_output_in_a_bucket(bucket, tmp_path, gpt2, cli, small_work_units):
    write(tmp_path / "in/a[0].jsonl", jsonl(f"line {n} " * 9 for n in range(400)) + b"broken\n")
    common = ["--on-error", "reject", "--format", "megatron", "parquet"]
    cli("tokenize", tmp_path / "in", "--tokenizer", gpt2, "--output", tmp_path / "out", *common)
    source, tokenizer = upload(tmp_path / "in", f"{bucket}/in"), upload(gpt2, f"{bucket}/gpt2")
    cli("tokenize", f"{source}/*.jsonl", "--tokenizer", tokenizer, "--output", f"{bucket}/out", *common)
    assert stored_files(f"{bucket}/out") == stored_files(tmp_path / "out")
    assert "line 401" in cli("rejects", f"{bucket}/out")
    assert "match their source" in cli("verify", f"{bucket}/out", "--resample", 5)
    cli("tokenize", f"{bucket}/out/data-00000.parquet", "--tokenizer", gpt2, "--output", tmp_path / "again")
    assert data_files(tmp_path / "again")["megatron-00000.bin"] == data_files(tmp_path / "out")["megatron-00000.bin"]


def test_a_swap_in_a_bucket_breaks_off_and_is_finished(bucket, tmp_path, gpt2, cli, monkeypatch):
    sources = {texts: write(tmp_path / f"{texts}.jsonl", jsonl(texts)) for texts in ("abc", "xy")}

    def tokenize(texts, output, **how):
        source = sources[texts]
        return cli(
            "tokenize", source, "--tokenizer", gpt2, "--output", output, "--shard-tokens", 2, "--overwrite", **how
        )

    def copy_all_but_one(source, target):
        if target.endswith("00001.bin"):
            raise ConnectionError("The network has gone.")
        copy(source, target)

    tokenize("abc", f"{bucket}/out")
    tokenize("xy", tmp_path / "out")
    copy = remote.copy
    with monkeypatch.context() as patch:
        patch.setattr(remote, "copy", copy_all_but_one)
        assert "The network has gone" in tokenize("xy", f"{bucket}/out", status=1)
    assert "is unfinished" in cli("verify", f"{bucket}/out", status=1)
    assert "had written but not put in place" in tokenize("xy", f"{bucket}/out")
    assert stored_files(f"{bucket}/out") == stored_files(tmp_path / "out")
    assert "verifies" in cli("verify", f"{bucket}/out")


def test_a_whole_corpus_and_a_remix_of_it_in_a_bucket(s3, tmp_path, cli, small_work_units, monkeypatch):
    model.write_corpus(tmp_path)
    monkeypatch.chdir(tmp_path)
    for root in (tmp_path, s3):
        cli("tokenize", *model.FLAGS, "--tokenizer", SMALL_TOKENIZER, "--output", f"{root}/out")
        cli("tokenize", f"{root}/out", "--mix=web=1", "--mix=code=1", "--mix=books=0", f"--output={root}/remixed")
    for name in ("out", "remixed"):
        in_bucket, filtered = stored_files(f"{s3}/{name}"), "filtered/filtered-00000.jsonl"
        in_bucket[filtered] = in_bucket[filtered].replace(s3.encode(), bytes(tmp_path))  # it names the inputs
        assert in_bucket == stored_files(tmp_path / name)


def test_batches_that_share_staged_files_are_shuffled_and_split_alike(s3, tmp_path, gpt2, cli, small_work_units):
    lines = [line if n % 97 else b"broken\n" for n, line in enumerate(jsonl(sentences(1500)).splitlines(True))]
    source = write(tmp_path / "a.jsonl", b"".join(lines))
    common = ["tokenize", source, "--tokenizer", gpt2, "--on-error", "reject", "--split", "val=0.2", "--shuffle", 5]
    for output in (tmp_path / "out", f"{s3}/out"):
        cli(*common, "--shard-tokens", 9000, "--format", "megatron", "parquet", "--output", output)
    assert stored_files(f"{s3}/out") == stored_files(tmp_path / "out")
    rejects = "rejects/rejects-00000.jsonl"
    assert storage.read_bytes(f"{s3}/out/{rejects}") == (tmp_path / "out" / rejects).read_bytes()


def test_a_brace_range_costs_a_listing_not_a_request_for_each_file(bucket, tmp_path, monkeypatch):
    for n in range(30):
        put(f"{bucket}/in/{n:02}.tar", b"x")
    listings, real = [], remote.list_prefix
    monkeypatch.setattr(remote, "list_prefix", lambda prefix: listings.append(prefix) or real(prefix))
    assert len(find_inputs([f"{bucket}/in/{{00..29}}.tar"], [".tar"]).files) == 30
    assert 1 <= len(listings) <= 3


def test_an_empty_object_is_written_and_read(bucket):
    assert storage.stat(put(f"{bucket}/empty.jsonl", b"")).size == 0
    assert storage.read_bytes(f"{bucket}/empty.jsonl") == b""
    assert read(ReadJsonl(f"{bucket}/empty.jsonl")).rows == []


def test_a_write_that_fails_leaves_the_object_as_it_was(bucket):
    put(f"{bucket}/a", b"whole")
    with pytest.raises(MemoryError), storage.create(f"{bucket}/a", "") as stream:
        stream.write(b"half")
        raise MemoryError
    assert stored_files(bucket) == {"a": b"whole"}


def test_machines_in_other_time_zones_agree_about_the_inputs(bucket):
    paths = [put(f"{bucket}/named.jsonl", b"{}"), put(f"{bucket}/in/a.jsonl", b"{}").removesuffix("/a.jsonl")]
    script = f"from transforms.inputs.listing import *; print(fingerprint(find_inputs({paths}, ['.jsonl']).files))"
    # One of the two is on summer time, whatever the date.
    for zone in ("CET-1CEST,M3.1.0,M11.1.0", "AEST-10AEDT,M10.1.0,M4.1.0"):
        launchers = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"TZ": zone}, text=True)
        assert len(list_again(paths, JsonlReader().list_files, launchers.strip())) == 2


def test_an_input_that_is_replaced_by_one_of_the_same_size_is_noticed(s3):
    path = put(f"{s3}/a.jsonl", jsonl(["first"]))
    listed = fingerprint(find_inputs([path], [".jsonl"]).files)
    with storage.open_read(path) as opened:
        put(path, jsonl(["other"]))
        with pytest.raises(DataError, match=r"a\.jsonl changed while the job was reading it"):
            opened.read()
    with pytest.raises(DataError, match="have changed since the job was launched"):
        list_again([path], JsonlReader().list_files, listed)


def _parquet(texts):
    pq.write_table(pa.table({"text": texts}), sink := io.BytesIO(), row_group_size=50)
    return sink.getvalue()


@pytest.mark.parametrize(
    ("name", "reader", "column", "content_of"),
    [
        ("a.jsonl", ReadJsonl, "text", jsonl),
        ("a.jsonl.gz", ReadJsonl, "text", jsonl),
        ("a.tar", ReadWebDataset, "txt", lambda texts: tar(*((f"{n}.txt", it) for n, it in enumerate(texts)))),
        ("a.parquet", ReadParquet, "text", _parquet),
    ],
)
def test_content_encoding_gzip(moto, name, reader, column, content_of):
    texts = sentences(300)
    client = client_for(os.environ["AWS_ENDPOINT_URL"])
    client.put_object(Bucket=BUCKET, Key=name, Body=gzip.compress(content_of(texts)), ContentEncoding="gzip")
    assert read(reader(f"{moto}/{name}"), work_unit_bytes=2000).column(column) == texts


@pytest.mark.parametrize("way", ["option", "variable"])
def test_on_gcs_the_requester_can_offer_to_pay(gcs, use_environment, cli, way):
    flags = ["--experiments=tokenbeam_requester_pays", "--project=payer"] if way == "option" else []
    with Gateway(os.environ["STORAGE_EMULATOR_HOST"]) as gateway:
        use_environment({"STORAGE_EMULATOR_HOST": gateway.endpoint} | ({} if flags else {"GS_USER_PROJECT": "payer"}))
        assert "it is no dataset" in cli("show", f"{gcs}/out", *flags, status=1)
    assert {it.query["userProject"][0] for it in gateway.requests if "/o" in it.path} == {"payer"}
