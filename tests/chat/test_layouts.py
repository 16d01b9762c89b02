"""The same chat gives the same ids in every layout, and a malformed one is a bad record that says why."""

import json

import pyarrow as pa
import pytest

from .cases import TOOLS, answer, call, chat, result, system, user, with_tools
from .conftest import TEMPLATES
from .running import by_transformers, encode, encode_one, encode_with_notes

QWEN = {"template": TEMPLATES / "qwen2_5.jinja"}
RULES, ASKED, ANSWER, ASKED_AGAIN, ANSWER_AGAIN = "Be brief.", "Add up:\n1, 2", "3", "And 4?", "7"
ONE_TURN = [system(RULES), user(text=ASKED), answer(text=ANSWER)]
TWO_TURNS = [*ONE_TURN, user(text=ASKED_AGAIN), answer(text=ANSWER_AGAIN)]


def part(kind, value):
    return {"type": kind, "value": value}


def sharegpt(*turns):
    return [{"from": speaker, "value": value} for speaker, value in turns]


@pytest.mark.parametrize(
    "record",
    [
        {"messages": json.dumps(ONE_TURN)},
        {"messages": ONE_TURN[1:], "system": RULES},
        {"messages": ONE_TURN, "system": RULES, "tools": [], "prompt": ASKED},
        {"messages": [message | {"tool_calls": [], "name": None} for message in ONE_TURN], "tools": None},
        {"conversations": ONE_TURN},
        {"messages": [message | {"role": message["role"].upper()} for message in ONE_TURN]},
        {"conversations": sharegpt(("System", RULES), ("Human", ASKED), ("GPT", ANSWER))},
        {"conversations": sharegpt(("system", RULES), ("human", ASKED), ("gpt", ANSWER))},
        {"conversations": sharegpt(("user", ASKED), ("assistant", ANSWER)), "system": RULES, "tools": ""},
        {"instruction": "Add up:", "input": "1, 2", "output": ANSWER, "system": RULES},
        {"instruction": ASKED, "input": "", "output": ANSWER, "system": RULES, "history": []},
        {"prompt": ASKED, "completion": ANSWER, "system": RULES},
        {"prompt": ONE_TURN[:2], "completion": ONE_TURN[2:]},
        {"prompt": json.dumps(ONE_TURN[:2]), "completion": json.dumps(ONE_TURN[2:]), "tools": "null"},
        {"instruction": "Add up:", "context": "1, 2", "output": ANSWER, "system_prompt": RULES},
        {"instruction": "Add up:", "Input": "1, 2", "output": ANSWER, "system_message": RULES},
        {"Question": "Add up:", "Context": "1, 2", "Answer": ANSWER, "System Prompt": RULES},
        {"instruction": ASKED, "context": "1, 2", "response": ANSWER, "system": RULES, "systemPrompt": RULES},
        {"question": ASKED, "response": ANSWER, "system_prompt": RULES, "id": 7, "label": 3, "images": []},
        {"question": ASKED, "answer": ANSWER, "system": RULES, "output": None},
        {
            "instruction": ASKED,
            "output": ANSWER,
            "system": RULES,
            "prompt": f"### Task:\n{ASKED}\n### Answer: {ANSWER}",
        },
        {"prompt": "Add up:", "input": "1, 2", "completion": ANSWER, "system": RULES},
        {"input": ASKED, "output": ANSWER, "system": RULES},
        {"conversation": ONE_TURN, "system_prompt": RULES, "reasoning": "off"},
        {"messages": ONE_TURN, "problem": "Another wording", "solution": "4", "chosen": ONE_TURN, "input": ASKED},
        {"messages": [message | {"content": [part("text", message["content"])]} for message in ONE_TURN]},
        {"messages": [ONE_TURN[0] | {"role": "developer"}, ONE_TURN[1], ONE_TURN[2] | {"role": "model"}]},
    ],
    ids=json.dumps,
)
def test_one_turn_in_every_layout(smol, record):
    found = encode_one(smol, record)
    assert found.ids == by_transformers(smol, chat(*ONE_TURN))["input_ids"]
    assert found.trained == ["3<|im_end|>"]


def test_layouts_may_share_a_file(smol):
    turns = sharegpt(("human", ASKED), ("gpt", ANSWER), ("human", ASKED_AGAIN), ("gpt", ANSWER_AGAIN))
    records = [
        chat(*TWO_TURNS),
        {"conversations": turns, "system": RULES},
        {"instruction": ASKED_AGAIN, "output": ANSWER_AGAIN, "history": [[ASKED, ANSWER]], "system": RULES},
        {"prompt": TWO_TURNS[:4], "completion": TWO_TURNS[4:]},
    ]
    found = encode(smol, records)
    assert [row.ids for row in found] == [by_transformers(smol, records[0])["input_ids"]] * 4
    assert [row.trained for row in found] == [["3<|im_end|>", "7<|im_end|>"]] * 3 + [["7<|im_end|>"]]


