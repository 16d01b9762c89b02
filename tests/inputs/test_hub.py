"""hf:// paths, against a mock of the Hub."""

import base64
import bz2
import gzip
import io
import json
import os
import re
import subprocess
import sys
import traceback

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import HfApi, HfFileSystem, constants, errors, get_hf_file_metadata, hf_hub_url

from tests.faults.conftest import SMALL_TOKENIZER, texts_in
from tests.inputs.test_zips import zipped
from tests.support.corpora import jsonl, read, sentences, tar, write
from tests.support.hub import Answer, MockHub, error
from tests.support.pipelines import collect, data_files, manifest_of, pipeline
from transforms import ByteBPEEncode, ReadJsonl, ReadParquet, ReadText, ReadWebDataset, ToRows, WriteDataset, storage
from transforms.errors import ConfigError, DataError
from transforms.inputs.cards import split_in_card
from transforms.inputs.work_units import WorkUnit
from transforms.storage.hub import client

ROOT = "hf://datasets/org/corpus"
TEXTS = sentences(60, 0)
LARGE = bytes(range(256)) * 20


@pytest.fixture(scope="module", autouse=True)
def no_token_of_the_developer(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path_factory.mktemp("home") / "token"))
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    hub = MockHub()
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    yield hub
    hub.close()
    client._kept_snapshot.cache_clear()
    client._kept_links.cache_clear()


@pytest.fixture
def large(hub):
    """The pinned path of a file on the CDN."""
    return f"{ROOT}@{hub.push('org/corpus', {'large.bin': LARGE})}/large.bin"


def names(path):
    return [file.path.split("/", 5)[5] for file in ReadJsonl(path).part().files]


def pinned(path):
    return ReadJsonl(path).part().paths[0]


def always(answer):
    return [lambda _: answer] * 1000


def tokenizing(source, output):
    return ["tokenize", source, "--tokenizer", SMALL_TOKENIZER, "--output", output, "--workers", 2]


def test_the_hubs_own_client_accepts_the_mock(hub):
    files = {"a b/é.txt": b"small", "a b/deep/large.bin": LARGE, "c.txt": b"", "d.txt": b"d"}
    commit = hub.push("org/corpus", files)
    hub.push("org/corpus", {"0.parquet": b"converted"}, "refs/convert/parquet")
    hub.push("org/gated", files, access="gated")
    hub.page_size = 2
    theirs = HfFileSystem(endpoint=hub.url, skip_instance_cache=True)
    assert theirs.info(f"{ROOT}/a b/deep/large.bin")["lfs"].size == len(LARGE)
    assert [file.size for file in HfApi().get_paths_info("org/corpus", ["d.txt", "x"], repo_type="dataset")] == [1]
    found = theirs.find(ROOT, detail=True)
    assert {path.split("/", 3)[3]: about["size"] for path, about in found.items()} == {
        name: len(content) for name, content in files.items()
    }
    for name, content in [*files.items(), ("@refs/convert/parquet/0.parquet", b"converted")]:
        with theirs.open(f"{ROOT}/{name}".replace("/@", "@"), block_size=100) as stream:
            assert stream.read(3) + stream.read(len(content)) == content
    about = get_hf_file_metadata(hf_hub_url("org/corpus", "a b/deep/large.bin", repo_type="dataset"))
    assert (about.commit_hash, about.size, about.location.startswith(hub.cdn_url)) == (commit, len(LARGE), True)
    for path, message in [
        (f"{ROOT}@no/x", "revision not"),
        (f"{ROOT}s/x", "repository not"),
        (f"{ROOT}/x", "corpus/x"),
    ]:
        with pytest.raises(FileNotFoundError, match=message):
            theirs.info(path)
    with pytest.raises(errors.GatedRepoError, match="is restricted"), theirs.open("datasets/org/gated/d.txt") as stream:
        stream.read(1)
    assert all(map(hub.count, ["revision", "tree", "paths-info", "resolve", "cdn"]))


def row_groups():
    content = io.BytesIO()
    pq.write_table(pa.table({"text": TEXTS}), content, row_group_size=10)
    return content.getvalue()


