import gzip
import json
import os
import random
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from beam_pipelines.__main__ import run as command
from tests.faults.conftest import SMALL_TOKENIZER
from tests.support.corpora import jsonl, sentences, write
from tests.support.pipelines import data_files, manifest_of, tokenize
from tests.support.shards import ids_table, imported_alone, tokens_of, write_shard
from tests.support.vocabularies import loaded
from transforms import ByteBPEEncode, DataError, ReadJsonl, WriteDataset, open_dataset
from transforms.data.packing import packing_of
from transforms.dataset.finished import FinishedDataset
from transforms.dataset.manifest import checksum_of
from transforms.dataset.verify import find_faults
from transforms.inputs.listing import find_inputs
from transforms.job.estimates import estimate
from transforms.job.spec import JobSpec
from transforms.outputs import format_named
from transforms.outputs.shard_format import RowFile, ShardInfo
from transforms.steps.elements import batch_of
from transforms.writer.output import OutputSpec

OLMO, MDS = format_named("olmo"), format_named("mds")
SHARD_BYTES = 60_000


def batches_of(documents):
    return [batch_of([{}] * len(part)).replace(table=ids_table(part)) for part in (documents[:2], documents[2:])]


def random_documents(vocab_size, lengths):
    rng = np.random.default_rng(0)
    return [[*rng.integers(0, vocab_size, length - 1).tolist(), vocab_size - 1] for length in lengths]


def rows_of(documents, pack):
    ids = [token for document in documents for token in document]
    return [ids[start : start + pack] for start in range(0, len(ids), pack)] if pack else documents


@pytest.fixture(scope="module")
def mosaic():
    """Writes rows into a folder with Mosaic's own writer."""
    packages = ["streaming", "streaming.base", "streaming.base.format", "streaming.base.format.mds"]
    stood_in = [f"streaming.base.{name}" for name in ("compression", "storage", "storage.upload", "util")]
    stood_in += ["streaming.base.format.base.reader", "PIL", "PIL.JpegImagePlugin"]
    modules = ["streaming.base.format.mds.writer", "streaming.base.format.base.writer"]
    mds, base = imported_alone("mosaicml-streaming", modules, packages, stood_in)

    def write_shards(folder, shards, masks=None):
        columns = {"tokens": "ndarray:int32"} | ({"loss_mask": "ndarray:int8"} if masks else {})
        folder.mkdir(parents=True)
        base.CloudUploader.get.return_value = mock.Mock(local=str(folder), remote=None)
        with mds.MDSWriter(columns=columns, out=str(folder), size_limit=None) as writer:
            for shard, rows in enumerate(shards):
                for number, row in enumerate(rows):
                    mask = {"loss_mask": np.array(masks[shard][number], np.int8)} if masks else {}
                    writer.write({"tokens": np.array(row, np.int32)} | mask)
                writer.flush_shard()
                writer._reset_cache()
            while writer.executor._work_queue.qsize():  # or it would sleep for a second
                os.sched_yield()
        return data_files(folder)

    return write_shards


@pytest.mark.parametrize(("vocab_size", "pack"), [(2**16, None), (2**31, None), (300, 256), (300, 2**16), (300, 1)])
def test_mosaic_s_writer_gives_the_same_bytes(tmp_path, mosaic, vocab_size, pack):
    lengths = [1, 2, 9] if pack == 1 else [1, 255, 256, 65_535, 65_536, 300_000, 3]
    documents = random_documents(vocab_size, lengths)
    shard = write_shard(tmp_path / "s", "mds", batches_of(documents), vocab_size, pack)
    rows, ours = rows_of(documents, pack), (tmp_path / "s.mds").read_bytes()
    index = MDS.describe_split([RowFile("shard.00000.mds", len(ours), len(rows))], shard.tokens)
    assert mosaic(tmp_path / "theirs", [rows]) == {"shard.00000.mds": ours, "index.json": index}
    assert np.array_equal(MDS.read_ids(f"{tmp_path}/s", shard), np.concatenate(documents))
    assert list(MDS.faults(f"{tmp_path}/s", shard, np.array([len(row) for row in rows]))) == []


def test_an_mds_shard_stays_under_4_gib(tmp_path, monkeypatch):
    assert OutputSpec("", ("mds", "bin"), shard_bytes=10**10).limits[1] + MDS.header_bytes == 2**32 - 1
    monkeypatch.setattr(type(MDS), "max_bytes", 1000)
    with pytest.raises(DataError, match="A row of 500 tokens does not fit an mds shard"):
        write_shard(tmp_path / "s", "mds", batches_of(random_documents(9, [1, 1, 500])), 9)


def test_a_damaged_mds_shard_is_an_error_or_a_fault(tmp_path):
    shard = write_shard(tmp_path / "s", "mds", batches_of([[1], [2, 3], [4]]), 9)
    whole, stem = (tmp_path / "s.mds").read_bytes(), f"{tmp_path}/s"
    assert list(MDS.faults(stem, shard, np.array([2, 1, 1]))) == [
        (".mds", "its header does not describe the rows of the index")
    ]
    for content, message in [
        (whole[:-10], "ends before its last sample"),
        (whole[:-1], "sample 2 does not have the length that it states"),
        (whole[:-1] + b"\x80", "its ids are not of type uint16"),
    ]:
        write(tmp_path / "s.mds", content)
        with pytest.raises(ValueError, match=message):
            MDS.read_ids(stem, shard)


