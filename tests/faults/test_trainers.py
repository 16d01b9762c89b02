"""What the summary prints for a trainer is what that trainer needs."""

import argparse
import dataclasses
import importlib.metadata
import json
import shlex
import sys
import types
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tests.faults.conftest import SMALL_TOKENIZER
from tests.support.corpora import jsonl, sentences, write
from tests.support.in_process import write_directly
from tests.support.pipelines import manifest_of
from transforms import ByteBPEEncode, ReadJsonl, WriteDataset
from transforms.data.tokens import LossMask, TokenColumns, TokenizerInfo
from transforms.outputs import format_named, megatron
from transforms.outputs.ids_format import RowLengths
from transforms.outputs.shard_format import ShardInfo, TrainerPaths, WrittenShard
from transforms.writer.output import OutputSpec

SPLITS = ("train", "valid", "test")
SAMPLES = 3000  # several passes over the data


def printed_arguments(summary):
    (line,) = (line for line in summary.splitlines() if line.startswith("Megatron"))
    parser = argparse.ArgumentParser()
    for flag in ("data-path", *(f"{split}-data-path" for split in SPLITS)):
        parser.add_argument(f"--{flag}", nargs="*")
    parser.add_argument("--split")
    parser.add_argument("--data-cache-path")
    parser.add_argument("--per-split-data-args-path", type=Path)
    parser.add_argument("--eval-iters", type=int, default=100)
    return parser.parse_args(shlex.split(line.removeprefix("Megatron: ")))


def built_by_megatron(given):
    """megatron-core's own blends and datasets. PyTorch is stood in for, since they take only a base class from it."""
    per_split = [getattr(given, f"{split}_data_path") for split in SPLITS]
    if given.per_split_data_args_path:
        stored = json.loads(given.per_split_data_args_path.read_text())
        per_split = [stored[split] for split in SPLITS]
    core = types.ModuleType("megatron.core")  # without its __init__, which imports all of it
    core.__path__ = [str(importlib.metadata.distribution("megatron-core").locate_file("megatron/core"))]
    torch = mock.MagicMock(**{"distributed.is_initialized.return_value": False, "distributed.get_rank.return_value": 0})
    torch.utils.data.Dataset = object
    unused = {f"megatron.core.{name}": mock.MagicMock() for name in ("utils", "tokenizers")}
    with mock.patch.dict(sys.modules, {**unused, "torch": torch, "megatron.core": core}):
        from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
        from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
        from megatron.core.datasets.utils import get_blend_from_list

        config = GPTDatasetConfig(
            random_seed=1,
            sequence_length=16,
            path_to_cache=given.data_cache_path,
            split=given.split,
            blend=get_blend_from_list(given.data_path),
            blend_per_split=list(map(get_blend_from_list, per_split)) if any(per_split) else None,
            tokenizer=types.SimpleNamespace(vocab_size=1000, eod=0, unique_identifiers={}),
            reset_position_ids=False,
            reset_attention_mask=False,
            eod_mask_loss=False,
        )
        return BlendedMegatronDatasetBuilder(GPTDataset, [SAMPLES] * 3, lambda: True, config).build()


@pytest.mark.parametrize(
    ("options", "most_on_a_line", "splits"),
    [
        ({}, 100, ["train", None, None]),
        ({"shard_tokens": 2000}, 100, ["train", None, None]),
        ({"shard_tokens": 2000, "split": {"fractions": {"val": 0.4}}}, 100, ["train", "val", None]),
        ({"split": {"fractions": {"test": 0.2, "validation": 0.2}}}, 100, ["train", "validation", "test"]),
        ({"shard_tokens": 2000, "split": {"fractions": {"test": 0.2}}}, 2, ["train", None, "test"]),
    ],
)
def test_megatron_reads_each_split_whole_and_for_as_long_as_asked(
    cli, tmp_path, monkeypatch, options, most_on_a_line, splits
):
    monkeypatch.setattr(megatron, "MOST_ON_A_COMMAND_LINE", most_on_a_line)
    reader = ReadJsonl(write(tmp_path / "a.jsonl", jsonl(sentences(80))))
    write_directly(reader, ByteBPEEncode(SMALL_TOKENIZER, eos=True), WriteDataset(tmp_path / "my out", **options))
    given = printed_arguments(cli("show", tmp_path / "my out"))
    assert (given.eval_iters == 0) == (splits[1] is None)
    assert (given.per_split_data_args_path is not None) == (most_on_a_line == 2)
    files = [file for file in manifest_of(tmp_path / "my out")["files"] if file["path"].endswith(".bin")]
    for split, built in zip(splits, built_by_megatron(given), strict=True):
        expected = [file for file in files if file["split"] == split]
        parts = getattr(built, "datasets", [built]) if built else []
        found = [(f"{part.dataset_path}.bin", len(part.indices)) for part in parts]
        assert found == [(f"{tmp_path}/my out/{file['path']}", file["rows"]) for file in expected]
        assert not built or len(built) >= SAMPLES
        if len(parts) > 1:
            tokens = np.array([file["tokens"] for file in expected])
            assert built.weights == pytest.approx(tokens / tokens.sum())


