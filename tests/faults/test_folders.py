"""A folder is read as its owner means it."""

import json
import re
import shlex
import shutil

import pytest

from tests.faults.conftest import texts_in
from tests.faults.test_choosing_a_format import reader_for
from tests.support.corpora import jsonl, parquet, read, sentences, tar, write
from transforms import ConfigError, ReadJsonl, ReadParquet, ReadText, open_dataset
from transforms.inputs.listing import find_inputs
from transforms.steps import choose_reader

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


def names_in(path, *extensions):
    return [file.path.partition("/in/")[2] for file in find_inputs([str(path)], extensions).files]


@pytest.mark.parametrize("data", ["train.jsonl", "train.json"])
def test_side_files(folder, tokenize, tmp_path, data):
    sides = {"README.md": README, "LICENSE": "MIT", "dataset_info.json": DESCRIPTION, "state.json": DESCRIPTION}
    path = folder({data: DATA, "_SUCCESS": "", **sides})
    line = passing_over(tokenize(path))
    assert texts_in(tmp_path / "out") == ["one", "two"]
    assert '/in/LICENSE" (a note)' in line
    assert texts_of(path) == texts_of(path / "*") == ["one", "two"]
    passed_over = {file.path.rpartition("/")[2] for file, _ in ReadJsonl(path).part().listing.passed_over}
    assert passed_over == {"_SUCCESS", *sides}


def test_notes_are_read_only_if_named(folder):
    notes = {"README.md": README, "LICENSE.txt": "terms", "d/LICENSE-MIT.txt": "MIT", "readme.de.md": "Daten"}
    path = folder({"book.txt": "book", "license_plates.txt": "plates", **notes})
    for given in (path, path / "*.txt", path / "**/*"):
        assert read(ReadText(given)).column("text") == ["book", "plates"]
    assert read(ReadText([path, path / "README.md"])).column("text") == [README, "book", "plates"]
    assert read(ReadText(path / "**/LICENSE*")).column("text") == ["terms", "MIT"]


def test_what_may_be_metadata_is_read_among_its_kind(folder):
    assert texts_of(folder({"state.json": jsonl(["state"]), "city.json": jsonl(["city"])})) == ["city", "state"]


@pytest.mark.parametrize(
    "files",
    [
        {"_SUCCESS": "", "._SUCCESS.crc": "x" * 99, ".a.parquet.crc": "x" * 99, "_temporary/0/b.parquet": "x"},
        {"README.md": README, ".gitattributes": "*", "load.py": "x" * 999, "figures/card.png": "x" * 999},
        {"README.md": "---\nlicense: mit\n---\n", "load.py": "x" * 999, "dataset_infos.json": "{}"},
        {"a.parquet.sha256": "x" * 64, "MD5SUMS": "x" * 99, "dataset-metadata.json": "{}", "info.json": "{}"},
        {"get.sh": "wget", "guide.md": "a"},
    ],
    ids=["Spark", "a clone", "a card", "metadata", "under 1%"],
)
def test_clean_folders(folder, files):
    path = folder({"a.parquet": parquet(text=sentences(20)), **files})
    assert choose_reader([str(path)]) is ReadParquet
    assert names_in(path, ".parquet") == ["a.parquet"]


@pytest.mark.parametrize(
    "other",
    ["a.jsonl.1", "b.jsonl.lz4", "b.jsonl.part", "b.jsonl~", "b.CSV", "d/b.parquet", "b.txt", "b.xml", "b.warc.wet.gz"],
)
def test_a_file_with_an_ending_of_data_stops_the_job_however_small(folder, other):
    path = folder({"a.jsonl": DATA * 99, "d/c.JSONL.gz": "", other: "x"})
    with pytest.raises(ConfigError, match=f'/in/{other}": which may be data too') as refusal:
        texts_of(path)
    (glob,) = shlex.split(re.search("give (.*) as the input", str(refusal.value))[1])
    assert names_in(glob, ".jsonl") == ["a.jsonl", "d/c.JSONL.gz"]
    assert len(find_inputs([str(path), str(path / other)], [".jsonl"]).files) == 3


def test_other_files_stop_the_job_above_a_hundredth_of_the_data(folder):
    path = folder({"a.txt": "x" * 1000, "README.md": README, ".gitattributes": "", "a.py": "x" * 5, "b.py": "x" * 5})
    assert names_in(path, ".txt") == ["a.txt"]
    with pytest.raises(ConfigError, match=r"11 bytes in all, against 1,000 bytes of data.*/in/\*\.txt"):
        names_in(folder({"c.c": "x"}), ".txt")


def test_what_is_named_like_metadata_stops_the_job_if_it_outweighs_the_data(folder):
    path = folder({"a.jsonl": DATA, "metadata.json": " " * 9999, "dataset_info.json": " " * 9999, "info.json": "{}"})
    assert texts_of(path) == ["one", "two"]
    folder({"nba_stats.json": DATA * 200})
    with pytest.raises(ConfigError, match=r'nba_stats.json": named like metadata, but larger than the data'):
        texts_of(path)
    assert len(texts_of([path, path / "nba_stats.json"])) == 402