@pytest.fixture(scope="module")
def olmo_core():
    """Its own functions for reading ids and documents, on local files."""
    stood_in = ["torch", "torch.nn", "torch.nn.functional", "olmo_core.io", "olmo_core.utils", "olmo_core.data.types"]
    (utils,) = imported_alone("ai2-olmo-core", ["olmo_core.data.utils"], ["olmo_core", "olmo_core.data"], stood_in)
    utils.is_url, utils.get_file_size = lambda path: False, os.path.getsize
    utils.resource_path = lambda folder, name, local_cache: Path(folder, name)
    utils.get_bytes_range = lambda path, start, size: Path(path).read_bytes()[start : start + size]
    return utils


@pytest.mark.parametrize("pack", [None, 4])
@pytest.mark.parametrize(
    ("vocab_size", "dtype"), [(256, np.uint8), (257, np.uint16), (65_536, np.uint16), (65_537, np.uint32)]
)
def test_olmo_core_reads_the_narrowest_type(tmp_path, olmo_core, vocab_size, dtype, pack):
    documents, path = random_documents(vocab_size, [3, 1, 7, 2]), tmp_path / "s.npy"
    shard = write_shard(tmp_path / "s", "olmo", batches_of(documents), vocab_size, pack)
    spans = olmo_core.iter_document_indices(path, use_array_if_local=False, dtype=dtype)
    assert [olmo_core.load_array_slice(path, *span, dtype).tolist() for span in spans] == rows_of(documents, pack)
    assert path.stat().st_size == OLMO.file_bytes(shard) == 13 * dtype().itemsize
    ids = OLMO.read_ids(f"{tmp_path}/s", shard)
    assert (ids.dtype, ids.tolist()) == (shard.id_type, np.concatenate(documents).tolist())


def test_olmo_s_spans_have_no_time_and_are_compared_decompressed(tmp_path):
    shard, path = write_shard(tmp_path / "s", "olmo", batches_of([[1], [2, 3], [4]]), 9), tmp_path / "s.csv.gz"
    assert path.read_bytes()[:10] == bytes.fromhex("1f8b 08 00 00000000 00 ff")
    assert gzip.decompress(path.read_bytes()) == b"0,1\n1,3\n3,4\n"

    def faults_with(content):
        write(path, content)
        return [fault for _, fault in OLMO.faults(f"{tmp_path}/s", shard, np.array([1, 2, 1]))]

    assert faults_with(gzip.compress(b"0,1\n1,3\n3,4\n", 0)) == []
    assert faults_with(gzip.compress(b"0,1\n1,2\n2,4\n")) == ["does not describe s.npy"]
    assert faults_with(gzip.compress(b"0,1\n1,3\n3,4\n")[:-3])[0].startswith("cannot be decompressed")


def test_olmo_warns_of_documents_without_eos():
    tokens = tokens_of(300)
    assert OLMO.warnings(ShardInfo(tokens, np.dtype("uint16"), 1)) == []
    object.__setattr__(tokens.tokenizer, "eos", None)
    assert "by their EOS" in OLMO.warnings(ShardInfo(tokens, np.dtype("uint16"), 1))[0]


@pytest.mark.parametrize("name", ["mds", "webdataset"])
def test_shards_are_no_larger_than_planned_however_they_are_packed(tmp_path, name):
    rng = random.Random(1)
    for pack in (None, 1, 7, 97, 192, 193, 255, 256, 5000):
        for longest in (1, 30):
            documents = random_documents(300, [rng.randint(1, longest) for _ in range(5 if pack == 1 else 700)])
            shard = write_shard(tmp_path / "s", name, batches_of(documents), 300, pack)
            assert np.array_equal(format_named(name).read_ids(f"{tmp_path}/s", shard), np.concatenate(documents))
            lengths = packing_of(pack).row_lengths(
                ids_table(documents).append_column("tokens", [[*map(len, documents)]])
            )
            assert list(format_named(name).faults(f"{tmp_path}/s", shard, lengths)) == []


@pytest.fixture(scope="module")
def together(tmp_path_factory):
    """All three formats from one job, with a split and a shuffle."""
    folder = tmp_path_factory.mktemp("together")
    source = write(folder / "in.jsonl", jsonl(sentences(80)))
    options = {"split": {"fractions": {"val": 0.2}}, "shuffle": {"seed": 1}, "shard_bytes": SHARD_BYTES}
    tokenize(source, SMALL_TOKENIZER, folder / "out", format=["olmo", "mds", "webdataset"], **options)
    return folder / "out"


