"""Both `verify` and `open_dataset` name the file of a dataset that has been tampered with."""

import json
import os
import random
import shutil

import pytest

from beam_pipelines.__main__ import run
from tests.faults.conftest import SMALL_TOKENIZER
from tests.support.corpora import jsonl, sentences, write
from tests.support.pipelines import manifest_of
from transforms import DataError, open_dataset
from transforms.dataset import FinishedDataset, find_faults


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dataset")
    source = write(folder / "a.jsonl", jsonl(sentences(10, longest=6)) + b"broken\n")
    flags = ["--format", "megatron", "jsonl", "--shard-tokens", 150, "--on-error", "reject"]
    assert (
        run([*map(str, ["tokenize", source, "--tokenizer", SMALL_TOKENIZER, "--output", folder / "out", *flags])]) == 0
    )
    return folder / "out"


@pytest.fixture(params=["with a checksum", "as 0.1.0 wrote it"])
def folder(request, written, tmp_path):
    copy = shutil.copytree(written, tmp_path / "out")
    if "0.1.0" in request.param:
        later = ("checksum", "checked_keys", "launch", "splits", "sources", "filtered", "nulled", "columns_left_out")
        edit(copy, lambda manifest: manifest.update(format_version=1))
        edit(copy, lambda manifest: [manifest.pop(key) for key in later])
    assert find_faults(FinishedDataset(copy)) == []
    return copy


def edit(folder, change):
    manifest = manifest_of(folder)
    change(manifest)
    write(folder / "manifest.json", json.dumps(manifest, indent=1))


def remove_from_both(folder, is_removed):
    gone = [file for file in manifest_of(folder)["files"] if is_removed(file)]
    for file in gone:
        os.remove(folder / file["path"])
    edit(folder, lambda manifest: manifest.update(files=[file for file in manifest["files"] if file not in gone]))


def flip(path):
    content = path.read_bytes()
    write(path, content[:20] + bytes([content[20] ^ 1]) + content[21:])


HARMS = {
    "an extra shard": (lambda out: write(out / "megatron-00007.bin", "ab"), "megatron-00007.bin"),
    "an extra index": (lambda out: write(out / "_index/train-00007.arrow", "ab"), "train-00007.arrow"),
    "a file removed": (
        lambda out: remove_from_both(out, lambda file: file["path"].endswith("1.idx")),
        "megatron-00001.idx",
    ),
    "a format removed": (lambda out: remove_from_both(out, lambda file: file["format"] == "jsonl"), "data-00000.jsonl"),
    "all removed": (lambda out: remove_from_both(out, lambda file: True), "megatron-00000.bin"),
    "another id_type": (lambda out: edit(out, lambda manifest: manifest.update(id_type="uint32")), "manifest.json"),
    "reordered indexes": (lambda out: edit(out, lambda manifest: manifest["indexes"].reverse()), "manifest.json"),
    "no indexes": (lambda out: edit(out, lambda manifest: manifest["indexes"].clear()), "manifest.json"),
    "a missing file": (lambda out: os.remove(out / "data-00001.jsonl"), "data-00001.jsonl"),
    "a cut file": (lambda out: os.truncate(out / "megatron-00001.bin", 10), "megatron-00001.bin"),
    "a changed index": (lambda out: flip(out / "_index/train-00001.arrow"), "train-00001.arrow"),
}


@pytest.mark.parametrize("name", HARMS)
def test_both_name_the_file(cli, folder, name):
    harm, named = HARMS[name]
    harm(folder)
    assert named in cli("verify", folder, status=1)
    with pytest.raises(DataError, match=named):
        list(open_dataset(folder))


def documents_and_sources(folder):
    dataset = open_dataset(folder)
    return [(ids.tolist(), dataset.source(row)["position"]) for row, ids in enumerate(dataset)]


def test_one_bit_flipped_in_the_manifest(folder):
    good, documents = (folder / "manifest.json").read_bytes(), documents_and_sources(folder)
    has_checksum, rng = b"checksum" in good, random.Random(0)
    for at in rng.sample([at for at, byte in enumerate(good) if byte not in b" \n"], 150):
        write(folder / "manifest.json", good[:at] + bytes([good[at] ^ 1 << rng.randrange(8)]) + good[at + 1 :])
        try:
            faults = find_faults(FinishedDataset(folder))
            assert faults or not has_checksum, at
            assert documents_and_sources(folder) == documents, at
            assert not has_checksum, at
        except DataError as error:
            assert str(folder) in str(error), at


def test_a_manifest_may_be_laid_out_anew_and_given_more_keys(written, tmp_path):
    copy = shutil.copytree(written, tmp_path / "out")
    write(copy / "manifest.json", json.dumps(manifest_of(copy) | {"owner": "us"}, sort_keys=True))
    assert find_faults(FinishedDataset(copy)) == []