@pytest.mark.parametrize("serves_ranges", [True, False])
@pytest.mark.parametrize(
    ("step", "name", "content"),
    [
        (ReadJsonl, "a.jsonl", jsonl(TEXTS)),
        (ReadJsonl, "a.jsonl.gz", gzip.compress(jsonl(TEXTS), mtime=0)),
        (ReadJsonl, "a.jsonl.zst", pa.compress(jsonl(TEXTS), "zstd", asbytes=True)),
        (ReadText, "a.txt", "\n".join(TEXTS)),
        (ReadParquet, "a.parquet", row_groups()),
        (ReadWebDataset, "a.tar", tar(*((f"{n}.txt", text) for n, text in enumerate(TEXTS)))),
    ],
    ids=["jsonl", "gzip", "zstd", "text", "parquet", "tar"],
)
def test_each_reader_gives_what_it_gives_from_a_disk(hub, tmp_path, step, name, content, serves_ranges):
    commit, hub.serves_ranges = hub.push("org/corpus", {name: content}), serves_ranges
    found, expected = (read(step(path), 1500) for path in (f"{ROOT}@{commit}", write(tmp_path / name, content)))
    for row in found.rows + expected.rows:
        row.pop("file_path", None)
    assert (found.rows, found.positions) == (expected.rows, expected.positions)
    assert found.rows and hub.api_calls() == 2
    assert all(
        request.range for request in hub.requests if request.kind in ("resolve", "cdn") and request.method == "GET"
    )


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("", ["data/00.jsonl", "data/01.jsonl", "data/more/02.jsonl", "database/03.jsonl", "top.jsonl"]),
        ("/data/", ["data/00.jsonl", "data/01.jsonl", "data/more/02.jsonl"]),
        ("/top.jsonl", ["top.jsonl"]),
        ("/*.jsonl", ["top.jsonl"]),
        ("@main/data/*.jsonl", ["data/00.jsonl", "data/01.jsonl"]),
        ("/**/0[23].jsonl", ["data/more/02.jsonl", "database/03.jsonl"]),
        ("/data?ase", ["database/03.jsonl"]),
        ("/data/{00..01}.jsonl", ["data/00.jsonl", "data/01.jsonl"]),
        ("/{data/more,database}", ["data/more/02.jsonl", "database/03.jsonl"]),
    ],
)
def test_roots_folders_globs_and_braces(hub, path, expected):
    files = ["top.jsonl", "data/01.jsonl", "data/00.jsonl", "data/more/02.jsonl", "database/03.jsonl", "README.md"]
    hub.push("org/corpus", dict.fromkeys([*files, ".gitattributes", "dataset_infos.json"], "{}"))
    hub.page_size = 3
    assert names(ROOT + path) == expected


@pytest.mark.parametrize("name", ["my data/día 日本.jsonl", "a#b/c?d&e+f.jsonl", "100%/a%20b.jsonl", "a@b/[c].jsonl"])
def test_odd_names(hub, name):
    hub.push("org/corpus", {name: jsonl(["a"])})
    for path in (f"{ROOT}/{name}", f"{ROOT}/{name.partition('/')[0]}", ROOT):
        assert names(path) == [name]
        assert read(ReadJsonl(pinned(path))).column("text") == ["a"]


@pytest.mark.parametrize(
    ("spelled", "ref"),
    [
        ("v1.0", "v1.0"),
        ("refs/convert/parquet", "refs/convert/parquet"),
        ("refs%2Fconvert%2Fparquet", "refs/convert/parquet"),
        ("~parquet", "refs/convert/parquet"),
        ("refs/pr/12", "refs/pr/12"),
        ("fix%2Fd%C3%ADa", "fix/día"),
    ],
)
def test_revisions(hub, spelled, ref):
    hub.push("org/corpus", {"en/a.jsonl": "{}"})
    commit = hub.push("org/corpus", {"en/b.jsonl": "{}"}, ref)
    assert pinned(f"{ROOT}@{spelled}") == f"{ROOT}@{commit}"
    assert pinned(f"{ROOT}@{spelled}/en/*") == f"{ROOT}@{commit}/en/*"


