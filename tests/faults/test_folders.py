"""A folder is read as its owner means it."""

import json
import shutil

import pytest

from tests.faults.conftest import texts_in
from tests.support.corpora import jsonl, parquet, read, tar, write
from transforms import ConfigError, ReadJsonl, ReadParquet, ReadText, open_dataset
from transforms.inputs.listing import find_inputs

DATA, README, DESCRIPTION = jsonl(["one", "two"]), "# A data set\n", json.dumps({"features": {}}, indent=2)


@pytest.fixture
def folder(tmp_path):
    def make(files):
        for name, content in files.items():
            write(tmp_path / "in" / name, content)
        return tmp_path / "in"

    return make


def passing_over(output):
    (line,) = (line for line in output.splitlines() if line.startswith("Passing over"))
    return line


@pytest.mark.parametrize("data", ["train.jsonl", "train.json"])
def test_side_files(folder, tokenize, tmp_path, data):
    sides = {"README.md": README, "LICENSE": "MIT", "dataset_info.json": DESCRIPTION, "state.json": DESCRIPTION}
    line = passing_over(tokenize(folder({data: DATA, "_SUCCESS": "", **sides})))
    assert texts_in(tmp_path / "out") == ["one", "two"]
    assert line.endswith('/in/README.md" and 1 more (about the data).')
    assert "dataset_info.json" in line
    assert read(ReadJsonl(tmp_path / "in")).column("text") == ["one", "two"]


def test_a_side_file_is_read_by_its_name_or_among_its_kind(folder):
    path = folder({"state.json": jsonl(["state"]), "README.md": README, "book.txt": "book"})
    assert read(ReadJsonl(path / "state.json")).column("text") == ["state"]
    assert read(ReadText(path)).column("text") == [README, "book"]
    assert read(ReadJsonl(folder({"city.json": jsonl(["city"])}))).column("text") == ["city", "state"]


@pytest.mark.parametrize("notes", ["README.md", "LICENSE.txt", "urls.txt", "dataset_info.json"])
def test_notes_beside_data_that_cannot_be_read_are_no_corpus(folder, tokenize, notes):
    assert "train.xlsx" in tokenize(
        folder({notes: "a few words", "train.xlsx": "text\n" + "a document\n" * 99}), status=2
    )


@pytest.mark.parametrize("data", ["train.xml", "a.warc.wet.gz", "a.jsonl.br", "a.tar.part"])
def test_other_data_that_cannot_be_read(folder, tokenize, data):
    assert data in tokenize(folder({"README.md": README, "requirements.txt": "numpy", data: DATA * 9}), status=2)


def test_img2dataset(folder, tokenize, tmp_path):
    files = {
        "00000.tar": tar(("0.txt", "a")),
        "00000.parquet": parquet(text=["x" * 50_000]),
        "00000_stats.json": "{\n}",
    }
    line = passing_over(tokenize(folder(files)))
    assert texts_in(tmp_path / "out") == ["a"]
    assert "00000.parquet" in line


@pytest.mark.parametrize("name", ["b.jsonl.lz4", "b.jsonl.part", "_b.jsonl"])
def test_data_that_is_passed_over_is_named(folder, tokenize, name):
    others = {f"{n}.png": "" for n in range(9)}
    assert f'/in/{name}"' in passing_over(tokenize(folder({"a.jsonl": DATA, name: DATA * 9, **others})))


