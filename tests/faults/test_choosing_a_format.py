"""Which reader `tokenbeam tokenize` takes and with which options, and what the commands say of rows and items."""

import gzip
import json
import zipfile

import pytest
import yaml

import transforms
from tests.faults.conftest import texts_in
from tests.support.corpora import jsonl, parquet, read, sentences, tar, write
from transforms import ConfigError, ReadCsv, ReadJsonl, ReadParquet, ReadText, ReadWebDataset
from transforms.steps import choose_reader

TABLE = "id,text\n" + "1,a document\n" * 99


def folder(tmp_path, files):
    for name, content in files.items():
        write(tmp_path / "in" / name, content)
    return str(tmp_path / "in")


def reader_for(tokenize, *arguments):
    """The step that the command reads its input with."""
    step = yaml.safe_load(tokenize(*arguments, "--print-config"))["pipeline"]["transforms"][0]
    return getattr(transforms, step["type"])(**step["config"])


def texts_for(tokenize, *arguments):
    return [text for row in read(reader_for(tokenize, *arguments)).rows for text in row.values()]


@pytest.mark.parametrize(
    ("files", "reader"),
    [
        ({"a.csv": TABLE, "b.TSV.gz": TABLE, "README.md": "words " * 999, "LICENSE.txt": "MIT"}, ReadCsv),
        ({"metadata.csv": TABLE, "README.md": "words"}, ReadCsv),
        ({"train.csv": TABLE, "dataset-metadata.json": "{\n}", "requirements.txt": "numpy"}, ReadCsv),
        ({"a.jsonl-00000-of-00002": "", "a.jsonl.gz-00001-of-00002": "", "b.jsonl-00000-of-00001.gz": ""}, ReadJsonl),
        ({"a.md": "words", "b.txt": "{words}"}, ReadText),
        ({"a.tar": tar("a.txt"), "sizes.json": "{}"}, ReadWebDataset),
    ],
    ids=range(6),
)
def test_the_names_choose_the_reader(tmp_path, files, reader):
    assert choose_reader([folder(tmp_path, files)]) is reader


@pytest.mark.parametrize("other", ["b.json.gz", "scores.csv", "a.tar", "b.txt"])
def test_two_formats_are_refused_with_a_glob_for_each(tmp_path, other):
    path = folder(tmp_path, {"en/a.parquet": parquet(text=sentences(99)), f"en/{other}": "x"})
    for given in (path, f"{path}/*", f"{path}/en/*"):
        with pytest.raises(ConfigError, match=r"different formats.*/en/\*\.parquet'") as refusal:
            choose_reader([given])
        assert f"/en/*.{other.partition('.')[2]}'" in str(refusal.value)
    assert choose_reader([f"{path}/*/*.parquet"]) is ReadParquet


@pytest.mark.parametrize(
    ("files", "flags", "named", "texts"),
    [
        ({"corpus": jsonl("ab"), "README.md": "x"}, ["--input-format", "jsonl"], "--input-format", ["a", "b"]),
        ({"a.txt.gz": gzip.compress(jsonl("ab"))}, ["--input-format", "jsonl"], "--input-format jsonl", ["a", "b"]),
        ({"a.jsonl": jsonl("a"), "a.jsonl.1": jsonl("b")}, ["--input-format", "jsonl"], "a.jsonl.1", ["a", "b"]),
        ({"a.txt": "a\nb\n"}, ["--input-format", "lines"], None, ["a", "b"]),
        ({"a.txt": "a\n\nb\nc\n"}, ["--separator", r"\n\n"], None, ["a", "b\nc"]),
        ({"a.csv": 'id,text\n1,"a \\"b\\", c"\n'}, ["--escapes", "backslash"], "--escapes backslash", ['a "b", c']),
        ({"0_0": "1\x01a\n2\x01b\n"}, ["--delimiter", r"\x01", "--header", "id,text"], "--header", ["a", "b"]),
        ({"a.txt-00000-of-00001": "a\nb\n"}, ["--input-format", "lines"], "--input-format lines", ["a", "b"]),
        ({"a.tsv": 'id\ttext\n1\t"a"\n'}, ["--no-quoting"], "--no-quoting to keep them, or --quoting", ['"a"']),
        ({"a.csv": ",type,body\nm1,text,a\nm2,text,b\n"}, ["--column", "body"], "--column body", ["a", "b"]),
    ],
    ids=["no ending", "JSON as text", "rotated", "lines", "separated", "Spark", "Hive", "Beam", "quotes", "index"],
)
def test_flags_say_what_the_names_do_not(tmp_path, tokenize, files, flags, named, texts):
    path = folder(tmp_path, files)
    if named:
        assert named in tokenize(path, status=1 if {"a.csv", "a.tsv"} & set(files) else 2, out="refused")
    assert texts_for(tokenize, path, *flags) == texts


def test_each_source_has_its_format_and_takes_the_flags_for_it(tmp_path, tokenize):
    path = folder(tmp_path, {"a/x": "text\n", "b/x.txt": "a\n", "c/x.txt": "a|b"})
    sources = [f"--source={name}={path}/{name}" for name in "abc"]
    flags = ["--input-format", "a=tsv", "--input-format", "b=lines", "--separator", "|", "--escapes", "none"]
    chains = yaml.safe_load(tokenize(*sources, *flags, "--print-config"))["pipeline"]["transforms"][:3]
    assert [chain["transforms"][0]["config"] for chain in chains] == [
        {"path": f"{path}/a/**/*", "columns": ["text"], "delimiter": "\t", "escapes": "none", "source": "a"},
        {"path": f"{path}/b", "per": "line", "source": "b"},
        {"path": f"{path}/c", "separator": "|", "source": "c"},
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        *(([flag, ";"], f"{flag} applies to no input") for flag in ("--separator", "--delimiter", "--header")),
        (["--escapes", "none"], "--escapes applies to no input: it is for csv, tsv"),
        (["--no-quoting"], "--no-quoting applies to no input"),
        (["--quoting", "--no-quoting"], "contradict each other"),
        (["--joined-archives"], "--joined-archives applies to no input"),
        (["--input-format", "lines", "--separator", "x"], "--separator applies to no input"),
        (["--input-format", "json"], 'Did you mean "jsonl"'),
    ],
)
def test_a_flag_that_cannot_apply_is_refused(tmp_path, tokenize, flags, message):
    assert message in tokenize(folder(tmp_path, {"a.jsonl": jsonl("a")}), *flags, status=2)


def test_a_format_does_not_make_other_files_data(tmp_path, tokenize):
    path = folder(tmp_path, {"a.txt": "a\nb\n", "get.sh": "wget"})
    assert "get.sh" in tokenize(path, "--input-format", "lines", status=2)


@pytest.mark.parametrize("beside", [{}, {"b": jsonl("b")}], ids=["alone", "beside a file"])
def test_a_format_holds_inside_a_folder_s_zip(tmp_path, tokenize, beside):
    path = folder(tmp_path, {"README": "words", **beside})
    with zipfile.ZipFile(f"{path}/a.zip", "w") as archive:
        archive.writestr("out/part-00000", jsonl("a"))
    assert texts_for(tokenize, path, "--input-format", "jsonl") == ["a", *beside]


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
