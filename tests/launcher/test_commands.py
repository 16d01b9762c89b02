import gzip
import json
import os
import pty
import re
import shutil
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sentencepiece

from beam_pipelines.display import progress
from beam_pipelines.runners import local
from tests.support.corpora import jsonl, sentences, tar, write
from tests.support.pipelines import data_files, manifest_of
from tests.support.vocabularies import loaded
from transforms import open_dataset
from transforms.tokenization import references
from transforms.writer.launch import Launch

TEXTS = sentences(120)


@pytest.fixture
def tokenize(cli, gpt2, tmp_path):
    def call(*arguments, status=0, out="out"):
        return cli("tokenize", *arguments, "--tokenizer", gpt2, "--output", tmp_path / out, status=status)

    return call


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "in/a.jsonl", jsonl(TEXTS))


def test_help_does_not_import_beam():
    for command in ([], ["tokenize"], ["run"]):
        imports = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "beam_pipelines", *command, "--help"],
            capture_output=True,
            text=True,
            check=True,
        )
        assert "Usage: tokenbeam" in imports.stdout
        assert "apache_beam" not in imports.stderr


def test_progress_takes_only_a_new_manifest_for_the_end(tmp_path):
    write(tmp_path / "manifest.json", "replaced")
    staged = progress._Staged(Launch(str(tmp_path), "run", "launch", "run"))
    staged.look()
    assert not staged.phase
    write(tmp_path / "manifest.json", "written by this job")
    staged.look()
    assert staged.phase


def test_the_reader_follows_from_the_file_name(tokenize, tmp_path, gpt2):
    write(tmp_path / "jsonl/a.json.gz", gzip.compress(jsonl(TEXTS)))
    write(tmp_path / "tar/a.tar", tar(*[(f"{n}.txt", text) for n, text in enumerate(TEXTS)]))
    write(tmp_path / "tar/a_stats.json", "{\n}")
    pq.write_table(pa.table({"text": TEXTS}), write(tmp_path / "parquet/README.md", "").with_name("a.parquet"))
    for n, text in enumerate(TEXTS):
        write(tmp_path / f"text/{n:03}.txt", text)
    for kind in ("jsonl", "tar", "parquet", "text"):
        summary = tokenize(tmp_path / kind, out=f"from-{kind}")
        assert "read 120 = written 120 + filtered 0 + rejected 0" in summary
        assert f"--data-path {tmp_path}/from-{kind}/megatron-00000 --split 100,0,0 --eval-iters 0 " in summary
        assert [it.tolist() for it in open_dataset(tmp_path / f"from-{kind}")] == loaded(gpt2).encode_batch(
            TEXTS, eos=True
        ).to_pylist()
    assert "different formats" in tokenize(tmp_path / "tar", tmp_path / "jsonl", status=2)


def test_flags_and_the_printed_config_are_the_same_job(tokenize, cli, tmp_path):
    source = write(
        tmp_path / "{{ odd }} 😀.jsonl", jsonl({"meta": {"body": text}, "url": str(n)} for n, text in enumerate(TEXTS))
    )
    flags = [
        source,
        "--column",
        "meta/body",
        "--bos",
        "--no-eos",
        "--format",
        "llmc",
        "--format",
        "jsonl",
        "--pack",
        32,
    ]
    flags += ["--shuffle", 1, "--split", "val=0.2", "--split-by", "url"]
    tokenize(*flags)
    cli("run", write(tmp_path / "a.yaml", tokenize(*flags, "--print-config", out="again")))
    assert data_files(tmp_path / "out") == data_files(tmp_path / "again")
    first = open_dataset(tmp_path / "out", "val")[0]
    assert first[0] == 50256 != first[-1]


def test_mistakes_give_one_message_and_the_right_status(tokenize, source, tmp_path):
    assert "does not exist" in tokenize(tmp_path / "no.jsonl", status=2)
    assert 'Did you mean "--overwrite"' in tokenize(source, "--overwrit", status=2)
    assert "DaskRunner" in tokenize(source, "--runner", "DaskRunner", status=2)
    assert 'The columns that exist: "text"' in tokenize(source, "--column", "body", status=1)
    bad = write(tmp_path / "bad.jsonl", jsonl(["a"]) + b"{oops\n")
    assert tokenize(bad, status=1).splitlines()[-1].startswith(f"Error: {bad}, line 2: broken JSON")
    assert "Traceback" not in tokenize(bad, status=1)
    assert "Traceback" in tokenize(bad, "--verbose", status=1)