@pytest.mark.parametrize(
    ("log", "format"),
    [
        ("_delta_log/00000000000000000000.json", "Delta"),
        ("metadata/00001-a.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("snapshot/snapshot-1", "Paimon"),
        ("_spark_metadata/0", "Spark streaming"),
    ],
)
def test_a_table_with_a_log_of_its_own(folder, log, format):
    root = folder({f"t/{log}": "{}", "t/lang=en/part-0.parquet": parquet(text=["deleted"])})
    for path in (root, root / "t", root / "t/lang=en", root / "*"):
        with pytest.raises(ConfigError, match=f"/in/t is an? {format} table"):
            read(ReadParquet(path))
    for consent in ("t/**/*.parquet", "t/lang=en/part-0.parquet"):
        assert read(ReadParquet(root / consent)).column("text") == ["deleted"]


def test_the_command_splits_by_a_partition(folder, tokenize, tmp_path):
    path = folder({f"site={n}/part-0.parquet": parquet(text=["a", "b", "c"]) for n in range(20)})
    tokenize(path, "--split", "val=0.5", "--split-by", "site")
    counts = [len(open_dataset(tmp_path / "out", split=split)) for split in ("train", "val")]
    assert sum(counts) == 60
    assert all(count and count % 3 == 0 for count in counts)
    tokenize(path / "site=7", "--column", "site", out="names")
    assert texts_in(tmp_path / "names") == ["7"] * 3


def test_the_command_names_a_delta_table(folder, tokenize):
    files = {"_delta_log/0.json": '{"add": {}}\n', "part-0.parquet": parquet(text=["a"])}
    assert "is a Delta table" in tokenize(folder(files), status=2)


@pytest.mark.parametrize(("inside", "pattern"), [("in/out", ""), ("in", ""), ("in/out", "**/*.jsonl"), ("in/out", "*")])
def test_an_earlier_output_is_not_input(folder, tokenize, tmp_path, inside, pattern):
    path = folder({"a/data-00000.jsonl": DATA + b"broken\n"}) / pattern
    tokenize(path, "--format", "jsonl", "--on-error", "reject", out=inside)
    line = passing_over(tokenize(path, "--on-error", "reject"))
    assert texts_in(tmp_path / "out") == ["one", "two"]
    assert f'{inside}/data-00000.jsonl"' in line
    assert "(written by tokenbeam)" in line


@pytest.fixture
def dataset(tokenize, tmp_path):
    """Makes one of DATA, from a file of this name."""

    def make(source, out):
        tokenize(write(tmp_path / source, DATA + b"broken\n"), "--format", "jsonl", "--on-error", "reject", out=out)
        return tmp_path / out

    return make


def texts_of(path):
    return read(ReadJsonl(path, on_error="reject")).column("text")


@pytest.mark.parametrize("stray", ["in/a/notes.txt", "in/a/dataset_info.json", "in/notes.txt", "in/README.md"])
def test_datasets_that_are_all_the_data_are_input(dataset, tokenize, tmp_path, stray):
    dataset("a.jsonl", "in/a")
    write(tmp_path / stray, "{}")
    for path in ("in/a", "in"):
        tokenize(tmp_path / path, "--overwrite")
        assert texts_in(tmp_path / "out") == ["one", "two"]


def test_a_dataset_of_other_documents_is_read_where_it_is_asked_for(dataset, folder):
    dataset("web.jsonl", "in/web")
    root = folder({"books/a.jsonl": jsonl(["book"]), "web/more.jsonl": jsonl(["more"])})
    assert texts_of(root / "*/*.jsonl") == texts_of(root / "*") == ["book", "one", "two", "more"]
    assert texts_of(root / "web") == ["one", "two", "more"]
    assert texts_of(root) == ["book", "more"]
    assert len(read(ReadJsonl(root / "web/rejects/*.jsonl")).rows) == 1


@pytest.mark.parametrize(
    ("source", "out", "pattern"),
    [
        ("in/citation_train.jsonl", "in/out", ""),
        ("in/day1.jsonl", "in", "d*.jsonl"),
        ("in/a/a.jsonl", "in", "**/*.js*"),
    ],
)
def test_no_document_is_read_twice_whatever_the_names(dataset, tmp_path, source, out, pattern):
    dataset(source, out)
    assert texts_of(tmp_path / "in" / pattern) == ["one", "two"]
    assert texts_of(shutil.copytree(tmp_path / "in", tmp_path / "moved") / pattern) == ["one", "two"]
    write(tmp_path / source, jsonl(["one", "two", "three"]))
    assert texts_of(tmp_path / "in" / pattern) == ["one", "two", "three"]


def test_a_dataset_inside_the_one_that_it_was_made_from(dataset, tokenize):
    clean = dataset("a.jsonl", "clean")
    tokenize(clean, "--format", "jsonl", out="clean/again")
    assert texts_of(clean) == ["one", "two"]


def test_an_earlier_output_whose_manifest_was_edited(dataset, tmp_path):
    manifest = dataset("in/a.jsonl", "in/out") / "manifest.json"
    write(manifest, json.dumps(json.loads(manifest.read_text()) | {"owner": "data team"}, sort_keys=True))
    assert texts_of(tmp_path / "in") == ["one", "two"]
    write(manifest, manifest.read_text()[:300])
    with pytest.raises(ConfigError, match=r"out/manifest\.json is damaged"):
        texts_of(tmp_path / "in")


def test_data_whose_name_only_looks_like_a_note_or_a_log(folder):
    assert texts_of(folder({"license-texts.jsonl": DATA, "download.sh": "wget"})) == ["one", "two"]
    assert texts_of(folder({"data/a.json": DATA, "metadata/a.metadata.json": "{}"}) / "data") == ["one", "two"]


def test_an_unfinished_output_is_not_input(folder):
    plan = {"out/_tokenbeam_staging/plans/run.json": '["data-00000.jsonl"]', "out/data-00000.jsonl": DATA}
    path = folder({"a.jsonl": DATA, "out/mine.jsonl": DATA, **plan})
    assert [it.path for it in find_inputs([str(path)], [".jsonl"]).files] == [
        f"{path}/a.jsonl",
        f"{path}/out/mine.jsonl",
    ]
    assert texts_of(path / "*/*.jsonl") == ["one", "two"]
    (path / "out/mine.jsonl").unlink()
    for alone, message in (("out", "a job that has not finished"), ("out/*.jsonl", "matches no file of data")):
        with pytest.raises(ConfigError, match=message):
            texts_of(path / alone)
