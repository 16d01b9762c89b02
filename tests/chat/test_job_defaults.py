"""What a job of chats does about long chats, splits, evaluations, other columns and the stop token."""

import collections
import json
import shutil

import apache_beam as beam
import pyarrow.parquet as pq
import pytest

from tests.support.corpora import jsonl, write
from tests.support.pipelines import fails, manifest_of, rejects_of, run
from tests.support.vocabularies import hub_folder
from transforms import ChatEncode, MapBatches, ReadDataset, ReadJsonl, ToRows, WriteDataset, open_dataset

from .cases import THOUGHT, answer, call, chat, result, system, user, with_tools
from .conftest import SMOL, TEMPLATES
from .running import reference

SHORT, LONG = chat(user(), answer()), chat(user(), answer(text="mild " * 300))
VAL = {"fractions": {"val": 0.3}}
QWEN = TEMPLATES / "qwen3.jinja"


@pytest.fixture
def tokenize(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(records, *flags, status=0, output="out", command="tokenize"):
        source = write(tmp_path / "a.jsonl", jsonl(records)) if isinstance(records, list) else records
        return cli(command, source, "--chat", "--tokenizer", SMOL, "--output", output, *flags, status=status)

    return call


@pytest.mark.parametrize("limit", [["--pack", 256], ["--max-length", 256], ["--pack", 256, "--on-error", "reject"]])
def test_a_long_chat_stops_the_job_until_the_user_chooses(tokenize, tmp_path, limit):
    error = tokenize([SHORT, LONG, LONG], *limit, status=1)
    assert "a.jsonl, line 2: it has 3" in error and "--on-error" not in error
    assert "--too-long reject" in error and "--too-long truncate" in error
    planned = tokenize([SHORT, LONG, LONG], *limit, command="plan")
    assert "too long: 2 chats\nThe job would stop" in planned and "--too-long reject" in planned
    assert "= written 1 + filtered 0 + rejected 2" in tokenize([SHORT, LONG, LONG], *limit, "--too-long", "reject")


def test_plan_counts_the_long_chats_that_the_user_has_provided_for(tokenize):
    for choice in ("reject", "truncate"):
        planned = tokenize([SHORT, LONG], "--pack", 256, "--too-long", choice, "--json", command="plan")
        assert '"too_long": 1' in planned and "would stop" not in planned


def test_long_chats_in_a_dataset_and_among_elements(tokenize, cli, tmp_path):
    tokenize([SHORT, LONG], "--max-length", 4096, "--too-long", "reject")
    assert "--too-long reject" in cli(
        "tokenize", "out", "--format", "trl", "--pack", 256, "--output", "packed", status=1
    )
    assert "rejected 1" in cli(
        "tokenize", "out", "--format", "trl", "--pack", 256, "--too-long", "reject", "--output", "packed"
    )
    with fails('too_long="reject"'):
        run([LONG], ChatEncode(SMOL, max_length=256, on_error="reject"), WriteDataset(tmp_path / "b", "trl"))


def same_questions(first=0, **more):
    """Makes chats in which each question has several system prompts and answers, and is followed by another."""
    return [
        chat(system(f"Rule {n}"), user(n // 4, " Question {}." + "\n" * (n % 2)), answer(n, **more), user(n), answer(n))
        for n in range(first, first + 120)
    ]


def splits_by_question(folder):
    found = collections.defaultdict(set)
    for split in ("train", "val"):
        for ids in open_dataset(folder, split):
            found[reference(SMOL).decode(ids).partition("Question ")[2].partition(".")[0]].add(split)
    assert all(len(splits) == 1 for splits in found.values())
    return {question: splits.pop() for question, splits in found.items()}


def test_chats_are_split_by_their_first_question_whichever_way_they_come(tokenize, cli, tmp_path):
    summary = tokenize(same_questions(**THOUGHT), "--template", QWEN, "--split", "val=0.3")
    assert "read 120 + added 120 = written 240 + filtered 0 + rejected 0" in summary
    expected = splits_by_question(tmp_path / "out")
    assert len(expected) == 30 and 3 < list(expected.values()).count("val") < 18
    assert "match their source" in cli("verify", "out", "--resample", 240)

    tokenize(tmp_path / "a.jsonl", "--template", QWEN, "--shuffle", 1, "--pack", 256, output="whole")
    cli("tokenize", "whole", "--chat", "--split", "val=0.3", "--output", "later")
    encode, ids_alone = (
        ChatEncode(SMOL, template=QWEN),
        MapBatches(lambda table: table.select(["input_ids", "loss_mask"])),
    )
    for name, steps in {
        "elements": [same_questions(**THOUGHT), encode],
        "rows": [ReadJsonl("a.jsonl"), encode, ToRows(), beam.Map(dict)],
        "selected": [ReadJsonl("a.jsonl"), encode, ids_alone],
    }.items():
        counts = run(*steps, WriteDataset(name, "trl", split=VAL))[0]["counts"]
        assert (counts["read"], counts["added"], counts["written"]) == (120, 120, 240)
    for name in ("later", "elements", "rows", "selected"):
        assert splits_by_question(tmp_path / name) == expected


def test_new_chats_follow_the_splits_of_a_dataset(tokenize, tmp_path):
    tokenize(same_questions(), "--split", "val=0.3")
    tokenize(same_questions(60), "out", output="more")
    assert splits_by_question(tmp_path / "more").items() > splits_by_question(tmp_path / "out").items()


def test_a_column_may_decide_instead_and_the_question_stands_in_for_it(tokenize, tmp_path):
    records = same_questions()
    tokenize(
        [record | {"id": None} for record in records[1:]] + [SHORT | {"id": 1}],
        "--split",
        "val=0.3",
        "--split-by",
        "id",
    )
    assert len(splits_by_question(tmp_path / "out")) == 31
    numbered = [record | {"id": number} for number, record in enumerate(records)]
    tokenize(numbered, "--split", "val=0.3", "--split-by", "id", output="by-id")
    with pytest.raises(AssertionError):
        splits_by_question(tmp_path / "by-id")


def test_chats_that_have_lost_their_question_are_not_split_by_default(tokenize, cli, tmp_path):
    ids_alone = beam.Map(lambda row: {name: row[name] for name in ("input_ids", "loss_mask")})
    with fails('Chats are split by their "question_hash", and some have lost it'):
        run(same_questions(), ChatEncode(SMOL), ids_alone, WriteDataset("a", "trl", split=VAL))
    run(same_questions(), ChatEncode(SMOL), ids_alone, WriteDataset("lost", "trl"))
    splitting = ["tokenize", "lost", "--chat", "--split", "val=0.3", "--output", "b"]
    assert "does not record its chats' first questions" in cli(*splitting, status=2)
    cli(*splitting, "--split-by", "input_ids")


def test_a_dataset_s_rows_have_their_question_as_elements(tokenize, tmp_path):
    tokenize(same_questions())
    run(ReadDataset("out"), ToRows(), beam.Map(dict), WriteDataset("again", "parquet", split=VAL))
    assert len(splits_by_question(tmp_path / "again")) == 30
    assert manifest_of(tmp_path / "again")["columns"] == ["input_ids", "loss_mask"]


def test_one_common_question_may_not_bloat_a_split(tokenize):
    records = [chat(user(text="Hello" if n % 5 else f"Question {n}"), answer(n)) for n in range(500)]
    error = tokenize(records, "--split", "val=0.1", status=1)
    assert "val would have far more than its fraction" in error and "--split-by input_ids" in error
    tokenize(records, "--split", "val=0.1", "--split-by", "input_ids", "--overwrite")
    assert 30 < len(open_dataset("out", "val")) < 70


def test_the_rows_of_a_long_chat_share_its_record(tokenize, cli, tmp_path):
    turns = [message for n in range(12) for message in (user(n), answer(n, **THOUGHT))]
    records = [chat(*turns) | {"note": "a" * 5000}, SHORT]
    flags = ["--template", QWEN, "--pack", 128, "--too-long", "reject"]
    assert "too long: 1 chat\n" in tokenize(records, *flags, command="plan")
    tokenize(records, *flags)
    contents = [reject["content"] for reject in rejects_of(tmp_path / "out")]
    assert contents[0]["note"] == "a" * 5000 and contents[1:] == [None] * (len(contents) - 1) != []
    assert "of 2 records read and 11 rows added" in cli("rejects", "out")
    failing = [records[0], chat(user(), answer(text=""))]
    limit = ["--template", QWEN, "--on-error", "reject", "--max-reject-rate", 0.2]
    assert "1 of 2 records were rejected" in tokenize(failing, *limit, output="b", status=1)


def test_a_large_record_is_not_copied_for_each_of_its_rows(tokenize):
    turns = [message for n in range(70) for message in (user(n), answer(n, **THOUGHT))]
    summary = tokenize([chat(*turns) | {"scan": "a" * (32 << 20)}], "--template", QWEN, "--max-tokens", 1000)
    assert "read 1 + added 69 = written " in summary


def test_files_keep_their_splits(tokenize, tmp_path):
    write(tmp_path / "data/train.jsonl", jsonl([SHORT] * 3))
    write(tmp_path / "data/test.jsonl", jsonl([chat(user(2), answer())]))
    tokenize("data")
    assert [len(open_dataset("out", split)) for split in ("train", "test")] == [3, 1]


def test_decontamination_reads_every_message(tokenize, cli, tmp_path):
    item = "Which of the seven old bridges over the river did the tired miller cross on the night of the flood?"
    write(tmp_path / "eval.jsonl", jsonl([{"question": item}]))
    calling = call(1)
    calling["tool_calls"][0]["function"]["arguments"] = json.dumps({"town": item.replace(" ", "\n")})
    records = [
        SHORT | {"note": item},
        {"instruction": item[:39], "input": item[40:], "output": "None."},
        chat(user(1), answer(1, **THOUGHT), user(2), answer(text=item, **THOUGHT)),
        chat(user(), answer(reasoning=item)),
        with_tools(user(), calling),
        with_tools(user(), call(1), result(1) | {"content": {"found": [item]}}, answer()),
        with_tools(user(), call(1), result(1) | {"content": json.dumps([item.replace(" ", "\n")])}, answer()),
    ]
    summary = tokenize(records, "--template", QWEN, "--decontaminate", "eval.jsonl", "--format", "jsonl")
    assert "read 7 + added 1 = written 1 + filtered 7 + rejected 0" in summary
    listed = [json.loads(line) for line in cli("show", "out", "--contaminated", "--json").splitlines() if "{" in line]
    assert [record["position"] for record in listed] == [2, 3, 3, 4, 5, 6, 7]
    assert manifest_of(tmp_path / "out")["columns"] == ["input_ids", "loss_mask"]


def test_shards_hold_only_the_columns_that_are_asked_for(tokenize, cli, tmp_path):
    records, formats = (
        [SHORT | {"email": "someone@example.org", "id": 7}],
        ["--format", "jsonl", "parquet", "webdataset"],
    )
    assert 'and not "email", "id", "messages"' in tokenize(records, *formats)
    tokenize(records, *formats, "--keep", "id", output="kept")
    tokenize(records, *formats, "--keep", "id", "--keep", "email", output="both")
    cli("tokenize", "both", "--format", "parquet", "--keep", "id", "--output", "again")
    cli("tokenize", "both", "--format", "parquet", "--output", "bare")
    run(ReadJsonl("a.jsonl"), ChatEncode(SMOL), WriteDataset("python", "parquet"))
    for name, kept in {"out": [], "kept": ["id"], "again": ["id"], "bare": [], "python": []}.items():
        assert pq.read_schema(next((tmp_path / name).glob("*.parquet"))).names == ["input_ids", "loss_mask", *kept]
        files = [path for path in (tmp_path / name).rglob("*") if path.is_file()]
        assert not any(b"someone@" in path.read_bytes() or b"THEIRS" in path.read_bytes() for path in files)
    assert 'No row has the column "ids"' in tokenize(records, *formats, "--keep", "ids", output="typo", status=1)


def test_keep_also_carries_a_column_of_plain_documents(cli, tmp_path, gpt2):
    source = write(tmp_path / "a.jsonl", jsonl([{"text": "Hi", "url": "a", "email": "b"}]))
    cli("tokenize", source, "--tokenizer", gpt2, "--format", "parquet", "--keep", "url", "--output", tmp_path / "out")
    assert pq.read_schema(tmp_path / "out/data-00000.parquet").names == ["text", "url", "input_ids"]


def test_named_fields_must_exist_and_undesirable_rows_are_counted(tokenize, tmp_path):
    records = [
        {"q": "Weather?", "a": text, "s": "Be brief.", "label": text == "Mild."} for text in ("Mild.", "Go away.")
    ]
    fields = ["--field", "prompt=q", "--field", "completion=a"]
    assert "--field prompt=NAME and --field completion=NAME" in tokenize([{"q": "Hi", "a": "Ho"}], status=1)
    assert 'No row has the column "ss". Did you mean "s"?' in tokenize(
        records, *fields, "--field", "system=ss", status=1
    )
    assert "filtered 1 in ChatEncode: marked as undesirable" in tokenize(records, *fields, "--field", "system=s")
    assert reference(SMOL).decode(open_dataset("out")[0]).startswith("<|im_start|>system\nBe brief.")


def test_a_loss_names_its_flags_and_a_rejected_chat_keeps_its_line(tokenize, tmp_path):
    records = [SHORT, with_tools(user(), call(1), result(1), answer())]
    error = tokenize(records, status=1)
    assert "--template" in error and "--allow-dropped tool_calls,tool_definitions" in error
    thinking = chat(user(1), answer(1, **THOUGHT), user(2), answer(2))
    tokenize([thinking, chat(user(), answer(text="")), thinking], "--template", QWEN, "--on-error", "reject")
    assert [(reject["position"], reject["kind"]) for reject in rejects_of(tmp_path / "out")] == [(2, "empty answer")]
    assert [open_dataset("out").source(row)["position"] for row in range(4)] == [1, 1, 3, 3]


def test_the_trainer_s_lines_set_the_stop_token_of_a_base_model(tokenize, cli, tmp_path):
    base = shutil.copytree(hub_folder(SMOL), tmp_path / "base")
    config = json.loads((base / "tokenizer_config.json").read_text())
    (base / "tokenizer_config.json").write_text(json.dumps(config | {"eos_token": "<|endoftext|>"}))
    assert "eos_token" not in tokenize([SHORT], "--format", "trl", "olmo")
    command = ["tokenize", "a.jsonl", "--chat", "--tokenizer", base]
    summary = cli(*command, "--format", "trl", "olmo", "--output", "base-out")
    assert "packing=False, eos_token='<|im_end|>')" in summary and "tokenizer.eos_token = '<|im_end|>'" in summary