def test_a_renamed_repository(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", hub.TOKEN)
    hub.push("org/new", {"a.jsonl": jsonl(TEXTS), "b.jsonl": jsonl(["b"])}, access="private")
    hub.renamed["org/corpus"], hub.page_size = "org/new", 1
    assert read(ReadJsonl(f"{ROOT}/a.jsonl")).column("text") == TEXTS
    assert names(ROOT) == ["a.jsonl", "b.jsonl"]


def test_making_a_step_asks_nothing(hub):
    assert ReadJsonl(f"{ROOT}/data/").data_paths() == (f"{ROOT}/data",)
    assert not hub.requests


def test_a_pipeline_has_one_commit_and_the_next_has_the_latest(hub, tmp_path):
    first = hub.push("org/corpus", {"a.jsonl": jsonl(["old a"]), "b.jsonl": jsonl(["old b"])})
    reused = ReadJsonl(f"{ROOT}/a.jsonl")
    with pipeline() as current:
        a = current | "a" >> reused
        hub.push("org/corpus", {"a.jsonl": jsonl(["new a"]), "b.jsonl": jsonl(["new b"])})
        b = current | "b" >> ReadJsonl(f"{ROOT}@main/b.jsonl")
        _ = (a, b) | beam.Flatten() | ByteBPEEncode(SMALL_TOKENIZER, eos=True) | WriteDataset(tmp_path)
    assert texts_in(tmp_path) == ["old a", "old b"]
    recorded = [step["config"]["path"] for step in manifest_of(tmp_path)["config"] if step["type"] == "ReadJsonl"]
    assert recorded == [f"{ROOT}@{first}/a.jsonl", f"{ROOT}@{first}/b.jsonl"]
    with pipeline() as current:
        rows = collect(current.apply(reused, current) | ToRows())
    assert rows == [{"text": "new a"}]


def test_a_path_that_was_not_pinned_notices_a_push(hub):
    hub.push("org/corpus", {"a.jsonl": jsonl(TEXTS)})
    file = storage.stat(f"{ROOT}/a.jsonl")
    hub.push("org/corpus", {"a.jsonl": jsonl(TEXTS[::-1])})
    with pytest.raises(DataError, match="changed while the job was reading it"):
        list(ReadJsonl(ROOT).reader().read(WorkUnit.of_whole(file)))


def test_tokenize_and_resample_while_the_branch_moves(hub, cli, tmp_path, small_work_units, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", hub.TOKEN)
    files = {f"train/{n:02}.jsonl": jsonl(sentences(60 if n < 2 else 1, n)) for n in range(20)}
    commit = hub.push("org/corpus", files | {"README.md": "About it."}, access="private")
    for name, content in files.items():
        write(tmp_path / "in" / name, content)

    def push_afterwards(answer):
        hub.push("org/corpus", {"train/00.jsonl": jsonl(["pushed"])}, access="private")
        return answer

    hub.faults["revision"].append(push_afterwards)
    assert "read 138 = written 138" in cli(*tokenizing(ROOT, tmp_path / "out"))
    assert hub.api_calls() == 2
    cli(*tokenizing(tmp_path / "in", tmp_path / "local"))
    assert data_files(tmp_path / "out") == data_files(tmp_path / "local")
    manifest = manifest_of(tmp_path / "out")
    assert manifest["config"][0]["config"]["path"] == f"{ROOT}@{commit}"
    assert [file["path"] for file in manifest["inputs"]] == [f"{ROOT}@{commit}/{name}" for name in files]
    assert hub.TOKEN not in json.dumps(manifest)

    client._kept_snapshot.cache_clear()
    assert "5 rows match their source" in cli("verify", tmp_path / "out", "--resample", 5)
    assert hub.api_calls() == 4
    assert {(request.kind == "cdn", request.authorization) for request in hub.requests} == {
        (True, None),
        (False, f"Bearer {hub.TOKEN}"),
    }

    refusal = cli(*tokenizing(ROOT, tmp_path / "out"), status=2)
    assert f"Pinned to {ROOT}@{hub.repositories['org/corpus'].refs['main']}.\n" in refusal
    assert "It differs in the inputs (20 files" in refusal
    assert "Nothing to do" in cli(*tokenizing(f"{ROOT}@{commit}", tmp_path / "out"))
    monkeypatch.delenv("HF_TOKEN")
    assert cli("verify", tmp_path / "out", "--resample", 5, status=2).startswith(
        f"Error: {ROOT}@{commit} cannot be read"
    )


def test_plan_and_run_give_two_readers_one_commit(hub, cli, tmp_path):
    commit = hub.push("org/corpus", {"a.jsonl": jsonl(["a"]), "b.parquet": row_groups()})
    steps = [
        {"type": "ReadJsonl", "name": "a", "config": {"path": f"{ROOT}/*.jsonl"}},
        {"type": "ReadParquet", "name": "b", "config": {"path": f"{ROOT}@main/*.parquet"}},
        {"type": "Flatten", "input": ["a", "b"]},
        {"type": "ByteBPEEncode", "input": "Flatten", "config": {"tokenizer": str(SMALL_TOKENIZER), "eos": True}},
        {"type": "WriteDataset", "input": "ByteBPEEncode", "config": {"path": str(tmp_path / "out")}},
    ]
    config = write(tmp_path / "job.yaml", json.dumps({"pipeline": {"transforms": steps}}))
    planned = cli("plan", config)
    assert f"{ROOT}@{commit}/b.parquet" in planned and "documents 61\n" in planned
    assert hub.count("revision") == 1
    assert "read 61 = written 61" in cli("run", config)
    assert hub.count("revision") == 2


def test_a_data_set_that_is_named_whole_follows_its_card(hub):
    card = (
        "---\nconfigs:\n- config_name: default\n  data_files:\n  - {split: test, path: all/*}\n- config_name: en\n---\n"
    )
    commit = hub.push("org/corpus", {"README.md": card, "all/a.jsonl": jsonl("a"), "en/a.jsonl": jsonl("a")})
    assert names(ROOT) == ["all/a.jsonl"]
    assert split_in_card(ReadJsonl(ROOT).part().listing.splits, f"{ROOT}@{commit}/all/a.jsonl") == "test"
    assert names(f"{ROOT}/en") == ["en/a.jsonl"]


def test_a_test_split_stays_out_of_train(hub, cli, tmp_path):
    splits = "[{split: train, path: a/*}, {split: test, path: b/*}]"
    card = f"---\nconfigs:\n- config_name: default\n  data_files: {splits}\n---\n"
    hub.push("org/corpus", {"README.md": card, "a/0.jsonl": jsonl("abc"), "b/0.jsonl": jsonl("d")})
    cli(*tokenizing(ROOT, tmp_path / "out"))
    assert {index["split"]: index["rows"] for index in manifest_of(tmp_path / "out")["indexes"]} == {
        "train": 3,
        "test": 1,
    }


def test_the_hubs_conversion_has_a_folder_for_each_config(hub):
    hub.push("org/corpus", {f"{name}/train/0000.parquet": "x" for name in ("all", "en")}, "refs/convert/parquet")
    with pytest.raises(ConfigError, match=r"has 2 configs.*/en/\*\*' for en"):
        _ = ReadParquet(f"{ROOT}@~parquet").part().files


def test_a_zip_is_read_in_ranges(hub, cli, tmp_path):
    hub.push("org/corpus", {"data.zip": zipped({"README.md": "# Data", "d/a.jsonl": jsonl(TEXTS)}), "bad.zip": "PK"})
    cli(*tokenizing(f"{ROOT}/data.zip", tmp_path / "out"))
    assert texts_in(tmp_path / "out") == TEXTS
    cli("verify", tmp_path / "out", "--resample", 3)
    assert [reject["kind"] for reject in read(ReadJsonl(ROOT, on_error="reject")).rejects] == ["damaged file"]


def test_many_names_cost_one_listing(hub):
    files = [f"shards/{n:03}.jsonl" for n in range(100)]
    hub.push("org/corpus", dict.fromkeys(files, "{}"))
    for path in ([f"{ROOT}/{name}" for name in files], f"{ROOT}/shards/{{000..099}}.jsonl"):
        hub.requests.clear()
        client._kept_snapshot.cache_clear()
        assert names(path) == files
        assert hub.api_calls() <= 3 and len(hub.requests) < 20


def test_the_endpoint_comes_from_the_environment_and_beam_is_not_needed(hub, large):
    code = f"import sys, transforms.storage as s; print(s.read_range({large!r}, 1, 2), 'apache_beam' in sys.modules)"
    environment = os.environ | {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment) == b"b'\\x01\\x02' False\n"


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("hf://datasets/org/typo", "org/typo does not exist, or is private. No token was sent. Check the name."),
        ("hf://datasets/org/private/a.jsonl", "org/private does not exist, or is private. No token was sent."),
        (f"hf://datasets/org/private@{'0' * 40}/a.jsonl", "org/private does not exist, or is private."),
        ("hf://datasets/org/gated", "org/gated is gated. No token was sent. Accept its terms at http://127.0.0.1"),
        (f"{ROOT}@fix/typos/a.jsonl", 'has no revision "fix". Give a branch, a tag or a commit, and write a slash'),
        (f"{ROOT}@{'0' * 40}", f'has no revision "{"0" * 40}"'),
        (f"{ROOT}/b.jsonl", "/b.jsonl does not exist, or is an empty folder."),
        (f"{ROOT}/x/*.jsonl", "/x/*.jsonl matches no file."),
        (f"{ROOT}/../a.jsonl", 'has "//", "." or ".." in it.'),
        ("hf://org/model/a.jsonl", "is not a data set's path."),
        ("hf://gpt2", "is not a data set's path."),
        ("hf://spaces/org/demo", "is not a data set's path."),
        ("hf://datasets/corpus", "is not of the form hf://datasets/OWNER/NAME[@REVISION]/PATH."),
        ("hf://datasets/org/*/a.jsonl", "Only PATH may be a pattern."),
        ("hf://datasets/org/{a,b}", "Only PATH may be a pattern."),
    ],
)
def test_refusals_at_launch(hub, cli, tmp_path, waits, path, message):
    for name, access in {"corpus": "public", "private": "private", "gated": "gated"}.items():
        hub.push(f"org/{name}", {"a.jsonl": "{}"}, access=access)
    assert message in cli(*tokenizing(path, tmp_path / "out"), status=2)
    with pytest.raises(ConfigError, match=re.escape(message)):
        pipeline() | ReadJsonl(path)
    assert not waits and not (tmp_path / "out").exists()


