"""Every template in TRL's package, on every case, beside `transformers` and beside TRL's tagged twin."""

import itertools
import random
import re

import pytest

from .cases import UNUSUAL, USUAL, answer, call, chat, result, system, user, with_tools
from .conftest import STOCK, TEMPLATES
from .running import by_transformers, encode

CASES = USUAL | UNUSUAL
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
}


def over(names):
    marks = {name: () if name in QUICK else pytest.mark.exhaustive for name in names}
    return pytest.mark.parametrize("name", [pytest.param(name, marks=marks[name]) for name in names])


def shows_parts(text):
    """Some templates print the list itself, or nothing."""
    return text.count("OURS") == 2 and not re.search("['\"]text['\"]", text)


def expected_of(folder, name, record, masks):
    """None if the template cannot render the case."""
    source, messages = (TEMPLATES / f"{name}.jinja").read_text(), record["messages"]
    if ONLY_PARTS.match(name):
        messages = [
            it | {"content": [{"type": "text", "text": it["content"]}]} if isinstance(it["content"], str) else it
            for it in messages
        ]
    try:
        return by_transformers(folder, record | {"messages": messages}, source, masks)
    except Exception:
        return None


@over(STOCK)
def test_ids_and_masks(every_marker, name):
    has_tags = name not in UNTAGGED
    results = encode(every_marker, list(CASES.values()), template=TEMPLATES / f"{name}.jinja")
    for (case, record), found in zip(CASES.items(), results, strict=True):
        expected = expected_of(every_marker, name, record, has_tags)
        if found.problem:
            is_known = re.fullmatch(UNCERTAIN.get(case, ""), name) and "for certain" in found.problem
            assert expected is None or is_known or case == "several parts", (case, found.problem)
            continue
        trained = "\0".join(found.trained)
        assert "THEIRS" not in trained and trained.count("OURS") == found.text.count("OURS"), case
        asked = [it for it in record["messages"] if it["role"] == "user" and it["content"]]
        assert found.text.count("THEIRS") >= len(asked), case
        if case == "one part" and not (expected and shows_parts(found.decode(expected["input_ids"]))):
            as_strings = [it | {"content": it["content"][0]["text"]} for it in record["messages"]]
            expected = expected_of(every_marker, name, {"messages": as_strings}, has_tags)
        if expected is not None:
            assert found.ids == expected["input_ids"], case
            assert not has_tags or found.mask == expected["assistant_masks"], case


@over(UNTAGGED)
def test_each_turn_ends_with_its_marker_and_lacks_the_header(every_marker, name):
    (found,) = encode(every_marker, [USUAL["several turns"]], template=TEMPLATES / f"{name}.jinja")
    assert len(found.trained) == 3
    for number, turn in enumerate(found.trained, 1):
        before, _, after = turn.partition(f"OURS answer {number}, 東京.")
        assert not re.search("(?i)assistant|model|chatbot|INST", before)
        is_open = name.startswith("glm") and number == 3  # it ends with the next role's marker
        assert re.fullmatch("" if is_open else r"(<[^<>]+>){1,2}\n?", after)


def runs_of(found, chosen):
    runs = itertools.groupby(zip(chosen, found.ids, strict=True), lambda it: it[0])
    return {found.decode([number for _, number in run]) for is_chosen, run in runs if is_chosen}


@over(WITH_A_TWIN)
def test_twins_differ_only_at_known_edges(every_marker, name):
    twin = TEMPLATES / f"{name}_training.jinja"
    records = list(CASES.values())
    ours = encode(every_marker, records, template=TEMPLATES / f"{name}.jinja")
    theirs = encode(every_marker, records, template=twin)
    for case, record, our, their in zip(CASES, records, ours, theirs, strict=True):
        if not their.problem and case != "one part":
            expected = expected_of(every_marker, twin.stem, record, masks=True)
            assert not expected or (their.ids, their.mask) == (expected["input_ids"], expected["assistant_masks"]), case
        if our.ids == their.ids and name in UNTAGGED:
            assert runs_of(our, [a > b for a, b in zip(our.mask, their.mask, strict=True)]) <= OURS_ALONE, case
            assert runs_of(our, [a < b for a, b in zip(our.mask, their.mask, strict=True)]) <= TWINS_ALONE, case


def random_chat(rng):
    """Each text has a number of its own, and may have outer white space or a typed marker."""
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
    results = encode(every_marker, records, template=TEMPLATES / f"{name}.jinja")
    encoded = [(record, it) for record, it in zip(records, results, strict=True) if not it.problem]
    assert len(encoded) >= 4
    for record, found in encoded:
        trained = "\0".join(found.trained)
        assert "THEIRS" not in trained and trained.count("OURS") == found.text.count("OURS"), record
        if expected := expected_of(every_marker, name, record, masks=False):
            assert found.text == found.decode(expected["input_ids"]), record
