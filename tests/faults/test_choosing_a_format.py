"""Which reader `tokenbeam tokenize` takes where there is CSV, and what the commands say of rows and items."""

import json

import pytest

from tests.faults.conftest import texts_in
from tests.support.corpora import jsonl, parquet, sentences, tar, write
from transforms import ConfigError, ReadCsv, ReadJsonl, ReadParquet, ReadText, ReadWebDataset
from transforms.steps import choose_reader

TABLE = "id,text\n" + "1,a document\n" * 99


def folder(tmp_path, files):
    for name, content in files.items():
        write(tmp_path / "in" / name, content)
    return str(tmp_path / "in")


@pytest.mark.parametrize(
    ("files", "reader"),
    [
        ({"a.csv": TABLE, "b.TSV.gz": TABLE, "README.md": "words " * 999, "LICENSE.txt": "MIT"}, ReadCsv),
        ({"metadata.csv": TABLE, "README.md": "words"}, ReadCsv),
        ({"train.csv": TABLE, "dataset-metadata.json": "{\n}", "requirements.txt": "numpy"}, ReadCsv),
        ({"scores.csv": TABLE, "a.jsonl": jsonl(["a"])}, ReadJsonl),
        ({"scores.csv": TABLE, "a.json": jsonl(["a"])}, ReadJsonl),
        ({"scores.csv": TABLE, "a.tar": tar("a.txt")}, ReadWebDataset),
        ({"scores.csv": TABLE, "a.parquet": parquet(text=["a"])}, ReadParquet),
        ({"scores.csv": TABLE, "a.txt": "words " * 999}, ReadText),
        ({"book_index.csv": TABLE, "stats.tsv": TABLE, "a.txt": "words"}, ReadText),
    ],
    ids=range(9),
)
def test_csv_is_the_data_only_beside_notes(tmp_path, files, reader):
    assert choose_reader([folder(tmp_path, files)]) is reader


def test_patterns(tmp_path):
    path = folder(tmp_path, {"en/a.jsonl": jsonl(["a"]), "en/scores.csv": TABLE})
    assert choose_reader([f"{path}/*"]) is ReadJsonl
    assert choose_reader([f"{path}/*/*.csv"]) is ReadCsv
    with pytest.raises(ConfigError, match="different formats"):
        choose_reader([f"{path}/en/*"])


def test_about_as_much_text_as_csv(tmp_path):
    with pytest.raises(ConfigError, match=r"may be CSV, such as .*a\.csv, or text, such as .*b\.txt"):
        choose_reader([folder(tmp_path, {"a.csv": TABLE, "b.txt": TABLE[:500]})])


def test_a_folder_of_csv(tmp_path, tokenize, cli):
    path = folder(tmp_path, {"README.md": "# Answers", "a.csv": '\ufeffid;text\r\n007;"two\nlines"\r\n008;plain\r\n'})
    tokenize(path)
    assert texts_in(tmp_path / "out") == ["two\nlines", "plain"]
    cli("verify", tmp_path / "out", "--resample", 2)
    assert "a.csv, line 2" in cli("show", tmp_path / "out", "--token", 0)


def test_the_commands_name_an_array_s_items(tmp_path, tokenize, cli, small_work_units):
    items = [0, *({"text": text} for text in sentences(60))]
    path = folder(tmp_path, {"a.json": json.dumps(items, indent=2), "b.jsonl": jsonl(["last"])})
    tokenize(path, "--on-error", "reject", "--max-reject-rate", 1)
    assert texts_in(tmp_path / "out") == [*sentences(60), "last"]
    assert "a.json, item 2" in cli("show", tmp_path / "out", "--token", 0)
    cli("verify", tmp_path / "out", "--resample", 61)
    write(tmp_path / "in/a.json", json.dumps(items, indent=2).replace('"0 ', '"9 '))
    assert "a.json, item 2: the source no longer" in cli("verify", tmp_path / "out", "--resample", 61, status=1)
