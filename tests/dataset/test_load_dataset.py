"""`datasets.load_dataset(folder)` gives the data, with its splits."""

import datasets
import pytest

from tests.faults.conftest import SMALL_TOKENIZER, tokenize
from tests.support.corpora import jsonl, sentences, write
from tests.support.in_process import write_directly
from transforms import ByteBPEEncode, ReadJsonl, WriteDataset, open_dataset

__all__ = ["tokenize"]

CARD = ".huggingface.yaml"


@pytest.fixture
def load(tmp_path):
    def call(folder, *config, column="input_ids"):
        splits = datasets.load_dataset(str(folder), *config, cache_dir=str(tmp_path / "cache"))
        return {name: [row[column] for row in split] for name, split in splits.items()}

    return call


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "a.jsonl", jsonl(sentences(40)) + b"broken\n")


@pytest.mark.parametrize(
    ("formats", "configs", "column"),
    [
        (["megatron", "jsonl", "megatron_bridge", "trl", "parquet"], [[], ["trl"], ["megatron_bridge"]], "input_ids"),
        (["trl"], [[]], "input_ids"),
        (["mds", "webdataset", "jsonl"], [[]], "input_ids"),
        (["webdataset"], [[]], "input_ids.npy"),
    ],
)
def test_each_split_has_its_own_rows(load, source, tmp_path, formats, configs, column):
    splits = {"train": "train", "val": "val", "test": "test", "no": "no", "held_out": "held-out"}
    out, split = tmp_path / "out", {"fractions": dict.fromkeys(list(splits.values())[1:], 0.15)}
    writer = WriteDataset(out, formats, split=split, shard_tokens=1000)
    write_directly(ReadJsonl(source, on_error="reject"), ByteBPEEncode(SMALL_TOKENIZER, eos=True), writer)
    expected = {theirs: [ids.tolist() for ids in open_dataset(out, ours)] for theirs, ours in splits.items()}
    for config in configs:
        assert load(out, *config, column=column) == expected


def test_no_cache_gives_the_rows_of_another_dataset(load, tmp_path):
    for parent, text in [("a", "first"), ("b", "other"), ("a", "newer")]:
        reader = ReadJsonl(write(tmp_path / "in.jsonl", jsonl([text])))
        write_directly(reader, WriteDataset(tmp_path / parent / "out", format="parquet", overwrite=True))
        assert load(tmp_path / parent / "out", column="text") == {"train": [text]}


def test_the_card_is_ours_and_a_readme_is_the_user_s(tokenize, load, source, tmp_path, cli):
    readme = write(tmp_path / "out/README.md", mine := "---\nlicense: mit\n---\nMine.\n")
    out, flags = readme.parent, [source, "--on-error", "reject", "--format", "parquet"]
    tokenize(*flags)
    tokenize(*flags, out="elsewhere")
    assert (out / CARD).read_bytes() == (tmp_path / "elsewhere" / CARD).read_bytes()
    assert len(load(out)["train"]) == 40

    (tmp_path / "elsewhere" / CARD).unlink()
    assert len(open_dataset(tmp_path / "elsewhere")) == 40
    assert f"{CARD}: missing" in cli("verify", tmp_path / "elsewhere", status=1)

    tokenize(source, "--on-error", "reject", "--overwrite")
    assert (readme.read_text(), (out / CARD).exists()) == (mine, False)
