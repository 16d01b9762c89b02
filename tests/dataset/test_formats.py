import importlib.metadata
import importlib.util
import json
import struct
import sys
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.faults.conftest import SMALL_TOKENIZER
from tests.support.corpora import jsonl, sentences, write
from tests.support.in_process import write_directly
from tests.support.pipelines import tokenize
from tests.support.vocabularies import loaded
from transforms import ByteBPEEncode, ReadJsonl, WriteDataset, open_dataset
from transforms.outputs.datatrove import si_spelling

ALL = ["megatron", "datatrove", "llmc", "bin", "parquet", "jsonl"]
E = [[15496, 995, 50256], [64, 50256]]


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    tokenize(
        write(folder / "in.jsonl", jsonl(["Hello world", "a"])), "openai-community/gpt2", folder / "out", format=ALL
    )
    return folder / "out"


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """A dataset whose EOS is past 65,535."""
    folder, model = tmp_path_factory.mktemp("wide"), json.loads(SMALL_TOKENIZER.read_text())
    (eos,), vocabulary = model["added_tokens"], model["model"]["vocab"]
    vocabulary |= {f"unused{number}": number for number in range(len(vocabulary), 66_000)}
    eos["id"] = len(vocabulary)
    source, path = write(folder / "in.jsonl", jsonl(sentences(50))), write(folder / "tokenizer.json", json.dumps(model))
    write_directly(ReadJsonl(source), ByteBPEEncode(path, eos=True), WriteDataset(folder / "out", ALL))
    documents = loaded(path).encode_batch(sentences(50), eos=True).to_pylist()
    assert max(map(max, documents)) > 65535
    return folder / "out", documents


def test_the_bytes_of_the_example(example):
    ids = struct.pack("<5H", *E[0], *E[1])
    index = (
        "4d4d49444944580000 0100000000000000 08 0200000000000000 0300000000000000 03000000 02000000 "
        "0000000000000000 0600000000000000 0000000000000000 0100000000000000 0200000000000000"
    )
    expected = {
        "megatron-00000.bin": ids,
        "megatron-00000.idx": bytes.fromhex(index),
        "datatrove-00000.ds": ids,
        "datatrove-00000.ds.index": struct.pack("<2Q", 3, 5),
        "datatrove-00000.ds.metadata": b"openai-community/gpt2|2\n5\n5.00 T",
        "llmc-00000.bin": struct.pack("<256i", 20240520, 1, 5, *[0] * 253) + ids,
        "tokens-00000.bin": ids,
    }
    assert {name: (example / name).read_bytes() for name in expected} == expected


def megatron_documents(prefix):
    """megatron-core's own reader, with its imports of PyTorch and of the rest of Megatron stood in for."""
    path = importlib.metadata.distribution("megatron-core").locate_file("megatron/core/datasets/indexed_dataset.py")
    names = ("core", "core.datasets", "core.datasets.object_storage_utils", "core.msc_utils", "core.utils")
    stand_ins = {name: mock.MagicMock() for name in ("torch", "megatron", *(f"megatron.{module}" for module in names))}
    stand_ins["megatron.core.datasets.object_storage_utils"].is_object_storage_path.return_value = False
    stand_ins["torch"].utils.data.Dataset = object
    stand_ins["megatron.core.msc_utils"].MultiStorageClientFeature.is_enabled.return_value = False
    spec = importlib.util.spec_from_file_location("indexed_dataset", path)
    with mock.patch.dict(sys.modules, stand_ins):
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    dataset = module.IndexedDataset(str(prefix))
    assert dataset.document_indices.tolist() == list(range(len(dataset) + 1))
    return [dataset[row].tolist() for row in range(len(dataset))]


def test_megatron_core_reads_it(example, wide):
    assert megatron_documents(example / "megatron-00000") == E
    assert megatron_documents(wide[0] / "megatron-00000") == wide[1]


def test_datatrove_s_writer_gives_the_same_bytes(example, wide, tmp_path):
    from datatrove.pipeline.tokens.tokenizer import TokenizedFile

    for folder, documents, width in ((example, E, 2), (*wide, 4)):
        name = open_dataset(folder).manifest["tokenizer"]["name"]
        writer = TokenizedFile(
            str(tmp_path), "theirs.ds", token_size=width, tokenizer_name_or_path=name, save_final_metadata=True
        )
        for document in documents:
            writer.write(document, None)
        writer.close()
        for extension in (".ds", ".ds.index", ".ds.metadata"):
            assert (folder / f"datatrove-00000{extension}").read_bytes() == (
                tmp_path / f"theirs{extension}"
            ).read_bytes()


def test_counts_are_spelled_as_datatrove_spells_them():
    import humanize

    for count in [
        *range(1, 1200),
        *(10**power + offset for power in range(4, 15) for offset in (-5001, -500, -5, -1, 0, 12345)),
    ]:
        assert si_spelling(count) + "T" == humanize.metric(count, unit="T")


def test_wide_llmc_and_bin(wide):
    ids = [token for document in wide[1] for token in document]
    assert np.fromfile(wide[0] / "llmc-00000.bin", "<i4").tolist() == [20240801, 7, len(ids), *[0] * 253, *ids]
    assert np.fromfile(wide[0] / "tokens-00000.bin", "<u4").tolist() == ids


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_one_schema_for_all_shards_that_others_open(tmp_path, small_work_units, format):
    import datasets
    import duckdb
    import polars

    rows = [{"text": text, "n": n, "mixed": n} for n, text in enumerate(sentences(100))]
    rows += [{"text": text, "n": 0.5, "mixed": {"k": 1}, "late": "x"} for text in sentences(100)]
    reader, encoder = ReadJsonl(write(tmp_path / "in.jsonl", jsonl(rows))), ByteBPEEncode(SMALL_TOKENIZER, eos=True)
    write_directly(reader, encoder, WriteDataset(tmp_path / "out", format, shard_tokens=8000))
    files = sorted(map(str, (tmp_path / "out").glob(f"*.{format}")))
    assert len(files) > 2
    assert duckdb.sql(f"select count(*), count(late), sum(n) from '{tmp_path}/out/*.{format}'").fetchall() == [
        (200, 100, 5000)
    ]
    if format == "jsonl":
        written = [json.loads(line) for file in files for line in open(file)]  # noqa: SIM115
        assert [{name: line[name] for name in rows[-1]} for line in written] == [{"late": None} | row for row in rows]
        assert sum(len(polars.read_ndjson(file, schema={"text": polars.String})) for file in files) == 200
        return
    assert len({pq.read_schema(file) for file in files}) == 1
    assert polars.read_parquet(files)["text"].to_list() == [row["text"] for row in rows]
    opened = datasets.Dataset.from_parquet(files, cache_dir=str(tmp_path / "cache"))
    assert (len(opened), opened[0]["late"], opened[199]["input_ids"][-1]) == (200, None, 261)


def test_datasets_opens_jsonl(example, tmp_path):
    import datasets

    assert (
        list(datasets.Dataset.from_json(str(example / "data-00000.jsonl"), cache_dir=str(tmp_path))["input_ids"]) == E
    )


def test_a_large_integer_stays_exact_beside_another_batch_s_float(tmp_path, small_work_units):
    rows = [{"n": 2**53 + 1}, *[{"n": 1}] * 500, {"n": 0.5}]
    write_directly(ReadJsonl(write(tmp_path / "in.jsonl", jsonl(rows))), WriteDataset(tmp_path / "out", "jsonl"))
    assert [json.loads(line) for line in (tmp_path / "out/data-00000.jsonl").read_text().splitlines()] == rows