def test_the_hub_is_no_output(hub, cli, tmp_path):
    message = "is on the Hub, which tokenbeam only reads. Write to a folder or a bucket"
    assert message in cli(*tokenizing(write(tmp_path / "a.jsonl", jsonl(["a"])), f"{ROOT}/out"), status=2)
    assert message in cli(
        "pieces", "--input_dir", tmp_path, "--output_dir", f"{ROOT}/out", "--model", SMALL_TOKENIZER, status=2
    )
    with pytest.raises(ConfigError, match=message), storage.create(f"{ROOT}/a", ROOT):
        pass
    assert not hub.requests


def test_offline(hub, monkeypatch, waits):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ConfigError, match=r"HF_HUB_OFFLINE .* is set, and hf:// is always read from the Hub"):
        pinned(ROOT)
    assert not hub.requests and not waits


@pytest.mark.parametrize("access", ["private", "gated"])
def test_the_token_is_not_in_the_graph_so_a_worker_needs_its_own(hub, monkeypatch, access):
    hub.push("org/corpus", {"a.jsonl": jsonl(TEXTS)}, access=access)
    monkeypatch.setenv("HF_TOKEN", hub.TOKEN)
    step, graph = ReadJsonl(ROOT, on_error="reject"), pipeline()
    _ = graph | step
    (file,) = step.part().files
    proto = graph.to_runner_api()
    payloads = (
        transform.spec.payload
        for transform in proto.components.transforms.values()
        if transform.spec.urn.endswith(":pardo:v1")
    )
    pickles = [
        beam.portability.api.beam_runner_api_pb2.ParDoPayload.FromString(payload).do_fn.payload for payload in payloads
    ]
    unpacked = b"".join(bz2.decompress(base64.b64decode(pickle)) for pickle in pickles) + proto.SerializeToString()
    assert file.version.encode() in unpacked and hub.TOKEN.encode() not in unpacked
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(PermissionError, match=rf"is {access}\. No token was sent.*each worker needs the token too"):
        list(step.reader().read(WorkUnit.of_whole(file)))


@pytest.mark.parametrize(
    ("token", "message"),
    [
        ("hf_expired", r"401 \(Token \.\.\. has expired\)\. The token that was sent"),
        ("hf_expired\u200b", "Copy it again"),
    ],
)
def test_no_message_has_the_token(hub, monkeypatch, token, message):
    monkeypatch.setenv("HF_TOKEN", token)
    hub.faults["revision"] += always(error(401, None, f"Token {token} has expired"))
    with pytest.raises(ConfigError, match=message) as caught:
        pinned(ROOT)
    assert "hf_expired" not in "".join(traceback.format_exception(caught.value))


def test_a_mirror_without_error_codes(hub):
    hub.push("org/corpus", {"data/a.jsonl": "{}"})
    for kind in ("resolve", "tree"):
        hub.faults[kind] += [lambda answer: Answer(404) if answer.status == 404 else answer] * 20
    assert names(f"{ROOT}/data") == names(f"{ROOT}/data/*") == ["data/a.jsonl"]
