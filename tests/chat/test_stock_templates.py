"""Every template in TRL's package, on every case, beside `transformers` and beside TRL's tagged twin."""

import itertools
import json
import random
import re
from typing import get_args

import pytest

from transforms.chat.omissions import Droppable

from .cases import UNUSUAL, USUAL, answer, call, chat, result, system, user, with_tools
from .conftest import STOCK, TEMPLATES
from .running import by_transformers, encode

CASES = USUAL | UNUSUAL
ANYTHING = list(get_args(Droppable))
QUICK = ["qwen3", "llama3_1", "gptoss", "phi3", "glm4moe", "gemma4", "deepseek_r1_distill", "mistral", "lfm2_2_5_v2"]
UNTAGGED = [name for name in STOCK if "endgeneration" not in (TEMPLATES / f"{name}.jinja").read_text()]
WITH_A_TWIN = [name for name in STOCK if (TEMPLATES / f"{name}_training.jinja").exists()]
ONLY_PARTS = re.compile("idefics|llava|smolvlm")

#: Where the template breaks its own rules, so that no header shows where a turn starts.
UNCERTAIN = {
    "assistant first": r"deepseekv3_v[2456]|deepseekv4.*",
    "empty question": "llava_next",
    "two rounds of calls": "deepseekv3",
}

#: What only we train, and what only a twin does.
OURS_ALONE = {
    "\n",  # a token of two line feeds straddles the end of the prefill
    "\n\n",
    " ",  # after the generation prompt
    "</think>",  # the generation prompt opens the reasoning, so the model must close it
    "OURS thought.\n</think>\n\n",  # the twin leaves out reasoning where the prompt has none
}
TWINS_ALONE = {
    "\n",  # after the marker that ends the turn
    "</s>",  # a second marker after that
    "\n</s>",
    "<think>",  # which the generation prompt prefills
    "<|channel>thought\n",
    "<|system|>",  # which follows a turn of GLM's, and is not what the model stops at
}


def over(names):
    marks = {name: () if name in QUICK else pytest.mark.exhaustive for name in names}
    return pytest.mark.parametrize("name", [pytest.param(name, marks=marks[name]) for name in names])


def shows_parts(text, record):
    """Tells whether the parts are written out. Some templates print the list itself, or nothing."""
    return text.count("OURS") == json.dumps(record).count("OURS") and not re.search("['\"]text['\"]", text)


def is_converted(found, expected, record):
    """Tells whether `transformers` loses a call or a result, prints one as Python does, or misplaces reasoning."""
    text = found.decode(expected["input_ids"])
    has_more = any(found.text.count(word) > text.count(word) for word in ("OURS", "THEIRS"))
    if "<think>" in json.dumps(record) and found.text != text:  # reasoning in tags, for a template with another way
        return found.text.count("<think>") < text.count("<think>")
    return "tools" in record and (has_more or bool(re.search("{'(sky|town)': ", text)))


def lacks_calls(found, record):
    """Tells whether a call was dropped, which leaves a turn that is not trained."""
    return "tools" in record and "OURS1" not in found.text


def without_added_stop(found, name, record):
    """Gives the ids without the next role's marker, which ends a turn of GLM's and which its template leaves out."""
    return found.ids[:-1] if name.startswith("glm") and record["messages"][-1]["role"] == "assistant" else found.ids


def expected_of(folder, name, record, masks):
    """Gives what `transformers` makes of a record, or None if the template cannot render it."""
    source, messages = (TEMPLATES / f"{name}.jinja").read_text(), record["messages"]
    if ONLY_PARTS.match(name):
        messages = [
            message | {"content": [{"type": "text", "text": message["content"]}]}
            if isinstance(message["content"], str)
            else message
            for message in messages
        ]
    try:
        return by_transformers(folder, record | {"messages": messages}, source, masks)
    except Exception:
        return None


@over(STOCK)
def test_ids_and_masks(every_marker, name):
    """With every loss allowed, a chat is one row, and that is what `transformers` gives."""
    has_tags = name not in UNTAGGED
    results = encode(every_marker, list(CASES.values()), template=TEMPLATES / f"{name}.jinja", allow_dropped=ANYTHING)
    for (case, record), found in zip(CASES.items(), results, strict=True):
        expected = expected_of(every_marker, name, record, has_tags)
        if found.problem:
            is_known = re.fullmatch(UNCERTAIN.get(case, ""), name) and "for certain" in found.problem
            is_empty = case == "call at the end" and "no turn of the assistant to train on" in found.problem
            assert expected is None or is_known or is_empty, (case, found.problem)
            continue
        trained = "\0".join(found.trained)
        assert "THEIRS" not in trained and trained.count("OURS") == found.text.count("OURS"), case
        asked = [message for message in record["messages"] if message["role"] == "user" and message["content"]]
        assert found.text.count("THEIRS") >= len(asked), case
        if "part" in case and not (expected and shows_parts(found.decode(expected["input_ids"]), record)):
            joined = [
                message | {"content": "".join(part["text"] for part in message["content"])}
                for message in record["messages"]
            ]
            expected = expected_of(every_marker, name, {"messages": joined}, has_tags)
        if expected is not None and not is_converted(found, expected, record):
            assert without_added_stop(found, name, record) == expected["input_ids"], case
            assert not has_tags or found.mask == expected["assistant_masks"] or lacks_calls(found, record), case


