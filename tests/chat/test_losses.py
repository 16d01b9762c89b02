"""What a template would lose or garble is converted, gets a row of its own, or makes the chat a bad record."""

import json

import pytest

from tests.support.corpora import write
from transforms.chat import rendering

from .cases import THOUGHT, TOOLS, UNUSUAL, USUAL, answer, call, chat, result, system, user, with_tools
from .conftest import TEMPLATES
from .running import by_transformers, encode, encode_one, encode_with_notes
from .test_templates import writing


def stock(name):
    return {"template": TEMPLATES / f"{name}.jinja"}


def calling(arguments, name="get_weather"):
    return call() | {"tool_calls": [{"type": "function", "function": {"name": name, "arguments": arguments}}]}


@pytest.mark.parametrize(
    ("name", "record", "dropped"),
    [
        ("smollm2", with_tools(user(), call(1), result(1), answer()), {"tool_calls": 1, "tool_definitions": 1}),
        ("gptoss", UNUSUAL["parallel results"], {"tool_calls": 1}),
        ("llama3_1", USUAL["two rounds of calls"], {"text_beside_tool_calls": 1}),
        ("llama3_training", chat(user(), answer(**THOUGHT)), {"reasoning": 1}),
        ("llama3_1", chat(user(1), answer(1, weight=0, **THOUGHT), user(2), answer(2)), {"reasoning": 1}),
        ("deepseek_r1_distill", USUAL["reasoning in the content"], {"reasoning": 2}),
        ("deepseekv3", USUAL["tool call"], {"tool_definitions": 1}),
        ("phi3", chat(user(), call(1, 2), result(1), result(2), answer()), {"tool_calls": 2, "tool_results": 2}),
        ("gptoss", UNUSUAL["system prompt in the middle"], {"system_prompts": 1}),
        ("phi3", chat(user(), calling({}, "e"), answer()), {"tool_calls": 1}),
        ("qwen3", chat(user(), answer(function_calls="now()")), {"tool_calls": 1}),
        ("qwen3", chat(system() | {"functions": "now()"}, user(), answer()), {"tool_definitions": 1}),
        ("qwen3", chat(user(), answer(), custom_instructions="Be brief.", xml_tools=[]), {"variables": 1}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_loss_makes_a_bad_record_unless_it_is_allowed(every_marker, name, record, dropped):
    (bad,) = encode(every_marker, [record], **stock(name))
    assert bad.problem.startswith("the template leaves out ")
    assert f"with template=, or train on the rest with allow_dropped={json.dumps(list(dropped))}" in bad.problem
    (found,), notes = encode_with_notes(every_marker, [record], allow_dropped=list(dropped), **stock(name))
    assert (found.problem, notes) == (None, {f"dropped_{kind}": count for kind, count in dropped.items()})
    for kind in dropped if len(dropped) > 1 else ():
        assert encode(every_marker, [record], allow_dropped=kind, **stock(name))[0].problem


@pytest.mark.parametrize("name", ["smollm2", "smollm2_training"])
def test_the_turn_that_is_left_of_a_dropped_call_is_not_trained(every_marker, name):
    record = chat(user(), call(1), result(1), answer())
    found = encode_one(every_marker, record, allow_dropped="tool_calls", **stock(name))
    assert [turn.strip() for turn in found.trained] == ["OURS answer 1, 東京.<|im_end|>"]


def test_a_call_without_its_arguments_is_dropped(smol, tmp_path):
    template = write(
        tmp_path / "a.jinja", writing("it.content ~ it.get('tool_calls', []) | join(attribute='function.name')")
    )
    for arguments in ({"town": "Oslo"}, {"zip": 5003}):
        (found,) = encode(smol, [chat(user(), calling(arguments))], template=template)
        assert 'leaves out the call of "get_weather" in message 2' in found.problem


def test_tools_that_the_system_prompt_lists_are_not_lost(smol):
    assert encode_one(smol, with_tools(system(json.dumps(TOOLS)), user(), answer())).trained


@pytest.mark.parametrize("train_on", ["assistant", "all"])
def test_a_lost_question_cannot_be_allowed(smol, tmp_path, train_on):
    template = write(tmp_path / "a.jinja", writing(chosen="messages[-4:] if it.role != 'system'"))
    records = [chat(system(), user(), answer()), USUAL["several turns"]]
    kept, bad = encode(smol, records, template=template, train_on=train_on, allow_dropped="system_prompts")
    assert kept.problem is None and "leaves out all or part of message 1" in bad.problem


def thinking(count):
    turns = [(user(n), answer(n, reasoning_content=f"OURS thought {n}.")) for n in range(1, count + 1)]
    return [message for turn in turns for message in turn]


@pytest.mark.parametrize("name", ["qwen3", "qwen3_6_v2", "gptoss", "gemma4_v5_training"])
def test_each_turn_gets_a_row_as_the_model_saw_it(every_marker, name):
    messages = thinking(3)
    found = encode_one(every_marker, chat(*messages), **stock(name))
    assert len(found.rows) == 3
    for number, row in enumerate(found.rows, 1):
        expected = by_transformers(every_marker, chat(*messages[: 2 * number]), stock(name)["template"].read_text())
        trained = "".join(row.trained)
        assert row.ids == expected["input_ids"]
        assert trained.count("OURS") == 2 and f"thought {number}" in trained and f"answer {number}" in trained


@pytest.mark.parametrize(
    ("messages", "options", "trained"),
    [
        (USUAL["reasoning in the content"]["messages"], {}, [2, 2]),
        ([user(0), answer(0), *thinking(1), user(2), answer(2)], {}, [3, 1]),
        ([user(1), call(1, **THOUGHT), result(1), answer(1), user(2), answer(2)], {}, [3, 1]),
        ([*thinking(2), user(3)], {}, [2, 2]),
        ([user(0), answer(0, weight=0, **THOUGHT), *thinking(1)], {}, [2]),
        (thinking(3), {"train_on": "last"}, [2]),
        (thinking(3), {"allow_dropped": "reasoning"}, [4]),
        (thinking(3), stock("qwen3_training"), [6]),
    ],
    ids=["inline", "one turn thinks", "a round of calls", "open end", "context", "last", "allowed", "none is dropped"],
)
def test_how_many_texts_each_row_trains(every_marker, messages, options, trained):
    found = encode_one(every_marker, chat(*messages), **stock("qwen3") | options)
    assert ["".join(row.trained).count("OURS") for row in found.rows] == trained


def test_rows_for_turns_are_refused_where_every_token_is_trained_or_they_are_too_large(every_marker, monkeypatch):
    (found,) = encode(every_marker, [chat(*thinking(2))], train_on="all", **stock("qwen3"))
    assert 'allow_dropped=["reasoning"]' in found.problem
    monkeypatch.setattr(rendering, "MAX_CHARACTERS", 5000)
    short, long = encode(every_marker, [chat(*thinking(3)), chat(*thinking(30))], **stock("qwen3"))
    assert len(short.rows) == 3 and "it would have over 5,000 characters" in long.problem


@pytest.mark.parametrize("name", ["llama3_1", "qwen2_5", "qwen3", "gemma4", "qwen3_coder"])
@pytest.mark.parametrize(
    "arguments",
    [
        '{"town": "Tromsø"}',
        '{"town":"Troms\\u00f8"}',
        json.dumps('{"town": "Tromsø"}'),
        {"town": "Tromsø", "isbn": None},
        '{"isbn": null, "town": "Tromsø"}',
    ],
    ids=range(5),
)
def test_arguments_have_the_ids_of_the_object(every_marker, name, arguments):
    found = encode_one(every_marker, with_tools(user(), calling(arguments)), **stock(name))
    clean = with_tools(user(), calling({"town": "Tromsø"}))
    assert found.ids == by_transformers(every_marker, clean, stock(name)["template"].read_text())["input_ids"]


def test_only_the_nulls_of_padding_go(every_marker):
    properties = {"town": {"default": None, "title": None}, "at": {"properties": {"x": {}}}, "any": {}, "isbn": None}
    tools = [{"type": "function", "function": {"name": "get_weather", "parameters": {"properties": properties}}}]
    arguments = {"town": None, "at": {"x": None, "y": None}, "any": {"z": None}, "isbn": None}
    found = encode_one(every_marker, {"messages": [user(), calling(arguments)], "tools": tools}, **stock("qwen3"))
    assert '"arguments": {"town": null, "at": {"x": null}, "any": {"z": null}}}' in found.trained[0]
    assert '"town": {"default": null}' in found.text and "isbn" not in found.text


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3", "llama3_1", "glm4moe"])
@pytest.mark.parametrize("content", [{"mild": True, "at": None}, [{"type": "café"}], [], 12], ids=json.dumps)
def test_a_result_is_written_as_json(every_marker, name, content):
    record = with_tools(user(), call(1), result(1) | {"content": content}, answer())
    assert f"\n{json.dumps(content, ensure_ascii=False)}" in encode_one(every_marker, record, **stock(name)).text


@pytest.mark.parametrize(("name", "times"), [("qwen3", 1), ("glm4moe", 1), ("llama3_1", 1)])
def test_a_wrapped_result_is_wrapped_once(every_marker, name, times):
    wrapped = result(1) | {"content": f"<tool_response>\n{result(1)['content']}\n</tool_response>\n"}
    plain, found = encode(
        every_marker, [chat(user(), call(1), said, answer()) for said in (result(1), wrapped)], **stock(name)
    )
    assert found.text.count("<tool_response>") == times
    assert (found.ids == plain.ids) == (name != "llama3_1")


@pytest.mark.parametrize(("name", "role"), [("qwen3", "system"), ("smollm2", "system"), ("gptoss", "developer")])
def test_the_developer_s_message_is_a_system_prompt_where_there_is_no_such_role(every_marker, name, role):
    found = encode_one(every_marker, chat(system() | {"role": "developer"}, user(), answer()), **stock(name))
    expected = chat(system() | {"role": role}, user(), answer())
    assert found.ids == by_transformers(every_marker, expected, stock(name)["template"].read_text())["input_ids"]
    assert "THEIRS rules" in found.text


def test_reasoning_reaches_a_template_that_takes_it_only_as_a_part(smol, tmp_path):
    parts = "it.content | map('dictsort') | map('first') | map('last') | join('/')"
    content = f"it.content if it.content is string else {parts}"
    found = encode_one(smol, chat(user(), answer(**THOUGHT)), template=write(tmp_path / "a.jinja", writing(content)))
    assert found.trained == ["OURS thought./OURS answer 1, 東京.<|im_end|>"]


@pytest.mark.parametrize("train_on", ["assistant", "all"])
@pytest.mark.parametrize(("last", "stop"), [(answer(), "東京.<|user|>"), (call(1), "</tool_call><|observation|>")])
def test_glm_s_last_turn_gets_the_marker_that_stops_it(every_marker, train_on, last, stop):
    found = encode_one(every_marker, with_tools(user(), last), train_on=train_on, **stock("glm4moe"))
    assert found.trained[-1].endswith(stop) and found.mask[-1] == 1


def test_a_template_without_any_marker_ends_with_the_eos(smol, tmp_path):
    source = "{% for it in messages %}{{ it.role }}: {{ it.content }}\n\n{% endfor %}"
    source += "{{ 'assistant:' if add_generation_prompt }}"
    found = encode_one(smol, chat(user(), answer(text="Yes")), template=write(tmp_path / "a.jinja", source))
    assert found.trained == [" Yes\n\n<|im_end|>"]


def test_a_tool_s_arguments_are_part_of_its_definition(every_marker):
    listing = {"name": "get_weather", "description": "Tells.", "parameters": {"town": {"type": "str"}}}
    records = [
        with_tools(user(text="Which town?"), call(1)) | {"tools": [tool]} for tool in (listing, TOOLS[0]["function"])
    ]
    lost, bare = encode(every_marker, records, **stock("gptoss"))
    assert "leaves out all or part of the tools' definitions" in lost.problem
    assert bare.ids == encode_one(every_marker, records[1] | {"tools": TOOLS}, **stock("gptoss")).ids
    assert '"parameters": {"town": {"type": "str"}}' in encode_one(every_marker, records[0], **stock("qwen3")).text


def test_results_follow_the_order_of_their_calls_where_no_id_pairs_them(every_marker):
    records = [with_tools(user(), call(1, 2), *map(result, order), answer()) for order in ([2, 1], [1, 2])]
    found, expected = encode(every_marker, records, **stock("qwen3"))
    assert found[:3] == expected[:3]


def test_a_result_whose_objects_have_a_type_is_still_json(every_marker):
    content = [{"type": "text", "text": "Hi", "sender": "a"}, {"type": "video", "title": "Cats"}]
    for items in (content[:1], content[1:]):
        record = with_tools(user(), call(1), result(1) | {"content": items}, answer())
        assert json.dumps(items) in encode_one(every_marker, record, **stock("qwen3")).text


def test_an_answer_that_quotes_the_tag_of_reasoning_is_not_cut_at_it(every_marker):
    records = [chat(user(), answer(text=text)) for text in ("Split at `</think>` first.", "It ends with </think>")]
    assert "message 2 quotes </think>" in encode(every_marker, records, **stock("qwen3"))[0].problem
    assert [found.problem for found in encode(every_marker, records, **stock("gemma3"))] == [None, None]