def test_a_file_that_stopped_the_job_is_read_as_the_error_says(folder, tokenize, tmp_path):
    path = folder({"a.jsonl": DATA, "a.jsonl.1": jsonl(["three"])})
    tokenize(path, path / "a.jsonl.1")
    assert texts_in(tmp_path / "out") == ["one", "two", "three"]
    folder({"GUIDE.md": "guide"})
    assert "GUIDE.md" in tokenize(path, path / "a.jsonl.1", status=2, out="refused")
    assert "give each its own --source" in tokenize(path, path / "GUIDE.md", status=2, out="refused")


def test_a_broken_link_may_stand_for_a_folder_of_data(folder):
    (folder({"a.jsonl": DATA}) / "more").symlink_to("unmounted")
    with pytest.raises(ConfigError, match='more": a broken link'):
        texts_of(folder({}))


def test_the_rule_holds_for_flags_and_configs(folder, tokenize, cli, tmp_path):
    path = folder({"a.jsonl": DATA})
    config = write(tmp_path / "a.yaml", tokenize(path, "--print-config"))
    folder({"a.jsonl.1": DATA})
    for message in (tokenize(path, status=2), cli("run", config, status=2)):
        assert f"give '{path}/*.jsonl' as the input" in message


@pytest.mark.parametrize("notes", ["README.md", "urls.txt", "dataset_info.json"])
def test_notes_beside_data_that_cannot_be_read_are_no_corpus(folder, tokenize, notes):
    assert "train.xlsx" in tokenize(folder({notes: "a few words", "train.xlsx": "text"}), status=2)


def test_img2dataset(folder, tokenize, tmp_path):
    files = {
        "00000.tar": tar(("0.txt", "a")),
        "00000.parquet": parquet(text=["x" * 50_000]),
        "00000_stats.json": "{\n}",
    }
    line = passing_over(tokenize(folder(files)))
    assert texts_in(tmp_path / "out") == ["a"]
    assert "00000.parquet" in line
    assert names_in(tmp_path / "in/*.parquet", ".parquet") == ["00000.parquet"]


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
    step = reader_for(tokenize, path, "--on-error", "reject")
    line = step.part().listing.passing_over()
    assert read(step).column("text") == ["one", "two"]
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


def test_datasets_that_are_all_the_data_are_input(dataset, tokenize, tmp_path):
    dataset("a.jsonl", "in/a")
    configs = {path: tokenize(tmp_path / path, "--print-config") for path in ("in/a", "in")}
    for stray in ("in/a/notes.txt", "in/a/dataset_info.json", "in/notes.txt", "in/README.md"):
        write(tmp_path / stray, "{}")
        assert {path: tokenize(tmp_path / path, "--print-config") for path in configs} == configs
    for path in configs:
        tokenize(tmp_path / path, "--overwrite")
        assert texts_in(tmp_path / "out") == ["one", "two"]


def test_a_dataset_of_other_documents_is_read_where_it_is_asked_for(dataset, folder):
    dataset("web.jsonl", "in/web")
    root = folder({"books/a.jsonl": jsonl(["book"]), "web/more.jsonl": jsonl(["more"])})
    assert texts_of(root / "*/*.jsonl") == ["book", "one", "two", "more"]
    for path in (root, root / "web"):
        with pytest.raises(ConfigError, match="web is a dataset that tokenbeam made from files elsewhere"):
            texts_of(path)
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


def test_an_output_stays_out_when_the_inputs_around_it_are_replaced(dataset, tmp_path):
    dataset("in/day1.jsonl", "in/out")
    (tmp_path / "in/day1.jsonl").unlink()
    assert texts_of(write(tmp_path / "in/day2.jsonl", jsonl(["new"])).parent) == ["new"]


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
    assert texts_of(folder({"license-texts.jsonl": DATA})) == ["one", "two"]
    assert texts_of(folder({"data/a.json": DATA, "metadata/a.metadata.json": "{}"}) / "data") == ["one", "two"]


def test_an_unfinished_output_is_not_input(folder):
    plan = {"out/_tokenbeam_staging/plans/run.json": '["data-00000.jsonl"]', "out/data-00000.jsonl": DATA}
    path = folder({"a.jsonl": DATA, "out/mine.jsonl": DATA, **plan})
    assert [file.path for file in find_inputs([str(path)], [".jsonl"]).files] == [
        f"{path}/a.jsonl",
        f"{path}/out/mine.jsonl",
    ]
    assert texts_of(path / "*/*.jsonl") == ["one", "two"]
    (path / "out/mine.jsonl").unlink()
    for alone, message in (("out", "a job that has not finished"), ("out/*.jsonl", "matches no file of data")):
        with pytest.raises(ConfigError, match=message):
            texts_of(path / alone)
