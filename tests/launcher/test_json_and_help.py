"""--json, plan with flags, the help, mistyped flags and the schema."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from beam_pipelines.__main__ import run
from beam_pipelines.cli import tokenbeam
from beam_pipelines.config.document import read_config
from tests.chat import job as chat_job
from tests.faults.conftest import SMALL_TOKENIZER
from tests.release.test_config import CONFIG_WITH_EVERY_KEY
from tests.support.corpora import jsonl, sentences, write
from tests.support.pipelines import manifest_of
from transforms import open_dataset
from transforms.steps import parameters, step_types

ROOT = Path(__file__).parents[2]
TEXTS = ["an \x1b[31m escape, é and \u2028", *dict.fromkeys(sentences(60))]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    source = write(tmp_path_factory.mktemp("in") / "a.jsonl", jsonl([*TEXTS, TEXTS[3]]) + b"broken\n")
    return [str(source), "--tokenizer", str(SMALL_TOKENIZER), "--on-error", "reject", "--dedup"]


@pytest.fixture(scope="module")
def dataset(job, tmp_path_factory):
    folder = tmp_path_factory.mktemp("out")
    assert run(["tokenize", *job, "--output", str(folder), "--shard-tokens", "2000"]) == 0
    return folder


def test_show_as_json(dataset, cli):
    found, manifest = json.loads(cli("show", dataset, "--json")), manifest_of(dataset)
    assert found["counts"] == manifest["counts"] | {"repeated": 0, "added": 0}
    assert (found["counts"]["written"], found["counts"]["filtered"], found["counts"]["rejected"]) == (len(TEXTS), 1, 1)
    assert found["splits"]["train"]["shards"] == len(manifest["indexes"]) > 1
    assert sum(band["documents"] for band in found["lengths"]["bins"]) == len(TEXTS)
    assert found["lengths"]["longest"] == max(map(len, open_dataset(dataset)))
    assert " ".join(found["trainers"][0]["arguments"]) in cli("show", dataset)
    assert found.keys() == set(re.findall(r"`(\w+)`", documented_keys("`show`")))


def documented_keys(command):
    return re.search(rf"^\| {command} \| (`.*)", (ROOT / "docs/commands.md").read_text(), re.MULTILINE)[1]


def test_a_token_a_row_and_the_duplicates_as_json(dataset, job, cli):
    documents = open_dataset(dataset)
    printed = cli("show", dataset, "--token", 2, "--json")
    assert printed.isascii()
    found = json.loads(printed)
    assert (found["id"], found["token_in_document"]) == (documents[0][2], 2)
    assert found["document"]["text"].startswith(TEXTS[0])
    (last,) = json.loads(cli("show", dataset, "--row", len(TEXTS) - 1, "--json"))["documents"]
    assert last["ids"] == documents[len(TEXTS) - 1].tolist()
    assert last["source"] == {"file": job[0], "unit": "line", "position": len(TEXTS)}
    (duplicate,) = map(json.loads, cli("show", dataset, "--duplicates", "--json").splitlines())
    assert (duplicate["position"], duplicate["matched"]["position"]) == (len(TEXTS) + 1, 4)


def test_a_packed_row_of_chats_as_json(tmp_path, monkeypatch, cli):
    chat_job.write_sources(tmp_path)
    monkeypatch.chdir(tmp_path)
    cli(*chat_job.command("out"))
    documents = json.loads(cli("show", "out", "--row", 0, "--json"))["documents"]
    assert all(len(it["ids"]) == len(it["loss_mask"]) for it in documents)
    found, manifest = json.loads(cli("show", "out", "--json")), manifest_of(tmp_path / "out")
    assert 0 < sum(len(it["ids"]) for it in documents) <= found["packing"]["length"] == manifest["pack_length"]
    assert found["mask"] == manifest["mask"]


def test_an_unfinished_job_as_json(job, tmp_path, cli, capsys):
    cli("tokenize", *job[:3], "--output", tmp_path, status=1)
    assert run(["show", str(tmp_path), "--json"]) == 1
    found = json.loads(capsys.readouterr().out)
    assert found["finished"] is False
    assert f"line {len(TEXTS) + 2}" in found["runs"][0]["error"]


def test_verify_as_json(job, tmp_path, cli, capsys):
    cli("tokenize", *job, "--output", tmp_path)
    found = json.loads(cli("verify", tmp_path, "--json", "--resample", 5))
    assert (found["verifies"], found["faults"], found["documents"], found["resampled"]) == (True, [], len(TEXTS), 5)
    assert found.keys() == set(re.findall(r"`(\w+)`", documented_keys("`verify`")))
    (tmp_path / "megatron-00000.idx").unlink()
    assert run(["verify", str(tmp_path), "--json"]) == 1
    found = json.loads(capsys.readouterr().out)
    assert found["verifies"] is False
    assert "megatron-00000.idx" in found["faults"][0]


def test_plan_gives_the_same_for_flags_as_for_their_config(job, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = write(tmp_path / "job.yaml", cli("tokenize", *job, "--output", "out", "--print-config"))
    plans = [json.loads(cli("plan", *words, "--json")) for words in ([config], job, [*job, "--output", "out"])]
    for plan in plans:
        assert plan["estimate"].pop("seconds") > 0
    assert plans[0] == plans[1] == plans[2]
    assert plans[0]["estimate"]["documents"] == len(TEXTS) + 1
    assert plans[0]["estimate"]["rows"][0]["text"] == TEXTS[0]
    assert [it["path"] for it in plans[0]["inputs"]] == job[:1]
    assert f"tokens {plans[0]['estimate']['tokens']:,}" in cli("plan", *job)
    assert list(tmp_path.iterdir()) == [config]


def test_plan_advises_in_the_words_that_it_was_given(job, dataset, tmp_path, cli):
    assert "--on-error reject" in cli("plan", *job[:3], status=1)
    config = write(tmp_path / "a.yaml", cli("tokenize", *job[:3], "--output", tmp_path / "out", "--print-config"))
    assert "on_error: reject" in cli("plan", config, status=1)
    assert "either one config" in cli("plan", config, "--dedup", status=2)
    assert "--tokenizer" in cli("plan", job[0], status=2)
    assert "Name a CONFIG" in cli("plan", status=2)
    assert f"documents {len(TEXTS)}" in cli("plan", dataset)


def test_the_help_has_every_flag_in_a_section_and_explains_it(cli):
    text = cli("tokenize", "--help")
    sections = dict(re.findall(r"^(\S.*):\n((?:  .*\n)+)", text, re.MULTILINE))
    assert list(sections)[:3] == ["Input", "Tokenizer", "Output"]
    assert "--train-on" in sections["Chats"]
    assert "--workers" in sections["Other options"]
    for option in tokenbeam.commands["tokenize"].params[1:]:
        assert option.help
        assert len(re.findall(rf"^  {option.opts[0]} ", text, re.MULTILINE)) == 1


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["--output", "out", "--worker=2"], '"--workers"?'),
        (["--output", "out", "--num_worker", "2"], '"--workers", or Beam\'s "--num_workers"?'),
        (["--output", "out", "--shard_tokens", "2"], '"--shard-tokens"?'),
        (["--output", "out", "--flink_mastr=a"], '"--flink_master"?'),
        (["--ouptut", "out"], '"--output"?'),
    ],
)
def test_a_mistyped_flag_gets_the_nearest_of_ours_first(job, cli, tmp_path, monkeypatch, words, hint):
    monkeypatch.chdir(tmp_path)
    assert f"Did you mean {hint}" in cli("tokenize", *job, *words, status=2)


def test_a_mistyped_source_is_named_before_the_input_is_missed(cli):
    assert 'Did you mean "--source"?' in cli("tokenize", "--sorce=a=b", "--output=out", status=2)


@pytest.fixture
def schema(cli):
    found = json.loads(cli("schema"))
    jsonschema.Draft7Validator.check_schema(found)
    return found


def test_the_schema_has_each_option_and_takes_every_example(schema):
    for name, step_type in step_types().items():
        assert list(schema["definitions"][name]["properties"]) == list(parameters(step_type))
    assert schema["definitions"]["WriteDataset"]["properties"]["shard_tokens"]["default"] == "100M"
    jsonschema.validate(yaml.safe_load(CONFIG_WITH_EVERY_KEY), schema)
    for path in ROOT.glob("configs/*.yaml"):
        needed = set(re.findall(r"\{\{ *\(?(\w+)\b(?! *\| *default)", path.read_text()))
        jsonschema.validate(read_config(str(path), [f"{name}=a" for name in needed]).document, schema)


@pytest.mark.parametrize(
    "step",
    [
        {"type": "ReadJsonl"},
        {"type": "ReadJsonl", "path": "a"},
        {"type": "ReadJsonl", "config": {"path": "a", "colums": ["text"]}},
        {"type": "ReadJsonl", "config": {"path": "a", "on_error": "skip"}},
        {"type": "WriteDataset", "config": {"path": "a", "format": ["megatron", "tfrecord"]}},
        {"type": "WriteDataset", "config": {"path": "a", "pack": {"lenght": 4}}},
        {"type": "WriteDataset", "config": {"path": "a", "shuffle": {"seed": "x"}}},
        {"type": "chain", "transforms": [{"type": "FilterLength", "config": {"column": "a", "min": "few"}}]},
    ],
)
def test_the_schema_refuses_what_the_command_refuses(schema, step, tmp_path, cli):
    config = {"pipeline": {"transforms": [step]}}
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(config, schema)
    assert "a.yaml, line" in cli("plan", write(tmp_path / "a.yaml", yaml.safe_dump(config)), status=2)
