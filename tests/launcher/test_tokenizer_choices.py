"""A job takes any tokenizer, and says what it chose."""

import json
import re

import pytest

from beam_pipelines.__main__ import run as run_command
from tests.support.corpora import jsonl, sentences, write
from tests.support.pipelines import manifest_of, rejects_of, run
from tests.support.recipes import write_trained
from tests.support.vocabularies import hub_folder, loaded, reference
from transforms import ByteBPEEncode, ConfigError, Encode, SpmTokenize, open_dataset
from transforms.tokenization.locations import locate
from transforms.tokenization.tokenizer import load_as_used

BERT = "google-bert/bert-base-uncased"
TEXTS = sentences(30)


@pytest.fixture
def arguments(tmp_path):
    def of(tokenizer, *flags, texts=TEXTS):
        source = write(tmp_path / "in/a.jsonl", jsonl(texts))
        return list(map(str, ["tokenize", source, "--tokenizer", tokenizer, "--output", tmp_path / "out", *flags]))

    return of


@pytest.fixture
def said(capsys):
    """All that a command which succeeds prints, on one line."""

    def call(arguments):
        assert run_command(arguments) == 0
        return " ".join("".join(capsys.readouterr()).split())

    return call


def documents(folder):
    return [list(ids) for ids in open_dataset(folder)]


def test_the_file_and_the_markers_are_named_everywhere(arguments, cli, tmp_path):
    chosen = "from tokenizer.json, BOS [CLS] (101), EOS [SEP] (102)"
    assert chosen in cli(*arguments(BERT, "--bos"))
    assert chosen in cli("show", tmp_path / "out")
    config = write(tmp_path / "job.yaml", cli(*arguments(BERT, "--bos", "--print-config")))
    assert "type: Encode" in config.read_text()
    assert chosen in cli("plan", config)
    recorded = {"file": "tokenizer.json", "bos": 101, "bos_token": "[CLS]", "eos": 102, "eos_token": "[SEP]"}
    assert manifest_of(tmp_path / "out")["tokenizer"].items() >= recorded.items()
    assert documents(tmp_path / "out") == [
        [101, *it, 102] for it in reference(hub_folder(BERT) / "tokenizer.json")(TEXTS)
    ]
    cli("verify", tmp_path / "out", "--resample", 10)


def test_a_model_file_is_named(arguments, cli, t5):
    assert "from spiece.model, no BOS, EOS </s> (1)" in cli(*arguments(t5))


def test_flags_set_the_markers(arguments, cli):
    assert "BOS [MASK] (103), EOS [PAD] (0)" in cli(*arguments(BERT, "--bos-token", "[MASK]", "--eos-token", "[PAD]"))
    assert 'Did you mean "[SEP]"' in cli(*arguments(BERT, "--eos-token", "[SEP"), status=2)
    assert "not both" in cli(*arguments(BERT, "--eos-token", "[SEP]", "--no-eos"), status=2)


def test_markers_typed_in_documents_are_counted(arguments, cli, gpt2, tmp_path):
    texts = ["a<|endoftext|>b <|endoftext|>", "<|endoftext", "<<|endoftext|>"]
    assert re.search(r"markers.in.text:? 3", cli(*arguments(gpt2, texts=texts)))
    assert manifest_of(tmp_path / "out")["notes"] == {"markers_in_text": 3}


def test_a_job_on_the_library_says_why_and_rejects_what_it_cannot_encode(arguments, said, cli, tmp_path):
    path, texts = write_trained(tmp_path / "words", "word level", {"unk_token": "absent"}), ["the", "qqq", "a the"]
    assert re.search(r"a.jsonl, line 2.*cannot encode the text", cli(*arguments(path, texts=texts), status=1))
    output = said(arguments(path, "--on-error", "reject", texts=texts))
    assert "it has a WordLevel model, so it runs slowly, on the `tokenizers` library" in output
    assert documents(tmp_path / "out") == [[*it, 2] for it in reference(path)(["the", "a the"])]
    assert [(it["position"], it["step"]) for it in rejects_of(tmp_path / "out")] == [(2, "Encode")]


def test_compare_reports_auto_tokenizer_apart(cli, tmp_path):
    """GPT2Tokenizer of transformers 5 builds its own pre-tokenizer, and so drops the file's `Digits`."""
    steps = [
        {"type": "Digits", "individual_digits": True},
        {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True},
    ]
    write_trained(tmp_path / "digits", "byte-level", pre_tokenizer={"type": "Sequence", "pretokenizers": steps})
    write(tmp_path / "digits/tokenizer_config.json", json.dumps({"tokenizer_class": "GPT2Tokenizer"}))
    output = cli("compare", write(tmp_path / "a.jsonl", jsonl(["the", "the 42"])), "--tokenizer", tmp_path / "digits")
    assert re.search(r"all equal tokenizers .*\n  apart from that, 1 differ from AutoTokenizer of transformers", output)


def test_each_family_s_transform_takes_its_family_in_any_file(t5, gpt2):
    for step, source in [(SpmTokenize, t5 / "tokenizer.json"), (Encode, t5), (Encode, gpt2), (ByteBPEEncode, gpt2)]:
        assert run(["Hi there"], step(source))[0]["input_ids"] == loaded(source).encode("Hi there")
    for step, source, other in [(SpmTokenize, BERT, "Encode"), (ByteBPEEncode, t5 / "tokenizer.json", "SpmTokenize")]:
        with pytest.raises(ConfigError, match=f"Use {other}"):
            run(["a"], step(source))


def test_a_job_that_matches_t5_s_extra_ids(t5):
    assert run(["<extra_id_0>"], SpmTokenize(t5, special_tokens="match"))[0]["input_ids"] == [32099]


def test_a_dataset_of_0_1_0_knows_its_tokenizer_by_the_hash_of_that_release(arguments, cli, tmp_path):
    folder = write_trained(tmp_path / "old", "byte-level").parent
    write(folder / "special_tokens_map.json", json.dumps({"eos_token": "</s>"}))
    cli(*arguments(folder))
    manifest, released = manifest_of(tmp_path / "out"), locate(folder).files.sha256
    assert manifest["tokenizer"]["sha256"] != released == load_as_used(folder, None, released).sha256
    manifest["tokenizer"] = {key: it for key, it in manifest["tokenizer"].items() if key != "file"} | {
        "sha256": released
    }
    write(
        tmp_path / "out/manifest.json",
        json.dumps(
            {key: it for key, it in manifest.items() if key not in ("checksum", "launch")} | {"format_version": 1}
        ),
    )
    cli("verify", tmp_path / "out", "--resample", 10)
