"""Every usual way of saying that something must not be trained."""

import json

import pytest

from .cases import answer, call, chat, result, system, user
from .conftest import TEMPLATES
from .running import encode, encode_one

QWEN = {"template": TEMPLATES / "qwen3.jinja"}
SECOND = "OURS answer 2, 東京.<|im_end|>"


def retried(**mark):
    return {"messages": [user(1), answer(1, **mark), user(2), answer(2)], "system": "Be brief."}


@pytest.mark.parametrize(
    ("key", "off", "on"),
    [
        ("weight", 0, 1),
        ("loss_weight", 0.0, 1.0),
        ("loss_scale", 0, 1),
        ("loss", 0, True),
        ("loss", False, None),
        ("train", False, True),
        ("training", False, True),
        ("masked", True, False),
        ("Weight", 0, 1),
        ("label", False, "helpful"),
    ],
)
def test_a_marked_message_is_not_trained(smol, key, off, on):
    marked, unmarked = encode(smol, [retried(**{key: off}), retried(**{key: on})])
    assert (marked.ids, marked.trained, len(unmarked.trained)) == (unmarked.ids, [SECOND], 2)
    assert len(encode_one(smol, retried(**{key: off}), fields={"ignore": key}).trained) == 2


@pytest.mark.parametrize(
    "mark",
    [
        {"loss_weight": 0.5},
        {"loss_scale": 2},
        {"train": "false"},
        {"mask": True},
        {"loss_mask": 0},
        {"trainable": False},
        {"doNotTrain": True},
        {"sample_weight": 1},
        {"unmasked": False},
    ],
    ids=json.dumps,
)
def test_an_unclear_mark_makes_a_bad_record(smol, mark):
    (key,), (found,) = mark, encode(smol, [retried(**mark)])
    assert "message 2 of messages" in found.problem and f'fields={{"ignore": "{key}"}}' in found.problem


def test_other_keys_say_nothing_about_training(smol):
    assert len(encode_one(smol, retried(constraints=["a"], glossary="b", name="Bot")).trained) == 2


def test_a_mark_and_training_on_every_token_contradict_each_other(smol):
    (found,) = encode(smol, [retried(weight=0)], train_on="all")
    assert "message 3 is marked as not to be trained, and every token would be" in found.problem
    assert all(encode_one(smol, {"prompt": retried()["messages"][:3], "completion": "Yes"}, train_on="all").mask)


def in_parts(*pieces, **more):
    parts = [{"type": "text", "text": text} | ({} if is_trained else {"train": False}) for text, is_trained in pieces]
    return answer(**more) | {"content": parts}


def in_detail(*pieces, **more):
    details, start = [], 0
    for text, is_trained in pieces:
        details.append({"begin_offset": start, "end_offset": start + len(text) - 1, "train": is_trained})
        start += len(text)
    return answer(**more) | {"content": "".join(text for text, _ in pieces), "train_detail": details}


@pytest.mark.parametrize("name", ["qwen3", "qwen3_training", "qwen3_5_think", "llama3_1", "gemma3"])
@pytest.mark.parametrize("marked", [in_parts, in_detail])
@pytest.mark.parametrize(
    ("pieces", "trained", "trains_the_end"),
    [
        ([("Wrong. ", False), ("It is mild.", True)], ["It is mild."], True),
        ([("It is mild. ", True), ("Wrong.", False)], ["It is mild."], False),
        ([("Été <s> one.", True), ("\nWrong <s>\n", False), ("Two.", True)], ["Été <s> one.", "Two."], True),
    ],
    ids=["start", "end", "middle"],
)
def test_only_the_marked_text_is_trained(every_marker, name, marked, pieces, trained, trains_the_end):
    whole = answer() | {"content": "".join(text for text, _ in pieces)}
    found, expected = encode(
        every_marker, [chat(user(), marked(*pieces)), chat(user(), whole)], template=TEMPLATES / f"{name}.jinja"
    )
    assert found.ids == expected.ids and "Wrong" not in "".join(found.trained)
    assert len(found.trained) == len(trained) and all(map(str.__contains__, found.trained, trained))
    assert found.trained[-1].strip().endswith(">") == trains_the_end


def test_text_that_no_detail_covers_is_not_trained(smol):
    marked = answer(text="One two three", train_detail=[{"begin_offset": 4.0, "end_offset": 6, "train": True}])
    assert encode_one(smol, chat(user(), marked)).trained == [" two"]
    beyond = marked | {"train_detail": [{"begin_offset": 4, "end_offset": 60, "train": True}]}
    assert "an end_offset from 0 to 13" in encode(smol, [chat(user(), beyond)])[0].problem