def test_no_cache_outlives_its_dataset(tokenize, tmp_path):
    def documents_trained_on(given):
        return len(set(built_by_megatron(given)[0].document_index))

    old = printed_arguments(tokenize(write(tmp_path / "a.jsonl", jsonl(sentences(40)))))
    assert documents_trained_on(old) == 40
    summary = tokenize(write(tmp_path / "a.jsonl", jsonl(sentences(80))), "--overwrite")
    new = printed_arguments(summary)
    assert manifest_of(tmp_path / "out")["run"] in new.data_cache_path
    assert documents_trained_on(new) == documents_trained_on(old) == 80


def test_maxtext_gets_its_splits_its_cache_and_the_eos(tokenize, tmp_path):
    summary = tokenize(write(tmp_path / "a.jsonl", jsonl(sentences(40))), "--split", "dev=0.2", "--split", "test=0.2")
    cache, out = printed_arguments(summary).data_cache_path, tmp_path / "out"
    assert dict(word.split("=", 1) for word in shlex.split(summary.partition("MaxText: ")[2])) == {
        "dataset_type": "grain",
        "grain_file_type": "mmap_npy",
        "mmap_eod_id": str(manifest_of(out)["tokenizer"]["eos"]),
        "grain_train_files": f"{cache}/train|{out}/train",
        "grain_eval_files": f"{cache}/eval|{out}/dev",
    }


def arguments_for(folder, *sizes, split="train"):
    infos = {size: shard_of(tokens=size) for size in set(sizes)}
    shards = [WrittenShard(f"{folder}/{n}", split if n else "train", infos[size]) for n, size in enumerate(sizes)]
    return megatron.megatron_arguments(shards, TrainerPaths(f"{folder}/arguments.json", f"{folder}/c/run"))


def test_what_megatron_cannot_read():
    assert "at most 32,766 shards" in arguments_for("/out", *[9] * 32_767).warnings[0]
    assert "ulimit -n" in arguments_for("/out", *[9] * 32_766).warnings[0]
    in_gcs = arguments_for("gs://bucket/out", 9)
    assert (in_gcs.words, "cannot read gs://" in in_gcs.warnings[0]) == ([], True)
    caches = "--data-cache-path megatron-cache/run --object-storage-cache-path megatron-cache/run"
    assert " ".join(arguments_for("s3://bucket/out", 9).words).endswith(f"{caches} --no-mmap-bin-files")
    for left_out in (arguments_for("/out", 9, 1), arguments_for("/out", 9, 9, split="probe")):
        assert left_out.words[:3] == ["--data-path", "/out/0", "--split"]
        assert left_out.warnings[0].startswith("The arguments leave out")


def shard_of(id_type="uint16", tokens=9, name="org/model", location=None):
    tokenizer = TokenizerInfo(name, location or name, None, "", "compiled", 9, id_type, None, 0)
    return ShardInfo(TokenColumns("input_ids", tokenizer=tokenizer), np.dtype(id_type), tokens)


def code_for(name, shard):
    found = format_named(name).trainer_arguments([WrittenShard("/out/0", "train", shard)], TrainerPaths("", ""))
    return [line for arguments in found for line in arguments.code]


def test_loaders_of_16_bit_ids():
    assert format_named("llmc").warnings(shard_of(tokens=2**30 - 512)) == format_named("bin").warnings(shard_of()) == []
    assert "16-bit ids" in format_named("llmc").warnings(shard_of("uint32"))[0]
    assert OutputSpec("", ("llmc",), shard_tokens=2**40, shard_bytes=2**40).limits[1] == 2**31 - 1024
    assert code_for("bin", shard_of()) == []
    assert code_for("bin", shard_of("uint32")) == ["data = np.memmap(path, dtype=np.uint32, mode='r')"]


def test_the_line_that_applies_the_mask_of_mds():
    shard = shard_of()
    assert code_for("mds", shard) == []
    (line,) = code_for("mds", dataclasses.replace(shard, tokens=shard.tokens.with_mask(LossMask("loss_mask"))))
    exec(line, names := {"np": np, "sample": {"tokens": np.int32([7, 8]), "loss_mask": np.int8([0, 1])}})
    assert names["labels"].tolist() == [-100, 8]


@pytest.mark.parametrize(
    ("name", "location", "written", "warning"),
    [
        ("org/model", None, "org/model", None),
        ("org/model@v2", None, "org/model", "cannot load a revision"),
        ("models/a@b", "/data/models/a@b", "models/a@b", None),
        ("tokenizer.json", "/data/tokenizer.json", "tokenizer.json", "by its folder"),
    ],
)
def test_the_name_that_nanotron_loads(name, location, written, warning):
    shard, format = shard_of(name=name, location=location), format_named("datatrove")
    with RowLengths.collecting() as rows:
        assert b"".join(format.side_files(shard, rows)[".ds.metadata"]).startswith(f"{written}|2\n".encode())
    assert [warning in found for found in format.warnings(shard)] == ([True] if warning else [])


def test_a_warning_comes_before_the_work_and_in_the_summary(tokenize, tmp_path):
    first, reading, *summary = tokenize(write(tmp_path / "a.jsonl", jsonl("a")), "--format", "datatrove").splitlines()
    assert first.startswith("Warning: nanotron")
    assert reading.startswith("Reading")
    assert first in summary