@over(UNTAGGED)
def test_each_turn_ends_with_its_marker_and_lacks_the_header(every_marker, name):
    (found,) = encode(every_marker, [USUAL["several turns"]], template=TEMPLATES / f"{name}.jinja")
    assert len(found.trained) == 3
    for number, turn in enumerate(found.trained, 1):
        before, _, after = turn.partition(f"OURS answer {number}, 東京.")
        assert not re.search("(?i)assistant|model|chatbot|INST", before)
        assert re.fullmatch(r"(<[^<>]+>){1,2}\n?", after)


def runs_of(found, chosen):
    runs = itertools.groupby(zip(chosen, found.ids, strict=True), lambda pair: pair[0])
    return {found.decode([number for _, number in run]) for is_chosen, run in runs if is_chosen}


@over(WITH_A_TWIN)
def test_twins_differ_only_at_known_edges(every_marker, name):
    twin = TEMPLATES / f"{name}_training.jinja"
    records = list(CASES.values())
    ours = encode(every_marker, records, template=TEMPLATES / f"{name}.jinja", allow_dropped=ANYTHING)
    theirs = encode(every_marker, records, template=twin, allow_dropped=ANYTHING)
    for case, record, our, their in zip(CASES, records, ours, theirs, strict=True):
        expected = None if their.problem or "part" in case else expected_of(every_marker, twin.stem, record, masks=True)
        if expected and not is_converted(their, expected, record):
            assert their.ids == expected["input_ids"], case
            assert their.mask == expected["assistant_masks"] or lacks_calls(their, record), case
        if our.ids == their.ids and name in UNTAGGED:
            assert runs_of(our, [a > b for a, b in zip(our.mask, their.mask, strict=True)]) <= OURS_ALONE, case
            assert runs_of(our, [a < b for a, b in zip(our.mask, their.mask, strict=True)]) <= TWINS_ALONE, case


def random_chat(rng):
    """Makes a chat whose texts each have a number of their own, and may have outer white space or a typed marker."""
    numbers = itertools.count(1)

    def text(whose):
        start, end = rng.choices(["", "", "", " ", "\n", "\n\n"], k=2)
        return f"{start}{whose}{next(numbers)}{rng.choice(['.', ' é', ' </s> a', ': assistant'])}{end}"

    def thought():
        return {"reasoning_content": text("OURS")} if rng.random() < 0.3 else {}

    messages, has_tools = [system(text("THEIRS"))] if rng.random() < 0.4 else [], rng.random() < 0.5
    for _ in range(rng.randint(1, 3)):
        messages += [user(text=text("THEIRS")) for _ in range(rng.choice([1, 1, 1, 1, 2]))]
        for _ in range(rng.choice([0, 0, 1, 2]) if has_tools else 0):
            calls = [next(numbers) % 10 for _ in range(rng.choice([1, 1, 2]))]
            messages += [call(*calls, content=rng.choice(["", "", text("OURS")]), **thought()), *map(result, calls)]
        messages += [answer(text=text("OURS"), **thought()) for _ in range(rng.choice([1, 1, 1, 1, 2]))]
    return with_tools(*messages) if has_tools else chat(*messages)


@over(STOCK)
def test_random_chats(every_marker, name):
    rng = random.Random(name)
    records = [random_chat(rng) for _ in range(40)]
    results = encode(every_marker, records, template=TEMPLATES / f"{name}.jinja", allow_dropped=ANYTHING)
    encoded = [(record, found) for record, found in zip(records, results, strict=True) if not found.problem]
    assert len(encoded) >= 4
    for record, found in encoded:
        trained = "\0".join(found.trained)
        assert "THEIRS" not in trained and trained.count("OURS") == found.text.count("OURS"), record
        expected = expected_of(every_marker, name, record, masks=False)
        if expected and not is_converted(found, expected, record):
            assert found.decode(without_added_stop(found, name, record)) == found.decode(expected["input_ids"]), record
