"""Requests and bytes, counted at a real S3 server, for a job on 1 GiB."""

import collections
import io
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.cluster.conftest import put
from tests.cluster.rig.seaweed import BUCKET
from tests.support.corpora import jsonl, sentences
from transforms import storage

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("traffic")]

GIB = 1 << 30


def bytes_read(requests, folder):
    return sum(it.bytes_answered for it in requests if it.method == "GET" and folder in it.path)


def bytes_written(requests, folder):
    return sum(int(it.headers["Content-Length"]) for it in requests if it.method == "PUT" and folder in it.path)


def test_a_gibibyte(s3, gateway, gpt2, cli):
    block = jsonl(sentences(2000, longest=800))
    content = block * (GIB // 8 // len(block) + 1)
    for part in range(8):
        put(f"{s3}/in/{part}.jsonl", content)

    for name, flags, most_requests in (("plain", [], 500), ("shuffled", ["--shuffle", 1], 2500)):
        gateway.requests.clear()
        cli("tokenize", f"{s3}/in", "--tokenizer", gpt2, "--output", f"{s3}/{name}", *flags)
        requests = list(gateway.requests)
        assert len(requests) < most_requests
        assert GIB <= bytes_read(requests, "/in/") <= 1.1 * 8 * len(content)
        assert bytes_read(requests, "_staging/") <= 1.1 * bytes_written(requests, "_staging/")
        assert not any(it.headers["Range"].endswith("-") for it in requests if "Range" in it.headers)
        assert not any("x-amz-copy-source" in it.headers for it in requests)

        files = json.loads(storage.read_bytes(f"{s3}/{name}/manifest.json"))["files"]
        # An upload is one plain PUT, or starts with a POST.
        starts = (it for it in requests if (it.method, list(it.query)) in (("PUT", []), ("POST", ["uploads"])))
        uploads = collections.Counter(it.path for it in starts)
        assert len(files) > 2
        for file in files:
            path = f"/{BUCKET}/{name}/{file['path']}"
            assert (uploads[path], bytes_written(requests, path)) == (1, file["bytes"])
        storage.delete_tree(f"{s3}/{name}")

    gateway.requests.clear()
    cli("tokenize", f"{s3}/in", "--tokenizer", gpt2, "--output", f"{s3}/uneven", "--uneven-shards")
    requests = [it for it in gateway.requests if "x-amz-copy-source" not in it.headers]
    size = sum(file["bytes"] for file in json.loads(storage.read_bytes(f"{s3}/uneven/manifest.json"))["files"])
    assert 0.99 * size < bytes_written(requests, "/uneven/") + bytes_read(requests, "/uneven/") < 1.1 * size
    cli("verify", f"{s3}/uneven")
    for name in ("uneven", "in"):
        storage.delete_tree(f"{s3}/{name}")


def test_only_the_wanted_column_of_a_parquet_file_is_read(s3, gateway, gpt2, cli, tmp_path):
    rng = random.Random(0)
    columns = {name: [rng.randbytes(500).hex() for _ in range(12_000)] for name in ("a", "b", "c", "text", *"defg")}
    pq.write_table(pa.table(columns), sink := io.BytesIO(), row_group_size=2000)
    groups = pq.read_metadata(sink).to_dict()["row_groups"]
    needed = sum(group["columns"][3]["total_compressed_size"] for group in groups)
    cli("tokenize", put(f"{s3}/in/a.parquet", sink.getvalue()), "--tokenizer", gpt2, "--output", tmp_path / "out")
    assert needed <= bytes_read(gateway.requests, "/in/") <= 1.1 * needed
