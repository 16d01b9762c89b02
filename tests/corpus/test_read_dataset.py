import json
import shutil
import tarfile

import pyarrow.parquet as pq
import pytest

from beam_pipelines.__main__ import run as run_command
from tests.corpus.model import listed, written
from tests.faults.conftest import SMALL_TOKENIZER
from tests.support.corpora import jsonl, read, sentences, tar, write
from tests.support.pipelines import manifest_of, run
from transforms import ConfigError, DataError, ReadDataset, ToRows, WriteDataset
from transforms.outputs import FORMAT_NAMES

RELEASED = SMALL_TOKENIZER.parent
TEXTS = {"web": sentences(80), "code": sentences(40, seed=1)}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Two sources in every format: as documents, and shuffled and packed."""
    folder = tmp_path_factory.mktemp("made")
    flags = [f"--source={name}={write(folder / f'{name}.jsonl', jsonl(texts))}" for name, texts in TEXTS.items()]
    flags += [f"--tokenizer={SMALL_TOKENIZER}", "--split=val=0.2", "--shard-tokens=4000", "--format", *FORMAT_NAMES]
    assert run_command(["tokenize", *flags, f"--output={folder}/whole"]) == 0
    assert run_command(["tokenize", *flags, f"--output={folder}/packed", "--pack=64", "--shuffle=1"]) == 0
    return folder


def with_only(format, dataset, folder):
    """A copy with one format. Like that of release 0.1.0, its manifest has no checksum."""
    manifest = manifest_of(shutil.copytree(dataset, folder))
    for file in manifest["files"]:
        if file["format"] != format:
            (folder / file["path"]).unlink()
    if format != "mds":
        for file in manifest.pop("split_files"):
            (folder / file["path"]).unlink()
    manifest["files"] = [file for file in manifest["files"] if file["format"] == format]
    manifest["config"][-1]["config"]["format"] = format
    manifest["format_version"] = 1
    for key in ("checksum", "launch"):
        del manifest[key]
    write(folder / "manifest.json", json.dumps(manifest))
    return folder


@pytest.mark.parametrize("name", ["whole", "packed"])
@pytest.mark.parametrize("format", FORMAT_NAMES)
def test_every_format_gives_its_documents_and_shows_its_damage(made, tmp_path, small_work_units, format, name):
    folder = with_only(format, made / name, tmp_path / "copy")
    found = read(ReadDataset(folder))
    assert found.column("input_ids") == [ids for _, ids in written(made / name)]
    lines = [line for batch in found.batches for line in batch.provenance["origin_position"].to_pylist()]
    assert lines == [line for (_, line), _ in written(made / name)]
    assert ("text" in found.rows[0]) == (name == "whole" and format in ("parquet", "jsonl", "webdataset"))

    shard = ReadDataset(folder).part().files[0]
    with open(shard.path, "r+b") as stream:
        stream.seek(shard.size // 2)
        changed = stream.read(1)[0] ^ 1
        stream.seek(shard.size // 2)
        stream.write(bytes([changed]))
    with pytest.raises(DataError, match=f"{shard.path} is damaged"):
        read(ReadDataset(folder))


def test_another_format_keeps_splits_sources_and_places(made, cli, tmp_path):
    printed = cli("tokenize", made / "packed", "--output", "out", "--format", "llmc")
    for split in ("train", "val"):
        assert written(tmp_path / "out", split) == written(made / "packed", split)
    sources = manifest_of(tmp_path / "out")["sources"]
    assert [(it["name"], it["read"]) for it in sources] == [("web", 80), ("code", 40)]
    assert manifest_of(tmp_path / "out")["tokenizer"] == manifest_of(made / "packed")["tokenizer"]
    assert "read 120 = written 120" in printed
    assert "match their source" in cli("verify", "out", "--resample", 120)


def test_next_week_s_files_and_then_a_remix(made, tokenize, cli, tmp_path, small_work_units):
    new = write(tmp_path / "new.jsonl", jsonl([*sentences(30, seed=2), *TEXTS["web"][:20]]))
    printed = tokenize(made / "packed", "--source=web=new.jsonl", "--dedup", "--split=val=0.2", out="more")
    assert "read 170 = written 150 + filtered 20" in printed
    assert listed(tmp_path / "more", "duplicates") == [
        ((str(new), 30 + line), (str(made / "web.jsonl"), line)) for line in range(1, 21)
    ]
    for split in ("train", "val"):
        old = written(made / "packed", split)
        assert written(tmp_path / "more", split)[: len(old)] == old

    cli("tokenize", "more", "--output=out", "--mix=web=1", "--mix=code=1", "--max-repeats=2", "--shuffle=1", "--pack=9")
    assert sorted(written(tmp_path / "out", "val")) == sorted(written(tmp_path / "more", "val"))
    train = written(tmp_path / "out", "train")
    assert all(document in written(tmp_path / "more", "train") for document in train[::20])
    assert [round(it["share"], 1) for it in manifest_of(tmp_path / "out")["sources"]] == [0.5, 0.5]
    again = next(n for n, document in enumerate(train) if document in train[:n])
    shown = cli("show", "out", "--token", sum(len(ids) for _, ids in train[:again]))
    assert f"source: {made}/code.jsonl, line {train[again][0][1]}\n" in shown


def test_one_split_with_its_columns_under_a_new_name(made, tmp_path):
    reader = ReadDataset(made / "whole", "val", source="held", rename={"text": "body"})
    (manifest,) = run(reader, WriteDataset("out", "parquet"))
    assert written(tmp_path / "out", "train") == written(made / "whole", "val")
    assert pq.read_table("out/data-00000.parquet").column_names == ["body", "input_ids"]
    assert ([it["name"] for it in manifest["sources"]], manifest["text_column"]) == (["held"], "body")


def test_images_pass_from_tar_to_tar_and_on_through_a_dataset(tokenize, cli, tmp_path):
    members = {}
    for n, caption in enumerate(["one", "two", "one", "six"]):
        members |= {f"{n}.txt": f"\ufeff{caption}".encode(), f"{n}.jpg": bytes([255, n]), f"{n}.json": b" {}\n"}
    tokenize(write(tmp_path / "a.tar", tar(*members.items())), "--format=webdataset", "--dedup", out="first")
    cli("tokenize", "first", "--output=out", "--format=webdataset", "--shuffle=1")
    for name in ("first", "out"):
        with tarfile.open(f"{name}/data-00000.tar") as archive:
            found = {it.name: archive.extractfile(it).read() for it in archive}
        assert [len(found.pop(f"{n}.input_ids.npy")) > 64 for n in (0, 1, 3)] == [True] * 3
        assert found == {member: content for member, content in members.items() if not member.startswith("2.")}
    assert sorted(place for place, _ in written(tmp_path / "out")) == [(str(tmp_path / "a.tar"), n) for n in "013"]


def test_a_dataset_of_the_first_release_joins_new_text(tokenize, cli, tmp_path):
    old = shutil.copytree(RELEASED / "archive", tmp_path / "old")
    tokenize(old, write(tmp_path / "a.jsonl", jsonl(["new"])), "--split", "val=0.25")
    assert len(written(tmp_path / "out")) == len(written(old)) + 1
    assert all(document in written(tmp_path / "out") for document in written(old))
    assert "verifies" in cli("verify", "out")


def test_text_is_tokenized_again_if_other_ids_are_wanted(made, tokenize, tmp_path):
    with_only("parquet", made / "whole", tmp_path / "copy")
    tokenize("copy", "--no-eos")
    assert [ids for _, ids in written(tmp_path / "out")] == [ids[:-1] for _, ids in written(made / "whole")]


def test_other_data_in_a_dataset_s_folder_is_never_passed_over(made, tokenize, tmp_path):
    write(shutil.copytree(made / "packed", tmp_path / "copy") / "notes.txt", "mine")
    assert "read 120 = written 120" in tokenize("copy", out="first")
    write(with_only("megatron", made / "packed", tmp_path / "other") / "new.jsonl", jsonl(["new"]))
    assert "new.jsonl is other data" in tokenize("other", status=2)


def test_what_cannot_be_joined_is_refused(made, tokenize, cli, tmp_path, gpt2):
    text = write(tmp_path / "a.jsonl", jsonl(["new"]))
    cli("tokenize", text, "--tokenizer", gpt2, "--output", "other")
    assert "Different tokenizers are behind" in cli("tokenize", made / "packed", "other", "--output", "out", status=2)
    assert "Different tokenizers are behind" in tokenize("other", status=2)
    assert "have no BOS and EOS 261, and those of this command have no BOS and no EOS" in tokenize(
        made / "packed", text, "--no-eos", status=2
    )
    assert "--tokenizer is needed for" in cli("tokenize", "other", text, "--output", "out", status=2)
    assert "--decontaminate needs text" in tokenize(made / "packed", "--decontaminate", text, status=2)
    assert "replace its own input" in cli("tokenize", "other", "--output", "other", "--overwrite", status=1)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (lambda made: [ReadDataset(made)], "has no manifest.json: it is no dataset"),
        (lambda made: [ReadDataset(made / "packed", "test")], 'has no split "test". It has "train", "val"'),
        (lambda made: [ReadDataset(made / "packed"), ToRows(), WriteDataset("out")], 'would mix "val" into train'),
        (lambda made: [ReadDataset(made / "packed"), WriteDataset("out", dedup={"by": "text"})], "gives only ids"),
    ],
)
def test_mistakes(made, steps, message):
    with pytest.raises(ConfigError, match=message):
        run(*steps(made))