def test_each_format_has_the_same_documents(together, mosaic, tmp_path):
    dataset, documents = FinishedDataset(together), open_dataset(together)
    expected = loaded(SMALL_TOKENIZER).encode_batch(sentences(80), eos=True).to_pylist()
    assert [ids.tolist() for ids in documents] == [expected[documents.source(n)["position"] - 1] for n in range(80)]
    assert find_faults(dataset) == []
    assert SHARD_BYTES * 0.7 < max(file.bytes for file in dataset.manifest.files) <= SHARD_BYTES
    for shard in dataset.shards:
        olmo, mds, tar = (shard.ids_in(file).tolist() for file in shard.row_files())
        assert olmo == mds == tar
    for split in ("train", "val"):
        shards = [shard for shard in dataset.shards if shard.split == split]
        rows = [np.split(own.ids_in(own.row_files()[0]), np.cumsum(own.index()["tokens"])[:-1]) for own in shards]
        theirs = mosaic(tmp_path / split, rows)
        assert len(theirs) == len(shards) + 1
        assert {name: (together / split / name).read_bytes() for name in theirs} == theirs


def test_the_summary_gives_olmo_core_s_settings(together, capsys):
    assert command(["show", str(together)]) == 0
    settings = f"""'--dataset.paths=["{together}/train/olmo-*.npy"]' --dataset.expand_glob=true --dataset.mix=null"""
    assert f"OLMo-core: {settings} --dataset.dtype=uint16\n" in capsys.readouterr().out


def test_no_record_of_a_dataset_is_taken_for_input(together):
    for path in (together.parent, f"{together.parent}/**/*.*"):
        files = find_inputs([str(path)], (".jsonl", ".json", ".csv", ".tar")).files
        assert [file.path for file in files if not file.path.endswith((".npy", ".mds"))] == [
            str(together.parent / "in.jsonl")
        ]
    assert {Path(file.path).suffix for file in find_inputs([str(together)], (".json", ".csv", ".tar")).files} == {
        ".tar"
    }


def test_verify_checks_the_index_of_mds(together, tmp_path):
    for name, content in data_files(together).items():
        write(tmp_path / name, content)
    manifest, index = manifest_of(together), (together / "val/index.json").read_bytes()

    def faults_with(**changes):
        write(
            tmp_path / "manifest.json", json.dumps(manifest | changes | {"checksum": checksum_of(manifest | changes)})
        )
        return find_faults(FinishedDataset(tmp_path))

    train, val, _ = manifest["split_files"]
    assert faults_with() == []
    assert faults_with(split_files=[train]) == ["manifest.json: it does not list val/index.json"]
    write(tmp_path / "val/index.json", (together / "train/index.json").read_bytes())
    assert faults_with(split_files=[train, train | {"path": val["path"]}]) == [
        "manifest.json: the entry for val/index.json is not that of a file which describes the shards beside it"
    ]
    write(tmp_path / "val/index.json", index.replace(b"tokens", b"nekots"))
    write(tmp_path / "val/shard.00099.mds", b"")
    assert faults_with() == [
        "val/shard.00099.mds: is not in the manifest",
        "val/index.json: its SHA-256 is not the manifest's",
    ]
    (tmp_path / "val/index.json").unlink()
    assert len(open_dataset(tmp_path, "train")) > 0
    with pytest.raises(DataError, match=r"val/index\.json: missing"):
        open_dataset(tmp_path, "val")


def test_the_index_of_mds_is_replaced_only_if_it_is_ours(tmp_path):
    source, out = write(tmp_path / "in.jsonl", jsonl(sentences(20))), tmp_path / "out"
    write(out / "index.json", "mine")
    with pytest.raises(DataError, match=r'holds "index\.json", which tokenbeam did not write'):
        tokenize(source, SMALL_TOKENIZER, out, format="mds")
    assert (out / "index.json").read_text() == "mine"
    (out / "index.json").unlink()
    tokenize(source, SMALL_TOKENIZER, out, format="mds", shard_tokens=300)
    tokenize(source, SMALL_TOKENIZER, out, format="mds", pack={"length": 64}, overwrite=True)
    assert sorted(data_files(out)) == ["_index/train-00000.arrow", "index.json", "shard.00000.mds"]
    assert find_faults(FinishedDataset(out)) == []
    tokenize(source, SMALL_TOKENIZER, out, format="olmo", overwrite=True)
    assert sorted(data_files(out)) == ["_index/train-00000.arrow", "olmo-00000.csv.gz", "olmo-00000.npy"]


@pytest.mark.parametrize(("name", "pattern"), [("olmo", "*.npy"), ("mds", "*.mds"), ("webdataset", "*.tar")])
def test_plan_knows_each_format_s_size(together, name, pattern):
    steps = [ReadJsonl(together.parent / "in.jsonl"), ByteBPEEncode(SMALL_TOKENIZER, eos=True), WriteDataset("o", name)]
    planned = estimate(JobSpec.of([step.describe() for step in steps], [[0, 1]])).disk_bytes
    assert planned == pytest.approx(sum(path.stat().st_size for path in together.rglob(pattern)), rel=0.1)