def test_reasoning_and_calls_have_marks_of_their_own(every_marker):
    def trained(**marks):
        function = json.dumps(call(1)["tool_calls"][0]["function"])
        values = {"reasoning": "THINKING", "text": "SAYING", "tool_call": function}
        parts = [{"type": kind, "value": value, "loss_weight": marks.get(kind, 1)} for kind, value in values.items()]
        text = "".join(encode_one(every_marker, chat(user(), answer() | {"content": parts}), **QWEN).trained)
        return [word for word in ("THINKING", "SAYING", "OURS1", "<|im_end|>") if word in text]

    assert trained(reasoning=0) == ["SAYING", "OURS1", "<|im_end|>"]
    assert trained(text=0) == ["THINKING", "OURS1", "<|im_end|>"]
    assert trained(tool_call=0) == ["THINKING", "SAYING"]


@pytest.mark.parametrize(
    "mark",
    [{"label": False}, {"label": "False"}, {"kto_tag": False}, {"kto_tag": 0}, {"weight": 0}, {"chosen": False}],
    ids=json.dumps,
)
def test_an_undesirable_record_is_filtered(smol, mark):
    pair = {"prompt": "Weather?", "completion": "Go away."}
    bad, good = encode(smol, [pair | mark, pair | dict.fromkeys(mark, True)])
    assert (bad.problem, good.problem) == ("filtered: marked as undesirable", None)


def test_a_label_that_may_be_a_class_is_asked_about(smol):
    record = {"prompt": "Sad?", "completion": "No.", "label": 0}
    assert "label is 0, which may mark a bad answer" in encode(smol, [record])[0].problem
    assert encode(smol, [record], fields={"label": "label"})[0].problem == "filtered: marked as undesirable"
    assert encode_one(smol, record, fields={"ignore": "label"}).trained == ["No.<|im_end|>"]
    assert "not true or false" in encode(smol, [record | {"vote": "down"}], fields={"label": "vote"})[0].problem


HISTORY = [
    {"from": "human", "value": "Hi"},
    {"from": "gpt", "value": "Old answer."},
    {"from": "human", "value": "Weather?"},
]


@pytest.mark.parametrize(
    ("record", "column"),
    [
        ({"conversations": HISTORY, "chosen": {"from": "gpt", "value": "Mild."}}, "chosen"),
        ({"messages": json.dumps(HISTORY), "chosen": '{"from": "gpt", "value": "Mild."}'}, "chosen"),
        ({"prompt": HISTORY, "chosen": [answer(text="Mild.")]}, "chosen"),
        ({"question": "Weather?", "history": [["Hi", "Old answer."]], "chosen_response": "Mild."}, "chosen_response"),
    ],
    ids=range(4),
)
def test_preference_data_is_refused_until_its_answer_is_chosen(smol, record, column):
    record = record | {"rejected": "No."}
    assert f'To train on that answer, use column="{column}"' in encode(smol, [record])[0].problem
    found = encode_one(smol, record, column=column)
    assert found.trained == ["Mild.<|im_end|>"] and "Old answer." in found.text


@pytest.mark.parametrize(
    "record",
    [
        chat(user(text="<image>What is this?"), answer()) | {"images": ["cat.jpg"]},
        chat(user(), answer()) | {"image": {"path": "cat.jpg"}},
        chat(user(), answer()) | {"videos": ["cat.mp4"]},
        {"question": "Who sings?", "answer": "A bird.", "audio_path": "bird.wav"},
        chat(user() | {"images": ["cat.jpg"]}, answer()),
        chat(user() | {"content": [{"type": "input_audio", "input_audio": {}}]}, answer()),
        chat(user(), call(1), result(1) | {"content": [{"type": "image_url", "image_url": "a.png"}]}, answer()),
    ],
    ids=range(7),
)
def test_a_chat_about_a_picture_or_a_sound_is_bad(every_marker, record):
    assert "only text can be tokenized" in encode(every_marker, [record], **QWEN)[0].problem


@pytest.mark.parametrize(
    "empty",
    [
        answer(text=""),
        answer(text=" \n"),
        answer(text="<think>Hm.</think>"),
        answer(text="", reasoning="Hm."),
        in_parts(),
        answer(text="<think>Cut o"),
        answer(text="", tool_calls="[]"),
    ],
    ids=range(7),
)
def test_an_empty_answer_is_bad_unless_it_is_not_trained(every_marker, empty):
    records = [chat(system(), user(1), message, user(2), answer(2)) for message in (empty, empty | {"weight": 0})]
    bad, good = encode(every_marker, records, **QWEN)
    assert "message 3 has no answer" in bad.problem and good.trained[0].endswith(SECOND)