def test_a_terminal_gets_a_progress_bar(source, gpt2, tmp_path):
    reading_end, terminal = pty.openpty()
    fault = [tmp_path / "log", "hang", "/parts/", "3"]
    command = [
        sys.executable,
        "-m",
        "tests.support.faulty_command",
        *fault,
        "tokenize",
        source,
        "--tokenizer",
        gpt2,
        "--output",
        tmp_path / "out",
    ]
    with subprocess.Popen(
        command, stderr=terminal, stdout=subprocess.DEVNULL, env=os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    ) as process:
        os.close(terminal)
        shown = b""
        while not re.search(rb"kB of [\d.]+ kB, .* tokens/s, .* left", shown):
            shown += os.read(reading_end, 4096)
        process.kill()
    assert "━".encode() in shown


def test_processes_are_chosen_where_threads_would_queue():
    assert local.choose_mode(2, 10**12, runs_python=False) == local.THREADS
    assert local.choose_mode(64, 10**6, runs_python=True) == local.THREADS
    assert local.choose_mode(64, 10**12, runs_python=False) == local.PROCESSES
    assert local.choose_mode(2, 10**9, runs_python=True) == local.PROCESSES


def test_rejects_are_grouped_and_stay_text(tokenize, cli, tmp_path):
    write(tmp_path / "in/a.jsonl", jsonl(["a", {"text": 1}]) + b'\x1b[31m[bold]red\n{"text": oops\n')
    write(tmp_path / "in/cut.jsonl.gz", gzip.compress(jsonl(["b"]))[:-4])
    assert f"damaged: {tmp_path}/in/cut.jsonl.gz" in tokenize(tmp_path / "in", "--on-error", "reject")
    report = cli("rejects", tmp_path / "out")
    assert "2 in ReadJsonl: broken JSON\n" in report
    assert "a.jsonl, line 2" in report
    assert r"\x1b[31m[bold]red" in report
    assert "\x1b" not in report


def test_plan_estimates_and_writes_nothing(tokenize, cli, tmp_path, gpt2, small_work_units):
    texts = sentences(3000)
    config = write(tmp_path / "a.yaml", tokenize(write(tmp_path / "a.jsonl", jsonl(texts)), "--print-config"))
    report = cli("plan", config)
    true_count = len(loaded(gpt2).encode_batch(texts, eos=True).values)
    assert int(re.search(r"tokens ([\d,]+)", report.partition("Estimate")[2])[1].replace(",", "")) == pytest.approx(
        true_count, rel=0.03
    )
    assert "input_ids: [" in report
    assert not (tmp_path / "out").exists()


def flip(path):
    content = path.read_bytes()
    path.write_bytes(content[:10] + bytes([content[10] ^ 1]) + content[11:])


@pytest.mark.parametrize(
    ("name", "harm"),
    [
        ("megatron-00001.bin", flip),
        ("data-00001.parquet", os.remove),
        ("megatron-00000.idx", lambda path: os.truncate(path, 40)),
        ("_index/train-00000.arrow", flip),
        ("manifest.json", lambda path: write(path, path.read_text().replace('"written": 120', '"written": 119', 1))),
        ("manifest.json", lambda path: os.truncate(path, 40)),
    ],
)
def test_verify_names_the_file(tokenize, cli, source, tmp_path, name, harm):
    tokenize(source, "--shard-tokens", 2000, "--format", "megatron", "parquet")
    assert "verifies" in cli("verify", tmp_path / "out")
    harm(tmp_path / "out" / name)
    assert name in cli("verify", tmp_path / "out", status=1)


def test_verify_checks_the_range_of_ids(tokenize, cli, source, tmp_path):
    tokenize(source)
    write(
        path := tmp_path / "out/manifest.json", path.read_text().replace('"vocab_size": 50257', '"vocab_size": 50000')
    )
    assert "megatron-00000.bin: has the id 50256" in cli("verify", tmp_path / "out", status=1)


def test_resample_catches_a_changed_source(tokenize, cli, source, tmp_path, small_work_units):
    tokenize(source, "--shuffle", 1, "--pack", 64)
    assert "120 rows match" in cli("verify", tmp_path / "out", "--resample", 500)
    write(source, source.read_bytes().replace(b'"77 ', b'"78 '))
    assert "verifies" in cli("verify", tmp_path / "out")
    assert "a.jsonl, line 78: the source no longer" in cli("verify", tmp_path / "out", "--resample", 500, status=1)


