"""Datasets that a release wrote still open whole, and the same jobs still write the same files."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tokenizers import Tokenizer

from tests.release.write_datasets import FIRST_FORMATS, JOBS, LATER_FORMATS, arguments
from tests.support.corpora import read
from tests.support.pipelines import data_files, manifest_of, rejects_of
from transforms import ReadDataset, open_dataset
from transforms.dataset import FinishedDataset
from transforms.dataset.manifest import checksum_of

STORED = Path(__file__).with_name("datasets")
RELEASES = sorted(path.name for path in STORED.iterdir())
DATASETS = [(release, job) for release in RELEASES for job in JOBS if (STORED / release / job).exists()]
WRITTEN_IN = "/data/example"
NEW_IN_THE_INDEX = ("part", "question_hash")


def save(folder, manifest):
    if "checksum" in manifest:
        manifest["checksum"] = checksum_of({"checked_keys": [key for key in manifest if key != "checksum"]} | manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.fixture
def kept(release, tmp_path, monkeypatch):
    """A copy whose manifests name the copied inputs."""
    folder = shutil.copytree(STORED / release, tmp_path / "example")
    for path in folder.glob("*/manifest.json"):
        save(path.parent, json.loads(path.read_text().replace(WRITTEN_IN, str(folder))))
    monkeypatch.chdir(folder)
    return folder


def documents_of(folder):
    """The ids and the source of each document, by split."""
    splits = {index["split"]: open_dataset(folder, index["split"]) for index in manifest_of(folder)["indexes"]}
    return {
        name: sorted((ids.tolist(), *map(str, split.source(row).values())) for row, ids in enumerate(split))
        for name, split in splits.items()
    }


def test_both_versions_and_every_format_are_kept():
    manifests = [manifest_of(STORED / release / job) for release, job in DATASETS if release == "0.2.0"]
    found = {(manifest["format_version"], file["format"]) for manifest in manifests for file in manifest["files"]}
    assert found == {(version, format) for version in (1, 2) for format in FIRST_FORMATS + LATER_FORMATS}


@pytest.mark.parametrize(("release", "job"), DATASETS)
def test_it_verifies_and_is_reported_on_and_read_as_it_is(cli, tmp_path, release, job):
    folder = STORED / release / job
    assert "verifies" in cli("verify", folder)
    assert open_dataset(folder).manifest == manifest_of(folder)
    has_rejects = "in/stories.jsonl" in " ".join(JOBS[job])
    assert ("stories.jsonl, line 6: broken JSON at byte 2" in cli("rejects", folder)) == has_rejects

    cli("report", folder, "--output", tmp_path / "report.html", "--tokenizer", STORED / release / "tokenizer.json")
    assert f"{manifest_of(folder)['counts']['tokens']:,}" in (tmp_path / "report.html").read_text()
    assert read(ReadDataset(folder)).column("input_ids") == [ids.tolist() for ids in open_dataset(folder)]


@pytest.mark.parametrize("name", ["0.1.0/arranged", "0.1.0/archive", "0.2.0/mixed", "0.2.0/chats", "0.2.0/reread"])
def test_it_is_remixed_with_its_splits_and_places(cli, tmp_path, name):
    folder = STORED / name
    cli("tokenize", "--source", f"all={folder}", "--mix", "all=1", "--format", "trl", "--output", tmp_path / "out")
    assert documents_of(tmp_path / "out") == documents_of(folder)


def test_a_manifest_of_version_2_may_be_given_more_keys_but_not_changed(cli, tmp_path):
    folder = shutil.copytree(STORED / "0.2.0/mixed", tmp_path / "mixed")
    manifest = manifest_of(folder) | {"owner": "us"}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert "verifies" in cli("verify", folder)
    (folder / "manifest.json").write_text(json.dumps(manifest | {"ordered": False}))
    assert "changed since it was written" in cli("verify", folder, status=1)


@pytest.mark.parametrize(
    ("release", "job", "format"),
    [(*dataset, word) for dataset in DATASETS for word in JOBS[dataset[1]] if word in FIRST_FORMATS + LATER_FORMATS],
)
def test_each_format_gives_the_ids_of_its_source(kept, job, format):
    manifest, whole = manifest_of(kept / job), documents_of(kept / job)
    manifest["files"] = [file for file in manifest["files"] if file["format"] == format]
    manifest["split_files"] = manifest.get("split_files", []) if format == "mds" else []
    manifest["config"][-1]["config"]["format"] = format
    save(kept / job, manifest)
    assert documents_of(kept / job) == whole
    assert sum(map(len, whole.values())) == manifest["counts"]["written"]

    lines, reference = (kept / "in/stories.jsonl").read_bytes().splitlines(), Tokenizer.from_file("tokenizer.json")
    documents = open_dataset(kept / job)
    for row, ids in enumerate(documents):
        if (source := documents.source(row))["file"].endswith("stories.jsonl"):
            text = json.loads(lines[source["position"] - 1])["text"]
            assert ids.tolist() == reference.encode(f"{text}<|endoftext|>").ids


@pytest.mark.parametrize("release", RELEASES)
def test_it_is_shown(cli, kept):
    assert "read 28 = written 24 + filtered 1 + rejected 3" in cli("show", "arranged")
    assert f"source: {kept}/in/stories.jsonl, line 10\nStory 5: " in cli("show", "plain", "--row", 5)
    assert 'captions.tar, sample "picture-0"\n' in cli("show", "archive", "--token", 1)
    assert "\n>>>S<<<tory " in cli("show", "arranged", "--split", "val", "--token", 0)


@pytest.mark.parametrize("job", ["plain", "arranged", "archive"])
def test_upgrading_works_out_what_the_next_release_recorded(job):
    first, next_one = (FinishedDataset(STORED / release / job).manifest for release in ("0.1.0", "0.2.0"))
    for key in ("text_column", "splits", "split_rule", "pack_method", "pack_rows", "pack_waste", "exact_counts"):
        assert getattr(first, key) == getattr(next_one, key), key
    assert [(route.steps, route.files) for route in first.routes] == [([0, 1], 1)]
    (source,) = first.sources
    assert source.train_tokens == sum(map(len, open_dataset(STORED / "0.1.0" / job, "train")))
    assert sum(filtered.records for filtered in first.filtered) == first.counts.filtered
    assert first.launch == first.run


@pytest.mark.parametrize("is_exact", [True, False])
def test_counts_that_are_only_the_net_change_say_so(cli, tmp_path, monkeypatch, is_exact):
    monkeypatch.chdir(tmp_path)
    manifest = manifest_of(shutil.copytree(STORED / "0.2.0/plain", tmp_path / "plain"))
    if not is_exact:
        manifest["filtered"][0]["step"] = "other transforms"
    save(tmp_path / "plain", manifest)
    cli("report", "plain")
    shown = json.loads(cli("show", "plain", "--json"))
    assert shown["exact_counts"] == is_exact
    for text in (cli("show", "plain"), str(shown["warnings"]), (tmp_path / "plain-report.html").read_text()):
        assert ("so filtered and added are only the net change." in text) != is_exact


def comparable(name, content):
    """Arrow writes its own version into some files, and may compress them differently."""
    if name.endswith(".parquet"):
        return pq.read_table(pa.BufferReader(content))
    if name.endswith(".arrow"):
        index = pa.ipc.open_file(content).read_all()
        return index.drop_columns([name for name in NEW_IN_THE_INDEX if name in index.column_names])
    return content


@pytest.mark.parametrize(("release", "job"), DATASETS)
def test_it_is_resampled_and_the_same_job_replaces_it_with_the_same_files(cli, kept, release, job):
    assert "match their source" in cli("verify", job, "--resample", 100)
    assert "It differs in the tokenbeam version" in cli(*arguments(job, job), status=2)
    cli(*arguments(job, job), "--overwrite")
    assert "verifies" in cli("verify", job)
    naming_paths = ("rejects/", "duplicates/", "contaminated/", "filtered/")
    if job == "mixed":  # its rows have the column file_path
        naming_paths += ("train/data-", "val/data-")
    old, new = (
        {name: comparable(name, content) for name, content in files.items() if not name.startswith(naming_paths)}
        for files in (data_files(STORED / release / job), data_files(kept / job))
    )
    if release in ("0.1.0", "0.2.0"):
        new.pop(".huggingface.yaml", None)
    assert new == old
    for before, now in zip(rejects_of(STORED / release / job), rejects_of(kept / job), strict=True):
        before["file"] = before["file"].replace(WRITTEN_IN, str(kept))
        assert {key: now[key] for key in before} == before
    assert manifest_of(STORED / release / job).keys() <= manifest_of(kept / job).keys()


@pytest.mark.parametrize("release", ["0.2.0"])
def test_old_chats_have_no_question_and_no_choice_about_their_length(cli, kept):
    assert "--too-long reject" in cli("tokenize", "chats", "--chat", "--pack", 8, "--output", "short", status=1)
    both = ["tokenize", "chats", "in/chats.jsonl", "--chat", "--template", "in/template.jinja", "--split", "val=0.5"]
    both += ["--tokenizer", "tokenizer.json", "--output", "both"]
    assert "does not record its chats' first questions" in cli(*both, status=2)
    assert "--split-by input_ids" in cli("tokenize", "chats", "--chat", "--split", "val=0.5", "--output", "b", status=2)
    cli(*both, "--split-by", "input_ids")
    assert "No held-out document is also in train" in cli("verify", "both")