def test_tools_in_sharegpt(every_marker):
    function = json.dumps(call(1)["tool_calls"][0]["function"])
    turns = ("human", user()["content"]), ("function_call", function), ("observation", "THEIRS sun 1"), ("gpt", "Sun.")
    record = {"conversations": sharegpt(*turns), "tools": json.dumps([TOOLS[0]["function"]])}
    expected = encode_one(every_marker, with_tools(user(), call(1), result(1), answer(text="Sun.")), **QWEN)
    assert encode_one(every_marker, record, **QWEN)[:2] == expected[:2]


def test_parquet_s_structs_add_no_null_keys_to_tools(every_marker):
    other = {"type": "function", "function": {"name": "now", "parameters": {"type": "object", "title": "None"}}}
    records = [with_tools(user(), call(1), result(1), answer()), chat(user(), answer()) | {"tools": [other]}]
    table = pa.Table.from_pylist(records)
    assert table["tools"][1][0].as_py()["function"]["description"] is None
    for found, record in zip(encode(every_marker, table, **QWEN), records, strict=True):
        assert "null" not in found.text
        assert found.ids == by_transformers(every_marker, record, QWEN["template"].read_text())["input_ids"]


def test_keys_keep_their_order_and_numbers_their_spelling(every_marker):
    records = [with_tools(user(), call(1)), with_tools(user(), call(1))]
    for record, arguments in zip(records, [{"z": 1.0, "a": 10**20, "m": None}, {"a": 1, "z": 1e-7}], strict=True):
        record["messages"][1]["tool_calls"][0]["function"]["arguments"] = arguments
    first, second = encode(every_marker, records, **QWEN)
    assert '{"z": 1.0, "a": 100000000000000000000}' in first.text
    assert '{"a": 1, "z": 1e-07}' in second.text


def test_an_answer_may_be_the_json_of_messages(smol):
    text = json.dumps(ONE_TURN[2:])
    assert encode_one(smol, {"prompt": "Write a message.", "completion": text}).trained == [f"{text}<|im_end|>"]


@pytest.mark.parametrize("prompt", [ASKED, ONE_TURN[1:2]], ids=json.dumps)
@pytest.mark.parametrize("chosen", [ANSWER, ONE_TURN[2:], json.dumps(ONE_TURN[2:]), ONE_TURN[1:]], ids=json.dumps)
def test_a_preferred_answer_keeps_its_question(smol, prompt, chosen):
    record = {"prompt": prompt, "chosen": chosen, "rejected": "4", "system": RULES}
    (found,), notes = encode_with_notes(smol, [record], column="chosen")
    assert (found.ids, found.trained) == (by_transformers(smol, chat(*ONE_TURN))["input_ids"], ["3<|im_end|>"])
    assert not notes


def test_a_call_without_content_survives_a_template_that_wants_a_null(every_marker):
    template, function = TEMPLATES / "deepseek_r1_distill.jinja", {"name": "now", "arguments": '{"in": "OURS"}'}
    records = [
        chat(
            user(), {"role": "assistant", "content": None, "tool_calls": [{"type": "function", "function": function}]}
        ),
        {"conversations": sharegpt(("human", user()["content"]), ("function_call", json.dumps(function)))},
    ]
    found, notes = encode_with_notes(every_marker, records, template=template)
    assert all('{"in": "OURS"}' in row.trained[0] for row in found) and not notes


def test_a_bare_call_is_wrapped_for_a_template_that_needs_it(every_marker):
    template, function = TEMPLATES / "llama3_1.jinja", call(1)["tool_calls"][0]["function"]
    calls = [function, {"name": "now", "input": {"a": 1}}]
    bare, lacking = encode(
        every_marker, [chat(user(), call() | {"tool_calls": [stored]}) for stored in calls], template=template
    )
    assert bare.ids == by_transformers(every_marker, chat(user(), call(1)), template.read_text())["input_ids"]
    assert 'a tool call of message 2 of messages has no arguments. Its keys: "name", "input"' in lacking.problem