def test_show_traces_a_token_of_a_shuffled_packed_shard(tokenize, cli, tmp_path, small_work_units):
    source = write(tmp_path / "a.jsonl", jsonl([*TEXTS[:98], "the needle \x1b[2J here", *TEXTS[98:]]))
    tokenize(source, "--shuffle", 1, "--pack", 64, "--shard-tokens", 1000, "--format", "parquet")
    places = [
        (shard, row, row * 64 + ids.index(17598))
        for shard, file in enumerate(manifest_of(tmp_path / "out")["files"])
        for row, ids in enumerate(pq.read_table(tmp_path / "out" / file["path"])["input_ids"].to_pylist())
        if 17598 in ids
    ]
    ((shard, row, token),) = places
    traced = cli("show", tmp_path / "out", "--shard", shard, "--token", token)
    assert f"source: {source}, line 99" in traced
    assert r"the>>> needle<<< \x1b[2J here" in traced
    assert f"source: {source}, line 99" in cli("show", tmp_path / "out", "--shard", shard, "--row", row)
    assert re.search(r"16 to 31 +\d+ #", cli("show", tmp_path / "out"))
    assert "no token 999,999" in cli("show", tmp_path / "out", "--token", 999999, status=2)


def test_compare(cli, source, gpt2, t5, monkeypatch):
    report = cli("compare", source, "--tokenizer", gpt2, "--tokenizer", gpt2 / "vocab.json", "--tokenizer", t5)
    assert report.count("120 documents") == report.count("B, all equal") == 3
    monkeypatch.setattr(references, "reference_for", lambda files: ("another", lambda texts: [[1]] * len(texts)))
    assert "120 documents got other ids" in cli("compare", source, "--tokenizer", gpt2, status=1)


def test_pieces(cli, t5, tmp_path, monkeypatch):
    texts = [" Hello world\x1c\n", "", "a\nb 日本", *TEXTS]
    write(tmp_path / "in/a.json", jsonl(texts))
    write(tmp_path / "in/c4-train.00001.json.gz", gzip.compress(jsonl(texts)))
    monkeypatch.chdir(t5)
    cli("pieces", "--input_dir", tmp_path / "in", "--output_dir", tmp_path / "out")
    library = sentencepiece.SentencePieceProcessor(model_file="spiece.model")
    expected = "".join(" ".join(library.encode_as_pieces(text.strip())) + "\n" for text in texts).encode()
    assert data_files(tmp_path / "out") == {"a.txt": expected, "c4-train.00001.txt": expected}
    cli("pieces", "--input_dir", tmp_path / "in", "--output_dir", tmp_path / "one", "--file_name", "a.json")
    assert list(data_files(tmp_path / "one")) == ["a.txt"]


def test_pieces_never_overwrites_its_input_or_leaves_a_partial_file(cli, tmp_path):
    from tests.tokenization.test_sentencepiece import train

    model = train(tmp_path, normalization_rule_name="identity")
    shutil.copy(write(tmp_path / "in/a.json", jsonl(["fine", "new\nline"])), tmp_path / "in/b.txt")
    command = ["pieces", "--spiece_model", model, "--input_dir", tmp_path / "in", "--output_dir"]
    assert "overwrite an input" in cli(*command, tmp_path / "in", "--file_name", "b.txt", status=2)
    assert "a.json, line 2: a piece holds a newline" in cli(*command, tmp_path / "out", status=1)
    assert data_files(tmp_path / "out") == {}
    assert json.loads((tmp_path / "in/b.txt").read_text().splitlines()[0]) == {"text": "fine"}


def test_a_folder_s_data_is_never_passed_over_for_a_smaller_file(tokenize, tmp_path):
    write(tmp_path / "in/book.txt", "a long text " * 50)
    write(tmp_path / "in/meta.json", jsonl(["title"]))
    assert "different formats" in tokenize(tmp_path / "in", status=2)


def test_an_output_inside_the_input_folder_is_not_input(tokenize, source):
    tokenize(source.parent, out="in/out")
    assert "Nothing to do" in tokenize(source.parent, out="in/out")


def test_plan_checks_the_writer_s_columns(tokenize, cli, source, tmp_path):
    config = tokenize(source, "--split", "val=0.1", "--print-config").replace(
        "fractions:", "by: urll\n        fractions:"
    )
    assert 'No row has the column "urll"' in cli("plan", write(tmp_path / "a.yaml", config), status=1)


def test_show_says_when_a_file_is_cut(tokenize, cli, source, tmp_path):
    tokenize(source)
    os.truncate(tmp_path / "out/megatron-00000.bin", 10)
    assert "tokenbeam verify" in cli("show", tmp_path / "out", "--row", 1, status=1)
