"""Each option of ChatEncode, and where a model's template is found."""

import datetime
import functools
import json
import shutil

import pyarrow as pa
import pytest

from tests.support.corpora import write
from tests.support.pipelines import fails, run
from tests.support.vocabularies import hub_folder
from transforms import ChatEncode, ConfigError

from . import running
from .cases import TOOLS, answer, chat, user
from .conftest import SMOL, TEMPLATES
from .running import by_transformers, encode, encode_one, encode_with_notes

SHORT, LONG = chat(user(), answer()), chat(user(1), answer(1), user(2), answer(2))
TURNS = (
    "{% for it in messages %}<|im_start|>{{ it.role }}\n{{ it.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def named(**starts):
    return [{"name": name, "template": start + TURNS} for name, start in starts.items()]


@pytest.fixture
def model(tmp_path):
    def with_template(stored=None, **files):
        shutil.copy(hub_folder(SMOL) / "tokenizer.json", tmp_path)
        write(tmp_path / "tokenizer_config.json", json.dumps({"eos_token": "<|im_end|>", "chat_template": stored}))
        for name, start in files.items():
            path = "chat_template.jinja" if name == "default" else f"additional_chat_templates/{name}.jinja"
            write(tmp_path / path, start + TURNS)
        return tmp_path

    return with_template


@pytest.mark.parametrize(
    ("stored", "files", "starts"),
    [
        ("A" + TURNS, {}, "AA"),
        (named(default="A", tool_use="B", rag="C"), {}, "AB"),
        ("A" + TURNS, {"default": "D"}, "DD"),
        (None, {"default": "D", "tool_use": "E", "rag": "C"}, "DE"),
    ],
)
def test_the_model_s_own_template(model, stored, files, starts):
    folder, records = model(stored, **files), [SHORT, SHORT | {"tools": TOOLS}]
    encode = functools.partial(running.encode, allow_dropped="tool_definitions")
    for found, record, start in zip(encode(folder, records), records, starts, strict=True):
        assert (found.text[0], found.ids) == (start, by_transformers(folder, record)["input_ids"])
    if starts[0] != starts[1]:
        assert [row.text[0] for row in encode(folder, records, template="rag")] == ["C", "C"]


@pytest.mark.parametrize("content", ["F" + TURNS, "\ufeffF" + TURNS.replace("\n", "\r\n") + "\r\n"])
def test_a_template_s_file_as_people_save_it(smol, tmp_path, content):
    found = encode_one(smol, SHORT, template=write(tmp_path / "mine.jinja", content))
    assert found.ids == by_transformers(smol, SHORT, "F" + TURNS)["input_ids"]


def test_another_model_s_config_serves_as_a_template(smol, model):
    assert encode_one(smol, SHORT, template=model("A" + TURNS) / "tokenizer_config.json").text[0] == "A"


@pytest.mark.parametrize(
    ("stored", "options", "message"),
    [
        (None, {}, "has no chat template"),
        (named(rag="C"), {}, 'has no default among its chat templates: "rag"'),
        (named(default="A", tool_use="B"), {"template": "tooluse"}, 'Did you mean "tool_use"'),
        (TURNS, {"template": TURNS}, "not the template's text"),
        (7, {}, "chat_template is no string"),
        ("\n{% if %}", {}, "is broken at line 2"),
        ("{{ raise_exception('Set a persona') }}", {}, "fails on a simple chat: the template says: Set a persona"),
        ("Hello", {}, "leaves out the messages of a simple chat"),
        (TURNS, {"train_on": "user"}, "train_on"),
        (TURNS, {"max_length": 1}, "max_length must be from 2"),
        (TURNS, {"date": "1 May"}, "date is written as 2025-01-01"),
        (TURNS, {"variables": {"messages": []}}, "variables cannot set messages"),
        ("{{ enable_thinking }}" + TURNS, {"variables": {"enable_thinkng": False}}, 'Did you mean "enable_thinking"'),
        (TURNS.replace("<|im_end|>", "<|eot_id|>"), {}, "ends a turn with <|eot_id|>, which is no token"),
        (TURNS, {"fields": {"promt": "q"}}, 'A chat has no part "promt". Did you mean "prompt"'),
        (TURNS, {"fields": {"prompt": "q", "completion": "q"}}, "needs one field of its own"),
        (TURNS, {"fields": {"messages": "m", "prompt": "q"}}, "Name the field of the messages, or"),
        (TURNS, {"allow_dropped": ["tool_call"]}, 'Did you mean "tool_calls"'),
        (TURNS, {"text_column": "input_ids"}, "text_column cannot be"),
    ],
    ids=range(19),
)
def test_refused_at_launch(model, stored, options, message):
    with pytest.raises(ConfigError) as caught:
        ChatEncode(model(stored), **options).part()
    assert message in str(caught.value)


@pytest.mark.parametrize("name", ["qwen2_5", "qwen2_5_training"])
def test_train_on(every_marker, name):
    every, last, whole = (
        encode_one(every_marker, LONG, template=TEMPLATES / f"{name}.jinja", train_on=choice)
        for choice in ("assistant", "last", "all")
    )
    assert every.ids == last.ids == whole.ids
    assert [turn.rstrip() for turn in every.trained] == [f"OURS answer {n}, 東京.<|im_end|>" for n in (1, 2)]
    assert (last.trained, whole.trained) == (every.trained[1:], [whole.text])


def test_a_long_chat_is_rejected_or_truncated(smol):
    late = chat(user(text="word " * 200), answer())
    short, long, _ = encode(smol, [SHORT, LONG, late])
    limit = len(long.ids) - 1
    found = encode(smol, [SHORT, LONG], max_length=limit)
    assert found[0][:3] == short[:3]
    assert f"it has {limit + 1} tokens, and the limit is {limit}" in found[1].problem
    assert encode_one(smol, LONG, max_length=limit + 1).ids == long.ids

    found, notes = encode_with_notes(smol, [SHORT, LONG, late], max_length=limit, too_long="truncate")
    assert (found[1][:3], notes) == ((long.ids[:-1], long.mask[:-1], None), {"truncated_rows": 1})
    assert "What fits would train nothing" in found[2].problem


@pytest.mark.parametrize(
    ("date", "shown"), [(None, "2025-01-01"), ("2026-03-04", "2026-03-04"), (datetime.date(2024, 2, 29), "2024-02-29")]
)
def test_the_date_is_fixed_and_recorded(model, date, shown):
    folder = model("{{ strftime_now('%Y-%m-%d') }}" + TURNS)
    assert encode_one(folder, SHORT, date=date).text.startswith(shown)
    assert ChatEncode(folder, date=date).part().chat_info.date == shown


def test_a_record_s_variables_overrule_the_job_s(model):
    folder = model("{{ persona }}, {{ eos_token }}" + TURNS)
    options = {"variables": {"persona": "Pirate"}}
    found = encode(folder, [SHORT, chat(user(), answer(), persona="Judge")], **options)
    assert [row.text[:12] for row in found] == ["Pirate, <|im", "Judge, <|im_"]


def test_a_processor_s_file_serves_if_the_model_has_no_other_template(model):
    for stored, start in [(None, "P"), ("A" + TURNS, "A")]:
        write(model(stored) / "chat_template.json", json.dumps({"chat_template": "P" + TURNS}))
        assert encode_one(model(stored), SHORT).text[0] == start


def test_dicts_in_an_ordinary_pipeline(smol):
    (row,) = run([LONG | {"id": 7}], ChatEncode(smol))
    expected = encode_one(smol, LONG)
    assert (row["id"], list(row["input_ids"]), list(row["loss_mask"])) == (7, expected.ids, expected.mask)
    with fails("messages is empty"):
        run([chat()], ChatEncode(smol))


def test_an_empty_table(smol):
    assert encode(smol, pa.Table.from_pylist([SHORT]).slice(0, 0)) == []