def test_column_chooses_among_layouts_and_may_be_nested(smol):
    record = chat(*TWO_TURNS) | {"prompt": ASKED, "completion": "4", "chosen": ONE_TURN, "json": chat(*ONE_TURN)}
    assert "it has messages and also prompt with completion" in encode(smol, [record])[0].problem
    for column, count in {"messages": 2, "chosen": 1, "json/messages": 1}.items():
        assert encode_one(smol, record, column=column).trained == ["3<|im_end|>", "7<|im_end|>"][:count]
    assert encode_one(smol, record, column="prompt").trained == ["4<|im_end|>"]


MALFORMED = {
    "it holds no chat. Expected messages, conversations, or a prompt": {"text": "Hi"},
    'Its fields: "instruction"': {"instruction": "Hi"},
    "messages is empty": chat(),
    "messages is an object, not a list": {"messages": user()},
    "messages is a string that is not JSON": {"messages": "[{'role': 'user'}]"},
    "message 2 of messages is a number, not an object": chat(user(), 7),
    "message 2 of messages is null, not an object": chat(user(), None),
    "message 1 of messages has no role": chat({"content": "Hi"}, answer()),
    'has the role "asistant". Did you mean "assistant"?': chat(user(), answer() | {"role": "asistant"}),
    "message 1 of messages has the role \"['user']\"": chat(user() | {"role": ["user"]}, answer()),
    'message 2 of conversations has the role "bing"': {"conversations": sharegpt(("human", "Hi"), ("bing", "Ho"))},
    "message 1 of conversations has no value": {"conversations": [{"from": "human", "text": "Hi"}]},
    'message 2 of messages has no content. Its keys: "role", "text"': chat(user(), {"role": "assistant", "text": "a"}),
    "message 1 of messages has no content": chat(user() | {"content": None}, answer()),
    "the content of message 2 of messages is a number": chat(user(), answer() | {"content": 42}),
    'a part of the type "image"': chat(user() | {"content": [{"type": "image"}]}, answer()),
    "the reasoning of message 2 of messages is a list": chat(user(), answer(reasoning_content=["a"])),
    "the name of a tool call of message 2 of messages is null": chat(user(), answer(tool_calls=[{"function": {}}])),
    'has "thought", which templates do not read': chat(user(), answer(thought="Hm.")),
    'has different reasoning in "reasoning_content", "thinking"': chat(
        user(), answer(reasoning_content="A", thinking="B")
    ),
    "has reasoning after its answer": chat(user(), answer() | {"content": [part("text", "A"), part("reasoning", "B")]}),
    '"arguments" in a tool call of message 2 of messages is a string that is not JSON': chat(
        user(), answer(function_call={"name": "now", "arguments": "{'a': 1}"})
    ),
    "has tool calls, and is the user's": chat(call(1) | user(), answer()),
    "tools and functions give different tools": with_tools(user(), answer()) | {"functions": [{"name": "now"}]},
    "it has question with response and also question with answer": {"question": "A", "response": "B", "answer": "C"},
    "prompt has messages as Python prints them": {"prompt": str(ONE_TURN[:2]), "completion": str(ONE_TURN[2:])},
    'its messages end without an answer, and it has "response"': chat(*TWO_TURNS[:4]) | {"response": "7"},
    'the field "prompt" seems': {"instruction": "Sum up", "prompt": "Sum up: A tale.", "output": "No."},
    'the field "instruction" seems': chat(*ONE_TURN) | {"instruction": "Translate."},
    'has "toolCalls", which templates': chat(user(), answer(toolCalls=[{"name": "now"}])),
    'has "channel", which templates': chat(user(), answer(channel="analysis")),
    'a part of the type "tool_use", which is none of': chat(user(), answer() | {"content": [{"type": "tool_use"}]}),
    "the text of a part of message 2 of messages is a list": chat(
        user(), answer() | {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": None}]}]}
    ),
    "context is a list, not a string": {"question": "A", "context": ["B"], "answer": "C"},
    "the call in message 1 of conversations is a string": {"conversations": sharegpt(("function_call", "now()"))},
    "the weight of message 2 of messages is not 0 or 1": chat(user(), answer(weight=0.5)),
    "tools is an object, not a list": chat(user(), answer()) | {"tools": TOOLS[0]},
    "give different system prompts": chat(system(), user(), answer()) | {"system": RULES},
    "chat_template_kwargs cannot set tools": chat(user(), answer(), tools=TOOLS),
    "output is a number, not a string": {"instruction": "Add up", "output": 3},
    "item 1 of history is a list, not a pair": {"instruction": "Hi", "output": "Ho", "history": [["Hi"]]},
    "completion is a bool, not a string or a list of messages": {"prompt": "Is it?", "completion": True},
    "it has no turn of the assistant to train on": chat(system(), user()),
}


def test_a_malformed_chat_says_why_and_spares_its_neighbours(smol):
    good = chat(user(), answer())
    found = encode(smol, [each for record in MALFORMED.values() for each in (record, good)])
    for reason, bad in zip(MALFORMED, found[::2], strict=True):
        assert reason in (bad.problem or "")
    assert {(row.problem, *row.trained) for row in found[1::2]} == {(None, "OURS answer 1, 東京.<|im_end|>")}


def test_fields_of_any_name(smol):
    expected = encode_one(smol, chat(*ONE_TURN))
    pair = {"q": "Add up:", "c": "1, 2", "a": ANSWER, "s": RULES, "question": "Not this one", "answer": "4"}
    talk = [{"who": message["role"], "says": message["content"]} for message in ONE_TURN]
    named = {"prompt": "q", "context": "c", "completion": "a", "system": "s"}
    for record, fields in [
        (pair, named),
        ({"json": pair}, {purpose: f"json/{name}" for purpose, name in named.items()}),
        ({"talk": talk, "messages": TWO_TURNS}, {"messages": "talk", "role": "who", "content": "says"}),
    ]:
        assert encode_one(smol, record, fields=fields)[:2] == expected[:2]


def test_reasoning_in_a_field_of_the_record(every_marker):
    options, record = {"template": TEMPLATES / "qwen3.jinja"}, {"question": ASKED, "thought": "Hm.", "answer": ANSWER}
    assert 'fields={"reasoning": "thought"}' in encode(every_marker, [record], **options)[0].problem
    found = encode_one(every_marker, record, fields={"reasoning": "thought"}, **options)
    assert found.trained == ["<think>\nHm.\n</think>\n\n3<|im_end|>"]


@pytest.mark.parametrize(
    ("record", "name"),
    [
        (chat(user(), answer()) | {"context": "A tale."}, "context"),
        (chat(user(), answer()) | {"history": [["Hi", "Ho"]]}, "history"),
        ({"question": "Which?", "choices": ["Red", "Blue"], "answer": "B"}, "choices"),
        ({"instruction": "Answer briefly.", "question": "Why?", "output": "So."}, "question"),
        ({"prompt": ONE_TURN[:2], "completion": ONE_TURN[2:], "input": "5"}, "input"),
        ({"question": "Who?", "passage": "Ada did.", "answer": "Ada did."}, "passage"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_field_that_belongs_to_the_chat_and_has_no_place_makes_it_bad(smol, record, name):
    (found,) = encode(smol, [record])
    assert f'the field "{name}" seems to belong to the chat' in found.problem
    assert f'fields={{"ignore": "{name}"}}' in found.problem
    without = {key: value for key, value in record.items() if key != name}
    assert encode_one(smol, record, fields={"ignore": name}).ids == encode_one(smol, without).ids


CALL = json.dumps(call(1)["tool_calls"][0]["function"])
AS_TEXT = {"name": "get_weather", "arguments": '{"town":"\\u004fURS1"}'}
IN_TAGS = f"<tool_call>\n{CALL}\n</tool_call>"


@pytest.mark.parametrize("name", ["qwen3", "llama3_1", "gptoss"])
@pytest.mark.parametrize(
    ("calling", "answering"),
    [
        ({"role": "assistant", "content": None, "function_call": AS_TEXT}, {"role": "function", "name": "get_weather"}),
        ({"role": "assistant", "tool_calls": [{"type": "function", "function": AS_TEXT}]}, {"role": "ipython"}),
        ({"role": "assistant", "content": [part("tool_call", CALL)]}, {"role": "tool"}),
        ({"role": "assistant", "content": IN_TAGS}, {"role": "tool"}),
        (call(1, content=IN_TAGS), {"role": "tool"}),
        ({"from": "function_call", "value": IN_TAGS}, {"role": "observation"}),
        ({"from": "function_call", "value": f"<tool_call>[{CALL}]</tool_call>\n"}, {"role": "observation"}),
        ({"from": "function_call", "value": CALL.replace("arguments", "parameters")}, {"role": "observation"}),
    ],
    ids=range(8),
)
def test_a_call_in_every_layout(every_marker, name, calling, answering):
    template = TEMPLATES / f"{name}.jinja"
    messages = [user(), calling, answering | {"content": result(1)["content"]}, answer()]
    found = encode_one(every_marker, {"messages": messages, "functions": [TOOLS[0]["function"]]}, template=template)
    expected = by_transformers(every_marker, with_tools(user(), call(1), result(1), answer()), template.read_text())
    assert found.ids == expected["input_ids"]


@pytest.mark.parametrize(
    "calling",
    [
        {"from": "function_call", "value": f"<think>\nHm.\n</think>\n\n{IN_TAGS}\n{IN_TAGS}"},
        {"from": "function_call", "value": f"<think>Hm.</think>[{CALL}, {CALL}]"},
        {"role": "assistant", "content": [part("reasoning", "Hm."), part("tool_call", CALL), part("tool_call", CALL)]},
    ],
    ids=range(3),
)
def test_reasoning_before_parallel_calls(every_marker, calling):
    records = [with_tools(user(), calling), with_tools(user(), call(1, 1, reasoning_content="Hm."))]
    found, expected = encode(every_marker, records, template=TEMPLATES / "qwen3.jinja")
    assert found[:3] == expected[:3] and found.trained[0].count("OURS1") == 2


def test_tags_stay_text_if_the_chat_asks_for_them_or_has_no_tools(every_marker):
    asking = system("Put each call in <tool_call> tags.")
    records = [
        with_tools(asking, user(), answer() | {"content": IN_TAGS}),
        chat(user(), answer() | {"content": IN_TAGS}),
    ]
    for found in encode(every_marker, records, template=TEMPLATES / "llama3_1.jinja"):
        assert found.trained == [f"{IN_TAGS}<|eot_id|>"]


def test_fields_beside_a_nested_chat_still_count(smol):
    expected, nested = encode_one(smol, chat(*ONE_TURN)), {"input": {"messages": ONE_TURN[1:]}, "system": RULES}
    found, filtered = encode(smol, [nested, nested | {"kto_tag": False}], column="input/messages")
    assert (found[:3], filtered.problem) == (expected[:3], "filtered: marked as undesirable")
    record = {"messages": ONE_TURN[1:], "meta": {"rules": RULES}}
    assert encode_one(smol, record, fields={"system": "meta/rules"}).ids == expected.ids


def test_a_named_field_displaces_no_other(smol):
    record = {"question": "Which?", "context": "A tale.", "options": "A or B", "answer": "A"}
    assert 'fields={"input": "options"}' in encode(smol, [record])[0].problem
    assert "Which?\nA or B\nA tale." in encode_one(smol, record, fields={"input": "options"}).text
    assert 'the field "context" seems' in encode(smol, [record], fields={"context": "options"})[0].problem


@pytest.mark.parametrize(
    ("record", "question"),
    [
        ({"prompt": "Is it positive or negative?", "input": "positive"}, "Is it positive or negative?\npositive"),
        ({"prompt": "Sum up: A tale.", "context": "A tale."}, "Sum up: A tale."),
        ({"prompt": json.dumps([user(text="Why?")])}, "Why?"),
    ],
    ids=range(3),
)
def test_the_question_has_its_input_once(smol, record, question):
    assert f"user\n{question}<|im_end|>" in encode_one(smol, record | {"completion": "No."}).text


@pytest.mark.parametrize("ending", [ANSWER, ONE_TURN[2:], ONE_TURN])
def test_a_column_follows_the_prompt_if_the_messages_have_their_answer(smol, ending):
    record = {"messages": TWO_TURNS, "prompt": ASKED, "chosen": ending, "system": RULES}
    assert encode_one(smol, record, column="chosen").ids == encode_one(smol, chat(*ONE_TURN)).ids


@pytest.mark.parametrize(
    "stored",
    [
        {"content": "<think>\nHm.\n</think>\n\nYes", "reasoning_content": ""},
        {"content": "<think>\nHm.\n</think>\n\nYes", "thinking": "Hm."},
        {"content": "<think></think>Yes", "reasoning": "Hm."},
        {"content": "Yes", "reasoning_content": "<think>Hm.</think>", "tool_calls": "[]", "images": "[]"},
        {
            "content": [
                {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]},
                {"type": "text", "content": "Yes"},
            ]
        },
    ],
    ids=range(5),
)
@pytest.mark.parametrize("name", ["qwen3", "gptoss"])
def test_reasoning_is_written_once_and_in_the_template_s_own_way(every_marker, name, stored):
    records = [chat(user(), {"role": "assistant"} | stored), chat(user(), answer(text="Yes", reasoning_content="Hm."))]
    found, expected = encode(every_marker, records, template=TEMPLATES / f"{name}.jinja")
    assert found[:3] == expected[:3] and expected.trained[0].count("Hm.") == 1
